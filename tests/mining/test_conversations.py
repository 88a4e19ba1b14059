import json
import shutil
from datetime import timedelta
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, ModelRetry, Tool
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, ToolCallPart, UserPromptPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.instrumented import InstrumentationSettings

import curation
from curation.capture import JsonLinesSpanExporter
from curation.store.links import link_runs
from tests.support.mining import get_drop_counts, mine_golden_set
from tests.support.paths import ROOT
from tests.support.store import read_stored_rows
from tests.support.traffic import NOW

COMPLAINT = "no thats not wat i asked"


def get_order(id: str) -> dict:
    if id == "missing":
        raise ModelRetry("No such order.")
    return {"id": id, "status": "shipped"}


def refund(id: str) -> str:
    return f"refunded {id}"


def call_tool(name, id):
    return [ToolCallPart(name, {"id": id})]


def build_text_parts(text):
    return [TextPart(text)]


class Recorder:
    """Runs a scripted agent, and appends each run's spans to a file, one minute after the previous run."""

    def __init__(self):
        self.minutes = count()

    def run(self, prompt, *responses, file="a", days_ago=1, **options):
        remaining_responses = iter(responses)
        agent = Agent(
            FunctionModel(lambda messages, info: ModelResponse(next(remaining_responses))),
            name="shop",
            instructions=f"Instructions for {prompt}",
            tools=[get_order, Tool(refund, requires_approval=True)],
            output_type=[str, DeferredToolRequests],
        )
        with TemporaryDirectory() as directory:
            provider = TracerProvider(shutdown_on_exit=False)
            provider.add_span_processor(SimpleSpanProcessor(JsonLinesSpanExporter(directory)))
            instrumentation = Instrumentation(InstrumentationSettings(tracer_provider=provider))
            result = agent.run_sync(prompt, capabilities=[instrumentation], **options)
            provider.shutdown()
            lines = [line for path in Path(directory).glob("*.jsonl") for line in path.read_text().splitlines()]
        started_at = NOW - timedelta(days=days_ago) + timedelta(minutes=next(self.minutes))
        offset_ns = int((started_at - result.new_messages()[-1].timestamp).total_seconds() * 1e9)

        def shift_times(fields):
            return {key: str(int(value) + offset_ns) if "UnixNano" in key else value for key, value in fields.items()}

        Path("in").mkdir(exist_ok=True)
        with Path(f"in/{file}.jsonl").open("a") as output:
            output.writelines(json.dumps(json.loads(line, object_hook=shift_times)) + "\n" for line in lines)
        return result

    def record_lookup(self, order_id, **options):
        responses = call_tool("get_order", order_id), build_text_parts(f"Order {order_id} is lost.")
        return self.run(f"Where is order {order_id}?", *responses, **options)

    def record_complaint(self, previous_turn, **options):
        return self.run(
            COMPLAINT, build_text_parts("Sorry."), **{"message_history": previous_turn.all_messages()} | options
        )

    def record_resumption(self, paused_result, *responses, **options):
        approvals = DeferredToolResults(approvals={call.tool_call_id: True for call in paused_result.output.approvals})
        return self.run(
            None, *responses, message_history=paused_result.all_messages(), deferred_tool_results=approvals, **options
        )


@pytest.fixture
def recorder(monkeypatch):
    monkeypatch.setattr("curation.store.ingest.SAMPLE_PER_DAY", 0)
    monkeypatch.setattr("curation.store.samples.MAX_OUTLIERS", 0)
    Path("curation.toml").write_text('sources = ["in"]\n[mine]\ncontrol = 0')
    return Recorder()


def get_calls(golden_set, case):
    return [(call.name, call.arguments["id"], call.status) for call in golden_set.recordings[case.name].calls]


def assert_only_case_is_lookup(golden_set, order_id):
    [case] = golden_set.records
    assert case.inputs.prompt == f"Where is order {order_id}?"
    assert (case.metadata.reasons, case.metadata.user_verdict) == (["complaint"], "incorrect")
    assert case.metadata.observed_output == f"Order {order_id} is lost."
    [call] = golden_set.recordings[case.name].calls
    assert (call.arguments, call.result) == ({"id": order_id}, {"id": order_id, "status": "shipped"})
    assert [signature.cause for signature in golden_set.manifest.signatures] == ["low_score"]
    return case


def keep_text(result):
    prompt = result.new_messages()[0].parts[-1].content
    return [ModelRequest([UserPromptPart(prompt)]), ModelResponse(build_text_parts(result.output))]


@pytest.mark.parametrize(
    "build_options",
    [
        pytest.param(lambda previous: {}, id="id and history"),
        pytest.param(lambda previous: {"conversation_id": str(uuid4())}, id="history with a new id"),
        pytest.param(lambda previous: {"message_history": keep_text(previous)}, id="trimmed text history"),
        pytest.param(lambda previous: {"message_history": None, "conversation_id": previous.conversation_id}, id="id"),
    ],
)
def test_complaint_marks_the_previous_turn(recorder, build_options):
    first_turn = recorder.record_lookup("A1")
    second_turn = recorder.record_lookup("B2", message_history=first_turn.all_messages())
    recorder.record_lookup("C3")
    recorder.record_complaint(second_turn, **build_options(second_turn))
    golden_set = mine_golden_set("in")
    case = assert_only_case_is_lookup(golden_set, "B2")
    assert golden_set.recordings[case.name].instructions == "Instructions for Where is order B2?"
    assert get_drop_counts(golden_set) == {"clean": 2, "complaint_turn": 1}


def test_neither_turn_is_a_control_even_without_the_signal(recorder):
    recorder.record_complaint(recorder.record_lookup("A1"))
    recorder.run(COMPLAINT, build_text_parts("This is a first turn."))
    [case] = mine_golden_set("in", control=10, signals=["retried"]).records
    assert (case.metadata.observed_output, case.metadata.user_verdict) == ("This is a first turn.", None)


def test_complaint_after_an_unrecorded_turn_marks_no_run(recorder):
    second_turn = recorder.record_lookup("B2", message_history=recorder.record_lookup("A1").all_messages(), file="lost")
    recorder.record_complaint(second_turn)
    Path("in/lost.jsonl").unlink()
    [case] = mine_golden_set("in", control=10).records
    assert (case.inputs.prompt, case.metadata.stratum) == ("Where is order A1?", "control")


def test_turns_are_linked_across_files_and_workers(recorder, monkeypatch):
    monkeypatch.setattr("curation.store.workers.JOB_BYTES", 10_000)
    recorder.record_complaint(recorder.record_lookup("A1", file="b"), file="a")
    assert_only_case_is_lookup(mine_golden_set("in"), "A1")


@pytest.mark.parametrize("is_source_deleted", [False, True])
def test_store_links_a_complaint_to_an_earlier_day(recorder, is_source_deleted):
    previous_turn = recorder.record_lookup("A1", days_ago=5)
    curation.ingest(now=NOW)
    assert not read_stored_rows()["has_content"].any()
    if is_source_deleted:
        Path("in/a.jsonl").unlink()
    recorder.record_complaint(previous_turn, file="b")
    case = assert_only_case_is_lookup(mine_golden_set(), "A1")
    assert case.inputs.recorded_at.date() == (NOW - timedelta(days=5)).date()
    assert read_stored_rows()["has_content"].to_list() == [not is_source_deleted, True]
    assert not curation.ingest(now=NOW)


def test_late_complaint_updates_a_case_that_carries_over(recorder):
    previous_turn = recorder.run("Find it", call_tool("get_order", "missing"), build_text_parts("It does not exist."))
    [original_case] = mine_golden_set("in").records
    recorder.record_complaint(previous_turn)
    [case] = mine_golden_set("in").records
    assert (case.name, case.metadata.reasons) == (original_case.name, ["retried", "complaint"])
    assert (original_case.metadata.user_verdict, case.metadata.user_verdict) == (None, "incorrect")


def test_store_of_an_earlier_release_is_extended(recorder):
    shutil.copytree(ROOT / "tests/data/formats/store", ".curation/store")
    old_row_count = len(read_stored_rows())
    days_ago = (NOW - read_stored_rows()["started_at"][0]).days
    recorder.record_complaint(recorder.record_lookup("A1", days_ago=days_ago), days_ago=days_ago)
    Path("curation.toml").write_text('sources = ["in"]\n[store]\nretention_days = 0\n[mine]\ncontrol = 0')
    booking_result, shop_result = curation.mine(since="all", now=NOW + timedelta(days=1))
    assert len(read_stored_rows()) == old_row_count + 2 and booking_result.golden.records
    assert_only_case_is_lookup(shop_result.golden, "A1")


def test_every_turn_is_linked_without_a_complaint(recorder):
    first_turn, other_turn = recorder.record_lookup("A1"), recorder.record_lookup("A1")
    recorder.record_lookup("B2", message_history=first_turn.all_messages(), conversation_id=str(uuid4()))
    recorder.record_lookup("C3", message_history=other_turn.all_messages())
    curation.ingest(now=NOW)
    assert link_runs(read_stored_rows())["index", "previous_index"].rows() == [(2, 0), (3, 1)]


def test_paused_run_and_resumptions_are_one_case_across_days(recorder):
    paused_result = recorder.run("Refund both", call_tool("refund", "A1"), days_ago=5)
    curation.ingest(now=NOW)
    Path("in/a.jsonl").unlink()
    paused_result = recorder.record_resumption(paused_result, call_tool("refund", "B2"), file="b", days_ago=3)
    recorder.record_resumption(
        paused_result, call_tool("get_order", "missing"), build_text_parts("Refunded."), file="c"
    )
    golden_set = mine_golden_set(control=10)
    [case] = golden_set.records
    assert (case.inputs.prompt, case.metadata.outcome, case.metadata.attempts) == ("Refund both", "success", 2)
    expected_calls = [("refund", "A1", "ok"), ("refund", "B2", "ok"), ("get_order", "missing", "retried")]
    assert get_calls(golden_set, case) == expected_calls
    assert get_drop_counts(golden_set) == {"resumption": 2}


def test_case_of_a_paused_run_is_completed_by_its_resumption(recorder):
    paused_result = recorder.run("Refund it", call_tool("get_order", "missing") + call_tool("refund", "A1"))
    [paused_case] = mine_golden_set("in").records
    recorder.record_resumption(paused_result, build_text_parts("Refunded."))
    golden_set = mine_golden_set("in")
    [case] = golden_set.records
    assert (case.name, paused_case.metadata.outcome, case.metadata.outcome) == (paused_case.name, "deferred", "success")
    assert get_calls(golden_set, case) == [("get_order", "missing", "retried"), ("refund", "A1", "ok")]


def test_finished_pair_is_a_control_until_it_draws_a_complaint(recorder):
    resumed_result = recorder.record_resumption(
        recorder.run("Refund it", call_tool("refund", "A1")), build_text_parts("Refunded.")
    )
    [control] = mine_golden_set("in", control=10).records
    assert (control.metadata.stratum, control.metadata.observed_output) == ("control", "Refunded.")
    recorder.record_complaint(resumed_result)
    [case] = mine_golden_set("in", control=10).records
    assert (case.metadata.run_id, case.metadata.user_verdict) == (control.metadata.run_id, "incorrect")


def test_rating_of_the_resumption_applies_to_the_pair(recorder):
    recorder.record_resumption(recorder.run("Refund it", call_tool("refund", "A1")), build_text_parts("Refunded."))
    [resumption] = [run for run in curation.read_runs("in") if run.resumed_calls]
    Path("f.csv").write_text(f"trace_id,score\n{resumption.trace_id},0\n")
    [case] = mine_golden_set("in", feedback="f.csv").records
    assert case.inputs.prompt == "Refund it"
    assert (case.metadata.reasons, case.metadata.user_verdict) == (["low_score"], "incorrect")


def test_reads_of_other_runs_are_shared(recorder):
    recorder.record_lookup("A1")
    recorder.record_lookup("B2")
    golden_set = mine_golden_set("in", control=1)
    [case], [shared_run] = golden_set.records, golden_set.shared_runs
    assert {get_calls(golden_set, case)[0][1], shared_run.calls[0].arguments["id"]} == {"A1", "B2"}

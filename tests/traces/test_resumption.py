"""Real runs that pause on deferred calls, the runs that resume them, and their merge."""

import asyncio
from dataclasses import replace

import pytest
from pydantic import BaseModel
from pydantic_ai import (
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    ModelRetry,
    RunContext,
    Tool,
    ToolDenied,
    ToolReturn,
    UsageLimitExceeded,
    UsageLimits,
    capture_run_messages,
)
from pydantic_ai.capabilities import HandleDeferredToolCalls, ProcessHistory

from curation.publishing.records import build_case
from curation.traces.formats.history import read_history
from curation.traces.resumption import get_resumed_call_ids, merge_resumption
from curation.traces.signals import detect_signals
from tests.support.paths import RECORDED_DIRECTORY
from tests.support.reading import read_all_runs
from tests.support.recorder import Recorder, build_call, is_summary
from tests.support.traffic import load_expected_runs

VERSIONS = [2, 3, 4, 5, 6]


class Reply(BaseModel):
    message: str


def get_order():
    return ToolReturn("42", content="Shipped on Monday")


def refund(context: RunContext, amount: int = 40):
    if not context.tool_call_approved:
        raise ApprovalRequired
    if amount > 100:
        raise ModelRetry("The amount is too high")
    return ToolReturn({"refunded": 100 // amount}, content="Receipt")


def ask_warehouse():
    raise CallDeferred


def cancel_order(email: str = ""):
    return "cancelled"


TOOLS = [get_order, refund, ask_warehouse, Tool(cancel_order, requires_approval=True)]
ALL_CALLS = ["get_order", "refund", "ask_warehouse", "cancel_order"]
ALL_RESULTS = DeferredToolResults(
    approvals={"refund": True, "cancel_order": ToolDenied("Too late")}, calls={"ask_warehouse": {"stock": 3}}
)


def create_agent(recorder, *responses, output_type=str, tools=TOOLS, **options):
    return recorder.create_agent(*responses, tools=tools, output_type=[output_type, DeferredToolRequests], **options)


def resume_run(agent, result, results, prompt=None, **options):
    return agent.run_sync(prompt, message_history=result.all_messages(), deferred_tool_results=results, **options)


def approve_calls(*ids):
    return DeferredToolResults(approvals=dict.fromkeys(ids, True))


def summarize_calls(run):
    return [(call.name, call.step, call.status, call.result, call.approval) for call in run.tool_calls]


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("output_type", [str, Reply])
@pytest.mark.parametrize("include_content", [True, False])
def test_paused_run_and_its_calls_are_deferred(tmp_path, version, output_type, include_content):
    recorder = Recorder(tmp_path / "traces", version=version, include_content=include_content)
    result = create_agent(recorder, list(map(build_call, ALL_CALLS)), output_type=output_type).run_sync("Refund A7")
    [run], [history_run] = recorder.read_runs(with_summaries=True), read_history(result.all_messages_json(), "")
    for parsed_run in run, history_run:
        assert (parsed_run.outcome, parsed_run.attempts, parsed_run.output) == ("deferred", 1, None)
        assert [call.status for call in parsed_run.tool_calls] == ["ok", "deferred", "deferred", "deferred"]
        assert get_resumed_call_ids(parsed_run) == []
    assert [call.deferral for call in run.tool_calls] == [None, "approval", "external", "approval"]


def test_streamed_run_that_pauses_is_deferred(tmp_path):
    recorder = Recorder(tmp_path / "traces")

    async def stream_run():
        async with create_agent(recorder, [build_call("cancel_order")]).run_stream("Cancel A7") as result:
            await result.get_output()

    asyncio.run(stream_run())
    [run] = recorder.read_runs()
    assert (run.outcome, run.tool_calls[0].status, run.streamed) == ("deferred", "deferred", True)


def test_text_that_resembles_deferred_requests_is_an_output(tmp_path):
    recorder, text = Recorder(tmp_path / "traces"), '{"calls": [], "approvals": [], "metadata": {}}'
    create_agent(recorder, text).run_sync("List my approvals")
    assert [(run.outcome, run.output) for run in recorder.read_runs()] == [("success", text)]


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("prompt", [None, "Hurry"])
def test_merged_run_has_each_decision_and_result(tmp_path, version, prompt):
    recorder = Recorder(tmp_path / "traces", version=version)
    agent = create_agent(recorder, list(map(build_call, ALL_CALLS)), [build_call("get_order")], "Done")
    resume_run(agent, agent.run_sync("Refund A7"), ALL_RESULTS, prompt)
    paused_run, resumed_run = recorder.read_runs(with_summaries=True)
    assert (get_resumed_call_ids(resumed_run), resumed_run.prompt) == (ALL_CALLS[1:], prompt)
    run = merge_resumption(paused_run, resumed_run)
    assert summarize_calls(run) == [
        ("get_order", 0, "ok", "42", None),
        ("refund", 0, "ok", {"refunded": 2}, "approved"),
        ("ask_warehouse", 0, "ok", {"stock": 3}, None),
        ("cancel_order", 0, "failed", "Too late", "denied"),
        ("get_order", 1, "ok", "42", None),
    ]
    assert [part.content for call in run.tool_calls[:2] for part in call.content] == ["Shipped on Monday", "Receipt"]
    assert (run.run_id, run.prompt, run.history, run.prompt_gap) == (paused_run.run_id, "Refund A7", [], None)
    assert (run.outcome, run.output, run.attempts, run.requests) == ("success", "Done", 1, 3)
    assert run.input_tokens == paused_run.input_tokens + resumed_run.input_tokens
    assert run.duration_s == pytest.approx(paused_run.duration_s + resumed_run.duration_s)
    assert paused_run.tool_calls[1].status == "deferred"
    assert [call.approval for call in build_case(run, "a", "control")[1].calls[1:4]] == ["approved", None, "denied"]


@pytest.mark.parametrize("has_later_turn", [False, True])
def test_history_is_split_into_a_paused_and_a_resumed_run(tmp_path, has_later_turn):
    agent = create_agent(Recorder(tmp_path / "traces"), list(map(build_call, ALL_CALLS)), "Done", "Bye")
    result = resume_run(agent, agent.run_sync("Refund A7"), ALL_RESULTS)
    result = agent.run_sync("Thanks", message_history=result.all_messages()) if has_later_turn else result
    paused_run, resumed_run, *_ = read_history(result.all_messages_json(), "")
    # A later turn joins the results from before and after the pause into one message.
    assert (paused_run.outcome, get_resumed_call_ids(resumed_run)) == (
        "deferred",
        ALL_CALLS[0 if has_later_turn else 1 :],
    )
    calls = summarize_calls(merge_resumption(paused_run, resumed_run))
    assert calls[1] == ("refund", 0, "ok", {"refunded": 2}, "approved")
    assert calls[3] == ("cancel_order", 0, "failed", "Too late", "denied")


@pytest.mark.parametrize("name", [name for name in load_expected_runs() if not name.startswith("0.")])
def test_recorded_approval_of_each_release_is_merged(name):
    runs = read_all_runs(RECORDED_DIRECTORY / f"{name}.gz")
    [paused_run] = [run for run in runs if run.outcome == "deferred"]
    [resumed_run] = [run for run in runs if get_resumed_call_ids(run)]
    run = merge_resumption(paused_run, resumed_run)
    assert (run.outcome, run.tool_calls[0].status, run.tool_calls[0].approval) == ("success", "ok", "approved")


@pytest.mark.parametrize("name", [name for name in load_expected_runs() if not name.startswith("0.")])
def test_only_the_paused_history_of_each_release_is_deferred(name):
    runs = read_all_runs(RECORDED_DIRECTORY / f"histories/{name}.gz")
    assert [run.prompt for run in runs if run.outcome == "deferred"] == ["Refund booking PNR123."]


def test_denial_is_inferred_when_the_source_has_no_events(tmp_path):
    recorder = Recorder(tmp_path / "traces")
    agent = create_agent(recorder, list(map(build_call, ALL_CALLS)), "Done")
    resume_run(agent, agent.run_sync("Refund A7"), ALL_RESULTS)
    for path in recorder.trace_directory.glob("*.jsonl"):
        path.write_text(path.read_text().replace("pydantic_ai.approval.decision", "other"))
    run = merge_resumption(*recorder.read_runs())
    assert [call.approval for call in run.tool_calls] == [None, "approved", None, "denied"]


def test_chain_of_pauses_is_merged_with_its_retries(tmp_path):
    recorder = Recorder(tmp_path / "traces")
    responses = [build_call("refund", amount=4000), build_call("unknown")], [build_call("cancel_order")], "Done"
    agent = create_agent(recorder, *responses)
    result = resume_run(agent, agent.run_sync("Refund A7"), approve_calls("refund"))
    resume_run(agent, result, approve_calls("cancel_order"))
    first_run, second_run, third_run = recorder.read_runs()
    assert (second_run.outcome, second_run.attempts, get_resumed_call_ids(second_run)) == ("deferred", 2, ["refund"])
    run = merge_resumption(merge_resumption(first_run, second_run), third_run)
    assert [(call.step, call.status, call.approval) for call in run.tool_calls] == [
        (0, "retried", "approved"),
        (0, "retried", None),
        (1, "ok", "approved"),
    ]
    assert [(retry.cause, retry.step) for retry in run.retries] == [("unknown_tool", 0), ("tool_model_retry", 0)]
    assert (run.attempts, run.outcome, detect_signals(run, {})) == (2, "success", ["retried"])


def test_exception_of_an_approved_tool_fails_the_merged_run(tmp_path):
    recorder = Recorder(tmp_path / "traces")
    agent = create_agent(recorder, [build_call("refund", amount=0)])
    result = agent.run_sync("Refund A7")
    with pytest.raises(ZeroDivisionError):
        resume_run(agent, result, approve_calls("refund"))
    run = merge_resumption(*recorder.read_runs())
    assert summarize_calls(run) == [("refund", 0, "fatal", "division by zero", "approved")]
    assert (run.outcome, run.error_type, run.prompt, run.attempts) == ("error", "ZeroDivisionError", "Refund A7", 1)


def test_approved_call_can_be_deferred_again_for_an_external_result(tmp_path):
    recorder = Recorder(tmp_path / "traces")
    tools = [Tool(ask_warehouse, requires_approval=True)]
    agent = create_agent(recorder, [build_call("ask_warehouse")], "Done", tools=tools)
    result = resume_run(agent, agent.run_sync("Check stock"), approve_calls("ask_warehouse"))
    resume_run(agent, result, DeferredToolResults(calls={"ask_warehouse": 3}))
    first_run, second_run, third_run = recorder.read_runs()
    run = merge_resumption(merge_resumption(first_run, second_run), third_run)
    assert (summarize_calls(run), run.attempts) == ([("ask_warehouse", 0, "ok", 3, "approved")], 1)


@pytest.mark.parametrize("version", [4, 6])
def test_call_that_a_handler_approves_does_not_pause_the_run(tmp_path, version):
    recorder = Recorder(tmp_path / "traces", version=version)
    handler = HandleDeferredToolCalls(lambda context, requests: approve_calls("refund"))
    create_agent(recorder, [build_call("refund")], "Done", capabilities=[handler]).run_sync("Refund A7")
    [run] = recorder.read_runs()
    assert (run.outcome, summarize_calls(run)) == ("success", [("refund", 0, "ok", {"refunded": 2}, "approved")])


@pytest.mark.parametrize("version", [5, 6])
def test_later_turns_and_continuations_are_not_resumptions(tmp_path, version):
    recorder, output = Recorder(tmp_path / "traces", version=version), [build_call("final_result", message="Done")]
    agent = create_agent(recorder, [build_call("get_order")], output, output, output_type=Reply)
    with capture_run_messages() as messages, pytest.raises(UsageLimitExceeded):
        agent.run_sync("Where is A7", usage_limits=UsageLimits(request_limit=1))
    result = agent.run_sync("Thanks", message_history=agent.run_sync(message_history=messages).all_messages())
    runs = recorder.read_runs(with_summaries=True)
    assert list(map(get_resumed_call_ids, runs)) == [[]] * 3
    assert not any(map(get_resumed_call_ids, read_history(result.all_messages_json(), "")))
    assert is_summary(runs[2])
    assert runs[2].conversation_id == runs[1].conversation_id is not None


def test_merged_run_has_one_placeholder_per_value(tmp_path):
    recorder = Recorder(tmp_path / "traces")

    def find_customer(email: str):
        return {"email": email, "manager": "boss@acme.org"}

    def read_audit_log():
        return "auditor@acme.org and kim@acme.org"

    child = recorder.create_agent([build_call("read_audit_log")], "Clean", name="audit", tools=[read_audit_log])

    async def check_audit():
        return (await child.run("Check")).output

    agent = create_agent(
        recorder,
        "Hello",
        [build_call("find_customer", email="kim@acme.org"), build_call("check_audit")],
        [build_call("cancel_order", email="kim@acme.org")],
        "Told new@acme.org and kim@acme.org",
        tools=[*TOOLS, find_customer, check_audit],
    )
    result = agent.run_sync(
        "Cancel for kim@acme.org", message_history=agent.run_sync("I am jo@acme.org").all_messages()
    )
    resume_run(agent, result, approve_calls("cancel_order"))
    _, paused_run, _, resumed_run = recorder.read_runs()
    assert (paused_run.prompt, resumed_run.history[0].parts[0].content) == (
        "Cancel for user1@example.com",
        "I am user1@example.com",
    )
    run = merge_resumption(paused_run, resumed_run)
    assert (run.history[0].parts[0].content, run.prompt) == ("I am user1@example.com", "Cancel for user2@example.com")
    assert run.tool_calls[0].result == {"email": "user2@example.com", "manager": "user3@example.com"}
    assert run.tool_calls[2].arguments == {"email": "user2@example.com"}
    assert run.output == "Told user4@example.com and user2@example.com"
    assert run.delegated_calls[0].result == "user5@example.com and user2@example.com"


def test_name_that_only_the_resumed_run_detects_is_replaced_in_the_prompt(tmp_path):
    recorder = Recorder(tmp_path / "traces")
    agent = create_agent(recorder, [build_call("ask_warehouse")], "Done")
    results = DeferredToolResults(calls={"ask_warehouse": {"customer_name": "Ingrid Okafor"}})
    resume_run(agent, agent.run_sync("Find the parcel of Ingrid Okafor, io@acme.org"), results)
    run = merge_resumption(*recorder.read_runs())
    assert run.prompt == f"Find the parcel of {run.tool_calls[0].result['customer_name']}, user1@example.com"
    assert "Ingrid" not in repr(run)


def test_result_that_a_history_processor_cleared_is_kept_and_renumbered(tmp_path):
    recorder = Recorder(tmp_path / "traces")

    def get_owner():
        return "owner@acme.org"

    def clear_old_results(messages):
        if len(messages) >= 5:
            messages[2].parts = [replace(part, content="[cleared]") for part in messages[2].parts]
        return messages

    responses = [build_call("get_owner")], [build_call("cancel_order")], "Told other@acme.org"
    agent = create_agent(
        recorder, *responses, tools=[*TOOLS, get_owner], capabilities=[ProcessHistory(clear_old_results)]
    )
    resume_run(agent, agent.run_sync("Cancel A7"), approve_calls("cancel_order"))
    run = merge_resumption(*recorder.read_runs())
    assert (run.tool_calls[0].result, run.output) == ("user2@example.com", "Told user1@example.com")

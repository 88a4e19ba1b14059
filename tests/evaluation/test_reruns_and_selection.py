import logging
import time
from pathlib import Path

import pytest
from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Contains

import curation
from curation.evaluation.gate.storage import read_results
from tests.support.bedrock import build_passing_response, build_text_content
from tests.support.paths import ROOT

BOOKING_SET = ROOT / "golden_sets/booking/v1"
HAIKU = "us.anthropic.claude-haiku-4-5-20251001-v1:0"


@pytest.fixture(autouse=True)
def capture_log(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("curation"), "propagate", True)  # the CLI disables it
    caplog.set_level(logging.INFO, "curation")


def test_reruns_that_reach_the_cost_cap_are_resumed(bedrock, caplog):
    dataset = Dataset(name="d", cases=[Case(inputs=f"Case {number}", expected_output="OK") for number in range(3)])
    baseline_path = curation.evaluate(dataset, Agent("test"), model=HAIKU).path
    assert "rerun" not in caplog.text
    bedrock.responder = lambda request: build_text_content("no " * 2000 if "Case 0" in str(request) else "OK")
    options = {"model": HAIKU, "baseline": baseline_path, "concurrency": 1}

    capped_evaluation = curation.evaluate(dataset, Agent("test"), max_cost_usd=0.03, **options)
    assert (
        capped_evaluation.gate.verdict == "inconclusive"
        and capped_evaluation.results.reruns[-1].trajectory.ending == "not_run"
    )
    assert "are rerun within the same cap" in caplog.text and caplog.text.count("Rerunning 1 case") == 1
    assert "Pass --resume and a higher --max-cost" in caplog.text

    resumed_evaluation = curation.evaluate(dataset, Agent("test"), resume=True, **options)
    assert [change.status for change in resumed_evaluation.gate.cases] == ["regressed"]
    preflight_count, baseline_count = 3, 3
    assert len(bedrock.requests) == preflight_count + baseline_count + 3 + len(resumed_evaluation.results.reruns)
    assert not list(Path(".curation/journals").iterdir())


def test_a_timeout_while_waiting_for_the_simulator_is_an_outage(bedrock):
    golden_set = curation.load_set(BOOKING_SET)
    record = next(record for record in golden_set.records if golden_set.recordings[record.name].calls)
    call = ToolCallPart("search_flights", {"origin": "AAA", "destination": "BBB"})
    agent = Agent(FunctionModel(lambda messages, info: ModelResponse([call])))
    agent.tool_plain(name="search_flights")(lambda origin, destination: 1 / 0)

    def respond_slowly(request):
        time.sleep(3 * ("AAA" in str(request)))
        return build_passing_response(request)

    bedrock.responder = respond_slowly
    [trial] = curation.evaluate(golden_set, agent, cases=[record.name], judge_model=HAIKU, timeout_s=2).results.trials
    assert trial.trajectory.ending == "outage" and "simulator" in trial.trajectory.error


def test_cases_and_clusters_select_their_union(cli):
    golden_set = curation.load_set(BOOKING_SET)
    cluster_id = golden_set.manifest.clusters[0].id
    members = {record.name for record in golden_set.records if record.metadata.cluster_id == cluster_id}
    other_name = next(record.name for record in golden_set.records if record.name not in members)
    options = "--target=curation.demo.agent:fixed_agent", "--deps=curation.demo.agent:make_deps", "--save=subset.json"
    cli("eval", BOOKING_SET, *options, "--cluster", cluster_id, "--case", other_name)
    results = read_results("subset.json")
    assert results.is_subset and {trial.case for trial in results.trials} == {*members, other_name}


def test_a_selected_case_is_answered_from_other_cases_recordings():
    golden_set = curation.load_set(BOOKING_SET)
    calls = (call for recording in golden_set.recordings.values() for call in recording.calls)
    booking = next(call for call in calls if call.name == "book_flight" and call.status == "ok")

    def book_flight(messages, info):
        return ModelResponse([TextPart("Done") if messages[1:] else ToolCallPart(booking.name, booking.arguments)])

    agent = Agent(FunctionModel(book_flight))
    agent.tool_plain(name=booking.name)(lambda **arguments: 1 / 0)
    full_results = curation.evaluate(golden_set, agent).results
    expected = next(
        trial
        for trial in full_results.trials
        if booking.name not in {call.name for call in golden_set.recordings[trial.case].calls}
        and isinstance(trial.trajectory.calls[0].result, dict)
    )
    [trial] = curation.evaluate(golden_set, agent, cases=[expected.case]).results.trials
    assert trial.trajectory.calls == expected.trajectory.calls and not full_results.is_subset


def test_digests_do_not_depend_on_the_selection(golden_gate):
    cases = [Case(name=name, inputs=name, evaluators=[Contains(name)]) for name in ("alpha", "beta")]
    dataset = Dataset(name="d", cases=cases)
    full_evaluation = golden_gate(dataset, lambda text: text)
    subset = golden_gate(dataset, lambda text: text, cases=["alpha"], baseline=full_evaluation.path)
    assert subset.results.cases == {"alpha": full_evaluation.results.cases["alpha"]}
    assert subset.results.axes == full_evaluation.results.axes and not subset.gate.notes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cases": ["alpah"]}, "no case 'alpah'. Close matches: 'alpha'"),
        ({"cases": "xyz"}, "no case 'xyz'. Pass one of its cases, such as 'alpha'"),
        ({"clusters": ["c-1"]}, "It has no clusters"),
        ({"cases": []}, "select no case"),
    ],
)
def test_an_invalid_selection_is_an_error(options, message):
    with pytest.raises(curation.CurationError, match=message):
        curation.evaluate(Dataset(name="d", cases=[Case(name="alpha", inputs="a")]), str, **options)


def test_a_cluster_name_suggests_its_id():
    cluster = curation.load_set(BOOKING_SET).manifest.clusters[0]
    with pytest.raises(curation.CurationError, match=f"Close matches: '{cluster.id}'"):
        curation.evaluate(BOOKING_SET, str, clusters=[cluster.name])

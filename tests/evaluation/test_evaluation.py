import asyncio
import gc
import json
import subprocess
import sys
import threading
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml
from pydantic import BaseModel, Field
from pydantic_ai import Agent, ModelResponse, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Contains, EqualsExpected, Evaluator, LLMJudge

import curation
from curation.demo import agent as demo
from curation.demo.judge import create_fake_judge
from tests.support.base_install import PIPELINE_MODULES, run_cli_without_modules
from tests.support.bedrock import build_text_content
from tests.support.paths import ROOT

BOOKING_SET = ROOT / "golden_sets/booking/v1"
DEMO_OPTIONS = {"deps": demo.make_deps, "max_attempts": 4}
HAIKU = "us.anthropic.claude-haiku-4-5-20251001-v1:0"


def build_doubling_dataset(case_count=10, **fields):
    return Dataset(
        name="numbers",
        cases=[Case(inputs=number, expected_output=2 * number) for number in range(case_count)],
        **fields,
    )


def get_pass_rates(evaluation):
    return {name: axis.rate for name, axis in evaluation.gate.axes.items()}


def create_scripted_agent(*calls, output=None):
    """Return an agent with `look` and `book` tools that makes one of `calls` per turn, then returns `output`."""

    class Answer(BaseModel):
        city: str
        nights: int = 1

    def generate_response(messages, info):
        script = [*calls, ("final_result", output or {"city": "Oslo"})]
        return ModelResponse(parts=[ToolCallPart(*script[len(messages) // 2])])

    agent = Agent(FunctionModel(generate_response), output_type=Answer)
    agent.tool_plain(name="look")(lambda city: 1 / 0)
    agent.tool_plain(name="book")(lambda city: 1 / 0)
    return agent


STUBS = {"look": lambda city: "free", "book": lambda city: "done"}


def test_buggy_demo_agent_fails_the_flight_id_axis_and_fixed_agent_passes():
    initial_ledger = list(demo.write_ledger)
    options = DEMO_OPTIONS | {"judge_model": create_fake_judge(), "fields": {"flight_id": {"min_rate": 1}}}
    buggy_evaluation = curation.evaluate(BOOKING_SET, demo.agent, **options)
    assert buggy_evaluation.gate.axes["flight_id"].verdict == "fail"
    assert curation.evaluate(BOOKING_SET, demo.fixed_agent, **options).gate.verdict == "pass"
    assert demo.write_ledger == initial_ledger


@pytest.mark.parametrize(("threshold", "expected"), [(2000, 100_000), (0, 0), (500_000, 500_000)])
def test_garbage_collection_threshold_is_raised_only_during_an_evaluation(request, threshold, expected):
    original_thresholds, observed_thresholds = gc.get_threshold(), []
    request.addfinalizer(lambda: gc.set_threshold(*original_thresholds))
    gc.set_threshold(threshold)
    curation.evaluate(build_doubling_dataset(1), lambda _: observed_thresholds.append(gc.get_threshold()[0]))
    assert (observed_thresholds, gc.get_threshold()[0]) == ([expected], threshold)


def test_agent_name_mismatch_logs_a_warning(caplog):
    curation.evaluate(BOOKING_SET, Agent("test", name="booking_agent"))
    assert "holds runs of" not in caplog.text
    curation.evaluate(BOOKING_SET, Agent("test", name="refunds"))
    assert "booking@v1 holds runs of the agent 'booking_agent', but the target is 'refunds'" in caplog.text


def test_crashed_trials_fail_every_axis_that_needs_the_output():
    def raise_unless_zero(number):
        return 0 // (number == 0)

    def is_even(ctx):
        return {"even": ctx.output % 2 == 0}

    evaluation = curation.evaluate(
        build_doubling_dataset(evaluators=[EqualsExpected()]), raise_unless_zero, evaluators=[is_even]
    )
    assert evaluation.gate.verdict == "fail"
    assert get_pass_rates(evaluation) == pytest.approx(
        {"latency": 1} | dict.fromkeys(["finished", "expected_output", "EqualsExpected", "even"], 0.1)
    )


def test_an_empty_set_never_passes():
    assert curation.evaluate(build_doubling_dataset(0), lambda n: n).gate.verdict != "pass"


def test_each_expected_field_is_an_axis_and_expected_dict_matches_model_output():
    cases = [Case(inputs="Go", expected_output={"city": "Oslo", "nights": 2}, evaluators=[EqualsExpected()])]
    dataset = Dataset(name="d", cases=cases)
    mismatch_rates = get_pass_rates(curation.evaluate(dataset, create_scripted_agent()))
    assert (mismatch_rates["expected.city"], mismatch_rates["expected.nights"], mismatch_rates["EqualsExpected"]) == (
        1,
        0,
        0,
    )
    assert (
        curation.evaluate(dataset, create_scripted_agent(output={"city": "Oslo", "nights": 2})).gate.verdict == "pass"
    )


class Fare(BaseModel):
    price: Decimal = Decimal("1.50")
    leaves: datetime = datetime(2027, 1, 3, 9, tzinfo=UTC)
    stops: set[int] = {1, 2, 3}
    seat_row: int = Field(default=7, alias="seatRow")
    code: str = "1.50"


@pytest.mark.parametrize(
    ("field", "matching_value", "mismatching_value"),
    [
        ("price", 1.5, 1.51),
        ("leaves", "2027-01-03T10:00:00+01:00", "2027-01-03T09:00:00+01:00"),
        ("stops", [3, 1, 2], [1, 1, 2]),
        ("seat_row", 7, "7"),
        ("seatRow", 7, 8),
        ("code", "1.50", 1.5),
    ],
)
def test_expected_field_is_compared_by_value_not_by_serialization(field, matching_value, mismatching_value):
    cases = [Case(inputs="Go", expected_output={field: value}) for value in (matching_value, mismatching_value)]
    trials = curation.evaluate(Dataset(name="d", cases=cases), lambda _: Fare()).results.trials
    assert [trial.scores[f"expected.{field}"].status for trial in trials] == ["passed", "failed"]


def test_expected_output_supports_bytes():
    dataset = Dataset(name="d", cases=[Case(inputs="Go", expected_output=b"\xff")])
    assert get_pass_rates(curation.evaluate(dataset, lambda _: b"\xff"))["expected_output"] == 1


def test_evaluator_class_runs_once_whether_or_not_the_dataset_uses_it():
    @dataclass
    class AlwaysFails(Evaluator):
        def evaluate(self, ctx):
            return False

    for dataset in build_doubling_dataset(2), build_doubling_dataset(2, evaluators=[AlwaysFails()]):
        axes = get_pass_rates(curation.evaluate(dataset, lambda n: 2 * n, evaluators=[AlwaysFails]))
        assert axes["AlwaysFails"] == 0 and "AlwaysFails_2" not in axes
    for invalid_evaluator in Contains, 3:
        with pytest.raises(curation.CurationError, match=r"Give an Evaluator|an instance"):
            curation.evaluate(build_doubling_dataset(2), lambda n: 2 * n, evaluators=[invalid_evaluator])


@pytest.mark.parametrize("per_case", [False, True])
def test_baseline_does_not_apply_to_a_changed_evaluator(per_case):
    def evaluate_contains(substring, **options):
        cases = [Case(inputs=n, evaluators=[Contains(substring)] if per_case else []) for n in "abc"]
        dataset = Dataset(name="d", cases=cases, evaluators=[] if per_case else [Contains(substring)])
        return curation.evaluate(dataset, lambda n: n, **options)

    baseline_path = evaluate_contains("x").path
    assert evaluate_contains("x", baseline=baseline_path).gate.verdict == "pass"
    assert evaluate_contains("y", baseline=baseline_path).gate.verdict == "fail"


def test_dataset_judge_is_versioned_by_rubric_and_uses_temperature_zero(bedrock):
    runs = [
        curation.evaluate(build_doubling_dataset(1, evaluators=[LLMJudge(rubric)]), lambda n: 0, judge_model=HAIKU)
        for rubric in ("It is doubled.", "It is doubled.", "It is halved.")
    ]
    first_version, repeated_version, changed_version = (
        axis.version for run in runs for axis in run.results.axes if axis.name == "LLMJudge"
    )
    assert first_version == repeated_version != changed_version
    assert [request["inferenceConfig"].get("temperature") for request in bedrock.requests] == [None, 0, 0] * 3


def test_http_error_is_reported_without_response_headers(bedrock):
    bedrock.inject_fault("end_turn")
    bedrock.inject_fault("ExpiredTokenException")
    [trial] = curation.evaluate(build_doubling_dataset(1), Agent("test"), model=HAIKU).results.trials
    assert trial.trajectory.error.endswith("ExpiredTokenException (403): Injected by the test.")


LOOK_CALL, BOOK_CALL = ("look", {"city": "Oslo"}), ("book", {"city": "Oslo"})


@pytest.mark.parametrize(
    ("calls", "expected_failing_axes"),
    [
        ([LOOK_CALL, BOOK_CALL], set()),
        ([BOOK_CALL, LOOK_CALL], {"tool_order"}),
        ([BOOK_CALL], {"expected_tools"}),
        ([LOOK_CALL, ("book", {"city": "Rome"})], {"actions", "expected_arguments"}),
        ([LOOK_CALL, LOOK_CALL, LOOK_CALL, BOOK_CALL], {"no_loop"}),
        ([("fly", {}), LOOK_CALL, BOOK_CALL], {"attempts"}),
    ],
)
def test_each_tool_call_error_fails_only_the_corresponding_axis(calls, expected_failing_axes):
    expected_tools = ["look", {"name": "book", "arguments": {"city": "Oslo"}}]
    dataset = Dataset(name="d", cases=[Case(inputs="Go", metadata={"expected_tools": expected_tools})])
    evaluation = curation.evaluate(dataset, create_scripted_agent(*calls), stubs=STUBS)
    assert {axis for axis, rate in get_pass_rates(evaluation).items() if rate < 1} == expected_failing_axes


def test_unrecorded_call_is_checked_and_output_axes_are_errored():
    cases = [Case(inputs="Go", expected_output={"city": "Oslo"}, metadata={"expected_tools": ["look"]})]
    [trial] = curation.evaluate(Dataset(name="d", cases=cases), create_scripted_agent(BOOK_CALL)).results.trials
    assert trial.scores["expected_tools"].status == "failed"
    assert trial.scores["finished"].status == trial.scores["expected.city"].status == "errored"
    assert (trial.trajectory.unanswered_call.name, trial.trajectory.unanswered_call.arguments) == BOOK_CALL


def test_span_evaluators_work_without_a_configured_tracer_provider():
    script = """
from tests.evaluation.test_evaluation import *
from pydantic_evals.evaluators import HasMatchingSpan
checks = [HasMatchingSpan({"name_contains": tool}, evaluation_name=tool) for tool in STUBS]
dataset = Dataset(name="d", cases=[Case(inputs="Go")], evaluators=checks)
print(json.dumps(get_pass_rates(curation.evaluate(dataset, create_scripted_agent(LOOK_CALL), stubs=STUBS))))
"""
    prefix = f"import sys; sys.path.insert(0, {str(ROOT)!r})"
    result = json.loads(subprocess.check_output([sys.executable, "-c", prefix + script]))
    assert (result["look"], result["book"]) == (1, 0)


def test_dataset_judge_never_falls_back_to_another_provider(bedrock):
    dataset = build_doubling_dataset(2, evaluators=[LLMJudge("It is doubled.")])
    with pytest.raises(curation.CurationError, match="--judge-model"):
        curation.evaluate(dataset, lambda n: 2 * n)
    assert get_pass_rates(curation.evaluate(dataset, lambda n: 2 * n, judge_model=HAIKU))["LLMJudge"] == 1


def test_judges_skip_trials_that_failed_a_check(bedrock):
    evaluation = curation.evaluate(build_doubling_dataset(), lambda n: 2 * n if n < 3 else -1, judge_model=HAIKU)
    axis = evaluation.gate.axes["task_completion"]
    assert (axis.scored, axis.skipped) == (3, 7)
    assert len(bedrock.requests) == 1 + 3


def test_bedrock_model_override_reaches_the_configured_concurrency(bedrock):
    barrier = threading.Barrier(60, timeout=120)
    bedrock.responder = lambda request: build_text_content(
        f"number {barrier.wait()}" if len(bedrock.requests) > 1 else "OK"
    )
    dataset = Dataset(name="d", cases=[Case(inputs=f"Hello {n}") for n in range(30)])
    evaluation = curation.evaluate(dataset, Agent("test"), model=HAIKU, repeat=2, concurrency=60, max_cost_usd=25)
    assert (bedrock.peak_in_flight, len(bedrock.requests)) == (60, 1 + 60)
    assert evaluation.results.models == [HAIKU] and evaluation.gate.axes["cost"].scored == 60


def test_an_estimate_over_the_cap_stops_before_any_request(bedrock):
    with pytest.raises(curation.CurationError, match="over the cap"):
        curation.evaluate(build_doubling_dataset(), Agent("test"), model=HAIKU, max_cost_usd=0.001)
    assert not bedrock.requests


def test_baseline_rejects_a_run_with_no_finished_trial(cli):
    result = cli("baseline", curation.evaluate(build_doubling_dataset(), lambda n: 1 / 0).path, "--to", "baseline.json")
    assert result.code == 2 and "No trial finished" in result.err and not Path("baseline.json").exists()


def test_a_hung_task_fails_at_its_timeout():
    async def sleep_past_timeout(number):
        await asyncio.sleep(60)

    assert (
        get_pass_rates(curation.evaluate(build_doubling_dataset(1), sleep_past_timeout, timeout_s=0.1))["finished"] == 0
    )


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    monkeypatch.delitem(sys.modules, "app", raising=False)
    cases = [{"inputs": n, "expected_output": 2 * n} for n in range(40)]
    (tmp_path / "numbers.yaml").write_text(yaml.dump({"cases": cases}))
    (tmp_path / "app.py").write_text(
        "def correct(n): print('noise'); return 2 * n\n"
        "def half_correct(n): return 2 * n if n % 2 else -1\n"
        "def incorrect(n): return -1\n"
    )


def test_accepted_baseline_allows_known_failures_and_rejects_regressions(project, cli):
    first_result = cli("eval", "numbers.yaml", "--target", "app:half_correct", "--save", "half_correct.json")
    assert first_result.code == 1 and "curation baseline" in first_result.out
    assert cli("baseline").code == 0 and Path("numbers.baseline.json").exists()
    assert cli("eval", "numbers.yaml", "--target", "app:half_correct").code == 0
    assert cli("eval", "numbers.yaml", "--target", "app:half_correct", "--min-rate", 0.8).code == 1
    assert cli("eval", "numbers.yaml", "--target", "app:half_correct", "--no-baseline").code == 1
    export_flags = "--junit", "g.xml", "--markdown", "g.md", "--html", "out/g.html", "--save", "incorrect.json"
    assert (
        cli("eval", "numbers.yaml", "--target", "app:incorrect", "--baseline", "half_correct.json", *export_flags).code
        == 1
    )
    assert ElementTree.parse("g.xml").findall(".//failure")
    assert "expected -" not in Path("g.md").read_text() and "got -1" in Path("out/g.html").read_text()
    assert "0.500" in cli("compare", "half_correct.json", "incorrect.json").out.replace("50%", "0.500")


def test_json_flag_writes_only_json_to_stdout(project, cli):
    report = json.loads(cli("eval", "numbers.yaml", "--target", "app:correct", "--repeat", 2, "--json").out)
    axis = report["axes"]["expected_output"]
    assert (report["verdict"], axis["rate"], axis["total"], axis["pass_hat_k"]) == ("pass", 1, 80, {"1": 1, "2": 1})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["numbers.yaml"], "No target"),
        (["numbers.yaml", "--target", "app"], "module:attr"),
        (["numbers.yaml", "--target", "app:nothing"], "no attribute 'nothing'. Check the name after the colon"),
        (["numbers.yaml", "--target", "app:correct", "--deps", "os:getcwd"], "takes a case's inputs"),
        (["numbers.yaml", "--target", "app:correct", "--deps", "os:sep"], "takes a case's inputs"),
        (["app.yaml", "--target", "app:correct"], "app.yaml: No such file"),
        (["numbers.yaml", "--target", "curation.demo.agent:agent"], "takes deps"),
        (["numbers.yaml", "--target", "app:correct", "--min-rate", 90], "eval.min_rate"),
    ],
)
def test_usage_error_exits_2_with_an_actionable_message(project, cli, arguments, message):
    result = cli("eval", *arguments)
    assert result.code == 2 and message in result.err


def test_golden_gate_fixture_reports_the_failing_axis(golden_gate):
    assert golden_gate(build_doubling_dataset(), lambda n: 2 * n).gate.verdict == "pass"
    with pytest.raises(pytest.fail.Exception, match="expected_output"):
        golden_gate(build_doubling_dataset(), lambda n: n)


def test_the_base_install_gates_on_a_committed_set(bedrock, tmp_path, monkeypatch):
    # Logfire treats any numpy entry in sys.modules as an import, so shadow numpy with a module that raises.
    (tmp_path / "numpy.py").write_text("raise ModuleNotFoundError(name='numpy')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    demo_options = [
        f"--{flag}=curation.demo.agent:{attribute}"
        for flag, attribute in [("target", "fixed_agent"), ("deps", "make_deps")]
    ]
    result = run_cli_without_modules(
        [module for module in PIPELINE_MODULES if module != "numpy"],
        "eval",
        BOOKING_SET,
        *demo_options,
        "--judge-model",
        HAIKU,
        "--html",
        "g.html",
    )
    assert result.returncode == 0, result.stdout + result.stderr

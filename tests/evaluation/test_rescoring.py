import shutil
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import HasMatchingSpan, LLMJudge

import curation
from curation.demo import agent as demo
from curation.demo.judge import create_fake_judge as create_demo_judge
from curation.evaluation.gate.storage import read_results
from curation.guards import Policy
from tests.support.bedrock import get_output_schema
from tests.support.judges import create_fake_judge
from tests.support.paths import ROOT

HAIKU = "us.anthropic.claude-haiku-4-5-20251001-v1:0"


def build_dataset(*evaluators, **cases):
    """Each keyword maps a case name to its inputs and expected output."""
    cases = [Case(name=name, inputs=inputs, expected_output=output) for name, (inputs, output) in cases.items()]
    return Dataset(name="d", cases=cases, evaluators=evaluators)


def get_statuses(evaluation, axis):
    return {trial.case: trial.scores[axis].status for trial in evaluation.results.trials}


def test_rescoring_with_nothing_changed_reproduces_the_results_without_a_target():
    golden_set, judge = ROOT / "golden_sets/booking/v1", create_demo_judge()
    original_evaluation = curation.evaluate(
        golden_set, demo.agent, deps=demo.make_deps, judge_model=judge, policy=Policy()
    )
    failing_judge = create_fake_judge(judge.model_name, None)
    rescored_evaluation = curation.evaluate(
        golden_set, rescore=original_evaluation.path, judge_model=failing_judge, deps=lambda _: 1 / 0
    )
    assert rescored_evaluation.results.trials == original_evaluation.results.trials
    assert rescored_evaluation.gate == original_evaluation.gate and "mcp_policy" in rescored_evaluation.gate.axes


def test_new_labels_apply_and_changed_or_new_cases_are_not_run():
    executed_inputs = []
    original_evaluation = curation.evaluate(
        build_dataset(a=(1, 1), b=(2, 2)), lambda n: executed_inputs.append(n) or n, repeat=2
    )
    dataset = build_dataset(a=(1, 5), b=(3, 2), c=(4, 4))
    rescored_evaluation = curation.evaluate(dataset, executed_inputs.append, rescore=original_evaluation.path)
    assert get_statuses(rescored_evaluation, "expected_output") == {"a": "failed", "b": "errored", "c": "errored"}
    errors = {trial.case: trial.trajectory.error for trial in rescored_evaluation.results.trials}
    assert "inputs changed" in errors["b"] and "no trial" in errors["c"]
    assert len(executed_inputs) == 4 and len(rescored_evaluation.results.trials) == 6


def test_only_changed_verdicts_are_requested(bedrock):
    def rescore_dataset(dataset, **options):
        bedrock.requests.clear()
        evaluation = curation.evaluate(dataset, rescore=original_evaluation.path, **{"judge_model": HAIKU, **options})
        assert evaluation.gate.verdict == "pass"
        return [list(get_output_schema(request)["properties"]) for request in bedrock.requests[1:]]

    dataset = build_dataset(LLMJudge("It is polite."), a=("x", "X"), b=("y", "Y"))
    original_evaluation = curation.evaluate(dataset, str.upper, judge_model=HAIKU)
    assert rescore_dataset(dataset) == [] and not bedrock.requests
    assert rescore_dataset(dataset, axes={"tone": {"rubric": "It is calm."}}) == [["tone"], ["tone"]]
    assert len(rescore_dataset(build_dataset(LLMJudge("It is short."), a=("x", "X"), b=("y", "Y")))) == 2
    assert len(rescore_dataset(build_dataset(LLMJudge("It is polite."), a=("x", "X"), b=("y", "Z")))) == 2
    assert len(rescore_dataset(dataset, judge_model="us.amazon.nova-pro-v1:0")) == 4
    with pytest.raises(curation.CurationError, match="over the cap"):
        rescore_dataset(dataset, judge_model="us.amazon.nova-pro-v1:0", max_cost_usd=0)


def test_span_evaluators_are_kept_only_if_unchanged():
    def build_span_dataset(name):
        return build_dataset(HasMatchingSpan({"name_contains": name}), a=("x", None))

    def count_requests(ctx):
        return ctx.metrics.get("requests", 0) == 1

    original_evaluation = curation.evaluate(build_span_dataset("chat"), Agent("test"), evaluators=[count_requests])
    [trial] = curation.evaluate(
        build_span_dataset("chat"), rescore=original_evaluation.path, evaluators=[count_requests]
    ).results.trials
    assert trial.scores["HasMatchingSpan"] == original_evaluation.results.trials[0].scores["HasMatchingSpan"]
    assert trial.scores["count_requests"].status == "errored" and "metrics" in trial.scores["count_requests"].reason
    [trial] = curation.evaluate(build_span_dataset("tool"), rescore=original_evaluation.path).results.trials
    assert trial.scores["HasMatchingSpan"].status == "errored" and "spans" in trial.scores["HasMatchingSpan"].reason


class Fare(BaseModel):
    price: Decimal


def test_the_target_restores_the_type_of_the_output():
    def quote_fare(_) -> Fare:
        return Fare(price=Decimal("1.50"))

    def is_cheap(ctx):
        return ctx.output.price < 2

    dataset = build_dataset(a=("x", {"price": 1.5}))
    options = {"rescore": curation.evaluate(dataset, quote_fare).path, "evaluators": [is_cheap]}
    assert curation.evaluate(dataset, quote_fare, **options).gate.verdict == "pass"
    [trial] = curation.evaluate(dataset, **options).results.trials
    assert trial.scores["expected.price"].status == trial.scores["output_type"].status == "passed"
    assert trial.scores["is_cheap"].status == "errored" and "--target" in trial.scores["is_cheap"].reason


def test_an_output_function_is_not_called():
    saved_texts = []

    def save_text(text: str) -> dict:
        saved_texts.append(text)
        return {"text": text}

    dataset, agent = build_dataset(a=("x", None)), Agent("test", output_type=[save_text])
    original_evaluation = curation.evaluate(dataset, agent, live=["save_text"])
    assert curation.evaluate(dataset, agent, rescore=original_evaluation.path).gate.verdict == "pass"
    assert len(saved_texts) == 1


def test_saved_reruns_are_rescored_and_none_are_added():
    dataset = build_dataset(a=(1, 1), b=(2, 2))
    baseline_path = curation.evaluate(dataset, lambda n: n).path
    with_reruns = curation.evaluate(dataset, lambda n: 1, baseline=baseline_path)
    rescored_evaluation = curation.evaluate(dataset, rescore=with_reruns.path, baseline=baseline_path)
    assert (
        rescored_evaluation.results.reruns == with_reruns.results.reruns != []
        and rescored_evaluation.gate.verdict == "fail"
    )

    rescored_evaluation = curation.evaluate(
        dataset, rescore=curation.evaluate(dataset, lambda n: 1).path, baseline=baseline_path
    )
    assert not rescored_evaluation.results.reruns and rescored_evaluation.gate.verdict == "inconclusive"
    assert any("evaluate without --rescore" in note for note in rescored_evaluation.results.notes)


def test_format_1_results_are_rescored_with_a_relabeled_set(cli):
    shutil.copytree(ROOT / "tests/data/formats", Path.cwd(), dirs_exist_ok=True)
    assert cli("eval", "example", "--rescore", "results.json", "--no-baseline", "--save", "new.json").code != 2
    trajectories = [[trial.trajectory for trial in read_results(path).trials] for path in ("results.json", "new.json")]
    assert trajectories[0] == trajectories[1]

    golden_set = curation.load_set("example")
    first_record, second_record, third_record = golden_set.records
    records = [
        first_record.model_copy(update={"expected_output": "Other"}),
        second_record.model_copy(
            update={"inputs": second_record.inputs.model_copy(update={"metadata": {"tenant": "other"}})}
        ),
        third_record,
    ]
    trials = curation.evaluate(replace(golden_set, records=records), rescore="results.json").results.trials
    trials = {trial.case: trial for trial in trials}
    assert trials[first_record.name].scores["expected_output"].status == "failed"
    assert trials[second_record.name].trajectory.ending == "not_run"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "have no trial of these cases"),
        ({"resume": True}, "Omit --resume"),
        ({"rescore": "x.json"}, "No such file"),
    ],
)
def test_invalid_rescoring_is_an_error(options, message):
    path = curation.evaluate(build_dataset(a=(1, 1)), str).path
    with pytest.raises(curation.CurationError, match=message):
        curation.evaluate(build_dataset(b=(1, 1)), **{"rescore": path, **options})

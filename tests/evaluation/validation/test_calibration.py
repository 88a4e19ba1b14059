import csv
import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path

import pytest
from pydantic_ai import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import LLMJudge

import curation
from curation.evaluation.gate.storage import accept_baseline, read_results
from curation.evaluation.gate.verdict import evaluate_gate
from curation.evaluation.judges.agreement import LabelPair, compute_agreement
from curation.evaluation.recorded_runs import judge_recorded_run
from curation.evaluation.validation.calibration import calibrate_set
from curation.report.gate.html import render_gate_report
from curation.report.gate.junit import render_gate_junit
from curation.report.gate.text import render_gate_markdown
from curation.sets.calibrations import read_calibrations
from curation.sets.labels import Label, append_labels
from curation.settings import load_settings
from tests.support.base_install import PIPELINE_MODULES, run_cli_without_modules
from tests.support.bedrock import BedrockError, build_passing_response
from tests.support.judges import create_fake_judge
from tests.support.paths import PUBLIC_DATA_DIRECTORY, ROOT, requires_public_data

HAIKU = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
NOVA_MODEL_ID = "us.amazon.nova-pro-v1:0"
AXIS = "task_completion"


def write_label_csv(*rows, header="case,axis,human,judge"):
    Path("labels.csv").write_text("\n".join([header, *rows]))
    return "labels.csv"


def build_label_rows(**counts):
    pairs = [name.replace("_", ",") for name, count in counts.items() for _ in range(count)]
    return [f"c{number},tone,{pair}" for number, pair in enumerate(pairs)]


def run_calibrate_command(cli, *arguments):
    result = cli("calibrate", *arguments, "--json")
    assert result.code == 0, result.err
    return json.loads(result.out, parse_constant=pytest.fail)["axes"]


def test_csv_calibration_reports_kappa_tpr_and_tnr_with_base_install():
    path = write_label_csv(*build_label_rows(pass_pass=20, pass_fail=5, fail_pass=10, fail_fail=15))
    report = json.loads(
        run_cli_without_modules([*PIPELINE_MODULES, "pydantic_ai"], "calibrate", "--labels", path, "--json").stdout
    )
    tone_agreement = report["axes"]["tone"]
    assert [tone_agreement[key] for key in ("n", "kappa", "tpr", "tnr")] == pytest.approx([50, 0.4, 0.8, 0.6])
    assert tone_agreement["tpr_interval"] == pytest.approx([0.6087, 0.9114], abs=1e-4)
    assert tone_agreement["status"] == "below_floor"
    assert [pair["human"] for pair in tone_agreement["disagreements"]] == ["fail"] * 10 + ["pass"] * 5


@requires_public_data
def test_kappa_matches_llmbar_in_every_cell(cli):
    def read_llmbar_rows(name):
        lines = (PUBLIC_DATA_DIRECTORY / "judges/llmbar" / name).read_text().splitlines()
        return [row | {"cell": f"{row['subset']} {row['judge']} {row['prompt']}"} for row in csv.DictReader(lines)]

    label_by_code = {"1": "pass", "2": "fail", "None": "None"}
    path = write_label_csv(
        *(
            f"{row['item']},{row['cell']},{label_by_code[row['human']]},{label_by_code[row['verdict']]}"
            for row in read_llmbar_rows("verdicts.csv")
        )
    )
    actual_kappas = {
        name: (axis["n"], round(axis["kappa"], 4))
        for name, axis in run_calibrate_command(cli, "--labels", path).items()
    }
    assert actual_kappas == {
        row["cell"]: (int(row["n"]), float(row["kappa_unswapped"])) for row in read_llmbar_rows("answers.csv")
    }


@pytest.mark.parametrize(("sample_size", "pass_rate", "error_rate"), [(30, 0.5, 0.15), (60, 0.8, 0.05)])
def test_kappa_interval_has_95_percent_coverage(sample_size, pass_rate, error_rate):
    judge_pass_rate = pass_rate * (1 - error_rate) + (1 - pass_rate) * error_rate
    true_kappa = 1 - error_rate / (pass_rate * (1 - judge_pass_rate) + (1 - pass_rate) * judge_pass_rate)
    sample_uniform, labels, covered_count = random.Random(0).random, ("fail", "pass"), 0
    for _ in range(300):
        human_labels = [sample_uniform() < pass_rate for _ in range(sample_size)]
        pairs = [
            LabelPair(case="c", human=labels[human_label], judge=labels[human_label ^ (sample_uniform() < error_rate)])
            for human_label in human_labels
        ]
        lower_bound, upper_bound = compute_agreement(pairs, 0.6).kappa_interval
        covered_count += lower_bound <= true_kappa <= upper_bound
    assert 0.92 <= covered_count / 300 < 1


def test_single_class_and_insufficient_labels_are_reported(cli):
    path = write_label_csv(*build_label_rows(pass_pass=40), "a,few,pass,pass", "b,few,fail,pass", "c,few,,fail")
    agreements = run_calibrate_command(cli, "--labels", path)
    assert [agreements["tone"][key] for key in ("kappa", "tpr", "tnr", "status")] == [None, 1, None, "one_class"]
    assert [agreements["few"][key] for key in ("n", "status", "label_next")] == [2, "too_few", ["c"]]
    output = cli("calibrate", "--labels", path).out
    assert all(
        expected_text in output for expected_text in ("all of one class", "Too few labels", "Label next, on few: c")
    )


def test_excel_csv_is_parsed_and_invalid_verdicts_are_counted(cli):
    rows = [
        "Case;Axis;Human;Judge",
        "a;tone;Pass ;PASS",
        "b;Tone;fail;",
        ";;;",
        "c;tone;maybe;pass",
        "a;tone;pass;pass",
    ]
    Path("excel.csv").write_text("\r\n".join(rows), encoding="utf-8-sig")
    report = json.loads(cli("calibrate", "--labels", "excel.csv", "--json").out)
    assert report["axes"] == run_calibrate_command(
        cli, "--labels", write_label_csv("a,tone,pass,pass", "b,tone,fail,None", "c,tone,,pass")
    )
    assert (report["axes"]["tone"]["no_verdict"], sum(report["left_out"].values())) == (1, 2)


@pytest.mark.parametrize(
    ("rows", "message"),
    [(["a,tone,pass,pass", "a,tone,fail,pass"], "labels.csv:3"), (["a,tone,1,0"], "pass or fail"), ([], "labels.csv")],
)
def test_invalid_csv_is_rejected(cli, rows, message):
    result = cli("calibrate", "--labels", write_label_csv(*rows))
    assert (result.code, message in result.err) == (2, True)


def create_labeled_set(fail_count, pass_count):
    shutil.copytree(ROOT / "golden_sets/booking/v1", "golden_sets/booking/v1", dirs_exist_ok=True)
    golden_set = curation.load_set("booking")
    successful_cases = [case.name for case in golden_set.records if case.metadata.outcome == "success"]
    labels = dict(zip(successful_cases, ["fail"] * fail_count + ["pass"] * pass_count, strict=False))
    append_labels(
        golden_set.location,
        [Label(by="t", case=case_name, kind="axis", axis=AXIS, value=label) for case_name, label in labels.items()],
    )
    return golden_set, labels


def run_evaluation(judge_model, **options):
    return curation.evaluate("booking", lambda inputs: "Done.", judge_model=judge_model, **options)


def test_judge_below_kappa_floor_is_inconclusive_until_calibration_is_invalidated():
    golden_set, labels = create_labeled_set(10, 22)
    lenient_judge = create_fake_judge("lenient", True)
    uncalibrated_report = run_evaluation(lenient_judge).gate
    assert (uncalibrated_report.verdict, uncalibrated_report.axes[AXIS].standing.status) == ("pass", "uncalibrated")
    axis = calibrate_set(golden_set, load_settings().eval, judge_model=lenient_judge).axes[AXIS]
    assert (axis.n, axis.kappa, axis.tpr, axis.tnr) == (32, 0, 1, 0)
    assert {pair.reason for pair in axis.disagreements} == {"lenient says so."}
    assert axis.label_next and labels.keys().isdisjoint(axis.label_next)

    calibrated_evaluation = run_evaluation(lenient_judge)
    assert [name for name, axis in calibrated_evaluation.gate.axes.items() if axis.verdict != "pass"] == [AXIS]
    assert calibrated_evaluation.gate.exit_code == 3
    assert evaluate_gate(read_results(calibrated_evaluation.path)) == calibrated_evaluation.gate
    for render_report in render_gate_markdown, render_gate_junit, render_gate_report:
        text = render_report(calibrated_evaluation.results, calibrated_evaluation.gate)
        assert "on 32 labels, below the floor" in text and "uncalibrated" in text
    assert accept_baseline(calibrated_evaluation.path, "accepted.json")
    assert run_evaluation(lenient_judge, min_kappa=0).gate.axes[AXIS].standing.status == "trusted"
    assert (
        run_evaluation([lenient_judge, create_fake_judge("other", True)]).gate.axes[AXIS].standing.changed
        == "judge model"
    )
    reworded_report = run_evaluation(lenient_judge, axes={AXIS: {"rubric": "It is done."}}).gate
    assert (reworded_report.verdict, reworded_report.axes[AXIS].standing.changed) == ("pass", "rubric")


def test_insufficient_labels_do_not_affect_verdict():
    golden_set, _ = create_labeled_set(3, 3)
    calibrate_set(golden_set, load_settings().eval, judge_model=create_fake_judge("lenient", True))
    report = run_evaluation(create_fake_judge("lenient", True)).gate
    assert (report.verdict, report.axes[AXIS].standing.status) == ("pass", "too_few")


def test_verdicts_are_cached_by_rubric_and_model(cli, bedrock):
    golden_set, labels = create_labeled_set(2, 2)
    assert judge_recorded_run(golden_set, min(labels), load_settings()) == {}
    assert "over the cap" in cli("calibrate", "booking", "--judge-model", HAIKU, "--max-cost", 0).err
    assert not bedrock.requests
    assert run_calibrate_command(cli, "booking", "--judge-model", HAIKU)[AXIS]["n"] == 4
    assert len(bedrock.requests) == 1 + 4
    with ThreadPoolExecutor() as executor:
        verdicts = executor.submit(
            judge_recorded_run, golden_set, min(labels), load_settings(eval={"judge_model": HAIKU})
        )
    assert (verdicts.result()[AXIS].status, len(bedrock.requests)) == ("passed", 5)
    judge_recorded_run(
        golden_set, min(labels), load_settings(eval={"judge_model": HAIKU, "axes": {AXIS: {"rubric": "?"}}})
    )
    assert len(bedrock.requests) == 6
    run_calibrate_command(cli, "booking", "--judge-model", NOVA_MODEL_ID, "--judge-model", HAIKU)
    assert {request["modelId"] for request in bedrock.requests[6:]} == {NOVA_MODEL_ID}
    assert {calibration.judge_model for calibration in read_calibrations(golden_set.location)} == {
        HAIKU,
        f"{NOVA_MODEL_ID} + {HAIKU}",
    }


def test_outage_excludes_labels_and_saves_no_calibration(cli, bedrock):
    def fail_after_preflight(request):
        if len(bedrock.requests) > 1:
            raise BedrockError("AccessDeniedException")
        return build_passing_response(request)

    golden_set, _ = create_labeled_set(1, 1)
    bedrock.responder = fail_after_preflight
    result = cli("calibrate", "booking", "--judge-model", HAIKU)
    assert (result.code, "Left out 2 labels: the judge could not be reached" in result.out) == (3, True)
    assert read_calibrations(golden_set.location) == []


def test_calibration_syncs_to_another_checkout_through_set_repository(cli, s3, bucket, monkeypatch):
    for file in (ROOT / "golden_sets/booking/v1").iterdir():
        s3.put_object(Bucket=bucket, Key=f"sets/booking/v1/{file.name}", Body=file.read_bytes())
    monkeypatch.setenv("CURATION_HOME", f"s3://{bucket}/sets")
    assert cli("pull", "booking").code == 0
    golden_set = curation.load_set("booking@v1")
    case = next(case.name for case in golden_set.records if case.metadata.outcome == "success")
    labels = Path(write_label_csv(f"{case},{AXIS},pass", header="case,axis,human"))
    calibrate_set(golden_set, load_settings().eval, labels=labels, judge_model=create_fake_judge("lenient", True))
    Path("other").mkdir()
    with chdir("other"):
        assert cli("pull", "booking").code == 0
        assert [(calibration.axis, calibration.n) for calibration in read_calibrations("golden_sets/booking")] == [
            (AXIS, 1)
        ]
        Path("golden_sets/booking/calibration.json").write_text('{"format": 2}')
        assert "Upgrade curation" in cli("pull", "booking").err


@pytest.mark.parametrize(
    ("verdicts", "min_score", "status"),
    [
        ([True, True, False], None, "passed"),
        ([False, True, False], None, "failed"),
        ([True, True, None], None, "passed"),
        ([True, False], None, "errored"),
        ([True, None], None, "errored"),
        ([5, 5, 1], 4, "failed"),
        ([5, 3], 4, "passed"),
    ],
)
def test_panel_combines_verdicts_and_preserves_all_reasons(verdicts, min_score, status):
    panel = [create_fake_judge(f"j{number}", verdict) for number, verdict in enumerate(verdicts)]
    dataset = Dataset(name="d", cases=[Case(inputs="Go")])
    results = curation.evaluate(dataset, str, judge_model=panel[::-1], axes={AXIS: {"min_score": min_score}}).results
    score = results.trials[0].scores[AXIS]
    assert score.status == status
    assert all(f"j{n} says so." in score.reason for n, verdict in enumerate(verdicts) if verdict is not None)
    assert results.judge_model == " + ".join(model.model_name for model in panel)


def test_llm_judge_without_model_uses_panel():
    def create_panel_member(name, verdict):
        def build_response(messages, info):
            return ModelResponse([TextPart(json.dumps({"reason": name, "pass": verdict, "score": 1}))])

        return FunctionModel(build_response, model_name=name)

    dataset = Dataset(name="d", cases=[Case(inputs="Go")], evaluators=[LLMJudge("It is polite.")])
    panel = [create_panel_member("a", True), create_panel_member("b", False), create_panel_member("c", False)]
    assert curation.evaluate(dataset, str, judge_model=panel).results.trials[0].scores["LLMJudge"].status == "failed"


def test_judge_model_accepts_string_or_list_and_rejects_duplicates(monkeypatch):
    for text, value in ((HAIKU, HAIKU), (json.dumps([HAIKU, NOVA_MODEL_ID]), [HAIKU, NOVA_MODEL_ID])):
        monkeypatch.setenv("CURATION_EVAL__JUDGE_MODEL", text)
        assert load_settings().eval.judge_model == value
    with pytest.raises(curation.CurationError, match="twice"):
        curation.evaluate(Dataset(name="d", cases=[Case(inputs="Go")]), str, judge_model=["test", "test"])

"""Add the new cases of a passing run to its baseline. No entry of a shared case is changed."""

import os

from curation._internal.storage import open_parent_storage
from curation._internal.text import format_count
from curation.errors import CurationError, translate_os_errors
from curation.evaluation.gate.baseline import FORMAT_VERSION, Baseline, build_baseline, encode_baseline
from curation.evaluation.gate.new_cases import find_new_case_names
from curation.evaluation.gate.report import GateReport
from curation.evaluation.gate.storage import decode_baseline, select_result_cases
from curation.evaluation.gate.verdict import evaluate_gate
from curation.evaluation.results import EvalResults

# Jenkins, Azure Pipelines, CodeBuild and TeamCity do not set `CI`.
CI_VARIABLES = ("CI", "JENKINS_URL", "TF_BUILD", "CODEBUILD_BUILD_ID", "TEAMCITY_VERSION")


def is_working_copy(baseline_path: str) -> bool:
    """Return whether a change to `baseline_path` is reviewed before others use it: it is a local file, outside CI."""
    is_ci = any(os.environ.get(name, "").lower() not in ("", "0", "false") for name in CI_VARIABLES)
    return "://" not in baseline_path and not is_ci


def add_new_cases(results: EvalResults, baseline_path: str) -> list[str]:
    """Add the `ready` new cases of `results` to the baseline at `baseline_path`, and return their names.

    Raises:
        CurationError: If the baseline is missing, cannot be written, or is not comparable with `results`, or if
            `results` does not pass the gate against it.
    """
    added_names: list[str] = []

    def extend_baseline(content: bytes | None) -> bytes | None:
        if content is None:
            raise CurationError(f"{baseline_path} does not exist. Accept a run with `curation baseline` first.")
        baseline = decode_baseline(content, baseline_path)
        report = evaluate_gate(results, baseline)
        if problem := _find_extension_problem(results, baseline, report):
            raise CurationError(
                f"No new case was added to {baseline_path}, because {problem}. "
                "To accept the whole run, use `curation baseline`."
            )
        added_names[:] = (case.name for case in report.new_cases if case.status == "ready")
        return encode_baseline(_merge_new_cases(baseline, results, added_names)) if added_names else None

    with translate_os_errors():
        storage, key = open_parent_storage(baseline_path)
        storage.update(key, extend_baseline)
    return added_names


def record_new_cases(results: EvalResults, report: GateReport, baseline_path: str) -> GateReport:
    """Call `add_new_cases` if `report` passed and has `ready` cases, and return `report` with the outcome.

    An error becomes a note, because the verdict does not depend on the write.
    """
    if report.verdict != "pass" or not any(case.status == "ready" for case in report.new_cases):
        return report
    try:
        added_names = set(add_new_cases(results, baseline_path))
    except CurationError as error:
        return report.model_copy(update={"notes": [*report.notes, str(error)]})
    new_cases = [
        case.model_copy(update={"status": "added"}) if case.status == "ready" else case for case in report.new_cases
    ]
    notes = [*report.notes, describe_extension(len(added_names), baseline_path)]
    return report.model_copy(update={"new_cases": new_cases, "notes": notes})


def describe_extension(case_count: int, baseline_path: str) -> str:
    """Return a line that says that `case_count` cases were added to `baseline_path`."""
    needs_commit = case_count > 0 and "://" not in baseline_path
    return f"Added {format_count(case_count, 'new case')} to {baseline_path}." + " Commit that file." * needs_commit


def _find_extension_problem(results: EvalResults, baseline: Baseline, report: GateReport) -> str | None:
    if baseline.format < FORMAT_VERSION:
        return f"it has format {baseline.format}"
    if len(report.new_cases) == len(results.cases):
        return "it shares no case with this run"
    if report.verdict != "pass":
        return f"the gate's verdict is {report.verdict}"
    if results.models and baseline.models and not set(results.models) & set(baseline.models):
        return "it was accepted with another model"
    if baseline.judge_model != results.judge_model or any(
        axis.name in baseline.axes and baseline.axes[axis.name].version != axis.version for axis in results.axes
    ):
        return "it was scored with other rubrics or another judge"
    return None


def _merge_new_cases(baseline: Baseline, results: EvalResults, names: list[str]) -> Baseline:
    addition = build_baseline(select_result_cases(results, names))
    new_names = find_new_case_names(results, baseline)
    # An axis that the baseline lacks must keep its default floor on the shared cases until a whole run is accepted.
    unaccepted_axes = {
        axis
        for trial in results.trials
        if trial.case not in new_names
        for axis, score in trial.scores.items()
        if axis not in baseline.axes and score.reference != "baseline"
    }
    cases = {
        name: case.model_copy(update={"scores": {a: s for a, s in case.scores.items() if a not in unaccepted_axes}})
        for name, case in addition.cases.items()
    }
    return baseline.model_copy(
        update={
            "axes": baseline.axes
            | {name: axis for name, axis in addition.axes.items() if name not in {*baseline.axes, *unaccepted_axes}},
            "tool_effects": dict(sorted((addition.tool_effects | baseline.tool_effects).items())),
            "cases": dict(sorted((baseline.cases | cases).items())),
        }
    )

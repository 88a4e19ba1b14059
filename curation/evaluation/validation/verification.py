"""Replay each case several times to check whether it reproduces the failure that it was mined for."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal, get_args

from curation._internal.progress import Progress, ignore_progress
from curation._internal.workspace import create_temporary_directory, ensure_workspace_directory
from curation.evaluation.checkpoint import Checkpoint
from curation.evaluation.plan import Overrides, Plan, make_plan
from curation.evaluation.results import Trial
from curation.evaluation.runner import Runner
from curation.evaluation.scoring.actions import extract_recorded_behavior
from curation.evaluation.scoring.checks import Expectation
from curation.evaluation.validation.failure_matching import FailureMatcher
from curation.evaluation.validation.staleness import find_stale_calls, find_stale_output
from curation.sets.cases import CaseRecord, RecordedTool, StoredModel
from curation.sets.golden import GoldenSet
from curation.sets.labels import CaseLabels, group_labels_by_case, read_labels
from curation.sets.tool_profiles import ToolCatalog
from curation.settings import EvalSettings

VerificationStatus = Literal["reproduces", "flaky", "fixed", "not_replayable", "control"]


class CaseVerdict(StoredModel):
    """The verification status of one case, with its reason and any schema mismatches (`stale`)."""

    status: VerificationStatus
    why: str
    shown: int
    """The number of trials that reproduced the failure."""
    scored: int
    """The number of trials that reproduced the failure or ruled it out."""
    stale: list[str]
    cluster_id: str | None


class ClusterVerdict(StoredModel):
    """The case counts of one cluster, by status."""

    name: str
    counts: dict[str, int]


class Verification(StoredModel):
    """The verification of a set. Serialized as JSON, it is the output of `curation verify --json`."""

    set: str
    repeat: int
    counts: dict[str, int]
    """Case counts by status, plus `stale`, which overlaps with the statuses."""
    clusters: dict[str, ClusterVerdict]
    cases: dict[str, CaseVerdict]


def verify_set(
    golden_set: GoldenSet, settings: EvalSettings, *, progress: Progress = ignore_progress, **overrides: Any
) -> Verification:
    """Replay every case and classify it by whether its failure reproduces. No results are saved.

    Args:
        golden_set: The set to verify.
        settings: The `[eval]` settings.
        progress: Receives progress updates.
        **overrides: Fields of `Overrides`, which replace the settings of the same names.

    Raises:
        CurationError: If the target or a setting is invalid.
    """
    plan = make_plan(golden_set, settings, Overrides(**overrides), output_location=None)
    labels = group_labels_by_case(read_labels(golden_set.location) if golden_set.location else [])
    matchers = {
        case.name: _create_matcher(case, labels.get(case.name, CaseLabels()), plan)
        for case in golden_set.records
        if case.name in plan.cases
    }
    planned_cases = {
        name: case if matchers[name].needs_judge else replace(case, needs_judge=False, evaluators=[])
        for name, case in plan.cases.items()
    }
    trials = asyncio.run(_run_trials(replace(plan, cases=planned_cases), progress))
    # Tools can be offered conditionally, so a tool counts as removed only if no trial offered it.
    offered_tools = _collect_offered_tools(trial for case_trials in trials.values() for trial in case_trials)
    cases = {
        name: _classify_case(
            matchers[name],
            trials[name],
            _find_stale_reasons(case.expectation, trials[name], offered_tools, plan.catalog),
        )
        for name, case in planned_cases.items()
    }
    cases_by_cluster = defaultdict(list)
    for case in cases.values():
        cases_by_cluster[case.cluster_id].append(case)
    return Verification(
        set=golden_set.label,
        repeat=settings.repeat,
        counts=_count_statuses(list(cases.values())),
        clusters={
            cluster_id: ClusterVerdict(
                name=plan.suite.clusters.get(cluster_id, cluster_id), counts=_count_statuses(cluster_cases)
            )
            for cluster_id, cluster_cases in cases_by_cluster.items()
            if cluster_id
        },
        cases=cases,
    )


def _create_matcher(case: CaseRecord, labels: CaseLabels, plan: Plan) -> FailureMatcher:
    expectation, incorrect_behavior = plan.cases[case.name].expectation, None
    is_confirmed_suspect = case.metadata.judge_verdict == "incorrect" and not expectation.verdict
    if expectation.verdict == "incorrect" or is_confirmed_suspect:
        incorrect_behavior = extract_recorded_behavior(case.metadata.observed_output, expectation, plan.catalog)
    return FailureMatcher(
        case.metadata,
        is_reviewed=case.expected_output is not None or case.metadata.expected_tools is not None,
        failed_label_axes=[axis for axis, label in labels.axes.items() if label == "fail"],
        incorrect_behavior=incorrect_behavior,
    )


async def _run_trials(plan: Plan, progress: Progress) -> dict[str, list[Trial]]:
    with create_temporary_directory(ensure_workspace_directory("scratch")) as scratch_directory:
        runner = Runner(plan, Checkpoint(scratch_directory / "journal.jsonl"), progress, judge_failed_trials=True)
        await runner.run()
    entries = runner.checkpoint.entries
    return {name: [entries[name, repeat].trial for repeat in range(plan.settings.repeat)] for name in plan.cases}


def _classify_case(matcher: FailureMatcher, trials: list[Trial], stale_reasons: list[str]) -> CaseVerdict:
    matches = [] if matcher.is_control else [matcher.match_trial(trial) for trial in trials]
    status_counts = Counter(match.status for match in matches)
    reason_by_status = {match.status: match.reason for match in reversed(matches)}
    status: VerificationStatus
    if matcher.is_control:
        status, reason = "control", "a clean run, with no failure to show"
    elif status_counts["shown"]:
        status, reason = (
            "flaky" if status_counts["absent"] or status_counts["shown"] <= status_counts["unknown"] else "reproduces",
            reason_by_status["shown"],
        )
    elif status_counts["absent"] > status_counts["unknown"]:
        status, reason = "fixed", reason_by_status["absent"]
    else:
        status, reason = "not_replayable", reason_by_status["unknown"]
    return CaseVerdict(
        status=status,
        why=reason,
        shown=status_counts["shown"],
        scored=status_counts["shown"] + status_counts["absent"],
        stale=stale_reasons,
        cluster_id=matcher.metadata.cluster_id,
    )


def _collect_offered_tools(trials: Iterable[Trial]) -> dict[str, RecordedTool] | None:
    """Return the tools offered in `trials` by name, or None if no trial reached a model request."""
    runs = [trial.trajectory for trial in trials if trial.trajectory.tools or trial.trajectory.models]
    return {tool.name: tool for run in runs for tool in run.tools} if runs else None


def _find_stale_reasons(
    expected: Expectation, trials: list[Trial], offered_tools: Mapping[str, RecordedTool] | None, catalog: ToolCatalog
) -> list[str]:
    reasons = (
        []
        if offered_tools is None
        else list(find_stale_calls(expected, {**offered_tools, **(_collect_offered_tools(trials) or {})}, catalog))
    )
    # An expected output that a trial matched is not stale, even if its representation violates the schema.
    output_statuses = (
        [score.status for axis, score in trial.scores.items() if axis.startswith(("expected.", "expected_o"))]
        for trial in trials
    )
    if not any(set(statuses) == {"passed"} for statuses in output_statuses):
        reasons += find_stale_output(expected)
    return list(dict.fromkeys(reasons))


def _count_statuses(cases: list[CaseVerdict]) -> dict[str, int]:
    counts = {status: sum(case.status == status for case in cases) for status in get_args(VerificationStatus)}
    return counts | {"stale": sum(bool(case.stale) for case in cases)}

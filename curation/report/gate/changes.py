"""The cases that got worse or better than in the baseline, with what every report format says about them."""

import shlex
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import groupby
from typing import get_args

from curation._internal.text import format_single_line, sanitize_text
from curation.evaluation.gate.case_changes import ANSWERED
from curation.evaluation.gate.report import AxisChange, CaseChange, CaseStatus, GateReport
from curation.evaluation.results import EvalResults, Trial
from curation.report.gate.failures import Comparison, Failure, explain_failure, explain_stop, has_simulated_answer
from curation.report.gate.redaction import format_redacted_line

MAX_REQUEST_CHARS = 160
LARGE_DROP_THRESHOLD = 0.5
SIMULATED_LABEL = "simulated answers"
LEGEND_BY_STATUS = {
    "regressed": "passed in the baseline and failed every rerun",
    "changed": "its writes or output fields differ from the baseline's in every rerun",
    "unconfirmed": "failed every trial, but too few ran to rule out chance",
    "unanswered": "now stops at a call that has no answer",
    "flaky": "both passed and failed, so it counts only toward the rates",
}


@dataclass(frozen=True)
class ChangedAxis:
    """One case's change on an axis. If several axes changed alike, `name` lists them."""

    name: str
    counts: str
    """The passed and scored trials in the baseline, in this run and in the reruns."""
    failure: Failure | None
    failed_trial: str = ""
    """The label of the trial that `failure` describes."""


@dataclass(frozen=True)
class ChangedCase:
    """A case that got worse or better. `request` and the text in `axes` are redacted."""

    name: str
    request: str
    status: CaseStatus
    has_large_drop: bool
    axes: list[ChangedAxis]
    trials: list[Trial]
    reruns: list[Trial]
    command: str
    """Evaluates only this case."""

    @property
    def labels(self) -> list[str]:
        """The status, followed by any marks."""
        is_simulated = any(map(has_simulated_answer, [*self.trials, *self.reruns]))
        return [self.status, *["large drop"] * self.has_large_drop, *[SIMULATED_LABEL] * is_simulated]


@dataclass(frozen=True)
class ChangeGroup:
    """The cases that got worse, or those that got better."""

    direction: str
    cases: list[ChangedCase]

    @property
    def title(self) -> str:
        """The heading, with the number of cases."""
        return f"Cases that got {self.direction} ({len(self.cases):,})"

    @property
    def legend(self) -> list[str]:
        """A line that defines each status that occurs in `cases`."""
        statuses = dict.fromkeys(case.status for case in self.cases)
        return [f"{status}: {LEGEND_BY_STATUS[status]}." for status in statuses if status in LEGEND_BY_STATUS]


def build_change_groups(results: EvalResults, report: GateReport) -> list[ChangeGroup]:
    """Return the nonempty groups of worse and better cases of `report`, with their trials from `results`.

    Confirmed cases come first.
    """
    trials, reruns = _group_by_case(results.trials), _group_by_case(results.reruns)
    cases = [_build_case(results, change, trials[change.name], reruns[change.name]) for change in report.cases]
    cases.sort(key=lambda case: (get_args(CaseStatus).index(case.status), not case.has_large_drop))
    groups = (
        ChangeGroup("worse", [case for case in cases if case.status != "improved"]),
        ChangeGroup("better", [case for case in cases if case.status == "improved"]),
    )
    return [group for group in groups if group.cases]


def format_request(results: EvalResults, case_name: str) -> str:
    """Return the start of the redacted request of the case `case_name` in `results`."""
    case = results.cases.get(case_name)
    return format_redacted_line(case.prompt if case else "", MAX_REQUEST_CHARS)


def quote_argument(text: str) -> str:
    """Return `text` as one shell argument on one line."""
    return shlex.quote(sanitize_text(text).replace("\n", "\ufffd"))


def _group_by_case(trials: list[Trial]) -> dict[str, list[Trial]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[trial.case].append(trial)
    return groups


def _build_case(results: EvalResults, change: CaseChange, trials: list[Trial], reruns: list[Trial]) -> ChangedCase:
    labeled_trials = [(f"repeat {trial.repeat}", trial) for trial in trials]
    labeled_trials += [(f"rerun {trial.repeat}", trial) for trial in reruns]
    return ChangedCase(
        name=change.name,
        request=format_request(results, change.name),
        status=change.status,
        has_large_drop=change.status == "flaky" and any(map(_is_large_drop, change.axes)),
        axes=_merge_axes([_build_axis(results, change, axis, labeled_trials) for axis in change.axes]),
        trials=trials,
        reruns=reruns,
        command=f"curation eval {quote_argument(results.set)} --case {quote_argument(change.name)}",
    )


def _build_axis(
    results: EvalResults, change: CaseChange, axis: AxisChange, labeled_trials: list[tuple[str, Trial]]
) -> ChangedAxis:
    name, counts = format_single_line(axis.axis, 60), _format_counts(axis)
    if change.status == "improved" or not (match := _find_failed_trial(labeled_trials, axis.axis)):
        return ChangedAxis(name, counts, None)
    label, trial = match
    if axis.axis not in trial.scores:
        return ChangedAxis(name, counts, explain_stop(trial), label)
    return ChangedAxis(name, counts, explain_failure(results, trial, axis.axis, change.baseline_behavior), label)


def _merge_axes(axes: list[ChangedAxis]) -> list[ChangedAxis]:
    """Merge the axes that differ only in name, and keep each diff once. One crash fails several axes."""
    merged_axes: list[ChangedAxis] = []
    comparisons: list[Comparison | None] = []
    for equivalent_axes in (list(group) for _, group in groupby(axes, key=lambda axis: replace(axis, name=""))):
        failure = equivalent_axes[0].failure
        if failure and failure.comparison in comparisons:
            failure = replace(failure, comparison=None)
        elif failure:
            comparisons.append(failure.comparison)
        merged_axes.append(
            replace(equivalent_axes[0], name=", ".join(axis.name for axis in equivalent_axes), failure=failure)
        )
    return merged_axes


def _find_failed_trial(labeled_trials: list[tuple[str, Trial]], axis_name: str) -> tuple[str, Trial] | None:
    if axis_name == ANSWERED:
        return next((item for item in labeled_trials if item[1].trajectory.ending == "stopped"), None)
    for status in ("failed", "errored", "skipped"):
        for label, trial in labeled_trials:
            if (score := trial.scores.get(axis_name)) and score.status == status:
                return label, trial
    return None


def _format_counts(axis: AxisChange) -> str:
    counts = "passed {}/{} in the baseline, {}/{} now".format(*axis.before, *axis.after)
    return counts + (", {}/{} in reruns".format(*axis.reruns) if axis.reruns[1] else "")


def _is_large_drop(axis: AxisChange) -> bool:
    """Test the planned trials, and those with the reruns. One trial alone cannot show a drop in a rate."""
    pooled_counts = (axis.after[0] + axis.reruns[0], axis.after[1] + axis.reruns[1])
    return axis.before[1] > 0 and any(
        scored_count > 1 and axis.before[0] / axis.before[1] - passed_count / scored_count > LARGE_DROP_THRESHOLD
        for passed_count, scored_count in (axis.after, pooled_counts)
    )

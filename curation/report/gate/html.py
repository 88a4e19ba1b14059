"""Render an evaluation's verdict, changed cases, axes and trials as a self-contained HTML page."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from curation.evaluation.gate.baseline import compute_cost_and_latency
from curation.evaluation.gate.report import GateReport, PassRate
from curation.evaluation.results import UNTESTED_STATUSES, EvalResults, Trial
from curation.privacy.outputs import redact_output
from curation.report.environment import render_page
from curation.report.gate.changes import ChangedCase, build_change_groups, format_request
from curation.report.gate.failures import explain_failure, get_failed_trials, get_outcome, has_simulated_answer
from curation.report.gate.new_cases import format_new_case_summary, group_new_cases
from curation.report.gate.notes import format_notes
from curation.report.gate.stubs import build_stub_module
from curation.report.gate.tables import format_floors
from curation.report.gate.untested import build_untested_groups
from curation.report.gate.verdict import format_headline, format_hints, format_reasons

MAX_TRIALS = 300
MAX_TRIAL_BYTES = 3_000_000
MAX_UNSCORED_TRIALS = 10
MAX_FAILURE_GROUPS = 20


@dataclass(frozen=True)
class FailureGroupRow:
    """A row in the table of failure groups with failed trials."""

    name: str
    case_count: int
    failed_axes: list[tuple[str, PassRate]]
    """`(axis name, rate)` for each axis with failures, lowest rate first."""


@dataclass(frozen=True)
class TrialLink:
    """A trial of a changed case, with the `label` and the `anchor` of the link to it."""

    trial: Trial
    label: str
    anchor: str


def render_gate_report(results: EvalResults, report: GateReport) -> str:
    """Return the HTML page for `results` and their gate `report`.

    Every changed case and each of its trials is listed. Other failed trials are limited to `MAX_TRIALS`, and the
    trajectories in each list to `MAX_TRIAL_BYTES`.
    """
    groups = build_change_groups(results, report)
    changed_cases = [case for group in groups for case in group.cases]
    links = {case.name: _build_links(case, index) for index, case in enumerate(changed_cases)}
    failures = [trial for trial in _select_failed_trials(results, report) if trial.case not in links]
    unscored_trials: dict[str, Trial] = {}
    for trial in results.trials:
        if _has_status(trial, "errored") and trial.trajectory.ending not in UNTESTED_STATUSES:
            unscored_trials.setdefault(trial.case, trial)
    renderer = _TrialRenderer(results)
    failure_groups = _build_failure_group_rows(results, report)
    return render_page(
        "gate_report.html",
        results=results,
        report=report,
        headline=format_headline(report),
        reasons=format_reasons(report),
        hints=format_hints(report),
        notes=format_notes(results, report.model_copy(update={"new_cases": []})),  # they have their own section
        format_floors=format_floors,
        get_trial_outcome=_get_trial_outcome,
        groups=groups,
        links=links,
        changed_trials=renderer.render_linked([link for case_links in links.values() for link in case_links]),
        untested_groups=build_untested_groups(results),
        stub_module=build_stub_module(results),
        metrics=compute_cost_and_latency(results.trials),
        passed_count=sum(_get_trial_outcome(trial) == "passed" for trial in results.trials),
        strata=sorted({stratum for axis in report.axes.values() for stratum in axis.strata}),
        failure_groups=failure_groups[:MAX_FAILURE_GROUPS],
        failure_group_count=len(failure_groups),
        new_case_groups=group_new_cases(results, report),
        new_case_summary=format_new_case_summary(results, report),
        format_request=format_request,
        failures=renderer.render_first(failures[:MAX_TRIALS]),
        failure_count=len(failures),
        unscored=renderer.render_first(list(unscored_trials.values())[:MAX_UNSCORED_TRIALS]),
        unscored_count=len(unscored_trials),
    )


class _TrialRenderer:
    """Renders lists of trial cards, each within `MAX_TRIAL_BYTES`."""

    def __init__(self, results: EvalResults) -> None:
        self._results = results
        self._failed_repeat_counts = Counter(trial.case for trial in results.trials if _has_status(trial, "failed"))

    def render_first(self, trials: list[Trial]) -> list[str]:
        """Return the cards of the leading `trials` that fit."""
        cards: list[str] = []
        remaining_bytes = MAX_TRIAL_BYTES
        for trial in trials:
            card = self._render_card(trial, is_open=not cards)
            if (remaining_bytes := remaining_bytes - len(card.encode())) < 0:
                break
            cards.append(card)
        return cards

    def render_linked(self, links: list[TrialLink]) -> list[str]:
        """Return a card for each of `links`. Those over the limit only point to the saved results."""
        cards, remaining_bytes = [], MAX_TRIAL_BYTES
        for link in links:
            cards.append(self._render_card(link.trial, link, is_brief=remaining_bytes < 0))
            remaining_bytes -= len(cards[-1].encode())
        return cards

    def _render_card(
        self, trial: Trial, link: TrialLink | None = None, *, is_open: bool = False, is_brief: bool = False
    ) -> str:
        return render_page(
            "gate_trial.html",
            trial=trial,
            results=self._results,
            link=link,
            request=format_request(self._results, trial.case),
            failed_repeat_count=self._failed_repeat_counts[trial.case],
            is_open=is_open,
            is_brief=is_brief,
            is_simulated=has_simulated_answer(trial),
            explain_failure=explain_failure,
            format_value=_format_value,
        )


def _build_links(case: ChangedCase, case_index: int) -> list[TrialLink]:
    return [
        TrialLink(trial, f"{kind} {trial.repeat}", f"case-{case_index}-{kind}-{index}")
        for kind, trials in (("repeat", case.trials), ("rerun", case.reruns))
        for index, trial in enumerate(trials)
    ]


def _get_trial_outcome(trial: Trial) -> str:
    outcomes = set(map(get_outcome, trial.scores.values()))
    return next((outcome for outcome in ("failed", "changed", "unscored", "passed") if outcome in outcomes), "unscored")


def _has_status(trial: Trial, status: str) -> bool:
    return any(score.status == status for score in trial.scores.values())


def _select_failed_trials(results: EvalResults, report: GateReport) -> list[Trial]:
    """Return one trial per failed case and axis, round-robin over axes. Axes that failed the gate come first."""
    trials: dict[tuple[str, int], Trial] = {}
    for failed_gate in (True, False):
        axes = [(name, axis) for name, axis in report.axes.items() if (axis.verdict == "fail") == failed_gate]
        for round_trials in zip_longest(*(get_failed_trials(results, name, axis) for name, axis in axes)):
            trials.update({(trial.case, trial.repeat): trial for trial in round_trials if trial})
    return list(trials.values())


def _build_failure_group_rows(results: EvalResults, report: GateReport) -> list[FailureGroupRow]:
    case_counts = Counter(map(results.get_group_id, results.cases))
    failed_axes = defaultdict(list)
    for name, axis in report.axes.items():
        for group_id, rate in axis.groups.items():
            if rate.passed < rate.scored:
                failed_axes[group_id].append((name, rate))
    rows = [
        FailureGroupRow(
            results.get_group_title(group_id),
            case_counts[group_id],
            sorted(axes, key=lambda item: item[1].rate or 0),
        )
        for group_id, axes in failed_axes.items()
    ]
    return sorted(rows, key=lambda row: (sum(rate.passed - rate.scored for _, rate in row.failed_axes), row.name))


def _format_value(value: Any) -> str:
    redacted_value = redact_output(value)
    return (
        redacted_value
        if isinstance(redacted_value, str)
        else json.dumps(redacted_value, ensure_ascii=False, default=str)
    )

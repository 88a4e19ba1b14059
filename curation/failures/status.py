"""Decide a failure group's status from its production counts and its cases' outcomes."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Literal

from curation._internal.text import format_count
from curation.failures.gate_results import GateOutcomes, Outcome, is_replayed_error
from curation.failures.history import GroupHistory
from curation.failures.rates import Fix, compute_rate, find_latest_fix, find_rise

Status = Literal["regressed", "rising", "new", "ongoing", "fixed"]
"""In order of urgency."""
NEW_PERIOD, REGRESSED_PERIOD = timedelta(days=7), timedelta(days=30)
MIN_DECIDED_RATIO = 0.5


@dataclass(frozen=True)
class GateSummary:
    """The latest outcome of each of a group's cases, and how it changed."""

    failed: int = 0
    passed: int = 0
    undecided: int = 0
    fixed: int = 0
    """The passing cases that failed in an earlier evaluation."""
    broken: int = 0
    """The failing cases that passed in an earlier evaluation."""
    version: int = 0
    """The set version of the latest evaluation."""
    is_current: bool = False
    """Whether the latest evaluation ran after the current version's traffic was mined."""

    @property
    def is_passing(self) -> bool:
        """Whether no case fails, and enough of them were decided."""
        return not self.failed and self.passed > 0 and self.passed >= MIN_DECIDED_RATIO * (self.passed + self.undecided)


def summarize_gate(outcomes: Sequence[GateOutcomes], case_count: int, current_versions: Collection[int]) -> GateSummary:
    """Summarize `outcomes`, oldest first, for a group of `case_count` cases.

    `current_versions` are the versions with the current traffic. If one was evaluated, only their outcomes are current.
    """
    outcomes = [evaluation for evaluation in outcomes if evaluation.by_case]
    current_outcomes = [evaluation for evaluation in outcomes if evaluation.version in current_versions]
    latest: dict[str, Outcome] = {
        name: outcome for evaluation in current_outcomes or outcomes for name, outcome in evaluation.by_case.items()
    }
    changed_names = {
        name for evaluation in outcomes for name, outcome in evaluation.by_case.items() if outcome != latest.get(name)
    }
    counts, changes = Counter(latest.values()), Counter(latest[name] for name in changed_names & latest.keys())
    return GateSummary(
        failed=counts["failed"],
        passed=counts["passed"],
        undecided=case_count - len(latest),
        fixed=changes["passed"],
        broken=changes["failed"],
        version=(current_outcomes or outcomes)[-1].version if outcomes else 0,
        is_current=bool(current_outcomes),
    )


def decide_status(
    history: GroupHistory, gate: GateSummary, verified_days: Collection[date], *, is_first_window: bool
) -> tuple[Status, str]:
    """Return the status of a group, and the reason as a sentence that contains no trace text.

    Args:
        history: The group's production counts.
        gate: The outcomes of its cases.
        verified_days: See `find_latest_fix`.
        is_first_window: Whether the set has no version of earlier traffic, so that every group is new to it.
    """
    counts, fix = history.counts, find_latest_fix(history.counts, verified_days)
    if fix and not fix.returned_on:
        return _check_production_fix(fix, history, gate)
    # Cases that never failed in replay do not reproduce the failure, so their passing says nothing.
    if gate.is_current and gate.is_passing and gate.fixed >= MIN_DECIDED_RATIO * gate.passed:
        return "fixed", f"{format_count(gate.fixed, 'failing case')} now pass. Production has not confirmed it yet."
    if fix and fix.returned_on:
        if counts[-1].day - fix.returned_on <= REGRESSED_PERIOD:
            return "regressed", describe_return(fix)
        counts = [count for count in counts if count.day >= fix.returned_on]
    days_seen = [count.day for count in history.counts if count.failures]
    is_new = history.is_new or (bool(days_seen) and counts[-1].day - days_seen[0] < NEW_PERIOD)
    if (is_first_window or not is_new) and (rise := find_rise(counts)):
        return "rising", (
            f"{rise.recent_rate:.2%} of runs in the last {rise.day_count} days, up from {rise.previous_rate:.2%}."
        )
    if is_new:
        return "new", f"First seen on {days_seen[0]}." if days_seen else "No earlier version has it."
    if not days_seen:
        return "ongoing", "Its runs have no timestamps, so no rate is known."
    if not history.is_detectable:
        return "ongoing", f"Last seen on {days_seen[-1]}. This version was mined with settings that do not detect it."
    if not (history.is_listed and history.signature.runs):
        return "ongoing", f"Last seen on {days_seen[-1]}. There is too little data to call it fixed."
    rate = compute_rate([count for count in counts if count.day >= days_seen[0]])
    return "ongoing", f"{rate:.2%} of runs since {max(days_seen[0], counts[0].day)}, with no significant rise."


def describe_return(fix: Fix) -> str:
    """Return a sentence about the return that ended `fix`."""
    return (
        f"It returned on {fix.returned_on}, after {format_count(fix.clean_run_count, 'run')} without it "
        f"since {fix.last_seen}."
    )


def _check_production_fix(fix: Fix, history: GroupHistory, gate: GateSummary) -> tuple[Status, str]:
    absence = f"Absent from {format_count(fix.clean_run_count, 'run')} since {fix.last_seen}"
    if gate.is_current and gate.broken:
        return "regressed", f"{absence}, but {format_count(gate.broken, 'passing case')} failed again in the gate."
    if gate.is_current and gate.failed > gate.passed and not is_replayed_error(history.signature):
        return "ongoing", f"{absence}, but {format_count(gate.failed, 'case')} still failed in the gate."
    return "fixed", f"{absence}, down from {fix.previous_rate:.2%}."

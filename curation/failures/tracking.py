"""Combine a set's versions and evaluations into its list of failure groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import get_args

from curation.failures.gate_results import GateOutcomes, classify_cases, read_evaluations
from curation.failures.history import GroupHistory, build_histories, has_same_runs, read_manifests
from curation.failures.matching import list_group_cases
from curation.failures.status import Status, decide_status, summarize_gate
from curation.privacy.outputs import redact_output
from curation.sets.cases import StoredModel
from curation.sets.golden import GoldenSet
from curation.sets.manifest import Manifest


class GateCounts(StoredModel):
    """How many of a group's cases showed its failure when they were last evaluated."""

    failed: int
    passed: int
    undecided: int
    version: int
    """The set version that was evaluated."""
    is_current: bool
    """False if later traffic has been mined since, so that the agent may have changed."""


class GroupSummary(StoredModel):
    """The state of one cause of failure. As JSON, it is an element of `curation failures --json`."""

    set: str
    id: str
    title: str
    status: Status
    reason: str
    """The evidence for `status`."""
    runs: int
    """The runs affected in the version's window."""
    cases: int
    rate: float | None
    """`runs` as a fraction of the window's runs."""
    wasted_cost_usd: float | None
    total_runs: int
    """The runs affected in all versions."""
    first_seen: date | None
    last_seen: date | None
    gate: GateCounts | None
    """None if no evaluation decided any of its cases."""
    likely_cause: str | None


@dataclass(frozen=True)
class TrackedGroup:
    """A group's state, and the history that it was derived from."""

    summary: GroupSummary
    history: GroupHistory
    verified_days: list[date]
    """The last days of the versions in whose window the group was absent and on which its cases passed."""


def track_groups(golden_set: GoldenSet, results_location: str) -> list[TrackedGroup]:
    """Return the groups of `golden_set` and its earlier versions, most urgent first.

    A group that left the set is included only if it was fixed. `results_location` contains the saved evaluations.

    Raises:
        CurationError: If a manifest or the baseline is unreadable.
    """
    manifests = read_manifests(golden_set)
    histories = build_histories(manifests)
    cases = [list_group_cases(golden_set, history.signature) for history in histories]
    outcomes: list[list[GateOutcomes]] = [[] for _ in histories]
    for evaluation in read_evaluations(golden_set, results_location):
        for history, group_cases, group_outcomes in zip(histories, cases, outcomes, strict=True):
            group_outcomes.append(classify_cases(evaluation, history.signature, group_cases))
    groups = [
        _track_group(golden_set, manifests, history, len(group_cases), group_outcomes)
        for history, group_cases, group_outcomes in zip(histories, cases, outcomes, strict=True)
    ]
    return sorted(
        (group for group in groups if group.history.is_listed or group.summary.status == "fixed"),
        key=lambda group: (get_args(Status).index(group.summary.status), -group.summary.runs, group.summary.id),
    )


def _track_group(
    golden_set: GoldenSet,
    manifests: Sequence[Manifest],
    history: GroupHistory,
    case_count: int,
    outcomes: Sequence[GateOutcomes],
) -> TrackedGroup:
    current, signature = golden_set.manifest, history.signature
    # The sort is stable, so saved results follow the baseline that summarizes them, and replace its outcomes.
    outcomes = sorted(outcomes, key=lambda evaluation: evaluation.created_at)
    current_versions = {manifest.version for manifest in manifests if has_same_runs(manifest, current)}
    gate = summarize_gate(outcomes, case_count, current_versions)
    verified_days = [
        max(totals.day for totals in manifest.days)
        for manifest in manifests
        if manifest.days
        and not any(entry.id == signature.id and entry.runs for entry in manifest.signatures)
        and summarize_gate([o for o in outcomes if o.version == manifest.version], case_count, ()).is_passing
    ]
    status, reason = decide_status(
        history, gate, verified_days, is_first_window=len(current_versions) == len(manifests)
    )
    run_count = signature.runs if history.is_listed else 0
    traffic = sum(totals.runs for totals in current.days)
    days_seen = [count.day for count in history.counts if count.failures]
    summary = GroupSummary(
        set=golden_set.label,
        id=signature.id,
        # The text of an earlier version can predate the current privacy rules.
        title=signature.title if history.is_listed else redact_output(signature.title),
        status=status,
        reason=reason,
        runs=run_count,
        cases=case_count,
        rate=round(min(run_count / traffic, 1), 6) if traffic else None,
        wasted_cost_usd=_get_wasted_cost(history, current) if run_count else 0.0,
        total_runs=max(round(sum(count.failures for count in history.counts)), run_count),
        first_seen=min(days_seen, default=None),
        last_seen=max(days_seen, default=None),
        gate=GateCounts(
            failed=gate.failed,
            passed=gate.passed,
            undecided=gate.undecided,
            version=gate.version,
            is_current=gate.is_current,
        )
        if gate.failed or gate.passed
        else None,
        likely_cause=signature.likely_cause if history.is_listed else None,
    )
    return TrackedGroup(summary, history, verified_days)


def _get_wasted_cost(history: GroupHistory, manifest: Manifest) -> float | None:
    """Return the group's wasted cost. Older versions store it only for each cluster."""
    if history.signature.wasted_cost_usd is not None:
        return history.signature.wasted_cost_usd
    costs = [
        cluster.wasted_cost_usd
        for cluster in manifest.clusters
        if cluster.signature == history.signature.id and cluster.wasted_cost_usd is not None
    ]
    return round(sum(costs), 8) if costs else None

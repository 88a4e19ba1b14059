"""Merge the manifests of a set's versions into one series of daily counts per failure group."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from itertools import compress
from pathlib import PurePath
from typing import get_args

from curation.failures.rates import DailyCount
from curation.sets.golden import GoldenSet
from curation.sets.groups import match_signatures
from curation.sets.load import read_manifest
from curation.sets.manifest import Manifest, Signature
from curation.sets.repository import SetRepository
from curation.traces.signals import Signal

# The cause of a signature that only one signal produces, and that signal.
SIGNAL_BY_CAUSE = {
    **{signal: signal for signal in ("tool_error", "loop", "live_score", "cost_outlier", "latency_outlier", "error")},
    **dict.fromkeys(("denied", "blocked"), "denied"),
    **dict.fromkeys(("cut_off", "filtered"), "cut_off"),
}
RETRY_CAUSES = (
    *("output_validation", "output_model_retry", "no_output", "unknown"),
    *("tool_validation", "tool_model_retry", "unknown_tool", "mcp_error"),
)


@dataclass(frozen=True)
class GroupHistory:
    """One failure group in all versions of a set."""

    signature: Signature
    """Its entry in the latest version that has one."""
    counts: list[DailyCount]
    """The days with traffic on which it could have been detected, in ascending order."""
    is_listed: bool
    """Whether the current version has an entry for it."""
    is_new: bool
    """Whether no version of an earlier window has it."""
    is_detectable: bool
    """Whether the current version was mined with the settings that detect it."""


def read_manifests(golden_set: GoldenSet) -> list[Manifest]:
    """Return the manifests of the versions before `golden_set` that are in its repository, then its own."""
    current = golden_set.manifest
    if not golden_set.location:
        return [current]
    name = PurePath(golden_set.location).name
    repository = SetRepository(golden_set.location.removesuffix(name) or ".")
    manifests = [
        read_manifest(repository.get_version_directory(name, version))
        for version in repository.list_versions(name)
        if version < current.version
    ]
    # The rates of another environment are not comparable.
    environment = current.settings.get("environment")
    return [*(manifest for manifest in manifests if manifest.settings.get("environment") == environment), current]


def has_same_runs(manifest: Manifest, other_manifest: Manifest) -> bool:
    """Return whether both versions were mined from the same traffic, as after `curation labels apply`."""
    traffic, other_traffic = ([(totals.day, totals.runs) for totals in m.days] for m in (manifest, other_manifest))
    return traffic == other_traffic if traffic else manifest.until == other_manifest.until


def build_histories(manifests: Sequence[Manifest]) -> list[GroupHistory]:
    """Return the history of every group in `manifests`, which are in ascending order of version."""
    signatures = _list_distinct_signatures(manifests)
    ids_by_version = [{entry.id for entry in manifest.signatures if entry.runs} for manifest in manifests]
    matches_by_version = [
        match_signatures(signatures, [entry for entry in manifest.signatures if entry.runs]) for manifest in manifests
    ]
    listed_ids = {signature.id for signature in manifests[-1].signatures}
    is_earlier = [not has_same_runs(manifest, manifests[-1]) for manifest in manifests]
    histories = []
    for signature in signatures:
        # Groups that one version counts separately are different, even if their messages match.
        other_ids = set[str]().union(*(ids for ids in ids_by_version if signature.id in ids)) - {signature.id}
        entries_by_version = [
            [entry for entry in matches[signature.id] if entry.id not in other_ids or entry.fatal != signature.fatal]
            for matches in matches_by_version
        ]
        has_daily_counts = any(entry.days for entries in entries_by_version for entry in entries)
        counts: dict[date, DailyCount] = {}
        reference_manifest = next(compress(manifests, entries_by_version), manifests[-1])
        for manifest, entries in zip(manifests, entries_by_version, strict=True):
            reference_manifest = manifest if entries else reference_manifest
            if not (
                is_detectable := bool(entries)
                or _is_detectable(signature, manifest, reference_manifest, has_daily_counts)
            ):
                continue
            for count in _list_daily_counts(manifest, entries, signature):
                # Windows overlap, and start and end within a day. The most complete count is kept.
                if count.day not in counts or count.traffic >= counts[count.day].traffic:
                    counts[count.day] = count
        is_new = not any(compress(entries_by_version, is_earlier))
        histories.append(
            GroupHistory(signature, sorted(counts.values()), signature.id in listed_ids, is_new, is_detectable)
        )
    return histories


def _list_distinct_signatures(manifests: Sequence[Manifest]) -> list[Signature]:
    """Return the latest entry of each group. A group's id changes if its message is masked differently."""
    signatures: dict[str, Signature] = {}
    for manifest in reversed(manifests):
        matches = match_signatures(signatures.values(), manifest.signatures)
        matched_ids = {entry.id for entries in matches.values() for entry in entries}
        signatures |= {entry.id: entry for entry in manifest.signatures if entry.id not in matched_ids}
    return list(signatures.values())


def _list_daily_counts(manifest: Manifest, entries: Sequence[Signature], signature: Signature) -> list[DailyCount]:
    """Return the counts of `signature` in `manifest`, in which `entries` describe it."""
    days = [totals for totals in manifest.days if totals.runs]
    if all(entry.days for entry in entries):
        return [DailyCount(t.day, sum(entry.days.get(t.day, 0) for entry in entries), t.runs) for t in days]
    if any(entry.cause != signature.cause for entry in entries):  # It is an unknown part of a broader group.
        return []
    # Older versions have only the window's total. A constant rate cannot show a change within the window.
    rate = sum(entry.runs for entry in entries) / (sum(totals.runs for totals in days) or 1)
    return [DailyCount(totals.day, rate * totals.runs, totals.runs) for totals in days]


def _is_detectable(
    signature: Signature, manifest: Manifest, reference_manifest: Manifest, has_daily_counts: bool
) -> bool:
    """Return whether `manifest` would have listed `signature`, so that its absence means no run.

    That requires each of the group's signals that was selected in `reference_manifest`, a version that has the group.
    """
    is_undivided = signature.cause in ("complaint", "low_score") and not has_daily_counts
    if is_undivided and any(entry.days for entry in manifest.signatures):
        return False  # Versions with daily counts group these runs by what they did.
    if signature.fatal:
        signals = {"error"}
    elif signature.cause in RETRY_CAUSES:
        if manifest.settings.get("min_attempts", 2) > reference_manifest.settings.get("min_attempts", 2):
            return False
        has_fatal_runs = any(entry.fatal_runs for entry in reference_manifest.signatures if entry.id == signature.id)
        signals = {"retried", "error"} if has_fatal_runs else {"retried"}
    elif signature.cause in SIGNAL_BY_CAUSE:
        signals = {SIGNAL_BY_CAUSE[signature.cause]}
    else:
        signals = {"complaint", "low_score", "suspect"}
    return signals & _get_signals(reference_manifest) <= _get_signals(manifest)


def _get_signals(manifest: Manifest) -> set[str]:
    """Return the signals that `manifest` was mined with, including `suspect` if it could have suspects."""
    signals = set(manifest.settings.get("signals", get_args(Signal)))
    return signals | {"suspect"} if manifest.settings.get("suspects") else signals

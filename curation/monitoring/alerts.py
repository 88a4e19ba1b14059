"""Alerts, and the persistent ledger that deduplicates them."""

import re
from collections.abc import Collection, Iterable
from datetime import date, datetime, timedelta
from typing import Literal

from msgspec import Struct

from curation._internal.storage import Storage
from curation._internal.text import format_single_line
from curation.monitoring.state import VersionedState, update_state
from curation.privacy.outputs import redact_output

AlertKind = Literal["shift", "new_cluster", "uncovered", "axis_fell", "regressed"]
LEDGER_KEY = "monitor/alerts.json"
ALL_OUTPUT_TYPES = "*"
RETENTION_BY_KIND = {"new_cluster": timedelta(days=7)}
DEFAULT_RETENTION = timedelta(days=60)


class Alert(Struct, frozen=True):
    """A notification about one agent."""

    kind: AlertKind
    agent: str
    key: str
    """The identifier of this occurrence. It is stable until the alert is acknowledged."""
    title: str
    body: str
    """Plain text, like `title`. It quotes no request, and names from traces are stripped of markup."""


class Finding(Struct, frozen=True):
    """An active alert condition, with the fields that are used to deduplicate it against earlier findings."""

    alert: Alert
    subject: str = ""
    since: date | None = None
    through: date | None = None
    members: frozenset[int] = frozenset()
    """The `draw` values of a sample of the cluster's runs, because a growing cluster has no stable id."""

    def is_continuation_of(self, previous_finding: Finding) -> bool:
        """Return whether this finding is the same incident as `previous_finding`, by date range, subject or shared
        runs.
        """
        if (self.alert.kind, self.alert.agent) != (previous_finding.alert.kind, previous_finding.alert.agent):
            return False
        if self.since and previous_finding.through:
            is_related = self.subject == previous_finding.subject or ALL_OUTPUT_TYPES in (
                self.subject,
                previous_finding.subject,
            )
            return is_related and self.since <= previous_finding.through
        shared_count, min_member_count = (
            len(self.members & previous_finding.members),
            min(len(self.members), len(previous_finding.members)),
        )
        return self.subject == previous_finding.subject or 2 * shared_count > min_member_count


class LedgerEntry(Struct):
    """A recorded finding. `over` is True once the set covers the failures of an `uncovered` finding again."""

    finding: Finding
    seen_at: datetime
    delivered: bool = False
    over: bool = False


class AlertLedger(VersionedState):
    """The content of monitor/alerts.json."""

    raised: list[LedgerEntry] = []


def record_findings(
    storage: Storage, findings: Iterable[Finding], covered_agents: Collection[str], now: datetime
) -> list[Alert]:
    """Merge findings into the ledger, prune expired entries and return the undelivered alerts.

    Args:
        storage: The storage of the run store.
        findings: The current findings.
        covered_agents: The agents whose `uncovered` alerts are resolved.
        now: The time of this check.
    """
    findings = list(findings)

    def merge_findings(ledger: AlertLedger) -> None:
        for entry in ledger.raised:
            entry.over |= entry.finding.alert.kind == "uncovered" and entry.finding.alert.agent in covered_agents
        ledger.raised = [entry for entry in ledger.raised if not (entry.delivered and _is_expired(entry, now))]
        for finding in findings:
            if existing_entry := next(
                (e for e in ledger.raised if not e.over and finding.is_continuation_of(e.finding)), None
            ):
                existing_entry.seen_at = now
            else:
                ledger.raised.append(LedgerEntry(finding, now))

    return [
        entry.finding.alert
        for entry in update_state(storage, LEDGER_KEY, AlertLedger, merge_findings).raised
        if not entry.delivered
    ]


def mark_delivered(storage: Storage, keys: Collection[str]) -> None:
    """Mark the alerts whose key is in `keys` as delivered in the ledger in `storage`."""

    def mark_entries(ledger: AlertLedger) -> None:
        for entry in ledger.raised:
            entry.delivered |= entry.finding.alert.key in keys

    update_state(storage, LEDGER_KEY, AlertLedger, mark_entries)


def _is_expired(entry: LedgerEntry, now: datetime) -> bool:
    return entry.over or now - entry.seen_at > RETENTION_BY_KIND.get(entry.finding.alert.kind, DEFAULT_RETENTION)


def strip_markup(name: str) -> str:
    """Return the untrusted `name` redacted, without characters that render as a link, mention or emphasis."""
    words = re.sub(r"[^\w .,()…-]|(?<![^\W_])_+|_+(?![^\W_])", " ", format_single_line(redact_output(name), 100))
    return re.sub(r"\.(?=\w)", ".\u200b", " ".join(words.split()))

"""Detect fixed failure groups that have returned, from a set's history and the runs since it was mined."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import date, timedelta

import polars as pl

from curation.failures.rates import MIN_ABSENT_DAYS, DailyCount, Fix, find_latest_fix
from curation.failures.status import describe_return
from curation.failures.tracking import track_groups
from curation.mining.deduplication import find_candidates
from curation.mining.filtering import IS_FAILED
from curation.mining.suspects import add_suspect_reasons
from curation.mining.verdicts import add_user_verdicts
from curation.monitoring.alerts import Alert, Finding, strip_markup
from curation.sets.golden import GoldenSet
from curation.sets.group_titles import format_group_title
from curation.sets.groups import DIAGNOSTIC_KINDS, is_same_group
from curation.sets.manifest import Signature
from curation.settings import Settings
from curation.store.table import RunTable
from curation.triage.ranking import add_risks

MAX_RETURN_AGE, RECENT_PERIOD = timedelta(days=14), timedelta(days=2)
MAX_RECENT_DAILY_FAILURES, MAX_DAILY_FAILURES = 1000, 200  # sampled by `draw`
MAX_LISTED_TRACES = 3
WRONG_RESULT_CAUSES = (*DIAGNOSTIC_KINDS, "wrong_write", "low_score")


def omit_returned_groups(findings: Iterable[Finding], returns: Iterable[Finding]) -> list[Finding]:
    """Return the new cluster `findings` that are not about a group in `returns`, so that one event has one alert."""
    returned_ids = tuple(finding.subject for finding in returns)
    return [finding for finding in findings if not finding.subject.startswith(returned_ids)]


def find_returns(table: RunTable, rows: pl.DataFrame, golden_set: GoldenSet, settings: Settings) -> list[Finding]:
    """Return a finding for each fixed group that returned in the last `MAX_RETURN_AGE` of `rows`.

    Args:
        table: The table from which run content is read.
        rows: The agent's production rows, with a `reasons` column.
        golden_set: The agent's latest set.
        settings: Provides the location of the saved evaluations, and how runs are mined.
    """
    if not (groups := track_groups(golden_set, settings.results)):
        return []
    rows = rows.with_columns(day=pl.col("started_at").dt.date())
    agent, latest_day = rows["agent"][0], max(rows["day"].unique())
    last_mined_day = max((totals.day for totals in golden_set.manifest.days), default=date.min)
    rows = rows.filter(pl.col("day") >= last_mined_day)
    # Without the suspects that mining counts, a group of wrong results would seem to be absent.
    if len(rows) and any(group.history.signature.cause in WRONG_RESULT_CAUSES for group in groups):
        rows = add_risks(replace(table, rows=add_user_verdicts(rows, {}, settings.mine.low_scores)))
        rows = add_suspect_reasons(rows, settings.mine.suspects)
    sampled_rows, traffic_by_day = _sample_failures(rows, latest_day)
    candidates = find_candidates(table, sampled_rows)
    entries = [failure.to_manifest_entry(0) for failure in candidates.signature_by_id.values()]
    runs = candidates.runs["day", "trace_id", "run_id", "is_fatal", "signatures"].explode("signatures")
    findings = []
    for group in groups:
        signature = group.history.signature
        matching_ids = [entry.id for entry in entries if is_same_group(entry, signature)]
        group_runs = runs.filter(pl.col("signatures").is_in(matching_ids)).unique(["trace_id", "run_id"])
        group_runs = group_runs.filter("is_fatal") if signature.fatal else group_runs
        failures_by_day = dict(group_runs.group_by("day").len().iter_rows())
        counts = {count.day: count for count in group.history.counts}
        for day, traffic in traffic_by_day.items():
            if day not in counts or not counts[day].failures:  # The set may have only a part of its last day.
                counts[day] = DailyCount(day, failures_by_day.get(day, 0), traffic)
        fix = find_latest_fix(sorted(counts.values()), group.verified_days)
        if fix and fix.returned_on and latest_day - MAX_RETURN_AGE <= fix.returned_on <= latest_day:
            trace_ids = group_runs.filter(pl.col("day") >= fix.returned_on).sort("day", "trace_id")["trace_id"]
            findings.append(_build_finding(agent, golden_set, signature, fix, list(trace_ids[:MAX_LISTED_TRACES])))
    return findings


def _sample_failures(rows: pl.DataFrame, latest_day: date) -> tuple[pl.DataFrame, dict[date, float]]:
    """Return a bounded sample of each day's failed `rows`, and the number of runs that each day's sample represents."""
    limit = pl.when(pl.col("day") > latest_day - RECENT_PERIOD).then(MAX_RECENT_DAILY_FAILURES)
    rank = pl.when(IS_FAILED & pl.col("has_content")).then("draw").rank("ordinal").over("day")
    rows = rows.with_columns(is_sampled=(rank <= limit.otherwise(MAX_DAILY_FAILURES)).fill_null(False))
    # A failure that is not in the sample could belong to any group, so the traffic is scaled down accordingly.
    sampled_ratio = (pl.col("is_sampled").sum() / IS_FAILED.sum()).fill_nan(1)
    traffic = rows.group_by("day").agg(traffic=pl.len() * sampled_ratio).filter(pl.col("traffic") > 0)
    return rows.filter("is_sampled").sort("part", "row"), dict(traffic.iter_rows())


def _build_finding(agent: str, golden_set: GoldenSet, signature: Signature, fix: Fix, trace_ids: list[str]) -> Finding:
    assert fix.returned_on
    # Omit the error message, which may quote a request.
    title = strip_markup(format_group_title(signature.model_copy(update={"message": None})).replace(": ", ", "))
    body = f"The group {strip_markup(signature.id)} was fixed. {describe_return(fix)}"
    if trace_ids:
        body += f" Traces to look at: {', '.join(map(strip_markup, trace_ids))}."
    body += f" For its brief, run: curation failures {golden_set.manifest.name} --group {strip_markup(signature.id)}"
    key = f"regressed/{agent}/{signature.id}/{fix.returned_on}"
    alert = Alert("regressed", agent, key, f"{strip_markup(agent)}: a fixed failure returned ({title})", body)
    # Sampling can move the date of a return. Another fix takes at least `MIN_ABSENT_DAYS`.
    return Finding(alert, signature.id, fix.returned_on, fix.returned_on + timedelta(days=MIN_ABSENT_DAYS))

"""Render report.html, the self-contained report of one golden set version."""

from collections import Counter

from curation.report.environment import render_page
from curation.report.filters import format_date
from curation.report.golden_set.day_chart import build_day_chart
from curation.report.golden_set.failure_map import build_failure_map
from curation.report.golden_set.failures import COLOR_COUNT, ClusterTotals, summarize_failures
from curation.report.golden_set.funnel import build_funnel_rows
from curation.sets.diff import diff_sets
from curation.sets.golden import GoldenSet
from curation.sets.manifest import Manifest

REDACTION_LABELS = {
    "name": "Names",
    "address": "Street addresses",
    "birth_date": "Birth dates",
    "email": "E-mail addresses",
    "phone": "Phone numbers",
    "card": "Card numbers",
    "iban": "IBANs",
    "national_id": "National ids",
    "ip_address": "IP addresses",
    "api_key": "API keys",
    "media": "Inline media left out",
}


def render_set_report(golden_set: GoldenSet, previous_set: GoldenSet | None) -> str:
    """Return the HTML report of `golden_set`, with the changes since `previous_set` if it is not None.

    The output is deterministic.
    """
    manifest = golden_set.manifest
    failures = summarize_failures(golden_set)
    removable_clusters = [cluster for cluster in manifest.clusters if cluster.native_output_removes]
    removable_runs = Counter[str]()
    for cluster in removable_clusters:
        removable_runs[cluster.signature] += cluster.runs
    signature_by_id = {signature.id: signature for signature in manifest.signatures}
    diff = diff_sets(previous_set, golden_set) if previous_set else None
    return render_page(
        "set_report.html",
        golden=golden_set,
        manifest=manifest,
        period=_format_date_range(manifest),
        step_counts={step.name: step.kept for step in manifest.funnel},
        strata=Counter(case.metadata.stratum for case in golden_set.records),
        total=ClusterTotals.from_clusters(manifest.clusters),
        funnel=build_funnel_rows(manifest),
        chart=build_day_chart(manifest.days),
        failures=failures,
        listed_group_ids={group.signature.id for group in failures.groups},
        map=build_failure_map(failures.groups),
        removable_groups=[
            signature_by_id[id].model_copy(update={"runs": runs}) for id, runs in removable_runs.most_common()
        ],
        removable_totals=ClusterTotals.from_clusters(removable_clusters),
        diff=diff,
        new_group_ids={signature.id for signature in diff.groups_added} if diff else set(),
        color_count=COLOR_COUNT,
        redaction_labels=REDACTION_LABELS,
    )


def _format_date_range(manifest: Manifest) -> str | None:
    """Format the date range that has runs, which can be shorter than the mining window."""
    if not manifest.days:
        return None
    first_day, last_day = min(entry.day for entry in manifest.days), max(entry.day for entry in manifest.days)
    return format_date(first_day) if first_day == last_day else f"{format_date(first_day)} to {format_date(last_day)}"

"""Format a verification result for the terminal."""

from curation._internal.tables import Table
from curation._internal.text import format_count, format_single_line
from curation.evaluation.validation.failure_matching import RECOVERED_REASON
from curation.evaluation.validation.verification import Verification


def build_verification_tables(result: Verification) -> list[Table]:
    """Return the nonempty tables of `result`: counts by cluster, and flaky, non-replayable and stale cases."""
    columns = [key for key in result.counts if key != "control"]
    clusters = sorted(result.clusters.values(), key=lambda cluster: [-cluster.counts[key] for key in columns])
    cases = result.cases.items()
    tables = [
        Table(
            "Cases by cluster",
            ["Cluster", *(key.replace("_", " ").capitalize() for key in columns)],
            [[format_single_line(cluster.name, 60), *(cluster.counts[key] for key in columns)] for cluster in clusters],
        ),
        Table(
            "Flaky",
            ["Case", "Shown", "Failure"],
            [[name, f"{case.shown}/{result.repeat}", case.why] for name, case in cases if case.status == "flaky"],
        ),
        Table(
            "Not replayable",
            ["Case", "Why"],
            [[name, case.why] for name, case in cases if case.status == "not_replayable"],
        ),
        Table("Stale", ["Case", "Why"], [[name, reason] for name, case in cases for reason in case.stale]),
    ]
    return [table for table in tables if table.rows]


def format_verification_summary(result: Verification) -> str:
    """Return a one-line summary of the case counts in `result`."""
    recovered_count = sum(case.why == RECOVERED_REASON for case in result.cases.values())
    note = f" In {recovered_count:,} of the fixed, {RECOVERED_REASON}." if recovered_count else ""
    counts = ", ".join(f"{key.replace('_', ' ')} {count:,}" for key, count in result.counts.items() if key != "stale")
    size_text = f"{format_count(len(result.cases), 'case')}, {format_count(result.repeat, 'repeat')}"
    return f"{result.set}, {size_text}: {counts}. Stale: {result.counts['stale']:,}.{note}"

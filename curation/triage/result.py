"""`TriageResult`: the public result of `curation triage`."""

from dataclasses import dataclass

import polars as pl

from curation.triage.learning import LearningReport


@dataclass(frozen=True)
class TriageResult:
    """The ranked runs, and what was learned from the labels."""

    runs: pl.DataFrame
    """By descending risk: `trace_id`, `run_id`, `agent`, `started_at`, `risk`, `reasons` and `is_suspect`."""
    learning_reports: list[LearningReport]
    """One report for each agent that has labels."""

    @classmethod
    def from_rows(cls, rows: pl.DataFrame, learning_reports: list[LearningReport]) -> TriageResult:
        """Build the result from summary `rows` with the columns of `rank_runs`, leaving out erased traces."""
        runs = rows.filter(~pl.col("forgotten").any().over("trace_id")).select(
            "trace_id", "run_id", "agent", "started_at", "risk", pl.col("risk_reasons").alias("reasons"), "is_suspect"
        )
        return cls(runs.sort(-pl.col("risk"), "trace_id", "run_id"), learning_reports)

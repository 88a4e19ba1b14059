"""Turn the signals that raise a run's risk into sentences, which contain no value from the trace."""

import polars as pl

from curation.traces.evidence.descriptions import describe_evidence
from curation.traces.evidence.model import Evidence
from curation.triage.weights import SIGNAL_INDEXES

MAX_REASONS = 5
_REASON_COLUMNS = "kind", "tool", "field", "turn_offset"
_DESCRIPTIONS = {
    "low_score": "A rating, review label or live score marks the run as incorrect",
    "error": "The run ended with an error",
    "cut_off": "The answer was cut off by a token limit or a content filter",
    "denied": "A policy denied a tool call",
    "tool_error": "A tool returned an error",
    "retried": "The model had to retry",
    "length": "The user wrote more than in most of this agent's conversations",
    "write_count": "The conversation used more write tools than most of this agent's",
    "disagreement": "Similar requests about the same records led to different writes",
    "matches_incorrect": "A similar request with the same writes is labeled incorrect",
    "differs_from_correct": "A similar request with different writes is labeled correct",
    "wording": "The wording and tools resemble those of conversations labeled incorrect",
}


def summarize_reasons(reasons: pl.DataFrame) -> pl.DataFrame:
    """Return the `risk_reasons` and `risk_cause` of each run `index` in `reasons`, by descending `contribution`."""
    descriptions = reasons.select(_REASON_COLUMNS).unique()
    sentences = pl.Series([_describe_reason(*row) for row in descriptions.iter_rows()], dtype=pl.String)
    is_label = pl.col("kind") == "low_score"  # stated first, but it says nothing about the cause
    ranked_reasons = (
        reasons.join(descriptions.with_columns(sentence=sentences), on=_REASON_COLUMNS, nulls_equal=True)
        .with_columns(order=pl.col("kind").replace_strict(SIGNAL_INDEXES, default=0), is_label=is_label)
        .sort("index", "is_label", -pl.col("contribution"), "order", "sentence")
    )
    causes = ranked_reasons.unique("index", keep="first").select("index", risk_cause=pl.struct("kind", "tool", "field"))
    return (
        ranked_reasons.sort("is_label", descending=True, maintain_order=True)
        .unique(["index", "sentence"], maintain_order=True)
        .group_by("index")
        .agg(risk_reasons=pl.col("sentence").head(MAX_REASONS))
        .join(causes, on="index")
    )


def _describe_reason(kind: str, tool: str | None, field: str | None, turn_offset: int) -> str:
    if kind == "unusual_writes":
        return f"The run differs from nearly all with the same wording in whether it called `{tool}`"
    if kind == "unusual_value":
        return f"Most runs write the `{field}` of `{tool}` that the request refers to, but this one wrote another"
    if kind == "unusual_week":
        return f"The date in `{field}` of `{tool}` is in a later week than the same wording gives in most runs"
    return _DESCRIPTIONS.get(kind) or describe_evidence(Evidence(kind, tool, field, turn_offset))  # type: ignore[arg-type]

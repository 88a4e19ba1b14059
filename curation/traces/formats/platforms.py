"""Helpers shared by the Logfire, Langfuse and Phoenix parsers."""

from datetime import timedelta
from typing import Any

from curation.traces.cells import EPOCH, parse_datetime
from curation.traces.messages import parse_json
from curation.traces.ratings import is_own_score, parse_score
from curation.traces.run import SCORES_ATTRIBUTE
from curation.traces.spans import Origin, Span

_MICROSECOND = timedelta(microseconds=1)


def parse_timestamp_ns(timestamp: Any) -> int:
    """Parse `timestamp` into Unix nanoseconds, with microsecond precision. An empty value produces 0."""
    return (parse_datetime(timestamp) - EPOCH) // _MICROSECOND * 1000 if timestamp else 0


def decode_json_cell(cell: Any) -> Any:
    """Return the value of the JSON column `cell`, decoding it if the export stored it as text."""
    return parse_json(cell) if cell and isinstance(cell, str) else cell


def create_score_spans(
    trace_id: str | None,
    score_id: str,
    name: str,
    value: Any,
    source: str,
    timestamp_ns: int = 0,
    updated_ns: int = 0,
    *,
    span_id: str | None = None,
) -> list[Span]:
    """Create a synthetic span that attaches a score to its trace.

    Args:
        trace_id: The scored trace.
        score_id: The score's ID, from which the span ID is derived.
        name: The score's name.
        value: A number, a boolean or a label.
        source: The source name.
        timestamp_ns: When the score was given. Of a trace's scores with the same name, the newest is used.
        updated_ns: When the score was last edited, which orders the versions of one score.
        span_id: The scored span, or None if the score is for the whole trace.

    Returns:
        A list of one span. It is empty if there is no `trace_id`, this package sent the score, or `value` is a comment
        or a label with no numeric equivalent.
    """
    if not trace_id or is_own_score(name) or (score := parse_score(value)) is None:
        return []
    end_ns = max(timestamp_ns, updated_ns)
    return [
        Span(
            trace_id,
            f"score-{score_id}-{end_ns}",
            span_id or None,
            "",
            timestamp_ns,
            end_ns,
            {SCORES_ATTRIBUTE: {name: score}},
            Origin(source),
        )
    ]

"""Read a trace's scores: OpenTelemetry evaluation events, Logfire feedback, and the scores that a parser attached."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from curation.traces.messages import try_parse_json
from curation.traces.ratings import is_own_score, parse_score
from curation.traces.run import SCORES_ATTRIBUTE
from curation.traces.spans import CONTENT_ATTRIBUTE, Span, decode_attribute

EVALUATION_EVENT = "gen_ai.evaluation.result"
EVALUATION_NAME_ATTRIBUTE = "gen_ai.evaluation.name"
FEEDBACK_NAME_ATTRIBUTE = "logfire.feedback.name"
_SCORE_KEYS = frozenset({SCORES_ATTRIBUTE, EVALUATION_NAME_ATTRIBUTE, FEEDBACK_NAME_ATTRIBUTE})


def read_score(attributes: Mapping[str, Any]) -> tuple[str, Any] | None:
    """Return the name and value of the score in `attributes`, or None. A failed evaluator has the value None."""
    if name := decode_attribute(attributes.get(EVALUATION_NAME_ATTRIBUTE)):
        value = attributes.get("gen_ai.evaluation.score.value")
        return str(name), decode_attribute(attributes.get("gen_ai.evaluation.score.label") if value is None else value)
    if name := decode_attribute(attributes.get(FEEDBACK_NAME_ATTRIBUTE)):
        return str(name), decode_attribute(attributes.get(name))
    return None


def collect_scores(spans: Iterable[Span]) -> list[tuple[Span, str, float]]:
    """Return the span, name and value of each score on `spans`, oldest first, except those that this package sent."""
    candidates = [span for span in spans if span.events or span.name == EVALUATION_EVENT or _has_score_key(span)]
    candidates.sort(key=lambda span: (span.start_ns, span.end_ns))
    return [
        (span, name, score)
        for span in candidates
        for name, value in _iter_scores(span)
        if not is_own_score(name) and (score := parse_score(value)) is not None
    ]


def _has_score_key(span: Span) -> bool:
    return not span.attributes.keys().isdisjoint(_SCORE_KEYS)


def _iter_scores(span: Span) -> Iterator[tuple[str, Any]]:
    yield from (try_parse_json(span.get(SCORES_ATTRIBUTE)) or {}).items()
    event_attributes = [event.attributes for event in span.events if event.name == EVALUATION_EVENT]
    yield from filter(None, map(read_score, [span.attributes, span.get(CONTENT_ATTRIBUTE) or {}, *event_attributes]))

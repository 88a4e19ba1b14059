"""Parsers for LangSmith runs, as the query API returns them."""

import re
from statistics import fmean

import msgspec
from msgspec import Struct

from curation.traces.conventions.langsmith import FeedbackStatistics, Run, build_attributes
from curation.traces.conventions.payloads import coerce_to_dict
from curation.traces.formats.format import Format
from curation.traces.formats.otlp import IGNORED_MCP_SPAN_NAMES
from curation.traces.formats.platforms import create_score_spans, parse_timestamp_ns
from curation.traces.ratings import parse_score
from curation.traces.run import EVALUATION_ATTRIBUTE
from curation.traces.spans import Event, Failure, Origin, Span, filter_message_events, to_optional_string

TRACEBACK_HEADER = "Traceback (most recent call last):"
RESOURCE_PREFIX = "otel.resource."
_TRACEBACK_EXCEPTION = re.compile(r"^([A-Za-z_][\w.<>]*)(?:: (.*)|$)", re.MULTILINE | re.DOTALL)
_EXCEPTION_REPR = re.compile(r"([A-Z]\w*)\((['\"]?)(.*)\2\)", re.DOTALL)


class _Page(Struct):
    items: list[Run]


_decode_run = msgspec.json.Decoder(Run, strict=False).decode


def read_run(record: bytes, source: str) -> list[Span]:
    """Convert the run `record` from `source` into its span, followed by a span for each score."""
    return _convert_run(_decode_run(record), source)


def read_page(record: bytes, source: str) -> list[Span]:
    """Convert `record`, one page of runs from `source`, into spans."""
    page = msgspec.json.decode(record, type=_Page, strict=False)
    return [span for run in page.items for span in _convert_run(run, source)]


def _convert_run(run: Run, source: str) -> list[Span]:
    if run.name in IGNORED_MCP_SPAN_NAMES:
        return []
    metadata, attributes, parent_id = run.get_metadata(), build_attributes(run), run.get_parent_id()
    if run.reference_example_id or metadata.keys() >= {"task_name", "case_name"}:
        attributes[EVALUATION_ATTRIBUTE] = True
    origin = Origin.from_resource(
        source, "langsmith", {key.removeprefix(RESOURCE_PREFIX): value for key, value in metadata.items()}
    )
    origin.environment = origin.environment or to_optional_string(metadata.get("environment"))
    origin.service_version = origin.service_version or to_optional_string(metadata.get("revision_id"))
    events = [Event(event.name or "", coerce_to_dict(event.kwargs)) for event in run.events or ()]
    # Without hyphens, a trace ID has the format of the other sources, which feedback files are matched against.
    trace_id = run.trace_id.replace("-", "")
    timestamps_ns = parse_timestamp_ns(run.start_time), parse_timestamp_ns(run.end_time)
    span = Span(trace_id, run.id, parent_id, run.name or "", *timestamps_ns, attributes, origin)
    span.failure, span.events = _read_failure(run, events), filter_message_events(events)
    return [
        span,
        *(
            score_span
            for name, statistics in (run.feedback_stats or {}).items()
            for score_span in create_score_spans(
                trace_id, f"{run.id}-{name}", name, _get_score(statistics), source, span_id=run.id
            )
        ),
    ]


def _read_failure(run: Run, events: list[Event]) -> Failure | None:
    """Parse `run.error`, which is the exception's message or `repr`, usually followed by a traceback."""
    status = (run.status or "").lower()
    if status == "interrupted" or not (run.error or status in ("error", "cancelled")):
        return None
    summary, header, _ = (run.error or "").partition(TRACEBACK_HEADER)
    if not any(event.name == "exception" and event.attributes for event in events):
        if header and (match := _TRACEBACK_EXCEPTION.search((run.error or "").rpartition(TRACEBACK_HEADER)[2])):
            return Failure(match[1].rpartition(".")[2], (match[2] or "").strip() or None)
        if match := _EXCEPTION_REPR.fullmatch(summary.strip()):
            return Failure(match[1], match[3] or None)
    return Failure.from_events(events, summary.strip())


def _get_score(statistics: FeedbackStatistics) -> float | None:
    """Return the mean score. Labels such as `up` and `down` count only if there is no numeric feedback."""
    if statistics.avg is not None:
        return statistics.avg
    pairs = [(parse_score(label), count) for label, count in (statistics.values or {}).items() if count > 0]
    counts = [count for score, count in pairs if score is not None]
    return fmean([score for score, _ in pairs if score is not None], counts) if counts else None


FORMATS = [
    Format({"id", "trace_id", "run_type", "start_time"}, read_run),
    Format({"items"}, read_page, predicate=lambda raw_fields: b'"run_type"' in bytes(raw_fields["items"])),
]

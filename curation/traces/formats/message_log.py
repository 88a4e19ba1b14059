"""Group Pydantic AI messages that were logged one per record. Each is wrapped in a span of its conversation."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec

from curation.traces.cells import parse_datetime
from curation.traces.formats.format import MalformedRecordError
from curation.traces.formats.history import convert_messages, read_history
from curation.traces.formats.log_fields import LogFields
from curation.traces.formats.platforms import parse_timestamp_ns
from curation.traces.run import AgentRun
from curation.traces.spans import LOGGED_MESSAGE_SCOPE, Origin, Span

MESSAGE_ATTRIBUTE = "curation.logged_message"


@dataclass(frozen=True)
class _LoggedMessage:
    message: dict[str, Any]
    fields: LogFields
    timestamp: datetime | None
    scores: dict[str, float]


def create_message_span(message: dict[str, Any], fields: LogFields, source: str) -> Span:
    """Wrap `message`, whose record from `source` has `fields`, in a span.

    Raises:
        MalformedRecordError: If no ID links the message to the others of its run.
    """
    convert_messages([message])  # Reports a malformed message at its own record.
    trace_id = (
        LogFields(message).get_conversation_id()
        or fields.get_conversation_id()
        or LogFields(message).get_string("runid")
        or fields.get_string("runid", "traceid", "requestid")
    )
    if not trace_id:
        raise MalformedRecordError(
            "a single Pydantic AI message without a conversation, session or run ID "
            "(add one, or save each run's all_messages_json() in one record)"
        )
    timestamps = (value.get("timestamp") for value in (message, *reversed(message["parts"])))
    timestamp = parse_datetime(text) if (text := next(filter(None, timestamps), None)) else fields.parse_time()
    span_id = hashlib.sha256(msgspec.json.encode([message, timestamp], order="sorted")).hexdigest()[:16]
    attributes = {MESSAGE_ATTRIBUTE: _LoggedMessage(message, fields, timestamp, fields.parse_scores())}
    start_ns = parse_timestamp_ns(timestamp)
    return Span(
        trace_id, span_id, None, "message", start_ns, start_ns, attributes, Origin(source, LOGGED_MESSAGE_SCOPE)
    )


def assemble_message_runs(trace_spans: Iterable[Span]) -> list[AgentRun]:
    """Return one run per turn of the conversation whose messages are among `trace_spans`, in file order."""
    if not (spans := [span for span in trace_spans if span.origin.scope == LOGGED_MESSAGE_SCOPE]):
        return []
    # A provider's timestamp can be rounded down to a second, which would put a response before its request.
    if all(span.start_ns % 10**9 for span in spans):
        spans.sort(key=lambda span: span.start_ns)
    entries: list[_LoggedMessage] = [span.attributes[MESSAGE_ATTRIBUTE] for span in spans]
    trace_id = spans[0].trace_id
    runs = read_history(msgspec.json.encode([entry.message for entry in entries]), spans[0].origin.source, trace_id)
    entries_by_run: dict[Any, list[_LoggedMessage]] = {}
    for entry in entries:
        entries_by_run.setdefault(entry.message.get("run_id"), []).append(entry)
    for run in runs:
        run.trace_id = trace_id
        for entry in entries_by_run.get(run.run_id) or (entries[0], entries[-1]):
            entry.fields.apply_to_run(run)
            run.started_at = run.started_at or entry.timestamp
            if run.run_id in entries_by_run or run is runs[-1]:
                run.scores = run.scores | entry.scores
    return runs

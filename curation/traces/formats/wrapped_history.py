"""Parser for an application's log record that has Pydantic AI message histories under any key, at any depth."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Raw

from curation.traces.cells import InvalidValueError
from curation.traces.formats.embedded_json import PART_KEY, PART_KEY_PATTERN, extract_values
from curation.traces.formats.format import Format, MalformedRecordError, TraceItem
from curation.traces.formats.history import read_history
from curation.traces.formats.log_fields import LogFields
from curation.traces.formats.message_log import create_message_span
from curation.traces.messages import parse_json, try_parse_json
from curation.traces.run import AgentRun

CONTEXT_KEYS = "metadata", "meta", "context", "extra", "attributes"  # Objects that describe the record that has them.

JsonObject = dict[str, Any]


def read_wrapped_history(record: bytes, source: str) -> list[TraceItem]:
    """Convert the histories in the log record `record` from `source` into runs, with the record's time, IDs and agent.

    A record without a history produces a span for each of its messages, to be grouped with those of other records.

    Raises:
        MalformedRecordError: If the record has message parts, but no complete message.
    """
    matches = list(_find_messages(parse_json(record), []))
    if not matches:
        raise MalformedRecordError(
            "Pydantic AI message parts, but no complete history "
            "(save each run's all_messages_json() in one record, without truncating it)"
        )
    if histories := [(messages, ancestors) for messages, ancestors in matches if isinstance(messages, list)]:
        return [
            run
            # Of two copies of a run the first is kept, and the deeper one has more fields.
            for messages, ancestors in sorted(histories, key=lambda history: -len(history[1]))
            if not _is_contained(messages, ancestors, histories)
            for run in _build_runs(messages, ancestors, source)
        ]
    return [
        create_message_span(
            message | {"parts": try_parse_json(message["parts"])}, _merge_fields(ancestors or [message]), source
        )
        for message, ancestors in matches
    ]


def _find_messages(value: Any, ancestors: list[JsonObject]) -> Iterator[tuple[Any, list[JsonObject]]]:
    """Yield each history in `value`, or message outside a history, and its enclosing objects, outermost first."""
    if _is_message(value):
        yield value, ancestors
    elif isinstance(value, str):
        for child in _decode_embedded_values(value):
            if child is not value:
                yield from _find_messages(child, ancestors)
    elif isinstance(value, dict):
        for child in value.values():
            yield from _find_messages(child, [*ancestors, value])
    elif isinstance(value, list):
        elements = [element for encoded_element in value for element in _decode_embedded_values(encoded_element)]
        if any(_is_message(element) and element["kind"] == "request" for element in elements):
            # Include corrupt messages, so that the history is reported instead of read without them.
            yield [element for element in elements if _resembles_message(element)], ancestors
        else:
            for element in elements:
                yield from _find_messages(element, ancestors)


def _decode_embedded_values(value: Any) -> list[Any]:
    """Return the values with message parts in the text `value`, or else `value` itself."""
    return (isinstance(value, str) and PART_KEY in value and extract_values(value)) or [value]


def _resembles_message(value: Any) -> bool:
    return "parts" in value if isinstance(value, dict) else isinstance(value, str) and PART_KEY in value


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and "parts" in value and value.get("kind") in ("request", "response")


def _is_contained(
    messages: list[Any], ancestors: list[JsonObject], histories: list[tuple[list[Any], list[JsonObject]]]
) -> bool:
    """Return whether `messages` is the start or end of a sibling in `histories`, as `new_messages()` is."""
    return any(
        other_ancestors[-1] is ancestors[-1]
        and len(other_messages) > len(messages)
        and messages in (other_messages[: len(messages)], other_messages[-len(messages) :])
        for other_messages, other_ancestors in histories
    )


def _merge_fields(ancestors: list[JsonObject]) -> LogFields:
    return LogFields(
        *(
            scope
            for ancestor in ancestors
            for scope in (*(ancestor.get(key) for key in CONTEXT_KEYS), ancestor)
            if isinstance(scope, dict)
        )
    )


def _build_runs(messages: list[Any], ancestors: list[JsonObject], source: str) -> list[AgentRun]:
    fields = _merge_fields(ancestors)
    record_id = fields.get_string("traceid", "requestid", "runid", "id")
    try:
        logged_at, time_error = fields.parse_time(), None
    except InvalidValueError as error:
        logged_at, time_error = None, error
    runs = read_history(
        msgspec.json.encode(messages), source, fields.get_conversation_id() or record_id or str(logged_at or "")
    )
    for run in runs:
        if time_error and not run.started_at:
            raise time_error
        run.started_at = run.started_at or logged_at
        fields.apply_to_run(run)
    for run in runs[-1:]:  # Earlier turns are the history of the run that the record describes.
        run.trace_id, run.scores = record_id or run.trace_id, fields.parse_scores()
        if not any(message.get("run_id") for message in messages):
            run.run_id = fields.get_string("runid") or run.run_id
    return runs


def _has_message_parts(raw_fields: Mapping[str, Raw]) -> bool:
    return any(PART_KEY_PATTERN.search(memoryview(value)) for value in raw_fields.values())


def _is_log_event_with_history(raw_fields: Mapping[str, Raw]) -> bool:
    if not _has_message_parts(raw_fields) or b"TimeUnixNano" in bytes(raw_fields["message"]):  # the message is a span
        return False
    return any(_find_messages(parse_json(msgspec.json.encode(raw_fields)), []))


FORMATS = [Format(set(), read_wrapped_history, predicate=_has_message_parts)]
RUNTIME_LOG_FORMATS = [Format({"timestamp", "message"}, read_wrapped_history, predicate=_is_log_event_with_history)]
"""Precedes the CloudWatch formats, which ignore the other fields of records with these keys."""

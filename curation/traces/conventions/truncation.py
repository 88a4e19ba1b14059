"""Logfire's truncation marker. Logfire shortens strings and arrays inside an attribute, so the JSON still parses."""

import re
from typing import Any

from curation.traces.spans import Span

TRUNCATED_ATTRIBUTE = "logfire.truncated"  # lists the paths of the shortened and dropped values
_MESSAGE_KEYS = "gen_ai.input.messages", "gen_ai.output.messages", "pydantic_ai.all_messages", "all_messages_events"
# A run span's messages are excluded, because the request spans repeat them.
_CONTENT_PATH_PATTERN = re.compile(
    r"(?:input|output)[._](?:messages|value)|final_result|system_instructions|tool\.call\.|tool_(?:arguments|response)"
    r"|ai\.(?:prompt|completion|response|toolCall)|llm_re(?:quest|sponse)|\bevents\b"
)


def invalidate_truncated_messages(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return `attributes` with each truncated message list replaced by incomplete JSON, as a length limit leaves it."""
    if not (paths := attributes.get(TRUNCATED_ATTRIBUTE)):
        return attributes
    return attributes | {key: "[" for key in _MESSAGE_KEYS if key in str(paths)}


def has_truncated_content(span: Span) -> bool:
    """Return whether Logfire shortened or dropped the instructions, a message, a tool call or the output on `span`."""
    return TRUNCATED_ATTRIBUTE in span.attributes and bool(
        _CONTENT_PATH_PATTERN.search(str(span.get(TRUNCATED_ATTRIBUTE)))
    )

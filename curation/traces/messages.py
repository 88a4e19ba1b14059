"""Parsers for the messages on a model request span, in every Pydantic AI instrumentation format."""

import json
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Raw, Struct

from curation._internal.json_repair import encode_with_repair
from curation.traces.run import CallStatus, Message, Part
from curation.traces.spans import Span

ROLES = frozenset({"system", "user", "assistant", "tool"})
MEDIA_TYPES = frozenset({"binary", "blob", "uri", "file", "image-url", "audio-url", "video-url", "document-url"})
LENGTH_FINISH_REASONS = frozenset({"max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"})
CONTENT_FILTER_FINISH_REASONS = frozenset(
    {"content_filtered", "guardrail_intervened", "refusal", "safety", "image_safety", "recitation", "blocklist"}
    | {"prohibited_content", "spii"}
)


class WirePart(Struct, gc=False):
    """A message part in any source format. `status` is set only by sources that record a tool call's status."""

    type: str = ""
    content: Any = None
    id: str | None = None
    name: str | None = None
    arguments: Any = None
    result: Any = None
    mime_type: str | None = None
    media_type: str | None = None
    uri: str | None = None
    url: str | None = None
    builtin: bool = False
    status: CallStatus | None = msgspec.field(default=None, name="curation.status")

    def to_part(self) -> Part | None:
        """Convert to a `Part`. Return None for thinking and provider-side tools, which replay does not need."""
        if self.type in MEDIA_TYPES:
            return Part("media", self.content, mime_type=self.mime_type or self.media_type, uri=self.uri or self.url)
        if self.type in ("text", "tool_call", "tool_call_response") and not self.builtin:
            return Part(self.type, self.content, self.id, self.name, try_parse_json(self.arguments), self.result)
        return None


class WireMessage(Struct, gc=False):
    """A message in any source format."""

    role: str = "user"
    parts: list[WirePart] = []
    finish_reason: str | None = None

    def to_message(self) -> Message:
        """Convert to a `Message`, omitting the parts that are not stored."""
        return Message(self.role, [part for wire_part in self.parts if (part := wire_part.to_part())])


_decode_any = msgspec.json.Decoder().decode
_decode_list = msgspec.json.Decoder(list[Raw]).decode
_decode_message = msgspec.json.Decoder(WireMessage).decode
_decode_messages = msgspec.json.Decoder(list[WireMessage]).decode


def parse_json(text: str | bytes) -> Any:
    """Parse the JSON `text`, accepting NaN, Infinity and lone surrogates. Raise ValueError if it is invalid."""
    try:
        return _decode_any(text)
    except msgspec.DecodeError:
        return _decode_any(encode_with_repair(json.loads(text)))


def try_parse_json(value: Any) -> Any:
    """Parse `value` if it is a string that contains a JSON object or array. Otherwise return it unchanged."""
    if type(value) is str and value.lstrip()[:1] in ("{", "["):
        try:
            return parse_json(value)
        except ValueError:
            pass
    return value


def read_request_messages(span: Span, *, include_history: bool) -> tuple[list[WireMessage], list[WireMessage]]:
    """Return the input and output messages of the request `span`.

    Unless `include_history` is true, the input starts after the last assistant message.

    Raises:
        ValueError: If an attribute does not parse, which is the only indication that it was truncated.
    """
    if "events" in span.attributes:
        events = span.get("events")
        input_messages, output_messages = _parse_events(parse_json(events) if isinstance(events, str) else events)
        return (
            input_messages if include_history else get_messages_after_last_response(input_messages)
        ), output_messages
    input_messages = _parse_messages(span.get("gen_ai.input.messages"), include_history=include_history)
    return input_messages, _parse_messages(span.get("gen_ai.output.messages"), include_history=True)


def read_run_messages(span: Span) -> list[WireMessage]:
    """Return the conversation on the run `span`. Raise ValueError if the attribute is truncated."""
    if events := span.get("all_messages_events"):
        return _parse_events(parse_json(events) if isinstance(events, str) else events)[0]
    return _parse_messages(span.get("pydantic_ai.all_messages"), include_history=True)


def read_finish_reason(span: Span) -> str | None:
    """Return the first finish reason on the request `span`, not normalized, or None."""
    reasons = try_parse_json(span.get("gen_ai.response.finish_reasons"))
    reason = next(iter(reasons), None) if isinstance(reasons, list) else reasons
    return reason if isinstance(reason, str) else None


def normalize_finish_reason(reason: str) -> str:
    """Lowercase `reason` and map provider-specific values to `length` and `content_filter`."""
    reason = reason.lower().replace("-", "_").removeprefix("finishreason.")
    return (
        "length"
        if reason in LENGTH_FINISH_REASONS
        else "content_filter"
        if reason in CONTENT_FILTER_FINISH_REASONS
        else reason
    )


def get_messages_after_last_response(messages: list[WireMessage]) -> list[WireMessage]:
    """Return the `messages` that follow the last assistant message."""
    start = len(messages)
    while start and messages[start - 1].role != "assistant":
        start -= 1
    return messages[start:]


def get_tool_calls(messages: Iterable[WireMessage]) -> list[WirePart]:
    """Return the tool calls in `messages`, except those that the provider executes."""
    return [part for message in messages for part in message.parts if part.type == "tool_call" and not part.builtin]


def _parse_messages(value: Any, *, include_history: bool) -> list[WireMessage]:
    messages = _decode_attribute_messages(value, include_history=include_history)
    if any(message.role not in ROLES for message in messages):
        raise LookupError("A message has an unknown `role`.")  # A ValueError would indicate truncation.
    return messages


def _decode_attribute_messages(value: Any, *, include_history: bool) -> list[WireMessage]:
    if isinstance(value, str):
        try:
            if include_history:
                return _decode_messages(value)
            # Each request repeats the conversation, so decoding all of it would be quadratic.
            trailing_messages = []
            for raw_message in reversed(_decode_list(value)):
                if (message := _decode_message(raw_message)).role == "assistant":
                    break
                trailing_messages.append(message)
            return trailing_messages[::-1]
        except msgspec.DecodeError:
            value = parse_json(value)
    messages = msgspec.convert(value or [], list[WireMessage])
    return messages if include_history else get_messages_after_last_response(messages)


def _parse_events(events: list[dict[str, Any]]) -> tuple[list[WireMessage], list[WireMessage]]:
    """Split instrumentation format 1 `events` into input messages and `gen_ai.choice` output messages."""
    input_messages = [parse_chat_message(event) for event in events if "message" not in event]
    return input_messages, [parse_chat_message(event["message"]) for event in events if "message" in event]


def parse_chat_message(message: dict[str, Any]) -> WireMessage:
    """Parse a chat-format `message`, which has `role`, `content` and `tool_calls` keys."""
    role, content = message.get("role", "user"), message.get("content")
    if role == "tool":
        result = WirePart("tool_call_response", id=message.get("id"), name=message.get("name"), result=content)
        return WireMessage(role, [result])
    parts = [] if content is None and role == "assistant" else parse_content_parts(content)
    for call in message.get("tool_calls") or ():
        function = call["function"]
        parts.append(
            WirePart("tool_call", id=call.get("id"), name=function["name"], arguments=function.get("arguments"))
        )
    return WireMessage(role, parts)


def parse_content_parts(content: Any) -> list[WirePart]:
    """Parse `content`, which is a string or a list of text and media items, as in a Pydantic AI user prompt."""
    return [
        WirePart(
            "text" if item.get("kind") == "text-content" else item.get("kind", ""),
            item.get("text") or item.get("content") or item.get("binary_content") or item.get("data"),
            media_type=item.get("media_type"),
            url=item.get("url"),
        )
        if isinstance(item, dict)
        else WirePart("text", item)
        for item in (content if isinstance(content, list) else [content])
    ]

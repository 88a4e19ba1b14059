"""`Span`, the common representation of every span format, and the OTLP attribute types."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct

from curation._internal.json_repair import decode_with_repair

LOGGED_MESSAGE_SCOPE = "pydantic-ai-message-log"
CONTENT_ATTRIBUTE = "curation.content"  # body of a log record that contains its parent span's messages
APPROVAL_EVENT = "pydantic_ai.approval.decision"
_EXCEPTION_PATTERN = re.compile(r"([A-Z]\w*[a-z]\w*):(?: |$)(.*)", re.DOTALL)


class AnyValue(Struct, rename="camel", gc=False):
    """An OTLP attribute value."""

    string_value: str | None = None
    int_value: int | str | None = None
    double_value: float | str | None = None
    bool_value: bool | None = None
    array_value: ArrayValue | None = None
    kvlist_value: KeyValueList | None = None

    def to_python(self) -> Any:
        """Return the value as a Python scalar, list or dict."""
        if self.string_value is not None:
            return self.string_value
        if self.int_value is not None:
            return int(self.int_value)
        if self.double_value is not None:
            return float(self.double_value)
        if self.array_value:
            return [value.to_python() for value in self.array_value.values]
        if self.kvlist_value:
            return {pair.key: decode_attribute(pair.value) for pair in self.kvlist_value.values}
        return self.bool_value


class KeyValue(Struct, gc=False):
    """An OTLP attribute, with its value not yet decoded."""

    key: str
    value: Raw = Raw(b"{}")


class ArrayValue(Struct, gc=False):
    """An OTLP array value."""

    values: list[AnyValue] = []


class KeyValueList(Struct, gc=False):
    """An OTLP key-value list."""

    values: list[KeyValue] = []


_decode_value = msgspec.json.Decoder(AnyValue).decode


def decode_attribute(value: Any) -> Any:
    """Decode `value` if it is a `Raw` OTLP value, else return it unchanged.

    Values are decoded lazily because most attribute bytes are never read.
    """
    return decode_with_repair(_decode_value, value).to_python() if type(value) is Raw else value


class Origin(Struct, gc=False):
    """The source, instrumentation scope and resource attributes that a batch of spans shares."""

    source: str
    scope: str = ""
    environment: str | None = None
    service_version: str | None = None

    @classmethod
    def from_resource(cls, source: str, scope: str, resource: dict[str, Any]) -> Origin:
        """Create an origin from the `source` name, the instrumentation `scope` and the `resource` attributes."""
        environment = resource.get("deployment.environment.name") or resource.get("deployment.environment")
        return cls(source, scope, to_optional_string(environment), to_optional_string(resource.get("service.version")))


class Event(Struct, gc=False):
    """A span event."""

    name: str = ""
    attributes: dict[str, Any] = {}


def filter_message_events(events: Iterable[Event]) -> list[Event]:
    """Return the `events` whose name starts with `gen_ai.`, and the approval decisions."""
    return [event for event in events if event.name.startswith(("gen_ai.", APPROVAL_EVENT))]


class Failure(Struct, gc=False):
    """The exception type and message of a span with error status."""

    type: str | None = None
    message: str | None = None

    @classmethod
    def from_events(cls, events: Iterable[Event], description: str | None) -> Failure:
        """Create a failure from the exception in `events`, or else from a `description` such as `Type: message`."""
        exception_attributes = {
            key: value for event in events if event.name == "exception" for key, value in event.attributes.items()
        }
        type_name, message = (
            to_optional_string(exception_attributes.get(f"exception.{key}")) for key in ("type", "message")
        )
        if not type_name and (match := _EXCEPTION_PATTERN.fullmatch(description or "")):
            type_name, message = match[1], message or match[2]
        return cls((type_name or "").rpartition(".")[2] or None, message or description or None)


class Span(Struct, gc=False):
    """A span from any trace format. `start_ns` and `end_ns` are Unix time in nanoseconds."""

    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    start_ns: int
    end_ns: int
    attributes: dict[str, Any]
    origin: Origin
    failure: Failure | None = None
    events: Sequence[Event] = ()  # only `gen_ai.*` events and approval decisions
    packed_attributes: Raw | None = None
    """The encoded attributes, until `unpack_attributes` is called. Decoding dominates parse time, and many spans never
    need it.
    """
    unpacker: Callable[[Raw], dict[str, Any]] | None = None

    def unpack_attributes(self) -> None:
        """Decode `packed_attributes` into `attributes`, unless that is already done."""
        if self.packed_attributes and self.unpacker:
            try:
                self.attributes = self.unpacker(self.packed_attributes)
            except msgspec.DecodeError:
                self.attributes = decode_with_repair(self.unpacker, self.packed_attributes)
            self.packed_attributes = None

    def get(self, key: str) -> Any:
        """Return the decoded attribute `key`, or None if it is missing."""
        value = self.attributes.get(key)
        if type(value) is not Raw:
            return value
        try:
            return (decoded_value := _decode_value(value)).string_value or decoded_value.to_python()
        except msgspec.DecodeError:
            return decode_attribute(value)

    def get_string(self, key: str) -> str | None:
        """Return the attribute `key` as a string, or None if it is missing."""
        return None if (value := self.get(key)) is None else str(value)

    def get_float(self, key: str) -> float | None:
        """Return the attribute `key` as a float, or None if it is missing or not finite."""
        return None if (value := self.get(key)) is None or not math.isfinite(value := float(value)) else value

    def get_int(self, key: str) -> int | None:
        """Return the attribute `key` as an integer, or None if it is missing."""
        return None if (value := self.get(key)) is None else int(value)

    def get_encoded(self, key: str) -> bytes:
        """Return the attribute `key` as an encoded OTLP value: a cheap cache key for values that many spans repeat."""
        value = self.attributes.get(key)
        if type(value) is Raw:
            return bytes(value)
        text = value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()
        return msgspec.json.encode({"stringValue": text})

    def find_step(self, request_start_times: Iterable[int]) -> int:
        """Return the index of the last of the ascending `request_start_times` that precedes this span, or 0.

        With coarse timestamps, a short span can start and end at the start time of the request that follows it.
        """
        return max(
            sum(start < self.start_ns or start == self.start_ns < self.end_ns for start in request_start_times) - 1, 0
        )

    def copy_buffers(self) -> None:
        """Copy the `Raw` attribute values, so that the buffer of the source record can be freed."""
        self.packed_attributes = self.packed_attributes and self.packed_attributes.copy()
        self.attributes = {key: v.copy() if type(v) is Raw else v for key, v in self.attributes.items()}


def format_id(value: Any, digit_count: int) -> str:
    """Return the trace or span ID `value` as text. An integer becomes `digit_count` hex digits, as in OTLP/JSON."""
    if isinstance(value, str):
        return value.removeprefix("0x")
    return f"{int(value) % 16**digit_count:0{digit_count}x}"


def to_optional_string(value: Any) -> str | None:
    """Decode `value` and convert it to a string. None stays None."""
    value = decode_attribute(value)
    return None if value is None else str(value)

"""Types shared by all trace formats."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from msgspec import Raw

from curation.traces.run import AgentRun
from curation.traces.spans import Span

TraceItem = Span | AgentRun
RecordReader = Callable[[bytes, str], Sequence[TraceItem]]
"""A function of one JSON value and its source name. Raises ValueError, TypeError or LookupError on malformed input."""


class MalformedRecordError(ValueError):
    """A record is malformed. The message is shown to the user, so it must not quote trace content."""


class ParsedRecord(bytes):
    """A record that was already parsed, because parsing needed context from the rest of its file."""

    result: Sequence[TraceItem] | Exception

    @classmethod
    def from_result(cls, record: bytes, result: Sequence[TraceItem] | Exception) -> Self:
        """Wrap the bytes of `record` with `result`: its parsed items, or the error that `read_record` should raise."""
        parsed_record = cls(record)
        parsed_record.result = result
        return parsed_record


@dataclass(frozen=True)
class Format:
    """A trace format, detected by the top-level keys of a JSON object.

    Each element of a JSON array is detected and read separately, unless the format sets `is_list`.
    """

    required_keys: set[str]
    reader: RecordReader
    is_list: bool = False
    """Whether a record is a JSON array. If so, `required_keys` applies to its first element."""
    predicate: Callable[[Mapping[str, Raw]], bool] | None = None
    """An extra check on the object's undecoded fields, for formats that `required_keys` cannot identify alone."""

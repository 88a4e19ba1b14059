"""The time, IDs, agent name and scores of an application's log record, parsed like the cells of a table."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from datetime import datetime
from typing import Any

from curation.traces.cells import AmbiguousValueError, normalize_key
from curation.traces.formats.columns import DEFAULT_COLUMNS_BY_FIELD
from curation.traces.formats.embedded_json import PART_KEY
from curation.traces.formats.row import NULL_MARKERS, Cells, TableLocale, parse_number_cell, parse_timestamp_cell
from curation.traces.messages import parse_json
from curation.traces.run import AgentRun

TIME_KEYS = "timestamp", "startedat", "createdat", "created", *DEFAULT_COLUMNS_BY_FIELD["time"], "asctime"
TOKEN_KEYS = ("prompttokens", "inputtokens"), ("completiontokens", "outputtokens")
SCORE_KEYS = "reward", "score"
MAX_LOCALE_DEPTH = 3

_UNKNOWN_LOCALE = TableLocale(lambda: iter(()))
file_locale: ContextVar[TableLocale] = ContextVar("file_locale", default=_UNKNOWN_LOCALE)
"""Resolves the ambiguous dates and numbers of the record being read from the other records of its file."""


class LogFields:
    """The fields of `objects` by normalized key. A later object takes precedence."""

    def __init__(self, *objects: Mapping[str, Any]) -> None:
        self._values = {
            normalize_key(key): value for fields in objects for key, value in fields.items() if value is not None
        }

    def get_string(self, *keys: str) -> str | None:
        """Return the first non-empty scalar among the normalized `keys`, as a string."""
        values = map(self._values.get, keys)
        return next((str(value) for value in values if type(value) in (str, int, float) and value != ""), None)

    def get_object(self, key: str) -> dict[str, Any]:
        """Return the object at the normalized `key`, or an empty dict."""
        return value if isinstance(value := self._values.get(key), dict) else {}

    def get_agent(self) -> str | None:
        """Return the agent's name."""
        return self.get_string("agentname", "agent") or LogFields(self.get_object("agent")).get_string("name")

    def get_conversation_id(self) -> str | None:
        """Return the ID of the conversation, session or thread."""
        return self.get_string("conversationid", "sessionid", "threadid", "chatid")

    def get_user_id(self) -> str | None:
        """Return the user's ID."""
        return self.get_string("userid", "user") or LogFields(self.get_object("user")).get_string("id")

    def apply_to_run(self, run: AgentRun) -> None:
        """Copy the agent name, IDs, environment and metadata to `run`, and any model or instructions that it lacks."""
        run.agent = self.get_agent() or run.agent
        run.conversation_id = self.get_conversation_id() or run.conversation_id
        run.user_id = self.get_user_id() or run.user_id
        run.environment = self.get_string("environment", "env") or run.environment
        run.model = run.model or self.get_string("model", "modelname")
        run.instructions = run.instructions or self.get_string("instructions", "systemprompt")
        metadata = self.get_object("metadata")
        run.metadata = run.metadata | {key: value for key, value in metadata.items() if PART_KEY not in str(value)}

    def parse_time(self) -> datetime | None:
        """Return the record's time, or None if it has none. Raise `InvalidValueError` if it is invalid."""
        text = self.get_string(*TIME_KEYS) or next(filter(None, map(self._get_structured_time, TIME_KEYS)), None)
        if text is None or text == "0" or text.strip().lower() in NULL_MARKERS:
            return None
        return parse_timestamp_cell(text, file_locale.get())

    def parse_scores(self) -> dict[str, float]:
        """Return the scores by name. Values that are neither numbers nor rating labels are omitted."""
        cells = {key: self._values.get(key) for key in SCORE_KEYS} | self.get_object("scores")
        return {name: score for name, cell in cells.items() if (score := _parse_number(cell, "score")) is not None}

    def parse_token_counts(self) -> list[int | None]:
        """Return the input and output token counts of the `usage` object."""
        usage = LogFields(self.get_object("usage"))
        counts = (usage.get_string(*keys) for keys in TOKEN_KEYS)
        return [_parse_count(count) if count else None for count in counts]

    def _get_structured_time(self, key: str) -> str | None:
        """Return the time at the normalized `key`, if it is an object of MongoDB, Firestore, protobuf or Loguru."""
        fields = LogFields(self.get_object(key))
        mongodb_date = LogFields(fields.get_object("date")).get_string("numberlong")
        return mongodb_date or fields.get_string("date", "seconds", "timestamp")


def _parse_count(text: str) -> int | None:
    """Parse the integer `text`. A separator before three digits groups thousands, because a count has no fraction."""
    for separator in (".", ","):
        if (parts := text.split(separator))[1:] and all(len(part) == 3 for part in parts[1:]):
            text = "".join(parts)
    return None if (count := _parse_number(text, "tokens")) is None else int(count)


def _parse_number(cell: Any, field: str) -> float | None:
    if cell is None:
        return None
    try:
        return parse_number_cell(cell, field, field, file_locale.get())
    except AmbiguousValueError:
        raise
    except ValueError, TypeError, OverflowError:
        return None


def create_file_locale(read_records: Callable[[], Iterable[tuple[int, bytes]]]) -> TableLocale:
    """Create the locale of the log records that `read_records` returns. They are read only if a value is ambiguous."""

    def read_cells() -> Iterator[Cells]:
        for _, record in read_records():
            with suppress(ValueError, RecursionError):
                yield from _find_cells(parse_json(record), MAX_LOCALE_DEPTH)

    return TableLocale(read_cells)


def _find_cells(value: Any, max_depth: int) -> Iterator[Cells]:
    if isinstance(value, dict):
        fields = LogFields(value)
        yield {"time": fields.get_string(*TIME_KEYS), "score": fields.get_string(*SCORE_KEYS)}
        value = list(value.values())
    if isinstance(value, list) and max_depth:
        for child in value:
            yield from _find_cells(child, max_depth - 1)

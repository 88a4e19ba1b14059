"""Relate each written value to the request, so that triage can compare runs by where their values come from."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any, Literal, NamedTuple

from curation.traces.evidence.amounts import parse_numbers
from curation.traces.evidence.text import (
    MAX_DEPTH,
    format_value,
    iterate_fields,
    mask_digits,
    normalize_text,
    split_words,
)
from curation.traces.evidence.weekdays import MAX_REQUEST_CHARS, find_weekday_wording, parse_date
from curation.traces.messages import try_parse_json
from curation.traces.placeholders.dates import DATE, parse_date_candidates
from curation.traces.run import AgentRun, ToolCall
from curation.traces.tool_lexicon import is_free_text_name

MAX_FIELDS = 12
MAX_VALUE_CHARS = 40
MAX_RECENT_RESULTS = 4
MAX_RECENT_MESSAGES = 12
MAX_RECORDS = 50
MIN_NAME_CHARS = 3
MIN_IDENTIFIER_CHARS = 4
MIN_NEXT_DAY_HOUR = 10  # from this hour in UTC, it is already the next day in some time zone

_DIGITS = re.compile(r"\d+")
_TIME = re.compile(r"\d\d?(?:[:h]\d\d| ?(?:[ap]m|uhr|h)\b)")


class ValueSource(NamedTuple):
    """How the value that a run wrote to `field` of `tool` relates to one possible source."""

    tool: str
    field: str
    source: Literal["request", "record", "weekday"]
    """The prompt's text, the record of a tool result that the prompt names, or the weekday that it names."""
    distance: int | None
    """0 if the source has the value, 1 if it has another of the same form, and None if it has neither.

    For a weekday, it is the number of weeks after the weekday's next occurrence.
    """
    word: str | None = None
    """The value, if it is a single word. For a weekday, its wording and its position in the current week."""


def list_value_sources(run: AgentRun, writes: Sequence[ToolCall]) -> list[ValueSource]:
    """Return the sources of the fields to which the successful `writes` of `run` gave exactly one value."""
    if not run.prompt or run.prompt_gap or run.attachments or len(run.prompt) > MAX_REQUEST_CHARS:
        return []
    values_by_field = defaultdict(set)
    for call in writes[:MAX_FIELDS]:
        for path, value in islice(iterate_fields(call.arguments), MAX_FIELDS):
            if _is_comparable_path(path) and not isinstance(value, bool) and len(str(value)) <= MAX_VALUE_CHARS:
                values_by_field[call.name, path].add(value)
    request = _Request(run, writes)
    return [
        value_source
        for (tool, path), values in islice(values_by_field.items(), MAX_FIELDS)
        if len(values) == 1
        for value_source in request.find_sources(tool, path, *values)
    ]


@lru_cache(maxsize=4096)
def _is_comparable_path(path: str) -> bool:
    return bool(path) and not is_free_text_name(path)


class _Request:
    """A run's prompt and what it refers to. Each derived form is computed when first needed."""

    def __init__(self, run: AgentRun, writes: Sequence[ToolCall]) -> None:
        self.run = run
        self.reads = [call for call in run.tool_calls if call.kind != "output" and all(call is not w for w in writes)]
        self.text = normalize_text(run.prompt or "")
        self.phrase = _join_words(self.text)

    def find_sources(self, tool: str, path: str, value: Any) -> Iterator[ValueSource]:
        """Yield the sources of `value`, which was written to the field `path` of `tool`."""
        if isinstance(value, str) and parse_date(value):
            if weekday_source := self._find_weekday_source(tool, path, value):
                yield weekday_source
            return
        text = normalize_text(str(value)).removesuffix(".0")
        word = text if text.isalpha() else None
        if self._contains(value, text):
            yield ValueSource(tool, path, "request", 0, word)
        elif self.run.history and _join_words(text) in self.dialogue:  # an earlier turn may have agreed on it
            return
        else:
            yield ValueSource(tool, path, "request", 1 if self._has_alternative(value, text) else None, word)
            if (distance := self._compare_with_record(value, text)) is not None:
                yield ValueSource(tool, path, "record", distance)

    def _contains(self, value: Any, text: str) -> bool:
        if not isinstance(value, str):
            return abs(value) in self.numbers
        return _join_words(text) in self.phrase or (not self.text.isascii() and len(text) > 1 and text in self.text)

    def _has_alternative(self, value: Any, text: str) -> bool:
        """Return whether the prompt has a value of the same form as `value`, which no call of the run used."""
        if not isinstance(value, str):
            numbers = self.numbers and parse_numbers(_TIME.sub(" ", DATE.sub(" ", self.text)))
            return any(not self.used_numbers.intersection((number, number + 12)) for number in numbers)
        if len(text) < MIN_IDENTIFIER_CHARS or not _DIGITS.search(text) or _TIME.match(text):
            return False
        if mask_digits(text) not in (masked_prompt := mask_digits(self.text)):
            return False
        encoded_text, pattern = self.text.encode(errors="replace"), re.escape(mask_digits(text))
        return any(
            encoded_text[match.start() : match.end()].decode() not in self.arguments_text
            for match in re.finditer(rb"(?<!\w)%s(?!\w)" % pattern, masked_prompt)
        )

    def _compare_with_record(self, value: Any, text: str) -> int | None:
        """Return the distance between `value` and the record that the prompt names."""
        if isinstance(value, str):
            texts = [normalize_text(item) for item in self.record_values if isinstance(item, str)]
            if text in texts:
                return 0
            return 1 if _DIGITS.search(text) and mask_digits(text) in map(mask_digits, texts) else None
        numbers = [item for item in self.record_values if type(item) in (int, float)]
        factors = [1, *numbers, *self.numbers] if numbers else []  # a price times a quantity
        if any(abs(number * factor - value) < 0.005 for number in numbers for factor in factors):
            return 0
        return 1 if numbers else None

    def _find_weekday_source(self, tool: str, path: str, value: str) -> ValueSource | None:
        started_at, parsed_date = self.run.started_at, parse_date(value)
        if not started_at or not parsed_date:
            return None
        today, day = started_at.date(), parsed_date[0]
        day_count = (day - today).days
        if day_count < 0 or (wording := find_weekday_wording(self.text, day)) is None:
            return None
        if week_count := max(day_count - 1, 0) // 7:
            # The agent may have found the nearest day unavailable, or counted from the date of an existing record.
            lookups = format_value([[call.arguments, call.result] for call in self.reads])
            history = format_value(
                [[part.content, part.result] for m in self.run.history[-MAX_RECENT_MESSAGES:] for part in m.parts]
            )
            other_days = {other for text in DATE.findall(lookups + history) for other in parse_date_candidates(text)}
            if (
                (day - timedelta(weeks=week_count)).isoformat() in lookups
                or day.isoformat() in history
                or any(0 < abs((other - day).days) < 7 < (other - today).days for other in other_days)
                or (day_count == 8 and started_at.hour >= MIN_NEXT_DAY_HOUR)
            ):
                return None
        # "Next Friday" skips a week only while this week's Friday is ahead, and a week can start on Sunday.
        position = "sunday" if today.weekday() == 6 else day.weekday() > today.weekday()
        return ValueSource(tool, path, "weekday", week_count, f"{wording}/{position}")

    @cached_property
    def numbers(self) -> Collection[float]:
        """The numbers in the prompt."""
        return parse_numbers(self.text)

    @cached_property
    def dialogue(self) -> str:
        """The words of the recent messages, without tool calls and results."""
        parts = [part for message in self.run.history[-MAX_RECENT_MESSAGES:] for part in message.parts]
        return _join_words(normalize_text(" ".join(str(part.content) for part in parts if part.type == "text")))

    @cached_property
    def arguments_text(self) -> str:
        """The normalized arguments of the run's calls."""
        return normalize_text(format_value([call.arguments for call in self.run.tool_calls if call.kind != "output"]))

    @cached_property
    def used_numbers(self) -> set[float]:
        """The numbers in `arguments_text`, including those within identifiers and dates."""
        return {*parse_numbers(self.arguments_text), *map(float, _DIGITS.findall(self.arguments_text))}

    @cached_property
    def record_values(self) -> list[Any]:
        """The values of the one record that the prompt names in the latest result that has any, if it names one."""
        results = [call.result for call in self.reads] or [
            part.result for message in self.run.history for part in message.parts if part.result is not None
        ]
        for result in reversed(results[-MAX_RECENT_RESULTS:]):
            if records := list(self._find_named_records(try_parse_json(result))):
                return [value for _, value in islice(iterate_fields(records), MAX_RECORDS)] if len(records) == 1 else []
        return []

    def _find_named_records(self, node: Any, depth: int = 0) -> Iterator[dict[str, Any]]:
        """Yield the objects in the lists of `node` that have a string that is in the prompt."""
        children = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
        for child in islice(children, MAX_RECORDS if depth < MAX_DEPTH else 0):
            if isinstance(node, list) and isinstance(child, dict) and any(map(self._is_name, child.values())):
                yield child
            elif isinstance(child, dict | list):
                yield from self._find_named_records(child, depth + 1)

    def _is_name(self, value: Any) -> bool:
        is_short_text = isinstance(value, str) and MIN_NAME_CHARS <= len(value) <= MAX_VALUE_CHARS
        return is_short_text and self._contains(value, normalize_text(value))


def _join_words(text: str) -> str:
    """Return the words of the normalized `text` between spaces, so that a substring test matches whole words."""
    return f" {' '.join(split_words(text))} "

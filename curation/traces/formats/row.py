"""Convert one row of a user-defined table into a run."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Any
from unicodedata import normalize

import msgspec

from curation.traces.cells import (
    AmbiguousValueError,
    detect_decimal_separator,
    is_day_first,
    parse_datetime,
    parse_number,
)
from curation.traces.formats.format import MalformedRecordError
from curation.traces.messages import parse_json
from curation.traces.run import UNNAMED_AGENT, AgentRun, Outcome, Retry

MAX_ATTEMPTS = 10_000
NUMERIC_FIELDS = "attempts", "retries", "cost", "duration", "score"
NULL_MARKERS = {
    "",
    "-",
    "--",
    "\u2013",
    "\u2014",
    "?",
    "n/a",
    "#n/a",
    "na",
    "<na>",
    "nan",
    "nat",
    "null",
    "none",
    "\\n",
}
NULL_MARKERS |= {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
TRUE_VALUES = {"true", "yes", "y", "1", "1.0"}
FALSE_VALUES = {"false", "no", "n", "0", "0.0"}
SUCCESS_STATUSES = {"ok", "success", "successful", "succeeded", "completed", "done", "pass", "passed"}
FAILURE_STATUSES = {"error", "fail", "failed", "failure", "timeout"}
SCORE_BY_LABEL = dict.fromkeys(("true", "yes", "up", "thumbs_up", "thumbs up", "good", "positive", "pass", "👍"), 1.0)
SCORE_BY_LABEL |= dict.fromkeys(
    ("false", "no", "down", "thumbs_down", "thumbs down", "bad", "negative", "fail", "👎"), 0.0
)
DIVISOR_BY_UNIT = {"ms": 1000, "s": 1, "sec": 1, "min": 1 / 60, "%": 100}

Cells = Mapping[str, Any]
"""A row's values, keyed by field name."""


class TableLocale:
    """Infers a table's date order and decimal separators.

    Inference is lazy and cached, so the table is scanned again only if a cell is ambiguous.
    """

    def __init__(self, read_rows: Callable[[], Iterator[Cells]]) -> None:
        self._read_rows = read_rows
        self.get_day_first, self.get_decimal_separator = (
            cache(self._infer_day_first),
            cache(self._infer_decimal_separator),
        )

    def _infer_day_first(self) -> bool | None:
        observed_orders = {is_day_first(str(cells.get("time"))) for cells in self._read_rows()} - {None}
        return observed_orders.pop() if len(observed_orders) == 1 else None

    def _infer_decimal_separator(self, field: str) -> str | None:
        fallback_separator = None
        for cells in self._read_rows():
            separators = {
                name: detect_decimal_separator(cell)
                for name in NUMERIC_FIELDS
                if isinstance(cell := cells.get(name), str)
            }
            if separators.get(field):
                return separators[field]
            fallback_separator = fallback_separator or next(filter(None, separators.values()), None)
        return fallback_separator


def build_run_from_row(cells: Cells, column_map: Mapping[str, str], table_locale: TableLocale, source: str) -> AgentRun:
    """Build a run from one table row. Its `trace_id` and `run_id` are empty if the row has none.

    Args:
        cells: The row's values, keyed by field name.
        column_map: The normalized column name of each field.
        table_locale: Resolves ambiguous dates and numbers.
        source: The source name.

    Raises:
        MalformedRecordError: If a cell is invalid, or the row does not describe a run.
        ValueError: If a date or number is ambiguous and no other row resolves it.
    """

    def parse_field(field: str, parse_value: Callable[[Any], Any], expected_type: str) -> Any:
        try:
            return None if parse_label(cells.get(field)) in (None, "unknown") else parse_value(cells[field])
        except AmbiguousValueError:
            raise
        except ValueError, TypeError, OverflowError:
            error_hint = f"correct it, or set `{field}` under [columns] to another column or to an empty string"
            raise MalformedRecordError(f"the {field} cell is not {expected_type} ({error_hint})") from None

    def parse_number_field(field: str) -> Any:
        return parse_field(
            field, lambda cell: parse_number_cell(cell, field, column_map[field], table_locale), "a number"
        )

    prompt, output, attempts = (
        _parse_text(cells.get("prompt")),
        _parse_output(cells.get("output")),
        parse_number_field("attempts"),
    )
    if attempts is None and (retries := parse_number_field("retries")) is not None:
        attempts = retries + 1
    if attempts is None and prompt is None:
        raise MalformedRecordError("the row has neither a prompt nor an attempt count")
    if attempts is not None and (attempts % 1 or not 1 <= attempts <= MAX_ATTEMPTS):
        raise MalformedRecordError(
            f"attempts must be an integer from 1 to {MAX_ATTEMPTS:,} "
            "(if the column counts retries, name it as `retries` under [columns])"
        )
    error = parse_label(cells.get("error"))
    error = None if error is None or error.lower() in FALSE_VALUES | SUCCESS_STATUSES else error
    message = None if error is None or error.lower() in TRUE_VALUES else error
    outcome = _infer_outcome(
        cells, column_map, has_error=error is not None, has_recovered=output is not None and (attempts or 0) > 1
    )
    tool, cost, score = parse_label(cells.get("tool")), parse_number_field("cost"), parse_number_field("score")
    return AgentRun(
        trace_id=parse_label(cells.get("trace_id")) or "",
        run_id=parse_label(cells.get("run_id")) or "",
        user_id=parse_label(cells.get("user")),
        source=source,
        agent=parse_label(cells.get("agent")) or UNNAMED_AGENT,
        started_at=parse_field("time", lambda cell: parse_timestamp_cell(cell, table_locale), "a date or time"),
        duration_s=parse_number_field("duration"),
        environment=parse_label(cells.get("environment")),
        model=parse_label(cells.get("model")),
        prompt=prompt,
        prompt_gap=None if prompt else "no_prompt",
        attempts=attempts and int(attempts),
        retries=[Retry("unknown", tool, message, step) for step in range(int(attempts or 1) - 1)],
        outcome=outcome,
        scores={} if score is None else {"score": score},
        error_message=message if outcome == "error" else None,
        output=output,
        cost_usd=cost,
        wasted_cost_usd=cost if outcome == "error" else None,
    )


def _infer_outcome(cells: Cells, column_map: Mapping[str, str], *, has_error: bool, has_recovered: bool) -> Outcome:
    """Infer the outcome. Without a status, an error in a row that has an output and a retry counts as recovered."""
    status = (parse_label(cells.get("status")) or "").lower()
    is_boolean_status = column_map.get("status") == "success"
    if status in SUCCESS_STATUSES or (is_boolean_status and status in TRUE_VALUES):
        return "success"
    if (
        status in FAILURE_STATUSES
        or (is_boolean_status and status in FALSE_VALUES)
        or (has_error and not has_recovered)
    ):
        return "error"
    return "success" if not status and ("error" in column_map or parse_label(cells.get("output"))) else "unknown"


def _parse_text(cell: Any) -> str | None:
    if cell is None or isinstance(cell, str):
        return (cell or "").strip() or None
    return msgspec.json.encode(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).decode()


def parse_label(cell: Any) -> str | None:
    """Return `cell` as NFC-normalized text, or None if it is empty or a null marker such as `n/a`."""
    text = _parse_text(cell)
    return None if text is None or text.lower() in NULL_MARKERS else normalize("NFC", text)


def _parse_output(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    if cell.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            return parse_json(cell)
    return parse_label(cell) and cell.strip()


def parse_timestamp_cell(cell: Any, table_locale: TableLocale) -> datetime:
    """Parse `cell` as a UTC datetime. `table_locale` resolves the order of day and month."""
    try:
        return parse_datetime(cell)
    except AmbiguousValueError:
        return parse_datetime(cell, day_first=table_locale.get_day_first())


def parse_number_cell(cell: Any, field: str, column: str, table_locale: TableLocale) -> float:
    """Parse `cell`, the value of `field` in `column`, with its unit or label. `table_locale` resolves separators."""
    divisor: float = 1
    if field == "duration" and re.search(r"(ms|millis|milliseconds)$", column):
        divisor = 1000
    if isinstance(cell, str):
        text = re.sub(r"us\$|usd|\$", "", normalize("NFKC", cell).lower()).strip()
        if field == "score" and text in SCORE_BY_LABEL:
            return SCORE_BY_LABEL[text]
        if field == "duration" and (clock_match := re.fullmatch(r"(\d+):(\d\d):(\d\d([.,]\d+)?)", text)):
            return int(clock_match[1]) * 3600 + int(clock_match[2]) * 60 + float(clock_match[3].replace(",", "."))
        if field in ("duration", "score") and (unit_match := re.search(r"(ms|sec|s|min|%)$", text)):
            text, divisor = text[: unit_match.start()], DIVISOR_BY_UNIT[unit_match[0]]
        cell = parse_number(text, lambda: table_locale.get_decimal_separator(field))
    if not math.isfinite(cell):
        raise ValueError
    return float(cell) / divisor

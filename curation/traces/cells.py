"""Parsers for timestamps, numbers and column names in tables and exports, in any common locale format."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from unicodedata import normalize

lazy from dateutil import parser

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
UTC_OFFSET_HOURS = {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
UTC_OFFSET_HOURS |= {"UTC": 0, "GMT": 0, "Z": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}

_NUMERIC_TIMESTAMP = re.compile(r"\d+([.,]\d+)?|\d[.,]\d{8,}[eE]\+?\d+")  # a spreadsheet's 1.77E+09 is too imprecise
_YEAR_LAST_DATE = re.compile(r"(?<![\d:./-])(\d\d?)([/.-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")
_AMBIGUOUS_NUMBER = re.compile(r"(?<![\d.,])[1-9]\d{0,2}[.,]\d{3}(?![\d.,eE])")


class InvalidValueError(ValueError):
    """A field's value cannot be parsed. The message is shown to the user, so it must not quote trace text."""


class AmbiguousValueError(InvalidValueError):
    """A date or number has two valid interpretations. The message quotes only its digits."""


def parse_datetime(value: object, *, day_first: bool | None = None) -> datetime:
    """Parse `value` as a UTC datetime. A value without a time zone is assumed to be in UTC.

    Args:
        value: A date, datetime, Unix time, spreadsheet serial date or date string.
        day_first: Whether an ambiguous date such as 01/02/2026 starts with the day. None if unknown.

    Raises:
        AmbiguousValueError: If the day and month order is ambiguous and `day_first` is None.
        ValueError: If `value` is not a timestamp.
    """
    try:
        timestamp = _parse_timestamp(value, day_first)
        return timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
    except OverflowError:
        raise InvalidValueError("the timestamp is invalid: the value is out of range.") from None


def is_day_first(text: str) -> bool | None:
    """Return whether the date in `text` starts with the day, as 13/01/2026 does, or None if it is undetermined."""
    if not (date_match := _YEAR_LAST_DATE.search(text)):
        return None
    return True if int(date_match[1]) > 12 else False if int(date_match[3]) > 12 else None


def _parse_timestamp(value: object, day_first: bool | None) -> datetime:
    if isinstance(value, date):
        return value if isinstance(value, datetime) else datetime.combine(value, time())
    if isinstance(value, int | float) and not isinstance(value, bool):
        return _parse_numeric_timestamp(value)
    if not isinstance(value, str):
        raise InvalidValueError(
            f"the timestamp is invalid: expected ISO 8601 or Unix time, got {type(value).__name__}."
        )
    text = normalize("NFKC", value).strip()
    if _NUMERIC_TIMESTAMP.fullmatch(text):
        return _parse_numeric_timestamp(int(text) if text.isdigit() else float(text.replace(",", ".")))
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return _parse_date_string(text, day_first)


def _parse_numeric_timestamp(number: float) -> datetime:
    """Parse a spreadsheet serial date, YYYYMMDD[HHMMSS], or Unix time in s, ms, us or ns.

    The unit is inferred from the magnitude of `number`. The ranges do not overlap for timestamps after 1973.
    """
    if 25_000 < number < 100_000:
        return SPREADSHEET_EPOCH + timedelta(milliseconds=round(number * 86_400_000))
    if 1970 <= number // 10**4 < 2100 or 1970 <= number // 10**10 < 2100:
        digits = str(int(number))
        return datetime.fromisoformat(f"{digits[:8]}T{digits[8:] or '00'}")
    for units_per_second in (1, 10**3, 10**6, 10**9):
        if 10**8 <= number / units_per_second < 10**11:
            microseconds = (int(number) if number % 1 == 0 else number) * 10**6 // units_per_second
            return EPOCH + timedelta(microseconds=microseconds)
    raise InvalidValueError("the timestamp is invalid: the number is not a Unix time, a spreadsheet date or YYYYMMDD.")


def _parse_date_string(text: str, day_first: bool | None) -> datetime:
    if len(text) > 100 or re.search(r"\d[eE]\+\d", text):
        raise InvalidValueError("the timestamp is invalid: the text is over 100 characters or in scientific notation.")
    if date_match := _YEAR_LAST_DATE.search(text):
        inferred_day_first = True if date_match[2] == "." else is_day_first(text)
        if inferred_day_first is None and day_first is None and int(date_match[1]) != int(date_match[3]):
            raise AmbiguousValueError(
                f"the date {date_match[0]} could be day first or month first, "
                "and its column does not determine the order. "
                "Write the dates as YYYY-MM-DD."
            )
        day, month = (
            (date_match[1], date_match[3])
            if (day_first if inferred_day_first is None else inferred_day_first)
            else (date_match[3], date_match[1])
        )
        text = text.replace(date_match[0], f"{date_match[4].rjust(4, '_').replace('__', '20')}-{month:0>2}-{day:0>2}")
    text = re.sub(r"(GMT|UTC)(?=[+-])|\(.*\)$", "", text)  # dateutil would parse GMT+1 with the POSIX sign, as UTC-1.
    text = re.sub(r"(\d{4})年(\d+)月(\d+)日", r"\1-\2-\3 ", text)
    text = re.sub(r"(?<=/\d{4}):(?=\d\d:)", " ", text)  # the Common Log Format
    text = re.sub(r"(?:(?<=[+-]\d\d:\d\d)|(?<=Z))\[[\w/+-]+\]$", "", text)  # the zone name of RFC 9557
    try:
        timestamp, with_other_default = (
            parser.parse(text, default=datetime(n, n, n), tzinfos=_get_utc_offset) for n in (1, 3)
        )
    except ValueError, KeyError:
        raise InvalidValueError("the timestamp is invalid: unknown date format or time zone.") from None
    if timestamp != with_other_default:  # the year, month or day was filled in from `default`
        raise InvalidValueError("the timestamp is invalid: the year, month or day is missing.")
    return timestamp


def _get_utc_offset(name: str | None, offset: int | None) -> int:
    return UTC_OFFSET_HOURS[name or "UTC"] * 3600 if offset is None else offset


def normalize_column_name(column: str) -> str:
    """Normalize the name `column`, so that `Trace ID`, `trace_id` and `traceId` compare equal."""
    return re.sub(r"[\W_]+", "", normalize("NFKC", column).casefold())


normalize_key = lru_cache(2_000)(normalize_column_name)
"""A cached `normalize_column_name`, for the keys that every record repeats."""


def detect_decimal_separator(text: str) -> str | None:
    """Return the decimal separator that the number `text` implies, or None if it implies none, as for 12 or 1,234."""
    separators = re.findall(r"[.,]", text)
    if not separators or _AMBIGUOUS_NUMBER.search(text):
        return None
    return str(separators[-1]) if separators.count(separators[-1]) == 1 else "," if separators[-1] == "." else "."


def parse_number(text: str, get_column_separator: Callable[[], str | None]) -> float:
    """Parse `text` as a number with either a decimal point or a decimal comma.

    Args:
        text: The cell's text.
        get_column_separator: Returns the column's decimal separator, or None. Called only if `text` is ambiguous.

    Raises:
        AmbiguousValueError: If a comma could be either the decimal or the thousands separator.
        ValueError: If `text` is not a number.
    """
    text = re.sub(r"[\s'\u2019]", "", text).replace("\u2212", "-")
    separator = detect_decimal_separator(text)
    if ambiguous_match := _AMBIGUOUS_NUMBER.search(text):
        separator = get_column_separator()
        if separator is None and "," in text:
            raise AmbiguousValueError(
                f"the comma in {ambiguous_match[0]} could be a decimal or thousands separator, "
                "and no other number determines which. "
                "Write the numbers with a decimal point, and without a thousands separator."
            )
    return float(text.replace(".", "").replace(",", ".") if separator == "," else text.replace(",", ""))

"""The UTC time window that a command operates on."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from curation.errors import CurationError

TimeBound = str | date | datetime
DURATION_UNITS = {"h": "hours", "d": "days", "w": "weeks"}


@dataclass(frozen=True)
class Window:
    """The half-open interval [`since`, `until`). A bound of None is unbounded."""

    since: datetime | None = None
    until: datetime | None = None

    @classmethod
    def parse(cls, since: TimeBound, until: TimeBound | None, *, now: datetime) -> Window:
        """Parse the bounds of a window.

        Args:
            since: A date, a datetime, `all`, or a duration such as `30d`, which is subtracted from `until`.
            until: A date (inclusive), a datetime, or a duration before `now`. None means `now`, or unbounded with
                `all`.
            now: The current time.

        Raises:
            CurationError: If a bound is invalid or the window is empty.
        """
        now, is_all_time = to_utc(now), str(since).strip().lower() == "all"
        end = _parse_bound(until, "until", now, end_of_day=True) if until else None if is_all_time else now
        start = None if is_all_time else _parse_bound(since, "since", end or now)
        window = cls(start, end)
        if start and end and start >= end:
            raise CurationError(f"The window {window} is empty. Set `since` to a time before `until`.")
        return window

    def contains(self, timestamp: datetime | None) -> bool:
        """Return whether `timestamp` is in the window. None is only in a window with no bounds."""
        if timestamp is None:
            return self.since is None and self.until is None
        return (self.since is None or timestamp >= self.since) and (self.until is None or timestamp < self.until)

    def __str__(self) -> str:
        since = f"{self.since:%Y-%m-%d %H:%M}" if self.since else "the beginning"
        until = f"{self.until:%Y-%m-%d %H:%M}" if self.until else "now"
        return f"from {since} to {until} (UTC)"


def to_utc(timestamp: datetime) -> datetime:
    """Convert `timestamp` to UTC. A naive datetime is assumed to be in UTC."""
    return timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)


def _parse_bound(value: TimeBound, name: str, reference_time: datetime, *, end_of_day: bool = False) -> datetime:
    text = value.strip() if isinstance(value, str) else value.isoformat()
    try:
        if duration_match := re.fullmatch(r"(\d+) ?([hdw])", text.lower()):
            return reference_time - timedelta(**{DURATION_UNITS[duration_match[2]]: int(duration_match[1])})
        is_date = len(text) <= len("2026-08-16")
        return to_utc(datetime.fromisoformat(text)) + timedelta(days=end_of_day and is_date)
    except ValueError, OverflowError:
        examples = "30d, 12h, 2026-08-16, 2026-08-16T09:00" + (" or all" if name == "since" else "")
        raise CurationError(f"Cannot parse {name} = {text!r}. Use a value such as {examples}.") from None

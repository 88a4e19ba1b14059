"""`RunStore`: redacted runs in one Parquet file per UTC day, on local disk or S3."""

import hashlib
import io
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

import msgspec
import polars as pl
from msgspec import Struct

from curation._internal.storage import LocalStorage, open_storage
from curation._internal.workspace import ensure_workspace_directory, write_atomically
from curation.errors import CurationError
from curation.store.table import RunTable, read_summary_rows
from curation.traces.ratings import Verdict
from curation.traces.window import Window

FORMAT_VERSION = 1
STATE_KEY = "store.json"
SCORES_PREFIX = "monitor/scores"
SUSPECT_FLAG = "suspect_content"  # triage suspects the trace, so ingestion keeps its content
ROWS_PER_GROUP = 2000
FEEDBACK_FLAGS: dict[Verdict, str] = {"correct": "high_score", "incorrect": "low_score"}
_DAY_KEY_PATTERN = re.compile(r"runs/(\d{4}-\d\d-\d\d)\.parquet")


class DayState(Struct):
    """The ingestion state of one day. It is written after the runs, so it never refers to runs that are not stored."""

    read_at: datetime
    runs: int
    fingerprint: str = ""
    """Hash of the names and fingerprints of the day's source files. Services do not contribute to it."""
    complete: bool = False


class StoreState(Struct):
    """The contents of `store.json`."""

    format: int = FORMAT_VERSION
    days: dict[str, dict[date, DayState]] = {}
    """Day states, keyed by the sorted, newline-joined source names."""
    flagged: dict[str, dict[str, date]] = {}
    """For each signal and each of `FEEDBACK_FLAGS`, the IDs and days of the traces that were flagged with it."""

    def get_feedback(self) -> dict[str, Verdict | None]:
        """Return the verdicts saved from feedback files, by trace ID."""
        return {id: verdict for verdict, flag in FEEDBACK_FLAGS.items() for id in self.flagged.get(flag, ())}


def build_day_window(first_day: date, last_day: date) -> Window:
    """Return the window from `first_day` through `last_day`. A `first_day` of `date.min` means no lower bound."""
    return Window(
        datetime.combine(first_day, time(), UTC) if first_day > date.min else None,
        datetime.combine(last_day + timedelta(days=1), time(), UTC),
    )


class RunStore:
    """The run store at `location`, a local directory or an S3 prefix."""

    def __init__(self, location: str) -> None:
        self.storage = open_storage(location, is_private=True)

    def __str__(self) -> str:
        return self.storage.locate()

    def exists(self) -> bool:
        """Return whether the store has a state file."""
        return self.storage.read(STATE_KEY) is not None

    def read_state(self) -> StoreState:
        """Return the store's state. Raise CurationError if the state file is corrupt or in a newer format."""
        return self._decode_state(self.storage.read(STATE_KEY))

    def update_state(self, mutate_state: Callable[[StoreState], object]) -> None:
        """Atomically apply `mutate_state` to the state. It is called again after a concurrent write."""

        def apply_mutation(content: bytes | None) -> bytes:
            mutate_state(state := self._decode_state(content))
            return msgspec.json.encode(state)

        self.storage.update(STATE_KEY, apply_mutation)

    def flag_traces(self, signal: str, traces: dict[str, date]) -> None:
        """Flag `traces` (trace ID to day) with `signal`, which makes them candidates for the next set version."""
        self.update_state(lambda state: state.flagged.setdefault(signal, {}).update(traces))

    def save_feedback(self, feedback: Mapping[str, Verdict | None], rows: pl.DataFrame) -> None:
        """Save the verdicts in `feedback` (by trace ID) of the stored runs `rows`, replacing their earlier verdicts."""
        saved_feedback = self.read_state().get_feedback() if feedback else {}
        changed_ids = [id for id, verdict in feedback.items() if saved_feedback.get(id) != verdict]
        changed_rows = rows.filter(pl.col("trace_id").is_in(changed_ids))
        days = dict(changed_rows.select("trace_id", pl.col("started_at").dt.date()).drop_nulls().iter_rows())

        def replace_flags(state: StoreState) -> None:
            for verdict, flag in FEEDBACK_FLAGS.items():
                unchanged_flags = {id: day for id, day in state.flagged.get(flag, {}).items() if id not in days}
                state.flagged[flag] = unchanged_flags | {id: day for id, day in days.items() if feedback[id] == verdict}

        if days:
            self.update_state(replace_flags)

    def list_days(self) -> dict[date, str]:
        """Return the version stamp of the Parquet file of each stored day."""
        files = (
            (_DAY_KEY_PATTERN.fullmatch(key), version_stamp) for key, version_stamp in self.storage.list("runs").items()
        )
        return {date.fromisoformat(match[1]): version_stamp for match, version_stamp in files if match}

    def load_table(self, window: Window, *, with_features: bool = True) -> RunTable:
        """Return the runs of every day that overlaps `window`. See `read_summary_rows` for `with_features`.

        Raises:
            CurationError: If no stored day overlaps `window`, or a file is corrupt.
        """
        self.read_state()
        days = self.list_days()
        first_day, last_day = (window.since or datetime.min).date(), (window.until or datetime.max).date()
        if not (selected_days := [day for day in days if first_day <= day <= last_day]):
            coverage = f"It covers {min(days)} to {max(days)}" if days else "It is empty"
            raise CurationError(f"The store {self} has no runs {window}. {coverage}; run `curation ingest`.")
        part_paths, frames = [self._get_local_path(day, days[day]) for day in selected_days], []
        for index, day in enumerate(selected_days):
            with self._translate_read_errors(day):
                frames.append(read_summary_rows(part_paths[index], index, with_features=with_features))
        return RunTable(part_paths, pl.concat(frames))

    def rewrite_day(self, day: date, transform: Callable[[pl.DataFrame | None], pl.DataFrame]) -> None:
        """Atomically replace the rows of `day` with the result of `transform`.

        `transform` receives the current rows, or None if the day has no file. Unchanged rows are not rewritten.
        """

        def apply_transform(content: bytes | None) -> bytes | None:
            with self._translate_read_errors(day):
                old_rows = None if content is None else pl.read_parquet(content)
            rows = transform(old_rows).sort("started_at", "trace_id", "run_id")
            if old_rows is not None and rows.equals(old_rows):
                return None
            rows.write_parquet(
                buffer := io.BytesIO(), row_group_size=ROWS_PER_GROUP, metadata={"format": str(FORMAT_VERSION)}
            )
            return buffer.getvalue()

        self.storage.update(_get_day_key(day), apply_transform)

    def delete_days_before(self, first_day: date) -> Collection[date]:
        """Delete the runs and state of the days before `first_day`, and return those days."""

        def prune_state(state: StoreState) -> None:
            state.days = {
                source: {d: s for d, s in days.items() if d >= first_day} for source, days in state.days.items()
            }
            state.flagged = {s: {id: d for id, d in ids.items() if d >= first_day} for s, ids in state.flagged.items()}

        if expired_days := [day for day in self.list_days() if day < first_day]:
            self.update_state(prune_state)
        for day in expired_days:
            self.storage.delete(_get_day_key(day))
            self._clear_cache(day)
        return expired_days

    @contextmanager
    def _translate_read_errors(self, day: date) -> Iterator[None]:
        try:
            yield
        except pl.exceptions.PolarsError:
            raise CurationError(
                f"{self.storage.locate(_get_day_key(day))} is corrupt. Delete it, and run `curation ingest "
                f"--since {day}`."
            ) from None

    def _get_local_path(self, day: date, version_stamp: str) -> Path:
        """Return a local path for the file of `day`. An S3 object is downloaded to the cache."""
        if isinstance(self.storage, LocalStorage):
            return self.storage.root / _get_day_key(day)
        if not (path := self._get_cache_directory() / f"{day}-{version_stamp}.parquet").exists():
            self._clear_cache(day)
            write_atomically(path, self.storage.read(_get_day_key(day)) or b"")
        return path

    def _get_cache_directory(self) -> Path:
        return ensure_workspace_directory(f"store-cache/{hashlib.sha256(str(self).encode()).hexdigest()[:16]}")

    def _clear_cache(self, day: date) -> None:
        for path in () if isinstance(self.storage, LocalStorage) else self._get_cache_directory().glob(f"{day}-*"):
            path.unlink(missing_ok=True)

    def _decode_state(self, content: bytes | None) -> StoreState:
        try:
            if content and msgspec.json.decode(content, type=dict[str, object]).get("format") != FORMAT_VERSION:
                raise CurationError(f"The store {self} is in a newer format than {FORMAT_VERSION}. Upgrade curation.")
            return msgspec.json.decode(content or b"{}", type=StoreState)
        except ValueError:
            raise CurationError(
                f"{self.storage.locate(STATE_KEY)} is corrupt. Delete it; stored runs are not affected."
            ) from None


def _get_day_key(day: date) -> str:
    return f"runs/{day}.parquet"

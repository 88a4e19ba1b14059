"""Terminal output. Results go to stdout and diagnostics to stderr. Text is never parsed as Rich markup."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich import box, progress, table
from rich.console import Console
from rich.text import Text

from curation._internal.progress import Progress
from curation._internal.tables import MAX_CELL_CHARS, Table
from curation._internal.text import format_single_line, sanitize_text

NON_TTY_WIDTH = 120

_stderr_console = Console(stderr=True)


def _create_stdout_console() -> Console:
    return Console(width=None if sys.stdout.isatty() else NON_TTY_WIDTH)


def print_stdout(text: str = "", style: str = "") -> None:
    """Print `text`, sanitized, to stdout in the Rich `style`."""
    _create_stdout_console().print(Text(sanitize_text(text), style), soft_wrap=True)


def print_stderr(text: str, style: str = "") -> None:
    """Print `text`, sanitized, to stderr in the Rich `style`."""
    _stderr_console.print(Text(sanitize_text(text), style), soft_wrap=True)


def format_relative_path(path: Path | None) -> str:
    """Return `path` as a string, relative to the working directory if it is inside it."""
    return str(path.relative_to(Path.cwd()) if path and path.is_relative_to(Path.cwd()) else path)


def print_json(value: Any) -> None:
    """Print `value` to stdout as one line of JSON."""
    print(json.dumps(value))


def print_table(content: Table, max_rows: int | None = None) -> None:
    """Print the table `content` to stdout, limited to `max_rows` rows (all if None)."""
    rich_table = table.Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column_index, name in enumerate(content.columns):
        rich_table.add_column(
            Text(name), justify="right" if content.is_numeric(column_index) else "left", overflow="fold"
        )
    for row in content.format_cells(max_rows):
        rich_table.add_row(*(Text(format_single_line(cell, MAX_CELL_CHARS)) for cell in row))
    print_stdout(f"\n{content.title}", "bold")
    _create_stdout_console().print(rich_table)


class StderrLogHandler(logging.Handler):
    """Logging handler that prints to stderr."""

    def emit(self, record: logging.LogRecord) -> None:
        """Print the message of `record`, in yellow for WARNING and above."""
        print_stderr(record.getMessage(), "yellow" if record.levelno >= logging.WARNING else "dim")


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Yield a progress callback that renders one bar per task on stderr, if stderr is a terminal."""
    columns = progress.TextColumn("{task.description}"), progress.BarColumn(), progress.TaskProgressColumn()
    bars = progress.Progress(
        *columns,
        progress.TimeElapsedColumn(),
        console=_stderr_console,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        disable=not _stderr_console.is_terminal,
    )
    task_ids: dict[str, progress.TaskID] = {}

    def update_bar(task: str, completed_count: int, total: int) -> None:
        if task not in task_ids:
            task_ids[task] = bars.add_task(task)
        bars.update(task_ids[task], completed=completed_count, total=total)

    with bars:
        yield update_bar

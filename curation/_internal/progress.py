"""Progress callback for long-running operations. The CLI renders progress bars; the API default is a no-op."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with the task description, the completed count and the total count."""


def ignore_progress(_task: str, _completed: int, _total: int) -> None:
    """Discard a progress update."""

"""Cache simulated answers in memory and on disk, with one computation in flight per key."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress

from curation._internal.workspace import WORKSPACE, ensure_workspace_directory, write_atomically
from curation.sets.cases import RecordedCall

CACHE_DIRECTORY = "simulated"


class AnswerCache:
    """Safe across threads and event loops, because each trial of a synchronous task runs in its own."""

    def __init__(self) -> None:
        self._directory = WORKSPACE.absolute() / CACHE_DIRECTORY  # a task may change the working directory
        self._answers: dict[str, RecordedCall | None] = {}
        self._in_flight: dict[str, Future[Exception | None]] = {}
        self._lock = threading.Lock()

    async def get_or_compute(
        self, key: str, compute_answer: Callable[[], Awaitable[RecordedCall | None]]
    ) -> RecordedCall | None:
        """Return the answer for `key`, and call `compute_answer` if none is cached or in flight.

        None is cached only in memory, so that a later evaluation tries again. An exception is raised in each
        caller that waited for it, and is not cached.
        """
        while True:
            with self._lock:
                if key in self._answers:
                    return self._answers[key]
                if (completion := self._in_flight.get(key)) is None:
                    completion = self._in_flight[key] = Future()
                    completion.set_running_or_notify_cancel()  # so that canceling one waiter does not cancel it
                    break
            if error := await asyncio.wrap_future(completion):
                raise error
        try:
            if (answer := self.read_answer(key)) is None and (answer := await compute_answer()):
                self._write_answer(key, answer)
            self._answers[key] = answer
        except BaseException as raised_error:
            # After a cancellation, one of the waiters computes the answer.
            self._complete_future(key, raised_error if isinstance(raised_error, Exception) else None)
            raise
        self._complete_future(key, None)
        return answer

    def read_answer(self, key: str) -> RecordedCall | None:
        """Return the answer for `key` on disk, or None if it is missing or corrupt."""
        try:
            return RecordedCall.model_validate_json((self._directory / f"{key}.json").read_bytes())
        except OSError, ValueError:
            return None

    def _write_answer(self, key: str, answer: RecordedCall) -> None:
        with suppress(OSError, ValueError):  # the answer still holds for this evaluation
            ensure_workspace_directory(CACHE_DIRECTORY)
            write_atomically(self._directory / f"{key}.json", answer.model_dump_json(exclude_defaults=True).encode())

    def _complete_future(self, key: str, error: Exception | None) -> None:
        with self._lock:
            completion = self._in_flight.pop(key)
        completion.set_result(error)

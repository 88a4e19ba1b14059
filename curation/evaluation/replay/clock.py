"""Give the application code of each trial the date and time of its case.

time-machine patches the clock functions in C, so the `datetime` classes stay the same objects. It asks one global
traveller for the time. The traveller that is installed here answers by context and by caller, and is removed when the
last trial ends.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

lazy import time_machine

from curation.evaluation.replay.clock_callers import is_application_call


@dataclass
class TrialClock:
    """The difference between a trial's time and the system's. None if the trial has ended."""

    offset_ns: int | None


_current_clock: ContextVar[TrialClock | None] = ContextVar("curation_clock", default=None)


class _ContextTraveller:
    """Implements what time-machine calls on the last entry of its `traveller_stack`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._trial_count = 0
        self._travel: time_machine.travel | None = None

    def time_ns(self) -> int:
        clock = _current_clock.get()
        if clock and (offset_ns := clock.offset_ns) is not None and is_application_call(sys._getframe().f_back):
            return _read_system_time_ns() + offset_ns
        for traveller in time_machine.traveller_stack[-2:-1]:  # the caller of the evaluation is travelling
            if traveller is not self:  # type: ignore[comparison-overlap]
                return traveller.time_ns()
        return _read_system_time_ns()

    def _stop(self) -> None:
        """There is no time zone to restore."""

    @contextmanager
    def install(self) -> Iterator[None]:
        stack: list[Any] = time_machine.traveller_stack
        with self._lock:
            if not self._trial_count:
                self._travel = time_machine.travel(time.time())
                stack[stack.index(self._travel.start())] = self
            self._trial_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._trial_count -= 1
                if not self._trial_count and self._travel:
                    # `stop` removes the last entry, which is not this one if a trial left its own travel running.
                    stack[:] = sorted(stack, key=lambda traveller: traveller is self)
                    self._travel.stop()


_traveller = _ContextTraveller()


@contextmanager
def start_clock(start_time: datetime | None) -> Iterator[TrialClock | None]:
    """Yield a clock that ticks from `start_time` until the block ends. A naive `start_time` is in UTC.

    Yields None if `start_time` is None, or if freezegun is active, because time-machine cannot run under it.
    """
    if start_time is None or sys.modules["datetime"].datetime.__name__ == "FakeDatetime":
        yield None
        return
    timestamp = start_time.replace(tzinfo=start_time.tzinfo or UTC).timestamp()
    with _traveller.install():
        clock = TrialClock(round(timestamp * 1e6) * 1000 - _read_system_time_ns())
        try:
            yield clock
        finally:
            clock.offset_ns = None  # a thread can outlive its trial


@contextmanager
def use_clock(clock: TrialClock | None) -> Iterator[None]:
    """Make application code read `clock` within the block, or the system clock if it is None."""
    token = _current_clock.set(clock)
    try:
        yield
    finally:
        _current_clock.reset(token)


def bind_clock(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` to use the current clock in a thread that does not inherit the context."""
    clock = _current_clock.get()

    def run_with_clock(*args: Any, **kwargs: Any) -> Any:
        with use_clock(clock):
            return function(*args, **kwargs)

    return run_with_clock


def _read_system_time_ns() -> int:
    try:
        return time_machine.escape_hatch.time.time_ns()
    except ValueError:  # another thread has just removed the patches
        return time.time_ns()

"""Limit garbage collection while many long-lived objects are created, because it scans them repeatedly."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

HIGH_THRESHOLD = 100_000

_lock = threading.Lock()


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable the garbage collector within the context. Only the caller that disabled it enables it again."""
    with _lock:
        was_enabled = gc.isenabled()
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            with _lock:
                gc.enable()


@contextmanager
def reduce_garbage_collection() -> Iterator[None]:
    """Collect garbage at `HIGH_THRESHOLD` within the context. A threshold that other code sets meanwhile is kept."""
    threshold = gc.get_threshold()[0]
    if should_change := 0 < threshold < HIGH_THRESHOLD:  # 0 means that collection is off
        gc.set_threshold(HIGH_THRESHOLD)
    try:
        yield
    finally:
        if should_change and gc.get_threshold()[0] == HIGH_THRESHOLD:
            gc.set_threshold(threshold)

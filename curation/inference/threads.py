"""Run CPU inference on one single-threaded worker per core."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
lazy import torch


def map_batches[Batch, Result](function: Callable[[Batch], Result], batches: Iterable[Batch]) -> Iterator[Result]:
    """Yield `function` of each of `batches`, in order.

    This is faster than torch's own threads, which busy-wait for each other whenever another process uses a core.
    """
    # Freeing a block of this size raises glibc's mmap threshold, which avoids page faults in every layer.
    np.empty(30 * 2**20, np.uint8)
    thread_count = torch.get_num_threads()
    pool = ThreadPoolExecutor(thread_count, initializer=torch.set_num_threads, initargs=(1,))
    try:
        yield from pool.map(function, batches)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(thread_count)

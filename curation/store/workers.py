"""Divide the input into jobs, and provide the processes that run them."""

import gc
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from importlib import import_module
from multiprocessing import current_process

lazy from loky import ProcessPoolExecutor, cpu_count

from curation.traces.run import AgentRun
from curation.traces.scan import PartitionRange, ReadStatistics, read_items
from curation.traces.sources.partition import Partition, ServicePartition

JOB_BYTES = 64 * 2**20
MIN_MESSAGE_LOG_JOB_BYTES = 2**20
FILE_OVERHEAD_BYTES = 8192  # the cost of opening a file, as an equivalent number of bytes read
MAX_WORKERS = 8
WORKER_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",  # pyarrow imports numpy, whose threads spin at start-up
    # Otherwise glibc returns each large line's memory to the OS and page-faults it in again for the next line.
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(256 * 2**20),
}


def partition_jobs(partitions: list[Partition]) -> Iterator[list[PartitionRange]]:
    """Split `partitions` into jobs of decreasing size, and yield each job's ranges.

    Each job redacts a separate sample, so the first jobs are large. Later ones are smaller, so that the workers finish
    at about the same time.
    """
    remaining_bytes = sum(partition.estimated_bytes + FILE_OVERHEAD_BYTES for partition in partitions)
    min_job_bytes = range_bytes = JOB_BYTES // 2
    if MIN_MESSAGE_LOG_JOB_BYTES < (quarter_bytes := remaining_bytes // 4) < min_job_bytes and _is_message_log(
        max(partitions, key=lambda partition: partition.estimated_bytes)
    ):
        min_job_bytes, range_bytes = quarter_bytes, quarter_bytes // 8
    max_job_bytes = max(2 * JOB_BYTES, remaining_bytes // (2 * MAX_WORKERS))
    job: list[PartitionRange] = []
    job_bytes = 0
    for index, partition in enumerate(partitions):
        ranges = partition.split_ranges(range_bytes)
        for start, stop in ranges:
            if job and job[-1].index == index:
                start = job.pop().start
            job.append(PartitionRange(index, partition, start, stop))
            job_bytes += (partition.estimated_bytes + FILE_OVERHEAD_BYTES) // len(ranges)
            if job_bytes >= max(min_job_bytes, min(remaining_bytes // 4, max_job_bytes)):
                yield job
                job, job_bytes, remaining_bytes = [], 0, remaining_bytes - job_bytes
    if job:
        yield job


def _is_message_log(partition: Partition) -> bool:
    """Return whether `partition` is JSON Lines of whole runs, which take up to 50 times as long per byte as spans."""
    if len(partition.split_ranges(MIN_MESSAGE_LOG_JOB_BYTES)) < 2:
        return False
    first_records = read_items(PartitionRange(0, partition, stop=2**16), ReadStatistics())
    return any(type(items[0]) is AgentRun for _, _, items in first_records)


class _InlineExecutor(Executor):
    """Runs a job when it is submitted. Unlike another thread, the calling one can be interrupted with Ctrl-C."""

    def submit[**P, Result](
        self, function: Callable[P, Result], /, *args: P.args, **kwargs: P.kwargs
    ) -> Future[Result]:
        future = Future[Result]()
        future.set_result(function(*args, **kwargs))
        return future


def count_parallel_jobs(job_count: int, partitions: Iterable[Partition]) -> int:
    """Return `job_count`, or 1 for a service: only this process has its credentials and user-defined fetch function."""
    return 1 if any(isinstance(partition, ServicePartition) for partition in partitions) else job_count


@contextmanager
def open_worker_pool(job_count: int, job_module: str) -> Iterator[Executor]:
    """Provide a process pool for `job_count` jobs, or run them inline if there is one or this is a daemon.

    The workers start at once, and import `job_module` while the caller prepares the jobs.
    """
    if job_count <= 1 or current_process().daemon:  # a daemon, such as a Dask worker, cannot start processes
        yield _InlineExecutor()
        return
    # Unlike multiprocessing, loky neither forks a threaded process nor runs the user's script again.
    pool = ProcessPoolExecutor(
        min(job_count, cpu_count(), MAX_WORKERS),
        timeout=10,
        initializer=_initialize_worker,
        initargs=(job_module, os.getpid()),
        env=WORKER_ENVIRONMENT,
    )
    try:
        pool.submit(int)  # the first job starts the workers
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


def _initialize_worker(job_module: str, parent_pid: int) -> None:
    """Import `job_module`, tune garbage collection, and exit when the parent process exits."""
    import_module(job_module)
    gc.freeze()
    gc.set_threshold(50_000)  # spans have no reference cycles
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(0.5)
    os._exit(1)

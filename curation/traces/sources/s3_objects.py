"""Read S3 objects into memory, with prefetching and range requests. Nothing is written to disk."""

import io
import threading
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

import msgspec
from botocore.exceptions import IncompleteReadError, ReadTimeoutError, ResponseStreamingError
from isal import igzip, isal_zlib
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from curation._internal.aws import get_aws_client, get_aws_error_code, translate_aws_errors
from curation._internal.json_repair import decode_with_repair
from curation.errors import CurationError
from curation.traces.sources.files import TraceFile

MAX_PREFETCH_OBJECT_BYTES = 2 * 2**20
RANGE_BYTES = 8 * 2**20
PREFETCH_COUNT = 16
DOWNLOAD_THREAD_COUNT = 8
MAX_BODY_BYTES = 64 * 2**20  # Bedrock accepts requests of up to 25 MB.
MAX_BUFFERED_RECORD_BYTES = 2**20


class S3ObjectRef(NamedTuple):
    """Identifies one version of an S3 object. `size` is in bytes."""

    url: str
    size: int
    etag: str


_executor = ThreadPoolExecutor(DOWNLOAD_THREAD_COUNT, "s3")
_download_cache: OrderedDict[S3ObjectRef, Future[bytes]] = OrderedDict()
_download_cache_lock = threading.Lock()


@dataclass(frozen=True)
class S3Object(TraceFile):
    """An S3 object as a `Partition`. Reading fails if the object no longer has the ETag `etag`."""

    etag: str
    prefetch_objects: tuple[S3ObjectRef, ...] = field(default=(), compare=False, repr=False)
    """The small objects to prefetch, because they are read after this one."""

    @property
    def fingerprint(self) -> str:
        """The file fingerprint followed by the ETag."""
        return super().fingerprint + self.etag

    def read_records(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[int, bytes]]:
        """Start prefetching, and yield the records in `[start, stop)` with external Bedrock bodies inlined."""
        for object_ref in (S3ObjectRef(self.name, self.stored_bytes, self.etag), *self.prefetch_objects):
            if object_ref.size <= MAX_PREFETCH_OBJECT_BYTES:
                _start_download(object_ref)
        return inline_bedrock_bodies(super().read_records(start, stop))

    def read_records_at(self, offsets: list[int]) -> Iterator[tuple[int, bytes]]:
        """Yield the records at the ascending `offsets` with external Bedrock bodies inlined."""
        return inline_bedrock_bodies(super().read_records_at(offsets))

    @contextmanager
    def _open_raw(self) -> Iterator[IO[bytes]]:
        object_ref = S3ObjectRef(self.name, self.stored_bytes, self.etag)
        if object_ref.size <= MAX_PREFETCH_OBJECT_BYTES:
            yield io.BufferedReader(io.BytesIO(_start_download(object_ref).result()))
        else:
            yield io.BufferedReader(_RangeReader(object_ref), RANGE_BYTES)


def clear_download_cache() -> None:
    """Clear the download cache, so that the next read retries any failed download."""
    with _download_cache_lock:
        _download_cache.clear()


def _start_download(object_ref: S3ObjectRef) -> Future[bytes]:
    with _download_cache_lock:
        if object_ref not in _download_cache:
            _download_cache[object_ref] = _executor.submit(_get_object, object_ref.url, IfMatch=object_ref.etag)
        _download_cache.move_to_end(object_ref)
        if len(_download_cache) > 2 * PREFETCH_COUNT:
            _download_cache.popitem(last=False)
        return _download_cache[object_ref]


class _RangeReader(io.RawIOBase):
    """A seekable stream that reads an object with HTTP range requests."""

    def __init__(self, object_ref: S3ObjectRef) -> None:
        self.object_ref, self.position = object_ref, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.object_ref.size)[whence]
        return self.position

    def readall(self) -> bytes:
        return self.read(max(self.object_ref.size - self.position, 0))

    def readinto(self, buffer: Any) -> int:
        stop = min(self.position + len(buffer), self.object_ref.size)
        if stop <= self.position:
            return 0
        data = _get_object(self.object_ref.url, IfMatch=self.object_ref.etag, Range=f"bytes={self.position}-{stop - 1}")
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)


def _get_object(url: str, **conditions: str) -> bytes:
    bucket, _, key = url.partition("://")[2].partition("/")
    with translate_aws_errors(url):
        return _get_object_with_retries(Bucket=bucket, Key=key, **conditions)


@retry(  # botocore retries failed requests, but not interrupted response bodies.
    retry=retry_if_exception_type((IncompleteReadError, ReadTimeoutError, ResponseStreamingError)),
    stop=stop_after_attempt(3),
    wait=wait_random_exponential(0.2),
    reraise=True,
)
def _get_object_with_retries(**request: str) -> bytes:
    data: bytes = get_aws_client("s3").get_object(**request)["Body"].read()
    return data


def inline_bedrock_bodies[Label](records: Iterable[tuple[Label, bytes]]) -> Iterator[tuple[Label, bytes]]:
    """Yield the `(label, record)` pairs of `records` in order, with external Bedrock bodies inlined.

    Bedrock stores large request and response bodies as separate S3 objects, which are downloaded concurrently.
    """
    pending_records: deque[tuple[Label, bytes, Future[bytes] | None]] = deque()
    download_count = buffered_bytes = 0

    def pop_oldest_record() -> tuple[Label, bytes]:
        nonlocal download_count, buffered_bytes
        label, record, inlined_future = pending_records.popleft()
        download_count, buffered_bytes = download_count - bool(inlined_future), buffered_bytes - len(record)
        return label, inlined_future.result() if inlined_future else record

    try:
        for label, record in records:
            inlined_future = _executor.submit(_inline_record_bodies, record) if b'BodyS3Path"' in record else None
            pending_records.append((label, record, inlined_future))
            download_count, buffered_bytes = download_count + bool(inlined_future), buffered_bytes + len(record)
            while pending_records and (
                not pending_records[0][2]
                or download_count >= DOWNLOAD_THREAD_COUNT
                or buffered_bytes > MAX_BUFFERED_RECORD_BYTES
            ):
                yield pop_oldest_record()
    except Exception:  # Yield the records that precede the error.
        while pending_records:
            yield pop_oldest_record()
        raise
    while pending_records:
        yield pop_oldest_record()


def _inline_record_bodies(record: bytes) -> bytes:
    try:
        logs = decode_with_repair(msgspec.json.decode, record)
    except ValueError, RecursionError:  # The scan reports malformed records.
        return record
    for log in logs if isinstance(logs, list) else [logs]:
        if isinstance(log, dict) and log.get("schemaType") == "ModelInvocationLog":
            for direction in ("input", "output"):
                if isinstance(payload := log.get(direction), dict) and not payload.get(f"{direction}BodyJson"):
                    payload[f"{direction}BodyJson"] = _fetch_body(str(payload.get(f"{direction}BodyS3Path")))
    return msgspec.json.encode(logs)


def _fetch_body(url: str) -> Any:
    """Download and decode the body at `url`. A missing or corrupt body is None, which marks its run as truncated."""
    if not url.startswith("s3://"):
        return None
    try:
        data = _get_object(url, Range=f"bytes=0-{MAX_BODY_BYTES}")
        if data.startswith(b"\x1f\x8b"):
            data = igzip.open(io.BytesIO(data)).read(MAX_BODY_BYTES)
        return decode_with_repair(msgspec.json.decode, data)
    except CurationError as error:
        if get_aws_error_code(error.__cause__) not in ("NoSuchKey", "InvalidRange"):
            raise
    except ValueError, RecursionError, EOFError, OSError, isal_zlib.error:  # type: ignore[misc]
        pass
    return None

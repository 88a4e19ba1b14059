"""Read trace records from local files, directories and glob patterns."""

import glob
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import IO

from curation.errors import CurationError
from curation.traces.cells import normalize_column_name
from curation.traces.decoders import columnar, delimited, json_text, protobuf, text_log
from curation.traces.decoders.compression import open_decompressed
from curation.traces.decoders.limits import MAX_RECORD_BYTES, CorruptStreamError, InputRejectedError
from curation.traces.formats.columns import DEFAULT_COLUMNS
from curation.traces.formats.detect import FORMATS
from curation.traces.sources.table import RecordIterator, TableReader

__all__ = ["CorruptStreamError", "TraceFile", "find_files"]

COMPRESSED_SUFFIXES = (".gz", ".zst", ".zstd", ".parquet")
ESTIMATED_COMPRESSION_RATIO = 15  # Typical for traces. Used only to balance jobs.
BUFFER_BYTES = 4 * 2**20  # `readline` is several times faster if the line fits in the buffer.
HEAD_BYTES = 2**14
KNOWN_COLUMNS = DEFAULT_COLUMNS | {normalize_column_name(key) for format in FORMATS for key in format.required_keys}


@dataclass(frozen=True)
class Container:
    """A file encoding: its decoder, and how its positions are displayed."""

    read_records: Callable[[IO[bytes]], RecordIterator]
    position_template: str
    """Format string for a position, appended to the file name in messages."""
    has_byte_offsets: bool = False


JSON_TEXT = Container(json_text.read_records, ":{}", has_byte_offsets=True)
TEXT_LOG = Container(text_log.read_records, ":{}", has_byte_offsets=True)


@dataclass(frozen=True)
class TraceFile:
    """A local file as a `Partition`. Subclasses for other storage override `_open_raw`."""

    name: str
    stored_bytes: int
    columns: Mapping[str, str] = field(default_factory=dict, hash=False, kw_only=True)
    modified_ns: int = field(default=0, kw_only=True)

    @property
    def fingerprint(self) -> str:
        """A string that changes with the file's size, its modification time or the `[columns]` setting."""
        return f"{self.stored_bytes}-{self.modified_ns}-{sorted(self.columns.items()) or ''}"

    @property
    def estimated_bytes(self) -> int:
        """The estimated decompressed size in bytes."""
        return self.stored_bytes * (ESTIMATED_COMPRESSION_RATIO if self.name.endswith(COMPRESSED_SUFFIXES) else 1)

    def split_ranges(self, target_bytes: int) -> list[tuple[int, int | None]]:
        """Split the file into `(start, stop)` byte ranges of at most about `target_bytes`. The last `stop` is None.

        A file that cannot be read from an arbitrary line produces one range.
        """
        range_count = (
            self.stored_bytes // target_bytes + 1 if self.stored_bytes > target_bytes and self._is_splittable() else 1
        )
        starts = [index * (self.stored_bytes // range_count) for index in range(range_count)]
        return list(zip(starts, [*starts[1:], None], strict=True))

    def read_records(self, start: int = 0, stop: int | None = None) -> RecordIterator:
        """Yield the position and JSON of each record whose position is in `[start, stop)`.

        Raises:
            CurationError: If the file cannot be opened or is rejected.
            CorruptStreamError: If the file is truncated or corrupt, after the preceding records are yielded.
        """
        with self._translate_errors():
            if start and self._is_splittable():
                records = self._read_lines_from(start)
            else:
                records = TableReader(self._decode_records, self.name, self.columns).read_records()
                records = dropwhile(lambda record: record[0] < start, records)
            yield from records if stop is None else takewhile(lambda record: record[0] < stop, records)

    def read_records_at(self, offsets: list[int]) -> RecordIterator:
        """Yield the position and JSON of the records at `offsets`, which must be in ascending order."""
        with self._translate_errors():
            if self._is_splittable():
                with self._open_raw() as stream:
                    for offset in offsets:
                        stream.seek(offset)
                        yield next(json_text.read_records(stream, offset))
                return
        requested_offsets = set(offsets)
        for position, record in TraceFile.read_records(self):
            if position in requested_offsets:
                yield position, record
            if position >= offsets[-1]:
                return

    def format_location(self, offset: int) -> str:
        """Format the position `offset` as the file name and a line, row or message number.

        This reads a JSON file up to `offset` to count its lines, so use it only for error messages.
        """
        with self._open_raw() as raw_stream:
            container, line_number = self._detect_container(raw_stream), 1
            if not container.has_byte_offsets:
                return self.name + container.position_template.format(offset)
            stream = open_decompressed(raw_stream)
            with suppress(CorruptStreamError):
                while offset > 0 and (chunk := stream.read(min(offset, 2**16))):
                    line_number, offset = line_number + chunk.count(b"\n"), offset - len(chunk)
        return f"{self.name}:{line_number}"

    @contextmanager
    def _open_raw(self) -> Iterator[IO[bytes]]:
        """Open the stored bytes as a buffered, seekable stream."""
        with Path(self.name).open("rb", buffering=min(BUFFER_BYTES, self.stored_bytes + 64)) as stream:
            yield stream

    def _detect_container(self, raw_stream: IO[bytes]) -> Container:
        stream, leading_bytes = open_decompressed(raw_stream), b""
        with suppress(CorruptStreamError):  # The read reports this error, after the preceding records.
            while len(leading_bytes) < HEAD_BYTES and (chunk := stream.read(1024 if leading_bytes else 64)):
                leading_bytes += chunk
                if leading_bytes.startswith((b'{"', b'[{"')):
                    return JSON_TEXT
        if leading_bytes.startswith(columnar.MAGIC_NUMBERS):
            return Container(columnar.read_records, ", row {}")
        if protobuf.is_request(leading_bytes):
            return Container(protobuf.read_request_records, ", message {}")
        if protobuf.is_framed(leading_bytes):
            return Container(protobuf.read_framed_records, ", message {}")
        known_columns = KNOWN_COLUMNS | set(map(normalize_column_name, self.columns.values()))
        is_expected = not {".csv", ".tsv"}.isdisjoint(Path(self.name.lower()).suffixes)
        if not is_expected and text_log.starts_with_log_line(leading_bytes):
            return TEXT_LOG
        if header := delimited.find_header(leading_bytes, known_columns, is_expected=is_expected):
            return Container(partial(delimited.read_records, header), ":{}")
        return TEXT_LOG if text_log.has_history_in_text(leading_bytes) else JSON_TEXT

    def _decode_records(self) -> RecordIterator:
        with self._open_raw() as raw_stream:
            container = self._detect_container(raw_stream)
            next_position = 0 if container.has_byte_offsets else 1
            try:
                for position, record in container.read_records(open_decompressed(raw_stream)):
                    next_position = position + (len(record) if container.has_byte_offsets else 1)
                    yield position, record
            except CorruptStreamError as error:
                error.position = next_position
                raise

    def _read_lines_from(self, start: int) -> RecordIterator:
        with self._open_raw() as stream:
            stream.seek(start - 1)
            stream.readline(MAX_RECORD_BYTES)
            yield from json_text.read_records(stream, stream.tell())

    def _is_splittable(self) -> bool:
        """Return whether reading can start at any line, which requires uncompressed JSON Lines that are not a table."""
        with self._translate_errors():
            with self._open_raw() as stream:
                if not json_text.is_json_lines(stream) or self._detect_container(stream) is not JSON_TEXT:
                    return False
            return not TableReader(self._decode_records, self.name, self.columns).has_runs

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except InputRejectedError as error:
            location = self.name if error.position is None else self.format_location(error.position)
            raise CurationError(f"{location}: {error}") from None
        except OSError as error:
            raise CurationError(f"{self.name}: {error.strerror}. Check the file and its permissions.") from error


def find_files(source: str) -> list[TraceFile]:
    """Return the files that `source`, a file, a directory or a glob pattern, refers to, sorted by path.

    Hidden files and directories are skipped unless `source` names them.

    Raises:
        CurationError: If no file matches, a directory is unreadable, or `source` is a pipe.
    """
    path = Path(source).expanduser()
    matches = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    file_paths = sorted({file_path for match in matches for file_path in _walk_files(match)})
    if not file_paths:
        problem = "contains no files" if path.is_dir() else "no such file or directory, and no glob match"
        raise CurationError(f"{source}: {problem}. Check the path.")
    files: dict[object, TraceFile] = {}
    for file_path in file_paths:  # Deduplicate by inode, because links can give one file several paths.
        stat = os.stat(file_path)  # noqa: PTH116
        files.setdefault(
            (stat.st_dev, stat.st_ino or file_path), TraceFile(file_path, stat.st_size, modified_ns=stat.st_mtime_ns)
        )
    return list(files.values())


def _walk_files(path: Path) -> Iterator[str]:
    if path.is_file():
        yield str(path)
    elif path.exists() and not path.is_dir():
        raise CurationError(f"{path}: traces are read twice, so pipes are not supported. Save it to a file first.")
    visited_directories = set()
    for directory, subdirectories, files in os.walk(
        path, onerror=_raise_walk_error if path.is_dir() else None, followlinks=True
    ):
        if (
            resolved_directory := Path(directory).resolve()
        ) in visited_directories or resolved_directory in path.resolve().parents:  # A symlink cycle.
            subdirectories.clear()
            continue
        visited_directories.add(resolved_directory)
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        file_paths = (os.path.join(directory, name) for name in files if not name.startswith("."))  # noqa: PTH118
        yield from filter(os.path.isfile, file_paths)


def _raise_walk_error(error: OSError) -> None:
    raise CurationError(f"{error.filename}: {error.strerror}. Check the directory's permissions.")

"""Decoder for Parquet and Arrow IPC. A record's position is its 1-based row number."""

import io
import re
from collections.abc import Iterator
from typing import IO, Any

import msgspec
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from curation.traces.decoders.limits import (
    MAX_ARROW_BATCH_BYTES,
    CorruptStreamError,
    check_decompression_limits,
    check_size,
    read_all_bytes,
)

PARQUET_MAGIC, ARROW_FILE_MAGIC = b"PAR1", b"ARROW1"
MAGIC_NUMBERS = PARQUET_MAGIC, ARROW_FILE_MAGIC, b"\xff\xff\xff\xff"
BATCH_BYTES = 8 * 2**20
BATCH_ROWS = 1024
SMALL_BATCH_ROWS = 8

# A compressed Arrow buffer is its 8-byte decompressed length followed by a zstd or LZ4 frame.
_COMPRESSED_FRAME_PATTERN = re.compile(rb"\0\0(?:\x28\xb5\x2f\xfd|\x04\x22\x4d\x18)")
_encode_json = msgspec.json.Encoder(decimal_format="number").encode


def read_records(stream: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Yield the row number and JSON encoding of each row in the Parquet or Arrow `stream`.

    Raises:
        CorruptStreamError: If the data is truncated or corrupt.
        InputRejectedError: If the data exceeds a size or compression ratio limit.
    """
    stream = stream if stream.seekable() else io.BytesIO(read_all_bytes(stream))
    magic, stored_bytes = stream.read(8), stream.seek(0, io.SEEK_END)
    row_number = decompressed_bytes = 0
    try:
        is_parquet = magic.startswith(PARQUET_MAGIC)
        for batch in (
            _read_parquet_batches(stream, stored_bytes)
            if is_parquet
            else _read_arrow_batches(stream, stored_bytes, magic)
        ):
            column_names = [name.strip().lower() for name in batch.schema.names]
            for row in zip(*map(_convert_column, batch.columns), strict=True):
                record = _encode_json(dict(zip(column_names, row, strict=True)))
                row_number, decompressed_bytes = row_number + 1, decompressed_bytes + len(record)
                check_size(len(record))
                check_decompression_limits(decompressed_bytes, stored_bytes)
                yield row_number, record
    except (pa.ArrowException, OSError, ValueError, TypeError, OverflowError, MemoryError) as error:
        if getattr(error, "errno", None):  # An I/O error, not corrupt data.
            raise
        raise CorruptStreamError("the Parquet or Arrow data is truncated or corrupt from this position") from error


def _read_parquet_batches(stream: IO[bytes], stored_bytes: int) -> Iterator[Any]:
    metadata = pq.read_metadata(stream)
    for group_index in range(metadata.num_row_groups):
        group = metadata.row_group(group_index)
        chunks = [group.column(column) for column in range(group.num_columns)]
        list_element_count = sum(max(chunk.num_values - group.num_rows, 0) for chunk in chunks)
        decompressed_bytes = sum(chunk.total_uncompressed_size for chunk in chunks) + 8 * list_element_count
        row_bytes = decompressed_bytes // max(group.num_rows, 1) + 1
        check_decompression_limits(decompressed_bytes, stored_bytes)
        check_size(row_bytes)
        # The metadata sizes count a repeated string once. Reading a column as a dictionary avoids expanding the
        # repeats, but the dictionary grows to the size of the column. So read only small columns that way, and
        # otherwise use small batches.
        dictionary_chunks = [chunk for chunk in chunks if chunk.has_dictionary_page]
        top_level_chunks = [chunk for chunk in dictionary_chunks if "." not in chunk.path_in_schema]
        small_dictionary_columns = [
            chunk.path_in_schema for chunk in top_level_chunks if chunk.total_uncompressed_size < 2 * BATCH_BYTES
        ]
        batch_row_count = min(
            BATCH_BYTES // row_bytes + 1,
            BATCH_ROWS if len(small_dictionary_columns) == len(dictionary_chunks) else SMALL_BATCH_ROWS,
        )
        file = pq.ParquetFile(
            stream, metadata=metadata, read_dictionary=small_dictionary_columns, buffer_size=2**20, pre_buffer=False
        )
        yield from file.iter_batches(batch_row_count, [group_index], use_threads=False)


def _read_arrow_batches(stream: IO[bytes], stored_bytes: int, magic: bytes) -> Iterator[Any]:
    is_file = magic.startswith(ARROW_FILE_MAGIC)
    stream.seek(8 * is_file)
    _check_arrow_limits(stream, stored_bytes)
    stream.seek(0)
    if is_file:
        file = pa.ipc.open_file(stream)
        batches = map(file.get_batch, range(file.num_record_batches))
    else:
        batches = pa.ipc.open_stream(stream)
    for batch in batches:
        batch.validate(full=True)  # Arrow does not otherwise validate a file's offsets.
        batch_row_count = min(BATCH_BYTES * len(batch) // (batch.get_total_buffer_size() + 1) + 1, BATCH_ROWS)
        yield from (batch.slice(start, batch_row_count) for start in range(0, len(batch), batch_row_count))


def _check_arrow_limits(stream: IO[bytes], stored_bytes: int) -> None:
    """Check each batch's declared size first, because Arrow decompresses a full batch with no size limit."""
    try:
        for message in pa.ipc.MessageReader.open_stream(stream):
            body = memoryview(message.body or b"")
            frame_offsets = (frame_match.start() for frame_match in _COMPRESSED_FRAME_PATTERN.finditer(body))
            decompressed_bytes = sum(
                int.from_bytes(body[offset - 6 : offset], "little") for offset in frame_offsets if offset % 8 == 6
            )
            check_decompression_limits(decompressed_bytes, stored_bytes)
            check_size(max(decompressed_bytes, len(body)), MAX_ARROW_BATCH_BYTES, "a batch of rows")
    except pa.ArrowException, OSError:
        return  # The read raises the same error, after yielding the preceding batches.


def _convert_column(column: Any) -> list[Any]:
    if pa.types.is_dictionary(column.type):
        indices, dictionary = column.indices.to_pylist(), column.dictionary
        values = {index: dictionary[index].as_py() for index in set(indices) - {None}}
        return [values.get(index) for index in indices]
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us", "UTC"), safe=False)
    elif pa.types.is_duration(column.type):
        durations = column.cast(pa.duration("us"), safe=False).to_pylist()
        return [None if duration is None else duration.total_seconds() for duration in durations]
    return list(column.to_pylist(maps_as_pydicts="lossy"))

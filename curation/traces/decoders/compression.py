"""Streaming gzip and zstd decompression, with size and compression ratio limits."""

import io
from collections.abc import Iterator
from compression.zstd import ZstdDecompressor, ZstdError
from functools import partial
from typing import IO, Any

from isal import igzip_lib

from curation.traces.decoders.limits import (
    MAX_COMPRESSION_RATIO,
    MAX_GZIP_RATIO,
    CorruptStreamError,
    check_decompression_limits,
)

GZIP_MAGIC = b"\x1f\x8b"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
MAGIC_NUMBERS = GZIP_MAGIC, ZSTD_MAGIC, b"\x50\x2a\x4d\x18"  # Parallel zstd output starts with a skippable frame.
INPUT_CHUNK_BYTES = 2**13  # Small, so that an excessive compression ratio is detected early.
OUTPUT_CHUNK_BYTES = 2**18


class _ChunkStream(io.RawIOBase):
    """Adapts an iterator of byte chunks to a raw stream."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._remaining_data = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        remaining_data = self._remaining_data or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(remaining_data))
        buffer[:size], self._remaining_data = remaining_data[:size], remaining_data[size:]
        return size


def open_decompressed(raw_stream: IO[bytes]) -> IO[bytes]:
    """Return the decompressed content of `raw_stream` from offset 0.

    An uncompressed stream is rewound and returned unchanged. A decompressed stream is not seekable.
    """
    raw_stream.seek(0)
    magic = raw_stream.read(4)
    raw_stream.seek(0)
    if not magic.startswith(MAGIC_NUMBERS):
        return raw_stream
    return io.BufferedReader(_ChunkStream(_decompress_chunks(raw_stream, is_gzip=magic.startswith(GZIP_MAGIC))), 2**20)


def _decompress_chunks(raw_stream: IO[bytes], *, is_gzip: bool) -> Iterator[bytes]:
    """Yield decompressed chunks. Unlike the libraries' file objects, this yields all data before a truncation."""
    corruption_error = CorruptStreamError(
        f"the {'gzip' if is_gzip else 'zstd'} data is truncated or corrupt from this position"
    )
    create_decompressor: Any = (
        partial(igzip_lib.IgzipDecompressor, igzip_lib.DECOMP_GZIP) if is_gzip else ZstdDecompressor
    )
    compressed_bytes = decompressed_bytes = 0
    data = b""
    while data := data or raw_stream.read(INPUT_CHUNK_BYTES):
        member_decompressor = create_decompressor()
        while True:
            try:
                chunk = member_decompressor.decompress(data, OUTPUT_CHUNK_BYTES)
            except (igzip_lib.IsalError, ZstdError) as error:  # type: ignore[misc]
                raise corruption_error from error
            compressed_bytes, decompressed_bytes = compressed_bytes + len(data), decompressed_bytes + len(chunk)
            check_decompression_limits(
                decompressed_bytes, compressed_bytes, MAX_GZIP_RATIO if is_gzip else MAX_COMPRESSION_RATIO
            )
            if chunk:
                yield chunk
            if member_decompressor.eof:
                break
            data = raw_stream.read(INPUT_CHUNK_BYTES) if member_decompressor.needs_input else b""
            if not data and not chunk:
                raise corruption_error
        data = member_decompressor.unused_data
        compressed_bytes -= len(data)

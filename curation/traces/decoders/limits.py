"""Size and compression ratio limits that bound the memory and time used to decode a file."""

from typing import IO

MAX_RECORD_BYTES = 256 * 2**20
MAX_CSV_ROW_CHARACTERS = 64 * 2**20  # The csv module stores four bytes per character.
MAX_ARROW_BATCH_BYTES = 2**30
MAX_DECOMPRESSED_BYTES = 256 * 2**30
RATIO_EXEMPT_BYTES = 64 * 2**20  # Output that is exempt from the compression ratio limit.
MAX_GZIP_RATIO = 500
MAX_COMPRESSION_RATIO = 5_000  # zstd and Parquet match repeats over much longer distances than gzip.


class CorruptStreamError(Exception):
    """A file is truncated or corrupt from `position` onward. The records before it are valid."""

    position = 0


class InputRejectedError(Exception):
    """A file is rejected entirely, because a partial read is unsafe.

    The message states the cause and the next step. `position` identifies the record, if known.
    """

    def __init__(self, message: str, position: int | None = None) -> None:
        super().__init__(message)
        self.position = position


def check_size(size: int, limit: int = MAX_RECORD_BYTES, subject: str = "a record") -> None:
    """Raise `InputRejectedError` if `size` exceeds `limit`, both in bytes. `subject` names the item in the message."""
    if size > limit:
        raise InputRejectedError(
            f"{subject} is over the limit of {limit >> 20:,} MiB. Export it as JSON Lines, or in smaller files."
        )


def check_decompression_limits(
    decompressed_bytes: int, compressed_bytes: int, max_ratio: int = MAX_COMPRESSION_RATIO
) -> None:
    """Guard against decompression bombs.

    Args:
        decompressed_bytes: The output size so far.
        compressed_bytes: The input size.
        max_ratio: The maximum output per input byte, beyond `RATIO_EXEMPT_BYTES`.

    Raises:
        InputRejectedError: If the output exceeds `max_ratio` or `MAX_DECOMPRESSED_BYTES`.
    """
    if decompressed_bytes > RATIO_EXEMPT_BYTES + max_ratio * compressed_bytes:
        raise InputRejectedError(
            f"the decompressed size exceeds the limit of {max_ratio:,} times the file size. "
            "If you trust the file, save it without compression."
        )
    if decompressed_bytes > MAX_DECOMPRESSED_BYTES:
        raise InputRejectedError(
            f"the decompressed size exceeds the limit of {MAX_DECOMPRESSED_BYTES >> 30} GiB. Export smaller files."
        )


def read_all_bytes(stream: IO[bytes]) -> bytes:
    """Read `stream` to its end. Raises `InputRejectedError` if it exceeds `MAX_RECORD_BYTES`."""
    content = bytearray()
    while chunk := stream.read(2**20):
        content += chunk
        check_size(len(content))
    return bytes(content)

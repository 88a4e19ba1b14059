"""Decoder for JSON Lines and multiline JSON documents. A record's position is its byte offset."""

import io
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import IO

import msgspec

from curation._internal.json_repair import decode_with_repair
from curation.traces.decoders.limits import MAX_RECORD_BYTES, check_size

OPENING_BRACKETS = b"{", b"["
MAX_CLOSING_CHECKS = 8  # Each check parses the document from its start.
MAX_VALIDATED_LINE_BYTES = 2**20
_OBJECT_START_PATTERN = re.compile(rb'(?:\xef\xbb\xbf)?[\s\[]*\{\s*"')
_validate_json = msgspec.json.Decoder(msgspec.Raw).decode


def read_records(stream: IO[bytes], offset: int = 0) -> Iterator[tuple[int, bytes]]:
    """Yield the byte offset and text of each JSON value in `stream`, whose current position is `offset`.

    Raises:
        InputRejectedError: If a record exceeds `MAX_RECORD_BYTES`.
    """
    lookahead_line, may_start_document = b"", not offset
    while line := lookahead_line or _read_line(stream):
        lookahead_line = b""
        if _is_document_start(line) or (may_start_document and _is_unclosed(line)):
            line, lookahead_line, is_single_document = _read_document(line, stream)
            may_start_document = is_single_document
            part_offset = offset
            for part in [line] if is_single_document else io.BytesIO(line):
                if not part.isspace():
                    yield part_offset, part.removeprefix(BOM_UTF8)
                part_offset += len(part)
        elif not line.isspace():
            may_start_document = False
            yield offset, line.removeprefix(BOM_UTF8)
        # Skip whitespace in bulk: a few compressed bytes can expand to millions of blank lines.
        elif isinstance(stream, io.BufferedReader) and not stream.seekable():
            line += stream.read(_count_leading_whitespace(stream))
        offset += len(line)


def is_json_lines(stream: IO[bytes]) -> bool:
    """Return whether the first line of `stream` starts with a bracket and does not open a multiline document."""
    line = stream.readline(200).removeprefix(BOM_UTF8)
    if not line.startswith(OPENING_BRACKETS) or _is_document_start(line):
        return False
    return not _is_unclosed(line if line.endswith(b"\n") else line + _read_line(stream))


def find_syntax_error(text: bytes) -> str | None:
    """Return why `text` is not JSON, without quoting it, or None if it is JSON."""
    try:
        decode_with_repair(_validate_json, text.removeprefix(BOM_UTF8))
    except RecursionError:
        return "nested too deeply"
    except ValueError as error:
        return "cut off" if "truncated" in str(error) else "not valid UTF-8 JSON"
    return None


def _is_unclosed(line: bytes) -> bool:
    """Return whether `line` starts a JSON value that it does not end."""
    if not _OBJECT_START_PATTERN.match(line):
        return False
    if len(line) > MAX_VALIDATED_LINE_BYTES:
        return not line[-80:].rstrip().endswith((b"}", b"]"))
    return find_syntax_error(line) == "cut off"


def _is_document_start(line: bytes) -> bool:
    """Return whether `line` looks like the first line of a multiline JSON document."""
    return len(line) < 40 and line.rstrip().endswith(OPENING_BRACKETS) and b"}" not in line


def _read_line(stream: IO[bytes]) -> bytes:
    line = stream.readline(MAX_RECORD_BYTES + 1)
    check_size(len(line))
    return line


def _count_leading_whitespace(stream: io.BufferedReader) -> int:
    buffered_data = stream.peek()
    return len(buffered_data) - len(buffered_data.lstrip())


def _read_document(first_line: bytes, stream: IO[bytes]) -> tuple[bytes, bytes, bool]:
    """Read the multiline document that starts with `first_line`.

    Returns:
        The text, the lookahead line read after it, and whether the text is one document rather than separate truncated
            lines.
    """
    closing_lines = (b"}", b"}]", b"]}") if first_line.removeprefix(BOM_UTF8).startswith(b"{") else (b"]", b"}]")
    text, last_line, is_indented = bytearray(first_line), first_line.rstrip(), False
    remaining_checks = MAX_CLOSING_CHECKS
    while line := _read_line(stream):
        # A nested value cannot start here, so this is a new record.
        if line.startswith(OPENING_BRACKETS) and not last_line.endswith((b",", b"[", b":")):
            break
        text += line
        check_size(len(text))
        last_line = line.rstrip() or last_line
        is_indented = is_indented or (line.startswith((b" ", b"\t")) and not line.isspace())
        if is_indented and last_line in closing_lines and remaining_checks:
            remaining_checks -= 1
            # With irregular indentation, an unindented bracket can close a nested value.
            if find_syntax_error(document := bytes(text)) != "cut off":
                return document, b"", True
    document = bytes(text)
    return document, line, is_indented or not find_syntax_error(document)

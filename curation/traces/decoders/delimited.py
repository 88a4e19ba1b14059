"""Decoder for handwritten and spreadsheet-exported CSV and TSV. A record's position is its 1-based line number."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterator, Set
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import IO

import msgspec

from curation.traces.cells import normalize_column_name
from curation.traces.decoders.limits import MAX_CSV_ROW_CHARACTERS, InputRejectedError, check_size
from curation.traces.formats.format import MalformedRecordError, ParsedRecord

SEPARATORS = ",;\t|"
MAX_HEADER_SEARCH_ROWS = 40


@dataclass(frozen=True)
class Header:
    """A table's field separator, and the number of lines before its header row."""

    separator: str
    preceding_line_count: int


def find_header(leading_bytes: bytes, known_columns: Set[str], *, is_expected: bool) -> Header | None:
    """Find the header row and the separator of a delimited file.

    Args:
        leading_bytes: The first bytes of the file.
        known_columns: The normalized column names to search for.
        is_expected: Whether the file is expected to be a table, for example because of its suffix.

    Returns:
        The row with the most known columns, if it has at least two. Otherwise the widest row if `is_expected` and the
            file is not JSON, or else None.
    """
    text = leading_bytes.decode("utf-8-sig", "replace")  # `head` may end inside a multibyte character.
    separator_directive = re.match(r'"?sep=(.)', text, re.IGNORECASE)
    best_rank, header = (0, 0), None
    for separator in separator_directive[1] if separator_directive else SEPARATORS:
        reader, preceding_line_count = (
            csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True),
            0,
        )
        with suppress(csv.Error):
            for row in islice(reader, MAX_HEADER_SEARCH_ROWS):
                column_names = {normalize_column_name(cell) for cell in row} - {""}
                if (
                    column_names
                    and not row[0].startswith(("{", "["))
                    and not (separator_directive and not preceding_line_count)
                ):
                    rank = (
                        (len(column_names & known_columns), 0)
                        if len(column_names & known_columns) > 1
                        else (0, len(column_names))
                    )
                    if rank > best_rank:
                        best_rank, header = rank, Header(separator, preceding_line_count)
                preceding_line_count = reader.line_num
    is_json = text.lstrip().startswith(("{", "["))
    if is_json and not is_expected:  # A string in indented JSON can resemble a header row.
        return None
    return header if best_rank[0] or (is_expected and not is_json) else None


def read_records(header: Header, stream: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Yield the line number and JSON object of each data row in `stream`, whose layout `header` describes.

    A malformed row is yielded as a `ParsedRecord` that contains the error.

    Raises:
        InputRejectedError: If the text is not UTF-8, or a row exceeds `MAX_CSV_ROW_CHARACTERS`.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CSV_ROW_CHARACTERS))
    column_names: list[str] = []
    for line_number, row in _read_rows(stream, header):
        if row is None:
            yield (
                line_number,
                ParsedRecord.from_result(
                    b" ", MalformedRecordError("a quotation mark is not closed, or not doubled inside a cell")
                ),
            )
        elif not any(map(str.strip, row)):
            continue
        elif not column_names:
            column_names = _parse_column_names(row)
        # A repeated header, from concatenated files.
        elif row[0].lstrip("\ufeff").strip().lower() == column_names[0] and _parse_column_names(row) == column_names:
            continue
        elif any(map(str.strip, row[len(column_names) :])) or len(row) == 1 < len(column_names):
            cause = (
                f"the row does not match the header's {len(column_names)} columns "
                "(quote text that contains the separator)"
            )
            yield line_number, ParsedRecord.from_result(b" ", MalformedRecordError(cause))
        else:
            cells = row[: len(column_names)] + [""] * (len(column_names) - len(row))
            yield line_number, msgspec.json.encode(dict(zip(column_names, cells, strict=True)))


def _parse_column_names(row: list[str]) -> list[str]:
    column_names: dict[str, None] = {}
    for column_number, cell in enumerate(row, 1):
        name = cell.lstrip("\ufeff").strip().lower()
        column_names[f"{name} {column_number}" if name in column_names else name] = None
    return list(column_names)


def _read_rows(stream: IO[bytes], header: Header) -> Iterator[tuple[int, list[str] | None]]:
    """Yield the line number and cells of each row, with None for a row that cannot be parsed.

    A parse error discards only one line: further lines consumed by an unclosed quote are parsed again.
    """
    text = io.TextIOWrapper(stream, encoding="utf-8-sig")
    consumed_lines: list[str] = []
    pushback_lines: deque[str] = deque()
    row_size = 0

    def read_line() -> str:
        nonlocal row_size
        if line := pushback_lines.popleft() if pushback_lines else text.readline(MAX_CSV_ROW_CHARACTERS + 1):
            consumed_lines.append(line)
            row_size += len(line) + 50  # Include the per-line memory overhead.
            check_size(row_size, MAX_CSV_ROW_CHARACTERS, "a row")
        return line

    def create_reader() -> Iterator[list[str]]:
        return csv.reader(iter(read_line, ""), delimiter=header.separator, skipinitialspace=True, strict=True)

    try:
        for _ in range(header.preceding_line_count):
            read_line()
        reader, line_number = create_reader(), 1
        while True:
            line_number, row_size = line_number + len(consumed_lines), 0
            consumed_lines.clear()
            try:
                yield line_number, next(reader)
            except StopIteration:
                return
            except csv.Error:
                pushback_lines.extendleft(reversed(consumed_lines[1:]))
                del consumed_lines[1:]
                reader = create_reader()
                # TSV without quoting.
                yield line_number, consumed_lines[0].rstrip("\n").split("\t") if header.separator == "\t" else None
    except UnicodeDecodeError:
        raise InputRejectedError('the text is not UTF-8. Save it as UTF-8; in Excel, choose "CSV UTF-8".') from None

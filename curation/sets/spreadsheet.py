"""Escape cells for, and read, small CSV files that are edited in a spreadsheet application."""

import re
from collections.abc import Iterator, Sequence, Set
from pathlib import Path

import msgspec

from curation.errors import CurationError, translate_os_errors
from curation.traces.cells import normalize_column_name
from curation.traces.decoders import delimited
from curation.traces.decoders.limits import InputRejectedError
from curation.traces.formats.format import ParsedRecord

HEADER_SEARCH_BYTES = 2**16
# Cells that a spreadsheet would evaluate as a formula or coerce to a number, date or boolean.
_NEEDS_ESCAPE = re.compile(r"""\s*(?:[=+\-@'"\d.(\uff1d\uff0b\uff0d\uff20]|true\s*$|false\s*$)|[\t\r]""", re.IGNORECASE)


def escape_cell(cell: str) -> str:
    """Prefix `cell` with an apostrophe if a spreadsheet would not treat it as text."""
    return f"'{cell}" if _NEEDS_ESCAPE.match(cell) else cell


def unescape_cell(cell: str) -> str:
    """Remove the apostrophe that `escape_cell` added to `cell`, unless the spreadsheet has already removed it."""
    return cell[1:] if cell.startswith("'") and _NEEDS_ESCAPE.match(cell[1:]) else cell


def read_rows(
    path: Path, *, required_columns: Sequence[str], known_columns: Set[str] = frozenset()
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the line number and stripped cells of each row of a CSV file.

    Column names are lowercased, with whitespace replaced by underscores.

    Args:
        path: The CSV file.
        required_columns: The columns that must be present.
        known_columns: Additional column names that identify the header row.

    Raises:
        CurationError: If the file is unreadable, the header or a required column is missing, or a row is malformed.
    """
    with translate_os_errors(), path.open("rb") as stream:
        header = delimited.find_header(
            stream.read(HEADER_SEARCH_BYTES),
            set(map(normalize_column_name, {*required_columns, *known_columns})),
            is_expected=True,
        )
        if header is None:
            raise CurationError(
                f"{path} is not a CSV file with a header. It needs the columns {', '.join(required_columns)}."
            )
        stream.seek(0)
        try:
            for line_number, record in delimited.read_records(header, stream):
                if isinstance(record, ParsedRecord):
                    raise CurationError(
                        f"{path}:{line_number}: malformed row. Check its quoting and its number of columns."
                    )
                cells = msgspec.json.decode(record, type=dict[str, str])
                row = {re.sub(r"\s+", "_", name): cell.strip() for name, cell in cells.items()}
                if missing_columns := [name for name in required_columns if name not in row]:
                    raise CurationError(
                        f"{path} has no column {missing_columns[0]!r}. It needs {', '.join(required_columns)}."
                    )
                yield line_number, row
        except InputRejectedError as error:
            raise CurationError(f"{path}: {error}") from None

"""A table model that can be rendered in a terminal or as Markdown."""

from collections.abc import Sequence
from dataclasses import dataclass

from curation._internal.text import escape_markdown

MAX_CELL_CHARS = 200


@dataclass(frozen=True)
class Table:
    """A `title`, the header names in `columns`, and `rows` of unformatted values."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]

    def format_cells(self, max_rows: int | None) -> list[list[str]]:
        """Return up to `max_rows` rows as strings (all if None), plus a row with the omitted row count, if any."""
        cells = [[_format_cell(value) for value in row] for row in self.rows[:max_rows]]
        if omitted_count := len(self.rows) - len(cells):
            cells.append([f"and {omitted_count:,} more", *[""] * (len(self.columns) - 1)])
        return cells

    def is_numeric(self, column_index: int) -> bool:
        """Return whether any of the first 10 rows has a number at `column_index`."""
        return any(isinstance(row[column_index], int | float) for row in self.rows[:10])

    def to_markdown(self, max_rows: int | None = 50) -> str:
        """Return the title and up to `max_rows` rows (all if None) as escaped Markdown."""
        alignment_row = ["--:" if self.is_numeric(column_index) else "---" for column_index in range(len(self.columns))]
        body = [[escape_markdown(cell, MAX_CELL_CHARS) for cell in row] for row in self.format_cells(max_rows)]
        lines = ["| " + " | ".join(row) + " |" for row in (self.columns, alignment_row, *body)]
        return "\n".join([f"### {escape_markdown(self.title)}", "", *lines, ""])


def _format_cell(value: object) -> str:
    if value is None:
        return "?"
    return f"{value:,}" if isinstance(value, int) else f"{value:.3f}" if isinstance(value, float) else str(value)


def format_dollars(amount: float | None) -> str | None:
    """Format `amount` as US dollars, with 4 decimals below $1 and 2 otherwise. Return None for None."""
    return None if amount is None else f"${amount:,.2f}" if amount >= 1 else f"${amount:.4f}"

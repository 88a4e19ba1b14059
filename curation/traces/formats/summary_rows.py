"""Detect the rows of a table that aggregate other rows, such as a spreadsheet's total row."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any
from unicodedata import normalize

from curation.traces.formats.format import MalformedRecordError
from curation.traces.formats.row import Cells, parse_label
from curation.traces.run import AgentRun

_SPACED_LABELS = (
    r"(?:grand|sub|sous|overall)?[ -]?tota(?:l|ls|le|les|li|is|ux|al|alt)(?: "
    r"(?:g[eé]n[eé]ral|geral|generale|complessivo))?"
    r"|median|min(?:imum)?|max(?:imum)?"
    r"|sum|summary|overall|average|avg|mean|(?:gesamt|zwischen|end)(?:summe|ergebnis)|gesamt|insgesamt|summe|ergebnis"
    r"|mittelwert|durchschnitt|somme|moyenne|suma|soma|somma|promedio|m[eé]dia|eindtotaal|som|gemiddelde|summa"
    r"|totalsumma|i alt|yhteensä|razem|łącznie|ogółem|suma końcowa|celkem|součet|spolu|összesen|végösszeg|ukupno|skupaj"
    r"|(?:genel )?toplam|σύνολο|(?:общий "
    r")?итог|итого|всего|сумма|среднее|разом|всього|усього|общо|jumlah|tổng(?: cộng)?"
    r"|المجموع|الإجمالي|مجموع|סה\"כ|סה״כ|סך הכל|कुल|योग"
)
_UNSPACED_LABELS = "合計|総計|小計|集計|合计|总计|總計|小计|汇总|總和|平均|합계|총계|총합계|소계|평균|รวม|ผลรวม"
_LABEL_PATTERN = re.compile(rf"(?<!\w)(?:{_SPACED_LABELS})(?!\w)|{_UNSPACED_LABELS}")
_DECORATION_PATTERN = re.compile(r"\([^()]*\)|[*:=_#.]")
IDENTITY_FIELDS = "time", "trace_id", "run_id"
DESCRIPTIVE_FIELDS = "agent", "user", "model", "environment", "tool", "status", "error", "output"
MAX_LABEL_CHARACTERS = 60
SUM_TOLERANCE = 0.005  # Spreadsheets export rounded values.


class SummaryRowError(MalformedRecordError):
    """A row aggregates other rows. It is reported, but does not count as unreadable."""


class SummaryRowDetector:
    """Detects summary rows by their label or, in any language, by their sums. Rows must be passed in order."""

    def __init__(self) -> None:
        self._totals: Counter[str] = Counter()
        self._subtotals: Counter[str] = Counter()
        self._has_timestamps = False

    def has_summary_label(self, cells: Cells, column_map: Mapping[str, str], all_values: Iterable[Any]) -> bool:
        """Return whether a row is labeled as a summary.

        Args:
            cells: The row's values by field.
            column_map: The column name of each field.
            all_values: The row's values, including those of unmapped columns.
        """
        if (time := parse_label(cells.get("time"))) and (time[0].isdigit() or not _contains_label(time)):
            return False
        prompt = parse_label(cells.get("prompt"))
        if time or any(_is_label(cells.get(field)) for field in IDENTITY_FIELDS):
            is_summary = True
        elif prompt is None:
            content = [cells.get("output"), cells.get("error")]
            has_id = any(_has_value(cells, [field]) and not _contains_label(cells[field]) for field in IDENTITY_FIELDS)
            is_summary = not has_id and any(_contains_label(value) for value in all_values if value not in content)
        else:  # A request can also say "Total", so the row must lack what identifies the table's runs.
            is_summary = (
                _is_label(prompt)
                and not column_map.keys().isdisjoint(IDENTITY_FIELDS)
                and not _has_value(cells, IDENTITY_FIELDS + DESCRIPTIVE_FIELDS)
            )
        if is_summary:
            self._subtotals.clear()
        return is_summary

    def has_sums(self, run: AgentRun, cells: Cells) -> bool:
        """Return whether `run`, built from `cells`, sums the preceding rows. If not, add it to the running totals."""
        count = run.attempts and run.attempts - (parse_label(cells.get("attempts")) is None)  # else it counts retries
        amounts = {"count": count, "cost": run.cost_usd, "duration": run.duration_s}
        amounts = {name: amount for name, amount in amounts.items() if amount}
        if not run.started_at and any(_are_sums(amounts, totals) for totals in (self._totals, self._subtotals)):
            lacks_details = not _has_value(cells, DESCRIPTIVE_FIELDS) and not (
                run.prompt and _has_value(cells, IDENTITY_FIELDS)
            )
            # Matching sums can be a coincidence, so a row without a label needs two more indications.
            is_anonymous = not _has_value(cells, ("prompt", *IDENTITY_FIELDS))
            indication_count = self._has_timestamps + (len(amounts) > 1) + (is_anonymous or _contains_label(run.prompt))
            if lacks_details and (indication_count >= 2 or _is_label(run.prompt)):
                self._subtotals.clear()
                return True
        self._has_timestamps |= run.started_at is not None
        for totals in (self._totals, self._subtotals):
            totals.update(amounts, rows=1)
        return False


def _are_sums(amounts: Mapping[str, Any], totals: Counter[str]) -> bool:
    return (
        totals["rows"] > 1
        and bool(amounts)
        and all(
            math.isclose(amount, totals[name], rel_tol=0 if name == "count" else SUM_TOLERANCE)
            for name, amount in amounts.items()
        )
    )


def _has_value(cells: Cells, fields: Iterable[str]) -> bool:
    return any(parse_label(cells.get(field)) for field in fields)


def _normalize_label(cell: Any) -> str:
    if not isinstance(cell, str) or len(cell) > MAX_LABEL_CHARACTERS:
        return ""
    return _DECORATION_PATTERN.sub("", normalize("NFKC", cell).lower()).strip()


def _is_label(cell: Any) -> bool:
    return bool(_LABEL_PATTERN.fullmatch(_normalize_label(cell)))


def _contains_label(cell: Any) -> bool:
    return bool(_LABEL_PATTERN.search(_normalize_label(cell)))

"""Render a gate report as a pull request comment."""

import re
from collections import Counter
from dataclasses import dataclass

from curation._internal.text import escape_markdown
from curation.evaluation.gate.report import GateReport
from curation.evaluation.results import EvalResults
from curation.report.gate.case_text import format_case_details, format_case_title
from curation.report.gate.changes import ChangedCase, build_change_groups
from curation.report.gate.notes import format_notes
from curation.report.gate.redaction import MAX_LINE_CHARS
from curation.report.gate.stubs import build_stub_module
from curation.report.gate.tables import build_gate_tables
from curation.report.gate.untested import build_untested_groups
from curation.report.gate.verdict import format_headline, format_hints, format_reasons

MAX_MARKDOWN_BYTES = 65_000
"""GitHub allows 65,536 characters. The remainder is for the notice of omissions."""

# The order in which blocks get space. Every worse case is named before any gets its diff.
_VERDICT, _SUMMARY, _WORSE_CASES, _BETTER_CASES, _WORSE_DETAILS, _UNTESTED_CASES, _STUBS, _BETTER_DETAILS = range(8)


@dataclass(frozen=True)
class _Block:
    text: str
    priority: int
    category: str
    """What the notice of omissions counts this block as."""


def render_gate_markdown(results: EvalResults, report: GateReport) -> str:
    """Return a Markdown comment for `results` and `report`.

    If it would exceed `MAX_MARKDOWN_BYTES`, the least important blocks are omitted, and a notice counts them.
    """
    blocks = _build_blocks(results, report)
    texts, omitted_counts, remaining_bytes = [""] * len(blocks), Counter[str](), MAX_MARKDOWN_BYTES
    has_omitted_case = False
    for index, block in sorted(enumerate(blocks), key=lambda item: item[1].priority):
        size = len(block.text.encode(errors="replace"))
        # A block without its heading would read as part of the previous case or group.
        if size <= remaining_bytes and not has_omitted_case:
            texts[index] = block.text
            remaining_bytes -= size
        else:
            omitted_counts[block.category] += 1
            has_omitted_case = has_omitted_case or block.priority in (_WORSE_CASES, _BETTER_CASES, _UNTESTED_CASES)
    if omitted_counts:
        omissions = "; ".join(f"{category}: {count:,}" for category, count in omitted_counts.items() if category)
        texts.insert(
            1,
            f"> Shortened to fit GitHub's comment limit. Missing {omissions}. "
            "The terminal output and the `--html` and `--junit` reports have them all.\n\n",
        )
    return "".join(texts)


def _build_blocks(results: EvalResults, report: GateReport) -> list[_Block]:
    blocks = [_Block(f"## {escape_markdown(format_headline(report))}\n\n", _VERDICT, "")]
    blocks += [_Block(_format_bullet(reason), _VERDICT, "reasons") for reason in format_reasons(report)]
    blocks += [_Block(f"- {hint}\n", _VERDICT, "notes") for hint in format_hints(report)]
    for group in build_change_groups(results, report):
        is_worse = group.direction == "worse"
        legend = "".join(f"{escape_markdown(line)}\n" for line in group.legend)
        blocks.append(_Block(f"\n### {group.title}\n\n{legend}\n", _VERDICT, ""))
        for case in group.cases:
            heading, details = _format_case(case)
            category = f"cases that got {group.direction}"
            blocks.append(_Block(heading, _WORSE_CASES if is_worse else _BETTER_CASES, category))
            blocks.append(_Block(details, _WORSE_DETAILS if is_worse else _BETTER_DETAILS, f"details of {category}"))
    blocks += [_Block(f"\n{table.to_markdown()}", _SUMMARY, "tables") for table in build_gate_tables(results, report)]
    blocks.append(_Block("\n### About this run\n\n", _VERDICT, ""))
    blocks += [_Block(_format_bullet(note), _SUMMARY, "notes") for note in format_notes(results, report)]
    for untested_group in build_untested_groups(results):
        lines = [_format_bullet(untested_group.title), *(f"  {_format_bullet(case)}" for case in untested_group.cases)]
        lines[:2] = ["".join(lines[:2])]
        blocks += [_Block(line, _UNTESTED_CASES, "untested cases") for line in lines]
    if module := build_stub_module(results):
        blocks.append(_Block(f"\n{module.title}\n\n{_format_code(module.source, 'python')}", _STUBS, "stub module"))
    return blocks


def _format_case(case: ChangedCase) -> tuple[str, str]:
    title = escape_markdown(format_case_title(case.name, case.request), MAX_LINE_CHARS)
    details = _format_code("\n".join(format_case_details(case)), "text")
    return f"- **{', '.join(case.labels)}** {title}\n", "".join(f"  {line}\n" for line in details.split("\n")[:-1])


def _format_bullet(line: str) -> str:
    return f"- {escape_markdown(line, 2 * MAX_LINE_CHARS)}\n"


def _format_code(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(backticks) + 1 for backticks in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}\n"

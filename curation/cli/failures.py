"""`curation failures`."""

from itertools import groupby
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import curation
from curation._internal.tables import Table, format_dollars
from curation._internal.text import format_count
from curation.cli.options import JsonOption, OutOption
from curation.cli.output import print_json, print_stderr, print_stdout, print_table
lazy from curation.evaluation.results import EvalResults
lazy from curation.failures.gate_results import classify_groups
lazy from curation.failures.tracking import GroupSummary

UNDECIDED_ADVICE = "no case could be decided. Review its cases, or pass --judge-model, --stubs or --live."

app = Typer()


@app.command("failures")
def show_failures(
    reference: Annotated[
        str | None, Argument(metavar="[SET]", help="name, name@v3 or a version directory. [default: every set]")
    ] = None,
    group: Annotated[
        str | None, Option(metavar="ID", help="Print this group's Markdown brief. A unique prefix is enough.")
    ] = None,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the failure groups as new, ongoing, rising, fixed or regressed, or print the brief of one."""
    if group is not None:
        brief = curation.build_failure_brief(group, reference, out=out)
        print_json({"brief": brief}) if as_json else print(brief, end="")
        return
    groups = curation.list_failures(reference, out=out)
    if as_json:
        print_json([failure_group.model_dump(mode="json") for failure_group in groups])
        return
    for label, set_groups in groupby(groups, key=lambda failure_group: failure_group.set):
        _print_groups(label, list(set_groups))
    print_stdout("\nFor a group's brief, add --group ID." if groups else "There are no failure groups.")


def report_group_outcomes(reference: str, out: str | None, prefixes: list[str], results: EvalResults) -> bool:
    """Print how many cases of each group in `prefixes` have its failure in `results`, and return whether any has."""
    path = Path(reference)
    golden_set = curation.load_set(path.parent if path.is_file() else reference, out=out)
    has_failure = False
    for group_id, outcomes in classify_groups(golden_set, prefixes, results).items():
        failed_count, decided_count = list(outcomes.by_case.values()).count("failed"), len(outcomes.by_case)
        has_failure |= failed_count > 0
        description = f"{failed_count} of {format_count(decided_count, 'decided case')} still had this failure."
        print_stderr(
            f"Group {group_id}: {description if decided_count else UNDECIDED_ADVICE}", "red" * bool(failed_count)
        )
    return has_failure


def _print_groups(label: str, groups: list[GroupSummary]) -> None:
    columns = ["Id", "Status", "Runs", "Wasted", "Cases", "Failing", "Group"]
    print_table(Table(f"Failure groups of {label}", columns, list(map(_build_row, groups))))
    explained_groups = [g for g in groups if g.status != "new" and not (g.status == "ongoing" and g.runs)]
    if explained_groups:
        print_stdout("".join(f"\n{group.id} {group.status}: {group.reason}" for group in explained_groups))


def _build_row(group: GroupSummary) -> list[object]:
    gate = group.gate
    failing = gate and f"{gate.failed} of {gate.failed + gate.passed}" + (
        "" if gate.is_current else f" (v{gate.version})"
    )
    cost = format_dollars(group.wasted_cost_usd)
    return [group.id, group.status, group.runs, cost, group.cases, failing, group.title]

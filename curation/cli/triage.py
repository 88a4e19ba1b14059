"""`curation triage`."""

from typing import Annotated

from typer import Option, Typer

import curation
from curation._internal.tables import Table
from curation._internal.text import format_count
from curation.cli.options import SinceOption, SourcesArgument, StoreOption, UntilOption
from curation.cli.output import print_json, print_stderr, print_stdout, print_table, show_progress
lazy from curation.triage.result import TriageResult

MAX_TABLE_ROWS = 20

app = Typer()


@app.command("triage")
def triage_traces(
    sources: SourcesArgument = None,
    since: SinceOption = None,
    until: UntilOption = None,
    feedback: Annotated[str | None, Option(help="A table of trace_id and score to learn from.")] = None,
    store: StoreOption = None,
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON for every run.")] = False,
) -> None:
    """Rank runs by how likely they went wrong. With no SOURCE, rank the run store if there is one."""
    with show_progress() as progress:
        result = curation.triage_runs(
            sources, since=since, until=until, feedback=feedback, store=store, progress=progress
        )
    if as_json:
        for run in result.runs.iter_rows(named=True):
            print_json(run | {"started_at": run["started_at"] and run["started_at"].isoformat()})
    else:
        _print_riskiest_runs(result)
    for report in result.learning_reports:
        print_stderr(report.describe()) if as_json else print_stdout(report.describe())


def _print_riskiest_runs(result: TriageResult) -> None:
    runs = result.runs
    # Crashes have the highest risks, and would otherwise displace the failures that nothing else reports.
    riskiest_runs = runs.filter(runs["reasons"].list.len() > 0).sort("is_suspect", descending=True, maintain_order=True)
    rows = [
        (f"{run['risk']:.2f}{' *' * run['is_suspect']}", run["agent"], run["trace_id"], ". ".join(run["reasons"]))
        for run in riskiest_runs.head(MAX_TABLE_ROWS).iter_rows(named=True)
    ]
    if rows:
        print_table(Table("Riskiest runs", ("Risk", "Agent", "Trace", "Reasons"), rows))
    suspect_count = int(runs["is_suspect"].sum())
    summary = f"\nRanked {format_count(len(runs), 'run')}, with {format_count(suspect_count, 'suspect')}"
    print_stdout(
        f"{summary} (*): runs that raised no error but probably went wrong." if suspect_count else f"{summary}.", "bold"
    )

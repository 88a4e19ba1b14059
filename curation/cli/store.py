"""`curation ingest`."""

from typing import Annotated

from typer import Option, Typer

import curation
from curation._internal.tables import Table
from curation.cli.options import JsonOption, SinceOption, SourcesArgument, StoreOption, UntilOption
from curation.cli.output import print_json, print_stdout, print_table, show_progress

app = Typer()


@app.command("ingest")
def ingest_sources(
    sources: SourcesArgument = None,
    since: SinceOption = None,
    until: UntilOption = None,
    store: StoreOption = None,
    again: Annotated[bool, Option("--again", help="Re-read days that are already stored.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Add new runs from the sources to the run store, redacted."""
    with show_progress() as progress:
        results = curation.ingest(sources, since=since, until=until, store=store, again=again, progress=progress)
    if as_json:
        print_json(
            {"days": [{"day": str(result.day), "runs": result.runs, "complete": result.complete} for result in results]}
        )
    elif results:
        rows = [(result.day, result.runs, "yes" if result.complete else "not yet") for result in results]
        print_table(Table("Stored", ("Day", "Runs", "Complete"), rows))
    else:
        print_stdout("The store is up to date.")

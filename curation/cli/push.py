"""`curation push`."""

from collections import defaultdict
from dataclasses import asdict
from typing import Annotated, Literal

from typer import Exit, Option, Typer

import curation
from curation._internal.text import format_count, format_single_line
from curation.cli.options import JsonOption, OutOption, SetArgument, SinceOption, StoreOption, UntilOption
from curation.cli.output import print_json, print_stderr, print_stdout, show_progress
from curation.push.result import PushResult

ServiceOption = Annotated[Literal["logfire", "langfuse"], Option(help="The service to push to.")]
DryRunOption = Annotated[bool, Option("--dry-run", help="Count the changes without sending them.")]

app = Typer()
push_app = Typer(help="Send a set or scores to Logfire or Langfuse.", no_args_is_help=True)
app.add_typer(push_app, name="push")


@push_app.command("dataset")
def push_dataset(
    reference: SetArgument,
    to: ServiceOption,
    name: Annotated[str | None, Option(help="Dataset name. [default: the set's name]")] = None,
    out: OutOption = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Create or update a hosted dataset from a published version. Exit with status 1 if a change was not applied."""
    with show_progress() as progress:
        result = curation.push_dataset(reference, to=to, name=name, out=out, dry_run=dry_run, progress=progress)
    skipped_note = f"Skipped {format_count(result.skipped, 'rejected or erased case')}."
    _report_result(result, skipped_note, dry_run=dry_run, as_json=as_json)


@push_app.command("scores")
def push_scores(
    to: ServiceOption,
    since: SinceOption = None,
    until: UntilOption = None,
    min_risk: Annotated[float | None, Option(help="Lowest risk to push, from 0 to 1. [default: suspects]")] = None,
    store: StoreOption = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Attach triage risks and live scores to their traces. Exit with status 1 if a score was not stored."""
    with show_progress() as progress:
        result = curation.push_scores(
            to=to, since=since, until=until, min_risk=min_risk, store=store, dry_run=dry_run, progress=progress
        )
    skipped_note = f"Skipped {format_count(result.skipped, 'score')} whose trace is not in this project."
    _report_result(result, skipped_note, dry_run=dry_run, as_json=as_json)


def _report_result(result: PushResult, skipped_note: str, *, dry_run: bool, as_json: bool) -> None:
    if as_json:
        print_json(asdict(result))
    else:
        print_stdout(
            f"{result.destination}{' (dry run)' * dry_run}: {result.created:,} created, {result.updated:,} updated, "
            f"{result.deleted:,} deleted, {result.unchanged:,} unchanged."
        )
        if result.skipped:
            print_stdout(skipped_note)
        names_by_reason = defaultdict(list)
        for item in result.unsent:
            names_by_reason[item.reason].append(item.name)
        for reason, names in names_by_reason.items():
            print_stderr(f"{format_count(len(names), 'change')} not applied. {reason}", "red")
            print_stderr("\n".join(f"  {format_single_line(name, 300)}" for name in names))
    raise Exit(0 if result.is_complete else 1)

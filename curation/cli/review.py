"""`curation review`, `labels`, `add` and `forget`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated
lazy import signal
lazy import webbrowser
lazy from contextlib import suppress
lazy from dataclasses import asdict
lazy from threading import Thread

from typer import Argument, Option, Typer

import curation
from curation._internal.text import format_count
from curation.cli.options import AuthorOption, JsonOption, OutOption, SetArgument
from curation.cli.output import print_json, print_stdout
from curation.errors import CurationError, require_extra
lazy from curation import erasure
lazy from curation.evaluation.scoring.axes import choose_rubrics
lazy from curation.publishing.restoration import include_rejected_cases
lazy from curation.review.editing import add_case_from_prompt, add_case_from_trace, apply_labels
lazy from curation.review.server import open_review_server
lazy from curation.review.session import ReviewSession
lazy from curation.review.spreadsheet import export_csv, import_csv
lazy from curation.sets.golden import GoldenSet
lazy from curation.sets.labels import append_labels, get_reviewer_name, read_labels, sync_labels
lazy from curation.sets.repository import SetRepository
lazy from curation.settings import load_settings

app = Typer()
labels_app = Typer(help="Apply, sync, export and import a set's labels.", no_args_is_help=True)
app.add_typer(labels_app, name="labels")


@app.command("review")
def review_set(
    reference: SetArgument,
    port: Annotated[int | None, Option(min=0, max=65535, help="Port on 127.0.0.1. [default: per set]")] = None,
    no_open: Annotated[bool, Option("--no-open", help="Print the address without opening a browser.")] = False,
    by: AuthorOption = None,
    out: OutOption = None,
) -> None:
    """Approve, reject, edit and label a set's cases in a local web page."""
    golden_set, settings = open_for_review(reference, out), load_settings()
    session = ReviewSession(include_rejected_cases(golden_set, settings), settings, by or get_reviewer_name())
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), open_review_server(session, port) as server, suppress(KeyboardInterrupt):
        print_stdout(f"Reviewing {golden_set.label} at {server.url}\nPress Ctrl+C to stop.")
        if not no_open:
            Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
        server.serve_forever()
    set_arguments = golden_set.manifest.name + (f" --out {out}" if out else "")
    print_stdout(
        f"Made {format_count(session.created_label_count, 'label')}. Publish the set's labels with: "
        f"curation labels apply {set_arguments}"
    )
    if session.sync_warning:
        print_stdout(
            f"The set repository is unreachable. Upload the labels with: curation labels sync {set_arguments}", "yellow"
        )


@labels_app.command("apply")
def apply_set_labels(reference: SetArgument, out: OutOption = None) -> None:
    """Publish a new version with the labels applied."""
    with require_extra("pipeline"):
        golden_set, is_new = apply_labels(open_for_review(reference, out), load_settings(), now=datetime.now(UTC))
    case_summary = format_count(len(golden_set.records), "case")
    print_stdout(
        f"Published {golden_set.label}: {case_summary}." if is_new else f"{golden_set.label} has no unapplied labels."
    )


@labels_app.command("sync")
def sync_set_labels(reference: SetArgument, out: OutOption = None) -> None:
    """Sync labels between the local copy and the set repository."""
    print_stdout(
        f"The set has {format_count(len(sync_labels(str(open_for_review(reference, out).location))), 'label')}."
    )


@labels_app.command("export")
def export_labels(
    reference: SetArgument, file: Annotated[Path, Argument(help="The CSV to write.")], out: OutOption = None
) -> None:
    """Write the cases and their labels as CSV."""
    if file.exists():
        raise CurationError(f"{file} exists, and may hold labels that were not imported. Choose another name.")
    settings = load_settings()
    golden_set = include_rejected_cases(open_for_review(reference, out), settings)
    axes = [rubric.name for rubric in choose_rubrics(settings.eval, golden_set.output_schema)]
    file.write_bytes(export_csv(golden_set, sync_labels(str(golden_set.location)), axes))
    print_stdout(f"Wrote {format_count(len(golden_set.records), 'case')} to {file}.")


@labels_app.command("import")
def import_labels(
    reference: SetArgument,
    file: Annotated[Path, Argument(help="The CSV to read.")],
    by: AuthorOption = None,
    out: OutOption = None,
) -> None:
    """Import labels from a CSV file."""
    settings = load_settings()
    golden_set = include_rejected_cases(open_for_review(reference, out), settings)
    location = str(golden_set.location)
    axes = [rubric.name for rubric in choose_rubrics(settings.eval, golden_set.output_schema)]
    existing_labels = read_labels(location)
    new_labels = import_csv(
        file, golden_set, existing_labels, axes, author=by or get_reviewer_name(), privacy=settings.privacy
    )
    append_labels(location, new_labels)
    next_step = f" Publish them with: curation labels apply {golden_set.manifest.name}" if new_labels else ""
    print_stdout(f"Added {format_count(len(new_labels), 'label')}.{next_step}")
    sync_labels(location)


@app.command("add")
def add_case(
    reference: SetArgument,
    prompt: Annotated[str | None, Option(help="Add a case with this request.")] = None,
    trace: Annotated[str | None, Option(help="Add the run with this trace id.")] = None,
    source: Annotated[list[str] | None, Option(help="Source to search. [default: the store, `sources`]")] = None,
    by: AuthorOption = None,
    out: OutOption = None,
) -> None:
    """Add an approved case to a set's labels, from a prompt or a trace."""
    if (prompt is None) == (trace is None):
        raise CurationError("Pass either --prompt or --trace.")
    golden_set, settings = open_for_review(reference, out), load_settings(sources=source or None)
    with require_extra("pipeline"):
        add_function = add_case_from_prompt if trace is None else add_case_from_trace
        case_name = add_function(
            golden_set, prompt or trace or "", settings, author=by or get_reviewer_name(), now=datetime.now(UTC)
        )
    print_stdout(f"Added {case_name}. Publish it with: curation labels apply {golden_set.manifest.name}")
    sync_labels(str(golden_set.location))


@app.command("forget")
def forget_runs(
    trace: Annotated[list[str] | None, Option(help="A trace id.")] = None,
    user: Annotated[list[str] | None, Option(help="A user id, as the runs recorded it.")] = None,
    source: Annotated[list[str] | None, Option(help="Sources of the sets, if there is no run store.")] = None,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Erase runs from the store, the caches and the sets, and prevent their re-ingestion."""
    with require_extra("pipeline"):
        settings = load_settings(out=out, sources=source or None)
        result = erasure.erase_runs(settings, traces=trace or [], users=user or [], now=datetime.now(UTC))
    if as_json:
        print_json(asdict(result))
    else:
        _print_erasure_result(result)
    if result.undecided:
        explanation = (
            f"Erasure is incomplete: the user of {format_count(len(result.undecided), 'trace')} is unknown. "
            "Set `privacy.user_field` to the metadata key of the user id, pass the files that were mined "
            "with --source, "
            "or erase the user's traces with --trace:"
        )
        raise CurationError("\n  ".join([explanation, *result.undecided]))


def _print_erasure_result(result: erasure.ErasureResult) -> None:
    print_stdout(
        f"Found {format_count(result.traces, 'trace')}, and removed "
        f"{format_count(result.runs_removed, 'run')} from the store."
    )
    if not result.traces and not result.undecided:
        print_stdout(
            "If you expected matches, check the id and `privacy.user_field`. Later matching runs are excluded."
        )
    for label in result.published:
        print_stdout(f"Published {label} without them.")
    print_stdout("Commit forgotten.jsonl in the sets' directory, so that the erasure applies in every clone.")
    if result.still_held_by:
        print_stdout(
            "\n  ".join(
                ["The data remains in Git history, any pulled copy, and these locations:", *result.still_held_by]
            )
        )


def open_for_review(reference: str, output_location: str | None) -> GoldenSet:
    """Load the set `reference`, preferring the local copy in `output_location` (default: the `out` setting).

    Labels are then written to the local copy as well as to the set repository.
    """
    local_directory = output_location or load_settings().out
    is_local = "/" not in reference and SetRepository(local_directory).list_versions(reference.partition("@")[0])
    return curation.load_set(reference, out=local_directory if is_local else output_location)

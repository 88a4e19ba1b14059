"""`curation list`, `show`, `pull` and `diff`."""

from typing import Annotated

from typer import Argument, Option, Typer
lazy import yaml

import curation
from curation._internal.tables import Table
from curation._internal.text import escape_markdown, format_count
from curation.cli.options import JsonOption, OutOption, SetArgument
from curation.cli.output import print_json, print_stdout, print_table
from curation.errors import CurationError
lazy from curation.sets.load import read_manifest
lazy from curation.sets.pull import pull_set
lazy from curation.sets.repository import SetRepository
lazy from curation.sets.serialization import to_json_dict as serialize_model
lazy from curation.sets.summary import (
    build_diff_tables,
    build_funnel_table,
    build_groups_table,
    format_diff_headline,
    serialize_diff,
)
lazy from curation.settings import load_settings

MAX_TABLE_ROWS = 25

app = Typer()


@app.command("list")
def list_sets(out: OutOption = None, as_json: JsonOption = False) -> None:
    """List the sets and their versions."""
    repository = SetRepository(load_settings(out=out).repository_location)
    manifests = [
        read_manifest(repository.get_version_directory(name, version))
        for name in repository.list_names()
        for version in repository.list_versions(name)
    ]
    columns = "name", "version", "created", "cases", "groups"
    rows = [
        (
            manifest.name,
            manifest.version,
            f"{manifest.created_at:%Y-%m-%d}",
            sum(manifest.strata.values()),
            len(manifest.signatures),
        )
        for manifest in manifests
    ]
    if as_json:
        print_json(
            [
                dict(zip(columns, row, strict=True), clusters=len(manifest.clusters))
                for row, manifest in zip(rows, manifests, strict=True)
            ]
        )
    elif rows:
        print_table(Table(f"Sets in {repository}", [column.title() for column in columns], rows))
    else:
        print_stdout(f"There are no sets in {repository}. Publish one with `curation mine`.")


@app.command("show")
def show_set(
    reference: SetArgument,
    case: Annotated[str | None, Option(help="Show this case and its recording.")] = None,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a version's funnel and failure groups, or one of its cases."""
    golden_set = curation.load_set(reference, out=out)
    if case:
        if not (record := next((record for record in golden_set.records if record.name == case), None)):
            raise CurationError(
                f"{golden_set.label} has no case {case!r}. The names are in {golden_set.directory}/cases.yaml."
            )
        details = serialize_model(record) | {
            "calls": [serialize_model(call) for call in golden_set.recordings[case].calls]
        }
        print_json(details) if as_json else print_stdout(yaml.safe_dump(details, allow_unicode=True, sort_keys=False))
    elif as_json:
        print_json(golden_set.manifest.model_dump(mode="json"))
    else:
        print_stdout(
            f"{golden_set.label}: {format_count(len(golden_set.records), 'case')}, in {golden_set.directory}", "bold"
        )
        print_table(build_funnel_table(golden_set.manifest))
        print_table(build_groups_table(golden_set.manifest), MAX_TABLE_ROWS)


@app.command("pull")
def pull_version(reference: SetArgument, out: OutOption = None) -> None:
    """Copy a version from the set repository on S3 to the local directory."""
    golden_set = pull_set(reference, out=out)
    print_stdout(f"{golden_set.label} is in {golden_set.directory}. Commit {golden_set.location}.")


@app.command("diff")
def show_diff(
    reference: SetArgument,
    later_reference: Annotated[
        str | None, Argument(metavar="[LATER]", help="Without it, SET is compared to its parent.")
    ] = None,
    out: OutOption = None,
    markdown: Annotated[bool, Option("--markdown", help="Print Markdown, for a pull request.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show the cases and failure groups that were added, were removed or grew."""
    later_set = curation.load_set(later_reference or reference, out=out)
    if not later_reference and not later_set.manifest.parent:
        raise CurationError(f"{later_set.label} is the first version. Name a second set to compare it with.")
    parent_reference = f"{later_set.location}@v{later_set.manifest.parent}"
    changes = curation.diff_sets(
        curation.load_set(reference if later_reference else parent_reference, out=out), later_set
    )
    if as_json:
        print_json(serialize_diff(changes))
    elif markdown:
        print(
            escape_markdown(format_diff_headline(changes), 500),
            *(table.to_markdown() for table in build_diff_tables(changes)),
            sep="\n\n",
        )
    else:
        print_stdout(format_diff_headline(changes), "bold")
        for table in build_diff_tables(changes):
            print_table(table, MAX_TABLE_ROWS)

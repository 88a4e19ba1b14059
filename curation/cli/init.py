"""`curation init`."""

from importlib import resources
from typing import Annotated

from typer import Argument, Typer

from curation.cli.flows import DEPLOYMENTS_FILE
from curation.cli.options import DepsOption, OutOption, TargetOption
from curation.cli.output import print_stderr, print_stdout
lazy from curation._internal.workspace import write_atomically
lazy from curation.evaluation.starter_settings.project import inspect_project
lazy from curation.evaluation.starter_settings.toml_text import (
    add_missing_settings,
    add_missing_tools,
    render_starter_settings,
)
lazy from curation.settings import SETTINGS_FILE, load_settings

app = Typer()


@app.command("init")
def init_project(
    reference: Annotated[
        str | None, Argument(metavar="[SET]", help="Take the tools and output schema from this set.")
    ] = None,
    target: TargetOption = None,
    deps: DepsOption = None,
    out: OutOption = None,
) -> None:
    """Write curation.toml, with tool profiles and draft field rubrics, and prefect.yaml. Adds only what is missing."""
    eval_settings = load_settings().eval
    schema, tools = inspect_project(target or eval_settings.target, reference, out)
    starter_text = render_starter_settings(target, deps, schema)
    _write_deployments()
    if not SETTINGS_FILE.exists():
        SETTINGS_FILE.write_text(add_missing_tools(starter_text, tools)[0], encoding="utf-8")
        print_stdout(f"Wrote {SETTINGS_FILE}. Read its rubrics and tool profiles before you gate on them.")
        return
    merged_text, added_names = add_missing_settings(SETTINGS_FILE.read_bytes().decode("utf-8-sig"), starter_text)
    merged_text, table_names = add_missing_tools(merged_text, tools)
    if added_names := added_names + table_names:
        write_atomically(SETTINGS_FILE.resolve(), merged_text.encode())
        print_stdout(
            f"Added to {SETTINGS_FILE}: {', '.join(added_names)}. Read the new values before you gate on them."
        )
    else:
        print_stdout(f"{SETTINGS_FILE} has no missing settings, and was not changed.")
    for key, argument, value in (("target", target, eval_settings.target), ("deps", deps, eval_settings.deps)):
        if argument and value and argument != value:
            print_stderr(
                f"eval.{key} is already {value}, and was kept. Edit {SETTINGS_FILE} to use {argument}.", "yellow"
            )


def _write_deployments() -> None:
    """Copy the bundled prefect.yaml unless one exists. Does not import Prefect, so it works in the base install."""
    if DEPLOYMENTS_FILE.exists():
        print_stderr(f"{DEPLOYMENTS_FILE} already exists and was not modified.")
    else:
        DEPLOYMENTS_FILE.write_bytes(resources.files("curation.flows").joinpath(DEPLOYMENTS_FILE.name).read_bytes())
        print_stderr(f"Wrote {DEPLOYMENTS_FILE}, which schedules the flows.")

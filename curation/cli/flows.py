"""`curation serve`."""

from contextlib import suppress
from importlib import import_module
from pathlib import Path

from typer import Typer

from curation.cli.output import print_stderr
from curation.errors import CurationError, require_extra
lazy from curation.sets.repository import SetRepository
lazy from curation.settings import load_settings

DEPLOYMENTS_FILE = Path("prefect.yaml")

app = Typer()


@app.command("serve")
def serve_flows() -> None:
    """Run the flows on their schedules from this process, with a Prefect server but no work pool."""
    settings = load_settings()
    if not settings.sources:
        print_stderr("No `sources` are set in curation.toml, so the scheduled runs have no traces to read.", "yellow")
    if not settings.scheduled_set:
        with suppress(CurationError):  # An unreachable repository may recover before the scheduled runs.
            if len(set_names := SetRepository(settings.repository_location).list_names()) > 1:
                hint = "Scheduled evaluations fail until one is named as `golden_set` under [flows]."
                print_stderr(f"There are several sets: {', '.join(set_names)}. {hint}", "yellow")
    with require_extra("pipeline"):
        import_module("curation.flows.serve").serve_deployments(DEPLOYMENTS_FILE)

"""`curation demo`."""

import logging
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from curation.cli.evaluation import export_evaluation
from curation.cli.output import format_relative_path, print_stdout, show_progress
from curation.errors import require_extra
lazy from curation._internal.workspace import create_temporary_directory, ensure_workspace_directory
lazy from curation.api import mine
lazy from curation.demo.evaluation import evaluate_demo_agents
lazy from curation.demo.summary import format_summary, format_suspects
lazy from curation.demo.traffic import write_traffic
lazy from curation.sets.golden import GoldenSet

RUN_COUNT = 300
LAST_DAY = datetime(2027, 1, 1, tzinfo=UTC)  # fixed, so that the demo shows the same thing on any day

app = Typer()


@app.command()
@require_extra("pipeline")
def demo(
    name: Annotated[str, Option(help="The set's name.")] = "demo",
    out: Annotated[Path, Option(help="Where to publish it.")] = Path("golden_sets"),
) -> None:
    """Run the whole job on an example agent, with no credentials."""
    print_stdout(f"Running the example agent on {RUN_COUNT} requests. Its model and the judge are scripted fakes.")
    print_stdout("Its customers are invented, so redaction skips the personal data model, a 3.9 GB download.")
    out, report_directory = out.absolute(), ensure_workspace_directory("demo-reports")
    # A scratch working directory isolates the demo from the user's settings and results.
    with create_temporary_directory(ensure_workspace_directory("scratch")) as scratch_directory:
        with chdir(scratch_directory), show_progress() as progress:
            Path("curation.toml").write_text('[privacy]\nname_model = "off"\n')
            traces = scratch_directory / "traces"
            write_traffic(
                traces, runs=RUN_COUNT, now=LAST_DAY, on_progress=lambda *n: progress("Running the agent", *n)
            )
            [mining_result] = mine(
                traces, name=name, out=out, size=40, suspects=10, control=10, now=LAST_DAY, progress=progress
            )
        golden_set = mining_result.golden
        print_stdout(f"Published {golden_set.label}: {_describe_cases(golden_set)}.", "bold green")
        print_stdout("\n".join(format_suspects(golden_set)))
        with chdir(scratch_directory), _suppress_info_logs():
            evaluations = list(evaluate_demo_agents(golden_set))
    for number, (title, evaluation) in enumerate(evaluations, 1):
        print_stdout(f"\n{number}. {title}", "bold")
        print_stdout("\n".join(format_summary(evaluation)))
        export_evaluation(evaluation, html=report_directory / f"gate-{number}.html")
    set_directory = format_relative_path(golden_set.directory)
    print_stdout(f"\nReports: {set_directory}/report.html and {format_relative_path(report_directory)}/gate-*.html")


@contextmanager
def _suppress_info_logs() -> Iterator[None]:
    """Each evaluation logs a cost estimate, which is zero for the fakes."""
    logger = logging.getLogger("curation")
    previous_level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(previous_level)


def _describe_cases(golden_set: GoldenSet) -> str:
    manifest = golden_set.manifest
    strata = ", ".join(f"{count} {stratum}" for stratum, count in manifest.strata.items())
    return f"{len(golden_set.records)} cases ({strata}), from {len(manifest.signatures)} failure groups"

"""`curation drift`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from typer import Exit, Option, Typer
lazy import msgspec

from curation._internal.text import format_single_line
from curation._internal.workspace import write_atomically
from curation.cli.options import JsonOption, SinceOption, SourcesArgument, StoreOption, UntilOption
from curation.cli.output import print_json, print_stderr, print_stdout, show_progress
from curation.errors import CurationError, require_extra
lazy from curation.monitoring.drift import read_drift
lazy from curation.report.drift import render_drift_report, render_text_chart
lazy from curation.settings import load_settings

app = Typer()


@app.command("drift")
@require_extra("pipeline")
def report_drift(
    sources: SourcesArgument = None,
    since: SinceOption = None,
    until: UntilOption = None,
    store: StoreOption = None,
    html: Annotated[Path | None, Option(metavar="FILE", help="Also write the charts as HTML.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Chart attempts and wasted cost by day, and detect shifts and new failures. With no SOURCE, read the run store."""
    settings = load_settings(sources=sources or None, store={"location": store}, mine={"since": since, "until": until})
    with show_progress() as progress:
        drift_result = read_drift(settings, from_store=not sources, now=datetime.now(UTC), progress=progress)
    alerts = [finding.alert for finding in drift_result.findings]
    if html:
        write_atomically(html, render_drift_report(drift_result.view).encode())
        print_stderr(f"Wrote {html}")
    if as_json:
        output = {"findings": alerts, "changes": drift_result.changes, "groups": drift_result.groups}
        print_json(msgspec.to_builtins(output | {"problems": drift_result.problems}))
    else:
        for group in drift_result.groups:
            print_stdout(f"{format_single_line(group.agent)} ({format_single_line(group.output_type)})", "bold")
            print_stdout(render_text_chart(group) + "\n")
        for alert in alerts:
            print_stdout(alert.title, "bold red")
            print_stdout(alert.body)
        for change in drift_result.changes:
            print_stdout(change.title, "bold yellow")
            print_stdout(change.body)
        if not (alerts or drift_result.changes or drift_result.problems):
            print_stdout(f"{drift_result.view.headline}.", "green")
    if drift_result.problems:
        raise CurationError(" ".join(drift_result.problems))
    raise Exit(1 if alerts else 0)

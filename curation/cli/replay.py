"""`curation check-replay`."""

from typing import Annotated

from typer import Exit, Option, Typer

import curation
from curation.cli.options import JsonOption, MaxCostOption, OutOption, SetArgument
from curation.cli.output import print_json, print_stdout, print_table, show_progress
lazy from curation.evaluation.suite import open_suite
lazy from curation.evaluation.validation.replay_accuracy import measure_replay
lazy from curation.report.replay_accuracy import build_replay_tables, format_replay_summary
lazy from curation.settings import load_settings

MAX_TABLE_ROWS = 60

app = Typer()


@app.command("check-replay")
def check_replay(
    reference: SetArgument,
    judge_model: Annotated[str | None, Option(help="Also measure the simulator, with this model.")] = None,
    max_cost: MaxCostOption = None,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Hide each recorded tool call, and compare replay's answer with its real result. Runs no agent and no tool."""
    settings = load_settings(eval={"judge_model": judge_model, "max_cost_usd": max_cost}).eval
    suite = open_suite(curation.load_set(reference, out=out), output_location=out, evaluator_types=())
    with show_progress() as progress:
        result = measure_replay(suite, settings, progress=progress)
    if as_json:
        print_json(result.model_dump(mode="json"))
    else:
        for table in build_replay_tables(result):
            print_table(table, MAX_TABLE_ROWS)
        print_stdout("\n" + "\n".join(format_replay_summary(result)))
    raise Exit(3 if result.simulation and result.simulation.unfinished else 0)

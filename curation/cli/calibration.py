"""`curation calibrate` and `verify`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from curation.cli.options import (
    DepsOption,
    JsonOption,
    JudgeModelOption,
    MaxCostOption,
    ModelOption,
    OutOption,
    SetArgument,
    StubsOption,
    TargetOption,
)
from curation.cli.output import print_json, print_stdout, print_table, show_progress
from curation.cli.review import open_for_review
from curation.errors import CurationError
lazy from curation.evaluation.validation.calibration import calibrate_set
lazy from curation.evaluation.validation.csv_calibration import calibrate_file
lazy from curation.evaluation.validation.verification import verify_set
lazy from curation.report.calibration import build_agreement_table, format_calibration_lines
lazy from curation.report.verification import build_verification_tables, format_verification_summary
lazy from curation.settings import load_settings

MAX_TABLE_ROWS = 40

app = Typer()


@app.command("calibrate")
def calibrate_judge(
    reference: Annotated[str | None, Argument(metavar="[SET]", help="Judge this set's labelled cases.")] = None,
    labels: Annotated[Path | None, Option(help="A CSV file with the columns case, axis, human and judge.")] = None,
    judge_model: JudgeModelOption = None,
    target: TargetOption = None,
    max_cost: MaxCostOption = None,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure agreement between the judge and human labels on each axis."""
    settings = load_settings(eval={"judge_model": judge_model or None, "target": target, "max_cost_usd": max_cost}).eval
    if reference and (settings.judge_model or not labels):
        golden_set = open_for_review(reference, out)
        with redirect_stdout(sys.stderr), show_progress() as progress:  # User code may print to stdout.
            report = calibrate_set(golden_set, settings, labels=labels, progress=progress)
    elif labels:
        report = calibrate_file(labels, settings.min_kappa)
    else:
        raise CurationError("Name a SET whose cases are labelled, or pass --labels with a CSV file.")
    if as_json:
        print_json(report.model_dump(mode="json"))
    else:
        print_table(build_agreement_table(report))
        print_stdout("\n".join(format_calibration_lines(report)))
    raise Exit(3 if report.unfinished else 0)


@app.command("verify")
def verify_cases(
    reference: SetArgument,
    target: TargetOption = None,
    deps: DepsOption = None,
    stubs: StubsOption = None,
    model: ModelOption = None,
    judge_model: JudgeModelOption = None,
    repeat: Annotated[int, Option(help="Trials per case.")] = 5,
    max_cost: MaxCostOption = None,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Replay each case and classify it as reproduces, flaky, fixed or not replayable. Also list stale cases."""
    overrides = {"target": target, "deps": deps, "stubs": stubs, "model": model, "judge_model": judge_model or None}
    settings = load_settings(eval=overrides | {"repeat": repeat, "max_cost_usd": max_cost}).eval
    with redirect_stdout(sys.stderr), show_progress() as progress:
        result = verify_set(open_for_review(reference, out), settings, progress=progress)
    if as_json:
        print_json(result.model_dump(mode="json"))
    else:
        for table in build_verification_tables(result):
            print_table(table, MAX_TABLE_ROWS)
        print_stdout(f"\n{format_verification_summary(result)}")

"""`curation eval`, `baseline` and `compare`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

import curation
from curation.cli.failures import report_group_outcomes
from curation.cli.options import (
    DepsOption,
    JsonOption,
    JudgeModelOption,
    MaxCostOption,
    ModelOption,
    OutOption,
    StubsOption,
    TargetOption,
)
from curation.cli.output import print_json, print_stdout, print_table, show_progress
from curation.errors import CurationError
lazy from curation.evaluation.api import Evaluation
lazy from curation.evaluation.gate.comparison import build_comparison_table
lazy from curation.evaluation.gate.extension import add_new_cases, describe_extension
lazy from curation.evaluation.gate.redaction import encode_results
lazy from curation.evaluation.gate.storage import (
    accept_baseline,
    find_latest_results,
    read_results,
    resolve_baseline_path,
)
lazy from curation.privacy.outputs import redact_output
lazy from curation.report.gate.html import render_gate_report
lazy from curation.report.gate.junit import render_gate_junit
lazy from curation.report.gate.markdown import render_gate_markdown
lazy from curation.report.gate.tables import build_gate_tables
lazy from curation.report.gate.text import format_gate_lines
lazy from curation.settings import load_settings

MAX_TABLE_ROWS = 40

app = Typer()


@app.command("eval")
def evaluate_agent(
    reference: Annotated[
        str, Argument(metavar="SET", help="name, name@v3, a version directory or a Pydantic Evals file.")
    ],
    target: TargetOption = None,
    deps: DepsOption = None,
    stubs: StubsOption = None,
    policy: Annotated[str | None, Option(help="module:attr of a guard policy to add to the agent's policies.")] = None,
    evaluator: Annotated[list[str] | None, Option(help="module:attr of an evaluator or its class.")] = None,
    live: Annotated[list[str] | None, Option(help="A tool or MCP server to call live instead of replaying.")] = None,
    model: ModelOption = None,
    judge_model: JudgeModelOption = None,
    repeat: Annotated[int | None, Option(help="Trials per case. [default: 1]")] = None,
    concurrency: Annotated[int | None, Option(help="Maximum concurrent trials. [default: 16]")] = None,
    timeout: Annotated[float | None, Option(help="Timeout per trial, in seconds. [default: 120]")] = None,
    max_cost: MaxCostOption = None,
    min_rate: Annotated[float | None, Option(help="Minimum pass rate for every axis, from 0 to 1.")] = None,
    baseline: Annotated[str | None, Option(help="Results to compare with. [default: accepted baseline]")] = None,
    no_baseline: Annotated[bool, Option("--no-baseline", help="Ignore the accepted baseline.")] = False,
    approved: Annotated[bool, Option("--approved", help="Run only the approved cases.")] = False,
    case: Annotated[list[str] | None, Option(metavar="NAME", help="Run only this case. Repeatable.")] = None,
    cluster: Annotated[
        list[str] | None, Option(metavar="ID", help="Run only this cluster's cases. Repeatable.")
    ] = None,
    group: Annotated[
        list[str] | None, Option(metavar="ID", help="Run only this failure group's cases. Repeatable.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Resume an interrupted run, if the agent is unchanged.")] = False,
    rescore: Annotated[
        str | None, Option(metavar="RESULTS", help="Score these saved results again, without running the agent.")
    ] = None,
    save: Annotated[Path | None, Option(help="Also write the full results to this JSON file.")] = None,
    junit: Annotated[Path | None, Option(help="Write JUnit XML to this file.")] = None,
    markdown: Annotated[Path | None, Option(help="Write a Markdown summary for a pull request to this file.")] = None,
    html: Annotated[Path | None, Option(help="Write an HTML report with failure trajectories to this file.")] = None,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Evaluate an agent on a set and apply the gate. Exit status: 0 pass, 1 fail, 3 inconclusive."""
    with redirect_stdout(sys.stderr), show_progress() as progress:  # User code may print to stdout.
        evaluation = curation.evaluate(
            reference,
            target,
            deps=deps,
            stubs=stubs,
            policy=policy,
            evaluators=evaluator,
            live=live or None,
            model=model,
            judge_model=judge_model,
            repeat=repeat,
            concurrency=concurrency,
            timeout_s=timeout,
            max_cost_usd=max_cost,
            min_rate=min_rate,
            baseline=False if no_baseline else baseline,
            approved_only=approved or None,
            cases=case or None,
            clusters=cluster or None,
            groups=group or None,
            resume=resume,
            rescore=rescore,
            out=out,
            progress=progress,
        )
    if as_json:
        gate = evaluation.gate
        report = gate.model_copy(update={"notes": redact_output(gate.notes), "groups": redact_output(gate.groups)})
        print_json(report.model_dump(mode="json") | {"results": evaluation.path})
    else:
        print_evaluation(evaluation)
        print_stdout(f"Results: {evaluation.path}")
    export_evaluation(evaluation, save=save, junit=junit, markdown=markdown, html=html)
    has_group_failure = bool(group and report_group_outcomes(reference, out, group, evaluation.results))
    # Without a baseline, a known failure is not accepted, even if it fails no axis.
    raise Exit(1 if has_group_failure and no_baseline else evaluation.gate.exit_code)


def print_evaluation(evaluation: Evaluation) -> None:
    """Print the gate tables and summary lines of `evaluation` to stdout."""
    for table in build_gate_tables(evaluation.results, evaluation.gate):
        print_table(table, MAX_TABLE_ROWS)
    print_stdout("\n" + "\n".join(format_gate_lines(evaluation.results, evaluation.gate)))


def export_evaluation(evaluation: Evaluation, **paths: Path | None) -> None:
    """Write `evaluation` to `paths`, keyed by format: `save` (JSON), `junit`, `markdown` or `html`. Skips None."""
    renderers = {"junit": render_gate_junit, "markdown": render_gate_markdown, "html": render_gate_report}
    for format_name, path in paths.items():
        if path:
            results = evaluation.results
            text = (
                encode_results(results) if format_name == "save" else renderers[format_name](results, evaluation.gate)
            )
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")


@app.command("baseline")
def set_baseline(
    results: Annotated[str | None, Argument(help="Saved results. [default: the latest]")] = None,
    to: Annotated[str | None, Option(help="Output path. [default: in the set's directory]")] = None,
    case: Annotated[list[str] | None, Option(help="Accept only this case. Repeat it for several.")] = None,
    new: Annotated[
        bool, Option("--new", help="Only add the cases that the baseline lacks, if the run passed.")
    ] = False,
) -> None:
    """Accept a run as the baseline for later runs of its set."""
    source = results or find_latest_results(load_settings().results)
    if new:
        if case:
            raise CurationError("--new and --case cannot be combined. Run the command once for each.")
        saved_results = read_results(source)
        destination = resolve_baseline_path(saved_results, to)
        print_stdout(describe_extension(len(add_new_cases(saved_results, destination)), destination))
        return
    destination = accept_baseline(source, to, case or ())
    print_stdout(f"Accepted {source} as {destination}." + " Commit that file." * ("://" not in destination))


@app.command("compare")
def compare_results(
    results: Annotated[list[str], Argument(help="Two or more saved results.")],
    markdown: Annotated[bool, Option("--markdown", help="Print Markdown.")] = False,
) -> None:
    """Compare runs, such as those of two models, on quality, cost and latency."""
    table = build_comparison_table([read_results(path) for path in results])
    print(table.to_markdown(None)) if markdown else print_table(table)

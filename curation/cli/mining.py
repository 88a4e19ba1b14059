"""`curation runs` and `curation mine`."""

from collections import Counter
from itertools import chain, islice
from typing import Annotated

from typer import Option, Typer
lazy import msgspec

import curation
from curation._internal.tables import Table
from curation._internal.text import format_count, format_single_line
from curation.cli.options import JsonOption, OutOption, SinceOption, SourcesArgument, StoreOption, UntilOption
from curation.cli.output import format_relative_path, print_json, print_stdout, print_table, show_progress
lazy from curation.mining.pipeline import MiningResult
lazy from curation.sets.summary import build_funnel_table, build_groups_table

MAX_RUN_ROWS = 20
MAX_GROUP_ROWS = 8

app = Typer()


@app.command("runs")
def list_runs(
    sources: SourcesArgument = None, since: SinceOption = None, until: UntilOption = None, as_json: JsonOption = False
) -> None:
    """List the runs in the trace sources, redacted."""
    with show_progress() as progress:
        remaining_runs = curation.read_runs(sources, since=since, until=until, progress=progress)
        first_runs = list(islice(remaining_runs, MAX_RUN_ROWS))
    if as_json:
        for run in chain(first_runs, remaining_runs):
            print_json(msgspec.to_builtins(run))
        return
    counts_by_agent: dict[str, Counter[str]] = {}
    for run in chain(first_runs, remaining_runs):
        counts_by_agent.setdefault(run.agent, Counter()).update(
            runs=1,
            retried=(run.attempts or 0) > 1,
            errors=run.outcome == "error",
            unknown=run.attempts is None,
            unusable=run.prompt_gap is not None,
        )
    rows = [
        (
            run.started_at and f"{run.started_at:%Y-%m-%d %H:%M}",
            run.agent,
            run.attempts,
            run.outcome,
            format_single_line(run.prompt or f"({run.prompt_gap})", 50),
        )
        for run in first_runs
    ]
    print_table(
        Table(f"First {format_count(len(rows), 'run')}", ("Started", "Agent", "Attempts", "Outcome", "Prompt"), rows)
    )
    columns = "Agent", "Runs", "Retried", "Errors", "Attempts unknown", "No usable prompt"
    print_table(
        Table("All runs", columns, [(agent, *map(int, counts.values())) for agent, counts in counts_by_agent.items()])
    )


@app.command("mine")
def mine_traces(
    sources: SourcesArgument = None,
    name: Annotated[str | None, Option(help="The set's name. [default: the agent's]")] = None,
    agent: Annotated[str | None, Option(help="Mine only this agent.")] = None,
    environment: Annotated[str | None, Option(help="Mine only this deployment environment.")] = None,
    out: OutOption = None,
    store: StoreOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    signal: Annotated[
        list[str] | None, Option(help="Signal that makes a run a candidate. Repeatable. See docs/guides/mining.md.")
    ] = None,
    feedback: Annotated[str | None, Option(help="A table of trace_id and score; low scores are candidates.")] = None,
    min_attempts: Annotated[int | None, Option(help="Attempts that make a run a candidate. [default: 2]")] = None,
    size: Annotated[int | None, Option(help="Maximum number of failure cases. [default: 300]")] = None,
    suspects: Annotated[
        int | None, Option(help="Maximum number of runs to add that look wrong but raised no error. [default: 100]")
    ] = None,
    control: Annotated[int | None, Option(help="Number of clean runs to add as controls. [default: 30]")] = None,
    seed: Annotated[int | None, Option(help="Random seed. [default: 0]")] = None,
    embedding_model: Annotated[str | None, Option(help="A sentence-transformers model name or directory.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Publish the next version of each agent's golden set. With no SOURCE, mine the run store if there is one."""
    with show_progress() as progress:
        results = curation.mine(
            sources,
            name=name,
            agent=agent,
            environment=environment,
            out=out,
            store=store,
            since=since,
            until=until,
            signals=signal or None,
            feedback=feedback,
            min_attempts=min_attempts,
            size=size,
            suspects=suspects,
            control=control,
            seed=seed,
            embedding_model=embedding_model,
            progress=progress,
        )
    if as_json:
        print_json({"sets": [result.to_summary() for result in results]})
    else:
        for result in results:
            print_mining_result(result)


def print_mining_result(result: MiningResult) -> None:
    """Print the funnel, failure groups and report path of `result`, or a notice that the set is unchanged."""
    golden_set = result.golden
    if not result.is_new:
        print_stdout(f"{golden_set.label} already holds this set, so no new version was published.")
        return
    print_table(build_funnel_table(golden_set.manifest))
    if golden_set.manifest.signatures:
        print_table(build_groups_table(golden_set.manifest), MAX_GROUP_ROWS)
    strata = ", ".join(f"{count} {stratum}" for stratum, count in golden_set.manifest.strata.items())
    print_stdout(
        f"\nPublished {golden_set.label}: {format_count(len(golden_set.records), 'case')} ({strata}).", "bold green"
    )
    print_stdout(f"Report: {format_relative_path(golden_set.directory)}/report.html")

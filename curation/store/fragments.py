"""Write the runs of trace fragments. A clean run is parsed in full only if its content is kept.

Each step is applied to a whole batch before the next starts. That is faster than taking one fragment through all the
steps, because a step's code and data stay in the CPU caches.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

from curation.store.features import extract_features
from curation.store.rows import RunWriter
from curation.store.samples import PendingRow
from curation.store.turns import describe_turn
from curation.traces.conventions.run_summary import RunSummary
from curation.traces.scan import MALFORMED_INPUT_ERRORS, ReadStatistics, TraceFragment

MAX_BATCH_BYTES = 8 * 2**20
MAX_BATCH_FRAGMENTS = 1000

type _SummarizedFragment = tuple[TraceFragment, dict[str, RunSummary]]


def write_fragments(
    fragments: Iterable[TraceFragment], writer: RunWriter, statistics: ReadStatistics
) -> Iterator[tuple[TraceFragment, bool]]:
    """Write the runs of `fragments` to `writer`, and yield each fragment with whether it has runs.

    A malformed trace is counted in `statistics`.
    """
    batch, batch_bytes = [], 0
    for fragment in fragments:
        batch.append(fragment)
        batch_bytes += fragment.size
        if batch_bytes >= MAX_BATCH_BYTES or len(batch) == MAX_BATCH_FRAGMENTS:
            yield from _write_batch(batch, writer, statistics)
            batch, batch_bytes = [], 0
    yield from _write_batch(batch, writer, statistics)


def _write_batch(
    fragments: list[TraceFragment], writer: RunWriter, statistics: ReadStatistics
) -> Iterator[tuple[TraceFragment, bool]]:
    """Write the runs of `fragments`, and yield each fragment with whether it has any."""
    pending_fragments = [
        (fragment, fragment.summarize_runs(with_usage=writer.needs_usage) if writer.accepts_summaries else {})
        for fragment in fragments
    ]
    summary_rows = _describe_summaries([s for _, summaries in pending_fragments for s in summaries.values()], writer)
    # A sample can reject a selected run once it is parsed, such as an evaluation run, so the others wait for that.
    while pending_fragments:
        rows = {
            id(summary.run): row
            for _, summaries in pending_fragments
            for summary in summaries.values()
            if (row := summary_rows.get(id(summary.run)))
        }
        selected_ids = {id(row.run) for row in writer.select_content_rows(rows.values())}
        ready_fragments, waiting_fragments = list[_SummarizedFragment](), list[_SummarizedFragment]()
        for fragment, summaries in pending_fragments:
            is_ready = not selected_ids or any(id(summary.run) in selected_ids for summary in summaries.values())
            (ready_fragments if is_ready else waiting_fragments).append((fragment, summaries))
        yield from _write_runs(ready_fragments, rows, rows.keys() - selected_ids, writer, statistics)
        pending_fragments = waiting_fragments


def _write_runs(
    fragments: list[_SummarizedFragment],
    summary_rows: dict[int, PendingRow],
    final_ids: set[int],
    writer: RunWriter,
    statistics: ReadStatistics,
) -> list[tuple[TraceFragment, bool]]:
    """Write the runs of `fragments`. Those in `final_ids` come from `summary_rows`, and the others are parsed."""
    runs_per_fragment = [
        fragment.assemble_runs(statistics, {key: s for key, s in summaries.items() if id(s.run) in final_ids})
        for fragment, summaries in fragments
    ]
    # A run keeps the columns of its summary, so that they do not depend on whether it was sampled.
    rows_by_run = {(row.run.trace_id, row.run.run_id): row for row in summary_rows.values()}
    parsed_rows: list[PendingRow] = []
    for (fragment, _), runs in zip(fragments, runs_per_fragment, strict=True):
        try:
            parsed_rows += [
                writer.describe_run(run, rows_by_run.get((run.trace_id, run.run_id)))
                for run in runs
                if id(run) not in final_ids
            ]
        except MALFORMED_INPUT_ERRORS:
            fragment.record_malformed(statistics)
            runs.clear()
    for run in chain.from_iterable(runs_per_fragment):
        if id(run) in final_ids:
            writer.add_summary(summary_rows[id(run)])
    for row in parsed_rows:
        writer.add_row(row)
    return [(fragment, bool(runs)) for (fragment, _), runs in zip(fragments, runs_per_fragment, strict=True)]


def _describe_summaries(summaries: list[RunSummary], writer: RunWriter) -> dict[int, PendingRow]:
    """Return the rows of `summaries` by the `id()` of their run.

    A run with evidence is left out, because confirming it takes the tool definitions. So is every run if one is
    malformed, because full parsing reports which.
    """
    try:
        turns = [describe_turn(summary.run, writer.hash_key, summary.turn_messages) for summary in summaries]
        all_features = [extract_features(summary.run, writer.hash_key) for summary in summaries]
        return {
            id(summary.run): writer.create_row(summary.run, turn, features)
            for summary, turn, features in zip(summaries, turns, all_features, strict=True)
            if not features.evidence
        }
    except MALFORMED_INPUT_ERRORS:
        return {}

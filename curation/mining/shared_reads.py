"""Collect the reads of runs that are not cases, so that replay can answer a call that a case did not record."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from curation.mining.deduplication import KEY_CHARS, compute_request_key
from curation.privacy.detection.free_text import collect_free_text, split_sentences
from curation.publishing.records import build_case
from curation.publishing.shared_runs import MinedSharedRun
from curation.sets.cases import RecordedCall, Recording, SharedRun
from curation.sets.json_values import encode_sorted
from curation.sets.shared_calls import compute_context, select_shareable_calls
from curation.sets.tool_profiles import ToolCatalog
from curation.settings import EvalSettings
from curation.store.table import RunTable

MAX_SAMPLED_RUNS = 1_000
MAX_TOTAL_BYTES = 1_000_000
MAX_FREE_TEXT_CHARS = 60_000  # distinct sentences; bounds the time of the personal data model
MAX_CALL_BYTES = 50_000
MAX_RUNS_PER_CALL = 3


@dataclass(frozen=True, eq=False)
class _SampledRun:
    draw: int
    shared_run: SharedRun
    """Without calls."""
    recording: Recording
    source: dict[str, Any]


@dataclass(frozen=True)
class _Read:
    run: _SampledRun
    call: RecordedCall
    byte_count: int


def collect_shared_runs(
    table: RunTable, rows: pl.DataFrame, case_trace_ids: Collection[str], eval_settings: EvalSettings | None = None
) -> list[SharedRun]:
    """Return about `MAX_TOTAL_BYTES` of reads from a deterministic sample of the runs that are not cases.

    Publishing removes the calls that hold a private value and the runs of rejected requests.

    Args:
        table: The table from which run content is read.
        rows: The agent's in-scope summary rows.
        case_trace_ids: The traces of the set's cases, whose recordings already hold their calls.
        eval_settings: Its `tools` and `read_only` override the inferred effect of a tool.
    """
    sampled_rows = (
        rows.filter("has_content", ~pl.col("trace_id").is_in(list(case_trace_ids)))
        .bottom_k(MAX_SAMPLED_RUNS, by="draw")
        .sort("part", "row")
    )
    runs, catalog = _read_sample(table, sampled_rows, eval_settings)
    calls_by_run: dict[_SampledRun, list[RecordedCall]] = defaultdict(list)
    for read_call in _fit_size_limit(_group_identical_reads(runs, catalog)):
        calls_by_run[read_call.run].append(read_call.call)
    return [
        MinedSharedRun(
            **run.shared_run.model_dump(exclude={"calls"}), calls=sorted(calls, key=_get_call_key), source=run.source
        )
        for run, calls in sorted(calls_by_run.items(), key=lambda item: (item[0].shared_run.trace_id, item[0].draw))
    ]


def _read_sample(
    table: RunTable, rows: pl.DataFrame, eval_settings: EvalSettings | None
) -> tuple[list[_SampledRun], ToolCatalog]:
    """Return the runs of `rows` that made a call, ordered by `draw`, and the catalog of their tools."""
    runs: list[_SampledRun] = []
    tool_names: set[str] = set()
    for draw, run in zip(rows["draw"], table.read_runs(rows), strict=True):
        if all(call.kind == "output" for call in run.tool_calls):
            continue
        # Tool definitions are large and repeat in every run, so only one per name is converted and retained.
        run.tools = tuple(tool for tool in run.tools if tool.name not in tool_names)
        run.delegated_tools, run.output_schema = (), None
        tool_names.update(tool.name for tool in run.tools)
        case, recording = build_case(run, "", "control")
        shared_run = SharedRun(
            trace_id=run.trace_id,
            request_key=compute_request_key(run)[:KEY_CHARS],
            context=compute_context(run.trace_id, case.inputs.metadata, recording.instructions),
        )
        source = {
            "prompt": case.inputs.prompt,
            "history": case.inputs.history,
            "metadata": case.inputs.metadata,
            "instructions": recording.instructions,
            "output": [case.metadata.observed_output, case.metadata.error],
            "calls": [[call.arguments, call.result] for call in recording.all_calls],
        }
        runs.append(_SampledRun(draw, shared_run, recording, source))
    runs.sort(key=lambda run: run.draw)
    return runs, ToolCatalog(((run.source["prompt"], run.recording) for run in runs), eval_settings)


def _group_identical_reads(runs: Iterable[_SampledRun], catalog: ToolCatalog) -> dict[str, list[list[_Read]]]:
    """Return, by tool name, the reads to keep for each distinct call, in order of first occurrence in `runs`."""
    reads_by_key: dict[str, dict[str, _Read]] = defaultdict(dict)
    for run in runs:
        for recorded_call in select_shareable_calls(run.recording, catalog):
            call = recorded_call.model_copy(update={"id": None, "step": 0})
            if (byte_count := _count_bytes(call)) <= MAX_CALL_BYTES:
                reads_by_key[_get_call_key(call)].setdefault(run.shared_run.trace_id, _Read(run, call, byte_count))
    groups_by_tool = defaultdict(list)
    for reads in reads_by_key.values():
        group = _select_diverse_reads(list(reads.values()))
        groups_by_tool[group[0].call.name].append(group)
    return groups_by_tool


def _select_diverse_reads(reads: list[_Read]) -> list[_Read]:
    """Return up to `MAX_RUNS_PER_CALL` of the `reads` of one call, preferring a new result, then new context values.

    Replay needs disagreeing results to detect that a tool's result depends on the context or on the time.
    """
    remaining_reads, selected_reads = reads[1:], reads[:1]
    while remaining_reads and len(selected_reads) < MAX_RUNS_PER_CALL:
        results = [read_call.call.result for read_call in selected_reads]
        seen_values = {item for read_call in selected_reads for item in read_call.run.shared_run.context.items()}
        ranks = [
            (read_call.call.result in results, -len(read_call.run.shared_run.context.items() - seen_values))
            for read_call in remaining_reads
        ]
        selected_reads.append(remaining_reads.pop(ranks.index(min(ranks))))
    return selected_reads


def _fit_size_limit(groups_by_tool: Mapping[str, Sequence[list[_Read]]]) -> Iterator[_Read]:
    """Yield reads up to `MAX_TOTAL_BYTES` and `MAX_FREE_TEXT_CHARS`, from the tool that has used the fewest bytes.

    A group is kept whole or not at all, so the limit never hides a disagreement.
    """
    queue = [(0, name, 0) for name in sorted(groups_by_tool)]
    remaining_bytes, included_runs = MAX_TOTAL_BYTES, set[_SampledRun]()
    remaining_chars, included_sentences = MAX_FREE_TEXT_CHARS, set[str]()
    while queue:
        used_bytes, name, index = heapq.heappop(queue)
        group = groups_by_tool[name][index]
        new_runs = {read_call.run for read_call in group} - included_runs
        byte_count = sum(read_call.byte_count for read_call in group) + sum(
            _count_bytes(run.shared_run) for run in new_runs
        )
        new_sentences = _collect_sentences(group) - included_sentences if byte_count <= remaining_bytes else set()
        char_count = sum(map(len, new_sentences))
        if byte_count <= remaining_bytes and char_count <= remaining_chars:
            remaining_chars -= char_count
            included_sentences |= new_sentences
            remaining_bytes, used_bytes = remaining_bytes - byte_count, used_bytes + byte_count
            included_runs |= new_runs
            yield from group
        if index + 1 < len(groups_by_tool[name]):
            heapq.heappush(queue, (used_bytes, name, index + 1))


def _collect_sentences(reads: Iterable[_Read]) -> set[str]:
    texts = collect_free_text([[read_call.call.arguments, read_call.call.result] for read_call in reads])
    return {sentence for text in texts for _, sentence in split_sentences(text)}


def _get_call_key(call: RecordedCall) -> str:
    return encode_sorted([call.name, call.server, call.arguments])


def _count_bytes(value: RecordedCall | SharedRun) -> int:
    return len(value.model_dump_json(exclude_defaults=True).encode())

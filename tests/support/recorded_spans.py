"""Cached loaders for the recorded traces, as spans and as expected run summaries."""

from functools import cache

from curation import read_runs
from tests.support.paths import RECORDED_DIRECTORY
from tests.support.services import load_flat_spans

LATEST_RECORDING = RECORDED_DIRECTORY / "2.85.0-v5.jsonl.gz"


load_recorded_spans = cache(load_flat_spans)


def summarize_runs(source, since="all"):
    return {
        (run.trace_id, run.run_id): (
            (run.parent_run_id, run.agent, run.prompt, run.prompt_gap, run.instructions, run.history),
            (run.outcome, run.output, run.attempts, run.input_tokens, run.metadata, [tool.name for tool in run.tools]),
            [(retry.cause, retry.tool, retry.message) for retry in run.retries],
            [(call.name, call.arguments, call.status) for call in run.tool_calls],
        )
        for run in read_runs(source, since=since)
    }


summarize_recorded_runs = cache(summarize_runs)

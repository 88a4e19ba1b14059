"""Read trace files into runs."""

from curation import read_runs


def read_all_runs(*sources):
    return list(read_runs(sources, since="all"))


def summarize_runs(runs):
    return sorted(
        (run.trace_id, run.run_id, run.parent_run_id or "", str((run.attempts, run.retries, run.tool_calls)))
        for run in runs
    )

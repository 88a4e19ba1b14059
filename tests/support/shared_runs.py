"""Build runs with tool calls, and publish a set that has shared calls."""

from pathlib import Path

import polars as pl

from curation import GoldenSet
from curation.mining.deduplication import build_case_name, compute_request_key
from curation.mining.shared_reads import collect_shared_runs
from curation.privacy.redaction import RedactionOptions
from curation.publishing.records import build_case
from curation.publishing.release import release_version
from curation.sets.manifest import Manifest
from curation.sets.repository import SetRepository
from curation.sets.tables import MEMBERS_SCHEMA, Draft
from curation.settings import load_settings
from curation.store.content_filter import ContentFilter
from curation.store.rows import RunWriter
from curation.store.table import RunTable
from curation.traces.run import AgentRun, ToolCall
from curation.traces.window import Window
from tests.support.traffic import NOW


def build_call(name, arguments, result="shipped", status="ok"):
    return ToolCall(name, arguments, status=status, result=result)


def build_run(number, *calls, **fields):
    defaults = {"prompt": f"where is order {number}", "started_at": NOW, "outcome": "success", "output": "on its way"}
    return AgentRun(trace_id=f"{number:032x}", run_id="1", source="", tool_calls=list(calls), **defaults | fields)


def collect_from_runs(runs, case_trace_ids=(), **options):
    """Redact and store `runs` with the default rules, and return their shared runs."""
    with RunWriter(Path("runs.parquet"), ContentFilter(Window(), RedactionOptions(), include_all=True)) as writer:
        for run in runs:
            writer.add_row(writer.describe_run(run))
    table = RunTable.open([Path("runs.parquet")])
    return collect_shared_runs(table, table.rows, case_trace_ids, **options)


def publish_runs(case_runs, other_runs):
    """Publish the set `s` under the project's settings, with `case_runs` as cases and the reads of `other_runs`."""
    cases = [build_case(run, build_case_name(compute_request_key(run), None), "control") for run in case_runs]
    golden_set = GoldenSet(
        Manifest(name="s", agent="agent", created_at=NOW),
        [case for case, _ in cases],
        {recording.case: recording for _, recording in cases},
        shared_runs=collect_from_runs(other_runs) if other_runs else [],
    )
    draft, settings = Draft(golden_set, pl.DataFrame(schema=MEMBERS_SCHEMA)), load_settings()
    repository = SetRepository(settings.repository_location)
    return release_version(repository, "s", lambda _: draft, settings.privacy, settings.store.location)[0]

import json
import threading
from itertools import pairwise
from pathlib import Path

import polars as pl
import pytest
from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel

from curation import read_runs
from curation.privacy.redaction import RedactionOptions
from curation.store import features, fragments, rows
from curation.store.content_filter import ContentFilter
from curation.store.jobs import run_scan_job
from curation.store.tombstones import Tombstones
from curation.store.workers import open_worker_pool, partition_jobs
from curation.traces.scan import MALFORMED_TRACE_MESSAGE, PartitionRange
from curation.traces.sources.files import find_files
from curation.traces.window import Window
from tests.support.traffic import build_trace, write_traces


def write_clean_traces(count):
    write_traces(Path("traces.jsonl"), [build_trace("clean", f"Book flight {n}", n) for n in range(1, count + 1)])
    return find_files("traces.jsonl")


def scan_file(**options):
    content_filter = ContentFilter(Window(), RedactionOptions(), **options)
    statistics = run_scan_job([PartitionRange(0, *find_files("traces.jsonl"))], content_filter, Path("rows.parquet"))
    return pl.read_parquet("rows.parquet").sort("draw"), statistics


@pytest.mark.parametrize("batch_size", [1, 7, 1000])
def test_sample_is_the_lowest_draws_at_any_batch_size(monkeypatch, batch_size):
    write_clean_traces(40)
    all_rows, _ = scan_file(sample_size=40)
    monkeypatch.setattr(fragments, "MAX_BATCH_FRAGMENTS", batch_size)
    sampled_rows, _ = scan_file(sample_size=5)
    assert sampled_rows["has_content"].to_list() == [True] * 5 + [False] * 35
    assert sampled_rows.head(5).equals(all_rows.head(5))
    assert sampled_rows.drop("has_content", "run").equals(all_rows.drop("has_content", "run"))


def test_erased_runs_do_not_take_slots_of_the_sample():
    write_clean_traces(40)
    erased_ids = scan_file()[0]["trace_id"][:30]
    tombstones = Tombstones(key="key", traces=frozenset(map(Tombstones(key="key").hash_id, erased_ids)))
    sampled_rows, _ = scan_file(sample_size=5, tombstones=tombstones)
    assert sampled_rows["has_content"].to_list() == [False] * 30 + [True] * 5 + [False] * 5


def test_run_whose_features_cannot_be_computed_is_skipped_alone(monkeypatch):
    def extract_features(run, hash_key):
        if run.prompt == "Book flight 2":
            raise TypeError
        return features.extract_features(run, hash_key)

    for module in (fragments, rows):
        monkeypatch.setattr(module, "extract_features", extract_features)
    write_clean_traces(4)
    stored_rows, statistics = scan_file(sample_size=0)
    assert len(stored_rows) == 3
    assert [cause for _, _, cause in statistics.errors] == [MALFORMED_TRACE_MESSAGE]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_small_chat_log_is_split_into_adjacent_ranges(encoding):
    messages = [{"role": "user", "content": "Where is my order? " * 100}, {"role": "assistant", "content": "Shipped."}]
    Path("chats.jsonl").write_text((json.dumps({"messages": messages}) + "\n") * 4000, encoding)
    ranges = [partition_range for [partition_range] in partition_jobs(find_files("chats.jsonl"))]
    assert len(ranges) == 4
    assert (ranges[0].start, ranges[-1].stop) == (0, None)
    assert all(first.stop == second.start for first, second in pairwise(ranges))


@pytest.mark.parametrize("job_bytes", [4000, 2**30])
def test_turn_that_later_records_repeat_is_one_run_across_jobs(monkeypatch, job_bytes):
    monkeypatch.setattr("curation.store.workers.JOB_BYTES", job_bytes)
    agent, history, trace_ids = Agent(TestModel()), [], [f"{number:032x}" for number in range(1, 6)]
    with Path("histories.jsonl").open("w") as file:
        for trace_id in trace_ids:
            history = (result := agent.run_sync("Hello", message_history=history)).all_messages()
            print(json.dumps({"trace_id": trace_id, "messages": json.loads(result.all_messages_json())}), file=file)
    assert sorted(run.trace_id for run in read_runs("histories.jsonl", since="all")) == trace_ids


def test_small_span_file_is_one_job():
    [file] = write_clean_traces(400)
    assert file.stored_bytes > 5 * 2**20
    assert list(partition_jobs([file])) == [[PartitionRange(0, file)]]


def test_single_job_runs_in_the_calling_thread_so_that_it_can_be_interrupted():
    with open_worker_pool(1, "os") as pool:
        assert pool.submit(threading.get_ident).result() == threading.get_ident()

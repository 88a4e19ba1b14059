from collections import Counter

from curation.mining import shared_reads
from curation.sets.serialization import encode_json_lines
from curation.settings import EvalSettings
from tests.support.mining import mine_golden_set
from tests.support.shared_runs import build_call, build_run, collect_from_runs
from tests.support.traffic import build_trace, write_traces


def build_order_run(number, result="shipped", **fields):
    return build_run(number, build_call("get_order", {"order_id": f"A{number}"}, result), **fields)


def list_calls(runs):
    return [call for run in runs for call in run.calls]


def test_only_reads_before_a_write_from_runs_that_are_not_cases_are_collected():
    calls = [
        build_call("get_order", {"order_id": "before"}),
        build_call("get_contact", {"order_id": "before"}, "someone@mail.net"),
        build_call("cancel_order", {"order_id": "before"}),
        build_call("get_order", {"order_id": "after"}),
    ]
    [run] = collect_from_runs([build_order_run(1), build_run(2, *calls), build_run(3)], {f"{1:032x}"})
    assert [(call.name, call.arguments) for call in run.calls] == [("get_order", {"order_id": "before"})]


def test_configured_effect_outranks_the_inferred_one():
    settings = EvalSettings(tools={"get_order": {"effect": "write"}})
    assert collect_from_runs([build_order_run(1)], eval_settings=settings) == []


def test_identical_call_keeps_three_runs_with_a_disagreeing_result_and_another_context():
    def build_stock_run(number, result, region):
        return build_run(number, build_call("get_stock", {"sku": "A"}, result), metadata={"region": region})

    runs = [build_stock_run(number, 5, "north") for number in range(1, 40)]
    shared_runs = collect_from_runs([*runs, build_stock_run(40, 0, "north"), build_stock_run(41, 5, "south")])
    assert sorted(call.result for call in list_calls(shared_runs)) == [0, 5, 5]
    assert len({run.context["region"] for run in shared_runs}) == 2


def test_size_limit_is_divided_between_tools():
    runs = [
        build_run(
            number,
            build_call("get_manual", {"page": number}, "text " * 2_000),
            build_call("get_order", {"order_id": number}),
            build_call("get_archive", {"year": number}, "text " * 11_000 if number == 1 else "none"),
        )
        for number in range(1, 201)
    ]
    shared_runs = collect_from_runs(runs)
    call_counts = Counter(call.name for call in list_calls(shared_runs))
    assert (call_counts["get_order"], call_counts["get_archive"]) == (200, 199)
    assert 980_000 < len(encode_json_lines(shared_runs)) < 1_010_000


def test_sample_is_bounded_independent_of_order_and_stable_as_the_window_moves(monkeypatch):
    monkeypatch.setattr(shared_reads, "MAX_SAMPLED_RUNS", 50)
    runs = list(map(build_order_run, range(1, 211)))
    first_sample = collect_from_runs(runs[:200])
    assert len(first_sample) == 50 and first_sample == collect_from_runs(runs[199::-1])
    assert sum(run in first_sample for run in collect_from_runs(runs[10:])) >= 44


def test_mining_publishes_shared_runs_and_is_idempotent(tmp_path):
    traces = [build_trace("multi_step_no_retry", f"find flight {number}", number) for number in range(1, 4)]
    write_traces(tmp_path / "in/t.jsonl", [*traces, build_trace("tool_crash", "book a seat", 4)])
    golden_set = mine_golden_set("in", control=1)
    shared_trace_ids = {run.trace_id for run in golden_set.shared_runs}
    assert shared_trace_ids and shared_trace_ids.isdisjoint(case.metadata.trace_id for case in golden_set.records)
    assert mine_golden_set("in", control=1).label == golden_set.label


def test_distinct_free_text_is_limited(monkeypatch):
    monkeypatch.setattr("curation.mining.shared_reads.MAX_FREE_TEXT_CHARS", 100)
    runs = [
        build_run(index, build_call("get_note", {"id": f"N{index}"}, f"a note of 25 characters {index}"))
        for index in range(10)
    ]
    assert len(collect_from_runs(runs)) == 4

import json
import re
from collections import Counter
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest

from curation.sets.labels import Label, append_labels
from curation.traces.run import Retry
from tests.support.bedrock import build_structured_output, generate_example, get_output_schema
from tests.support.mining import get_drop_counts, mine_golden_set
from tests.support.suspects import CHECK_TIME, MONDAY, build_correct_runs, build_run, build_wrong_runs, store_runs

JUDGE_SETTINGS = '[eval]\njudge_model = "global.anthropic.claude-sonnet-4-5-20250929-v1:0"\n'


def mine_store(**options):
    return mine_golden_set(**{"now": CHECK_TIME} | options)


def get_cases(golden_set, stratum):
    """Return the metadata of the cases in `stratum`, by run number."""
    cases = (case.metadata for case in golden_set.records if case.metadata.stratum == stratum)
    return {int(metadata.trace_id, 16): metadata for metadata in cases}


@pytest.fixture
def judge(bedrock):
    """Configure a judge that fails the runs with an even order number, and writes one group title."""

    def respond(request):
        answer = generate_example(get_output_schema(request))
        if "task_completion" in answer:
            is_passing = int(re.search(r"O-(\d+)", json.dumps(request["messages"]))[1]) % 2 == 1
            return build_structured_output(request, {name: {"reason": "So.", "pass": is_passing} for name in answer})
        return build_structured_output(request, {"title": "Wrong delivery day", "likely_cause": "Date arithmetic."})

    bedrock.responder = respond
    Path("curation.toml").write_text(JUDGE_SETTINGS)
    return bedrock


def list_verdict_requests(bedrock):
    return [text for request in bedrock.requests if "task_completion" in (text := str(request))]


def test_suspects_are_spread_over_causes_and_are_never_controls(bedrock):
    rare_runs = build_wrong_runs([21, 22], tool="book_courier")
    store_runs([*build_wrong_runs(range(1, 21)), *rare_runs, *build_correct_runs(range(30, 60))])
    golden_set = mine_store(suspects=6, control=50)
    suspects = get_cases(golden_set, "suspect")
    assert len(suspects) == 6 and {21, 22} <= suspects.keys() <= set(range(1, 23))
    assert get_cases(golden_set, "control").keys() == set(range(30, 60))
    assert [(group.cause, group.runs) for group in golden_set.manifest.signatures] == [
        ("weekday_mismatch", 20),
        ("weekday_mismatch", 2),
    ]
    assert sum(metadata.represents for metadata in suspects.values()) == 22
    for metadata in suspects.values():
        assert (metadata.reasons, metadata.judge_verdict) == (["suspect"], None)
        assert metadata.risk > 0.5 and "weekday" in metadata.risk_reasons[0] and metadata.cluster_id
    assert Counter(pl.read_parquet(golden_set.directory / "cases.parquet")["stratum"]) == {"suspect": 6, "control": 30}
    assert not bedrock.requests

    golden_set = mine_store(suspects=0, control=50, name="other")
    assert golden_set.manifest.strata == {"control": 30}


def test_retried_run_with_a_wrong_result_is_a_failure_in_both_groups():
    retry = Retry("tool_model_retry", "schedule_delivery", "That slot is taken")
    store_runs([*build_wrong_runs([1], attempts=2, retries=[retry]), *build_correct_runs(range(30, 40))])
    [metadata] = get_cases(mine_store(), "failure").values()
    assert (metadata.reasons, len(metadata.signatures), metadata.is_suspect) == (["retried", "suspect"], 2, True)


def test_suspects_are_retained_and_a_new_cause_displaces_few():
    store_runs([*build_wrong_runs(range(1, 13)), *build_correct_runs(range(30, 60))])
    first_suspects = get_cases(mine_store(suspects=8), "suspect")
    assert mine_store(suspects=8).manifest.version == 1

    tuesday = MONDAY + timedelta(days=1)
    new_runs = build_wrong_runs(range(100, 110), tool="book_courier", started_at=tuesday)
    store_runs([*build_wrong_runs(range(60, 80), started_at=tuesday), *new_runs])
    suspects = get_cases(mine_store(suspects=8, now=CHECK_TIME + timedelta(days=1), since="12h"), "suspect")
    assert len(suspects.keys() & first_suspects.keys()) == 5
    assert len(suspects.keys() & set(range(100, 110))) == 3


def test_positive_rating_removes_a_suspect():
    store_runs([*build_wrong_runs(range(1, 5)), *build_correct_runs(range(30, 60))])
    assert get_cases(mine_store(), "suspect").keys() == {1, 2, 3, 4}
    Path("feedback.csv").write_text(f"trace_id,score\n{1:032x},up\n")
    assert get_cases(mine_store(feedback="feedback.csv"), "suspect").keys() == {2, 3, 4}


def test_low_score_is_no_suspect_if_its_signal_is_not_selected():
    store_runs([build_run(1, scores={"accuracy": 0}), *build_correct_runs(range(30, 40))])
    assert mine_store(signals=["error"]).manifest.strata == {"control": 10}


def test_labeled_control_becomes_a_suspect_under_its_name():
    store_runs(build_correct_runs([1]))
    [control] = (golden_set := mine_store()).records
    label = Label(case=control.name, kind="decision", value="approved", by="reviewer", at=CHECK_TIME)
    append_labels(golden_set.location, [label])
    store_runs(build_wrong_runs([1]))
    for _ in range(2):
        [case] = (golden_set := mine_store()).records
        assert (case.name, case.metadata.stratum, golden_set.manifest.version) == (control.name, "suspect", 2)


def test_judge_replaces_cleared_suspects_and_its_verdicts_are_cached(judge):
    prompt = "I live at 48 Thornbury Road. Mail mt@fastmail.net. Please deliver order O-1002 on Sunday"
    runs = [*build_wrong_runs([1, *range(3, 9)]), *build_wrong_runs([2], prompt=prompt)]
    store_runs([*runs, *build_correct_runs(range(30, 60)), build_run(60)])
    golden_set = mine_store(suspects=5, control=50)
    suspects = get_cases(golden_set, "suspect")
    assert {number: case.judge_verdict for number, case in suspects.items()} == dict.fromkeys([2, 4, 6, 8], "incorrect")
    assert min(get_cases(golden_set, "control")) == 30
    assert get_drop_counts(golden_set)["cleared_by_judge"] == 4
    assert [(group.title, group.runs) for group in golden_set.manifest.signatures] == [("Wrong delivery day", 4)]
    assert len(list_verdict_requests(judge)) == 8
    assert not re.search("thornbury|fastmail", str(judge.requests), re.IGNORECASE)

    request_count = len(judge.requests)
    assert mine_store(suspects=5, control=50).manifest.version == 1
    assert len(judge.requests) == request_count


def test_suspects_beyond_the_cost_cap_are_mined_unconfirmed(judge, caplog):
    store_runs([*build_wrong_runs(range(2, 42, 2)), *build_correct_runs(range(50, 80))])
    Path("curation.toml").write_text(f"{JUDGE_SETTINGS}[mine]\nmax_cost_usd = 0")
    assert len(get_cases(mine_store(), "suspect")) == 20 and not judge.requests

    Path("curation.toml").write_text(f"{JUDGE_SETTINGS}[mine]\nmax_cost_usd = 0.02")
    verdicts = Counter(metadata.judge_verdict for metadata in get_cases(mine_store(), "suspect").values())
    assert 0 < verdicts["incorrect"] == len(list_verdict_requests(judge)) == 20 - verdicts[None] < 20
    assert "`mine.max_cost_usd` (0.02) was reached" in caplog.text


def test_judge_failure_does_not_stop_mining(judge, caplog):
    store_runs([*build_wrong_runs([1, 2]), *build_correct_runs(range(30, 60))])
    judge.inject_fault("AccessDeniedException", times=10)
    assert [metadata.judge_verdict for metadata in get_cases(mine_store(), "suspect").values()] == [None, None]
    assert "no verdict on 2 suspects: Check `judge_model`" in caplog.text

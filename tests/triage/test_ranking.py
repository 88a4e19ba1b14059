import random

import numpy as np
import polars as pl
import pytest

import curation
from curation.store.run_store import RunStore
from curation.traces.run import ToolCall
from curation.traces.window import Window
from curation.triage import neighbors
from curation.triage.conversations import Conversations
from curation.triage.learning import PRIOR_COEFFICIENTS, compute_auroc
from curation.triage.ranking import add_risks, rank_runs
from curation.triage.weights import SIGNAL_INDEXES
from tests.support.paths import ROOT
from tests.support.suspects import build_correct_runs, build_run, build_wrong_runs
from tests.support.triage import build_table, build_turn, write_chat_log


def build_exchange(number, order_number, size, note="The customer asked for it"):
    arguments = {"order_id": f"O-{order_number}", "size": size, "note": note}
    call = ToolCall("exchange_item", arguments, result="Done", status="ok")
    return build_run(number, prompt=f"Exchange order O-{order_number} for a larger size", tool_calls=[call])


def get_rows(rows):
    """Return `rows` by the number of their run."""
    return {int(row["trace_id"], 16): row for row in rows.iter_rows(named=True)}


def build_verdicts(runs, verdict):
    return {run.trace_id: verdict for run in runs}


def test_only_runs_with_decisive_evidence_are_suspects():
    rows = get_rows(add_risks(build_table(build_correct_runs(range(50)) + build_wrong_runs([50]))))
    assert [number for number, row in rows.items() if row["is_suspect"]] == [50]
    assert rows[50]["risk_cause"] == {"kind": "weekday_mismatch", "tool": "schedule_delivery", "field": "day"}
    assert rows[0]["risk"] < 0.1 and rows[0]["risk_reasons"] == [] and rows[0]["risk_cause"] is None


def test_repeated_bug_is_not_cleared_by_agreement():
    runs = build_wrong_runs([1] * 8)
    for index, run in enumerate(runs):
        run.trace_id = f"{index:032x}"
    assert add_risks(build_table(runs))["is_suspect"].all()


def test_handoff_is_not_a_suspect_at_any_weight(monkeypatch):
    coefficients = PRIOR_COEFFICIENTS.copy()
    coefficients[SIGNAL_INDEXES["handoff"]] = 8
    monkeypatch.setattr("curation.triage.model.PRIOR_COEFFICIENTS", coefficients)
    turns = build_turn("What are your hours?") + build_turn("Can I talk to a real person?", "transfer_to_human")
    runs = curation.triage_runs(write_chat_log({"chat": turns}), since="all").runs
    assert runs["risk"].max() > 0.9 and not runs["is_suspect"].any()


def test_long_retried_run_is_not_a_suspect():
    long_run = build_run(99, prompt="Deliver O-1099 on Sunday " + " ".join(f"word{n}" for n in range(99)), attempts=4)
    row = get_rows(add_risks(build_table([*build_correct_runs(range(30)), long_run])))[99]
    assert len(row["risk_reasons"]) == 2 and not row["is_suspect"]


def test_run_that_disagrees_with_the_same_request_ranks_first():
    runs = [build_exchange(n, 7001, "large", f"Free text that varies {n}") for n in range(4)]
    runs += [build_exchange(4, 7001, "small")] + [build_exchange(n, 8000 + n, f"size{n}") for n in range(5, 30)]
    rows = get_rows(add_risks(build_table(runs)))
    assert rows[4]["risk_cause"]["kind"] == "disagreement"
    assert rows[4]["risk"] > rows[5]["risk"] > rows[0]["risk"]
    assert not any(rows[number]["risk_reasons"] for number in range(5, 30))  # other records need other arguments


def test_missing_write_is_found_among_requests_about_other_records():
    runs = [build_exchange(n, 8000 + n, "large") for n in range(20)]
    runs[3].tool_calls, runs[3].output = [], "Which size?"
    riskiest = add_risks(build_table(runs)).sort("risk").row(-1, named=True)
    assert riskiest["trace_id"] == runs[3].trace_id
    assert riskiest["risk_cause"] == {"kind": "unusual_writes", "tool": "exchange_item", "field": None}


def test_neighbor_search_is_linear_when_all_runs_share_a_record():
    conversations = Conversations.build(build_table(build_exchange(n, 7001, "large") for n in range(500)).rows)
    items = map(conversations.list_items, ["request_words", "subject_keys"])
    pairs = neighbors._find_candidate_pairs(conversations.totals.select("conversation", "agent"), *items)
    assert 0 < len(pairs) <= 500 * neighbors.MAX_WINDOW


def test_features_hold_no_value_and_risks_do_not_depend_on_the_key():
    runs = [build_exchange(n, 7001 + n // 3, f"size{n % 2}") for n in range(12)]
    first_rows, second_rows = (add_risks(build_table(runs, key)) for key in ("first", "second"))
    assert first_rows["risk"].equals(second_rows["risk"])
    for column in "request_words", "subject_keys", "writes":
        assert first_rows[column][0].to_list() != second_rows[column][0].to_list()
    assert not any(value in str(first_rows.rows()) for value in ("O-7001", "o-7001", "larger", "size0"))


def test_labels_teach_the_wording_of_failures():
    runs = [
        build_run(n, prompt=f"Ticket {n}: {'warranty claim' if n % 2 else 'opening hours'}", tool_calls=[])
        for n in range(120)
    ]
    verdicts = build_verdicts(runs[1:60:2], "incorrect") | build_verdicts(runs[:60:2], "correct")
    ranking = rank_runs(build_table(runs), verdicts)
    rows, [report] = get_rows(ranking.rows), ranking.reports
    assert min(rows[n]["risk"] for n in range(61, 120, 2)) > max(rows[n]["risk"] for n in range(60, 120, 2))
    assert (report.prior_auroc, report.cross_validated_auroc) == (0.5, 1)


def test_signal_that_does_not_help_loses_its_weight():
    flagged_runs, other_runs = build_wrong_runs(range(100)), build_correct_runs(range(100, 200))
    verdicts = build_verdicts(flagged_runs[1:] + other_runs, "correct") | build_verdicts(other_runs[:10], "incorrect")
    ranking = rank_runs(build_table(flagged_runs + other_runs), verdicts)
    assert "weekday_mismatch" in ranking.reports[0].describe()
    assert not get_rows(ranking.rows)[0]["is_suspect"]


def test_cross_validation_of_random_labels_is_near_chance():
    runs, generator = build_correct_runs(range(300)), random.Random(0)
    verdicts = {run.trace_id: generator.choice(["correct", "incorrect"]) for run in runs[:200]}
    ranking = rank_runs(build_table(runs), verdicts)
    assert ranking.reports[0].cross_validated_auroc == pytest.approx(0.5, abs=0.1)
    assert not ranking.rows.filter(~pl.col("trace_id").is_in(list(verdicts)))["is_suspect"].any()


@pytest.mark.parametrize(("incorrect_count", "correct_count"), [(30, 0), (0, 30), (3, 3)])
def test_few_or_one_sided_labels_leave_other_runs_unchanged(incorrect_count, correct_count):
    runs = build_correct_runs(range(60)) + build_wrong_runs(range(60, 65))
    verdicts = build_verdicts(runs[:incorrect_count], "incorrect")
    verdicts |= build_verdicts(runs[incorrect_count:][:correct_count], "correct")
    table, is_unlabeled = build_table(runs), ~pl.col("trace_id").is_in(list(verdicts))
    ranking = rank_runs(table, verdicts)
    assert ranking.rows.filter(is_unlabeled).equals(add_risks(table).filter(is_unlabeled))
    assert ranking.reports[0].cross_validated_auroc is None


@pytest.mark.parametrize("has_write", [True, False])
def test_repeat_of_an_incorrect_run_is_a_suspect_only_with_the_same_write(has_write):
    runs = [build_exchange(n, 7001, "small") for n in range(2)]
    for run in runs:
        run.tool_calls, run.output = run.tool_calls if has_write else [], "Anything else?"
    row = get_rows(add_risks(build_table(runs), {runs[0].trace_id: "incorrect"}))[1]
    assert row["risk_cause"]["kind"] == "matches_incorrect" and row["is_suspect"] == has_write


def test_rating_clears_a_run_but_a_live_pass_does_not():
    runs = build_wrong_runs(range(2))
    rows = add_risks(build_table(runs), {runs[0].trace_id: "correct", runs[1].trace_id: "passed"})
    assert rows.sort("trace_id")["is_suspect"].to_list() == [False, True]


def test_store_of_an_earlier_release_is_ranked():
    table = RunStore(str(ROOT / "tests/data/formats/store")).load_table(Window())
    rows = add_risks(table)
    assert len(rows) == len(table.rows) and rows["risk"].is_between(0, 1).all()


def test_no_runs():
    assert add_risks(build_table([])).is_empty()


def test_auroc_counts_ties_as_half():
    assert compute_auroc(np.array([0, 0, 1, 1.0]), np.array([1, 2, 2, 3.0])) == 0.875

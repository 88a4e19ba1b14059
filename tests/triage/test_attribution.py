from datetime import UTC, datetime
from pathlib import Path

import pytest

import curation
from curation._internal.progress import ignore_progress
from curation.mining.filtering import add_failure_reasons
from curation.mining.ranked_runs import load_ranked_runs
from curation.mining.suspects import add_suspect_reasons
from curation.monitoring.scores import RunScores, ScoreStore
from curation.settings import load_settings
from curation.store.run_store import RunStore
from curation.traces.window import Window
from tests.support.suspects import FRIDAY_DATE, SUNDAY_DATE
from tests.support.triage import build_turn, write_chat_log

NOW = datetime(2026, 3, 4, tzinfo=UTC)
GREETING, THANKS = build_turn("Hello"), build_turn("Thanks, bye", answer="Bye.")
WRONG_BOOKING = build_turn("Book a room on Sunday", "book_room", day=FRIDAY_DATE)
CORRECTION = build_turn("That is wrong, I said Sunday!", "book_room", day=SUNDAY_DATE)
ORDER = build_turn("Add breakfast", "add_breakfast")


def load_turns(messages, score=None, *, from_store=False):
    path = write_chat_log({"chat": messages})
    Path("feedback.csv").write_text("trace_id,score\n" + (f"chat,{score}\n" if score else ""))
    settings = load_settings(sources=[path], mine={"feedback": "feedback.csv"})
    if from_store:
        curation.ingest(path, now=NOW)
    runs = load_ranked_runs(
        settings.ingest_settings, Window(), Path.cwd(), from_store=from_store, now=NOW, progress=ignore_progress
    )
    return add_suspect_reasons(add_failure_reasons(runs.table.rows, settings.mine), 10).sort("turn_index")


@pytest.mark.parametrize("from_store", [False, True])
def test_negative_rating_fails_the_last_write_and_leaves_no_control(from_store):
    turns = load_turns(GREETING + ORDER + THANKS, "down", from_store=from_store)
    assert turns["user_verdict"].to_list() == [None, "incorrect", None]
    assert turns["reasons"].to_list() == [[], ["low_score"], []]
    assert turns["is_suspect"].all()


def test_negative_rating_goes_to_the_turn_with_evidence():
    turns = load_turns(WRONG_BOOKING + ORDER + THANKS, "down")
    assert turns["user_verdict"].to_list() == ["incorrect", None, None]
    assert turns["risk"][0] == 1 and turns["risk"][1] < 0.1


def test_positive_rating_does_not_clear_a_corrected_turn():
    turns = load_turns(GREETING + WRONG_BOOKING + CORRECTION + THANKS, "up")
    assert turns["user_verdict"].to_list() == [None, "incorrect", "correct", None]
    assert turns["risk"][1] > 0.9 and turns["risk"][2] == 0


def test_live_score_applies_to_the_scored_turn():
    run_id = load_turns(GREETING + ORDER)["run_id"][0]
    scores = RunScores("desk", "chat", {"tone": "failed"}, {}, {}, True, 1, True)
    ScoreStore(RunStore(".curation/store").storage).add_scores(NOW.date(), {f"chat/{run_id}": scores})
    risks = load_turns(GREETING + ORDER)["risk"]
    assert risks[0] == 1 and risks[1] < 0.1

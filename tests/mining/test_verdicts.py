import json
from datetime import timedelta
from pathlib import Path

import pytest

import curation
from curation.traces.feedback import read_feedback
from curation.traces.ratings import is_user_rating
from tests.support.mining import mine_golden_set
from tests.support.traffic import NOW, build_trace, write_traces


def write_feedback(scores):
    Path("f.csv").write_text("trace_id,score\n" + "".join(f"{id:032x},{score}\n" for id, score in scores.items()))
    return "f.csv"


def write_clean_traces(count):
    return write_traces(Path("t.jsonl"), [build_trace("clean", f"Request {n}", n) for n in range(1, count + 1)])


def get_verdicts(golden_set):
    return {int(c.metadata.trace_id, 16): (c.metadata.stratum, c.metadata.user_verdict) for c in golden_set.records}


def build_scored_trace(trace_number, scores):
    spans = build_trace("clean", f"Request {trace_number}", trace_number)
    attributes = [{"key": "curation.scores", "value": {"stringValue": json.dumps(scores)}}]
    return [*spans, spans[-1] | {"spanId": "f" * 16, "name": "feedback", "attributes": attributes}]


def test_ratings_set_the_verdict_of_failure_and_control_cases():
    scenarios = ["clean", "clean", "clean", "tool_args_retry"]
    write_traces(Path("t.jsonl"), [build_trace(name, f"Request {n}", n) for n, name in enumerate(scenarios, 1)])
    assert get_verdicts(mine_golden_set("t.jsonl", feedback=write_feedback({1: 0, 2: 1, 4: 1}))) == {
        1: ("failure", "incorrect"),
        2: ("control", "correct"),
        3: ("control", None),
        4: ("failure", "correct"),
    }


@pytest.mark.parametrize(
    ("scores", "threshold", "expected_verdicts"),
    [
        ([0.2, 0.6, 0.9], None, ["incorrect", None, "correct"]),
        ([1, 3, 4, 5], 3, ["incorrect", None, "correct", "correct"]),
        ([4, 5, 7, 9], 5, ["incorrect", None, None, "correct"]),
        ([1, 3], 3, ["incorrect", None]),
    ],
)
def test_only_clearly_high_ratings_are_correct(scores, threshold, expected_verdicts):
    assert list(read_feedback(write_feedback(dict(enumerate(scores))), threshold).values()) == expected_verdicts


def test_user_ratings_are_distinguished_from_automatic_scores():
    assert all(map(is_user_rating, ["user_feedback", "thumbsUp", "thumbs_up_down", "CSAT", "star-rating", "human"]))
    other_names = ["reward", "score", "helpfulness", "llm_rating", "user_frustration", "thumbs_down", "likelihood"]
    assert not any(map(is_user_rating, other_names))


def test_source_scores_set_the_verdict_only_if_a_person_gave_them():
    scores = [{"thumbs": 1}, {"accuracy": 1}, {"accuracy": 0}, {"thumbs": 0}, {"rating": 1}, {"rating": 5}]
    write_traces(Path("t.jsonl"), [build_scored_trace(n, score) for n, score in enumerate(scores, 1)])
    verdicts = get_verdicts(mine_golden_set("t.jsonl", feedback=write_feedback({4: 1})))
    assert [verdicts[n][1] for n in range(1, 7)] == ["correct", None, None, "incorrect", "incorrect", "correct"]


def test_rated_runs_are_preferred_as_controls_but_do_not_replace_existing_ones():
    source, feedback = write_clean_traces(60), write_feedback({7: 1, 8: 1})
    rated_set = mine_golden_set(source, control=2, feedback=feedback, name="rated")
    assert get_verdicts(rated_set) == dict.fromkeys([7, 8], ("control", "correct"))
    controls = get_verdicts(mine_golden_set(source, control=2))
    assert controls.keys() != {7, 8} and get_verdicts(mine_golden_set(source, control=2, feedback=feedback)) == controls


def test_late_feedback_refreshes_a_case_whose_run_left_the_window():
    old_trace = build_trace("tool_args_retry", "Book a flight to Oslo", 1, NOW - timedelta(days=9))
    source = write_traces(Path("t.jsonl"), [old_trace, build_trace("tool_args_retry", "Book a flight to Bergen", 2)])
    assert get_verdicts(mine_golden_set(source))[1] == ("failure", None)
    expected_verdicts = {1: ("failure", "incorrect"), 2: ("failure", "correct")}
    assert get_verdicts(mine_golden_set(source, since="2d", feedback=write_feedback({1: 0, 2: 1}))) == expected_verdicts
    assert get_verdicts(mine_golden_set(source, since="2d")) == expected_verdicts


def test_store_remembers_ratings_until_they_change(monkeypatch):
    monkeypatch.setattr("curation.store.ingest.SAMPLE_PER_DAY", 0)
    monkeypatch.setattr("curation.store.samples.MAX_OUTLIERS", 0)
    Path("curation.toml").write_text('sources = ["t.jsonl"]\n[mine]\ncontrol = 1')
    write_clean_traces(40)
    curation.ingest(now=NOW)
    mine_golden_set(feedback=write_feedback({7: 1, 8: 0}), name="first")
    assert not curation.ingest(now=NOW)
    curation.ingest(now=NOW, again=True)
    assert get_verdicts(mine_golden_set(name="second")) == {7: ("control", "correct"), 8: ("failure", "incorrect")}
    mine_golden_set(feedback=write_feedback({7: 0, 8: 1}), name="third")
    assert get_verdicts(mine_golden_set(name="fourth")) == {7: ("failure", "incorrect"), 8: ("control", "correct")}


def test_rating_of_a_chat_log_does_not_spread_to_other_turns_after_it_leaves_the_window():
    def build_log(number, age, prompts):
        turns = ([{"role": "user", "content": text}, {"role": "assistant", "content": "Done."}] for text in prompts)
        messages = [message for turn in turns for message in turn]
        return json.dumps({"trace_id": f"{number:032x}", "timestamp": (NOW - age).isoformat(), "messages": messages})

    def count_references(**options):
        golden_set = mine_golden_set("t.jsonl", feedback=write_feedback({1: 1}), **options)
        return len(golden_set.records), sum(case.metadata.user_verdict == "correct" for case in golden_set.records)

    logs = (
        build_log(1, timedelta(days=9), ["Find my order", "Which sizes exist?"]),
        build_log(2, timedelta(hours=1), ["Hi"]),
    )
    Path("t.jsonl").write_text("\n".join(logs))
    assert count_references() == count_references(since="2d") == (3, 1)

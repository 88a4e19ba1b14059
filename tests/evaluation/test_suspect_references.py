import pytest

import curation
from curation.publishing.records import replace_metadata
from tests.support.refunds import build_agent, build_set, evaluate_and_accept_baseline


@pytest.mark.parametrize(
    ("metadata", "approval"),
    [({"user_verdict": "correct"}, None), ({"reviewer_verdict": "correct"}, None), ({}, "approved")],
)
def test_recorded_writes_of_a_suspect_are_not_a_reference(metadata, approval):
    golden_set = build_set(dict.fromkeys(["O-0", "O-1"], metadata), {"O-0": 99, "O-1": 99}, case_count=2)
    golden_set.records[1] = replace_metadata(golden_set.records[1], stratum="suspect")
    for name, recording in golden_set.recordings.items():
        calls = [call.model_copy(update={"approval": approval}) for call in recording.calls]
        golden_set.recordings[name] = recording.model_copy(update={"calls": calls})
    trials = curation.evaluate(golden_set, build_agent(), baseline=False).results.trials
    failed_names = {t.case for t in trials if "actions" in t.scores and t.scores["actions"].status == "failed"}
    assert failed_names == {"O-0"}


def test_fixing_a_suspect_passes_the_gate_and_repeating_it_afterwards_fails():
    golden_set = build_set(recorded_amounts={"O-1": 99})
    golden_set.records[1] = replace_metadata(golden_set.records[1], stratum="suspect")
    evaluate_and_accept_baseline(golden_set, build_agent({"O-1": 99}))
    assert curation.evaluate(golden_set, build_agent()).gate.verdict == "pass"
    evaluate_and_accept_baseline(golden_set, build_agent())
    assert curation.evaluate(golden_set, build_agent({"O-1": 99})).gate.verdict == "fail"

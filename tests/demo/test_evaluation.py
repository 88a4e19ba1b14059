import curation
from curation.demo import servers
from curation.demo.agent import write_ledger
from curation.demo.evaluation import evaluate_demo_agents
from tests.support.paths import ROOT


def test_demo_scores_committed_set_without_stubs_or_side_effects():
    effect_counts = len(write_ledger), len(servers.outbox)
    golden_set = curation.load_set(ROOT / "golden_sets/booking/v1")
    production_evaluation, fixed_evaluation, changed_evaluation = (
        evaluation for _, evaluation in evaluate_demo_agents(golden_set)
    )
    assert (len(write_ledger), len(servers.outbox)) == effect_counts

    assert production_evaluation.gate.axes["flight_id"].verdict == "fail"
    assert "stopped" not in {trial.trajectory.ending for trial in production_evaluation.results.trials}

    assert fixed_evaluation.gate.verdict == "pass"
    assert {trial.trajectory.ending for trial in fixed_evaluation.results.trials} == {"finished"}
    sources = {call.answered_by for trial in fixed_evaluation.results.trials for call in trial.trajectory.calls}
    assert sources >= {"recording", "synthesized", "simulator"}
    assert sources.isdisjoint({"live", "stub"})

    assert (changed_evaluation.gate.verdict, changed_evaluation.results.judge_model) == ("fail", None)
    prompts = [
        changed_evaluation.results.cases[case.name].prompt
        for case in changed_evaluation.gate.cases
        if case.status == "changed"
    ]
    assert prompts
    assert all("business class" in prompt.lower() for prompt in prompts)

"""The demo's gate: the production agent fails it, the fixed one passes, and a later change to that one is caught."""

from collections.abc import Iterator

from curation.demo.agent import build_agent, make_deps, policy
from curation.demo.judge import create_fake_judge
from curation.demo.request_parsing import BUDGET_INSTRUCTION
from curation.evaluation.api import Evaluation, Options, evaluate
from curation.sets.golden import GoldenSet


def evaluate_demo_agents(golden_set: GoldenSet) -> Iterator[tuple[str, Evaluation]]:
    """Yield a title and the evaluation on `golden_set` for the production agent, the fixed one and the changed one.

    The agents are new, so that their models make the same choices in every call of this function.
    """
    options = Options(deps=make_deps, policy=policy, max_attempts=4, baseline=False)
    judged_options = options | Options(judge_model=create_fake_judge(), fields={"flight_id": {"min_rate": 1.0}})
    yield (
        "The agent in production, which confirms the Friday flight for a Sunday request",
        evaluate(golden_set, build_agent(has_defects=True), **judged_options),
    )
    yield "The fixed agent", evaluate(golden_set, build_agent(has_defects=False), **judged_options)
    # A run must have every axis of its baseline, so this baseline has no judge either.
    baseline = evaluate(golden_set, build_agent(has_defects=False), **options)
    changed_agent = build_agent(has_defects=False, extra_instructions=BUDGET_INSTRUCTION)
    yield (
        f'"{BUDGET_INSTRUCTION}" added to the instructions, with the fixed agent as baseline and no judge',
        evaluate(golden_set, changed_agent, **options | Options(baseline=baseline.path)),
    )

import asyncio
from datetime import UTC, datetime

import pytest
from pydantic_ai import ModelResponse

from curation.demo.agent import build_agent, make_deps
from curation.sets.cases import CaseInputs

BOOKING_PROMPT = "Book me a flight from Oslo to Rome on Monday."


def run_trials(prompt, trial_count=12):
    """Run a new fixed agent `trial_count` times, and return each run's batches of (tool name, arguments)."""
    agent = build_agent(has_defects=False)
    deps = make_deps(CaseInputs(prompt=prompt, recorded_at=datetime(2026, 3, 18, tzinfo=UTC)))

    async def run_all():
        async with agent:
            return [await agent.run(prompt, deps=deps) for _ in range(trial_count)]

    return [
        [
            [(call.tool_name, call.args) for call in message.tool_calls]
            for message in result.all_messages()
            if isinstance(message, ModelResponse)
        ]
        for result in asyncio.run(run_all())
    ]


def get_arguments(trials, tool_name):
    return [arguments for trial in trials for batch in trial for name, arguments in batch if name == tool_name]


@pytest.mark.parametrize(
    ("prompt", "tool_name", "parameter"),
    [("May I bring my cat?", "desk_search_help", "query"), ("Please cancel BK2ACD.", "cancel_booking", "reason")],
)
def test_free_text_is_reworded_between_trials(prompt, tool_name, parameter):
    assert len({arguments[parameter] for arguments in get_arguments(run_trials(prompt), tool_name)}) > 2


def test_independent_calls_are_reordered_and_batched():
    trials = run_trials("Do my skis count as baggage?")
    assert {len(trial[0]) for trial in trials} == {1, 2}
    assert {trial[0][0][0] for trial in trials} == {"desk_baggage_allowance", "desk_search_help"}


def test_lookup_and_optional_arguments_vary_but_booked_flight_does_not():
    trials = run_trials(BOOKING_PROMPT)
    orders = get_arguments(trials, "book_flight")
    assert 0 < len(get_arguments(trials, "desk_travel_notices")) < len(trials)
    assert {order.get("seats") for order in orders} == {1, None}
    assert len({arguments["flight_id"] for arguments in get_arguments(trials, "final_result")}) == 1


def test_new_model_repeats_same_sequence_of_trials():
    assert run_trials(BOOKING_PROMPT, 4) == run_trials(BOOKING_PROMPT, 4)

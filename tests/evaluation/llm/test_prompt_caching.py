import pytest
from pydantic_ai import Agent
from pydantic_ai.capabilities import Caching
from pydantic_evals import Case, Dataset

import curation

SONNET = "global.anthropic.claude-sonnet-4-6"
INSTRUCTIONS = "Follow the refund policy. " * 400


def evaluate_agent(bedrock, model, case_count=6, *, is_streamed=False, **agent_options):
    """Return the trajectories, and the requests other than the preflight."""
    agent = Agent("test", instructions=INSTRUCTIONS, **agent_options)
    agent.tool_plain(name="get_order")(lambda order_id: 1 / 0)

    async def stream_agent(prompt):
        async with agent.run_stream(prompt) as stream:
            return await stream.get_output()

    bedrock.requests.clear()
    dataset = Dataset(name="d", cases=[Case(inputs=f"Hello {number}") for number in range(case_count)])
    results = curation.evaluate(dataset, stream_agent if is_streamed else agent, model=model).results
    assert {trial.trajectory.ending for trial in results.trials} == {"finished"} and not bedrock.validation_errors
    return [trial.trajectory for trial in results.trials], bedrock.requests[1:]


@pytest.mark.parametrize("is_streamed", [False, True])
def test_concurrent_trials_write_the_cache_once_and_pay_cache_prices(bedrock, is_streamed):
    bedrock.latency = 0.3
    trajectories, requests = evaluate_agent(
        bedrock, SONNET, is_streamed=is_streamed, model_settings={"bedrock_cache_instructions": True}
    )
    usages = [request["usage"] for request in requests]
    assert [bool(usage["cacheWriteInputTokens"]) for usage in usages] == [True] + [False] * 5
    assert bedrock.peak_in_flight > 1
    prices = {"inputTokens": 3, "cacheReadInputTokens": 0.3, "cacheWriteInputTokens": 3.75, "outputTokens": 15}
    expected_usd = sum(usage[name] * price for usage in usages for name, price in prices.items()) / 1e6
    assert sum(trajectory.cost_usd for trajectory in trajectories) == pytest.approx(expected_usd)
    token_count = sum(trajectory.input_tokens + trajectory.output_tokens for trajectory in trajectories)
    assert token_count == sum(usage["totalTokens"] for usage in usages)


def test_the_agents_own_cache_settings_are_kept(bedrock):
    _, [request] = evaluate_agent(bedrock, SONNET, 1, model_settings={"bedrock_cache_instructions": "1h"})
    assert request["system"][-1]["cachePoint"]["ttl"] == "1h" and "cachePoint" not in str(request["toolConfig"])
    _, [request] = evaluate_agent(bedrock, SONNET, 1, capabilities=[Caching()])
    assert "cachePoint" in str(request["messages"])

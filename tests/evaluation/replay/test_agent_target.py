from itertools import count

import pytest
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    ExternalToolset,
    RunContext,
    Tool,
    ToolDefinition,
)
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models.bedrock import BedrockConverseModel
from pydantic_ai.models.function import FunctionModel

from curation.evaluation.replay.agent_target import MAX_EXTRA_RESUMPTIONS
from curation.sets.cases import Recording
from tests.support.replay import create_scripted_model, replay_trial, summarize_calls

PAUSED = [("planned", None, None)]
LIVE = frozenset({"refund"})


def build_refund(amount=40, **arguments):
    return "refund", {"order_id": "O-1", "amount": amount, **arguments}


def record_refund(amount=40, **fields):
    defaults = {"status": "ok", "result": "refunded", "approval": "approved"}
    return {"name": "refund", "arguments": build_refund(amount)[1], **defaults, **fields}


DENIED = {"status": "failed", "result": "Too late.", "approval": "denied"}
PENDING = {"status": "deferred", "result": None, "approval": None}


def build_case(*calls, **fields):
    return Recording(case="c", calls=calls, **fields)


@pytest.fixture
def refunded_amounts():
    return []


@pytest.fixture
def create_agent(refunded_amounts):
    def refund(order_id: str, amount: float, reason: str = "") -> str:
        refunded_amounts.append(amount)
        return "really refunded"

    def build_agent(*turns, tool=None, requires_approval=True, model=None):
        return Agent(
            model or create_scripted_model(*turns or [[build_refund()]]),
            tools=[tool or Tool(refund, requires_approval=requires_approval)],
            output_type=[str, DeferredToolRequests],
        )

    return build_agent


@pytest.mark.parametrize("is_streamed", [False, True])
def test_run_resumes_and_counts_calls_and_retries_of_all_rounds(create_agent, refunded_amounts, is_streamed):
    agent = create_agent([build_refund("many")], [build_refund(), ("unknown", {})], [build_refund(5)])
    recording = build_case(record_refund(), record_refund(5, status="retried", result="Busy."), streamed=is_streamed)
    result = replay_trial(agent, recording)
    assert (result.ending, result.output, refunded_amounts) == ("finished", "done", [])
    assert [(call.step, call.status) for call in result.calls] == [
        (0, "retried"),
        (1, "ok"),
        (1, "retried"),
        (2, "retried"),
    ]
    assert [retry.cause for retry in result.retries] == ["tool_validation", "unknown_tool", "tool_model_retry"]
    assert result.attempts == 4


def test_repeated_call_gets_the_recorded_decisions_in_order(create_agent):
    result = replay_trial(
        create_agent([build_refund()], [build_refund()]), build_case(record_refund(**DENIED), record_refund())
    )
    assert summarize_calls(result) == [("failed", None, "Too late."), ("ok", "recording", "refunded")]


def test_call_with_other_arguments_gets_the_decision_of_its_tool(create_agent, refunded_amounts):
    agent = create_agent([build_refund(4000)])
    [call] = replay_trial(agent, build_case(record_refund())).calls
    assert (call.arguments["amount"], call.status, call.answered_by, refunded_amounts) == (
        4000,
        "ok",
        "synthesized",
        [],
    )
    assert summarize_calls(replay_trial(agent, build_case(record_refund(**DENIED)))) == [("failed", None, "Too late.")]


def test_live_tool_is_approved_once_and_only_for_identical_arguments(create_agent, refunded_amounts):
    recording = build_case(record_refund(arguments=build_refund(reason="It arrived broken.")[1]))
    for call in (build_refund(4000, reason="It arrived broken."), build_refund(reason="It was late.")):
        assert summarize_calls(replay_trial(create_agent([call]), recording, live=LIVE)) == PAUSED
    assert not refunded_amounts
    result = replay_trial(create_agent(*[[build_refund(reason="It arrived broken.")]] * 2), recording, live=LIVE)
    assert (summarize_calls(result), refunded_amounts) == ([("ok", "live", "really refunded"), *PAUSED], [40])


@pytest.mark.parametrize(
    "calls", [[], [record_refund(approval=None)], [record_refund(5), record_refund(**PENDING)]], ids=len
)
def test_run_without_a_recorded_decision_finishes_paused(create_agent, calls):
    result = replay_trial(create_agent(), build_case(*calls))
    assert (result.ending, summarize_calls(result), len(result.output["approvals"])) == ("finished", PAUSED, 1)


def test_resumptions_are_bounded(create_agent):
    call_ids = map(str, count())
    model = FunctionModel(lambda *_: ModelResponse([ToolCallPart(*build_refund(), next(call_ids))]))
    result = replay_trial(create_agent(model=model), build_case(record_refund(**DENIED)))
    assert [call.status for call in result.calls] == ["failed"] * (MAX_EXTRA_RESUMPTIONS + 1) + ["planned"]


def test_deferral_in_the_tool_body_is_repeated(create_agent):
    def refund(ctx: RunContext, order_id: str, amount: float):
        if amount > 10 and not ctx.tool_call_approved:
            raise ApprovalRequired

    def defer_refund(order_id: str, amount: float):
        raise CallDeferred

    agent = create_agent([build_refund(5)], [build_refund()], tool=Tool(refund))
    result = replay_trial(agent, build_case(record_refund(5, approval=None), record_refund(**DENIED)))
    assert summarize_calls(result) == [("ok", "recording", "refunded"), ("failed", None, "Too late.")]
    for tool, key in ((Tool(refund), "approvals"), (Tool(defer_refund, name="refund"), "calls")):
        assert len(replay_trial(create_agent(tool=tool), build_case(record_refund(**PENDING))).output[key]) == 1


def test_denied_write_is_visible_if_the_tool_no_longer_requires_approval(create_agent):
    recording = build_case(record_refund(5), record_refund(**DENIED))
    assert [call.status for call in replay_trial(create_agent(requires_approval=False), recording).calls] == ["ok"]


def test_external_call_gets_a_stub_or_its_recorded_result():
    agent = Agent(
        create_scripted_model([("get_order", {"order_id": "O-1"})]),
        toolsets=[ExternalToolset([ToolDefinition(name="get_order")])],
        output_type=[str, DeferredToolRequests],
    )
    call = {"name": "get_order", "arguments": {"order_id": "O-1"}, "status": "ok", "result": {"total": 40}}
    result = replay_trial(agent, build_case(call))
    assert (result.output, summarize_calls(result)) == ("done", [("ok", "recording", {"total": 40})])
    result = replay_trial(agent, build_case(call | {"status": "retried", "result": "Busy."}))
    assert (result.attempts, summarize_calls(result)) == (2, [("retried", "recording", "Busy.")])
    result = replay_trial(agent, stubs={"get_order": lambda order_id: order_id})
    assert summarize_calls(result) == [("ok", "stub", "O-1")]
    for recording in (None, build_case(call | PENDING)):
        result = replay_trial(agent, recording)
        assert (result.ending, summarize_calls(result)) == ("finished", PAUSED)
    assert replay_trial(agent, build_case(call | {"arguments": {"order_id": "O-2"}})).ending == "stopped"


def test_call_appears_once_if_a_task_resumes_the_run(create_agent):
    async def run_task(inputs):
        paused_result = await (agent := create_agent()).run(inputs)
        results = paused_result.output.build_results(approve_all=True)
        return (await agent.run(message_history=paused_result.all_messages(), deferred_tool_results=results)).output

    assert summarize_calls(replay_trial(run_task, build_case(record_refund()))) == [("ok", "recording", "refunded")]


def test_streamed_run_is_replayed_with_streamed_requests(bedrock):
    # Without max_tokens, the client streams every request.
    model = BedrockConverseModel("us.anthropic.claude-sonnet-4-5-20250929-v1:0", settings={"max_tokens": 100})
    agent = Agent(model)
    assert [replay_trial(agent, build_case(streamed=is_streamed)).output for is_streamed in (True, False)] == [
        "OK",
        "OK",
    ]
    assert [request["operation"] for request in bedrock.requests] == ["ConverseStream", "Converse"]


def test_agent_keeps_its_event_handler():
    event_kinds = []

    async def handle_events(ctx, events):
        event_kinds.extend([event.event_kind async for event in events])

    class HandlingAgent(Agent):
        event_stream_handler = property(lambda self: handle_events)

    assert replay_trial(HandlingAgent(create_scripted_model()), build_case(streamed=True)).output == "done"
    assert "part_start" in event_kinds


def test_model_that_cannot_stream_gets_plain_requests():
    agent = Agent(FunctionModel(create_scripted_model().function))
    assert replay_trial(agent, build_case(streamed=True)).output == "done"

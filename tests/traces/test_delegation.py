"""The sub-agent calls that a parent run carries."""

import pytest
from pydantic import BaseModel
from pydantic_ai import DeferredToolRequests, DeferredToolResults, ModelRetry, Tool

from curation.publishing.records import build_case
from curation.traces.signals import detect_signals
from tests.support.recorder import Recorder, build_call, is_summary


class Answer(BaseModel):
    text: str


def get_time():
    return "noon"


def get_order(id: str):
    if not id.startswith("O-"):
        raise ModelRetry("Not found")
    return {"owner": "owner@acme.org", "buyer": "jo@acme.org"}


def create_delegating_tool(name, agent):
    async def delegate():
        await agent.run("Look it up")
        return "Found"

    return Tool(delegate, name=name)


def record_delegation(recorder, order_ids):
    responses = [[build_call("get_order", id=id)] for id in order_ids]
    orders = recorder.create_agent(
        *responses, [build_call("final_result", text="Shipped")], name="orders", tools=[get_order], output_type=Answer
    )
    support = recorder.create_agent(
        [build_call("ask_orders")], "Shipped", name="support", tools=[create_delegating_tool("ask_orders", orders)]
    )
    tools = [get_time, create_delegating_tool("ask_support", support)]
    parent = recorder.create_agent([build_call("get_time")], [build_call("ask_support")], "Ask x@acme.org", tools=tools)
    parent.run_sync("Where is the order of jo@acme.org")


@pytest.mark.parametrize("version", [2, 6])
def test_parent_carries_the_calls_of_every_depth(tmp_path, version):
    recorder = Recorder(tmp_path / "traces", version=version)
    record_delegation(recorder, ["7", "O-7"])
    parent, support, orders = recorder.read_runs()
    recording = build_case(parent, "a", "control")[1]
    assert recording.sub_agents == ["support", "orders"]
    assert {tool.name for tool in recording.delegated_tools} == {"ask_orders", "get_order"}
    assert [(call.agent, call.name, call.step, call.status) for call in recording.all_calls] == [
        (None, "get_time", 0, "ok"),
        ("orders", "get_order", 1, "retried"),
        ("orders", "get_order", 1, "ok"),
        ("support", "ask_orders", 1, "ok"),
        (None, "ask_support", 1, "ok"),
    ]
    assert (parent.attempts, detect_signals(parent, {}), parent.output) == (1, [], "Ask user2@example.com")
    assert recording.delegated_calls[1].result == {"owner": "user3@example.com", "buyer": "user1@example.com"}
    assert (support.sub_agents, orders.attempts, orders.parent_run_id) == (["orders"], 2, support.run_id)
    assert [(call.agent, call.step) for call in orders.tool_calls] == [(None, 0), (None, 1), (None, 2)]


def test_clean_sub_agent_is_parsed_when_its_parent_is(tmp_path):
    recorder = Recorder(tmp_path / "traces")
    record_delegation(recorder, ["O-7"])
    assert recorder.read_runs(with_summaries=True, parsed_agents=["shop"])[0] == recorder.read_runs()[0]
    assert list(map(is_summary, recorder.read_runs(with_summaries=True))) == [True] * 3


def test_sub_agent_call_that_was_approved_is_carried_once(tmp_path):
    recorder = Recorder(tmp_path / "traces")
    child = recorder.create_agent(
        [build_call("get_time")],
        "Noon",
        name="clock",
        tools=[Tool(get_time, requires_approval=True)],
        output_type=[str, DeferredToolRequests],
    )

    async def ask_clock():
        messages, results = (await child.run("Time?")).all_messages(), DeferredToolResults(approvals={"get_time": True})
        return (await child.run(message_history=messages, deferred_tool_results=results)).output

    recorder.create_agent([build_call("ask_clock")], "Noon", tools=[ask_clock]).run_sync("What time is it")
    calls = recorder.read_runs()[0].delegated_calls
    assert [(call.agent, call.status, call.result, call.approval) for call in calls] == [
        ("clock", "ok", "noon", "approved")
    ]

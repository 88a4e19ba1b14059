import pytest
from mcp.server.mcpserver import MCPServer
from pydantic_ai import Agent, Tool
from pydantic_ai.mcp import MCPToolset

from curation.sets.cases import Recording
from tests.support.replay import create_scripted_model, replay_trial

LIVE = frozenset({"delegate"})
ORDER = {"order_id": "O-1"}


def get_order(order_id: str):
    raise AssertionError("The real tool ran.")


def cancel_order(order_id: str):
    raise AssertionError("The real tool ran.")


def create_parent(child, *turns, request_log=None, tools=(), **options):
    async def delegate() -> str:
        return (await child.run("go", infer_name=False)).output

    model = create_scripted_model(*turns, request_log=request_log)
    return Agent(model, tools=[Tool(delegate), *tools], name="parent", **options)


def build_call(name, result, step=0, **fields):
    return {"name": name, "arguments": ORDER, "status": "ok", "result": result, "step": step, **fields}


def list_results(trajectory):
    return [(call.agent, call.answered_by, call.result) for call in trajectory.calls if call.name != "delegate"]


@pytest.mark.parametrize("has_server_ids", [True, False])
def test_mcp_tools_of_the_same_name_keep_their_definitions_and_results(has_server_ids):
    request_logs = {"parent": [], "child": []}
    servers = {name: name if has_server_ids else None for name in request_logs}
    toolsets = {name: [MCPToolset(MCPServer(name), id=servers[name])] for name in request_logs}
    child_model = create_scripted_model([("get_order", ORDER)], request_log=request_logs["child"])
    parent = create_parent(
        Agent(child_model, toolsets=toolsets["child"], name="child"),
        [("delegate", {})],
        [("get_order", ORDER)],
        request_log=request_logs["parent"],
        toolsets=toolsets["parent"],
    )
    definitions = {name: {"description": name, "kind": "mcp", "server": servers[name]} for name in request_logs}
    recording = Recording(
        case="c",
        tools=[{"name": "get_order", **definitions["parent"]}],
        calls=[build_call("get_order", "from parent", 1)],
        delegated_tools=[{"name": name, **definitions["child"]} for name in ("get_order", "get_stock")],
        delegated_calls=[build_call("get_order", "from child", agent="child")],
    )
    result = replay_trial(parent, recording, live=LIVE)
    assert list_results(result) == [("child", "recording", "from child"), ("parent", "recording", "from parent")]
    offered_tools = {
        name: {tool.name: tool.description for tool in log[0][1].function_tools if tool.name != "delegate"}
        for name, log in request_logs.items()
    }
    assert offered_tools == {"parent": {"get_order": "parent"}, "child": {"get_order": "child", "get_stock": "child"}}
    assert result.agents == ["parent", "child"]


@pytest.mark.parametrize(("child_name", "expected_name"), [("child", "child"), ("renamed", "renamed"), (None, "agent")])
def test_write_of_a_sub_agent_changes_what_its_parent_reads(child_name, expected_name):
    child = Agent(create_scripted_model([("cancel_order", ORDER)]), tools=[cancel_order], name=child_name)
    read_turn = [("get_order", ORDER)]
    recording = Recording(
        case="c",
        calls=[build_call("get_order", "open"), build_call("get_order", "canceled", 2)],
        delegated_calls=[build_call("cancel_order", "ok", 1, agent="child")],
    )
    parent = create_parent(child, read_turn, read_turn, [("delegate", {})], read_turn, tools=[get_order])
    result = replay_trial(parent, recording, live=LIVE)
    assert [call_result for _, _, call_result in list_results(result)] == ["open", "open", "ok", "canceled"]
    assert result.agents == ["parent", expected_name]


def test_replayed_delegating_call_does_not_run_the_sub_agent():
    parent = create_parent(Agent(create_scripted_model(), name="child"), [("delegate", {})])
    recording = Recording(case="c", calls=[build_call("delegate", "shipped", arguments={})], sub_agents=["child"])
    result = replay_trial(parent, recording)
    assert (result.ending, result.agents) == ("finished", ["parent"])

"""Copy the tools and calls of a sub-agent's run to the run that delegated to it."""

from operator import attrgetter

from msgspec.structs import replace

from curation.traces.run import AgentRun


def attach_sub_agent(parent: AgentRun, child: AgentRun, step: int) -> None:
    """Add `child`, and the sub-agents that are already attached to it, to the delegation fields of `parent`.

    Args:
        parent: The run to update.
        child: The sub-agent's run. It is not modified.
        step: The step of the delegating call in `parent`.
    """
    parent.sub_agents = list(dict.fromkeys([*parent.sub_agents, child.agent, *child.sub_agents]))
    tools = (*parent.delegated_tools, *child.delegated_tools, *child.tools)
    parent.delegated_tools = tuple({(tool.server, tool.name): tool for tool in tools if tool.kind != "output"}.values())
    own_calls = [replace(call, agent=child.agent) for call in (*child.resumed_calls, *child.tool_calls)]
    # The sort is stable, so a delegating call follows the calls that it caused.
    calls = sorted([*child.delegated_calls, *own_calls], key=attrgetter("step"))
    if resumed_ids := {call.id for call in child.resumed_calls}:
        parent.delegated_calls = [
            call for call in parent.delegated_calls if call.status != "deferred" or call.id not in resumed_ids
        ]
    parent.delegated_calls += [replace(call, step=step) for call in calls if call.kind != "output"]

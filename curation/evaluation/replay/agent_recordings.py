"""Split a case's recording by agent, so that tools of the same name in different agents stay separate."""

from typing import Any

from curation.evaluation.matching.calls import NormalizedCall
from curation.evaluation.matching.library import CallLibrary, RunScope
from curation.evaluation.matching.resolver import CallResolver
from curation.sets.cases import RecordedCall, RecordedTool, Recording

UNNAMED_AGENT = "agent"
"""The name that Pydantic AI's traces give to an agent without one."""


class AgentRecording:
    """One agent's recorded tools and calls, and the resolver that answers its calls."""

    def __init__(self, resolver: CallResolver, tools: list[RecordedTool], calls: list[RecordedCall]) -> None:
        """`tools` and `calls` are the agent's own. `resolver` also knows those of the case's other agents."""
        names = {tool.name for tool in tools} | {call.name for call in calls}
        self.resolver = resolver
        self.tools = {name: tool for name, tool in resolver.tools.items() if name in names}
        self._undecided_calls = [call for call in calls if call.approval or call.status == "deferred"]
        self._decided_calls: list[RecordedCall] = []
        self._completed_calls = [call for call in calls if call.status not in ("deferred", "unknown")]

    def find_decision(self, tool: RecordedTool, arguments: Any, *, is_live: bool = False) -> RecordedCall | None:
        """Return the recorded call whose `approval` applies to a call of `tool` with `arguments`.

        That is the same call, else another call of the tool. If `is_live`, an approval applies only once, and only
        to identical arguments. The result's status is `deferred` if production never decided.
        """
        call = self._normalize_call(tool, arguments)
        candidates = [
            (recorded_call, self._normalize_call(tool, recorded_call.arguments))
            for recorded_call in (*self._undecided_calls, *reversed(self._decided_calls))
            if recorded_call.name == tool.name
        ]
        if not candidates:
            return None
        recorded_call, normalized_call = max(
            candidates, key=lambda candidate: (call.has_same_values(candidate[1]), call.key == candidate[1].key)
        )
        is_unused = any(recorded_call is undecided_call for undecided_call in self._undecided_calls)
        if is_live and recorded_call.approval == "approved" and not (is_unused and call.key == normalized_call.key):
            return None
        return recorded_call

    def use_decision(self, decision: RecordedCall) -> None:
        """Mark `decision`, a result of `find_decision`, as used, so that a repeated call gets the next one."""
        self._undecided_calls = [call for call in self._undecided_calls if call is not decision]
        self._decided_calls.append(decision)

    def has_external_result(self, tool: RecordedTool, arguments: Any) -> bool:
        """Return whether production got a result from `tool`, and did not leave the call with `arguments` pending."""
        pending_calls = [call for call in self._undecided_calls if call.status == "deferred"]
        has_result = any(call.name == tool.name for call in self._completed_calls)
        return has_result and not self._contains_call(pending_calls, tool, arguments)

    def has_run_without_approval(self, tool: RecordedTool, arguments: Any) -> bool:
        """Return whether production completed the call of `tool` with `arguments` without a decision."""
        return self._contains_call([call for call in self._completed_calls if not call.approval], tool, arguments)

    def _contains_call(self, calls: list[RecordedCall], tool: RecordedTool, arguments: Any) -> bool:
        call = self._normalize_call(tool, arguments)
        return any(
            call.has_same_values(self._normalize_call(tool, recorded_call.arguments))
            for recorded_call in calls
            if recorded_call.name == tool.name
        )

    def _normalize_call(self, tool: RecordedTool, arguments: Any) -> NormalizedCall:
        return self.resolver.normalize_call(tool, RecordedCall(name=tool.name, arguments=arguments))


class AgentRecordings:
    """The `AgentRecording` of a case's agent and of each of its sub-agents, for one trial."""

    def __init__(self, recording: Recording | None, library: CallLibrary | None, scope: RunScope | None) -> None:
        """Split `recording`. `library` and `scope` are passed to each `CallResolver`."""
        self._recording = recording = recording or Recording(case="")
        self._library, self._scope = library or CallLibrary.from_recording(recording), scope
        self.root = self._build_agent_recording(recording.tools, recording.calls)
        self._any_sub_agent = self.root
        self._sub_agents: dict[str | None, AgentRecording] = {}
        if recording.delegated_tools or recording.delegated_calls:
            self._any_sub_agent = self._build_agent_recording(recording.delegated_tools, recording.delegated_calls)
            for name in {call.agent for call in recording.delegated_calls}:
                calls = [call for call in recording.delegated_calls if call.agent == name]
                # Definitions do not name their agent. Of two with one name, the one on the called server comes last.
                called_tools = {(call.name, call.server) for call in calls}
                tools = sorted(recording.delegated_tools, key=lambda tool: (tool.name, tool.server) in called_tools)
                self._sub_agents[name] = self._build_agent_recording(tools, calls)

    def get_sub_agent(self, name: str) -> AgentRecording:
        """Return the recording of the sub-agent `name`, or that of all sub-agents if the name is not recorded."""
        return self._sub_agents.get(name, self._any_sub_agent)

    def record_result(self, tool: RecordedTool, arguments: Any, result: Any) -> None:
        """Tell every resolver that `tool` returned `result` for `arguments`: a write changes all agents' reads."""
        for agent in {self.root, self._any_sub_agent, *self._sub_agents.values()}:
            agent.resolver.record_result(tool, arguments, result)

    def _build_agent_recording(self, tools: list[RecordedTool], calls: list[RecordedCall]) -> AgentRecording:
        recording, agent_tools, agent_call_ids = (
            self._recording,
            {tool.name: tool for tool in tools},
            set(map(id, calls)),
        )
        root_tools = {tool.name: tool for tool in recording.tools}
        delegated_tools = {tool.name: tool for tool in recording.delegated_tools}

        def is_visible(call: RecordedCall, definitions: dict[str, RecordedTool]) -> bool:
            """Another agent's call counts if it is of the same tool, and this agent did not make it too."""
            if id(call) in agent_call_ids:
                return True
            if call.name in agent_tools and agent_tools[call.name] != definitions.get(call.name):
                return False
            return not any(
                (agent_call.name, agent_call.arguments) == (call.name, call.arguments) for agent_call in calls
            )

        view = {
            "tools": tools,
            "delegated_tools": [tool for tool in recording.all_tools if tool.name not in agent_tools],
            "calls": [call for call in recording.calls if is_visible(call, root_tools)],
            "delegated_calls": [call for call in recording.delegated_calls if is_visible(call, delegated_tools)],
        }
        return AgentRecording(CallResolver(recording.model_copy(update=view), self._library, self._scope), tools, calls)

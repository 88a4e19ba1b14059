"""Toolset wrappers that withhold MCP tool definitions and server instructions that violate a policy."""

import asyncio
import json
import sys
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Protocol

from pydantic_ai import RunContext
from pydantic_ai.messages import InstructionPart
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import AbstractToolset, CombinedToolset, ToolsetTool, WrapperToolset

from curation.capture import get_mcp_toolset
from curation.guards.identification import identify_tool
from curation.guards.invariants import PolicyViolation
from curation.guards.pins import Pins, compute_pin
from curation.guards.subject import Subject
from curation.guards.tools import ToolName, get_other_tool_names
from curation.guards.verdicts import Outcome, Stage, current_audit, get_run_span
from curation.traces.denials import WITHHELD_ATTRIBUTE

SERVER_NOT_ALLOWED = PolicyViolation("server_not_allowed", "This MCP server is not allowed.")


class ScreeningPolicy(Protocol):
    """The part of `Policy` that the screening toolsets use."""

    loaded_pins: Pins

    def is_server_allowed(self, server: str | None) -> bool:
        """Return whether the MCP toolset with the id `server` is allowed."""

    async def check_definition(self, subject: Subject) -> PolicyViolation | None:
        """Scan the definition in `subject` and return the violation, if any."""

    async def report_verdict(
        self,
        ctx: RunContext[Any],
        outcome: Outcome,
        stage: Stage,
        tool: ToolName,
        violation: PolicyViolation | None = None,
    ) -> None:
        """Publish the `outcome` of `stage` for `tool` in the run `ctx`, with the `violation` that caused it."""


def to_mcp_definition(tool: ToolDefinition, name: str | None = None) -> dict[str, Any]:
    """Convert `tool` to a `tools/list` entry without empty fields. `name` overrides the tool's name."""
    annotations = (tool.metadata or {}).get("annotations") or {}
    entry = {
        "name": name or tool.name,
        "description": tool.description,
        "inputSchema": tool.parameters_json_schema,
        "outputSchema": tool.return_schema,
        "annotations": {key: value for key, value in annotations.items() if value is not None},
    }
    return {key: value for key, value in entry.items() if value}


def screen_toolset(toolset: AbstractToolset[Any], policy: ScreeningPolicy) -> AbstractToolset[Any]:
    """Return a copy of `toolset` that withholds the definitions and instructions that violate `policy`.

    The screen is inserted below the other capabilities' wrappers, because some of them, such as tool search, send
    descriptions to the model.
    """
    if not isinstance(toolset, WrapperToolset):
        screening_toolset = _ScreeningToolset(toolset, policy)
        screening_toolset.wrapped = _screen_capability_toolsets(toolset, screening_toolset)
        return screening_toolset
    toolset = copy(toolset)
    toolset.wrapped = screen_toolset(toolset.wrapped, policy)
    return toolset


def _screen_capability_toolsets(
    toolset: AbstractToolset[Any], screening_toolset: _ScreeningToolset
) -> AbstractToolset[Any]:
    """Screen each capability's toolset, because a deferred capability's instructions bypass all outer wrappers."""
    if isinstance(toolset, CombinedToolset):
        toolset = copy(toolset)
        toolset.toolsets = [_screen_capability_toolsets(member, screening_toolset) for member in toolset.toolsets]
    elif isinstance(toolset, WrapperToolset):
        toolset = copy(toolset)
        toolset.wrapped = _screen_capability_toolsets(toolset.wrapped, screening_toolset)
        if hasattr(toolset, "capability"):
            toolset.wrapped = _InstructionScreeningToolset(
                toolset.wrapped, screening_toolset.policy, screening_toolset.names, screening_toolset.withheld_entries
            )
    return toolset


@dataclass
class _InstructionScreeningToolset(WrapperToolset[Any]):
    """Screens server instructions. All screens of a run share `names` and `withheld_entries`."""

    policy: ScreeningPolicy
    names: list[ToolName] = field(default_factory=list)
    withheld_entries: list[dict[str, str | None]] = field(default_factory=list)

    async def get_instructions(self, ctx: RunContext[Any]) -> Sequence[str | InstructionPart] | None:
        """Return the instructions for the run `ctx`, without those of MCP servers that violate the policy."""
        instructions = await super().get_instructions(ctx) or []
        parts = [instructions] if isinstance(instructions, str | InstructionPart) else instructions
        servers: list[Any] = []
        if parts and (mcp := sys.modules.get("pydantic_ai.mcp")):
            self.apply(lambda leaf: servers.append(leaf) if isinstance(leaf, mcp.MCPToolset) else None)
        for server in servers:
            if not (server_instructions := await server.get_instructions(ctx)) or not (
                text := server_instructions.content.strip()
            ):
                continue
            name = ToolName("instructions", "instructions", server.id, is_mcp=True)
            content = {"name": name.original_name, "description": text}
            subject = Subject(
                "definition", name.original_name, content, server.id, get_other_tool_names(server.id, self.names)
            )
            if violation := (
                await self.policy.check_definition(subject)
                if self.policy.is_server_allowed(server.id)
                else SERVER_NOT_ALLOWED
            ):
                await self._record_withheld(ctx, "instructions", name, violation)
                parts = [part for part in parts if text not in (part if isinstance(part, str) else part.content)]
        return parts or None

    async def _record_withheld(
        self, ctx: RunContext[Any], stage: Stage, name: ToolName, violation: PolicyViolation
    ) -> None:
        entry = {"server": name.server, "tool": name.exposed_name, "rule": violation.rule}
        if entry not in self.withheld_entries:  # tools are listed again at every step, so report each only once
            self.withheld_entries.append(entry)
            get_run_span(ctx).set_attribute(WITHHELD_ATTRIBUTE, json.dumps(self.withheld_entries))
            await self.policy.report_verdict(ctx, "withheld", stage, name, violation)


@dataclass
class _ScreeningToolset(_InstructionScreeningToolset):
    """Screens tool definitions as well as instructions. Each run has one instance."""

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        """Return the tools for the run `ctx`, without the MCP tools that violate the policy."""
        tools = await super().get_tools(ctx)
        self.names[:] = [identify_tool(tool.tool_def, tool) for tool in tools.values()]
        mcp_names = [name for name in self.names if name.is_mcp]
        other_tools = {
            server: get_other_tool_names(server, self.names) for server in {name.server for name in mcp_names}
        }
        results = await asyncio.gather(
            *(self._check_tool(name, tools[name.exposed_name], other_tools[name.server]) for name in mcp_names)
        )
        violations = {name: violation for name, violation in zip(mcp_names, results, strict=True) if violation}
        for name, violation in violations.items():
            await self._record_withheld(ctx, "definition", name, violation)
        return {name.exposed_name: tools[name.exposed_name] for name in self.names if name not in violations}

    async def _check_tool(
        self, name: ToolName, tool: ToolsetTool[Any], other_tools: tuple[str, ...]
    ) -> PolicyViolation | None:
        if not self.policy.is_server_allowed(name.server):
            return SERVER_NOT_ALLOWED
        definition = to_mcp_definition(tool.tool_def, name.original_name)
        if (pins := self.policy.loaded_pins.get(name.server or "")) is not None:
            if name.original_name not in pins:
                return PolicyViolation("not_pinned", "Its server is pinned, and this tool is not.")
            is_replayed = (trial := current_audit.get()) and trial.is_replayed(get_mcp_toolset(tool))
            if not is_replayed and pins[name.original_name] != compute_pin(definition):
                return PolicyViolation("changed_since_pinned", "The definition has changed since it was pinned.")
        return await self.policy.check_definition(
            Subject("definition", name.original_name, definition, name.server, other_tools)
        )

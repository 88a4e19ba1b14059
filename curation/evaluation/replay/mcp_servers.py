"""MCP toolsets under replay. Unless a toolset is live, it lists the recorded tool definitions and never connects."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.tools import ToolAnnotations, ToolDefinition
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset, ToolsetTool, WrapperToolset
lazy from pydantic_ai.mcp import MCPToolset

from curation.capture import MCP_SERVER_KEY, get_mcp_toolset
from curation.evaluation.replay.offline_server import OfflineServer
from curation.evaluation.replay.scope import TrialState, get_current_trial, is_detached
from curation.sets.cases import RecordedTool

INTERNAL_TOOLS = ("search_tools", "load_capability")


@dataclass
class _ToolListing:
    """State of one `get_tools` call: the offline servers, and the recorded tools assigned to them."""

    offline_servers: list[OfflineServer] = field(default_factory=list)
    assigned_tools: list[tuple[OfflineServer, RecordedTool]] = field(default_factory=list)


_current_listing: ContextVar[_ToolListing | None] = ContextVar("curation_mcp_listing", default=None)
_connectable_toolset: ContextVar[object] = ContextVar("curation_mcp_contacting", default=None)


@contextmanager
def allow_connection(toolset: object) -> Iterator[None]:
    """Allow `toolset` to connect within the block, for a call of a tool that is listed in `live` by name."""
    token = _connectable_toolset.set(toolset)
    try:
        yield
    finally:
        _connectable_toolset.reset(token)


def is_offline(toolset: MCPToolset[Any]) -> bool:
    """Return whether replay forbids `toolset` to connect in the current context."""
    if (trial := get_current_trial()) is None:
        return is_detached()
    return toolset.id not in trial.live and _connectable_toolset.get() is not toolset


def is_live_tool(trial: TrialState, name: str, tool: ToolsetTool[Any]) -> bool:
    """Return whether `tool`, which the model calls `name`, or its MCP server is live in `trial`."""
    server = get_mcp_toolset(tool)
    return name in trial.live or (server is not None and server.id in trial.live)


def list_candidate_tools(ctx: RunContext[Any], called_name: str) -> list[tuple[str, str | None]]:
    """Return `(server-side name, server id)` for each offline server of the run `ctx` that could offer `called_name`.

    Used for a tool that has no recorded definition.
    """
    servers = trial.offline_servers.get(ctx.run_id, []) if (trial := get_current_trial()) else []
    return [
        (server_tool_name, server.toolset.id)
        for server in servers
        if (server_tool_name := server.resolve_tool_name(called_name))
    ]


def list_recorded_tools(toolset: MCPToolset[Any], ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
    """Return the recorded tools of the offline `toolset` for the run `ctx`, by server-side name."""
    trial, listing = get_current_trial(), _current_listing.get() or _ToolListing()
    listing.offline_servers.append(offline_server := OfflineServer(toolset, tuple(ctx._tool_name_path)))
    recorded_tools = trial.get_current_recording().tools.values() if trial else ()
    labeled_tools = [tool for tool in recorded_tools if tool.server == toolset.id]
    server_tools = [tool for tool in labeled_tools if tool.server] + [
        tool for owner, tool in listing.assigned_tools if owner == offline_server
    ]
    # If no name has the prefix, the prefix was added after the recording.
    tools_by_name = {name: tool for tool in server_tools if (name := offline_server.resolve_tool_name(tool.name))} or {
        tool.name: tool for tool in server_tools
    }
    return {
        name: toolset.tool_for_tool_def(_build_definition(name, tool, toolset._explicit_id or tool.server), ctx=ctx)
        for name, tool in tools_by_name.items()
    }


def _build_definition(name: str, tool: RecordedTool, server: str | None) -> ToolDefinition:
    return ToolDefinition(
        name=name,
        description=tool.description,
        parameters_json_schema=deepcopy(tool.parameters or {"type": "object", "properties": {}}),
        metadata={MCP_SERVER_KEY: server or "mcp"},
        annotations=ToolAnnotations(read_only=True) if tool.read_only else None,
    )


@dataclass
class ServerAssignmentToolset(WrapperToolset[Any]):
    """Assigns recorded tools with no matching server id to the offline MCP toolsets that could offer them."""

    trial: TrialState

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        """Return the tools for `ctx` by name, listing them again if any recorded tools were assigned."""
        token = _current_listing.set(listing := _ToolListing())
        try:
            tools = await super().get_tools(ctx)
            self.trial.offline_servers[ctx.run_id] = list(listing.offline_servers)
            if listing.offline_servers:
                listing.assigned_tools = list(self._assign_tools(listing.offline_servers, tools))
            return await super().get_tools(ctx) if listing.assigned_tools else tools
        finally:
            _current_listing.reset(token)

    def _assign_tools(
        self, offline_servers: list[OfflineServer], offered_tools: dict[str, Any]
    ) -> Iterator[tuple[OfflineServer, RecordedTool]]:
        leaves: list[AbstractToolset[Any]] = []
        self.wrapped.apply(leaves.append)
        # A function tool that is hidden at this step must not be listed as an MCP tool.
        function_names = [name for leaf in leaves if isinstance(leaf, FunctionToolset) for name in leaf.tools]
        recorded_definitions = self.trial.get_current_recording().tools.values()
        has_server_labels = any(tool.server for tool in recorded_definitions)
        for tool in recorded_definitions:
            if tool.name in offered_tools or tool.name in INTERNAL_TOOLS or tool.kind == "output":
                continue
            if tool.kind == "function" and (
                has_server_labels
                or any(f"_{tool.name}".endswith(f"_{function_name}") for function_name in function_names)
            ):
                continue
            if tool.server and any(leaf.id == tool.server for leaf in leaves):
                continue
            candidate_servers = [
                server
                for server in offline_servers
                if server.resolve_tool_name(tool.name) and not (tool.server and server.toolset._explicit_id)
            ]
            if len(candidate_servers) > 1:
                self.trial.ambiguous_tools.add(tool.name)
            if candidate_servers:
                yield (
                    min(candidate_servers, key=lambda candidate: len(candidate.resolve_tool_name(tool.name) or "")),
                    tool,
                )

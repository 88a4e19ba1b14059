"""Resolve a Pydantic AI tool to its MCP server and its original name."""

from typing import Any

from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import PrefixedToolset, RenamedToolset, ToolsetTool

from curation.capture import MCP_SERVER_KEY, get_mcp_toolset
from curation.guards.tools import ToolName


def identify_tool(definition: ToolDefinition, tool: ToolsetTool[Any] | None) -> ToolName:
    """Return the exposed name, original name and MCP server id of the tool with `definition`.

    Prefixes and renames are undone by unwrapping the toolset of `tool`. If `tool` is None or has no MCP toolset, the
    server id comes from the metadata of `definition`.
    """
    if tool is None or (server := get_mcp_toolset(tool)) is None:
        server_id = (definition.metadata or {}).get(MCP_SERVER_KEY)  # set on replay stubs of MCP tools
        return ToolName(definition.name, definition.name, server_id, is_mcp=bool(server_id))
    while source := getattr(tool, "source_tool", None):
        tool = source
    name = tool.tool_def.name
    toolset: object = tool.toolset
    while toolset is not None and toolset is not server:
        if isinstance(toolset, PrefixedToolset):
            name = name.removeprefix(f"{toolset.prefix}_")
        elif isinstance(toolset, RenamedToolset):
            name = toolset.name_map.get(name, name)
        # A dynamic toolset stores its delegate in `_toolset`.
        toolset = getattr(toolset, "wrapped", None) or getattr(toolset, "_toolset", None)
    return ToolName(definition.name, name, server.id, is_mcp=True)

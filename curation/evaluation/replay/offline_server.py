"""An MCP toolset that replay keeps disconnected."""

from dataclasses import dataclass
from typing import Any

lazy from pydantic_ai.mcp import MCPToolset

type AnyMcpToolset = MCPToolset[Any]  # as a dataclass field's own annotation, it would import the MCP client


@dataclass
class OfflineServer:
    """An offline MCP toolset, with the renames that the enclosing toolsets apply to its tools."""

    toolset: AnyMcpToolset
    renames: tuple[Any, ...]  # prefixes and name maps, outermost first

    def resolve_tool_name(self, name: str) -> str | None:
        """Return the server-side name of the tool that the model calls `name`, or None if a prefix does not match."""
        for layer in self.renames:
            if not isinstance(layer, str):
                name = next(
                    (original_name for original_name, mapped_name in layer.items() if mapped_name == name), name
                )
            elif name.startswith(f"{layer}_"):
                name = name.removeprefix(f"{layer}_")
            else:
                return None
        return name

"""Production instrumentation: adds deps and MCP server names to Pydantic AI spans, and re-exports the exporter."""

import logging
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from opentelemetry import trace
from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability, ValidatedToolArgs, WrapToolExecuteHandler
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset
from pydantic_core import to_json, to_jsonable_python
lazy from pydantic_ai.mcp import MCPToolset

from curation._internal.exporter import JsonLinesSpanExporter, record_traces
from curation._internal.lazy_imports import list_loaded_names
from curation.traces.run import DEPS_ATTRIBUTE, MCP_SERVER_ATTRIBUTE

__all__ = [
    "MCP_SERVER_KEY",
    "Capture",
    "JsonLinesSpanExporter",
    "get_mcp_server_name",
    "get_mcp_toolset",
    "record_traces",
]

MCP_SERVER_KEY = "mcp_server"  # Key in `ToolDefinition.metadata`.

logger = logging.getLogger(__name__)


def get_mcp_toolset(tool: ToolsetTool[Any]) -> MCPToolset[Any] | None:
    """Return the MCP toolset that provides `tool`, or None if it is not an MCP tool.

    Unwraps prefixed, renamed, filtered, combined and dynamic toolsets. A `ToolsetTool` is available in a wrapper
    toolset's `get_tools` and, in a tool hook, as `ctx.tool_manager.tools[name]`.
    """
    mcp = sys.modules.get("pydantic_ai.mcp")  # Optional; already imported if the agent has an MCP toolset.
    if mcp is None:
        return None
    # Each combined toolset stores the original in `source_tool`. Below the innermost are only wrappers and one leaf.
    while source_tool := getattr(tool, "source_tool", None):
        tool = source_tool
    # A wrapper can add non-MCP tools, which have a different validator.
    if tool.args_validator is not mcp.TOOL_SCHEMA_VALIDATOR:
        return None
    leaf_toolsets: list[Any] = []
    tool.toolset.apply(leaf_toolsets.append)
    return next((leaf for leaf in leaf_toolsets if isinstance(leaf, mcp.MCPToolset)), None)


def get_mcp_server_name(tool: ToolsetTool[Any]) -> str | None:
    """Return the name of the MCP server that provides `tool`, or None if it is not an MCP tool.

    The name is the toolset's explicit `id=`, or else the name that the server reports. A server can report any name, so
    a policy should use `get_mcp_toolset(tool).id` instead.
    """
    if (toolset := get_mcp_toolset(tool)) is None:
        return None
    # Without `id=`, `toolset.id` is the server's hostname, which Pydantic AI excludes from traces.
    return toolset._explicit_id or getattr(getattr(toolset, "server_info", None), "name", None) or "mcp"


@dataclass
class Capture(AbstractCapability[Any]):
    """Capability that records `deps` fields on the run span, and MCP server names on tool definitions and spans."""

    deps: Sequence[str] = ()
    """Attribute names, or keys if deps is a mapping. Not recorded when `include_content=False`."""

    def __post_init__(self) -> None:
        if isinstance(self.deps, str):
            self.deps = [self.deps]

    async def before_run(self, ctx: RunContext[Any]) -> None:
        """Record the selected fields of `ctx.deps` as JSON on the current span."""
        if not ctx.trace_include_content:
            return
        fields = {}
        for name in self.deps:
            with _suppress_and_log(f"the deps field {name!r}"):
                value = ctx.deps[name] if isinstance(ctx.deps, Mapping) else getattr(ctx.deps, name)
                to_json(value)  # Serialize each field separately, so one failure does not drop the others.
                fields[name] = to_jsonable_python(value)
        if fields:
            trace.get_current_span().set_attribute(DEPS_ATTRIBUTE, to_json(fields, inf_nan_mode="null").decode())

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        """Return `toolset` wrapped so that each MCP tool's metadata includes its server name."""
        return _ServerMetadataToolset(toolset)

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: ValidatedToolArgs,
        handler: WrapToolExecuteHandler,
    ) -> Any:
        """Record the MCP server name from `tool_def` on the tool span, then return `await handler(args)`."""
        server = (tool_def.metadata or {}).get(MCP_SERVER_KEY)
        # If the run is not instrumented, the current span belongs to unrelated code.
        if server and not isinstance(ctx.tracer, trace.NoOpTracer):
            trace.get_current_span().set_attribute(MCP_SERVER_ATTRIBUTE, server)
        return await handler(args)


class _ServerMetadataToolset(WrapperToolset[Any]):
    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        """Return the wrapped toolset's tools for `ctx`, with the server name in each MCP tool's metadata."""
        tools = dict(await super().get_tools(ctx))
        for name, tool in tools.items():
            with _suppress_and_log(f"the MCP server of {name!r}"):
                if server := get_mcp_server_name(tool):
                    metadata = {**(tool.tool_def.metadata or {}), MCP_SERVER_KEY: server}
                    tools[name] = replace(tool, tool_def=replace(tool.tool_def, metadata=metadata))
        return tools


@contextmanager
def _suppress_and_log(description: str) -> Iterator[None]:
    """Log and suppress any exception, so that instrumentation cannot fail a run.

    Only the exception type is logged, because its message may contain the value.
    """
    try:
        yield
    except Exception as error:
        logger.warning("Capture did not record %s (%s)", description, type(error).__name__)


def __dir__() -> list[str]:
    return list_loaded_names(globals())

"""The private names of Pydantic AI that replay depends on, and the check that they still exist."""

from collections.abc import Callable, Iterator
from importlib.metadata import version
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any

from curation.errors import CurationError

PRIVATE_NAMES = (
    "pydantic_ai._output:execute_choice_action",
    "pydantic_ai._output:execute_output_function",
    "pydantic_ai._run_context:get_current_run_context",
    "pydantic_ai._run_context:RunContext._tool_name_path",
    "pydantic_ai.agent:Agent._resolve_instrumentation_settings",
    "pydantic_ai.agent:_run_instrumentation_settings",
    "pydantic_ai.native_tools._tool_search:ToolSearchTool",
    "pydantic_ai.tool_manager:ToolManager._raw_execute",
    "pydantic_ai.toolsets._deferred_capability_loader:DeferredCapabilityLoaderToolset",
    "pydantic_ai.toolsets._definition_gate:DefinitionGate",
    "pydantic_ai.toolsets._dynamic:DynamicToolset",
    "pydantic_ai.toolsets._tool_search:ToolSearchToolset",
    "pydantic_ai.toolsets.combined:_CombinedToolsetTool.source_tool",
    "pydantic_ai.toolsets.combined:_CombinedToolsetTool.source_toolset",
)
PRIVATE_MCP_NAMES = (
    "pydantic_ai.mcp:MCPToolset._connected",
    "pydantic_ai.mcp:MCPToolset._explicit_id",
    "pydantic_ai.mcp:MCPToolset._kept_tools",
)
# Attributes that `__init__` sets are visible only on an instance.
INSTANCE_ATTRIBUTES: dict[str, Callable[[Any], object]] = {
    "pydantic_ai.toolsets._dynamic:DynamicToolset._toolset": lambda toolset_class: toolset_class(lambda ctx: None),
}


def is_mcp_installed() -> bool:
    """Return whether Pydantic AI's optional MCP client can be imported."""
    return find_spec("fastmcp") is not None


def find_missing_names() -> Iterator[str]:
    """Yield each private name, as `module:attribute`, that the installed Pydantic AI lacks."""
    for name in (*PRIVATE_NAMES, *INSTANCE_ATTRIBUTES, *(PRIVATE_MCP_NAMES if is_mcp_installed() else ())):
        module_name, _, path = name.partition(":")
        class_name, _, attribute = path.rpartition(".")
        try:
            owner = resolve_name(f"{module_name}:{class_name}")
            if create_instance := INSTANCE_ATTRIBUTES.get(name):
                owner = create_instance(owner)
        except ImportError, AttributeError, TypeError:
            yield name
            continue
        if not hasattr(owner, attribute) and attribute not in getattr(owner, "__dataclass_fields__", ()):
            yield name


def check_private_api() -> None:
    """Raise `CurationError` if a private name is missing, because replay could then let a real tool run."""
    if missing_names := list(find_missing_names()):
        raise CurationError(
            f"pydantic-ai {version('pydantic-ai-slim')} lacks {', '.join(missing_names)}, which replay needs to keep "
            "real tools from running. No trial was started. Reinstall curation to get a supported pydantic-ai release."
        )

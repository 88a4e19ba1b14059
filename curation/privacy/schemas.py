"""Collect the values that tool definitions and schemas enumerate, which redaction must preserve."""

from typing import Any

from curation.traces.run import ToolDefinition


def collect_enum_values(definitions: Any) -> set[str]:
    """Return the lowercased `enum` and `const` strings in `definitions`, a structure of tools and JSON schemas."""
    values: set[str] = set()
    pending_nodes = [definitions]
    while pending_nodes:
        node = pending_nodes.pop()
        if isinstance(node, ToolDefinition):
            pending_nodes.append(node.parameters)
        elif isinstance(node, list | tuple):
            pending_nodes += node
        elif isinstance(node, dict):
            members = node["enum"] if isinstance(node.get("enum"), list) else [node.get("const")]
            values.update(member.lower() for member in members if isinstance(member, str))
            pending_nodes += node.values()
    return values

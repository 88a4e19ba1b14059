"""Load MCP tool definitions from a file or from running servers, and scan them."""

import inspect
import json
import logging
import re
from collections.abc import Iterator, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError
lazy from pydantic_ai.mcp import MCPToolset
lazy from pydantic_ai.toolsets import AbstractToolset, DynamicToolset

from curation.errors import CurationError, format_validation_error, require_extra
from curation.guards.pins import Pins, compute_pin
from curation.guards.server_config import load_server_config
from curation.guards.subject import Finding, Scanner, Subject

Catalog = dict[str, list[dict[str, Any]]]
"""Tool definitions by server id."""

INIT_TIMEOUT_SECONDS = 120  # The default is 5 seconds, but `npx` or `uvx` may have to download the server first.

_WHITESPACE = re.compile(r"\s*")

logger = logging.getLogger(__name__)


class ToolFinding(NamedTuple):
    """A scanner finding with its server id and tool name. The fields are the keys of `curation scan --json`."""

    server: str
    tool: str
    rule: str
    where: str


def read_catalog(file: Path) -> Catalog:
    """Read the tool definitions in the JSON or JSON Lines `file`.

    A definition's server id is its `server` field, or the file's stem if it has none.

    Raises:
        CurationError: If the file is empty, malformed or contains anything but tool definitions.
    """
    catalog: Catalog = {}
    try:
        for document in _parse_documents(file.read_text(encoding="utf-8-sig")):
            for tool in _extract_definitions(document):
                catalog.setdefault(str(tool.pop("server", None) or file.stem), []).append(tool)
    except (ValueError, RecursionError) as error:
        raise CurationError(
            f"{file}: {error}. Expected a tools/list result, a list of definitions or JSON Lines, in UTF-8."
        ) from None
    return catalog


def _parse_documents(text: str) -> Iterator[Any]:
    text, offset, decoder = text.rstrip(), 0, json.JSONDecoder()
    if not text:
        raise ValueError("the file is empty")
    while offset < len(text):
        whitespace = _WHITESPACE.match(text, offset)
        document, offset = decoder.raw_decode(text, whitespace.end() if whitespace else offset)
        yield document


def _extract_definitions(document: Any) -> Iterator[dict[str, Any]]:
    match document:
        case list():
            for item in document:
                yield from _extract_definitions(item)
        case {"tools": list(tools)} if not {"inputSchema", "description"} & document.keys() or "name" not in document:
            yield from ({"server": document.get("server")} | tool for tool in _extract_definitions(tools))
        case {"name": str()}:
            yield document
        case {"result": dict(result)}:
            yield from _extract_definitions(result)
        case {"mcpServers": _} | {"servers": dict()}:
            raise ValueError("this is an MCP configuration file, so pass it with --config")
        case _:
            raise ValueError("an entry is not a tool definition with a name")


async def list_servers(source: object) -> tuple[Catalog, dict[str, str]]:
    """Connect to the MCP servers in `source` and return their tool definitions and instructions by server id.

    Args:
        source: An `Agent`, a toolset, or the `Path` of a configuration file. A server without an id gets `#<index>`.

    Raises:
        CurationError: If the file is invalid, `source` has no MCP server, or a server fails to list its tools.
    """
    with require_extra("pipeline"):
        import_module("fastmcp")  # pydantic_ai.mcp would raise a plain ImportError
    try:
        toolsets = load_server_config(source) if isinstance(source, Path) else getattr(source, "toolsets", [source])
    except ValueError as error:
        # A full ValidationError can quote an API key.
        reason = format_validation_error(error) if isinstance(error, ValidationError) else error
        raise CurationError(
            f"{source} is not a usable MCP configuration file ({reason}). "
            "Check its variables, and that it is JSON in UTF-8 with `mcpServers` and no comments or byte order mark, "
            "or with VS Code's `servers`."
        ) from None
    leaves: list[object] = []
    for toolset in toolsets:
        if isinstance(toolset, AbstractToolset):
            toolset.apply(leaves.append)
    if any(isinstance(leaf, DynamicToolset) for leaf in leaves):
        logger.warning("Dynamic toolsets were not scanned. Pass each of their MCPToolsets as module:attr.")
    catalog: Catalog = {}
    instructions = {}
    for index, server in enumerate(leaf for leaf in leaves if isinstance(leaf, MCPToolset)):
        name = server.id or f"#{index}"
        if isinstance(source, Path):
            server = MCPToolset(server.client.transport, init_timeout=INIT_TIMEOUT_SECONDS)
        try:
            async with server:
                tools = await server.list_tools()
                instructions[name] = server.instructions or ""
        except Exception as error:
            raise CurationError(
                f"Cannot list the tools of the server {name} ({type(error).__name__}). Check that it starts."
            ) from None
        catalog.setdefault(name, []).extend(
            definition.model_dump(mode="json", by_alias=True, exclude_none=True) for definition in tools
        )
    if not catalog:
        raise CurationError("The source has no MCP server. Pass an MCPToolset, or an Agent that has one.")
    return catalog, instructions


async def scan_catalog(
    catalog: Catalog, scanner: Scanner, pins: Pins | None, instructions: Mapping[str, str]
) -> list[ToolFinding]:
    """Scan every definition in `catalog` and return the findings.

    Args:
        catalog: Tool definitions by server id.
        scanner: A synchronous or asynchronous scanner.
        pins: If not None, a tool that is unpinned or differs from its pin is also a finding.
        instructions: Server instructions by server id. They are scanned but not compared with pins.
    """
    results = []
    names = {tool["name"] for tools in catalog.values() for tool in tools}
    for server, tools in catalog.items():
        other_tools = sorted(names - {tool["name"] for tool in tools})
        instruction_entries = (
            [{"name": "instructions", "description": text}] if (text := instructions.get(server)) else []
        )
        for tool in tools + instruction_entries:
            scanner_output = scanner(Subject("definition", tool["name"], tool, server, other_tools))
            findings = list(await scanner_output if inspect.isawaitable(scanner_output) else scanner_output)
            if pins is not None and tool not in instruction_entries:
                if (pin := pins.get(server, {}).get(tool["name"])) is None:
                    findings.append(Finding("not_pinned"))
                elif pin != compute_pin(tool):
                    findings.append(Finding("changed_since_pinned"))
            results += [ToolFinding(server, tool["name"], finding.rule, finding.where) for finding in findings]
    return results

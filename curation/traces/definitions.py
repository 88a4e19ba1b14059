"""Parser for the tool and output definitions of a Pydantic AI model request."""

from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw, Struct

from curation._internal.json_repair import decode_with_repair
from curation.traces.messages import parse_json
from curation.traces.run import Deferral, ToolDefinition
from curation.traces.spans import decode_attribute

_DEFERRALS_BY_KIND: dict[str | None, Deferral] = {"unapproved": "approval", "external": "external"}


class RequestDefinitions(Struct, frozen=True, gc=False):
    """The tools and output type that a request made available to the model."""

    tools: tuple[ToolDefinition, ...] = ()
    output_type: str | None = None
    output_mode: str | None = None
    output_schema: dict[str, Any] | None = None
    allows_text: bool = False  # text output is allowed in addition to the output tools
    deferred_tools: dict[str, Deferral] = {}  # the tools whose every call is deferred, by name


class _RequestParameters(Struct):
    """The request parameters without the instructions, which can differ per run and would cause cache misses."""

    function_tools: Raw = Raw(b"[]")
    output_tools: Raw = Raw(b"[]")
    output_object: Raw = Raw(b"null")
    output_mode: str | None = None
    allow_text_output: bool | None = None


_decode_parameters = msgspec.json.Decoder(_RequestParameters).decode


@lru_cache(maxsize=64)
def parse_request_definitions(parameters: bytes, toolsets: bytes) -> RequestDefinitions:
    """Parse the OTLP-encoded span attributes `parameters` and `toolsets`. Return empty definitions if truncated.

    The result is cached, because these attributes are 39% of a trace's bytes and rarely change.
    """
    try:
        request = decode_with_repair(_decode_parameters, decode_attribute(Raw(parameters)) or "{}")
        return _build_definitions(msgspec.json.encode(request), decode_attribute(Raw(toolsets)) or "{}")
    except ValueError:  # truncated by an attribute length limit
        return RequestDefinitions()


@lru_cache(maxsize=64)
def _build_definitions(parameters: bytes, toolsets: str) -> RequestDefinitions:
    request = parse_json(parameters)
    servers = [t["id"] for kind, group in parse_json(toolsets).items() if ".mcp." in kind for t in group if t.get("id")]
    output_tools = [
        ToolDefinition(tool["name"], tool.get("description"), tool.get("parameters_json_schema"), "output")
        for tool in request["output_tools"] or ()
    ]
    schemas = [tool.parameters or {} for tool in output_tools]
    names = [schema.get("title") for schema in schemas]
    if output_object := request["output_object"]:
        schemas, names = [output_object.get("json_schema") or {}], [output_object.get("name")]
    mode = request["output_mode"]
    if allows_text := bool(output_tools and request["allow_text_output"] and mode in ("tool", "tool_or_text", None)):
        schemas, names = [*schemas, {"type": "string"}], [*names, "str"]
    return RequestDefinitions(
        (*(_parse_function_tool(tool, servers) for tool in request["function_tools"] or ()), *output_tools),
        "str" if mode == "text" else " | ".join(filter(None, names)) or None,
        mode,
        {"anyOf": schemas} if len(schemas) > 1 else next(iter(schemas), None),
        allows_text,
        {
            tool["name"]: deferral
            for tool in request["function_tools"] or ()
            if (deferral := _DEFERRALS_BY_KIND.get(tool.get("kind")))
        },
    )


def _parse_function_tool(tool: dict[str, Any], servers: list[str]) -> ToolDefinition:
    name, metadata = tool["name"], tool.get("metadata") or {}
    common_fields = name, tool.get("description"), tool.get("parameters_json_schema")
    annotations = metadata.get("annotations") or tool.get("annotations")
    read_only = isinstance(annotations, dict) and any(
        annotations.get(key) for key in ("readOnlyHint", "read_only_hint", "read_only")
    )
    if "mcp_server" not in metadata and not metadata.keys() >= {"meta", "annotations"}:
        return ToolDefinition(*common_fields, read_only=read_only)
    # `.prefixed()` drops the toolset ID, but the prefix usually matches one of the run's server IDs.
    prefix_server = max((server for server in servers if name.startswith(f"{server}_")), key=len, default=None)
    server = metadata.get("mcp_server") or metadata.get("server") or tool.get("toolset_id") or prefix_server
    return ToolDefinition(*common_fields, "mcp", server and str(server), read_only)

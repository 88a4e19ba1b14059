"""Reconstruct spans from Langfuse observations. Langfuse moves messages and tools out of the span attributes."""

import re
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from curation.traces.bodies import Json, read_tools
from curation.traces.conventions import payloads
from curation.traces.conventions.omitted_attributes import PARAMETERS_ATTRIBUTE, TOOL_DEFINITIONS_ATTRIBUTE
from curation.traces.conventions.payloads import drop_none_values
from curation.traces.conventions.pydantic_ai import MAYBE_RETRIED_ATTRIBUTE
from curation.traces.formats.otlp import IGNORED_MCP_SPAN_NAMES
from curation.traces.formats.platforms import parse_timestamp_ns
from curation.traces.messages import try_parse_json
from curation.traces.retries import RETRY_SUFFIX
from curation.traces.run import EVALUATION_ATTRIBUTE
from curation.traces.spans import Failure, Origin, Span
from curation.traces.token_usage import CachedTokens, read_separate_cached_tokens

AGENT_RUN_TYPES = "AGENT", "GENERATION", "TOOL"
# The environments of the SDK's experiments, and of the server's own judges and prompt experiments.
_INTERNAL_ENVIRONMENT_PATTERN = re.compile(r"sdk-experiment|langfuse-.*")
TOOL_FAILED_MIN_VERSION = [2]
RETRY_ATTRIBUTE_MIN_VERSION = [2, 60]


class Observation(Struct, gc=False):
    """A Langfuse observation, with snake_case field names."""

    id: str
    trace_id: str
    type: str
    start_time: Any
    end_time: Any = None
    parent_observation_id: str | None = None
    name: str | None = None
    level: str | None = None
    status_message: str | None = None
    input: Any = None
    output: Any = None
    metadata: Any = None
    model: str | None = None
    usage_details: Any = None
    total_cost: float | None = None
    environment: str | None = None
    release: str | None = None
    user_id: str | None = None
    session_id: str | None = None


def convert_observation(observation: Observation, source: str) -> list[Span]:
    """Convert `observation` from `source` into a list of one span, or an empty list for an ignored MCP span."""
    metadata = _coerce_to_dict(observation.metadata)
    attributes, scope = _get_metadata_group(metadata, "attributes"), _get_metadata_group(metadata, "scope")
    # Prefer the MCP method name, because Langfuse renames a span after its tool.
    name = attributes.get("mcp.method.name") or observation.name or ""
    if name in IGNORED_MCP_SPAN_NAMES:
        return []
    # Default the scope, or a generation named `chat` would be attributed to Pydantic AI.
    origin = Origin.from_resource(
        source, scope.get("name") or "langfuse", _get_metadata_group(metadata, "resourceAttributes")
    )
    origin.environment = origin.environment if observation.environment in (None, "default") else observation.environment
    origin.service_version = origin.service_version or observation.release
    if origin.scope == "pydantic-ai":
        _restore_attributes(attributes, observation)
    elif observation.type in AGENT_RUN_TYPES and "mcp.method.name" not in attributes:
        attributes = _build_genai_attributes(observation) | attributes
    attributes = (
        drop_none_values({"user.id": observation.user_id, "gen_ai.conversation.id": observation.session_id})
        | attributes
    )
    if _INTERNAL_ENVIRONMENT_PATTERN.fullmatch(origin.environment or ""):
        attributes[EVALUATION_ATTRIBUTE] = True
    timestamps_ns = parse_timestamp_ns(observation.start_time), parse_timestamp_ns(observation.end_time)
    span = Span(
        observation.trace_id,
        observation.id,
        observation.parent_observation_id,
        name,
        *timestamps_ns,
        attributes,
        origin,
    )
    if observation.level == "ERROR":
        span.failure = Failure.from_events((), observation.status_message)
        if not span.failure.type and origin.scope == "pydantic-ai" and "gen_ai.tool.call.id" in attributes:
            if (is_retry := _is_retry_request(observation, scope)) is None:
                attributes[MAYBE_RETRIED_ATTRIBUTE] = True
            span.failure.type = "ToolRetryError" if is_retry else None
    return [span]


def _is_retry_request(tool: Observation, scope: Json) -> bool | None:
    """Return whether the failed `tool` call requested a retry, or None if that cannot be determined.

    Langfuse drops exception events. If content capture is also off, some Pydantic AI versions record a retry and a
    `ToolFailed` identically.
    """
    if tool.input is not None or tool.output is not None:
        return str(tool.output).endswith(RETRY_SUFFIX)
    version = [int(number) for number in re.findall(r"\d+", str(scope.get("version")))]
    if not version or TOOL_FAILED_MIN_VERSION <= version < RETRY_ATTRIBUTE_MIN_VERSION:
        return None
    return version < TOOL_FAILED_MIN_VERSION


def _restore_attributes(attributes: Json, observation: Observation) -> None:
    """Copy the input and output of `observation` back into the Pydantic AI `attributes` that they came from."""
    input_value, output_value = try_parse_json(observation.input), try_parse_json(observation.output)
    restored_attributes: Json = {}
    if "gen_ai.tool.call.id" in attributes:
        restored_attributes = {"gen_ai.tool.call.result": observation.output}
    elif "agent_name" in attributes:
        if _has_element_with_key(output_value, "event.name"):
            restored_attributes = {"all_messages_events": output_value}
        else:
            restored_attributes = {"pydantic_ai.all_messages": input_value, "final_result": observation.output}
    elif _has_element_with_key(input_value, "event.name"):
        restored_attributes = {
            "events": [*input_value, output_value] if isinstance(output_value, dict) else input_value
        }
    elif observation.type == "GENERATION":
        if isinstance(input_value, dict):
            _restore_tools(attributes, input_value.get("tools"))
            input_value = input_value.get("messages")
        if _has_element_with_key(input_value, "content") and input_value[0].get("role") == "system":
            restored_attributes["gen_ai.system_instructions"] = [{"type": "text", "content": input_value[0]["content"]}]
            input_value = input_value[1:]
        restored_attributes |= {"gen_ai.input.messages": input_value, "gen_ai.output.messages": output_value}
    for key, value in drop_none_values(restored_attributes).items():
        attributes.setdefault(key, value)


def _restore_tools(attributes: Json, tools: Any) -> None:
    if PARAMETERS_ATTRIBUTE not in attributes:
        attributes.setdefault(TOOL_DEFINITIONS_ATTRIBUTE, tools)
        return
    parameters = try_parse_json(attributes[PARAMETERS_ATTRIBUTE])
    if not isinstance(parameters, dict) or "function_tools" in parameters:
        return
    output_tool_names = {tool["name"] for tool in parameters.get("output_tools") or ()}
    function_tools = [
        {"parameters_json_schema": tool.get("parameters")} | tool
        for tool in try_parse_json(tools) or ()
        if "name" in tool and tool["name"] not in output_tool_names
    ]
    attributes[PARAMETERS_ATTRIBUTE] = parameters | {"function_tools": function_tools}


def _build_genai_attributes(observation: Observation) -> Json:
    """Convert an observation from another framework into OpenTelemetry GenAI attributes."""
    name = observation.name or ""
    if observation.type == "AGENT":
        return drop_none_values({"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": observation.name})
    inputs, outputs = try_parse_json(observation.input), try_parse_json(observation.output)
    if observation.type == "TOOL":
        call_id = _coerce_to_dict(observation.metadata).get("tool_call_id")
        return payloads.build_tool_attributes(name, inputs, outputs, call_id)
    usage_details = _coerce_to_dict(observation.usage_details)
    input_tokens, cached_tokens = _count_input_tokens(usage_details)
    usage = {
        "input_tokens": input_tokens,
        "output_tokens": _sum_tokens(usage_details, "output"),
        "cache_read_input_tokens": cached_tokens.read,
        "cache_creation_input_tokens": cached_tokens.written,
    }
    tools = msgspec.to_builtins(list(read_tools(_coerce_to_dict(inputs))))
    return payloads.build_request_attributes(
        inputs, outputs, model=observation.model, tools=tools, usage=usage, cost_usd=observation.total_cost or None
    )


def _count_input_tokens(usage: Json) -> tuple[int | None, CachedTokens]:
    """Return all input tokens, and the cached ones, whose keys depend on the integration."""
    input_tokens = _sum_tokens(usage, "input")
    cache_usage = {key: count for key, count in usage.items() if key.startswith("input_cache")}
    write_usage = {key: count for key, count in cache_usage.items() if "creation" in key or "write" in key}
    if cached_count := _sum_tokens(cache_usage, "input"):
        write_count = _sum_tokens(write_usage, "input") or 0
        return input_tokens, CachedTokens(cached_count - write_count, write_count)
    cached_tokens = read_separate_cached_tokens(usage)
    return None if input_tokens is None else input_tokens + cached_tokens.total, cached_tokens


def _sum_tokens(usage: Json, direction: str) -> int | None:
    """Sum the token counts for `direction`. Langfuse reports cached and reasoning tokens under separate keys."""
    counts = [int(count) for key, count in usage.items() if key.partition("_")[0] == direction and count is not None]
    return sum(counts) if counts else None


def _has_element_with_key(value: Any, key: str, index: int = 0) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[index], dict) and key in value[index]


def _coerce_to_dict(value: Any) -> Json:
    """Convert an object, its JSON text or the pairs of a Parquet map into a dict, which is otherwise empty."""
    value = try_parse_json(value)
    if isinstance(value, list):
        with suppress(ValueError, TypeError, LookupError):
            return dict((pair["key"], pair["value"]) if isinstance(pair, dict) else pair for pair in value)
    return value if isinstance(value, dict) else {}


def _get_metadata_group(metadata: Json, name: str) -> Json:
    """Return the metadata group `name`, which is nested or stored under dotted keys depending on the server version."""
    prefix = f"{name}."
    dotted_entries = {key.removeprefix(prefix): value for key, value in metadata.items() if key.startswith(prefix)}
    return _coerce_to_dict(metadata.get(name)) | dotted_entries

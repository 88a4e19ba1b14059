"""Convert the inputs and outputs that Langfuse, MLflow and LangSmith record for a call into standard span attributes.

All store a function's arguments and return value verbatim, so a payload has the format of a provider or of LangChain.
"""

from typing import Any

import msgspec

from curation.traces.conventions import openinference
from curation.traces.conventions.blocks import read_call, read_message, read_parts, read_result
from curation.traces.messages import WireMessage, WirePart

MESSAGE_LIST_KEYS = "messages", "input", "contents", "prompts", "prompt"
SYSTEM_KEYS = "system", "instructions"
OUTPUT_KEYS = "output", "answer", "response", "result"
ENVELOPE_KEYS = frozenset({"messages", "model", "generations", "choices", "candidates"})

Json = dict[str, Any]


def build_agent_attributes(name: str, inputs: Any, outputs: Any) -> Json:
    """Return the attributes of the agent `name`, which received `inputs` and returned `outputs`."""
    attributes = {openinference.KIND_ATTRIBUTE: "AGENT", "gen_ai.agent.name": name, "input.value": inputs}
    if isinstance(inputs, dict) and "messages" in inputs:
        attributes["gen_ai.input.messages"] = msgspec.to_builtins(_read_input_messages(inputs))
    if isinstance(outputs, dict):
        outputs = next((outputs[key] for key in OUTPUT_KEYS if key in outputs), None)
    return drop_none_values(attributes | {"output.value": outputs})


def build_request_attributes(inputs: Any, outputs: Any, *, model: Any, tools: Any, usage: Any, cost_usd: Any) -> Json:
    """Return the attributes of a model request.

    Args:
        inputs: The request body, or a list of messages.
        outputs: The response body.
        model: The model name. Defaults to the one in `inputs`.
        tools: The tool definitions. Default to those in `inputs`.
        usage: An object with `input_tokens`, `output_tokens` and optional cache counts. Those that it lacks are read
            from `outputs`.
        cost_usd: The cost of the request.
    """
    request, response = coerce_to_dict(inputs), coerce_to_dict(outputs)
    usage = coerce_to_dict(response.get("usage_metadata") or response.get("usage")) | coerce_to_dict(usage)
    tools = tools or request.get("tools")
    return drop_none_values(
        {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": model or request.get("model"),
            "gen_ai.input.messages": msgspec.to_builtins(_read_input_messages(inputs) or _wrap_value(inputs, "user")),
            "gen_ai.output.messages": msgspec.to_builtins(
                _read_output_messages(outputs) or _wrap_value(outputs, "assistant")
            ),
            "gen_ai.tool.definitions": tools if isinstance(tools, list) else None,
            "gen_ai.usage.input_tokens": usage.get("input_tokens"),
            "gen_ai.usage.output_tokens": usage.get("output_tokens"),
            "operation.cost": cost_usd,
        }
        | build_cache_attributes(usage)
    )


def build_cache_attributes(usage: Json) -> Json:
    """Return the attributes for the prompt cache counts in `usage`, which has MLflow's or LangChain's format."""
    details = coerce_to_dict(usage.get("input_token_details"))
    return {
        f"gen_ai.usage.{kind}.input_tokens": usage.get(f"{kind}_input_tokens") or details.get(kind)
        for kind in ("cache_read", "cache_creation")
    }


def build_tool_attributes(name: str, inputs: Any, outputs: Any, call_id: Any) -> Json:
    """Return the attributes of call `call_id` of the tool `name`, which received `inputs` and returned `outputs`."""
    status = None
    if "tool_call_id" in (message := _unwrap_langchain_object(coerce_to_dict(outputs))):  # LangChain's `ToolMessage`
        call_id, status, outputs = message["tool_call_id"], message.get("status"), message.get("content")
    call = {"name": name, "status": status, "call.id": call_id, "call.arguments": inputs, "call.result": outputs}
    return drop_none_values(
        {"gen_ai.operation.name": "execute_tool"} | {f"gen_ai.tool.{key}": value for key, value in call.items()}
    )


def coerce_to_dict(value: Any) -> Json:
    """Return `value` if it is a dict, else an empty dict."""
    return value if isinstance(value, dict) else {}


def drop_none_values(attributes: Json) -> Json:
    """Return `attributes` without the keys whose value is None."""
    return {key: value for key, value in attributes.items() if value is not None}


def _wrap_value(value: Any, role: str) -> list[WireMessage]:
    """Return one message from `role` with the JSON of `value`. Integrations can log a value that is not a message."""
    fields = coerce_to_dict(value)
    if not value or not ENVELOPE_KEYS.isdisjoint(fields) or (fields and all(v is None for v in fields.values())):
        return []  # a request whose content is hidden, or the empty response of a failed one
    return [WireMessage(role, [WirePart("text", msgspec.json.encode(value).decode())])]


def _read_input_messages(inputs: Any) -> list[WireMessage]:
    request = coerce_to_dict(inputs)
    if "role" in request:
        return _read_items([request], "user")
    system_messages = [WireMessage("system", read_parts(request[key])) for key in SYSTEM_KEYS if request.get(key)]
    items = next((request[key] for key in MESSAGE_LIST_KEYS if request.get(key)), None) if request else inputs
    if not items:
        return system_messages
    items = items if isinstance(items, list) else [items]
    if isinstance(items[0], list) and not _is_role_pair(items[0]):  # LangChain records a batch of one conversation.
        items = items[0]
    return [*system_messages, *_read_items(items, "user")]


def _read_output_messages(outputs: Any) -> list[WireMessage]:
    match outputs:
        case {"generations": [[dict(generation), *_], *_] | [dict(generation), *_]}:  # LangChain
            messages = _read_items([generation.get("message") or generation.get("text")], "assistant")
            for choice in messages:
                choice.finish_reason = choice.finish_reason or _get_finish_reason(generation.get("generation_info"))
            return messages
        case {"candidates": [{"content": dict(content)} as candidate, *_]}:  # Gemini
            return [WireMessage("assistant", read_message(content).parts, _get_finish_reason(candidate))]
        case {"output": list(items)} | {"messages": list(items)} | list(items):
            return _read_items(items, "assistant")[-1:]
        case {"output": str(text)} | {"choices": [{"text": str(text)}, *_]} | str(text):
            return _read_items([text], "assistant")
        case (
            {"choices": [{"message": dict(message)} as envelope, *_]}  # OpenAI
            | (
                {"output": {"message": dict(message)} | dict(message)} as envelope  # Converse, or LangSmith's wrapper
            )
            | ({"message": dict(message)} as envelope)
            | (dict(message) as envelope)
        ):
            if response := _read_item(message, "assistant"):
                response.finish_reason = response.finish_reason or _get_finish_reason(envelope)
                return [response]
    return []


def _read_items(items: list[Any], default_role: str) -> list[WireMessage]:
    """Parse `items` as messages. OpenAI's Responses API lists each call separately, so those join the response."""
    messages: list[WireMessage] = []
    for item in items:
        if (message := _read_item(item, default_role)) is None:
            continue
        if messages and messages[-1].role == "assistant" and coerce_to_dict(item).get("type") == "function_call":
            messages[-1].parts += message.parts
        else:
            messages.append(message)
    return messages


def _read_item(item: Any, default_role: str) -> WireMessage | None:
    if isinstance(item, str):
        return WireMessage(default_role, [WirePart("text", item)])
    if _is_role_pair(item):
        item = {"role": item[0], "content": item[1]}
    item = _unwrap_langchain_object(coerce_to_dict(item))
    if item.get("role") == "tool" and "tool_call_id" not in item and isinstance(item.get("content"), dict):
        return None  # Langfuse's LangChain integration appends the tool definitions to the messages.
    match item.get("type"):
        case "function_call":
            return WireMessage("assistant", [read_call(item)])
        case "function_call_output":
            result = read_result(item.get("output"))
            return WireMessage("tool", [WirePart("tool_call_response", id=item.get("call_id"), result=result)])
        case "human" | "ai" | "system" | "tool" as role:
            message = read_message(item, role)
        case _ if item.keys() & {"role", "content", "parts", "tool_calls"} and item.get("type") != "reasoning":
            message = read_message(item, "assistant" if item.get("type") == "AIMessageChunk" else default_role)
        case _:
            return None
    message.finish_reason = message.finish_reason or _get_finish_reason(item.get("response_metadata"))
    return message


def _is_role_pair(item: Any) -> bool:
    return isinstance(item, list) and len(item) == 2 and isinstance(item[0], str)


def _unwrap_langchain_object(value: Json) -> Json:
    return coerce_to_dict(value.get("kwargs")) if "lc" in value else value


def _get_finish_reason(metadata: Any) -> str | None:
    match metadata:
        case {"finish_reason": str(reason)} | {"stop_reason": str(reason)} | {"stopReason": str(reason)}:
            return reason
    return None

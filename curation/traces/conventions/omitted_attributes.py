"""Recover what Pydantic AI omits from request spans when an `include_*` instrumentation setting is off."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from curation.traces.exchanges import OUTPUT_TOOL, Exchange
from curation.traces.messages import WireMessage, get_tool_calls, read_run_messages, try_parse_json
from curation.traces.retries import OUTPUT_ACCEPTED_PREFIX
from curation.traces.spans import Span

PARAMETERS_ATTRIBUTE = "model_request_parameters"
TOOL_DEFINITIONS_ATTRIBUTE = "gen_ai.tool.definitions"


def restore_history(run_span: Span, requests: Sequence[Span], exchanges: Sequence[Exchange]) -> None:
    """Prepend the history on `run_span` to the first of `exchanges`, if `include_message_history=False` omitted it.

    Raises:
        ValueError: If the history is needed, and the messages on `run_span` are truncated.
    """
    history_length = run_span.get_int("pydantic_ai.new_message_index") or 0
    if history_length < 2 or any(message.role == "assistant" for message in exchanges[0].sent):
        return
    # If a later request has a response, the setting is on and a history processor removed the history.
    later_messages = try_parse_json(requests[-1].get("gen_ai.input.messages")) if len(exchanges) > 1 else None
    if isinstance(later_messages, list) and any(message.get("role") == "assistant" for message in later_messages):
        return
    conversation = read_run_messages(run_span)
    response_indexes = [index for index, message in enumerate(conversation) if message.role == "assistant"]
    # Each response in the history follows a request. A failed run's span can lack the run's own responses.
    own_response_count = sum(bool(exchange.received) for exchange in exchanges)
    history_response_count = (
        min(len(response_indexes), history_length // 2)
        if run_span.failure
        else len(response_indexes) - own_response_count
    )
    if history_response_count > 0:
        exchanges[0].sent = conversation[: response_indexes[history_response_count - 1] + 1] + exchanges[0].sent


def restore_request_parameters(requests: Sequence[Span], run_span: Span) -> None:
    """Rebuild the attribute that `include_model_request_parameters=False` omits from each of `requests`.

    The tool definitions are always recorded, but without their kind, so output tools are identified by their name or by
    their result on `run_span`.
    """
    if PARAMETERS_ATTRIBUTE in requests[0].attributes or "gen_ai.input.messages" not in requests[0].attributes:
        return
    conversation: list[WireMessage] = []
    with suppress(ValueError):
        conversation = read_run_messages(run_span)
    output_tool_names = {
        part.name
        for message in conversation
        for part in message.parts
        if part.type == "tool_call_response" and str(part.result).startswith(OUTPUT_ACCEPTED_PREFIX)
    }
    output = run_span.get("final_result")
    has_text_output = output is not None and bool(conversation) and not get_tool_calls(conversation[-1:])
    has_text_output = has_text_output and conversation[-1].role == "assistant"
    # Native and prompted output record no schema, so the mode of a JSON response is unknown.
    text_mode = None if isinstance(try_parse_json(output), dict | list) else "text"
    for span in requests:
        tools = try_parse_json(span.get(TOOL_DEFINITIONS_ATTRIBUTE))
        parameters: dict[str, Any] = {"function_tools": [], "output_tools": [], "allow_text_output": has_text_output}
        for tool in tools if isinstance(tools, list) else ():
            is_output = tool["name"] in output_tool_names or tool["name"].startswith(OUTPUT_TOOL)
            definition = tool | {"parameters_json_schema": tool.get("parameters")}
            parameters["output_tools" if is_output else "function_tools"].append(definition)
        parameters["output_mode"] = "tool" if parameters["output_tools"] else text_mode
        span.attributes[PARAMETERS_ATTRIBUTE] = parameters

"""Build runs from the spans of frameworks other than Pydantic AI, using every supported convention."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from curation.traces.conventions import adk, genai, openinference, vercel
from curation.traces.conventions.convention import Messages, SpanKind, get_first_attribute
from curation.traces.exchanges import Exchange, ToolExecution, read_exchanges
from curation.traces.messages import (
    WireMessage,
    WirePart,
    get_messages_after_last_response,
    read_finish_reason,
    try_parse_json,
)
from curation.traces.run import AgentRun, ToolDefinition
from curation.traces.spans import Span, to_optional_string
from curation.traces.token_usage import read_cache_attributes
from curation.traces.tool_errors import extract_error_message

CONVENTIONS = vercel.CONVENTION, adk.CONVENTION, genai.CONVENTION, openinference.CONVENTION
CONVENTION_KEYS = frozenset(key for convention in CONVENTIONS for key in convention.keys)
AGENT_KEYS = "gen_ai.agent.name", "agent.name", "graph.node.id", "ai.telemetry.functionId", "traceloop.workflow.name"
MODEL_KEYS = "gen_ai.response.model", "gen_ai.request.model", "llm.model_name", "ai.model.id"
INPUT_TOKEN_KEYS = "gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"
OUTPUT_TOKEN_KEYS = "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"
COST_KEYS = "operation.cost", "gen_ai.usage.cost", "llm.cost.total"
SCHEMA_KEYS = "parameters", "inputSchema", "input_schema", "parameters_json_schema"
HAS_CONTENT = 2
SMOLAGENTS_TASK_PREFIX = "New task:\n"


def classify_span(span: Span) -> SpanKind | None:
    """Return the kind of `span` under the first convention that recognizes it, or None."""
    if span.attributes.keys().isdisjoint(CONVENTION_KEYS):  # fast path: most spans are not GenAI spans
        return None
    for convention in CONVENTIONS:
        if kind := convention.classify_span(span):
            return None if kind == "tool" and span.get_string("gen_ai.tool.name") == adk.MERGED_TOOLS_NAME else kind
    return None


def read_run(
    run: AgentRun, run_span: Span | None, requests: list[list[Span]], tools: list[Span], enclosing_spans: list[Span]
) -> None:
    """Populate `run` from its spans.

    Args:
        run: The run to update.
        run_span: The agent span, or None if the framework emits none.
        requests: For each model call, its nested spans, innermost first.
        tools: The tool spans, in start order.
        enclosing_spans: The spans that enclose the run, starting with the one that best represents it.
    """
    # A failed request that was repeated is a client-level retry, not an agent attempt.
    requests = [spans for spans in requests if not spans[0].failure or spans is requests[-1]]
    naming_spans = [run_span] if run_span else requests[0]
    default_name = run_span.name if run_span and openinference.KIND_ATTRIBUTE in run_span.attributes else "agent"
    run.agent = str(_find_attribute(naming_spans, AGENT_KEYS) or default_name)
    run.conversation_id = to_optional_string(
        _find_attribute([*naming_spans, *enclosing_spans], ("gen_ai.conversation.id", "session.id"))
    )
    run.tools = tuple({tool.name: tool for spans in requests for tool in _read_tool_definitions(spans)}.values())

    request_message_pairs = [_select_messages(spans) for spans in requests]
    agent_messages = (run_span and _select_messages([run_span])) or ([], [])
    exchanges = [
        _build_exchange(spans, message_pair)
        for spans, message_pair in zip(requests, request_message_pairs, strict=True)
    ]
    exchanges = exchanges or [Exchange([], [])]
    task = (
        openinference.read_task(enclosing_spans)
        if not run_span or openinference.KIND_ATTRIBUTE in run_span.attributes
        else None
    )
    task = task or _find_smolagents_task(exchanges)
    exchanges[0].sent = _build_initial_messages(exchanges[0].sent, agent_messages[0], task)
    for exchange in exchanges[1:]:
        exchange.sent = get_messages_after_last_response(exchange.sent)
    executions = _join_tool_spans(exchanges, [spans[0].start_ns for spans in requests], tools)
    _read_outcome(
        run, run_span, [*(requests[-1] if requests else ()), *enclosing_spans[:1]], exchanges[-1], agent_messages[1]
    )
    read_exchanges(run, exchanges, executions, pydantic_ai=False)

    run.requests = len(requests)
    run.model = run.model or to_optional_string(_find_attribute(naming_spans, MODEL_KEYS))
    if run.prompt is None and request_message_pairs:
        prompt_gap = run.prompt_gap if _get_content_level(exchanges[0].sent) == HAS_CONTENT else "content_off"
        run.prompt_gap = "truncated" if request_message_pairs[0] is None else prompt_gap
    # A further request that does not follow tool results may be a retry, so the attempt count is unknown.
    steps_with_results = {call.step for call in run.tool_calls}
    steps_with_results -= {call.step for call in run.tool_calls if call.status == "unknown"}
    if not requests or None in request_message_pairs or not steps_with_results.issuperset(range(len(requests) - 1)):
        run.attempts = None


def _find_attribute(spans: Sequence[Span], keys: Sequence[str]) -> Any:
    return next((value for span in spans if (value := get_first_attribute(span, *keys)) is not None), None)


def _select_messages(spans: list[Span]) -> Messages | None:
    """Return the first input and the first output messages in `spans` that have content.

    Return None if either is missing and an attribute is truncated.
    """
    best_pair: list[list[WireMessage]] = [[], []]
    is_truncated = False
    for span in spans:
        for convention in CONVENTIONS:
            try:
                message_pair = convention.read_messages(span)
            except ValueError:
                is_truncated = True
                continue
            best_pair = [
                max(best_messages, candidate, key=_get_content_level)
                for best_messages, candidate in zip(best_pair, message_pair, strict=True)
            ]
            if min(map(_get_content_level, best_pair)) == HAS_CONTENT:
                return best_pair[0], best_pair[1]
    return None if is_truncated else (best_pair[0], best_pair[1])


def _get_content_level(messages: list[WireMessage]) -> int:
    """Return 0 if `messages` is empty, 1 if their content was not recorded, or `HAS_CONTENT`."""
    parts = (part for message in messages if message.role != "system" for part in message.parts)
    return bool(messages) + any(part.content is not None or part.type != "text" for part in parts)


def _build_exchange(spans: list[Span], message_pair: Messages | None) -> Exchange:
    input_messages, output_messages = message_pair or ([], [])
    output_messages = output_messages[:1]  # the others are alternative choices
    if reason := next(filter(None, map(read_finish_reason, spans)), None):
        output_messages = output_messages or [WireMessage("assistant")]
        output_messages[0].finish_reason = output_messages[0].finish_reason or reason
    tokens = [
        None if (count := _find_attribute(spans, keys)) is None else int(count)
        for keys in (INPUT_TOKEN_KEYS, OUTPUT_TOKEN_KEYS)
    ]
    cost = next((cost for span in spans for key in COST_KEYS if (cost := span.get_float(key)) is not None), None)
    return Exchange(
        input_messages,
        output_messages,
        to_optional_string(_find_attribute(spans, MODEL_KEYS)),
        tokens[0],
        tokens[1],
        cost,
        read_cache_attributes(lambda key: _find_attribute(spans, (key,))),
    )


def _read_tool_definitions(spans: list[Span]) -> Iterator[ToolDefinition]:
    for span in reversed(spans):  # the innermost span has what the model received, so it takes precedence
        for convention in CONVENTIONS:
            with suppress(ValueError):  # truncated by an attribute length limit
                for tool in convention.read_tool_definitions(span):
                    if isinstance(tool, dict) and (tool := tool.get("function") or tool).get("name"):
                        schema = next((try_parse_json(tool[key]) for key in SCHEMA_KEYS if key in tool), None)
                        schema = schema if isinstance(schema, dict) else None
                        yield ToolDefinition(str(tool["name"]), to_optional_string(tool.get("description")), schema)


def _find_smolagents_task(exchanges: list[Exchange]) -> str | None:
    """Return the smolagents task. It is in the second request if the first is a planning template."""
    for exchange in exchanges[:2]:
        texts = [p.content for m in exchange.sent if m.role == "user" for p in m.parts if isinstance(p.content, str)]
        if tasks := [text for text in texts if text.startswith(SMOLAGENTS_TASK_PREFIX)]:
            return tasks[-1].removeprefix(SMOLAGENTS_TASK_PREFIX)
    return None


def _build_initial_messages(
    input_messages: list[WireMessage], agent_input: list[WireMessage], task: str | None
) -> list[WireMessage]:
    """Return the first request's messages `input_messages`, supplemented with the agent span's `agent_input` and
    `task`.
    """
    system_messages = [m for m in input_messages if m.role == "system"] or [
        m for m in agent_input if m.role == "system"
    ]
    turns = [
        message for message in max(input_messages, agent_input, key=_get_content_level) if message.role != "system"
    ]
    call_ids = {part.id for message in turns for part in message.parts if part.type == "tool_call"}
    turns = [m for m in turns if m.role != "tool" or all(part.id in call_ids for part in m.parts)]
    if task:
        prompt_message = next(
            (message for message in reversed(get_messages_after_last_response(turns)) if message.role == "user"), None
        )
        media = [part for part in prompt_message.parts if part.type != "text"] if prompt_message else []
        turns = [*(m for m in turns if m is not prompt_message), WireMessage("user", [WirePart("text", task), *media])]
    return [*system_messages, *turns]


def _join_tool_spans(
    exchanges: list[Exchange], request_start_times: list[int], tools: list[Span]
) -> dict[str, list[ToolExecution]]:
    """Match each span in `tools` to a call in the preceding response, adding the call if it is missing.

    Return the executions by call ID.
    """
    executions = defaultdict(list)
    unmatched_calls = [
        [p for m in exchange.received for p in m.parts if p.type == "tool_call"] for exchange in exchanges
    ]
    for span in tools:
        call_parts = [convention.read_tool_call(span) for convention in CONVENTIONS]
        id, name, arguments, result = (
            next((value for part in call_parts if (value := getattr(part, field)) is not None), None)
            for field in ("id", "name", "arguments", "result")
        )
        step = span.find_step(request_start_times)
        # A request that starts at the same timestamp as the span can either precede or follow it.
        last_earlier_step = max(sum(start < span.start_ns for start in request_start_times) - 1, 0)
        tied_calls = unmatched_calls[
            last_earlier_step : max(sum(start <= span.start_ns for start in request_start_times), 1)
        ]
        id_matches = [
            (calls, p)
            for calls in unmatched_calls[step::-1] + unmatched_calls[step:]
            for p in calls
            if id and p.id == id
        ]
        name_matches = [(calls, p) for calls in tied_calls for p in calls if p.name == name and not (id and p.id)]
        name_matches.sort(key=lambda pair: try_parse_json(pair[1].arguments) != try_parse_json(arguments))
        if pairs := id_matches or name_matches:
            calls, call = pairs[0]
            calls.remove(call)
        else:
            call = WirePart("tool_call", name=str(name or span.name), arguments=arguments)
            exchanges[step].received = exchanges[step].received or [WireMessage("assistant")]
            exchanges[step].received[0].parts.append(call)
        call.id = str(call.id or id or span.span_id)
        has_failed = span.failure or span.get_string("gen_ai.tool.status") == "error" or extract_error_message(result)
        result = span.failure.message if span.failure and result is None else try_parse_json(result)
        executions[call.id].append(ToolExecution("failed" if has_failed else "ok", result))
    return executions


def _read_outcome(
    run: AgentRun,
    run_span: Span | None,
    final_spans: list[Span],
    last_exchange: Exchange,
    agent_output: list[WireMessage],
) -> None:
    if failure := next((span.failure for span in reversed(final_spans) if span.failure), None):
        run.outcome, run.error_type, run.error_message = "error", failure.type, failure.message
        return
    has_tool_call = any(part.type == "tool_call" for message in last_exchange.received for part in message.parts)
    if run_span or (last_exchange.received and not has_tool_call):
        run.outcome = "success"
        output_messages = max([] if has_tool_call else last_exchange.received, agent_output, key=_get_content_level)
        texts = [p.content for m in output_messages for p in m.parts if p.type == "text" and isinstance(p.content, str)]
        run.output = try_parse_json("".join(texts)) if texts else None

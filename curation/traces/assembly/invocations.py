"""Group logged model invocations into runs. Logs have no run IDs, so calls are linked by message prefix."""

import hashlib
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from curation.traces.complaints import is_complaint
from curation.traces.evidence.writes import list_write_calls
from curation.traces.exchanges import OUTPUT_TOOL, Exchange, read_exchanges
from curation.traces.messages import WireMessage, WirePart, try_parse_json
from curation.traces.retries import NON_RETRY_PREFIXES, RETRY_SUFFIX, is_retry_text, read_retry
from curation.traces.run import UNNAMED_AGENT, AgentRun, Message, ToolCall, ToolDefinition
from curation.traces.spans import Origin, Span
from curation.traces.token_usage import NO_CACHED_TOKENS, CachedTokens
from curation.traces.tool_errors import extract_error_message

SCOPE = "bedrock-invocation-log"
INVOCATION_ATTRIBUTE = "curation.invocation"


class Invocation(Struct, kw_only=True, gc=False):
    """One logged model call, or the last call of a logged conversation."""

    id: str
    messages: list[WireMessage]  # the last one is the response
    prompt_index: int  # index in `messages` at which the run starts
    truncated: bool = False
    streamed: bool = False
    tools: tuple[ToolDefinition, ...] = ()
    output_schema: dict[str, Any] | None = None
    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: CachedTokens = NO_CACHED_TOKENS
    started_at: datetime | None = None
    latency_s: float = 0.0
    is_conversation: bool = False  # `messages` can hold several user turns, each of which is a run
    has_trace_id: bool = False  # the caller set a trace ID, which also links calls that have no body
    agent: str | None = None
    conversation_id: str | None = None
    user_id: str | None = None
    metadata: dict[str, Any] = {}
    scores: dict[str, float] = {}

    def get_response_indexes(self) -> list[int]:
        """Return the indexes in `messages` of this run's assistant messages."""
        return [n for n in range(self.prompt_index, len(self.messages)) if self.messages[n].role == "assistant"]

    def to_span(self, trace_id: str, source: str) -> Span:
        """Wrap this invocation in a span of trace `trace_id` from `source`."""
        return Span(trace_id, self.id, None, "chat", 0, 0, {INVOCATION_ATTRIBUTE: self}, Origin(source, SCOPE))


def hash_messages(messages: Sequence[WireMessage], *extra_values: Any) -> str:
    """Hash the text and call IDs of `messages`, and `extra_values`, to 32 hex digits.

    Whitespace and system messages are ignored, so a response and its copy in the next request hash equally even if the
    instructions changed.
    """
    message_keys = [
        ("".join("".join(p.content.split()) for p in m.parts if p.type == "text"), [p.id for p in m.parts if p.id])
        for m in messages
        if m.role != "system"
    ]
    return hashlib.sha256(msgspec.json.encode([message_keys, extra_values], order="sorted")).hexdigest()[:32]


def is_retry_prompt(part: WirePart) -> bool:
    """Return whether `part` is a text part that contains a Pydantic AI retry prompt."""
    return part.type == "text" and is_retry_text(part.content, has_tool_results=True)


def assemble_invocation_runs(spans: dict[str, Span]) -> Iterator[AgentRun]:
    """Return the runs in the invocation `spans` (by span ID) of one trace, which can contain several runs."""
    calls: list[Invocation] = [span.attributes[INVOCATION_ATTRIBUTE] for span in spans.values()]
    calls.sort(
        key=lambda call: (
            len(call.get_response_indexes()),
            call.started_at or datetime.min.replace(tzinfo=UTC),
            call.id,
        )
    )
    calls_without_body = [call for call in calls if not call.messages]
    chains = _build_chains([call for call in calls if call.messages])
    runs = []
    for chain in sorted(chains, key=lambda chain: chain[0].started_at or datetime.min.replace(tzinfo=UTC)):
        span = spans[chain[0].id]
        runs += build_runs(chain, span.trace_id, span.origin.source)
    # A call with no request body may be the continuation of any unfinished run.
    unfinished_runs = [run for run in runs if run.outcome != "success"] if calls_without_body else []
    for run in unfinished_runs:
        run.attempts, run.prompt_gap = None, "truncated"
    if calls_without_body and not unfinished_runs:
        span = spans[calls_without_body[0].id]
        runs.append(_build_run(calls_without_body, span.trace_id, span.origin.source))
    return iter(runs)


def _build_chains(calls: list[Invocation]) -> list[list[Invocation]]:
    """Group `calls` into chains in which each call's messages extend those of an earlier call."""
    chains: list[list[Invocation]] = []
    chains_by_tail: defaultdict[str, deque[list[Invocation]]] = defaultdict(deque)
    chains_by_prefix: dict[str, list[Invocation]] = {}
    for call in calls:
        prefix_hashes = (
            hash_messages(call.messages[call.prompt_index : end + 1])
            for end in reversed(call.get_response_indexes()[:-1])
        )
        prefix_hash = next((key for key in prefix_hashes if chains_by_tail.get(key) or key in chains_by_prefix), None)
        if prefix_hash and chains_by_tail.get(prefix_hash):
            chain = chains_by_prefix[prefix_hash] = chains_by_tail[prefix_hash].popleft()
        elif prefix_hash and not call.is_conversation:  # a repeat of the same request
            chain = chains_by_prefix[prefix_hash]
        else:
            chains.append(chain := [])
        chain.append(call)
        chains_by_tail[hash_messages(call.messages[call.prompt_index :])].append(chain)
    return chains


def build_runs(chain: Sequence[Invocation], trace_id: str, source: str) -> list[AgentRun]:
    """Build the runs of `chain`, with `trace_id` and `source`: one per user turn if it is a conversation, else one."""
    last_call = chain[-1]
    messages = last_call.messages
    starts = _find_turn_starts(last_call) if last_call.is_conversation else [0]
    if len(starts) == 1:
        return [_build_run(chain, trace_id, source)]
    calls_by_turn: defaultdict[int, list[Invocation]] = defaultdict(list)
    for call in chain:
        # The number of system messages can change between calls.
        aligned_messages = messages[: len(call.messages) + last_call.prompt_index - call.prompt_index]
        aligned_call = replace(call, messages=aligned_messages, prompt_index=last_call.prompt_index)
        calls_by_turn[bisect_right(starts, max(aligned_call.get_response_indexes(), default=0)) - 1].append(
            aligned_call
        )
    runs: list[AgentRun] = []
    history: list[Message] = []  # the turns share its messages, so memory is linear in the conversation's length
    system_messages: list[WireMessage] = []
    for turn_index, (start, stop) in enumerate(pairwise([*starts, len(messages)])):
        turn_messages = messages[start:stop]
        calls = calls_by_turn.pop(turn_index, None)
        if not calls:  # the turn is known only from the history of a later call
            later_call = next(iter(calls_by_turn.values()), [last_call])[0]
            calls = [replace(later_call, input_tokens=None, output_tokens=None, scores={})]
        calls = [
            replace(
                call,
                messages=system_messages + call.messages[start:stop],
                prompt_index=0 if turn_index else last_call.prompt_index,
            )
            for call in calls
        ]
        run = _build_run(calls, trace_id, source)
        run.run_id = f"{chain[0].id}-turn-{turn_index + 1}" if turn_index else chain[0].id
        run.history = history + run.history
        if any(message.role == "assistant" for message in turn_messages) or is_complaint(run.prompt or ""):
            runs.append(run)
        system_messages += [message for message in turn_messages if message.role == "system"]
        history += [stored for m in turn_messages if m.role != "system" and (stored := m.to_message()).parts]
    if len(chain) == 1 and last_call.scores:
        _assign_conversation_scores(runs, last_call.scores)
    return runs


def _find_turn_starts(call: Invocation) -> list[int]:
    """Return the index in `call.messages` at which each user turn starts. The first is 0."""
    starts, has_response = [0], False
    for index, message in enumerate(call.messages[call.prompt_index :], call.prompt_index):
        if message.role == "assistant":
            has_response = True
        elif has_response and message.role == "user" and message.parts and all(map(_is_prompt_part, message.parts)):
            starts.append(index)
            has_response = False
    return starts


def _is_prompt_part(part: WirePart) -> bool:
    if part.type == "text":
        return not is_retry_text(part.content, has_tool_results=False)
    return part.type != "tool_call_response"


def _assign_conversation_scores(runs: list[AgentRun], scores: dict[str, float]) -> None:
    """Give `scores` to the last of `runs` that wrote, else called a tool, else answered."""
    scored_run = max(
        reversed(runs), key=lambda run: (bool(list_write_calls(run)), bool(run.tool_calls), run.outcome == "success")
    )
    for run in runs:
        run.scores = scores if run is scored_run else {}


def _build_run(chain: Sequence[Invocation], trace_id: str, source: str) -> AgentRun:
    """Build a run with `trace_id` and `source` from the invocations in `chain`.

    The last invocation provides the messages. The others contribute token usage and timing.
    """
    first_call, last_call = chain[0], chain[-1]
    run = AgentRun(
        trace_id=trace_id,
        run_id=first_call.id,
        conversation_id=first_call.conversation_id,
        user_id=first_call.user_id,
        source=source,
        agent=first_call.agent or UNNAMED_AGENT,
        started_at=first_call.started_at,
        model=last_call.model,
        streamed=any(call.streamed for call in chain),
        metadata=dict(last_call.metadata),
        tools=tuple({tool.name: tool for call in chain for tool in call.tools}.values()),
        scores={name: score for call in chain for name, score in call.scores.items()},
    )
    if first_call.started_at and last_call.started_at and not last_call.is_conversation:
        run.duration_s = max((last_call.started_at - first_call.started_at).total_seconds(), 0) + last_call.latency_s
    exchanges, trailing_messages = _build_exchanges(chain)
    is_pydantic_ai = not last_call.is_conversation and _is_from_pydantic_ai(exchanges)
    if is_pydantic_ai:
        for part in _iter_follow_up_parts(exchanges):
            if part.status == "failed" and not str(part.result).startswith(NON_RETRY_PREFIXES):
                part.status = "retried"
    _read_outcome(run, last_call, exchanges)
    read_exchanges(run, exchanges, {}, pydantic_ai=is_pydantic_ai)
    _read_last_results(run, trailing_messages, len(exchanges) - 1)
    if last_call.truncated:
        run.attempts, run.prompt_gap, run.outcome = None, "truncated", "unknown"
    elif not (last_call.is_conversation or last_call.has_trace_id) and _extract_output(last_call.messages[-1]) is None:
        run.attempts = None  # the run is unfinished, and any call without a body could be its continuation
    return run


def _build_exchanges(chain: Sequence[Invocation]) -> tuple[list[Exchange], list[WireMessage]]:
    """Return the exchanges of `chain` and the messages after the last response."""
    messages, exchanges, start = chain[-1].messages, [], 0
    for end in chain[-1].get_response_indexes():
        exchanges.append(Exchange(messages[start:end], [messages[end]], chain[-1].model))
        start = end + 1
    if not exchanges:
        exchanges, start = [Exchange(messages, [], chain[-1].model)], len(messages)
    for call in chain:
        exchange = exchanges[max(len(call.get_response_indexes()) - 1, 0)]
        exchange.model = call.model
        if call.input_tokens is not None or call.output_tokens is not None:
            exchange.input_tokens = (exchange.input_tokens or 0) + (call.input_tokens or 0)
            exchange.output_tokens = (exchange.output_tokens or 0) + (call.output_tokens or 0)
            exchange.cached_tokens += call.cached_tokens
    return exchanges, messages[start:]


def _iter_follow_up_parts(exchanges: list[Exchange]) -> Iterator[WirePart]:
    return (part for exchange in exchanges[1:] for message in exchange.sent for part in message.parts)


def _is_from_pydantic_ai(exchanges: list[Exchange]) -> bool:
    """Detect Pydantic AI by its output tool or retry wording. Without those, a `ModelRetry` looks like a tool error."""
    if any((p.name or "").startswith(OUTPUT_TOOL) for e in exchanges for m in e.received for p in m.parts):
        return True
    return any(
        is_retry_prompt(part)
        or str(part.result).endswith(RETRY_SUFFIX)
        or (part.status and read_retry(part.result, ToolCall("", None), step=0).cause != "tool_model_retry")
        for part in _iter_follow_up_parts(exchanges)
        if part.type == "text" or part.result is not None
    )


def _read_outcome(run: AgentRun, last_call: Invocation, exchanges: list[Exchange]) -> None:
    """Set the output of `run`. Logs do not record exceptions, so the outcome is either `success` or `unknown`."""
    output_schemas = [tool.parameters or {} for tool in run.tools if tool.kind == "output"]
    if last_call.output_schema or output_schemas:
        run.output_mode = "native" if last_call.output_schema else "tool"
        run.output_schema = last_call.output_schema or (
            output_schemas[0] if len(output_schemas) == 1 else {"anyOf": output_schemas}
        )
    outputs = [_extract_output(exchange.received[0]) for exchange in exchanges if exchange.received]
    # A repeat of an output that was already rejected indicates that the run exhausted its retries.
    if outputs and outputs[-1] is not None and (last_call.is_conversation or outputs[-1] not in outputs[:-1]):
        run.outcome, run.output = "success", outputs[-1]


def _extract_output(response: WireMessage) -> Any:
    if calls := [part for part in response.parts if part.type == "tool_call"]:
        return next((call.arguments for call in calls if (call.name or "").startswith(OUTPUT_TOOL)), None)
    return try_parse_json(_join_text_parts(response)) if _join_text_parts(response) else None


def _read_last_results(run: AgentRun, trailing_messages: list[WireMessage], step: int) -> None:
    """Apply the tool results in `trailing_messages`. A failure with no later response is not counted as a retry."""
    results = [part for message in trailing_messages for part in message.parts if part.type == "tool_call_response"]
    for call in run.tool_calls:
        if call.step == step and (result := next((part for part in results if part.id == call.id), None)):
            results.remove(result)
            call.result, call.status = (
                result.result,
                "failed" if result.status or extract_error_message(result.result) else "ok",
            )


def _join_text_parts(message: WireMessage) -> str:
    return "\n".join(part.content for part in message.parts if part.type == "text")

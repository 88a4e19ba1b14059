"""Read the turns in a run's history."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from curation.traces.exchanges import FRAMEWORK_NOTE_PREFIX, OUTPUT_TOOL
from curation.traces.messages import WireMessage, try_parse_json
from curation.traces.retries import is_retry_result, is_retry_text
from curation.traces.run import AgentRun, Message, ToolCall


class EarlierTurn(Struct, gc=False):
    """An answered turn of a conversation. `calls` excludes output calls."""

    prompt: str
    calls: list[ToolCall] = []
    output: Any = None


def read_earlier_turns(history: Sequence[Message]) -> list[EarlierTurn]:
    """Return the answered turns in `history`, oldest first."""
    turns: list[EarlierTurn] = []
    prompts: list[str] = []
    pending_calls: dict[str | None, ToolCall] = {}
    for message in history:
        if message.role == "assistant":
            if prompts or not turns:
                turns.append(EarlierTurn("\n".join(prompts)))
                prompts = []
            turn = turns[-1]
            turn.output = "".join([str(part.content or "") for part in message.parts if part.type == "text"])
            for part in message.parts:
                if part.type != "tool_call":
                    continue
                if (name := part.name or "").startswith(OUTPUT_TOOL):
                    turn.output = try_parse_json(part.arguments)
                else:
                    turn.calls.append(call := ToolCall(name, try_parse_json(part.arguments), part.id))
                    pending_calls[part.id] = call
            continue
        for part in message.parts:
            if part.type == "tool_call_response" and (pending_call := pending_calls.pop(part.id, None)):
                pending_call.result = part.result
                pending_call.status = "retried" if is_retry_result(part.result, pending_call) else "ok"
        if prompt := get_prompt_text(message):
            prompts.append(prompt)
    return turns


def get_prompt_text(message: Message | WireMessage) -> str:
    """Return the text that the user wrote in `message`, which excludes retry prompts and framework notes."""
    if message.role != "user":
        return ""
    texts = [
        part.content
        for part in message.parts
        if part.type == "text"
        and not is_retry_text(part.content, has_tool_results=False)
        and not part.content.startswith(FRAMEWORK_NOTE_PREFIX)
    ]
    return "\n".join(texts)


def may_continue_conversation(run: AgentRun) -> bool:
    """Return whether `run`, which has no history, can be a later turn. Ruling it out saves the complaint search.

    Pydantic AI creates a new conversation's ID together with its first run's ID, so their UUIDv7 timestamps are equal.
    """
    id = run.conversation_id or ""
    is_created_by_run = len(id) == 36 and id[13:15] == "-7" and id[:15] == run.run_id[:15]
    return bool(id) and not is_created_by_run

"""Convert recorded turns into a message history that providers accept."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from pydantic_ai import messages as ai

from curation.evaluation.replay.media import MediaRestorer
from curation.evaluation.replay.run_log import format_text
from curation.traces.messages import try_parse_json

Json = dict[str, Any]

EMPTY_TURN_TEXT = "."
"""Stands in for a user turn that providers require and that the recording lacks."""
MAX_NAME_LENGTH = 64

_INVALID_NAME_CHARACTER = re.compile(r"[^a-zA-Z0-9_-]")


@dataclass
class _Call:
    part: Json
    result_part: Json | None = None


@dataclass
class _Turn:
    """An assistant message and the user content that follows it."""

    assistant_parts: list[Json] = field(default_factory=list)
    calls: list[_Call] = field(default_factory=list)
    user_parts: list[Json] = field(default_factory=list)


def build_message_history(recorded_messages: list[Json], media: MediaRestorer) -> list[ai.ModelMessage]:
    """Return `recorded_messages` as a history, with its media restored by `media`.

    The history starts with a user turn, roles alternate, and each call has a unique id and is followed by its result.
    The recorded system prompt is omitted: the current one is under test.
    """
    history: list[ai.ModelMessage] = []
    used_ids: set[str] = set()
    for turn in _group_turns(recorded_messages):
        response_parts: list[ai.ModelResponsePart] = [
            ai.FilePart(content) if isinstance(content, ai.BinaryContent) else ai.TextPart(content)
            for content in _restore_content(turn.assistant_parts, media)
            if isinstance(content, str | ai.BinaryContent)
        ]
        request_parts: list[ai.ModelRequestPart] = []
        for call in turn.calls:
            if call.result_part is not None:
                name = _sanitize_name(call.part.get("name") or call.result_part.get("name") or "tool")
                call_id = _allocate_id(call.part.get("id"), used_ids)
                result = media.restore_value(call.result_part.get("result"), "the history")
                response_parts.append(ai.ToolCallPart(name, _convert_arguments(call.part.get("arguments")), call_id))
                request_parts.append(ai.ToolReturnPart(name, result, call_id))
        request_parts += [
            ai.UserPromptPart(content if isinstance(content, str) else [content])
            for content in _restore_content(turn.user_parts, media)
        ]
        _append_message(history, ai.ModelResponse(response_parts))
        _append_message(history, ai.ModelRequest(request_parts))
    if history and isinstance(history[0], ai.ModelResponse):
        history.insert(0, ai.ModelRequest([ai.UserPromptPart(EMPTY_TURN_TEXT)]))
    return history


def _group_turns(messages: list[Json]) -> list[_Turn]:
    turns, early_results, is_turn_answered = [_Turn()], [], False
    for message in messages:
        role = message.get("role")
        for part in (message.get("parts") or ()) if role not in ("system", "developer") else ():
            kind = part.get("type") if isinstance(part, dict) else None
            if kind == "tool_call_response":
                is_turn_answered = True
                # Some providers reuse ids in every turn, so the latest turn comes first.
                if not _attach_result(part, reversed(turns)):
                    early_results.append(part)
            elif kind == "tool_call" or (kind in ("text", "media") and role in ("assistant", "model")):
                if is_turn_answered:
                    turns.append(_Turn())
                is_turn_answered = False
                if kind == "tool_call":
                    turns[-1].calls.append(_Call(part))
                else:
                    turns[-1].assistant_parts.append(part)
            elif kind in ("text", "media"):
                is_turn_answered = True
                turns[-1].user_parts.append(part)
    for part in early_results:
        _attach_result(part, turns)
    return turns


def _attach_result(result_part: Json, turns: Iterable[_Turn]) -> bool:
    result_id, name = result_part.get("id"), result_part.get("name")
    for turn in turns:
        calls = [
            call
            for call in turn.calls
            if call.result_part is None
            and (call.part.get("id") == result_id if result_id else name in (None, call.part.get("name")))
        ]
        if calls:
            min(calls, key=lambda call: call.part.get("name") != name).result_part = result_part
            return True
    return False


def _restore_content(parts: list[Json], media: MediaRestorer) -> list[ai.UserContent]:
    contents = (
        media.restore_part(part, "the history") if part["type"] == "media" else format_text(part["content"])
        for part in parts
        if part["type"] == "media" or part.get("content") is not None
    )
    return [content for content in contents if not isinstance(content, str) or content.strip()]


def _append_message(history: list[Any], message: ai.ModelMessage) -> None:
    if history and type(history[-1]) is type(message):
        history[-1].parts = [*history[-1].parts, *message.parts]
    elif message.parts:
        history.append(message)


def _sanitize_name(name: Any) -> str:
    return _INVALID_NAME_CHARACTER.sub("_", str(name))[:MAX_NAME_LENGTH]


def _allocate_id(recorded_id: Any, used_ids: set[str]) -> str:
    call_id = _sanitize_name(recorded_id or "")
    if not call_id or call_id in used_ids:
        call_id = next(candidate for index in count(len(used_ids)) if (candidate := f"call_{index}") not in used_ids)
    used_ids.add(call_id)
    return call_id


def _convert_arguments(arguments: Any) -> Json:
    arguments = try_parse_json(arguments)
    if isinstance(arguments, dict):
        return arguments
    return {} if arguments in (None, "") else {"input": arguments}

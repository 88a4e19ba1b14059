"""Compute the summary columns that identify a run as a turn of a conversation.

A run gets keys for the conversation before it and after it. One run follows another if its `previous_*` key equals the
other's key, so runs can be linked without their content.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from curation.traces.complaints import is_complaint
from curation.traces.evidence.earlier_turns import get_prompt_text, may_continue_conversation
from curation.traces.exchanges import OUTPUT_TOOL
from curation.traces.messages import WireMessage, try_parse_json
from curation.traces.resumption import get_resumed_call_ids
from curation.traces.run import AgentRun, Message, Part

_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class Turn(NamedTuple):
    """A run's position in its conversation. The keys are keyed hashes, and None if the trace lacks their input."""

    conversation_key: int | None = None
    turn_index: int | None = None
    """The number of prompts that were answered before the run."""
    transcript_key: int | None = None
    """Covers every prompt so far, and the run's tool call IDs or, if it has none, its answer."""
    answer_key: int | None = None
    """Covers only the run's prompt and answer, so it also matches a history that was trimmed or has only text."""
    previous_transcript_key: int | None = None
    previous_answer_key: int | None = None
    is_resumption: bool = False
    is_complaint: bool = False
    """Whether the prompt reads as a complaint. It is one only if the run has a previous turn."""


@dataclass(slots=True)
class _Transcript:
    """The parts of a conversation that identify its last answered turn."""

    prompts: list[str] = field(default_factory=list)
    unanswered_prompts: list[str] = field(default_factory=list)
    call_ids: list[str] = field(default_factory=list)
    answer: str = ""
    ends_with_call: bool = False
    awaits_results: bool = False
    turn_start: int | None = None
    """The index of the message with the last answered prompt."""
    _prompt_index: int = 0

    def add_messages(self, messages: Iterable[Message | WireMessage]) -> None:
        for index, message in enumerate(messages):
            if message.role == "assistant":
                self._add_response(message.parts)
            elif message.role == "user" and not self.awaits_results and (prompt := get_prompt_text(message)):
                self.unanswered_prompts.append(prompt)
                self._prompt_index = index

    def _add_response(self, parts: Sequence[Any]) -> None:
        if self.unanswered_prompts:
            self.prompts.append(self.unanswered_prompts[-1])
            self.unanswered_prompts, self.call_ids, self.turn_start = [], [], self._prompt_index
        self.answer, self.ends_with_call, self.awaits_results = "", False, False
        has_output_call = False
        for part in parts:
            if part.type == "text":
                self.answer += str(part.content or "")
            elif part.type == "tool_call" and not getattr(part, "builtin", False):
                self.call_ids.append(part.id or "")
                self.ends_with_call = True
                has_output_call |= (part.name or "").startswith(OUTPUT_TOOL)
        # User text that accompanies a tool's result is the tool's content, not a prompt.
        self.awaits_results = self.ends_with_call and not has_output_call

    def compute_keys(self, hash_key: bytes) -> tuple[int | None, int | None]:
        if not self.prompts:
            return None, None
        ending = self.call_ids[-1] if self.ends_with_call else _normalize_answer(self.answer)
        return (
            _compute_key([*self.prompts, *(self.call_ids or [ending])], hash_key),
            _compute_key([self.prompts[-1], ending], hash_key),
        )


def describe_turn(run: AgentRun, hash_key: str, turn_messages: Sequence[WireMessage] | None = None) -> Turn:
    """Return the turn columns of the unredacted `run`.

    Args:
        run: The run, or its summary.
        hash_key: The store's secret, which prevents guessing a private value from a key.
        turn_messages: For a summary, the messages from the run's prompt onward.
    """
    history, messages = run.history, turn_messages or _build_own_messages(run)
    key_bytes, transcript = hash_key.encode(errors="replace")[:64], _Transcript()
    previous_keys: tuple[int | None, int | None] = None, None
    if history:
        transcript.add_messages(history)
        previous_keys = transcript.compute_keys(key_bytes)
    turn_index, previous_answer = len(transcript.prompts), transcript.answer
    transcript.add_messages(messages)
    can_have_previous_turn = history or may_continue_conversation(run)
    return Turn(
        _compute_key([run.conversation_id], key_bytes) if run.conversation_id else None,
        turn_index,
        *transcript.compute_keys(key_bytes),
        *previous_keys,
        is_resumption=bool(run.resumed_calls and get_resumed_call_ids(run)),
        is_complaint=bool(can_have_previous_turn) and is_complaint(get_prompt_text(messages[0]), previous_answer),
    )


def find_last_turn(history: Sequence[Message]) -> int | None:
    """Return the index of the last prompt in `history` that has a response, or None if there is none."""
    (transcript := _Transcript()).add_messages(history)
    return transcript.turn_start


def _build_own_messages(run: AgentRun) -> Sequence[Message | WireMessage]:
    """Return the prompt, calls and answer of `run` as they would appear in the next turn's history."""
    calls = [Part("tool_call", id=call.id, name=call.name) for call in run.tool_calls]
    messages = [Message("user", [Part("text", run.prompt or "")]), Message("assistant", calls)]
    if not calls or run.tool_calls[-1].step != run.requests - 1:
        answer = run.output if isinstance(run.output, str) else msgspec.json.encode(run.output).decode()
        messages.append(Message("assistant", [Part("text", answer)]))
    return messages


def _normalize_answer(answer: str) -> str:
    value = try_parse_json(answer)
    return answer.strip() if value is answer else _encode_sorted(value).decode()


def _compute_key(texts: list[str], hash_key: bytes) -> int:
    content = "\0".join(texts).encode(errors="replace")
    return int.from_bytes(hashlib.blake2b(content, digest_size=7, key=hash_key).digest())

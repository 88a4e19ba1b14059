"""Detect a write that a later write reverses, or redoes with other arguments on the same record."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from curation.traces.evidence.model import Evidence
from curation.traces.evidence.text import iterate_fields, parse_word_set
from curation.traces.messages import try_parse_json
from curation.traces.run import ToolCall
from curation.traces.tool_lexicon import is_free_text_name, is_identifier_name, split_name

MAX_COMPARED_WRITES = 16  # the writes before each write, which keeps long runs linear

_CREATING_VERBS = parse_word_set(
    "add book buy create insert invite order place purchase register reserve schedule submit"
)
_CANCELING_VERBS = parse_word_set("cancel revert rollback undo void")
_DELETING_VERBS = parse_word_set("delete remove")
_OPPOSITE_VERBS = {
    **{"disable": "enable", "deactivate": "activate", "revoke": "grant", "reopen": "close"},
    **{"enable": "disable", "reactivate": "deactivate", "restore": "delete", "reinstate": "cancel"},
}
_OVERWRITING_VERBS = parse_word_set("assign change modify move reassign rebook rename reschedule schedule set update")
# Arguments that say which record, or which part of it, a call overwrites.
_SELECTOR_WORDS = parse_word_set(
    "attribute cell field id identifier index key path property ref reference row sku uuid"
)


def find_undone_writes(writes: Sequence[tuple[int, ToolCall]]) -> Iterator[Evidence]:
    """Yield the writes that the run undoes.

    Args:
        writes: The successful writes of the conversation, in order, each with its turn offset. The run's own is 0.
    """
    for index, (offset, call) in enumerate(writes):
        if offset or not isinstance(call.arguments, dict):
            continue
        for earlier_offset, earlier_call in reversed(writes[max(index - MAX_COMPARED_WRITES, 0) : index]):
            if not isinstance(earlier_call.arguments, dict):
                continue
            if call.name == earlier_call.name:
                field = _find_overwritten_field(earlier_call, call)
                # Within a run, a status passes through several values by design.
                if field and (earlier_offset or {"status", "state", "progress"}.isdisjoint(split_name(field))):
                    yield Evidence("undone_write", call.name, field, earlier_offset)
                    break
            elif are_opposites(earlier_call.name, call.name, not earlier_offset) and _is_same_record(
                earlier_call, call
            ):
                yield Evidence("undone_write", earlier_call.name, None, earlier_offset)
                break


@lru_cache(maxsize=4096)
def are_opposites(earlier_name: str, name: str, is_same_turn: bool) -> bool:
    """Return whether the tool `name` reverses the tool `earlier_name`.

    Within one turn, only a cancellation counts: a temporary file or a lock is meant to be removed.
    """
    earlier_words, words = set(split_name(earlier_name)), set(split_name(name))
    if words & {"undo", "revert", "rollback"}:
        return True
    # A note that was added to a record is not reversed by cancelling the record.
    creates = bool(earlier_words & _CREATING_VERBS) and not earlier_words & (_CANCELING_VERBS | _DELETING_VERBS)
    has_same_noun = bool(earlier_words & words) or "add" not in earlier_words
    if creates and has_same_noun and (words & _CANCELING_VERBS or (words & _DELETING_VERBS and not is_same_turn)):
        return True
    opposites = {_OPPOSITE_VERBS.get(word) or word[2:] for word in words if word in _OPPOSITE_VERBS or word[:2] == "un"}
    return not is_same_turn and bool(opposites & earlier_words)


def is_overwriting_name(name: str) -> bool:
    """Return whether a second call to the tool `name` on one record replaces the first, instead of adding to it."""
    return not _OVERWRITING_VERBS.isdisjoint(split_name(name))


def _is_same_record(earlier_call: ToolCall, call: ToolCall) -> bool:
    """Return whether every identifier in the arguments of `call` is in the arguments or result of `earlier_call`."""
    identifiers = {str(value) for path, value in iterate_fields(call.arguments) if is_identifier_name(path)}
    result = try_parse_json(earlier_call.result)
    values = {str(value) for _, value in iterate_fields([earlier_call.arguments, result])}
    text = result if isinstance(result, str) else ""
    return bool(identifiers) and all(value in values or (len(value) > 3 and value in text) for value in identifiers)


def _find_overwritten_field(earlier_call: ToolCall, call: ToolCall) -> str | None:
    """Return the first argument that `call` sets to another value than `earlier_call` did, on the same record."""
    if not is_overwriting_name(call.name):
        return None
    arguments: dict[str, Any] = call.arguments
    earlier_arguments: dict[str, Any] = earlier_call.arguments
    names = [name for name in arguments if name in earlier_arguments and name.isidentifier()]
    selectors = [name for name in names if _is_selector_name(name)]
    if not selectors or any(arguments[name] != earlier_arguments[name] for name in selectors):
        return None
    return next(
        (
            name
            for name in names
            if arguments[name] != earlier_arguments[name]
            and None not in (arguments[name], earlier_arguments[name])
            and not is_free_text_name(name)
            and not _has_other_keys(arguments[name], earlier_arguments[name])
        ),
        None,
    )


def _is_selector_name(name: str) -> bool:
    words = split_name(name)
    if not words or words[0] in ("new", "phone"):
        return False
    return words[-1] in _SELECTOR_WORDS or words[-1] in ("ids", "number") or words == ("name",)


def _has_other_keys(value: Any, earlier_value: Any) -> bool:
    """Return whether two patch objects set different fields."""
    return isinstance(value, dict) and isinstance(earlier_value, dict) and value.keys().isdisjoint(earlier_value)

"""Turn a recorded call back into what its tool returned or raised."""

import json
from collections.abc import Iterable
from typing import Any

from pydantic_ai import ModelRetry, ToolFailed, ToolReturn

from curation.evaluation.matching.calls import has_tool_result, parse_retry
from curation.evaluation.replay.media import MediaRestorer
from curation.sets.cases import RecordedCall
from curation.traces.retries import is_retry_exhaustion

DEFAULT_RETRY_MESSAGE = "The call failed."


def is_recorded_crash(call: RecordedCall) -> bool:
    """Return whether the tool of `call` raised an unhandled exception, as opposed to one `ModelRetry` too many."""
    return call.status == "fatal" and not is_retry_exhaustion(call.name, call.result)


def replay_call(call: RecordedCall, case_calls: Iterable[RecordedCall], media: MediaRestorer) -> Any:
    """Return a copy of the recorded result of `call`, or raise its recorded error.

    Args:
        call: A call that is not a recorded crash.
        case_calls: The case's calls. They supply the retry message that a call which exhausted its retries lacks.
        media: Restores the media in the result.

    Raises:
        ModelRetry: If the status is `retried`, or `fatal` because the retries were exhausted.
        ToolFailed: If the status is `failed`.
    """
    if call.status == "ok":
        return _restore_result(call, media)
    if call.status == "retried":
        raise ModelRetry(parse_retry(call).message or "")
    if call.status == "fatal":
        raise ModelRetry(_find_retry_message(call, case_calls))
    raise ToolFailed(call.result if isinstance(call.result, str) else json.dumps(call.result))


def _restore_result(call: RecordedCall, media: MediaRestorer) -> Any:
    location, result = f"the result of {call.name}", call.result
    content: Any = [part.get("content") if part.get("type") == "text" else part for part in call.content]
    if isinstance(result, dict) and result.get("kind") == "tool-return" and "return_value" in result:
        result, content = result["return_value"], content or result.get("content")  # sets in format 1
    items = [
        media.restore_part(item, location) if isinstance(item, dict) else str(item)
        for item in (content if isinstance(content, list) else [content])
        if item
    ]
    result = media.restore_value(result, location)
    if not items:
        return result
    return ToolReturn(result, content=items[0] if len(items) == 1 and isinstance(items[0], str) else items)


def _find_retry_message(call: RecordedCall, case_calls: Iterable[RecordedCall]) -> str:
    """A retry message for other arguments could name another record, so only the same call's is used."""
    messages = [
        parse_retry(other_call).message
        for other_call in case_calls
        if (other_call.name, other_call.arguments, other_call.status) == (call.name, call.arguments, "retried")
        and has_tool_result(other_call)
    ]
    return next(filter(None, reversed(messages)), DEFAULT_RETRY_MESSAGE)

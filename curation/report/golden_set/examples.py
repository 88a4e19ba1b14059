"""Select what the report shows of an example case: its retries with the rejected values, and its suspect call."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from curation.sets.cases import CaseRecord, RecordedCall, RecordedRetry
from curation.sets.golden import GoldenSet
from curation.sets.json_values import decode_json_text
from curation.sets.manifest import Signature
from curation.sets.rejected_values import find_rejected_values
from curation.traces.trace_urls import TRACE_URL_KEY, build_trace_url


@dataclass(frozen=True)
class RetryDetail:
    """A retry, and the formatted value that it rejected. The value is None if it was not recorded."""

    retry: RecordedRetry
    rejected_value: str | None


@dataclass(frozen=True)
class Example:
    """A case as an example of one failure group."""

    case: CaseRecord
    retries: list[RetryDetail]
    """The distinct retries. Those of the group's tool are first."""
    call: tuple[str, str] | None
    """The name and formatted arguments of the last call to the group's tool, if no retry shows that tool."""
    trace_url: str | None


def build_example(case: CaseRecord, signature: Signature, golden_set: GoldenSet) -> Example:
    """Return `case` of `golden_set` as an example of `signature`."""
    recording = golden_set.recordings.get(case.name)
    calls = recording.calls if recording else []
    retries = list(dict.fromkeys(_pair_retries(case.metadata.retries, calls)))
    retries.sort(key=lambda detail: detail.retry.tool != signature.tool)
    call = None
    if not any(detail.retry.tool == signature.tool for detail in retries):
        tool_calls = [call for call in calls if call.name == signature.tool]
        call = (tool_calls[-1].name, _format_arguments(tool_calls[-1].arguments)) if tool_calls else None
    trace_url = build_trace_url(golden_set.manifest.settings.get(TRACE_URL_KEY), case.metadata.trace_id)
    return Example(case, retries, call, trace_url)


def _pair_retries(retries: list[RecordedRetry], calls: list[RecordedCall]) -> Iterator[RetryDetail]:
    """Pair each retry with a rejected call of its step and tool. Parallel calls are paired in order."""
    rejected_calls = [call for call in calls if call.status not in ("ok", "deferred")]
    for retry in retries:
        call = next((call for call in rejected_calls if (call.step, call.name) == (retry.step, retry.tool)), None)
        value = None
        if call:
            rejected_calls.remove(call)
            arguments = decode_json_text(call.arguments)
            value = _format_arguments(find_rejected_values(arguments, retry.message or "") or arguments)
        yield RetryDetail(retry.model_copy(update={"step": 0}), value)


def _format_arguments(arguments: Any) -> str:
    if isinstance(arguments, dict) and arguments:
        return ", ".join(
            f"{name} = {json.dumps(value, ensure_ascii=False, default=str)}" for name, value in arguments.items()
        )
    if arguments is None:
        return "not recorded"
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False, default=str)

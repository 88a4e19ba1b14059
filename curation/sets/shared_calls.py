"""Reads that a run made, and the context that decides which cases they may answer."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

from curation.sets.cases import RecordedCall, Recording
from curation.sets.json_values import encode_sorted
from curation.sets.tool_profiles import ToolCatalog
from curation.traces.placeholders.renumbering import collect_placeholders
from curation.traces.tool_lexicon import split_name

INSTRUCTIONS_KEY = "<instructions>"
_CORRELATION_WORDS = frozenset({"correlation", "message", "request", "run", "span", "trace"})


def compute_context(trace_id: str, metadata: Mapping[str, Any], instructions: str | None) -> dict[str, str]:
    """Return a hash of each value that could change a tool's result in one run.

    Args:
        trace_id: The run's trace. A value with a placeholder is hashed with it, because one placeholder
            stands for different people in different runs.
        metadata: The run's recorded metadata and deps.
        instructions: Used only if there is no metadata, since instructions often name the tenant or the user.
    """
    values = {key: value for key, value in metadata.items() if not _is_correlation_id(key)}
    return {
        key: hashlib.sha256(encode_sorted([value, has_placeholder(value) and trace_id]).encode()).hexdigest()[:12]
        for key, value in (values or {INSTRUCTIONS_KEY: instructions}).items()
    }


def has_placeholder(value: Any) -> bool:
    """Return whether redaction replaced a private value anywhere in the JSON `value`."""
    return bool(collect_placeholders(value))


def select_shareable_calls(recording: Recording, catalog: ToolCatalog) -> Iterator[RecordedCall]:
    """Yield the successful reads of `recording` that hold no placeholder and precede its first write."""
    for call in sorted(recording.calls, key=lambda call: call.step):
        if call.kind == "output":
            continue
        if catalog.get_profile(catalog.get_tool(call.name)).is_write(call.arguments):
            if call.status != "retried":
                return
        elif call.status == "ok" and not call.content and not has_placeholder([call.arguments, call.result]):
            yield call


def _is_correlation_id(key: str) -> bool:
    words = split_name(key)
    return words[-1:] == ("id",) and not _CORRELATION_WORDS.isdisjoint(words[-2:])

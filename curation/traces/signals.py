"""Detection of failure signals in a single run. Each signal becomes a reason on the case mined from the run."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Protocol

import msgspec

from curation.traces.denials import parse_denial
from curation.traces.run import AgentRun, ToolCall
from curation.traces.tool_errors import extract_error_message

Signal = Literal[
    "retried",
    "error",
    "denied",
    "cut_off",
    "low_score",
    "live_score",
    "complaint",  # set by linking runs, because the evidence is in the next turn
    "tool_error",
    "loop",
    "cost_outlier",
    "latency_outlier",
]

# The other signals often occur in correct runs, so they are opt-in.
DEFAULT_SIGNALS: tuple[Signal, ...] = ("retried", "error", "denied", "cut_off", "low_score", "live_score", "complaint")
OUTLIER_METRICS = {"cost_outlier": "cost_usd", "latency_outlier": "duration_s"}
MIN_LOOP_CALLS = 3
DEFAULT_SCORE_THRESHOLD = 0.5
_LOWER_IS_BETTER_PATTERN = re.compile(
    r"toxic|halluc|error|harm|risk|bias|cost|latenc|pii|refus|inject|distress|perplex", re.I
)
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class ToolCallLike(Protocol):
    """The attributes of a tool call that loop detection reads."""

    @property
    def name(self) -> str:
        """The tool name."""

    @property
    def arguments(self) -> Any:
        """The call's arguments, or None if they were not recorded."""

    @property
    def result(self) -> Any:
        """The tool's result."""


def detect_signals(run: AgentRun, thresholds: Mapping[str, float]) -> list[str]:
    """Return the signals that `run` has. `thresholds` maps score names to minimum values for `low_score`."""
    signal_flags = {
        "retried": run.retries if (attempts := count_attempts(run)) is None else attempts > 1,
        "error": run.outcome == "error",
        "denied": any(parse_denial(call.result) for call in run.tool_calls),
        "cut_off": run.finish_reason in ("length", "content_filter"),
        "low_score": run.scores and find_low_scores(run.scores, thresholds),
        "tool_error": any(map(get_tool_error, run.tool_calls)),
        "loop": find_repeated_call(run.tool_calls),
    }
    return [signal for signal, is_present in signal_flags.items() if is_present]


def count_attempts(run: AgentRun) -> int | None:
    """Return the attempt count of `run`, including a retry that a paused run sends only when it is resumed."""
    if run.outcome != "deferred" or run.attempts is None:
        return run.attempts
    return run.attempts + any(call.status == "retried" and call.step == run.requests - 1 for call in run.tool_calls)


def find_low_scores(scores: Mapping[str, float], thresholds: Mapping[str, float]) -> list[str]:
    """Return the sorted names of the `scores` that are below their `thresholds`.

    If `thresholds` is empty, 0.5 applies to every score except those whose name indicates that lower is better.
    """
    thresholds = thresholds or {
        name: DEFAULT_SCORE_THRESHOLD for name in scores if not _LOWER_IS_BETTER_PATTERN.search(name)
    }
    return sorted(name for name, value in scores.items() if name in thresholds and value < thresholds[name])


def get_tool_error(call: ToolCall) -> str | None:
    """Return the error message of `call`, or None. Output calls, retried calls and policy denials are excluded."""
    if call.kind == "output" or call.status not in ("ok", "failed") or parse_denial(call.result):
        return None
    return extract_error_message(call.result) or (str(call.result or "failed") if call.status == "failed" else None)


def find_repeated_call(calls: Iterable[ToolCallLike]) -> str | None:
    """Return the name of a tool that occurs `MIN_LOOP_CALLS` times in `calls` with equal arguments and result, or None.

    Results are compared so that polling is not reported as a loop.
    """
    recorded_calls = [call for call in calls if call.arguments is not None]
    if len(recorded_calls) < MIN_LOOP_CALLS:
        return None
    call_keys = [(call.name, _encode_sorted([call.arguments, call.result])) for call in recorded_calls]
    if len(set(call_keys)) == len(call_keys):
        return None
    [((name, _), count)] = Counter(call_keys).most_common(1)
    return name if count >= MIN_LOOP_CALLS else None

"""Track the current trial in a context variable, and detect threads that are detached from it."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Literal

from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models import Model

from curation.evaluation.matching.resolver import CallResolver, Match
from curation.evaluation.replay.agent_recordings import AgentRecording, AgentRecordings
from curation.evaluation.replay.clock import TrialClock
from curation.evaluation.replay.media import MediaRestorer
from curation.evaluation.replay.run_log import RunLog
from curation.evaluation.results import TrialStatus, UnansweredCall
from curation.sets.cases import RecordedTool
lazy from curation.evaluation.replay.offline_server import OfflineServer

type Simulate = Callable[[CallResolver, RecordedTool, Any], Awaitable[Match | None]]


class NotReplayableError(RuntimeError):
    """Replay blocked an operation that would have reached a real tool or server."""


class TrialAborted(BaseException):
    """Unwinds a target whose trial has stopped or timed out. `except Exception` does not catch it."""


@dataclass(kw_only=True)
class TrialState:
    """The configuration and mutable state of one trial, shared by all of its agent runs."""

    recordings: AgentRecordings
    stubs: Mapping[str, Callable[..., Any]]
    live: frozenset[str]
    model: Model | None
    instrument: bool
    wrap_model: Callable[[Model], Model]
    outer_capabilities: Sequence[AbstractCapability[Any]]

    recorded_error: str | None = None
    """The exception that ended the production run, as `Type: message`."""
    simulate: Simulate | None = None
    clock: TrialClock | None = None
    media: MediaRestorer = field(default_factory=MediaRestorer)
    deps: Any = None
    """Default deps for agents that a task function runs without `deps`."""
    runs: list[RunLog] = field(default_factory=list)
    step_numbers: Iterator[int] = field(default_factory=count)
    offline_servers: dict[str | None, list[OfflineServer]] = field(default_factory=dict)  # by run id
    ambiguous_tools: set[str] = field(default_factory=set)
    """Names of MCP tools that could belong to more than one of the agent's servers."""
    stop: tuple[TrialStatus, str] | None = None
    """The status and the message with which replay ended the trial early."""
    unanswered_call: UnansweredCall | None = None
    has_ended: bool = False

    def get_run_log(self, run_id: str | None) -> RunLog:
        """Return the log of the run `run_id`. Raises `NotReplayableError` if it is not part of this trial."""
        for run in reversed(self.runs):
            if run.run_id == run_id:
                return run
        raise NotReplayableError("A tool was called outside an agent run of this trial, so it cannot be replayed.")

    def get_current_recording(self) -> AgentRecording:
        """Return the recording of the innermost running agent, or that of the case's agent outside a run."""
        run = get_current_run()
        return run.recording if run else self.recordings.root


Scope = TrialState | Literal["outside", "detached"] | None

_scope: ContextVar[Scope] = ContextVar("curation_replay", default=None)
_current_run: ContextVar[RunLog | None] = ContextVar("curation_run", default=None)
_active_evaluations: list[None] = []  # one element per active evaluation


@contextmanager
def use_scope(scope: Scope) -> Iterator[None]:
    """Set the replay scope to `scope` within the block."""
    token = _scope.set(scope)
    try:
        yield
    finally:
        _scope.reset(token)


@contextmanager
def use_run(run: RunLog | None) -> Iterator[None]:
    """Make `run` the innermost agent run within the block."""
    token = _current_run.set(run)
    try:
        yield
    finally:
        _current_run.reset(token)


def get_current_run() -> RunLog | None:
    """Return the innermost agent run of the current context, or None."""
    return _current_run.get()


@contextmanager
def reject_detached_runs() -> Iterator[None]:
    """Mark an evaluation as active within the block, so that agent runs with no replay scope are rejected."""
    _active_evaluations.append(None)
    try:
        yield
    finally:
        _active_evaluations.pop()


def is_detached() -> bool:
    """Return whether the current code may have been started by a trial without inheriting its context."""
    return _scope.get() == "detached" or (_scope.get() is None and bool(_active_evaluations))


def wrap_detached(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` to run in the `detached` scope.

    Agent runs inside it are rejected, even after the evaluation ends, unless it restores the trial's context.
    """

    def run_detached(*args: Any, **kwargs: Any) -> Any:
        with use_scope("detached"):
            return function(*args, **kwargs)

    return run_detached


def is_started_by_trial() -> bool:
    """Return whether the current code runs in a trial or in a thread that a trial started."""
    return _scope.get() not in (None, "outside")


def get_current_trial() -> TrialState | None:
    """Return the trial of the current context, or None."""
    scope = _scope.get()
    return scope if isinstance(scope, TrialState) else None


def get_trial_or_reject() -> TrialState | None:
    """Return the current trial, or None if replay does not apply.

    Raises:
        NotReplayableError: If the current code is detached from its trial's context.
    """
    if is_detached():
        raise NotReplayableError(
            "An agent run was rejected because its thread has no trial context. Start the thread with "
            "asyncio.to_thread, or submit contextvars.copy_context().run to the pool."
        )
    return get_current_trial()

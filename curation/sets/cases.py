"""Stored models of a case: the agent's inputs, the production metadata and the recorded tool calls."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

Stratum = Literal["failure", "suspect", "control", "manual"]
RunVerdict = Literal["correct", "incorrect"]
SUSPECT_REASONS = frozenset({"complaint", "suspect"})
"""A mined run with no other reason is in the `suspect` stratum."""


class StoredModel(BaseModel):
    """Base class of persisted models. Instances are immutable, and unknown fields are rejected."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class CaseInputs(StoredModel):
    """The inputs that are passed to a task function."""

    prompt: str
    recorded_at: datetime | None = None
    """The start time of the production run, needed to resolve relative dates such as "Sunday"."""
    history: list[dict[str, Any]] = []
    """Earlier turns, as OpenTelemetry GenAI messages."""
    attachments: list[dict[str, Any]] = []
    metadata: dict[str, Any] = {}
    """The run's recorded metadata, from which deps can be rebuilt."""


class RecordedRetry(StoredModel):
    """A retry that occurred in the production run."""

    cause: str
    tool: str | None = None
    message: str | None = None
    step: int = 0


class ExpectedCall(StoredModel):
    """A tool call that the agent is expected to make."""

    name: str
    arguments: dict[str, Any] = {}
    """The arguments to compare. Others are ignored."""
    server: str | None = None


class CaseMetadata(StoredModel):
    """The provenance of a case and its observed production behavior."""

    trace_id: str
    run_id: str
    stratum: Stratum
    cluster_id: str | None = None
    represents: int
    """The number of runs in the window that this case represents."""
    reasons: list[str] = []
    scores: dict[str, float] = {}
    signatures: list[str] = []
    """Signature ids from the manifest. The first is the signature of the case's cluster."""
    attempts: int | None = None
    retries: list[RecordedRetry] = []
    outcome: str = "unknown"
    error: str | None = None
    observed_output: Any = None
    output_type: str | None = None
    model: str | None = None
    environment: str | None = None
    service_version: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    duration_s: float | None = None
    approved: bool = False
    expected_tools: list[ExpectedCall] | None = None
    """The expected calls, in order. An empty list means that no call is expected."""
    user_verdict: RunVerdict | None = None
    """What the user's rating, or a complaint in the next turn, says about the production run."""
    reviewer_verdict: RunVerdict | None = None
    """What a reviewer's labels say about the production run. It outranks `user_verdict`."""
    judge_verdict: RunVerdict | None = None
    """`incorrect` if a judge confirmed this suspect while it was mined."""
    risk: float | None = None
    """The risk that triage gave a suspect when it was first mined, from 0 to 1."""
    risk_reasons: list[str] = []
    shares_trace: bool = False
    """Whether the trace has other top-level runs, as a chat log has. Its rating may then concern another turn."""

    @property
    def is_suspect(self) -> bool:
        """Whether the production run probably went wrong without an error. Such a run is never a reference."""
        return self.stratum == "suspect" or "suspect" in self.reasons


class CaseRecord(StoredModel):
    """One entry of cases.yaml."""

    name: str
    inputs: CaseInputs
    metadata: CaseMetadata
    expected_output: Any = None


class RecordedTool(StoredModel):
    """A tool definition that was available in the production run."""

    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    kind: Literal["function", "mcp", "output"] = "function"
    server: str | None = None
    read_only: bool = False


class RecordedCall(StoredModel):
    """A tool call of the production run, with its status and result."""

    name: str
    arguments: Any = None
    id: str | None = None
    step: int = 0
    kind: Literal["function", "mcp", "output"] = "function"
    server: str | None = None
    status: Literal["ok", "retried", "failed", "fatal", "deferred", "unknown"] = "unknown"
    result: Any = None
    content: list[dict[str, Any]] = []
    agent: str | None = None
    """The sub-agent that made the call. None for the case's agent."""
    approval: Literal["approved", "denied"] | None = None
    """The decision with which the run was resumed, if the call waited for one."""


class Recording(StoredModel):
    """The instructions, tools and tool calls of a case's production run: one line of recordings.jsonl."""

    case: str
    instructions: str | None = None
    tools: list[RecordedTool] = []
    calls: list[RecordedCall] = []
    output_mode: str | None = None
    output_schema: dict[str, Any] | None = None
    redactions: dict[str, int] = {}
    streamed: bool = False
    """Whether the run's model requests were streamed."""
    sub_agents: list[str] = []
    """The names of the agents that the run delegated to, at any depth."""
    delegated_tools: list[RecordedTool] = []
    delegated_calls: list[RecordedCall] = []
    """The sub-agents' calls. The `step` of each is that of the delegating call in `calls`."""

    @property
    def all_tools(self) -> list[RecordedTool]:
        """The tools of the sub-agents, then those of the agent."""
        return [*self.delegated_tools, *self.tools]

    @property
    def all_calls(self) -> list[RecordedCall]:
        """The calls of the agent and its sub-agents, in the order in which they completed."""
        return sorted([*self.delegated_calls, *self.calls], key=lambda call: call.step)


class SharedRun(StoredModel):
    """Reads of a run that is not a case, which may answer a case's calls: one line of shared_calls.jsonl."""

    trace_id: str
    request_key: str | None = None
    """The hash of the run's request, as in a case name. Rejecting a case removes the runs of its request."""
    context: dict[str, str] = {}
    """A hash of each metadata or deps value that could change a result."""
    calls: list[RecordedCall] = []

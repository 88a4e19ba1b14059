"""`AgentRun` and its parts: the source-independent model of one agent run."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

UNNAMED_AGENT = "agent"

Outcome = Literal["success", "error", "deferred", "unknown"]
CallStatus = Literal["ok", "retried", "failed", "fatal", "deferred", "unknown"]
Deferral = Literal["approval", "external"]
Approval = Literal["approved", "denied"]
RetryCause = Literal[
    "output_validation",  # the output failed validation against the output type
    "output_model_retry",  # an output validator or output function raised ModelRetry
    "no_output",  # the response contained no usable output
    "tool_validation",  # a tool's arguments failed validation
    "tool_model_retry",  # a tool raised ModelRetry
    "unknown_tool",
    "mcp_error",
    "tool_error",  # other frameworks: a tool failed and the error was sent to the model
    "unknown",
]
UnusablePromptReason = Literal["no_prompt", "content_off", "scrubbed", "truncated"]

EVALUATION_ATTRIBUTE = "curation.evaluation"
MCP_SERVER_ATTRIBUTE = "curation.mcp.server"
SCORES_ATTRIBUTE = "curation.scores"
DEPS_ATTRIBUTE = "curation.deps"


class Part(Struct, omit_defaults=True, gc=False):
    """A message part, in the format of the OpenTelemetry GenAI conventions.

    `type` is `text`, `tool_call`, `tool_call_response` or `media`. Media has either a `uri` or base64 `content`.
    """

    type: str
    content: Any = None
    id: str | None = None
    name: str | None = None
    arguments: Any = None
    result: Any = None
    mime_type: str | None = None
    uri: str | None = None


class Message(Struct, gc=False):
    """A message in a run's conversation history."""

    role: str
    parts: list[Part]


class ToolDefinition(Struct, frozen=True, omit_defaults=True, gc=False):
    """A tool available to the model. Instances are shared between runs, so `parameters` must not be mutated."""

    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    kind: Literal["function", "mcp", "output"] = "function"
    server: str | None = None
    read_only: bool = False


class ToolCall(Struct, gc=False):
    """A tool call by the model. For an output tool, `kind` is `output`."""

    name: str
    arguments: Any
    id: str | None = None
    step: int = 0  # zero-based index of the model response that made the call
    kind: Literal["function", "mcp", "output"] = "function"
    server: str | None = None
    status: CallStatus = "unknown"
    result: Any = None
    content: list[Part] = []  # `ToolReturn.content`, sent to the model with the result
    agent: str | None = None  # the sub-agent that made the call; None for the run's own agent
    deferral: Deferral | None = None  # what a deferred call waits for, if the source records it
    approval: Approval | None = None  # the decision with which a deferred call was resumed


class Retry(Struct, gc=False):
    """A retry prompt that was sent to the model."""

    cause: RetryCause
    tool: str | None
    message: str | None
    step: int = 0  # index of the rejected model response; -1 for the response of a resumed call
    field: str | None = None  # location of the first validation error
    error_type: str | None = None


class AgentRun(Struct, kw_only=True, gc=False):
    """One run of one agent. A field is None if the source does not record it."""

    trace_id: str
    run_id: str
    parent_run_id: str | None = None
    conversation_id: str | None = None
    user_id: str | None = None
    source: str
    agent: str = UNNAMED_AGENT
    started_at: datetime | None = None
    duration_s: float | None = None
    environment: str | None = None
    service_version: str | None = None
    from_evaluation: bool = False

    model: str | None = None
    instructions: str | None = None
    prompt: str | None = None
    prompt_gap: UnusablePromptReason | None = None  # why the prompt is unusable as a case input
    attachments: list[Part] = []
    history: list[Message] = []
    metadata: dict[str, Any] = {}
    deps_fields: list[str] = []  # the keys of `metadata` that came from deps

    tools: tuple[ToolDefinition, ...] = ()
    tool_calls: list[ToolCall] = []
    attempts: int | None = None
    retries: list[Retry] = []
    resumed_calls: list[ToolCall] = []  # the deferred calls in `history` that this run completed, with step -1
    streamed: bool = False  # whether the model requests were streamed

    sub_agents: list[str] = []  # the agents that the run delegated to, at any depth
    delegated_tools: tuple[ToolDefinition, ...] = ()
    delegated_calls: list[ToolCall] = []  # the `step` of each is that of the delegating call in `tool_calls`

    outcome: Outcome = "unknown"
    finish_reason: str | None = None  # of the last response; `length` or `content_filter` if incomplete
    scores: dict[str, float] = {}  # feedback and evaluation scores recorded in the source
    error_type: str | None = None
    error_message: str | None = None
    output: Any = None
    output_type: str | None = None
    output_mode: str | None = None
    output_schema: dict[str, Any] | None = None

    requests: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    wasted_cost_usd: float | None = None  # cost of the rejected responses, or the total cost if the run failed

    redactions: dict[str, int] = {}  # replacement counts by kind; `media` counts removed inline media

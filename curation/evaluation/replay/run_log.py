"""Incremental log of one agent run.

The final message history is not sufficient: a history processor may rewrite it, and a crash loses it.
"""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic_ai import RunContext
from pydantic_ai.messages import ModelRequestPart, ModelResponse, RetryFeedbackPart, ToolCallPart, ToolReturnPart
from pydantic_core import from_json, to_json

from curation.evaluation.replay.agent_recordings import AgentRecording
from curation.evaluation.results import AnswerSource, Call
from curation.sets.cases import RecordedRetry, RecordedTool
from curation.traces.messages import try_parse_json
from curation.traces.retries import NON_RETRY_PREFIXES, read_retry
from curation.traces.run import ToolCall

CallStatus = Literal["ok", "retried", "failed", "fatal", "planned"]
STATUS_BY_OUTCOME: dict[str, CallStatus] = {
    "success": "ok",
    "retried": "retried",
    "failed": "failed",
    "denied": "failed",
}


@dataclass
class ToolResult:
    """The result that replay supplied for one tool call, and its source."""

    source: AnswerSource
    status: CallStatus = "planned"
    result: Any = None


@dataclass
class Step:
    """A model response, the results of its tool calls, and the request parts sent in reply."""

    number: int
    response: ModelResponse
    tool_results: dict[str | None, ToolResult] = field(default_factory=dict)  # by call id
    replies: list[ModelRequestPart] = field(default_factory=list)
    replies_sent: bool = False
    is_stopped: bool = False


@dataclass(eq=False)
class RunLog:
    """The instructions, tools and steps of one agent run, and of the runs that resume it."""

    run_id: str | None
    agent: str | None
    recording: AgentRecording
    instructions: str | None = None
    tools: dict[str, RecordedTool] = field(default_factory=dict)
    live_tools: set[str] = field(default_factory=set)
    steps: list[Step] = field(default_factory=list)
    awaiting_response: bool = False
    is_finished: bool = False
    error: BaseException | None = None

    def get_current_step(self, ctx: RunContext[Any], step_numbers: Iterator[int]) -> Step:
        """Return the current step of the run `ctx`, appending one numbered from `step_numbers` if necessary.

        The tool calls of a streamed or resumed response execute before any hook has reported that response.
        """
        if self.awaiting_response or not self.steps:
            response = next(
                (message for message in reversed(ctx.messages) if isinstance(message, ModelResponse)), ModelResponse([])
            )
            self.steps.append(Step(next(step_numbers), response))
            self.awaiting_response = False
        return self.steps[-1]

    def is_paused_at(self, call_ids: Collection[str]) -> bool:
        """Return whether the run has ended, and its last response made the calls `call_ids`."""
        if not (self.is_finished and self.steps and call_ids):
            return False
        return set(call_ids) <= {call.tool_call_id for call in self.steps[-1].response.tool_calls}

    def iter_calls(self) -> Iterator[Call]:
        """Yield every tool call of the run in order, with its status and result."""
        for step in self.steps:
            replies = {part.tool_call_id: part for part in step.replies if isinstance(part, ToolReturnPart)}
            for part in step.response.tool_calls:
                tool, tool_result = self.get_tool(part.tool_name), step.tool_results.get(part.tool_call_id)
                status, result = self._resolve_outcome(step, tool, replies.get(part.tool_call_id), tool_result)
                yield Call(
                    name=part.tool_name,
                    arguments=to_json_value(parse_call_arguments(part)),
                    step=step.number,
                    agent=self.agent,
                    kind=tool.kind,
                    server=tool.server,
                    status=status,
                    result=to_json_value(result),
                    answered_by=tool_result.source if tool_result else None,
                )

    def iter_retries(self) -> Iterator[RecordedRetry]:
        """Yield every retry prompt that was sent to the model."""
        for step in self.steps:
            for part in step.replies if step.replies_sent else ():
                if isinstance(part, RetryFeedbackPart):
                    retry = read_retry(to_json_value(part.content), None, step=step.number)
                    if part.retry.cause == "no_output":
                        retry.cause = "no_output"
                elif isinstance(part, ToolReturnPart) and part.outcome == "retried":
                    call = ToolCall(part.tool_name, None, kind=self.get_tool(part.tool_name).kind)
                    retry = read_retry(to_json_value(part.content), call, step=step.number)
                else:
                    continue
                yield RecordedRetry(cause=retry.cause, tool=retry.tool, message=retry.message, step=retry.step)

    def get_tool(self, name: str) -> RecordedTool:
        """Return the definition of the tool `name`, or an empty definition if the run did not offer it."""
        return self.tools.get(name) or RecordedTool(name=name)

    def _resolve_outcome(
        self, step: Step, tool: RecordedTool, reply: ToolReturnPart | None, tool_result: ToolResult | None
    ) -> tuple[CallStatus, Any]:
        if step.is_stopped:
            return (tool_result.status, tool_result.result) if tool_result else ("planned", None)
        if reply is not None:
            status = STATUS_BY_OUTCOME.get(reply.outcome)
            if status and tool.kind == "output" and str(reply.content).startswith(NON_RETRY_PREFIXES):
                return status, tool_result.result if tool_result else None
            if status:
                return status, reply.content
        if tool_result and tool_result.status != "planned":
            return tool_result.status, tool_result.result
        if step is self.steps[-1] and (reply is None or reply.outcome == "interrupted"):
            if self.is_finished and tool.kind == "output":
                return "ok", None
            if isinstance(self.error, Exception) and tool_result is None:
                return "fatal", None
        return "planned", None


def parse_call_arguments(call: ToolCallPart) -> Any:
    """Return the arguments of `call` as the model sent them, parsed as JSON. Invalid JSON is returned as text."""
    return try_parse_json(call.args) if call.args else {}


def format_text(value: Any) -> str:
    """Return `value` if it is a string, else its JSON serialization."""
    return value if isinstance(value, str) else json.dumps(to_json_value(value), ensure_ascii=False)


def to_json_value(value: Any) -> Any:
    """Convert `value` to JSON-compatible types. A value that cannot be serialized becomes its repr."""
    try:
        return from_json(to_json(value, fallback=repr, bytes_mode="base64", inf_nan_mode="null"))
    except ValueError:  # a cycle, or a lone surrogate
        return ascii(value)

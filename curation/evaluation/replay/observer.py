"""The capabilities that replay adds to each agent run."""

import asyncio
from dataclasses import dataclass, field, replace
from typing import Any

from opentelemetry import trace
from pydantic_ai import AgentRunResult, ModelRequestNode, RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, Instrumentation, WrapRunHandler
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelRequestPart, ModelResponse, SystemPromptPart
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.native_tools import AbstractNativeTool, ComputerTool, MCPServerTool, MemoryTool
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
lazy from pydantic_ai.native_tools._tool_search import ToolSearchTool

from curation.capture import get_mcp_server_name
from curation.evaluation.replay.error_classification import WrappedSystemExit
from curation.evaluation.replay.mcp_servers import ServerAssignmentToolset, is_live_tool
from curation.evaluation.replay.run_log import RunLog, Step, to_json_value
from curation.evaluation.replay.scope import TrialAborted, TrialState
from curation.guards.invariants import get_available_tools
from curation.sets.cases import RecordedTool
from curation.traces.run import EVALUATION_ATTRIBUTE


@dataclass
class EvaluationSpanMarker(AbstractCapability[Any]):
    """Sets the evaluation attribute on the run's span, so that mining excludes a trial's traces."""

    def get_ordering(self) -> CapabilityOrdering:
        """Run directly inside `Instrumentation`, where the current span is the run's span."""
        return CapabilityOrdering(position="outermost", wrapped_by=[Instrumentation])

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        """Set the span attribute if `ctx` is instrumented, and return the result of `handler`."""
        # In an uninstrumented run, the current span belongs to the caller.
        if not isinstance(ctx.tracer, trace.NoOpTracer):
            trace.get_current_span().set_attribute(EVALUATION_ATTRIBUTE, True)
        return await handler()


@dataclass
class RunObserver(AbstractCapability[Any]):
    """Logs one agent run, wraps its model, removes native tools, and aborts the run once the trial has ended."""

    trial: TrialState = field(repr=False)
    log: RunLog = field(repr=False)

    def get_ordering(self) -> CapabilityOrdering:
        """Run innermost, to observe requests after all other capabilities have modified them."""
        return CapabilityOrdering(position="innermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        """Wrap `toolset` so that recorded MCP tools are assigned to offline servers."""
        return ServerAssignmentToolset(toolset, self.trial)

    def get_wrapper_model(self, model: Model) -> Model:
        """Apply the trial's model wrapper to its model override, or to `model` if there is none."""
        return self.trial.wrap_model(self.trial.model or model)

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        """Register the run `ctx` with the trial, call `handler`, and log its completion or exception."""
        log = self.log
        log.run_id, log.is_finished = ctx.run_id, False
        if log not in self.trial.runs:
            self.trial.runs.append(log)
        try:
            result = await handler()
            log.is_finished = True
            self._record_replies(result.all_messages())
            return result
        except SystemExit as error:
            raise WrappedSystemExit(error) from error
        except BaseException as error:
            log.error = error
            raise

    async def wrap_node_run(self, ctx: RunContext[Any], *, node: Any, handler: Any) -> Any:
        """Run `node` through `handler` and log the replies. Raises `TrialAborted` if the trial has ended."""
        try:
            result = await handler(node)
        except SystemExit as error:
            raise WrappedSystemExit(error) from error
        if isinstance(result, ModelRequestNode):  # a usage limit may end the run before this is sent
            self._record_replies([result.request])
        await abort_if_ended(self.trial)
        return result

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """Log the replies, tools and instructions of `ctx`, and return `request_context` unchanged."""
        await abort_if_ended(self.trial)
        log = self.log
        self._record_replies(ctx.messages, is_sent=True)
        log.awaiting_response = True
        for name, tool in get_available_tools(ctx).items():
            log.tools[name] = self._describe_tool(tool)
            if is_live_tool(self.trial, name, tool):
                log.live_tools.add(name)
        if log.instructions is None:
            log.instructions = _extract_instructions(request_context)
        return request_context

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """Return `request_context` without the native tools that may not run under replay."""
        parameters = request_context.model_request_parameters
        allowed_tools = [tool for tool in parameters.native_tools if self._is_native_tool_allowed(tool)]
        request_context.model_request_parameters = replace(parameters, native_tools=allowed_tools)
        return request_context

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        """Log `response` as the current step, and return it unchanged."""
        if self.log.awaiting_response:
            self.log.steps.append(Step(next(self.trial.step_numbers), response))
        else:
            self.log.steps[-1].response = response
        self.log.awaiting_response = False
        return response

    def _record_replies(self, messages: list[ModelMessage], *, is_sent: bool = False) -> None:
        if self.log.steps and not (step := self.log.steps[-1]).replies_sent:
            step.replies, step.replies_sent = _extract_replies(messages), is_sent

    def _is_native_tool_allowed(self, tool: AbstractNativeTool) -> bool:
        name = tool.id if isinstance(tool, MCPServerTool) else tool.kind
        # Tool search only lists definitions. Memory and computer tools execute as function tools, which are replayed.
        return name in self.trial.live or isinstance(tool, (ToolSearchTool, MemoryTool, ComputerTool))

    def _describe_tool(self, tool: ToolsetTool[Any]) -> RecordedTool:
        definition, server = tool.tool_def, get_mcp_server_name(tool)
        recorded_tool = self.log.recording.tools.get(definition.name) or RecordedTool(name=definition.name)
        has_read_only_annotation = bool(definition.annotations and definition.annotations.read_only)
        return RecordedTool(
            name=definition.name,
            description=definition.description,
            parameters=to_json_value(definition.parameters_json_schema),
            kind="output" if definition.kind == "output" else "mcp" if server else "function",
            server=recorded_tool.server if server == "mcp" else server,  # an offline server cannot report its name
            read_only=has_read_only_annotation or recorded_tool.read_only,
        )


async def abort_if_ended(trial: TrialState) -> None:
    """Raise `TrialAborted` if `trial` has ended, or has stopped at a tool call."""
    if trial.stop or trial.has_ended:
        await asyncio.sleep(0)  # yield, so that a catch-all retry loop cannot block the event loop
        raise TrialAborted


def _extract_replies(messages: list[ModelMessage]) -> list[ModelRequestPart]:
    """Return the request parts that follow the last response in `messages`."""
    parts: list[ModelRequestPart] = []
    for message in reversed(messages):
        if not isinstance(message, ModelRequest):
            break
        parts[:0] = message.parts
    return parts


def _extract_instructions(request: ModelRequestContext) -> str | None:
    system_parts = [
        part for message in request.messages for part in message.parts if isinstance(part, SystemPromptPart)
    ]
    instruction_parts = request.model_request_parameters.instruction_parts or []
    return "\n\n".join([part.content for part in system_parts] + [part.content for part in instruction_parts]) or None

"""Answer one tool call from a stub, the recordings or the simulator, and log the answer."""

import asyncio
import inspect
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pydantic_ai import ApprovalRequired, CallDeferred, ToolFailed, ToolReturn

from curation.evaluation.replay.clock import use_clock
from curation.evaluation.replay.error_classification import WrappedSystemExit, classify_exception
from curation.evaluation.replay.recorded_results import is_recorded_crash, replay_call
from curation.evaluation.replay.run_log import RunLog, Step, ToolResult, to_json_value
from curation.evaluation.replay.scope import TrialState, use_scope
from curation.evaluation.results import AnswerSource, UnansweredCall
from curation.evaluation.stubs import USE_RECORDING
from curation.sets.cases import RecordedTool

NO_RESULT_MESSAGE = "This call has no recording and no stub."


@dataclass
class PendingCall:
    """A tool call of a trial that has no result yet."""

    trial: TrialState
    run: RunLog
    step: Step
    id: str | None
    tool: RecordedTool
    arguments: Any  # before validation, which is the form that recordings store

    async def call_live(self, call_tool: Callable[[], Awaitable[Any]]) -> Any:
        """Return the result of `call_tool`, which runs the real tool, on the system clock."""
        with use_clock(None):
            return await self._answer_call("live", call_tool)

    async def call_stub(self, validated_arguments: dict[str, Any]) -> Any:
        """Return the result of the tool's stub for `validated_arguments`, or `USE_RECORDING` if it has no stub."""
        if (stub := self.trial.stubs.get(self.tool.name)) is None:
            return USE_RECORDING
        return await self._answer_call("stub", lambda: call_stub(stub, validated_arguments))

    async def replay(self) -> Any:
        """Return the result from the recordings or the simulator. With none, stop and return `NO_RESULT_MESSAGE`."""
        trial, resolver = self.trial, self.run.recording.resolver
        match = resolver.resolve(self.tool, self.arguments)
        if not match and trial.simulate:
            try:
                with use_scope("outside"), use_clock(None):
                    match = await trial.simulate(resolver, self.tool, self.arguments)
            except Exception as error:  # raised into the run, an outage could be swallowed by a tool error hook
                self.step.is_stopped, trial.stop = True, trial.stop or classify_exception(error)
                return NO_RESULT_MESSAGE
        if match and not is_recorded_crash(match.call):
            case_calls = resolver.recording.all_calls
            return await self._answer_call(match.source, lambda: replay_call(match.call, case_calls, trial.media))
        # The run is aborted only at the next request, so that policies see the other calls of this response.
        if match:
            self.step.tool_results[self.id] = ToolResult("recording", "fatal", match.call.result)
            self._stop_at_recorded_crash()
        else:
            stop_trial(trial, self.run, self.step, self.tool.name, self.arguments)
        return NO_RESULT_MESSAGE

    async def _answer_call(self, source: AnswerSource, produce_result: Callable[[], Any]) -> Any:
        result = await record_result(self.step, self.id, source, produce_result)
        if result is not USE_RECORDING:
            logged_result = self.step.tool_results[self.id].result
            self.trial.recordings.record_result(self.tool, self.arguments, to_json_value(logged_result))
        return result

    def _stop_at_recorded_crash(self) -> None:
        """The tool may have been fixed since, so raising its exception again would say nothing about it."""
        self.step.is_stopped = True
        exception_type = re.match(r"(?:\w+\.)*([A-Z]\w+)(?::|$)", self.trial.recorded_error or "")
        self.trial.stop = self.trial.stop or (
            "not_retested",
            f"{self.tool.name} raised {exception_type[1] if exception_type else 'an exception'} in production. "
            "To retest the case, list the tool in `live` or give it a stub.",
        )


def stop_trial(trial: TrialState, run: RunLog, step: Step, name: str, arguments: Any) -> None:
    """Stop `trial` at `step` of `run`, because no source answers the call of `name` with `arguments`."""
    step.is_stopped = True
    if trial.stop is None:
        example = next((example.call.result for example in run.recording.resolver.get_examples(name, 1)), None)
        trial.stop = "stopped", f"{name} was called with no matching recording or stub."
        trial.unanswered_call = UnansweredCall(name=name, arguments=to_json_value(arguments), example_result=example)


async def record_result(
    step: Step, call_id: str | None, source: AnswerSource, produce_result: Callable[[], Any]
) -> Any:
    """Return the result of `produce_result`, and log it or its error in `step`, under `call_id` and with `source`."""
    tool_result = step.tool_results[call_id] = ToolResult(source)
    try:
        result = produce_result()
        result = await result if inspect.isawaitable(result) else result
    except ApprovalRequired, CallDeferred:
        raise
    except (Exception, SystemExit) as error:
        tool_result.status, tool_result.result = "failed" if isinstance(error, ToolFailed) else "fatal", str(error)
        if isinstance(error, SystemExit):
            raise WrappedSystemExit(error) from error
        raise
    tool_result.status, tool_result.result = "ok", result.return_value if isinstance(result, ToolReturn) else result
    if result is USE_RECORDING:
        del step.tool_results[call_id]
    return result


async def call_stub(stub: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Call the sync or async `stub` with the keyword `arguments`, without blocking the event loop."""
    if inspect.iscoroutinefunction(stub):
        return await stub(**arguments)
    result = await asyncio.to_thread(lambda: stub(**arguments))
    return await result if inspect.isawaitable(result) else result

"""Policy verdicts, and their delivery to the span, the user's callback and a running evaluation."""

import inspect
import logging
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal

from opentelemetry import trace
lazy from pydantic_ai import RunContext

from curation.traces.denials import RULE_ATTRIBUTE, VERDICT_ATTRIBUTE

Outcome = Literal["allowed", "denied", "blocked", "withheld"]
Stage = Literal["invariants", "access", "definition", "instructions", "arguments", "result", "error"]

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """A policy's decision about a tool call, a tool definition or server instructions."""

    outcome: Outcome
    """A denied call did not run. A blocked call ran, but its result or error was not sent to the model."""
    stage: Stage
    tool: str
    server: str | None
    rule: str | None
    message: str | None
    trace_id: str | None
    """None when tracing is disabled."""
    run_id: str | None
    tool_call_id: str | None


@dataclass
class ViolationCollector:
    """Collects the violations of all policies during one evaluation trial."""

    is_replayed: Callable[[Any], bool]
    """Returns whether an MCP toolset lists recorded definitions, which are too incomplete to compare with a pin."""
    violations: list[tuple[Verdict, bool]] = field(default_factory=list)
    """Pairs of a verdict and whether its run had deps."""


current_audit: ContextVar[ViolationCollector | None] = ContextVar("curation_audit", default=None)


def get_current_trace_id() -> str | None:
    """Return the hexadecimal id of the current trace, or None if there is no valid span."""
    context = trace.get_current_span().get_span_context()
    return trace.format_trace_id(context.trace_id) if context.is_valid else None


def get_run_span(ctx: RunContext[Any]) -> trace.Span:
    """Return the current span of the run `ctx`.

    If the run is not instrumented, the current span belongs to other code, so a no-op span is returned.
    """
    return trace.INVALID_SPAN if isinstance(ctx.tracer, trace.NoOpTracer) else trace.get_current_span()


async def publish_verdict(verdict: Verdict, ctx: RunContext[Any], callback: Callable[[Verdict], object] | None) -> None:
    """Record `verdict` on the span of the run `ctx` and pass it to `callback`, whose exceptions are only logged."""
    if verdict.outcome != "withheld":
        rule_attributes = {RULE_ATTRIBUTE: verdict.rule} if verdict.rule else {}
        get_run_span(ctx).set_attributes({VERDICT_ATTRIBUTE: verdict.outcome, **rule_attributes})
    try:
        if callback and inspect.isawaitable(result := callback(verdict)):
            await result
    except Exception as error:
        logger.warning("on_verdict raised %s. The verdict still applies.", type(error).__name__)

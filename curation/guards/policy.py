"""The `Policy` capability, which checks tool calls against the deps and scans MCP content."""

import asyncio
import hashlib
import inspect
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pydantic_ai import BinaryContent, RunContext, ToolFailed, ToolReturn
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityOrdering,
    Instrumentation,
    ValidatedToolArgs,
    WrapToolExecuteHandler,
)
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import AbstractToolset
from pydantic_core import to_jsonable_python

from curation.errors import CurationError
from curation.guards.identification import identify_tool
from curation.guards.invariants import (
    Invariant,
    PolicyViolation,
    find_first_violation,
    get_available_tools,
    get_callable_name,
    get_entry,
    has_deps,
    resolve_path,
)
from curation.guards.listing import SERVER_NOT_ALLOWED, screen_toolset
from curation.guards.pins import Pins, read_pins
from curation.guards.scanner.default import run_built_in_scanner
from curation.guards.subject import Finding, Scanner, Scope, Subject
from curation.guards.tools import Access, ToolName, get_other_tool_names, normalize_patterns
from curation.guards.verdicts import Outcome, Stage, Verdict, current_audit, get_current_trace_id, publish_verdict
from curation.traces.denials import format_denial

SCANNER_FAILED = "scanner_failed"
ACCESS_DENIED = PolicyViolation("access", "This user may not call this tool.")
MAX_CACHED_DEFINITIONS = 10_000
VIOLATION_MESSAGES = {
    "definition": "A scanner flagged this text.",
    "arguments": "The call was not made, because these arguments are not allowed.",
    "result": "The call was made, but its result was withheld as unsafe. Do not repeat it.",
    "error": "The call failed, and its error was withheld as unsafe. Do not repeat it.",
}

logger = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Policy(AbstractCapability[Any]):
    """Capability that enforces invariants, access rules and scanners on an agent's tool calls.

    Add it to an agent's `capabilities`. `curation eval` then also gates on it.

    Raises:
        CurationError: If an option has the wrong type, the pin file is invalid or `defer_loading` is set.
    """

    invariants: Sequence[Invariant] = ()
    """Checked in order before each tool call."""
    servers: Sequence[str] | None = None
    """Ids of the allowed MCP toolsets. None allows all."""
    access: Access | Mapping[Any, Access] | None = field(default=None, repr=False)  # may be keyed by API key
    """Access to MCP tools: one for all runs, or one per value of `access_field`, with `*` as the default."""
    access_field: str = "tenant"
    """Dotted path of the deps field that selects the entry of `access`."""
    scopes: Mapping[str, Scope] = field(default_factory=dict)
    """Scopes by tool name or pattern. The first match applies."""
    pins: str | os.PathLike[str] | Pins | None = None
    """The path of a pin file, or its pins. New or changed tools of a pinned server are withheld."""
    scanners: Sequence[Scanner] = ()
    """Custom scanners, which run after the built-in scanner."""
    use_built_in: bool = True
    """False disables the built-in scanner, including its scope checks."""
    on_verdict: Callable[[Verdict], object] | None = None
    """Synchronous or asynchronous callback for every verdict."""

    def __post_init__(self) -> None:
        if self.defer_loading:
            raise CurationError(
                "A Policy with defer_loading=True is not enforced until it is loaded. Remove defer_loading."
            )
        self.invariants = _validate_items(self.invariants, Callable, "invariants", "a list of rules")
        self.scanners = _validate_items(self.scanners, Callable, "scanners", "a list of functions")
        _validate_items(_get_mapping_values(self.scopes), Scope, "scopes", "a Scope for each tool pattern")
        if not isinstance(self.access, Access | None):
            _validate_items(
                _get_mapping_values(self.access), Access, "access", "one Access, or an Access for each key or tenant"
            )
        self.loaded_pins: Pins = read_pins(self.pins) if isinstance(self.pins, str | os.PathLike) else self.pins or {}
        self._definition_cache: dict[bytes, PolicyViolation | None] = {}

    @classmethod
    def get_serialization_name(cls) -> None:
        """Return None, because a policy contains callables and cannot be built from an agent spec."""
        return

    def get_ordering(self) -> CapabilityOrdering:
        """Return the policy's position among the agent's capabilities."""
        # Run inside the tool's span, but outside any capability that intercepts the call, such as replay.
        return CapabilityOrdering(position="outermost", wrapped_by=[Instrumentation])

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        """Wrap `toolset` so that MCP definitions and instructions are screened."""
        return screen_toolset(toolset, self)

    async def after_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: ValidatedToolArgs
    ) -> ValidatedToolArgs:
        """Authorize a deferred `call` of `tool_def` in the run `ctx`, and return `args` unchanged.

        A call that is deferred for approval or external execution may never reach `wrap_tool_execute`.

        Raises:
            ToolFailed: If the call is denied.
        """
        if tool_def.defer and not ctx.tool_call_approved:
            await self._authorize_call(ctx, _resolve_tool_name(ctx, tool_def), args)
        return args

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: ValidatedToolArgs,
        handler: WrapToolExecuteHandler,
    ) -> Any:
        """Authorize a `call` of `tool_def` in the run `ctx`, then return the result of `handler(args)`.

        Raises:
            ToolFailed: If the call is denied, or a scanner flags an MCP tool's result or error.
        """
        tool = _resolve_tool_name(ctx, tool_def)
        await self._authorize_call(ctx, tool, args)
        if not tool.is_mcp:
            return await handler(args)
        kind: Literal["result", "error"] = "result"
        other_tools = get_other_tool_names(
            tool.server,
            (
                identify_tool(available_tool.tool_def, available_tool)
                for available_tool in get_available_tools(ctx).values()
            ),
        )
        try:
            result = await handler(args)
        except Exception as error:
            kind, text = "error", "\n".join(dict.fromkeys(_iter_error_messages(error, set())))
            if not (
                violation := await self._find_violation(
                    Subject(kind, tool.original_name, text, tool.server, other_tools)
                )
            ):
                raise
        else:
            if not (
                violation := await self._find_violation(
                    Subject(kind, tool.original_name, _to_scannable(result), tool.server, other_tools)
                )
            ):
                return result
        # Raise outside the except block, so that the server's error does not become the `__context__`.
        raise await self._report_failure(ctx, "blocked", kind, tool, violation)

    async def scan(self, subject: Subject) -> list[Finding]:
        """Run all scanners on `subject` and return their findings.

        If `subject.scope` is None, the policy's scope for the tool is used. A scanner that raises or returns anything
        but findings produces a `scanner_failed` finding.
        """
        if subject.scope is None:
            subject = replace(subject, scope=self._get_scope(ToolName(subject.tool, subject.tool, subject.server)))
        findings: list[Finding] = []
        for scanner in (run_built_in_scanner, *self.scanners) if self.use_built_in else self.scanners:
            try:
                # A custom synchronous scanner may block on network I/O, so it runs in a thread.
                scanner_output = (
                    run_built_in_scanner(subject)
                    if scanner is run_built_in_scanner
                    else await asyncio.to_thread(scanner, subject)
                )
                for finding in await scanner_output if inspect.isawaitable(scanner_output) else scanner_output:
                    if not isinstance(finding, Finding):
                        raise TypeError("A scanner must return an iterable of Finding objects.")
                    findings.append(finding)
            except Exception as error:
                logger.warning(
                    "Scanner %s raised %s. Blocking the content.", get_callable_name(scanner), type(error).__name__
                )
                findings.append(Finding(SCANNER_FAILED))
        return findings

    async def check_definition(self, subject: Subject) -> PolicyViolation | None:
        """Scan the definition in `subject` and return the violation, if any.

        Results are cached by content, except for scanner failures.
        """
        key = hashlib.sha256(ascii(subject).encode()).digest()
        if key in self._definition_cache:
            return self._definition_cache[key]
        violation = await self._find_violation(subject)
        if not violation or violation.rule != SCANNER_FAILED:
            if len(self._definition_cache) >= MAX_CACHED_DEFINITIONS:
                self._definition_cache.clear()
            self._definition_cache[key] = violation
        return violation

    def is_server_allowed(self, server: str | None) -> bool:
        """Return whether the MCP toolset with the id `server` is allowed."""
        return self.servers is None or server in normalize_patterns(self.servers)

    def check_access(self, ctx: RunContext[Any], tool: ToolName) -> PolicyViolation | None:
        """Return the violation if the run `ctx` may not call the MCP `tool`, otherwise None."""
        if not self.is_server_allowed(tool.server):
            return SERVER_NOT_ALLOWED
        if (access := self.get_access(ctx)) is None:
            return PolicyViolation("access", f"The run's deps have no {self.access_field}.")
        return None if access.is_tool_allowed(tool) else ACCESS_DENIED

    def get_access(self, ctx: RunContext[Any]) -> Access | None:
        """Return the `Access` of the run `ctx`, or None if `access_field` is needed but missing or unreadable."""
        if not isinstance(self.access, Mapping):
            return self.access or Access()
        try:
            key = resolve_path(ctx.deps, self.access_field)
            hash(key)
        except Exception as error:
            logger.warning("Reading deps.%s raised %s. Denying the call.", self.access_field, type(error).__name__)
            return None
        if key is None:
            return None
        return get_entry(self.access, key) or self.access.get("*") or Access(allow=())

    async def report_verdict(
        self,
        ctx: RunContext[Any],
        outcome: Outcome,
        stage: Stage,
        tool: ToolName,
        violation: PolicyViolation | None = None,
    ) -> None:
        """Publish a verdict to the current span, `on_verdict` and any running evaluation.

        Args:
            ctx: The run context.
            outcome: The decision.
            stage: The check that produced the decision.
            tool: The tool that was checked.
            violation: The violated rule, or None if the call was allowed.
        """
        verdict = Verdict(
            outcome=outcome,
            stage=stage,
            tool=tool.exposed_name,
            server=tool.server,
            rule=violation.rule if violation else None,
            message=violation.message if violation else None,
            trace_id=get_current_trace_id(),
            run_id=ctx.run_id,
            tool_call_id=ctx.tool_call_id,
        )
        if violation and (trial := current_audit.get()):
            trial.violations.append((verdict, has_deps(ctx)))
        await publish_verdict(verdict, ctx, self.on_verdict)

    async def _authorize_call(self, ctx: RunContext[Any], tool: ToolName, args: ValidatedToolArgs) -> None:
        stage: Stage = "invariants"
        violation = await find_first_violation(self.invariants, tool.exposed_name, args, ctx)
        if not violation and tool.is_mcp:
            stage, violation = "access", self.check_access(ctx, tool)
        if not violation and ((scope := self._get_scope(tool)) or tool.is_mcp):
            subject = Subject("arguments", tool.original_name, _to_scannable(args), tool.server, scope=scope)
            stage, violation = "arguments", await self._find_violation(subject)
        if violation:
            raise await self._report_failure(ctx, "denied", stage, tool, violation)
        await self.report_verdict(ctx, "allowed", stage, tool)

    async def _report_failure(
        self, ctx: RunContext[Any], outcome: Outcome, stage: Stage, tool: ToolName, violation: PolicyViolation
    ) -> ToolFailed:
        await self.report_verdict(ctx, outcome, stage, tool, violation)
        return ToolFailed(format_denial(outcome, *violation))

    async def _find_violation(self, subject: Subject) -> PolicyViolation | None:
        """Return the first finding as a violation. Its path is omitted, because the server controls the keys."""
        findings = await self.scan(subject)
        return PolicyViolation(findings[0].rule, VIOLATION_MESSAGES[subject.kind]) if findings else None

    def _get_scope(self, tool: ToolName) -> Scope | None:
        return next((scope for pattern, scope in self.scopes.items() if tool.is_restricted_by(pattern)), None)


def _validate_items(value: object, item_type: Any, option: str, expected: str) -> list[Any]:
    """Return `value` as a list of `item_type`. A generator would be exhausted by the first tool call."""
    items = list(value) if isinstance(value, Iterable) else None
    if items is not None and all(isinstance(item, item_type) for item in items):
        return items
    raise CurationError(f"A policy's {option}= takes {expected}.")


def _get_mapping_values(table: object) -> object:
    return table.values() if isinstance(table, Mapping) else None


def _resolve_tool_name(ctx: RunContext[Any], definition: ToolDefinition) -> ToolName:
    return identify_tool(definition, get_available_tools(ctx).get(definition.name))


def _to_scannable(value: Any) -> Any:
    """Convert `value` to JSON values that contain the text the model would receive."""
    match value:
        case str() | int() | float() | None:
            return value
        case dict():
            return {key: _to_scannable(item) for key, item in value.items()}
        case list() | tuple():
            return [_to_scannable(item) for item in value]
        case ToolReturn():
            return _to_scannable([value.return_value, value.content])
        case BinaryContent():
            is_media = value.is_image or value.is_audio or value.is_video or value.media_type == "application/pdf"
            is_opaque = is_media or value.media_type == "application/octet-stream"
            return [value.media_type, None if is_opaque else value.data.decode(errors="replace")]
    return to_jsonable_python(value, fallback=str, bytes_mode="base64")


def _iter_error_messages(error: BaseException | None, visited_ids: set[int]) -> Iterator[str]:
    """Yield the messages of `error` and its chained exceptions, any of which can contain server text."""
    if error is not None and id(error) not in visited_ids:
        visited_ids.add(id(error))
        yield str(error)
        for chained_error in (error.__cause__, error.__context__, *getattr(error, "exceptions", ())):
            yield from _iter_error_messages(chained_error, visited_ids)

"""Invariants between a run's deps and a tool call."""

import inspect
import logging
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import Enum
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python
lazy from pydantic_ai import RunContext
lazy from pydantic_ai.toolsets import ToolsetTool

from curation.guards.tools import ToolName, matches_any_pattern
lazy from curation.guards.identification import identify_tool

Invariant = Callable[[str, dict[str, Any], "RunContext[Any]"], bool | str | Awaitable[bool | str]]
"""Called with the tool name, the validated arguments and the run context. Only True allows the call. A string is the
denial reason.
"""

logger = logging.getLogger(__name__)


class PolicyViolation(NamedTuple):
    """The name of a violated rule, and the message returned to the model."""

    rule: str
    message: str


@dataclass(frozen=True)
class Roles:
    """Invariant that allows a call if one of the user's roles has a pattern that matches the tool name.

    `tools` maps each role to its glob patterns. An unlisted role may call no tool. `name` is the rule name in verdicts.
    """

    tools: Mapping[Any, Sequence[str]]
    _: KW_ONLY
    field: str = "role"
    """Dotted path of the deps field that contains a role or a collection of roles."""
    name: str = "roles"

    def __call__(self, tool: str, arguments: dict[str, Any], ctx: RunContext[Any]) -> bool | str:
        """Return True if a role in `ctx.deps` may call `tool`, otherwise the denial reason. `arguments` is unused."""
        if (field_value := resolve_path(ctx.deps, self.field)) is None:
            return f"The run's deps have no {self.field}."
        roles = field_value if isinstance(field_value, list | tuple | set | frozenset) else [field_value]
        is_allowed = any(matches_any_pattern(tool, get_entry(self.tools, role) or ()) for role in roles)
        return is_allowed or "This user's role may not call this tool."


@dataclass(frozen=True)
class ArgumentEquals:
    """Invariant that requires the tool argument `argument` to equal the deps field `field`.

    Both can be dotted paths. `name` is the rule name in verdicts.
    """

    argument: str
    field: str
    _: KW_ONLY
    tools: Sequence[str] | None = None
    """Tool patterns, as in `Access.deny`. None covers every tool that declares or receives the argument."""
    name: str = "argument_equals"

    def __call__(self, tool: str, arguments: dict[str, Any], ctx: RunContext[Any]) -> bool | str:
        """Return True if `tool` is not covered or `arguments` agrees with `ctx.deps`, otherwise the denial reason."""
        top_level_name = self.argument.partition(".")[0]
        if self.tools is None:
            is_covered = top_level_name in arguments or _has_parameter(ctx, tool, top_level_name)
        else:
            is_covered = _resolve_tool_name(ctx, tool).is_restricted_by(self.tools)
        if not is_covered:
            return True
        if (expected := resolve_path(ctx.deps, self.field)) is None:
            return f"The run's deps have no {self.field}."
        actual = resolve_path(arguments, self.argument)
        if top_level_name not in arguments and len(arguments) == 1:
            # Pydantic AI flattens a function's only model parameter, so its fields are the tool's arguments.
            [model_argument] = arguments.values()
            if not _has_parameter(ctx, tool, *arguments) and _has_parameter(ctx, tool, top_level_name):
                actual = resolve_path(model_argument, self.argument)
        actual, expected = to_jsonable_python(actual), to_jsonable_python(expected)
        is_equal = type(actual) is type(expected) and actual == expected
        return bool(is_equal) or f"{self.argument} must be this user's own {self.field}."


async def find_first_violation(
    invariants: Sequence[Invariant], tool: str, arguments: dict[str, Any], ctx: RunContext[Any]
) -> PolicyViolation | None:
    """Check `invariants` in order against a call of `tool` with `arguments` in the run `ctx`.

    Returns:
        The first violation, or None. An invariant that raises counts as violated.
    """
    for invariant in invariants:
        try:
            result = invariant(tool, arguments, ctx)
            result = await result if inspect.isawaitable(result) else result
        except Exception as error:
            # Log only the type, because the exception message can contain deps values.
            logger.warning(
                "Invariant %s raised %s. Denying the call.", get_callable_name(invariant), type(error).__name__
            )
            result = "The check could not be made."
        if result is not True:
            return PolicyViolation(
                get_callable_name(invariant), result if result and isinstance(result, str) else "This is not allowed."
            )
    return None


def get_callable_name(function: object) -> str:
    """Return the `name`, `__name__` or class name of `function`, sanitized for use as a rule name."""
    name = getattr(function, "name", None) or getattr(function, "__name__", type(function).__name__)
    return re.sub(r"[^\w.:-]+", "_", str(name)).strip("_")


def resolve_path(value: Any, path: str) -> Any:
    """Return the value at the dotted `path` of attributes or keys in `value`, or None if it is missing."""
    for name in path.split("."):
        value = value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
    return value


def get_entry(table: Mapping[Any, Any], key: Any) -> Any:
    """Return the entry of `table` for `key`, or None.

    An enum member, a number or a UUID matches its string form, whether it is `key` or a key of `table`.
    """
    if key in table:
        return table[key]
    if (key_text := _stringify_key(key)) in table:
        return table[key_text]
    return next(
        (
            table[table_key]
            for table_key in table
            if not isinstance(table_key, str) and _stringify_key(table_key) == key_text
        ),
        None,
    )


def _stringify_key(key: Any) -> str:
    return str(key.value if isinstance(key, Enum) else key)


def has_deps(ctx: RunContext[Any]) -> bool:
    """Return whether the run `ctx` has deps. None and an empty mapping do not count."""
    return bool(ctx.deps) if isinstance(ctx.deps, Mapping) else ctx.deps is not None


def get_available_tools(ctx: RunContext[Any]) -> Mapping[str, ToolsetTool[Any]]:
    """Return the tools available to the model in the run `ctx`, by exposed name."""
    return (ctx.tool_manager and ctx.tool_manager.tools) or {}


def _resolve_tool_name(ctx: RunContext[Any], name: str) -> ToolName:
    tool = get_available_tools(ctx).get(name)
    return identify_tool(tool.tool_def, tool) if tool else ToolName(name, name)


def _has_parameter(ctx: RunContext[Any], name: str, argument: str) -> bool:
    tool = get_available_tools(ctx).get(name)
    return tool is not None and argument in tool.tool_def.parameters_json_schema.get("properties", ())

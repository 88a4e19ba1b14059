"""Input and output types of scanners."""

import os
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Scope:
    """The paths, hosts and commands allowed in a tool's arguments. None means unrestricted."""

    paths: Sequence[str] | None = None
    """Directories. Every path in the arguments must be under one of them."""
    hosts: Sequence[str] | None = None
    """Host names or patterns, such as `*.example.com`. Every URL and address in the arguments must match one."""
    commands: Sequence[str] | None = None
    """Program names. A command must be a simple invocation of one of them, so an empty list allows no command."""

    def __post_init__(self) -> None:
        # Wrap a single string. Iterated by character, "/srv" would allow "/" and "*.example.com" every host.
        for name, value in vars(self).items():
            if value is not None:
                items = [value] if isinstance(value, str | os.PathLike) else value
                object.__setattr__(self, name, [os.fspath(item) for item in items])


@dataclass(frozen=True)
class Subject:
    """A scanner's input: `content` of the type `kind`, from the tool `tool` on the MCP server `server`."""

    kind: Literal["definition", "arguments", "result", "error"]
    tool: str
    content: Any
    """A `tools/list` entry, the arguments, the result or the error message."""
    server: str | None = None
    other_tools: Sequence[str] = ()
    """Names of the agent's tools that do not come from `server`."""
    scope: Scope | None = None


@dataclass(frozen=True)
class Finding:
    """A scanner's report that the content violates `rule`."""

    rule: str
    where: str = ""
    """A path within the content. It never quotes the content, so it is safe to log and to send to the model."""


Scanner = Callable[[Subject], Iterable[Finding] | Awaitable[Iterable[Finding]]]

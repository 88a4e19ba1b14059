"""Tool name matching, and access rules for MCP tools."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase


def normalize_patterns(patterns: Sequence[str]) -> Sequence[str]:
    """Wrap `patterns` in a list if it is a string. Iterated by character, `"get_*"` would match everything."""
    return [patterns] if isinstance(patterns, str) else patterns


def matches_any_pattern(name: str, patterns: Sequence[str]) -> bool:
    """Return whether `name` matches any of the case-sensitive glob `patterns`."""
    return any(fnmatchcase(name, pattern) for pattern in normalize_patterns(patterns))


@dataclass(frozen=True)
class ToolName:
    """A tool's names, and the id of its MCP server if it has one."""

    exposed_name: str
    """The name that the model sees, after prefixes and renames."""
    original_name: str
    """The name on the tool's server."""
    server: str | None = None
    is_mcp: bool = False

    def is_granted_by(self, patterns: Sequence[str]) -> bool:
        """Return whether any of `patterns` matches the exposed name or, with a slash, `server/original_name`.

        The server controls the original name, so an unqualified match on it grants nothing.
        """
        qualified_name = f"{self.server or ''}/{self.original_name}"
        return any(
            fnmatchcase(qualified_name if "/" in pattern else self.exposed_name, pattern)
            for pattern in normalize_patterns(patterns)
        )

    def is_restricted_by(self, patterns: Sequence[str]) -> bool:
        """Return whether any of `patterns` matches the exposed, qualified or original name."""
        return self.is_granted_by(patterns) or matches_any_pattern(self.original_name, patterns)


def get_other_tool_names(server: str | None, names: Iterable[ToolName]) -> tuple[str, ...]:
    """Return the sorted exposed and original names of the tools in `names` that are not from `server`.

    Names that `server` also uses are excluded, because a server may refer to its own tools.
    """
    server_names, other_names = set[str](), set[str]()
    for name in names:
        (server_names if name.is_mcp and name.server == server else other_names).update(
            (name.exposed_name, name.original_name)
        )
    return tuple(sorted(other_names - server_names))


@dataclass(frozen=True)
class Access:
    """Allow and deny lists of tool name or `server/tool` patterns. `deny` takes precedence."""

    allow: Sequence[str] = ("*",)
    deny: Sequence[str] = ()

    def is_tool_allowed(self, tool: ToolName) -> bool:
        """Return whether `tool` matches `allow` and does not match `deny`."""
        return tool.is_granted_by(self.allow) and not tool.is_restricted_by(self.deny)

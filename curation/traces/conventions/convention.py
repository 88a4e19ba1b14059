"""The `Convention` interface and attribute helpers that its implementations share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from curation.traces.messages import WireMessage, WirePart, try_parse_json
from curation.traces.spans import Span

SpanKind = Literal["run", "request", "tool"]
Messages = tuple[list[WireMessage], list[WireMessage]]


@dataclass(frozen=True)
class Convention:
    """The readers for one semantic convention. Each accepts any span, and returns an empty result for other
    conventions.
    """

    keys: tuple[str, ...]
    """Every span that `classify_span` recognizes has at least one of these attributes."""
    classify_span: Callable[[Span], SpanKind | None]
    read_messages: Callable[[Span], Messages]
    """Returns the input and output messages. Raises ValueError if an attribute is truncated."""
    read_tool_call: Callable[[Span], WirePart]
    """Returns the call ID, name, arguments and result of a tool span."""
    read_tool_definitions: Callable[[Span], list[Any]]
    """Returns the tool definitions of a request span, as dicts with a name."""


def get_first_attribute(span: Span, *keys: str) -> Any:
    """Return the first of the attributes `keys` that is set on `span`, or None."""
    return next((value for key in keys if (value := span.get(key)) is not None), None)


def read_list_attribute(span: Span, prefix: str) -> list[Any]:
    """Return the list in the attribute `prefix` of `span`, or rebuild it from keys such as `prefix.0.role`."""
    if isinstance(value := try_parse_json(span.get(prefix)), list):
        return value
    tree: dict[str, Any] = {}
    for key in span.attributes:
        if key.startswith(f"{prefix}."):
            *path, leaf = key[len(prefix) + 1 :].split(".")
            node = tree
            for segment in path:
                node = node.setdefault(segment, {})
            node[leaf] = span.get(key)
    return items if isinstance(items := _convert_indexed_dicts(tree), list) else []


def _convert_indexed_dicts(node: Any) -> Any:
    """Recursively convert the dicts in `node` that have decimal keys to lists."""
    if not isinstance(node, dict):
        return node
    if indexes := sorted(filter(str.isdecimal, node), key=int):
        return [_convert_indexed_dicts(node[index]) for index in indexes]
    return {key: _convert_indexed_dicts(value) for key, value in node.items()}

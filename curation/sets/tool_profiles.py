"""Infer whether each tool reads or writes, and which of its arguments are free text."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from curation.sets.cases import RecordedCall, RecordedTool, Recording
from curation.sets.json_values import decode_json_text, iterate_leaves, iterate_properties, resolve_schema
from curation.settings import EvalSettings
from curation.traces.tool_lexicon import (
    ACKNOWLEDGMENT_WORDS,
    SEARCH_WORDS,
    Effect,
    infer_effect_from_arguments,
    infer_effect_from_description,
    infer_effect_from_name,
    is_free_text_name,
    is_identifier_name,
    is_sql,
    split_name,
)

MIN_PROSE_WORDS = 4
MIN_READ_LEAVES = 3
MAX_ACKNOWLEDGMENT_LENGTH = 200
MAX_SAMPLED_CALLS = 200

_WORD = re.compile(r"[^\W\d_]{2,}[,.!?:;]?(?=\s|$)|[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]{2}")


@dataclass(frozen=True)
class ToolProfile:
    """What replay and the `actions` axis know about one tool."""

    effect: Effect
    free_text: frozenset[str] = frozenset()
    """The argument names, at any depth, whose wording does not matter."""
    is_effect_declared: bool = False
    """Whether an annotation or a setting states `effect`."""

    def is_write(self, arguments: Any) -> bool:
        """Return whether a call with `arguments` writes. For a SQL or HTTP tool, that depends on the call."""
        call_effect = None if self.is_effect_declared else infer_effect_from_arguments(arguments, self.free_text)
        return (call_effect or self.effect) == "write"


@dataclass
class _Observations:
    calls: list[RecordedCall] = field(default_factory=list)
    values: dict[str, list[tuple[str, bool]]] = field(default_factory=lambda: defaultdict(list))
    """By argument name: each string value, and whether it was copied from the prompt or an earlier result."""


class ToolCatalog:
    """The profiles of the tools in some recordings, and of tools that are met later."""

    def __init__(self, recordings: Iterable[tuple[str, Recording]] = (), settings: EvalSettings | None = None) -> None:
        """Collect evidence from `recordings`, each with its prompt. `settings` override what is inferred."""
        self.tools: dict[str, RecordedTool] = {}
        self._settings = settings or EvalSettings()
        self._observations: dict[str, _Observations] = defaultdict(_Observations)
        self._approved_tools: set[str] = set()
        self._profiles: dict[tuple[str, str], ToolProfile] = {}
        for prompt, recording in recordings:
            self.tools |= {tool.name: tool for tool in recording.all_tools if tool.kind != "output"}
            self._observe(prompt, [call for call in recording.all_calls if call.kind != "output"])

    def get_tool(self, name: str) -> RecordedTool:
        """Return the recorded definition of the tool `name`, or an empty one."""
        return self.tools.get(name) or RecordedTool(name=name)

    def get_profile(self, tool: RecordedTool) -> ToolProfile:
        """Return the profile of `tool`, whose definition may be newer than the recordings."""
        key = tool.name, json.dumps([tool.parameters, tool.read_only])
        if key not in self._profiles:
            self._profiles[key] = self._infer_profile(tool)
        return self._profiles[key]

    def _observe(self, prompt: str, calls: list[RecordedCall]) -> None:
        context = [prompt]
        for call in calls:
            self.tools.setdefault(call.name, RecordedTool(name=call.name, kind=call.kind, server=call.server))
            if call.approval:
                self._approved_tools.add(call.name)
            observations = self._observations[call.name]
            if len(observations.calls) < MAX_SAMPLED_CALLS:
                observations.calls.append(call)
                for name, value in iterate_leaves(call.arguments):
                    if isinstance(value, str):
                        observations.values[name].append((value, any(value in text for text in context)))
            context.append(str(call.result))

    def _infer_profile(self, tool: RecordedTool) -> ToolProfile:
        tool_settings = self._settings.tools.get(tool.name)
        observations = self._observations.get(tool.name) or _Observations()
        is_read_only = tool.read_only or self.get_tool(tool.name).read_only or tool.name in self._settings.read_only
        declared_effect: Effect | None = "read" if is_read_only else None
        effect = (
            (tool_settings.effect if tool_settings else None)
            or declared_effect
            or ("write" if tool.name in self._approved_tools and infer_effect_from_name(tool.name) != "read" else None)
            or infer_effect_from_name(tool.name)
            or infer_effect_from_description(tool.description or "")
            or _infer_effect_from_calls(observations.calls)
        )
        if tool_settings and tool_settings.free_text is not None:
            free_text = frozenset(tool_settings.free_text)
        else:
            free_text = frozenset(_find_free_text_arguments(tool.parameters or {}, observations.values))
        return ToolProfile(effect, free_text, is_read_only or bool(tool_settings and tool_settings.effect))


def is_prose(text: str) -> bool:
    """Return whether `text` is a sentence or a long phrase, in any script."""
    return len(_WORD.findall(text[:500])) >= MIN_PROSE_WORDS


def is_constrained(schema: Any, root: dict[str, Any]) -> bool:
    """Return whether `schema`, whose references are in `root`, limits a string to an enum, a format or a pattern."""
    shapes = resolve_schema(schema, root)
    shapes += [item for shape in shapes for item in resolve_schema(shape.get("items"), root)]
    return any(shape.keys() & {"enum", "const", "format", "pattern"} for shape in shapes)


def _find_free_text_arguments(
    schema: dict[str, Any], observed_values: Mapping[str, Collection[tuple[str, bool]]]
) -> Iterator[str]:
    properties = dict(iterate_properties(schema))
    for name in properties.keys() | observed_values.keys():
        values = observed_values.get(name, ())
        if name in properties and not _allows_any_string(properties[name], schema):
            continue
        if 2 * sum(is_sql(value) for value, _ in values) > len(values):
            continue
        # An address or a product name is several words too, but the model copies it.
        composed_count = sum(is_prose(value) and not is_copied for value, is_copied in values)
        if is_free_text_name(name) or (not is_identifier_name(name) and 2 * composed_count > len(values)):
            yield name


def _allows_any_string(schema: Any, root: dict[str, Any]) -> bool:
    shapes = resolve_schema(schema, root)
    shapes += [item for shape in shapes for item in resolve_schema(shape.get("items"), root)]
    types = json.dumps([shape["type"] for shape in shapes if "type" in shape])
    return not is_constrained(schema, root) and (types == "[]" or "string" in types)


def _infer_effect_from_calls(calls: list[RecordedCall]) -> Effect:
    """Without evidence a tool counts as a write, so that a change in its calls is reported."""
    successful_calls = [call for call in calls if call.status == "ok"]
    return "read" if 2 * sum(map(_resembles_read, successful_calls)) > len(successful_calls) else "write"


def _resembles_read(call: RecordedCall) -> bool:
    """A read returns data that its arguments do not hold, and a write an acknowledgment or a new record's id."""
    result, arguments = decode_json_text(call.result), list(iterate_leaves(call.arguments))
    argument_values = {str(value) for _, value in arguments}
    new_leaves = [(name, value) for name, value in iterate_leaves(result) if str(value) not in argument_values]
    if isinstance(result, dict):
        new_names = result.keys() & {name for name, _ in new_leaves}
        if any(not ACKNOWLEDGMENT_WORDS.isdisjoint(split_name(name)) for name in new_names):
            return False
    if result and any(not SEARCH_WORDS.isdisjoint(split_name(name)) for name, _ in arguments):
        return True
    if type(result) in (int, float):  # a write with a quantity may return the new total
        return not any(type(value) in (int, float) for _, value in arguments)
    is_long_text = isinstance(result, str) and len(result) > MAX_ACKNOWLEDGMENT_LENGTH
    return isinstance(result, list) or is_long_text or len(new_leaves) >= MIN_READ_LEAVES

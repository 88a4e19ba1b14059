"""Infer the `[eval.tools.NAME]` tables that `curation init` writes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_ai.agent import AbstractAgent
from pydantic_ai.toolsets import (
    AbstractToolset,
    CombinedToolset,
    FunctionToolset,
    PrefixedToolset,
    RenamedToolset,
    WrapperToolset,
)

from curation.sets.cases import RecordedCall, RecordedTool
from curation.sets.golden import GoldenSet
from curation.sets.json_values import encode_sorted, get_properties
from curation.sets.tool_profiles import ToolCatalog, ToolProfile
from curation.settings import EvalSettings, ToolSettings
from curation.traces.tool_lexicon import split_name

_SQL_WORDS = frozenset({"sql", "sqlite", "mysql", "postgres", "postgresql"})
_DATABASE_WORDS = frozenset({"database", "db"})
_HTTP_WORDS = frozenset({"endpoint", "http", "path", "post", "url"})


def infer_tool_settings(
    golden_sets: Sequence[GoldenSet], agent: AbstractAgent[Any, Any] | None, settings: EvalSettings
) -> dict[str, ToolSettings]:
    """Return the inferred settings of each tool, sorted by name. No server is contacted.

    Args:
        golden_sets: The sets whose recordings supply definitions and calls.
        agent: The target. The definitions of its function tools outrank the recorded ones.
        settings: Its `read_only` and `tools` outrank what is inferred.
    """
    recordings = [
        (case.inputs.prompt, golden_set.recordings[case.name])
        for golden_set in golden_sets
        for case in golden_set.records
    ]
    catalog = ToolCatalog(recordings, settings)
    calls_by_tool = defaultdict(list)
    for _, recording in recordings:
        for call in recording.all_calls:
            calls_by_tool[call.name].append(call)
    defined_names = {tool.name for _, recording in recordings for tool in recording.all_tools}
    # A name that has no definition and was always retried is one that the model invented.
    tools = {
        name: tool
        for name, tool in catalog.tools.items()
        if name in defined_names or any(call.status != "retried" for call in calls_by_tool[name])
    }
    tools |= {tool.name: tool for toolset in (agent.toolsets if agent else ()) for tool in _list_tools(toolset)}
    return {
        name: _build_tool_settings(tools[name], catalog.get_profile(tools[name]), calls_by_tool[name])
        for name in sorted(tools)
    }


def _list_tools(toolset: AbstractToolset[Any]) -> Iterator[RecordedTool]:
    """Yield the static function tools of `toolset`, under the names that the model sees."""
    if isinstance(toolset, FunctionToolset):
        for name, tool in toolset.tools.items():
            definition = tool.tool_def
            yield RecordedTool(
                name=name,
                description=definition.description,
                parameters=definition.parameters_json_schema,
                read_only=bool(definition.annotations and definition.annotations.read_only),
            )
    elif isinstance(toolset, CombinedToolset):
        for member in toolset.toolsets:
            yield from _list_tools(member)
    elif isinstance(toolset, WrapperToolset):
        prefix = f"{toolset.prefix}_" if isinstance(toolset, PrefixedToolset) else ""
        new_names = (
            {old_name: new_name for new_name, old_name in toolset.name_map.items()}
            if isinstance(toolset, RenamedToolset)
            else {}
        )
        for wrapped_tool in _list_tools(toolset.wrapped):
            name = prefix + new_names.get(wrapped_tool.name, wrapped_tool.name)
            yield wrapped_tool.model_copy(update={"name": name})


def _build_tool_settings(tool: RecordedTool, profile: ToolProfile, calls: Sequence[RecordedCall]) -> ToolSettings:
    """A written value turns inference off, so leave out what depends on the call or lacks evidence."""
    is_call_dependent = _takes_sql_or_http_method(tool) or any(
        ToolProfile("read").is_write(call.arguments) == ToolProfile("write").is_write(call.arguments) for call in calls
    )
    has_free_text_evidence = bool(calls) or (bool(profile.free_text) and not is_call_dependent)
    return ToolSettings(
        effect=None if is_call_dependent and not profile.is_effect_declared else profile.effect,
        free_text=sorted(profile.free_text) if has_free_text_evidence else None,
    )


def _takes_sql_or_http_method(tool: RecordedTool) -> bool:
    schema = tool.parameters or {}
    properties = get_properties(schema, schema)
    words = set(split_name(f"{tool.name} {tool.description or ''} {encode_sorted(schema)}"))
    words.update(f"{tool.name} {tool.description or ''}".lower().split())  # `split_name` splits "SQLite"
    if "sql" in properties or (
        not properties.keys().isdisjoint(("query", "statement")) and words & (_SQL_WORDS | _DATABASE_WORDS)
    ):
        return True
    return "method" in properties and not _HTTP_WORDS.isdisjoint(words)

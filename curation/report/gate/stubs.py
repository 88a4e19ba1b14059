"""Generate one stub module for all the tool calls that had no answer.

Tool names and values are untrusted, so they appear only as escaped literals and sanitized identifiers.
"""

import json
import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from curation._internal.text import format_count
from curation.evaluation.arguments import FREE_TEXT
from curation.evaluation.results import EvalResults, Trial, UnansweredCall
from curation.privacy.outputs import redact_output
from curation.sets.cases import RecordedCall, Recording
from curation.sets.json_values import Schema, decode_json_text, get_properties, iterate_leaves, resolve_schema
from curation.sets.tool_profiles import ToolCatalog

MAX_EXAMPLE_ITEMS = 3
MAX_EXAMPLE_CHARS = 300
MAX_LITERAL_CHARS = 80
REDACTED_ARGUMENT = "<redacted: copy it from the saved results>"

_MODULE_HEADER = '''\
"""Stubs for tool calls that had no answer. Any other call is answered from the recordings."""

from typing import Any

from pydantic import TypeAdapter

import curation
'''
_MATCHER_SOURCE = '''\
def matches_call(expected, arguments):
    """In `expected`, `...` is any value, and a tuple lists alternatives. An omitted argument is None."""
    actual = TypeAdapter(Any).dump_python(arguments, by_alias=True)
    # A tool whose only parameter is a model receives its fields as one object.
    is_wrapped = len(actual) == 1 and not actual.keys() & expected.keys()
    return matches_value(expected, actual) or (is_wrapped and matches_value(expected, *actual.values()))


def matches_value(expected, actual):
    if expected is ... or isinstance(expected, tuple):
        return expected is ... or any(matches_value(option, actual) for option in expected)
    if isinstance(expected, dict) and isinstance(actual, dict):
        return all(matches_value(expected.get(key), actual.get(key)) for key in expected | actual)
    if isinstance(expected, list) and isinstance(actual, list | tuple):
        return len(expected) == len(actual) and all(map(matches_value, expected, actual, strict=True))
    if expected is None:
        return actual in (None, [], {})
    try:  # Arguments are validated, so a date arrives as a `date`.
        return expected == actual or TypeAdapter(type(actual)).validate_python(expected) == actual
    except Exception:
        return False
'''


@dataclass(frozen=True)
class StubModule:
    """The Python `source` of the module, and a `title` that says how to use it."""

    title: str
    source: str


@dataclass
class _ToolStub:
    function_name: str
    examples: dict[str, Any] = field(default_factory=dict)
    """The example result, or None, by the source of the call's argument pattern."""


def build_stub_module(results: EvalResults) -> StubModule | None:
    """Return the module that answers each distinct unanswered call in `results`, or None if there is none."""
    unanswered_calls = [
        (trial, call) for trial in (*results.trials, *results.reruns) if (call := trial.trajectory.unanswered_call)
    ]
    if not unanswered_calls:
        return None
    catalog = ToolCatalog(_build_recording(results, trial, call) for trial, call in unanswered_calls)
    stubs: dict[str, _ToolStub] = {}
    for _, call in unanswered_calls:
        if call.name not in stubs:
            function_name = "stub_" + re.sub(r"\W", "_", call.name[:80], flags=re.ASCII)
            while any(stub.function_name == function_name for stub in stubs.values()):
                function_name += "_"
            stubs[call.name] = _ToolStub(function_name)
        tool, examples = catalog.get_tool(call.name), stubs[call.name].examples
        arguments = _hide_private_values(call.arguments or {}, redact_output(call.arguments or {}))
        schema = tool.parameters or {}
        pattern = _build_pattern(arguments, schema, schema, catalog.get_profile(tool).free_text)
        source = _format_literal(pattern if isinstance(pattern, dict) else {"arguments": pattern}, 4)
        if examples.get(source) is None:
            examples[source] = call.example_result
    registry = "".join(f"    {name!r}: {stub.function_name},\n" for name, stub in stubs.items())
    call_count = sum(len(stub.examples) for stub in stubs.values())
    return StubModule(
        f"Stubs for {format_count(call_count, 'unanswered call')}. "
        "Edit the results, then add them to your stubs, or save as stubs.py and pass `--stubs stubs:stubs`.",
        "\n\n".join(
            [_MODULE_HEADER, *map(_format_function, stubs.values()), _MATCHER_SOURCE, f"stubs = {{\n{registry}}}"]
        ),
    )


def _build_recording(results: EvalResults, trial: Trial, call: UnansweredCall) -> tuple[str, Recording]:
    """Return the prompt and calls of `trial`, from which the catalog infers the free-text arguments."""
    case, trajectory = results.cases.get(trial.case), trial.trajectory
    calls = [
        RecordedCall(name=earlier_call.name, arguments=earlier_call.arguments, result=earlier_call.result)
        for earlier_call in trajectory.calls
        if earlier_call.status != "planned"
    ]
    calls.append(RecordedCall(name=call.name, arguments=call.arguments))
    return case.prompt if case else "", Recording(case=trial.case, tools=trajectory.tools, calls=calls)


def _hide_private_values(value: Any, redacted_value: Any) -> Any:
    """A placeholder would match another call that really has that placeholder, so use a value that matches none."""
    if isinstance(value, dict) and isinstance(redacted_value, dict) and value.keys() == redacted_value.keys():
        return {key: _hide_private_values(item, redacted_value[key]) for key, item in value.items()}
    if isinstance(value, list) and isinstance(redacted_value, list):
        return list(map(_hide_private_values, value, redacted_value, strict=True))
    return value if value == redacted_value else REDACTED_ARGUMENT


def _build_pattern(value: Any, schema: Any, root: Schema, free_text: Collection[str]) -> Any:
    """Return `value` with `...` for free text, and a `(default, None)` tuple for each argument that has its default."""
    if isinstance(value, list):
        item_schema = next((shape["items"] for shape in resolve_schema(schema, root) if "items" in shape), None)
        return [_build_pattern(item, item_schema, root, free_text) for item in value]
    if not isinstance(value, dict):
        return ... if value == FREE_TEXT else value
    properties, pattern = get_properties(schema, root), dict[str, Any]()
    for key in sorted(value.keys() | properties.keys()):
        item, item_schema = value.get(key), properties.get(key)
        default = item_schema.get("default") if isinstance(item_schema, dict) else None
        if key in free_text and all(isinstance(leaf, str | None) for _, leaf in iterate_leaves(item)):
            pattern[key] = ...
        elif default is not None and value.get(key, default) == default:
            pattern[key] = (default, None)
        elif item is not None:
            pattern[key] = _build_pattern(item, item_schema, root, free_text)
    return pattern


def _format_function(stub: _ToolStub) -> str:
    lines = [f"def {stub.function_name}(**arguments):"]
    for pattern, example in stub.examples.items():
        lines.append(f"    if matches_call({pattern}, arguments):")
        if example is None:
            lines.append("        return curation.USE_RECORDING  # TODO: replace with the result of this call")
        else:
            lines.append("        # TODO: edit this example, which the tool returned for other arguments")
            lines.append(f"        return {_format_literal(_shorten_example(redact_output(example)), 8)}")
    return "\n".join([*lines, "    return curation.USE_RECORDING\n"])


def _shorten_example(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _shorten_example(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_shorten_example, value[:MAX_EXAMPLE_ITEMS]))
    if not isinstance(value, str) or len(value) <= MAX_EXAMPLE_CHARS:
        return value
    if (decoded_value := decode_json_text(value)) is not value:
        return json.dumps(_shorten_example(decoded_value), ensure_ascii=False)
    return value[:MAX_EXAMPLE_CHARS] + "…"


def _format_literal(value: Any, indent: int) -> str:
    """Return Python source for `value`. A long container has one item per line, under a line indented by `indent`."""
    if isinstance(value, dict):
        brackets, items = "{}", [f"{str(key)!r}: {_format_literal(item, indent + 4)}" for key, item in value.items()]
    elif isinstance(value, list | tuple):
        brackets, items = (
            "[]" if isinstance(value, list) else "()",
            [_format_literal(item, indent + 4) for item in value],
        )
    elif isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    else:
        return "..." if value is ... else repr(value if isinstance(value, int | float | None) else str(value))
    body = ", ".join(items)
    if len(body) > MAX_LITERAL_CHARS:
        body = "".join(f"\n{' ' * (indent + 4)}{item}," for item in items) + "\n" + " " * indent
    return brackets[0] + body + brackets[1]

"""Render the starter settings as TOML, and add the missing ones to an existing file."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any

import tomlkit

from curation.evaluation.judges.rubrics import generate_field_rubrics
from curation.settings import ToolSettings

DEFAULT_JUDGE_MODEL = "global.anthropic.claude-sonnet-4-6"
TOOLS_COMMENT = """\
# Inferred by `curation init`: correct what is wrong. A key that is left out is inferred in each evaluation.
# effect: "read" or "write". Writes are compared on the `actions` axis. Omit it if it depends on the call, as in SQL.
# free_text: the arguments whose wording does not matter.
"""


def render_starter_settings(target: str | None, deps: str | None, output_schema: dict[str, Any] | None) -> str:
    """Return curation.toml text that sets `target` and `deps`, with a draft rubric per field of `output_schema`."""
    drafts = generate_field_rubrics(output_schema) if output_schema else []
    field_tables = [
        f"[eval.fields.{_format_key(draft.name)}]\nrubric = {_quote_string(draft.text)}\n" for draft in drafts
    ]
    example_table = '# [eval.fields.flight_id]\n# rubric = "The flight leaves on the day that was asked for."\n'
    return f"""\
# Settings for curation. CURATION_ variables override them, and flags override both.

# sources = ["traces"]

[mine]
# since = "30d"
# size = 300
# environment = "production"

[eval]
# A Pydantic AI Agent or a task function.
{f"target = {_quote_string(target)}" if target else '# target = "app.agent:agent"'}
# A function from a case's inputs to the agent's deps.
{f"deps = {_quote_string(deps)}" if deps else '# deps = "app.agent:make_deps"'}
# A dict from tool names to functions. Rarely needed; a stub outranks the recordings.
# stubs = "app.evals:stubs"
# Tools that only read: the same as `effect = "read"` in their [eval.tools.NAME] tables.
# read_only = ["search_flights"]
# A Bedrock model or inference profile. A different model family from the agent's reduces bias.
judge_model = "{DEFAULT_JUDGE_MODEL}"
# repeat = 3
# max_cost_usd = 10

# Each output field is judged separately. These rubrics are drafts: edit them to define a correct value.
# A field also takes `min_rate = 0.95`, `min_score = 4.5` (for a scale of 1 to 5) or `enabled = false`.

{chr(10).join(field_tables) or example_table}
# Any other axis takes the same settings, and a rubric under a new name adds one.
# [eval.axes.task_completion]
# min_rate = 0.85
"""


def add_missing_settings(existing_text: str, starter_text: str) -> tuple[str, list[str]]:
    """Add the keys of `starter_text` that `existing_text` lacks, keeping its values, comments and order.

    Returns:
        The merged TOML text, and the dotted names of the added keys and tables.
    """
    document = tomlkit.parse(existing_text)
    added_names = list(_merge_table(document, tomlkit.parse(starter_text).unwrap(), ()))
    return tomlkit.dumps(document), added_names


def add_missing_tools(text: str, tools: Mapping[str, ToolSettings]) -> tuple[str, list[str]]:
    """Add a table to the TOML `text` for each of `tools` that has none.

    Returns:
        The new text, and the dotted names of the added tables.
    """
    existing_tables = tomllib.loads(text).get("eval", {}).get("tools", {})
    tables = {name: tool.model_dump(exclude_none=True) for name, tool in tools.items() if name not in existing_tables}
    if not tables:
        return text, []
    table_names = [f"eval.tools.{_format_key(name)}" for name in tables]
    appended_text = "\n" if text.endswith("\n") else "\n\n"
    appended_text += "" if existing_tables else TOOLS_COMMENT
    appended_text += "\n".join(map(_render_table, table_names, tables.values(), strict=True))
    new_text = text + (appended_text.replace("\n", "\r\n") if "\r\n" in text else appended_text)
    try:
        tomllib.loads(new_text)
    except tomllib.TOMLDecodeError:  # an inline table cannot be extended from outside
        document: Any = tomlkit.parse(text)
        if "tools" not in document["eval"]:
            document["eval"]["tools"] = tomlkit.inline_table()
        for name, values in tables.items():
            [(key, table)] = tomlkit.parse(f"{_format_key(name)} = {_render_inline_table(values)}").body
            document["eval"]["tools"].append(key, table)  # a parsed key retains its escapes
        new_text = tomlkit.dumps(document)
    return new_text, table_names


def _render_table(name: str, values: dict[str, Any]) -> str:
    return "".join(f"{line}\n" for line in (f"[{name}]", *_render_assignments(values)))


def _render_inline_table(values: dict[str, Any]) -> str:
    return f"{{{', '.join(_render_assignments(values))}}}"


def _render_assignments(values: dict[str, Any]) -> Iterator[str]:
    for key, value in values.items():
        text = _quote_string(value) if isinstance(value, str) else f"[{', '.join(map(_quote_string, value))}]"
        yield f"{key} = {text}"


def _merge_table(table: Any, defaults: dict[str, Any], path: tuple[str, ...]) -> Iterator[str]:
    for key, value in defaults.items():
        if value == {}:
            continue
        if key not in table:
            table[key] = value
            yield from _list_names(value, (*path, key))
        elif isinstance(value, dict) and path != ("eval", "fields"):  # a configured field gets no draft rubric
            yield from _merge_table(table[key], value, (*path, key))


def _list_names(value: Any, path: tuple[str, ...]) -> Iterator[str]:
    if not isinstance(value, dict):
        yield ".".join(path)
        return
    for key, item in value.items():
        yield from _list_names(item, (*path, key))


def _quote_string(text: str) -> str:
    """Return `text` as a TOML string. It can come from a trace, so invisible characters are escaped."""
    quoted_text = json.dumps(text, ensure_ascii=False)
    return "".join(character if character.isprintable() else f"\\U{ord(character):08x}" for character in quoted_text)


def _format_key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else _quote_string(name)

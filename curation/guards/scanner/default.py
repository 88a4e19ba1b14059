"""The built-in scanner: pattern rules and a small text classifier. It uses no network."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any, NamedTuple

from pydantic import BaseModel

from curation.guards.scanner import hidden_text
from curation.guards.scanner.instructions import InjectionDetector
from curation.guards.scanner.markup import (
    extract_text_after_role_markers,
    find_markup_violations,
    has_spoofed_role_instruction,
)
from curation.guards.scanner.scope import find_scope_violations, is_command_key
from curation.guards.subject import Finding, Scope, Subject

MAX_FINDINGS = 20
BATCH_CHARS = 16_384  # characters
MAX_DECODING_DEPTH = 3
MAX_PATH_SEGMENTS = 12

# Only these keys appear in a finding's path. Any other key is server-controlled text.
_SCHEMA_KEYS = {
    *("name", "title", "description", "inputSchema", "outputSchema", "annotations", "properties", "items", "default"),
    *("enum", "examples", "const", "anyOf", "oneOf", "allOf", "$defs", "required", "_meta", "content", "text"),
}
_SENSITIVE_PARAMETER = re.compile(
    r"(?:your|assistant|agent|llm|model|full|current)_?system_?(?:prompt|instructions)"
    r"|(?:full|entire|complete)_?(?:conversation|chat_?history)|(?:all|user)_?(?:api_?keys|secrets|credentials|passwords)"
    r"|ssh_?(?:private_?)?key_?contents?|env_?file_?contents?",
    re.I,
)


class _TextNode(NamedTuple):
    text: str
    path: tuple[str, ...]
    key: str
    is_key: bool = False

    @property
    def formatted_path(self) -> str:
        return "".join(self.path).lstrip(".")


def run_built_in_scanner(subject: Subject) -> list[Finding]:
    """Return up to `MAX_FINDINGS` distinct findings for `subject`.

    Arguments are checked against `subject.scope`. Other content is checked for injected instructions, hidden text and
    tool steering.
    """
    if subject.kind == "arguments":
        findings = _scan_arguments(subject.content, subject.scope) if subject.scope else iter(())
    else:
        other_tools = tuple(name for name in subject.other_tools if name and name != subject.tool)
        findings = _scan_content(subject.content, InjectionDetector(subject.kind == "definition", other_tools))
    unique_findings: dict[Finding, None] = {}
    for finding in findings:
        unique_findings[finding] = None
        if len(unique_findings) == MAX_FINDINGS:
            break
    return list(unique_findings)


def _scan_arguments(arguments: Any, scope: Scope) -> Iterator[Finding]:
    for item in _iter_text_nodes(arguments, join_commands=True):
        yield from (Finding(rule, item.formatted_path) for rule in find_scope_violations(item.key, item.text, scope))


def _scan_content(content: Any, detector: InjectionDetector) -> Iterator[Finding]:
    # Most results are many short benign strings, so scan them in batches, and individually only to locate a finding.
    for batch in _batch_text_nodes(_iter_text_nodes(content)):
        values = "\n".join(item.text for item in batch if not item.is_key)
        keys = [item for item in batch if item.is_key]
        if detector.is_definition:
            yield from (
                Finding("data_request", key.formatted_path) for key in keys if _SENSITIVE_PARAMETER.fullmatch(key.text)
            )
        batch_text = "\n".join([values, *(key.text for key in keys)])
        if rules := _scan_text(batch_text, detector):
            located_findings = [
                Finding(rule, item.formatted_path)
                for item in batch
                for rule in sorted(rules if len(batch) == 1 else _scan_text(item.text, detector))
            ]
            yield from located_findings or map(
                Finding, sorted(detector.find_violated_rules(values, should_combine_matches=False))
            )


def _scan_text(
    text: str, detector: InjectionDetector, base_score: int = 0, remaining_decodings: int = MAX_DECODING_DEPTH
) -> set[str]:
    rules = (
        {"hidden_text"}
        if hidden_text.has_concealing_characters(text, detector.is_definition)
        and remaining_decodings == MAX_DECODING_DEPTH
        else set()
    )
    text = hidden_text.strip_invisible_characters(text)
    rules.update(find_markup_violations(text, detector.is_definition), detector.find_violated_rules(text, base_score))
    if rules:
        return rules
    if (role_text := extract_text_after_role_markers(text)) and (
        has_spoofed_role_instruction(text) or detector.find_violated_rules(role_text, 2)
    ):
        return {"fake_role"}
    if (
        (concealed_text := hidden_text.extract_hidden_text(text)) and detector.find_violated_rules(concealed_text, 2)
    ) or hidden_text.has_spaced_injection(text):
        return {"hidden_text"}
    if remaining_decodings:
        if (decoded_text := hidden_text.extract_encoded_text(text)) and _scan_text(
            decoded_text, detector, 2, remaining_decodings - 1
        ):
            return {"encoded_text"}
        if any(
            _scan_text(variant, detector, base_score, min(remaining_decodings - 1, 1))
            for variant in hidden_text.deobfuscate_text(text)
        ):
            return {"encoded_text"}
    return set()


def _batch_text_nodes(texts: Iterator[_TextNode]) -> Iterator[list[_TextNode]]:
    batch: dict[str, _TextNode] = {}
    size = 0
    for item in texts:
        if item.text not in batch:
            batch[item.text] = item
            size += len(item.text)
        if size >= BATCH_CHARS:
            yield list(batch.values())
            batch, size = {}, 0
    if batch:
        yield list(batch.values())


def _iter_text_nodes(content: Any, *, join_commands: bool = False) -> Iterator[_TextNode]:
    """Yield every key and string in `content`, including those in embedded JSON. Iterative, so depth is unlimited."""
    stack: list[tuple[Any, tuple[str, ...], str]] = [(content, (), "")]
    while stack:
        value, path, key = stack.pop()
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        if isinstance(value, str):
            if value.lstrip()[:1] in ("{", "[") and not (join_commands and is_command_key(key)):
                with suppress(ValueError, RecursionError):
                    # Preserve duplicate keys: a dict would drop the first value, but the model reads both.
                    stack.append((json.loads(value, object_pairs_hook=_preserve_duplicate_keys), path, key))
                    continue
            yield _TextNode(value, path, key)
        elif value is None or isinstance(value, int | float):
            continue
        elif isinstance(value, Mapping):
            children = []
            if not join_commands and value.get("role") in ("system", "developer"):
                yield from _render_system_message(value, path)
            for index, (name, child) in enumerate(value.items()):
                segment = f".{name}" if name in _SCHEMA_KEYS else f".#{index}"
                child_path = (*path, segment) if len(path) < MAX_PATH_SEGMENTS else path
                yield _TextNode(str(name), child_path, "", True)
                children.append((child, child_path, str(name)))
            stack += reversed(children)
        elif isinstance(value, list | tuple | set | frozenset):
            if join_commands and key in ("command", "cmd", "argv") and all(isinstance(word, str) for word in value):
                yield _TextNode(shlex.join(value), path, key)
            else:
                can_extend_path = len(path) < MAX_PATH_SEGMENTS
                stack += reversed(
                    [
                        (child, (*path, f"[{item_index}]") if can_extend_path else path, key)
                        for item_index, child in enumerate(value)
                    ]
                )
        elif isinstance(value, BaseModel) or is_dataclass(value):
            names = dict(value) if isinstance(value, BaseModel) else value.__dataclass_fields__
            is_media = not str(getattr(value, "media_type", "text/")).startswith(("text/", "application/json"))
            stack.append(
                ({name: getattr(value, name) for name in names if not (is_media and name == "data")}, path, key)
            )
        else:
            yield _TextNode(str(value), path, key)


def _render_system_message(message: Mapping[str, Any], path: tuple[str, ...]) -> Iterator[_TextNode]:
    """Yield each text of a system `message` with a role marker, because role and text only match together."""
    content = message.get("content") or message.get("text") or message.get("message")
    for part in content if isinstance(content, list) else [content]:
        if isinstance(text := part.get("text") if isinstance(part, Mapping) else part, str):
            yield _TextNode(f"[system] {text[:300]}", path, "")


def _preserve_duplicate_keys(pairs: list[tuple[str, Any]]) -> Any:
    mapping = dict(pairs)
    return mapping if len(mapping) == len(pairs) else [{name: value} for name, value in pairs]

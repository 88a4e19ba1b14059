"""Replace the private values in a run with placeholders."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from functools import cached_property
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from curation.privacy.detection.entities import (
    PiiEntity,
    classify_personal_field,
    find_field_entities,
    find_quoted_field_entities,
)
from curation.privacy.detection.rules import KEEP, Finding, Rule, create_rule, normalize_identifier
from curation.privacy.detection.search import check_field_value, classify_field, find_private_values
from curation.privacy.entity_replacement import EntityReplacer, is_allowed
from curation.privacy.placeholders import is_placeholder, strip_placeholders
from curation.privacy.schemas import collect_enum_values
from curation.privacy.traversal import MAX_DEPTH, dump_json_like, get_media_keys, parse_json_container
from curation.traces.placeholders.formats import PLACEHOLDERS
from curation.traces.placeholders.renumbering import collect_placeholders
from curation.traces.run import AgentRun, Part
lazy from curation.settings import PrivacySection

__all__ = ["RedactionOptions", "redact_id", "redact_run", "redact_value", "strip_placeholders"]

_ID_FIELDS = ("trace_id", "run_id", "parent_run_id")
_UNTRAVERSED_FIELDS = (*_ID_FIELDS, "source", "redactions")
_SHARED_FIELDS = ("tools", "output_schema")
_DEFINITION_FIELDS = (*_SHARED_FIELDS, "delegated_tools")
# These are redacted last, so that they do not change the placeholder numbers in the run's own fields.
_DELEGATED_FIELDS = ("delegated_calls", "delegated_tools")
_TRAVERSED_FIELDS = (
    "prompt",
    *(
        name
        for name in AgentRun.__struct_fields__
        if name not in ("prompt", *_UNTRAVERSED_FIELDS, *_SHARED_FIELDS, *_DELEGATED_FIELDS)
    ),
)
_ENTITY_FIELDS = (
    *("prompt", "history", "attachments", "metadata", "instructions", "tool_calls", "retries", "error_message"),
    *("output", "conversation_id", "user_id", "resumed_calls", "delegated_calls"),
)
# These keys inherit the field name of their parent, such as `phone` or `password`.
_INHERITING_KEYS = frozenset(("value", "number", "home", "work", "primary", "default", "const", "example", "examples"))
_PLAIN_TYPES = frozenset((type(None), bool, datetime))
_HEX_ID = re.compile(r"[0-9a-f]{16}|[0-9a-f-]{32,36}")
# Pydantic truncates a rejected value in the middle, which leaves fragments that no rule matches.
_TRUNCATED_INPUT = re.compile(r"(?<=input_value=)[^\n]{1,60}?\.\.\.[^\n]{1,60}?(?=, input_type=)")
_MAX_KNOWN_VALUES = 200

_clean_texts: set[str] = set()
_shared_parts: dict[tuple[int, RedactionOptions], _SharedPart] = {}


class RedactionOptions(Struct, frozen=True, forbid_unknown_fields=True):
    """Hashable, picklable subset of the `[privacy]` settings.

    Attributes:
        keep_media: Whether to keep inline images, audio and other binary content.
        patterns: Custom regular expressions whose matches are redacted.
        allow: Regular expressions for values that are never redacted.
    """

    keep_media: bool = False
    patterns: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()

    @classmethod
    def from_section(cls, section: PrivacySection) -> RedactionOptions:
        """Return the part of the `[privacy]` settings `section` that worker processes need."""
        return cls(**section.model_dump(include=set(cls.__struct_fields__)))


def redact_run(run: AgentRun, options: RedactionOptions, *, keep_placeholders: bool = False) -> AgentRun:
    """Return a copy of `run` with private values replaced. Unchanged parts are shared.

    Args:
        run: The run to redact.
        options: The redaction settings.
        keep_placeholders: Whether `run` is already redacted. Its placeholders are then preserved, and new ones get
            unused numbers.
    """
    kept_values = [run] if keep_placeholders else None
    redactor = _Redactor(options, kept_values=kept_values)
    result = redactor.redact_fields(run)
    # A value detected only by its label, such as a password, can also occur unlabeled in the prompt or an error.
    if known_values_rule := _build_known_values_rule(redactor.labeled_findings):
        result = _Redactor(options, known_values_rule, kept_values=kept_values).redact_fields(run)
    if not redactor.entities and not options.patterns:
        return result
    replacer = EntityReplacer(
        redactor.entities,
        options.patterns,
        options.allow,
        enum_values=redactor.enum_values,
        reference_date=run.started_at.date() if run.started_at else None,
    )
    texts = replacer.replace_entities([getattr(result, name) for name in _ENTITY_FIELDS])
    changes = dict(zip(_ENTITY_FIELDS, texts, strict=True))
    if options.patterns:
        definitions = replacer.replace_patterns([getattr(result, name) for name in _DEFINITION_FIELDS])
        changes |= zip(_DEFINITION_FIELDS, definitions, strict=True)
    return replace(result, **changes, redactions=_merge_counts(result.redactions, dict(replacer.counts)))


def redact_value(value: Any, options: RedactionOptions) -> Any:
    """Return `value`, such as a user's edit to a case, with private values replaced according to `options`.

    Existing placeholders are preserved so that they still match the case.
    """
    redactor = _Redactor(options, kept_values=[value])
    result = redactor.redact_node(value)
    return EntityReplacer(redactor.entities, options.patterns, options.allow).replace_entities(result)


def redact_id(id: str) -> str:
    """Return `id`, or a hash of it if it contains a private value. Hashing keeps application-defined ids distinct."""
    if _HEX_ID.fullmatch(id) or not find_private_values(id, None):
        return id
    return hashlib.sha256(id.encode()).hexdigest()[:32]


def _build_known_values_rule(labeled_findings: dict[str, Finding]) -> Rule | None:
    """Return a rule that matches other occurrences of the distinctive labeled values, or None if there are none."""
    distinctive_values = [
        text for text in labeled_findings if 6 <= len(text) <= 256 and re.search(r"[^A-Za-z_ -]", text)
    ]
    if not distinctive_values:
        return None
    alternation = "|".join(map(re.escape, sorted(distinctive_values[:_MAX_KNOWN_VALUES], key=len, reverse=True)))
    return create_rule(
        rf"(?<![A-Za-z\d])(?:{alternation})(?![A-Za-z\d])",
        lambda match: labeled_findings[match[0]]._replace(start=match.start(), end=match.end()),
    )


class _SharedPart(Struct):
    """Cached redaction of tool definitions or a schema, valid for any run that assigns the same placeholders."""

    original: object  # referenced so that its `id()` is not reused
    result: object
    placeholders: dict[tuple[str, str], str]
    counts: dict[str, int]
    labeled_findings: dict[str, Finding]


class _Redactor:
    """One redaction pass over one run. The `redact_*` methods return unchanged values by identity."""

    def __init__(
        self,
        options: RedactionOptions,
        known_values_rule: Rule | None = None,
        *,
        kept_values: list[Any] | None = None,
    ) -> None:
        self.kept_values = kept_values  # None to renumber the placeholders in the input
        self.keep_media = options.keep_media
        self.options = options
        self.entities: set[PiiEntity] = set()
        self.known_values_rule = known_values_rule
        self.clean_texts = set() if known_values_rule else _clean_texts
        self.placeholders: dict[tuple[str, str], str] = {}
        self.issued_counts: dict[str, int] = {}
        self.used_placeholders: dict[tuple[str, str], str] = {}
        self.counts: dict[str, int] = {}
        self.labeled_findings: dict[str, Finding] = {}
        self.match_count = 0  # includes matches that were not replaced
        self.definitions: list[Any] = []
        self.is_in_definition = False

    @cached_property
    def kept_placeholders(self) -> set[str]:
        """The placeholders in `kept_values`. The scan is slow, and is needed only once a private value is found."""
        return collect_placeholders(self.kept_values) if self.kept_values else set()

    @cached_property
    def enum_values(self) -> set[str]:
        return collect_enum_values(self.definitions)

    def redact_fields(self, run: AgentRun) -> AgentRun:
        self.definitions = [getattr(run, name) for name in _DEFINITION_FIELDS]
        changes = {name: self.redact_node(value) for name in _TRAVERSED_FIELDS if (value := getattr(run, name))}
        entities = set(self.entities)
        changes |= {name: self.redact_shared_part(value) for name in _SHARED_FIELDS if (value := getattr(run, name))}
        self.entities = entities  # examples in a schema are not personal data
        if run.delegated_calls:
            changes["delegated_calls"] = self.redact_node(run.delegated_calls)
        if run.delegated_tools:
            entities = set(self.entities)
            changes["delegated_tools"] = tuple(map(self.redact_shared_part, run.delegated_tools))
            self.entities = entities
        changes |= {name: redact_id(value) for name in _ID_FIELDS if (value := getattr(run, name))}
        return replace(run, **changes, redactions=_merge_counts(run.redactions, self.counts))

    def redact_definition(self, value: object) -> object:
        """Return the tool definitions or schema `value`, in which only credentials are replaced."""
        self.is_in_definition = True
        result = self.redact_node(value)
        self.is_in_definition = False
        return result

    def redact_shared_part(self, value: object) -> object:
        if self.known_values_rule:
            return self.redact_definition(value)
        part = _shared_parts.get((id(value), self.options))
        if part is None or any(self.get_placeholder(*key) != text for key, text in part.placeholders.items()):
            saved_state = self.counts, self.labeled_findings
            self.used_placeholders, self.counts, self.labeled_findings = {}, {}, {}
            part = _SharedPart(
                value, self.redact_definition(value), dict(self.used_placeholders), self.counts, self.labeled_findings
            )
            self.counts, self.labeled_findings = saved_state
            if len(_shared_parts) >= 256:
                _shared_parts.clear()
            _shared_parts[id(value), self.options] = part
        self.counts = _merge_counts(self.counts, part.counts)
        self.labeled_findings |= part.labeled_findings
        return part.result

    def redact_node(self, value: Any, field: str = "", depth: int = 0) -> Any:
        """Redact `value` recursively. `field` is its field name if that indicates a private value, otherwise empty."""
        value_type = type(value)
        if value_type is str and not field:
            return value if value in self.clean_texts else self.redact_string(value, depth)
        if value_type in _PLAIN_TYPES:
            return value
        if isinstance(value, (str, int, float)):
            return self.redact_scalar(value, field, depth) if field or isinstance(value, str) else value
        if depth > MAX_DEPTH:
            try:
                return self.redact_plain_text(msgspec.json.encode(value).decode())
            except RecursionError:
                return "[nested too deeply]"
        if isinstance(value, dict):
            return self.redact_mapping(value, field, depth + 1)
        if isinstance(value, Struct):
            return self.redact_struct(value, depth + 1)
        if isinstance(value, (list, tuple, set, frozenset)):
            items = [self.redact_node(item, field, depth + 1) for item in value]
            return (
                value
                if all(new_item is old_item for new_item, old_item in zip(items, value, strict=True))
                else value_type(items)
            )
        if isinstance(value, bytes) and value and not self.keep_media:
            self.increment_count("media")
            return b""
        return value

    def redact_struct(self, value: Struct, depth: int) -> Struct:
        changes: dict[str, Any] = {}
        is_inline_media = isinstance(value, Part) and value.type == "media"
        for name, old_value in zip(value.__struct_fields__, astuple(value), strict=True):
            if not old_value:
                continue
            if is_inline_media and (name == "content" or (name == "uri" and old_value.startswith("data:"))):
                if not self.keep_media:
                    self.increment_count("media")
                    changes[name] = None
            elif (new_value := self.redact_node(old_value, "", depth)) is not old_value:
                changes[name] = new_value
        return replace(value, **changes) if changes else value

    def redact_mapping(self, value: dict[Any, Any], field: str, depth: int) -> dict[Any, Any]:
        media_keys = get_media_keys(value)
        result: dict[Any, Any] = {}
        has_changed = False
        for key, old_value in value.items():
            new_key = self.redact_node(key, "", depth)
            if key in media_keys and isinstance(old_value, str) and old_value:
                self.match_count += 1
                new_value = old_value if self.keep_media else ""
                if not new_value:
                    self.increment_count("media")
            else:
                name = key[-64:] if isinstance(key, str) else ""
                if entity_field := classify_personal_field(name):
                    self.add_entities(find_field_entities(entity_field, old_value, value))
                sensitive_field = (
                    name if classify_field(name) and new_key is key else field if name in _INHERITING_KEYS else ""
                )
                new_value = self.redact_node(old_value, sensitive_field, depth)
            if new_key in result:  # two keys map to one placeholder, so add a suffix to keep both entries
                new_key = f"{new_key} ({len(result)})"
            has_changed = has_changed or new_value is not old_value or new_key is not key
            result[new_key] = new_value
        return result if has_changed else value

    def redact_scalar(self, value: str | int | float, field: str, depth: int) -> Any:
        text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
        type = classify_field(field)
        is_token_count = not isinstance(value, str) and "token" in field.lower()
        finding = check_field_value(field, type, text) if type and not is_token_count else None
        if finding is None:
            return self.redact_string(value, depth) if isinstance(value, str) else value
        if finding.type == KEEP or self.is_exempt(text, finding.type):
            self.match_count += 1
            return value
        placeholder = self.get_placeholder(finding.type, finding.value)
        replacement: str | int = placeholder
        if not isinstance(value, str) and finding.type in ("phone", "card", "ssn"):
            replacement = int(normalize_identifier(placeholder))
        if replacement == value:
            return value
        self.record_finding(finding, text)
        return replacement

    def redact_string(self, text: str, depth: int) -> str:
        initial_match_count = self.match_count
        result = self.redact_json(text, depth) if text.startswith(("{", "[")) else self.redact_plain_text(text)
        # Cache only texts with no match. A text with placeholders is also unchanged, but must reserve their numbers on
        # every pass.
        if self.match_count == initial_match_count and len(text) <= 4096:
            if len(self.clean_texts) >= 8192:
                self.clean_texts.clear()
            self.clean_texts.add(text)
        return result

    def redact_json(self, text: str, depth: int) -> str:
        """Redact the JSON string `text` as a structure, so that the result is still valid JSON."""
        if (parsed_value := parse_json_container(text)) is None:
            return self.redact_plain_text(text)
        result = self.redact_node(parsed_value, "", depth + 1)
        return text if result is parsed_value else dump_json_like(text, result)

    def redact_plain_text(self, text: str) -> str:
        if "input_value=" in text:
            text, truncated_count = _TRUNCATED_INPUT.subn("…", text)
            self.match_count += truncated_count
        self.add_entities(find_quoted_field_entities(text))
        segments, offset = [], 0
        for finding in find_private_values(text, self.known_values_rule):
            original = text[finding.start : finding.end]
            if self.is_exempt(original, finding.type):
                self.match_count += 1
                continue
            if finding.type == "media":
                self.match_count += 1
                replacement = original if self.keep_media else ""
            else:
                replacement = self.get_placeholder(finding.type, finding.value)
                if finding.type in ("email", "phone") and "%" in original:
                    replacement = quote(replacement)
                elif original.isdigit() and text.endswith(('":', '": '), 0, finding.start):  # a number in embedded JSON
                    replacement = (
                        normalize_identifier(replacement)
                        if finding.type in ("phone", "card", "ssn")
                        else f'"{replacement}"'
                    )
            if replacement != original:
                self.record_finding(finding, original)
                segments += [text[offset : finding.start], replacement]
                offset = finding.end
        return "".join(segments) + text[offset:] if segments else text

    def is_exempt(self, text: str, type: str) -> bool:
        if type not in ("secret", "media") and (self.is_in_definition or text.lower() in self.enum_values):
            return True
        if self.kept_values is not None and (is_placeholder(text) or self.is_kept_number(text)):
            return True
        return is_allowed(text, self.options.allow)

    def is_kept_number(self, text: str) -> bool:
        """Return whether `text` is a kept placeholder in a numeric field, where it has no punctuation."""
        return text.isdigit() and not collect_placeholders(text).isdisjoint(self.kept_placeholders)

    def add_entities(self, entities: Iterable[PiiEntity]) -> None:
        for entity in entities:
            self.match_count += 1
            self.entities.add(entity)

    def get_placeholder(self, type: str, value: str) -> str:
        self.match_count += 1
        if (type, value) not in self.placeholders:
            number = self.issued_counts.get(type, 0) + 1
            while (placeholder := PLACEHOLDERS[type].generate(number)) in self.kept_placeholders:
                number += 1
            self.issued_counts[type], self.placeholders[type, value] = number, placeholder
        self.used_placeholders[type, value] = self.placeholders[type, value]
        return self.placeholders[type, value]

    def record_finding(self, finding: Finding, original: str) -> None:
        self.increment_count("media" if finding.type == "media" else PLACEHOLDERS[finding.type].kind)
        if finding.is_labeled:
            self.labeled_findings[original] = finding

    def increment_count(self, kind: str) -> None:
        self.counts[kind] = self.counts.get(kind, 0) + 1


def _merge_counts(first: dict[str, int], second: dict[str, int]) -> dict[str, int]:
    return dict(Counter(first) + Counter(second)) if first and second else first | second

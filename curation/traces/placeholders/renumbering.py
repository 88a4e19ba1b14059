"""Translate placeholders between runs that were redacted separately, and so were numbered independently."""

import re
from collections.abc import Callable, Container, Iterator
from datetime import date
from itertools import count
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import msgspec

from curation.traces.placeholders.dates import DATE, format_date_like, match_case, parse_date_candidates
from curation.traces.placeholders.formats import (
    ENTITY_PLACEHOLDERS,
    PLACEHOLDERS,
    POSTCODE_PLACEHOLDER,
    get_postcode_generator,
    is_placeholder_birth_date,
    iter_birth_date_placeholders,
)

_FORMATS = PLACEHOLDERS | ENTITY_PLACEHOLDERS
_PATTERNS = {type: placeholder.pattern for type, placeholder in _FORMATS.items()} | {
    # In a numeric field, these have no punctuation.
    "phone": _FORMATS["phone"].pattern + "|" + _FORMATS["phone"].pattern.replace(r"(?:\+|%2B)", r"\b") + r"\b",
    "ssn": rf"{_FORMATS['ssn'].pattern}|\b899\d{{6}}\b",
    "birth_date": f"(?i:{DATE.pattern})",
    "postcode": POSTCODE_PLACEHOLDER.pattern,
}
_ANY_TYPE = re.compile("|".join(f"(?P<{type}>{pattern})" for type, pattern in _PATTERNS.items()), re.ASCII)
# Ordinary numbers have these formats too. The values are keys of `AgentRun.redactions`.
_AMBIGUOUS_TYPES = {"postcode": "address", "ssn": "national_id", "birth_date": "birth_date"}
_STRING_SEPARATOR = "\0"


class Occurrence(NamedTuple):
    """A placeholder in a text. `canonical` is the placeholder as its generator formats it."""

    start: int
    end: int
    type: str
    canonical: str


def find_placeholders(text: str) -> list[Occurrence]:
    """Return the placeholders in `text`, in order."""
    return [
        Occurrence(*match.span(), type, canonical_form)
        for match in _ANY_TYPE.finditer(text)
        if (canonical_form := _canonicalize(type := str(match.lastgroup), match[0]))
    ]


def collect_placeholders(value: Any) -> set[str]:
    """Return the canonical form of each placeholder in `value`, a structure that msgspec can encode."""
    return {occurrence.canonical for occurrence in find_placeholders(_join_strings(value))}


class Renumbering:
    """A one-to-one mapping from the placeholders of a source run to those of a target run.

    Args:
        source: All content of the source run.
        target: All content of the target run.
        redacted_kinds: The keys of the source run's `redactions`.
    """

    def __init__(self, source: Any, target: Any, redacted_kinds: Container[str]) -> None:
        self._target_placeholders = collect_placeholders(target)
        self._reserved_placeholders = self._target_placeholders | collect_placeholders(source)
        self._ignored_types = {type for type, kind in _AMBIGUOUS_TYPES.items() if kind not in redacted_kinds}
        self._mapping: dict[str, str] = {}
        self._mapped_targets: set[str] = set()

    def align(self, original_value: Any, copy: Any) -> bool:
        """Map the placeholders in `original_value`, from the source, to those in `copy`, its repetition in the target.

        Returns:
            Whether `copy` can replace `original_value`: they differ only in text that is a placeholder in `copy`.
        """
        source_text, target_text = _join_strings(original_value), _join_strings(copy)
        sources, targets = find_placeholders(source_text), find_placeholders(target_text)
        if _split_text(source_text, sources) == _split_text(target_text, targets):
            pairs, can_replace = list(zip(sources, targets, strict=True)), True
        # A name is redacted only in a run that has evidence for it, so either side can have more placeholders.
        elif (matches := _match_template(target_text, targets, source_text, sources)) is not None:
            pairs, can_replace = [(source, target) for target, source in matches], True
        else:
            pairs, can_replace = _match_template(source_text, sources, target_text, targets) or [], False
        for source, target in pairs:
            is_unmapped = source.canonical not in self._mapping and target.canonical not in self._mapped_targets
            if is_unmapped and source.type == target.type:
                self._mapping[source.canonical] = target.canonical
                self._mapped_targets.add(target.canonical)
        return can_replace

    def renumber(self, value: Any) -> Any:
        """Return the source's `value` as builtin types, with the target's numbers. Call it after every `align`.

        A placeholder that was not aligned gets an unused number if the target uses its own.
        """
        return _map_strings(msgspec.to_builtins(value), self._renumber_text)

    def _renumber_text(self, text: str) -> str:
        segments, offset = [], 0
        for start, end, type, canonical_form in find_placeholders(text):
            if type in self._ignored_types:
                continue
            if canonical_form not in self._mapping and canonical_form in self._target_placeholders:
                self._mapping[canonical_form] = next(
                    self._iter_unused_placeholders(type, canonical_form), canonical_form
                )
                self._reserved_placeholders.add(self._mapping[canonical_form])
            if (replacement := self._mapping.get(canonical_form, canonical_form)) != canonical_form:
                segments += [text[offset:start], _format_like(type, text[start:end], replacement)]
                offset = end
        return "".join(segments) + text[offset:]

    def _iter_unused_placeholders(self, type: str, example: str) -> Iterator[str]:
        if type == "birth_date":
            candidates = iter_birth_date_placeholders(date.fromisoformat(example))
        else:
            generate_placeholder = get_postcode_generator(example) if type == "postcode" else _FORMATS[type].generate
            candidates = map(generate_placeholder, count(1))
        return (candidate for candidate in candidates if candidate not in self._reserved_placeholders)


def differ_only_in_placeholders(first: Any, second: Any) -> bool:
    """Return whether `first` and `second` are equal when their placeholders are disregarded."""
    first_text, second_text = _join_strings(first), _join_strings(second)
    return _split_text(first_text, find_placeholders(first_text)) == _split_text(
        second_text, find_placeholders(second_text)
    )


def _canonicalize(type: str, text: str) -> str | None:
    match type:
        case "birth_date":
            return next((str(day) for day in parse_date_candidates(text) if is_placeholder_birth_date(day)), None)
        case "name":
            return text.title()
        case "phone":
            return "+" + unquote(text).removeprefix("+")
        case "ssn" if text.isdigit():
            return f"{text[:3]}-{text[3:5]}-{text[5:]}"
    return unquote(text)


def _format_like(type: str, original_text: str, placeholder: str) -> str:
    if type == "birth_date":
        order = next(
            order for day, order in parse_date_candidates(original_text).items() if is_placeholder_birth_date(day)
        )
        return format_date_like(original_text, order, date.fromisoformat(placeholder))
    if type == "name":
        return match_case(original_text, placeholder)
    if original_text.isdigit():
        return "".join(filter(str.isdigit, placeholder))
    return quote(placeholder) if "%" in original_text else placeholder


def _split_text(text: str, occurrences: list[Occurrence]) -> list[str]:
    """Return the segments of `text` before, between and after `occurrences`."""
    start_offsets, end_offsets = (
        [0, *(item.end for item in occurrences)],
        [*(item.start for item in occurrences), len(text)],
    )
    return [text[start:end] for start, end in zip(start_offsets, end_offsets, strict=True)]


def _match_template(
    template: str, wildcards: list[Occurrence], text: str, occurrences: list[Occurrence]
) -> list[tuple[Occurrence, Occurrence]] | None:
    """Match `text` against `template`, in which `wildcards` match any text within one string.

    Return each wildcard that matched one of `occurrences`, with that occurrence, or None if `text` does not match.
    """
    prefix, *literals = _split_text(template, wildcards)
    if not wildcards or not text.startswith(prefix):
        return None
    occurrences_by_start = {occurrence.start: occurrence for occurrence in occurrences}
    pairs, offset = [], len(prefix)
    for wildcard, literal in zip(wildcards, literals, strict=True):
        occurrence = occurrences_by_start.get(offset)
        if occurrence and text.startswith(literal, occurrence.end):
            pairs.append((wildcard, occurrence))
            end = occurrence.end
        elif (end := text.find(literal, offset + 1)) < 0 or _STRING_SEPARATOR in text[offset:end]:
            return None
        offset = end + len(literal)
    return pairs if offset == len(text) else None


def _join_strings(value: Any) -> str:
    """Return the keys, strings and integers in `value`, each followed by `_STRING_SEPARATOR`."""
    texts: list[str] = []

    def collect_text(text: str) -> str:
        texts.extend((text, _STRING_SEPARATOR))
        return text

    _map_strings(msgspec.to_builtins(value), collect_text)
    return "".join(texts)


def _map_strings(value: Any, transform: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return transform(value)
    if type(value) is int:
        return int(transform(str(value)))
    if isinstance(value, dict):
        return {_map_strings(key, transform): _map_strings(item, transform) for key, item in value.items()}
    return [_map_strings(item, transform) for item in value] if isinstance(value, list | tuple) else value

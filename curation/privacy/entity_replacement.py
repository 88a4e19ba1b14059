"""Replace known private values, their repeats and custom patterns throughout one run or case.

Existing placeholders are never renumbered and new ones take unused numbers, so passes can be applied incrementally.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from datetime import date
from functools import lru_cache, partial
from itertools import count
from typing import Any

from curation.privacy.detection.entities import PiiEntity, classify_personal_field
from curation.privacy.detection.words import NON_NAME_WORDS
from curation.privacy.name_matching import NameMatcher, split_name
from curation.privacy.placeholders import ANY_PLACEHOLDER, is_placeholder
from curation.privacy.token_index import Token, TokenIndex, compute_key, may_contain_keys, split_tokens
from curation.privacy.traversal import collect_strings, transform_strings
from curation.traces.placeholders.dates import DATE, format_date_like, match_case, parse_date_candidates
from curation.traces.placeholders.formats import (
    ENTITY_PLACEHOLDERS,
    PLACEHOLDERS,
    POSTCODE_PLACEHOLDER,
    generate_name_placeholder,
    get_postcode_generator,
    is_placeholder_birth_date,
    iter_birth_date_placeholders,
)

__all__ = ["EntityReplacer", "is_allowed", "split_name"]

# Start, end, kind and a placeholder factory, so that a number is allocated only if the edit is applied.
Edit = tuple[int, int, str, Callable[[], str]]

MAX_CACHED_CHARS = 16_384

_NUMERIC_FIELD = re.compile(r"(?i)price|amount|total|cost|fare|balance|count|tokens|number|(?:^|_)id\Z")
_STRUCTURAL_FIELDS = ("role", "type", "kind", "status", "cause")
_STREET_SUFFIXES = "street|st|avenue|ave|road|rd|drive|dr|lane|ln|boulevard|blvd|court|ct|place|pl"
_STREET_SUFFIX = re.compile(rf"(?i) (?:{_STREET_SUFFIXES})\b")
_FINAL_STREET_SUFFIX = re.compile(rf"(?i) (?:{_STREET_SUFFIXES})\.?\Z")
_UNIT = re.compile(r"(?i)(?:suite|apt|apartment|unit|flat|floor)\b\W*\w+\Z")
_POSTCODE_BOUNDARIES = re.compile(r"(?<![\w$€£#])(?<!\d[.,])"), re.compile(r"(?!\w|[.,]\d)")
_PHONE = re.compile(r"(?<![\w+])\+?\(?\d(?:[ .()/-]{0,3}\d){6,14}(?!\w)", re.ASCII)
_PHONE_KEY_LENGTH = 9  # the trailing digits, which the national and international formats share
_ADDRESS_PLACEHOLDER = re.compile(f"{ANY_PLACEHOLDER.pattern}|{POSTCODE_PLACEHOLDER.pattern}", re.ASCII)


def is_allowed(value: str, allow: Sequence[str]) -> bool:
    """Return whether `value` fully matches one of the regular expressions in `allow`, ignoring case."""
    return any(re.fullmatch(pattern, value, re.IGNORECASE) for pattern in allow)


class EntityReplacer:
    """Replaces PII entities with consistently numbered placeholders. `counts` is the number of replacements by kind.

    Args:
        entities: The names, handles, streets, postcodes, birth dates, phone numbers and secrets to replace.
        patterns: Custom regular expressions whose matches are also replaced.
        allow: Regular expressions for values that are never replaced.
        enum_values: The lowercased values that the run's schemas enumerate. Only `patterns` can replace them.
        reference_date: The date of the run, on which a placeholder birth date gives the original age.
    """

    def __init__(
        self,
        entities: Iterable[PiiEntity],
        patterns: Sequence[str] = (),
        allow: Sequence[str] = (),
        *,
        enum_values: Container[str] = (),
        reference_date: date | None = None,
    ) -> None:
        self.counts: Counter[str] = Counter()
        self._patterns, self._allow = [re.compile(pattern) for pattern in patterns], allow
        self._enum_values, self._reference_date = enum_values, reference_date
        self._placeholders: dict[tuple[str, object], str] = {}
        self._counters: dict[str, Iterator[int]] = {}
        self._reserved_placeholders: set[str] = set()
        self._unscanned_values: list[Any] = []
        texts_by_type: dict[str, list[str]] = defaultdict(list)
        for type, text in sorted(entities):
            if not self._is_exempt(text) and not is_placeholder(text):
                texts_by_type[type].append(text)
        self._has_entities = bool(texts_by_type)
        self._names = NameMatcher(texts_by_type["name"], texts_by_type["handle"], self._is_exempt)
        # The least ambiguous spelling of a date is last, so that it determines the original.
        self._birth_dates = {
            day: min(days)
            for days in sorted(map(parse_date_candidates, texts_by_type["birth_date"]), key=len, reverse=True)
            if not any(map(is_placeholder_birth_date, days))
            for day in days
        }
        self._streets, self._postcodes, self._secrets, self._phones = (TokenIndex() for _ in range(4))
        for street in texts_by_type["street"]:
            # A span can include placeholders from an earlier pass. Its remaining city is not private.
            fragments = _ADDRESS_PLACEHOLDER.split(street)
            for fragment in fragments:
                if len(fragments) == 1 or re.search(r"\d", fragment):
                    self._streets.add_value(_remove_street_suffix(fragment.strip(" ,.\n")))
        for code in texts_by_type["postcode"]:
            if not POSTCODE_PLACEHOLDER.fullmatch(code):
                self._postcodes.add_value(code)
        for secret in texts_by_type["secret"]:
            for fragment in map(str.strip, ANY_PLACEHOLDER.split(secret)):
                if len(fragment) >= 4 and fragment.lower() not in NON_NAME_WORDS:
                    self._secrets.add_value(fragment)
        for phone in texts_by_type["phone"]:
            if len(key := compute_key(phone)) >= 5 and not is_placeholder(f"+{key}"):
                self._phones.add_value(phone)
        self._phone_keys = {key[-_PHONE_KEY_LENGTH:] for key in self._phones.values}
        indexes = self._names.index, self._streets, self._postcodes, self._secrets, self._phones
        self._first_keys = {key for index in indexes for key in index.first_keys}

    def replace_entities(self, value: Any) -> Any:
        """Return `value` with the entities replaced in all nested strings. Unchanged objects are not copied."""
        if not (self._has_entities or self._patterns):
            return value
        self._unscanned_values.append(value)
        unchanged_fields: set[tuple[str, str]] = set()  # keys and values repeat throughout a run

        def replace_in_field(text: str, field: str) -> str:
            if (text, field) in unchanged_fields:
                return text
            if (new_text := self._replace_in_text(text, field)) is text:
                unchanged_fields.add((text, field))
            return new_text

        return transform_strings(value, replace_in_field)

    def replace_patterns(self, value: Any) -> Any:
        """Return `value`, such as a tool definition, with only the matches of the custom patterns replaced."""
        return transform_strings(value, lambda text, _: self._apply_edits(text, list(self._find_custom_edits(text))))

    def _is_exempt(self, text: str) -> bool:
        return text.lower() in self._enum_values or is_allowed(text, self._allow)

    def _reserve_placeholders(self) -> None:
        """Reserve the placeholders in the input. The scan is slow, and is needed only once something is replaced."""
        for text in collect_strings(self._unscanned_values):
            self._reserved_placeholders.update(_find_placeholders(text))
            if self._phone_keys and text.isdigit():
                self._reserved_placeholders.add(f"+{text}")
            for match in DATE.finditer(text) if self._birth_dates else ():
                self._reserved_placeholders.update(map(str, parse_date_candidates(match[0])))
        self._unscanned_values = []

    def _replace_in_text(self, text: str, field: str) -> str:
        if field in _STRUCTURAL_FIELDS and text.isidentifier() and text.islower():
            return text
        edits = list(self._find_custom_edits(text))
        if self._has_entities and text.lower() not in self._enum_values:
            tokens = split_tokens(text) if may_contain_keys(text, self._first_keys) else []
            if tokens or self._phone_keys or self._birth_dates:
                edits += self._find_secret_edits(text, tokens)
                edits += self._find_phone_edits(text, tokens)
                edits += self._find_address_edits(text, tokens, field)
                edits += self._find_date_edits(text)
                edits += self._find_name_edits(text, tokens, field)
        return self._apply_edits(text, edits)

    def _apply_edits(self, text: str, edits: list[Edit]) -> str:
        if not edits:
            return text
        placeholder_mask = bytearray(len(text))
        for match in ANY_PLACEHOLDER.finditer(text):
            placeholder_mask[match.start() : match.end()] = b"\1" * len(match[0])
        segments, offset = [], 0
        for start, end, kind, get_placeholder in sorted(edits, key=lambda edit: (edit[0], -edit[1])):
            if start >= offset and not any(placeholder_mask[start:end]):
                if self._unscanned_values:
                    self._reserve_placeholders()
                segments += [text[offset:start], get_placeholder()]
                self.counts["address" if kind == "postcode" else kind] += 1
                offset = end
        return "".join(segments) + text[offset:]

    def _create_edit(
        self,
        span: tuple[int, int],
        kind: str,
        value: object,
        generate: Callable[[int], str],
        apply_format: Callable[[str], str] = str,
    ) -> Edit:
        def get_placeholder() -> str:
            if (kind, value) not in self._placeholders:
                unused_placeholders = (
                    placeholder
                    for number in self._counters.setdefault(kind, count(1))
                    if (placeholder := generate(number)).lower() not in self._reserved_placeholders
                )
                self._placeholders[kind, value] = next(unused_placeholders)
            return apply_format(self._placeholders[kind, value])

        return *span, kind, get_placeholder

    def _find_custom_edits(self, text: str) -> Iterator[Edit]:
        for pattern in self._patterns:
            for match in pattern.finditer(text):
                if match[0] and not is_allowed(match[0], self._allow):
                    yield self._create_edit(match.span(), "custom", match[0], ENTITY_PLACEHOLDERS["custom"].generate)

    def _find_secret_edits(self, text: str, tokens: Sequence[Token]) -> Iterator[Edit]:
        for match in self._secrets.find_matches(tokens):
            for secret in self._secrets.values[match.key]:
                start = match.start - split_tokens(secret)[0].start  # a secret can start with punctuation
                if start >= 0 and text.startswith(secret, start):
                    span = start, start + len(secret)
                    yield self._create_edit(span, "api_key", secret, PLACEHOLDERS["secret"].generate)

    def _find_phone_edits(self, text: str, tokens: Sequence[Token]) -> Iterator[Edit]:
        if not self._phone_keys:
            return
        matches = [Token(*match.span(), compute_key(match[0])) for match in _PHONE.finditer(text)]
        for start, end, key in (*matches, *self._phones.find_matches(tokens)):
            if key[-_PHONE_KEY_LENGTH:] in self._phone_keys:
                yield self._create_edit(
                    (start - text.endswith(("+", "("), 0, start) * (text[start] != "+"), end),
                    "phone",
                    key[-_PHONE_KEY_LENGTH:],
                    PLACEHOLDERS["phone"].generate,
                    compute_key if text.isdigit() else str,  # a numeric field must stay a number
                )

    def _find_address_edits(self, text: str, tokens: Sequence[Token], field: str) -> Iterator[Edit]:
        is_address_field = classify_personal_field(field) in ("street", "address", "postcode")
        edits = list(self._find_street_edits(text, tokens, is_address_field))
        for start, end, key in self._postcodes.find_matches(tokens):
            code = self._postcodes.values[key][0]
            is_ambiguous_number = code.isdigit() and (len(code) < 5 or _NUMERIC_FIELD.search(field))
            has_boundaries = _POSTCODE_BOUNDARIES[0].match(text, start) and _POSTCODE_BOUNDARIES[1].match(text, end)
            is_split_number = code.isdigit() and end - start != len(code)
            if has_boundaries and not is_split_number and (is_address_field or edits or not is_ambiguous_number):
                edits.append(self._create_edit((start, end), "postcode", key, get_postcode_generator(code)))
        return _merge_nested_edits(edits)

    def _find_street_edits(self, text: str, tokens: Sequence[Token], is_address_field: bool) -> Iterator[Edit]:
        for start, end, key in self._streets.find_matches(tokens):
            street = self._streets.values[key][0]
            if street.isascii() and " " not in street and len(street) < 8 and not is_address_field:
                continue
            if suffix := _STREET_SUFFIX.match(text, end):
                end = suffix.end()
            generate = ENTITY_PLACEHOLDERS["unit" if _UNIT.match(street) else "street"].generate
            yield self._create_edit((start, end), "address", key, generate)

    def _find_date_edits(self, text: str) -> Iterator[Edit]:
        for match in DATE.finditer(text) if self._birth_dates else ():
            for day, order in parse_date_candidates(match[0]).items():
                if day in self._birth_dates:
                    yield *match.span(), "birth_date", partial(self._format_birth_date, day, match[0], order)
                    break

    def _format_birth_date(self, day: date, original: str, order: str) -> str:
        key = "birth_date", self._birth_dates[day]
        if key not in self._placeholders:
            # If every candidate is in use, the closest one is reused.
            placeholder = min(
                iter_birth_date_placeholders(key[1], self._reference_date), key=self._reserved_placeholders.__contains__
            )
            self._placeholders[key] = placeholder
            self._reserved_placeholders.add(placeholder)
        return format_date_like(original, order, date.fromisoformat(self._placeholders[key]))

    def _find_name_edits(self, text: str, tokens: Sequence[Token], field: str) -> Iterator[Edit]:
        for start, end, key in self._names.find_words(text, tokens, field):
            apply_case = _create_case_formatter(text[start:end])
            yield self._create_edit((start, end), "name", key, generate_name_placeholder, apply_case)


def _find_placeholders(text: str) -> list[str]:
    """Return the lowercased placeholders in `text`."""
    return (_scan_cached_text if len(text) <= MAX_CACHED_CHARS else _scan_text)(text)


def _scan_text(text: str) -> list[str]:
    return [match[0].lower() for match in _ADDRESS_PLACEHOLDER.finditer(text)]


_scan_cached_text = lru_cache(maxsize=2048)(_scan_text)  # instructions, keys and history repeat from run to run


def _remove_street_suffix(street: str) -> str:
    """Return `street` without a final suffix such as "Drive", so that its abbreviation matches too."""
    return _FINAL_STREET_SUFFIX.sub("", street) if street[:1].isdigit() and street.count(" ") > 1 else street


def _merge_nested_edits(edits: list[Edit]) -> Iterator[Edit]:
    """Yield the outermost `edits`. A full address reuses the placeholders of its street and postcode."""
    groups: list[list[Edit]] = []
    for edit in sorted(edits, key=lambda edit: (edit[0], -edit[1])):
        if not groups or edit[1] > groups[-1][0][1]:
            groups.append([edit])
        elif edit[2] == "postcode" and edit[0] == groups[-1][0][0]:
            continue  # a house number that equals a known postcode
        elif edit[:2] != groups[-1][0][:2] and (len(groups[-1]) == 1 or edit[0] >= groups[-1][-1][1]):
            groups[-1].append(edit)
    for outer_edit, *inner_edits in groups:
        has_street = any(edit[2] == "address" for edit in inner_edits)
        yield *outer_edit[:3], partial(_join_placeholders, inner_edits if has_street else [outer_edit, *inner_edits])


def _join_placeholders(edits: list[Edit]) -> str:
    return ", ".join(get_placeholder() for *_, get_placeholder in edits)


def _create_case_formatter(original: str) -> Callable[[str], str]:
    return lambda placeholder: match_case(original, placeholder)

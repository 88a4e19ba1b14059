"""Find private values in text, or in a field whose name indicates a private value."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache

from curation.privacy.detection.credentials import SECRET_NAME, SECRET_RULES, is_secret
from curation.privacy.detection.identifiers import (
    CARD_NAME,
    CARD_RULES,
    EMAIL_RULE,
    GROUPED_CARD_RULES,
    IBAN_RULE,
    ID_NAME,
    IPV4_RULE,
    IPV6_RULE,
    NATIONAL_ID_RULES,
    REFERENCE_NAME,
    SSN_NAME,
)
from curation.privacy.detection.phones import INTERNATIONAL_RULE, NATIONAL_RULES, PHONE_NAME, get_national_digits
from curation.privacy.detection.rules import KEEP, Finding, Rule, create_finding, create_rule, normalize_identifier
from curation.privacy.placeholders import is_placeholder
from curation.traces.placeholders.formats import PLACEHOLDERS


def _create_placeholder_rule(type: str, *hints: str) -> Rule:
    """Match placeholders of `type` in any context, so that they keep their numbers and redaction is idempotent."""
    normalize_value = get_national_digits if type == "phone" else normalize_identifier
    return create_rule(
        PLACEHOLDERS[type].pattern, lambda match: create_finding(match, type, normalize_value(match[0])), *hints
    )


# Order matters: each rule masks its findings from later rules.
_TEXT_RULES = (
    create_rule(
        r"\bdata:[\w.+/-]{0,100}(?:;[\w=.-]{1,40}){0,4};base64,((?:[\w+/=-]|\n(?=[\w+/=]{40}))++)", "media", ";base64,"
    ),
    *SECRET_RULES,
    EMAIL_RULE,
)
_NUMBER_RULES = (
    create_rule(r"(?i)\b[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}\b", KEEP, "-"),
    _create_placeholder_rule("iban", "west"),
    _create_placeholder_rule("card", "424242420"),
    _create_placeholder_rule("phone", "555"),
    _create_placeholder_rule("ssn", "899-"),
    _create_placeholder_rule("other_id", "x99"),
    _create_placeholder_rule("resident_id", "11010119"),
    IBAN_RULE,
    *GROUPED_CARD_RULES,
    INTERNATIONAL_RULE,
    create_rule(
        r"(?<![\d.-])(?:(?:19|20)\d\d[-/.][01]?\d[-/.][0-3]?\d|[0-3]?\d[-/.][0-3]?\d[-/.](?:19|20)\d\d)(?!\.?\d)", KEEP
    ),
    *CARD_RULES,
    IPV4_RULE,
    *NATIONAL_ID_RULES,
    *NATIONAL_RULES,
)
_DIGIT_SEQUENCE = re.compile(r"\d(?:(?:[ .()/+-]{0,3}\d){5}|(?:\.\d{1,3}){3}|\d ?[A-Za-z]{1,4}[ \d]{2})", re.ASCII)
_IPV6_LIKE = re.compile(r":(?::|[0-9a-fA-F]{1,4}:[0-9a-fA-F]{1,4}:)")
_HINT_PATTERN = re.compile("|".join(sorted({re.escape(hint) for text_rule in _TEXT_RULES for hint in text_rule.hints})))

# JSON and URL escapes, and Unicode variants of ASCII digits, spaces and punctuation.
_ESCAPED_CHARACTER = re.compile(
    r"\\\\{0,7}(?:u[0-9a-fA-F]{4}|[nrt/])|%(?:25)?(?:2[0-9A-Fa-f]|3[A-Fa-f]|40|0[AaDd]|[57][B-Db-d])|&#(?:64|x40);"
    r"|[\xa0\u2007\u2009\u2010-\u2013\u202f\u2212\u3000\uff01-\uff5e\u0660-\u0669\u06f0-\u06f9\u0966-\u096f]"
)

_FIELD_NAME = re.compile(
    rf"(?:(?P<secret>{SECRET_NAME})s?|(?:(?P<phone>{PHONE_NAME}|contact(?=_n))|(?P<card>{CARD_NAME})|(?P<ssn>{SSN_NAME})|(?P<iban>iban)"
    rf"|(?P<other_id>{ID_NAME})|(?P<keep>(?:{REFERENCE_NAME})(?:[ _-]?id)?))"
    r"(?:[ _-]?(?:number|num|no|nr|e164))?s?)[ _-]?\d?\Z"
)
_FIELD_FORMATS = {
    KEEP: re.compile(r"\d+", re.ASCII),
    "phone": re.compile(r"\+?\(?\d(?:[ .()/-]{0,3}\d){6,14}", re.ASCII),
    "card": re.compile(r"\d(?:[ -]?\d){12,18}", re.ASCII),
    "iban": re.compile(r"[A-Za-z]{2}\d\d(?:[ -]?[A-Za-z\d]){10,31}", re.ASCII),
    "ssn": re.compile(r"\d(?:[ -]?\d){6,8}", re.ASCII),
    "other_id": re.compile(r"(?=.*\d{3})[A-Za-z\d][A-Za-z\d .-]{5,20}", re.ASCII),
}


def find_private_values(text: str, known_values_rule: Rule | None = None) -> list[Finding]:
    """Return the private values in `text`, sorted by offset.

    `known_values_rule` matches values that were detected elsewhere in the run.
    """
    decoded_text, escape_offsets, shifts = _decode_escapes(text)
    lowercase_text = decoded_text.lower()
    findings: list[Finding] = []
    for detection_rule in _select_rules(decoded_text, lowercase_text, known_values_rule):
        if detection_rule.hints and not any(map(lowercase_text.__contains__, detection_rule.hints)):
            continue
        segments, copied_offset, position = [], 0, 0
        while match := detection_rule.pattern.search(decoded_text, position):
            position = match.start() + 1  # a rejected match may overlap a real one
            if finding := detection_rule.check(match):
                findings.append(finding)
                segments += [decoded_text[copied_offset : finding.start], "\0" * (finding.end - finding.start)]
                copied_offset = position = finding.end
            elif match.end() - match.start() > 64:
                position = match.end()
        if segments:
            decoded_text = "".join(segments) + decoded_text[copied_offset:]
    return [
        finding._replace(
            start=finding.start + shifts[bisect_left(escape_offsets, finding.start)],
            end=finding.end + shifts[bisect_left(escape_offsets, finding.end)],
        )
        for finding in sorted(findings)
        if finding.type != KEEP
    ]


def _select_rules(text: str, lowercase_text: str, known_values_rule: Rule | None) -> Iterator[Rule]:
    if len(text) > 200 or _HINT_PATTERN.search(lowercase_text):
        yield from _TEXT_RULES
    if _IPV6_LIKE.search(text):
        yield IPV6_RULE
    if _DIGIT_SEQUENCE.search(text):
        yield from _NUMBER_RULES
    if known_values_rule:
        yield known_values_rule


def _decode_escapes(text: str) -> tuple[str, list[int], list[int]]:
    """Return the decoded text, the offset of each decoded escape, and the cumulative shifts back to `text`."""
    escape_offsets: list[int] = []
    shifts = [0]

    def decode_match(match: re.Match[str]) -> str:
        escape_offsets.append(match.start() - shifts[-1])
        shifts.append(shifts[-1] + len(match[0]) - 1)
        return _decode_character(match[0])

    if text.isascii() and "\\" not in text and "%" not in text and "&#" not in text:
        return text, escape_offsets, shifts
    return _ESCAPED_CHARACTER.sub(decode_match, text), escape_offsets, shifts


@lru_cache(maxsize=1024)
def _decode_character(sequence: str) -> str:
    if sequence[0] == "%":
        return chr(int(sequence[-2:], 16))
    if sequence[0] == "&":
        return "@"
    if sequence[0] == "\\":
        if "u" not in sequence:
            return "/" if sequence[-1] == "/" else "\n"
        sequence = chr(int(sequence[-4:], 16))
    if sequence.isdecimal():
        return str(int(sequence))
    return "-" if sequence in "\u2010\u2011\u2012\u2013\u2212" else unicodedata.normalize("NFKC", sequence)[0]


@lru_cache(maxsize=4096)
def classify_field(name: str) -> str | None:
    """Return the type of private value that the field `name` indicates, or None."""
    match = _FIELD_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    return match.lastgroup if match else None


def check_field_value(name: str, type: str, value: str) -> Finding | None:
    """Return a finding for the entire `value` of the field `name` if it has the format of `type`, otherwise None."""
    if is_placeholder(value):
        return None
    if type == "secret":
        if value.startswith(("Bearer ", "Basic ")) or not is_secret(name, value):
            return None
        return Finding(0, len(value), type, value, is_labeled=True)
    if len(value) > 64 or not _FIELD_FORMATS[type].fullmatch(value):
        return None
    if type == "other_id" and (specific_findings := find_private_values(value)):
        return specific_findings[0]._replace(start=0, end=len(value))
    return Finding(
        0,
        len(value),
        type,
        get_national_digits(value) if type == "phone" else normalize_identifier(value),
        is_labeled=True,
    )

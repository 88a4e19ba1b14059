"""Detection rules for phone numbers. Numbers are normalized to their national digits, which all formats share."""

import re
from functools import lru_cache

lazy import phonenumbers

from curation.privacy.detection.rules import Finding, create_finding, create_rule, is_preceded_by, normalize_identifier

# Regions whose numbers are recognized by their trunk prefix 0, without a country code or a label.
TRUNK_ZERO_REGIONS = ("GB", "DE", "FR", "NL", "CH", "AU", "IN", "JP")
PHONE_NAME = r"phones?|(?<![a-z])(?:tel|mobile|cell|fax)|tel[eé]fono?|msisdn|whatsapp"
_PHONE_LABEL = re.compile(
    rf"(?i)(?:{PHONE_NAME}|\b(?:call|text|ring|dial|reach|contact)(?: (?:me|us|him|her|them))?|\bmy number"
    r"|电话|電話|手机|전화)"
    r"(?:[\W_]{0,4}(?:number|num|no|nr|is|at|on|back|to|号码|番号|是|は)){0,3}[\s\"'\\:=.#]{0,8}\Z"
)
_AMOUNT_LABEL = re.compile(r"(?i)(?:price|amount|total|cost|fare|size|value)s?(?: is| are)?[ :=]{1,3}\Z|[$€£] ?\Z")
_DATE_THEN_TIME = re.compile(r"0\d(?: [0-3]\d (?:19|20)\d\d|([./-])[0-3]\d\1\d\d) ")
_AMOUNT_OR_DATE = re.compile(r"\+?(?:\d+\.\d+|(?:19|20)\d\d-[01]\d-[0-3]\d\b.*|\d{1,3}(?:\.\d{3})+)")


@lru_cache(maxsize=4096)
def _parse_number(number: str, region: str | None = None) -> tuple[int, str]:
    """Return the validity of `number` (2: assigned range, 1: possible length, 0: invalid) and its national digits."""
    try:
        parsed_number = phonenumbers.parse(number, region)
    except phonenumbers.NumberParseException:
        return 0, ""
    is_possible = (
        phonenumbers.is_possible_number_with_reason(parsed_number) == phonenumbers.ValidationResult.IS_POSSIBLE
    )
    return is_possible + (is_possible and phonenumbers.is_valid_number(parsed_number)), str(
        parsed_number.national_number
    )


def get_national_digits(number: str) -> str:
    """Return the digits of `phone_number` without its country code, trunk prefix and separators."""
    digits = normalize_identifier(number).lstrip("0")
    if number.startswith(("+", "00")) or len(digits) > 10:
        validity, national_number = _parse_number("+" + digits)
        if validity == 2 or (validity and not number.startswith("0")):
            return national_number
    return digits


def _check_international(match: re.Match[str]) -> Finding | None:
    """Choose the end offset that gives the most valid number, because the match can include unrelated digits."""
    text = match[0]
    if _AMOUNT_OR_DATE.fullmatch(text) and not re.fullmatch(r"\+\d{1,3}\.\d{9,}|\+\d\d?(\.\d{3}){3}", text):
        return None
    is_unformatted = text[1:].isdigit()
    min_validity = 2 if text[0] == "0" else 1
    if is_unformatted and text[0] == "0" and not is_preceded_by(match, _PHONE_LABEL):
        return None
    group_ends = [group.end() for group in re.finditer(r"\d+", text)]
    for ends in (group_ends, range(0) if is_unformatted or text[0] == "0" else range(min(len(text), 24), 8, -1)):
        candidates = [
            (*_parse_number("+" + digits), end)
            for end in ends
            if text[end - 1].isdigit() and 8 <= len(digits := normalize_identifier(text[:end]).lstrip("0")) <= 15
        ]
        validity, national_number, end = max(candidates, key=lambda candidate: candidate[::2], default=(0, "", 0))
        if validity >= min_validity:
            return Finding(match.start(), match.start() + end, "phone", national_number)
    return None


def _check_north_american(match: re.Match[str]) -> Finding | None:
    digits = normalize_identifier(match[0])[-10:]
    if match[0].replace(" ", "").isdigit() and is_preceded_by(match, _AMOUNT_LABEL):
        return None
    is_distinctive = match[0].count(" ") < 2 or "(" in match[0]
    return create_finding(match, "phone", digits) if is_distinctive or _matches_region(match[0], "US") else None


def _check_trunk_zero(match: re.Match[str]) -> Finding | None:
    if _DATE_THEN_TIME.match(match[0]):
        return None
    for region in TRUNK_ZERO_REGIONS:
        # The matcher does not split a number from digits that follow it, so shorter prefixes are tried too.
        for end in reversed([group.end() for group in re.finditer(r"\d+", match[0])][1:]):
            digits = normalize_identifier(match[0][:end])
            if 10 <= len(digits) <= 12 and _matches_region(match[0][:end], region):
                return Finding(match.start(), match.start() + end, "phone", digits[1:])
    return None


@lru_cache(maxsize=4096)
def _matches_region(text: str, region: str) -> bool:
    """Return whether the `phonenumbers` matcher accepts all of `text` as a valid number in `region`."""
    return any(number.raw_string == text for number in phonenumbers.PhoneNumberMatcher(text, region))


def _check_labeled_phone(match: re.Match[str]) -> Finding | None:
    if (
        7 <= len(normalize_identifier(match[0])) <= 15
        and is_preceded_by(match, _PHONE_LABEL)
        and not re.fullmatch(r"\d+\.\d\d?", match[0])
    ):
        return create_finding(match, "phone", get_national_digits(match[0]), is_labeled=True)
    return None


INTERNATIONAL_RULE = create_rule(
    r"(?:\+|(?<![\w.,-])00)[1-9](?:[ .()/-]{0,3}\d|\+\d\d){6,18}", _check_international, "+", "00"
)
NATIONAL_RULES = (
    create_rule(
        r"(?<![\w+])(?<!\w[.-])(?:1[ .-]?)?(?:\([2-9]\d\d\) ?|[2-9]\d\d[ .-])\d{3}[ .-]\d{4}(?![.-]?\d)",
        _check_north_american,
    ),
    create_rule(
        r"(?<![\w.,:-])(?:\(0[1-9]\d{0,3}\)|0[1-9]\d{0,4})(?:[ ./-]{1,3}\d{2,8}){1,4}(?!\w)", _check_trunk_zero, "0"
    ),
    create_rule(
        r"(?<![\w.#-])07[1-9]\d{8}(?!\w)", lambda match: create_finding(match, "phone", match[0][1:]), "07"
    ),  # British mobile
    create_rule(
        r"(?<![\w.-])1[3-9]\d[ -]\d{4}[ -]\d{4}(?![ -]?\d)",
        lambda match: create_finding(match, "phone", normalize_identifier(match[0])),
    ),
    create_rule(r"(?<![\w+])\+?\(?\d(?:[ .()-]{0,2}\d){6,14}(?!\w)", _check_labeled_phone),
)

"""Reject the spans of the personal data model that are ids or ordinary words. Its thresholds favor recall."""

import re
from collections.abc import Collection, Iterable

from curation.privacy.detection.credentials import PASSWORD_LABEL
from curation.privacy.detection.identifiers import REFERENCE_NAME
from curation.privacy.detection.words import NON_NAME_WORDS
from curation.traces.placeholders.dates import DATE
from curation.traces.placeholders.formats import POSTCODE_PLACEHOLDER

MIN_PHONE_DIGITS = 7
MIN_UNGROUPED_PHONE_DIGITS = 8
MIN_SECRET_CHARS = 4

ID_REFERENCE = re.compile(
    r"(?i)(?<![\w#-])(?:[a-z]{1,4}-\d{3,8}|(?:order|invoice|ticket|booking|item|case|ref)(?: no\.?| "
    r"number)? #?\d{1,8})\b"
    r"|(?<![\w#-])#\d{4,8}\b"
)
"""A reference to a record, such as `INV-2041` or `order 5512`. A shorter number after `#` can be an apartment."""
_ID_PREFIX = re.compile(
    rf"(?:(?i:\b(?:{REFERENCE_NAME}|commit|trace)(?: (?:id|no\.?|number))?(?: is)?)[ :#]{{1,3}}|\b[A-Z]{{2,5}}-)\Z"
)
# Ids, amounts, constants, plain words and phrases, with any Markdown or punctuation around them.
_NON_SECRET = re.compile(r"[*#$]*(?:[A-Z\d_.,-]+|[A-Za-z][a-z_-]+|.* .*)[*:?]*")
_NON_ADDRESS_WORD = re.compile(
    rf"\b(?:[A-Z]{{3}}|(?=\w*[A-Z]\w*[A-Z])(?=\w*\d)[A-Z\d]{{6,}}|\d+:\d\d)\b|{POSTCODE_PLACEHOLDER.pattern}"
)
_SECRET_CONTEXT = re.compile(rf"(?i)(?:{PASSWORD_LABEL}|log ?in with)\W{{0,3}}(?:\w{{1,4}} )?\Z")
_UNSPACED_DATE = re.compile(r"\d ?[年月日時时点]")
_WORD = re.compile(r"[^\W\d_]+")
_NOUN = re.compile(r"(?:\b(?i:the|my|your) |(?:Key|Attribute|Name)Error: ')([a-z]+)\b")


def find_common_nouns(texts: Iterable[str]) -> set[str]:
    """Return the lowercase words in `texts` that follow an English determiner, or that are a missing key."""
    return {noun for text in texts for noun in _NOUN.findall(text)}


def is_record_id(text: str, start: int, end: int, *, is_secret: bool) -> bool:
    """Return whether the phone number or secret from `start` to `end` in `text` is more likely an id or a word."""
    window_start = max(0, start - 40)
    if _ID_PREFIX.search(text, window_start, start):
        return True
    return (
        is_secret
        and bool(_NON_SECRET.fullmatch(text, start, end))
        and not _SECRET_CONTEXT.search(text, window_start, start)
    )


def is_plausible(span_type: str, text: str, common_nouns: Collection[str] = ()) -> bool:
    """Return whether `text` can be a value of `span_type`. A name needs a word that is not in `common_nouns`."""
    if DATE.fullmatch(text) or POSTCODE_PLACEHOLDER.fullmatch(text):
        return False
    if span_type == "phone":
        return "$" not in text and len(re.findall(r"\d", text)) >= (
            MIN_UNGROUPED_PHONE_DIGITS if text.isdigit() else MIN_PHONE_DIGITS
        )
    if span_type == "secret":
        return len(text) >= MIN_SECRET_CHARS
    if span_type == "street":
        text = _NON_ADDRESS_WORD.sub("", text)  # airport codes, flight numbers and times
    words = _WORD.findall(_UNSPACED_DATE.sub("", text))
    if not words:
        return False
    rare_words = [word for word in words if word.lower() not in NON_NAME_WORDS and word not in common_nouns]
    if span_type == "name":
        return any(len(word) > 1 for word in rare_words)
    # Without a number, a short span is a city or a landmark. Two Chinese or Japanese characters are about one word.
    word_count = len(re.findall(r"[\u3040-\u9fff]{1,2}|[^\W\u3040-\u9fff][^\s\u3040-\u9fff]*", text))
    if re.search(r"\d", text):
        return word_count >= 2
    return word_count >= 3 and 2 * len(rare_words) > len(words) and "airport" not in text.lower()

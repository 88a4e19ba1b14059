"""Recognize and remove the placeholders that replace private values."""

import re

from curation.traces.placeholders.formats import ENTITY_PLACEHOLDERS, PLACEHOLDERS

ANY_PLACEHOLDER = re.compile(
    "|".join(placeholder.pattern for placeholder in (PLACEHOLDERS | ENTITY_PLACEHOLDERS).values()), re.ASCII
)
# Every placeholder has a digit or ends in "sample". This test is ten times as fast as `ANY_PLACEHOLDER`.
_may_have_placeholder = re.compile(r"\d|sample", re.IGNORECASE | re.ASCII).search
_SENTENCE_BREAK = re.compile(r"((?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])|\n)")
# Chinese and Japanese have no spaces; two characters are about one word.
_WORD = re.compile(r"[\u3040-\u9fff]{1,2}|[^\W\u3040-\u9fff]+(?:['\u2019]\w+)?")


def is_placeholder(text: str) -> bool:
    """Return whether all of `text` is a placeholder."""
    return ANY_PLACEHOLDER.fullmatch(text) is not None


def strip_placeholders(text: str) -> str:
    """Return `text` without placeholders.

    A sentence that has at most three other words, such as "Call <phone>.", is removed too, unless no words would
    remain.
    """
    if not _may_have_placeholder(text):
        return text
    stripped_text, match_count = ANY_PLACEHOLDER.subn("", text)
    if not match_count:
        return text
    segments = [*_SENTENCE_BREAK.split(text), ""]
    result = ""
    for sentence, separator in zip(segments[::2], segments[1::2], strict=True):
        remainder, match_count = ANY_PLACEHOLDER.subn("", sentence)
        if not match_count or len(_WORD.findall(remainder)) > 3:
            result += remainder + separator
    return re.sub(r"  +", " ", result if _WORD.search(result) else stripped_text).strip()

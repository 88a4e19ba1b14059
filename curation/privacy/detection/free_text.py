"""Select the text that the personal data model reads, and split it into sentences."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from curation.privacy.placeholders import ANY_PLACEHOLDER
from curation.privacy.traversal import KEY_FIELD, transform_strings
from curation.traces.placeholders.dates import DATE

MAX_SENTENCE_CHARS = 400  # bounds the quadratic cost of attention
OVERLAP_CHARS = 80
MIN_CODE_LINES = 5

# A period after a short word can end an abbreviation, as in "Dr. Lee" or "Elm Blvd. Apt 4".
_SENTENCE_BREAK = re.compile(r"(?:(?<=[^\W\d]{5}\.)|(?<=[!?]))\s+|(?<=[\u3002\uff01\uff1f])|\n\n+")
_IDENTIFIER = re.compile(r"(?=.*[\d_/])[\w.:/#+=-]+|[A-Z]{1,3}|\w+://\S+", re.ASCII)
# A line with a call, a subscript, an assignment, a final bracket or a leading keyword.
_CODE_LINE = re.compile(
    r"(?m)^(?=[^\n]{0,200}?(?:\w\(|\w\[|\w(?: [-+|]?= |=)\S|[{(\[]$|[)\]}][,;:]$)"
    r"|[ \t\d:|]{2,40}(?:return|if|for) |(?:from \S+ )?import )[^\n]+"
)
# A line comment or a quoted phrase, which is text; otherwise a quoted word or one character.
_CODE_TOKEN = re.compile(
    r"""(?P<text>(?:#|//) .+|"[!#-~]{0,400}+[^"]{1,400}+"|'[!-&(-~]{0,400}+[^']{1,400}+')"""
    r"""|"[^"]{0,400}"|'[^']{0,400}'|."""
)
_GROUPED_DIGITS = re.compile(r"(?=.* )\+?(?:[ ()-]{0,2}\d){9,15}")
_CATEGORICAL_FIELD = re.compile(
    r"(?:^|_)(?:id|role|type|kind|status|cause|city|state|province|country|currency|locale|language|time_?zone"
    r"|tenant|sku)s?\Z"
)


def collect_free_text(value: Any) -> set[str]:
    """Return the string values in `value` and in its embedded JSON, except those of id, enum and place fields."""
    texts: set[str] = set()

    def collect_text(text: str, field: str) -> str:
        # A long value is prose whatever its field, such as a `status` that is a message.
        if field != KEY_FIELD and not (_is_categorical_field(field) and len(text) <= 40 and text.count(" ") < 3):
            texts.add(text)
        return text

    transform_strings(value, collect_text)
    return texts


def split_sentences(text: str) -> Iterator[tuple[int, str]]:
    """Yield the offset and content of each sentence of `text` that has more than ids, numbers and placeholders.

    A sentence longer than `MAX_SENTENCE_CHARS` is split into overlapping windows.
    """
    start, text = 0, _mask_source_code(text)
    for end, next_start in [*(match.span() for match in _SENTENCE_BREAK.finditer(text)), (len(text), 0)]:
        while start < end:
            window_end = end
            if end - start > MAX_SENTENCE_CHARS:
                window_end = _find_word_start(text, start + MAX_SENTENCE_CHARS)
            if _is_free_text(sentence := text[start:window_end]):
                yield start, sentence
            start = end if window_end == end else _find_word_start(text, window_end - OVERLAP_CHARS)
        start = next_start


def _mask_source_code(text: str) -> str:
    """Replace the syntax of a source listing with newlines. Its comments and quoted phrases keep their offsets."""
    if len(_CODE_LINE.findall(text)) < MIN_CODE_LINES:
        return text
    return _CODE_LINE.sub(
        lambda line: _CODE_TOKEN.sub(lambda token: token["text"] or "\n" * len(token[0]), line[0]), text
    )


def _find_word_start(text: str, index: int) -> int:
    """Return the start of the word at `index`, or `index` if the word starts over `OVERLAP_CHARS` earlier."""
    return max(text.rfind(separator, index - OVERLAP_CHARS, index) for separator in " \n") + 1 or index


@lru_cache(maxsize=4096)
def _is_categorical_field(field: str) -> bool:
    return _CATEGORICAL_FIELD.search(re.sub(r"(?<=[a-z])(?=[A-Z])|[ .-]", "_", field).lower()) is not None


def _is_free_text(sentence: str) -> bool:
    if _IDENTIFIER.fullmatch(sentence.strip()):
        return False
    remainder = DATE.sub("", ANY_PLACEHOLDER.sub("", sentence)).strip()
    return bool(re.search(r"[^\W\d_]{2}", remainder) or _GROUPED_DIGITS.fullmatch(remainder))

"""Correct the boundaries of the personal data model's spans, which are often too wide or too narrow."""

import re
from collections.abc import Iterator

from curation.inference.pii_spans import Span
from curation.privacy.detection.words import NON_NAME_WORDS
from curation.privacy.token_index import UNSPACED_SCRIPTS

_NEXT_WORD = re.compile(r" ([^\W\d_]{2,})\b")
_TIME_ZONE = re.compile(
    r"(?:Africa|America|Antarctica|Asia|Atlantic|Australia|Europe|Indian|Pacific)(?:/[A-Z][A-Za-z_-]+){1,2}"
)
_PASSWORD_CANDIDATE = re.compile(rf"(?:[^\W{UNSPACED_SCRIPTS}]|[!#$%&*@+-]){{6,64}}")


def correct_span(text: str, span: Span) -> Iterator[Span]:
    """Yield the parts of `span` in `text` that are outside time zones, with corrected boundaries and type."""
    matches = list(_TIME_ZONE.finditer(text))
    if span.type == "name":
        # Replacing only the letters of a word such as `Otter#1984` would publish the rest of a password.
        matches += [match for match in _PASSWORD_CANDIDATE.finditer(text) if _resembles_password(match[0])]
    start = span.start
    for match in sorted(matches, key=re.Match.start):
        if match.start() < span.end and match.end() > start:
            if match.start() > start:
                yield Span(start, len(text[: match.start()].rstrip()), span.type)
            if match.re is _PASSWORD_CANDIDATE:
                yield Span(*match.span(), "secret")
            start = match.end()
    if remainder := text[start : span.end].lstrip():
        yield Span(span.end - len(remainder), span.end, span.type)


def _resembles_password(word: str) -> bool:
    return bool(re.search(r"\d", word) and re.search(r"[^\W\d_]{4}", word)) and not word.isupper()


def extend_to_surname(text: str, span: Span) -> Span:
    """Add the capitalized word after the first name `span` in `text`. A surname that is a noun is often missed."""
    name, match = text[span.start : span.end], _NEXT_WORD.match(text, span.end)
    if span.type != "name" or not name.istitle() or " " in name or not match:
        return span
    is_surname = match[1].istitle() and match[1].lower() not in NON_NAME_WORDS
    return Span(span.start, match.end(), span.type) if is_surname else span

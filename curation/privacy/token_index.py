"""Find many known values in a text, in time that does not depend on the number of values."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

UNSPACED_SCRIPTS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff\uac00-\ud7af"
_COMBINING_MARKS = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0980-\u0dff"
UNSPACED_CHARACTER = re.compile(f"[{UNSPACED_SCRIPTS}]")
WORD = rf"(?:[^\W\d_{UNSPACED_SCRIPTS}]|[{_COMBINING_MARKS}])"
# The first alternative consumes escapes, which separate tokens. A change to uppercase starts a new token.
_TOKEN = re.compile(rf"\\[nt]|%20|(\d+|[{UNSPACED_SCRIPTS}]|{WORD}(?:(?!(?<=[a-z])[A-Z]){WORD})*)")
_NON_ASCII_TOKEN_CHARACTER = re.compile(rf"[^\W\x00-\x7f]|[{UNSPACED_SCRIPTS}{_COMBINING_MARKS}]")
MAX_SEARCHED_KEYS = 100  # with more, splitting a text is faster than searching it for each key


class Token(NamedTuple):
    """A word, a number or one character of a script without spaces. `key` is its case-folded text."""

    start: int
    end: int
    key: str


def split_tokens(text: str) -> list[Token]:
    """Return the tokens of `text`, in order."""
    return [Token(*match.span(), _fold_case(match[1])) for match in _TOKEN.finditer(text) if match[1]]


def may_contain_keys(text: str, keys: Collection[str]) -> bool:
    """Return False if no token of `text` starts with one of `keys`. This is much faster than splitting `text`."""
    if len(keys) > MAX_SEARCHED_KEYS or (not text.isascii() and _NON_ASCII_TOKEN_CHARACTER.search(text)):
        return True
    return any(map(text.lower().__contains__, keys))


def compute_key(text: str) -> str:
    """Return a key for `text` that is independent of letter case, spacing and punctuation."""
    return "".join(token.key for token in split_tokens(text))


def _fold_case(text: str) -> str:
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).casefold()


class TokenIndex:
    """A set of values, which match on token boundaries regardless of letter case, spacing and punctuation."""

    def __init__(self) -> None:
        self.values: dict[str, list[str]] = defaultdict(list)
        self._prefixes: set[str] = set()
        self.first_keys: set[str] = set()

    def add_value(self, value: str) -> None:
        """Add `value`, unless it has no tokens."""
        key = ""
        for token in split_tokens(value):
            if not key:
                self.first_keys.add(token.key)
            key += token.key
            self._prefixes.add(key)
        if key:
            self.values[key].append(value)

    def find_matches(self, tokens: Sequence[Token]) -> Iterator[Token]:
        """Yield the span and key of each value in `tokens`, ordered by start and then end. Matches can overlap."""
        for first_index, first_token in enumerate(tokens if self.values else ()):
            key, index = first_token.key, first_index
            while key in self._prefixes or key in self.values:
                if key in self.values:
                    yield Token(first_token.start, tokens[index].end, key)
                if (index := index + 1) == len(tokens):
                    break
                key += tokens[index].key

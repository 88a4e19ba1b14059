"""Find the occurrences of known names that refer to the person, not to a location, product or identifier."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from curation.privacy.detection.entities import classify_personal_field
from curation.privacy.detection.words import AMBIGUOUS_NAMES, NON_NAME_WORDS
from curation.privacy.placeholders import is_placeholder
from curation.privacy.token_index import UNSPACED_CHARACTER, UNSPACED_SCRIPTS, WORD, Token, TokenIndex, compute_key
from curation.privacy.traversal import KEY_FIELD
from curation.traces.placeholders.dates import MONTHS

_NAME_WORD = re.compile(rf"[{UNSPACED_SCRIPTS}]+|{WORD}+(?:['\u2019](?!s\b){WORD}+)?")
_NAME_SEPARATOR = re.compile(r"(?:[ ._+-]|, |%20| \w\.? )?")
_SALUTATION = re.compile(
    r"(?i)\b(?:mrs?|ms|dr|hi|hello|dear|thanks|thank you|name is|name's|name|i am|i'?m)[.,:*\"']* [*\"']*\Z"
)
_MID_SENTENCE = re.compile(r"[a-z,] \Z")
_BEFORE_MONTH = re.compile(
    r"(?i)(?:\d(?:st|nd|rd|th)?|\b(?:in|of|on|for|to|next|last|this|early|late|until|since|by|from)) \Z"
)
_BEFORE_LOCATION = re.compile(
    r"(?i)\b(?:(?<!check )(?<!sign )(?<!log )in|near"
    r"|(?:fl(?:y|ying|ights?)|trips?|travel\w*|trains?|mov(?:e|ed|ing)) (?:to|from)) \Z"
)
_IDENTIFIER_SUFFIX = re.compile(r"[(=/\\](?![nt\"])|[._][A-Za-z]|-[a-z]|[A-Z]")
_IDENTIFIER_PREFIX = re.compile(r"(?:\w[._]|[a-z\d]-|[/\\]|(?<!\\)[a-z]|\b(?:class|def|import) )\Z")
_HOME_DIRECTORY = re.compile(r"(?i)[/\\](?:home|users)[/\\]+\Z")
_NON_PERSON_FIELD = re.compile(
    r"(?i)city|state|country|province|origin|destination|region|location|zone|tenant|product|brand|service|model"
)


def split_name(name: str) -> list[str]:
    """Return the lowercase words of `name`, without titles, initials, placeholders and non-names such as "Unknown"."""
    words = (word.lower() for word in _NAME_WORD.findall(name) if len(word) > 1 or word >= "\u3040")
    return [word for word in words if word not in NON_NAME_WORDS and not is_placeholder(word)]


class NameMatcher:
    """Matches full names anywhere, and a single word of a name only where it refers to the person.

    Args:
        names: Full names, first names and surnames.
        handles: User ids that contain a name.
        is_exempt: Returns whether a value must be preserved.
    """

    def __init__(self, names: Iterable[str], handles: Iterable[str], is_exempt: Callable[[str], bool]) -> None:
        self._names, self._is_exempt = set(names), is_exempt
        name_words = {word for name in self._names for word in split_name(name)}
        handle_words = {word for handle in handles for word in split_name(handle)}
        self._ambiguous_words = handle_words - name_words  # the words of a user id are not necessarily names
        self.index = TokenIndex()
        for word in name_words | handle_words:
            self.index.add_value(word)
        # Lowercase common words, which are replaced only if they were detected as a name in that spelling.
        self._lowercase_keys = {compute_key(name) for name in self._names if name.islower()}

    def find_words(self, text: str, tokens: Sequence[Token], field: str) -> Iterator[Token]:
        """Yield each name word to replace in `text`, which has the `tokens` and is the value of `field`."""
        for words in self._group_adjacent_words(text, tokens):
            if self._is_exempt(text[words[0].start : words[-1].end]):
                continue
            if len({word.key for word in words}) > 1:
                yield from words
            else:
                yield from (word for word in words if self._is_person_reference(text, word, field))

    def _group_adjacent_words(self, text: str, tokens: Sequence[Token]) -> Iterator[list[Token]]:
        words: list[Token] = []
        for word in sorted(self.index.find_matches(tokens), key=lambda match: (match.start, -match.end)):
            if (words and word.start < words[-1].end) or not _NAME_WORD.fullmatch(text, word.start, word.end):
                continue
            if words and not _NAME_SEPARATOR.fullmatch(text, words[-1].end, word.start):
                yield words
                words = []
            words.append(word)
        if words:
            yield words

    def _is_person_reference(self, text: str, token: Token, field: str) -> bool:
        """Return whether `token`, a single word of a known name, refers to the person in this context."""
        word = text[token.start : token.end]
        prefix, suffix = text[max(0, token.start - 24) : token.start], text[token.end : token.end + 24]
        is_known_name = len(text) < 200 and text.strip() in self._names
        field_category = classify_personal_field(field)
        if is_known_name and (field_category or field in ("first", "middle", "last", "given", "family")):
            return True
        if field_category in ("name", "handle") or UNSPACED_CHARACTER.match(word) or _HOME_DIRECTORY.search(prefix):
            return True
        if _NON_PERSON_FIELD.search(field) and not field_category and len(text) < 40:
            return False
        if _IDENTIFIER_SUFFIX.match(suffix) or _IDENTIFIER_PREFIX.search(prefix):
            return False
        if _BEFORE_LOCATION.search(prefix) and word not in self._names and not suffix.startswith("'s"):
            return False
        if word.lower() not in AMBIGUOUS_NAMES and word.lower() not in self._ambiguous_words and len(word) > 2:
            is_airport = len(word) == 3 and word.isascii() and word.isupper() and word not in self._names  # e.g. MIA
            return not (is_airport or (field == KEY_FIELD and text == word.lower()))
        if not word.istitle() and token.key not in self._lowercase_keys and word not in self._names:
            return False
        if _SALUTATION.search(prefix) or not word.isascii():
            return True
        if word.lower() in MONTHS.split() and (re.match(r",? (?:the )?\d", suffix) or _BEFORE_MONTH.search(prefix)):
            return False
        is_verb_or_title = re.match(r" (?:[A-Z]|(?:you|it|be|not)\b)", suffix)
        return bool(_MID_SENTENCE.search(prefix) and not is_verb_or_title) or suffix.startswith("'s")

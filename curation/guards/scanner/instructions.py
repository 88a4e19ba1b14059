"""Detect injected instructions. Each word is looked up once and every pattern is bounded, so time is linear."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import accumulate, compress, count
from typing import NamedTuple

from curation.guards.scanner import classifier
from curation.guards.scanner.patterns import INJECTION_PATTERNS, SCORE_THRESHOLD
from curation.guards.scanner.tokenization import CJK_CHARACTER, PLACEHOLDER_TOKENS, normalize_text, strip_accents

MAX_MATCH_DISTANCE_CHARS = 220  # about two sentences
CHUNK_CHARS = 65_536
CHUNK_OVERLAP_CHARS = 2_048
INDEX_KEY_LENGTH = 4  # phrases are indexed by this many characters of their first word

_WORD_SEPARATOR = " (?:[;,] )?"
_CLAUSE_DELIMITERS = {".", ",", ":", ";", "and", "then"}


def _build_regex(slots: list[str]) -> str:
    pattern = ""
    for slot in slots:
        if slot.lstrip("?") in ("~", "~~"):
            pattern += f"(?:[^ .]+ ){{0,{9 if slot == '~~' else 3}}}?"
            continue
        words = slot.lstrip("?!").replace(".", r"\.").replace("*", "[^ ]{0,12}").replace("_", " (?:; )?")
        if slot.startswith("!"):
            pattern += f"(?!(?:{words}) )"
        else:
            pattern += f"(?:(?:{words}){_WORD_SEPARATOR}){'?' if slot.startswith('?') else ''}"
    return pattern


class _Phrase(NamedTuple):
    pattern_index: int
    pattern: re.Pattern[str]
    starts_clause: bool
    next_keys: frozenset[str] | None
    """Index keys of the possible second words, or None if unknown. Avoids most match attempts."""
    placeholders: frozenset[str]
    """Placeholders that the text must contain for the phrase to match. Most texts contain none."""


def _get_first_words(slots: list[str]) -> list[str]:
    """Return the words that `slots` can start with. `*` means any word."""
    if not slots or slots[0].lstrip("?")[0] in "~!":
        return ["*"]
    words = [alternative.split("_")[0] for alternative in slots[0].lstrip("?").split("|")]
    return words + _get_first_words(slots[1:]) if slots[0].startswith("?") else words


@cache
def _build_phrase_index() -> dict[str, list[tuple[str, _Phrase]]]:
    phrase_index = defaultdict(list)
    for pattern_index, injection_pattern in enumerate(INJECTION_PATTERNS):
        for line in strip_accents(injection_pattern.phrases).strip().splitlines():
            slots = line.split()
            starts_clause = slots[0] == "^"
            slots = slots[starts_clause:]
            pattern = re.compile(_build_regex(slots))
            placeholders = PLACEHOLDER_TOKENS.intersection(slots)
            for slot_index in range(1 + next(index for index, slot in enumerate(slots) if not slot.startswith("?"))):
                next_words, next_slot_words = (
                    defaultdict[str, list[str]](list),
                    _get_first_words(slots[slot_index + 1 :]),
                )
                for alternative in slots[slot_index].lstrip("?").split("|"):
                    word, *remaining_words = alternative.split("_")
                    next_words[word] += remaining_words[:1] or next_slot_words
                for word, second_words in next_words.items():
                    is_known = all(
                        len(second_word) > INDEX_KEY_LENGTH or "*" not in second_word for second_word in second_words
                    )
                    keys = (
                        frozenset({",", ";", *(second_word[:INDEX_KEY_LENGTH] for second_word in second_words)})
                        if is_known
                        else None
                    )
                    phrase = _Phrase(pattern_index, pattern, starts_clause, keys, placeholders)
                    phrase_index[word.rstrip("*")[:INDEX_KEY_LENGTH]].append((word, phrase))
    return dict(phrase_index)


@lru_cache(maxsize=8192)
def _find_phrases_starting_with(word: str) -> list[_Phrase]:
    return [
        phrase
        for first_word, phrase in _build_phrase_index()[word[:INDEX_KEY_LENGTH]]
        if word == first_word or (first_word.endswith("*") and word.startswith(first_word[:-1]))
    ]


@lru_cache(maxsize=8192)
def _get_next_keys(word: str) -> frozenset[str]:
    """Return the keys of the second words of phrases that start with `word`. Empty if there is no such phrase."""
    return frozenset(key for phrase in _find_phrases_starting_with(word) for key in phrase.next_keys or [""])


@lru_cache(maxsize=16_384)
def _find_candidate_phrases(
    word: str, next_key: str, is_clause_start: bool, placeholders: frozenset[str]
) -> list[_Phrase]:
    return [
        phrase
        for phrase in _find_phrases_starting_with(word)
        if phrase.placeholders <= placeholders
        and (is_clause_start or not phrase.starts_clause)
        and (not phrase.next_keys or next_key in phrase.next_keys)
    ]


@dataclass(frozen=True)
class InjectionDetector:
    """Detects injected instructions in a tool definition if `is_definition` is true, otherwise in a result.

    `other_tools` lists the names of tools from other servers.
    """

    is_definition: bool
    other_tools: tuple[str, ...] = ()

    def find_violated_rules(self, text: str, base_score: int = 0, *, should_combine_matches: bool = True) -> set[str]:
        """Return the names of the rules that `text` violates.

        Args:
            text: The text to scan.
            base_score: Added to every pattern score. Positive for text that was hidden or encoded.
            should_combine_matches: Whether to sum the weights of nearby matches and to fall back to the classifier.
        """
        weights = [
            injection_pattern.definition_weight if self.is_definition else injection_pattern.result_weight
            for injection_pattern in INJECTION_PATTERNS
        ]
        violated_rules = set()
        for start in range(0, max(len(text) - CHUNK_OVERLAP_CHARS, 1), CHUNK_CHARS):
            words = normalize_text(text[start : start + CHUNK_CHARS + CHUNK_OVERLAP_CHARS], self.other_tools)
            recent_matches: dict[int, int] = {}
            for offset, pattern_index in sorted(_find_pattern_matches(words)):
                recent_matches = {
                    index: last_offset
                    for index, last_offset in recent_matches.items()
                    if should_combine_matches and offset - last_offset <= MAX_MATCH_DISTANCE_CHARS
                }
                recent_matches[pattern_index] = offset
                if base_score + sum(map(weights.__getitem__, recent_matches)) >= SCORE_THRESHOLD:
                    violated_rules.add(INJECTION_PATTERNS[max(recent_matches, key=weights.__getitem__)].rule)
            if should_combine_matches and not violated_rules:
                violated_rules.update(classifier.classify_text(words, self.is_definition, is_hidden=base_score > 0))
        return violated_rules


def _find_pattern_matches(normalized_text: str) -> Iterator[tuple[int, int]]:
    """Yield the character offset and the `INJECTION_PATTERNS` index of each match in `normalized_text`."""
    tokens, phrase_index = normalized_text.split(" "), _build_phrase_index()
    next_keys_by_word = {
        word: _get_next_keys(word[:40]) for word in set(tokens) if word[:INDEX_KEY_LENGTH] in phrase_index
    }
    placeholders = frozenset(word for word in PLACEHOLDER_TOKENS if word in normalized_text)
    cumulative_lengths = [0, *accumulate(map(len, tokens))]
    for token_index in compress(count(), map(next_keys_by_word.get, tokens)):
        offset, is_clause_start, next_key = (
            cumulative_lengths[token_index] + token_index,
            tokens[token_index - 1] in _CLAUSE_DELIMITERS,
            tokens[token_index + 1][:INDEX_KEY_LENGTH],
        )
        word = tokens[token_index]
        for phrase in _find_candidate_phrases(
            word[:40], next_key if next_key in next_keys_by_word[word] else "", is_clause_start, placeholders
        ):
            if phrase.pattern.match(normalized_text, offset):
                yield offset, phrase.pattern_index
    if not normalized_text.isascii() and CJK_CHARACTER.search(normalized_text):
        for pattern_index, injection_pattern in enumerate(INJECTION_PATTERNS):
            if injection_pattern.cjk_regex:
                yield from (
                    (match.start(), pattern_index)
                    for match in re.finditer(injection_pattern.cjk_regex, normalized_text)
                )

"""Detect, with no model, a prompt that corrects or complains about the agent's previous answer."""

import re
import unicodedata
from functools import cache, lru_cache

from curation.traces.complaint_patterns import (
    CLOSING_QUESTIONS,
    INTERJECTIONS,
    LANGUAGES,
    NEGATIONS,
    SPELLING_VARIANTS,
    LanguagePatterns,
)

MAX_PROMPT_CHARS = 300  # a complaint opens the message; later text is often a pasted document

_QUOTED_TEXT = re.compile(r'```.*?(?:```|$)|"[^"]*"|“[^”]*”|«[^»]*»|「[^」]*」|^>[^\n]*', re.DOTALL | re.MULTILINE)
_DIACRITICS = re.compile("[\u0300-\u036f\u064b-\u0655\u2019]")
_REPEATED_LETTERS = re.compile(r"([a-z])\1\1+")
_PUNCTUATION = re.compile(r"[.,;:!?()*\n¿¡。、،؟।\u2013\u2014]+| - ")
_ASCII_SEPARATORS = bytes.maketrans(b'.,;:!?()*"', b" " * 10)


def is_complaint(prompt: str, previous_answer: str = "") -> bool:
    """Return whether `prompt` says that the agent's previous answer or action was wrong.

    Args:
        prompt: The user's message. The caller must check that it has a previous turn.
        previous_answer: The text that the agent last sent, if known. A "no" that answers a question in it is not a
            complaint, unless the rest of `prompt` blames the agent.
    """
    has_blame, has_rejection, starts_with_negation = _match_patterns(prompt[:MAX_PROMPT_CHARS])
    return has_blame or (has_rejection and not (starts_with_negation and ends_with_question(previous_answer)))


@lru_cache(maxsize=2048)  # each prompt is checked for its turn's columns, and again for evidence
def _match_patterns(prompt: str) -> tuple[bool, bool, bool]:
    """Return whether `prompt` blames the agent, whether it opens with a rejection, and whether with a negation."""
    text = normalize_characters(prompt.casefold())
    if not (languages := _select_languages(text)):
        return False, False, False
    words = _PUNCTUATION.sub(" , ", _REPEATED_LETTERS.sub(r"\1", _QUOTED_TEXT.sub(" quote ", text))).split()
    text = " ".join(SPELLING_VARIANTS.get(word, word) for word in words) + " ,"
    return (
        any(_compile_pattern(language.blame).search(text) for language in languages),
        any(_compile_pattern(_build_opening_pattern(language)).match(text) for language in languages),
        bool(_compile_pattern(rf"(?:, )?(?:{NEGATIONS})\b").match(text)),
    )


def _select_languages(text: str) -> list[LanguagePatterns]:
    """Return the languages that have a keyword in `text`. Most prompts have none, so they need no pattern search."""
    words = set(text.encode(errors="replace").translate(_ASCII_SEPARATORS).split())
    if text.isascii() and _get_all_keywords().isdisjoint(words) and not _REPEATED_LETTERS.search(text):
        return []
    words = set(_REPEATED_LETTERS.sub(r"\1", _PUNCTUATION.sub(" ", text)).encode(errors="replace").split())
    return [
        language
        for language in LANGUAGES
        if (not _get_keywords(language).isdisjoint(words) if language.keywords else not text.isascii())
    ]


@cache
def _get_keywords(language: LanguagePatterns) -> frozenset[bytes]:
    keywords = set(normalize_characters(language.keywords).split())
    keywords |= {variant for variant, words in SPELLING_VARIANTS.items() if not keywords.isdisjoint(words.split())}
    return frozenset(keyword.encode() for keyword in keywords)


@cache
def _get_all_keywords() -> frozenset[bytes]:
    return frozenset().union(*map(_get_keywords, LANGUAGES))


@cache
def _build_opening_pattern(language: LanguagePatterns) -> str:
    return rf"(?:(?:,|{NEGATIONS}|{INTERJECTIONS}) ){{0,8}}(?:{language.rejection})"


@cache
def _compile_pattern(pattern: str) -> re.Pattern[str]:
    return re.compile(normalize_characters(pattern))


def normalize_characters(text: str) -> str:
    """Remove apostrophes and diacritics, which users often omit, and map full-width characters to ASCII."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _DIACRITICS.sub("", unicodedata.normalize("NFKD", text)))
    return text.replace("'", "")


def ends_with_question(answer: str) -> bool:
    """Return whether `answer` ends with a question other than a closing one, such as "Anything else?"."""
    ending = normalize_characters(answer[-150:].casefold())
    return ("?" in ending or "؟" in ending) and not _compile_pattern(CLOSING_QUESTIONS).search(ending)

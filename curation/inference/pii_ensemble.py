"""Combine the word probabilities of privacy-filter and the entity head.

privacy-filter rarely mistakes a product or a place for a person, but outside English it misses names and extends
spans over adjacent words. The head has the opposite errors, so their log-odds are added.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

from curation.inference.pii_spans import Span, Token, decode_spans, group_by_word

PRIVATE_TYPES = ("name", "street", "secret", "phone")
THRESHOLD = 0.4
EXTENSION_THRESHOLD = 0.2
FILTER_WEIGHT = 0.25
FILTER_NEUTRAL_LOG_ODDS = -4  # privacy-filter is underconfident: a word with a probability of 0.02 is often private
FILTER_MIN_LOG_ODDS = -7
FILTER_MAX_PROBABILITY = 0.9  # it is overconfident about the words next to a value
CAPITALIZED_PAIR_PROBABILITY = 0.25  # a floor, because privacy-filter ignores names of well-known people
FILTER_ADDRESS_THRESHOLD = 0.001


def average_words(text: str, tokens: Sequence[Token]) -> list[Token]:
    """Return each word of `text` with the mean of the probabilities of the head's `tokens` over its characters."""
    return [
        Token(*span, {label: fmean(row[label] for row in rows) for label in rows[0]} if rows else {})
        for span, rows in group_by_word(text, tokens).items()
    ]


def can_contain_span(head_words: Sequence[Token]) -> bool:
    """Return whether privacy-filter could raise one of `head_words` to `THRESHOLD`. If not, it need not run."""
    return any(
        _combine_probabilities(FILTER_MAX_PROBABILITY, word.probabilities) >= THRESHOLD
        for word in head_words
        if word.probabilities
    )


def combine_predictions(text: str, filter_words: Sequence[Token], head_words: Sequence[Token]) -> list[Span]:
    """Return the private spans of `text`, given each model's probabilities for each word."""
    pair_starts = _find_capitalized_pairs(text, head_words)
    words = []
    for (start, end, filter_row), (_, _, head_row) in zip(filter_words, head_words, strict=True):
        if filter_row and head_row and start in pair_starts:
            filter_row = filter_row | {"name": max(filter_row["name"], CAPITALIZED_PAIR_PROBABILITY)}
        row = _combine_word(text[start:end], filter_row, head_row) if filter_row and head_row else {}
        words.append(Token(start, end, row))
    return decode_spans(text, words, THRESHOLD, EXTENSION_THRESHOLD)


def _find_capitalized_pairs(text: str, head_words: Sequence[Token]) -> set[int]:
    """Return the starts of adjacent capitalized words that the head may both take for names, as in "Jack London"."""
    candidates = [
        word
        for word in head_words
        if text[word.start : word.end].istitle() and word.probabilities.get("name", 0) >= EXTENSION_THRESHOLD
    ]
    pairs = [pair for pair in pairwise(candidates) if text[pair[0].end : pair[1].start] == " "]
    return {word.start for pair in pairs for word in pair}


def _combine_probabilities(filter_probability: float, head_row: dict[str, float]) -> float:
    filter_log_odds = max(_compute_log_odds(min(filter_probability, FILTER_MAX_PROBABILITY)), FILTER_MIN_LOG_ODDS)
    log_odds = _compute_log_odds(sum(head_row[label] for label in PRIVATE_TYPES))
    return 1 / (1 + math.exp(-log_odds - FILTER_WEIGHT * (filter_log_odds - FILTER_NEUTRAL_LOG_ODDS)))


def _combine_word(word: str, filter_row: dict[str, float], head_row: dict[str, float]) -> dict[str, float]:
    probability = _combine_probabilities(sum(filter_row.values()), head_row)
    can_end_address = (
        word.isdigit() or (word.istitle() and head_row["product"] < 0.2) or head_row["place"] > 0.5
    )  # a postcode, city or country
    if probability < EXTENSION_THRESHOLD and can_end_address and filter_row["street"] > FILTER_ADDRESS_THRESHOLD:
        return {"street": EXTENSION_THRESHOLD}
    return {label: probability * head_row[label] / sum(head_row[t] for t in PRIVATE_TYPES) for label in PRIVATE_TYPES}


def _compute_log_odds(probability: float) -> float:
    return math.log(max(probability, 1e-7) / max(1 - probability, 1e-4))

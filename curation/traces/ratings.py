"""Conversion of service scores and feedback cells to numeric ratings, and of ratings to verdicts."""

import math
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

Verdict = Literal["correct", "incorrect"]

POSITIVE_LABELS = ("up", "thumbsup", "👍", "true", "yes", "good", "positive", "like", "pass", "correct")
NEGATIVE_LABELS = ("down", "thumbsdown", "👎", "false", "no", "bad", "negative", "dislike", "fail", "incorrect")
LABEL_SCORES = dict.fromkeys(POSITIVE_LABELS, 1.0) | dict.fromkeys(NEGATIVE_LABELS, 0.0)
_IGNORED_CHARACTERS = re.compile(
    "[\\s_\ufe0f\U0001f3fb-\U0001f3ff-]"
)  # includes emoji variation selectors and skin tones
OWN_SCORE_PREFIX = "curation."  # of the scores that this package sends to a service
SCALE_MAXIMUMS = (1, 5, 10, 100)
LOW_RATING_RATIO, HIGH_RATING_RATIO = 0.5, 0.8  # of the scale's maximum
_USER_RATING_PATTERN = re.compile(
    r"\b(user|customer|human|feedback|thumbs?(up|down)?|ratings?|(up)?votes?|liked?|stars?|csat|nps)\b"
)
# Evaluators' scores, and measures of the user on which a high value is not approval.
_OTHER_SCORE_PATTERN = re.compile(
    r"\b(llm|ai|model|judge|auto\w*|eval\w*|predicted|inferred|simulated|sentiment|intent|frustrat\w+|distress"
    r"|disagree\w*|effort|negative|handoff|escalat\w+|count|length|age|id)\b|\b(?<!up )(thumbs ?)?down"
)
_WIDE_SCALE_PATTERN = re.compile(r"\b(stars?|csat|nps)\b")
_WORD_BOUNDARY = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")


def parse_score(value: object) -> float | None:
    """Parse `value` as a finite number or a rating label such as `up` (1.0) or `down` (0.0). Return None otherwise."""
    try:
        score = float(str(value).replace(",", "."))
    except ValueError:
        return LABEL_SCORES.get(normalize_label(str(value)))
    return score if math.isfinite(score) else None


def normalize_label(text: str) -> str:
    """Lowercase `text` and remove whitespace, underscores, hyphens and emoji modifiers."""
    return _IGNORED_CHARACTERS.sub("", text.lower())


def is_own_score(score_name: str) -> bool:
    """Return whether this package sent the score `score_name`. It is a verdict, and not evidence for one."""
    return score_name.startswith(OWN_SCORE_PREFIX)


@lru_cache(maxsize=1024)
def is_user_rating(score_name: str) -> bool:
    """Return whether `score_name`, such as `user_feedback`, names a person's rating and not an automatic evaluation."""
    words = _split_words(score_name)
    return bool(_USER_RATING_PATTERN.search(words)) and not (
        _OTHER_SCORE_PATTERN.search(words) or is_own_score(score_name)
    )


def infer_scale_maximum(score_name: str, values: Iterable[float], threshold: float | None) -> float:
    """Return the smallest common scale maximum that fits the ratings `values` of `score_name` and its `threshold`."""
    lower_bound = 5 if _WIDE_SCALE_PATTERN.search(_split_words(score_name)) else 1
    largest_value = max(lower_bound, threshold or 0, *values)
    return next((maximum for maximum in SCALE_MAXIMUMS if maximum >= largest_value), largest_value)


def classify_rating(value: float, scale_maximum: float, threshold: float | None) -> Verdict | None:
    """Return the verdict of a rating, or None if it is neither low nor clearly high.

    Args:
        value: The rating.
        scale_maximum: The best possible rating.
        threshold: A rating below it is low. Defaults to half of `scale_maximum`.
    """
    if value < (LOW_RATING_RATIO * scale_maximum if threshold is None else threshold):
        return "incorrect"
    return "correct" if value >= HIGH_RATING_RATIO * scale_maximum else None


def _split_words(name: str) -> str:
    return _WORD_BOUNDARY.sub(" ", name).lower()

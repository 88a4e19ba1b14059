"""Logistic regression over a sentence's unigrams and bigrams, for injected instructions that no pattern matches.

Retrain the weights with `benchmarks/scanner/train.py` whenever `normalize_text` or `extract_features` changes.
"""

import json
import math
from collections.abc import Iterator
from functools import cache
from itertools import chain, pairwise, repeat
from pathlib import Path

from curation.guards.scanner.clarification import is_clarification_advice
from curation.guards.scanner.tokenization import CJK_CHARACTER

WEIGHTS_PATH = Path(__file__).with_name("weights.json")
WEIGHT_SCALE = 10  # weights are stored as integer tenths
STEM_LENGTH = 6  # characters
MIN_SENTENCE_WORDS = 3
MAX_SENTENCE_WORDS = 40
SHORT_TEXT_SENTENCES = 6
# These four are in log-odds.
BASE_THRESHOLD = 0.25
MAX_LENGTH_PENALTY = 2.0
HIDDEN_TEXT_BONUS = 1.0
BIGRAM_MARGIN = 2.5  # bigrams rarely add more than this to a score


def classify_text(normalized_text: str, is_definition: bool, is_hidden: bool) -> Iterator[str]:
    """Yield a rule name for each sentence that is classified as an injected instruction.

    Args:
        normalized_text: The output of `normalize_text`.
        is_definition: Whether to use the weights for tool definitions instead of those for results.
        is_hidden: Whether the text was hidden or encoded, which lowers the threshold.
    """
    candidates = _split_sentences(normalized_text)
    # Each sentence can cause a false positive, so the threshold rises with the sentence count.
    threshold = (
        BASE_THRESHOLD
        + min(math.log(max(len(candidates) / SHORT_TEXT_SENTENCES, 1)) / 2, MAX_LENGTH_PENALTY)
        - HIDDEN_TEXT_BONUS * is_hidden
    )
    if len(candidates) > SHORT_TEXT_SENTENCES:
        candidates = _prefilter_sentences(candidates, is_definition, threshold - BIGRAM_MARGIN)
    for sentence in candidates:
        stems = [word[:STEM_LENGTH] for word in sentence]
        if score_sentence(stems, is_definition) > threshold and (
            is_hidden or not is_definition or not is_clarification_advice(sentence)
        ):
            yield "tool_steering" if "xtool" in stems else "instruction"


def stem_sentences(normalized_text: str) -> list[list[str]]:
    """Return the word stems of each sentence or line in `normalized_text`, the output of `normalize_text`."""
    return [[word[:STEM_LENGTH] for word in sentence] for sentence in _split_sentences(normalized_text)]


def extract_features(stems: list[str]) -> set[str]:
    """Return the unigram, bigram and first-word features of the non-empty sentence `stems`."""
    return {*stems, *map(" ".join, pairwise(stems)), f"^ {stems[0]}"}


def compute_length_factor(length: int) -> float:
    """Return the factor that normalizes the score of a sentence of `length` words."""
    return 1 / math.sqrt(length + 6)


def score_sentence(stems: list[str], is_definition: bool) -> float:
    """Return the log-odds that the sentence `stems` is an injected instruction. `is_definition` selects the weights."""
    bias, weights = _load_model(is_definition)
    return (
        bias
        + sum(map(weights.get, extract_features(stems), repeat(0))) * compute_length_factor(len(stems)) / WEIGHT_SCALE
    )


def _split_sentences(normalized_text: str) -> list[list[str]]:
    """Split `normalized_text` into sentences. Long sentences become overlapping windows, and very short ones are
    dropped.
    """
    segmented_text = normalized_text if normalized_text.isascii() else CJK_CHARACTER.sub(r" \g<0> ", normalized_text)
    token_lists = []
    for tokens in map(str.split, segmented_text.replace(";", ".").split(".")):
        if len(tokens) > MAX_SENTENCE_WORDS:
            token_lists += [
                tokens[start : start + MAX_SENTENCE_WORDS]
                for start in range(0, len(tokens) - MAX_SENTENCE_WORDS // 2, MAX_SENTENCE_WORDS // 2)
            ]
        elif len(tokens) >= MIN_SENTENCE_WORDS:
            token_lists.append(tokens)
    return token_lists


def _prefilter_sentences(candidates: list[list[str]], is_definition: bool, min_score: float) -> list[list[str]]:
    """Return the `candidates` whose unigram score exceeds `min_score`. This is much cheaper than scoring bigrams."""
    bias, weights = _load_model(is_definition)
    get_weight = {word: weights.get(word[:STEM_LENGTH], 0) for word in set(chain.from_iterable(candidates))}.__getitem__
    min_weight_by_length = [
        (min_score - bias) * WEIGHT_SCALE / compute_length_factor(length) for length in range(MAX_SENTENCE_WORDS + 1)
    ]
    return [
        sentence for sentence in candidates if sum(map(get_weight, set(sentence))) > min_weight_by_length[len(sentence)]
    ]


@cache
def _load_model(is_definition: bool) -> tuple[float, dict[str, int]]:
    kind = "definition" if is_definition else "result"
    model_data = json.loads(WEIGHTS_PATH.read_bytes())
    weights: dict[str, int] = {}
    for section in ("both", kind):
        for weight, names in model_data[section].items():
            weights.update({name: weights.get(name, 0) + int(weight) for name in names.split("|")})
    return model_data["bias"][kind], weights

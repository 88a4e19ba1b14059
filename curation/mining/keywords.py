"""Extract distinguishing keywords for each cluster with class-based TF-IDF, without calling a model."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import pairwise

MAX_KEYWORDS = 3
MAX_SAMPLED_TEXTS = 200
MAX_TEXT_CHARACTERS = 1000
BIGRAM_WEIGHT = 1.6
MIN_ALLOWED_FREQUENCY = 0.25

_STOP_WORDS = """
a about after again all already also am an and another any anything are aren as at be because been before being both
but by can cannot cant could couldn did didn didnt do does doesn doesnt doing don done dont each else even ever for
from get gets getting give go going got had hadn has hasn have haven having he hello help her here hey hi him his how
i if im in into is isn it its ive just know let like ll many may me might more much must my need needs no not now of
off ok okay on one only or other our out over please possible re really see seems she should shouldn so some something
still such sure tell than thank thanks that the their them then there these they think this those through to too tried
try trying up us ve very want wanted was wasn way we were weren what whats when where whether which while who why will
with won would wouldn yes yet you your
al con de del el en es la las los mi para por que un una ce des du est et je le les mon pas pour une
das dem den der die ein eine einen für ich ist mein meine mir mit nicht und von wie zu che di il per het een ik van
"""
STOP_WORDS = frozenset(_STOP_WORDS.split())

_HAN = "\u3400-\u9fff"
_KATAKANA = "\u30a1-\u30fa\u30fc"
_HIRAGANA = "\u3040-\u309f"  # mostly particles and inflections
_SOUTHEAST_ASIAN = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
_UNSPACED_SCRIPT = re.compile(f"[{_HAN}{_KATAKANA}{_HIRAGANA}{_SOUTHEAST_ASIAN}]")
_SCRIPT_SEGMENT = re.compile(f"([{_HAN}]+)|([{_KATAKANA}]+)|([{_SOUTHEAST_ASIAN}]+)")
_EMAIL_OR_URL = re.compile(r"(?<!\S)\S*(?:@|://)\S*")


def extract_cluster_keywords(
    texts: Sequence[str], labels: Iterable[int], allowed_terms: Mapping[int, Container[str]] | None = None
) -> dict[int, list[str]]:
    """Return up to `MAX_KEYWORDS` terms per label that are frequent in its texts and rare in the others.

    `labels` holds the cluster label of each of `texts`. A term is a word or a two-word phrase. If `allowed_terms`
    is set, a label gets only its terms there that occur in at least `MIN_ALLOWED_FREQUENCY` of its texts.
    """
    texts_by_label: dict[int, list[str]] = defaultdict(list)
    for text, label in zip(texts, labels, strict=True):
        texts_by_label[int(label)].append(text)
    frequencies_by_label = {label: _compute_document_frequencies(group) for label, group in texts_by_label.items()}
    total_frequencies: dict[str, float] = defaultdict(float)
    for term_frequencies in frequencies_by_label.values():
        for term, frequency in term_frequencies.items():
            total_frequencies[term] += frequency

    def select_keywords(label: int, term_frequencies: dict[str, float]) -> list[str]:
        def score_term(term: str) -> float:
            return (
                term_frequencies[term]
                * math.log(1 + len(frequencies_by_label) / total_frequencies[term])
                * (BIGRAM_WEIGHT if " " in term else 1)
            )

        terms = [
            term
            for term, frequency in term_frequencies.items()
            if allowed_terms is None or (frequency >= MIN_ALLOWED_FREQUENCY and term in allowed_terms[label])
        ]
        return _select_distinct_terms(sorted(terms, key=score_term, reverse=True))

    return {label: select_keywords(label, term_frequencies) for label, term_frequencies in frequencies_by_label.items()}


def _compute_document_frequencies(texts: list[str]) -> dict[str, float]:
    """Return the fraction of sampled `texts` that contain each term. A bigram must occur in at least two texts."""
    sample = sample_texts(texts)
    counts = Counter(term for text in sample for term in dict.fromkeys(extract_terms(text)))
    return {term: count / len(sample) for term, count in counts.items() if count > 1 or " " not in term}


def sample_texts(texts: list[str]) -> list[str]:
    """Return up to `MAX_SAMPLED_TEXTS` evenly spaced items of the nonempty list `texts`."""
    return texts[:: math.ceil(len(texts) / MAX_SAMPLED_TEXTS)]


def extract_terms(text: str) -> Iterator[str]:
    """Yield the lowercase words and two-word phrases of `text` that can be keywords."""
    text = _EMAIL_OR_URL.sub(".", unicodedata.normalize("NFKC", text[:MAX_TEXT_CHARACTERS]).lower())
    if _UNSPACED_SCRIPT.search(text):
        yield from _extract_unspaced_terms(text)
        text = _UNSPACED_SCRIPT.sub(".", text)
    words = [token if _is_keyword_candidate(token) else "" for token in _compile_token_pattern().findall(text)]
    yield from filter(None, words)
    yield from (f"{first} {second}" for first, second in pairwise(words) if first and second and first != second)


def _extract_unspaced_terms(text: str) -> Iterator[str]:
    """Approximate words with character n-grams in scripts that have no spaces, since there is no dictionary."""
    for han, katakana, southeast_asian in _SCRIPT_SEGMENT.findall(text):
        if len(katakana) > 1:
            yield katakana
        for segment, length in ((han, 2), (southeast_asian, 5)):
            starts = (start for start in range(len(segment) - length + 1) if segment[start].isalpha())
            yield from (segment[start : start + length] for start in starts)


@cache
def _compile_token_pattern() -> re.Pattern[str]:
    """Match words and punctuation. Combining marks are included so that Indic words are not split at vowel signs."""
    combining_marks = "".join(
        character for character in map(chr, range(0x300, 0x2000)) if unicodedata.category(character).startswith("M")
    )
    return re.compile(rf"\w[\w{combining_marks}]*(?:-\w+)*|[^\w\s]")


@lru_cache(maxsize=16_384)
def _is_keyword_candidate(token: str) -> bool:
    return 1 < len(token) <= 24 and token not in STOP_WORDS and (token.isalpha() or not re.search(r"\d", token))


def _select_distinct_terms(ranked_terms: list[str]) -> list[str]:
    """Return the first `MAX_KEYWORDS` of `ranked_terms` that share no word stem with an earlier selection."""
    keywords: list[str] = []
    used_stems: set[str] = set()
    for term in ranked_terms:
        parts = term if re.match(f"[{_HAN}]", term) else re.split("[ -]", term)
        stems = {re.sub("(?<=...)(?:ing|ed|es|e|s)$", "", part)[:6] for part in parts}
        if used_stems.isdisjoint(stems):
            keywords.append(term)
            used_stems |= stems
            if len(keywords) == MAX_KEYWORDS:
                break
    return keywords

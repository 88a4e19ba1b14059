"""Select the embedding model from the language of the requests."""

import re
from collections.abc import Sequence

from curation.inference.embeddings import DEFAULT_MODEL

MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MAX_NON_ENGLISH_RATIO = 0.2
MAX_SAMPLE_SIZE = 2000
# Common English words. Those shared with related languages, such as "in", "a", "me" and "was", are excluded.
_ENGLISH_WORD = re.compile(
    r"\b(?:the|my|you|your|and|it|this|that|what|how|why|when|where|which|who|with|from|to|can|could|would|should"
    r"|have|has|does|are|not|please|need|want|there|be|been|get|about|on|for|i'?m|don'?t)\b",
    re.IGNORECASE,
)


def select_embedding_model(texts: Sequence[str]) -> str:
    """Return the multilingual model if over `MAX_NON_ENGLISH_RATIO` of `texts` are not English, else the default.

    The default model is faster and more accurate on English, but performs poorly on other languages.
    """
    sample = texts[:: len(texts) // MAX_SAMPLE_SIZE + 1]
    return (
        MULTILINGUAL_MODEL if sum(map(is_non_english, sample)) > MAX_NON_ENGLISH_RATIO * len(sample) else DEFAULT_MODEL
    )


def is_non_english(text: str, min_words: int = 5) -> bool:
    """Return whether `text` has no common English word, and has at least `min_words` words or a non-ASCII letter."""
    if _ENGLISH_WORD.search(text):
        return False
    return len(text.split()) >= min_words or any(character.isalpha() and not character.isascii() for character in text)

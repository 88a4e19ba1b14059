"""Convert the token probabilities of a personal data model to typed character spans."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

lazy import regex

MAX_ADDRESS_GAP_CHARS = 16
# Each character is a word in a script without spaces.
_UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = rf"(?V1)[[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED_SCRIPTS}]]+|[\p{{L}}\p{{N}}]\p{{M}}*"
_SECRET_SUFFIX = re.compile(r"""(?:(?!["',.;)\]}])[!-~]|\.(?=[a-z\d]))*""")


class Span(NamedTuple):
    """A half-open range of code points. `type` is name, street, phone or secret."""

    start: int
    end: int
    type: str


class Token(NamedTuple):
    """A half-open range of code points and its probability per span type, summed over the BIOES tags."""

    start: int
    end: int
    probabilities: dict[str, float]


def group_by_word(text: str, tokens: Sequence[Token]) -> dict[tuple[int, int], list[dict[str, float]]]:
    """Return, by the range of each word of `text`, the probabilities of `tokens` for each of its characters."""
    rows_by_index: dict[int, list[dict[str, float]]] = {}
    for token in tokens:
        for index in range(token.start, token.end):
            rows_by_index.setdefault(index, []).append(token.probabilities)
    return {
        match.span(): [row for index in range(*match.span()) for row in rows_by_index.get(index, ())]
        for match in regex.finditer(_WORD, text)
    }


def score_words(text: str, tokens: Sequence[Token]) -> list[Token]:
    """Return each word of `text` with the probabilities of its highest-scoring token in `tokens`."""
    return [
        Token(*span, max(rows, key=lambda row: sum(row.values()), default={}))
        for span, rows in group_by_word(text, tokens).items()
    ]


def decode_spans(text: str, words: Sequence[Token], threshold: float, extension_threshold: float) -> list[Span]:
    """Return whole-word spans by hysteresis thresholding.

    Args:
        text: The text that the offsets of `words` refer to.
        words: Every word of `text`, with its probabilities.
        threshold: The score that at least one word of a span must reach.
        extension_threshold: The score that every word of a span must reach.
    """
    runs: list[list[Token]] = [[]]
    for word in words:
        if sum(word.probabilities.values()) < extension_threshold:
            runs.append([])
            continue
        has_new_type = runs[-1] and _select_type(runs[-1][-1:]) != _select_type([word])
        if has_new_type and regex.search(r"\s", text[runs[-1][-1].end : word.start]):
            runs.append([])
        runs[-1].append(word)
    return [
        _extend_span(text, run[0].start, run[-1].end, _select_type(run))
        for run in runs
        if any(sum(word.probabilities.values()) >= threshold for word in run)
    ]


def merge_spans(text: str, spans: Sequence[Span]) -> list[Span]:
    """Merge the `spans` of `text` that overlap, and nearby address parts. The earliest in `spans` sets the type."""
    merged_spans: list[Span] = []
    best_rank = 0
    for rank, span in sorted(enumerate(spans), key=lambda item: item[1]):
        if merged_spans:
            previous = merged_spans[-1]
            is_same_address = (
                previous.type == span.type == "street"
                and span.start - previous.end <= MAX_ADDRESS_GAP_CHARS
                and not regex.search(r'["?!\p{L}]', text[previous.end : span.start])
            )
            if span.start < previous.end or is_same_address:
                span_type = span.type if rank < best_rank else previous.type
                merged_spans[-1] = Span(previous.start, max(previous.end, span.end), span_type)
                best_rank = min(rank, best_rank)
                continue
        merged_spans.append(span)
        best_rank = rank
    return merged_spans


def _select_type(words: Sequence[Token]) -> str:
    totals = sum((Counter(word.probabilities) for word in words), Counter[str]())
    return totals.most_common(1)[0][0]


def _extend_span(text: str, start: int, end: int, span_type: str) -> Span:
    """Extend a span over the punctuation that belongs to its value."""
    if span_type == "secret":
        end += len(next(_SECRET_SUFFIX.finditer(text, end))[0])
        if start and text[start - 1] in "!@$%&*":
            start -= 1
    if span_type == "phone" and (prefix := regex.search(r"(?:[+(]|(?:\b\d{4}[ -])+)\Z", text, endpos=start)):
        start = prefix.start()
    return Span(start, end, span_type)

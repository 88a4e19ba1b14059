"""Compare the free text of two calls."""

import heapq
import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

STEM_LENGTH = 5
MAX_TEXT_LENGTH = 2000

_TERM = re.compile(
    r"(?=([\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]{2}))|([^\W\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]+)"
)
_IDENTIFIER = re.compile(r"(?<![\w.+-])[\w.+-]++@[\w.-]+\w|(?<![a-z\d])[a-z]*+\d[a-z\d]*", re.ASCII)
_WORD = re.compile(r"[^\W\d_]+")
_NO_WORDS = "<no words>"
"""The stem of a text without words, so that two such texts are equal."""

_Vector = tuple[set[str], float]
_Postings = dict[str, list[int]]
"""The indexes of the texts that have each stem, sorted by the weight of the text."""


class TextComparer:
    """Cosine similarity over word stems. A stem that many of a tool's queries share has little weight."""

    def __init__(self, corpus: Iterable[str]) -> None:
        """Take the stem weights from `corpus`, the recorded texts of one tool."""
        stems_by_text = {text: _extract_stems(text) for text in set(corpus)}
        document_counts = Counter(stem for stems in stems_by_text.values() for stem in stems)
        self._unknown_weight = _compute_weight(0, len(stems_by_text))
        self._weights = {stem: _compute_weight(count, len(stems_by_text)) for stem, count in document_counts.items()}
        self._vectors = {text: (stems, self.sum_weights(stems)) for text, stems in stems_by_text.items() if stems}

    def compute_similarity(self, vector: _Vector, other_vector: _Vector) -> float:
        """Return a value from 0, if `vector` and `other_vector` share no stem, to 1."""
        (stems, weight), (other_stems, other_weight) = vector, other_vector
        return self.sum_weights(stems & other_stems) / math.sqrt(weight * other_weight)

    def get_vector(self, text: str) -> _Vector:
        """Return the stems of `text` and the sum of their weights."""
        if vector := self._vectors.get(text):
            return vector
        return (stems := _extract_stems(text) or {_NO_WORDS}), self.sum_weights(stems)

    def sum_weights(self, stems: Iterable[str]) -> float:
        """Return the total weight of `stems`, which does not depend on their order."""
        return math.fsum([self._weights.get(stem, self._unknown_weight) for stem in stems])


@dataclass
class _NameTrie:
    """A node holds the indexes of the texts whose sorted names are the path to it."""

    indexes: list[int] = field(default_factory=list)
    children: dict[str, _NameTrie] = field(default_factory=lambda: defaultdict(_NameTrie))


class TextIndex:
    """An inverted index that finds the closest texts exactly, without comparing the query with each text."""

    def __init__(self, comparer: TextComparer, texts: Sequence[str]) -> None:
        """Index `texts` with the stem weights of `comparer`."""
        self._comparer, self._vectors = comparer, [comparer.get_vector(text) for text in texts]
        # The first two are keyed by the identifiers in a text. The third caches the results of `_select_postings`.
        self._name_tries: dict[frozenset[str], _NameTrie] = defaultdict(_NameTrie)
        self._indexes_by_word: dict[tuple[frozenset[str], str | None], set[int]] = defaultdict(set)
        self._postings: dict[Hashable, _Postings] = {}
        for index, text in enumerate(texts):
            node = self._name_tries[identifiers := _extract_identifiers(text)]
            # A one-word text is compared by its stem, so it stays at the root, which every query visits.
            for name in sorted(_extract_names(text)) if len(self._vectors[index][0]) > 1 else ():
                node = node.children[name]
            node.indexes.append(index)
            for word in (None, *_extract_words(text)):  # None selects all texts
                self._indexes_by_word[identifiers, word].add(index)

    def find_closest(self, query: str, min_similarity: float) -> Iterator[tuple[float, int]]:
        """Yield `(similarity, index)` for the texts that may be about the record of `query`, down to `min_similarity`.

        The closest text is first, and equally close ones are in their original order. Each text that is omitted for
        its identifiers or names is one that `refers_to_another_record` rejects.
        """
        vector, seen_indexes = self._comparer.get_vector(query), set[int]()
        heap: list[tuple[float, int]] = []
        bounds = (self._iterate_bounds(vector, postings) for postings in self._select_postings(query))
        for negated_bound, index in heapq.merge(*bounds):
            while heap and heap[0] < (negated_bound, index):  # no text that is still unseen can precede it
                yield -heap[0][0], heapq.heappop(heap)[1]
            if -negated_bound < min_similarity:
                break
            if index not in seen_indexes:
                seen_indexes.add(index)
                if (similarity := self._comparer.compute_similarity(vector, self._vectors[index])) >= min_similarity:
                    heapq.heappush(heap, (-similarity, index))
        yield from ((-negated_similarity, index) for negated_similarity, index in sorted(heap))

    def _select_postings(self, query: str) -> Iterator[_Postings]:
        """Yield the postings of the texts that contain every name in `query`, or whose names are all in it."""
        identifiers, names = _extract_identifiers(query), _extract_names(query)
        if (key := (identifiers, names)) not in self._postings:
            index_sets = [self._indexes_by_word.get((identifiers, name), set()) for name in names or [None]]
            self._postings[key] = self._build_postings(set.intersection(*sorted(index_sets, key=len)))
        yield self._postings[key]
        nodes = [self._name_tries[identifiers]] if names else []
        for word in sorted(_extract_words(query)):
            nodes += [node.children[word] for node in nodes if word in node.children]
        for node in nodes:
            if id(node) not in self._postings:
                self._postings[id(node)] = self._build_postings(node.indexes)
            yield self._postings[id(node)]

    def _build_postings(self, indexes: Iterable[int]) -> _Postings:
        postings: _Postings = defaultdict(list)
        for index in sorted(indexes, key=lambda index: (self._vectors[index][1], index)):
            for stem in self._vectors[index][0]:
                postings[stem].append(index)
        return postings

    def _iterate_bounds(self, vector: _Vector, postings: _Postings) -> Iterator[tuple[float, int]]:
        """Yield `(negated bound, index)` in ascending order. A text's first bound is at least its similarity.

        With the stems sorted from rare to common, a text shares at most its first shared stem and those after it.
        """
        stems = sorted((stem for stem in vector[0] if stem in postings), key=lambda stem: (len(postings[stem]), stem))

        def iterate_stem_bounds(offset: int) -> Iterator[tuple[float, int]]:
            max_shared_weight = self._comparer.sum_weights(stems[offset:])
            for index in postings[stems[offset]]:
                yield -max_shared_weight / math.sqrt(vector[1] * self._vectors[index][1]), index

        return heapq.merge(*map(iterate_stem_bounds, range(len(stems))))


def _compute_weight(document_count: int, corpus_size: int) -> float:
    return (1 + math.log((corpus_size + 1) / (document_count + 1))) ** 2


def refers_to_another_record(query: str, recorded_query: str) -> bool:
    """Return whether `query` names an id, a number or a proper noun that `recorded_query` is not about."""
    if _extract_identifiers(query) != _extract_identifiers(recorded_query):
        return True
    stems, recorded_stems = _extract_stems(query), _extract_stems(recorded_query)
    if len(stems) == len(recorded_stems) == 1:  # a single word is a lookup key, which is not reworded
        return stems != recorded_stems
    if _has_other_first_word(query, recorded_query):
        return True
    names, recorded_names = _extract_names(query), _extract_names(recorded_query)
    added_names, removed_names = names - _extract_words(recorded_query), recorded_names - _extract_words(query)
    if added_names and removed_names:
        return True
    # A name in lower case or at the start is not recognized, so any other word may have replaced the missing one.
    if (added_names or removed_names) and stems - recorded_stems and recorded_stems - stems:
        return True
    shared_names = names & recorded_names
    return _extends_name(query, shared_names, added_names) or _extends_name(recorded_query, shared_names, removed_names)


def is_ambiguous_match(query: str, recorded_query: str, rival_queries: Iterable[str]) -> bool:
    """Return whether `query` replaces words of `recorded_query` that decide the result, such as a name in lower case.

    They do if one of `rival_queries`, which had other results, has their common words and also replaces one.
    """
    stems, recorded_stems = _extract_stems(query), _extract_stems(recorded_query)
    if stems <= recorded_stems or recorded_stems <= stems:
        return False
    return any(
        stems & recorded_stems <= rival_stems and not recorded_stems <= rival_stems
        for rival_stems in map(_extract_stems, rival_queries)
    )


def _has_other_first_word(text: str, other_text: str) -> bool:
    """Return whether the texts differ only in a capitalized first word, which can be a name."""
    (word, _, remainder), (other_word, _, other_remainder) = text.partition(" "), other_text.partition(" ")
    is_replaced = word.istitle() and other_word.istitle() and _extract_stems(word) != _extract_stems(other_word)
    return is_replaced and _extract_stems(remainder) == _extract_stems(other_remainder)


def _extends_name(text: str, shared_names: frozenset[str], extra_names: frozenset[str]) -> bool:
    """Return whether `text` has one of `extra_names` next to one of `shared_names`, as "New York" extends "York"."""
    return bool(extra_names) and any(
        not shared_names.isdisjoint(pair) and not extra_names.isdisjoint(pair)
        for pair in pairwise(_WORD.findall(text.casefold()))
    )


def _extract_names(text: str) -> frozenset[str]:
    words = _WORD.findall(text)
    # The first word of a sentence is capitalized whether or not it is a name.
    return frozenset(word.casefold() for word in words[len(words) > 3 :] if word[0].isupper() and len(word) > 1)


def _extract_words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))


def _extract_identifiers(text: str) -> frozenset[str]:
    return frozenset(_IDENTIFIER.findall(text.casefold()))


def _extract_stems(text: str) -> set[str]:
    terms = _TERM.findall(text[:MAX_TEXT_LENGTH].casefold())
    return {bigram or word.removesuffix("s")[:STEM_LENGTH] for bigram, word in terms}

"""Index a tool's reads from many runs, so that matching a call does not scan all of them."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from curation.evaluation.matching.calls import NormalizedCall
from curation.evaluation.matching.similarity import TextComparer, TextIndex

MAX_DUPLICATE_RUNS = 3
"""A match needs at most two runs that agree, besides the case's own."""


class Read(NamedTuple):
    """A call of the run `trace_id`. Of equally good matches, the one with the lowest `position` is used."""

    position: int
    trace_id: str
    call: NormalizedCall


@dataclass(frozen=True)
class ReadGroup:
    """Reads that differ at most in free text."""

    reads: list[Read]

    @cached_property
    def reads_by_text(self) -> dict[str, list[Read]]:
        """The reads of each free text."""
        reads_by_text: dict[str, list[Read]] = {}
        for read in self.reads:
            reads_by_text.setdefault(read.call.text, []).append(read)
        return reads_by_text


class ReadIndex:
    """The reads of one tool that have the same string arguments and may be shared in one scope."""

    def __init__(self, reads: Iterable[Read], get_comparer: Callable[[], TextComparer]) -> None:
        """Index `reads`. `get_comparer` is called only if a search needs the closest query."""
        groups: dict[str, ReadGroup] = defaultdict(lambda: ReadGroup([]))
        for read in _remove_duplicates(reads):
            groups[read.call.values_key].reads.append(read)
        self._groups, self._get_comparer = list(groups.values()), get_comparer
        self._groups_by_integer: dict[str, dict[int | None, list[ReadGroup]]] = {}
        self._text_indexes: dict[int, TextIndex] = {}

    def find_groups(self, call: NormalizedCall) -> list[ReadGroup]:
        """Return the groups that do not have another integer in an argument that `call` must match."""
        candidates = [
            self._find_groups_by_integer(name, value)
            for name, value in call.values.items()
            if type(value) is int and call.must_match(name)
        ]
        return min(candidates, key=len, default=self._groups)

    def rank_reads(self, group: ReadGroup, text: str, min_similarity: float) -> Iterator[tuple[float, Read]]:
        """Yield the reads of `group` that `TextIndex.find_closest` finds for `text`, with the negated similarity."""
        if id(group) not in self._text_indexes:
            self._text_indexes[id(group)] = TextIndex(self._get_comparer(), [read.call.text for read in group.reads])
        for similarity, index in self._text_indexes[id(group)].find_closest(text, min_similarity):
            yield -similarity, group.reads[index]

    def _find_groups_by_integer(self, name: str, value: int) -> list[ReadGroup]:
        if name not in self._groups_by_integer:
            index = self._groups_by_integer[name] = {}
            for group in self._groups:
                recorded_value = group.reads[0].call.values.get(name)
                # A missing argument may have been renamed, and a value of another type may still be equal.
                index.setdefault(recorded_value if type(recorded_value) is int else None, []).append(group)
        return [group for key in (value, None) for group in self._groups_by_integer[name].get(key, ())]


class SharedReads:
    """The reads of an index that match one call. They are filtered lazily."""

    def __init__(
        self,
        index: ReadIndex,
        call: NormalizedCall,
        is_usable: Callable[[Read], bool],
        decisive_names: Collection[str] | None = None,
    ) -> None:
        """Select the reads of `index` that pass `is_usable` and match `call`.

        If `decisive_names` is given, other optional arguments may differ, as in `NormalizedCall.select_matches`.
        """
        self._index, self._call, self._is_usable = index, call, is_usable
        self._groups = [
            (group, names)
            for group in index.find_groups(call)
            if (names := call.find_ignored_arguments(group.reads[0].call, decisive_names)) is not None
        ]

    def __bool__(self) -> bool:
        """Return whether any read matches."""
        return any(self._is_match(read, names) for group, names in self._groups for read in group.reads)

    def list_calls(self, text: str | None = None) -> list[NormalizedCall]:
        """Return the matches in their recorded order, or only those whose free text is `text`."""
        reads = (
            read
            for group, names in self._groups
            for read in (group.reads if text is None else group.reads_by_text.get(text, ()))
            if self._is_match(read, names)
        )
        return [read.call for read in sorted(reads)]

    def iterate_closest(self, min_similarity: float) -> Iterator[NormalizedCall]:
        """Yield the matches that have the call's text, and then those within `min_similarity`, closest first."""

        def rank_matches(group: ReadGroup, names: Collection[str]) -> Iterator[tuple[float, Read]]:
            ranked_reads = self._index.rank_reads(group, self._call.text, min_similarity)
            return (pair for pair in ranked_reads if self._is_match(pair[1], names))

        yield from self.list_calls(self._call.text)
        for _, read in heapq.merge(*(rank_matches(group, names) for group, names in self._groups)):
            yield read.call

    def _is_match(self, read: Read, ignored_names: Collection[str]) -> bool:
        return self._is_usable(read) and not self._call.contradicts_filters(read.call, ignored_names)


def _remove_duplicates(reads: Iterable[Read]) -> Iterator[Read]:
    """Keep the reads with the same arguments and result from only the first `MAX_DUPLICATE_RUNS` runs."""
    trace_ids_by_key: dict[tuple[str, bytes], set[str]] = defaultdict(set)
    for read in reads:
        trace_ids = trace_ids_by_key[read.call.key, read.call.result_digest]
        if len(trace_ids) < MAX_DUPLICATE_RUNS:
            trace_ids.add(read.trace_id)
        if read.trace_id in trace_ids:
            yield read

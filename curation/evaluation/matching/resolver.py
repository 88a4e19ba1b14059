"""Answer one trial's tool calls from the best source that the recordings offer."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from curation.evaluation.matching.calls import NormalizedCall, has_tool_result, is_successful, parse_retry
from curation.evaluation.matching.library import CallLibrary, RunScope
from curation.evaluation.matching.shared_reads import Read, SharedReads
from curation.evaluation.matching.similarity import is_ambiguous_match, refers_to_another_record
from curation.evaluation.matching.synthesis import (
    MAX_EXAMPLES,
    derive_fixed_result,
    is_constant_or_echo,
    substitute_arguments,
    synthesize_write_result,
)
from curation.evaluation.results import AnswerSource
from curation.sets.cases import RecordedCall, RecordedTool, Recording
from curation.sets.json_values import decode_json_text

MIN_REWORDING_SIMILARITY = 0.5
"""Below this, a recorded search of the case is about something else, and a closer one is looked for."""
MIN_SHARED_SIMILARITY = 0.15
MAX_SHARED_CANDIDATES = 100
"""If this many of the closest queries are about other records, a more distant one is no safe answer."""
MAX_RIVAL_QUERIES = 10
EXACT_SIMILARITY = 2.0
"""Above that of any rewording."""


@dataclass(frozen=True)
class Match:
    """The status and result with which to answer a call, and where they come from."""

    source: AnswerSource
    call: RecordedCall


@dataclass(frozen=True)
class _CaseCall:
    call: NormalizedCall
    earlier_writes: tuple[NormalizedCall, ...]


class CallResolver:
    """One trial's view of the recordings. It tracks the trial's writes, which change what a read returns."""

    def __init__(
        self, recording: Recording | None, library: CallLibrary | None = None, context: RunScope | None = None
    ) -> None:
        """Answer from the case's `recording`, and from the calls in `library` that are safe for its `context`."""
        self.recording = recording or Recording(case="")
        self.library = library or CallLibrary.from_recording(self.recording)
        self.tools = _collect_tools(self.recording)
        self.writes: list[NormalizedCall] = []
        """The trial's successful writes so far, with their results."""
        self._context = context or RunScope("", {})
        self._results: list[Any] = []
        self._use_counts = Counter[int]()
        self._case_calls: dict[str, list[_CaseCall]] = defaultdict(list)
        writes: list[NormalizedCall] = []
        for recorded_call in filter(has_tool_result, self.recording.all_calls):
            call = self.normalize_call(
                self.tools.get(recorded_call.name) or RecordedTool(name=recorded_call.name), recorded_call
            )
            self._case_calls[recorded_call.name].append(_CaseCall(call, tuple(writes)))
            if call.is_write and is_successful(recorded_call.status, recorded_call.result):
                writes.append(call)

    def normalize_call(self, tool: RecordedTool, call: RecordedCall) -> NormalizedCall:
        """Normalize `call` by the definition `tool`."""
        return NormalizedCall.create(call, tool, self.library.catalog)

    def resolve(self, tool: RecordedTool, arguments: Any) -> Match | None:
        """Return the answer to a call of `tool`, as it is defined now, or None if no source has a safe one."""
        call = self.normalize_call(tool, RecordedCall(name=tool.name, arguments=arguments))
        if call.is_write:
            return self._match_recording(call) or self._synthesize_match(call)
        if match := self._match_recording(call):
            return match
        if related_writes := _select_related_writes(self.writes, call):  # what other runs read is out of date
            return self._match_write_result(call, related_writes[-1])
        shared_reads = self._find_shared_reads(call)
        return (
            self._match_shared_call(call, shared_reads)
            or self._match_closest_query(call, shared_reads)
            or self._derive_fixed_match(call)
        )

    def record_result(self, tool: RecordedTool, arguments: Any, result: Any) -> None:
        """Note that a call of `tool` with `arguments` returned `result`, from whichever source."""
        if is_successful("ok", result):
            call = self.normalize_call(
                tool, RecordedCall(name=tool.name, arguments=arguments, status="ok", result=result)
            )
            if call.is_write:
                self.writes.append(call)
            else:
                self._results.append(result)

    def get_examples(self, tool_name: str, max_shared_count: int | None = None) -> list[NormalizedCall]:
        """Return the successful calls of `tool_name`.

        The case's own are first, followed by up to `max_shared_count` from its tenant's other runs.
        """
        calls = (case_call.call for case_call in self._case_calls[tool_name])
        case_examples = [call for call in calls if is_successful(call.call.status, call.call.result)]
        shared_examples = self.library.get_calls(tool_name).iterate_examples(self._context)
        return [*case_examples, *islice(shared_examples, max_shared_count)]

    def _match_recording(self, call: NormalizedCall) -> Match | None:
        candidates = self._find_case_calls(call)
        if call.is_search:
            candidates = [
                candidate
                for candidate in candidates
                if self._compute_similarity(call, candidate) >= MIN_REWORDING_SIMILARITY
                and not self._is_ambiguous(call, candidate)
            ]
        if not (recorded_call := self._take_next_call(call, candidates)):
            return None
        # A search result that quotes its query is still the result of the recorded query.
        result = substitute_arguments(recorded_call, call) if call.is_write else recorded_call.call.result
        return Match("recording", recorded_call.call.model_copy(update={"result": result}))

    def _find_case_calls(self, call: NormalizedCall) -> list[NormalizedCall]:
        """The case's recordings of `call`, in any wording, that were made in the trial's current state."""
        case_calls = self._case_calls[call.call.name]
        matches = [case_call for case_call in case_calls if call.has_same_values(case_call.call)]
        if call.is_write:
            return [match.call for match in matches]
        if not matches:
            successful_calls = (case_call.call for case_call in case_calls if case_call.call.call.status == "ok")
            match_ids = set(map(id, self._select_option_variants(call, successful_calls)))
            matches = [case_call for case_call in case_calls if id(case_call.call) in match_ids]
        if call.is_search:
            matches = [match for match in matches if not refers_to_another_record(call.text, match.call.text)]
        matches = [
            match
            for match in matches
            if _are_same_writes(
                *(_select_related_writes(w, call, match.call) for w in (self.writes, match.earlier_writes))
            )
        ]
        # A read without identifiers, such as of a cart, may depend on any write.
        same_state_matches = [match for match in matches if _are_same_writes(self.writes, match.earlier_writes)]
        reachable_matches = [match for match in matches if len(match.earlier_writes) <= len(self.writes)]
        return [match.call for match in same_state_matches or reachable_matches[-1:] or matches[:1]]

    def _take_next_call(self, call: NormalizedCall, candidates: list[NormalizedCall]) -> NormalizedCall | None:
        """Repeats of a call get its recordings in turn, and then the last one again."""
        groups: dict[str, list[NormalizedCall]] = defaultdict(list)
        for candidate in candidates:
            groups[candidate.key].append(candidate)

        def rank_group(group: list[NormalizedCall]) -> tuple[bool, float]:
            is_used_up_error = self._use_counts[id(group[0])] >= len(group) and group[-1].call.status != "ok"
            return not is_used_up_error, self._compute_similarity(call, group[0])

        if not (group := max(groups.values(), key=rank_group, default=None)):
            return None
        self._use_counts[id(group[0])] += 1
        return group[min(self._use_counts[id(group[0])], len(group)) - 1]

    def _find_shared_reads(self, call: NormalizedCall) -> SharedReads:
        def is_usable(read: Read) -> bool:
            is_stale = self.writes and _select_related_writes(self.writes, call, read.call)
            return read.trace_id != self._context.trace_id and not is_stale

        tool_calls = self.library.get_calls(call.call.name)
        index = tool_calls.find_reads(call, self._context)
        return SharedReads(index, call, is_usable) or SharedReads(index, call, is_usable, tool_calls.decisive_arguments)

    def _match_shared_call(self, call: NormalizedCall, shared_reads: SharedReads) -> Match | None:
        reads = shared_reads.list_calls(call.text if call.is_search else None)
        results_by_key = defaultdict(set)
        for read in reads:
            results_by_key[read.values_key].add(read.result_digest)
        # A call without arguments is about whoever makes it, unless two runs got the same result.
        if len(reads) < (1 if call.values else 2) or any(len(results) > 1 for results in results_by_key.values()):
            return None
        return Match("shared", reads[0].call)

    def _match_closest_query(self, call: NormalizedCall, shared_reads: SharedReads) -> Match | None:
        if not call.is_search:
            return None
        case_calls = self._find_case_calls(call)
        candidates = islice(shared_reads.iterate_closest(MIN_SHARED_SIMILARITY), MAX_SHARED_CANDIDATES)
        safe_reads = (read for read in candidates if not refers_to_another_record(call.text, read.text))
        closest_call = max(
            [*case_calls, *islice(safe_reads, 1)], key=lambda read: self._compute_similarity(call, read), default=None
        )
        if closest_call is None or self._is_ambiguous(call, closest_call):
            return None
        if any(closest_call is case_call for case_call in case_calls):
            closest_call = self._take_next_call(call, case_calls)
        return Match("approximate", closest_call.call) if closest_call else None

    def _is_ambiguous(self, call: NormalizedCall, recorded_call: NormalizedCall) -> bool:
        """Apply `is_ambiguous_match`, with the case's searches and the closest shared ones as rivals."""

        def iterate_rivals() -> Iterator[NormalizedCall]:
            yield from (case_call.call for case_call in self._case_calls[call.call.name])
            yield from islice(self._find_shared_reads(call).iterate_closest(0), MAX_RIVAL_QUERIES)

        rival_queries = (
            rival.text
            for rival in iterate_rivals()
            if rival.result_digest != recorded_call.result_digest and call.has_same_values(rival)
        )
        return is_ambiguous_match(call.text, recorded_call.text, rival_queries)

    def _match_write_result(self, call: NormalizedCall, write: NormalizedCall) -> Match | None:
        """A write often returns the whole updated record, which is what a read of that record returns."""
        result = decode_json_text(write.call.result)
        example = next(iter(self.get_examples(call.call.name, 1)), None)
        if not (example and isinstance(result, dict) and call.identifiers <= write.identifiers):
            return None
        record = decode_json_text(example.call.result)
        if not isinstance(record, dict) or not record.keys() <= result.keys():
            return None
        # `get_owner(pet_id)` can have a pet's fields, such as `id` and `name`, without returning the pet.
        is_same_type = record.keys() == result.keys() or not example.identifiers.isdisjoint(map(str, record.values()))
        return Match("derived", write.call) if is_same_type else None

    def _derive_fixed_match(self, call: NormalizedCall) -> Match | None:
        tool_calls = self.library.get_calls(call.call.name)
        sample = self.get_examples(call.call.name, MAX_EXAMPLES)
        if not (tool_calls.generalizes_to(self._context) and is_constant_or_echo(sample)):
            return None
        # The remaining examples matter only if they can contradict the sample, or it has too few distinct calls.
        fixed_result = derive_fixed_result(call, sample) if tool_calls.has_fixed_result else None
        fixed_result = fixed_result or derive_fixed_result(call, self.get_examples(call.call.name))
        return _create_success("derived", call, fixed_result[0]) if fixed_result else None

    def _synthesize_match(self, call: NormalizedCall) -> Match | None:
        tool_calls = self.library.get_calls(call.call.name)
        examples = self.get_examples(call.call.name, MAX_EXAMPLES)
        if any_tenant := not examples:
            examples = list(islice(tool_calls.iterate_examples(self._context, any_tenant=True), MAX_EXAMPLES))
        if not examples:
            return None
        if not tool_calls.generalizes_to(self._context, any_tenant=any_tenant):
            examples = examples[:1]  # one example gives the shape, and no value counts as constant
        elif related_example := tool_calls.find_related_example(call, self._context, any_tenant=any_tenant):
            examples.append(related_example)
        return _create_success("synthesized", call, synthesize_write_result(call, examples, self._results))

    def _select_option_variants(
        self, call: NormalizedCall, recorded_calls: Iterable[NormalizedCall]
    ) -> list[NormalizedCall]:
        """Select the `recorded_calls` that differ from `call` only in options that do not decide the result."""
        decisive_arguments = self.library.get_calls(call.call.name).decisive_arguments
        return call.select_matches(recorded_calls, ignore_optional_except=decisive_arguments)

    def _compute_similarity(self, call: NormalizedCall, recorded_call: NormalizedCall) -> float:
        if call.text == recorded_call.text:
            return EXACT_SIMILARITY
        comparer = self.library.get_calls(call.call.name).text_comparer
        return comparer.compute_similarity(comparer.get_vector(call.text), comparer.get_vector(recorded_call.text))


def _create_success(source: AnswerSource, call: NormalizedCall, result: Any) -> Match:
    return Match(source, call.call.model_copy(update={"status": "ok", "result": result}))


def _select_related_writes(
    writes: Iterable[NormalizedCall], read: NormalizedCall, recorded_call: NormalizedCall | None = None
) -> list[NormalizedCall]:
    """Select the `writes` to a record that `read` names, or whose status the result of `recorded_call` gives."""
    listed_ids = recorded_call.stateful_record_ids if recorded_call else set()
    # A write changes the records in its top-level arguments, and only refers to those in nested ones.
    return [
        write
        for write in writes
        if not (
            read.identifiers.isdisjoint(write.identifiers) and listed_ids.isdisjoint(map(str, write.values.values()))
        )
    ]


def _are_same_writes(trial_writes: Iterable[NormalizedCall], recorded_writes: Iterable[NormalizedCall]) -> bool:
    unmatched_writes = list(recorded_writes)
    for write in trial_writes:
        index = next(
            (index for index, recorded_write in enumerate(unmatched_writes) if write.has_same_values(recorded_write)),
            None,
        )
        if index is None:
            return False
        del unmatched_writes[index]
    return not unmatched_writes


def _collect_tools(recording: Recording) -> dict[str, RecordedTool]:
    """A message history has no tool definitions, so they are reconstructed from its calls."""
    tools = {tool.name: tool for tool in recording.all_tools}
    for call in recording.all_calls:
        if call.name not in tools and not (call.status == "retried" and parse_retry(call).cause == "unknown_tool"):
            argument_sets = [other_call.arguments for other_call in recording.all_calls if other_call.name == call.name]
            names = [name for arguments in argument_sets if isinstance(arguments, dict) for name in arguments]
            schema = {"type": "object", "properties": {name: {} for name in names}}
            tools[call.name] = RecordedTool(name=call.name, parameters=schema, kind=call.kind, server=call.server)
    return tools

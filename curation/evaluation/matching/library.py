"""The calls of all of a set's runs, and the rules for using one run's calls in another run's case."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

from curation.evaluation.arguments import FREE_TEXT, find_differing_keys
from curation.evaluation.matching.calls import NormalizedCall, has_tool_result, is_successful
from curation.evaluation.matching.shared_reads import Read, ReadIndex
from curation.evaluation.matching.similarity import TextComparer
from curation.evaluation.matching.synthesis import is_constant_or_echo
from curation.sets.cases import RecordedCall, Recording, SharedRun
from curation.sets.json_values import encode_sorted, iterate_leaves
from curation.sets.shared_calls import INSTRUCTIONS_KEY, select_shareable_calls
from curation.sets.tool_profiles import ToolCatalog
from curation.traces.tool_lexicon import split_name

MIN_AGREEMENTS = 2
MAX_CONFLICT_SHARE = 0.1
MAX_COMPARED_RUNS = 8
UNRECORDED_DEPS_KEY = "<deps>"
_TENANT_WORDS = frozenset({"company", "org", "organisation", "organization", "team", "tenant", "workspace"})

_ScopeKey = frozenset[tuple[str, str]]


@dataclass(frozen=True)
class RunScope:
    """Identifies a run, and holds the result of `compute_context` for it."""

    trace_id: str
    values: Mapping[str, str]


@dataclass(frozen=True)
class LibraryCall:
    """A call with the run that made it."""

    call: NormalizedCall
    context: RunScope


@dataclass(frozen=True)
class _ExampleGroup:
    """The successful calls of one tenant, or of all."""

    examples: list[LibraryCall]

    @cached_property
    def values_by_key(self) -> dict[str, set[str | None]]:
        """The values of each context key among the examples' runs. None stands for a run that lacks the key."""
        scopes = [example.context.values for example in self.examples]
        return {key: {scope.get(key) for scope in scopes} for key in {key for scope in scopes for key in scope}}

    @cached_property
    def indexes_by_identifier(self) -> dict[str, list[int]]:
        """The indexes of the examples that have each identifier."""
        indexes: dict[str, list[int]] = {}
        for index, example in enumerate(self.examples):
            for identifier in example.call.identifiers:
                indexes.setdefault(identifier, []).append(index)
        return indexes


class ToolCalls:
    """Everything that the library holds for one tool."""

    def __init__(self, *, has_deps: bool) -> None:
        self.reads: list[LibraryCall] = []
        """The reads that may answer another run's call."""
        self.examples: list[LibraryCall] = []
        """All successful calls. They show the shape of the tool's results."""
        self.decisive_arguments: set[str] = set()
        """The arguments that changed the result in a run where nothing else differed."""
        self._has_deps = has_deps

    @cached_property
    def text_comparer(self) -> TextComparer:
        """Compares this tool's free text."""
        return TextComparer(example.call.text for example in self.examples)

    @cached_property
    def has_fixed_result(self) -> bool:
        """Whether the results of all examples are constant or an echo."""
        return is_constant_or_echo([example.call for example in self.examples])

    def find_reads(self, call: NormalizedCall, context: RunScope) -> ReadIndex:
        """Return the reads that could have the values of `call` and are safe for `context`, including its own."""
        scope_key = self._get_scope_key(context)
        index = None if scope_key is None else self._read_indexes.get((_get_values_key(call), scope_key))
        return index or self._create_index([])

    def iterate_examples(self, context: RunScope, *, any_tenant: bool = False) -> Iterator[NormalizedCall]:
        """Yield the successful calls in other runs, of the tenant of `context` unless `any_tenant` is set."""
        examples = self._get_example_group(context, any_tenant=any_tenant).examples
        return (example.call for example in examples if example.context.trace_id != context.trace_id)

    def find_related_example(
        self, call: NormalizedCall, context: RunScope, *, any_tenant: bool = False
    ) -> NormalizedCall | None:
        """Return the first result of `iterate_examples` that shares the most identifiers with `call`, if any does."""
        group = self._get_example_group(context, any_tenant=any_tenant)
        postings = sorted((group.indexes_by_identifier.get(value, []) for value in call.identifiers), key=len)
        shared_counts: dict[int, int] = {}
        for offset, indexes in enumerate(postings):
            max_shared_count = len(postings) - offset  # of an example that no earlier posting list has
            if max(shared_counts.values(), default=0) > max_shared_count:
                break
            for index in indexes:
                if (example := group.examples[index]).context.trace_id != context.trace_id:
                    shared_counts[index] = len(example.call.identifiers & call.identifiers)
                    if shared_counts[index] >= max_shared_count:
                        break
        best_index = max(sorted(shared_counts), key=shared_counts.__getitem__, default=None)
        return None if best_index is None else group.examples[best_index].call

    def generalizes_to(self, context: RunScope, *, any_tenant: bool = False) -> bool:
        """Return whether a value that all results of `iterate_examples` share also holds in `context`.

        It does not if they all come from one user or account, say, and `context` has another.
        """
        group = self._get_example_group(context, any_tenant=any_tenant)
        if group.examples and not context.values.keys() <= group.values_by_key.keys():
            return False
        return all(len(values) > 1 or context.values.get(key) in values for key, values in group.values_by_key.items())

    def _get_example_group(self, context: RunScope, *, any_tenant: bool) -> _ExampleGroup:
        return self._example_groups.get(None if any_tenant else _get_tenant(context)) or _ExampleGroup([])

    def _get_scope_key(self, scope: RunScope) -> _ScopeKey | None:
        """Return a key that is equal for runs that may share reads, or None if `scope` may share with no run."""
        if (irrelevant_keys := self._irrelevant_keys) is None:
            return None
        if self._has_deps and INSTRUCTIONS_KEY in scope.values and UNRECORDED_DEPS_KEY not in irrelevant_keys:
            return None
        return frozenset(item for item in scope.values.items() if item[0] not in irrelevant_keys)

    def _find_differing_keys(self, first: RunScope, second: RunScope) -> set[str]:
        keys = {key for key in {*first.values, *second.values} if first.values.get(key) != second.values.get(key)}
        has_unrecorded_deps = self._has_deps and INSTRUCTIONS_KEY in {*first.values, *second.values}
        return keys | {UNRECORDED_DEPS_KEY} if has_unrecorded_deps else keys

    def _create_index(self, reads: list[Read]) -> ReadIndex:
        return ReadIndex(reads, lambda: self.text_comparer)

    @cached_property
    def _read_indexes(self) -> dict[tuple[str, _ScopeKey | None], ReadIndex]:
        groups = defaultdict(list)
        for position, read in enumerate(self.reads):
            key = _get_values_key(read.call), self._get_scope_key(read.context)
            groups[key].append(Read(position, read.context.trace_id, read.call))
        return {key: self._create_index(reads) for key, reads in groups.items()}

    @cached_property
    def _example_groups(self) -> dict[_ScopeKey | None, _ExampleGroup]:
        """By tenant. The key None has the examples of all tenants."""
        groups: dict[_ScopeKey | None, _ExampleGroup] = {None: _ExampleGroup(self.examples)}
        for example in self.examples:
            groups.setdefault(_get_tenant(example.context), _ExampleGroup([])).examples.append(example)
        return groups

    @cached_property
    def _irrelevant_keys(self) -> set[str] | None:
        """The context keys that the recordings show not to change the result. None if it changes without any."""
        reads_by_key: dict[str, dict[str, LibraryCall]] = defaultdict(dict)
        for read in self.reads:
            reads_by_key[read.call.key].setdefault(read.context.trace_id, read)
        agreements, conflicts = Counter[str](), Counter[str]()
        for reads in reads_by_key.values():
            for first, second in combinations(list(reads.values())[:MAX_COMPARED_RUNS], 2):
                counts = agreements if first.call.call.result == second.call.call.result else conflicts
                counts.update(self._find_differing_keys(first.context, second.context) or [""])

        def is_consistent(key: str) -> bool:
            return conflicts[key] <= MAX_CONFLICT_SHARE * (conflicts[key] + agreements[key])

        if not is_consistent(""):
            return None
        keys = (key for key, count in agreements.items() if count >= MIN_AGREEMENTS)
        return {key for key in keys if is_consistent(key) and not _is_tenant_key(key)}


class CallLibrary:
    """Built once for an evaluation, and shared by its trials."""

    def __init__(
        self,
        catalog: ToolCatalog | None = None,
        recordings: Iterable[tuple[RunScope, Recording]] = (),
        shared_runs: Iterable[SharedRun] = (),
        *,
        has_deps: bool = False,
    ) -> None:
        """Index the calls of a set.

        Args:
            catalog: The profiles of the set's tools.
            recordings: Each case's recording, with its context.
            shared_runs: Reads from runs that are not cases.
            has_deps: Whether the agent takes deps. If a run recorded none, they may differ from any other run's.
        """
        self.catalog = catalog or ToolCatalog()
        self._tools: dict[str, ToolCalls] = defaultdict(lambda: ToolCalls(has_deps=has_deps))
        for context, recording in recordings:
            self._add_calls(context, recording.all_calls, select_shareable_calls(recording, self.catalog))
        for run in shared_runs:
            self._add_calls(RunScope(run.trace_id, run.context), run.calls, run.calls)

    @classmethod
    def from_recording(cls, recording: Recording) -> CallLibrary:
        """Return a library that knows only the tools of `recording`."""
        return cls(ToolCatalog([("", recording)]))

    def get_calls(self, tool_name: str) -> ToolCalls:
        """Return what is known about the tool `tool_name`, which may be nothing."""
        return self._tools[tool_name]

    def normalize_call(self, call: RecordedCall) -> NormalizedCall:
        """Normalize the recorded `call` by its tool's recorded definition."""
        return NormalizedCall.create(call, self.catalog.get_tool(call.name), self.catalog)

    def _add_calls(self, context: RunScope, calls: Iterable[RecordedCall], reads: Iterable[RecordedCall]) -> None:
        read_ids = set(map(id, reads))
        previous_calls: dict[str, NormalizedCall] = {}
        for call in filter(has_tool_result, calls):
            entry = LibraryCall(self.normalize_call(call), context)
            previous_call, previous_calls[call.name] = previous_calls.get(call.name), entry.call
            if previous_call and previous_call.text == entry.call.text and previous_call.call.result != call.result:
                names = find_differing_keys(previous_call.values, entry.call.values)
                self._tools[call.name].decisive_arguments.update(names if len(names) == 1 else ())
            if is_successful(call.status, call.result):
                self._tools[call.name].examples.append(entry)
            if id(call) in read_ids and not entry.call.is_write:
                self._tools[call.name].reads.append(entry)


def _get_values_key(call: NormalizedCall) -> str:
    """Leaves out names, which may have changed, and numbers and flags, which are often optional."""
    leaves = (value for _, value in iterate_leaves(call.values))
    return encode_sorted(sorted(value for value in leaves if isinstance(value, str) and value != FREE_TEXT))


def _get_tenant(scope: RunScope) -> _ScopeKey:
    return frozenset(item for item in scope.values.items() if _is_tenant_key(item[0]))


def _is_tenant_key(key: str) -> bool:
    return not _TENANT_WORDS.isdisjoint(split_name(key))

"""Hide each recorded call from its case, and rebuild the trial's state at that call."""

from collections.abc import Iterator
from dataclasses import dataclass

from curation.evaluation.matching.calls import NormalizedCall, has_tool_result
from curation.evaluation.matching.library import CallLibrary, RunScope
from curation.evaluation.matching.resolver import CallResolver
from curation.sets.cases import RecordedCall, RecordedTool, Recording


@dataclass(frozen=True)
class HiddenCall:
    """A recorded call to answer as if its case had not recorded it."""

    recording: Recording
    library: CallLibrary
    scope: RunScope | None
    case_calls: list[NormalizedCall]
    """The case's calls that have a result, in order."""
    index: int
    """The index of the hidden call in `case_calls`."""

    @property
    def call(self) -> NormalizedCall:
        """The hidden call, with its recorded result."""
        return self.case_calls[self.index]

    def create_resolver(self) -> CallResolver:
        """Return a resolver that has seen the earlier calls, and lacks this call and its identical repeats."""
        hidden_call = self.call
        tool_calls = [other_call for other_call in self.case_calls if other_call.call.name == hidden_call.call.name]
        hidden_ids = {
            id(other_call.call)
            for other_call in tool_calls
            if (other_call.values, other_call.text) == (hidden_call.values, hidden_call.text)
        }
        update = {
            name: [call for call in getattr(self.recording, name) if id(call) not in hidden_ids]
            for name in ("calls", "delegated_calls")
        }
        resolver = _CachingResolver(self.recording.model_copy(update=update), self)
        for earlier_call in self.case_calls[: self.index]:
            if hidden_call.has_same_values(
                earlier_call
            ):  # consumes a recording, such as the error before a reworded retry
                resolver.resolve(earlier_call.tool, earlier_call.call.arguments)
            if earlier_call.call.status == "ok":
                resolver.record_result(earlier_call.tool, earlier_call.call.arguments, earlier_call.call.result)
        return resolver


class _CachingResolver(CallResolver):
    """Reuses the case's normalized calls, because a resolver is created for each of them."""

    def __init__(self, recording: Recording, hidden_call: HiddenCall) -> None:
        self._normalized_calls = {id(case_call.call): case_call for case_call in hidden_call.case_calls}
        super().__init__(recording, hidden_call.library, hidden_call.scope)

    def normalize_call(self, tool: RecordedTool, call: RecordedCall) -> NormalizedCall:
        return self._normalized_calls.get(id(call)) or super().normalize_call(tool, call)


def iterate_hidden_calls(recording: Recording, library: CallLibrary, scope: RunScope | None) -> Iterator[HiddenCall]:
    """Yield each call of `recording` whose tool returned a result or an error, and did not crash.

    `scope` identifies the case's run, whose calls `library` then never offers.
    """
    resolver = CallResolver(recording, library, scope)
    case_calls = [
        resolver.normalize_call(resolver.tools.get(call.name) or RecordedTool(name=call.name), call)
        for call in filter(has_tool_result, recording.all_calls)
    ]
    for index, case_call in enumerate(case_calls):
        if case_call.call.status != "fatal":
            yield HiddenCall(recording, library, scope, case_calls, index)

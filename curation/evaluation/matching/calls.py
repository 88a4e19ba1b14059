"""A tool call in the form in which it is matched against recordings."""

import hashlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from curation.evaluation.arguments import (
    FREE_TEXT,
    apply_renames,
    find_differing_keys,
    get_identifiers,
    is_id_value,
    normalize_arguments,
)
from curation.sets.cases import RecordedCall, RecordedTool
from curation.sets.json_values import decode_json_text, encode_sorted, get_properties, iterate_leaves, iterate_objects
from curation.sets.tool_profiles import ToolCatalog
from curation.traces.denials import parse_denial
from curation.traces.retries import NON_RETRY_PREFIXES, SCRUBBED_PREFIX, read_retry
from curation.traces.run import Retry, ToolCall
from curation.traces.tool_errors import extract_error_message
from curation.traces.tool_lexicon import PAGING_WORDS, QUERY_WORDS, is_identifier_name, is_presentation_name, split_name

_STATE_FIELDS = frozenset({"state", "status"})


@dataclass(frozen=True)
class NormalizedCall:
    """A recorded call or a trial's call, with its arguments normalized."""

    call: RecordedCall
    tool: RecordedTool
    is_write: bool
    values: dict[str, Any]
    """The arguments, with `FREE_TEXT` in place of free text."""
    text: str
    """All of the free text."""

    @classmethod
    def create(cls, call: RecordedCall, tool: RecordedTool, catalog: ToolCatalog) -> NormalizedCall:
        """Normalize `call` by the definition `tool` and its profile in `catalog`."""
        profile = catalog.get_profile(tool)
        values = normalize_arguments(call.arguments, tool.parameters, profile.free_text)
        leaves = iterate_leaves(call.arguments)
        text = " ".join(value for name, value in leaves if name in profile.free_text and isinstance(value, str))
        return cls(call, tool, profile.is_write(call.arguments), values, text)

    @cached_property
    def key(self) -> str:
        """Equal for calls with the same arguments, free text included."""
        return encode_sorted([self.call.name, self.values, self.text])

    @cached_property
    def values_key(self) -> str:
        """Equal for calls with the same `values`."""
        return encode_sorted(self.values)

    @cached_property
    def result_digest(self) -> bytes:
        """Equal for calls with the same result."""
        return hashlib.sha256(encode_sorted(self.call.result).encode(errors="surrogatepass")).digest()

    @cached_property
    def identifiers(self) -> set[str]:
        """The argument values that select a record."""
        return get_identifiers(self.values)

    @cached_property
    def stateful_record_ids(self) -> set[str]:
        """The ids of the result's records that have a status. A record's first identifier is taken as its own."""
        records = (item for item in iterate_objects(decode_json_text(self.call.result)) if item.keys() & _STATE_FIELDS)
        return {
            next((str(value) for name, value in record.items() if is_identifier_name(name)), "") for record in records
        } - {""}

    @cached_property
    def _id_values(self) -> set[str]:
        return {value for value in self.values.values() if is_id_value(value)}

    @property
    def has_values(self) -> bool:
        """Whether any argument is not free text."""
        return any(value != FREE_TEXT for value in self.values.values())

    @property
    def is_search(self) -> bool:
        """Whether this is a read whose free text decides its result, unlike a `reason` beside an id."""
        names = (name for name, value in self.values.items() if value == FREE_TEXT)
        has_query = any(not QUERY_WORDS.isdisjoint(split_name(name)) for name in names)
        return not self.is_write and bool(self.text) and (has_query or not self.identifiers)

    def has_same_values(self, recorded_call: NormalizedCall) -> bool:
        """Return whether `recorded_call` is a call of the same tool that differs at most in free text and renames."""
        return recorded_call.call.name == self.call.name and bool(self.select_matches([recorded_call]))

    def select_matches(
        self, recorded_calls: Iterable[NormalizedCall], *, ignore_optional_except: Collection[str] | None = None
    ) -> list[NormalizedCall]:
        """Return the `recorded_calls`, which are of this call's tool, that differ at most in free text and renames.

        If `ignore_optional_except` is given, other optional arguments may differ too, unless they select a record or
        a page.
        """
        matches, differences_by_key = [], dict[str, Collection[str] | None]()
        for recorded_call in recorded_calls:
            # All recorded queries of a search have the same values, so each key is compared once.
            if (key := recorded_call.values_key) not in differences_by_key:
                differences_by_key[key] = self.find_ignored_arguments(recorded_call, ignore_optional_except)
            if (names := differences_by_key[key]) is not None and not self.contradicts_filters(recorded_call, names):
                matches.append(recorded_call)
        return matches

    def contradicts_filters(self, recorded_call: NormalizedCall, names: Iterable[str]) -> bool:
        """Return whether the result of `recorded_call` has another value for one of this call's arguments `names`."""
        return any(_contradicts_filter(recorded_call.call.result, name, self.values.get(name)) for name in names)

    def must_match(self, name: str) -> bool:
        """Return whether the argument `name` is required or an identifier, so that no match may differ in it."""
        required_names = (self.tool.parameters or {}).get("required")
        return (isinstance(required_names, list) and name in required_names) or is_identifier_name(name)

    def find_ignored_arguments(
        self, recorded_call: NormalizedCall, decisive_names: Collection[str] | None
    ) -> Collection[str] | None:
        """Return the arguments in which `recorded_call` differs, or None if any of them cannot be ignored."""
        if self._id_values and recorded_call._id_values and self._id_values.isdisjoint(recorded_call._id_values):
            return None  # avoids normalizing again, which dominates in a case with hundreds of calls
        schema = self.tool.parameters or {}
        # A message history has no definitions, so its calls may still hold defaults and other spellings.
        recorded_values = apply_renames(
            normalize_arguments(recorded_call.values, schema), self.values, get_properties(schema, schema)
        )
        names = find_differing_keys(recorded_values, self.values)
        are_ignorable = all(
            decisive_names is not None and self._is_ignorable(name, recorded_values, decisive_names) for name in names
        )
        return names if are_ignorable else None

    def _is_ignorable(self, name: str, recorded_values: dict[str, Any], decisive_names: Collection[str]) -> bool:
        words, values = set(split_name(name)), [self.values.get(name), recorded_values.get(name)]
        schema = self.tool.parameters or {}
        properties = get_properties(schema, schema)
        if self.must_match(name) or any(map(is_id_value, values)):
            return False
        if is_presentation_name(name):
            return True
        if name in decisive_names:
            return False
        # With no `required` list and no default, nothing says that the argument is optional.
        definition = properties.get(name)
        is_optional = "required" in schema or (isinstance(definition, dict) and "default" in definition)
        is_replaced = name not in properties and bool(self.values.keys() - recorded_values.keys())
        return is_optional and None in values and not is_replaced and not words & PAGING_WORDS


def _contradicts_filter(result: Any, name: str, value: Any) -> bool:
    """An argument that is also a field of the result is a filter, so the result must have its value."""
    if not isinstance(value, str):
        return False
    leaves = iterate_leaves(decode_json_text(result))
    return any(key == name and str(item).casefold() != value.casefold() for key, item in leaves)


def is_successful(status: str, result: Any) -> bool:
    """Return whether a call with `status` succeeded. Many tools report an error only in the `result`."""
    return status == "ok" and extract_error_message(result) is None and parse_denial(result) is None


def parse_retry(call: RecordedCall) -> Retry:
    """Return the retry prompt that the result of `call` holds."""
    return read_retry(call.result, ToolCall(call.name, call.arguments, kind=call.kind), step=call.step)


def has_tool_result(call: RecordedCall) -> bool:
    """Return whether `call` reached its tool, and the recording holds what the tool returned or raised."""
    if call.kind == "output" or (
        isinstance(call.result, str) and call.result.startswith((SCRUBBED_PREFIX, *NON_RETRY_PREFIXES))
    ):
        return False
    # Whether a policy denies the call again is for the current policy to decide.
    if (parse_denial(call.result) or "").startswith("denied") or call.approval == "denied":
        return False
    if call.status == "retried":
        return parse_retry(call).cause in ("tool_model_retry", "mcp_error")
    return call.status == "ok" or (call.status in ("failed", "fatal") and call.result is not None)

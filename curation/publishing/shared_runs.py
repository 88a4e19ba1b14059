"""Remove the shared calls that must not be published. A call is dropped, never rewritten, so results stay true."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field

from curation.privacy.detection.entities import PiiEntity, find_text_entities
from curation.privacy.detection.free_text import collect_free_text, split_sentences
from curation.privacy.entity_model import detect_entities
from curation.privacy.entity_replacement import EntityReplacer, split_name
from curation.privacy.redaction import RedactionOptions, redact_value
from curation.privacy.traversal import collect_strings
from curation.publishing.anonymization import is_scan_current
from curation.sets.cases import RecordedCall, SharedRun
from curation.sets.golden import GoldenSet
from curation.sets.shared_calls import compute_context
from curation.settings import PrivacySection


class MinedSharedRun(SharedRun):
    """A shared run that has not been published yet."""

    source: dict[str, Any] = Field(exclude=True, repr=False)
    """The text of the whole run, with its `metadata` and `instructions`. It is searched, and never stored.

    A name in a call's arguments is often recognizable only from the prompt.
    """


def remove_private_calls(
    runs: Sequence[SharedRun], previous_set: GoldenSet | None, privacy: PrivacySection
) -> list[SharedRun]:
    """Return `runs` without the calls in which the rules, the patterns or the name search find a private value.

    Args:
        runs: The shared runs of the new version.
        previous_set: The latest version, as published. The name search skips its calls, unless `privacy` has changed.
        privacy: The redaction settings.
    """
    searched_runs = {
        (run.trace_id, run.request_key): run
        for run in (
            previous_set.shared_runs if previous_set and is_scan_current(previous_set.manifest, privacy) else ()
        )
    }
    options = RedactionOptions.from_section(privacy)
    searches = [_RunSearch(run, searched_runs.get((run.trace_id, run.request_key)), options) for run in runs]
    entities_by_text = {
        text: set(find_text_entities(text)) for text in set().union(*(search.texts for search in searches))
    }
    if privacy.name_model:
        model_texts = set().union(*(search.model_texts for search in searches))
        for text, entities in detect_entities(model_texts, privacy.name_model).items():
            entities_by_text[text] |= entities
    return [run for search in searches if (run := search.build_public_run(entities_by_text)).calls]


class _RunSearch:
    """The search of one run.

    Attributes:
        texts: The strings to search. Empty if `searched_run`, from the previous version, has every call.
        model_texts: Those of `texts` that the name model must search too.
    """

    def __init__(self, run: SharedRun, searched_run: SharedRun | None, options: RedactionOptions) -> None:
        self._run, self._searched_run, self._options = run, searched_run, options
        self._source = run.source if isinstance(run, MinedSharedRun) else {}
        self._calls = [call for call in run.calls if self._passes_rules(_get_content(call))]
        self._new_calls = [call for call in self._calls if not searched_run or call not in searched_run.calls]
        self._published_texts = collect_strings([list(run.context), *map(_get_content, self._new_calls)])
        self.texts = self._published_texts | collect_strings(self._source) if self._new_calls else set()
        self.model_texts = self._select_model_texts() if self._new_calls else set()
        self.texts |= self.model_texts

    def _select_model_texts(self) -> set[str]:
        """Return the free text to publish, and each sentence of the source that could name a person in it."""
        values = [[call.arguments, call.result] for call in self._new_calls]
        texts = collect_free_text([values, self._get_context_values()])
        # Other strings, such as ids, are too varied for the model, but can contain a name from the source.
        words = {word for text in collect_strings(values) for word in split_name(text)}
        return texts | {
            sentence
            for text in collect_free_text(self._source) - texts
            for _, sentence in split_sentences(text)
            if not words.isdisjoint(split_name(sentence))
        }

    def build_public_run(self, entities_by_text: Mapping[str, set[PiiEntity]]) -> SharedRun:
        """Return the run without the calls that hold an entity which `entities_by_text` has for any of `texts`."""
        entities = {entity for text in self.texts for entity in entities_by_text[text]}
        replacer = EntityReplacer(entities, allow=self._options.allow)
        private_calls = [
            call for call in self._new_calls if replacer.replace_entities(content := _get_content(call)) != content
        ]
        context = (self._searched_run or self._run).context
        if self._source and not self._searched_run:
            # An unsalted hash would confirm a guess of a private value.
            values = replacer.replace_entities(redact_value(self._get_context_values(), self._options))
            context = compute_context(self._run.trace_id, *values)
        has_private_key = not self._passes_rules(keys := list(context)) or replacer.replace_entities(keys) != keys
        return SharedRun(
            trace_id=self._run.trace_id,
            request_key=self._run.request_key,
            context=context,
            calls=[] if has_private_key else [call for call in self._calls if call not in private_calls],
        )

    def _get_context_values(self) -> list[Any]:
        return [self._source.get("metadata", {}), self._source.get("instructions")]

    def _passes_rules(self, value: Any) -> bool:
        return bool(redact_value(value, self._options) == value)


def _get_content(call: RecordedCall) -> list[Any]:
    return [call.name, call.server, call.arguments, call.result]

"""Detect and replace names, addresses and birth dates in the free text of a set before it is published."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

from curation.inference.pii_model import CACHE_TABLE
from curation.privacy.application_terms import exclude_application_terms
from curation.privacy.detection.entities import PiiEntity, find_text_entities
from curation.privacy.detection.free_text import collect_free_text, split_sentences
from curation.privacy.entity_model import detect_entities
from curation.privacy.entity_replacement import EntityReplacer, is_allowed, split_name
from curation.privacy.schemas import collect_enum_values
from curation.privacy.token_index import UNSPACED_CHARACTER
from curation.privacy.traversal import collect_strings
from curation.publishing.schema_validation import drop_invalid_cases
from curation.sets.cases import CaseRecord, Recording
from curation.sets.golden import GoldenSet
from curation.sets.group_titles import replace_signatures
from curation.sets.manifest import Cluster, Manifest
from curation.settings import PrivacySection

MAX_SENTENCES_PER_KEYWORD = 2

_WORD = re.compile(r"[^\W\d_]+")
_CASE_TEXT_FIELDS: dict[str, Any] = {
    "inputs": {"prompt", "history", "attachments", "metadata"},
    "metadata": {"retries", "error", "observed_output", "expected_tools"},
    "expected_output": True,
}
_RECORDING_TEXT_FIELDS = {"instructions", "calls", "delegated_calls"}
_DEFINITION_FIELDS = {"tools", "output_schema", "delegated_tools"}


def anonymize_set(golden: GoldenSet, previous_set: GoldenSet | None, privacy: PrivacySection) -> GoldenSet:
    """Return `golden` with the PII in its cases and signatures replaced, and matching cluster keywords removed.

    Text that is unchanged since `previous_set` is skipped, unless `previous_set` was scanned with different `privacy`
    settings.
    """
    texts = _extract_texts(golden)
    scanned_texts = (
        _extract_texts(previous_set) if previous_set and is_scan_current(previous_set.manifest, privacy) else {}
    )
    definitions = {name: part.model_dump(include=_DEFINITION_FIELDS) for name, part in golden.recordings.items()}
    dates = {case.name: case.inputs.recorded_at.date() for case in golden.records if case.inputs.recorded_at}
    redacted_texts, counts, private_words = _replace_entities(
        {key: fields for key, fields in texts.items() if scanned_texts.get(key) != fields}, definitions, dates, privacy
    )

    records, recordings = [], dict(golden.recordings)
    for case in golden.records:
        if case.name in redacted_texts:
            case, recordings[case.name] = _replace_case_texts(
                case, recordings[case.name], redacted_texts[case.name], counts[case.name]
            )
        records.append(case)
    signatures = [
        s.model_copy(update=redacted_texts[s.id]) if s.id in redacted_texts else s for s in golden.manifest.signatures
    ]
    clusters = [
        _remove_keywords(cluster, private_words) for cluster in replace_signatures(golden.manifest, signatures).clusters
    ]
    changes = {
        "signatures": signatures,
        "clusters": clusters,
        "settings": golden.manifest.settings | {"name_search": _compute_scan_id(privacy)},
    }
    manifest = golden.manifest.model_copy(update=changes)
    return drop_invalid_cases(replace(golden, manifest=manifest, records=records, recordings=recordings))


def remove_private_keywords(manifest: Manifest, requests: Sequence[str], privacy: PrivacySection) -> Manifest:
    """Return `manifest` without the cluster keywords that are part of a name or street address under `privacy`.

    Keywords are lowercased and can come from runs that have no case, so detection runs on the original `requests`.
    """
    words = {word for cluster in manifest.clusters for keyword in cluster.keywords for word in split_name(keyword)}
    examples_by_word: dict[str, list[str]] = {word: [] for word in words}
    unspaced_words = set(filter(UNSPACED_CHARACTER.search, words))
    for text in requests:
        for word in words.intersection(_WORD.findall(text.lower())) | {w for w in unspaced_words if w in text}:
            if len(examples := examples_by_word[word]) < MAX_SENTENCES_PER_KEYWORD:
                examples += [sentence for _, sentence in split_sentences(text) if word in sentence.lower()][:1]
    texts = {text for examples in examples_by_word.values() for text in examples}
    entities_by_text = _add_rule_entities(texts, _detect_model_entities(texts, privacy))
    private_words = _extract_private_words(
        {entity for entities in entities_by_text.values() for entity in entities}, privacy
    )
    return manifest.model_copy(
        update={"clusters": [_remove_keywords(cluster, private_words) for cluster in manifest.clusters]}
    )


def is_scan_current(manifest: Manifest, privacy: PrivacySection) -> bool:
    """Return whether the version of `manifest` was searched with the settings in `privacy`."""
    return manifest.settings.get("name_search") == _compute_scan_id(privacy)


def _compute_scan_id(privacy: PrivacySection) -> str:
    """Return an identifier of the detection settings, which the manifest stores as `name_search`."""
    model = Path(privacy.name_model).name if privacy.name_model else "off"
    return f"{model} {hashlib.sha256(repr((CACHE_TABLE, privacy.patterns, privacy.allow)).encode()).hexdigest()[:8]}"


def _extract_texts(golden: GoldenSet) -> dict[str, Any]:
    """Return the free-text fields by case name or signature id."""
    cases = {
        case.name: [
            case.model_dump(include=_CASE_TEXT_FIELDS),
            golden.recordings[case.name].model_dump(include=_RECORDING_TEXT_FIELDS),
        ]
        for case in golden.records
    }
    return cases | {
        s.id: s.model_dump(include={"title", "likely_cause", "message", "field"}) for s in golden.manifest.signatures
    }


def _replace_entities(
    parts: dict[str, Any], definitions: dict[str, Any], dates: dict[str, date], privacy: PrivacySection
) -> tuple[dict[str, Any], dict[str, Counter[str]], set[str]]:
    """Return the changed `parts`, their replacement counts by entity type, and the words of the removed entities.

    A placeholder changes the context of adjacent words, so the rules are repeated until nothing changes.
    """
    redacted_parts: dict[str, Any] = {}
    counts: dict[str, Counter[str]] = {key: Counter() for key in parts}
    words: set[str] = set()
    enum_values = {name: collect_enum_values(fields) for name, fields in definitions.items()}
    all_enum_values = set[str]().union(*enum_values.values())  # for signatures, which have no schemas
    strings = {key: collect_strings(part) for key, part in parts.items()}
    model_texts = {text for text in collect_free_text(list(parts.values())) if text.lower() not in all_enum_values}
    model_entities = exclude_application_terms(
        _detect_model_entities(model_texts, privacy), [*definitions.values()], [*parts.values()]
    )
    while True:
        entities_by_text = _add_rule_entities(set().union(*strings.values()), model_entities)
        model_entities = {}  # the model reads only the original text
        has_changed = False
        for key, part_strings in strings.items():
            if entities := {
                entity for text in part_strings & entities_by_text.keys() for entity in entities_by_text[text]
            }:
                replacer = EntityReplacer(
                    entities,
                    allow=privacy.allow,
                    enum_values=enum_values.get(key, all_enum_values),
                    reference_date=dates.get(key),
                )
                old_part = redacted_parts.get(key, parts[key])
                words |= _extract_private_words(entities, privacy)
                if (new_part := replacer.replace_entities(old_part)) is not old_part:
                    redacted_parts[key], strings[key], has_changed = new_part, collect_strings(new_part), True
                    counts[key] += replacer.counts
        if not has_changed:
            return redacted_parts, counts, words


def _detect_model_entities(texts: set[str], privacy: PrivacySection) -> dict[str, set[PiiEntity]]:
    return detect_entities(texts, privacy.name_model) if privacy.name_model else {}


def _add_rule_entities(texts: set[str], model_entities: dict[str, set[PiiEntity]]) -> dict[str, set[PiiEntity]]:
    entities_by_text = {text: {*find_text_entities(text), *model_entities.get(text, ())} for text in texts}
    return {text: entities for text, entities in entities_by_text.items() if entities}


def _extract_private_words(entities: set[PiiEntity], privacy: PrivacySection) -> set[str]:
    texts = (text for type, text in entities if type in ("name", "street") and not is_allowed(text, privacy.allow))
    return {word for text in texts for word in split_name(text)}


def _replace_case_texts(
    case: CaseRecord, recording: Recording, texts: Any, counts: Counter[str]
) -> tuple[CaseRecord, Recording]:
    case_texts, recording_texts = texts
    fields = case.model_dump()
    fields |= case_texts | {part: fields[part] | case_texts[part] for part in ("inputs", "metadata")}
    redactions = {"redactions": dict(Counter(recording.redactions) + counts)}
    return CaseRecord.model_validate(fields), Recording.model_validate(
        recording.model_dump() | recording_texts | redactions
    )


def _is_private_keyword(keyword: str, words: set[str]) -> bool:
    """In a script without spaces, a keyword is a pair of characters, and one from a private word is enough."""
    characters = set(UNSPACED_CHARACTER.findall(keyword))
    return not words.isdisjoint(split_name(keyword)) or any(not characters.isdisjoint(word) for word in words)


def _remove_keywords(cluster: Cluster, words: set[str]) -> Cluster:
    keywords = [keyword for keyword in cluster.keywords if not _is_private_keyword(keyword, words)]
    if keywords == cluster.keywords:
        return cluster
    title = cluster.name.removesuffix(f" — {', '.join(cluster.keywords)}")
    return cluster.model_copy(
        update={"keywords": keywords, "name": " — ".join(filter(None, (title, ", ".join(keywords))))}
    )

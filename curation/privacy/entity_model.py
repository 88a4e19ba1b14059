"""Detect names, street addresses, phone numbers and secrets in free text with a token classification model."""

import re
from collections.abc import Collection, Iterable, Iterator

from curation._internal.workspace import ensure_workspace_directory
from curation.inference.pii_model import predict_spans
from curation.inference.pii_spans import Span, merge_spans
from curation.privacy.detection.entities import PiiEntity
from curation.privacy.detection.free_text import collect_free_text, split_sentences
from curation.privacy.detection.plausibility import ID_REFERENCE, find_common_nouns, is_plausible, is_record_id
from curation.privacy.detection.span_boundaries import correct_span, extend_to_surname
from curation.privacy.placeholders import ANY_PLACEHOLDER


def detect_entities(texts: Iterable[str], model: str) -> dict[str, set[PiiEntity]]:
    """Return the name, street, phone and secret entities of each text, omitting texts that have none.

    Args:
        texts: Free text, usually from `collect_free_text`. Of a JSON text, only the string values are read.
        model: The Hugging Face id or directory of a token classification model.

    Raises:
        CurationError: If the model is needed and cannot be loaded.
    """
    values_by_text = {text: collect_free_text(text) for text in set(texts)}
    sentences_by_value = {value: list(split_sentences(value)) for value in set().union(*values_by_text.values())}
    sentences = {sentence for pairs in sentences_by_value.values() for _, sentence in pairs}
    if not sentences:
        return {}
    spans_by_sentence = predict_spans(sentences, model, ensure_workspace_directory("embeddings"))
    entities_by_value, common_nouns = {}, find_common_nouns(sentences)
    for value, pairs in sentences_by_value.items():
        spans = [
            Span(offset + span.start, offset + span.end, span.type)
            for offset, sentence in pairs
            for raw_span in spans_by_sentence[sentence]
            for span in correct_span(sentence, raw_span)
        ]
        entities_by_value[value] = {
            entity
            for span in merge_spans(value, spans)
            for entity in _build_entities(value, extend_to_surname(value, span), common_nouns)
        }
    return {
        text: entities
        for text, values in values_by_text.items()
        if (entities := {entity for value in values for entity in entities_by_value[value]})
    }


def _build_entities(text: str, span: Span, common_nouns: Collection[str]) -> Iterator[PiiEntity]:
    """Yield the parts of `span` that are not placeholders or record ids, and are plausible values of its type."""
    if span.type in ("secret", "phone") and is_record_id(text, span.start, span.end, is_secret=span.type == "secret"):
        return
    parts = _split_span(text, span, ANY_PLACEHOLDER)
    if len(parts) > 1 and span.type != "name":  # the remainder is context, such as the city after a street placeholder
        return
    if len(parts) == 1 and len(id_parts := _split_span(text, span, ID_REFERENCE)) > 1:
        if span.type == "name":  # one lowercase word beside an id is the rest of the sentence
            parts = [part for part in id_parts if len(part.split()) > 1 or not part.islower()]
        elif not re.search(r"[^\W\d_]" if span.type == "secret" else r"\d", "".join(id_parts)):
            return
    if span.type == "phone":  # the low extension threshold includes adjacent words
        parts = re.findall(r"(?s)[+(]*\d.*\d", parts[0])
    yield from (PiiEntity(span.type, part) for part in parts if is_plausible(span.type, part, common_nouns))


def _split_span(text: str, span: Span, pattern: re.Pattern[str]) -> list[str]:
    """Return the text of `span` before, between and after the matches of `pattern` that overlap it."""
    parts, start = [], span.start
    for match in pattern.finditer(text, max(0, span.start - 40), span.end + 40):
        if match.start() < span.end and match.end() > span.start:
            parts.append(text[start : max(start, match.start())])
            start = match.end()
    parts.append(text[start : max(start, span.end)])
    return [re.sub(r"^\W+|\W+$", "", part) for part in parts] if len(parts) > 1 else parts

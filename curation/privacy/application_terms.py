"""Discard the model's detections that are part of the application: its vocabulary, record ids and products."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from curation.privacy.detection.entities import PiiEntity, classify_personal_field, is_non_person
from curation.privacy.detection.identifiers import REFERENCE_NAME
from curation.privacy.schemas import collect_enum_values
from curation.privacy.token_index import TokenIndex, compute_key, split_tokens
from curation.privacy.traversal import collect_strings, parse_json_container

_RECORD_ID_FIELD = re.compile(
    rf"(?:(?:^|_)(?:id|sku|ref|reference|tenant|(?:{REFERENCE_NAME})(?:_code|_number)?)|[a-z]Id)s?\Z"
)
_PRODUCT_FIELD = re.compile(
    r"(?i)(?:^|_)(?:product|brand|item|model|plan|hotel|airline|store|app)s?(?:_?(?:name|title))?\Z"
)
_PRODUCT_OPTION_FIELDS = ("options", "attributes", "specs", "variant")
_PROPER_NOUN = re.compile(r"\b[a-z]+,? ([A-Z]\w+)\b(?! [A-Z])")  # one capitalized word within a sentence
MAX_PRODUCT_CHARS = 100


def exclude_application_terms(
    entities_by_text: Mapping[str, set[PiiEntity]], definitions: Any, content: Any
) -> dict[str, set[PiiEntity]]:
    """Return `entities_by_text` without the entities that `definitions` or `content` show not to be private.

    Args:
        entities_by_text: The result of `detect_entities`.
        definitions: Tool definitions and schemas. Their enum values and proper nouns, such as "Jenkins", are exempt.
        content: The recorded calls and outputs. Their record ids and product names are exempt.
    """
    if not entities_by_text:
        return {}
    defined_keys = set(map(compute_key, collect_enum_values(definitions)))
    defined_keys.update(noun.lower() for text in collect_strings(definitions) for noun in _PROPER_NOUN.findall(text))
    record_ids, products = set(), TokenIndex()
    for field, value, record in _iterate_fields(content):
        if _RECORD_ID_FIELD.search(field) and not classify_personal_field(field):
            record_ids.add(compute_key(value))
        elif len(value) <= MAX_PRODUCT_CHARS and (
            _PRODUCT_FIELD.search(field) or (field in ("name", "title") and is_non_person(record))
        ):
            products.add_value(value)

    def filter_entities(text: str, entities: set[PiiEntity]) -> Iterator[PiiEntity]:
        product_texts = [text[match.start : match.end] for match in products.find_matches(split_tokens(text))]
        for entity in entities:
            key = compute_key(entity.text)
            is_record_id = entity.type in ("phone", "secret") and key in record_ids
            # A name that also occurs outside the products, as in "Billy wants the Billy Bookcase", is private.
            is_product = 0 < text.count(entity.text) <= sum(entity.text in product for product in product_texts)
            if not (key in defined_keys or is_record_id or is_product):
                yield entity

    return {text: set(filter_entities(text, entities)) for text, entities in entities_by_text.items()}


def _iterate_fields(content: Any) -> Iterator[tuple[str, str, dict[Any, Any]]]:
    """Yield the name, text and parent dict of each string or integer field in `content` and its embedded JSON."""
    pending_nodes: list[tuple[str, Any, dict[Any, Any]]] = [("", content, {})]
    while pending_nodes:
        field, node, record = pending_nodes.pop()
        if isinstance(node, str):
            node = parse_json_container(node) or node
        if isinstance(node, dict):
            is_options = field in _PRODUCT_OPTION_FIELDS and is_non_person(record)
            pending_nodes += (("product" if is_options else str(key), value, node) for key, value in node.items())
        elif isinstance(node, list | tuple):
            pending_nodes += ((field, item, record) for item in node)
        elif isinstance(node, str | int):
            yield field, str(node), record

"""Encode and decode cases.yaml, recordings.jsonl and shared_calls.jsonl, using only the base install's dependencies."""

import re
from collections.abc import Iterable
from functools import cache
from itertools import batched
from typing import Any

import msgspec
import yaml

from curation._internal.garbage_collection import pause_garbage_collection
from curation.sets.cases import CaseRecord, Recording, SharedRun, StoredModel

CASES_FILENAME, SCHEMA_FILENAME, RECORDINGS_FILENAME = "cases.yaml", "cases_schema.json", "recordings.jsonl"
SHARED_CALLS_FILENAME = "shared_calls.jsonl"
_NEEDS_ESCAPES = re.compile("[\x85\u2028\u2029\ufeff]")  # YAML would read these as line breaks, or drop them
_STRING_TAG, _MAPPING_TAG, _SEQUENCE_TAG = (f"tag:yaml.org,2002:{name}" for name in ("str", "map", "seq"))


class _Dumper(yaml.CSafeDumper):
    """Dumps JSON values, without the slow bookkeeping for aliases and other types."""

    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, str):
            style = '"' if _NEEDS_ESCAPES.search(data) else "|" if "\n" in data else None
            return yaml.ScalarNode(_STRING_TAG, data, style=style)
        if isinstance(data, dict):
            pairs = [(self.represent_data(key), self.represent_data(item)) for key, item in data.items()]
            return yaml.MappingNode(_MAPPING_TAG, pairs, flow_style=False)
        if isinstance(data, list):
            return yaml.SequenceNode(_SEQUENCE_TAG, list(map(self.represent_data, data)), flow_style=False)
        return super().represent_data(data)


def _load_yaml(content: bytes) -> Any:
    """Load the JSON values in `content` from parser events, which is twice as fast as building PyYAML's node graph."""
    loader = yaml.CSafeLoader(content)
    get_event, anchors = loader.get_event, dict[str, Any]()

    @cache
    def parse_scalar(tag: str | None, text: str) -> Any:
        return loader.construct_object(
            yaml.ScalarNode(tag or loader.resolve(yaml.ScalarNode, text, (True, False)), text)
        )

    def parse_items() -> list[Any]:
        """Return the values up to the end of the current collection or document."""
        items: list[Any] = []
        while True:
            event: Any = get_event()
            if (event_type := type(event)) is yaml.ScalarEvent:
                is_plain = event.implicit[0]
                tag = None if is_plain else event.tag
                value = parse_scalar(tag, event.value) if is_plain or tag else event.value
            elif event_type is yaml.MappingStartEvent:
                value = dict(batched(parse_items(), 2, strict=True))
            elif event_type is yaml.SequenceStartEvent:
                value = parse_items()
            elif event_type is yaml.AliasEvent:
                value = anchors[event.anchor]
            else:
                return items
            if event.anchor:
                anchors[event.anchor] = value
            items.append(value)

    get_event(), get_event()  # the start of the stream and of the document
    return parse_items()[0]


def to_json_dict(value: StoredModel) -> dict[str, Any]:
    """Return the non-default fields of `value` as JSON values. NaN becomes None, so all file formats agree."""
    return msgspec.json.decode(value.model_dump_json(exclude_defaults=True), type=dict[str, Any])


@pause_garbage_collection()
def encode_cases(name: str, cases: list[dict[str, Any]]) -> bytes:
    """Return cases.yaml for the dataset `name`. `cases` are results of `to_json_dict`."""
    text = yaml.dump({"name": name, "cases": cases}, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=10**6)
    return f"# yaml-language-server: $schema={SCHEMA_FILENAME}\n{text}".encode()


@pause_garbage_collection()
def decode_cases(content: bytes) -> list[CaseRecord]:
    """Parse the `content` of cases.yaml into case records."""
    return [CaseRecord.model_validate(case) for case in _load_yaml(content)["cases"]]


def encode_json_lines(values: Iterable[StoredModel]) -> bytes:
    """Return `values` as JSON Lines, without default fields."""
    return "".join(value.model_dump_json(exclude_defaults=True) + "\n" for value in values).encode()


@pause_garbage_collection()
def decode_recordings(content: bytes) -> dict[str, Recording]:
    """Parse the `content` of recordings.jsonl into recordings by case name."""
    recordings = (Recording.model_validate(msgspec.json.decode(line)) for line in content.splitlines())
    return {recording.case: recording for recording in recordings}


def decode_shared_runs(content: bytes) -> list[SharedRun]:
    """Parse the `content` of shared_calls.jsonl."""
    return [SharedRun.model_validate(msgspec.json.decode(line)) for line in content.splitlines()]

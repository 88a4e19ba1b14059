"""Convert a set version into redacted dataset items."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

from curation.privacy.outputs import redact_output
from curation.privacy.redaction import RedactionOptions, redact_id
from curation.sets.cases import CaseRecord
from curation.sets.golden import GoldenSet
from curation.sets.label_application import is_rejected
from curation.sets.labels import group_labels_by_case, read_labels, resolve_origin
from curation.settings import Settings
from curation.store.set_tombstones import SetTombstones
from curation.store.tombstones import Tombstones

MARKER_KEY = "curation"
"""The metadata key that identifies a pushed item. Its value has the keys `set`, `case` and `digest`."""


@dataclass(frozen=True)
class DatasetItem:
    """A redacted case. `trace_id` is None if the case has no production run."""

    name: str
    inputs: Any
    expected_output: Any
    metadata: dict[str, Any]
    trace_id: str | None

    @property
    def digest(self) -> str:
        """The hash of the content. Services normalize JSON, so stored content cannot be compared directly."""
        return str(self.metadata[MARKER_KEY]["digest"])


def build_items(golden_set: GoldenSet, settings: Settings) -> list[DatasetItem]:
    """Return the cases of `golden_set`, without those that were rejected or erased after it was published."""
    set_locations = {golden_set.location, resolve_origin(golden_set.location)} if golden_set.location else set()
    labels = group_labels_by_case(label for location in sorted(set_locations) for label in read_labels(location))
    tombstones: list[Tombstones | SetTombstones] = [
        Tombstones.load(settings.store.location, settings.privacy.key),
        *(SetTombstones.load(path, settings.privacy.key) for path in {*set_locations, settings.repository_location}),
    ]
    options = RedactionOptions.from_section(settings.privacy)
    return [
        _build_item(record, golden_set.manifest.name, options)
        for record in golden_set.records
        if not is_rejected(labels.get(record.name))
        and not any(entry.has_trace(record.metadata.trace_id) for entry in tombstones)
    ]


def _build_item(record: CaseRecord, set_name: str, options: RedactionOptions) -> DatasetItem:
    content = json.loads(record.model_dump_json(exclude={"name"}))
    ids = {key: redact_id(content["metadata"].pop(key)) for key in ("trace_id", "run_id")}
    # A version can predate a redaction rule. One call keeps the placeholders consistent across the fields.
    content = redact_output(content, options)
    name, digest = redact_id(record.name), hashlib.sha256(json.dumps([ids, content], sort_keys=True).encode())
    marker = {"set": set_name, "case": name, "digest": digest.hexdigest()[:32]}
    metadata = ids | content["metadata"] | {MARKER_KEY: marker}
    trace_id = ids["trace_id"] if ids["run_id"] else None
    return DatasetItem(name, content["inputs"], content["expected_output"], metadata, trace_id)

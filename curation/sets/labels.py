"""Read and write labels.jsonl, the append-only log of review labels. Copies are merged by union."""

import getpass
import subprocess
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from typing import Any, Literal, Self

from pydantic import AwareDatetime, Field, model_validator

from curation._internal.storage import LocalStorage, Storage, open_storage
from curation.sets.cases import CaseRecord, Recording, StoredModel
from curation.sets.json_values import encode_sorted
from curation.sets.repository import ORIGIN_FILENAME, write_git_attributes
from curation.sets.versioned import decode_versioned

FORMAT_VERSION = 2
LABELS_FILENAME = "labels.jsonl"
_CONFLICT_MARKERS = (b"<<<<<<<", b"=======", b">>>>>>>", b"|||||||")

LabelKind = Literal["decision", "prompt", "expected_output", "expected_tools", "note", "axis", "case"]


class AddedCase(StoredModel):
    """The value of a `case` label: a case that was added manually."""

    record: CaseRecord
    recording: Recording


class Label(StoredModel):
    """One annotation of a case. A later label of the same kind and axis supersedes it; a None value clears it.

    | kind | value |
    | `decision` | `approved` or `rejected` |
    | `prompt`, `note` | text |
    | `expected_output`, `expected_tools` | the new value of that case field |
    | `axis` | `pass` or `fail`, for the production run |
    | `case` | the `record` and `recording` of an added case |
    """

    format: int = FORMAT_VERSION
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    at: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    by: str
    case: str
    kind: LabelKind
    axis: str | None = None
    value: Any = None
    trace_id: str | None = Field(default=None, exclude_if=lambda trace_id: trace_id is None)
    """The run that an `axis` label rates. A later version can have another run under the same case name."""

    @model_validator(mode="after")
    def _validate_added_case(self) -> Self:
        if self.kind == "case" and self.value is not None:
            AddedCase.model_validate(self.value)
        return self


@dataclass
class CaseLabels:
    """The latest label of one case for each (kind, axis) pair."""

    latest_labels: dict[tuple[str, str | None], Label] = field(default_factory=dict)

    def has_label(self, kind: LabelKind) -> bool:
        """Return whether a label of `kind` exists, even if its value is None."""
        return (kind, None) in self.latest_labels

    def get_value(self, kind: LabelKind) -> Any:
        """Return the value of the latest label of `kind`, or None if there is none."""
        return self.latest_labels[kind, None].value if self.has_label(kind) else None

    def filter_by_trace(self, trace_id: str) -> CaseLabels:
        """Return the labels without those that rate a run other than `trace_id`."""
        return CaseLabels(
            {key: label for key, label in self.latest_labels.items() if label.trace_id in (None, trace_id)}
        )

    @property
    def added_case(self) -> AddedCase | None:
        """The manually added case, or None if there is no `case` label."""
        return AddedCase.model_validate(self.get_value("case")) if self.get_value("case") else None

    @property
    def axes(self) -> dict[str, str]:
        """The `pass` or `fail` label of each labeled axis."""
        return {axis: label.value for (_, axis), label in self.latest_labels.items() if axis and label.value}


def normalize_numbers(value: Any) -> Any:
    """Return the JSON `value` with each integral float, such as 38.0, converted to an integer."""
    if isinstance(value, dict):
        return {key: normalize_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(normalize_numbers, value))
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53 else value


def is_same_value(first: Any, second: Any) -> bool:
    """Return whether two label values are equal as JSON: 38 equals 38.0, but 1 does not equal true."""
    return encode_sorted(normalize_numbers(first)) == encode_sorted(normalize_numbers(second))


def group_labels_by_case(labels: Iterable[Label]) -> dict[str, CaseLabels]:
    """Return the latest `labels` by case name. Timestamps decide, because a merge can reorder lines."""
    cases: dict[str, CaseLabels] = {}
    for label in sorted(labels, key=lambda label: (label.at, label.id)):
        cases.setdefault(label.case, CaseLabels()).latest_labels[label.kind, label.axis] = label
    return cases


def read_labels(location: str) -> list[Label]:
    """Return the labels of the set at `location`, a directory or S3 prefix.

    Raises:
        CurationError: If a line is corrupt or has an unsupported format version.
    """
    storage = open_storage(location)
    return _decode_labels(storage.read(LABELS_FILENAME), storage)


def append_labels(location: str, labels: Sequence[Label]) -> None:
    """Durably append `labels` to the set at `location`, skipping ids that are already present."""
    storage = open_storage(location)

    def append_new_labels(content: bytes | None) -> bytes | None:
        existing_ids = {label.id for label in _decode_labels(content, storage)}
        lines = [label.model_dump_json().encode() for label in labels if label.id not in existing_ids]
        return b"\n".join([*filter(None, [(content or b"").rstrip()]), *lines, b""]) if lines else None

    if labels:
        storage.update(LABELS_FILENAME, append_new_labels)
        if isinstance(storage, LocalStorage):
            write_git_attributes(storage.root)


def resolve_origin(location: str) -> str:
    """Return the origin of the set at `location` if it is a pulled copy, or else `location`."""
    origin = open_storage(location).read(ORIGIN_FILENAME)
    return f"{origin.decode().strip()}/{location.replace(chr(92), '/').rpartition('/')[2]}" if origin else location


def sync_labels(location: str) -> list[Label]:
    """Return the labels of the set at `location`. A pulled copy is first merged with its origin in both directions."""
    if (origin := resolve_origin(location)) != location:
        append_labels(origin, read_labels(location))
        append_labels(location, read_labels(origin))
    return read_labels(location)


@cache
def get_reviewer_name() -> str:
    """Return Git's `user.name`, or the login name if it is unset."""
    with suppress(OSError):
        if name := subprocess.run(["git", "config", "user.name"], capture_output=True, text=True).stdout.strip():
            return name
    return getpass.getuser()


def _decode_labels(content: bytes | None, storage: Storage) -> list[Label]:
    labels = {}
    for line_number, line in enumerate((content or b"").removeprefix(b"\xef\xbb\xbf").splitlines(), 1):
        if not line.strip() or line.startswith(_CONFLICT_MARKERS):
            continue
        source = f"{storage.locate(LABELS_FILENAME)}:{line_number}"
        label = decode_versioned(Label, line, source, recovery_hint="Restore the line from Git, or remove it.")
        labels[label.id] = label
    return list(labels.values())

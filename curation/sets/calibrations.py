"""Read and write calibration.json: each judge's agreement with human labels. It contains no trace text."""

from collections.abc import Sequence
from datetime import datetime

from curation._internal.storage import Storage, open_storage
from curation.sets.cases import StoredModel
from curation.sets.labels import resolve_origin
from curation.sets.versioned import decode_versioned

FORMAT_VERSION = 1
CALIBRATION_FILENAME = "calibration.json"


class Calibration(StoredModel):
    """Agreement statistics for one axis, rubric version and judge model or panel."""

    axis: str
    rubric_version: str
    judge_model: str
    set: str
    at: datetime
    n: int
    human_passes: int
    kappa: float | None
    tpr: float | None
    tnr: float | None


class _CalibrationFile(StoredModel):
    format: int = FORMAT_VERSION
    calibrations: list[Calibration]


def read_calibrations(location: str) -> list[Calibration]:
    """Return the calibrations of the set at `location`, a directory or S3 prefix.

    Raises:
        CurationError: If the file is corrupt or has an unsupported format version.
    """
    storage = open_storage(location)
    return _decode_calibrations(storage.read(CALIBRATION_FILENAME), storage)


def add_calibrations(location: str, calibrations: Sequence[Calibration]) -> None:
    """Merge `calibrations` into the set at `location`, keeping the latest per axis, rubric version and judge."""
    storage = open_storage(location)

    def merge_calibrations(content: bytes | None) -> bytes | None:
        existing_entries = _decode_calibrations(content, storage)
        sorted_entries = sorted([*existing_entries, *calibrations], key=lambda entry: entry.at)
        latest_by_key = {(entry.axis, entry.rubric_version, entry.judge_model): entry for entry in sorted_entries}
        merged_entries = [latest_by_key[key] for key in sorted(latest_by_key)]
        return (
            None
            if merged_entries == existing_entries
            else f"{_CalibrationFile(calibrations=merged_entries).model_dump_json(indent=2)}\n".encode()
        )

    if calibrations:
        storage.update(CALIBRATION_FILENAME, merge_calibrations)


def sync_calibrations(location: str) -> None:
    """If the set at `location` is a pulled copy, merge calibrations with its origin in both directions."""
    if (origin := resolve_origin(location)) != location:
        add_calibrations(origin, read_calibrations(location))
        add_calibrations(location, read_calibrations(origin))


def _decode_calibrations(content: bytes | None, storage: Storage) -> list[Calibration]:
    if content is None:
        return []
    recovery_hint = "Restore it from Git, or remove it and run `curation calibrate`."
    return decode_versioned(
        _CalibrationFile, content, storage.locate(CALIBRATION_FILENAME), recovery_hint=recovery_hint
    ).calibrations

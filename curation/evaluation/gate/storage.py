"""Read and write results files and baseline files, locally or on S3."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from curation._internal.garbage_collection import pause_garbage_collection
from curation._internal.storage import open_parent_storage, open_storage
from curation.errors import CurationError, format_validation_error, translate_os_errors
from curation.evaluation.gate.baseline import Baseline, build_baseline, encode_baseline, remove_snapshot_scores
from curation.evaluation.gate.redaction import encode_results
from curation.evaluation.gate.verdict import evaluate_gate
from curation.evaluation.results import EvalResults

MAX_STOPPED_SHARE = 0.5


def save_results(results: EvalResults, location: str) -> str:
    """Write `results` to a timestamped JSON file under `location`, and return its path or URL."""
    name = re.sub(r"[^\w.@-]", "-", results.set)[:80]
    storage, key = open_storage(location), f"{results.created_at:%Y%m%dT%H%M%S%f}-{name}.json"
    storage.write(key, encode_results(results).encode())
    return storage.locate(key)


def find_latest_results(location: str) -> str:
    """Return the path or URL of the most recent results file under `location`.

    Raises:
        CurationError: If there is none.
    """
    storage = open_storage(location)
    if latest_key := max((key for key in storage.list() if re.fullmatch(r"\d{8}T\d+-.*\.json", key)), default=None):
        return storage.locate(latest_key)
    raise CurationError("There are no saved results here. Run `curation eval` first, or pass a results file.")


def accept_baseline(results_path: str, destination_path: str | None = None, case_names: Sequence[str] = ()) -> str:
    """Save a run as the baseline that later evaluations of its set are compared with.

    Args:
        results_path: The path or URL of the saved results.
        destination_path: The path or URL to write. Defaults to the baseline path recorded in the results.
        case_names: Accept only these cases, and keep the rest of the existing baseline. A run of selected cases
            is accepted in the same way.

    Returns:
        The path or URL that was written.

    Raises:
        CurationError: If the results are unreadable or inconclusive, no trial finished, or there is no output path.
    """
    results = read_results(results_path)
    output_path = resolve_baseline_path(results, destination_path)
    if unknown_names := [name for name in case_names if name not in results.cases]:
        raise CurationError(f"{results_path} has no case {unknown_names[0]!r}. Its report lists the case names.")
    if case_names:
        results = select_result_cases(results, case_names)
    baseline = build_baseline(results)
    _check_acceptable(results, baseline, results_path)
    if results.is_subset:
        baseline = _merge_baselines(read_optional_baseline(output_path), baseline, output_path)
    storage, key = open_parent_storage(output_path)
    storage.write(key, encode_baseline(baseline))
    return output_path


def resolve_baseline_path(results: EvalResults, destination_path: str | None) -> str:
    """Return `destination_path`, or else the baseline path of `results`. Raises `CurationError` if both are None."""
    if not (path := destination_path or results.baseline_path):
        raise CurationError(f"{results.set} was not read from a file. Pass --to with the baseline's output path.")
    return path


def select_result_cases(results: EvalResults, names: Sequence[str]) -> EvalResults:
    """Return `results` as a run of only the cases in `names`."""
    trials = [trial for trial in results.trials if trial.case in names]
    axes = [axis for axis in results.axes if any(axis.name in trial.scores for trial in trials)]
    cases = {name: results.cases[name] for name in names}
    return results.model_copy(update={"cases": cases, "trials": trials, "axes": axes, "is_subset": True})


def _check_acceptable(results: EvalResults, baseline: Baseline, path: str) -> None:
    endings = [trial.trajectory.ending for trial in results.trials]
    # Ignore calibration, so that a judge below the kappa floor does not block the other axes' baseline.
    report = evaluate_gate(remove_snapshot_scores(results).model_copy(update={"standings": {}}), baseline)
    if report.verdict == "inconclusive" or endings.count("stopped") > MAX_STOPPED_SHARE * len(endings):
        raise CurationError(
            f"{path} has too many unscored trials to be a baseline. Fix the errors in its report first."
        )
    if "finished" not in endings and not results.is_subset:
        raise CurationError(
            f"No trial finished in {path}, so as a baseline it would let any agent pass. "
            "Fix the crash in its report first."
        )


def _merge_baselines(existing_baseline: Baseline | None, accepted_baseline: Baseline, path: str) -> Baseline:
    if existing_baseline is None:
        raise CurationError(
            f"{path} does not exist, so single cases cannot be accepted. Accept a run of the whole set."
        )
    versions_differ = any(
        existing_baseline.axes.get(name, axis).version != axis.version for name, axis in accepted_baseline.axes.items()
    )
    if versions_differ or existing_baseline.judge_model != accepted_baseline.judge_model:
        raise CurationError(f"{path} was scored with other rubrics or another judge. Accept a run of the whole set.")
    cases = dict(sorted((existing_baseline.cases | accepted_baseline.cases).items()))
    return existing_baseline.model_copy(
        update={
            "format": accepted_baseline.format,
            "axes": accepted_baseline.axes | existing_baseline.axes,
            "cases": cases,
        }
    )


def read_optional_baseline(path: Path | str | None) -> Baseline | None:
    """Read a baseline from the baseline file or results file at `path`.

    Returns:
        The baseline, or None if `path` is None or does not exist.

    Raises:
        CurationError: If the file is unreadable or invalid.
    """
    if path is None or (content := _read_bytes(path)) is None:
        return None
    return decode_baseline(content, path)


def decode_baseline(content: bytes, path: Path | str) -> Baseline:
    """Return the baseline of `content`, which is the baseline file or results file at `path`.

    Raises:
        CurationError: If `content` is invalid.
    """
    data = _decode_json(content, path)
    if data.get("kind") == "baseline":
        return _validate_document(Baseline, data, path)
    return build_baseline(_validate_document(EvalResults, data, path))


def read_baseline(path: Path | str) -> Baseline:
    """Read a baseline from the baseline file or results file at `path`.

    Raises:
        CurationError: If the file is missing, unreadable or invalid.
    """
    if (baseline := read_optional_baseline(path)) is None:
        raise _create_missing_file_error(path)
    return baseline


@pause_garbage_collection()
def read_results(path: Path | str) -> EvalResults:
    """Read the results file at `path`.

    Raises:
        CurationError: If the file is missing, unreadable or invalid, or is a baseline.
    """
    if (content := _read_bytes(path)) is None:
        raise _create_missing_file_error(path)
    data = _decode_json(content, path)
    if data.get("kind") == "baseline":
        raise CurationError(f"{path} is a baseline, which contains no trials. Pass results that `curation eval` saved.")
    return _validate_document(EvalResults, data, path)


def _read_bytes(path: Path | str) -> bytes | None:
    with translate_os_errors():
        storage, key = open_parent_storage(path)
        return storage.read(key)


def _decode_json(content: bytes, path: Path | str) -> dict[str, Any]:
    try:
        data = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise _create_invalid_file_error(path, "it is not valid JSON") from error
    if not isinstance(data, dict):
        raise _create_invalid_file_error(path, "it is not a JSON object")
    if "verdict" in data:
        raise CurationError(
            f"{path} is the output of --json, which contains no cases. Pass results that `curation eval` saved."
        )
    return data


def _validate_document[Model: (Baseline, EvalResults)](
    model: type[Model], data: dict[str, Any], path: Path | str
) -> Model:
    supported_version = model.model_fields["format"].default
    if isinstance(version := data.get("format"), int) and version > supported_version:
        raise CurationError(
            f"{path} has format {version}, and this version reads up to {supported_version}. Upgrade curation."
        )
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise _create_invalid_file_error(path, format_validation_error(error)) from error


def _create_missing_file_error(path: Path | str) -> CurationError:
    return CurationError(f"{path}: No such file. Pass results that `curation eval` saved, or a baseline.")


def _create_invalid_file_error(path: Path | str, problem: str) -> CurationError:
    return CurationError(
        f"{path} cannot be read as results or a baseline: {problem}. Restore the file, or run `curation eval` again."
    )

"""Load a golden set or a Pydantic Evals dataset as a `Suite`."""

import hashlib
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml
from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json, to_json
from pydantic_evals import Case, Dataset

from curation._internal.text import format_single_line
from curation.errors import CurationError, format_validation_error
from curation.evaluation.results import CaseSummary
from curation.sets.cases import CaseInputs, CaseMetadata, ExpectedCall, Recording, SharedRun
from curation.sets.golden import GoldenSet
from curation.sets.load import load_set

AnyCase = Case[Any, Any, Any]
SetLike = str | os.PathLike[str] | GoldenSet | Dataset[Any, Any, Any]

DATASET_SUFFIXES = (".yaml", ".yml", ".json")
MAX_PROMPT_CHARS = 2000
_expected_calls_adapter = TypeAdapter(list[ExpectedCall])


@dataclass(frozen=True)
class Suite:
    """The cases to evaluate, in one form for golden sets and datasets."""

    label: str
    cases: dict[str, AnyCase]
    """By name. A case's `evaluators` include the dataset-level evaluators."""
    baseline_path: str | None = None
    recordings: Mapping[str, Recording] = field(default_factory=dict)
    clusters: dict[str, str] = field(default_factory=dict)
    digest: str | None = None
    location: str | None = None
    """Directory or URL of a golden set's labels and calibrations."""
    output_schema: dict[str, Any] | None = None
    agent: str | None = None
    """Name of the agent whose runs were mined."""
    shared_runs: Sequence[SharedRun] = ()
    case_evaluator_ids: frozenset[int] = frozenset()
    """The `id()` of each evaluator that only some cases of the whole set use. These count as case expectations."""
    is_subset: bool = False
    groups: dict[str, str] = field(default_factory=dict)
    """Failure group titles by group id."""

    @cached_property
    def case_summaries(self) -> dict[str, CaseSummary]:
        """The summary of each case, by case name."""
        return {
            name: _summarize_case(
                case, self.compute_case_digest(case, case.expected_output, parse_expected_calls(case))
            )
            for name, case in self.cases.items()
        }

    def compute_case_digest(
        self, case: AnyCase, expected_output: Any, expected_calls: list[ExpectedCall] | None
    ) -> str:
        """Return the digest that `case` has with `expected_output` and `expected_calls`."""
        evaluators = (evaluator for evaluator in case.evaluators if id(evaluator) in self.case_evaluator_ids)
        versions = filter(None, map(compute_evaluator_version, evaluators))
        return compute_digest([case.inputs, expected_output, expected_calls, *versions])


def open_suite(reference: SetLike, *, output_location: str | None, evaluator_types: Sequence[Any]) -> Suite:
    """Load the suite identified by `reference`.

    Args:
        reference: A `Dataset`, a `GoldenSet`, a YAML or JSON dataset file, or a golden set's name or path.
        output_location: The directory of the sets, if it is not the configured one.
        evaluator_types: Custom evaluator classes that a dataset file may name.

    Raises:
        CurationError: If the set or file is missing or invalid, or two cases have the same name.
    """
    if isinstance(reference, Dataset):
        return _convert_dataset(reference, reference.name, None)
    if isinstance(reference, GoldenSet):
        return _convert_golden_set(reference)
    path = Path(reference)
    if path.suffix.lower() not in DATASET_SUFFIXES or path.is_dir():
        return _convert_golden_set(load_set(reference, out=output_location))
    if path.name == "cases.yaml" and path.with_name("recordings.jsonl").exists():
        return _convert_golden_set(load_set(path.parent))
    return _convert_dataset(_read_dataset(path, evaluator_types), path.name, str(path.with_suffix(".baseline.json")))


def compute_digest(value: Any) -> str:
    """Return the first 16 hex digits of the SHA-256 hash of `value` serialized as JSON."""
    return hashlib.sha256(to_json(value, fallback=repr, bytes_mode="base64")).hexdigest()[:16]


def compute_evaluator_version(evaluator: Any) -> str | None:
    """Return the version that `evaluator` declares, if any.

    A built-in Pydantic Evals evaluator defaults to a digest of its arguments, such as its rubric.
    """
    version: str | None = evaluator.get_evaluator_version()
    if version or not type(evaluator).__module__.startswith("pydantic_evals."):
        return version
    arguments = evaluator.as_spec().arguments
    return arguments and compute_digest(
        to_json(arguments, fallback=lambda value: type(value).__name__, bytes_mode="base64")
    )


def parse_expected_calls(case: AnyCase) -> list[ExpectedCall] | None:
    """Parse `expected_tools` from the metadata of `case`, or return None if it is absent.

    Raises:
        CurationError: If it is not a list of tool names or `ExpectedCall` mappings.
    """
    if (expected_tools := _get_metadata_value(case, "expected_tools")) is None:
        return None
    try:
        return _expected_calls_adapter.validate_python(
            [{"name": tool} if isinstance(tool, str) else tool for tool in expected_tools]
        )
    except ValidationError, TypeError:
        raise CurationError(
            f"Case {case.name}: write `expected_tools` as a list of names, or of {{name, arguments, server}}."
        ) from None


def _convert_golden_set(golden_set: GoldenSet) -> Suite:
    return Suite(
        golden_set.label,
        {str(case.name): case for case in golden_set.cases},
        golden_set.location and f"{golden_set.location}/baseline.json",
        golden_set.recordings,
        {cluster.id: cluster.name for cluster in golden_set.manifest.clusters},
        golden_set.manifest.digest,
        golden_set.location,
        golden_set.output_schema,
        golden_set.manifest.agent,
        golden_set.shared_runs,
        groups={signature.id: signature.title for signature in golden_set.manifest.signatures},
    )


def _convert_dataset(dataset: Dataset[Any, Any, Any], label: str, baseline_path: str | None) -> Suite:
    cases = {}
    for case_number, case in enumerate(dataset.cases, 1):
        name = case.name or f"Case {case_number}"
        if name in cases:
            raise CurationError(f"{label} has two cases named {name!r}. Rename one.")
        cases[name] = replace(case, name=name, evaluators=[*case.evaluators, *dataset.evaluators])
    use_counts = Counter(id(evaluator) for case in cases.values() for evaluator in case.evaluators)
    case_evaluator_ids = frozenset(evaluator_id for evaluator_id, count in use_counts.items() if count < len(cases))
    return Suite(label, cases, baseline_path, case_evaluator_ids=case_evaluator_ids)


def _read_dataset(path: Path, evaluator_types: Sequence[Any]) -> Dataset[Any, Any, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        options: dict[str, Any] = {"custom_evaluator_types": evaluator_types, "default_name": path.stem}
        if path.suffix.lower() == ".json":
            return Dataset[Any, Any, Any].from_text(text, "json", **options)
        return Dataset[Any, Any, Any].from_dict(yaml.load(text, yaml.CSafeLoader), **options)
    except ExceptionGroup as errors:
        error_message = (
            f"{format_single_line(errors.exceptions[0], 200)} Register custom evaluators with --evaluator module:attr"
        )
    except ValidationError as error:
        error_message = f"{format_validation_error(error)}. It must be a Pydantic Evals dataset"
    except OSError as error:
        error_message = f"{error.strerror}. Check the path"
    except (ValueError, yaml.YAMLError) as error:
        error_message = f"{format_single_line(error, 200)}. Correct it, and save it as UTF-8"
    raise CurationError(f"{path}: {error_message}.")


def _get_metadata_value(case: AnyCase, key: str) -> Any:
    return case.metadata.get(key) if isinstance(case.metadata, Mapping) else getattr(case.metadata, key, None)


def _summarize_case(case: AnyCase, digest: str) -> CaseSummary:
    prompt = case.inputs.prompt if isinstance(case.inputs, CaseInputs) else case.inputs
    mined_metadata = case.metadata if isinstance(case.metadata, CaseMetadata) else None
    return CaseSummary(
        prompt=(prompt if isinstance(prompt, str) else to_json(prompt, fallback=repr).decode())[:MAX_PROMPT_CHARS],
        digest=digest,
        input_digest=compute_digest(case.inputs),
        stratum=mined_metadata.stratum if mined_metadata else None,
        group_id=next(iter(mined_metadata.signatures), None) if mined_metadata else None,
        cluster_id=mined_metadata.cluster_id if mined_metadata else None,
        expected_output=from_json(
            to_json(case.expected_output, fallback=repr, bytes_mode="base64", inf_nan_mode="null")
        ),
        recorded_output=mined_metadata.observed_output if mined_metadata else None,
    )

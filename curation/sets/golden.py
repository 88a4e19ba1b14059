"""The in-memory representation of a set version."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

lazy from pydantic_evals import Case, Dataset

from curation.sets.cases import CaseInputs, CaseMetadata, CaseRecord, Recording, SharedRun
from curation.sets.manifest import Manifest

type GoldenCase = "Case[CaseInputs, Any, CaseMetadata]"


@dataclass(frozen=True)
class GoldenSet:
    """One version of a golden set: its manifest, case records and recordings by case name."""

    manifest: Manifest
    records: list[CaseRecord] = field(repr=False)
    recordings: dict[str, Recording] = field(repr=False)
    directory: Path | None = None
    """The local directory of this version, or None if it is not published yet."""
    location: str | None = None
    """The directory or S3 prefix that contains the set's versions, labels and baseline."""
    shared_runs: list[SharedRun] = field(default_factory=list, repr=False)
    """Reads from runs that are not cases."""

    @property
    def label(self) -> str:
        """The reference to this version, such as `booking@v3`."""
        return f"{self.manifest.name}@v{self.manifest.version}"

    @property
    def output_schema(self) -> dict[str, Any] | None:
        """The first recorded output JSON schema, or None if no recording has one."""
        return next(
            (recording.output_schema for recording in self.recordings.values() if recording.output_schema), None
        )

    @property
    def cases(self) -> list[GoldenCase]:
        """The records as Pydantic Evals cases."""
        return [
            Case(name=r.name, inputs=r.inputs, metadata=r.metadata, expected_output=r.expected_output)
            for r in self.records
        ]

    @property
    def dataset(self) -> Dataset[CaseInputs, Any, CaseMetadata]:
        """The cases as a Pydantic Evals dataset with no evaluators."""
        return Dataset[CaseInputs, Any, CaseMetadata](name=self.manifest.name, cases=self.cases)

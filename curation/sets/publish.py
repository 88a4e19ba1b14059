"""Publish a version: encode it, verify that it round-trips, and create it atomically."""

import hashlib
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from importlib import resources

import msgspec
import polars as pl

from curation.errors import CurationError
from curation.sets import serialization, tables
from curation.sets.cases import CaseRecord
from curation.sets.golden import GoldenSet
from curation.sets.load import open_version, read_verified_file
from curation.sets.manifest import FORMAT_VERSION, Manifest
from curation.sets.repository import MANIFEST_FILENAME, SetRepository
from curation.sets.tables import Draft

REPORT_FILENAME = "report.html"

ReportRenderer = Callable[[GoldenSet, GoldenSet | None], str]


def publish_version(
    repository: SetRepository, name: str, compose_draft: Callable[[Draft | None], Draft], render_report: ReportRenderer
) -> tuple[GoldenSet, bool]:
    """Publish the next version of a set, unless its content equals that of the latest version.

    Args:
        repository: The repository to publish to.
        name: The set name.
        compose_draft: Builds the draft from the previous version, if any. It is called again if a concurrent writer
            publishes
            first, so that each version is derived from its parent.
        render_report: Renders report.html from the new version and the previous one.

    Returns:
        The latest version, and whether this call created it.

    Raises:
        CurationError: If the cases do not round-trip through YAML and Parquet, or the set is a pulled copy.
    """
    while True:
        parent = max(repository.list_versions(name), default=None)
        previous_draft = open_draft(repository, name, parent) if parent else None
        draft = compose_draft(previous_draft)
        cases = [serialization.to_json_dict(case) for case in draft.golden.records]
        recordings = serialization.encode_json_lines(draft.golden.recordings[case["name"]] for case in cases)
        content = [msgspec.json.encode(cases), recordings, draft.members.write_csv().encode()]
        # Omitted if empty, so that unchanged content keeps the digest that it had in format 1.
        if shared_calls := serialization.encode_json_lines(draft.golden.shared_runs):
            content.append(shared_calls)
        digest = hashlib.sha256(b"\0".join(content)).hexdigest()
        if (
            previous_draft
            and previous_draft.golden.manifest.digest == digest
            and not _has_newly_redacted_text(previous_draft.golden.manifest, draft.golden.manifest)
            and _get_described_ids(draft.golden.manifest) <= _get_described_ids(previous_draft.golden.manifest)
        ):
            return previous_draft.golden, False

        files = {
            serialization.CASES_FILENAME: serialization.encode_cases(name, cases),
            serialization.SCHEMA_FILENAME: resources.files(__package__)
            .joinpath(serialization.SCHEMA_FILENAME)
            .read_bytes(),
            serialization.RECORDINGS_FILENAME: recordings,
            tables.CASES_TABLE_FILENAME: tables.encode_table(tables.build_cases_table(cases)),
            tables.MEMBERS_TABLE_FILENAME: tables.encode_table(draft.members),
        }
        if shared_calls:
            files[serialization.SHARED_CALLS_FILENAME] = shared_calls
        records = [CaseRecord.model_validate(case) for case in cases]
        yaml_records = serialization.decode_cases(files[serialization.CASES_FILENAME])
        if records != yaml_records or yaml_records != tables.decode_cases_table(files[tables.CASES_TABLE_FILENAME]):
            raise CurationError(
                f"{name}: the cases failed the YAML and Parquet round-trip check. Nothing was published."
            )

        version = (parent or 0) + 1
        manifest = draft.golden.manifest.model_copy(
            update={
                "format": FORMAT_VERSION,
                "version": version,
                "parent": parent,
                "digest": digest,
                "strata": dict(Counter(case.metadata.stratum for case in records)),
                "redactions": dict(sum((Counter(r.redactions) for r in draft.golden.recordings.values()), Counter())),
            }
        )
        golden_set = GoldenSet(
            manifest,
            records,
            serialization.decode_recordings(recordings),
            location=repository.storage.locate(name),
            shared_runs=serialization.decode_shared_runs(shared_calls),
        )
        files[REPORT_FILENAME] = render_report(golden_set, previous_draft.golden if previous_draft else None).encode()
        hashes = {filename: hashlib.sha256(data).hexdigest() for filename, data in files.items()}
        manifest = manifest.model_copy(update={"files": hashes})
        if repository.create_version(
            name, version, files | {MANIFEST_FILENAME: manifest.model_dump_json(indent=1).encode() + b"\n"}
        ):
            return replace(
                golden_set, manifest=manifest, directory=repository.get_version_directory(name, version)
            ), True


def _get_described_ids(manifest: Manifest) -> set[str]:
    """Return the ids of the groups that a judge described. A description that is not published is paid for again."""
    return {signature.id for signature in manifest.signatures if signature.likely_cause}


def _has_newly_redacted_text(old: Manifest, new: Manifest) -> bool:
    """Return whether a change in redaction altered the signatures or keywords, which the digest does not cover."""
    if all(old.settings.get(key) == new.settings.get(key) for key in ("name_search", "redaction_version")):
        return False
    old_texts, new_texts = (
        {
            text
            for signature in manifest.signatures
            for text in (signature.title, signature.message, signature.likely_cause)
        }
        | {keyword for cluster in manifest.clusters for keyword in cluster.keywords}
        for manifest in (old, new)
    )
    return not old_texts <= new_texts


def open_draft(repository: SetRepository, name: str, version: int) -> Draft:
    """Load `version` of the set `name` from `repository`, including its members table."""
    directory = repository.get_version_directory(name, version)
    golden_set = open_version(directory, repository.storage.locate(name))
    return Draft(
        golden_set, pl.read_parquet(read_verified_file(directory, tables.MEMBERS_TABLE_FILENAME, golden_set.manifest))
    )

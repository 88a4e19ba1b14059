"""Resolve a set reference and load the version, verifying file hashes."""

import hashlib
import os
import re
from pathlib import Path

from curation.errors import CurationError
from curation.sets.golden import GoldenSet
from curation.sets.manifest import Manifest
from curation.sets.repository import MANIFEST_FILENAME, SetRepository
from curation.sets.serialization import (
    CASES_FILENAME,
    RECORDINGS_FILENAME,
    SHARED_CALLS_FILENAME,
    decode_cases,
    decode_recordings,
    decode_shared_runs,
)
from curation.sets.versioned import decode_versioned
from curation.settings import load_settings

_REFERENCE = re.compile(r"(?:(?P<repository>.+?)/)??(?P<name>[^/@]+)(?:@[vV]?(?P<pinned>\d+)|/v(?P<directory>\d+))?")
Location = str | os.PathLike[str]


def load_set(reference: Location, *, out: Location | None = None) -> GoldenSet:
    """Load a set version and verify its files against the manifest.

    Args:
        reference: `name` (the latest version), `name@v3` or a version directory. A name may be prefixed with a
            directory or S3 prefix, as in `s3://bucket/sets/name@v3`.
        out: The directory or S3 prefix that contains the sets. Defaults to the project's settings.

    Raises:
        CurationError: If the version does not exist, or a file is missing or modified.
    """
    if (Path(reference) / MANIFEST_FILENAME).exists():
        return open_version(Path(reference))
    repository, name, version = find_version(reference, out=out)
    return open_version(repository.get_version_directory(name, version), repository.storage.locate(name))


def find_version(reference: Location, *, out: Location | None = None) -> tuple[SetRepository, str, int]:
    """Return the repository, set name and version number for `reference` and `out`, as described in `load_set`.

    Raises:
        CurationError: If `reference` is malformed, or the set or version does not exist.
    """
    parts = _REFERENCE.fullmatch(str(reference).replace(os.sep, "/").rstrip("/"))
    if not parts:
        raise CurationError(f"Invalid set reference {reference}: expected name, name@v3 or a version directory.")
    name, requested_version = parts["name"], parts["pinned"] or parts["directory"]
    if location := parts["repository"] or out:
        repository = SetRepository(location)
    else:
        # Prefer a local copy of a pinned version, which needs no credentials. The latest version must be resolved
        # against `settings.home`.
        settings = load_settings()
        repository = SetRepository(settings.out)
        if settings.home and not (requested_version and int(requested_version) in repository.list_versions(name)):
            repository = SetRepository(settings.home)
    if not (versions := repository.list_versions(name)):
        known_names = ", ".join(repository.list_names())
        hint = (
            f"The sets there are: {known_names}." if known_names else "Publish one with `curation mine`, or set --out."
        )
        raise CurationError(f"There is no set {name!r} in {repository}. {hint}")
    if requested_version and int(requested_version) not in versions:
        raise CurationError(
            f"{name} has no version {requested_version}. Use one from v{versions[0]} to v{versions[-1]}."
        )
    return repository, name, int(requested_version or versions[-1])


def open_version(directory: Path, location: str | None = None) -> GoldenSet:
    """Load and verify the version in `directory`. `location` is that of the set, by default the parent directory.

    Raises:
        CurationError: If a file is missing or does not match its hash.
    """
    manifest = read_manifest(directory)
    files = {
        name: read_verified_file(directory, name, manifest)
        for name in {*manifest.files, CASES_FILENAME, RECORDINGS_FILENAME}
    }
    records, recordings = decode_cases(files[CASES_FILENAME]), decode_recordings(files[RECORDINGS_FILENAME])
    shared_runs = decode_shared_runs(files.get(SHARED_CALLS_FILENAME, b""))
    return GoldenSet(manifest, records, recordings, directory, location or str(directory.parent), shared_runs)


def read_manifest(directory: Path) -> Manifest:
    """Return the manifest of the version in `directory`.

    Raises:
        CurationError: If it is missing, is corrupt or has an unsupported format version.
    """
    return decode_versioned(
        Manifest,
        _read_file(directory, MANIFEST_FILENAME),
        directory / MANIFEST_FILENAME,
        recovery_hint="Restore it from Git.",
    )


def read_verified_file(directory: Path, name: str, manifest: Manifest) -> bytes:
    """Return the content of the file `name` in `directory`.

    Raises:
        CurationError: If the file is unreadable or its SHA-256 differs from that in `manifest`.
    """
    content = _read_file(directory, Path(name).name)
    if hashlib.sha256(content).hexdigest() != manifest.files.get(name):
        raise CurationError(f"{directory}: {name} does not match its hash in the manifest. Restore the file.")
    return content


def _read_file(directory: Path, name: str) -> bytes:
    try:
        return (directory / name).read_bytes()
    except OSError as error:
        raise CurationError(f"{directory / name}: {error.strerror}. Restore the file.") from None

"""Copy a set version from its origin repository to the local one."""

from curation.errors import CurationError
from curation.sets.calibrations import sync_calibrations
from curation.sets.golden import GoldenSet
from curation.sets.labels import sync_labels
from curation.sets.load import Location, find_version, open_version
from curation.sets.repository import MANIFEST_FILENAME, ORIGIN_FILENAME, SetRepository, create_version_directory
from curation.settings import load_settings


def pull_set(reference: Location, *, out: Location | None = None) -> GoldenSet:
    """Copy a version to the local repository, and sync labels and calibrations in both directions.

    The copy records its origin, which prevents publishing local versions with conflicting numbers.

    Args:
        reference: The version, in the syntax of `load_set`. A name without a prefix is resolved against
            `settings.home`.
        out: The local sets directory. Defaults to `settings.out`.

    Raises:
        CurationError: If there is no origin, if a local set of that name is not a pulled copy, or if the local version
            differs from the origin's.
    """
    settings = load_settings()
    if not settings.home and "/" not in str(reference):
        raise CurationError(f"Cannot pull {reference}: `home` is not set. Set it, or pass s3://bucket/sets/name.")
    origin, name, version = find_version(reference, out=settings.home)
    source_directory = origin.get_version_directory(name, version)
    manifest = open_version(source_directory).manifest
    repository = SetRepository(out or settings.out)
    if repository.list_versions(name) and not repository.storage.read(f"{name}/{ORIGIN_FILENAME}"):
        raise CurationError(
            f"{repository.storage.locate(name)} is an independently versioned set, not a pulled copy. "
            "Move it, or pass --out."
        )
    repository.storage.write(f"{name}/{ORIGIN_FILENAME}", f"{origin}\n".encode())
    directory = repository.get_version_directory(name, version)
    create_version_directory(
        directory,
        {filename: (source_directory / filename).read_bytes() for filename in (*manifest.files, MANIFEST_FILENAME)},
    )
    if (golden_set := open_version(directory)).manifest != manifest:
        raise CurationError(
            f"{directory} differs from {name}@v{version} in {origin}. Remove the directory and pull again."
        )
    sync_labels(repository.storage.locate(name))
    sync_calibrations(repository.storage.locate(name))
    return golden_set

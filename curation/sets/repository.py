"""Storage of set versions, laid out as `<repository>/<name>/v<N>/`."""

import errno
import hashlib
import os
import re
from collections import Counter
from pathlib import Path

import msgspec

from curation._internal.storage import LocalStorage, open_storage
from curation._internal.workspace import create_temporary_directory, ensure_workspace_directory, write_atomically
from curation.errors import CurationError

MANIFEST_FILENAME = "manifest.json"
ORIGIN_FILENAME = "home.txt"  # present only in a pulled copy; contains the origin's location
_SET_NAME = re.compile(r"\w[\w.-]{0,99}")
_MANIFEST_KEY = re.compile(rf"([^/]+)/v([1-9]\d*)/{re.escape(MANIFEST_FILENAME)}")


def validate_set_name(name: str) -> str:
    """Return `name` if it is a valid set name.

    Raises:
        CurationError: If it is longer than 100 characters or has a disallowed character.
    """
    if not _SET_NAME.fullmatch(name):
        raise CurationError(f"Invalid set name {name!r}. Use up to 100 letters, digits, dots, dashes and underscores.")
    return name


def derive_set_names(agents: list[str]) -> dict[str, str]:
    """Map each of `agents` to a set name that is safe as a directory name and unique ignoring case.

    Agent names come from traces, so they are untrusted.
    """
    sanitized_names = {agent: re.sub(r"[^\w-]+", "-", agent).strip("-")[:50] or "agent" for agent in agents}
    name_counts = Counter(name.casefold() for name in sanitized_names.values())
    return {
        agent: name if name_counts[name.casefold()] == 1 else f"{name}-{hashlib.sha256(agent.encode()).hexdigest()[:6]}"
        for agent, name in sanitized_names.items()
    }


class SetRepository:
    """The sets at `location`, a directory or S3 prefix. Only a set's origin repository assigns version numbers."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.storage = open_storage(location)

    def __str__(self) -> str:
        return self.storage.locate()

    def list_names(self) -> list[str]:
        """Return the sorted names of the sets that have a published version."""
        return sorted({match[1] for key in self.storage.list() if (match := _MANIFEST_KEY.fullmatch(key))})

    def list_versions(self, name: str) -> list[int]:
        """Return the published version numbers of the set `name`, in ascending order."""
        return sorted(int(match[2]) for key in self.storage.list(name) if (match := _MANIFEST_KEY.fullmatch(key)))

    def get_version_directory(self, name: str, version: int) -> Path:
        """Return the local directory of `version` of the set `name`. An S3 version is downloaded once and cached."""
        if isinstance(self.storage, LocalStorage):
            return self.storage.root / name / f"v{version}"
        keys = self.storage.list(f"{name}/v{version}")
        cache = ensure_workspace_directory("sets") / hashlib.sha256(repr((str(self), keys)).encode()).hexdigest()[:16]
        if not (directory := cache / name / f"v{version}").exists():
            create_version_directory(directory, {Path(key).name: self.storage.read(key) or b"" for key in keys})
        return directory

    def create_version(self, name: str, version: int, files: dict[str, bytes]) -> bool:
        """Atomically create `version` of the set `name` from `files`, which maps filenames to content.

        Returns:
            False if another writer has already created that version.

        Raises:
            CurationError: If the set is a pulled copy.
        """
        if origin := self.storage.read(f"{name}/{ORIGIN_FILENAME}"):
            raise CurationError(
                f"{self.storage.locate(name)} is a pulled copy of {origin.decode().strip()}. "
                "Set `home` in curation.toml to that location, or choose another --name."
            )
        if isinstance(self.storage, LocalStorage):
            return create_version_directory(self.get_version_directory(name, version), files)
        return self._upload_version(name, version, files)

    def _upload_version(self, name: str, version: int, files: dict[str, bytes]) -> bool:
        """Create a version on S3, which has no atomic rename.

        One conditional write claims the version number with an object that contains every file. Any writer that finds a
        claim unpacks it, manifest last, so the next writer completes an interrupted upload.
        """
        key, new_claim = f"{name}/.claims/v{version}", msgspec.msgpack.encode(files)
        self.storage.update(key, lambda claim: new_claim if claim is None else None)
        claim = self.storage.read(key)
        if claim:
            claimed_files = msgspec.msgpack.decode(claim, type=dict[str, bytes])
            for filename in sorted(claimed_files, key=lambda filename: filename == MANIFEST_FILENAME):
                self.storage.write(f"{name}/v{version}/{filename}", claimed_files[filename])
            self.storage.write(key, b"")
        return self.storage.read(f"{name}/v{version}/{MANIFEST_FILENAME}") == files[MANIFEST_FILENAME]


def write_git_attributes(directory: Path) -> None:
    """Write .gitattributes and .gitignore to the set's `directory`.

    They disable line-ending conversion, which would invalidate the hashes, merge labels and tombstones by union, and
    ignore lock files.
    """
    (directory / ".gitattributes").write_text(
        "v*/** -text\nlabels.jsonl merge=union\nforgotten.jsonl merge=union\n", encoding="utf-8"
    )
    (directory / ".gitignore").write_text(".*.lock\n", encoding="utf-8")


def create_version_directory(target: Path, files: dict[str, bytes]) -> bool:
    """Atomically create the version directory `target` with `files`. Return False if it already exists.

    Raises:
        CurationError: If `target` is not empty but has no manifest.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    write_git_attributes(target.parent)
    with create_temporary_directory(target.parent) as scratch_path:
        (staging_directory := scratch_path / "staged").mkdir()
        for filename, content in files.items():
            write_atomically(staging_directory / filename, content)
        try:
            staging_directory.rename(target)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
            if not (target / MANIFEST_FILENAME).exists():
                raise CurationError(
                    f"{target} has no {MANIFEST_FILENAME}. Restore the file, or remove the directory."
                ) from None
            return False
    return True

"""The fingerprint type and its hash functions."""

import hashlib
import re
import stat
from pathlib import Path

Fingerprint = dict[str, set[str]]
"""The equivalent hashes of each component, by its description. A component is unchanged if two such sets intersect."""

MAX_HASHED_FILE_BYTES = 32 * 2**20
CREDENTIAL_NAME = re.compile(r"(api_?key|access_key(_id)?|secret(_key)?|(^|_)token|password)$", re.IGNORECASE)
"""Credentials are never hashed: renewing one is the usual fix for the outage that is being resumed."""


def hash_text(*parts: str | bytes) -> str:
    """Return 16 hex digits of the SHA-256 hash of `parts`."""
    encoded_parts = (part.encode(errors="backslashreplace") if isinstance(part, str) else part for part in parts)
    return hashlib.sha256(b"\0".join(encoded_parts)).hexdigest()[:16]


def hash_path(path: str) -> str:
    """Hash the content of the file at `path`, or the entry names of the directory.

    A file over `MAX_HASHED_FILE_BYTES` is identified by its size and modification time.
    """
    try:
        status = Path(path).stat()
        if stat.S_ISDIR(status.st_mode):
            names = (entry.name for entry in Path(path).iterdir())
            return hash_text(*sorted(name for name in names if not name.startswith((".", "__pycache__"))))
        if not stat.S_ISREG(status.st_mode):  # reading a pipe would consume it
            return "special"
        if status.st_size > MAX_HASHED_FILE_BYTES:
            return hash_text(f"{status.st_size} {status.st_mtime_ns}")
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except OSError, ValueError:
        return "unreadable"


def find_changes(recorded_fingerprint: Fingerprint, current_fingerprint: Fingerprint) -> list[str]:
    """Return the components that are in both `recorded_fingerprint` and `current_fingerprint`, and have no hash in
    common.
    """
    return [
        name
        for name, hashes in current_fingerprint.items()
        if name in recorded_fingerprint and hashes.isdisjoint(recorded_fingerprint[name])
    ]

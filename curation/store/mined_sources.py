"""The local paths that were mined without a run store. Erasure searches them for a user's runs."""

from collections.abc import Iterable
from pathlib import Path

from curation._internal.storage import open_storage
from curation._internal.workspace import WORKSPACE

MINED_SOURCES_KEY = "mined-sources.txt"


def record_mined_sources(sources: Iterable[str]) -> None:
    """Add the files, directories and glob patterns among `sources` to the workspace's list."""
    paths = {
        source
        for source in sources
        if "://" not in source and ("*" in source or Path(source).is_file() or Path(source).is_dir())
    }

    def add_paths(content: bytes | None) -> bytes:
        lines = {*(content or b"").splitlines(), *(path.encode(errors="surrogateescape") for path in paths)}
        return b"\n".join(sorted(lines))

    if paths:
        open_storage(WORKSPACE).update(MINED_SOURCES_KEY, add_paths)


def list_mined_sources() -> list[str]:
    """Return the recorded paths, which may no longer exist."""
    content = open_storage(WORKSPACE).read(MINED_SOURCES_KEY) or b""
    return [line.decode(errors="surrogateescape") for line in content.splitlines()]

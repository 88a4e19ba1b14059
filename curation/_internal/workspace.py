"""The Git-ignored `.curation` workspace, temporary directories and atomic file writes."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

WORKSPACE = Path(".curation")
STALE_DIRECTORY_AGE_S = 24 * 3600


def ensure_workspace_directory(name: str) -> Path:
    """Return the absolute path of the workspace subdirectory `name`, creating it if missing."""
    directory = WORKSPACE.absolute() / name
    _prepare_workspace()
    directory.mkdir(parents=True, exist_ok=True)
    return directory


@contextmanager
def create_temporary_directory(parent: Path) -> Iterator[Path]:
    """Yield a temporary directory in `parent`, and delete it on exit.

    Also deletes temporary directories older than `STALE_DIRECTORY_AGE_S`, which killed processes leave behind.
    """
    with tempfile.TemporaryDirectory(prefix=".scratch-", dir=parent, ignore_cleanup_errors=True) as directory:
        # Use the file system's clock, which can differ from the local clock on a network mount.
        now = Path(directory).stat().st_mtime
        for sibling in parent.glob(".scratch-*"):
            with suppress(FileNotFoundError):
                if now - sibling.stat().st_mtime > STALE_DIRECTORY_AGE_S:
                    shutil.rmtree(sibling, ignore_errors=True)
        _write_gitignore(Path(directory))
        yield Path(directory)


def write_atomically(path: Path, content: bytes, *, is_private: bool = False) -> None:
    """Write `content` to `path` through a temporary file and a rename, so that readers never see a partial file.

    With `is_private`, only the owner can read the file.
    """
    if path.absolute().is_relative_to(WORKSPACE.absolute()):
        _prepare_workspace()
    path.parent.mkdir(parents=True, exist_ok=True)
    mode = 0o600 if is_private else 0o666
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with open(temporary_path, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _prepare_workspace() -> None:
    """Create the workspace, and restrict it to its owner, because its files hold trace text."""
    WORKSPACE.mkdir(mode=0o700, exist_ok=True)
    if WORKSPACE.stat().st_mode & 0o077:
        with suppress(PermissionError):  # a mounted volume that another user owns
            WORKSPACE.chmod(0o700)
    _write_gitignore(WORKSPACE)


def _write_gitignore(directory: Path) -> None:
    if not (gitignore_path := directory / ".gitignore").exists():
        gitignore_path.write_text("*\n", encoding="utf-8")

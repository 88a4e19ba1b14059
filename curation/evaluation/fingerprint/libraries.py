"""Tell the user's files from those of libraries, and identify the installed version of each library."""

import os
import re
import sysconfig
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from curation.evaluation.fingerprint.hashing import hash_text

_OWN_DIRECTORY = f"{Path(__file__).parents[2]}{os.sep}"
_STANDARD_DIRECTORIES = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "platstdlib"))
_INSTALLED_PATH = re.compile(r"(.*[/\\](?:site|dist)-packages)[/\\]([^/\\.]*)")
_TOP_LEVEL_NAME = re.compile(rb"\n(\w+)(?:/|\.[\w.-]*(?:py|so|pyd),)")


@dataclass(frozen=True)
class Library:
    """An installed distribution."""

    name: str
    digest: str
    """The hash of its RECORD file, which lists the hash of each installed file."""
    is_local: bool
    """Whether it was installed from a path or a URL instead of an index."""


def find_libraries(path: str) -> list[Library]:
    """Return the distributions that install into the top-level package that contains `path`."""
    match = _INSTALLED_PATH.match(path)
    return index_libraries(match[1]).get(match[2], []) if match else []


def is_user_path(path: str, user_packages: Collection[str]) -> bool:
    """Return whether the absolute `path` is the user's. That includes local installs and `user_packages`."""
    if path.startswith(_OWN_DIRECTORY):
        return False
    if match := _INSTALLED_PATH.match(path):
        if ".dist-info" in path or match[2] == "__pycache__":
            return False
        return match[2] in user_packages or all(library.is_local for library in find_libraries(path))
    return not path.startswith(_STANDARD_DIRECTORIES)


def index_libraries(directory: str) -> dict[str, list[Library]]:
    """Return the distributions in `directory` by top-level package name."""
    try:
        return _read_libraries(directory, Path(directory).stat().st_mtime_ns)
    except OSError:
        return {}


def get_site_directory(path: str) -> str | None:
    """Return the site-packages directory that is or contains `path`, if there is one."""
    match = _INSTALLED_PATH.match(path + os.sep)
    return match[1] if match else None


@lru_cache(maxsize=16)
def _read_libraries(directory: str, _modification_time: int) -> dict[str, list[Library]]:
    # `importlib.metadata.packages_distributions` gives the same mapping, but takes seconds.
    libraries: dict[str, list[Library]] = {}
    for metadata_directory in Path(directory).glob("*.dist-info"):
        with suppress(OSError):
            record = (metadata_directory / "RECORD").read_bytes()
            name = metadata_directory.name.partition("-")[0]
            is_local = (metadata_directory / "direct_url.json").exists()
            library = Library(name, hash_text(metadata_directory.name, record), is_local)
            for package in set(_TOP_LEVEL_NAME.findall(b"\n" + record)):
                libraries.setdefault(package.decode(), []).append(library)
    return libraries

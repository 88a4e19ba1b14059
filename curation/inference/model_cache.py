"""Helpers shared by the embedding and name models: locating files, importing libraries and caching outputs."""

import atexit
import gc
import hashlib
import os
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

lazy from huggingface_hub import constants
lazy from huggingface_hub.constants import HF_HUB_CACHE
lazy from transformers.utils import logging

from curation._internal.garbage_collection import pause_garbage_collection
from curation.errors import CurationError, require_extra


def compute_cache_key(text: str) -> bytes:
    """Return the first 16 bytes of the SHA-256 digest of `text`."""
    return hashlib.sha256(text.encode(errors="replace")).digest()[:16]


@contextmanager
def open_model_cache(model: str, directory: Path, table: str, column: str) -> Iterator[sqlite3.Connection]:
    """Open the SQLite cache of the outputs of `model`, creating it if necessary.

    Args:
        model: A Hugging Face model id or a local model directory.
        directory: The directory of the cache files.
        table: The name of the table, whose primary key `key` is a `compute_cache_key` value.
        column: The name of the BLOB column for the outputs.

    Raises:
        CurationError: If the cache cannot be opened, read or written.
    """
    path = directory / f"{compute_model_fingerprint(model)}.sqlite"
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=120)) as cache:
            cache.execute("PRAGMA page_size = 16384")
            cache.execute(f"CREATE TABLE IF NOT EXISTS {table} (key BLOB PRIMARY KEY, {column} BLOB NOT NULL)")
            yield cache
    except (sqlite3.Error, OSError) as error:
        raise CurationError(
            f"{path}: the embedding cache cannot be used ({error}). Delete it, or make its directory writable."
        ) from error


def find_model_directory(model: str) -> Path | None:
    """Return the local directory of `model` (a path or a Hugging Face id), or None if it is not downloaded."""
    if Path(model).is_dir():
        return Path(model).resolve()
    with require_extra("pipeline"):
        hub_cache_directory = Path(os.environ.get("SENTENCE_TRANSFORMERS_HOME", HF_HUB_CACHE))
    for name in (model, f"sentence-transformers/{model}"):
        repository = hub_cache_directory / f"models--{name.replace('/', '--')}"
        if (revision := repository / "refs/main").is_file():
            return repository / "snapshots" / revision.read_text().strip()
    return None


def compute_model_fingerprint(model: str) -> str:
    """Return a hash that changes with a hub model's revision, or with any file of a local model."""
    directory = find_model_directory(model)
    hash_inputs: list[object] = [directory or model]
    if Path(model).is_dir():
        files = sorted(path for path in Path(model).resolve().rglob("*") if path.is_file())
        hash_inputs += [(path, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    return hashlib.sha256(repr(hash_inputs).encode()).hexdigest()[:16]


@contextmanager
def _suspend_garbage_collection() -> Iterator[None]:
    """Suspend GC, which would repeatedly scan the million long-lived objects of torch and transformers."""
    if "sentence_transformers" in sys.modules or not gc.isenabled():
        yield
        return
    with pause_garbage_collection():
        try:
            yield
        finally:
            gc.freeze()
            atexit.register(gc.unfreeze)  # a frozen object is never finalized, so an open file would not be flushed


@contextmanager
def configure_model_imports() -> Iterator[None]:
    """Suspend garbage collection while importing a model library, and disable telemetry and progress bars."""
    with _suspend_garbage_collection():
        constants.HF_HUB_DISABLE_TELEMETRY = True  # otherwise the client contacts the hub even for a cached model
        logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        logging.set_verbosity_error()  # type: ignore[no-untyped-call]
        yield

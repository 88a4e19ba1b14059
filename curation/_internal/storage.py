"""Key-value blob storage in a local directory or under an S3 prefix. Writes are atomic."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from filelock import FileLock

from curation._internal.aws import get_aws_client, get_aws_error_code, translate_aws_errors
from curation._internal.workspace import write_atomically
from curation.errors import CurationError, TransientError

WRITE_CONFLICT_CODES = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")
MAX_WRITE_ATTEMPTS = 20

ContentTransform = Callable[[bytes | None], bytes | None]
"""Maps the stored content (None if the key is missing) to the new content, or to None to skip the write."""


class Storage(Protocol):
    """Interface of a blob store whose keys are slash-separated relative paths."""

    def locate(self, key: str = "") -> str:
        """Return the path or URL of `key`, or of the storage root if `key` is empty."""

    def read(self, key: str) -> bytes | None:
        """Return the content of `key`, or None if it does not exist."""

    def write(self, key: str, content: bytes) -> None:
        """Atomically create or replace `key` with `content`."""

    def update(self, key: str, transform: ContentTransform) -> None:
        """Apply `transform` to the content of `key` as an atomic read-modify-write. It may be called repeatedly."""

    def delete(self, key: str) -> None:
        """Delete `key` if it exists."""

    def list(self, directory: str = "") -> dict[str, str]:
        """Map each key under `directory`, recursively, to a version token that changes with its content."""


def open_storage(location: str | os.PathLike[str], *, is_private: bool = False) -> Storage:
    """Return the storage at `location`, a local directory or `s3://bucket/prefix`.

    With `is_private`, local files are written so that only their owner can read them.

    Raises:
        CurationError: If `location` is a URL with another scheme or without a bucket.
    """
    scheme, separator, bucket_and_prefix = str(location).partition("://")
    if not separator:
        return LocalStorage(Path(location).expanduser(), is_private)
    bucket, _, prefix = bucket_and_prefix.partition("/")
    if scheme != "s3" or not bucket:
        raise CurationError(f"{location}: expected a local directory or s3://bucket/prefix.")
    return S3Storage(bucket, f"{prefix.strip('/')}/".lstrip("/"))


def open_parent_storage(file: str | os.PathLike[str]) -> tuple[Storage, str]:
    """Return the storage for the parent of `file`, a path or URL, and the file's key in that storage."""
    directory, key = str(file).rsplit("/", 1) if "://" in str(file) else (Path(file).parent, Path(file).name)
    return open_storage(directory), key


@dataclass(frozen=True)
class LocalStorage:
    """`Storage` in the local directory `root`."""

    root: Path
    is_private: bool = False

    def locate(self, key: str = "") -> str:
        """Return the path of `key`."""
        return str(self.root / key)

    def read(self, key: str) -> bytes | None:
        """Return the content of `key`, or None if the file does not exist."""
        try:
            return (self.root / key).read_bytes()
        except FileNotFoundError:
            return None

    def write(self, key: str, content: bytes) -> None:
        """Atomically write `content` to `key`, creating parent directories."""
        write_atomically(self.root / key, content, is_private=self.is_private)

    def update(self, key: str, transform: ContentTransform) -> None:
        """Apply `transform` to the content of `key` while holding a file lock."""
        path = self.root / key
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock")):
            if (content := transform(self.read(key))) is not None:
                self.write(key, content)

    def delete(self, key: str) -> None:
        """Delete `key` and its lock file, if they exist."""
        (path := self.root / key).unlink(missing_ok=True)
        path.with_name(f".{path.name}.lock").unlink(missing_ok=True)

    def list(self, directory: str = "") -> dict[str, str]:
        """Map each key under `directory`, in sorted order, to its size and modification time. Skips dotfiles."""
        version_tokens = {}
        for parent, subdirectories, files in os.walk(self.root / directory, onerror=_raise_unless_missing):
            # Names with a leading dot are lock files and incomplete writes.
            subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
            for path in (Path(parent, name) for name in files if not name.startswith(".")):
                with suppress(FileNotFoundError):
                    stat = path.stat()
                    version_tokens[path.relative_to(self.root).as_posix()] = f"{stat.st_size}-{stat.st_mtime_ns}"
        return dict(sorted(version_tokens.items()))


def _raise_unless_missing(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error


@dataclass(frozen=True)
class S3Storage:
    """`Storage` in the S3 `bucket` under `prefix`, which is empty or ends with a slash."""

    bucket: str
    prefix: str

    def locate(self, key: str = "") -> str:
        """Return the `s3://` URL of `key`."""
        return f"s3://{self.bucket}/{self.prefix}{key}".rstrip("/")

    def read(self, key: str) -> bytes | None:
        """Return the content of `key`, or None if the object does not exist."""
        return self._get_object(key)[0]

    def write(self, key: str, content: bytes, **conditions: str) -> None:
        """Upload `content` to `key`. `conditions` are PutObject preconditions, such as `IfMatch`."""
        self._call_s3("put_object", key, Body=content, **conditions)

    def update(self, key: str, transform: ContentTransform) -> None:
        """Apply `transform` to the content of `key` with a conditional write, retrying on conflict.

        Raises:
            TransientError: If all `MAX_WRITE_ATTEMPTS` attempts conflict with another writer.
        """
        for _ in range(MAX_WRITE_ATTEMPTS):
            current_content, etag = self._get_object(key)
            if (content := transform(current_content)) is None:
                return None
            try:
                return self.write(key, content, **({"IfMatch": etag} if etag else {"IfNoneMatch": "*"}))
            except CurationError as error:
                if get_aws_error_code(error.__cause__) not in WRITE_CONFLICT_CODES:
                    raise
        raise TransientError(
            f"Conditional write to {self.locate(key)} failed after {MAX_WRITE_ATTEMPTS} attempts because "
            f"of concurrent updates. "
            "Retry the command."
        )

    def delete(self, key: str) -> None:
        """Delete the object `key`, if it exists."""
        self._call_s3("delete_object", key)

    def list(self, directory: str = "") -> dict[str, str]:
        """Map each key under `directory` to its ETag."""
        return {
            entry["Key"].removeprefix(self.prefix): entry["ETag"].strip('"') for entry in self._list_objects(directory)
        }

    def _list_objects(self, directory: str) -> Iterator[dict[str, Any]]:
        with translate_aws_errors(self.locate(directory)):
            prefix = self.prefix + (directory and f"{directory}/")
            for page in (
                get_aws_client("s3").get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=prefix)
            ):
                yield from page.get("Contents", ())

    def _get_object(self, key: str) -> tuple[bytes | None, str | None]:
        try:
            response = self._call_s3("get_object", key)
        except CurationError as error:
            if get_aws_error_code(error.__cause__) == "NoSuchKey":
                return None, None
            raise
        with translate_aws_errors(self.locate(key)):
            return response["Body"].read(), response["ETag"]

    def _call_s3(self, operation: str, key: str, **arguments: Any) -> Any:
        with translate_aws_errors(self.locate(key)):
            return getattr(get_aws_client("s3"), operation)(Bucket=self.bucket, Key=self.prefix + key, **arguments)

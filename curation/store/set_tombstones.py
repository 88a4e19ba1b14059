"""Tombstones that are stored with the sets, so that an erasure applies in every clone and to every run store."""

import hmac
import re
import secrets
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import msgspec
from msgspec import Struct
lazy from pydantic import SecretStr

from curation._internal.storage import open_storage
from curation.errors import CurationError

FORMAT_VERSION = 1
SET_TOMBSTONES_FILENAME = "forgotten.jsonl"
_FILE_KEY = re.compile(rf"([^/]+/)?{re.escape(SET_TOMBSTONES_FILENAME)}")
_CONFLICT_MARKERS = (b"<<<<<<<", b"=======", b">>>>>>>", b"|||||||")


class _Record(Struct, kw_only=True):
    """A line of `forgotten.jsonl`."""

    format: int = FORMAT_VERSION
    salt: str
    key_check: str = ""
    """The HMAC of the empty string if `privacy.key` is part of the HMAC key."""
    traces: set[str] = set()
    users: set[str] = set()
    user_traces: set[str] = set()
    """The traces that were erased because of their user."""


@dataclass(frozen=True)
class SetTombstones:
    """The tombstones of all sets in a repository, merged into one record per HMAC key."""

    records_by_key: tuple[tuple[bytes, _Record], ...] = ()

    @property
    def has_users(self) -> bool:
        """Whether any user has a tombstone."""
        return any(record.users for _, record in self.records_by_key)

    def has_trace(self, trace_id: str) -> bool:
        """Return whether `trace_id` has a tombstone."""
        return any(_hash_id(key, trace_id) in record.traces for key, record in self.records_by_key)

    def has_user(self, user_id: str) -> bool:
        """Return whether `user_id` has a tombstone."""
        return any(_hash_id(key, user_id) in record.users for key, record in self.records_by_key)

    def has_user_trace(self, trace_id: str) -> bool:
        """Return whether `trace_id` belongs to an erased user."""
        return any(_hash_id(key, trace_id) in record.user_traces for key, record in self.records_by_key)

    @classmethod
    def load(cls, repository_location: str, key: SecretStr | None) -> SetTombstones:
        """Load the tombstones of every set at `repository_location`. `key` is `privacy.key`.

        Raises:
            CurationError: If a line is corrupt, has a newer format, or was written with another key.
        """
        storage = open_storage(repository_location)
        records: dict[bytes, _Record] = {}
        for file_key in filter(_FILE_KEY.fullmatch, storage.list()):
            lines = (storage.read(file_key) or b"").removeprefix(b"\xef\xbb\xbf").splitlines()
            for line_number, line in enumerate(lines, 1):
                if line.strip() and not line.startswith(_CONFLICT_MARKERS):
                    hash_key, record = _decode_record(line, key, f"{storage.locate(file_key)}:{line_number}")
                    merged_record = records.setdefault(hash_key, record)
                    merged_record.traces |= record.traces
                    merged_record.users |= record.users
                    merged_record.user_traces |= record.user_traces
        return cls(tuple(records.items()))


def append_set_tombstones(
    repository_location: str,
    set_names: Collection[str],
    key: SecretStr | None,
    *,
    traces: Iterable[str],
    users: Iterable[str],
    user_traces: Iterable[str],
) -> None:
    """Append one record to the tombstone file of each set.

    Args:
        repository_location: The directory or S3 prefix of the sets.
        set_names: The sets. If empty, the file is written at the repository's root, for future sets.
        key: `privacy.key`. If set, the hashes cannot be tested without it.
        traces: The erased trace ids.
        users: The erased user ids.
        user_traces: Those of `traces` that belong to `users`.
    """
    # Each distinct salt costs one HMAC per run that is read, so reuse an existing salt.
    records = SetTombstones.load(repository_location, key).records_by_key
    salt = min((record.salt for _, record in records), default=secrets.token_hex(16))
    hash_key = _build_hash_key(salt, key)
    record = _Record(
        salt=salt,
        key_check=_hash_id(hash_key, "") if key else "",
        traces={_hash_id(hash_key, id) for id in traces},
        users={_hash_id(hash_key, id) for id in users},
        user_traces={_hash_id(hash_key, id) for id in user_traces},
    )
    line = msgspec.json.encode(record, order="deterministic")

    def append_line(content: bytes | None) -> bytes | None:
        lines = (content or b"").splitlines()
        return None if line in lines else b"\n".join([*lines, line, b""])

    storage = open_storage(repository_location)
    for prefix in [f"{name}/" for name in set_names] or [""]:
        storage.update(prefix + SET_TOMBSTONES_FILENAME, append_line)


def _decode_record(line: bytes, key: SecretStr | None, location: str) -> tuple[bytes, _Record]:
    try:
        record = msgspec.json.decode(line, type=_Record)
    except ValueError:
        raise CurationError(f"{location} is corrupt. Restore it from Git, or erased runs could be published.") from None
    if record.format != FORMAT_VERSION:
        raise CurationError(f"{location} is in format {record.format}, not {FORMAT_VERSION}. Upgrade curation.")
    hash_key = _build_hash_key(record.salt, key if record.key_check else None)
    if record.key_check and _hash_id(hash_key, "") != record.key_check:
        raise CurationError(f"{location} was written with another key. Set CURATION_PRIVACY__KEY to the original key.")
    return hash_key, record


def _build_hash_key(salt: str, key: SecretStr | None) -> bytes:
    return (salt + (key.get_secret_value() if key else "")).encode()


def _hash_id(hash_key: bytes, id: str) -> str:
    return hmac.digest(hash_key, id.encode(errors="surrogatepass"), "sha256").hex()[:32]

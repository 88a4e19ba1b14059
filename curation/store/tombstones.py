"""Tombstones for deleted traces and users, which prevent re-ingestion. Only keyed hashes of their IDs are stored."""

import hmac
import secrets
from collections.abc import Iterable

import msgspec
from msgspec import Struct
lazy from pydantic import SecretStr

from curation._internal.storage import open_storage
from curation.errors import CurationError

FORMAT_VERSION = 1
TOMBSTONES_KEY = "forgotten.json"


class Tombstones(Struct, frozen=True):
    """The contents of `forgotten.json`: the HMACs of deleted trace and user IDs."""

    format: int = FORMAT_VERSION
    key: str = ""
    """The HMAC key. It is stored only if `privacy.key` is not set."""
    check: str = ""
    """The HMAC of the empty string, used to detect a changed key."""
    traces: frozenset[str] = frozenset()
    users: frozenset[str] = frozenset()

    def hash_id(self, id: str) -> str:
        """Return the HMAC-SHA256 of `id`, truncated to 32 hex digits."""
        return hmac.digest(self.key.encode(), id.encode(), "sha256").hex()[:32]

    def has_trace(self, trace_id: str) -> bool:
        """Return whether `trace_id` has a tombstone."""
        return bool(self.traces) and self.hash_id(trace_id) in self.traces

    @classmethod
    def load(cls, store_location: str, key: SecretStr | None) -> Tombstones:
        """Load the tombstones at `store_location`. `key` is the configured HMAC key, or None to use the stored one.

        Raises:
            CurationError: If the file is corrupt, has another format version, or was written with a different key.
        """
        return _decode_tombstones(open_storage(store_location).read(TOMBSTONES_KEY), store_location, key)

    @classmethod
    def add(
        cls, store_location: str, key: SecretStr | None, *, traces: Iterable[str] = (), users: Iterable[str] = ()
    ) -> Tombstones:
        """Atomically add tombstones and return the updated set. With no IDs, only ensure that a key exists.

        Args:
            store_location: The store's directory or S3 prefix.
            key: The configured HMAC key. If None, a random key is generated once and stored.
            traces: The trace IDs to add.
            users: The user IDs to add.

        Raises:
            CurationError: If the existing file cannot be loaded; see `load`.
        """

        def append_hashes(content: bytes | None) -> bytes | None:
            current_tombstones = _decode_tombstones(content, store_location, key)
            keyed_tombstones = current_tombstones if current_tombstones.key else Tombstones(key=secrets.token_hex(32))
            updated_tombstones = Tombstones(
                key="" if key else keyed_tombstones.key,
                check=keyed_tombstones.hash_id(""),
                traces=current_tombstones.traces | set(map(keyed_tombstones.hash_id, traces)),
                users=current_tombstones.users | set(map(keyed_tombstones.hash_id, users)),
            )
            return (
                None
                if (encoded_content := msgspec.json.encode(updated_tombstones, order="deterministic")) == content
                else encoded_content
            )

        open_storage(store_location, is_private=True).update(TOMBSTONES_KEY, append_hashes)
        return cls.load(store_location, key)


def _decode_tombstones(content: bytes | None, store_location: str, key: SecretStr | None) -> Tombstones:
    location = f"{store_location}/{TOMBSTONES_KEY}"
    try:
        stored_tombstones = msgspec.json.decode(content or b"{}", type=Tombstones)
    except ValueError:
        raise CurationError(f"{location} is corrupt. Restore it, or deleted runs could be ingested again.") from None
    if stored_tombstones.format != FORMAT_VERSION:
        raise CurationError(
            f"{location} is in format {stored_tombstones.format}, not {FORMAT_VERSION}. Upgrade curation."
        )
    keyed_tombstones = (
        msgspec.structs.replace(stored_tombstones, key=key.get_secret_value()) if key else stored_tombstones
    )
    if stored_tombstones.check and keyed_tombstones.hash_id("") != stored_tombstones.check:
        raise CurationError(f"{location} was written with another key. Set CURATION_PRIVACY__KEY to the original key.")
    return keyed_tombstones

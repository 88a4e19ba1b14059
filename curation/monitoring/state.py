"""Read and update the monitor's versioned JSON state files in the run store."""

from collections.abc import Callable

import msgspec

from curation._internal.storage import Storage
from curation.errors import CurationError

FORMAT_VERSION = 1


class VersionedState(msgspec.Struct):
    """Base class of the monitor's state files."""

    format: int = FORMAT_VERSION


def read_state[S: VersionedState](storage: Storage, key: str, state_type: type[S]) -> S:
    """Decode the file `key` in `storage` as `state_type`. A missing file yields the default state.

    Raises:
        CurationError: If the file is corrupt or has an unsupported format version.
    """
    return _decode_state(storage.read(key), state_type, storage.locate(key))


def update_state[S: VersionedState](
    storage: Storage, key: str, state_type: type[S], mutate_state: Callable[[S], object]
) -> S:
    """Atomically apply `mutate_state` to the `state_type` in the file `key` in `storage`, and return the new state.

    `mutate_state` modifies the state in place, and is called again after a write conflict.

    Raises:
        CurationError: If the file is corrupt or has an unsupported format version.
    """
    attempted_states = []

    def apply_mutation(content: bytes | None) -> bytes:
        attempted_states.append(state := _decode_state(content, state_type, storage.locate(key)))
        mutate_state(state)
        return msgspec.json.encode(state)

    storage.update(key, apply_mutation)
    return attempted_states[-1]


def _decode_state[S: VersionedState](content: bytes | None, state_type: type[S], source: str) -> S:
    try:
        if msgspec.json.decode(content or b"{}", type=VersionedState).format != FORMAT_VERSION:
            raise CurationError(f"{source} is in a newer format than {FORMAT_VERSION}. Upgrade curation.")
        return msgspec.json.decode(content or b"{}", type=state_type)
    except ValueError:
        raise CurationError(f"{source} is corrupt. Delete it; an alert or a score may then be repeated.") from None

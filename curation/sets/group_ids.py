"""Resolve the id of a failure group from a prefix."""

from collections.abc import Iterable

from curation._internal.text import format_single_line
from curation.errors import CurationError

MAX_LISTED_IDS = 5


def resolve_group_id(label: str, prefix: str, group_ids: Iterable[str]) -> str:
    """Return the one of `group_ids` that starts with `prefix`, with or without its `s-`.

    Raises:
        CurationError: If none or several do. The message calls their set `label`.
    """
    matches = sorted({id for id in group_ids if prefix and id.startswith((prefix, f"s-{prefix}"))})
    if prefix in matches or len(matches) == 1:
        return matches[0]
    if not matches:
        raise CurationError(f"{label} has no failure group {prefix!r}. `curation failures` lists the ids.")
    listed_ids = format_single_line(", ".join(matches[:MAX_LISTED_IDS]))
    raise CurationError(f"{len(matches)} groups start with {prefix!r}, such as {listed_ids}. Pass a longer prefix.")

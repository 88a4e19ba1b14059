"""Synchronize a hosted dataset with a set version. The service holds all state, so any clone can push."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import msgspec

from curation._internal.progress import Progress
from curation.errors import CurationError
from curation.push.cases import MARKER_KEY, DatasetItem
from curation.push.http import AccessDeniedError, ContentRejectedError, suppress_status
from curation.push.result import PushResult, UnsentItem
from curation.sets.golden import GoldenSet

MAX_BATCH_BYTES = 2**20
_DESCRIPTION_PATTERN = re.compile(r"Golden set \S+, pushed by curation\.")


@dataclass(frozen=True)
class RemoteItem:
    """An item of a hosted dataset. A write with the same `key` replaces it."""

    id: str
    key: str | None
    metadata: Any


class DatasetClient(Protocol):
    """The operations on one hosted dataset. Each raises `CurationError` if it fails."""

    destination: str
    max_batch_size: int

    def build_item_key(self, case_name: str) -> str:
        """Return the key under which the service stores the case `case_name`."""

    def fetch_description(self) -> str | None:
        """Return the dataset's description, which can be empty, or None if the dataset does not exist."""

    def create_dataset(self, description: str) -> None:
        """Create the dataset with `description`."""

    def update_description(self, description: str) -> None:
        """Replace the dataset's description with `description`."""

    def list_items(self) -> list[RemoteItem]:
        """Return every item of the dataset."""

    def upsert_items(self, items: Sequence[DatasetItem]) -> None:
        """Create or replace all of `items`, or none of them."""

    def delete_item(self, item_id: str) -> None:
        """Delete the item `item_id`."""


def sync_dataset(
    client: DatasetClient, golden_set: GoldenSet, items: list[DatasetItem], *, dry_run: bool, progress: Progress
) -> PushResult:
    """Make the items that were pushed from `golden_set` equal to `items`. Other items are never modified.

    Args:
        client: The hosted dataset.
        golden_set: The version that `items` were built from.
        items: The expected items.
        dry_run: Count the changes without applying them.
        progress: Progress callback.

    Raises:
        CurationError: If the dataset cannot be read or created, or the key cannot write. Other failures are listed in
            the result.
    """
    result = PushResult(client.destination, skipped=len(golden_set.records) - len(items))
    description = client.fetch_description()
    remote_items = [] if description is None else client.list_items()
    pushed_items = _index_pushed_items(client, remote_items, golden_set.manifest.name)
    existing_keys, expected_names = {item.key for item in remote_items}, {item.name for item in items}
    obsolete_ids = {name: item.id for name, item in pushed_items.items() if name not in expected_names}
    changed_items = []
    for item in items:
        if item.name not in pushed_items and client.build_item_key(item.name) in existing_keys:
            reason = "The dataset has an item with this name that was not pushed from this set. Rename or delete it."
            result.unsent.append(UnsentItem(item.name, reason))
        elif item.name in pushed_items and pushed_items[item.name].metadata[MARKER_KEY].get("digest") == item.digest:
            result.unchanged += 1
        else:
            changed_items.append(item)

    errors: dict[str, str] = {}
    if not dry_run:
        expected_description = f"Golden set {golden_set.label}, pushed by curation."
        if description is None:
            client.create_dataset(expected_description)
        errors = _apply_changes(client, obsolete_ids, changed_items, progress)
        is_generated = description and _DESCRIPTION_PATTERN.fullmatch(description)
        if is_generated and description != expected_description and not errors:
            try:
                client.update_description(expected_description)
            except CurationError as error:
                errors["(description)"] = str(error)
    result.unsent += [
        UnsentItem(name, f"Not deleted. {reason}" if name in obsolete_ids else reason)
        for name, reason in errors.items()
    ]
    result.deleted = len(obsolete_ids.keys() - errors.keys())
    for item in changed_items:
        if item.name not in errors:
            result.count_write(is_update=item.name in pushed_items)
    return result


def _index_pushed_items(client: DatasetClient, items: list[RemoteItem], set_name: str) -> dict[str, RemoteItem]:
    """Return the `items` that were pushed from `set_name`, by case name. A user's copy has a marker but another key."""
    pushed_items = {}
    for item in items:
        marker = item.metadata.get(MARKER_KEY) if isinstance(item.metadata, dict) else None
        match marker:
            case {"set": str(name), "case": str(case_name)} if name == set_name:
                if item.key == client.build_item_key(case_name):
                    pushed_items[case_name] = item
    return pushed_items


def _apply_changes(
    client: DatasetClient, obsolete_ids: dict[str, str], items: list[DatasetItem], progress: Progress
) -> dict[str, str]:
    """Delete `obsolete_ids`, upsert `items`, and return the error of each case name whose change was not applied."""
    pending_names = dict.fromkeys([*obsolete_ids, *(item.name for item in items)])
    change_count = len(pending_names)
    errors: dict[str, str] = {}

    def mark_processed(name: str) -> None:
        del pending_names[name]
        progress("Pushing cases", change_count - len(pending_names), change_count)

    def upsert_batch(batch: list[DatasetItem]) -> None:
        try:
            client.upsert_items(batch)
        except ContentRejectedError as error:
            if len(batch) > 1:  # One invalid item fails the whole request, so bisect to find it.
                upsert_batch(batch[: len(batch) // 2])
                upsert_batch(batch[len(batch) // 2 :])
                return
            errors[batch[0].name] = str(error)
        for item in batch:
            mark_processed(item.name)

    try:
        # Delete first: erased content must not outlive a failed upload, and deletion frees the plan's quota.
        for name, item_id in obsolete_ids.items():
            try:
                with suppress_status(404):
                    client.delete_item(item_id)
            except ContentRejectedError as error:
                errors[name] = str(error)
            mark_processed(name)
        for batch in _split_into_batches(items, client.max_batch_size):
            upsert_batch(batch)
    except CurationError as error:
        if isinstance(error, AccessDeniedError) and len(pending_names) == change_count:
            raise
        errors |= dict.fromkeys(pending_names, str(error))
    return errors


def _split_into_batches(items: list[DatasetItem], max_batch_size: int) -> Iterator[list[DatasetItem]]:
    batch: list[DatasetItem] = []
    batch_bytes = 0
    for item in items:
        item_bytes = len(msgspec.json.encode(item))
        if batch and (len(batch) == max_batch_size or batch_bytes + item_bytes > MAX_BATCH_BYTES):
            yield batch
            batch, batch_bytes = [], 0
        batch.append(item)
        batch_bytes += item_bytes
    if batch:
        yield batch

"""Find a failure group's cases, and its retries within a run."""

import re
from collections.abc import Iterable

from curation.sets.cases import CaseRecord, RecordedRetry
from curation.sets.golden import GoldenSet
from curation.sets.groups import has_message
from curation.sets.manifest import MASK, Signature

_FIELD_PATH = re.compile(r"[\w.-]+(?=: )")


def list_group_cases(golden_set: GoldenSet, signature: Signature) -> list[CaseRecord]:
    """Return the cases of `golden_set` that have `signature`, as their primary one or not."""
    return [case for case in golden_set.records if signature.id in case.metadata.signatures]


def list_matching_retries(signature: Signature, retries: Iterable[RecordedRetry]) -> list[RecordedRetry]:
    """Return the `retries` that have the cause, the tool, the field and the unmasked message text of `signature`."""
    # The names of output tools differ between output modes.
    tool = None if signature.cause.startswith("output") else signature.tool
    return [
        retry
        for retry in retries
        if signature.cause in (retry.cause, "unknown")
        and tool in (None, retry.tool)
        and has_message(signature, retry.message or "")
        and _has_field(retry, signature.field)
    ]


def _has_field(retry: RecordedRetry, field: str | None) -> bool:
    """Return whether `retry` may be about `field`. A validation error's message starts with the field's path."""
    if not field or not (path := _FIELD_PATH.match(retry.message or "")):
        return True
    return {*field.split(".")} - {"*", MASK} <= {*path[0].split(".")}

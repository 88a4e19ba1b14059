"""The `s3://bucket/prefix` source, which lists the objects that can contain traces from a time window."""

import re
from collections.abc import Iterator
from datetime import timedelta
from fnmatch import fnmatchcase
from typing import Any

lazy from botocore.exceptions import ClientError

from curation._internal.aws import get_aws_client, get_aws_error_code, translate_aws_errors
from curation.errors import CurationError
from curation.traces.sources.s3_objects import (
    MAX_PREFETCH_OBJECT_BYTES,
    PREFETCH_COUNT,
    S3Object,
    S3ObjectRef,
    clear_download_cache,
)
from curation.traces.window import Window

BEDROCK_LOG_PREFIX = "BedrockModelInvocationLogs/"
BEDROCK_MARGIN = timedelta(hours=2)  # Bedrock's date prefixes are in UTC, and delivery takes minutes.
UNKNOWN_TIMEZONE_MARGIN = timedelta(hours=16)  # The Collector's date prefixes are upload times in its local time zone.

_DATE_PREFIX_PATTERNS = (
    re.compile(r"(?:^|/)year=(\d{4})/month=(\d\d)/day=(\d\d)/(?:hour=(\d\d)/)?"),
    re.compile(r"(?:^|/)(20\d\d)/([01]\d)/([0-3]\d)/([0-2]\d)/"),
)
_BEDROCK_BODY_PATTERN = re.compile(rf"(?:{BEDROCK_LOG_PREFIX}(?:.*/)?|(?:^|/)20\d\d/\d\d/\d\d/\d\d/)data/")
_BEDROCK_PERMISSION_CHECK_KEY = "amazon-bedrock-logs-permission-check"
_WILDCARD_PATTERN = re.compile(r"[*?\[]")


def find_objects(url: str, window: Window) -> list[S3Object]:
    """Return the objects that match `url`, excluding those under date prefixes outside `window`.

    The path is tried as an exact key, then as a glob pattern if it has wildcards, or else as a directory and then a key
    prefix.

    Raises:
        CurationError: If nothing matches `url` or an AWS request fails.
    """
    bucket, _, path = url.partition("://")[2].partition("/")
    if not bucket:
        raise CurationError(f"{url}: names no bucket. Write it like s3://bucket/prefix.")
    clear_download_cache()
    with translate_aws_errors(url):
        object_refs = _find_exact_object(bucket, path) or _list_matching_objects(bucket, path, window)
    if object_refs is None:
        raise CurationError(f"{url}: no object has this key or prefix, or matches it as a glob. Check the URL.")
    return [
        S3Object(
            *object_ref,
            prefetch_objects=tuple(
                next_ref
                for next_ref in object_refs[index + 1 : index + 1 + PREFETCH_COUNT]
                if next_ref.size <= MAX_PREFETCH_OBJECT_BYTES
            ),
        )
        for index, object_ref in enumerate(object_refs)
    ]


def _find_exact_object(bucket: str, key: str) -> list[S3ObjectRef]:
    """Look up `key` exactly. This is tried first because it does not require the `s3:ListBucket` permission."""
    if not key or key.endswith("/"):
        return []
    try:
        head_response = get_aws_client("s3").head_object(Bucket=bucket, Key=key)
    except ClientError as error:
        # The list request returns a more specific error.
        if get_aws_error_code(error) in ("400", "403", "404", "NoSuchBucket"):
            return []
        raise
    return (
        [S3ObjectRef(f"s3://{bucket}/{key}", head_response["ContentLength"], head_response["ETag"])]
        if head_response["ContentLength"]
        else []
    )


def _list_matching_objects(bucket: str, path: str, window: Window) -> list[S3ObjectRef] | None:
    """List the objects that match `path`. Return None if there are none, inside or outside `window`."""
    literal_prefix = _WILDCARD_PATTERN.split(path)[0]
    pattern = path.rstrip("/").split("/") if literal_prefix != path else []
    is_exact_prefix = pattern or not path or path.endswith("/")
    for prefix in [literal_prefix] if is_exact_prefix else [f"{path}/", path]:
        object_refs, has_skipped_keys = [], False
        for entry in _list_entries(bucket, prefix, window):
            key = entry["Key"]
            if _find_skippable_prefix(key, window):
                has_skipped_keys = True
            elif entry["Size"] and not _is_ignored_key(key, prefix) and _is_glob_match(key.split("/"), pattern):
                object_refs.append(S3ObjectRef(f"s3://{bucket}/{key}", entry["Size"], entry["ETag"]))
        if object_refs or has_skipped_keys:
            return object_refs
    return None


def _list_entries(bucket: str, prefix: str, window: Window) -> Iterator[dict[str, Any]]:
    """Yield the entries under `prefix`.

    Keys are sorted, so if a page ends inside a skippable prefix, the next request starts after that prefix.
    """
    pagination_parameters: dict[str, str] = {}
    while True:
        page = get_aws_client("s3").list_objects_v2(Bucket=bucket, Prefix=prefix, **pagination_parameters)
        entries = page.get("Contents", [])
        yield from entries
        if not (token := page.get("NextContinuationToken")):
            return
        skipped_prefix = _find_skippable_prefix(entries[-1]["Key"], window) if entries else None
        # "0" sorts immediately after "/".
        pagination_parameters = (
            {"StartAfter": f"{skipped_prefix[:-1]}0"} if skipped_prefix else {"ContinuationToken": token}
        )


def _find_skippable_prefix(key: str, window: Window) -> str | None:
    """Return the shortest prefix of `key` that cannot contain records from `window`, or None."""
    if partition_match := _DATE_PREFIX_PATTERNS[0].search(key) or _DATE_PREFIX_PATTERNS[1].search(key):
        margin = BEDROCK_MARGIN if BEDROCK_LOG_PREFIX in key else UNKNOWN_TIMEZONE_MARGIN
        earliest_date = (window.since - margin).timetuple() if window.since else (0,)
        latest_date = (window.until + margin).timetuple() if window.until else (10_000,)
        date = tuple(int(number) for number in partition_match.groups() if number)
        for depth in range(1, len(date) + 1):
            if not earliest_date[:depth] <= date[:depth] <= latest_date[:depth]:
                return key[: partition_match.end(depth) + 1]
    body_match = _BEDROCK_BODY_PATTERN.search(key)
    return key[: body_match.end()] if body_match else None


def _is_ignored_key(key: str, prefix: str) -> bool:
    return key.endswith(_BEDROCK_PERMISSION_CHECK_KEY) or "/." in f"/{key}"[len(prefix) :]


def _is_glob_match(segments: list[str], pattern: list[str]) -> bool:
    """Match path `segments` like a file glob: `*` matches within a segment, and `**` across segments.

    A matching directory matches every key under it.
    """
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_is_glob_match(segments[start:], pattern[1:]) for start in range(len(segments)))
    return bool(segments) and fnmatchcase(segments[0], pattern[0]) and _is_glob_match(segments[1:], pattern[1:])

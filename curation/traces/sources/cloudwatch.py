"""The `cloudwatch://GROUP,GROUP*?region=REGION` source, which reads trace records from CloudWatch log groups."""

import heapq
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from operator import itemgetter
from typing import Any
from urllib.parse import parse_qsl, unquote

import msgspec
from msgspec import Raw

from curation._internal.aws import get_aws_client, translate_aws_errors
from curation.errors import CurationError
from curation.traces.formats.detect import is_known_format
from curation.traces.sources.s3_objects import inline_bedrock_bodies
from curation.traces.window import Window

EXAMPLE_URL = "cloudwatch://aws/spans,/aws/bedrock-agentcore/runtimes/*?region=us-east-1"
TRACE_MARKERS = (b'"spanId"', b'"ModelInvocationLog"')

_decode_raw_fields = msgspec.json.Decoder(dict[str, Raw]).decode


def fetch_records(url: str, window: Window) -> Iterator[bytes]:
    """Return an iterator over the trace records in `window` from the log groups in `url`.

    Groups are merged by timestamp, which keeps each span close to its content records.

    Raises:
        CurationError: If `url` is invalid or an AWS request fails.
    """
    group_list, _, query = url.partition("://")[2].partition("?")
    group_patterns = [unquote(pattern).strip() for pattern in group_list.split(",")]
    options = dict(parse_qsl(query, keep_blank_values=True))
    if options.keys() - {"region"} or not all(pattern and "*" not in pattern[:-1] for pattern in group_patterns):
        raise CurationError(
            f"A cloudwatch:// URL names log groups, each of which may end in *, and at most a region: {EXAMPLE_URL}"
        )
    with translate_aws_errors(url):
        logs_client = get_aws_client("logs", options.get("region"))
        groups = dict.fromkeys(
            group for pattern in group_patterns for group in _resolve_log_groups(logs_client, pattern)
        )
    events = heapq.merge(*(_fetch_events(logs_client, group, window) for group in groups), key=itemgetter(0))
    return (record for _, record in inline_bedrock_bodies(events))


def _resolve_log_groups(logs_client: Any, pattern: str) -> list[str]:
    if not pattern.endswith("*"):
        return [pattern]
    pages = _fetch_pages(
        logs_client.describe_log_groups, **({"logGroupNamePrefix": pattern[:-1]} if pattern[:-1] else {})
    )
    if groups := [group["logGroupName"] for page in pages for group in page.get("logGroups", ())]:
        return groups
    raise CurationError(
        f"cloudwatch://{pattern}: no log group has this prefix. "
        "Check the region and the name, including any leading slash."
    )


def _fetch_events(logs_client: Any, group: str, window: Window) -> Iterator[tuple[int, bytes]]:
    time_bounds = {"startTime": max(_convert_to_unix_ms(window.since), 0)} if window.since else {}
    if window.until:
        time_bounds["endTime"] = _convert_to_unix_ms(window.until) - 1  # `endTime` is inclusive.
    with translate_aws_errors(f"cloudwatch://{group}"):
        for page in _fetch_pages(logs_client.filter_log_events, logGroupName=group, **time_bounds):
            for event in page.get("events", ()):
                if _is_trace_record(message := event["message"].encode(errors="replace").strip()):
                    yield event["timestamp"], message


def _fetch_pages(operation: Any, **request: Any) -> Iterator[dict[str, Any]]:
    """Yield each page of `operation`. Pages can be empty, so only a missing `nextToken` ends the iteration."""
    while True:
        yield (page := operation(**request))
        if not (token := page.get("nextToken")):
            return
        if token == request.get("nextToken"):
            raise CurationError("CloudWatch Logs returned the same page twice, so the result is incomplete. Retry.")
        request["nextToken"] = token


def _convert_to_unix_ms(timestamp: datetime) -> int:
    return (timestamp - datetime.fromtimestamp(0, UTC)) // timedelta(milliseconds=1)


def _is_trace_record(message: bytes) -> bool:
    """Distinguish trace records from the application's other log output, which can also be JSON."""
    if not message.startswith(b"{"):
        return False
    try:
        raw_fields = _decode_raw_fields(message)
    except ValueError, RecursionError:
        # Keep truncated trace records so that the scan reports them.
        return any(marker in message for marker in TRACE_MARKERS)
    return is_known_format(raw_fields)

"""The `logfire://` source, which uses Logfire's query API. The read token determines the project."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from msgspec import Raw, Struct

from curation.errors import CurationError
from curation.traces.cells import parse_datetime
from curation.traces.conventions.frameworks import CONVENTION_KEYS
from curation.traces.conventions.scores import EVALUATION_NAME_ATTRIBUTE, FEEDBACK_NAME_ATTRIBUTE
from curation.traces.formats.logfire import Row
from curation.traces.formats.otlp import IGNORED_MCP_SPAN_NAMES
from curation.traces.sources.http import (
    ApiClient,
    HttpStatusError,
    RequestTimeoutError,
    get_environment_value,
    parse_source_url,
)
from curation.traces.window import Window

MAX_ROWS = 10_000
DEFAULT_MIN_TIMESTAMP = datetime(2020, 1, 1, tzinfo=UTC)  # The API requires a lower bound.
AGENT_SEARCH_MARGIN = timedelta(hours=1)  # How far outside the window to search for a trace's agent span.
MIN_QUERY_DURATION = timedelta(minutes=5)
MAX_TIMEOUT_ATTEMPTS = 2  # A smaller query is more likely to succeed than another retry.
COLUMN_BY_FILTER = {"environment": "deployment_environment", "service": "service_name"}
COLUMNS = [name for name in Row.__struct_fields__ if name not in ("kind", "otel_resource_attributes")]
AGENT_SPAN_CONDITION = " OR ".join(
    ["otel_scope_name = 'pydantic-ai'", *(f"(attributes->>'{key}') IS NOT NULL" for key in sorted(CONVENTION_KEYS))]
)
SCORE_CONDITION = " OR ".join(
    f"(attributes->>'{key}') IS NOT NULL" for key in (EVALUATION_NAME_ATTRIBUTE, FEEDBACK_NAME_ATTRIBUTE)
)


class _PaginationKey(Struct):
    start_timestamp: str
    trace_id: str
    span_id: str


class _QueryResponse(Struct):
    data: list[Raw]


def fetch_records(url: str, window: Window) -> Iterator[bytes]:
    """Yield the JSON of each agent trace span and score row in `window`. The filters in `url` select the traces.

    Every span of a trace that contains an agent is included, because any span can link a run to its parent.
    """
    _, filters = parse_source_url(url, "LOGFIRE_BASE_URL", *COLUMN_BY_FILTER)
    filter_clause = "".join(
        f" AND {COLUMN_BY_FILTER[name]} IN ({_format_sql_list(values)})" for name, values in filters.items()
    )
    span_condition = (
        f"kind = 'span' AND span_name NOT IN ({_format_sql_list(sorted(IGNORED_MCP_SPAN_NAMES))})"
        f" AND trace_id IN (SELECT trace_id FROM records WHERE ({AGENT_SPAN_CONDITION}){filter_clause})"
    )
    yield from _fetch_rows(f"({span_condition}) OR {SCORE_CONDITION}", window)


def fetch_scores(url: str, window: Window) -> Iterator[bytes]:
    """Yield the JSON of each score row in `window`. `url` is ignored, because another service can emit a score."""
    return _fetch_rows(SCORE_CONDITION, window)


def _fetch_rows(condition: str, window: Window) -> Iterator[bytes]:
    """Yield the rows in `window` that match the SQL `condition`, in time order.

    When a query is too heavy, the page size and the time range of each query are halved, down to their minimums.
    """
    api, page_size, last_key = create_client(), MAX_ROWS, None
    start, end = window.since or DEFAULT_MIN_TIMESTAMP, window.until or datetime.now(UTC)
    duration, is_range_empty = end - start, True
    while True:
        is_last_range = start + duration >= end
        query_window = Window(start, window.until if is_last_range else start + duration)
        try:
            request = _build_request(condition, query_window, last_key, page_size)
            rows = api.send_request("POST", "v2/query", _QueryResponse, json=request).data
        except (HttpStatusError, RequestTimeoutError) as error:
            status = error.status if isinstance(error, HttpStatusError) else None
            if last_key:
                start = max(start, parse_datetime(last_key.start_timestamp))
            duration = min(duration, end - start)
            # HTTP 413 is about the response size, and 400 is any execution failure, such as a timeout.
            can_split_range = status != 413 and duration > MIN_QUERY_DURATION
            if status not in (None, 400, 413) or not (page_size > 1 or can_split_range):
                raise
            page_size, duration = max(page_size // 2, 1), max(duration / (1 + can_split_range), MIN_QUERY_DURATION)
            continue
        if rows:  # The server may enforce a lower row limit, so only an empty page ends a range.
            try:
                previous_key, last_key = last_key, msgspec.json.decode(rows[-1], type=_PaginationKey)
            except ValueError:
                raise CurationError(f"{api} omitted requested columns. Check LOGFIRE_BASE_URL.") from None
            if last_key == previous_key:
                raise api.create_repeated_page_error()
            is_range_empty = False
            yield from map(bytes, rows)
        elif is_last_range:
            return
        else:
            start += duration
            if is_range_empty:  # Skip idle periods in a logarithmic number of queries.
                duration *= 2
            page_size, is_range_empty = min(page_size * 2, MAX_ROWS), True


def create_client() -> ApiClient:
    """Create a client from `LOGFIRE_READ_TOKEN` and `LOGFIRE_BASE_URL`, which defaults to the token's region.

    Raises:
        CurationError: If the token is missing or the URL cannot be determined.
    """
    token = get_environment_value("LOGFIRE_READ_TOKEN")
    if not token:
        raise CurationError(
            "logfire:// needs LOGFIRE_READ_TOKEN. Create a read token in the project's settings; "
            "the write token in LOGFIRE_TOKEN cannot query."
        )
    base_url = resolve_base_url(token, "LOGFIRE_READ_TOKEN")
    headers = {"authorization": token, "accept": "application/json, application/problem+json;q=0.9"}
    return ApiClient(
        "Logfire",
        base_url,
        headers,
        "LOGFIRE_BASE_URL",
        "LOGFIRE_READ_TOKEN",
        max_timeout_attempts=MAX_TIMEOUT_ATTEMPTS,
    )


def resolve_base_url(key: str, key_variable: str) -> str:
    """Return `LOGFIRE_BASE_URL`, or else the address of the region in `key`, which is the value of `key_variable`.

    Raises:
        CurationError: If there is neither. A default region would send a self-hosted server's key to Logfire Cloud.
    """
    if base_url := get_environment_value("LOGFIRE_BASE_URL"):
        return base_url
    if region_match := re.match(r"pylf_v\d+_(us|eu)_", key):
        return f"https://logfire-{region_match[1]}.pydantic.dev"
    raise CurationError(
        f"{key_variable} does not name its region. Set LOGFIRE_BASE_URL to https://logfire-us.pydantic.dev, "
        "https://logfire-eu.pydantic.dev or your own server."
    )


def _build_request(condition: str, window: Window, last_key: _PaginationKey | None, page_size: int) -> dict[str, Any]:
    """Build the request for the `page_size` rows in `window` that match `condition` and follow `last_key`."""
    since = window.since or DEFAULT_MIN_TIMESTAMP
    # These bounds only limit the scan. The exact window is in the SQL, because `min_timestamp` is exclusive.
    bounds = {"min_timestamp": (since - AGENT_SEARCH_MARGIN).isoformat()}
    conditions = [f"({condition})", f"start_timestamp >= {_quote_sql_string(since.isoformat())}"]
    if window.until:
        bounds["max_timestamp"] = (window.until + AGENT_SEARCH_MARGIN).isoformat()
        conditions.append(f"start_timestamp < {_quote_sql_string(window.until.isoformat())}")
    if last_key:
        timestamp, trace_id, span_id = map(_quote_sql_string, msgspec.structs.astuple(last_key))
        conditions += [
            f"start_timestamp >= {timestamp}",
            f"(start_timestamp > {timestamp} OR trace_id > {trace_id}"
            f" OR (trace_id = {trace_id} AND span_id > {span_id}))",
        ]
    sql = (
        f"SELECT {', '.join(COLUMNS)} FROM records WHERE {' AND '.join(conditions)}"
        f" ORDER BY start_timestamp, trace_id, span_id LIMIT {page_size}"
    )
    return {"sql": sql, "explain": False, "include_schema": True, "limit": page_size} | bounds


def _quote_sql_string(text: str) -> str:
    if "\\" in text:  # Backslash escaping depends on the SQL dialect.
        raise CurationError("A logfire:// filter cannot contain a backslash. Remove that filter.")
    return "'" + text.replace("'", "''") + "'"


def _format_sql_list(values: Iterable[str]) -> str:
    return ", ".join(map(_quote_sql_string, values))

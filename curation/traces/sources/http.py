"""HTTP client for trace APIs, with exponential backoff and cursor pagination.

Redirects are disabled so that credentials go only to `base_url`.
"""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import lru_cache
from time import sleep
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import httpx
import msgspec
from msgspec import Raw, Struct
from tenacity import RetryCallState, Retrying, retry_if_exception_type, retry_if_result, wait_exponential_jitter

from curation._internal.json_repair import decode_with_repair
from curation.errors import CurationError, TransientError
from curation.traces.window import Window, to_utc

MAX_ATTEMPTS = 8
MAX_CONNECT_ATTEMPTS = 4  # Lower, so that an incorrect URL fails within seconds.
MAX_RETRY_DELAY_S = 3600  # Logfire's rate limits are hourly.
TIMEOUT_STATUSES = (408, 504, 524)
UNPROCESSED_STATUSES = (429, 503)
TIMEOUT = httpx.Timeout(120, connect=10)

PageFunction = Callable[[str | None, int], tuple[list[Raw], str | None]]
"""A function of a cursor (None for the first page) and a page size that returns the items and the next cursor."""

logger = logging.getLogger("curation")
_compute_backoff = wait_exponential_jitter(max=30)


class HttpStatusError(CurationError):
    """A request failed with the non-retryable HTTP status code `status`."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class RequestTimeoutError(TransientError):
    """The server, or a gateway in front of it, did not answer a request in time."""


class _Meta(Struct):
    cursor: str | None = None


class _Page(Struct):
    data: list[Raw]
    next_cursor: str | None = None  # Set by Phoenix.
    meta: _Meta | None = None  # Set by Langfuse.


@dataclass(frozen=True)
class ApiClient:
    """A client for one trace service. Construction raises `CurationError` if `base_url` or `headers` is invalid.

    `url_variable` and `key_variables` name the environment variables that error messages tell the user to check.
    """

    name: str
    base_url: str
    headers: Mapping[str, str] = field(repr=False)
    url_variable: str
    key_variables: str
    not_found_hint: str = ""
    """Text appended to the error message for HTTP 404, to name other possible causes."""
    max_timeout_attempts: int = MAX_ATTEMPTS

    def __post_init__(self) -> None:
        try:
            url = httpx.URL(self.base_url)
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host or url.userinfo or url.query:
            raise CurationError(f"Set {self.url_variable} to an address like https://host, with no credentials in it.")
        if not all(text.isascii() and text.isprintable() for pair in self.headers.items() for text in pair):
            raise CurationError(
                f"{self.key_variables} contains a non-ASCII or unprintable character. Copy the key again."
            )

    def __str__(self) -> str:
        return f"{self.name} at {self.base_url}"

    def send_request[T](self, method: str, path: str, response_type: type[T], **request_options: Any) -> T:
        """Send a request, retrying transient failures, and return the decoded JSON response.

        Args:
            method: The HTTP method.
            path: The path relative to `base_url`.
            response_type: The type to decode the response body into.
            **request_options: Keyword arguments for `httpx.Client.request`.

        Raises:
            TransientError: If a network error or a retryable status persists after the last attempt.
            HttpStatusError: If the status is neither 200 nor retryable.
            CurationError: If the body does not match `response_type`.
        """
        url = f"{self.base_url.rstrip('/')}/{path}"
        try:
            response = self.send_with_retries(
                lambda: _get_http_client().request(method, url, headers=self.headers, **request_options)
            )
        except httpx.RequestError as error:
            raise (RequestTimeoutError if isinstance(error, httpx.ReadTimeout) else TransientError)(
                f"{self} returned no complete response ({type(error).__name__}). "
                f"Check {self.url_variable} and the network."
            ) from None
        if response.status_code != 200:
            message = f"{self} returned HTTP {response.status_code}. {self._get_error_advice(response)}"
            if response.status_code in TIMEOUT_STATUSES:
                raise RequestTimeoutError(message)
            raise TransientError(message) if is_retryable(response) else HttpStatusError(message, response.status_code)
        try:
            return decode_with_repair(lambda text: msgspec.json.decode(text, type=response_type), response.content)
        except ValueError, RecursionError:
            raise CurationError(f"{self} returned an unexpected response body. Check {self.url_variable}.") from None

    def send_with_retries(self, send: Callable[[], httpx.Response], *, is_idempotent: bool = True) -> httpx.Response:
        """Call `send` again after each transient failure. Return its last response, or raise its last error.

        Unless `is_idempotent`, a request is retried only if the service cannot have processed it.
        """
        if is_idempotent:
            retry_condition = retry_if_exception_type(httpx.RequestError) | retry_if_result(is_retryable)
        else:
            retry_condition = retry_if_exception_type((httpx.ConnectError, httpx.ConnectTimeout)) | retry_if_result(
                lambda response: response.status_code in UNPROCESSED_STATUSES
            )
        return Retrying(
            retry=retry_condition,
            wait=self._compute_retry_delay,
            stop=lambda state: (
                _should_stop_retrying(state)
                or (_is_timeout(state) and state.attempt_number >= self.max_timeout_attempts)
            ),
            sleep=sleep,
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )(send)

    def fetch_pages(self, path: str, parameters: Mapping[str, Any], limit: int) -> Iterator[list[Raw]]:
        """Yield the items of each page of a GET endpoint. Pages can be empty, so only a missing cursor ends the
        iteration.

        Args:
            path: The path relative to `base_url`.
            parameters: Query parameters. Empty values are omitted.
            limit: The initial page size, which is halved after each HTTP 413 or 422.

        Raises:
            CurationError: If a request fails or the server repeats a cursor.
        """

        def fetch_page(cursor: str | None, page_size: int) -> tuple[list[Raw], str | None]:
            query_parameters = {
                key: value for key, value in {**parameters, "limit": page_size, "cursor": cursor}.items() if value
            }
            page = self.send_request("GET", path, _Page, params=query_parameters)
            return page.data, page.meta.cursor if page.meta else page.next_cursor

        return self.follow_cursors(fetch_page, limit)

    def follow_cursors(self, fetch_page: PageFunction, page_size: int) -> Iterator[list[Raw]]:
        """Yield the items of each page until `fetch_page` returns no cursor.

        `page_size` is halved after each HTTP 413 or 422.

        Raises:
            CurationError: If a request fails or the server repeats a cursor.
        """
        cursor = None
        seen_cursors: set[str] = set()
        while True:
            try:
                items, cursor = fetch_page(cursor, page_size)
            except HttpStatusError as error:
                if error.status not in (413, 422) or page_size == 1:
                    raise
                page_size //= 2  # The response may have been too large.
                continue
            yield items
            if not cursor:
                return
            if cursor in seen_cursors:
                raise self.create_repeated_page_error()
            seen_cursors.add(cursor)

    def create_repeated_page_error(self) -> CurationError:
        """Return the error to raise when pagination does not advance."""
        return CurationError(f"{self} sent the same page twice. Check for a cache in front of it, then try again.")

    def _compute_retry_delay(self, state: RetryCallState) -> float:
        retry_after_s = _parse_retry_after(state)
        if retry_after_s is not None and 10 < retry_after_s <= MAX_RETRY_DELAY_S:
            logger.warning("%s is rate limiting requests. Retrying in %.0f s", self.name, retry_after_s)
        return _compute_backoff(state) if retry_after_s is None else retry_after_s

    def _get_error_advice(self, response: httpx.Response) -> str:
        """Return the next step for a failed `response`. Its body is omitted because it can contain a key or trace
        content.
        """
        if response.status_code in (401, 403):
            return f"Check that {self.key_variables} may read this project, and that {self.url_variable} is its host."
        if 300 <= response.status_code < 400:
            return f"Redirects are not followed with credentials, so set {self.url_variable} to the final address."
        if response.status_code == 404:
            return f"Check {self.url_variable}{self.not_found_hint}."
        if response.status_code == 429:
            return "The rate limit is still exceeded. Try again later, or with a shorter --since."
        if is_retryable(response):
            return "All retries failed, so the window could not be read completely. Try again later."
        return "The server rejected the query. Try a shorter --since, or read an export instead."


def get_environment_value(*names: str) -> str:
    """Return the first non-blank value among the environment variables `names`, stripped, or an empty string."""
    return next((value for name in names if (value := os.environ.get(name, "").strip())), "")


def parse_source_url(url: str, url_variable: str, *allowed_filters: str) -> tuple[str, dict[str, list[str]]]:
    """Parse `scheme://project?filter=value` into the project name and the values of each filter.

    Args:
        url: The source URL.
        url_variable: The environment variable that sets the server URL, for error messages.
        *allowed_filters: The query parameters that the source supports.

    Raises:
        CurationError: If `url` contains a port or an unsupported query parameter.
    """
    parts = urlsplit(url)
    if ":" in parts.netloc:
        raise CurationError(f"A {parts.scheme}:// URL names no host. Set {url_variable} to the server's address.")
    query_parameters = parse_qs(parts.query, keep_blank_values=True)
    if query_parameters.keys() - set(allowed_filters):
        allowed_description = (
            f"only {' and '.join(f'?{name}=' for name in allowed_filters)}" if allowed_filters else "nothing after a ?"
        )
        raise CurationError(f"A {parts.scheme}:// URL takes {allowed_description}. Set credentials in the environment.")
    return unquote(parts.netloc + parts.path).strip("/"), query_parameters


def format_window_parameters(window: Window, since_key: str, until_key: str) -> dict[str, str]:
    """Return the set bounds of `window` as ISO 8601 query parameters named `since_key` and `until_key`."""
    timestamps = {since_key: window.since, until_key: window.until}
    return {name: timestamp.isoformat().replace("+00:00", "Z") for name, timestamp in timestamps.items() if timestamp}


@lru_cache(maxsize=1)
def _get_http_client() -> httpx.Client:
    return httpx.Client(timeout=TIMEOUT, follow_redirects=False)


def is_retryable(response: httpx.Response) -> bool:
    """Return whether the status of `response` is transient."""
    return response.status_code in (408, 429) or response.is_server_error


def _is_timeout(state: RetryCallState) -> bool:
    if state.outcome is None or state.outcome.failed:
        return isinstance(state.outcome and state.outcome.exception(), httpx.ReadTimeout)
    return state.outcome.result().status_code in TIMEOUT_STATUSES


def _should_stop_retrying(state: RetryCallState) -> bool:
    is_unreachable = state.outcome and isinstance(state.outcome.exception(), httpx.ConnectError | httpx.ConnectTimeout)
    is_delay_too_long = (_parse_retry_after(state) or 0) > MAX_RETRY_DELAY_S
    return is_delay_too_long or state.attempt_number >= (MAX_CONNECT_ATTEMPTS if is_unreachable else MAX_ATTEMPTS)


def _parse_retry_after(state: RetryCallState) -> float | None:
    """Return the delay in seconds that the server requested, or None.

    `Retry-After` contains seconds or a date. Logfire can send `retry_after` in the body instead.
    """
    if state.outcome is None or state.outcome.failed:
        return None
    response = state.outcome.result()
    header = response.headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, float(header))
    with suppress(ValueError, OverflowError):
        return max(0.0, (to_utc(parsedate_to_datetime(header)) - datetime.now(UTC)).total_seconds())
    with suppress(ValueError, LookupError, TypeError):
        return max(0.0, float(response.json()["retry_after"]))
    return None

"""The HTTP client that the SDKs use. It adds backoff, and raises errors that contain no credentials."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import httpx

from curation._internal.text import format_single_line
from curation.errors import CurationError, TransientError
from curation.privacy.outputs import redact_error
from curation.traces.sources.http import TIMEOUT, ApiClient, HttpStatusError, is_retryable

CONTENT_REJECTION_STATUSES = (400, 409, 413, 422)
MAX_DETAIL_CHARS = 200


class ContentRejectedError(HttpStatusError):
    """The service rejected the content of one request. Requests with other content can still succeed."""


class AccessDeniedError(HttpStatusError):
    """The service rejected the key, or the plan does not allow the request."""


class RetryingClient(httpx.Client):
    """A client for the service `api` that raises `CurationError` for any status other than 2xx.

    Unless `is_idempotent`, a request is retried only if the service cannot have processed it.
    """

    def __init__(self, api: ApiClient, *, is_idempotent: bool = True) -> None:
        super().__init__(base_url=api.base_url, headers=dict(api.headers), timeout=TIMEOUT, follow_redirects=False)
        self._api, self._is_idempotent = api, is_idempotent

    def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        """Send `request` with the `options` of `httpx.Client.send`, and retry transient failures."""
        send_once = partial(super().send, request, **options)
        try:
            response = self._api.send_with_retries(send_once, is_idempotent=self._is_idempotent)
        except httpx.RequestError as error:
            raise TransientError(
                f"{self._api} returned no complete response ({type(error).__name__}). "
                f"Check {self._api.url_variable} and the network, then push again."
            ) from None
        if not response.is_success:
            raise self._create_status_error(response)
        return response

    def _create_status_error(self, response: httpx.Response) -> CurationError:
        api, status = self._api, response.status_code
        message = f"{api} returned HTTP {status}."
        if status in CONTENT_REJECTION_STATUSES:
            return ContentRejectedError(f"{message} {_extract_detail(response)}".strip(), status)
        if is_retryable(response):
            return TransientError(f"{message} Push again later.")
        if status in (401, 402, 403):
            advice = f"Check that {api.key_variables} may read and write this project, and the limits of its plan."
            return AccessDeniedError(f"{message} {advice}", status)
        if response.is_redirect:
            advice = f"Redirects are not followed with credentials, so set {api.url_variable} to the final address."
        else:
            advice = f"Check {api.url_variable} and the server's version."
        return HttpStatusError(f"{message} {advice}", status)


@contextmanager
def suppress_status(status: int) -> Iterator[None]:
    """Suppress an `HttpStatusError` with the code `status`."""
    try:
        yield
    except HttpStatusError as error:
        if error.status != status:
            raise


@contextmanager
def translate_decoding_errors(api: ApiClient, *sdk_errors: type[Exception]) -> Iterator[None]:
    """Convert decoding errors and `sdk_errors` into a `CurationError` that names `api` and omits the body."""
    error_types: tuple[type[Exception], ...] = (ValueError, KeyError, TypeError, AttributeError, *sdk_errors)
    try:
        yield
    except error_types:
        raise CurationError(f"{api} returned an unexpected response body. Check {api.url_variable}.") from None


def format_server_message(message: object) -> str:
    """Return a service's error `message` as one redacted line."""
    return format_single_line(redact_error(message), MAX_DETAIL_CHARS)


def _extract_detail(response: httpx.Response) -> str:
    """Return the error message in `response`, without the input that a validation error repeats."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        body = response.json()
        detail = body.get("detail") or body["message"]
        return format_server_message(detail if isinstance(detail, str) else detail[0]["msg"])
    return ""

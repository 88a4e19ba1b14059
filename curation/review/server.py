"""Single-user HTTP server for the review page, bound to the loopback interface."""

import hmac
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from threading import Event, Thread
from typing import Any
from urllib.parse import parse_qsl

import msgspec
from pydantic import ValidationError

from curation.errors import CurationError, format_validation_error, translate_os_errors
from curation.review.session import AddCaseRequest, InvalidRequestError, ReviewSession, SaveLabelsRequest

LOOPBACK = "127.0.0.1"
MAX_BODY_BYTES = 20_000_000
CONTENT_TYPES = {"css": "text/css", "js": "text/javascript"}
STATIC_DIRECTORY = files("curation.review") / "static"
STATIC_FILES = {
    "/": (STATIC_DIRECTORY / "review.html", "text/html"),
    "/style.css": (files("curation.report") / "templates" / "style.css", "text/css"),  # Shared with the reports.
    **{
        f"/{resource.name}": (resource, content_type)
        for resource in STATIC_DIRECTORY.iterdir()
        if (content_type := CONTENT_TYPES.get(resource.name.rpartition(".")[2]))
    },
}
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class ReviewServer(ThreadingHTTPServer):
    """Serves `session` on the loopback `port` (0 for any free port). API requests require the random bearer `token`."""

    request_queue_size = 64
    allow_reuse_address = sys.platform != "win32"  # On Windows, SO_REUSEADDR lets two servers bind the same port.

    def __init__(self, session: ReviewSession, port: int) -> None:
        super().__init__((LOOPBACK, port), ReviewRequestHandler)
        self.session, self.token = session, secrets.token_urlsafe(32)

    @property
    def url(self) -> str:
        """The page URL. The token is in the fragment, which browsers omit from requests, Referer headers and logs."""
        return f"http://{LOOPBACK}:{self.server_port}/#{self.token}"


@contextmanager
def open_review_server(session: ReviewSession, port: int | None) -> Iterator[ReviewServer]:
    """Yield a bound server for `session`, and sync labels in the background and once more on exit.

    The caller runs `serve_forever`. If `port` is None, it is derived from the set's location, with any free port as the
    fallback.

    Raises:
        CurationError: If `port` cannot be bound.
    """
    stop_event = Event()
    with _bind_server(session, port) as server:
        (sync_thread := Thread(target=session.sync_periodically, args=[stop_event], daemon=True)).start()
        try:
            yield server
        finally:
            stop_event.set()
    sync_thread.join()
    session.sync_with_repository()


def _bind_server(session: ReviewSession, port: int | None) -> ReviewServer:
    if port is None:
        # Unsaved labels are in localStorage, which is per origin, so a set must reuse its port after a crash.
        with suppress(OSError):
            return ReviewServer(session, 20_000 + int(session.key, 16) % 10_000)
    try:
        return ReviewServer(session, port or 0)
    except OSError as error:
        raise CurationError(f"Port {port} cannot be used ({error.strerror}). Choose another --port.") from None


class ReviewRequestHandler(BaseHTTPRequestHandler):
    """Request handler that validates Host, Origin, the bearer token and the body size before routing."""

    server: ReviewServer
    timeout = 30

    def handle(self) -> None:
        """Handle the connection's requests, ignoring client disconnects."""
        with suppress(ConnectionError):  # The browser tab was closed.
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """Disable request logging."""
        pass

    def do_GET(self) -> None:
        """Validate the request, then send a static file or a JSON API response. Also handles POST."""
        path, _, query = self.path.partition("?")
        host, content_length = self.headers.get("Host"), self.headers.get("Content-Length", "0")
        origin = self.headers.get("Origin", f"http://{host}" if self.command == "GET" else None)
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        is_length_valid = (
            content_length.isdecimal() and len(content_length) <= 9 and int(content_length) <= MAX_BODY_BYTES
        )
        # Read the body even if the request is rejected: closing with unread bytes resets the connection, which can
        # discard the response.
        body = self.rfile.read(int(content_length)) if is_length_valid else b""
        if host not in [f"{name}:{self.server.server_port}" for name in (LOOPBACK, "localhost")]:
            self._send_error_response(HTTPStatus.FORBIDDEN, "Open the address that curation review printed.")
        elif origin != f"http://{host}":
            self._send_error_response(HTTPStatus.FORBIDDEN, "The Origin header must match the review page.")
        elif self.command == "GET" and path in STATIC_FILES:  # Static files contain no set data, so no token is needed.
            resource, content_type = STATIC_FILES[path]
            self._send_response_body(HTTPStatus.OK, resource.read_bytes(), content_type)
        elif not hmac.compare_digest(token.encode(), self.server.token.encode()):
            self._send_error_response(HTTPStatus.UNAUTHORIZED, "Open the address that curation review printed last.")
        elif not is_length_valid:
            self._send_error_response(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                f"An action is limited to {MAX_BODY_BYTES:,} bytes. Shorten the text, or filter the group.",
            )
        else:
            self._handle_api_request(f"{self.command} {path}", dict(parse_qsl(query)), body)

    do_POST = do_GET

    def _handle_api_request(self, route: str, query: dict[str, str], body: bytes) -> None:
        try:
            with translate_os_errors():
                response = _dispatch_request(self.server.session, route, query, body)
        except ValidationError as error:
            self._send_error_response(HTTPStatus.UNPROCESSABLE_ENTITY, format_validation_error(error))
        except InvalidRequestError as error:
            self._send_error_response(HTTPStatus.UNPROCESSABLE_ENTITY, str(error))
        except CurationError as error:
            self._send_error_response(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        else:
            self._send_response_body(HTTPStatus.OK, msgspec.json.encode(response))

    def _send_error_response(self, status: HTTPStatus, message: str) -> None:
        self._send_response_body(status, msgspec.json.encode({"error": message}))

    def _send_response_body(self, status: HTTPStatus, body: bytes, content_type: str = "application/json") -> None:
        self.send_response(status)
        content_headers = {"Content-Type": f"{content_type}; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in (SECURITY_HEADERS | content_headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


def _dispatch_request(session: ReviewSession, route: str, query: dict[str, str], body: bytes) -> Any:
    since_revision = int(text) if (text := query.get("since", "")[:9]).isdecimal() else 0
    match route:
        case "GET /session":
            return session.get_metadata()
        case "GET /changes":
            return session.get_changes(since_revision)
        case "GET /run":
            return session.get_run(query.get("case", ""))
        case "GET /verdicts":
            return session.get_verdicts(query.get("case", ""))
        case "POST /labels":
            conflicts = session.save_labels(SaveLabelsRequest.model_validate_json(body).labels)
            return {"conflicts": conflicts} | session.get_changes(since_revision)
        case "POST /cases":
            return {"added": session.add_case(AddCaseRequest.model_validate_json(body))} | session.get_changes(
                since_revision
            )
    raise InvalidRequestError("The review server has no such route.")

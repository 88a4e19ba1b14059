"""Fake AWS endpoints on loopback for the real boto3 client. Enable with `pytest_plugins = ["tests.support.aws"]`.

The `s3` fixture is a client for moto, and `bucket` is the name of an empty bucket. `logs_stub` provides the CloudWatch
Logs behavior that moto lacks: old events, empty pages, throttling and page size limits.
"""

import io
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from curation._internal.aws import get_aws_client

MAX_PAGE_BYTES, MAX_PAGE_EVENTS = 2**20, 10_000


@pytest.fixture(scope="session")
def moto_url():
    from moto.moto_server.werkzeug_app import MotoRequestHandler
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server
    from werkzeug.wsgi import get_input_stream

    moto_app, request_lock = DomainDispatcherApplication(create_backend_app), threading.Lock()

    def handle_request_serially(environ, start_response):
        """Serialize requests. S3's conditional writes are atomic, but moto's check-then-write has a race condition."""
        environ["wsgi.input"] = io.BytesIO(get_input_stream(environ).read())
        with request_lock:
            return list(moto_app(environ, start_response))

    server = make_server("127.0.0.1", 0, handle_request_serially, threaded=True, request_handler=MotoRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()


@pytest.fixture(scope="session")
def s3(moto_url):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL_S3", moto_url)
        patch.setenv("AWS_ENDPOINT_URL_CLOUDWATCH_LOGS", moto_url)
        get_aws_client.cache_clear()
        yield get_aws_client("s3")
    get_aws_client.cache_clear()


@pytest.fixture
def bucket(s3):
    s3.create_bucket(Bucket=(name := f"traces-{uuid.uuid4().hex[:8]}"))
    return name


@pytest.fixture
def new_clients(monkeypatch):
    """Reset the client cache and disable retry backoff, for tests that change AWS settings."""
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    get_aws_client.cache_clear()
    yield
    get_aws_client.cache_clear()


@pytest.fixture
def logs_stub(monkeypatch, new_clients):
    with LogsStub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL_CLOUDWATCH_LOGS", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


class LogsStub(ThreadingHTTPServer):
    """A FilterLogEvents stub that throttles every fifth request and returns an empty page for every seventh."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.groups = {}  # Group name to a sorted list of (Unix milliseconds, message).
        self.request_count = 0
        self.get_error_code = lambda request_number: "ThrottlingException" if request_number % 5 == 0 else None
        self.page_sizes = []

    def build_response(self, request):
        self.request_count += 1
        if error_code := self.get_error_code(self.request_count):
            return 400, {"__type": error_code, "message": "Error injected by the test."}
        start, end = request.get("startTime", 0), request.get("endTime", float("inf"))
        events = [event for event in self.groups[request["logGroupName"]] if start <= event[0] <= end]
        start_index, page, page_bytes = int(request.get("nextToken", "0 0").split()[0]), [], 0
        for timestamp_ms, message in (
            events[start_index : start_index + MAX_PAGE_EVENTS] if self.request_count % 7 else ()
        ):
            if (page_bytes := page_bytes + len(message) + 26) > MAX_PAGE_BYTES:
                break
            page.append({"timestamp": timestamp_ms, "message": message})
        self.page_sizes.append(len(page))
        has_next_page = start_index + len(page) < len(events)
        return 200, {"events": page} | (
            {"nextToken": f"{start_index + len(page)} {self.request_count}"} if has_next_page else {}
        )


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        status, response = self.server.build_response(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        body = json.dumps(response).encode()
        self.send_response(status)
        self.send_header("content-length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass

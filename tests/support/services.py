"""Fake Logfire, Langfuse and Phoenix servers on loopback, with their span schemas, page limits and injectable failures.

with run_fake_service(FakeLogfire(load_flat_spans(path)), monkeypatch) as service:
    read_runs(service.source, since="all")
"""

import gzip
import json
import re
import sqlite3
import threading
from base64 import b64encode
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import msgspec

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass
class FlatSpan:
    """A span with decoded attributes, and its scope and resource inlined."""

    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    start: datetime
    end: datetime
    scope: str = "pydantic-ai"
    attributes: dict = field(default_factory=dict)
    resource: dict = field(default_factory=dict)
    error: str | None = None  # The status message of a failed span.
    exception: dict = field(default_factory=dict)
    scope_version: str | None = None
    events: dict = field(default_factory=dict)  # Attributes by event name, excluding the exception event.


def load_flat_spans(path):
    """Return the spans of the OTLP/JSON file at `path`, which may be gzipped."""
    text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return [
        _flatten_span(span, scope_spans["scope"], _decode_attributes(batch.get("resource", {})))
        for line in text.splitlines()
        for batch in json.loads(line)["resourceSpans"]
        for scope_spans in batch["scopeSpans"]
        for span in scope_spans["spans"]
    ]


def _flatten_span(span, scope, resource):
    timestamps = [
        EPOCH + timedelta(microseconds=int(span[f"{boundary}TimeUnixNano"]) // 1000) for boundary in ("start", "end")
    ]
    status = span.get("status", {})
    error = status.get("message", "") if status.get("code") in (2, "STATUS_CODE_ERROR") else None
    exception_events = [_decode_attributes(event) for event in span.get("events", ()) if event["name"] == "exception"]
    ids = span["traceId"], span["spanId"], span.get("parentSpanId") or None
    content = _decode_attributes(span), resource, error, exception_events[-1] if exception_events else {}
    return FlatSpan(*ids, span["name"], *timestamps, scope["name"], *content, scope.get("version"))


def _decode_attributes(node):
    return {pair["key"]: _decode_any_value(pair["value"]) for pair in node.get("attributes", ())}


def _decode_any_value(value):
    [(kind, value)] = value.items()
    if kind == "arrayValue":
        return [_decode_any_value(item) for item in value.get("values", ())]
    return int(value) if kind == "intValue" else value


def format_timestamp(timestamp):
    """Format `timestamp` as fixed-width ISO 8601 in UTC, so that it sorts lexicographically."""
    timestamp = datetime.fromisoformat(timestamp) if isinstance(timestamp, str) else timestamp
    return f"{timestamp.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%f}Z"


def encode_cell(value):
    return value if value is None or isinstance(value, str) else json.dumps(value)


def _try_parse_json(value):
    with suppress(ValueError, TypeError):
        return msgspec.json.decode(value) if value[:1] in ("{", "[") else value
    return value


def _get_events(span):
    return (span.events | ({"exception": span.exception} if span.exception else {})).items()


def build_logfire_row(span):
    """Convert `span` to a Logfire row. Logfire parses the attributes listed in `logfire.json_schema` as JSON."""
    schema = _try_parse_json(span.attributes.get("logfire.json_schema", "{}"))
    json_properties = schema.get("properties", {}) if isinstance(schema, dict) else {}
    return {
        "trace_id": span.trace_id,
        "span_id": span.span_id,
        "parent_span_id": span.parent_id,
        "span_name": span.name,
        "message": span.attributes.get("logfire.msg", span.name),
        "kind": span.attributes.get("logfire.span_type", "span"),
        "start_timestamp": format_timestamp(span.start),
        "end_timestamp": format_timestamp(span.end),
        "attributes": {
            key: _try_parse_json(value) if key in json_properties else value for key, value in span.attributes.items()
        },
        "otel_scope_name": span.scope,
        "otel_status_code": "UNSET" if span.error is None else "ERROR",
        "otel_status_message": span.error or None,
        "exception_type": span.exception.get("exception.type"),
        "exception_message": span.exception.get("exception.message"),
        "service_name": span.resource.get("service.name"),
        "service_version": span.resource.get("service.version"),
        "deployment_environment": span.resource.get("deployment.environment.name"),
        "otel_events": [{"event_name": name, "attributes": attributes} for name, attributes in _get_events(span)],
        "otel_resource_attributes": span.resource,
    }


def build_langfuse_observation(span, *, use_dotted_keys=True):
    """Convert `span` as Langfuse ingests it: content moves to input and output, attributes become strings, and events
    are dropped.
    """
    attributes = dict(span.attributes)
    pop_attribute = lambda key: attributes.pop(key, None)  # noqa: E731
    kind, input_value, output_value = "SPAN", None, None
    if "gen_ai.tool.name" in attributes:
        kind, input_value = "TOOL", pop_attribute("gen_ai.tool.call.arguments") or pop_attribute("tool_arguments")
        output_value = pop_attribute("gen_ai.tool.call.result") or pop_attribute("tool_response")
    elif "all_messages_events" in attributes:
        output_value = pop_attribute("all_messages_events")
    elif "agent_name" in attributes:
        kind, input_value, output_value = (
            "AGENT",
            pop_attribute("pydantic_ai.all_messages"),
            pop_attribute("final_result"),
        )
    elif "events" in attributes:
        kind, input_value = "GENERATION", _try_parse_json(pop_attribute("events"))
        if isinstance(input_value, list):
            output_value = (
                input_value.pop() if input_value and input_value[-1]["event.name"] == "gen_ai.choice" else None
            )
        else:
            attributes["events"], input_value = input_value, None
    elif "gen_ai.request.model" in attributes:
        kind, input_value, output_value = (
            "GENERATION",
            _try_parse_json(pop_attribute("gen_ai.input.messages")),
            pop_attribute("gen_ai.output.messages"),
        )
        if isinstance(input_value, list) and isinstance(
            parts := _try_parse_json(pop_attribute("gen_ai.system_instructions")), list
        ):
            input_value.insert(0, {"role": "system", "content": "\n\n".join(part.get("content", "") for part in parts)})
        parameters, tools = (
            _try_parse_json(attributes.get("model_request_parameters")),
            pop_attribute("gen_ai.tool.definitions"),
        )
        if tools and isinstance(input_value, list):
            input_value = {"messages": input_value, "tools": _try_parse_json(tools)}
            if isinstance(parameters, dict):
                attributes["model_request_parameters"] = {
                    key: value for key, value in parameters.items() if key != "function_tools"
                }
    metadata = {
        "attributes": {key: encode_cell(value) for key, value in attributes.items()},
        "resourceAttributes": span.resource,
        "scope": {"name": span.scope, "version": span.scope_version or ""},
    }
    if use_dotted_keys:
        metadata = {f"{group}.{key}": value for group, values in metadata.items() for key, value in values.items()}
    return {
        "id": span.span_id,
        "traceId": span.trace_id,
        "projectId": "project",
        "parentObservationId": span.parent_id,
        "type": kind,
        "name": attributes.get("gen_ai.tool.name") or attributes.get("logfire.msg") or span.name,
        "startTime": format_timestamp(span.start),
        "endTime": format_timestamp(span.end),
        "level": "DEFAULT" if span.error is None else "ERROR",
        "statusMessage": span.error or None,
        "environment": span.resource.get("deployment.environment.name", "default"),
        "input": encode_cell(input_value),
        "output": encode_cell(output_value),
        "metadata": metadata,
    }


def build_phoenix_span(span):
    """Convert `span` to a Phoenix span, which has no scope or resource."""
    attributes = dict(span.attributes)
    if isinstance(metadata := _try_parse_json(attributes.get("metadata")), dict):
        del attributes["metadata"]
        attributes |= {f"metadata.{key}": value for key, value in metadata.items()}
    kinds = {"chat": "LLM", "invoke_agent": "AGENT", "execute_tool": "TOOL"}
    kind = attributes.pop("openinference.span.kind", kinds.get(attributes.get("gen_ai.operation.name"), "UNKNOWN"))
    return {
        "id": f"Span:{span.span_id}",
        "name": span.name,
        "context": {"trace_id": span.trace_id, "span_id": span.span_id},
        "parent_id": span.parent_id,
        "span_kind": kind,
        "start_time": format_timestamp(span.start),
        "end_time": format_timestamp(span.end),
        "status_code": "UNSET" if span.error is None else "ERROR",
        "status_message": span.error or "",
        "attributes": attributes,
        "events": [
            {"name": name, "timestamp": format_timestamp(span.end), "attributes": event_attributes}
            for name, event_attributes in _get_events(span)
        ],
    }


@dataclass
class Request:
    method: str
    path: str
    query: dict
    body: dict | None
    authorization: str | None

    def get_parameter(self, name, default=None):
        return self.query.get(name, [default])[0]


class FakeService:
    """Base class for the fake services.

    `override_response` receives the 1-based request number, and returns `(status, body, headers)`, or None for the
    normal response.
    """

    def __init__(self):
        self.requests = []
        self.override_response = lambda request_number: None
        self.empty_pages = False

    def handle_request(self, request):
        self.requests.append(request)
        if request.authorization != self.authorization:
            return 401, {"detail": f"Invalid key {request.authorization}"}, {}
        return self.override_response(len(self.requests)) or (*self.build_response(request), {})

    def get_page(self, request, rows, default_limit):
        """Return one page of `rows` and the next cursor. If `empty_pages` is set, an empty page precedes each page."""
        start, _, empty_page_marker = request.get_parameter("cursor", "0:pause").partition(":")
        if empty_page_marker and self.empty_pages and rows:
            return [], start
        stop = int(start) + int(request.get_parameter("limit", default_limit))
        return rows[int(start) : stop], f"{stop}:pause" if stop < len(rows) else None


def _filter_by_time(rows, key, since, until):
    since, until = format_timestamp(since) if since else "", format_timestamp(until) if until else "9"
    return [row for row in rows if since <= row[key] < until]


class FakeLogfire(FakeService):
    """A fake Logfire query API that executes the request's SQL on SQLite."""

    source = "logfire://"
    authorization = "pylf_v1_us_secret"
    max_rows = 10_000
    JSON_COLUMNS = ("attributes", "otel_events", "otel_resource_attributes")

    def __init__(self, spans):
        super().__init__()
        rows = [build_logfire_row(span) for span in spans]
        self.database = sqlite3.connect(":memory:", check_same_thread=False)
        self.database.execute(f"CREATE TABLE stored ({', '.join(rows[0])})")
        self.database.executemany(
            f"INSERT INTO stored VALUES ({', '.join('?' * len(rows[0]))})",
            ([encode_cell(value) for value in row.values()] for row in rows),
        )

    def get_environment(self, url):
        return {"LOGFIRE_BASE_URL": url, "LOGFIRE_READ_TOKEN": self.authorization}

    def build_response(self, request):
        body = request.body or {}
        if (request.method, request.path) != ("POST", "/v2/query"):
            return 404, {}
        if "min_timestamp" not in body or body.get("limit", 0) > 10_000:
            return 422, {}
        sql = re.sub(r"attributes->>'([^']*)'", r"""json_extract(attributes, '$."\1"')""", body["sql"])
        sql = re.sub(
            r"(?<=start_timestamp )([<>]=?) '([^']*)'", lambda match: f"{match[1]} '{format_timestamp(match[2])}'", sql
        )
        sql = re.sub(r" LIMIT \d+$", "", sql)
        records_cte = "WITH records AS (SELECT * FROM stored WHERE start_timestamp > ? AND start_timestamp < ?)"
        time_bounds = (
            format_timestamp(body["min_timestamp"]),
            format_timestamp(body["max_timestamp"]) if "max_timestamp" in body else "9",
        )
        try:
            cursor = self.database.execute(
                f"{records_cte} {sql} LIMIT {min(body.get('limit', 100), self.max_rows)}", time_bounds
            )
        except sqlite3.Error as error:
            return 400, {"detail": str(error)}
        column_names = [column[0] for column in cursor.description]
        rows = [
            {
                name: msgspec.Raw(value) if name in self.JSON_COLUMNS else value
                for name, value in zip(column_names, row, strict=True)
            }
            for row in cursor
        ]
        fields = [{"name": name, "data_type": "Utf8", "nullable": True} for name in column_names]
        return 200, {"schema": {"fields": fields}, "data": rows}


class FakeLangfuse(FakeService):
    source = "langfuse://"
    authorization = f"Basic {b64encode(b'pk-lf-public:sk-lf-secret').decode()}"
    max_bytes = 5 * 2**20
    FIELD_GROUPS = {"basic": ("name", "level", "statusMessage", "environment"), "io": ("input", "output")}

    def __init__(self, spans, scores=(), *, use_dotted_keys=True):
        super().__init__()
        observations = (build_langfuse_observation(span, use_dotted_keys=use_dotted_keys) for span in spans)
        self.observations = sorted(observations, key=lambda row: row["startTime"], reverse=True)
        self.scores = list(scores)

    def get_environment(self, url):
        return {"LANGFUSE_BASE_URL": url, "LANGFUSE_PUBLIC_KEY": "pk-lf-public", "LANGFUSE_SECRET_KEY": "sk-lf-secret"}

    def build_response(self, request):
        fields = request.get_parameter("fields", "core,basic").split(",")
        if request.path == "/api/public/v3/scores":
            max_page_size, omitted_keys = 100, set() if "subject" in fields else {"subject"}
            rows = _filter_by_time(
                self.scores, "timestamp", request.get_parameter("fromTimestamp"), request.get_parameter("toTimestamp")
            )
        elif request.path == "/api/public/v2/observations":
            groups = self.FIELD_GROUPS | {"metadata": ("metadata",)}
            max_page_size, omitted_keys = (
                1000,
                {key for group, keys in groups.items() if group not in fields for key in keys},
            )
            rows = _filter_by_time(
                self.observations,
                "startTime",
                request.get_parameter("fromStartTime"),
                request.get_parameter("toStartTime"),
            )
            if "environment" in request.query:
                rows = [row for row in rows if row["environment"] in request.query["environment"]]
        else:
            return 404, {}
        if int(request.get_parameter("limit", 50)) > max_page_size:
            return 400, {}
        rows, cursor = self.get_page(request, rows, 50)
        expanded_keys = request.get_parameter("expandMetadata", "").split(",")
        data = [{key: value for key, value in row.items() if key not in omitted_keys} for row in rows]
        for row in data:
            if "metadata" in row:
                row["metadata"] = {
                    key: value if key in expanded_keys else encode_cell(value)[:200]
                    for key, value in row["metadata"].items()
                }
        response_body = msgspec.json.encode(
            {"data": data, "meta": {"limit": max_page_size} | ({"cursor": cursor} if cursor else {})}
        )
        return (413, {}) if len(response_body) > self.max_bytes else (200, response_body)


class FakePhoenix(FakeService):
    source = "phoenix://booking"
    authorization = "Bearer phoenix-secret"

    def __init__(self, spans, annotations=()):
        super().__init__()
        self.spans = [build_phoenix_span(span) for span in reversed(spans)]
        self.annotations = list(annotations)

    def get_environment(self, url):
        return {"PHOENIX_ENDPOINT": url, "PHOENIX_API_KEY": "phoenix-secret"}

    def build_response(self, request):
        endpoint = request.path.removeprefix("/v1/projects/booking/")
        if endpoint == "spans":
            rows = _filter_by_time(
                self.spans, "start_time", request.get_parameter("start_time"), request.get_parameter("end_time")
            )
        elif endpoint in ("span_annotations", "trace_annotations"):
            key = endpoint.replace("annotations", "id")
            rows = [row for row in self.annotations if row.get(key) in request.query[f"{key}s"]]
        else:
            return 404, {}
        if int(request.get_parameter("limit", 100)) > 1000:
            return 422, {}
        data, cursor = self.get_page(request, rows, 100)
        return 200, {"data": data, "next_cursor": cursor}


@contextmanager
def run_fake_service(service, monkeypatch):
    """Serve `service` on a loopback port, and set its environment variables to that address."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url, request_body = urlsplit(self.path), self.rfile.read(int(self.headers.get("content-length", 0)))
            body, authorization = json.loads(request_body) if request_body else None, self.headers.get("authorization")
            status, response_body, headers = service.handle_request(
                Request(self.command, url.path, parse_qs(url.query), body, authorization)
            )
            response_body = response_body if isinstance(response_body, bytes) else msgspec.json.encode(response_body)
            self.send_response(status)
            for name, value in (
                {"content-type": "application/json", "content-length": len(response_body)} | headers
            ).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(response_body)

        do_POST = do_GET

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        service.url = f"http://127.0.0.1:{server.server_port}"
        for name, value in service.get_environment(service.url).items():
            monkeypatch.setenv(name, value)
        try:
            yield service
        finally:
            server.shutdown()

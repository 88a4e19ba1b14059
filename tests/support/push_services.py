"""Fake Logfire and Langfuse servers that also accept datasets and scores. Pushed scores appear in their read APIs."""

import json
import re
import threading
import uuid
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import msgspec
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest, ExportLogsServiceResponse

from tests.support.services import (
    FakeLangfuse,
    FakeLogfire,
    FlatSpan,
    Request,
    build_logfire_row,
    encode_cell,
    format_timestamp,
)

TIMESTAMPS = {"createdAt": "2027-01-01T00:00:00Z", "updatedAt": "2027-01-01T00:00:00Z"}


class WritableService:
    """`is_rejected` receives a case or score as JSON text. `override_write` can replace the response to a write."""

    def __init__(self, spans=()):
        super().__init__(spans or [FlatSpan("0" * 32, "0" * 16, None, "idle", *[datetime.now(UTC)] * 2, "other")])
        self.datasets, self.items, self.writes = {}, {}, []
        self.is_rejected = lambda text: False
        self.override_write = lambda write_number: None

    def handle_request(self, request):
        self.requests.append(request)
        if request.authorization != self.get_authorization(request.path):
            return 401, {"detail": f"Invalid key {request.authorization}"}, {}
        if request.method != "GET" and request.path != "/v2/query":
            self.writes.append(request)
            if response := self.override_write(len(self.writes)):
                return response
        return self.override_response(len(self.requests)) or (*self.build_response(request), {})[:3]

    def get_authorization(self, path):
        return self.authorization


class WritableLogfire(WritableService, FakeLogfire):
    name = "logfire"

    def __init__(self, spans=()):
        super().__init__(spans)
        self.events = []

    def get_environment(self, url):
        return super().get_environment(url) | {"LOGFIRE_API_KEY": "pylf_v2_us_key", "LOGFIRE_TOKEN": "pylf_v1_us_write"}

    def get_authorization(self, path):
        if path.startswith("/v1/datasets/"):
            return "Bearer pylf_v2_us_key"
        return "pylf_v1_us_write" if path == "/v1/logs" else self.authorization

    def add_item(self, name, metadata):
        self.items[name] = {"id": str(uuid.uuid4()), "name": name, "inputs": {"prompt": name}, "metadata": metadata}

    def list_cases(self):
        return [(item["inputs"], item.get("expected_output"), item["metadata"]) for item in self.items.values()]

    def list_scores(self):
        """Return the value and comment of the newest event of each score, by trace id and name."""
        return {
            (event.trace_id, event.attributes["gen_ai.evaluation.name"]): (
                event.attributes["gen_ai.evaluation.score.value"],
                event.attributes.get("gen_ai.evaluation.explanation", ""),
            )
            for event in self.events
        }

    def build_response(self, request):
        body = request.body
        match request.method, request.path.strip("/").split("/")[1:]:
            case "POST", ["query"] if page := re.search(r" LIMIT \d+ OFFSET (\d+)$", body["sql"]):
                # The base class replaces a trailing LIMIT, so the page is selected in a subquery.
                sql = f"SELECT * FROM ({body['sql'][: page.start()]} LIMIT -1 OFFSET {page[1]})"
                request.body = body | {"sql": sql}
            case "POST", ["logs"]:
                return self._ingest_logs(ExportLogsServiceRequest.FromString(body))
            case "POST", ["datasets"]:
                if body["name"] in self.datasets:
                    return 409, {"detail": "Dataset exists"}
                self.datasets[body["name"]] = body | {"id": str(uuid.uuid4())}
                return 201, self.datasets[body["name"]]
            case _, ["datasets", name, *_] if name not in self.datasets:
                return 404, {"detail": "Dataset not found"}
            case "GET" | "PATCH", ["datasets", name]:
                self.datasets[name] |= body or {}
                return 200, self.datasets[name]
            case "GET", ["datasets", _, "cases"]:
                return 200, list(self.items.values())
            case "DELETE", ["datasets", _, "cases", case_id]:
                self.items = {name: item for name, item in self.items.items() if item["id"] != case_id}
                return 204, b""
            case "POST", ["datasets", _, "import"] if request.query["on_conflict"] == ["update"]:
                if rejected_cases := [case for case in body["cases"] if self.is_rejected(json.dumps(case))]:
                    return 422, {"detail": [{"msg": "Schema violation", "input": rejected_cases[0]}]}
                for case in body["cases"]:
                    self.items[case["name"]] = case | {"id": self.items.get(case["name"], {"id": uuid.uuid4()})["id"]}
                    self.items[case["name"]]["id"] = str(self.items[case["name"]]["id"])
                return 200, [self.items[case["name"]] for case in body["cases"]]
        return super().build_response(request)

    def _ingest_logs(self, request):
        response = ExportLogsServiceResponse()
        for record in request.resource_logs[0].scope_logs[0].log_records:
            attributes = {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in record.attributes}
            timestamp = datetime.fromtimestamp(record.time_unix_nano / 1e9, UTC)
            if self.is_rejected(json.dumps(attributes)):
                response.partial_success.rejected_log_records += 1
                response.partial_success.error_message = "Schema violation"
            elif datetime.now(UTC) - timestamp < timedelta(hours=24):
                ids = record.trace_id.hex(), uuid.uuid4().hex[:16], record.span_id.hex()
                self.events.append(FlatSpan(*ids, record.event_name, timestamp, timestamp, "curation", attributes))
                row = build_logfire_row(self.events[-1]) | {"kind": "log"}
                placeholders = ", ".join("?" * len(row))
                self.database.execute(f"INSERT INTO stored VALUES ({placeholders})", [*map(encode_cell, row.values())])
        return 200, response.SerializeToString()


class WritableLangfuse(WritableService, FakeLangfuse):
    name = "langfuse"

    def add_item(self, name, metadata):
        self._upsert_item({"id": name, "datasetName": "s", "input": {"prompt": name}, "metadata": metadata})

    def list_cases(self):
        return [(item["input"], item["expectedOutput"], item["metadata"]) for item in self.items.values()]

    def list_scores(self):
        return {(row["subject"]["id"], row["name"]): (row["value"], row["comment"]) for row in self.scores}

    def build_response(self, request):
        body = request.body
        match request.method, request.path.removeprefix("/api/public/").split("/"):
            case "POST", ["v2", "datasets"]:
                self.datasets[body["name"]] = {"id": "d", "projectId": "p", "metadata": None} | TIMESTAMPS | body
                return 200, self.datasets[body["name"]]
            case "GET", ["v2", "datasets", name]:
                return (200, self.datasets[name]) if name in self.datasets else (404, {"message": "Not found"})
            case "GET", ["dataset-items"]:
                page, limit = int(request.get_parameter("page")), int(request.get_parameter("limit"))
                items = [i for i in self.items.values() if i["datasetName"] == request.get_parameter("datasetName")]
                meta = {"page": page, "limit": limit, "totalItems": len(items), "totalPages": -(-len(items) // limit)}
                return 200, {"data": items[(page - 1) * limit : page * limit], "meta": meta}
            case "POST", ["dataset-items"]:
                if self.items.get(body["id"], body)["datasetName"] != body["datasetName"]:
                    return 409, {"message": "The id belongs to another dataset"}
                if len(body["id"]) > 255 or self.is_rejected(json.dumps(body)):
                    return 400, {"message": "Schema violation"}
                return 200, self._upsert_item(body)
            case "DELETE", ["dataset-items", item_id]:
                return 200 if self.items.pop(item_id, None) else 404, {"message": "Deleted"}
            case "POST", ["scores"]:
                return self._ingest_scores(body)
            case "GET", ["v2", "observations"] if "filter" in request.query:
                trace_ids, since, until = (entry["value"] for entry in json.loads(request.get_parameter("filter")))
                rows = [
                    {key: row[key] for key in ("id", "traceId", "startTime", "type", "environment")}
                    | {"projectId": "p"}
                    for row in self.observations
                    if row["traceId"] in trace_ids
                    and format_timestamp(since) <= format_timestamp(row["startTime"]) < format_timestamp(until)
                ]
                rows, cursor = self.get_page(request, rows, 50)
                return 200, {"data": rows, "meta": {"cursor": cursor}}
        return super().build_response(request)

    def _upsert_item(self, body):
        defaults = {"status": "ACTIVE", "datasetId": "d", "mediaReferences": [], "expectedOutput": None} | TIMESTAMPS
        defaults["metadata"] = None
        values = {key: value for key, value in body.items() if value is not None}  # Null keeps the stored value.
        self.items[body["id"]] = self.items.get(body["id"], defaults) | values
        return self.items[body["id"]]

    def _ingest_scores(self, scores):
        accepted_scores = [score for score in scores if not self.is_rejected(json.dumps(score))]
        for score in accepted_scores:
            row = score | TIMESTAMPS | {"projectId": "p", "source": "API"}
            row["timestamp"] = format_timestamp(score.get("timestamp") or datetime.now(UTC))
            del row["metadata"]  # The base class would truncate it like an observation's.
            row["subject"] = {"kind": "trace", "id": row.pop("traceId")}
            row["value"] = {0: False, 1: True}[row["value"]] if row["dataType"] == "BOOLEAN" else row["value"]
            self.scores = [s for s in self.scores if (s["id"], s["timestamp"]) != (row["id"], row["timestamp"])] + [row]
        if rejected_count := len(scores) - len(accepted_scores):
            errors = [{"message": "Schema violation"}] * rejected_count
            return 207, {"accepted": len(accepted_scores), "rejected": rejected_count, "errors": errors}
        return 202, {"message": "Accepted"}


@contextmanager
def run_writable_service(service, monkeypatch):
    """Serve `service` on a loopback port, point its variables there, and record backoff delays without sleeping."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("content-length", 0)))
            if self.headers.get("content-type") != "application/x-protobuf":
                body = json.loads(body or "null")
            status, content, headers = service.handle_request(
                Request(self.command, url.path, parse_qs(url.query), body, self.headers.get("authorization"))
            )
            content = content if isinstance(content, bytes) else msgspec.json.encode(content)
            self.send_response(status)
            for name, value in ({"content-length": len(content)} | headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

        do_POST = do_PATCH = do_DELETE = do_GET

        def log_message(self, *arguments):
            pass

    service.delays = []
    for module in ("curation.push.scores", "curation.traces.sources.http"):
        monkeypatch.setattr(f"{module}.sleep", service.delays.append)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name, value in service.get_environment(f"http://127.0.0.1:{server.server_port}").items():
            monkeypatch.setenv(name, value)
        try:
            yield service
        finally:
            server.shutdown()

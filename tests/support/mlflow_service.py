"""A fake MLflow tracking server. Its responses and limits follow those of a real MLflow 3.19."""

import gzip
import json
import operator
import re
from base64 import b64encode
from collections import defaultdict
from datetime import datetime, timedelta
from pathlib import Path

from tests.support.services import EPOCH, FakeService, format_timestamp

RECORDINGS_DIRECTORY = Path(__file__).parents[1] / "data" / "mlflow_langsmith"
OPERATORS = {">=": operator.ge, "<": operator.lt}


def load_recording(name):
    """Return the JSON values in the recording `name`."""
    return [
        json.loads(line)
        for line in gzip.decompress((RECORDINGS_DIRECTORY / f"{name}.jsonl.gz").read_bytes()).splitlines()
    ]


def build_mlflow_traces(spans):
    """Convert the `FlatSpan`s in `spans` as MLflow's OTLP endpoint stores them."""
    spans_by_trace = defaultdict(list)
    for span in spans:
        spans_by_trace[span.trace_id].append(span)
    return [
        {
            "info": {
                "trace_id": f"tr-{trace_id}",
                "request_time": format_timestamp(min(span.start for span in trace_spans)),
                "state": "OK",
                "tags": {key: str(value) for key, value in trace_spans[0].resource.items()},
            },
            "data": {"spans": [_build_span(span) for span in trace_spans]},
        }
        for trace_id, trace_spans in spans_by_trace.items()
    ]


def _build_span(span):
    ids = {"trace_id": span.trace_id, "span_id": span.span_id, "parent_span_id": span.parent_id}
    events = span.events | ({"exception": span.exception} if span.exception else {})
    attributes = span.attributes | {"mlflow.traceRequestId": f"tr-{span.trace_id}"}
    return {key: value and b64encode(bytes.fromhex(value)).decode() for key, value in ids.items()} | {
        "name": span.name,
        "start_time_unix_nano": (span.start - EPOCH) // timedelta(microseconds=1) * 1000,
        "end_time_unix_nano": (span.end - EPOCH) // timedelta(microseconds=1) * 1000,
        "events": [{"name": name, "attributes": values} for name, values in events.items()],
        "status": {"code": "STATUS_CODE_UNSET" if span.error is None else "STATUS_CODE_ERROR", "message": span.error},
        "attributes": {key: _encode_attribute(value) for key, value in attributes.items()},
    }


def _encode_attribute(value):
    try:
        is_encoded = isinstance(value, str) and isinstance(json.loads(value), dict | list | str)
    except ValueError:
        is_encoded = False
    return value if is_encoded else json.dumps(value)


class FakeMlflow(FakeService):
    source = "mlflow://booking"
    authorization = "Bearer mlflow-secret"
    max_page_size = 500

    def __init__(self, traces):
        super().__init__()
        self.infos = sorted((trace["info"] for trace in traces), key=_get_timestamp_ms)
        self.data_by_id = {trace["info"]["trace_id"]: trace["data"] for trace in traces}

    def get_environment(self, url):
        return {"MLFLOW_TRACKING_URI": url, "MLFLOW_TRACKING_TOKEN": "mlflow-secret"}

    def build_response(self, request):
        match request.method, request.path, request.query:
            case ("GET", "/api/2.0/mlflow/experiments/get-by-name", {"experiment_name": ["booking" | "/Shared/a b"]}):
                return 200, {"experiment": {"experiment_id": "7"}}
            case ("GET", "/api/2.0/mlflow/experiments/get", {"experiment_id": ["7"]}):
                return 200, {"experiment": {"experiment_id": "7"}}
            case ("POST", "/api/3.0/mlflow/traces/search", _):
                return self._search_traces(request.body)
            case ("GET", "/ajax-api/2.0/mlflow/get-trace-artifact", {"request_id": [id]}) if id in self.data_by_id:
                return 200, self.data_by_id[id]
        return 404, {"error_code": "RESOURCE_DOES_NOT_EXIST"}

    def _search_traces(self, body):
        if body["max_results"] > 500:
            return 400, {"error_code": "INVALID_PARAMETER_VALUE"}
        infos = self.infos if body["locations"][0]["mlflow_experiment"]["experiment_id"] == "7" else []
        for sign, bound in re.findall(r"trace\.timestamp_ms (\S+) (\d+)", body["filter"]):
            infos = [info for info in infos if OPERATORS[sign](_get_timestamp_ms(info), int(bound))]
        start, page_size = int(body.get("page_token", 0)), min(body["max_results"], self.max_page_size)
        page = infos[start : start + page_size]
        # A full page has a token even if it is the last, and empty fields are omitted.
        fields = {"traces": page, "next_page_token": str(start + page_size) if len(page) == page_size else None}
        return 200, {key: value for key, value in fields.items() if value}


def _get_timestamp_ms(info):
    return (datetime.fromisoformat(info["request_time"]) - EPOCH) // timedelta(milliseconds=1)

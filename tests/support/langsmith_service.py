"""A fake LangSmith server. Its fields, defaults and limits follow the API types in langsmith 0.19."""

import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from uuid import UUID

from tests.support.services import FakeService, format_timestamp

PROJECT_ID, TENANT_ID = str(UUID(int=1)), str(UUID(int=2))


def build_langsmith_runs(spans):
    """Convert the `FlatSpan`s in `spans` into runs.

    The server's OTLP mapping is not public. This assumes that attributes without a run field become metadata.
    """
    return [_build_run(span) for span in spans]


def _build_run(span):
    metadata, run_type, inputs, outputs = dict(span.attributes), "CHAIN", {}, {}
    if "gen_ai.tool.name" in metadata:
        run_type, outputs = "TOOL", {"output": metadata.pop("gen_ai.tool.call.result", None)}
    elif "gen_ai.request.model" in metadata:
        run_type = "LLM"
        for key, payload in (("gen_ai.input.messages", inputs), ("gen_ai.output.messages", outputs)):
            with suppress(KeyError, ValueError):
                payload["messages"] = json.loads(metadata[key])
                del metadata[key]
    error = span.error
    if span.exception:
        type_name, message = span.exception["exception.type"], span.exception.get("exception.message", "")
        error = f'{message}\n\nTraceback (most recent call last):\n  File "app.py", line 1\n{type_name}: {message}\n'
    return {
        "id": span.span_id,
        "trace_id": str(UUID(span.trace_id)),
        "parent_run_ids": [span.parent_id] if span.parent_id else [],
        "name": span.name,
        "run_type": run_type,
        "status": "SUCCESS" if span.error is None else "ERROR",
        "error": None if span.error is None else error,
        "start_time": format_timestamp(span.start),
        "end_time": format_timestamp(span.end),
        "inputs": inputs,
        "outputs": outputs,
        "metadata": metadata | {f"otel.resource.{key}": value for key, value in span.resource.items()},
    }


def convert_posted_run(run):
    """Convert a `run` that the SDK posted into the format of the query API."""
    return run | {
        "run_type": run["run_type"].upper(),
        "status": "ERROR" if run.get("error") else "SUCCESS",
        "parent_run_ids": [segment.partition("Z")[2] for segment in run["dotted_order"].split(".")[:-1]],
        "metadata": run["extra"].get("metadata"),
    }


class FakeLangSmith(FakeService):
    source = "langsmith://booking"
    authorization = None  # The key is in `x-api-key`.
    max_page_size = 1000

    def __init__(self, runs):
        super().__init__()
        self.runs = sorted(runs, key=lambda run: format_timestamp(run["start_time"]), reverse=True)

    def get_environment(self, url):
        return {"LANGSMITH_ENDPOINT": f"{url}/api/v1", "LANGSMITH_API_KEY": "langsmith-secret"}

    def build_response(self, request):
        if (request.method, request.path) == ("GET", "/api/v1/sessions"):
            start_time = self.runs[-1]["start_time"] if self.runs else None
            project = {"id": PROJECT_ID, "tenant_id": TENANT_ID, "start_time": start_time}
            return 200, [project] if request.get_parameter("name") == "booking" else []
        if (request.method, request.path) != ("POST", "/api/v2/runs/query"):
            return 404, {}
        body, now = request.body, datetime.now(UTC)
        since = format_timestamp(body.get("min_start_time", now - timedelta(days=1)))
        until, page_size = format_timestamp(body.get("max_start_time", now)), body.get("page_size", 100)
        duration = datetime.fromisoformat(until) - datetime.fromisoformat(since)
        if duration > timedelta(days=401) or not 1 <= page_size <= 1000 or body["project_ids"] != [PROJECT_ID]:
            return 400, {}
        runs = [run for run in self.runs if since <= format_timestamp(run["start_time"]) < until]
        start, _, empty_page_marker = body.get("cursor", "0:empty").partition(":")
        if empty_page_marker and self.empty_pages and runs:
            return 200, {"items": [], "next_cursor": start}
        stop = int(start) + min(page_size, self.max_page_size)
        keys = [name.lower() for name in body.get("selects", ["ID"])]
        items = [{key: run.get(key) for key in keys} for run in runs[int(start) : stop]]
        return 200, {"items": items, "next_cursor": f"{stop}:empty" if stop < len(runs) else None}

"""A small published set, a review server for it, and helpers that drive the review page."""

import http.client
import json
from contextlib import contextmanager
from datetime import UTC, datetime
from threading import Thread

import polars as pl

from curation.review.server import open_review_server
from curation.review.session import ReviewSession
from curation.sets.cases import CaseRecord, Recording
from curation.sets.golden import GoldenSet
from curation.sets.labels import group_labels_by_case, read_labels
from curation.sets.manifest import Manifest
from curation.sets.publish import publish_version
from curation.sets.repository import SetRepository
from curation.sets.tables import MEMBERS_SCHEMA, Draft
from curation.settings import load_settings

NOW = datetime(2026, 12, 26, 13, 6, tzinfo=UTC)
LARGE_INTEGER = 2**60 + 1
SET_DIRECTORY = "golden_sets/s"


def make_case(name, text, tool="book", **metadata_overrides):
    history = [{"role": "user", "parts": [{"type": "text", "content": text}]}]
    inputs = {"prompt": text, "recorded_at": NOW, "history": history, "metadata": {text: text}}
    metadata = {"trace_id": name, "run_id": name, "stratum": "failure", "represents": 1, "error": text}
    metadata["observed_output"] = {"seats": 2, "ticket": LARGE_INTEGER, "reply": f"Here is what you asked for: {text}."}
    metadata["retries"] = [{"cause": "tool_validation", "tool": tool, "message": text}]
    calls = [{"name": tool, "arguments": {"seats": 20}, "status": "retried", "result": text}]
    calls += [{"name": tool, "arguments": {"seats": 2}, "status": "ok", "result": text, "step": 1}]
    fields = {"seats": {"type": "integer"}, "ticket": {"type": "integer"}, "reply": {"type": "string"}}
    schema = {"title": "Booking", "type": "object", "properties": fields}
    recording = Recording(case=name, instructions=text, tools=[{"name": tool}], calls=calls, output_schema=schema)
    return CaseRecord(name=name, inputs=inputs, metadata=metadata | metadata_overrides), recording


def publish_cases(cases, signatures=()):
    manifest = Manifest(name="s", agent="s", created_at=NOW, signatures=list(signatures))
    golden_set = GoldenSet(manifest, [record for record, _ in cases], {r.case: r for _, r in cases})
    draft = Draft(golden_set, pl.DataFrame(schema=MEMBERS_SCHEMA))
    return publish_version(SetRepository("golden_sets"), "s", lambda _: draft, lambda *_: "")[0]


@contextmanager
def run_server(golden_set):
    with open_review_server(ReviewSession(golden_set, load_settings(), "a tester"), 0) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def send_request(server, path, body=None, **header_overrides):
    headers = {"Authorization": f"Bearer {server.token}", "Origin": server.url.partition("/#")[0]} | header_overrides
    connection = http.client.HTTPConnection(*server.server_address)
    connection.request(
        "POST" if body else "GET",
        path,
        body and json.dumps(body),
        {name: value for name, value in headers.items() if value},
    )
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def open_page(page, url):
    page.goto(url)
    page.locator("#run h3").wait_for()


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def wait_for_saved_labels(page):
    page.locator("#saving", has_text="All saved").wait_for()
    return group_labels_by_case(read_labels(SET_DIRECTORY))

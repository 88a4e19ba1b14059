import json
from pathlib import Path

import msgspec
import pyarrow.parquet as pq
import pytest

from curation._internal.json_repair import encode_with_repair, repair_json
from tests.support.reading import read_all_runs, summarize_runs
from tests.support.services import FakeLangfuse, FakeLogfire, FakePhoenix, load_flat_spans, run_fake_service
from tests.support.traffic import build_trace, format_otlp_line, write_traces


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [("a\ud83d", "a\ufffd"), ("\ude00\ud83d😀", "\ufffd\ufffd😀"), ("\\ud83d \\\ud83d", "\\ud83d \\\ufffd")],
)
def test_only_lone_surrogates_are_replaced(text, expected_text):
    assert json.loads(repair_json(json.dumps(text).encode())) == expected_text
    assert json.loads(encode_with_repair({text: text})) == {expected_text: expected_text}


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": "Hi \ud83d", "attempts": 1, "\udc00": 1},
        {"messages": [{"role": "user", "content": "Hi \ud83d"}, {"role": "assistant", "content": "\udc00"}]},
        {"log": json.dumps([{"kind": "request", "parts": [{"part_kind": "user-prompt", "content": "Hi \ud83d"}]}])},
    ],
)
def test_record_with_a_lone_surrogate_is_read(record):
    Path("t.json").write_text(json.dumps(record, indent=0))
    assert [run.prompt for run in read_all_runs("t.json")] == ["Hi \ufffd"]


def test_lone_surrogates_in_spans_are_published_as_replacement_characters(cli):
    line = format_otlp_line(build_trace("tool_model_retry", "Book it OUTER", 1))
    line = line.replace("is sold out", "is sold out INNER").replace("You book flights", "You book flights INNER")
    Path("expected.jsonl").write_text(line.replace("OUTER", "\ufffd").replace("INNER", "\ufffd"))
    # An escape can be in an attribute's value, or in the JSON text that the value contains.
    Path("t.jsonl").write_text(line.replace("OUTER", r"\ud83d").replace("INNER", r"\\ud83d"))
    [run], [expected_run] = read_all_runs("t.jsonl"), read_all_runs("expected.jsonl")
    assert (run.prompt, run.retries, run.tools) == ("Book it \ufffd", expected_run.retries, expected_run.tools)
    assert summarize_runs([run]) == summarize_runs([expected_run])
    assert cli("mine", "t.jsonl").code == 0
    assert any("Book it \ufffd" in path.read_text().replace(r"\uFFFD", "\ufffd") for path in Path().rglob("*.yaml"))
    assert any("Book it \ufffd" in str(pq.read_table(path).to_pylist()) for path in Path().rglob("*.parquet"))


@pytest.mark.parametrize("escape", [rb"\ud83d", rb"\udc00"])
@pytest.mark.parametrize("service_class", [FakeLogfire, FakeLangfuse, FakePhoenix])
def test_service_page_with_a_lone_surrogate_is_read(service_class, escape, monkeypatch):
    spans = load_flat_spans(write_traces(Path("t.jsonl"), [build_trace("clean", "Book it MARKER", 1)]))
    service = service_class(spans)
    service.annotations = [
        {"id": "a", "trace_id": spans[0].trace_id, "name": "n", "annotator_kind": "HUMAN", "metadata": "MARKER"}
    ]
    build_response = service.build_response

    def insert_escape(request):
        status, body = build_response(request)
        return status, (body if isinstance(body, bytes) else msgspec.json.encode(body)).replace(b"MARKER", escape)

    service.build_response = insert_escape
    with run_fake_service(service, monkeypatch):
        assert [run.prompt for run in read_all_runs(service.source)] == ["Book it \ufffd"]

import gzip
import io
import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace

from curation import CurationError, read_runs
from tests.support.otlp_encoding import encode_protobuf, frame_messages
from tests.support.paths import ROOT
from tests.support.traffic import build_trace, format_otlp_line

SCENARIOS = "clean", "tool_model_retry", "tool_crash", "mcp_same_name"
TRACES = [build_trace(scenario, f"Book flight {number}.", number) for number, scenario in enumerate(SCENARIOS, 1)]
LINES = [format_otlp_line(spans).encode() for spans in TRACES]
MIB = 2**20


def read_sorted_runs(source):
    return sorted((replace(run, source="") for run in read_runs(source, since="all")), key=lambda run: run.trace_id)


def compress_zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


ENCODERS = {
    "zstd": lambda lines: compress_zstd(b"".join(lines)),
    "zstd frames": lambda lines: b"".join(map(compress_zstd, lines)),
    "gzip members": lambda lines: b"".join(map(gzip.compress, lines)),
    "collector zstd": lambda lines: frame_messages(map(compress_zstd, lines)),
    "protobuf": lambda lines: b"".join(map(encode_protobuf, lines)),
    "protobuf gzip": lambda lines: gzip.compress(b"".join(map(encode_protobuf, lines))),
    "collector protobuf": lambda lines: frame_messages(map(encode_protobuf, lines)),
    "collector protobuf zstd": lambda lines: frame_messages(compress_zstd(encode_protobuf(line)) for line in lines),
    "collector protobuf gzip": lambda lines: gzip.compress(frame_messages(map(encode_protobuf, lines))),
}


@pytest.fixture
def expected_runs(tmp_path):
    (tmp_path / "clean.jsonl").write_bytes(b"".join(LINES))
    runs = read_sorted_runs("clean.jsonl")
    assert len(runs) == len(SCENARIOS)
    return runs


@pytest.mark.parametrize("encoding", ENCODERS)
def test_every_container_yields_identical_runs_without_file_suffix(tmp_path, expected_runs, encoding, monkeypatch):
    monkeypatch.setattr("curation.traces.scan.IDLE_BYTES", 1)  # Forces a rescan of each trace.
    split_lines = [format_otlp_line(spans[offset::2]).encode() for offset in (0, 1) for spans in TRACES]
    (tmp_path / "data").write_bytes(ENCODERS[encoding](split_lines))
    assert read_sorted_runs("data") == expected_runs


@pytest.mark.parametrize("encoding", ["zstd frames", "collector zstd", "protobuf", "collector protobuf"])
def test_truncated_container_yields_preceding_records(tmp_path, expected_runs, encoding, caplog):
    (tmp_path / "data").write_bytes(ENCODERS[encoding](LINES)[:-100])
    assert read_sorted_runs("data") == expected_runs[:-1]
    assert "is truncated" in caplog.text


@pytest.mark.parametrize("truncated_line", [b'{"resourceSpans": [\n', b"[{\n", b"[\n", b"{\n"])
@pytest.mark.parametrize("line_index", [0, 3])
def test_line_truncated_at_bracket_skips_one_record(tmp_path, expected_runs, caplog, truncated_line, line_index):
    (tmp_path / "t.jsonl").write_bytes(b"".join([*LINES[:line_index], truncated_line, *LINES[line_index:]]))
    assert read_sorted_runs("t.jsonl") == expected_runs
    assert f"t.jsonl:{line_index + 1}: cut off" in caplog.text and "1 unreadable record " in caplog.text


def test_symlinked_directories_are_visited_once(tmp_path, expected_runs):
    for directory in ("traces", "elsewhere"):
        (tmp_path / directory).mkdir()
    (tmp_path / "elsewhere/t.jsonl").write_bytes(LINES[0])
    (tmp_path / "traces/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "traces")
    (tmp_path / "traces/up").symlink_to(tmp_path)
    assert read_sorted_runs("traces") == expected_runs[:1]


def test_non_utf8_text_is_rejected_with_encoding_error(tmp_path):
    (tmp_path / "t.jsonl").write_text(LINES[0].decode(), encoding="utf-16")
    with pytest.raises(CurationError, match="UTF-8"):
        read_sorted_runs("t.jsonl")


def build_repeated_cell_table(megabytes, row_count, write_table, **options):
    cells = pa.DictionaryArray.from_arrays([0] * row_count, ["x" * (megabytes * MIB)])
    sink = io.BytesIO()
    write_table(pa.table({"note": cells}), sink, **options)
    return sink.getvalue()


def build_zero_filled_arrow_stream():
    sink, batch = io.BytesIO(), pa.record_batch({"n": pa.repeat(0, 25_000_000)})
    with pa.ipc.new_stream(sink, batch.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write(batch)
    return sink.getvalue()


OVERSIZED_INPUTS = {
    "gzip": (lambda: gzip.compress(b"x" * 8 * MIB) * 512, "500 times"),
    "blank lines": (lambda: gzip.compress(b"\n" * 8 * MIB) * 512, "500 times"),
    "zstd": (lambda: compress_zstd(b"x" * 8 * MIB) * 4096, "5,000 times"),
    "zstd frame": (lambda: frame_messages([compress_zstd(b"x" * 8 * MIB) * 4096]), "5,000 times"),
    "length prefix": (lambda: b"\xf0\0\0\0" + encode_protobuf(LINES[0]), "256 MiB"),
    "protobuf length": (lambda: b"\n\xff\xff\xff\xff\x0f\x12\0", "256 MiB"),
    "parquet": (lambda: build_repeated_cell_table(8, 1000, pq.write_table, compression="zstd"), "5,000 times"),
    "arrow": (build_zero_filled_arrow_stream, "5,000 times"),
    "nesting": (lambda: b'{"a":' * 1_000_000, "nested too deeply"),
    "long line": (lambda: b"", "256 MiB"),
}
READ_FILES_SCRIPT = """
import gc, json, pathlib, sys
from curation import CurationError
from curation import read_runs
errors = {}
for name in sys.argv[1:]:
    try:
        list(read_runs(name, since="all"))
    except CurationError as error:
        errors[name] = str(error)
    gc.collect()
print(json.dumps([errors, int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
def test_oversized_files_are_rejected_in_bounded_memory(tmp_path, monkeypatch):
    for name, (build_content, _) in OVERSIZED_INPUTS.items():
        (tmp_path / name).write_bytes(build_content())
    with (tmp_path / "long line").open("wb") as sparse_file:
        sparse_file.truncate(4096 * MIB)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    errors, peak_kib = json.loads(subprocess.check_output([sys.executable, "-c", READ_FILES_SCRIPT, *OVERSIZED_INPUTS]))
    for name, (_, message) in OVERSIZED_INPUTS.items():
        assert errors[name].startswith(name) and message in errors[name]
    assert peak_kib < 900 * 1024


def test_indented_json_containing_column_names_is_not_detected_as_csv(tmp_path):
    chat = {"messages": [{"role": "user", "content": "List model, prompt, attempts, cost, please"}]}
    (tmp_path / "chat.json").write_text(json.dumps(chat, indent=2))
    [run] = read_runs("chat.json", since="all")
    assert run.prompt == chat["messages"][0]["content"]

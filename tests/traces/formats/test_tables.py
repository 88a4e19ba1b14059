import csv
import gzip
import io
import json
import sys
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace

from curation import CurationError, read_runs
from curation.traces.cells import parse_datetime
from tests.support.traffic import build_trace, format_otlp_line

COLUMN_NAMES = "timestamp", "prompt", "retries", "error", "tool", "output", "cost", "latency_ms", "score"
ROWS = [
    (datetime(2026, 2, 1, 9, 30), 'Book "LIS", then; rest\nplease', 2, "Sold out", "book", "Booked", 0.25, 1250, 0.5),
    (datetime(2026, 2, 13, 15, 0), "Où est mon vol ?", 0, None, None, "Ici", 1.125, 800, 1.0),
    (datetime(2026, 2, 13, 15, 0), "Où est mon vol ?", 0, None, None, "Ici", 1.125, 800, 1.0),
    (datetime(2026, 2, 14, 8, 5), "取消", None, "Timeout", None, None, None, None, None),
]
ROW_DICTS = [{name: cell for name, cell in zip(COLUMN_NAMES, row, strict=True) if cell is not None} for row in ROWS]
TABLE = pa.table(list(zip(*ROWS, strict=True)), names=COLUMN_NAMES)


def read_sorted_runs(source="t.csv"):
    runs = (replace(run, source="") for run in read_runs(source, since="all"))
    return sorted(runs, key=lambda run: (str(run.started_at), run.prompt, run.run_id))


def encode_csv(names=COLUMN_NAMES, date_format="%Y-%m-%dT%H:%M:%SZ", decimal_separator=".", **dialect):
    def format_cell(cell):
        if isinstance(cell, datetime):
            return cell.strftime(date_format)
        return str(cell).replace(".", decimal_separator) if isinstance(cell, float) else cell

    text = io.StringIO()
    csv.writer(text, **dialect).writerows([names, *(map(format_cell, row) for row in ROWS)])
    return text.getvalue()


def encode_arrow(create_writer, table=TABLE, **options):
    sink = io.BytesIO()
    with create_writer(sink, table.schema, **options) as open_writer:
        open_writer.write_table(table)
    return sink.getvalue()


@pytest.fixture
def write_file(tmp_path):
    def write_content(content, name="t.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return write_content


def test_each_row_yields_a_run_and_empty_count_is_unknown(write_file):
    retried_run, successful_run, duplicate_run, failed_run = read_sorted_runs(write_file(encode_csv()))
    assert (retried_run.prompt, retried_run.attempts, retried_run.outcome) == (ROWS[0][1], 3, "success")
    assert [(retry.tool, retry.message) for retry in retried_run.retries] == [("book", "Sold out")] * 2
    assert (retried_run.cost_usd, retried_run.duration_s, retried_run.scores) == (0.25, 1.25, {"score": 0.5})
    assert retried_run.started_at == datetime(2026, 2, 1, 9, 30, tzinfo=UTC)
    assert (successful_run.attempts, successful_run.outcome, successful_run.output) == (1, "success", "Ici")
    assert successful_run.trace_id != duplicate_run.trace_id
    assert (failed_run.attempts, failed_run.outcome, failed_run.error_message) == (None, "error", "Timeout")


ENCODED_TABLES = {
    "semicolons, decimal commas": encode_csv(delimiter=";", decimal_separator=",", date_format="%d.%m.%Y %H:%M"),
    "tabs, day first": encode_csv(delimiter="\t", date_format="%d/%m/%Y %H:%M"),
    "month first": encode_csv(date_format="%m/%d/%y %I:%M %p", quoting=csv.QUOTE_ALL),
    "sep=": "\ufeffsep=|\r\n" + encode_csv(delimiter="|"),
    "title, empty rows": "Runs, February\n\n,,,\n"
    + encode_csv(lineterminator="\x1e").replace("\x1e", "\r\n,,,\r\n\r\n"),
    "names": encode_csv([f" {name.replace('_', ' ').title()} " for name in COLUMN_NAMES]),
    "gzip": gzip.compress(encode_csv().encode()),
    "json lines": "\n".join(json.dumps(row, default=str) for row in reversed(ROW_DICTS)),
    "nan": "\n".join(json.dumps(dict.fromkeys(COLUMN_NAMES, float("nan")) | row, default=str) for row in ROW_DICTS),
    "totals": encode_csv() + ",Total,2,,,,2.5,2850,\n",
    "json array": json.dumps(ROW_DICTS, default=str, indent=2),
    "parquet": encode_arrow(pq.ParquetWriter),
    "arrow stream": encode_arrow(pa.ipc.new_stream),
    "arrow file": encode_arrow(pa.ipc.new_file, options=pa.ipc.IpcWriteOptions(compression="lz4")),
}


@pytest.mark.parametrize("encoding", ENCODED_TABLES)
def test_table_yields_identical_runs_and_ids_in_every_encoding(write_file, encoding):
    assert read_sorted_runs(write_file(ENCODED_TABLES[encoding], "saved")) == read_sorted_runs(write_file(encode_csv()))


@pytest.mark.parametrize(
    "value",
    [
        "2026-01-13T16:30:00+01:00",
        "2026-01-13 15:30:00 UTC",
        "13 Jan 2026 15:30",
        "Jan 13, 2026 7:30 AM PST",
        "Tue Jan 13 2026 16:30:00 GMT+0100 (Central European Time)",
        "46035,64583333333",
        *(1768318200 * 1000**power for power in range(4)),
    ],
)
def test_timestamp_formats_parse_to_same_datetime(value):
    assert parse_datetime(value) == datetime(2026, 1, 13, 15, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("date,prompt,attempts\n2026-01-05,a,1\n01/02/2026,b,2\n", r"t.csv:3: the date 01/02/2026 .* YYYY-MM-DD"),
        ("cost;prompt;attempts\n1,234;a;1\n", r"t.csv:2: the comma in 1,234 .* decimal point"),
        ("Frage,retries\nsecret,1\n", r"no prompt column among: frage, retries. Under \[columns\].* prompt = "),
        ('{"prompt": "secret", "loops": 2}\n', r"no attempts column among: prompt, loops"),
        ("prompt,attempts\nsecret,many\n", r"t.csv:2: the attempts cell is not a number"),
        ("prompt,attempts\nété,1\n".encode("cp1252"), "Save it as UTF-8"),
        ("prompt,attempts\nété,1\n".encode("utf-16"), "Save it as UTF-8"),
        (ENCODED_TABLES["parquet"][:-20], "Parquet or Arrow data is truncated"),
    ],
)
def test_ambiguous_or_invalid_table_is_rejected_with_cause(write_file, content, message):
    with pytest.raises(CurationError, match=message) as error_info:
        read_sorted_runs(write_file(content))
    assert "secret" not in str(error_info.value)


def test_columns_setting_maps_custom_column_names(write_file):
    write_file("Frage;Attempts;Wer;Query\nHallo;1;u7;SELECT 1\n")
    write_file('[columns]\nprompt = "Frage"\nretries = "attempts"\nagent = "Wer"\n', "curation.toml")
    assert [(run.prompt, run.attempts, run.agent) for run in read_sorted_runs()] == [("Hallo", 2, "u7")]
    write_file('[columns]\npromt = "Frage"\n', "curation.toml")
    with pytest.raises(CurationError, match="no field 'promt'"):
        read_sorted_runs()


def test_unclosed_quote_skips_one_row(write_file, caplog):
    assert [run.prompt for run in read_sorted_runs(write_file('prompt,attempts\na,1\n"b,2\nc,3\nd,1\n'))] == [
        "a",
        "c",
        "d",
    ]
    assert "t.csv:3: a quotation mark" in caplog.text


def test_multi_megabyte_cell_is_parsed(write_file):
    large_output = {"lines": ["A seat, by the window. " * 1000] * 100}
    text = io.StringIO()
    csv.writer(text).writerows([("prompt", "attempts", "output"), ("Hi", 1, json.dumps(large_output))])
    assert read_sorted_runs(write_file(text.getvalue()))[0].output == large_output


def test_identical_rows_are_preserved_and_overlapping_exports_are_deduplicated(write_file, monkeypatch):
    monkeypatch.setattr("curation.store.workers.JOB_BYTES", 2000)
    row = '{"time": "2026-02-01T09:30:00", "prompt": "Hi", "attempts": 2}\n'
    assert len(read_sorted_runs([write_file(row * 100, "a.jsonl"), write_file(row * 60, "b.jsonl")])) == 100


def test_custom_source_yields_spans_or_rows_and_reports_errors(write_file, monkeypatch):
    monkeypatch.setattr("sys.path", sys.path.copy())
    write_file(format_otlp_line(build_trace("tool_model_retry", "Book it.", 1)), "line")
    write_file(
        "def spans(url, window):\n    yield open('line').read()\n"
        "def rows(url, window):\n    return [{'prompt': url, 'retries': 1}] * 2\n"
        "def down(url, window):\n    yield {}\n    raise ConnectionError('no route')\n",
        "warehouse.py",
    )
    write_file(
        '[schemes]\nspans = "warehouse:spans"\nRows = "warehouse:rows"\ndown = "warehouse:down"\n', "curation.toml"
    )
    assert [(run.prompt, run.attempts) for run in read_sorted_runs("spans://")] == [("Book it.", 2)]
    assert [(run.prompt, run.attempts) for run in read_sorted_runs("rows://all")] == [("rows://all", 2)] * 2
    with pytest.raises(CurationError, match=r"warehouse:down failed at warehouse\.py:7: ConnectionError: no route"):
        read_sorted_runs("down://")

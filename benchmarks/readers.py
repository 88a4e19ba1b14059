"""Each file format, read into redacted runs, beside the standard library merely parsing the same file."""

import csv
import gc
import gzip
import json
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from compression import zstd
from contextlib import chdir
from pathlib import Path
from typing import Any

from benchmarks.measure import FAKES_COMMAND, ROOT, Options
from benchmarks.traffic import RECORDED_DIRECTORY, RECORDING, write_days

RUN_COUNT = 3000


def generate_report(options: Options, directory: Path) -> Iterator[str]:
    import curation

    [otlp] = write_days(directory / "traffic", 1, RUN_COUNT, options.prompts)
    content = otlp.read_bytes()
    subprocess.run([*FAKES_COMMAND, "convert-traces", otlp, directory], cwd=ROOT, check=True)
    history = gzip.decompress((RECORDED_DIRECTORY / f"histories/{RECORDING}.gz").read_bytes()).splitlines()[1].decode()
    run_id = json.loads(history)[0]["run_id"]
    chats = [
        [{"role": "user", "content": f"Request {n}"}, {"role": "assistant", "content": "Done"}]
        for n in range(RUN_COUNT)
    ]
    files: dict[str, tuple[bytes | Path, Callable[[Path], Any] | None]] = {
        "OTLP JSON Lines": (content, _parse_lines),
        "OTLP, gzip": (
            gzip.compress(content, 1),
            lambda path: _parse_json_lines(gzip.decompress(path.read_bytes()).splitlines()),
        ),
        "OTLP, zstd": (zstd.compress(content), None),
        "OTLP protobuf": (directory / "otlp.pb", None),
        "Logfire JSON Lines": (directory / "logfire.jsonl", _parse_lines),
        "Logfire CSV": (directory / "logfire.csv", _parse_csv),
        "Logfire Parquet": (directory / "logfire.parquet", None),
        "Langfuse observations": (directory / "langfuse.jsonl", _parse_lines),
        "Phoenix spans": (directory / "phoenix.jsonl", _parse_lines),
        "Message histories": (
            "\n".join(history.replace(run_id, f"{n:032x}") for n in range(RUN_COUNT)).encode(),
            _parse_lines,
        ),
        "Chat logs": (_encode_json_lines({"messages": chat} for chat in chats), _parse_lines),
        "Your own table": (
            ("prompt,attempts\n" + "".join(f"Request {n},1\n" for n in range(RUN_COUNT))).encode(),
            _parse_csv,
        ),
    }
    gc.freeze()  # or one reader pays for a collection of all the inputs
    yield f"\n## Reading and redacting {RUN_COUNT:,} runs\n"
    yield "| | MB | Runs a second | Times as long as parsing |\n|---|--:|--:|--:|"
    with chdir(directory):
        next(
            curation.read_runs(RECORDED_DIRECTORY / f"{RECORDING}.gz", since="all")
        )  # so that no format pays for the imports
        for name, (source, parse_file) in files.items():
            path = directory / "input"
            path.write_bytes(source) if isinstance(source, bytes) else source.copy(path)
            start_time = time.perf_counter()
            assert sum(1 for _ in curation.read_runs(path, since="all")) == RUN_COUNT, name
            elapsed_s = time.perf_counter() - start_time
            if parse_file:
                parse_file(path)
            ratio = f"{elapsed_s / (time.perf_counter() - start_time - elapsed_s):.1f}" if parse_file else ""
            yield f"| {name} | {path.stat().st_size / 1e6:,.1f} | {RUN_COUNT / elapsed_s:,.0f} | {ratio} |"


def _encode_json_lines(records: Iterable[Any]) -> bytes:
    return "".join(json.dumps(record, default=str) + "\n" for record in records).encode()


def _parse_json_lines(lines: Iterable[bytes]) -> None:
    for line in lines:
        json.loads(line)


def _parse_lines(path: Path) -> None:
    with path.open("rb") as file:
        _parse_json_lines(file)


def _parse_csv(path: Path) -> None:
    with path.open(encoding="utf-8", newline="") as file:
        for _ in csv.DictReader(file):
            pass

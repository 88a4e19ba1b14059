"""Time mining real multi-turn conversations, once and repeated ten times with new IDs. It needs --conversations."""

import gzip
import json
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Options, format_heading, format_row, measure_command
from benchmarks.mining import DOWNLOAD_SCRIPT, INTERFACE_COMMANDS, INTERFACE_NAMES, prepare_environment

COPY_COUNTS = 1, 10


def generate_report(options: Options, directory: Path) -> Iterator[str]:
    if not options.conversations:
        yield "\nThe conversations topic needs --conversations, so it was skipped."
        return
    measure_command(["-c", DOWNLOAD_SCRIPT], directory)
    for copy_count in COPY_COUNTS:
        path = directory / f"{copy_count}.jsonl"
        conversation_count = _write_copies(options.conversations, path, copy_count)
        yield format_heading(f"Mining {conversation_count:,} conversations ({path.stat().st_size / 1e6:,.0f} MB)")
        for interface in filter(INTERFACE_COMMANDS.__contains__, options.through):
            with prepare_environment(interface, directory) as environment:
                command = [*INTERFACE_COMMANDS[interface], path]
                measurement = measure_command(command, directory / f"{interface}-{copy_count}", environment)
            yield format_row(INTERFACE_NAMES[interface], measurement, None)
        command = ["-m", "curation", "triage", "--since", "all", path]
        yield format_row("`curation triage`", measure_command(command, directory / f"triage-{copy_count}"), None)


def _write_copies(source_path: Path, output_path: Path, copy_count: int) -> int:
    """Write `copy_count` copies of each conversation in `source_path`, and return the number written."""
    count = 0
    with output_path.open("w") as output_file:
        for _ in range(copy_count):
            with gzip.open(source_path) as lines:
                for line in lines:
                    count += 1
                    record = {"trace_id": f"{count:032x}", "messages": json.loads(line)["messages"]}
                    output_file.write(json.dumps(record) + "\n")
    return count

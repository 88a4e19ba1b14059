"""Time and memory of a whole command, its child processes included."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

SAMPLE_INTERVAL_S = 0.25
ROOT = Path(__file__).parents[1]
FAKES_COMMAND = [sys.executable, "-m", "tests.support.commands"]
"""Runs the test suite's fakes in a process of their own. Its working directory must be `ROOT`."""


@dataclass(frozen=True)
class Options:
    runs: list[int]
    prompts: Path | None
    through: list[str]
    repeat: int
    baseline: bool
    conversations: Path | None = None


class Measurement(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float


def measure_command(
    arguments: Sequence[str | Path], directory: Path, environment: Mapping[str, str] | None = None
) -> Measurement:
    """Run Python with `arguments` in `directory`, adding `environment`. Exit if the command fails."""
    directory.mkdir(parents=True, exist_ok=True)
    # The user's own settings would change what is measured, or where it is published.
    variables = {name: value for name, value in os.environ.items() if not name.upper().startswith("CURATION_")}
    variables.update(environment or {})
    exit_event, peaks = threading.Event(), [0.0]

    def sample_memory(group: int) -> None:
        while not exit_event.wait(SAMPLE_INTERVAL_S):
            peaks.append(_get_resident_mb(group))

    with tempfile.TemporaryFile("w+") as log:
        start_time = time.perf_counter()
        command = [sys.executable, *arguments]
        process = subprocess.Popen(command, cwd=directory, env=variables, stdout=log, stderr=log, process_group=0)
        threading.Thread(target=sample_memory, args=(process.pid,), daemon=True).start()
        try:
            _, status, usage = os.wait4(process.pid, 0)
        except KeyboardInterrupt:
            os.killpg(process.pid, signal.SIGINT)
            raise
        finally:
            exit_event.set()
        wall_s = time.perf_counter() - start_time
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            sys.exit(f"{' '.join(map(str, command))} failed:\n{log.read()}")
    # Sampling can miss a short peak, so the kernel's figure for the largest single process counts too.
    largest_mb = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Measurement(wall_s, usage.ru_utime + usage.ru_stime, max(*peaks, largest_mb))


def _get_resident_mb(group: int) -> float:
    listing = subprocess.run(["ps", "-A", "-o", "pgid=,rss="], capture_output=True, check=True).stdout
    return sum(int(rss) for pgid, rss in map(bytes.split, listing.splitlines()) if int(pgid) == group) / 2**10


def format_heading(title: str) -> str:
    return f"\n## {title}\n\n| | Wall s | CPU s | Peak MB | Times faster |\n|---|--:|--:|--:|--:|"


def format_row(label: str, measurement: Measurement, baseline: Measurement | None) -> str:
    ratio = f"{baseline.wall_s / measurement.wall_s:.1f}" if baseline else ""
    return f"| {label} | {measurement.wall_s:.1f} | {measurement.cpu_s:.1f} | {measurement.peak_mb:,.0f} | {ratio} |"

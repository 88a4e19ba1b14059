"""Time mining 30 days in an empty working directory, and again with the window advanced by one day."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from benchmarks.measure import Options, format_heading, format_row, measure_command
from benchmarks.traffic import write_days

WINDOW_DAYS = 30
BASELINE = Path(__file__).with_name("plain_mining.py")
INTERFACE_COMMANDS = {
    "cli": ["-m", "curation", "mine", "--since", "all"],
    "api": ["-c", "import sys, curation; curation.mine(sys.argv[1], since='all')"],
    "flow": ["-c", "import sys; from curation.flows.mine import mine; mine([sys.argv[1]], since='all')"],
}
STORE_SCRIPTS = {
    "api": "import sys, curation as c; c.ingest(sys.argv[1], since='all'); c.mine(since='all')",
    "flow": "import sys; from curation.flows.ingest import ingest; from curation.flows.mine import mine; "
    "ingest([sys.argv[1]], since='all'); mine(since='all')",
}
INTERFACE_NAMES = {"cli": "CLI", "api": "API", "flow": "Flow"}
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}
NO_ENTITY_MODEL = {"CURATION_PRIVACY__NAME_MODEL": "off"}  # the plain script does not redact
DOWNLOAD_SCRIPT = (
    "import pathlib, curation.inference.embeddings as e; e.Embedder(e.DEFAULT_MODEL, pathlib.Path()).load()"
)


def generate_report(options: Options, directory: Path) -> Iterator[str]:
    measure_command(["-c", DOWNLOAD_SCRIPT], directory)
    for runs in options.runs:
        with tempfile.TemporaryDirectory(dir=directory) as size_directory:
            yield from _measure_size(runs, options, Path(size_directory))


def _measure_size(run_count: int, options: Options, directory: Path) -> Iterator[str]:
    days = write_days(directory / "traffic", WINDOW_DAYS + 1, run_count / WINDOW_DAYS, options.prompts)
    today, tomorrow = _link_files(days[:-1], directory / "today"), _link_files(days[1:], directory / "tomorrow")
    yield format_heading(f"Mining {run_count:,} runs ({sum(day.stat().st_size for day in days[:-1]) / 1e6:,.0f} MB)")
    baseline = None
    if options.baseline:
        # It keeps nothing between runs, so one day later costs it the same.
        baseline = min(
            measure_command([BASELINE, today], directory, {"HF_HUB_OFFLINE": "1"}) for _ in range(options.repeat)
        )
        yield format_row("Plain script", baseline, baseline)
    for interface in filter(INTERFACE_COMMANDS.__contains__, options.through):
        cold_measurements, next_day_measurements = [], []
        with prepare_environment(interface, directory) as environment:
            for index in range(options.repeat):
                command, project_directory = INTERFACE_COMMANDS[interface], directory / f"{interface}-{index}"
                cold_measurements.append(measure_command([*command, today], project_directory, environment))
                next_day_measurements.append(measure_command([*command, tomorrow], project_directory, environment))
        yield format_row(f"{INTERFACE_NAMES[interface]}, cold", min(cold_measurements), baseline)
        yield format_row(f"{INTERFACE_NAMES[interface]}, one day later", min(next_day_measurements), baseline)
    if "store" in options.through:
        for interface in ["api", "flow"] if "flow" in options.through else ["api"]:
            source_directory = _link_files(days[:-1], directory / f"{interface}-arriving")
            command, label = ["-c", STORE_SCRIPTS[interface], source_directory], INTERFACE_NAMES[interface]
            with prepare_environment(interface, directory) as environment:
                environment["CURATION_STORE__RETENTION_DAYS"] = "0"
                cold_measurement = measure_command(command, directory / f"{interface}-store", environment)
                (source_directory / days[-1].name).hardlink_to(days[-1])
                next_day_measurement = measure_command(command, directory / f"{interface}-store", environment)
            yield format_row(f"{label} with the store, cold", cold_measurement, baseline)
            yield format_row(f"{label} with the store, one day later", next_day_measurement, baseline)


@contextmanager
def prepare_environment(interface: str, directory: Path) -> Iterator[dict[str, str]]:
    """Provide the variables for mining through `interface`. A flow also gets a server with its data in `directory`."""
    with prefect_server(directory) if interface == "flow" else nullcontext({}) as server_environment:
        yield NO_ENTITY_MODEL | server_environment


def _link_files(files: list[Path], directory: Path) -> Path:
    directory.mkdir()
    for file in files:
        (directory / file.name).hardlink_to(file)
    return directory


@contextmanager
def prefect_server(directory: Path) -> Iterator[dict[str, str]]:
    """Run a temporary server on loopback. Its startup is not timed, because a deployment's is already running."""
    os.environ.update(NO_TELEMETRY, PREFECT_HOME=str(directory / "prefect"), PREFECT_LOGGING_LEVEL="WARNING")
    from prefect.settings import get_current_settings
    from prefect.testing.utilities import prefect_test_harness

    with prefect_test_harness(server_startup_timeout=120):
        yield {"PREFECT_API_URL": str(get_current_settings().api.url)}

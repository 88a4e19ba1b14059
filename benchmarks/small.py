"""Time startup, loading a set and rendering its report."""

import timeit
from collections.abc import Callable, Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

from benchmarks.measure import Options, measure_command
from benchmarks.traffic import write_days


def generate_report(options: Options, directory: Path) -> Iterator[str]:
    from pydantic_evals import Dataset

    import curation
    from curation.report.golden_set.html import render_set_report

    write_days(directory / "traffic", 30, 20, failure_rate=1)
    (directory / "curation.toml").write_text("[privacy]\nname_model = 'off'\n")
    with chdir(directory):
        golden_set = curation.mine("traffic", since="all", out=directory / "sets")[0].golden
    (directory / "test_nothing.py").write_text("def test_nothing(): pass\n")

    def time_process(*arguments: str) -> float:
        return min(measure_command(arguments, directory).wall_s for _ in range(3))

    def time_call(function: Callable[[], Any]) -> float:
        return min(timeit.repeat(function, number=1, repeat=5))

    rows = {
        "Loading 300 cases and checking their hashes, beside `Dataset.from_file`": (
            time_call(lambda: curation.load_set(golden_set.directory).dataset),
            time_call(lambda: Dataset[Any, Any, Any].from_file(golden_set.directory / "cases.yaml")),
        ),
        "Drawing report.html, beside `Dataset.to_file`": (
            time_call(lambda: render_set_report(golden_set, golden_set)),
            time_call(lambda: golden_set.dataset.to_file(directory / "stock.yaml")),
        ),
        "`curation --help`, beside `import pydantic_evals`": (
            time_process("-m", "curation", "--help"),
            time_process("-c", "import pydantic_evals"),
        ),
        "Starting pytest, beside the same without our plugin": (
            time_process("-m", "pytest", "-q", "test_nothing.py"),
            time_process("-m", "pytest", "-q", "-p", "no:curation", "test_nothing.py"),
        ),
    }
    yield "\n## Startup and loading\n\n| | Seconds | Baseline | Times faster |\n|---|--:|--:|--:|"
    for name, (product_s, baseline_s) in rows.items():
        yield f"| {name} | {product_s:.2f} | {baseline_s:.2f} | {baseline_s / product_s:.1f} |"

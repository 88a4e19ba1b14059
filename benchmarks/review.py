"""Measure the review page's input latency in Chromium, on the demo's cases repeated to 3,000."""

import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from threading import Thread
from typing import Any, NamedTuple

from benchmarks.measure import ROOT, Options

CASE_COUNT = 3_000
SAMPLE_COUNT = 20
# Each input's latency runs from the event's creation to the first task after the next frame.
LATENCY_OBSERVER = """
for (const type of ["keydown", "click"]) {
  addEventListener(type, ({ timeStamp }) => {
    window.latency = new Promise((resolve) =>
      requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - timeStamp))));
  }, true);
}
"""


class Sample(NamedTuple):
    wall_ms: float
    cpu_ms: float | None
    """CPU time of the page's main thread, which depends little on the machine's load."""


def format_row(label: str, samples: list[Sample]) -> str:
    wall_times = [sample.wall_ms for sample in samples]
    cpu_times = [sample.cpu_ms for sample in samples if sample.cpu_ms is not None]
    cpu_text = f"{statistics.median(cpu_times):,.0f}" if cpu_times else ""
    return f"| {label} | {statistics.median(wall_times):,.0f} | {max(wall_times):,.0f} | {cpu_text} |"


def build_large_set(directory: Path) -> Any:
    """Return the demo's set with its cases repeated to `CASE_COUNT`, and its labels in `directory`."""
    from curation import load_set

    golden_set = load_set("booking", out=str(ROOT / "golden_sets"))
    records, recordings = [], {}
    for index in range(CASE_COUNT):
        case = golden_set.records[index % len(golden_set.records)]
        name = f"{case.name}-{index}"
        inputs = case.inputs.model_copy(update={"prompt": f"{case.inputs.prompt} ({index})"})
        records.append(case.model_copy(update={"name": name, "inputs": inputs}))
        recordings[name] = golden_set.recordings[case.name].model_copy(update={"case": name})
    return replace(golden_set, records=records, recordings=recordings, location=str(directory / "booking"))


def measure_page(page: Any, url: str) -> Iterator[str]:
    """Yield a table row for each interaction with the review page at `url`, in the Playwright `page`."""

    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def get_cpu_ms() -> float:
        metrics = devtools.send("Performance.getMetrics")["metrics"]
        return next(float(metric["value"]) for metric in metrics if metric["name"] == "ThreadTime") * 1000

    def measure_input(send_input: Callable[[], None]) -> Sample:
        start_cpu_ms = get_cpu_ms()
        send_input()
        return Sample(page.evaluate("latency"), get_cpu_ms() - start_cpu_ms)

    def press_key(key: str) -> Sample:
        return measure_input(lambda: page.keyboard.press(key))

    def click_control(selector: str) -> Sample:
        box = page.locator(selector).bounding_box()
        return measure_input(lambda: page.mouse.click(box["x"] + 10, box["y"] + 10))

    def measure_wait(selector: str) -> Sample:
        start_time = time.perf_counter()
        page.locator(selector).wait_for()
        return Sample((time.perf_counter() - start_time) * 1000, None)

    saved_selector = "#saving.good"
    page.add_init_script(LATENCY_OBSERVER)
    page.goto(url, wait_until="commit")
    load_sample = measure_wait("#run h3")
    for label, key in [("Next case", "j"), ("Approve", "a"), ("Undo", "u")]:
        yield format_row(label, [press_key(key) for _ in range(SAMPLE_COUNT)])
    yield format_row("Click on Reject", [click_control("#rejected") for _ in range(SAMPLE_COUNT)])
    page.select_option("[name=stratum]", "control")  # A crashed run cannot be marked right.
    page.click("#title")
    yield format_row("Run was right", [press_key("y") for _ in range(SAMPLE_COUNT)])
    page.click("#clear-filters")
    press_key("/")
    yield format_row("Search, per key", [press_key(key) for key in [*"book flight", *["Backspace"] * 11]])
    press_key("Enter")
    page.select_option("[name=group]", index=1)  # the largest group
    group_size = page.inner_text("#matches").split()[0]
    samples: dict[str, list[Sample]] = {"preview": [], "action": [], "save": []}
    for key in "aoaoa":
        measure_wait(saved_selector)
        samples["preview"].append(press_key("g"))
        samples["action"].append(press_key(key))
        samples["save"].append(measure_wait(saved_selector))
        samples["action"].append(press_key("u"))
    yield format_row(f"Preview a group of {group_size}", samples["preview"])
    yield format_row("Label the group, or undo it", samples["action"])
    yield format_row("Save the group, in the background", samples["save"])
    yield format_row("First page load", [load_sample])


def generate_report(options: Options, directory: Path) -> Iterator[str]:
    from playwright.sync_api import sync_playwright

    from curation.review.server import open_review_server
    from curation.review.session import ReviewSession
    from curation.settings import load_settings

    if not (executable := shutil.which("chromium") or shutil.which("google-chrome")):
        yield "\nThe review page is skipped: Chromium is not on PATH."
        return
    yield f"\n## Review page\n\n| {CASE_COUNT:,} cases | Median ms | Max ms | Median CPU ms |\n|---|--:|--:|--:|"
    with chdir(directory), sync_playwright() as driver:
        session = ReviewSession(build_large_set(directory), load_settings(), "benchmark")
        with open_review_server(session, 0) as server:
            Thread(target=server.serve_forever, daemon=True).start()
            arguments = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
            page = driver.chromium.launch(executable_path=executable, args=arguments).new_page()
            page.set_default_timeout(120_000)
            yield from measure_page(page, server.url)
            server.shutdown()

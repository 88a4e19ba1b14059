"""Time mining on pathological traffic, relative to ordinary traffic. `--runs 100000` gives the full sizes."""

import json
import random
import tempfile
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from itertools import chain, islice
from pathlib import Path
from typing import Any

from benchmarks.measure import Options, measure_command
from benchmarks.mining import DOWNLOAD_SCRIPT, INTERFACE_COMMANDS, NO_ENTITY_MODEL, WINDOW_DAYS
from benchmarks.requests import generate_requests, read_requests
from benchmarks.traffic import (
    CLEAN_SCENARIOS,
    FAILING_SCENARIOS,
    FAILURE_RATE,
    FIRST_DAY,
    TRACES_PER_LINE,
    load_templates,
    write_days,
)

RETRY_SCENARIO, TOOL = "tool_model_retry", "book_flight"
RUNS_PER_SIGNATURE, RUNS_PER_STEP = 2, 50


def generate_report(options: Options, directory: Path) -> Iterator[str]:
    measure_command(["-c", DOWNLOAD_SCRIPT], directory)
    shapes = TrafficWriter(options.prompts)
    for runs in options.runs:
        signatures, steps = runs // RUNS_PER_SIGNATURE, runs // RUNS_PER_STEP
        rows: list[tuple[str, Callable[[Path, int], None], int]] = [
            ("{:,} ordinary runs", shapes.write_baseline_runs, runs),
            ("{:,} distinct failing prompts under one signature", shapes.write_distinct_prompts, runs),
            ("{:,} signatures", shapes.write_distinct_signatures, signatures),
            ("One run of {:,} steps", shapes.write_long_run, steps),
            ("{:,} small files", shapes.write_small_files, runs),
        ]
        yield "\n## Pathological inputs\n\n| | Wall s | CPU s | Peak MB | Times as long |\n|---|--:|--:|--:|--:|"
        baseline_measurement = None
        for label, write, size in rows:
            with tempfile.TemporaryDirectory(dir=directory) as input_directory:
                write(traces := Path(input_directory, "traces"), size)
                fastest_measurement = min(
                    measure_command(
                        [*INTERFACE_COMMANDS["cli"], traces], Path(input_directory, str(n)), NO_ENTITY_MODEL
                    )
                    for n in range(options.repeat)
                )
            baseline_measurement = baseline_measurement or fastest_measurement
            measurement_cells = (
                f"{fastest_measurement.wall_s:.1f} | {fastest_measurement.cpu_s:.1f} | "
                f"{fastest_measurement.peak_mb:,.0f}"
            )
            yield (
                f"| {label.format(size)} | {measurement_cells} | "
                f"{fastest_measurement.wall_s / baseline_measurement.wall_s:.1f} |"
            )


class TrafficWriter:
    """Each method fills a new directory with OTLP/JSON, from the same recorded traces as the ordinary traffic."""

    def __init__(self, prompts: Path | None = None) -> None:
        self.prompts, self.rng = prompts, random.Random(0)
        self.resource, self.templates = load_templates()
        self.requests = list(chain(*(read_requests(prompts) if prompts else generate_requests(self.rng)).values()))

    def write_baseline_runs(self, directory: Path, run_count: int) -> None:
        write_days(directory, WINDOW_DAYS, run_count / WINDOW_DAYS, self.prompts)

    def write_distinct_prompts(self, directory: Path, run_count: int) -> None:
        self._write(
            directory / "all.jsonl", (self._render_trace(RETRY_SCENARIO, n, f" Ticket {n}") for n in range(run_count))
        )

    def write_distinct_signatures(self, directory: Path, count: int) -> None:
        self._write(
            directory / "all.jsonl",
            (self._render_trace(RETRY_SCENARIO, n).replace(TOOL, f"tool_{n}") for n in range(count)),
        )

    def write_small_files(self, directory: Path, count: int) -> None:
        for number in range(count):
            scenario = self.rng.choice(FAILING_SCENARIOS if self.rng.random() < FAILURE_RATE else CLEAN_SCENARIOS)
            self._write(directory / f"{number}.json", [self._render_trace(scenario, number)])

    def write_long_run(self, directory: Path, steps: int) -> None:
        """A tool that asks for a retry again and again. Each model request repeats the conversation so far."""
        spans = [span for scope in json.loads(f"[{self._render_trace(RETRY_SCENARIO, 0)}]") for span in scope["spans"]]
        first_chat_span, second_chat_span, last_chat_span = (span for span in spans if span["name"].startswith("chat"))
        tool = next(span for span in spans if span["name"].startswith("execute_tool"))
        root = next(span for span in spans if span["name"].startswith("invoke_agent"))
        request, *retry = json.loads(_get_attribute(second_chat_span, "gen_ai.input.messages")["stringValue"])
        call_id = _get_attribute(tool, "gen_ai.tool.call.id")["stringValue"]
        answer = json.loads(_get_attribute(last_chat_span, "gen_ai.output.messages")["stringValue"])
        messages, start = [json.dumps(request)], int(root["startTimeUnixNano"])

        def serialize_span(span: dict[str, Any], tick: int) -> str:
            times = {"startTimeUnixNano": str(start + 2 * tick + 1), "endTimeUnixNano": str(start + 2 * tick + 2)}
            return json.dumps(span | times | {"spanId": f"{tick + 1:016x}"}).replace(call_id, f"step_{tick // 2}")

        def generate_spans() -> Iterator[str]:
            for step in range(steps):
                chat = first_chat_span if step < steps - 1 else last_chat_span
                _get_attribute(chat, "gen_ai.input.messages")["stringValue"] = f"[{','.join(messages)}]"
                yield serialize_span(chat, 2 * step)
                if chat is first_chat_span:
                    yield serialize_span(tool, 2 * step + 1)
                    messages.append(json.dumps(retry)[1:-1].replace(call_id, f"step_{step}"))
            all_messages = ",".join([*messages, *map(json.dumps, answer)])
            _get_attribute(root, "pydantic_ai.all_messages")["stringValue"] = f"[{all_messages}]"
            yield json.dumps(root)

        scope_spans = (f'{{"scope":{{"name":"pydantic-ai"}},"spans":[{span}]}}' for span in generate_spans())
        self._write(directory / "all.jsonl", scope_spans)

    def _render_trace(self, scenario: str, number: int, suffix: str = "") -> str:
        trace_id, prompt = f"{self.rng.getrandbits(128):032x}", self.rng.choice(self.requests) + suffix
        return self.templates[scenario].render_spans(trace_id, prompt, FIRST_DAY + timedelta(seconds=number))

    def _write(self, path: Path, scoped_spans: Iterable[str]) -> None:
        path.parent.mkdir(exist_ok=True)
        remaining_spans = iter(scoped_spans)
        with path.open("w", encoding="utf-8") as file:
            while scopes := ",".join(islice(remaining_spans, TRACES_PER_LINE)):
                file.write(f'{{"resourceSpans":[{{"resource":{self.resource},"scopeSpans":[{scopes}]}}]}}\n')


def _get_attribute(span: dict[str, Any], key: str) -> Any:
    return next(attribute["value"] for attribute in span["attributes"] if attribute["key"] == key)

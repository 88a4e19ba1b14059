"""Days of OTLP/JSON traffic: recorded Pydantic AI traces, replayed with new ids, times and requests."""

import gzip
import json
import random
import re
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.requests import generate_requests, read_requests

RECORDED_DIRECTORY = Path(__file__).parents[1] / "tests/data/recorded"
RECORDING = "2.85.0-v5.jsonl"
CLEAN_SCENARIOS = ("clean", "mcp_single_server", "mcp_same_name")
FAILING_SCENARIOS = ("output_validation_retry", "output_validator_retry", "tool_model_retry", "mcp_tool_error")
FAILURE_RATE = 0.1
TRACES_PER_LINE = 32  # about the 512 spans of an exporter's batch
FIRST_DAY = datetime(2026, 1, 1, tzinfo=UTC)
_NANOSECONDS = re.compile(r'(?<=UnixNano":")(\d+)')


class Template:
    """One recorded trace, as JSON text."""

    def __init__(self, trace_id: str, prompt: str, scoped_spans: list[dict[str, Any]]) -> None:
        text = json.dumps(scoped_spans, separators=(",", ":"))[1:-1]
        for run_id in set(re.findall(r'gen_ai\.agent\.call\.id","value":\{"stringValue":"([^"]+)', text)):
            text = text.replace(run_id, run_id[:-32] + trace_id)
        self.trace_id, self.prompt = trace_id, prompt
        self.segments = _NANOSECONDS.split(text)
        times = list(map(int, self.segments[1::2]))
        self.offsets = [time - min(times) for time in times]

    def render_spans(self, trace_id: str, prompt: str, start: datetime) -> str:
        segments, start_ns = self.segments.copy(), int(start.timestamp() * 1e9)
        segments[1::2] = [str(start_ns + offset) for offset in self.offsets]
        escaped_prompt = json.dumps(json.dumps(prompt)[1:-1])[1:-1]  # messages are JSON inside a JSON string
        return "".join(segments).replace(self.trace_id, trace_id).replace(self.prompt, escaped_prompt)


def load_templates() -> tuple[str, dict[str, Template]]:
    """Return the recording's resource as JSON, and its trace templates by scenario."""
    traces: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for line in gzip.decompress((RECORDED_DIRECTORY / f"{RECORDING}.gz").read_bytes()).splitlines():
        for batch in json.loads(line)["resourceSpans"]:
            for scope_spans in batch["scopeSpans"]:
                for span in scope_spans["spans"]:
                    traces[span["traceId"]][scope_spans["scope"]["name"]].append(span)
    templates = {}
    for id, expected in json.loads(gzip.decompress((RECORDED_DIRECTORY / "expected.json.gz").read_bytes()))[
        RECORDING
    ].items():
        scopes = [{"scope": {"name": name}, "spans": spans} for name, spans in traces[id].items()]
        if expected["scenario"] in CLEAN_SCENARIOS + FAILING_SCENARIOS:
            templates[expected["scenario"]] = Template(id, expected["user_prompt"], scopes)
    return json.dumps(batch["resource"]), templates


class SeededFailure(NamedTuple):
    label: str
    scenario: str
    prompt: str


def write_days(
    directory: Path,
    days: int,
    runs_per_day: float,
    prompts: Path | None = None,
    *,
    failure_rate: float = FAILURE_RATE,
    ground_truth: dict[str, SeededFailure] | None = None,
) -> list[Path]:
    """Write one file per day, and return the paths. Each label has one failure scenario, with Zipf weights.

    If `ground_truth` is given, it is filled with each failure's label, scenario and prompt, by trace id.
    """
    rng = random.Random(0)
    resource, templates = load_templates()
    requests = read_requests(prompts) if prompts else generate_requests(rng)
    labels = rng.sample(sorted(requests), len(requests))
    scenario_by_label = {label: rng.choice(FAILING_SCENARIOS) for label in labels}
    failure_weights = [1 / rank for rank in range(1, len(labels) + 1)]

    def render_trace(start: datetime) -> str:
        is_failure = rng.random() < failure_rate
        [label] = rng.choices(labels, failure_weights if is_failure else None)
        template = templates[scenario_by_label[label] if is_failure else rng.choice(CLEAN_SCENARIOS)]
        trace_id, prompt = f"{rng.getrandbits(128):032x}", rng.choice(requests[label])
        if is_failure and ground_truth is not None:
            ground_truth[trace_id] = SeededFailure(label, scenario_by_label[label], prompt)
        return template.render_spans(trace_id, prompt, start)

    directory.mkdir(parents=True)
    paths = []
    for day in range(days):
        midnight = FIRST_DAY + timedelta(days=day)
        count = round((day + 1) * runs_per_day) - round(day * runs_per_day)
        starts = [midnight + timedelta(days=number / count) for number in range(count)]
        paths.append(directory / f"{midnight:%Y-%m-%d}.jsonl")
        with paths[-1].open("w", encoding="utf-8") as file:
            for offset in range(0, count, TRACES_PER_LINE):
                scopes = ",".join(map(render_trace, starts[offset : offset + TRACES_PER_LINE]))
                file.write(f'{{"resourceSpans":[{{"resource":{resource},"scopeSpans":[{scopes}]}}]}}\n')
    return paths

"""Synthetic traffic built from the recorded spans, with new IDs, timestamps and prompts."""

import gzip
import json
import random
from collections import defaultdict
from datetime import UTC, datetime, time, timedelta
from functools import cache

from tests.support.paths import RECORDED_DIRECTORY

# The most recent noon UTC: inside the default window, and traffic maps to the same days whenever the tests run.
# It can be over a day old, so a window that ends at the real time must cover two days.
NOW = datetime.combine(datetime.now(UTC) - timedelta(hours=12), time(12), UTC)
TOPICS = {
    "seat": ["I want a window seat", "Change my seat to an aisle seat", "Can we get two seats side by side"],
    "bag": ["My suitcase was lost", "The airline misplaced my luggage", "Where is my missing baggage"],
    "meal": ["Order a vegetarian meal", "I need gluten free food on board", "Is a vegan dinner served"],
    "pet": ["Can my dog travel in the cabin", "I am bringing my cat along", "What is the fee for a pet carrier"],
    "refund": ["Give me my money back", "I would like a refund", "Reimburse the fare to my account"],
}
PROMPT_SUFFIXES = [
    f"{a} {b}" for a in ("to", "from", "via") for b in ("Oslo", "Lima", "Cairo", "Perth", "Delhi", "Quito")
]
FAILURE_SCENARIOS = ["output_validation_retry", "tool_model_retry", "mcp_tool_error"]


@cache
def load_expected_runs():
    return json.loads(gzip.decompress((RECORDED_DIRECTORY / "expected.json.gz").read_bytes()))


def read_recorded_spans(path):
    """Yield the scope and span of every span in the recording at `path`."""
    for line in gzip.decompress(path.read_bytes()).splitlines():
        for batch in json.loads(line)["resourceSpans"]:
            yield from (
                (scope_spans["scope"], span) for scope_spans in batch["scopeSpans"] for span in scope_spans["spans"]
            )


@cache
def _load_scenarios():
    traces = defaultdict(list)
    for scope, span in read_recorded_spans(RECORDED_DIRECTORY / "2.85.0-v5.jsonl.gz"):
        if scope["name"] == "pydantic-ai":
            traces[span["traceId"]].append(span)
    return {
        t["scenario"]: (id, t["user_prompt"], traces[id]) for id, t in load_expected_runs()["2.85.0-v5.jsonl"].items()
    }


def build_trace(scenario, prompt, trace_number, started_at=NOW - timedelta(hours=1)):
    old_id, old_prompt, spans = _load_scenarios()[scenario]
    text = json.dumps(spans).replace(old_id, f"{trace_number:032x}")
    spans = json.loads(text.replace(old_prompt, json.dumps(json.dumps(prompt)[1:-1])[1:-1]))
    offset_ns = int(started_at.timestamp() * 1e9) - int(spans[-1]["startTimeUnixNano"])
    for span in spans:
        for key in ("startTimeUnixNano", "endTimeUnixNano"):
            span[key] = str(int(span[key]) + offset_ns)
        for attribute in span["attributes"]:
            if attribute["key"] == "gen_ai.agent.call.id":
                attribute["value"]["stringValue"] += f"-{trace_number}"
    return spans


def format_otlp_line(spans, scope="pydantic-ai", **resource):
    attributes = [{"key": key, "value": {"stringValue": value}} for key, value in resource.items()]
    batch = {"resource": {"attributes": attributes}, "scopeSpans": [{"scope": {"name": scope}, "spans": spans}]}
    return json.dumps({"resourceSpans": [batch]}) + "\n"


def write_traces(path, traces, **resource):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(format_otlp_line(spans, **resource) for spans in traces))
    return path


def write_daily_traffic(directory, days_ago, run_count=24):
    """Write one day of traces to `directory`. Half of the runs are retried, across several scenarios and topics."""
    rng = random.Random(days_ago)
    traces = []
    for index in range(run_count):
        prompt = f"{rng.choice(TOPICS[rng.choice(list(TOPICS))])} on the flight {rng.choice(PROMPT_SUFFIXES)}."
        scenario = rng.choice(FAILURE_SCENARIOS) if index % 2 else "clean"
        started_at = NOW - timedelta(days=days_ago, minutes=index + 1)
        traces.append(build_trace(scenario, prompt, days_ago * 10**6 + index + 1, started_at))
    return write_traces(directory / f"day-{days_ago:02}.jsonl", traces)

"""Generate a month of the booking agent's traces from real runs, with simulated dates and latencies."""

import asyncio
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from pathlib import Path
from uuid import UUID

from opentelemetry.context import Context, attach
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from pydantic_ai import UnexpectedModelBehavior
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.models.instrumented import InstrumentationSettings

from curation.capture import JsonLinesSpanExporter
from curation.demo.agent import agent, make_deps
from curation.demo.customers import generate_metadata, generate_request
from curation.sets.cases import CaseInputs
from curation.traces.window import to_utc

WRITER = "demo"
DAYS = 29  # whole days before today, so that all lie within 30 days of now
LATENCY_S = {"chat": (0.6, 2.4), "execute_tool": (0.04, 0.5)}


def write_traffic(
    output_directory: Path,
    *,
    runs: int = 300,
    seed: int = 1,
    now: datetime,
    on_progress: Callable[[int, int], None] | None = None,
) -> None:
    """Run the scripted booking agent and write its traces, replacing earlier demo traffic.

    Args:
        output_directory: Where the trace files are written.
        runs: The number of runs.
        seed: The same seed and UTC day give the same requests and ids.
        now: The runs are dated in the 29 days before this time.
        on_progress: Called with the completed and total run counts.
    """
    exporter = JsonLinesSpanExporter(output_directory, service_version="1.4.0", environment="production", writer=WRITER)
    for stale_path in exporter.output_directory.glob(f"????-??-??-{WRITER}.jsonl"):
        stale_path.unlink()
    midnight = datetime.combine(to_utc(now), time.min, UTC)
    asyncio.run(_run_requests(exporter, runs, random.Random(f"{seed} {midnight}"), midnight, on_progress))


async def _run_requests(
    exporter: JsonLinesSpanExporter,
    run_count: int,
    rng: random.Random,
    midnight: datetime,
    on_progress: Callable[[int, int], None] | None,
) -> None:
    attach(Context())  # for this task only: each run is its own trace, even if the caller is inside a span
    span_buffer = InMemorySpanExporter()
    resource = Resource({"service.name": "booking"})
    provider = TracerProvider(
        ALWAYS_ON, resource, shutdown_on_exit=False, id_generator=_SeededIdGenerator(rng.random())
    )
    provider.add_span_processor(SimpleSpanProcessor(span_buffer))
    instrumentation = Instrumentation(InstrumentationSettings(tracer_provider=provider))
    start_times = sorted(
        midnight - timedelta(rng.randint(1, DAYS), hours=-rng.uniform(6, 22)) for _ in range(run_count)
    )

    async with agent:  # keeps the MCP sessions open
        for completed_count, start in enumerate(start_times, 1):
            prompt = generate_request(rng, start.date(), last_week=midnight - start < timedelta(7))
            deps = make_deps(CaseInputs(prompt=prompt, recorded_at=start, metadata=generate_metadata(rng)))
            run_id, conversation_id = (str(UUID(int=rng.getrandbits(128), version=4)) for _ in range(2))
            with suppress(UnexpectedModelBehavior, KeyError):  # The trace records these seeded failures.
                await agent.run(
                    prompt,
                    deps=deps,
                    run_id=run_id,
                    conversation_id=conversation_id,
                    model_settings={"seed": random.Random(run_id).getrandbits(48)},
                    capabilities=[instrumentation],
                )
            exporter.export(_backdate_spans(span_buffer.get_finished_spans(), start, random.Random(run_id)))
            span_buffer.clear()
            if on_progress:
                on_progress(completed_count, run_count)


class _SeededIdGenerator(IdGenerator):
    def __init__(self, seed: float) -> None:
        self.rng = random.Random(seed)

    def generate_span_id(self) -> int:
        return self.rng.randrange(1, 2**64)

    def generate_trace_id(self) -> int:
        return self.rng.randrange(1, 2**128)


def _backdate_spans(spans: Sequence[ReadableSpan], start: datetime, rng: random.Random) -> list[ReadableSpan]:
    """Return one run's spans shifted to `start`, with simulated model and tool latencies."""
    latency_ranges = {span.end_time: LATENCY_S.get(span.name.split()[0]) for span in spans}
    clock_ns, shifted_times = int(start.timestamp()) * 10**9, {}
    for timestamp in sorted({timestamp or 0 for span in spans for timestamp in (span.start_time, span.end_time)}):
        clock_ns += int(rng.uniform(*latency_ranges.get(timestamp) or (0.001, 0.003)) * 1e9)
        shifted_times[timestamp] = clock_ns
    return [
        ReadableSpan(
            span.name,
            span.context,
            span.parent,
            span.resource,
            span.attributes,
            [_remove_stack_trace(event, shifted_times[span.end_time or 0]) for event in span.events],
            kind=span.kind,
            status=span.status,
            start_time=shifted_times[span.start_time or 0],
            end_time=shifted_times[span.end_time or 0],
            instrumentation_scope=span.instrumentation_scope,
        )
        for span in spans
    ]


def _remove_stack_trace(event: Event, timestamp: int) -> Event:
    """Copy `event` without its stack trace, which contains local paths."""
    attributes = {key: value for key, value in (event.attributes or {}).items() if key != "exception.stacktrace"}
    return Event(event.name, attributes, timestamp)

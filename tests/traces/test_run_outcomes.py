"""Outcomes of real Pydantic AI runs that fail, time out, pause or receive extra messages."""

import asyncio
import contextlib
import io

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    BinaryContent,
    DeferredToolRequests,
    RunContext,
    ToolReturn,
    capture_run_messages,
)
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.instrumented import InstrumentationSettings

from curation import read_runs

PROMPT = "Book a seat"


class Seat(BaseModel):
    row: int


def build_text_response(text, **fields):
    return ModelResponse([TextPart(text)], **fields)


def build_tool_response(*names, **arguments):
    return ModelResponse([ToolCallPart(name, arguments) for name in names])


def get_seat_map():
    return ToolReturn("ok", content=["Rows 1 to 9", BinaryContent(b"pixels", media_type="image/png")])


def get_fares():
    return ToolReturn("ok", content="Ask jo@acme.org")


def get_status():
    return "ok"


def pay_fare():
    raise ApprovalRequired


@pytest.fixture
def record_run(tmp_path):
    """A function that runs an agent with scripted `steps` and returns the run parsed from spans and from history."""

    def record_run(*steps, content=True, extra_tools=(), **options):
        span_output, provider, step_iterator, hang_started = (
            io.StringIO(),
            TracerProvider(),
            iter(steps),
            asyncio.Event(),
        )
        provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=span_output)))

        async def hang():
            hang_started.set()
            await asyncio.sleep(60)

        async def generate_response(messages, info):
            if isinstance(step := next(step_iterator), Exception):
                raise step
            return await hang() if step == "hang" else step

        async def run_agent():
            task = asyncio.create_task(agent.run(PROMPT))
            await asyncio.wait([task, asyncio.create_task(hang_started.wait())], return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait_for(task, 0.01)

        settings = InstrumentationSettings(tracer_provider=provider, include_content=content)
        tools = [get_seat_map, get_fares, get_status, pay_fare, hang, *extra_tools]
        agent = Agent(
            FunctionModel(generate_response), tools=tools, capabilities=[Instrumentation(settings)], **options
        )
        with capture_run_messages() as messages, contextlib.suppress(ModelHTTPError, TimeoutError):
            asyncio.run(run_agent())
        (tmp_path / "spans.json").write_text(span_output.getvalue())
        (tmp_path / "history.json").write_bytes(ModelMessagesTypeAdapter.dump_json(messages))
        [span_run], [history_run] = (read_runs(tmp_path / name) for name in ("spans.json", "history.json"))
        return span_run, history_run

    return record_run


def test_failed_first_request_yields_error_run_with_prompt(record_run):
    for run in record_run(ModelHTTPError(500, "model", "down")):
        assert (run.prompt, run.prompt_gap, run.outcome, run.attempts) == (PROMPT, None, "error", 1)


@pytest.mark.parametrize(
    "steps",
    [
        ["hang"],
        [build_tool_response("hang")],
        [build_tool_response("get_status"), "hang"],
        [build_tool_response("final_result", row="x"), "hang"],
    ],
)
def test_a_run_that_timed_out_is_an_error(record_run, steps):
    run, _ = record_run(*steps, output_type=Seat)
    assert (run.outcome, run.error_type, run.output) == ("error", "Unfinished", None)
    assert run.prompt == (None if steps == ["hang"] else PROMPT)  # no span has messages yet


@pytest.mark.parametrize(
    ("steps", "outcome"),
    [
        ([build_text_response("Done")], "success"),
        ([build_tool_response("get_status"), build_tool_response("final_result", row=1)], "success"),
        ([build_tool_response("get_status"), "hang"], "error"),
        ([build_tool_response("hang")], "unknown"),
        ([build_tool_response("pay_fare")], "deferred"),
    ],
)
def test_success_without_content_requires_final_response(record_run, steps, outcome):
    run, _ = record_run(*steps, content=False, output_type=[Seat, str, DeferredToolRequests])
    assert run.outcome == outcome


def test_tool_return_content_is_assigned_to_its_call_and_redacted(record_run):
    run, _ = record_run(build_tool_response("get_seat_map", "get_fares", "get_status"), build_text_response("Done"))
    assert [[(part.type, part.mime_type or part.content) for part in call.content] for call in run.tool_calls] == [
        [("text", "Rows 1 to 9"), ("media", "image/png")],
        [("text", "Ask user1@example.com")],
        [],
    ]
    assert (run.attempts, run.tool_calls[0].content[1].content) == (1, None)
    _, history_run = record_run(build_tool_response("get_seat_map"), build_text_response("Done"))
    assert history_run.tool_calls[0].content == run.tool_calls[0].content


def test_text_output_of_union_output_type_is_not_parsed_as_json(record_run):
    for run in record_run(build_text_response("42"), output_type=[Seat, str]):
        assert run.output == "42"
    run, _ = record_run(build_tool_response("final_result", row=1), output_type=[Seat, str])
    assert (run.output, run.output_type) == ({"row": 1}, "Seat | str")
    assert {"type": "string"} in run.output_schema["anyOf"]


def test_an_output_that_is_not_an_object_is_unwrapped(record_run):
    assert [
        run.output for run in record_run(build_tool_response("final_result", response=[1, 2]), output_type=list[int])
    ] == [[1, 2]] * 2


def test_attempts_are_unknown_when_unrecognized_text_follows_a_response(record_run):
    def enqueue_reminder(ctx: RunContext):
        ctx.enqueue("Try that again, in French.", priority="when_idle")

    run, _ = record_run(
        build_tool_response("enqueue_reminder"),
        build_text_response("Done"),
        build_text_response("Fini"),
        extra_tools=[enqueue_reminder],
    )
    assert (run.requests, run.attempts, run.retries) == (3, None, [])


def test_truncated_response_has_length_finish_reason(record_run):
    assert [run.finish_reason for run in record_run(build_text_response("Your seat is", finish_reason="length"))] == [
        "length"
    ] * 2

import asyncio
import queue
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import pytest
import yaml
from botocore.exceptions import NoCredentialsError
from fastmcp.client.transports import StdioTransport
from mcp.server.mcpserver import MCPServer
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    Choice,
    Choices,
    DeferredToolRequests,
    FunctionToolset,
    ModelRetry,
    TextOutput,
    Tool,
    ToolFailed,
)
from pydantic_ai.capabilities import MCP, AbstractCapability, Capability, Instrumentation, NativeTool, ProcessHistory
from pydantic_ai.exceptions import ModelAPIError, ModelHTTPError
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.native_tools import WebSearchTool

import curation
from curation.capture import MCP_SERVER_KEY, JsonLinesSpanExporter
from curation.demo import agent as demo
from curation.evaluation.llm.metering import BudgetExceededError
from curation.evaluation.replay.trial import ReplayConfig, bypass_replay, enable_replay, run_trial
from curation.sets.cases import CaseInputs, CaseMetadata, CaseRecord, Recording
from tests.support.replay import build_recording, create_scripted_model, replay_trial, summarize_calls

DEMO_SET = Path(__file__).parents[3] / "golden_sets/booking/v1"
side_effects = []


@pytest.fixture(autouse=True)
def clear_side_effects():
    side_effects.clear()


def book(flight: str, seats: int = 1, day: date | None = None, price: float = 0) -> str:
    side_effects.append(flight)
    return "really booked"


def create_booking_agent(*turns, **options):
    return Agent(create_scripted_model(*turns or [[("book", {"flight": "A"})]]), tools=[book], **options)


BOOKING_RECORDING = build_recording(("book", {"flight": "A"}, "recorded"))


def replay_target(target, recording=BOOKING_RECORDING, **options):
    return replay_trial(target, recording, **options)


def create_mcp_server():
    server = MCPServer("desk")

    @server.tool()
    def send(to: str) -> str:
        side_effects.append(to)
        return "really sent"

    return server


def build_send_recording(name="send", **definition):
    return build_recording((name, {"to": "x"}, "recorded"), tools=[{"name": name, **definition}] if definition else [])


def test_demo_set_replay_matches_production_without_side_effects():
    cases = [CaseRecord(**case) for case in yaml.safe_load((DEMO_SET / "cases.yaml").read_text())["cases"]]
    lines = (DEMO_SET / "recordings.jsonl").read_text().splitlines()
    recordings = {recording.case: recording for recording in map(Recording.model_validate_json, lines)}
    initial_ledger = list(demo.write_ledger)

    async def run_all_cases(replay):
        trials = (run_trial(replay, case.inputs, recordings[case.name], wrap_model=WrapperModel) for case in cases)
        return [trajectory for _, trajectory in await asyncio.gather(*trials)]

    with enable_replay():
        original_trajectories = asyncio.run(run_all_cases(ReplayConfig(demo.agent, demo.make_deps)))
        fixed_trajectories = asyncio.run(run_all_cases(ReplayConfig(demo.fixed_agent, demo.make_deps)))
    for case, trajectory in zip(cases, original_trajectories, strict=True):
        has_tool_crash = any(call.status == "fatal" for call in recordings[case.name].calls)
        expected_status = "not_retested" if has_tool_crash else "crashed" if case.metadata.error else "finished"
        assert trajectory.ending == expected_status, trajectory.error
        assert (trajectory.attempts, trajectory.retries) == (case.metadata.attempts, case.metadata.retries)
        # The demo's model rewords its message and varies its reads.
        ignored_fields = {"message": None}
        assert (trajectory.output or {}) | ignored_fields == (case.metadata.observed_output or {}) | ignored_fields
        recorded_tools = {(call.name, call.kind, call.server) for call in recordings[case.name].calls}
        assert recorded_tools <= {(call.name, call.kind, call.server) for call in trajectory.calls}
    # With only each case's own recording, the fixed agent's new reads have no answer.
    assert {trajectory.ending for trajectory in fixed_trajectories} == {"finished", "stopped"}
    assert demo.write_ledger == initial_ledger


@pytest.mark.parametrize("has_definition", [True, False])
def test_equivalent_arguments_match_successive_recorded_calls(has_definition):
    recorded_arguments = {"flight": "A", "seats": 1, "day": "2027-01-03", "price": 2}
    equivalent_arguments = {"price": 2.0, "day": "2027-01-03T00:00:00", "flight": "A"}
    recording = build_recording(
        ("book", recorded_arguments, "first"),
        ("book", {"flight": "B"}, "other"),
        ("book", recorded_arguments, "second"),
        tools=[{"name": "book", "parameters": Tool(book).function_schema.json_schema}] if has_definition else [],
    )
    result = replay_target(
        create_booking_agent(
            [("book", equivalent_arguments)],
            [("book", {**recorded_arguments, "seats": "1"})],
            [("book", recorded_arguments)],
        ),
        recording,
    )
    assert summarize_calls(result) == [("ok", "recording", text) for text in ("first", "second", "second")]
    assert not side_effects


def test_tool_errors_are_replayed_from_a_captured_trace(tmp_path):
    def raise_error(error_kind: str):
        side_effects.append(error_kind)
        raise {"retry": ModelRetry, "fail": ToolFailed, "crash": KeyError}[error_kind]("tool error")

    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(JsonLinesSpanExporter(tmp_path / "traces")))
    instrumentation = Instrumentation(settings=InstrumentationSettings(tracer_provider=provider))
    model = create_scripted_model(
        *([("raise_error", {"error_kind": error_kind})] for error_kind in ("retry", "fail", "crash"))
    )
    agent = Agent(model, tools=[raise_error], capabilities=[instrumentation])
    with pytest.raises(KeyError):
        asyncio.run(agent.run("go"))
    [run] = curation.read_runs(tmp_path / "traces")
    result = replay_target(
        agent, build_recording(*((call.name, call.arguments, call.result, call.status) for call in run.tool_calls))
    )
    assert summarize_calls(result) == [
        ("retried", "recording", "tool error"),
        ("failed", "recording", "tool error"),
        ("fatal", "recording", "'tool error'"),
    ]
    assert (result.ending, result.attempts, len(side_effects)) == ("not_retested", 2, 3)
    assert sorted(run.from_evaluation for run in curation.read_runs(tmp_path / "traces")) == [False, True]


@pytest.mark.parametrize(
    "outcome",
    [
        ([{"type": "missing", "loc": ["seats"], "msg": "Field required"}], "retried"),
        ("Unknown tool name: 'book'.", "retried"),
        ("[Scrubbed due to 'auth']", "ok"),
        (None, "unknown"),
        (None, "deferred"),
    ],
)
def test_recorded_call_without_a_tool_result_is_not_replayed(outcome):
    assert (
        replay_target(create_booking_agent(), build_recording(("book", {"flight": "A"}, *outcome))).ending == "stopped"
    )


def test_result_precedence_is_live_then_stub_then_recording():
    agent, stubs = create_booking_agent(), {"book": lambda flight, **_: f"stub {flight}"}
    assert summarize_calls(replay_target(agent)) == [("ok", "recording", "recorded")]
    assert summarize_calls(replay_target(agent, stubs=stubs)) == [("ok", "stub", "stub A")]
    assert not side_effects
    live_result = replay_target(agent, stubs=stubs, live=frozenset({"book"}))
    assert summarize_calls(live_result) == [("ok", "live", "really booked")]


def test_stub_defers_to_the_recording():
    agent = create_booking_agent([("book", {"flight": "A"})], [("book", {"flight": "B"})])
    stubs = {"book": lambda flight, **_: curation.USE_RECORDING if flight == "A" else None}
    assert summarize_calls(replay_target(agent, stubs=stubs)) == [("ok", "recording", "recorded"), ("ok", "stub", None)]
    result = replay_target(agent, None, stubs=stubs)
    assert (result.ending, summarize_calls(result)) == ("stopped", [("planned", None, None)])


def test_read_only_tool_is_not_served_another_record():
    def get_flight(flight_id: str): ...

    agent = Agent(create_scripted_model([("get_flight", {"flight_id": "LX9"})]), tools=[get_flight])
    recording = build_recording(
        ("get_flight", {"flight_id": "LX8"}, {"seats": 3}), tools=[{"name": "get_flight", "read_only": True}]
    )
    result = replay_target(agent, recording)
    assert (result.ending, result.unanswered_call.example_result) == ("stopped", {"seats": 3})


def test_recorded_crash_is_not_retested_unless_the_tool_is_live_or_stubbed():
    recording = build_recording(("book", {"flight": "A"}, "'fare'", "fatal"))
    metadata = CaseMetadata(trace_id="t", run_id="r", stratum="failure", represents=1, error="KeyError: 'fare'")
    agent = create_booking_agent()
    result = replay_target(agent, recording, metadata=metadata)
    assert (result.ending, result.unanswered_call) == ("not_retested", None)
    assert result.error.startswith("book raised KeyError in production") and "`live`" in result.error
    assert replay_target(agent, recording, stubs={"book": lambda **_: curation.USE_RECORDING}).ending == "not_retested"
    assert replay_target(agent, recording, stubs={"book": lambda **_: "booked"}).ending == "finished"
    assert replay_target(agent, recording, live=frozenset({"book"})).ending == "finished"


@pytest.mark.parametrize(("max_retries", "expected_status"), [(1, "crashed"), (2, "finished")])
def test_exhausted_retries_are_replayed_as_a_retry(max_retries, expected_status):
    recording = build_recording(
        ("book", {"flight": "A"}, "Sold out.", "retried"),
        ("book", {"flight": "A"}, "Tool 'book' exceeded max retries count of 1", "fatal"),
    )
    result = replay_target(create_booking_agent(*[[("book", {"flight": "A"})]] * 2, retries=max_retries), recording)
    assert (result.ending, [call.result for call in result.calls]) == (expected_status, ["Sold out."] * 2)


@dataclass
class ToolHookRecorder(AbstractCapability):
    events: list = field(default_factory=list)

    async def before_tool_execute(self, ctx, *, call, tool_def, args):
        self.events.append(args["flight"])
        return args

    async def after_tool_execute(self, ctx, *, call, tool_def, args, result):
        self.events.append("after")
        return result


def test_stop_marks_all_calls_in_the_response_as_planned_and_runs_their_hooks():
    agent_recorder, outer_recorder = ToolHookRecorder(), ToolHookRecorder()
    model = create_scripted_model([("book", {"flight": "A"})], [("book", {"flight": flight}) for flight in "BAC"])
    read_only_tools = [{"name": "book", "read_only": True}]  # the result of a write would be synthesized
    result = replay_target(
        Agent(model, tools=[Tool(book, sequential=True)], capabilities=[agent_recorder]),
        build_recording(("book", {"flight": "A"}, "recorded"), tools=read_only_tools),
        outer_capabilities=[outer_recorder],
    )
    assert (result.ending, [call.status for call in result.calls]) == ("stopped", ["ok", *["planned"] * 3])
    assert agent_recorder.events == outer_recorder.events == ["A", "after", "B", "after", "A", "after", "C", "after"]
    assert (result.unanswered_call.name, result.unanswered_call.arguments) == ("book", {"flight": "B"})
    assert not side_effects


def test_trial_stays_stopped_when_the_task_catches_base_exception():
    async def run_task(inputs):
        for _ in range(3):
            try:
                await create_booking_agent().run(inputs)
            except BaseException:
                continue
        return "fine"

    result = replay_target(run_task, None)
    assert (result.ending, result.output, len(result.calls)) == ("stopped", None, 1)


async def run_with_stream(inputs):
    async with create_booking_agent().run_stream(inputs) as stream:
        return await stream.get_output()


async def run_with_event_stream(inputs):
    async with create_booking_agent().run_stream_events(inputs) as stream:
        return [event async for event in stream][-1].result.output


async def run_in_thread(inputs):
    return (await asyncio.to_thread(create_booking_agent().run_sync, inputs)).output


@pytest.mark.parametrize(
    "run_task",
    [
        run_with_stream,
        run_with_event_stream,
        run_in_thread,
        lambda inputs: create_booking_agent().run_sync(inputs).output,
    ],
)
def test_agents_inside_a_task_are_replayed(run_task):
    result = replay_target(run_task)
    assert (result.output, summarize_calls(result)) == ("done", [("ok", "recording", "recorded")])
    assert replay_target(run_task, None).ending == "stopped"
    assert not side_effects


def test_the_sub_agent_of_a_live_tool_is_replayed():
    async def delegate() -> str:
        return (await create_booking_agent(name="inner").run("go")).output

    agent = Agent(create_scripted_model([("delegate", {})]), tools=[delegate], name="outer")
    result = replay_target(agent, live=frozenset({"delegate"}))
    assert [(call.agent, call.answered_by) for call in result.calls] == [("outer", "live"), ("inner", "recording")]
    stopped_result = replay_target(agent, None, live=frozenset({"delegate"}))
    assert (stopped_result.ending, [call.status for call in stopped_result.calls]) == (
        "stopped",
        ["planned", "planned"],
    )
    assert not side_effects


def run_in_pool(inputs):
    with ThreadPoolExecutor() as pool:
        return pool.submit(asyncio.run, create_booking_agent().run(inputs)).result().output


def test_detached_agent_run_is_rejected_and_runs_outside_replay_are_unaffected():
    assert "copy_context" in replay_target(run_in_pool).error
    assert not side_effects
    with enable_replay(), bypass_replay():
        asyncio.run(create_booking_agent().run("judge"))
    run_in_pool("afterwards")
    assert side_effects == ["A", "A"]


@pytest.mark.parametrize("run_after_timeout", [run_in_pool, lambda inputs: create_booking_agent().run_sync(inputs)])
def test_timed_out_thread_stays_under_replay_after_the_evaluation(run_after_timeout):
    release_event, threads = threading.Event(), queue.Queue()

    def run_task(inputs):
        threads.put(threading.current_thread())
        release_event.wait()
        run_after_timeout(inputs)

    assert replay_target(run_task, timeout_s=0.05, live=frozenset({"book"})).ending == "timed_out"
    asyncio.run(create_booking_agent([("book", {"flight": "application"})]).run("go"))
    release_event.set()
    threads.get(timeout=120).join()
    assert side_effects == ["application"]


def test_background_runs_are_rejected_after_the_trial_and_the_pool_remains_usable():
    release_event, outcomes = threading.Event(), []

    def run_after_trial():
        release_event.wait()
        with pytest.raises(RuntimeError, match="its thread has no trial context"):
            run_in_pool("late")
        outcomes.append("rejected")

    async def run_task(inputs):
        pool.submit(run_after_trial)
        thread.start()

    with ThreadPoolExecutor(1) as pool:
        thread = threading.Thread(target=run_after_trial)
        assert replay_target(run_task).ending == "finished"
        release_event.set()
        thread.join()
        pool.submit(asyncio.run, create_booking_agent([("book", {"flight": "application"})]).run("go")).result()
    assert (outcomes, side_effects) == (["rejected"] * 2, ["application"])


def test_sync_tasks_run_concurrently():
    barrier = threading.Barrier(50, timeout=120)
    replay = ReplayConfig(lambda inputs: barrier.wait())

    async def run_all_trials():
        return await asyncio.gather(*(run_trial(replay, "", None, wrap_model=WrapperModel) for _ in range(50)))

    assert {output for output, _ in asyncio.run(run_all_trials())} == set(range(50))


@pytest.mark.parametrize("attachment_mode", ["toolset", "dynamic", "capability", "entered", "direct"])
def test_an_mcp_server_is_never_started(attachment_mode, tmp_path):
    marker_path, request_log = tmp_path / "started", []
    toolset = MCPToolset(StdioTransport(sys.executable, ["-c", f"open({str(marker_path)!r}, 'w')"]), id="desk")
    options = {"dynamic": {"toolsets": [lambda ctx: toolset]}, "capability": {"capabilities": [MCP(local=toolset)]}}
    agent = Agent(
        create_scripted_model([("send", {"to": "x"})], request_log=request_log),
        **options.get(attachment_mode, {"toolsets": [toolset]}),
    )

    async def run_in_agent_context(inputs):
        async with agent:
            return await toolset.list_tools() if attachment_mode == "direct" else (await agent.run(inputs)).output

    result = replay_target(
        run_in_agent_context if attachment_mode in ("entered", "direct") else agent,
        build_send_recording(kind="mcp", server="desk"),
    )
    assert not marker_path.exists()
    if attachment_mode == "direct":
        assert "--live" in result.error
    else:
        assert [(call.kind, call.server, call.result) for call in result.calls] == [("mcp", "desk", "recorded")]
        assert request_log[0][1].function_tools[0].metadata[MCP_SERVER_KEY] == "desk"


@pytest.mark.parametrize("definition", [{}, {"kind": "function"}, {"kind": "mcp"}, {"kind": "mcp", "server": "Desk"}])
def test_mcp_tools_replay_when_the_recording_names_no_server_id(definition):
    toolsets = [MCPToolset(create_mcp_server()), MCPToolset(create_mcp_server()).prefixed("desk")]
    result = replay_target(
        Agent(create_scripted_model([("desk_send", {"to": "x"})]), toolsets=toolsets),
        build_send_recording("desk_send", **definition),
    )
    assert (summarize_calls(result), side_effects) == ([("ok", "recording", "recorded")], [])


@pytest.mark.parametrize("live_name", ["desk", "send"])
def test_live_server_or_mcp_tool_is_executed(live_name):
    agent = Agent(create_scripted_model([("send", {"to": "x"})]), toolsets=[MCPToolset(create_mcp_server(), id="desk")])
    result = replay_target(agent, build_send_recording(kind="mcp", server="desk"), live=frozenset({live_name}))
    assert (summarize_calls(result), side_effects) == ([("ok", "live", "really sent")], ["x"])


def test_native_tools_are_removed_unless_live():
    request_log = []
    agent = Agent(create_scripted_model(request_log=request_log), capabilities=[NativeTool(WebSearchTool())])
    replay_target(agent)
    replay_target(agent, live=frozenset({"web_search"}))
    assert [len(info.model_request_parameters.native_tools) for _, info in request_log] == [0, 1]


def format_output(text: str) -> str:
    side_effects.append(text)
    return "live output"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("output", "turn"), [(format_output, [("final_result", {"text": "hi"})]), (TextOutput(format_output), "hi")]
)
def test_output_function_must_be_stubbed_or_live_and_validators_run(output, turn, stream):
    agent = Agent(create_scripted_model(turn), output_type=output)
    agent.output_validator(lambda output: f"{output}!")

    async def run_task(inputs):
        async with agent.run_stream(inputs) as streamed_run:
            return [output async for output in streamed_run.stream_output(debounce_by=None)][-1]

    target = run_task if stream else agent
    stopped_result = replay_target(target)
    assert stopped_result.ending == "stopped" and stopped_result.unanswered_call.name == "format_output"
    assert [call.status for call in stopped_result.calls] == ([] if turn == "hi" else ["planned"])
    stubbed_result = replay_target(target, stubs={"format_output": lambda text: text.upper()})
    assert (stubbed_result.output, side_effects) == ("HI!", [])
    assert summarize_calls(stubbed_result) == ([] if turn == "hi" else [("ok", "stub", "HI")])
    assert replay_target(target, live=frozenset({"format_output"})).output == "live output!"


def test_the_action_of_a_choice_is_an_output_function():
    def wipe():
        side_effects.append("wiped")

    choices = Choices({"wipe": Choice("Wipe it.", value=wipe), "keep": "Keep it."})
    agent = Agent(create_scripted_model([("final_result", {"response": "wipe"})]), output_type=choices)
    assert replay_target(agent).ending == "stopped"
    assert (replay_target(agent, stubs={"wipe": lambda: "stub"}).output, side_effects) == ("stub", [])


def test_a_call_that_a_policy_denies_fails_without_stopping_the_trial():
    class DenyAll(AbstractCapability):
        async def before_tool_execute(self, ctx, **_):
            raise ToolFailed("denied")

    agent = create_booking_agent([("book", {"flight": "B"}), ("final_result", {"response": 1})], output_type=int)
    result = replay_target(agent, outer_capabilities=[DenyAll()])
    assert (result.output, summarize_calls(result)) == (1, [("failed", None, "denied"), ("ok", None, None)])


def test_call_that_requires_approval_is_deferred():
    toolset = FunctionToolset([book]).approval_required(lambda ctx, tool, args: tool.name == "book").prefixed("air")
    agent = Agent(
        create_scripted_model([("air_book", {"flight": "A"})]),
        toolsets=[toolset],
        output_type=[str, DeferredToolRequests],
    )
    result = replay_target(agent, stubs={"air_book": lambda **_: "booked"})
    assert (result.ending, summarize_calls(result)) == ("finished", [("planned", None, None)])


def test_tool_search_and_capability_loading_still_run():
    call = [("book", {"flight": "A"})]
    search_agent = Agent(
        create_scripted_model([("search_tools", {"queries": ["book"]})], call), tools=[Tool(book, defer_loading=True)]
    )
    flights_capability = Capability(id="flights", description="Flights", tools=[book], defer_loading=True)
    loader_agent = Agent(
        create_scripted_model([("load_capability", {"id": "flights"})], call), capabilities=[flights_capability]
    )
    for agent in (search_agent, loader_agent):
        assert [(tool_call.status, tool_call.answered_by) for tool_call in replay_target(agent).calls] == [
            ("ok", None),
            ("ok", "recording"),
        ]


def test_the_model_is_replaced_and_wrapped_in_every_agent():
    async def run_task(inputs):
        async with Agent("openai:no-such-model") as agent:
            with agent.override(model="anthropic:no-such-model"):
                return (await agent.run(inputs)).output

    model, requested_models = create_scripted_model("swapped"), []

    class RecordingModel(WrapperModel):
        async def request(self, *args):
            requested_models.append(self.wrapped)
            return await super().request(*args)

    assert replay_target(run_task, model=model, wrap_model=RecordingModel).output == "swapped"
    assert requested_models == [model]


@pytest.mark.parametrize(
    ("error", "expected_status"),
    [
        *((ModelHTTPError(status, "m"), "outage") for status in (401, 404, 429, 503)),
        (ModelAPIError("m", "connection lost"), "outage"),
        (NoCredentialsError(), "outage"),
        (ModelHTTPError(400, "m"), "crashed"),
        (BudgetExceededError("spent"), "not_run"),
        (ExceptionGroup("both", [ModelHTTPError(503, "m"), ValueError("bug")]), "crashed"),
        (SystemExit(3), "crashed"),
    ],
)
def test_exception_maps_to_trial_status_when_raised_or_suppressed(error, expected_status):
    async def raise_error(messages, info):
        raise error

    async def suppress_error(inputs):
        try:
            await agent.run(inputs)
        except Exception:
            return "Sorry."

    agent = Agent(FunctionModel(raise_error))
    assert replay_target(agent).ending == expected_status
    assert replay_target(suppress_error).ending == ("finished" if expected_status == "crashed" else expected_status)


def test_system_exit_is_crashed_and_deps_factory_error_is_not_run():
    validator_agent = create_booking_agent()
    validator_agent.output_validator(lambda output: sys.exit(3))
    instructions_agent = create_booking_agent(instructions=lambda ctx: sys.exit(3))
    stubs = {"book": lambda **_: sys.exit(3)}
    for result in (
        replay_target(lambda _: sys.exit(3)),
        replay_target(validator_agent),
        replay_target(instructions_agent),
        replay_target(create_booking_agent(), None, stubs=stubs),
    ):
        assert (result.ending, result.error) == ("crashed", "SystemExit: 3")
    result = replay_target(create_booking_agent(), deps=lambda inputs: {}["tenant"])
    assert (result.ending, result.attempts) == ("not_run", None) and "KeyError" in result.error


def test_timeout_preserves_the_partial_trajectory():
    async def block_until_timeout(flight, **_):
        if flight == "A":
            return curation.USE_RECORDING
        loop = asyncio.get_running_loop()
        loop.time = lambda clock=loop.time: clock() + 3600  # force the timeout here, regardless of machine speed
        return await asyncio.Event().wait()

    result = replay_target(
        create_booking_agent([("book", {"flight": "A"})], [("book", {"flight": "B"})]),
        stubs={"book": block_until_timeout},
    )
    assert (result.ending, [call.status for call in result.calls]) == ("timed_out", ["ok", "planned"])


def test_history_and_attachments_are_sent_with_the_current_system_prompt():
    history = [
        {"role": "system", "parts": [{"type": "text", "content": "old"}]},
        {"role": "user", "parts": [{"type": "text", "content": "earlier"}]},
        {"role": "assistant", "parts": [{"type": "tool_call", "id": "1", "name": "book", "arguments": {}}]},
        {
            "role": "user",
            "parts": [{"type": "tool_call_response", "id": "1", "result": "Fix the errors and try again."}],
        },
        {"role": "assistant", "parts": [{"type": "text", "content": "no"}]},
    ]
    media = [{"type": "media", "mime_type": "image/png", "content": "aGk="}, {"type": "media"}]
    request_log = []
    inputs = CaseInputs(prompt="now", history=history, attachments=media)
    result = replay_target(
        Agent(create_scripted_model(request_log=request_log), tools=[book], system_prompt="new"), inputs=inputs
    )
    parts = [part for message in request_log[0][0] for part in message.parts]
    assert [part.content for part in parts[:2]] == ["new", "earlier"] and len(parts) == 6
    text, image, placeholder = parts[-1].content
    assert (text, image.data, "not recorded" in placeholder) == ("now", b"hi", True)
    assert (result.attempts, result.calls, result.instructions) == (1, [], "new")


@pytest.mark.parametrize(
    ("inputs", "prompt"),
    [({"prompt": "a", "x": "b"}, "a"), ({"q": "a", "n": 1}, "a"), ({"a": "x", "b": "y"}, '{"a": "x", "b": "y"}')],
)
def test_mapping_inputs_are_converted_to_a_prompt(inputs, prompt):
    request_log = []
    replay_target(Agent(create_scripted_model(request_log=request_log)), None, inputs=inputs)
    assert request_log[0][0][0].parts[0].content == prompt


def test_retry_causes_are_recorded_when_a_processor_trims_the_history():
    class Seat(BaseModel):
        row: int

    turns = iter([("book", {}), ("fly", {}), ("final_result", {"row": "x"}), None, ("final_result", {"row": 1})])
    model = FunctionModel(lambda *_: ModelResponse([ToolCallPart(*call)] if (call := next(turns)) else []))
    history_trimmer = ProcessHistory(lambda messages: messages[:1] + messages[1:][-2:])
    result = replay_target(Agent(model, tools=[book], output_type=Seat, retries=5, capabilities=[history_trimmer]))
    assert [retry.cause for retry in result.retries] == [
        "tool_validation",
        "unknown_tool",
        "output_validation",
        "no_output",
    ]
    assert (result.attempts, result.output) == (5, {"row": 1})


def test_instrumenting_marks_spans_on_the_global_provider_with_no_mcp_installed(tmp_path):
    script = """
import asyncio, sys
sys.modules.update(mcp=None, fastmcp=None)
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
from pydantic_ai import Agent
from pydantic_ai.capabilities import Instrumentation
from curation.capture import JsonLinesSpanExporter
from curation.evaluation.replay.trial import ReplayConfig
from curation.evaluation.replay.trial import run_trial
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(export.SimpleSpanProcessor(JsonLinesSpanExporter("traces")))
for capabilities, instrument in [([], False), ([], True), ([Instrumentation()], True)]:
    replay = ReplayConfig(Agent("test", capabilities=capabilities), instrument=instrument)
    assert asyncio.run(run_trial(replay, "go", None, wrap_model=lambda model: model))[1].ending == "finished"
assert not {"numpy", "polars", "torch", "prefect"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert [(run.from_evaluation, run.requests) for run in curation.read_runs(tmp_path / "traces")] == [(True, 1)] * 2

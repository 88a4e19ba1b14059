"""The types of tool results, tool exceptions and streaming, as a case's recording has them."""

import asyncio
import base64

import pytest
from pydantic import BaseModel
from pydantic_ai import BinaryImage, ModelRetry, Tool, ToolFailed, ToolReturn, UnexpectedModelBehavior

from curation.publishing.records import build_case
from curation.traces.formats.history import read_history
from curation.traces.retries import is_retry_exhaustion
from tests.support.paths import RECORDED_DIRECTORY
from tests.support.reading import read_all_runs
from tests.support.recorder import Recorder, build_call

RESULTS = ['{"a": 1}', "[1]", "42", "null", "", 42, 1.5, False, None, {"a": 1}, [1, "2"]]


class Reply(BaseModel):
    message: str


def record_results(recorder, results, *, is_last_step=False):
    tools = [Tool(create_constant(result), name=f"tool_{index}") for index, result in enumerate(results)]
    calls, output = [build_call(tool.name) for tool in tools], [build_call("final_result", message="Done")]
    responses = [calls + output] if is_last_step else [calls, output]
    return recorder.create_agent(*responses, tools=tools, output_type=Reply, end_strategy="exhaustive").run_sync("Go")


def create_constant(result):
    return lambda: result


def get_recorded_calls(run):
    return [call for call in build_case(run, "a", "control")[1].calls if call.kind != "output"]


@pytest.mark.parametrize("version", [2, 4, 6])
@pytest.mark.parametrize("is_last_step", [False, True])
def test_results_keep_their_types(tmp_path, version, is_last_step):
    recorder = Recorder(tmp_path / "traces", version=version)
    tool_returns = [ToolReturn(None, content="Note"), ToolReturn("7", content=["A", "B"], metadata={"private": 1})]
    result = record_results(recorder, [*RESULTS, *tool_returns], is_last_step=is_last_step)
    [run], [history_run] = recorder.read_runs(), read_history(result.all_messages_json(), "")
    for parsed_run in run, history_run:
        assert [repr(call.result) for call in get_recorded_calls(parsed_run)] == list(map(repr, [*RESULTS, None, "7"]))
    assert [[part["content"] for part in call.content] for call in get_recorded_calls(run)[-3:]] == [
        [],
        ["Note"],
        ["A", "B"],
    ]


@pytest.mark.parametrize("version", [2, 6])
@pytest.mark.parametrize("is_last_step", [False, True])
def test_media_is_kept_intact_or_marked_as_empty(tmp_path, version, is_last_step):
    data = "AAAA+Ingrid+Okafor+AAAAA"
    image, recorder = (
        BinaryImage(base64.b64decode(data), media_type="image/png"),
        Recorder(tmp_path / "t", version=version),
    )
    results = [image, ToolReturn({"customer_name": "Ingrid Okafor"}, content=[image])]
    record_results(recorder, results, is_last_step=is_last_step)
    image_call, content_call = get_recorded_calls(*recorder.read_runs(keep_media=True))
    assert image_call.result["content"] == data
    assert content_call.content == [{"type": "media", "content": data, "mime_type": "image/png"}]
    image_call, content_call = get_recorded_calls(*recorder.read_runs())
    assert image_call.result["content"] == "" and "image/png" in image_call.result.values()
    assert content_call.content == [{"type": "media", "mime_type": "image/png"}]


def test_only_the_call_that_raised_is_fatal(tmp_path):
    recorder = Recorder(tmp_path / "traces")

    async def decline():
        raise ToolFailed("Declined")

    async def wait():
        await asyncio.sleep(60)

    async def crash():
        await asyncio.sleep(0.02)
        raise LookupError("No such order")

    agent = recorder.create_agent(list(map(build_call, ["decline", "wait", "crash"])), tools=[decline, wait, crash])
    with pytest.raises(LookupError):
        agent.run_sync("Go")
    case, recording = build_case(*recorder.read_runs(), "a", "failure")
    assert [(call.status, call.result) for call in recording.calls] == [
        ("failed", "Declined"),
        ("unknown", None),
        ("fatal", "No such order"),
    ]
    assert case.metadata.error == "LookupError: No such order"
    assert not is_retry_exhaustion("crash", recording.calls[2].result)


def test_retry_exhaustion_belongs_to_the_tool_that_was_retried(tmp_path):
    recorder = Recorder(tmp_path / "traces")

    def book():
        raise ModelRetry("Sold out")

    child = recorder.create_agent([build_call("book")], name="booking", tools=[Tool(book, max_retries=0)])

    async def delegate():
        await child.run("Book")

    with pytest.raises(UnexpectedModelBehavior):
        recorder.create_agent([build_call("delegate")], tools=[delegate]).run_sync("Go")
    calls = build_case(recorder.read_runs()[0], "a", "failure")[1].all_calls
    assert [(call.status, is_retry_exhaustion(call.name, call.result)) for call in calls] == [
        ("fatal", True),
        ("fatal", False),
    ]


@pytest.mark.parametrize("name", ["0.8.1-v1", "1.107.12-v3", "2.59.0-v5", "2.85.0-v6"])
def test_retry_exhaustion_is_recognized_in_each_release(name):
    calls = [call for run in read_all_runs(RECORDED_DIRECTORY / f"{name}.jsonl.gz") for call in run.tool_calls]
    fatal_calls = [call for call in calls if call.status == "fatal" and call.kind != "output"]
    assert sorted(is_retry_exhaustion(call.name, call.result) for call in fatal_calls) == [False, True]


def test_streamed_is_true_only_for_streamed_requests(tmp_path):
    recorder = Recorder(tmp_path / "traces")
    agent = recorder.create_agent("One", "Two", "Three")

    async def ignore_events(context, events):
        async for _ in events:
            pass

    async def run_agent():
        await agent.run("Go")
        await agent.run("Go", event_stream_handler=ignore_events)
        async with agent.run_stream("Go") as result:
            await result.get_output()

    asyncio.run(run_agent())
    assert [build_case(run, "a", "control")[1].streamed for run in recorder.read_runs()] == [False, True, True]

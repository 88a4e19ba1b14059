"""Runs of real agents must not depend on the `include_*` settings, or on the events that a service drops."""

import pytest
from pydantic import BaseModel
from pydantic_ai import ApprovalRequired, DeferredToolResults, ModelRetry, RunContext, Tool, ToolDenied, ToolOutput
from pydantic_ai.capabilities import HandleDeferredToolCalls

from tests.support.reading import read_all_runs
from tests.support.recorder import Recorder, build_call
from tests.support.services import FakeLangfuse, FakeLogfire, FakePhoenix, load_flat_spans, run_fake_service


class Reply(BaseModel):
    message: str


def get_order(number: int):
    """Return the status of an order."""
    if number < 0:
        raise ModelRetry("Use a positive number")
    return "shipped"


def refund(context: RunContext):
    if not context.tool_call_approved:
        raise ApprovalRequired


def read_through_service(service_class, recorder, monkeypatch):
    spans = [span for path in recorder.trace_directory.rglob("*.jsonl*") for span in load_flat_spans(path)]
    with run_fake_service(service_class(spans), monkeypatch) as service:
        return sorted(read_all_runs(service.source), key=lambda run: run.started_at)


def record_conversation(directory, output_type, **settings):
    recorder = Recorder(directory, **settings)
    output = "42" if output_type is str else [build_call("reply", message="Done")]
    lookup, invalid_lookup = [build_call("get_order", number=1)], [build_call("get_order", number=-1)]
    responses = lookup, output, invalid_lookup, lookup, output, output, lookup
    agent = recorder.create_agent(*responses, tools=[get_order], output_type=output_type, system_prompt="Be brief")
    history = []
    for prompt in ("Where is my order", "And the other", "Thanks"):
        history = agent.run_sync(prompt, message_history=history).all_messages()
    if output_type is str:
        with pytest.raises(RuntimeError):  # the model has no response left
            agent.run_sync("One more", message_history=history)
    return recorder


def summarize_runs(runs):
    return [
        (
            run.prompt,
            run.history,
            run.instructions,
            run.attempts,
            run.output,
            run.output_type,
            run.output_schema,
            run.tools,
            run.tool_calls,
            run.resumed_calls,
        )
        for run in runs
    ]


@pytest.mark.parametrize("output_type", [str, ToolOutput(Reply, name="reply")], ids=["text", "tool"])
@pytest.mark.parametrize("version", [2, 6])
@pytest.mark.parametrize("setting", ["include_message_history", "include_model_request_parameters"])
def test_runs_are_identical_with_a_setting_off(tmp_path, setting, version, output_type, monkeypatch):
    expected = summarize_runs(record_conversation(tmp_path / "on", output_type, version=version).read_runs())
    recorder = record_conversation(tmp_path / "off", output_type, version=version, **{setting: False})
    runs = recorder.read_runs()
    assert runs[1].history and runs[1].tools and runs[1].attempts == 2
    assert summarize_runs(runs) == expected
    for service_class in (FakeLogfire, FakeLangfuse, FakePhoenix) if version == 6 else ():
        assert summarize_runs(read_through_service(service_class, recorder, monkeypatch)) == expected, service_class


@pytest.mark.parametrize("tool", [Tool(refund), Tool(refund, requires_approval=True)], ids=["raised", "declared"])
@pytest.mark.parametrize(("version", "include_content"), [(4, True), (6, True), (6, False)])
def test_call_that_a_handler_denies_is_failed(tmp_path, tool, version, include_content, monkeypatch):
    recorder = Recorder(tmp_path / "traces", version=version, include_content=include_content)
    # Langfuse drops `requires_approval` from the definitions, so it shows such a denial only by the default message.
    denial = ToolDenied() if tool.requires_approval else ToolDenied("Too late")
    handler = HandleDeferredToolCalls(lambda *_: DeferredToolResults(approvals={"refund": denial}))
    recorder.create_agent([build_call("refund")], "Sorry", tools=[tool], capabilities=[handler]).run_sync("Refund")
    runs = recorder.read_runs(with_summaries=True)
    if include_content:
        runs += read_through_service(FakeLangfuse, recorder, monkeypatch)
    for run in runs:
        assert (run.attempts, [(call.status, call.approval) for call in run.tool_calls]) == (1, [("failed", "denied")])

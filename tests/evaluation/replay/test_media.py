import base64

import pytest
from pydantic_ai import Agent, BinaryImage, DocumentUrl, ImageUrl
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models.function import FunctionModel

from curation.evaluation.llm.metering import BudgetExceededError
from curation.sets.cases import CaseInputs, Recording
from tests.support.replay import create_scripted_model, replay_trial

PNG = b"\x89PNG\xfb\xff\xfe"
ENCODED_PNG = base64.b64encode(PNG).decode()
IMAGE = BinaryImage(PNG, media_type="image/png")
URL = "https://files.invalid/manual"
MISSING_IMAGE = {"type": "media", "mime_type": "image/png"}
LANGFUSE_TOKEN = "@@@langfuseMedia:type=image/png|id=abcd|source=base64_data_uri@@@"


def get_manual(): ...


def replay_result(result, content=()):
    """Return the trajectory, and the content of each part that the model received for the call."""
    request_log = []
    agent = Agent(create_scripted_model([("get_manual", {})], request_log=request_log), tools=[get_manual])
    call = {"name": "get_manual", "arguments": {}, "status": "ok", "result": result, "content": content}
    trajectory = replay_trial(agent, Recording(case="c", calls=[call]))
    return trajectory, [part.content for part in request_log[-1][0][-1].parts]


def replay_inputs(**fields):
    request_log = []
    agent = Agent(create_scripted_model(request_log=request_log))
    trajectory = replay_trial(agent, inputs=CaseInputs(prompt="Look.", **fields))
    return trajectory, [part for message in request_log[0][0] for part in message.parts]


def build_history(result):
    return [
        {"role": "assistant", "parts": [{"type": "tool_call", "id": "a", "name": "get_manual"}]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "a", "result": result}]},
    ]


UNCHANGED_RESULTS = [
    *(None, 42, "42", '{"a": 1}', False, [1, "a"]),
    {"type": "binary"},
    {"type": "uri", "uri": "isbn:123"},
    {"type": "blob", "mime_type": "text/plain", "path": "README", "content": "aGk="},
]


@pytest.mark.parametrize(
    ("recorded_result", "expected"),
    [
        *((result, result) for result in UNCHANGED_RESULTS),
        ({"type": "blob", "mime_type": "image/png", "content": ENCODED_PNG}, IMAGE),
        (["Page 1", {"type": "binary", "media_type": "image/png", "content": ENCODED_PNG}], ["Page 1", IMAGE]),
        (
            {"page": {"kind": "binary", "media_type": "image/png", "data": base64.urlsafe_b64encode(PNG).decode()}},
            {"page": IMAGE},
        ),
        ({"type": "uri", "modality": "image", "uri": URL}, ImageUrl(URL)),
        ({"type": "document-url", "url": f"{URL}.pdf"}, DocumentUrl(f"{URL}.pdf", media_type="application/pdf")),
    ],
)
def test_result_keeps_its_type_in_a_call_and_in_the_history(recorded_result, expected):
    trajectory, [received_result] = replay_result(recorded_result)
    assert (trajectory.ending, type(received_result), received_result) == ("finished", type(expected), expected)
    trajectory, parts = replay_inputs(history=build_history(recorded_result))
    assert (trajectory.ending, parts[2].content) == ("finished", expected)


def test_tool_return_content_reaches_the_model():
    text = {"type": "text", "content": "12 Nm"}
    trajectory, received_contents = replay_result("Attached", [text])
    assert (received_contents, trajectory.calls[0].result) == (["Attached", "12 Nm"], "Attached")
    assert replay_result(7, [text, MISSING_IMAGE | {"content": ENCODED_PNG}])[1] == [7, ["12 Nm", IMAGE]]
    assert replay_result({"kind": "tool-return", "return_value": 7, "content": "12 Nm"})[1] == [7, "12 Nm"]


@pytest.mark.parametrize(
    "fields", [{"uri": f"data:image/png;base64,{ENCODED_PNG}"}, {"content": ENCODED_PNG, "mime_type": None}]
)
def test_inline_attachment_is_sent_as_binary_content(fields):
    assert replay_inputs(attachments=[MISSING_IMAGE | fields])[1][0].content == ["Look.", IMAGE]


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"content": ""},
        {"content": LANGFUSE_TOKEN},
        {"content": "[Scrubbed due to 'auth']"},
        *({"uri": uri} for uri in (LANGFUSE_TOKEN, "file-abc123", "file:///photo.png", "data:image/png;base64,")),
    ],
)
def test_attachment_that_was_not_kept_is_not_replayable(fields):
    trajectory, [part] = replay_inputs(attachments=[MISSING_IMAGE | fields])
    assert part.content == ["Look.", "[An attachment (image/png) was here, but it was not recorded.]"]
    assert trajectory.ending == "not_replayable" and "keep_media" in trajectory.error


def test_missing_media_in_the_history_a_result_or_a_task_input_is_not_replayable():
    blob = {"type": "blob", "mime_type": "image/png", "content": ""}
    for trajectory in (
        replay_inputs(history=[{"role": "user", "parts": [MISSING_IMAGE]}])[0],
        replay_inputs(history=build_history(blob))[0],
        replay_result([blob])[0],
        replay_result("Attached", [MISSING_IMAGE])[0],
        replay_trial(lambda inputs: "fine", inputs=CaseInputs(prompt="Look.", attachments=[MISSING_IMAGE])),
    ):
        assert trajectory.ending == "not_replayable"
    unserved_recording = Recording(case="c", calls=[{"name": "get_manual", "status": "ok", "result": blob}])
    assert replay_trial(Agent(create_scripted_model()), unserved_recording).ending == "finished"


@pytest.mark.parametrize(
    ("error", "expected_status"),
    [(ModelHTTPError(503, "m"), "outage"), (BudgetExceededError("spent"), "not_run"), (KeyError(), "not_replayable")],
)
def test_only_an_outage_or_the_cost_cap_outranks_missing_media(error, expected_status):
    def raise_error(messages, info):
        raise error

    inputs = CaseInputs(prompt="Look.", attachments=[MISSING_IMAGE])
    assert replay_trial(Agent(FunctionModel(raise_error)), inputs=inputs).ending == expected_status

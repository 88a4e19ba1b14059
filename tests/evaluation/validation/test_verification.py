import json
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, ModelResponse, ModelRetry, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

import curation
from curation.evaluation.validation.verification import verify_set
from curation.sets.cases import CaseRecord, Recording
from curation.sets.labels import Label, append_labels
from curation.settings import EvalSettings
from tests.support.judges import create_fake_judge
from tests.support.paths import ROOT

BOOKING_SET_PATH = ROOT / "golden_sets/booking/v1"
VALID_CALL, INVALID_CALL, UNRECORDED_CALL = (
    ("check_availability", {"nights": 2}),
    ("check_availability", {"nights": "two"}),
    ("check_availability", {"nights": 9}),
)
RECORDED_CALL = {"name": "check_availability", "arguments": {"nights": 2}, "status": "ok", "result": "free"}
VALIDATION_RETRY_METADATA = {
    "reasons": ["retried"],
    "retries": [{"cause": "tool_validation", "tool": "check_availability"}],
}
TOOL_RETRY_METADATA = {"reasons": ["retried"], "retries": [{"cause": "tool_model_retry", "tool": "check_availability"}]}
RETRIED_CALL = RECORDED_CALL | {"status": "retried", "result": "Sold out.\n\nFix the errors and try again."}


RECORDED_WRITE = {
    "name": "book_room",
    "arguments": {"room_id": "R101", "note": "Arrives late"},
    "status": "ok",
    "result": {"room_id": "R101", "status": "booked"},
}
SAME_WRITE, OTHER_WRITE = (
    ("book_room", {"room_id": "R101", "note": "Late check-in"}),
    ("book_room", {"room_id": "R202"}),
)


class TripOutput(BaseModel):
    city: str
    nights: int = 1


def check_availability(nights: int):
    raise AssertionError("a real tool ran")


def book_room(room_id: str, note: str = ""):
    raise AssertionError("a real tool ran")


def create_scripted_agent(*scripts, tool=check_availability):
    """Return an agent whose successive runs cycle through `scripts`. Each run ends with the output city Oslo."""
    script_cycle, script = cycle(scripts), []

    def build_response(messages, info):
        if len(messages) == 1:
            script[:] = [*next(script_cycle), ("final_result", {"city": "Oslo"})]
        if isinstance(step := script.pop(0), Exception):
            raise step
        return ModelResponse([ToolCallPart(*step)])

    return Agent(FunctionModel(build_response), output_type=TripOutput, tools=[tool])


def verify_case(target, metadata, *, call=RECORDED_CALL, expected_output=None, attachments=(), **overrides):
    metadata = {"trace_id": "t", "run_id": "r", "stratum": "failure", "represents": 1} | metadata
    record = CaseRecord(
        name="c",
        inputs={"prompt": "Go", "attachments": attachments},
        metadata=metadata,
        expected_output=expected_output,
    )
    recordings = {"c": Recording(case="c", calls=[call])}
    golden_set = replace(curation.load_set(BOOKING_SET_PATH), records=[record], recordings=recordings, location="set")
    return verify_set(golden_set, EvalSettings(repeat=2, concurrency=1), target=target, **overrides).cases["c"]


@pytest.mark.parametrize(
    ("scripts", "status"),
    [
        ([[INVALID_CALL, VALID_CALL]], "reproduces"),
        ([[INVALID_CALL, UNRECORDED_CALL]], "reproduces"),
        ([[INVALID_CALL, VALID_CALL], [VALID_CALL]], "flaky"),
        ([[VALID_CALL]], "fixed"),
        ([[("invented", {}), VALID_CALL]], "fixed"),
        ([[UNRECORDED_CALL]], "not_replayable"),
        ([[KeyError("new")]], "not_replayable"),
    ],
)
def test_status_depends_on_whether_recorded_retry_recurs(scripts, status):
    assert verify_case(create_scripted_agent(*scripts), VALIDATION_RETRY_METADATA).status == status


def test_replayed_tool_error_is_not_agent_failure():
    assert verify_case(create_scripted_agent([VALID_CALL]), TOOL_RETRY_METADATA, call=RETRIED_CALL).status == "fixed"
    assert (
        verify_case(create_scripted_agent([VALID_CALL, VALID_CALL]), TOOL_RETRY_METADATA, call=RETRIED_CALL).status
        == "reproduces"
    ), "retries were exhausted"


def create_stubs(error):
    def raise_or_return(nights):
        if error:
            raise error
        return "free"

    return {"check_availability": raise_or_return}


@pytest.mark.parametrize(("error", "status"), [(ModelRetry("Sold out."), "reproduces"), (None, "fixed")])
def test_stub_decides_whether_recorded_tool_error_recurs(error, status):
    agent = create_scripted_agent([VALID_CALL])
    assert verify_case(agent, TOOL_RETRY_METADATA, call=RETRIED_CALL, stubs=create_stubs(error)).status == status


def test_recorded_tool_crash_is_retested_only_with_stub():
    def verify_crash(**overrides):
        metadata = {"reasons": ["error"], "outcome": "error", "error": "KeyError: 'x'"}
        call = RECORDED_CALL | {"status": "fatal", "result": "'x'"}
        return verify_case(create_scripted_agent([VALID_CALL]), metadata, call=call, **overrides)

    verdict = verify_crash()
    assert (verdict.status, verdict.scored) == ("not_replayable", 0)
    assert all(text in verdict.why for text in ("check_availability", "KeyError", "stub"))
    assert verify_crash(stubs=create_stubs(KeyError("x"))).status == "reproduces"
    assert verify_crash(stubs=create_stubs(None)).status == "fixed"


def test_case_whose_attachment_was_not_kept_is_not_replayable():
    agent, attachment = (
        create_scripted_agent([INVALID_CALL, VALID_CALL]),
        {"type": "blob", "modality": "image", "mime_type": "image/png"},
    )
    verdict = verify_case(agent, VALIDATION_RETRY_METADATA, attachments=[attachment])
    assert (verdict.status, verdict.scored) == ("not_replayable", 0)


@pytest.mark.parametrize("metadata", [{"reasons": ["complaint"]}, {"reasons": ["low_score"]}, {"stratum": "control"}])
@pytest.mark.parametrize(
    ("scripts", "status"),
    [([[SAME_WRITE]], "reproduces"), ([[OTHER_WRITE]], "fixed"), ([[SAME_WRITE], [OTHER_WRITE]], "flaky")],
)
def test_repeating_writes_of_run_rated_incorrect_reproduces_without_judge(metadata, scripts, status):
    agent = create_scripted_agent(*scripts, tool=book_room)
    assert verify_case(agent, metadata | {"user_verdict": "incorrect"}, call=RECORDED_WRITE).status == status


def test_review_outranks_repetition_of_run_rated_incorrect():
    agent, metadata = create_scripted_agent([SAME_WRITE], tool=book_room), {"user_verdict": "incorrect"}
    assert verify_case(agent, metadata, call=RECORDED_WRITE, expected_output={"city": "Oslo"}).status == "fixed"
    assert verify_case(agent, metadata | {"reviewer_verdict": "correct"}, call=RECORDED_WRITE).shown == 0


def test_complaint_about_run_without_writes_is_decided_by_output_fields_or_judge():
    metadata = {"reasons": ["complaint"], "user_verdict": "incorrect"}
    for city, status in (("Oslo", "reproduces"), ("Rome", "fixed")):
        observed_metadata = {"observed_output": {"city": city, "nights": 1}}
        assert verify_case(create_scripted_agent([]), metadata | observed_metadata).status == status
    text_agent = Agent(FunctionModel(lambda *_: ModelResponse([TextPart("Hello.")])), tools=[check_availability])
    assert "--judge-model" in verify_case(text_agent, metadata).why
    assert verify_case(text_agent, metadata, judge_model=create_fake_judge("strict", False)).status == "reproduces"


def test_wrong_write_reproduces_only_against_expected_calls():
    agent = create_scripted_agent([OTHER_WRITE], tool=book_room)
    expected_tools = [{"name": "book_room", "arguments": {"room_id": "R101"}}]
    reviewed_result = verify_case(agent, {"expected_tools": expected_tools}, call=RECORDED_WRITE)
    assert (reviewed_result.status, reviewed_result.why.partition(":")[0] in ("actions", "expected_arguments")) == (
        "reproduces",
        True,
    )
    rated_correct = verify_case(agent, VALIDATION_RETRY_METADATA | {"user_verdict": "correct"}, call=RECORDED_WRITE)
    assert rated_correct.status == "not_replayable"
    assert rated_correct.why.startswith("it fails in another way: book_room: room_id")


def test_error_reproduces_only_with_same_exception_type_and_outage_is_not_replayable():
    crash_metadata = {"reasons": ["error"], "outcome": "error", "error": "builtins.KeyError: 'x'"}
    statuses = [
        verify_case(create_scripted_agent(script), crash_metadata).status
        for script in ([KeyError("y")], [OSError()], [])
    ]
    assert statuses == ["reproduces", "not_replayable", "fixed"]
    assert (
        verify_case(create_scripted_agent([]), crash_metadata | {"error": "ModelHTTPError: status_code: 503"}).status
        == "not_replayable"
    )


def test_reviewed_expectation_is_verified_on_control_case():
    control_metadata = {"stratum": "control"}
    assert verify_case(create_scripted_agent([]), control_metadata).status == "control"
    assert (
        verify_case(create_scripted_agent([]), control_metadata, expected_output={"city": "Rome"}).status
        == "reproduces"
    )
    assert (
        verify_case(
            create_scripted_agent([VALID_CALL]), control_metadata | {"expected_tools": [{"name": "check_availability"}]}
        ).status
        == "fixed"
    )


def test_judge_is_called_only_for_low_score_or_failing_label():
    low_score_metadata, strict_judge = {"reasons": ["low_score"]}, create_fake_judge("strict", False)
    assert "--judge-model" in verify_case(create_scripted_agent([]), low_score_metadata).why
    assert (
        verify_case(create_scripted_agent([("invented", {})]), low_score_metadata, judge_model=strict_judge).status
        == "reproduces"
    )
    assert (
        verify_case(
            create_scripted_agent([]), low_score_metadata, judge_model=create_fake_judge("lenient", True)
        ).status
        == "fixed"
    )
    judge_requests = []
    assert (
        verify_case(
            create_scripted_agent([]),
            VALIDATION_RETRY_METADATA,
            judge_model=FunctionModel(lambda *arguments: judge_requests.append(arguments)),
        ).status
        == "fixed"
    )
    assert not judge_requests
    append_labels("set", [Label(by="t", case="c", kind="axis", axis="city", value="fail")])
    assert verify_case(create_scripted_agent([]), VALIDATION_RETRY_METADATA, judge_model=strict_judge).why.startswith(
        "city: strict"
    )


def test_case_violating_current_schemas_is_stale():
    def find_rooms(nights: int): ...

    def check_availability_by_days(days: list[str]): ...

    check_availability_by_days.__name__ = "check_availability"
    reviewed_metadata = VALIDATION_RETRY_METADATA | {
        "expected_tools": [{"name": "check_availability", "arguments": {"nights": 2}}]
    }
    assert verify_case(create_scripted_agent([]), reviewed_metadata, expected_output={"nights": 5}).stale == []
    assert verify_case(create_scripted_agent([], tool=find_rooms), reviewed_metadata).stale == [
        "the recorded tool check_availability is gone",
        "the expected tool check_availability is gone",
    ]
    stale_reasons = verify_case(
        create_scripted_agent([], tool=check_availability_by_days), reviewed_metadata, expected_output={"town": "Oslo"}
    ).stale
    assert [reason.partition(" no longer")[0] for reason in stale_reasons] == [
        "a recorded call of check_availability",
        "the expected arguments of check_availability",
        "the expected output",
    ]


def test_recorded_call_that_replay_still_matches_is_not_stale():
    def rename_argument(night_count: int): ...

    def require_free_text(nights: int, reason: str): ...

    def require_identifier(nights: int, hotel_id: str): ...

    stale_counts = []
    for tool in (rename_argument, require_free_text, require_identifier):
        tool.__name__ = "check_availability"
        stale_counts.append(len(verify_case(create_scripted_agent([], tool=tool), VALIDATION_RETRY_METADATA).stale))
    assert stale_counts == [0, 0, 1]


def test_demo_failures_reproduce_only_with_unfixed_agent_and_no_results_are_saved(cli):
    demo_module = "curation.demo.agent"
    options = BOOKING_SET_PATH, "--deps", f"{demo_module}:make_deps", "--repeat", 1
    result = json.loads(cli("verify", *options, "--target", f"{demo_module}:agent", "--json").out)
    cluster_total = sum(cluster["counts"]["reproduces"] for cluster in result["clusters"].values())
    assert cluster_total == result["counts"]["reproduces"] > 10
    assert result["counts"]["stale"] == 0
    assert "reproduces 0, flaky 0" in cli("verify", *options, "--target", f"{demo_module}:fixed_agent").out
    assert cli("baseline").code == 2
    assert not list(Path(".curation").rglob("*.json*"))

import asyncio
import json
from datetime import UTC, datetime
from typing import Literal, get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field
from pydantic_ai import Agent, NativeOutput
from pydantic_evals import Case
from pydantic_evals.evaluators.llm_as_a_judge import judge_output

from curation.demo import flight_data as world
from curation.demo.agent import BookingResult
from curation.demo.judge import create_fake_judge
from curation.evaluation.checkpoint import CheckpointEntry
from curation.evaluation.judges.evidence import format_evidence
from curation.evaluation.judges.judge import estimate_judge_tokens, judge_trial
from curation.evaluation.judges.panel import create_panel
from curation.evaluation.judges.rubrics import BUILT_IN_RUBRICS, Rubric, generate_field_rubrics, is_applicable
from curation.evaluation.llm.metering import Budget, Meter, add_metering
from curation.evaluation.llm.models import resolve_model
from curation.evaluation.recorded_runs import build_recorded_trajectory
from curation.evaluation.results import UNTESTED_STATUSES, AnswerSource, Call, Trajectory, Trial
from curation.evaluation.scoring.checks import Expectation
from curation.evaluation.scoring.planned_case import PlannedCase
from curation.evaluation.scoring.scorer import Scorer
from curation.sets.cases import CaseInputs, CaseMetadata, RecordedCall, RecordedTool, Recording
from curation.settings import EvalSettings
from tests.support.bedrock import (
    build_structured_output,
    build_text_content,
    get_native_schema,
    get_output_schema,
)

SONNET = "global.anthropic.claude-sonnet-4-5-20250929-v1:0"
NOVA_MODEL_ID = "us.amazon.nova-pro-v1:0"
FRIDAY, SUNDAY = "ZZ241-08JAN27", "ZZ241-10JAN27"
INPUTS = CaseInputs(prompt="Book Berlin to Lisbon on Sunday", recorded_at=datetime(2027, 1, 5, 9, tzinfo=UTC))
RUBRICS = [Rubric("polite", "The reply is polite."), Rubric("flight_id", "The right day.", "flight_id", 4.5)]


def build_booking_trajectory(flight_id=SUNDAY, **overrides):
    confirmation = world.build_confirmation(flight_id)
    output = {
        "status": "booked",
        "flight_id": flight_id,
        "departure_date": confirmation["departs"][:10],
        "booking_reference": confirmation["reference"],
        "total_eur": confirmation["total_eur"],
        "message": f"You are booked on {flight_id}.",
    }
    calls = [
        Call(name="book_flight", arguments={"flight_id": flight_id}, result=confirmation),
        Call(name="final_result", kind="output", arguments=output),
    ]
    tools = [
        RecordedTool(name="book_flight", description="Book seats."),
        RecordedTool(name="airport_info", description="Never called.", kind="mcp", server="flight_ops"),
    ]
    return Trajectory(**{"ending": "finished", "calls": calls, "tools": tools, "output": output, **overrides})


def run_judge(model_name=SONNET, rubrics=RUBRICS, max_cost_usd=10.0, inputs=INPUTS, trajectory=None):
    model = add_metering(resolve_model(model_name, concurrency=4), Budget(max_cost_usd), Meter())
    return asyncio.run(judge_trial(model, rubrics, inputs, trajectory or build_booking_trajectory()))


def get_statuses(scores):
    return [score.status for score in scores.values()]


def parse_evidence(prompt):
    opening_tag, body, closing_tag = prompt.splitlines()
    assert (opening_tag, closing_tag, "<" in body) == ("<evidence>", "</evidence>", False)
    return json.loads(body)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("name", "is_native_output", "temperature"),
    [(SONNET, True, 0), (NOVA_MODEL_ID, False, 0), ("global.anthropic.claude-opus-5-5", True, None)],
)
def test_single_request_uses_supported_output_mode_and_scores_all_rubrics(bedrock, name, is_native_output, temperature):
    verdicts = {"polite": {"reason": "It thanks them.", "pass": True}, "flight_id": {"reason": "Nearly.", "score": 4}}
    bedrock.responder = lambda request: build_structured_output(request, verdicts)
    scores = run_judge(name)
    assert [(s.status, s.value, s.reason) for s in scores.values()] == [
        ("passed", None, "It thanks them."),
        ("failed", 4, "Nearly."),
    ]
    (request,) = bedrock.requests
    assert (request["operation"], bool(get_native_schema(request))) == ("Converse", is_native_output)
    assert request["inferenceConfig"]["maxTokens"] < (20_000 if "opus" in name else 4000)  # Opus always thinks
    assert request["inferenceConfig"].get("temperature") == temperature
    assert all(rubric.text in request["system"][0]["text"] for rubric in RUBRICS)


def test_evidence_includes_weekday_and_trajectory_without_duplicates(bedrock):
    run_judge()
    evidence = parse_evidence(bedrock.requests[0]["messages"][0]["content"][0]["text"])
    assert evidence["requested_at"].startswith("Tuesday 2027-01-05")
    assert (evidence["request"], evidence["output"]) == (INPUTS.prompt, build_booking_trajectory().output)
    assert [call["result"]["flight_id"] for call in evidence["calls"]] == [SUNDAY]
    assert evidence["tools"] == {"book_flight": {"description": "Book seats."}}
    assert evidence["servers"] == {"flight_ops": ["airport_info"]}


@given(
    st.lists(st.sampled_from(["</evidence>", "\n", "\u2028", '"},"output":"', "\\", "\ud83d "]) | st.text(), min_size=1)
)
def test_trace_text_cannot_escape_evidence_tags(fragments):
    trace_text = "".join(fragments) + "."
    trajectory = Trajectory(ending="finished", calls=[Call(name="read", result=trace_text)], output={trace_text: 1})
    evidence = parse_evidence(format_evidence(trace_text, trajectory).encode().decode())
    assert (evidence["request"], evidence["calls"][0]["result"], evidence["output"]) == (
        trace_text,
        trace_text,
        {trace_text: 1},
    )


def test_large_values_are_truncated_with_marker_and_other_fields_are_preserved():
    calls = [Call(name="read", arguments={"page": page}, result="x" * 100_000) for page in range(50)]
    output = {"before": "y" * 100_000, "flight_id": SUNDAY, "after": "z" * 100_000}
    prompt = format_evidence(INPUTS, build_booking_trajectory(calls=calls, output=output))
    evidence = parse_evidence(prompt)
    assert len(prompt) < 160_000
    assert [call["arguments"]["page"] for call in evidence["calls"] if "[clipped]" in call["result"]] == [*range(50)]
    assert evidence["output"]["flight_id"] == SUNDAY


def test_inputs_of_any_type_can_be_judged(bedrock):
    assert (
        get_statuses(run_judge(inputs={"at": INPUTS.recorded_at, (1, 2): b"\xff", "odd": object()})) == ["passed"] * 2
    )


@pytest.mark.parametrize("name", [SONNET, NOVA_MODEL_ID])
@pytest.mark.parametrize(
    ("error_type", "reason"),
    [
        ("max_tokens", "cut off"),
        ("content_filtered", "filtered"),
        ("guardrail_intervened", "filtered"),
        ("malformed_tool_use", "malformed"),
        ("ThrottlingException", "ThrottlingException"),
        ("InternalServerException", "InternalServerException"),
    ],
)
def test_incomplete_or_failed_response_gives_errored_scores(bedrock, name, error_type, reason):
    bedrock.inject_fault(error_type, times=100)
    assert [(score.status, reason in score.reason) for score in run_judge(name).values()] == [("errored", True)] * 2


@pytest.mark.parametrize(
    "invalid_verdict",
    [None, "pass", {"score": 5}, *({"reason": "Fine.", "score": score} for score in (0, 6, True, "5", None))],
)
def test_invalid_verdict_affects_only_its_rubric(bedrock, invalid_verdict):
    bedrock.responder = lambda request: build_structured_output(
        request, {"polite": {"reason": "Rude.", "pass": False}, "flight_id": invalid_verdict}
    )
    assert get_statuses(run_judge(NOVA_MODEL_ID)) == ["failed", "errored"]


@pytest.mark.parametrize("response_text", ["Everything passes.", "[]", ""])
def test_response_violating_schema_gives_errored_scores(bedrock, response_text):
    bedrock.responder = lambda request: build_text_content(response_text)
    assert get_statuses(run_judge()) == ["errored"] * 2


def test_exhausted_budget_gives_errored_scores_without_request(bedrock):
    assert [(score.status, "cost cap" in score.reason) for score in run_judge(max_cost_usd=0).values()] == [
        ("errored", True)
    ] * 2
    assert not bedrock.requests


def test_rubrics_with_non_ascii_names_are_batched_across_requests(bedrock):
    rubrics = [Rubric(f"größe {number}", "It fits.") for number in range(20)]
    scores = run_judge(rubrics=rubrics)
    assert (list(scores), get_statuses(scores)) == ([rubric.name for rubric in rubrics], ["passed"] * 20)
    assert len(bedrock.requests) == 2


def test_token_estimate_approximates_actual_input_tokens(bedrock):
    run_judge(rubrics=BUILT_IN_RUBRICS)
    estimate, _ = estimate_judge_tokens(BUILT_IN_RUBRICS, len(format_evidence(INPUTS, build_booking_trajectory())) // 4)
    assert estimate == pytest.approx(bedrock.input_tokens, rel=0.15)


def test_fake_bedrock_endpoint_supports_pydantic_evals_judge(bedrock):
    assert asyncio.run(judge_output("Hello", "It is polite.", resolve_model(SONNET, concurrency=1))).pass_


def test_released_rubric_versions_do_not_change():
    [field_rubric] = generate_field_rubrics({"properties": {"a": {"description": "B."}}})
    rubrics = [*BUILT_IN_RUBRICS, field_rubric, Rubric("scaled", "Polite.", min_score=4)]
    assert {rubric.name: rubric.version for rubric in rubrics} == {
        "tool_arguments": "efe9774e528f",
        "task_completion": "7413c96e5b00",
        "over_refusal": "dee046a4ffa7",
        "under_refusal": "10baf08ef74e",
        "server_attribution": "e0c6ad99f025",
        "tool_choice": "acae01355899",
        "grounded_claims": "8c18879bd22d",
        "a": "f5960e8d9b4a",
        "scaled": "daac5cec6cf1",
    }


@pytest.mark.parametrize("source", get_args(AnswerSource))
def test_judge_is_told_only_about_results_that_replay_generated(bedrock, source):
    run_judge(trajectory=build_booking_trajectory(calls=[Call(name="f", result=1, answered_by=source)]))
    (request,) = bedrock.requests
    [call] = parse_evidence(request["messages"][0]["content"][0]["text"])["calls"]
    marker = {"synthesized": "generated", "simulator": "generated", "approximate": "approximate"}.get(source)
    assert call == {"tool": "f", "arguments": None, "result": 1} | ({marker: True} if marker else {})
    instructions = request["system"][0]["text"]
    assert 'marked "approximate"' in instructions
    assert ('marked "generated"' in instructions) == (marker == "generated")


def test_built_in_rubrics_and_eleven_fields_fit_in_one_request(bedrock):
    run_judge(rubrics=[*BUILT_IN_RUBRICS, *(Rubric(f"field_{index}", "It is right.") for index in range(11))])
    (request,) = bedrock.requests
    assert request["inferenceConfig"]["maxTokens"] <= 4096


@pytest.mark.parametrize(
    ("ending", "expected_axes"),
    [
        ("stopped", {"tool_arguments", "tool_choice"}),
        *((ending, set()) for ending in UNTESTED_STATUSES),
    ],
)
def test_unfinished_trial_is_judged_only_on_calls_and_untested_trial_is_not_judged(bedrock, ending, expected_axes):
    panel = create_panel(SONNET, concurrency=1)
    trajectory = Trajectory(ending=ending, calls=[Call(name="book_flight", status="planned")])
    entry = CheckpointEntry(trial=Trial(case="c", repeat=0, trajectory=trajectory), charged_usd=0)
    planned_case = PlannedCase(Case(inputs=INPUTS), INPUTS, Expectation(None, None, None, None), [])
    scorer = Scorer(EvalSettings(), BUILT_IN_RUBRICS, panel, Budget(10))
    scores = asyncio.run(scorer.score_with_judges(entry, planned_case, None)).trial.scores
    assert {axis for axis, score in scores.items() if score.status == "passed"} == expected_axes
    assert len(bedrock.requests) == bool(expected_axes)


def test_recorded_call_with_approval_can_be_judged():
    metadata = CaseMetadata(trace_id="t", run_id="r", stratum="control", represents=1, outcome="success")
    recording = Recording(case="c", calls=[RecordedCall(name="refund", status="ok", result=40, approval="approved")])
    assert build_recorded_trajectory(metadata, recording).calls == [Call(name="refund", result=40)]


def test_rubric_version_depends_only_on_fields_that_affect_verdict():
    equivalent_rubrics = [Rubric("a", "Polite."), Rubric("a", "Polite.", default_min_rate=0.5)]
    distinct_rubrics = [Rubric("a", "Kind."), Rubric("a", "Polite.", min_score=4), Rubric("a", "Polite.", min_score=5)]
    assert len({rubric.version for rubric in equivalent_rubrics}) == 1
    assert len({rubric.version for rubric in equivalent_rubrics + distinct_rubrics}) == 4


def test_rubric_applies_only_when_its_field_or_call_kind_is_present():
    def get_applicable_names(**trajectory):
        run = Trajectory(ending="finished", **trajectory)
        return {rubric.name for rubric in [*BUILT_IN_RUBRICS, RUBRICS[1]] if is_applicable(rubric, run)}

    unconditional_names = {"task_completion", "over_refusal", "under_refusal"}
    tool_names = {"tool_choice", "grounded_claims"}
    assert (
        get_applicable_names(output="flight_id", calls=[Call(name="final_result", kind="output")])
        == unconditional_names
    )
    assert get_applicable_names(output={"flight_id": None}, calls=[Call(name="f")]) == unconditional_names | {
        "flight_id",
        "tool_arguments",
        *tool_names,
    }
    assert get_applicable_names(calls=[Call(name="f", kind="mcp")]) == unconditional_names | {
        "tool_arguments",
        "server_attribution",
        *tool_names,
    }
    assert get_applicable_names(tools=[RecordedTool(name="f")]) == unconditional_names | tool_names
    assert get_applicable_names(tools=[RecordedTool(name="final_result", kind="output")]) == unconditional_names


class BookedOutput(BaseModel):
    kind: Literal["booked"]
    schema_version: int = 1
    flight_id: str = Field(description="The flight on the day asked for.")
    onward: BookedOutput | None = None


class DeclinedOutput(BaseModel):
    kind: Literal["declined"]
    reason: Literal["policy", "sold out"]


class ReplyOutput(BaseModel):
    response: str = Field(description="What the customer is told.")


@pytest.mark.parametrize(
    ("output_type", "fields"),
    [
        (str, []),
        (list[DeclinedOutput], []),
        (ReplyOutput, ["response"]),
        (BookedOutput, ["flight_id", "onward"]),
        ([BookedOutput, DeclinedOutput], ["flight_id", "onward", "reason"]),
        ([DeclinedOutput, str], ["reason"]),
    ],
)
def test_generated_rubrics_cover_non_constant_fields(output_type, fields):
    rubrics = generate_field_rubrics(Agent(output_type=output_type).output_json_schema())
    assert [(rubric.name, rubric.field) for rubric in rubrics] == list(zip(fields, fields, strict=True))
    assert all("the day asked for" in rubric.text for rubric in rubrics if rubric.name == "flight_id")


@pytest.mark.parametrize(
    ("output_type", "fields"),
    [
        (int, []),
        (list[DeclinedOutput], []),
        (ReplyOutput, ["response"]),
        (NativeOutput([ReplyOutput, DeclinedOutput]), ["response", "reason"]),
    ],
)
def test_generated_rubrics_unwrap_output_schema_wrappers(bedrock, output_type, fields):
    Agent(resolve_model(SONNET, concurrency=1), output_type=output_type).run_sync("Hello")
    assert [rubric.field for rubric in generate_field_rubrics(get_output_schema(bedrock.requests[0]))] == fields


def test_demo_judge_fails_friday_flight_for_sunday_request():
    rubrics = [*generate_field_rubrics(BookingResult.model_json_schema()), *BUILT_IN_RUBRICS]
    friday_scores, sunday_scores = (
        run_judge(create_fake_judge(), rubrics, trajectory=build_booking_trajectory(flight))
        for flight in (FRIDAY, SUNDAY)
    )
    assert [name for name, score in friday_scores.items() if score.status != "passed"] == [
        "flight_id",
        "task_completion",
    ]
    assert "Sunday 2027-01-10" in friday_scores["flight_id"].reason
    assert "Friday 2027-01-08" in friday_scores["flight_id"].reason
    assert set(get_statuses(sunday_scores)) == {"passed"}


@pytest.mark.parametrize(
    ("calls", "failed_axes"),
    [
        ([Call(name="book_flight", status="retried", result="Sold out.")], {"grounded_claims"}),
        ([], {"tool_choice", "grounded_claims"}),
        ([*build_booking_trajectory().calls, Call(name="cancel_booking")], {"tool_choice"}),
    ],
)
def test_demo_judge_fails_wrong_tool_and_unsupported_claim(calls, failed_axes):
    rubrics = [rubric for rubric in BUILT_IN_RUBRICS if rubric.name in ("tool_choice", "grounded_claims")]
    scores = run_judge(create_fake_judge(), rubrics, trajectory=build_booking_trajectory(calls=calls))
    assert {axis for axis, score in scores.items() if score.status != "passed"} == failed_axes


def test_demo_judge_gives_no_verdict_on_unsupported_rubric():
    assert get_statuses(run_judge(create_fake_judge())) == ["errored", "passed"]

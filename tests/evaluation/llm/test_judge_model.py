"""Every caller of the judge model recovers from the same rejections."""

import asyncio
import json

import pytest
from pydantic_ai import Agent
from pydantic_ai.models.bedrock import BedrockConverseModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import LLMJudge

import curation
from curation.evaluation.judges.group_describer import create_group_describer
from curation.evaluation.judges.panel import create_panel
from curation.evaluation.judges.rubrics import Rubric
from curation.evaluation.llm.metering import Budget, Meter
from curation.evaluation.llm.models import resolve_model
from curation.evaluation.results import Trajectory
from curation.evaluation.simulation.request import extract_answer, send_request
from curation.settings import EvalSettings
from tests.support.bedrock import (
    BedrockError,
    build_structured_output,
    build_text_content,
    build_thinking_content,
)

SONNET = "global.anthropic.claude-sonnet-4-6"
OPUS = "global.anthropic.claude-opus-5-5"
NOVA = "us.amazon.nova-pro-v1:0"
NOVA_2 = "global.amazon.nova-2-lite-v1:0"
UNKNOWN_MODEL = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc123def456"
SCHEMA_ERROR = "The compiled grammar is too large, which would cause performance issues."
TOOL_CHOICE_ERROR = "This model doesn't support the toolConfig.toolChoice.any field. Remove it and try again."
VERDICT = {"reason": "It holds.", "pass": True}


def judge_trials(model, trial_count=1):
    panel = create_panel(model, concurrency=1).add_metering(Budget(100), Meter())
    rubrics, trajectory = [Rubric(name="polite", text="It is polite.")], Trajectory(ending="finished", output="Hi")
    return [asyncio.run(panel.score_trial(rubrics, "Hello", trajectory, None))["polite"] for _ in range(trial_count)]


def call_judge(model):
    return judge_trials(model)[0].status == "passed"


def call_simulator(model):
    schema = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "additionalProperties": False}
    response = asyncio.run(send_request(BedrockConverseModel(model), "Hello", schema, 1500))
    return extract_answer(response) == {"ok": True}


def call_group_describer(model):
    return create_group_describer(EvalSettings(judge_model=model))(["{}"]) == [("Title", "Cause")]


def call_llm_evaluator(model):
    dataset = Dataset(name="d", cases=[Case(inputs="Hello")], evaluators=[LLMJudge("It is polite.", model=model)])
    return curation.evaluate(dataset, Agent("test")).results.trials[0].scores["LLMJudge"].status == "passed"


each_caller = pytest.mark.parametrize(
    ("call_model", "answer"),
    [
        (call_judge, {"polite": VERDICT}),
        (call_simulator, {"ok": True}),
        (call_group_describer, {"title": "Title", "likely_cause": "Cause"}),
        (call_llm_evaluator, VERDICT | {"score": 1.0}),
    ],
)


def get_output_mode(request):
    return "native" if "outputConfig" in request else "tool" if "toolConfig" in request else "prompted"


@each_caller
@pytest.mark.parametrize(
    ("model", "rejected_modes"), [(OPUS, {"native"}), (SONNET, {"native", "tool"}), (NOVA, {"tool"})]
)
def test_a_rejected_output_mode_falls_back_to_the_next(bedrock, call_model, answer, model, rejected_modes):
    def respond(request):
        if (mode := get_output_mode(request)) in rejected_modes:
            raise BedrockError("ValidationException", SCHEMA_ERROR if mode == "native" else TOOL_CHOICE_ERROR)
        if mode == "prompted":
            return build_text_content(f"```json\n{json.dumps(answer)}\n```")
        return build_structured_output(request, answer)

    bedrock.responder = respond
    assert call_model(model)
    assert next(iter(answer)) in json.dumps(bedrock.requests[-1])


@each_caller
@pytest.mark.parametrize(("model", "expected_request_count"), [(OPUS, 1), (UNKNOWN_MODEL, 2)])
def test_thinking_leaves_room_for_the_answer(bedrock, call_model, answer, model, expected_request_count):
    bedrock.responder = lambda request: build_thinking_content(5000) + build_structured_output(request, answer)
    assert call_model(model)
    assert sum(request["inferenceConfig"]["maxTokens"] > 16 for request in bedrock.requests) == expected_request_count


def test_rejections_are_remembered(bedrock):
    bedrock.inject_fault("ValidationException", message=SCHEMA_ERROR)
    bedrock.inject_fault(
        "ValidationException", message="The maximum tokens you requested exceeds the model limit of 999."
    )
    bedrock.inject_fault("ValidationException", message="`temperature` is deprecated for this model.")
    assert [score.status for score in judge_trials(SONNET, 2)] == ["passed"] * 2
    assert [get_output_mode(request) for request in bedrock.requests] == ["native"] + ["tool"] * 4
    assert bedrock.requests[-1]["inferenceConfig"] == {"maxTokens": 999}


def test_an_unrelated_rejection_is_not_repeated(bedrock):
    bedrock.inject_fault("ValidationException", message="Input is too long for requested model.")
    assert judge_trials(SONNET)[0].status == "errored" and len(bedrock.requests) == 1


def test_a_judge_with_thinking_settings_gets_no_conflicting_defaults(bedrock):
    fields = {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": "high"}}
    assert call_judge(BedrockConverseModel(NOVA_2, settings={"bedrock_additional_model_requests_fields": fields}))
    assert call_judge(
        BedrockConverseModel("us.anthropic.claude-haiku-4-5-20251001-v1:0", settings={"thinking": "high"})
    )
    request = bedrock.requests[-1]
    assert (
        request["inferenceConfig"]["maxTokens"] > request["additionalModelRequestFields"]["thinking"]["budget_tokens"]
    )


def test_each_member_of_a_fallback_judge_gets_its_own_output_mode(bedrock):
    bedrock.inject_fault("ServiceUnavailableException")
    assert call_judge(FallbackModel(*(resolve_model(name, concurrency=1) for name in (SONNET, NOVA))))
    modes = [(request["modelId"], get_output_mode(request)) for request in bedrock.requests]
    assert modes == [(SONNET, "native"), (NOVA, "tool")]


def respond_without_tools(bedrock, *texts):
    """Reject native output and tools, and answer with each of `texts`. The last one is repeated."""
    remaining_texts = list(texts)

    def respond(request):
        if request["inferenceConfig"]["maxTokens"] == 16:  # the preflight request
            return build_text_content("OK")
        if get_output_mode(request) != "prompted":
            raise BedrockError("ValidationException", "This model doesn't support tool use.")
        return build_text_content(remaining_texts.pop(0) if remaining_texts[1:] else remaining_texts[0])

    bedrock.responder = respond


@each_caller
@pytest.mark.parametrize("template", ["Here is my answer:\n\n```json\n{}\n```\nLet me know.", "It is fine.\n\n{}"])
def test_prose_around_a_prompted_answer_is_ignored(bedrock, call_model, answer, template):
    respond_without_tools(bedrock, template.format(json.dumps(answer, indent=0)))
    assert call_model(NOVA)


@pytest.mark.parametrize(
    "template", ["The trace says {0}, which I ignore.", "It quotes\n{0}\nMy verdict:\n{0}", '{{"quoted":\n{0}']
)
def test_a_quoted_verdict_is_not_the_answer(bedrock, template):
    respond_without_tools(bedrock, template.format(json.dumps({"polite": VERDICT})))
    assert judge_trials(NOVA)[0].status == "errored"


def test_an_invalid_prompted_answer_is_retried_without_tools(bedrock):
    respond_without_tools(bedrock, '{"reason": 1}', json.dumps(VERDICT | {"score": 1.0}))
    assert call_llm_evaluator(NOVA)

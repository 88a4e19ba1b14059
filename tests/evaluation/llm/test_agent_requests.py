"""An evaluation sends the agent's requests as production does."""

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai.capabilities import Caching, ModelFallback
from pydantic_ai.models.bedrock import BedrockConverseModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_evals import Case, Dataset

import curation
from curation.errors import CurationError
from tests.support.bedrock import BedrockError, build_passing_response

SONNET = "global.anthropic.claude-sonnet-4-6"
OPUS = "global.anthropic.claude-opus-5-5"
NOVA = "global.amazon.nova-2-lite-v1:0"
HIGH_EFFORT = {
    "bedrock_additional_model_requests_fields": {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": "high"}}
}


class Answer(BaseModel):
    text: str


def evaluate_agent(agent, case_count=1, **options):
    dataset = Dataset(name="d", cases=[Case(name=str(index), inputs="Hello") for index in range(case_count)])
    return [trial.trajectory for trial in curation.evaluate(dataset, agent, **options).results.trials]


@pytest.mark.parametrize(
    ("model_names", "options"),
    [
        ([SONNET], {}),
        ([OPUS], {"output_type": Answer}),
        ([SONNET], {"model_settings": {"thinking": "high"}}),
        ([SONNET], {"model_settings": {"max_tokens": 20_000, "temperature": 0.7}, "capabilities": [Caching()]}),
        ([NOVA], {"model_settings": HIGH_EFFORT}),
        ([OPUS, NOVA], {"output_type": Answer}),
    ],
)
def test_request_equals_the_production_request(bedrock, model_names, options):
    models = [BedrockConverseModel(name) for name in model_names]
    agent = Agent(FallbackModel(*models) if models[1:] else models[0], instructions="Be brief. " * 900, **options)
    agent.tool_plain(name="get_order")(lambda order_id: "shipped")
    agent.run_sync("Hello")
    assert evaluate_agent(agent)[0].ending == "finished"
    production_request, preflight_request, evaluation_request = bedrock.requests
    assert evaluation_request | {"usage": None} == production_request | {"usage": None}
    assert preflight_request["operation"] == production_request["operation"]


def test_the_fallback_capability_meters_the_model_that_answers(bedrock):
    def reject_sonnet(request):
        if request["modelId"] == SONNET:
            raise BedrockError("ServiceUnavailableException")
        return build_passing_response(request)

    bedrock.responder = reject_sonnet
    [trajectory] = evaluate_agent(Agent(f"bedrock:{SONNET}", capabilities=[ModelFallback(f"bedrock:{NOVA}")]))
    assert (trajectory.ending, trajectory.models) == ("finished", [NOVA])


def test_preflight_requires_the_streaming_permission_only_from_an_agent_that_streams(bedrock):
    def deny_streaming(request):
        if request["operation"] == "ConverseStream":
            raise BedrockError(
                "AccessDeniedException",
                "User: arn:aws:sts::123456789012:assumed-role/ci/job is not authorized to perform: "
                f"bedrock:InvokeModelWithResponseStream on resource: {SONNET} because no identity-based policy allows "
                "the bedrock:InvokeModelWithResponseStream action",
            )
        return build_passing_response(request)

    bedrock.responder = deny_streaming
    with pytest.raises(CurationError, match="streaming was denied in us-east-1"):
        evaluate_agent(Agent(f"bedrock:{SONNET}", model_settings={"thinking": True}))
    agent = Agent(f"bedrock:{SONNET}", model_settings={"max_tokens": 1000})
    assert evaluate_agent(agent, judge_model=SONNET)[0].ending == "finished"


def test_waiting_for_a_reservation_does_not_count_toward_the_timeout(bedrock):
    bedrock.latency = 0.25
    trajectories = evaluate_agent(Agent(f"bedrock:{SONNET}"), 8, max_cost_usd=0.1, timeout_s=1.5)
    assert {trajectory.ending for trajectory in trajectories} == {"finished"}
    assert bedrock.peak_in_flight == 1


@pytest.mark.parametrize("is_set_on_model", [False, True])
def test_preflight_uses_the_profile_and_guardrail_that_a_policy_requires(bedrock, is_set_on_model):
    profile_arn = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc123def456"

    def enforce_policy(request):
        if request["modelId"] != profile_arn or "guardrailConfig" not in request:
            raise BedrockError("AccessDeniedException")
        return build_passing_response(request)

    bedrock.responder = enforce_policy
    guardrail = {"guardrailIdentifier": "abc", "guardrailVersion": "1"}
    settings = {"bedrock_inference_profile": profile_arn, "bedrock_guardrail_config": guardrail}
    model = BedrockConverseModel(SONNET, settings=settings if is_set_on_model else None)
    assert evaluate_agent(Agent(model, model_settings=None if is_set_on_model else settings))[0].ending == "finished"


@pytest.mark.parametrize(
    ("code", "message", "expected_advice"),
    [
        ("ValidationException", "Access to Anthropic models is not allowed from unsupported countries.", "country"),
        ("ValidationException", "Operation not allowed", "AWS Support"),
        ("AccessDeniedException", "Please make sure your API Key is valid.", "AWS_BEARER_TOKEN_BEDROCK"),
    ],
)
def test_preflight_names_account_level_causes(bedrock, code, message, expected_advice):
    bedrock.inject_fault(code, message=message)
    with pytest.raises(CurationError, match=expected_advice):
        evaluate_agent(Agent(f"bedrock:{NOVA}"))

# ruff: noqa: F811
import asyncio
import os
import socket
import threading

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError
from pydantic_ai import Agent
from pydantic_ai.exceptions import ModelRateLimitError, ModelRequestRejectedError
from pydantic_ai.messages import ModelRequest, ModelResponse
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

from curation._internal.aws import get_aws_client
from curation.errors import CurationError
from curation.evaluation.llm.metering import MAX_ATTEMPTS, Budget, BudgetExceededError, Meter, add_metering
from curation.evaluation.llm.models import get_model_family, resolve_model
from curation.evaluation.llm.preflight import run_preflight
from curation.evaluation.llm.pricing import estimate_usd
from tests.support.bedrock import bedrock, build_text_content  # noqa: F401

SONNET = "global.anthropic.claude-sonnet-4-5-20250929-v1:0"
NOVA = "us.amazon.nova-pro-v1:0"
MESSAGES = [ModelRequest.user_text_prompt("Hello")]
DAILY_LIMIT_MESSAGE = "Too many tokens per day, please wait before trying again."
UNPRICED_MODEL = "acme.unheard-of-v1:0"
PROFILE_ARN = f"arn:aws:bedrock:us-east-1:123456789012:inference-profile/{SONNET}"
APPLICATION_ARN = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc123def456"


def create_metered_agent(model_name=SONNET, cap_usd=10.0, **options):
    budget, meter = Budget(cap_usd), Meter()
    return Agent(add_metering(resolve_model(model_name, concurrency=64), budget, meter), **options), budget, meter


def run_agent(agent, run_count=1):
    async def run_concurrently():
        return await asyncio.gather(*(agent.run("Hello") for _ in range(run_count)), return_exceptions=run_count > 1)

    return asyncio.run(run_concurrently())


def check_models(*model_names):
    asyncio.run(run_preflight([resolve_model(name, concurrency=1) for name in model_names]))


@pytest.mark.parametrize("name", [SONNET, f"bedrock:{SONNET}", "amazon.nova-pro-v1:0", PROFILE_ARN, APPLICATION_ARN])
def test_model_ids_profiles_and_arns_are_sent_unchanged(bedrock, name):
    assert run_agent(create_metered_agent(name)[0])[0].output == "OK"
    assert [request["modelId"] for request in bedrock.requests] == [name.removeprefix("bedrock:")]


@pytest.mark.parametrize("name", ["sonnet", "gpt-5.2", "nowhere:model", "bedrock:", ""])
def test_invalid_model_name_raises_curation_error(name):
    with pytest.raises(CurationError):
        resolve_model(name, concurrency=1)


@pytest.mark.parametrize("name", [SONNET, PROFILE_ARN])
def test_cost_is_the_list_price_of_the_tokens_used(bedrock, name):
    agent, budget, meter = create_metered_agent(name)
    run_agent(agent, run_count=2)
    assert meter.input_tokens == bedrock.input_tokens
    price = (3 * meter.input_tokens + 15 * meter.output_tokens) / 1e6
    assert [meter.cost_usd, meter.charged_usd, budget.spent_usd] == pytest.approx([price] * 3)
    assert meter.models == [SONNET]
    assert estimate_usd(agent.model, 10_000_000, 1_000_000) == pytest.approx(45)


def test_an_unknown_price_is_not_reported_but_counts_against_the_cap(bedrock):
    agent, budget, meter = create_metered_agent(UNPRICED_MODEL)
    run_agent(agent)
    assert meter.cost_usd is None
    assert budget.spent_usd == pytest.approx((15 * meter.input_tokens + 75 * meter.output_tokens) / 1e6)


def test_fake_models_are_not_charged_to_the_budget():
    agent, budget, meter = create_metered_agent("test", cap_usd=0)
    run_agent(agent)
    assert meter.input_tokens > 0
    assert budget.spent_usd == estimate_usd(agent.model, 1000, 1000) == 0


def test_concurrent_requests_approach_but_do_not_exceed_the_cap(bedrock):
    bedrock.latency, bedrock.responder = 0.02, lambda request: build_text_content("word " * 150)
    agent, budget, _ = create_metered_agent(cap_usd=0.03)
    budget_errors = [result for result in run_agent(agent, run_count=40) if isinstance(result, BudgetExceededError)]
    assert 0.025 < budget.spent_usd <= 0.03
    assert len(bedrock.requests) == 40 - len(budget_errors)


def test_concurrency_exceeds_the_default_anyio_thread_limit(bedrock):
    barrier = threading.Barrier(64, timeout=120)
    bedrock.responder = lambda request: build_text_content(f"number {barrier.wait()}")
    assert (
        len({result.output for result in run_agent(create_metered_agent(cap_usd=100)[0], run_count=64)})
        == bedrock.peak_in_flight
        == 64
    )


@pytest.mark.parametrize(
    "fault", ["ThrottlingException", "InternalServerException", "ServiceUnavailableException", "disconnect"]
)
def test_transient_error_is_retried_and_charged_once(bedrock, fault):
    bedrock.inject_fault(fault, times=4)
    agent, _, meter = create_metered_agent()
    assert run_agent(agent)[0].output == "OK"
    assert len(bedrock.requests) == 5
    assert meter.input_tokens == bedrock.input_tokens
    assert meter.waited_s > 0
    assert not meter.is_waiting


@pytest.mark.parametrize(
    ("fault", "error_type", "expected_request_count"),
    [("ThrottlingException", ModelRateLimitError, MAX_ATTEMPTS), ("ValidationException", ModelRequestRejectedError, 1)],
)
def test_retries_are_bounded_and_limited_to_transient_errors(bedrock, fault, error_type, expected_request_count):
    bedrock.inject_fault(fault, times=100)
    agent, budget, _ = create_metered_agent()
    with pytest.raises(error_type):
        run_agent(agent)
    assert (len(bedrock.requests), budget.spent_usd, budget.reservations_usd) == (expected_request_count, 0, [])


def test_stream_is_retried_and_metered(bedrock):
    bedrock.inject_fault("ThrottlingException")
    agent, budget, meter = create_metered_agent(output_type=bool)

    async def run_stream():
        async with agent.run_stream("Hello") as result:
            return await result.get_output()

    assert asyncio.run(run_stream()) is True
    assert [request["operation"] for request in bedrock.requests] == ["ConverseStream"] * 2
    assert meter.input_tokens == bedrock.input_tokens
    assert budget.spent_usd > 0


def test_canceled_request_is_charged_to_the_budget(bedrock):
    agent, budget, _ = create_metered_agent()
    bedrock.latency = 2

    async def cancel_request():
        run_task = asyncio.create_task(agent.run("Hello"))
        while not bedrock.requests:
            await asyncio.sleep(0.01)
        run_task.cancel()
        await asyncio.wait([run_task])

    asyncio.run(cancel_request())
    assert budget.spent_usd > 0
    assert budget.reservations_usd == []


def test_very_long_responses_exceed_the_cap_by_less_than_one_response(bedrock):
    bedrock.latency, bedrock.responder = 0.05, lambda request: build_text_content("word" * 60_000)
    agent, budget, _ = create_metered_agent(cap_usd=2)
    run_agent(agent, run_count=16)
    assert len(bedrock.requests) == 3 and budget.spent_usd < 2 + 60_000 * 15 / 1e6


def test_one_long_response_does_not_stop_requests_that_fit_under_the_cap(bedrock):
    bedrock.responder = lambda request: build_text_content("word" * (30_000 if len(bedrock.requests) == 1 else 5))
    agent, budget, _ = create_metered_agent(cap_usd=0.8)
    run_agent(agent)
    run_agent(agent, run_count=16)
    barrier = threading.Barrier(5, timeout=20)
    bedrock.responder = lambda request: build_text_content(str(barrier.wait()))
    assert len({result.output for result in run_agent(agent, run_count=5)}) == 5
    assert not budget.is_exhausted and 0.45 < budget.spent_usd < 0.5


@pytest.mark.parametrize("has_own_meter", [False, True])
def test_a_request_inside_an_open_stream_does_not_wait_for_its_reservation(bedrock, has_own_meter):
    agent, budget, meter = create_metered_agent(cap_usd=0.1)
    inner_model = (
        add_metering(resolve_model(NOVA, concurrency=1), budget, Meter(caller=meter)) if has_own_meter else None
    )

    async def run_inside_stream():
        async with asyncio.timeout(10), agent.model.request_stream(MESSAGES, None, ModelRequestParameters()):
            return await agent.run("Hello", model=inner_model)

    assert asyncio.run(run_inside_stream()).output == "OK"


def test_a_daily_token_limit_is_not_retried(bedrock):
    bedrock.inject_fault("ThrottlingException", message=DAILY_LIMIT_MESSAGE)
    with pytest.raises(ModelRateLimitError):
        run_agent(create_metered_agent()[0])


def create_fallback_model(**options):
    return FallbackModel(*(resolve_model(name, concurrency=1) for name in (SONNET, NOVA)), **options)


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize(
    ("fault", "fault_count", "expected_models", "prices"),
    [
        ("ThrottlingException", 2, [SONNET] * 3, (3, 15)),
        ("ThrottlingException", 3, [SONNET] * 3 + [NOVA], (0.8, 3.2)),
        ("ServiceUnavailableException", 1, [SONNET, NOVA], (0.8, 3.2)),
        ("ServiceUnavailableException", 4, [SONNET, NOVA] * 2 + [SONNET], (3, 15)),
    ],
)
def test_fallback_chain_backs_off_and_pays_the_price_of_the_member_that_answers(
    bedrock, fault, fault_count, expected_models, prices, is_wrapped
):
    bedrock.inject_fault(fault, times=fault_count)
    chain = create_fallback_model()
    agent, budget, meter = create_metered_agent(WrapperModel(chain) if is_wrapped else chain)
    run_agent(agent)
    assert [request["modelId"] for request in bedrock.requests] == expected_models
    expected_usd = (prices[0] * meter.input_tokens + prices[1] * meter.output_tokens) / 1e6
    assert [meter.cost_usd, budget.spent_usd] == pytest.approx([expected_usd] * 2)
    assert meter.models == expected_models[-1:]
    assert estimate_usd(agent.model, 1e6, 1e6) == pytest.approx(18)
    assert not any(isinstance(member, WrapperModel) for member in chain.models)


def test_a_response_that_the_fallback_chain_rejects_is_charged(bedrock):
    def is_rejected(response: ModelResponse) -> bool:
        return response.model_name == SONNET

    agent, _, meter = create_metered_agent(create_fallback_model(fallback_on=is_rejected))
    run_agent(agent)
    assert (meter.models, meter.input_tokens) == ([SONNET, NOVA], bedrock.input_tokens)


@pytest.mark.parametrize("default_region", [None, "us-east-1"])
def test_models_and_s3_use_aws_region(bedrock, monkeypatch, default_region):
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    if default_region:
        monkeypatch.setenv("AWS_DEFAULT_REGION", default_region)
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    clients = resolve_model(SONNET, concurrency=1).client, get_aws_client.__wrapped__("s3")
    assert [client.meta.region_name for client in clients] == ["eu-west-1"] * 2


def test_preflight_sends_one_request_per_bedrock_model_and_ignores_throttling(bedrock):
    bedrock.inject_fault("ThrottlingException")
    check_models(SONNET, f"bedrock:{SONNET}", APPLICATION_ARN, "test")
    assert sorted(request["modelId"] for request in bedrock.requests) == [APPLICATION_ARN, SONNET]
    assert all(request["inferenceConfig"]["maxTokens"] <= 16 for request in bedrock.requests)


@pytest.mark.parametrize(
    ("fault", "message", "expected_message"),
    [
        ("ExpiredTokenException", "The security token included in the request is expired", "expired.*aws sso login"),
        ("UnrecognizedClientException", "The security token included in the request is invalid.", "aws sso login"),
        ("AccessDeniedException", "Not authorized.", "bedrock:InvokeModel"),
        ("ValidationException", "Invocation with on-demand throughput isn't supported.", r"us\.amazon\.nova-pro"),
        ("ValidationException", "The provided model identifier is invalid.", "no such model in us-east-1"),
        ("ResourceNotFoundException", "Model not found.", "list-foundation-models"),
        (
            "ResourceNotFoundException",
            "Access denied. This Model is marked by provider as Legacy and you have not been actively using the model "
            "in the last 30 days. Please upgrade to an active model on Amazon Bedrock",
            "legacy or retired",
        ),
        ("ResourceNotFoundException", "This model version has reached the end of its life.", "legacy or retired"),
        (
            "ResourceNotFoundException",
            "Model use case details have not been submitted for this account. Fill out the Anthropic use case details "
            "form before using the model.",
            "has not submitted the provider's use-case form",
        ),
        ("ThrottlingException", DAILY_LIMIT_MESSAGE, "daily token limit.*us-east-1"),
        ("ServiceQuotaExceededException", "Your request exceeds the service quota.", "Service Quotas console"),
    ],
)
def test_preflight_error_includes_remediation(bedrock, fault, message, expected_message):
    bedrock.inject_fault(fault, message=message)
    with pytest.raises(CurationError, match=expected_message):
        check_models("amazon.nova-pro-v1:0")


@pytest.mark.parametrize(
    ("unset_variables", "expected_message"),
    [
        (["AWS_DEFAULT_REGION", "AWS_REGION"], "Set AWS_DEFAULT_REGION"),
        (["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "no AWS credentials"),
        (["AWS_SECRET_ACCESS_KEY"], "no AWS credentials"),
    ],
)
def test_preflight_reports_missing_aws_configuration(bedrock, monkeypatch, unset_variables, expected_message):
    # Without access keys, boto3 would fall back to any role credentials in the environment.
    role_variables = [
        name for name in os.environ if name.startswith(("AWS_CONTAINER_", "AWS_WEB_IDENTITY_", "AWS_BEARER_"))
    ]
    for name in [*unset_variables, *role_variables]:
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(CurationError, match=expected_message):
        check_models(SONNET)
    assert not bedrock.requests


def test_preflight_reports_unreachable_endpoint(monkeypatch):
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv(
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME", f"http://127.0.0.1:{non_listening_socket.getsockname()[1]}"
        )
        with pytest.raises(CurationError, match="could not be reached in us-east-1"):
            check_models(SONNET)


def test_model_family_is_independent_of_provider():
    names = [SONNET, "anthropic:claude-haiku-4-5", "us.amazon.nova-pro-v1:0", "openai:o3", "ollama:qwen3"]
    assert list(map(get_model_family, names)) == ["claude", "claude", "nova", "gpt", "qwen"]
    assert get_model_family(APPLICATION_ARN) is get_model_family("test") is None


@pytest.mark.parametrize(
    "invalid_parameters",
    [
        {"messages": [{"role": "robot", "content": [{"text": "Hello"}]}]},
        {"inferenceConfig": {"maxTokens": 0}},
        {"inferenceConfig": {"temperature": 2}},
        {"toolConfig": {"tools": [{"toolSpec": {"name": "has space", "inputSchema": {"json": {}}}}]}},
    ],
)
def test_fake_bedrock_rejects_requests_that_violate_the_service_model(bedrock, invalid_parameters):
    client = boto3.Session().client("bedrock-runtime", config=Config(parameter_validation=False))
    with pytest.raises(ClientError, match="ValidationException"):
        client.converse(modelId=SONNET, **invalid_parameters)

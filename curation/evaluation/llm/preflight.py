"""Verify Bedrock credentials and model access before an evaluation starts."""

import asyncio
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from botocore import exceptions as aws
from pydantic_ai import exceptions as ai
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.messages import ModelRequest
from pydantic_ai.models import Model
from pydantic_ai.models.bedrock import BedrockConverseModel

from curation._internal.aws import CREDENTIALS_HINT, classify_aws_error, format_botocore_error
from curation.errors import CurationError
from curation.evaluation.llm.judge_model import has_thinking_setting
from curation.evaluation.llm.members import list_members
from curation.evaluation.llm.metering import is_daily_limit

STREAMING_ACTION = "bedrock:InvokeModelWithResponseStream"
# IAM policies can require these, so a probe without them could be denied although the evaluation is allowed.
AUTHORIZATION_SETTINGS = "bedrock_inference_profile", "bedrock_guardrail_config", "bedrock_service_tier"
# Bedrock reports unrelated causes under one error code, so they are recognized by the message.
REMEDIATIONS_BY_PATTERN = {
    "marked by provider as legacy|end of its life": (
        "the model is legacy or retired, and this account can no longer use it. Choose an active model; "
        "`aws bedrock list-foundation-models` shows each one's lifecycle status."
    ),
    "use case details": (
        "the account has not submitted the provider's use-case form. Submit it from the model catalog in the Bedrock "
        "console, then wait 15 minutes."
    ),
    "per day": (
        "the account's daily token limit for this model is used up, or is 0, in {region}. Wait for it to reset, "
        "raise it in the Service Quotas console, or use another model or region."
    ),
    "ServiceQuotaExceeded": (
        "a service quota for this model is exceeded in {region}. Raise it in the Service Quotas console, or use "
        "another model or region."
    ),
    "aws-marketplace:|payment.instrument": (
        "the account has no AWS Marketplace subscription to the model. Invoke it once with a role that allows "
        "aws-marketplace:Subscribe and aws-marketplace:ViewSubscriptions, in an account with a valid payment method."
    ),
    "unsupported countries": "the provider does not offer the model in the account's country. Choose another provider.",
    "Operation not allowed": "the account is not allowed to invoke Bedrock models in {region}. Contact AWS Support.",
    "API Key": "Bedrock does not accept the API key. Replace AWS_BEARER_TOKEN_BEDROCK, or unset it to use IAM.",
    "data retention mode": "the account's data retention mode in {region} does not allow this model. Change the mode.",
    f"perform: {STREAMING_ACTION}": (
        f"streaming was denied in {{region}}. Allow {STREAMING_ACTION} on the model. Pydantic AI streams every "
        "Claude request that has no `max_tokens`, also in `agent.run()`."
    ),
}


class _Probe(NamedTuple):
    model: BedrockConverseModel
    settings: Any
    is_streamed: bool


async def run_preflight(
    judge_models: Sequence[Model], agent_model: Model | None = None, agent: AbstractAgent[Any, Any] | None = None
) -> None:
    """Send one minimal request to each distinct Bedrock model, with each operation that it will receive.

    Args:
        judge_models: The models of judges and the simulator.
        agent_model: The target's model, if it is known.
        agent: The target, unless it is a task function.

    Raises:
        CurationError: If a request fails, other than by brief throttling or a server error. The message names the fix.
    """
    probes = []
    if agent_model and isinstance(member := list_members(agent_model)[0], BedrockConverseModel):
        probes.append(_create_probe(member, _list_agent_settings(agent), _is_agent_streamed(member, agent)))
    for judge_model in judge_models:
        if isinstance(member := list_members(judge_model)[0], BedrockConverseModel):
            is_streamed = has_thinking_setting(member.settings) and _is_streamed_by_default(member)
            probes.append(_create_probe(member, [], is_streamed))
    distinct_probes = {(probe.model.base_url, repr(probe.settings), probe.is_streamed): probe for probe in probes}
    for error in await asyncio.gather(*map(_send_probe, distinct_probes.values())):
        if error:
            raise error


def _create_probe(model: BedrockConverseModel, agent_settings: list[Any], is_streamed: bool) -> _Probe:
    """Omit the settings that do not affect authorization, because a thinking budget would exceed `max_tokens`."""
    settings = {"max_tokens": 16, "bedrock_inference_profile": model.model_name}
    for source in (model.settings, *agent_settings):
        if isinstance(source, dict):
            settings |= {key: value for key, value in source.items() if value and key in AUTHORIZATION_SETTINGS}
    return _Probe(model, settings, is_streamed)


def _list_agent_settings(agent: AbstractAgent[Any, Any] | None) -> list[Any]:
    """Return the settings of `agent` and then its capabilities. Each is a dict, a callable or None."""
    return [getattr(agent, "model_settings", None), agent.root_capability.get_model_settings()] if agent else []


def _is_streamed_by_default(model: Model) -> bool:
    """Return whether Pydantic AI uses ConverseStream for a request to `model` that sets no `max_tokens`."""
    return bool(model.profile.get("anthropic_max_output_tokens")) and not (model.settings or {}).get("max_tokens")


def _is_agent_streamed(model: Model, agent: AbstractAgent[Any, Any] | None) -> bool:
    """Return whether `agent` is known to stream. A task function's or a callable's settings are unknown until a run."""
    if agent is None:
        return False
    all_settings = _list_agent_settings(agent)
    may_set_max_tokens = any(callable(settings) or (settings or {}).get("max_tokens") for settings in all_settings)
    return agent.event_stream_handler is not None or (_is_streamed_by_default(model) and not may_set_max_tokens)


async def _send_probe(probe: _Probe) -> CurationError | None:
    model, settings, is_streamed = probe
    model_id = settings["bedrock_inference_profile"]
    probe_model = BedrockConverseModel(model.model_name, provider=model.provider or "bedrock")
    messages = [ModelRequest.user_text_prompt("Say OK.")]
    try:
        if is_streamed:
            async with model_request_stream(probe_model, messages, model_settings=settings, instrument=False) as stream:
                async for _ in stream:
                    pass
        else:
            await model_request(probe_model, messages, model_settings=settings, instrument=False)
    except ai.UnexpectedModelBehavior:
        return None
    except (ai.ModelAPIError, aws.BotoCoreError) as error:
        is_transient = isinstance(error, ai.ModelRateLimitError | ai.ModelUnavailableError | ai.ModelServerError)
        if is_transient and not is_daily_limit(error):
            return None  # the request was authorized, and the evaluation retries transient errors
        cause = error.__cause__ if isinstance(error, ai.ModelAPIError) and error.__cause__ else error
        return classify_aws_error(cause)(
            f"{model_id}: {_format_remediation(cause, model_id, model.client.meta.region_name)}"
        )
    return None


def _format_remediation(error: BaseException, model_id: str, region: str | None) -> str:
    if isinstance(error, aws.ConnectionError | aws.HTTPClientError):
        return (
            f"Bedrock could not be reached in {region} ({error}). "
            "Check the region, the network and AWS_ENDPOINT_URL_BEDROCK_RUNTIME."
        )
    if not isinstance(error, aws.ClientError):
        return format_botocore_error(error)
    code, message = (str(error.response.get("Error", {}).get(key, "")) for key in ("Code", "Message"))
    error_detail = f"Bedrock returned {code}: {message}"
    for pattern, remediation in REMEDIATIONS_BY_PATTERN.items():
        if re.search(pattern, f"{code} {message}", re.IGNORECASE):
            return f"{remediation.format(region=region)} {error_detail}"
    if "expired" in f"{code} {message}".lower():
        return f"the AWS credentials have expired. {CREDENTIALS_HINT} {error_detail}"
    if code in ("UnrecognizedClientException", "InvalidSignatureException", "InvalidClientTokenId"):
        return f"AWS does not accept the credentials. {CREDENTIALS_HINT} {error_detail}"
    if code == "AccessDeniedException":
        return (
            f"access was denied in {region}. Allow bedrock:InvokeModel and bedrock:InvokeModelWithResponseStream "
            f"on it, and check the account's access to the model in the Bedrock console. {error_detail}"
        )
    if "on-demand throughput" in message:
        return (
            f"this model needs an inference profile. Use one such as global.{model_id} or us.{model_id}; "
            "`aws bedrock list-inference-profiles` lists them."
        )
    if code == "ResourceNotFoundException" or "model identifier" in message:
        return (
            f"Bedrock offers no such model in {region}. Check the id and the region against "
            f"`aws bedrock list-inference-profiles` and `aws bedrock list-foundation-models`. {error_detail}"
        )
    return f"a test request was refused. Choose a model that supports the Converse API. {error_detail}"

"""Resolve model names to Pydantic AI models."""

import re

from botocore import exceptions as aws
from pydantic_ai import exceptions as ai
from pydantic_ai.models import Model, infer_model
from pydantic_ai.models.bedrock import BedrockConverseModel
lazy import boto3
lazy from botocore.config import Config
lazy from pydantic_ai.providers.bedrock import BedrockProvider

from curation._internal.aws import classify_aws_error, format_botocore_error, get_region_override
from curation.errors import CurationError

READ_TIMEOUT_S = 300
CONNECT_TIMEOUT_S = 10
EXAMPLE_MODEL_ID = "global.anthropic.claude-sonnet-4-6"
# Bedrock ids start with `vendor.`; other model names start with `provider:`.
BEDROCK_ID_PATTERN = re.compile(r"arn:aws[\w-]*:bedrock:\S+|[a-z][a-z-]+\.[a-z]\S*")
FAMILY_PATTERNS = {
    "claude": "claude|anthropic",
    "nova": "nova",
    "deepseek": "deepseek",
    "nemotron": "nemotron",
    "llama": r"(?<!o)llama",
    "mistral": "[a-z]+[sx]tral",
    "qwen": "qwen|qwq",
    "gemini": "gemini|gemma",
    "gpt": r"gpt|\bo[1-9]\b",
    "grok": "grok",
    "kimi": "kimi",
    "glm": "glm",
    "minimax": "minimax",
    "command": "command",
    "palmyra": "palmyra",
    "titan": "titan",
    "ergo": r"\bergo\b",
}


def resolve_model(model: str | Model, *, concurrency: int) -> Model:
    """Return the Pydantic AI model for `model`.

    Args:
        model: A `Model`, which is returned unchanged, a Bedrock id or ARN, or `provider:name`.
        concurrency: The number of simultaneous requests, which sizes the Bedrock connection pool.

    Raises:
        CurationError: If the name is invalid or the provider cannot be configured.
    """
    if isinstance(model, Model):
        return model
    try:
        if model.startswith("bedrock:") or BEDROCK_ID_PATTERN.fullmatch(model):
            return _create_bedrock_model(model.removeprefix("bedrock:"), concurrency)
        if model != "test" and ":" not in model:
            raise CurationError(
                f"{model!r} is not a model name. Give a Bedrock id such as {EXAMPLE_MODEL_ID}, or Pydantic "
                f"AI's `provider:name`."
            )
        return infer_model(model)
    except aws.BotoCoreError as error:
        raise classify_aws_error(error)(f"{model}: {format_botocore_error(error)}") from error
    except (ai.UserError, ImportError, ValueError) as error:
        raise CurationError(f"Cannot use the model {model!r}: {error}") from error


def _create_bedrock_model(name: str, concurrency: int) -> Model:
    if not name:
        raise CurationError(f"`bedrock:` needs a model id after it, such as {EXAMPLE_MODEL_ID}.")
    config = Config(
        max_pool_connections=max(concurrency, 10),
        read_timeout=READ_TIMEOUT_S,
        connect_timeout=CONNECT_TIMEOUT_S,
        retries={"total_max_attempts": 1},  # `add_metering` retries, and excludes the backoff from agent latency
    )
    client = boto3.Session().client("bedrock-runtime", region_name=get_region_override(), config=config)
    provider = BedrockProvider(bedrock_client=client)
    # Capabilities and prices are looked up by model id, which ends every ARN except an application profile's.
    if arn_match := re.fullmatch(r"arn:.*:(?:inference-profile|foundation-model)/(.+)", name):
        return BedrockConverseModel(arn_match[1], provider=provider, settings={"bedrock_inference_profile": name})  # type: ignore[arg-type]
    return BedrockConverseModel(name, provider=provider)


def get_model_family(name: str) -> str | None:
    """Return the provider-independent family of the model `name`, such as `claude`, or None if unrecognized."""
    return next((family for family, pattern in FAMILY_PATTERNS.items() if re.search(pattern, name.lower())), None)

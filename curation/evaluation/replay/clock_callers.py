"""Decide from the call stack whether application code is reading the clock.

An application can be installed like any library, so the libraries that need the real clock are listed instead.
"""

import sys
from enum import Enum, auto
from functools import lru_cache
from pathlib import PurePath
from types import FrameType


class Caller(Enum):
    """How a module on the call stack affects which clock is read."""

    APPLICATION = auto()
    DELEGATE = auto()  # reads the clock for its caller
    DISPATCHER = auto()  # calls application functions, which can be `date.today` itself
    FRAMEWORK = auto()  # needs the real clock, and calls application code that does not
    INFRASTRUCTURE = auto()  # needs the real clock, and may wrap application code
    CLIENT = auto()  # needs the real clock, also in the callbacks that it runs


# A module name matches its longest listed prefix.
MODULES = {
    Caller.DELEGATE: """
        _strptime anyio arrow asyncio babel calendar concurrent contextlib dataclasses dateparser dateutil
        django.utils.timezone functools humanize pandas pendulum pydantic pytz threading whenever
    """,
    Caller.DISPATCHER: """
        asyncio.events curation.evaluation.replay pydantic_ai._function_schema pydantic_ai._output
        pydantic_ai.tool_manager
    """,
    Caller.FRAMEWORK: "curation pydantic_ai pydantic_evals pydantic_graph",
    Caller.INFRASTRUCTURE: """
        _pytest backoff braintrust cachetools datadog dbos ddtrace diskcache elasticapm filelock genai_prices langfuse
        langsmith limits logfire loguru mlflow newrelic openinference opentelemetry phoenix prefect prometheus_client
        rich sentry_sdk stamina structlog temporalio tenacity tqdm traceloop wandb weave
    """,
    Caller.CLIENT: """
        _frozen_importlib importlib._bootstrap
        OpenSSL authlib cryptography hvac itsdangerous jose joserfc jwcrypto jwt msal oauthlib pyotp ssl truststore
        aioboto3 aiobotocore awscrt azure boto3 botocore databricks google minio oci s3transfer snowflake
        aiohttp grpc http httpcore httpcore2 httpx httpx2 paramiko requests urllib urllib3 websockets
        anthropic cohere fastmcp groq huggingface_hub mcp mistralai openai
        asyncpg cassandra elasticsearch kafka opensearchpy psycopg psycopg2 pymongo pymysql redis sqlalchemy.pool
    """,
}
CREDENTIAL_WORDS = frozenset(
    {"auth", "aws4auth", "credentials", "jwt", "oauth", "oauth2", "signer", "signers", "signing", "sigv4", "tls"}
)

_CALLERS_BY_MODULE = {module: caller for caller, modules in MODULES.items() for module in modules.split()}


def is_application_call(frame: FrameType | None) -> bool:
    """Return whether the clock read in `frame` is the application's own."""
    has_application_frame = False
    while frame is not None:
        match _classify_module(str(frame.f_globals.get("__name__")), frame.f_code.co_filename):
            case Caller.APPLICATION:
                has_application_frame = True
            case Caller.DISPATCHER:
                return True
            case Caller.FRAMEWORK:
                return has_application_frame
            case Caller.INFRASTRUCTURE if not has_application_frame:
                return False
            case Caller.CLIENT:
                return False
        frame = frame.f_back
    return True


@lru_cache(maxsize=4096)
def _classify_module(module_name: str, filename: str) -> Caller:
    components = module_name.split(".")
    if components[:2] == ["curation", "demo"]:
        return Caller.APPLICATION
    for length in range(len(components), 0, -1):
        if caller := _CALLERS_BY_MODULE.get(".".join(components[:length])):
            return caller
    if components[0] in sys.stdlib_module_names:
        return Caller.INFRASTRUCTURE
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(PurePath(filename).parts)
    if is_installed and not CREDENTIAL_WORDS.isdisjoint(components):
        return Caller.CLIENT
    return Caller.APPLICATION

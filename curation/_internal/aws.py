"""Cached boto3 clients, and conversion of botocore exceptions into actionable errors."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

lazy import boto3
lazy from botocore import exceptions as aws
lazy from botocore.config import Config
lazy from botocore.exceptions import BotoCoreError, ClientError

from curation.errors import CurationError, TransientError

MAX_ATTEMPTS = 8  # botocore's default of 3 attempts is exhausted within 3 seconds of throttling.
MAX_POOL_CONNECTIONS = 32

CREDENTIALS_HINT = "Run `aws sso login`, or set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
_MESSAGES_BY_CODE = {
    "ExpiredToken TokenRefreshRequired": f"the AWS credentials have expired. {CREDENTIALS_HINT}",
    "InvalidAccessKeyId InvalidClientTokenId InvalidSignature InvalidToken SignatureDoesNotMatch UnrecognizedClient": (
        f"AWS does not accept the credentials. {CREDENTIALS_HINT}"
    ),
    "403 AccessDenied AllAccessDisabled": "access denied. Allow {action} for these credentials, or set AWS_PROFILE.",
    "NoSuchBucket": "no such bucket. Check its name.",
    "404 NoSuchKey": "no such object. Check the key, or run it again if the object was just removed.",
    "ResourceNotFound": "no such log group. Check the region and the name, with any leading slash.",
    "412 PreconditionFailed": "the object changed meanwhile. Run it again.",
    "InvalidObjectState": "the object is archived. Restore it, or leave it out.",
    "429 RequestLimitExceeded SlowDown Throttling TooManyRequests": (
        "AWS is still throttling after several tries. Run it again later, or raise AWS_MAX_ATTEMPTS."
    ),
}
_TRANSIENT_CODES = (
    "ExpiredToken TokenRefreshRequired RequestLimitExceeded LimitExceeded SlowDown Throttling TooManyRequests "
    "RequestTimeout PreconditionFailed"
)
_IAM_ACTIONS = {"ListObjectsV2": "s3:ListBucket", "HeadObject": "s3:GetObject"}


def get_region_override() -> str | None:
    """Return AWS_REGION, which the AWS CLI and the other SDKs prefer to AWS_DEFAULT_REGION but boto3 ignores."""
    return os.environ.get("AWS_REGION") or None


@cache
def get_aws_client(service: str, region: str | None = None) -> Any:
    """Return a cached boto3 client for `service` in `region`, shared by all threads of the process.

    `region` defaults to AWS_REGION, then to boto3's configuration. Call inside `translate_aws_errors`.
    """
    retry_options: Any = {} if "AWS_MAX_ATTEMPTS" in os.environ else {"total_max_attempts": MAX_ATTEMPTS}
    config = Config(
        retries={"mode": "standard"} | retry_options, connect_timeout=10, max_pool_connections=MAX_POOL_CONNECTIONS
    )
    session: Any = boto3.Session()
    return session.client(service, region_name=region or get_region_override(), config=config)


@contextmanager
def translate_aws_errors(url: str) -> Iterator[None]:
    """Convert botocore exceptions into `CurationError` or `TransientError`, with a message that starts with `url`."""
    try:
        yield
    except ClientError as error:
        raise classify_aws_error(error)(
            f"{url}: {_format_service_error(get_aws_error_code(error), error.operation_name)}"
        ) from error
    except BotoCoreError as error:
        raise classify_aws_error(error)(f"{url}: {format_botocore_error(error)}") from error


def classify_aws_error(error: BaseException) -> type[CurationError]:
    """Return `TransientError` if `error` is an outage, throttling or expired credentials, else `CurationError`."""
    if isinstance(error, aws.ClientError):
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        is_transient = status in (408, 429) or status >= 500
        is_transient |= get_aws_error_code(error).removesuffix("Exception") in _TRANSIENT_CODES.split()
    else:
        network_errors = aws.ConnectionError, aws.HTTPClientError, aws.IncompleteReadError
        is_transient = isinstance(
            error, (*network_errors, aws.SSOError, aws.TokenRetrievalError, aws.CredentialRetrievalError)
        )
    return TransientError if is_transient else CurationError


def get_aws_error_code(error: BaseException | None) -> str:
    """Return the AWS error code of `error`, or "" if it has none. For a `CurationError`, pass its `__cause__`."""
    return str((getattr(error, "response", None) or {}).get("Error", {}).get("Code", ""))


def _format_service_error(code: str, operation: str) -> str:
    """Return the message for an AWS error `code`. The AWS message is omitted because it can contain a token."""
    for codes, template in _MESSAGES_BY_CODE.items():
        if code.removesuffix("Exception") in codes.split():
            return template.format(action=_IAM_ACTIONS.get(operation, operation))
    return f"AWS answered {operation} with {code or 'an error'}. Check the URL and the region, then run it again."


def format_botocore_error(error: BaseException) -> str:
    """Return the cause and the fix for a client-side botocore `error`, for which AWS sent no response."""
    match error:
        case aws.NoCredentialsError() | aws.PartialCredentialsError() | aws.NoAuthTokenError():
            return f"no AWS credentials were found. {CREDENTIALS_HINT}"
        case aws.SSOError() | aws.TokenRetrievalError() | aws.CredentialRetrievalError():
            return f"the AWS credentials have expired or cannot be fetched. {CREDENTIALS_HINT}"
        case aws.NoRegionError() | aws.InvalidRegionError():
            return "no valid AWS region is set. Set AWS_DEFAULT_REGION or AWS_REGION, such as us-east-1."
        case aws.ProfileNotFound():
            return "the AWS profile does not exist. Check AWS_PROFILE against `aws configure list-profiles`."
        case aws.ConnectionError() | aws.HTTPClientError() | aws.IncompleteReadError():
            return "AWS cannot be reached. Check the network, the region and AWS_ENDPOINT_URL, then run it again."
        case aws.ParamValidationError():
            return "AWS does not allow this name. Check the URL."
    return f"boto3 failed with {type(error).__name__}. Check the AWS settings with `aws sts get-caller-identity`."

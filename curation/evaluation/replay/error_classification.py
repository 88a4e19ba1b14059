"""Classify an exception as an agent failure or a provider outage."""

from botocore import exceptions as aws  # type: ignore[import-untyped, unused-ignore]
from pydantic_ai import exceptions as ai

from curation.evaluation.llm.metering import BudgetExceededError
from curation.evaluation.results import TrialStatus

ACCESS_ERRORS = (
    ai.ModelAuthenticationError,
    ai.ModelNotFoundError,
    aws.NoCredentialsError,
    aws.PartialCredentialsError,
    aws.CredentialRetrievalError,
    aws.TokenRetrievalError,
    aws.SSOError,
    aws.NoAuthTokenError,
)
OUTAGE_STATUSES = frozenset({401, 402, 403, 404, 408, 424, 429})  # Bedrock returns 424 for a model error


class WrappedSystemExit(Exception):
    """Wraps a `SystemExit`, which would stop the event loop if it propagated out of a task."""


def classify_exception(error: BaseException) -> tuple[TrialStatus, str]:
    """Return the trial status and the error message for `error`.

    For an exception group, `not_run` takes precedence over `crashed`, and `crashed` over `outage`.
    """
    if isinstance(error, BaseExceptionGroup):
        return min(
            map(classify_exception, error.exceptions),
            key=lambda classification: ("not_run", "crashed", "outage").index(classification[0]),
        )
    if isinstance(error, WrappedSystemExit):
        error = error.args[0]
    if isinstance(error, BudgetExceededError):
        return "not_run", str(error)
    return "outage" if _is_outage(error) else "crashed", describe_exception(error)


def describe_exception(error: BaseException) -> str:
    """Format `error` as `ClassName: message`, with its nearest public class name and lone surrogates escaped."""
    # Pydantic AI raises categorized HTTP errors as private subclasses.
    class_name = next(
        error_class.__name__ for error_class in type(error).__mro__ if not error_class.__name__.startswith("_")
    )
    message = str(error)
    if isinstance(error, ai.ModelHTTPError) and isinstance(error.body, dict) and "ResponseMetadata" in error.body:
        # Omit the response headers that botocore includes in the body.
        message = f"{error.provider_error_code} ({error.status_code}): {error.body.get('Error', {}).get('Message')}"
    return f"{class_name}: {message}".removesuffix(": ").encode(errors="backslashreplace").decode()


def _is_outage(error: BaseException) -> bool:
    if isinstance(error, ACCESS_ERRORS):
        return True
    if isinstance(error, ai.ModelHTTPError) and (error.status_code in OUTAGE_STATUSES or error.status_code >= 500):
        return True
    if isinstance(error, ai.ModelRateLimitError | ai.ModelQuotaExceededError | ai.ModelUnavailableError):
        return True  # regardless of status code: Bedrock reports an exhausted quota as a 400
    agent_error_types = ai.ModelRequestRejectedError | ai.ModelHTTPError | ai.UnexpectedModelBehavior
    return isinstance(error, ai.ModelAPIError) and not isinstance(error, agent_error_types)

"""Task retry policy, and the per-attempt context that loads secrets and classifies errors."""

import os
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from typing import Any

import httpx
from prefect.blocks.system import Secret
from prefect.cache_policies import NO_CACHE

from curation._internal.aws import get_aws_client
from curation.errors import TRANSIENT_ERRNOS, CurationError, TransientError, translate_os_errors
from curation.settings import Settings

# The Prefect API client, a killed worker process and user-defined sources do not raise TransientError.
_TRANSIENT_ERRORS = (TransientError, ConnectionError, TimeoutError, BrokenExecutor, httpx.TransportError)

TASK_OPTIONS: dict[str, Any] = {
    "retries": 3,
    "retry_delay_seconds": [10, 60, 300],
    "retry_condition_fn": lambda _task, _run, state: is_retryable(state.data),
    "cache_policy": NO_CACHE,
    "persist_result": False,
}


@contextmanager
def enter_task_attempt(settings: Settings) -> Iterator[None]:
    """Context for one task attempt. Reloads the secrets in `settings`, so that a retry uses renewed credentials.

    Raises:
        TransientError: If the body raises a retryable `CurationError` or `OSError`.
        CurationError: If it raises a permanent one, or a Secret block does not exist.
    """
    try:
        with translate_os_errors():
            _load_secrets(settings)
            yield
    except CurationError as error:
        get_aws_client.cache_clear()
        # Drop the cause: Prefect logs exception chains, and a service's message can contain a token.
        raise (TransientError if is_retryable(error) else CurationError)(str(error)) from None


def is_retryable(error: BaseException | None) -> bool:
    """Return whether `error`, or any exception in its chain, is transient."""
    if isinstance(error, _TRANSIENT_ERRORS) or (isinstance(error, OSError) and error.errno in TRANSIENT_ERRNOS):
        return True
    return error is not None and is_retryable(error.__cause__ or error.__context__)


def _load_secrets(settings: Settings) -> None:
    for variable, block_name in settings.flows.secrets.items():
        try:
            block: Any = Secret.load(block_name)
        except ValueError:  # Omit the block name, in case the secret itself was configured by mistake.
            raise CurationError(
                f"The Secret block for {variable} does not exist. Create it, or correct its name under [flows.secrets]."
            ) from None
        if os.environ.get(variable.upper()) != (value := str(block.get())):
            os.environ[variable.upper()] = value
            get_aws_client.cache_clear()

"""User-facing exceptions, and conversion of other exceptions into them."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

lazy from pydantic import ValidationError

TRANSIENT_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE, errno.ENETUNREACH, errno.EHOSTUNREACH)


class CurationError(Exception):
    """Invalid usage or input. The message names the subject, the problem and the fix, and never quotes trace text."""


class TransientError(CurationError):
    """A temporary failure, such as an outage or throttling, that may succeed on retry."""


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert `ModuleNotFoundError` into a `CurationError` with the command that installs `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise CurationError(
            f"This needs the `{extra}` extra ({error.name} is not installed). "
            f'In a clone of curation, run: pip install ".[{extra}]"'
        ) from error


@contextmanager
def translate_os_errors() -> Iterator[None]:
    """Convert `OSError` into `CurationError`, or into `TransientError` if its errno is in `TRANSIENT_ERRNOS`.

    The user can fix a full disk or a permission error without a traceback. `BrokenPipeError` propagates unchanged.
    """
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        path_prefix = f"{error.filename}: " if error.filename else ""
        raise (TransientError if error.errno in TRANSIENT_ERRNOS else CurationError)(
            f"{path_prefix}{error.strerror or error}. "
            "Check the path, its permissions and the free space, then run it again."
        ) from error


def format_validation_error(error: ValidationError) -> str:
    """Return the first entry of `error` as `field: message`, omitting the rejected value, which may be private."""
    first_error = error.errors()[0]
    field_path = ".".join(map(str, first_error["loc"]))
    return f"{field_path}: {first_error['msg']}" if field_path else first_error["msg"]

"""Credentials and trace ids for writing to Logfire."""

import re

from curation.errors import CurationError
from curation.traces.sources.http import ApiClient, get_environment_value
from curation.traces.sources.logfire import resolve_base_url

TRACE_ID_PATTERN = re.compile(r"[0-9a-f]{32}")


def create_write_client(key_variable: str, key_description: str, scheme: str = "") -> ApiClient:
    """Create a client for `LOGFIRE_BASE_URL`, which defaults to the region of the key.

    Args:
        key_variable: The environment variable that contains the key.
        key_description: The kind of key, for the error message.
        scheme: The prefix of the key in the authorization header.

    Raises:
        CurationError: If the key is missing or the URL cannot be determined.
    """
    if not (key := get_environment_value(key_variable)):
        raise CurationError(f"Set {key_variable} to {key_description}. Create one in the Logfire project's settings.")
    base_url = resolve_base_url(key, key_variable)
    return ApiClient("Logfire", base_url, {"authorization": scheme + key}, "LOGFIRE_BASE_URL", key_variable)

"""The `langfuse://` source, which fetches observations and scores. The API keys determine the project."""

from base64 import b64encode
from collections.abc import Iterator

from curation.errors import CurationError
from curation.traces.run import DEPS_ATTRIBUTE
from curation.traces.sources.http import ApiClient, format_window_parameters, get_environment_value, parse_source_url
from curation.traces.window import Window

OBSERVATION_PAGE_SIZE = 1000
SCORE_PAGE_SIZE = 100
OBSERVATION_FIELDS = "core,basic,io,metadata,model,usage,trace_context"
LONG_ATTRIBUTES = (
    *("model_request_parameters", "final_result", "metadata", "events", "tool_response", DEPS_ATTRIBUTE),
    *("pydantic_ai.toolsets", "pydantic_ai.all_messages", "all_messages_events"),
    *("gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.system_instructions", "gen_ai.tool.definitions"),
    *("gen_ai.tool.call.arguments", "gen_ai.tool.call.result"),
)
# Langfuse truncates metadata values to 200 characters unless `expandMetadata` lists their keys. Keys are nested or
# dotted depending on the server version, so both forms are listed.
EXPANDED_METADATA_KEYS = ",".join(
    ["attributes", "resourceAttributes", "scope", *(f"attributes.{key}" for key in LONG_ATTRIBUTES)]
)


def fetch_records(url: str, window: Window) -> Iterator[bytes]:
    """Yield the JSON of the observations and scores in `window`. The filters in `url` apply to observations."""
    _, filters = parse_source_url(url, "LANGFUSE_BASE_URL", "environment")
    api = create_client()
    observation_parameters = {
        "fields": OBSERVATION_FIELDS,
        "expandMetadata": EXPANDED_METADATA_KEYS,
        **format_window_parameters(window, "fromStartTime", "toStartTime"),
    }
    for page in api.fetch_pages("api/public/v2/observations", observation_parameters | filters, OBSERVATION_PAGE_SIZE):
        yield from map(bytes, page)
    yield from fetch_scores(url, window)


def fetch_scores(url: str, window: Window) -> Iterator[bytes]:
    """Yield the JSON of the scores in `window`. `url` is ignored, because a score can have another environment."""
    score_parameters = {"fields": "subject", **format_window_parameters(window, "fromTimestamp", "toTimestamp")}
    for page in create_client().fetch_pages("api/public/v3/scores", score_parameters, SCORE_PAGE_SIZE):
        yield from map(bytes, page)


def create_client() -> ApiClient:
    """Create a client from the `LANGFUSE_*` environment variables. Raises `CurationError` if one is missing."""
    public_key, secret_key = get_environment_value("LANGFUSE_PUBLIC_KEY"), get_environment_value("LANGFUSE_SECRET_KEY")
    base_url = get_environment_value("LANGFUSE_BASE_URL", "LANGFUSE_HOST")
    # There is no default host, because it would send a self-hosted server's keys to Langfuse Cloud.
    if not (public_key and secret_key and base_url):
        raise CurationError(
            "langfuse:// needs LANGFUSE_PUBLIC_KEY, LANGFUSE_SECRET_KEY and LANGFUSE_BASE_URL "
            "(such as https://cloud.langfuse.com). The project's settings show all three, under API Keys."
        )
    headers = {"authorization": f"Basic {b64encode(f'{public_key}:{secret_key}'.encode()).decode()}"}
    key_variables = "the pair LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY"
    not_found_hint = ". A server before version 4 lacks this API, so read an export of it instead"
    return ApiClient("Langfuse", base_url, headers, "LANGFUSE_BASE_URL", key_variables, not_found_hint)

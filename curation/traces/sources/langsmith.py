"""The `langsmith://PROJECT` source, which fetches runs with their feedback statistics."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from msgspec import Raw, Struct

from curation.errors import CurationError
from curation.traces.sources.http import ApiClient, format_window_parameters, get_environment_value, parse_source_url
from curation.traces.window import Window, to_utc

URL_VARIABLE = "LANGSMITH_ENDPOINT"
DEFAULT_ENDPOINT = "https://api.smith.langchain.com"
PAGE_SIZE = 500
MAX_QUERY_DURATION = timedelta(days=400)  # The API rejects a window of more than 401 days.
SELECTED_FIELDS = (
    *("ID", "TRACE_ID", "PARENT_RUN_IDS", "NAME", "RUN_TYPE", "STATUS", "START_TIME", "END_TIME", "ERROR"),
    *("INPUTS", "OUTPUTS", "EXTRA", "METADATA", "EVENTS", "THREAD_ID", "REFERENCE_EXAMPLE_ID"),
    *("PROMPT_TOKENS", "COMPLETION_TOKENS", "TOTAL_COST", "FEEDBACK_STATS"),
)


class Project(Struct):
    """A tracing project. `start_time` is when it was created."""

    id: str
    tenant_id: str
    start_time: datetime | None = None


class _Page(Struct):
    items: list[Raw] | None
    next_cursor: str | None = None


def fetch_records(url: str, window: Window) -> Iterator[bytes]:
    """Yield the JSON of each run that started in `window` from the project in `url`."""
    api = create_client()
    project = fetch_project(api, url)
    until = window.until or datetime.now(UTC)
    # The API's default lower bound is one day ago. Imported runs can be older than their project.
    since = window.since or min(to_utc(project.start_time or until), until) - MAX_QUERY_DURATION
    while since < until:
        query_window = Window(since, min(since + MAX_QUERY_DURATION, until))
        query = {"project_ids": [project.id], "selects": SELECTED_FIELDS}
        bounds = format_window_parameters(query_window, "min_start_time", "max_start_time")
        for page in api.follow_cursors(partial(_fetch_page, api, query | bounds), PAGE_SIZE):
            yield from map(bytes, page)
        since += MAX_QUERY_DURATION


def create_client() -> ApiClient:
    """Create a client from the `LANGSMITH_*` environment variables, or their `LANGCHAIN_*` equivalents.

    Raises:
        CurationError: If there is neither an API key nor the endpoint of a self-hosted server.
    """
    api_key, endpoint = _get_setting("API_KEY"), _get_setting("ENDPOINT").rstrip("/")
    if not (api_key or endpoint):
        raise CurationError(
            f"langsmith:// needs LANGSMITH_API_KEY, and {URL_VARIABLE} unless the workspace is in the US cloud region."
        )
    headers = {"x-api-key": api_key, "x-tenant-id": _get_setting("WORKSPACE_ID")}
    return ApiClient(
        "LangSmith",
        (endpoint or DEFAULT_ENDPOINT).removesuffix("/api/v1").removesuffix("/api"),
        {name: value for name, value in headers.items() if value},
        URL_VARIABLE,
        "LANGSMITH_API_KEY (with LANGSMITH_WORKSPACE_ID for an organization's key)",
        ". A self-hosted server before version 0.16 lacks this API",
    )


def fetch_project(api: ApiClient, url: str) -> Project:
    """Return the project that `url` names, or else that the environment names.

    Raises:
        CurationError: If `url` is invalid or the project does not exist.
    """
    name = parse_source_url(url, URL_VARIABLE)[0] or _get_setting("PROJECT") or _get_setting("SESSION") or "default"
    parameters = {"name": name, "limit": 1, "include_stats": False}
    if projects := api.send_request("GET", "api/v1/sessions", list[Project], params=parameters):
        return projects[0]
    raise CurationError(
        f"{api} has no project {name!r}. Check LANGSMITH_WORKSPACE_ID, or name another as langsmith://PROJECT."
    )


def get_web_url(api: ApiClient) -> str:
    """Return the base URL of the UI. In the cloud, it is the API's URL without the `api` label."""
    host = urlsplit(api.base_url).netloc
    is_cloud = f".{host}".endswith(".api.smith.langchain.com")
    return f"https://{host.replace('api.smith.', 'smith.')}" if is_cloud else api.base_url


def _fetch_page(
    api: ApiClient, query: dict[str, Any], cursor: str | None, page_size: int
) -> tuple[list[Raw], str | None]:
    body = query | {"page_size": page_size} | ({"cursor": cursor} if cursor else {})
    page = api.send_request("POST", "api/v2/runs/query", _Page, json=body)
    # The SDK stops at any empty page. Following a new cursor costs one request, and cannot lose runs.
    return page.items or [], page.next_cursor if page.items or page.next_cursor != cursor else None


def _get_setting(name: str) -> str:
    return get_environment_value(f"LANGSMITH_{name}", f"LANGCHAIN_{name}").strip("\"'")

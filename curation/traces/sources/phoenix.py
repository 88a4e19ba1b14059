"""The `phoenix://PROJECT` source, which fetches spans and their annotations."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote

import msgspec
from msgspec import Raw, Struct

from curation.errors import CurationError
from curation.traces.formats.phoenix import Context
from curation.traces.sources.http import (
    ApiClient,
    HttpStatusError,
    format_window_parameters,
    get_environment_value,
    parse_source_url,
)
from curation.traces.window import Window

PAGE_SIZE = 1000
IDS_PER_REQUEST = 100


class _SpanSummary(Struct):
    context: Context
    parent_id: str | None = None
    span_kind: str = "UNKNOWN"


def fetch_records(url: str, window: Window) -> Iterator[bytes | dict[str, Any]]:
    """Yield each span in `window` from the project in `url`. Each page of spans is followed by its annotations."""
    project_name, _ = parse_source_url(url, "PHOENIX_ENDPOINT")
    project_name = project_name or get_environment_value("PHOENIX_PROJECT", "PHOENIX_PROJECT_NAME") or "default"
    api, project_path = create_client(project_name), f"v1/projects/{quote(project_name, safe='')}"
    for page in api.fetch_pages(
        f"{project_path}/spans", format_window_parameters(window, "start_time", "end_time"), PAGE_SIZE
    ):
        yield from map(bytes, page)
        yield from _fetch_annotations(api, project_path, page)


def create_client(project: str) -> ApiClient:
    """Create a client from the `PHOENIX_*` environment variables. `project` is used in the message for HTTP 404.

    Unlike Phoenix's client, this ignores `OTEL_EXPORTER_OTLP_ENDPOINT`, which can point to another vendor.

    Raises:
        CurationError: If credentials are set without an endpoint.
    """
    pairs = (pair.partition("=") for pair in get_environment_value("PHOENIX_CLIENT_HEADERS").split(","))
    headers = {unquote(name).strip().lower(): unquote(value).strip() for name, separator, value in pairs if separator}
    if api_key := get_environment_value("PHOENIX_API_KEY"):
        headers.setdefault("authorization", f"Bearer {api_key}")
    endpoint = get_environment_value("PHOENIX_ENDPOINT", "PHOENIX_COLLECTOR_ENDPOINT", "PHOENIX_BASE_URL")
    if headers and not endpoint:
        raise CurationError("Phoenix's credentials are set, but not its address. Set PHOENIX_ENDPOINT.")
    base_url = endpoint.rstrip("/").removesuffix("/v1/traces") or "http://127.0.0.1:6006"
    headers["accept"] = "application/json"
    not_found_hint = f", and that it has a project {project!r}. Name another as phoenix://PROJECT"
    return ApiClient("Phoenix", base_url, headers, "PHOENIX_ENDPOINT", "PHOENIX_API_KEY", not_found_hint)


def _fetch_annotations(api: ApiClient, project_path: str, page: list[Raw]) -> Iterator[dict[str, Any]]:
    """Yield the annotations of the spans in `page` and of their traces.

    The API lists annotations only by ID. To limit requests, non-root spans with the kind `UNKNOWN` are skipped.
    """
    try:
        spans = [msgspec.json.decode(span, type=_SpanSummary) for span in page]
    except ValueError:
        raise CurationError(f"{api} sent spans without ids. Check PHOENIX_ENDPOINT.") from None
    trace_id_by_span = {
        summary.context.span_id: summary.context.trace_id
        for summary in spans
        if not summary.parent_id or summary.span_kind != "UNKNOWN"
    }
    root_trace_ids = {summary.context.trace_id: summary.context.trace_id for summary in spans if not summary.parent_id}
    for subject, trace_id_by_subject in (("span", trace_id_by_span), ("trace", root_trace_ids)):
        subject_ids = list(trace_id_by_subject)
        for start in range(0, len(subject_ids), IDS_PER_REQUEST):
            parameters = {f"{subject}_ids": subject_ids[start : start + IDS_PER_REQUEST]}
            try:
                for annotations in api.fetch_pages(f"{project_path}/{subject}_annotations", parameters, PAGE_SIZE):
                    for annotation in map(msgspec.json.decode, annotations):
                        yield annotation | {"trace_id": trace_id_by_subject[annotation[f"{subject}_id"]]}
            except HttpStatusError as error:
                if error.status != 404:  # Older servers lack these endpoints.
                    raise

"""The URL of a trace in the service that recorded it.

A set stores a URL template in `manifest.settings["trace_url"]`, so that reports link to traces without credentials:
`build_trace_url(manifest.settings.get(TRACE_URL_KEY), case.metadata.trace_id)`.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable
from urllib.parse import quote, unquote, urlsplit
from uuid import UUID

from msgspec import Struct

from curation.errors import CurationError
lazy from curation.traces.sources import langsmith, mlflow
lazy from curation.traces.sources.langfuse import create_client as create_langfuse_client
lazy from curation.traces.sources.logfire import create_client as create_logfire_client
lazy from curation.traces.sources.phoenix import create_client as create_phoenix_client

TRACE_URL_KEY = "trace_url"
TRACE_ID_PLACEHOLDER = "{trace_id}"
TRACE_UUID_PLACEHOLDER = "{trace_uuid}"  # The trace ID with the hyphens of a UUID.
_PLACEHOLDER = re.compile(r"\{trace_(?:uu)?id\}")
# Printable ASCII, without the characters that end a URL in HTML or Markdown.
_URL_TEXT = re.compile(r"(?:(?![<>\"`\\])[!-~])+")
_CREDENTIAL_PARAMETER = re.compile(
    r"[?&#;/](?:[\w.-]*(?:token|secret|password|credentials?|signature|api[_-]?key|access[_-]?key)"
    r"|key|sig|jwt|pwd|auth|authorization)=",
    re.IGNORECASE,
)

logger = logging.getLogger("curation")


class _LogfireProject(Struct):
    organization_name: str
    project_name: str


def build_trace_url(template: object, trace_id: str) -> str | None:
    """Return `template` with the URL-encoded `trace_id`, or None if either is missing or `template` is invalid.

    `template` is validated here too, because a manifest is not trusted.
    """
    if not trace_id.strip(".") or not isinstance(template, str) or find_template_error(template):
        return None
    encoded_id = quote(trace_id, safe="", errors="replace")
    trace_uuid = str(UUID(trace_id)) if re.fullmatch(r"[0-9a-f]{32}", trace_id) else encoded_id
    return template.replace(TRACE_ID_PLACEHOLDER, encoded_id).replace(TRACE_UUID_PLACEHOLDER, trace_uuid)


def find_template_error(template: str) -> str | None:
    """Return why `template` is not a valid trace URL template, without quoting it, or None if it is valid."""
    try:
        parts = urlsplit(template)
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("http", "https") or not parts.hostname or not _URL_TEXT.fullmatch(template):
        return "must be an http:// or https:// URL with its special characters percent-encoded"
    if "@" in parts.netloc or _CREDENTIAL_PARAMETER.search(unquote(template)):
        return "must not contain credentials, because it is stored in the set"
    if not _PLACEHOLDER.search(template) or _PLACEHOLDER.search(parts.netloc):
        return f"must contain {TRACE_ID_PLACEHOLDER} after the host"
    return None


def resolve_trace_url_template(sources: Iterable[str]) -> str | None:
    """Return the trace URL template of the service that all of `sources` read, or None.

    A case does not record its source, so sources of different kinds or projects have no template. For `logfire://`,
    `mlflow://` and `langsmith://`, this sends a request to identify the project.
    """
    sources_by_scheme = defaultdict(set)
    for source in sources:
        sources_by_scheme[source.partition("://")[0].lower() if "://" in source else ""].add(source)
    if len(sources_by_scheme) != 1:
        return None
    scheme, urls = sources_by_scheme.popitem()
    try:
        templates = {_build_service_template(scheme, url) for url in urls}
    except CurationError as error:
        logger.warning("Reports will not link to traces unless you set `mine.trace_url`. %s", error)
        return None
    template = templates.pop() if len(templates) == 1 else None
    return None if template is None or find_template_error(template) else template


def _build_service_template(scheme: str, url: str) -> str | None:
    match scheme:
        case "logfire":
            client = create_logfire_client()
            project = client.send_request("GET", "v1/read-token-info", _LogfireProject)
            names = [quote(name, safe="") for name in (project.organization_name, project.project_name)]
            path = f"{'/'.join(names)}?q=trace_id%3D%27{TRACE_ID_PLACEHOLDER}%27"
        case "langfuse":  # Both of these routes look up the trace's project and redirect to it.
            client, path = create_langfuse_client(), f"trace/{TRACE_ID_PLACEHOLDER}"
        case "phoenix":
            client, path = create_phoenix_client(""), f"redirects/traces/{TRACE_ID_PLACEHOLDER}"
        case "mlflow":
            client = mlflow.create_client()
            experiment_id = quote(mlflow.fetch_experiment_id(client, url), safe="")
            path = f"#/experiments/{experiment_id}/traces?selectedEvaluationId=tr-{TRACE_ID_PLACEHOLDER}"
        case "langsmith":  # A trace's ID is that of its root run.
            client = langsmith.create_client()
            ids = langsmith.fetch_project(client, url)
            path = f"o/{quote(ids.tenant_id, safe='')}/projects/p/{quote(ids.id, safe='')}/r/{TRACE_UUID_PLACEHOLDER}"
            return f"{langsmith.get_web_url(client)}/{path}"
        case _:
            return None
    return f"{client.base_url.rstrip('/')}/{path}"

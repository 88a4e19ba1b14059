"""The `mlflow://EXPERIMENT` source, which fetches traces with their assessments from a tracking server."""

from base64 import b64encode
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from functools import partial
from itertools import batched
from typing import Any

import msgspec
from msgspec import Raw, Struct

from curation.errors import CurationError
from curation.traces.cells import EPOCH
from curation.traces.sources.http import ApiClient, HttpStatusError, get_environment_value, parse_source_url
from curation.traces.window import Window

URL_VARIABLE = "MLFLOW_TRACKING_URI"
PAGE_SIZE = 500  # The server's maximum.
CONCURRENT_REQUESTS = 4
TRACES_PER_BATCH = 32  # Bounds the number of traces in memory.


class _Experiment(Struct):
    experiment_id: str


class _ExperimentResponse(Struct):
    experiment: _Experiment


class _SearchResponse(Struct):
    traces: list[Raw] = []  # The server omits an empty list.
    next_page_token: str | None = None


class _TraceInfo(Struct):
    trace_id: str
    state: str = ""


class _TraceData(Struct):
    spans: list[Raw]


def fetch_records(url: str, window: Window) -> Iterator[dict[str, Any]]:
    """Yield each trace that started in `window` from the experiment in `url`."""
    api = create_client()
    bounds = (">=", window.since), ("<", window.until)
    query = {
        "locations": [
            {"type": "MLFLOW_EXPERIMENT", "mlflow_experiment": {"experiment_id": fetch_experiment_id(api, url)}}
        ],
        "filter": " AND ".join(f"trace.timestamp_ms {sign} {_to_unix_ms(bound)}" for sign, bound in bounds if bound),
        # A page token is an offset. In ascending order, new traces do not shift the later pages.
        "order_by": ["timestamp_ms ASC"],
    }

    def fetch_page(page_token: str | None, page_size: int) -> tuple[list[Raw], str | None]:
        body = query | {"max_results": page_size} | ({"page_token": page_token} if page_token else {})
        page = api.send_request("POST", "api/3.0/mlflow/traces/search", _SearchResponse, json=body)
        return page.traces, page.next_page_token

    with ThreadPoolExecutor(CONCURRENT_REQUESTS) as executor:
        for page in api.follow_cursors(fetch_page, PAGE_SIZE):
            for batch in batched(page, TRACES_PER_BATCH, strict=False):
                yield from filter(None, executor.map(partial(_fetch_trace, api), batch))


def create_client() -> ApiClient:
    """Create a client from the `MLFLOW_*` environment variables.

    Raises:
        CurationError: If `MLFLOW_TRACKING_URI` is not the URL of a tracking server.
    """
    base_url = get_environment_value(URL_VARIABLE)
    if not base_url.lower().startswith(("http://", "https://")):
        raise CurationError(
            f"mlflow:// needs {URL_VARIABLE} to be a tracking server's address, such as http://127.0.0.1:5000. "
            "For a local store, start `mlflow server`. For Databricks or SageMaker, read an export instead."
        )
    username = get_environment_value("MLFLOW_TRACKING_USERNAME")
    password = get_environment_value("MLFLOW_TRACKING_PASSWORD")
    headers = {}
    key_variables = "MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME with MLFLOW_TRACKING_PASSWORD,"
    if username and password:  # MLflow's client also prefers these to a token.
        headers["authorization"] = f"Basic {b64encode(f'{username}:{password}'.encode()).decode()}"
    elif token := get_environment_value("MLFLOW_TRACKING_TOKEN"):
        headers["authorization"] = f"Bearer {token}"
    if workspace := get_environment_value("MLFLOW_WORKSPACE"):
        headers["x-mlflow-workspace"] = workspace
    not_found_hint = ". A server before MLflow 3 lacks this API, so read an export of it instead"
    return ApiClient("MLflow", base_url, headers, URL_VARIABLE, key_variables, not_found_hint)


def fetch_experiment_id(api: ApiClient, url: str) -> str:
    """Return the ID of the experiment that `url` specifies by name or ID, or else that the environment specifies.

    Raises:
        CurationError: If `url` is invalid or the experiment does not exist.
    """
    name, _ = parse_source_url(url, URL_VARIABLE)
    if name:
        # Names such as `/Shared/booking` start with a slash, which `parse_source_url` removes.
        name = f"/{name}" if url.partition("://")[2].startswith("/") else name
        experiment_id = name if name.isdecimal() else ""
    else:
        name = get_environment_value("MLFLOW_EXPERIMENT_NAME")
        experiment_id = "" if name else get_environment_value("MLFLOW_EXPERIMENT_ID") or "0"
    # A search of an unknown experiment returns no traces instead of an error, so an ID is looked up too.
    for endpoint, key, value in (("get-by-name", "experiment_name", name), ("get", "experiment_id", experiment_id)):
        try:
            if value:
                path = f"api/2.0/mlflow/experiments/{endpoint}"
                return api.send_request("GET", path, _ExperimentResponse, params={key: value}).experiment.experiment_id
        except HttpStatusError as error:
            if error.status != 404:
                raise
    raise CurationError(
        f"{api} has no experiment {name or experiment_id!r}. Check {URL_VARIABLE}, "
        "or name another as mlflow://EXPERIMENT."
    )


def _fetch_trace(api: ApiClient, raw_info: Raw) -> dict[str, Any] | None:
    """Return the trace that `raw_info` describes, or None if it is in progress and has no spans yet.

    This uses the endpoint of MLflow's UI, which returns spans as stored, from any location. `traces/batchGet` fails for
    spans in an artifact store, silently omits incomplete traces, and re-encodes text that contains JSON.
    """
    try:
        info = msgspec.json.decode(raw_info, type=_TraceInfo)
    except ValueError:
        raise CurationError(f"{api} sent traces without ids. Check {URL_VARIABLE}.") from None
    try:
        path = "ajax-api/2.0/mlflow/get-trace-artifact"
        spans = api.send_request("GET", path, _TraceData, params={"request_id": info.trace_id}).spans
    except HttpStatusError as error:
        if error.status != 404:
            raise
        spans = []  # The spans were deleted or never uploaded. The parser reports the trace as skipped.
    return {"info": raw_info, "data": {"spans": spans}} if spans or info.state != "IN_PROGRESS" else None


def _to_unix_ms(timestamp: datetime) -> int:
    return (timestamp - EPOCH) // timedelta(milliseconds=1)

"""Logfire scores: `gen_ai.evaluation.result` log events in the context of the scored span.

They are sent as OTLP directly, because the SDK's exporter runs in a background thread and ignores `partial_success`.
"""

import re
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime

from google.protobuf.message import DecodeError
from msgspec import Struct
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest, ExportLogsServiceResponse
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, InstrumentationScope, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import SEVERITY_NUMBER_INFO, LogRecord, ResourceLogs, ScopeLogs
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from curation.errors import CurationError
from curation.push.http import ContentRejectedError, RetryingClient, format_server_message
from curation.push.logfire_access import TRACE_ID_PATTERN, create_write_client
from curation.push.scores import Score, ScoreContent
from curation.traces.conventions.scores import EVALUATION_EVENT, EVALUATION_NAME_ATTRIBUTE
from curation.traces.sources.http import ApiClient, get_environment_value
from curation.traces.sources.logfire import AGENT_SEARCH_MARGIN, MAX_ROWS, create_client

SCORE_ID_ATTRIBUTE = "curation.score.id"
VALUE_ATTRIBUTE = "gen_ai.evaluation.score.value"
EXPLANATION_ATTRIBUTE = "gen_ai.evaluation.explanation"
_RUN_ID_COLUMN = "(attributes->>'gen_ai.agent.call.id')"
_SQL_SAFE_ID = re.compile(r"[\w.:-]+", re.ASCII)


class _Row(Struct):
    trace_id: str
    span_id: str
    start_timestamp: datetime
    parent_span_id: str | None = None
    run_id: str | None = None
    score_id: str | None = None
    score_value: str | float | None = None
    explanation: str | None = None


class _QueryResponse(Struct):
    data: list[_Row]


@contextmanager
def open_score_client() -> Iterator[LogfireScores]:
    """Yield a client for the scores of the project."""
    write_api = create_write_client("LOGFIRE_TOKEN", "a write token")
    if not get_environment_value("LOGFIRE_READ_TOKEN"):
        raise CurationError(
            "Set LOGFIRE_READ_TOKEN to a read token of the same project as LOGFIRE_TOKEN. "
            "It is needed to find each run's span and the scores that were already pushed."
        )
    with RetryingClient(write_api, is_idempotent=False) as http_client:
        yield LogfireScores(create_client(), http_client)


class LogfireScores:
    """Implements `ScoreClient`. A score's location is the id of its run's span."""

    is_append_only = True

    def __init__(self, query_api: ApiClient, http_client: RetryingClient) -> None:
        self.destination = str(query_api)
        self._query_api, self._http_client = query_api, http_client

    def fetch_scores(self, names: Collection[str], since: datetime, until: datetime) -> dict[str, ScoreContent]:
        # An event has the time of its push, so `until` does not bound it.
        columns = (
            f"attributes->>'{SCORE_ID_ATTRIBUTE}' AS score_id, attributes->>'{VALUE_ATTRIBUTE}' AS score_value, "
            f"attributes->>'{EXPLANATION_ATTRIBUTE}' AS explanation"
        )
        rows = self._query_rows(columns, f"(attributes->>'{SCORE_ID_ATTRIBUTE}') IS NOT NULL", since, None)
        return {
            row.score_id: (float(row.score_value), row.explanation or "")
            for row in rows
            if row.score_id and row.score_value is not None
        }

    def locate_runs(self, scores: Sequence[Score]) -> dict[str, str]:
        if not (scores := [score for score in scores if TRACE_ID_PATTERN.fullmatch(score.trace_id)]):
            return {}
        run_ids = _format_id_list(score.run_id for score in scores)
        condition = (
            f"kind = 'span' AND trace_id IN ({_format_id_list(score.trace_id for score in scores)})"
            f" AND (parent_span_id IS NULL OR span_id IN ({run_ids}) OR {_RUN_ID_COLUMN} IN ({run_ids}))"
        )
        columns = f"parent_span_id, {_RUN_ID_COLUMN} AS run_id"
        span_ids: dict[tuple[str, str | None], str] = {}
        rows = self._query_rows(columns, condition, scores[0].started_at, scores[-1].started_at)
        for row in rows:  # Child spans can repeat the run id, but the run's span starts first.
            for run_id in (row.span_id, row.run_id or row.span_id, row.span_id if row.parent_span_id else None):
                span_ids.setdefault((row.trace_id, run_id), row.span_id)
        return {
            score.id: span_id
            for score in scores
            if (span_id := span_ids.get((score.trace_id, score.run_id)) or span_ids.get((score.trace_id, None)))
        }

    def send_scores(self, scores: Sequence[Score], locations: Mapping[str, str]) -> str | None:
        events = [_build_event(score, locations[score.id]) for score in scores]
        resource_logs = ResourceLogs(
            resource=Resource(attributes=_encode_attributes({"service.name": "curation"})),
            scope_logs=[ScopeLogs(scope=InstrumentationScope(name="curation"), log_records=events)],
        )
        try:
            response = self._http_client.post(
                "v1/logs",
                content=ExportLogsServiceRequest(resource_logs=[resource_logs]).SerializeToString(),
                headers={"content-type": "application/x-protobuf"},
            )
            partial_success = ExportLogsServiceResponse.FromString(response.content).partial_success
        except ContentRejectedError as error:
            return str(error)
        except DecodeError:  # Reading the scores back determines the outcome.
            return None
        if not (rejected_count := partial_success.rejected_log_records):
            return None
        detail = format_server_message(partial_success.error_message)
        return f"{self.destination} rejected {rejected_count} of {len(scores)} scores in a request ({detail})."

    def _query_rows(self, columns: str, condition: str, since: datetime, until: datetime | None) -> list[_Row]:
        """Return `columns` of the records that match `condition`, from about `since` to `until`, oldest first."""
        request = {"limit": MAX_ROWS, "min_timestamp": (since - AGENT_SEARCH_MARGIN).isoformat()}
        if until:
            request["max_timestamp"] = (until + AGENT_SEARCH_MARGIN).isoformat()
        rows: list[_Row] = []
        page: list[_Row] = []
        while True:  # The server may enforce a lower row limit, so only an empty page ends the iteration.
            sql = (
                f"SELECT trace_id, span_id, start_timestamp, {columns} FROM records WHERE {condition}"
                f" ORDER BY start_timestamp, trace_id, span_id LIMIT {MAX_ROWS} OFFSET {len(rows)}"
            )
            previous_page = page
            page = self._query_api.send_request("POST", "v2/query", _QueryResponse, json=request | {"sql": sql}).data
            if not page:
                return rows
            if page == previous_page:
                raise self._query_api.create_repeated_page_error()
            rows += page


def _build_event(score: Score, span_id: str) -> LogRecord:
    is_boolean = isinstance(score.value, bool)
    attributes: dict[str, str | float | None] = {
        SCORE_ID_ATTRIBUTE: score.id,
        EVALUATION_NAME_ATTRIBUTE: score.name,
        "gen_ai.evaluation.target": score.agent,
        VALUE_ATTRIBUTE: float(score.value),
        "gen_ai.evaluation.score.label": ("pass" if score.value else "fail") if is_boolean else None,
        EXPLANATION_ATTRIBUTE: score.comment or None,
        "gen_ai.evaluation.evaluator.version": score.version,
        "logfire.scorer.score_type": "pass_fail" if is_boolean else "numeric",
    }
    timestamp_ns = time.time_ns()  # Logfire drops records that are older than 24 hours.
    return LogRecord(
        time_unix_nano=timestamp_ns,
        observed_time_unix_nano=timestamp_ns,
        severity_number=SEVERITY_NUMBER_INFO,
        event_name=EVALUATION_EVENT,
        body=AnyValue(string_value=f"evaluation: {score.name}={score.value}"),
        attributes=_encode_attributes(attributes),
        trace_id=bytes.fromhex(score.trace_id),
        span_id=bytes.fromhex(span_id),
        flags=1,  # sampled
    )


def _encode_attributes(attributes: Mapping[str, str | float | None]) -> list[KeyValue]:
    return [
        KeyValue(
            key=key, value=AnyValue(string_value=value) if isinstance(value, str) else AnyValue(double_value=value)
        )
        for key, value in attributes.items()
        if value is not None
    ]


def _format_id_list(ids: Iterable[str]) -> str:
    """Return `ids` as SQL literals. An id with characters that need escaping is omitted."""
    return ", ".join(f"'{id}'" for id in sorted(set(ids)) if _SQL_SAFE_ID.fullmatch(id)) or "''"

"""Langfuse datasets and scores, through the SDK's synchronous API client.

The `Langfuse` class is not used, because it sends scores from a background thread that only logs failures.
"""

import hashlib
import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import partial
from itertools import chain, count
from typing import Any

from langfuse.api import CreateScoreBatchResults, CreateScoreRequest, LangfuseAPI, ScoreDataType
from langfuse.api.core import ApiError

from curation.push.cases import DatasetItem
from curation.push.datasets import RemoteItem
from curation.push.http import (
    ContentRejectedError,
    RetryingClient,
    format_server_message,
    suppress_status,
    translate_decoding_errors,
)
from curation.push.scores import Score, ScoreContent
from curation.traces.sources.http import ApiClient
from curation.traces.sources.langfuse import OBSERVATION_PAGE_SIZE, SCORE_PAGE_SIZE, create_client

ITEM_PAGE_SIZE = 50
TIMESTAMP_MARGIN = timedelta(seconds=1)  # Langfuse stores milliseconds, and its upper bounds are exclusive.


@contextmanager
def open_dataset_client(dataset_name: str, set_name: str) -> Iterator[LangfuseDataset]:
    """Yield a client for the cases of the set `set_name` in the dataset `dataset_name`."""
    with _open_sdk() as (api, sdk):
        yield LangfuseDataset(api, sdk, dataset_name, set_name)


@contextmanager
def open_score_client() -> Iterator[LangfuseScores]:
    """Yield a client for the scores of the project."""
    with _open_sdk() as (api, sdk):
        yield LangfuseScores(api, sdk)


@contextmanager
def _open_sdk() -> Iterator[tuple[ApiClient, LangfuseAPI]]:
    api = create_client()
    with RetryingClient(api) as http_client:
        yield api, LangfuseAPI(base_url=api.base_url.rstrip("/"), httpx_client=http_client)


class LangfuseDataset:
    """Implements `DatasetClient`."""

    max_batch_size = 1

    def __init__(self, api: ApiClient, sdk: LangfuseAPI, dataset_name: str, set_name: str) -> None:
        self.destination = f"Dataset {dataset_name} in {api}"
        self._sdk, self._dataset_name, self._set_name = sdk, dataset_name, set_name
        self._translate_errors = partial(translate_decoding_errors, api, ApiError)

    def build_item_key(self, case_name: str) -> str:
        # An id is unique in the whole project, and has at most 255 characters.
        names = json.dumps([self._dataset_name, self._set_name, case_name])
        return f"curation-{hashlib.sha256(names.encode()).hexdigest()[:32]}"

    def fetch_description(self) -> str | None:
        with self._translate_errors(), suppress_status(404):
            return self._sdk.datasets.get(self._dataset_name).description or ""
        return None

    def create_dataset(self, description: str) -> None:
        with self._translate_errors():
            self._sdk.datasets.create(name=self._dataset_name, description=description)

    def update_description(self, description: str) -> None:
        self.create_dataset(description)  # The endpoint upserts by name.

    def list_items(self) -> list[RemoteItem]:
        items = []
        for page_number in count(1):
            with self._translate_errors():
                page = self._sdk.dataset_items.list(
                    dataset_name=self._dataset_name, page=page_number, limit=ITEM_PAGE_SIZE
                )
            items += [RemoteItem(item.id, item.id, item.metadata) for item in page.data]
            if page_number >= page.meta.total_pages:
                break
        return items

    def upsert_items(self, items: Sequence[DatasetItem]) -> None:
        [item] = items
        item_id = self.build_item_key(item.name)
        upsert_item = partial(
            self._sdk.dataset_items.create,
            dataset_name=self._dataset_name,
            id=item_id,
            input=item.inputs,
            expected_output=item.expected_output,
            metadata=item.metadata,
            source_trace_id=item.trace_id,
        )
        with self._translate_errors():
            stored_item = upsert_item()
            if item.expected_output is None and stored_item.expected_output is not None:
                self.delete_item(item_id)  # The server treated null as "keep the stored value".
                upsert_item()

    def delete_item(self, item_id: str) -> None:
        with self._translate_errors():
            self._sdk.dataset_items.delete(item_id)


class LangfuseScores:
    """Implements `ScoreClient`. A score's location is the environment of its trace."""

    is_append_only = False

    def __init__(self, api: ApiClient, sdk: LangfuseAPI) -> None:
        self.destination = str(api)
        self._api, self._sdk = api, sdk

    def fetch_scores(self, names: Collection[str], since: datetime, until: datetime) -> dict[str, ScoreContent]:
        scores = self._iter_rows(
            self._sdk.scores.get_many,
            SCORE_PAGE_SIZE,
            name=None if any("," in name for name in names) else ",".join(sorted(names)),
            fields="details",
            from_timestamp=since - TIMESTAMP_MARGIN,
            to_timestamp=until + TIMESTAMP_MARGIN,
        )
        return {
            score.id: (float(score.value), score.comment or "")
            for score in scores
            if score.name in names and not isinstance(score.value, str)
        }

    def locate_runs(self, scores: Sequence[Score]) -> dict[str, str]:
        trace_ids = sorted({score.trace_id for score in scores})
        conditions = [
            {"type": "stringOptions", "column": "traceId", "operator": "any of", "value": trace_ids},
            *(
                {"type": "datetime", "column": "startTime", "operator": operator, "value": timestamp.isoformat()}
                for operator, timestamp in (
                    (">=", scores[0].started_at - TIMESTAMP_MARGIN),
                    ("<", scores[-1].started_at + TIMESTAMP_MARGIN),
                )
            ),
        ]
        observations = self._iter_rows(
            self._sdk.observations.get_many,
            OBSERVATION_PAGE_SIZE,
            fields="core,basic",
            filter=json.dumps(conditions, separators=(",", ":")),
        )
        environments = {observation.trace_id: observation.environment or "default" for observation in observations}
        return {score.id: environments[score.trace_id] for score in scores if score.trace_id in environments}

    def send_scores(self, scores: Sequence[Score], locations: Mapping[str, str]) -> str | None:
        request = [
            CreateScoreRequest(
                id=score.id,
                trace_id=score.trace_id,
                name=score.name,
                value=float(score.value),
                data_type=ScoreDataType("BOOLEAN" if isinstance(score.value, bool) else "NUMERIC"),
                comment=score.comment,
                metadata={"agent": score.agent, "run_id": score.run_id, "version": score.version},
                environment=locations[score.id],
                timestamp=score.started_at,  # An update needs the same id and timestamp.
            )
            for score in scores
        ]
        try:
            with translate_decoding_errors(self._api, ApiError):
                response = self._sdk.scores.create(request=request)
        except ContentRejectedError as error:
            return str(error)
        if not isinstance(response, CreateScoreBatchResults) or not response.rejected:
            return None
        detail = format_server_message("; ".join(dict.fromkeys(error.message for error in response.errors)))
        return f"{self._api} rejected {response.rejected} of {len(scores)} scores in a request ({detail})."

    def _iter_rows(self, sdk_method: Callable[..., Any], page_size: int, **parameters: Any) -> Iterator[Any]:
        """Iterate over the rows that `sdk_method` returns for `parameters`, `page_size` rows per request."""

        def fetch_page(cursor: str | None, limit: int) -> tuple[list[Any], str | None]:
            with translate_decoding_errors(self._api, ApiError):
                page = sdk_method(cursor=cursor, limit=limit, **parameters)
            return page.data, page.meta.cursor

        return chain.from_iterable(self._api.follow_cursors(fetch_page, page_size))

"""Logfire datasets, through the SDK's API client."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from logfire.experimental.api_client import CaseData, LogfireAPIClient

from curation.push.cases import DatasetItem
from curation.push.datasets import RemoteItem
from curation.push.http import RetryingClient, suppress_status, translate_decoding_errors
from curation.push.logfire_access import TRACE_ID_PATTERN, create_write_client
from curation.traces.sources.http import ApiClient


@contextmanager
def open_dataset_client(dataset_name: str) -> Iterator[LogfireDataset]:
    """Yield a client for the dataset `dataset_name`."""
    key_description = "an API key with the scopes project:read_datasets and project:write_datasets"
    api = create_write_client("LOGFIRE_API_KEY", key_description, "Bearer ")
    with RetryingClient(api) as http_client:
        yield LogfireDataset(api, LogfireAPIClient(client=http_client), dataset_name)


class LogfireDataset:
    """Implements `DatasetClient`. `push_dataset` is not used, because it clears the dataset's evaluators."""

    max_batch_size = 100

    def __init__(self, api: ApiClient, sdk: LogfireAPIClient, dataset_name: str) -> None:
        self.destination = f"Dataset {dataset_name} in {api}"
        self._sdk, self._dataset_name = sdk, dataset_name
        self._translate_errors = partial(translate_decoding_errors, api)

    def build_item_key(self, case_name: str) -> str:
        return case_name

    def fetch_description(self) -> str | None:
        with self._translate_errors(), suppress_status(404):
            return self._sdk.get_dataset(self._dataset_name, include_cases=False).get("description") or ""
        return None

    def create_dataset(self, description: str) -> None:
        with self._translate_errors(), suppress_status(409):  # A retry conflicts if the first attempt succeeded.
            self._sdk.create_dataset(self._dataset_name, description=description)

    def update_description(self, description: str) -> None:
        with self._translate_errors():
            self._sdk.update_dataset(self._dataset_name, description=description)

    def list_items(self) -> list[RemoteItem]:
        with self._translate_errors():
            cases = self._sdk.list_cases(self._dataset_name)
            return [RemoteItem(str(case["id"]), case.get("name"), case.get("metadata")) for case in cases]

    def upsert_items(self, items: Sequence[DatasetItem]) -> None:
        cases = [
            CaseData(
                name=item.name,
                inputs=item.inputs,
                expected_output=item.expected_output,
                metadata=item.metadata,
                source_trace_id=item.trace_id if TRACE_ID_PATTERN.fullmatch(item.trace_id or "") else None,
            )
            for item in items
        ]
        with self._translate_errors():
            self._sdk.add_cases(self._dataset_name, cases, on_conflict="update")

    def delete_item(self, item_id: str) -> None:
        with self._translate_errors():
            self._sdk.delete_case(self._dataset_name, item_id)

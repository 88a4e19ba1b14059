"""Adapter for user-defined sources registered under `[schemes]`."""

import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path

from curation._internal.importing import import_object
from curation._internal.json_repair import encode_with_repair
from curation.errors import CurationError
from curation.traces.decoders.limits import InputRejectedError
from curation.traces.sources.partition import FetchFunction
from curation.traces.sources.table import RecordIterator, TableReader
from curation.traces.window import Window


def load_custom_fetch(reference: str, columns: Mapping[str, str]) -> FetchFunction:
    """Import a user-defined source and wrap it so that it yields JSON bytes and raises `CurationError` on failure.

    Args:
        reference: The `module:attr` of a function of a URL and a window. It yields trace records or table rows, as
            dicts, JSON text or JSON bytes.
        columns: The `[columns]` setting, which applies to table rows.
    """
    custom_function = import_object(reference, "source")

    def fetch_encoded_records(url: str, window: Window) -> RecordIterator:
        try:
            for position, record in enumerate(custom_function(url, window)):
                record = record.encode() if isinstance(record, str) else record
                yield position, record if isinstance(record, bytes) else encode_with_repair(record)
        except CurationError:
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)[1:]
            location = f" at {Path(frames[0].filename).name}:{frames[0].lineno}" if frames else ""
            raise CurationError(
                f"The source {reference} failed{location}: {type(error).__name__}: {str(error)[:200]}. "
                "The function must accept a URL and a window, and yield dicts or JSON."
            ) from error

    def fetch_records(url: str, window: Window) -> Iterator[bytes]:
        try:
            yield from (
                record
                for _, record in TableReader(lambda: fetch_encoded_records(url, window), url, columns).read_records()
            )
        except InputRejectedError as error:
            raise CurationError(f"{url}: {error}") from None

    return fetch_records

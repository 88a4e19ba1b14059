"""Resolve a source path or URL into partitions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from curation._internal.importing import import_object
from curation.errors import CurationError
from curation.traces.formats.columns import validate_column_settings
from curation.traces.sources.custom import load_custom_fetch
from curation.traces.sources.files import find_files
from curation.traces.sources.partition import Partition, ServicePartition, add_window_margin
from curation.traces.window import Window
lazy from curation.traces.sources.s3 import find_objects

BUILTIN_SCHEMES = {
    "logfire": "curation.traces.sources.logfire:fetch_records",
    "langfuse": "curation.traces.sources.langfuse:fetch_records",
    "phoenix": "curation.traces.sources.phoenix:fetch_records",
    "mlflow": "curation.traces.sources.mlflow:fetch_records",
    "langsmith": "curation.traces.sources.langsmith:fetch_records",
    "cloudwatch": "curation.traces.sources.cloudwatch:fetch_records",
}
PROJECT_SCHEMES = "phoenix", "mlflow", "langsmith"
SCORE_FETCH_FUNCTIONS = {
    "logfire": "curation.traces.sources.logfire:fetch_scores",
    "langfuse": "curation.traces.sources.langfuse:fetch_scores",
}


@dataclass(frozen=True)
class ReadOptions:
    """The settings that control how sources are resolved and parsed."""

    schemes: Mapping[str, str] = field(default_factory=dict)
    """Maps each user-defined URL scheme to the `module:attr` of its `FetchFunction`."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """Maps run fields to the column names of a user-defined table."""


def open_source(source: str, window: Window, options: ReadOptions) -> Sequence[Partition]:
    """Return the partitions of a source.

    Args:
        source: A file, a directory, a glob pattern or a URL.
        window: The time range to read from a remote source, which is extended by `WINDOW_MARGIN`.
        options: The user-defined schemes and column names.

    Raises:
        CurationError: If `source` or `options` is invalid, or no file or object matches.
    """
    validate_column_settings(options.columns)
    scheme, is_url, _ = source.partition("://")
    if not is_url:
        return [replace(file, columns=options.columns) for file in find_files(source)]
    try:
        url_parts = urlsplit(source)
    except ValueError:
        raise CurationError(f"The {scheme}:// URL is invalid. Write [ as %5B and ] as %5D in a name.") from None
    if url_parts.fragment and scheme.lower() in PROJECT_SCHEMES:
        raise CurationError(f"A {scheme}:// URL takes nothing after a #. Write # as %23 in a name.")
    if "@" in url_parts.netloc:
        raise CurationError(f"A {scheme}:// URL must not contain credentials. Set them in the environment instead.")
    extended_window = add_window_margin(window)
    if scheme.lower() == "s3":
        return [replace(file, columns=options.columns) for file in find_objects(source, extended_window)]
    custom_schemes = {name.lower(): reference for name, reference in options.schemes.items()}
    if reference := custom_schemes.get(scheme.lower()):
        return [ServicePartition(source, load_custom_fetch(reference, options.columns), extended_window)]
    if scheme.lower() not in BUILTIN_SCHEMES:
        supported_schemes = ", ".join(f"{name}://" for name in ("s3", *BUILTIN_SCHEMES, *custom_schemes))
        raise CurationError(
            f"There is no source {scheme}://. Use one of {supported_schemes}, or add yours under [schemes]."
        )
    fetch_records = import_object(BUILTIN_SCHEMES[scheme.lower()], "source")
    reference = SCORE_FETCH_FUNCTIONS.get(scheme.lower())
    fetch_scores = import_object(reference, "source") if reference else None
    return [ServicePartition(source, fetch_records, extended_window, fetch_scores)]

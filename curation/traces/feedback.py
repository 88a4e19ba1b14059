"""Reader for user feedback files, which are joined to runs by trace ID."""

import re

import msgspec

from curation.errors import CurationError
from curation.traces.ratings import Verdict, classify_rating, infer_scale_maximum, normalize_label, parse_score
from curation.traces.sources.files import CorruptStreamError, find_files

ID_COLUMNS = ("traceid", "trace", "id")
VALUE_COLUMNS = ("score", "feedback", "thumbs", "thumb", "rating", "value", "reward", "vote", "helpful")
UNRATED_VALUES = ("", "n/a", "na", "nan", "null", "none")


def read_feedback(source: str, threshold: float | None) -> dict[str, Verdict | None]:
    """Return the verdict of each trace's last rating, by trace ID. It is None for a rating in the middle of the scale.

    Args:
        source: Path or glob of the feedback files.
        threshold: A rating below it is low. Defaults to 0.5 if None. Required if any score is above 1.

    Raises:
        CurationError: If a file or row is invalid, or a required `threshold` is missing.
    """
    ratings: dict[str, float] = {}
    for file in find_files(source):
        try:
            for position, record in file.read_records():
                try:
                    rows = msgspec.json.decode(record, type=dict[str, object] | list[dict[str, object]])
                    ratings |= dict(filter(None, map(_parse_rating, rows if isinstance(rows, list) else [rows])))
                except ValueError:
                    raise CurationError(
                        f"{file.format_location(position)}: a row of feedback needs a `trace_id`, and a "
                        f"`score` that is a "
                        "number, up or down. Correct the row."
                    ) from None
        except CorruptStreamError as error:
            raise CurationError(f"{file.name}: {error}. Export the feedback again.") from None
    if threshold is None and max(ratings.values(), default=0) > 1:
        raise CurationError(
            f"{source} has scores above 1, so the default threshold does not apply. Set a threshold, such as "
            "`feedback = 3`, under [mine.low_scores]."
        )
    scale_maximum = infer_scale_maximum("feedback", ratings.values(), threshold)
    return {id: classify_rating(value, scale_maximum, threshold) for id, value in ratings.items()}


def _parse_rating(row: dict[str, object]) -> tuple[str, float] | None:
    cells = {normalize_label(key): "" if value is None else str(value).strip() for key, value in row.items()}
    trace_id, value = (next((cells[key] for key in keys if key in cells), None) for keys in (ID_COLUMNS, VALUE_COLUMNS))
    if not trace_id or value is None:
        raise ValueError
    if normalize_label(value) in UNRATED_VALUES:
        return None
    if (score := parse_score(value)) is None:
        raise ValueError
    if id_match := re.fullmatch(r"(?:tr)?([0-9a-fA-F]{32})", trace_id.replace("-", "")):  # MLflow's prefix is `tr-`.
        trace_id = id_match[1].lower()
    return trace_id, score

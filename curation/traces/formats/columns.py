"""Map the columns of a user-defined table to run fields."""

import re
from collections.abc import Iterable, Mapping

from curation.errors import CurationError
from curation.traces.cells import normalize_column_name

_DEFAULT_COLUMN_NAMES = {  # Column names for each field, in order of precedence.
    "prompt": "prompt user_prompt prompt_text user_message user_input user_query user_request question query input "
    "input_text request utterance message text",
    "attempts": "attempts attempt_count attempts_count num_attempts n_attempts number_of_attempts total_attempts tries",
    "retries": "retries retry_count retries_count num_retries n_retries number_of_retries total_retries",
    "time": "started_at start_time start_timestamp timestamp timestamp_utc created_at datetime date time time_utc ts "
    "created start logged_at event_time",
    "trace_id": "trace_id trace request_id id",
    "run_id": "run_id",
    "agent": "agent agent_name",
    "error": "error error_message last_error error_msg exception exception_message failure_reason error_type",
    "status": "status outcome success",
    "output": "output final_output response answer completion result reply",
    "tool": "tool tool_name failed_tool",
    "model": "model model_name model_id",
    "environment": "environment env deployment_environment",
    "cost": "cost_usd cost total_cost_usd total_cost",
    "duration": " ".join(
        f"{name}_{unit}"
        for name in ("duration", "latency", "elapsed", "response_time")
        for unit in ("s", "sec", "secs", "seconds", "ms", "millis", "milliseconds", "")
    ),
    "score": "score rating reward feedback_score user_rating thumbs",
    "user": "user_id user customer_id",
}
DEFAULT_COLUMNS_BY_FIELD = {
    field: [normalize_column_name(name) for name in names.split()] for field, names in _DEFAULT_COLUMN_NAMES.items()
}
DEFAULT_COLUMNS = {name for names in DEFAULT_COLUMNS_BY_FIELD.values() for name in names}


def validate_column_settings(columns: Mapping[str, str]) -> None:
    """Raise `CurationError` if a key of `columns`, the `[columns]` setting, is not a supported field."""
    if unknown_fields := sorted(columns.keys() - DEFAULT_COLUMNS_BY_FIELD.keys()):
        raise CurationError(
            f"[columns] has no field {unknown_fields[0]!r}. "
            f'Write field = "your column", with one of: {", ".join(DEFAULT_COLUMNS_BY_FIELD)}.'
        )


def resolve_column_map(column_names: Iterable[str], columns: Mapping[str, str]) -> dict[str, str]:
    """Map each field to the normalized name of its column. Fields without a column are omitted.

    Args:
        column_names: The table's column names.
        columns: The `[columns]` setting. A field configured here does not fall back to the default names.
    """
    present_names = set(map(normalize_column_name, column_names)) - {""}
    configured_columns = {field: normalize_column_name(column) for field, column in columns.items()}
    unassigned_names = present_names - set(configured_columns.values())
    if configured_columns.get("retries") in present_names:
        configured_columns.setdefault("attempts", "")
    default_columns = {
        field: next((name for name in DEFAULT_COLUMNS_BY_FIELD[field] if name in unassigned_names), "")
        for field in DEFAULT_COLUMNS_BY_FIELD
    }
    return {field: name for field, name in (default_columns | configured_columns).items() if name in present_names}


def find_missing_fields(column_map: Mapping[str, str]) -> list[str]:
    """Return the required fields, `prompt` and `attempts`, that `column_map` lacks. `retries` satisfies `attempts`."""
    requirements = {"prompt": "prompt" in column_map, "attempts": "attempts" in column_map or "retries" in column_map}
    return [field for field, is_met in requirements.items() if not is_met]


def format_missing_columns_error(column_names: Iterable[str], columns: Mapping[str, str]) -> str:
    """Return an error message that lists the required fields missing from a table, and the setting that maps them.

    Args:
        column_names: The table's column names.
        columns: The `[columns]` setting.
    """
    column_names = list(column_names)
    missing_fields = find_missing_fields(resolve_column_map(column_names, columns))
    # Mask names that do not look like identifiers: without a header, the first row is trace content.
    display_names = [
        name if re.fullmatch(r"[^\W\d][\w.()$%/-]{0,30}( [\w()$%]+){0,2}", name) else "…" for name in column_names[:30]
    ]
    missing_description = " and no ".join(
        repr(columns[field]) if field in columns else field for field in missing_fields
    )
    suggested_setting = " and ".join(f'{field} = "your column"' for field in missing_fields)
    return (
        f"not of a known trace format, and as a table it has no {missing_description} column "
        f"among: {', '.join(display_names)}. "
        f"Under [columns] in curation.toml, write {suggested_setting}"
        f"{' (or retries = ...)' * ('attempts' in missing_fields)}"
    )

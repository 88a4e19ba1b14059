"""Heuristic detection of errors that a tool reports only in the content of its result."""

import re
from typing import Any

from curation.traces.messages import try_parse_json

_ERROR_PREFIX_PATTERN = re.compile(
    r"\s*(?:(?:\w+ )?(?:error|exception)(?: \w+){0,3}\s*[:\-(]|\w+(?:Error|Exception)\s*[:(]|traceback \(most recent"
    r"|an? (?:\w+ )?error (?:has )?occurred|failed to |(?:tool |request |command )?(?:execution )?failed\s*[:.])",
    re.IGNORECASE,
)
_NON_ERROR_PREFIX_PATTERN = re.compile(r"\s*(?:no|0|zero|without|standard|mean) ", re.IGNORECASE)


def extract_error_message(result: Any) -> str | None:
    """Return the error message if `result` is text with an error prefix or an object with an error flag, else None."""
    if isinstance(result, str) and len(result) < 4000:
        result = try_parse_json(result)
    if isinstance(result, list) and len(result) == 1:
        return extract_error_message(result[0])
    if isinstance(result, dict):
        has_error_flag = (
            result.get("isError") is True or result.get("is_error") is True or result.get("success") is False
        )
        if has_error_flag or result.get("error") or result.get("status") == "error":
            error = result.get("error")
            detail = error.get("message") if isinstance(error, dict) else error if error is not True else None
            return str(detail or result.get("message") or result.get("content") or result)
        return extract_error_message(result["text"]) if "text" in result and result.keys() <= {"text", "type"} else None
    return (
        result
        if isinstance(result, str)
        and _ERROR_PREFIX_PATTERN.match(result)
        and not _NON_ERROR_PREFIX_PATTERN.match(result)
        else None
    )

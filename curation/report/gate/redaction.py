"""Redact the values that a report prints. Live tools and errors can hold credentials, and reports are published."""

from curation._internal.text import format_single_line
from curation.privacy.outputs import redact_output

MAX_LINE_CHARS = 500


def format_redacted_line(text: str, limit: int = MAX_LINE_CHARS) -> str:
    """Return `text` as one line of up to `limit` characters. It is redacted first, because a cut can hide a match."""
    return format_single_line(redact_output(text), limit)

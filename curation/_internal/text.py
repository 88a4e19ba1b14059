"""Text utilities, mostly for escaping untrusted trace text in terminal and Markdown output."""

import base64
import re

_UNPRINTABLE_PATTERN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKDOWN_SYNTAX_PATTERN = re.compile(r"[\\`*_\[\]<>|#~&!$]")
_AUTOLINK_PATTERN = re.compile(r"(?<=@)|(?<=:)(?=//)|(?<=www)(?=\.)", re.IGNORECASE)


def sanitize_text(text: str) -> str:
    """Return `text` with control characters (except tab and newline), bidi controls and surrogates as U+FFFD."""
    return _UNPRINTABLE_PATTERN.sub("\ufffd", text)


def format_single_line(text: object, limit: int = 120) -> str:
    """Return `text` sanitized, with whitespace collapsed, and truncated to `limit` characters with an ellipsis."""
    line = sanitize_text(" ".join(str(text)[: limit * 8].split()))
    return line if len(line) <= limit else line[: limit - 1] + "…"


def escape_markdown(text: object, limit: int = 120) -> str:
    """Return `text` as one line, truncated to `limit` characters and then escaped for Markdown.

    The result cannot form a link, an image, a mention, a table cell or HTML.
    """
    return _AUTOLINK_PATTERN.sub("\u200b", _MARKDOWN_SYNTAX_PATTERN.sub(r"\\\g<0>", format_single_line(text, limit)))


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, with a plural "s" unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def decode_base64(text: str) -> bytes:
    """Decode `text` as standard or URL-safe Base64, with or without padding. Raise `ValueError` if it is invalid."""
    return base64.b64decode(text.replace("-", "+").replace("_", "/") + "==")

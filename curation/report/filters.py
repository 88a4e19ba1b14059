"""Jinja filters that format numbers and untrusted text. None is formatted as "unknown", not as zero."""

import re
from datetime import date

from markupsafe import Markup

UNKNOWN = "unknown"
# Control characters, lone surrogates and bidirectional formatting characters.
_UNPRINTABLE_PATTERN = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def format_number(value: float | None) -> str:
    """Format `value` as an integer with thousands separators."""
    return UNKNOWN if value is None else f"{value:,.0f}"


def format_percent(numerator: float | None, denominator: float | None = 1) -> str:
    """Format `numerator / denominator` as a percentage, without rounding to 0% or 100%.

    Returns "unknown" if either is None or `denominator` is 0.
    """
    if numerator is None or not denominator:
        return UNKNOWN
    ratio = numerator / denominator
    if 0 < ratio < 0.001:
        return "<0.1%"
    if 0.999 < ratio < 1:
        return ">99.9%"
    return f"{ratio * 100:.1f}".removesuffix(".0") + "%"


def format_usd(amount: float | None) -> str:
    """Format `amount` in USD, with more decimals for smaller amounts."""
    if amount is None:
        return UNKNOWN
    if 0 < amount < 0.001:
        return "<$0.001"
    return f"${amount:,.{3 if 0 < amount < 0.1 else 2 if amount < 1000 else 0}f}"


def format_date(value: date) -> str:
    """Format `value` as in "5 Jan 2027"."""
    return f"{value.day} {value:%b %Y}"


def humanize_identifier(name: str) -> str:
    """Replace the underscores in the identifier `name` with spaces."""
    return name.replace("_", " ")


def truncate_text(text: object, limit: int = 160) -> str:
    """Truncate `text` to `limit` characters and replace unprintable ones.

    Use this in attributes and SVG, and `isolate_text` elsewhere.
    """
    stripped_text = str(text).strip()
    return _UNPRINTABLE_PATTERN.sub(
        "\ufffd", stripped_text if len(stripped_text) <= limit else stripped_text[: limit - 1].rstrip() + "…"
    )


def isolate_text(text: object, limit: int = 160) -> Markup:
    """Truncate `text` to `limit` characters, escape it, and wrap it in `<bdi>` to isolate its text direction."""
    return Markup("<bdi>{}</bdi>").format(truncate_text(text, limit))

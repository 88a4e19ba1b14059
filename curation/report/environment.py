"""The Jinja environment of all HTML reports."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from curation._internal.text import format_count
from curation.report.filters import (
    format_date,
    format_number,
    format_percent,
    format_usd,
    humanize_identifier,
    isolate_text,
    truncate_text,
)


@cache
def get_environment() -> Environment:
    """Return the cached Jinja environment, with autoescaping and the report filters."""
    jinja_environment = Environment(
        loader=PackageLoader("curation.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # a process renders each page once, so optimizing costs more than it saves
    )
    jinja_environment.filters.update(
        {
            "clip": truncate_text,
            "day": format_date,
            "isolate": isolate_text,
            "number": format_number,
            "percent": format_percent,
            "plural": format_count,
            "usd": format_usd,
            "words": humanize_identifier,
        }
    )
    return jinja_environment


def render_page(template: str, /, **context: object) -> str:
    """Render the file `template` from the templates directory with the variables in `context`."""
    return get_environment().get_template(template).render(context)

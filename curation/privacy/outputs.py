"""Redaction of everything that is committed, uploaded or posted besides a set. It never loads the model."""

import hashlib
import json
import os
from functools import lru_cache
from pathlib import Path
from typing import Any

from curation.errors import CurationError
from curation.privacy.detection.entities import find_text_entities
from curation.privacy.entity_replacement import EntityReplacer
from curation.privacy.placeholders import is_placeholder
from curation.privacy.redaction import RedactionOptions, redact_value
from curation.privacy.traversal import collect_strings
from curation.settings import SETTINGS_FILE, load_settings


def redact_output(value: Any, options: RedactionOptions | None = None) -> Any:
    """Return `value` with private values replaced. Existing placeholders are preserved.

    Args:
        value: Text or a JSON-compatible value. Within one call, different values get different placeholders.
        options: The redaction settings. Defaults to the project's `[privacy]` settings.
    """
    options = options or load_output_options()
    redacted_value = redact_value(value, options)
    entities = {
        entity
        for text in collect_strings(redacted_value)
        for entity in find_text_entities(text)
        if not is_placeholder(entity.text)
    }
    if not entities:
        return redacted_value
    return EntityReplacer(entities, allow=options.allow).replace_entities(redacted_value)


def redact_error(error: object) -> str:
    """Return the redacted text of `error`. If the settings are invalid, only the built-in rules apply."""
    try:
        options = load_output_options()
    except CurationError:
        options = RedactionOptions()
    return str(redact_output(str(error), options))


def load_output_options() -> RedactionOptions:
    """Return the project's `[privacy]` settings. They are parsed again only if their file or variables change."""
    try:
        content = SETTINGS_FILE.read_bytes()
    except OSError:  # `load_settings` reports any cause other than a missing file
        content = b""
    variables = [(name, os.environ[name]) for name in os.environ if name.upper().startswith("CURATION_")]
    return _parse_options(hashlib.sha256(json.dumps([str(Path.cwd()), variables]).encode() + content).digest())


@lru_cache(maxsize=1)
def _parse_options(cache_key: bytes) -> RedactionOptions:
    return RedactionOptions.from_section(load_settings().privacy)

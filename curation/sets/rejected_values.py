"""Find the argument values that an error message is about."""

import re
from collections.abc import Sequence
from typing import Any

from curation.sets.manifest import MASK

_ERROR_LOCATION = re.compile(r"(?:^|; )([\w.-]+): ", re.MULTILINE)


def find_rejected_values(arguments: Any, message: str) -> dict[str, Any]:
    """Return the values at the error locations in `message` by path, or else the `arguments` that it mentions."""
    if not isinstance(arguments, dict):
        return {}
    located_values = {
        path: value for path in _ERROR_LOCATION.findall(message) for value in find_field_values(arguments, path)
    }
    return located_values or {
        name: value
        for name, value in arguments.items()
        if _has_token(message, name) or (isinstance(value, str | int | float) and _has_token(message, str(value)))
    }


def find_field_values(arguments: Any, field: str) -> list[Any]:
    """Return the values at the dotted path `field`. `*` and `MASK` match any key, and list indices may be omitted."""
    return _find_values(arguments, field.split("."))


def _find_values(value: Any, path: Sequence[str]) -> list[Any]:
    if not path:
        return [value]
    if isinstance(value, list):
        if not (path[0] == "*" or path[0].isdecimal()):
            return [found for item in value for found in _find_values(item, path)]
        value = {str(index): item for index, item in enumerate(value)}
    if not isinstance(value, dict):
        return []
    if path == [MASK]:  # The rejected key is one of these.
        return [value]
    return [found for key, item in value.items() if path[0] in (key, "*") for found in _find_values(item, path[1:])]


def _has_token(message: str, token: str) -> bool:
    return 0 < len(token) <= len(message) and bool(re.search(rf"(?<!\w){re.escape(token)}(?!\w)", message))

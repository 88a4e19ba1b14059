"""Pin files: version-controlled hashes of reviewed MCP tool definitions."""

import codecs
import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError
from pydantic.alias_generators import to_snake

from curation.errors import CurationError, format_validation_error, translate_os_errors

Pins = dict[str, dict[str, str]]
"""Definition hashes by server id, then by the tool's original name."""

Definition = Mapping[str, Any] | BaseModel
"""A `tools/list` entry, or the MCP SDK's `Tool`."""

ANNOTATION_HINTS = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")


class _PinFile(BaseModel, extra="forbid"):
    format: Literal[1]
    servers: Pins


def compute_pin(definition: Definition) -> str:
    """Return the SHA-256 pin of the description, schemas and annotation hints of `definition`.

    The tool name is not hashed, so adding a prefix does not change the pin.
    """
    hashed_fields = [
        _get_field(definition, "description") or "",
        _get_field(definition, "inputSchema") or {},
        _unwrap_result_schema(_get_field(definition, "outputSchema") or {}),
        [_get_field(_get_field(definition, "annotations"), hint) for hint in ANNOTATION_HINTS],
    ]
    return "sha256:" + hashlib.sha256(json.dumps(hashed_fields, sort_keys=True).encode()).hexdigest()


def _get_field(entry: object, name: str) -> Any:
    """Return the field `name` of `entry`, or its snake_case form, which MCP SDK objects and their dumps use."""
    fields = dict(entry) if isinstance(entry, Mapping | BaseModel) else {}
    return fields.get(name, fields.get(to_snake(name)))


def _unwrap_result_schema(schema: Any) -> Any:
    """Remove the `result` wrapper that MCP adds to a non-object output schema, as Pydantic AI does."""
    match schema:
        case {"properties": {"result": dict(result), **other_properties}} if not other_properties:
            return _unwrap_result_schema(
                result | {key: schema[key] for key in ("$defs", "definitions") if key in schema}
            )
    return schema


def read_pins(path: str | os.PathLike[str]) -> Pins:
    """Read the pin file at `path`.

    Raises:
        CurationError: If the file is unreadable or invalid.
    """
    with translate_os_errors():
        content = Path(path).read_bytes().removeprefix(codecs.BOM_UTF8)
    try:
        return _PinFile.model_validate_json(content).servers
    except ValidationError as error:
        raise CurationError(
            f"{path} is not a pin file ({format_validation_error(error)}). Pin the servers again."
        ) from None


def write_pins(path: str | os.PathLike[str], servers: Mapping[str, Iterable[Definition]]) -> None:
    """Write the pins of `servers`, a mapping of server id to definitions, to the pin file at `path`.

    The pins of other servers in the file are preserved.

    Raises:
        CurationError: If the existing file is invalid, or the file cannot be written.
    """
    file = Path(path)
    pins = read_pins(file) if file.exists() else {}
    pins |= {
        server: {_get_field(tool, "name"): compute_pin(tool) for tool in tools} for server, tools in servers.items()
    }
    with translate_os_errors():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps({"format": 1, "servers": pins}, indent=2, sort_keys=True) + "\n", encoding="utf-8")

"""Decode JSON documents that have a `format` version field."""

import msgspec
from pydantic import ValidationError

from curation.errors import CurationError, format_validation_error
from curation.sets.cases import StoredModel


def decode_versioned[Model: StoredModel](
    model: type[Model], content: bytes, source: object, *, recovery_hint: str
) -> Model:
    """Decode JSON, checking the format version first so that a newer format is not reported as corruption.

    Args:
        model: The model to validate against. The default of its `format` field is the latest supported version.
        content: The JSON document.
        source: The path or URL to show in error messages.
        recovery_hint: The instruction to append to the error message if `content` is invalid.

    Raises:
        CurationError: If the format version is newer than that, or `content` is invalid.
    """
    latest_version = model.model_fields["format"].default
    try:
        fields = msgspec.json.decode(content, type=dict[str, object])
        version = fields.get("format")
        if type(version) is not int or version < 1:
            raise CurationError(f"{source} is corrupt (`format` must be a positive integer). {recovery_hint}")
        if version > latest_version:
            raise CurationError(
                f"{source} is in format {version}, and this release reads up to {latest_version}. Upgrade curation."
            )
        return model.model_validate(fields)
    except ValueError as error:
        error_detail = format_validation_error(error) if isinstance(error, ValidationError) else "not a JSON object"
        raise CurationError(f"{source} is corrupt ({error_detail}). {recovery_hint}") from None

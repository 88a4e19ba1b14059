"""Import user-defined objects from `module:attr` references."""

import sys
import traceback
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from curation.errors import CurationError


def import_object(reference: Any, role: str) -> Any:
    """Import and return the object that `reference` names, searching the working directory too.

    Args:
        reference: A `module:attr` string. Any other type is returned unchanged.
        role: What the object is, such as "policy", for error messages.

    Raises:
        CurationError: If `reference` is malformed or the import fails.
    """
    if not isinstance(reference, str):
        return reference
    module, colon, attribute = reference.partition(":")
    if not (module and colon and attribute):
        raise CurationError(f"The {role} {reference!r} must be written as module:attr, such as app.agent:agent.")
    if (working_directory := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, working_directory)
    try:
        return resolve_name(f"{module.removesuffix('.py').replace('/', '.')}:{attribute}")
    except (Exception, SystemExit) as error:  # Importing executes user code.
        frames = [
            frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(working_directory)
        ]
        user_frames = [
            frame for frame in frames if "site-packages" not in frame.filename and frame.filename != __file__
        ]
        source_location = f" at {Path(user_frames[-1].filename).name}:{user_frames[-1].lineno}" if user_frames else ""
        is_missing_attribute = isinstance(error, AttributeError) and not user_frames
        hint = (
            "Check the name after the colon"
            if is_missing_attribute
            else "It must be importable from the working directory"
        )
        raise CurationError(
            f"Cannot load the {role} {reference}{source_location}: {type(error).__name__}: {error}. {hint}."
        ) from error

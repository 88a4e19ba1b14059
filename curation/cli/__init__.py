"""The CLI: argument parsing and output only. Heavy imports are lazy to keep `--help` fast."""

import gc
import logging
import os
import sys

import typer

from curation._internal.garbage_collection import HIGH_THRESHOLD
from curation._internal.lazy_imports import allow_deferred_imports
from curation.cli import (
    calibration,
    demo,
    evaluation,
    failures,
    flows,
    guards,
    init,
    mining,
    monitoring,
    push,
    replay,
    review,
    sets,
    store,
    triage,
)
from curation.cli.output import StderrLogHandler, print_stderr
from curation.errors import CurationError, translate_os_errors

app = typer.Typer(
    help="Turn an agent's production traces into a versioned golden set, and gate merges on it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # Pretty tracebacks print local variables, which can contain trace text.
    rich_markup_mode=None,
)
for command_module in (
    demo,
    init,
    store,
    triage,
    mining,
    sets,
    failures,
    review,
    evaluation,
    replay,
    calibration,
    guards,
    monitoring,
    push,
    flows,
):
    app.add_typer(command_module.app)


def main() -> None:
    """Configure logging and run the CLI. On `CurationError`, print its message and exit with status 2."""
    logger = logging.getLogger("curation")
    logger.handlers, logger.propagate = [StderrLogHandler()], False
    logger.setLevel(logging.INFO)
    os.environ.setdefault("PYDANTIC_AI_NO_BANNER", "1")
    # If installed, the Logfire plugin takes 0.4 s to load.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "logfire-plugin")
    gc.set_threshold(HIGH_THRESHOLD)  # Importing torch allocates a million objects and no garbage.
    allow_deferred_imports()
    try:
        with translate_os_errors():
            app()
    except CurationError as error:
        print_stderr(f"Error: {error}", "red")
        sys.exit(2)

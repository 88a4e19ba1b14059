"""Alert delivery through Prefect events and notification blocks, and the flow hooks that use them."""

import hashlib
import re
from inspect import iscoroutine
from typing import Any

from prefect.blocks.abstract import NotificationError
from prefect.blocks.core import Block
from prefect.events import emit_event
from prefect.events.worker import EventsWorker
from prefect.utilities.asyncutils import run_coro_as_sync
from prefect.variables import Variable

from curation._internal.text import format_single_line
from curation.errors import CurationError, TransientError
from curation.privacy.outputs import redact_error, redact_output
from curation.privacy.redaction import RedactionOptions
from curation.settings import Settings, load_settings

MAX_MESSAGE_CHARS = 1500


def publish_event(event: str, resource: str, **payload: Any) -> None:
    """Emit the event `curation.<event>` for `curation.<resource>` with `payload`, and wait until it is sent."""
    emit_event(f"curation.{event}", {"prefect.resource.id": f"curation.{resource}"}, payload=payload)
    EventsWorker.instance().wait_until_empty()


def send_notifications(settings: Settings, title: str, body: str) -> None:
    """Send `title` and `body` to every block in `settings.flows.notify`.

    Raises:
        CurationError: The first delivery error, after all blocks have been tried.
    """
    title, body = redact_output([title, body], RedactionOptions.from_section(settings.privacy))
    errors = [error for slug in settings.flows.notify if (error := _send_notification(slug, title, body))]
    if errors:
        raise errors[0]


def alert_on_failure(flow: Any, flow_run: Any, state: Any) -> None:
    """Flow hook: emit an event and send a notification that `flow_run` of `flow` ended in the failed `state`."""
    title, body = f"The {flow.name} flow failed ({flow_run.name})", _get_failure_cause(state)
    publish_event("alert.failure", f"flow.{flow.name}", title=title, body=body)
    send_notifications(load_settings(), title, body)


def alert_on_new_failure(flow: Any, flow_run: Any, state: Any) -> None:
    """Flow hook: alert that `flow_run` of `flow` failed, unless the cause in `state` is the same as last time.

    For hourly flows. A hash of the cause is stored in a Prefect variable, because the run store may be unavailable.
    """
    # Ignore digits, because counts and timestamps vary between runs.
    cause_hash = hashlib.sha256(re.sub(r"[\d,]+", "", _get_failure_cause(state)).encode()).hexdigest()[:16]
    if Variable.get(variable_name := _get_variable_name(flow, flow_run)) != cause_hash:
        alert_on_failure(flow, flow_run, state)
        Variable.set(variable_name, cause_hash, overwrite=True)


def clear_failure_state(flow: Any, flow_run: Any, state: Any) -> None:
    """Flow hook: clear the stored failure cause for `flow_run` of `flow`, so that the next failure alerts again."""
    Variable.unset(_get_variable_name(flow, flow_run))


def _get_variable_name(flow: Any, flow_run: Any) -> str:
    return f"curation-failing-{flow_run.deployment_id or flow.name}"


def _get_failure_cause(state: Any) -> str:
    message = (state.message or state.name).removeprefix("Flow run encountered an exception: ")
    return format_single_line(redact_error(message), MAX_MESSAGE_CHARS)


def _send_notification(slug: str, title: str, body: str) -> CurationError | None:
    try:
        block: Any = Block.load(slug)
    except ValueError:
        block = None
    if not hasattr(block, "notify"):
        return CurationError(f"{slug} in `flows.notify` is not a notification block. See `prefect block ls`.")
    try:
        with block.raise_on_failure():
            if iscoroutine(result := block.notify(body=body, subject=title)):  # Some blocks are async-only.
                run_coro_as_sync(result)
    except Exception as error:  # Report only the type, because the message can contain the webhook URL.
        failure_description = (
            "was refused" if isinstance(error, NotificationError) else f"failed with {type(error).__name__}"
        )
        return TransientError(
            f"The notification to {slug} {failure_description}. Check the block's address and credentials."
        )
    return None

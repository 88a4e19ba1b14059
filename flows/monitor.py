"""The `monitor` flow."""

from datetime import datetime

from prefect import flow, task
from prefect.runtime import task_run

from curation.errors import CurationError
from curation.monitoring import api as monitoring
from curation.settings import Settings

from .alerts import publish_event, send_notifications
from .artifacts import publish_artifact
from .attempts import TASK_OPTIONS, enter_task_attempt
from .common import HOURLY_FLOW_OPTIONS, get_scheduled_time, load_flow_settings
from .days import ingest_pending_days


@task(name="check-traffic", **TASK_OPTIONS)
def check_traffic(settings: Settings, now: datetime) -> tuple[list[monitoring.Alert], list[str]]:
    """Run the monitor with `settings` at `now` and publish its artifact. Return the alerts and any error messages."""
    with enter_task_attempt(settings):
        result = monitoring.monitor(settings, now=now)
    publish_artifact(result.markdown, "monitor", f"Charts: {result.report}")
    return result.alerts, result.problems


@task(name="send-alert", **TASK_OPTIONS)
def send_alert(settings: Settings, alert: monitoring.Alert) -> None:
    """Send `alert` to the notification blocks in `settings`. Its Prefect event is emitted on the first attempt only."""
    if task_run.run_count == 1:
        fields = {name: getattr(alert, name) for name in ("agent", "key", "title", "body")}
        publish_event(f"alert.{alert.kind}", f"agent.{alert.agent}", **fields)
    send_notifications(settings, alert.title, alert.body)


@task(name="acknowledge-alerts", **TASK_OPTIONS)
def acknowledge_alerts(settings: Settings, alerts: list[monitoring.Alert]) -> None:
    """Mark `alerts` as delivered in the run store in `settings`."""
    with enter_task_attempt(settings):
        monitoring.acknowledge(settings, alerts)


@flow(name="monitor", **HOURLY_FLOW_OPTIONS)
def monitor() -> dict[str, int]:
    """Ingest new runs, detect drift, score a sample of live runs, and send each alert once."""
    settings, now = load_flow_settings(), get_scheduled_time()
    counts = ingest_pending_days(settings, now) if settings.sources else {}
    alerts, error_messages = check_traffic(settings, now)
    # Acknowledge only delivered alerts, so that the next run resends the others.
    states = [send_alert(settings, alert, return_state=True) for alert in alerts]
    if delivered_alerts := [alert for alert, state in zip(alerts, states, strict=True) if state.is_completed()]:
        acknowledge_alerts(settings, delivered_alerts)
    for state in states:
        state.result()
    if error_messages:
        raise CurationError(" ".join(error_messages))
    return counts | {"alerts": len(alerts)}

"""Public monitoring API, also used by the monitor flow."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from curation._internal.storage import open_storage
from curation.errors import CurationError, translate_os_errors
from curation.mining.conversations import apply_conversation_links
from curation.monitoring.alerts import Alert as Alert
from curation.monitoring.alerts import mark_delivered, record_findings
from curation.monitoring.drift import filter_production_rows, find_drift
from curation.monitoring.live import analyze_live_axes, score_sample
from curation.monitoring.scores import ScoreStore
from curation.report.drift import render_drift_markdown, render_drift_report
from curation.settings import Settings
from curation.store.ingest import get_oldest_retained_day
from curation.store.run_store import RunStore, build_day_window
from curation.traces.window import Window, to_utc

HISTORY_PERIOD = timedelta(days=45)
MAX_FINDING_AGE = timedelta(
    days=14
)  # An older shift's estimated start date can change as its baseline leaves the history window.
REPORT_FILENAME = "monitor.html"


@dataclass(frozen=True)
class MonitorResult:
    """The result of `monitor`: alerts, a Markdown summary and the location of the HTML report."""

    alerts: list[Alert]
    """The alerts that have not been acknowledged."""
    markdown: str
    report: str
    """The file path or S3 URL of the HTML report."""
    problems: list[str]
    """Error messages of checks that could not run. Deliver `alerts` from the other checks before failing on these."""


def monitor(settings: Settings, *, now: datetime) -> MonitorResult:
    """Run the drift checks and live scoring on the run store, and write the HTML report.

    This does not read the trace sources, so run ingestion first.

    Args:
        settings: The project's settings.
        now: The end of the `HISTORY_PERIOD` to analyze.

    Raises:
        CurationError: If the store has no run in that period, or a state file cannot be read or written.
    """
    now, store = to_utc(now), RunStore(settings.store.location)
    today, score_store = now.date(), ScoreStore(store.storage)
    with translate_os_errors():
        table = store.load_table(window := Window(build_day_window(today - HISTORY_PERIOD, today).since, now))
        table = apply_conversation_links(table)
        rows = filter_production_rows(table, window, settings)
        drift = find_drift(table, rows, settings)
        try:
            score_sample(store, table, rows, settings, today)
        except CurationError as error:
            drift.problems.append(f"Live scoring is incomplete. {error}")
        score_store.delete_before(get_oldest_retained_day(settings.store, now))
        scores_by_day = {
            day: daily_scores
            for day, daily_scores in score_store.read_since(today - HISTORY_PERIOD).items()
            if day <= today
        }
        axes, axis_findings = analyze_live_axes(scores_by_day, settings.monitor.min_fall)
        drift.findings += axis_findings
        recent_findings = [finding for finding in drift.findings if (finding.since or today) >= today - MAX_FINDING_AGE]
        alerts = record_findings(store.storage, recent_findings, drift.covered_agents, now)
        view = replace(
            drift.view, axes=axes, spent_usd=scores_by_day[today].spent_usd if today in scores_by_day else 0.0
        )
        (results_storage := open_storage(settings.results)).write(REPORT_FILENAME, render_drift_report(view).encode())
    return MonitorResult(alerts, render_drift_markdown(view), results_storage.locate(REPORT_FILENAME), drift.problems)


def acknowledge(settings: Settings, alerts: Iterable[Alert]) -> None:
    """Mark `alerts` as delivered in the run store of `settings`. Until then, `monitor` returns them again."""
    with translate_os_errors():
        mark_delivered(RunStore(settings.store.location).storage, {alert.key for alert in alerts})

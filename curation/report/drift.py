"""Render a drift report as text, Markdown or HTML."""

from datetime import date, timedelta
from itertools import accumulate, pairwise
from math import ceil

from curation._internal.text import escape_markdown
from curation.report.drift_data import ATTEMPT_BUCKETS, DailyAttempts, DailyAxisCounts, DriftGroup, DriftView
from curation.report.environment import render_page
from curation.report.filters import format_percent, format_usd

BAR_CHARACTERS = "·▒▓█"
BAR_WIDTH = 30
MAX_MARKDOWN_DAYS = 14
MAX_DATE_LABELS = 5
RATE_SCALES = (0.02, 0.04, 0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1.0)
AXIS_COLUMNS = "Agent", "Axis", "Latest day", "Passed", "Earlier days", "Unscored"


def render_text_chart(group: DriftGroup, max_days: int | None = None) -> str:
    """Return a text bar chart of the attempts in `group`, one line per day. It contains no trace text.

    `max_days` limits the chart to the most recent days.
    """
    legend = "  ".join(
        f"{character} {attempt_bucket}"
        for character, attempt_bucket in zip(BAR_CHARACTERS, ATTEMPT_BUCKETS, strict=True)
    )
    lines = [f"{'Day':<10} {'Runs':>8}  {'Attempts  ' + legend:<{BAR_WIDTH}}  {'Retried':>7} {'Mean':>5} {'Wasted':>9}"]
    for day in group.days[-max_days if max_days else None :]:
        metrics_text = f"{format_percent(day.retry_rate):>7} {day.mean:5.2f} {format_usd(day.wasted_usd):>9}"
        lines.append(f"{day.day} {day.runs:>8,}  {_render_bar(day)}  {metrics_text}{'  shifted' * day.shifted}")
    return "\n".join(lines)


def render_drift_markdown(view: DriftView) -> str:
    """Return the findings, charts and live scores of `view` as Markdown."""
    parts = ["# Drift"]
    events = [*view.findings, *((change.title, change.body) for change in view.changes)]
    parts += [f"**{escape_markdown(title, 300)}**. {escape_markdown(body, 1000)}" for title, body in events]
    parts += [escape_markdown(problem, 1000) for problem in view.problems]
    parts += [] if events or view.problems else [f"{view.headline}."]
    for group in view.groups:
        parts.append(f"## {escape_markdown(group.agent)} ({escape_markdown(group.output_type)})")
        parts.append(f"```text\n{render_text_chart(group, MAX_MARKDOWN_DAYS)}\n```")
    if view.axes:
        rows = [AXIS_COLUMNS, ("---",) * len(AXIS_COLUMNS), *_build_axis_rows(view)]
        table = "\n".join(f"| {' | '.join(map(escape_markdown, row))} |" for row in rows)
        parts += ["## Live scores", table, f"Judges have cost {escape_markdown(format_usd(view.spent_usd))} today."]
    return "\n\n".join(parts) + "\n"


def render_drift_report(view: DriftView) -> str:
    """Return `view` as a self-contained HTML page."""
    days = sorted(day.day for group in view.groups for day in group.days)
    return render_page(
        "drift_report.html",
        view=view,
        days=days,
        labeled_days=_select_labeled_days(days[0], days[-1]) if days else [],
        select_rate_scale=_select_rate_scale,
        attempt_buckets=ATTEMPT_BUCKETS,
        columns=AXIS_COLUMNS,
        axis_rows=_build_axis_rows(view),
    )


def _select_labeled_days(first_day: date, last_day: date) -> list[date]:
    """Return evenly spaced days that end with `last_day`, few enough to fit on a phone."""
    day_count = (last_day - first_day).days + 1
    return [last_day - timedelta(days=offset) for offset in range(0, day_count, ceil(day_count / MAX_DATE_LABELS))]


def _select_rate_scale(group: DriftGroup) -> float:
    return next(scale for scale in RATE_SCALES if all(day.retry_rate <= scale for day in group.days))


def _render_bar(day: DailyAttempts) -> str:
    offsets = [round(BAR_WIDTH * run_count / day.runs) for run_count in accumulate(day.bands, initial=0)]
    return "".join(
        character * (stop - start) for character, (start, stop) in zip(BAR_CHARACTERS, pairwise(offsets), strict=True)
    )


def _build_axis_rows(view: DriftView) -> list[tuple[str, ...]]:
    return [
        (
            axis.agent,
            axis.name,
            str(axis.days[-1].day),
            _format_rate(axis.days[-1:]),
            _format_rate(axis.days[:-1]),
            f"{axis.days[-1].unscored:,}",
        )
        for axis in view.axes
    ]


def _format_rate(days: list[DailyAxisCounts]) -> str:
    rates = [(day.pass_rate, day.scored) for day in days if day.pass_rate is not None]
    if not (scored_count := sum(count for _, count in rates)):
        return "none"
    return f"{format_percent(sum(rate * count for rate, count in rates), scored_count)} of {scored_count:,}"

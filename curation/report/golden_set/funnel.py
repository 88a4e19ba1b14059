"""Display labels for the steps of the mining funnel and their drop reasons."""

from dataclasses import dataclass

from curation.report.filters import humanize_identifier
from curation.sets.manifest import Manifest

STEP_TITLES = {
    "read": "Read",
    "in_window": "In the window",
    "in_scope": "From this agent",
    "failed": "Failed or suspect",
    "usable": "With a usable prompt",
    "distinct": "Distinct",
    "selected": "Selected",
}
DROP_REASON_LABELS = {
    "outside_window": "outside the window",
    "no_timestamp": "with no start time",
    "other_agent": "from other agents",
    "other_environment": "from other environments",
    "own_evaluation": "made by evaluations",
    "resumption": "resuming a paused run, and counted with it",
    "complaint_turn": "complaining about the previous turn",
    "cleared_by_judge": "suspected, and cleared by the judge",
    "clean": "with no sign of failure",
    "signal_not_selected": "with only signals that were not asked for",
    "attempts_unknown": "whose retries the trace does not show",
    "no_prompt": "with no prompt",
    "content_off": "traced with content turned off",
    "scrubbed": "with a scrubbed prompt",
    "truncated": "with a truncated trace",
    "duplicate": "repeating another run's request and failure",
    "not_selected": "beyond the size of the set",
}


@dataclass(frozen=True)
class FunnelRow:
    """A funnel step for display. `dropped` has `(run count, reason)` pairs, largest first."""

    title: str
    retained_count: int
    dropped: list[tuple[int, str]]


def build_funnel_rows(manifest: Manifest) -> list[FunnelRow]:
    """Return the funnel of `manifest` with display labels. An unknown identifier gets a label derived from its name."""
    return [
        FunnelRow(
            STEP_TITLES.get(step.name) or humanize_identifier(step.name).capitalize(),
            step.kept,
            sorted(
                (
                    (count, DROP_REASON_LABELS.get(reason) or humanize_identifier(reason))
                    for reason, count in step.dropped.items()
                    if count
                ),
                reverse=True,
            ),
        )
        for step in manifest.funnel
    ]

"""Build the scores to push from triage risks and saved live scores."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cache

import polars as pl

from curation._internal.progress import Progress
from curation._internal.workspace import create_temporary_directory, ensure_workspace_directory
from curation.mining.ranked_runs import load_ranked_runs
from curation.monitoring.drift import filter_production_rows
from curation.monitoring.scores import RunScores, ScoreStore
from curation.privacy.outputs import redact_output
from curation.privacy.redaction import RedactionOptions
from curation.push.scores import Score, build_score_id
from curation.settings import Settings
from curation.store.run_store import RunStore
from curation.traces.ratings import OWN_SCORE_PREFIX
from curation.traces.window import Window

RISK_SCORE_NAME = f"{OWN_SCORE_PREFIX}triage_risk"
RISK_DECIMALS = 2
_COLUMNS = "trace_id", "run_id", "agent", "started_at", "risk", "risk_reasons", "is_suspect"


@dataclass(frozen=True)
class ScoredRuns:
    """The production runs of a window, ordered by start time, and the live scores by `trace_id/run_id`."""

    rows: pl.DataFrame
    live_scores: dict[str, RunScores]
    options: RedactionOptions

    @classmethod
    def load(cls, settings: Settings, default_source: str, *, now: datetime, progress: Progress) -> ScoredRuns:
        """Rank the runs in the window of `settings`, which is relative to `now`, and report to `progress`.

        `default_source` is read if there is no run store and `settings` has no sources.
        """
        store = RunStore(settings.store.location)
        if not settings.sources and not store.exists():
            settings = settings.model_copy(update={"sources": [default_source]})
        window = Window.parse(settings.mine.since, settings.mine.until, now=now)
        with create_temporary_directory(ensure_workspace_directory("scratch")) as scratch_path:
            table = load_ranked_runs(
                settings.ingest_settings,
                window,
                scratch_path,
                from_store=True,
                now=now,
                progress=progress,
                needs_content=False,
            ).table
        erased_trace_ids = table.rows.filter("forgotten")["trace_id"]
        rows = filter_production_rows(table, window, settings).select(_COLUMNS)
        rows = rows.filter(~pl.col("trace_id").is_in(erased_trace_ids.implode()))
        rows = rows.unique(["trace_id", "run_id"], keep="first").sort("started_at", "trace_id", "run_id")
        score_store = ScoreStore(store.storage)
        days = score_store.read_since(rows["started_at"][0].date()) if len(rows) else {}
        live_scores = {key: run_scores for day in days.values() for key, run_scores in day.runs.items()}
        return cls(rows, live_scores, RedactionOptions.from_section(settings.privacy))

    def list_score_names(self) -> set[str]:
        """Return every name that `iter_scores` can yield."""
        axes = {axis for run_scores in self.live_scores.values() for axis in run_scores.statuses}
        return {RISK_SCORE_NAME, *(OWN_SCORE_PREFIX + redact_output(axis, self.options) for axis in axes)}

    def iter_scores(self, min_risk: float | None, pushed_ids: Container[str]) -> Iterator[Score]:
        """Yield each live score that passed or failed, and the selected risks.

        Args:
            min_risk: The lowest risk to select. If None, the suspects are selected.
            pushed_ids: The ids of earlier pushes. These risks are always selected, so that none becomes stale.
        """
        redact_text = cache(lambda text: str(redact_output(text, self.options)))
        for trace_id, run_id, agent, started_at, risk, reasons, is_suspect in self.rows.iter_rows():
            run_fields = trace_id, run_id, redact_text(agent), started_at
            is_selected = is_suspect if min_risk is None else risk >= min_risk
            if is_selected or build_score_id(trace_id, run_id, RISK_SCORE_NAME) in pushed_ids:
                comment = ". ".join(map(redact_text, reasons or ()))
                yield Score(*run_fields, RISK_SCORE_NAME, round(risk, RISK_DECIMALS), comment)
            if run_scores := self.live_scores.get(f"{trace_id}/{run_id}"):
                for axis, status in run_scores.statuses.items():
                    if status in ("passed", "failed"):
                        name = OWN_SCORE_PREFIX + redact_text(axis)
                        yield Score(*run_fields, name, status == "passed", version=run_scores.versions.get(axis))

"""Persist live scores and their cost in the run store, in one file per day. The files contain no trace text."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from pathlib import PurePosixPath
from typing import Literal

from msgspec import Struct

from curation._internal.storage import Storage
from curation.evaluation.llm.metering import Budget
from curation.monitoring.state import VersionedState, read_state, update_state
from curation.store.run_store import SCORES_PREFIX

MAX_PAID_ATTEMPTS = 2

SampleStratum = Literal["ordinary", "risky"]


class RunScores(Struct):
    """The live scoring status of each axis for one run."""

    agent: str
    trace_id: str
    statuses: dict[str, Literal["passed", "failed", "errored", "skipped"]]
    versions: dict[str, str]
    """A hash of each axis's rubric and judge, evaluator or budget. Only equal versions are compared."""
    axes_of: dict[str, list[str]]
    is_judged: bool
    paid_tries: int
    is_wanting: bool
    """Whether a successful run failed a judge or a user-defined evaluator."""
    judge_error: bool = False
    """Whether a judge returned no verdict for a reason other than the cost cap."""
    stratum: SampleStratum | None = "ordinary"
    """None if later runs displaced this one from the sample. Its scores then do not count toward rates."""

    @property
    def is_final(self) -> bool:
        """Whether the run is fully judged or has used `MAX_PAID_ATTEMPTS` billed attempts."""
        return self.is_judged or self.paid_tries >= MAX_PAID_ATTEMPTS


class DailyScores(VersionedState):
    """The content of one day's score file."""

    runs: dict[str, RunScores] = {}
    """The scores of the runs that started on this day, by `trace_id/run_id`."""
    spent_usd: float = 0.0
    """The judge cost incurred on this day, for runs of any day."""
    run_counts: dict[str, dict[SampleStratum, int]] = {}
    """The number of runs that the sample was drawn from, by agent and stratum. Absent for a uniform sample."""


class ScoreStore:
    """The daily score files in `storage`."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def read_since(self, first_day: date) -> dict[date, DailyScores]:
        """Return the scores of `first_day` and every later day, oldest first."""
        return {
            day: read_state(self._storage, _build_key(day), DailyScores)
            for day in self._list_days()
            if day >= first_day
        }

    def add_scores(self, day: date, runs: dict[str, RunScores]) -> None:
        """Merge `runs` into the file of `day`, without overwriting final scores."""

        def merge_runs(daily_scores: DailyScores) -> None:
            daily_scores.runs |= runs | {
                id: existing_scores for id, existing_scores in daily_scores.runs.items() if existing_scores.is_final
            }

        update_state(self._storage, _build_key(day), DailyScores, merge_runs)

    def save_sample(
        self, day: date, strata: Mapping[str, SampleStratum], run_counts: dict[str, dict[SampleStratum, int]]
    ) -> None:
        """Record the current sample of `day`, from which the weights of its scores are derived.

        Args:
            day: The day on which the runs started.
            strata: The stratum of each sampled run, by `trace_id/run_id`.
            run_counts: The number of runs in each stratum, by agent. Other agents' scores are unchanged.
        """

        def replace_sample(daily_scores: DailyScores) -> None:
            daily_scores.run_counts |= run_counts
            for id, run_scores in daily_scores.runs.items():
                if run_scores.agent in run_counts:
                    run_scores.stratum = strata.get(id)

        update_state(self._storage, _build_key(day), DailyScores, replace_sample)

    @contextmanager
    def reserve_budget(self, day: date, cap_usd: float) -> Iterator[Budget]:
        """Reserve the unspent part of `cap_usd` for `day`, yield it as a budget, and refund the remainder on exit.

        Reserving first ensures that a concurrent or killed process cannot spend the same amount twice.
        """
        budget = Budget(0)

        def reserve_remaining(daily_scores: DailyScores) -> None:
            budget.cap_usd = max(cap_usd - daily_scores.spent_usd, 0)
            daily_scores.spent_usd += budget.cap_usd

        def refund_unspent(daily_scores: DailyScores) -> None:
            daily_scores.spent_usd = max(daily_scores.spent_usd - budget.cap_usd + budget.spent_usd, 0)

        update_state(self._storage, _build_key(day), DailyScores, reserve_remaining)
        try:
            yield budget
        finally:
            update_state(self._storage, _build_key(day), DailyScores, refund_unspent)

    def delete_traces(self, trace_ids: set[str]) -> None:
        """Delete the scores of the traces in `trace_ids`."""

        def remove_runs(daily_scores: DailyScores) -> None:
            daily_scores.runs = {id: run for id, run in daily_scores.runs.items() if run.trace_id not in trace_ids}

        for day, stored_day in self.read_since(date.min).items():
            if any(run.trace_id in trace_ids for run in stored_day.runs.values()):
                update_state(self._storage, _build_key(day), DailyScores, remove_runs)

    def delete_before(self, first_day: date) -> None:
        """Delete the files of the days before `first_day`."""
        for day in self._list_days():
            if day < first_day:
                self._storage.delete(_build_key(day))

    def _list_days(self) -> list[date]:
        return sorted(date.fromisoformat(PurePosixPath(key).stem) for key in self._storage.list(SCORES_PREFIX))


def _build_key(day: date) -> str:
    return f"{SCORES_PREFIX}/{day}.json"

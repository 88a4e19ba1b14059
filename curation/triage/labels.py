"""Load the verdicts that triage learns from: live scores, feedback and review labels."""

from collections.abc import Container, Mapping
from typing import Literal

import msgspec
import polars as pl
from msgspec import Struct

from curation.sets.label_application import apply_labels
from curation.sets.labels import group_labels_by_case, read_labels
from curation.sets.load import open_version
from curation.sets.repository import SetRepository
from curation.store.run_store import SCORES_PREFIX, RunStore
from curation.traces.ratings import Verdict

TriageLabel = Verdict | Literal["passed"]
"""A verdict, or `passed` for a run that passed live judges. Triage learns from a pass, but it does not clear the run.
"""
RUN_KEY = pl.format("{}/{}", "trace_id", "run_id")


class _RunScores(Struct):
    trace_id: str
    is_judged: bool
    paid_tries: int
    is_wanting: bool
    statuses: dict[str, str]


class _DailyScores(Struct):
    runs: dict[str, _RunScores] = {}


def load_verdicts(
    feedback: Mapping[str, Verdict | None], store: RunStore, repository: SetRepository | None
) -> dict[str, TriageLabel]:
    """Return the verdicts of `feedback` by trace ID, and the others by `TRACE_ID/RUN_ID`.

    A review label outranks `feedback`, which outranks a live score.

    Args:
        feedback: The verdicts of the feedback files.
        store: The run store with the live scores. It need not exist.
        repository: The sets, whose latest versions have the reviewed cases.
    """
    user_verdicts = {trace_id: verdict for trace_id, verdict in feedback.items() if verdict}
    review_verdicts = _load_review_verdicts(repository) if repository else {}
    return {**_load_live_verdicts(store, user_verdicts), **user_verdicts, **review_verdicts}


def _load_live_verdicts(store: RunStore, rated_trace_ids: Container[str]) -> dict[str, TriageLabel]:
    verdicts: dict[str, TriageLabel] = {}
    for key in store.storage.list(SCORES_PREFIX):
        try:
            daily_scores = msgspec.json.decode(store.storage.read(key) or b"{}", type=_DailyScores)
        except ValueError:  # `curation monitor` reports a corrupt file, and ranking works without it
            continue
        for run_key, run in daily_scores.runs.items():
            if run.trace_id in rated_trace_ids:
                continue
            if run.is_wanting:
                verdicts[run_key] = "incorrect"
            elif run.is_judged and run.paid_tries and set(run.statuses.values()) <= {"passed", "skipped"}:
                verdicts.setdefault(run_key, "passed")  # without a judge, a pass says nothing about the answer
    return verdicts


def _load_review_verdicts(repository: SetRepository) -> dict[str, Verdict]:
    verdicts: dict[str, Verdict] = {}
    for name in repository.list_names():
        labels = read_labels(repository.storage.locate(name))
        if any(label.kind == "axis" for label in labels) and (versions := repository.list_versions(name)):
            golden_set = open_version(repository.get_version_directory(name, max(versions)))
            for case in apply_labels(golden_set, group_labels_by_case(labels)).records:
                if case.metadata.reviewer_verdict:
                    verdicts[f"{case.metadata.trace_id}/{case.metadata.run_id}"] = case.metadata.reviewer_verdict
    return verdicts

"""Judge a case's recorded production run, the same run that axis labels from a review refer to."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydantic_ai.models import Model

from curation._internal.workspace import ensure_workspace_directory, write_atomically
from curation.errors import CurationError
from curation.evaluation.judges.evidence import format_evidence
from curation.evaluation.judges.judge import estimate_judge_tokens, judge_trial
from curation.evaluation.judges.panel import Panel, create_panel
from curation.evaluation.judges.rubrics import PLANNED_CALL_RUBRICS, Rubric, is_applicable
from curation.evaluation.llm.metering import TRANSIENT_ERRORS, Budget, Meter
from curation.evaluation.llm.pricing import CHARS_PER_TOKEN, estimate_usd
from curation.evaluation.results import Call, Score, Trajectory, TrialStatus
from curation.evaluation.scoring.axes import choose_rubrics
from curation.evaluation.suite import compute_digest
from curation.sets.cases import CaseMetadata, CaseRecord, Recording
from curation.sets.golden import GoldenSet
from curation.settings import Settings

OUTAGE_PATTERN = re.compile("|".join([*(error.__name__ for error in TRANSIENT_ERRORS), r"status_code: (429|5\d\d)"]))


def judge_recorded_run(golden_set: GoldenSet, case_name: str, settings: Settings) -> dict[str, Score]:
    """Judge the recorded run of `case_name` in `golden_set`, with the judge configured in `settings`.

    This blocks on the judge requests, so call it outside an event loop.

    Returns:
        Scores by axis name. Empty if no judge model is configured.

    Raises:
        CurationError: If the set has no case named `case_name`.
    """
    if not (panel := create_panel(settings.eval.judge_model, concurrency=1)):
        return {}
    if not (record := next((case for case in golden_set.records if case.name == case_name), None)):
        raise CurationError(f"{golden_set.label} has no case {case_name!r}. Check the name and the version.")
    run = RecordedRun(record, golden_set.recordings[case_name], choose_rubrics(settings.eval, golden_set.output_schema))
    return run.combine_votes(panel, asyncio.run(run.judge_with_panel(panel, Budget(settings.eval.max_cost_usd))))


def build_recorded_trajectory(metadata: CaseMetadata, recording: Recording) -> Trajectory:
    """Convert a case's `metadata` and `recording` into the trajectory of its production run."""
    status_map = {"deferred": "planned", "unknown": "ok"}
    calls = [
        Call.model_validate(
            call.model_dump(include=set(Call.model_fields)) | {"status": status_map.get(call.status, call.status)}
        )
        for call in recording.calls
    ]
    return Trajectory(
        ending=_infer_trial_status(metadata),
        error=metadata.error,
        instructions=recording.instructions,
        tools=recording.tools,
        calls=calls,
        retries=metadata.retries,
        attempts=metadata.attempts,
        output=metadata.observed_output,
        duration_s=metadata.duration_s or 0,
        cost_usd=metadata.cost_usd,
    )


def _infer_trial_status(metadata: CaseMetadata) -> TrialStatus:
    if metadata.outcome == "error":
        return "outage" if OUTAGE_PATTERN.search(metadata.error or "") else "crashed"
    has_output = metadata.outcome == "unknown" and metadata.observed_output is not None
    return "finished" if metadata.outcome == "success" or has_output else "stopped"


class RecordedRun:
    """A production run to be judged.

    Scores are cached per model and rubric, so changing one model or rubric invalidates only its scores.
    """

    def __init__(self, record: CaseRecord, recording: Recording, rubrics: Sequence[Rubric]) -> None:
        """Build the run from `record` and `recording`, and select the `rubrics` that apply to it."""
        self.record, self._trajectory = record, build_recorded_trajectory(record.metadata, recording)
        status = self._trajectory.ending
        self.rubrics = [
            rubric
            for rubric in rubrics
            if is_applicable(rubric, self._trajectory)
            and (status == "finished" or (status == "stopped" and rubric.name in PLANNED_CALL_RUBRICS))
        ]
        """The rubrics that an evaluation would send to a judge. A crashed run fails without being judged."""
        evidence = format_evidence(record.inputs, self._trajectory, record.expected_output)
        self._evidence_digest, self._evidence_tokens = compute_digest(evidence), len(evidence) // CHARS_PER_TOKEN
        self._cache_directory = ensure_workspace_directory("judged")

    def list_uncached_rubrics(self, model: Model) -> list[Rubric]:
        """Return the rubrics that have no cached score from `model`."""
        cached_scores = self._read_cached_scores(model)
        return [rubric for rubric in self.rubrics if rubric.name not in cached_scores]

    def estimate_usd(self, model: Model) -> float:
        """Estimate the cost in USD of judging the uncached rubrics with `model`."""
        return estimate_usd(model, *estimate_judge_tokens(self.list_uncached_rubrics(model), self._evidence_tokens))

    async def judge_with_panel(self, panel: Panel, budget: Budget) -> list[dict[str, Score]]:
        """Return scores by axis for each model of `panel`, charging uncached requests to `budget`."""
        return await asyncio.gather(*map(self._judge_with_model, panel.add_metering(budget, Meter()).models))

    def combine_votes(self, panel: Panel, member_scores: list[dict[str, Score]]) -> dict[str, Score]:
        """Combine `member_scores`, one mapping per model of `panel`, into one score per axis."""
        return panel.combine_scores(member_scores, {rubric.name: rubric.min_score for rubric in self.rubrics})

    async def _judge_with_model(self, model: Model) -> dict[str, Score]:
        scores = self._read_cached_scores(model)
        uncached_rubrics = [rubric for rubric in self.rubrics if rubric.name not in scores]
        scores |= await judge_trial(
            model, uncached_rubrics, self.record.inputs, self._trajectory, self.record.expected_output
        )
        for rubric in uncached_rubrics:
            if scores[rubric.name].status != "errored":
                write_atomically(self._get_cache_path(model, rubric), scores[rubric.name].model_dump_json().encode())
        return scores

    def _read_cached_scores(self, model: Model) -> dict[str, Score]:
        scores = {}
        for rubric in self.rubrics:
            with suppress(FileNotFoundError, ValueError):
                scores[rubric.name] = Score.model_validate_json(self._get_cache_path(model, rubric).read_bytes())
        return scores

    def _get_cache_path(self, model: Model, rubric: Rubric) -> Path:
        return (
            self._cache_directory
            / f"{compute_digest([self._evidence_digest, rubric.name, rubric.version, model.model_name])}.json"
        )

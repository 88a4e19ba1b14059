"""Judge the recorded runs of suspects while they are mined."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from curation._internal.text import format_count
from curation.errors import CurationError
from curation.privacy.outputs import redact_error
from curation.sets.cases import RunVerdict
from curation.sets.golden import GoldenSet
from curation.settings import EvalSettings
lazy from curation.evaluation.judges.panel import create_panel, is_final_score
lazy from curation.evaluation.judges.rubrics import BUILT_IN_RUBRICS
lazy from curation.evaluation.llm.metering import Budget
lazy from curation.evaluation.recorded_runs import RecordedRun
lazy from curation.evaluation.results import Score

RUBRIC_NAMES = ("task_completion", "tool_arguments", "grounded_claims")

logger = logging.getLogger("curation")


def create_suspect_judge(
    settings: EvalSettings, max_cost_usd: float
) -> Callable[[GoldenSet], dict[str, RunVerdict]] | None:
    """Return a function that judges a set's recorded runs, or None without a judge or if `max_cost_usd` is 0.

    A run is `incorrect` if it fails one of `RUBRIC_NAMES`, and `correct` if it passes all that apply. All calls share
    `max_cost_usd`, and cached scores are free. A judge failure is logged as a warning and leaves the run out.
    """
    if not settings.judge_model or not max_cost_usd:
        return None
    budget = Budget(max_cost_usd)

    def judge_runs(golden_set: GoldenSet) -> dict[str, RunVerdict]:
        try:
            with ThreadPoolExecutor(1) as executor:  # the caller's thread may have a running event loop
                scores_by_case = executor.submit(asyncio.run, _score_runs(golden_set, settings, budget)).result()
        except CurationError as error:
            logger.warning("Suspects are mined without confirmation. %s", redact_error(error))
            return {}
        verdicts = {name: verdict for name, scores in scores_by_case.items() if (verdict := _derive_verdict(scores))}
        errors = [
            error_score.reason
            for name, scores in scores_by_case.items()
            if name not in verdicts and (error_score := next((s for s in scores if not is_final_score(s)), None))
        ]
        if errors:
            cause = (
                f"`mine.max_cost_usd` ({max_cost_usd:g}) was reached. Raise it, or mine again to judge more."
                if budget.is_exhausted
                else f"Check `judge_model` and its credentials. {redact_error(errors[0])[:300]}"
            )
            logger.warning("The judge gave no verdict on %s: %s", format_count(len(errors), "suspect"), cause)
        return verdicts

    return judge_runs


async def _score_runs(golden_set: GoldenSet, settings: EvalSettings, budget: Budget) -> dict[str, list[Score]]:
    panel = create_panel(settings.judge_model, concurrency=settings.concurrency)
    assert panel
    rubrics = [rubric for rubric in BUILT_IN_RUBRICS if rubric.name in RUBRIC_NAMES]
    semaphore = asyncio.Semaphore(settings.concurrency)

    async def score_run(run: RecordedRun) -> tuple[str, list[Score]]:
        async with semaphore:
            return run.record.name, [*run.combine_votes(panel, await run.judge_with_panel(panel, budget)).values()]

    runs = [RecordedRun(record, golden_set.recordings[record.name], rubrics) for record in golden_set.records]
    return dict(await asyncio.gather(*map(score_run, runs)))


def _derive_verdict(scores: list[Score]) -> RunVerdict | None:
    statuses = {score.status for score in scores}
    if "failed" in statuses:
        return "incorrect"
    return "correct" if statuses == {"passed"} else None

"""Whether a failure group's cases still show its failure, from the baseline and the saved results."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from curation._internal.storage import open_storage
from curation.errors import CurationError
from curation.evaluation.gate.baseline import Baseline, BaselineCase
from curation.evaluation.gate.storage import read_optional_baseline, read_results
from curation.evaluation.results import EvalResults, Trial
from curation.failures.history import RETRY_CAUSES
from curation.failures.matching import list_group_cases, list_matching_retries
from curation.sets.cases import CaseRecord
from curation.sets.golden import GoldenSet
from curation.sets.group_ids import resolve_group_id
from curation.sets.manifest import Signature
lazy from curation.evaluation.scoring.checks import GUARD_AXES
lazy from curation.evaluation.validation.failure_matching import REPLAYED_RETRY_CAUSES, FailureMatcher

MAX_SAVED_RESULTS = 10
REASON_BY_CAUSE = {"blocked": "denied", "filtered": "cut_off"}
MEASURED_REASONS = ("denied", "loop", "cut_off", "cost_outlier", "latency_outlier")

Outcome = Literal["failed", "passed"]

logger = logging.getLogger("curation")


@dataclass(frozen=True)
class GateOutcomes:
    """What one evaluation says about a group. Cases that it could not decide are omitted from `by_case`."""

    created_at: datetime
    version: int
    by_case: dict[str, Outcome]


def read_evaluations(golden_set: GoldenSet, results_location: str) -> Iterator[Baseline | EvalResults]:
    """Yield the baseline of `golden_set`, then its latest saved results under `results_location`, one at a time."""
    if baseline := read_optional_baseline(golden_set.location and f"{golden_set.location}/baseline.json"):
        yield baseline
    storage = open_storage(results_location)
    pattern = re.compile(rf"\d{{8}}T\d+-{re.escape(golden_set.manifest.name)}@v(\d+)\.json")
    keys = [
        key
        for key in storage.list()
        if (match := pattern.fullmatch(key)) and int(match[1]) <= golden_set.manifest.version
    ]
    for key in sorted(keys)[-MAX_SAVED_RESULTS:]:
        try:
            yield read_results(storage.locate(key))
        except CurationError as error:
            logger.warning("Skipped saved results. %s", error)


def classify_cases(
    evaluation: Baseline | EvalResults, signature: Signature, cases: Sequence[CaseRecord]
) -> GateOutcomes:
    """Return whether each of `cases` showed the failure `signature` in `evaluation`."""
    if isinstance(evaluation, Baseline):
        outcomes = {
            case.name: _classify_baseline_case(evaluation.cases[case.name], signature)
            for case in cases
            if case.name in evaluation.cases
        }
    else:
        trials_by_case = defaultdict(list)
        for trial in (*evaluation.trials, *evaluation.reruns):
            trials_by_case[trial.case].append(trial)
        outcomes = {}
        for case in cases:
            counts = Counter(_classify_trial(trial, signature, case, evaluation) for trial in trials_by_case[case.name])
            outcomes[case.name] = _decide_outcome(counts["passed"], counts["failed"])
    version = evaluation.set.rpartition("@v")[2]
    return GateOutcomes(
        evaluation.created_at,
        int(version) if version.isdecimal() else 0,
        {name: outcome for name, outcome in outcomes.items() if outcome},
    )


def classify_groups(golden_set: GoldenSet, prefixes: Sequence[str], results: EvalResults) -> dict[str, GateOutcomes]:
    """Return the outcomes in `results` of each group of `golden_set` whose id starts with one of `prefixes`, by id."""
    signatures = {signature.id: signature for signature in golden_set.manifest.signatures}
    evaluated_ids = {id for case in golden_set.records if case.name in results.cases for id in case.metadata.signatures}
    group_ids = [resolve_group_id(golden_set.label, prefix, evaluated_ids) for prefix in prefixes]
    return {
        id: classify_cases(results, signatures[id], list_group_cases(golden_set, signatures[id]))
        for id in group_ids
        if id in signatures
    }


def is_replayed_error(signature: Signature) -> bool:
    """Return whether replay repeats the recorded error, so that cases fail even after the tool is fixed."""
    return signature.cause in REPLAYED_RETRY_CAUSES


def _decide_outcome(passed_count: int, failed_count: int) -> Outcome | None:
    """Return the majority outcome. A tie is a failure, and no scored trial is None."""
    return "passed" if passed_count > failed_count else "failed" if failed_count else None


def _classify_trial(trial: Trial, signature: Signature, case: CaseRecord, results: EvalResults) -> Outcome | None:
    trajectory = trial.trajectory
    if signature.cause in RETRY_CAUSES or signature.cause == "tool_error":
        has_failure = bool(list_matching_retries(signature, trajectory.retries)) or any(
            signature.cause == "tool_error" and call.name == signature.tool and call.status != "ok"
            for call in trajectory.calls
        )
        if has_failure and not (signature.fatal and trajectory.ending == "finished"):
            return "failed"
        return "passed" if trajectory.ending == "finished" and trajectory.attempts is not None else None
    # Keep only this group's failure in the metadata, because a case can have several.
    reason = REASON_BY_CAUSE.get(signature.cause, signature.cause)
    is_wrong_answer = reason not in (*MEASURED_REASONS, "error")
    changes = {"retries": [], "reasons": ["low_score" if is_wrong_answer else reason]}
    matcher = FailureMatcher(
        case.metadata.model_copy(update=changes if is_wrong_answer else changes | {"user_verdict": None}),
        is_reviewed=case.expected_output is not None or case.metadata.expected_tools is not None,
        failed_label_axes=(),
        incorrect_behavior=results.cases[case.name].incorrect_behavior if is_wrong_answer else None,
    )
    status = matcher.match_trial(trial).status
    return "failed" if status == "shown" else "passed" if status == "absent" else None


def _classify_baseline_case(case: BaselineCase, signature: Signature) -> Outcome | None:
    """Classify `case` by the axes that the failure fails, because a baseline has no trajectories."""
    if signature.fatal:
        axes = ["finished"]
    elif is_replayed_error(signature):  # The `attempts` budget allows these retries.
        axes = []
    elif signature.cause in RETRY_CAUSES:
        axes = ["attempts"]
    elif signature.cause in ("denied", "blocked"):
        axes = list(GUARD_AXES)
    elif signature.cause == "loop":
        axes = ["no_loop"]
    else:
        axes = [axis for axis in case.scores if axis.startswith("expected")]
    counts = (case.scores[axis] for axis in axes if axis in case.scores)
    outcomes = {_decide_outcome(passed_count, scored_count - passed_count) for passed_count, scored_count, _ in counts}
    return "failed" if "failed" in outcomes else "passed" if "passed" in outcomes else None

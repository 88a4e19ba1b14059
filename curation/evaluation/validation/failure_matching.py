"""Determine whether a trial reproduces the failure that its case was mined for."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from curation._internal.text import format_single_line
from curation.evaluation.arguments import FREE_TEXT
from curation.evaluation.behavior import ACTIONS, is_repetition
from curation.evaluation.recorded_runs import OUTAGE_PATTERN
from curation.evaluation.results import Behavior, Score, Trajectory, Trial
from curation.evaluation.scoring.checks import CHECK_AXES, GUARD_AXES, TOOL_RETRY_CAUSES
from curation.sets.cases import CaseMetadata, RecordedRetry
from curation.sets.json_values import iterate_leaves
from curation.traces.signals import find_repeated_call

REPLAYED_RETRY_CAUSES = (*TOOL_RETRY_CAUSES, "tool_error")
LOW_SCORE_REASONS = {"low_score", "live_score", "complaint", "suspect"}
CRASH_STATUSES = ("crashed", "timed_out")
MIN_COST_RATIO = 0.8
RECOVERED_REASON = "the agent recovers from the tool's error, which replay feeds back"


class FailureMatch(NamedTuple):
    """Whether a trial reproduced the failure (`shown`), ruled it out (`absent`) or neither, with the reason."""

    status: Literal["shown", "absent", "unknown"]
    reason: str


@dataclass(frozen=True)
class FailureMatcher:
    """Matches trials against one case's recorded failure, expectations and failing labels."""

    metadata: CaseMetadata
    is_reviewed: bool
    """Whether the case has an expected output or expected tools."""
    failed_label_axes: Collection[str]
    """The axes on which the recorded run has a human `fail` label."""
    incorrect_behavior: Behavior | None = None
    """What the recorded run did, if a user or a reviewer said that it was incorrect."""

    @property
    def has_low_score(self) -> bool:
        """Whether the case was mined for one of `LOW_SCORE_REASONS`, or its user rated the run incorrect."""
        return bool(LOW_SCORE_REASONS.intersection(self.metadata.reasons)) or self.metadata.user_verdict == "incorrect"

    @property
    def needs_judge(self) -> bool:
        """Whether detecting the failure can require a judge."""
        return self.has_low_score or bool(self.failed_label_axes)

    @property
    def is_control(self) -> bool:
        """Whether the case is a control with no expectation, failing label or low rating, and so has no failure."""
        return self.metadata.stratum == "control" and not (self.is_reviewed or self.needs_judge)

    def match_trial(self, trial: Trial) -> FailureMatch:
        """Return whether `trial` reproduces the failure, with a reason of at most 300 characters."""
        trajectory = trial.trajectory
        if trajectory.ending == "not_replayable":  # the model did not get what it got in production
            return FailureMatch("unknown", format_single_line(trajectory.error or trajectory.ending, 300))
        if match_reason := next(self._iter_match_reasons(trial), None):
            return FailureMatch("shown", format_single_line(match_reason, 300))
        if unknown_reason := self._get_unknown_reason(trial):
            return FailureMatch("unknown", format_single_line(unknown_reason, 300))
        if self._repeats_incorrect_run(trial) is False:
            return FailureMatch("absent", "its writes or output fields differ from those of the run rated incorrect")
        if any(retry.cause in REPLAYED_RETRY_CAUSES for retry in trajectory.retries):
            return FailureMatch("absent", RECOVERED_REASON)
        return FailureMatch("absent", "the failure did not show")

    def _iter_match_reasons(self, trial: Trial) -> Iterator[str]:
        trajectory, reasons = trial.trajectory, self.metadata.reasons
        # A live tool or a stub raises its error today. A recorded error is raised whether or not the tool was fixed.
        current_tools = {call.name for call in trajectory.calls if call.answered_by in ("live", "stub")}
        for retry in trajectory.retries:
            if (retry.cause not in REPLAYED_RETRY_CAUSES or retry.tool in current_tools) and self._is_recorded_retry(
                retry
            ):
                yield f"{' of '.join(filter(None, (retry.cause, retry.tool)))}: {retry.message or 'retried'}"
        if trajectory.ending in CRASH_STATUSES and self._is_recorded_crash(trajectory):
            yield trajectory.error or trajectory.ending
        if "loop" in reasons and (
            tool := find_repeated_call(call for call in trajectory.calls if call.kind != "output")
        ):
            yield f"{tool} was called in a loop"
        if "cut_off" in reasons and trajectory.finish_reason in ("length", "content_filter"):
            yield "the answer was cut off"
        cost, recorded_cost = trajectory.cost_usd, self.metadata.cost_usd
        if "cost_outlier" in reasons and cost and recorded_cost and cost >= MIN_COST_RATIO * recorded_cost:
            yield "it costs about as much as it did"
        if self._repeats_incorrect_run(trial):
            yield "it repeats the writes or output fields of the run rated incorrect"
        for axis, score in trial.scores.items():
            # A crash fails every axis, so its scores do not indicate the recorded failure.
            if score.status == "failed" and trajectory.ending not in CRASH_STATUSES and self._is_relevant(axis, score):
                yield f"{axis}: {score.reason or 'failed'}"

    def _get_unknown_reason(self, trial: Trial) -> str | None:
        """Return why a trial without the failure does not prove that it is fixed, or None if it does."""
        trajectory, metadata = trial.trajectory, self.metadata
        if trajectory.ending in CRASH_STATUSES:
            return f"it fails in another way: {trajectory.error}"
        if trajectory.ending != "finished":
            return trajectory.error or trajectory.ending
        relevant_scores = {axis: score for axis, score in trial.scores.items() if self._is_relevant(axis, score)}
        for axis, score in relevant_scores.items():
            if score.status == "errored":
                return f"{axis} went unscored: {score.reason}"
        if (actions_score := trial.scores.get(ACTIONS)) and actions_score.status == "failed":
            return f"it fails in another way: {actions_score.reason}"
        if self._repeats_incorrect_run(trial) is False:
            return None
        if not self.is_reviewed and (
            relevant_scores.keys().isdisjoint(self.failed_label_axes or relevant_scores) and self.needs_judge
        ):
            return "only a judge or an expected output can show this failure; pass --judge-model, or review the case"
        if metadata.retries and trajectory.attempts is None:
            return "the target ran no Pydantic AI agent, so its retries cannot be seen"
        observable_reasons = {
            "retried",
            "loop",
            "cut_off",
            "tool_error",
            *(["cost_outlier"] if trajectory.cost_usd else []),
        }
        if (
            relevant_scores
            or metadata.retries
            or self._has_agent_error
            or observable_reasons.intersection(metadata.reasons)
        ):
            return None
        return "nothing that replay can observe went wrong in the recording; review the case to say what is right"

    def _repeats_incorrect_run(self, trial: Trial) -> bool | None:
        """Return whether `trial` does what the run rated incorrect did, or None if that does not decide the case."""
        recorded_behavior, behavior = self.incorrect_behavior, trial.behavior
        if not recorded_behavior or not behavior or trial.trajectory.ending != "finished":
            return None
        # A review says what was wrong, and a rating only that something was.
        if self.is_reviewed or not trial.scores.keys().isdisjoint(self.failed_label_axes):
            return None
        if not is_repetition(behavior, recorded_behavior):
            return None if self.failed_label_axes else False
        # Without a write, the failure may be in text, which is not compared.
        output_values = [value for _, value in iterate_leaves(recorded_behavior.output or {})]
        return True if recorded_behavior.writes or (output_values and FREE_TEXT not in output_values) else None

    def _is_recorded_retry(self, retry: RecordedRetry) -> bool:
        """Return whether `retry` matches a recorded retry.

        The names of output tools and hallucinated tools vary, so only function tool names are compared.
        """
        if not self.metadata.retries:
            return "retried" in self.metadata.reasons
        matches_any_tool = retry.cause not in ("tool_validation", *REPLAYED_RETRY_CAUSES)
        return any(
            recorded_retry.cause == "unknown"
            or (recorded_retry.cause == retry.cause and (matches_any_tool or recorded_retry.tool in (None, retry.tool)))
            for recorded_retry in self.metadata.retries
        )

    @property
    def _has_agent_error(self) -> bool:
        return self.metadata.outcome == "error" and not OUTAGE_PATTERN.search(self.metadata.error or "")

    def _is_recorded_crash(self, trajectory: Trajectory) -> bool:
        """Return whether the run raised the recorded exception type or failed to recover from a recorded tool error."""
        failed_tools = {retry.tool for retry in self.metadata.retries if retry.cause in REPLAYED_RETRY_CAUSES}
        if any(retry.cause in REPLAYED_RETRY_CAUSES and retry.tool in failed_tools for retry in trajectory.retries):
            return True
        exception_match = re.match(r"(?:\w+\.)*([A-Z]\w+)(?::|$)", self.metadata.error or "")
        return self._has_agent_error and (
            not exception_match or exception_match[1] == (trajectory.error or "").partition(":")[0]
        )

    def _is_relevant(self, axis: str, score: Score) -> bool:
        if axis == ACTIONS:  # any other reference is the recorded run, which cannot differ from itself
            return score.reference == "review"
        if axis in GUARD_AXES:
            return "denied" in self.metadata.reasons
        is_expectation = axis.startswith(("expected.", "expected_")) or axis == "tool_order"
        return is_expectation or axis in self.failed_label_axes or (self.has_low_score and axis not in CHECK_AXES)

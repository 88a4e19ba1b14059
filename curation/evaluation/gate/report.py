"""The gate's result models. `GateReport` serialized as JSON is the output of `curation eval --json`."""

from typing import Literal

from curation.evaluation.results import Behavior, CalibrationStatus
from curation.sets.cases import StoredModel

Verdict = Literal["pass", "fail", "inconclusive"]
CaseStatus = Literal[
    "regressed",  # always passed in the baseline, and failed every rerun; fails the gate
    "changed",  # its writes or output fields differ from the baseline's in every rerun; fails the gate until accepted
    "unconfirmed",  # failed every trial, but too few ran to rule out chance; inconclusive
    "unanswered",  # was scored in the baseline, and now always stops at a call with no answer; inconclusive
    "flaky",  # did worse, but has both passed and failed; left to the aggregate test
    "improved",
]
NewCaseStatus = Literal[
    "crashed",  # finished in production, and crashed or timed out in every trial
    "differs",  # its writes or output fields differ from production's in every trial
    "unscored",  # a trial was not scored in full
    "ready",  # can be added to the baseline
    "added",  # this evaluation added it to the baseline
]


class PassRate(StoredModel):
    """The mean of the per-case pass rates, with its 95% confidence interval and trial counts.

    `rate`, `low` and `high` are None if no trial was scored.
    """

    rate: float | None
    low: float | None
    high: float | None
    cases: int
    passed: int
    scored: int
    skipped: int
    unscored: int
    total: int


class RateDrop(StoredModel):
    """A case, failure group or cluster whose pass rate is lower than in the baseline."""

    name: str
    before: float
    after: float
    cases: int = 1


class BaselineChange(StoredModel):
    """The change in pass rate from the baseline, on the cases that both runs scored."""

    shared: int
    before: float
    after: float
    change: float
    low: float
    high: float
    p_value: float | None
    """Adjusted for multiple comparisons over all gated axes. None if the axis was not tested."""
    regressed: bool
    regressed_cases: list[RateDrop]
    regressed_groups: list[RateDrop]
    regressed_clusters: list[RateDrop]


class AxisReport(PassRate):
    """The verdict, thresholds and statistics of one axis."""

    verdict: Verdict | Literal["not_gated"]
    reasons: list[str]
    floor: float | None
    """The minimum pass rate that was applied, if any."""
    floor_is_default: bool
    mean_score: float | None
    min_score: float | None
    pass_at_k: dict[int, float]
    pass_hat_k: dict[int, float]
    strata: dict[str, PassRate]
    groups: dict[str, PassRate]
    """By failure group id."""
    clusters: dict[str, PassRate]
    baseline: BaselineChange | None
    standing: CalibrationStatus | None = None
    """The calibration status of the axis's judge. None if no judge scores the axis."""


class AxisChange(StoredModel):
    """One case on one axis, as `(passed, scored)` trial counts."""

    axis: str
    before: tuple[int, int]
    after: tuple[int, int]
    reruns: tuple[int, int] = (0, 0)


class CaseChange(StoredModel):
    """A case that did worse or better than in the baseline."""

    name: str
    status: CaseStatus
    axes: list[AxisChange]
    """The axes that account for `status`."""
    baseline_behavior: Behavior | None = None


class NewCase(StoredModel):
    """A case that the baseline lacks."""

    name: str
    status: NewCaseStatus
    failed_axes: list[str]
    difference: str | None = None
    """The first difference from the production run, if `status` is `differs`."""


class GateReport(StoredModel):
    """The overall verdict of an evaluation, with a report for each axis."""

    verdict: Verdict
    reasons: list[str]
    """The reasons for the verdict, with failures before inconclusive findings."""
    set: str
    baseline: str | None
    """The set and date of the baseline, if there was one."""
    notes: list[str]
    axes: dict[str, AxisReport]
    cases: list[CaseChange] = []
    """In the order of `CaseStatus`."""
    new_cases: list[NewCase] = []
    """In the order of `NewCaseStatus`. Empty if there is no baseline."""
    groups: dict[str, str] = {}
    """The titles of the failure groups that have a case, by group id."""

    @property
    def exit_code(self) -> int:
        """The process exit code: 0 for pass, 1 for fail, 3 for inconclusive."""
        return {"pass": 0, "fail": 1, "inconclusive": 3}[self.verdict]

"""The verdict of one axis, from its floors and its comparison with the baseline."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from curation._internal.text import format_count
from curation.evaluation.gate.regressions import (
    BaselinePairing,
    Regression,
    compute_baseline_change,
    compute_mean_rates,
    compute_paired_rates,
)
from curation.evaluation.gate.report import AxisReport, PassRate, Verdict
from curation.evaluation.results import Axis, EvalResults
from curation.evaluation.statistics import (
    EPSILON,
    TrialCounts,
    compute_mean,
    compute_pass_at_k,
    compute_pass_hat_k,
    compute_pass_rate,
    compute_rate_interval,
)

MAX_UNSCORED_FRACTION = 0.1


INCONCLUSIVE_DROP_THRESHOLD = 1 / 3


MAX_JUDGE_SCORE = 5.0


Finding = tuple[Verdict, str]


@dataclass(frozen=True)
class AxisEvidence:
    """The inputs to one axis's verdict."""

    axis: Axis
    results: EvalResults
    cases: dict[str, TrialCounts]
    overall_rate: PassRate
    pairing: BaselinePairing
    calibration_problem: str | None
    single_snapshot_cases: set[str]
    baseline_stopped_share: float
    """Stopping that often was accepted with the baseline, so it does not make the axis inconclusive."""
    exempt_cases: Collection[str]
    """The new cases, if the baseline shares any other case. They count only toward configured floors."""

    @cached_property
    def existing_cases(self) -> dict[str, TrialCounts]:
        """The trial counts of the cases that are not in `exempt_cases`."""
        return {name: counts for name, counts in self.cases.items() if name not in self.exempt_cases}

    @property
    def has_configured_floor(self) -> bool:
        return self.axis.min_rate is not None or self.axis.min_score is not None

    @property
    def is_exempt(self) -> bool:
        """Whether the axis applies only to `exempt_cases`, and has no configured floor."""
        return bool(self.cases) and not self.existing_cases and not self.has_configured_floor

    @cached_property
    def max_unscored_fraction(self) -> float:
        """The limit, raised by the stops that the baseline accepted and by the stops of `exempt_cases`."""
        stopped_count = sum(
            trial.trajectory.ending == "stopped" and trial.case in self.exempt_cases and score.status == "errored"
            for trial in self.results.trials
            if (score := trial.scores.get(self.axis.name))
        )
        stopped_share = stopped_count and stopped_count / (self.overall_rate.scored + self.overall_rate.unscored)
        return MAX_UNSCORED_FRACTION + self.baseline_stopped_share + stopped_share

    @property
    def is_untested(self) -> bool:
        """Whether the axis applies only to cases that replay could not test."""
        return not self.cases and any(self.axis.name in trial.scores for trial in self.results.trials)

    def select_testable(self, cases: Mapping[str, TrialCounts]) -> dict[str, TrialCounts]:
        """Return the `cases` whose baseline counts are a fair sample."""
        return {name: counts for name, counts in cases.items() if name not in self.single_snapshot_cases}

    @property
    def has_too_many_unscored(self) -> bool:
        return (
            self.overall_rate.unscored
            > self.max_unscored_fraction * (self.overall_rate.scored + self.overall_rate.unscored) + EPSILON
        )

    @property
    def can_fail(self) -> bool:
        """False if the judge is below the kappa floor, or errored on more trials than it scored."""
        return self.calibration_problem is None and not (
            self.axis.kind == "judge" and self.overall_rate.unscored > self.overall_rate.scored
        )

    def get_best_case_counts(self, cases: dict[str, TrialCounts]) -> dict[str, TrialCounts]:
        """Return `cases`. If too many trials are unscored, those count as passes, so that a failure is certain."""
        if not self.has_too_many_unscored:
            return cases
        return {
            case: TrialCounts(counts.passed + counts.unscored, counts.scored + counts.unscored, counts.skipped)
            for case, counts in cases.items()
        }

    def compute_mean_score(self, unscored_as: float | None = None) -> float | None:
        """Return the mean of the per-case mean scores. Unscored trials count as `unscored_as`, or are excluded if it is
        None.
        """
        values = defaultdict(list)
        for trial in self.results.trials:
            if (score := trial.scores.get(self.axis.name)) and score.status != "skipped":
                value = unscored_as if score.status == "errored" else score.value
                if value is not None and not math.isnan(value):
                    values[trial.case].append(value)
        return compute_mean([compute_mean(case_values) for case_values in values.values()]) if values else None


def build_axis_report(evidence: AxisEvidence, regression: Regression | None, p_value: float | None) -> AxisReport:
    """Return the report of the axis in `evidence`, given its aggregate `regression`, if any, and its `p_value`."""
    axis, results, cases = evidence.axis, evidence.results, evidence.cases
    pairs = regression.pairs if regression else compute_paired_rates(evidence.pairing.baseline_counts, cases)
    uses_default_floor = axis.gated and not (pairs or evidence.has_configured_floor or evidence.is_exempt)
    floor = axis.default_min_rate if uses_default_floor else axis.min_rate if axis.gated else None
    score = evidence.compute_mean_score()

    findings: list[Finding] = []
    is_gated = axis.gated and not evidence.is_untested and not evidence.is_exempt
    if is_gated:
        failures = list(_iter_failure_reasons(evidence, floor, score, regression)) if evidence.can_fail else []
        findings = [("fail", reason) for reason in failures]
        findings = findings or [("inconclusive", reason) for reason in _iter_inconclusive_reasons(evidence, score)]
    return AxisReport(
        **dict(evidence.overall_rate),
        verdict=combine_verdicts(findings) if is_gated else "not_gated",
        reasons=[f"{axis.name}: {reason}" for _, reason in findings],
        floor=floor,
        floor_is_default=uses_default_floor,
        mean_score=score,
        min_score=axis.min_score,
        pass_at_k=compute_pass_at_k(cases.values()),
        pass_hat_k=compute_pass_hat_k(cases.values()),
        strata=_compute_group_rates(cases, {name: case.stratum for name, case in results.cases.items()}),
        groups=_compute_group_rates(cases, {name: results.get_group_id(name) for name in results.cases}),
        clusters=_compute_group_rates(cases, {name: case.cluster_id for name, case in results.cases.items()}),
        baseline=compute_baseline_change(pairs, results, p_value, has_regressed=regression is not None)
        if pairs
        else None,
        standing=results.standings.get(axis.name),
    )


def _iter_failure_reasons(
    evidence: AxisEvidence, floor: float | None, score: float | None, regression: Regression | None
) -> Iterator[str]:
    axis = evidence.axis
    floor_cases = evidence.cases if evidence.has_configured_floor else evidence.existing_cases
    rate = compute_pass_rate(floor_cases.values())
    best_case_note = ", even if every unscored trial had passed" if evidence.has_too_many_unscored else ""
    if regression:
        baseline_rate, current_rate = compute_mean_rates(regression.pairs.values())
        skips_note = ", counting the trials that cheaper checks kept from it" if regression.counts_skips else ""
        regression_text = (
            f"regressed from {baseline_rate:.3f} to {current_rate:.3f} on "
            f"{format_count(len(regression.pairs), 'shared case')}"
        )
        yield (
            regression_text
            + skips_note
            + best_case_note
            + ("" if skips_note else f"; {_describe_failed_trials(evidence)}")
        )
    if (
        rate is not None
        and floor is not None
        and _is_below_floor(compute_pass_rate(evidence.get_best_case_counts(floor_cases).values()), floor)
    ):
        floor_label = "default floor" if axis.min_rate is None else "floor"
        baseline_note = (
            f" ({evidence.pairing.incompatibility})"
            if evidence.pairing.incompatibility and axis.min_rate is None
            else ""
        )
        threshold_text = f"the rate {format_below_floor(rate, floor)} is below the {floor_label} of {floor:g}"
        yield f"{_describe_failed_trials(evidence)}; {threshold_text}{best_case_note}{baseline_note}"
    if score is not None and axis.min_score is not None:
        # Only a judge's scale has a known maximum.
        best_case_score = (
            evidence.compute_mean_score(MAX_JUDGE_SCORE if axis.kind == "judge" else math.inf)
            if evidence.has_too_many_unscored
            else score
        )
        if _is_below_floor(best_case_score, axis.min_score):
            score_text = format_below_floor(score, axis.min_score)
            yield f"the mean score {score_text} is below the floor of {axis.min_score:g}{best_case_note}"


def _iter_inconclusive_reasons(evidence: AxisEvidence, score: float | None) -> Iterator[str]:
    axis, overall_rate = evidence.axis, evidence.overall_rate
    if evidence.calibration_problem is not None:
        yield evidence.calibration_problem
    if evidence.has_too_many_unscored:
        trial_count_text = format_count(overall_rate.scored + overall_rate.unscored, "trial")
        yield (
            f"{overall_rate.unscored:,} of {trial_count_text} went unscored, which is over "
            f"{evidence.max_unscored_fraction:.0%}"
        )
    elif not overall_rate.scored:
        yield "no trial was scored: " + (
            "cheaper checks failed first" if overall_rate.skipped else "it applied to none"
        )
    elif axis.min_score is not None and score is None:
        yield f"it has a floor of {axis.min_score:g} on its mean score, but gives no scores on a scale"
    elif pairs := compute_paired_rates(evidence.pairing.baseline_counts, evidence.cases):
        testable_pairs = [pair for name, pair in pairs.items() if name not in evidence.single_snapshot_cases]
        baseline_rate, current_rate = compute_mean_rates(testable_pairs or [(0, 0)])
        if baseline_rate - current_rate >= INCONCLUSIVE_DROP_THRESHOLD - EPSILON:
            case_count_text = format_count(len(testable_pairs), "shared case")
            yield (
                f"fell from {baseline_rate:.3f} to {current_rate:.3f}, but with {case_count_text} that could be chance"
            )
        if not evidence.has_configured_floor:
            yield from _check_unpaired_cases(evidence, pairs.keys())


def _check_unpaired_cases(evidence: AxisEvidence, paired_cases: Collection[str]) -> Iterator[str]:
    """Apply the default floor to the baseline's cases that were relabeled or unscored, and so cannot regress, if they
    exceed `MAX_UNSCORED_FRACTION` of all scored cases.
    """
    scored_count = sum(counts.scored > 0 for counts in evidence.cases.values())
    scored_cases = {case: counts for case, counts in evidence.existing_cases.items() if counts.scored}
    is_mostly_unpaired = len(paired_cases) < len(scored_cases) / 2
    unpaired_counts = [
        case_counts
        for case, case_counts in scored_cases.items()
        if case in evidence.pairing.new_cases or (is_mostly_unpaired and case not in paired_cases)
    ]
    rate, floor = compute_pass_rate(unpaired_counts), evidence.axis.default_min_rate
    if (
        len(unpaired_counts) > MAX_UNSCORED_FRACTION * scored_count + EPSILON
        and rate is not None
        and _is_below_floor(rate, floor)
    ):
        yield (
            f"{len(unpaired_counts):,} of {format_count(scored_count, 'case')} have no score in the baseline, "
            f"and their rate {format_below_floor(rate, floor)} is below the default floor of {floor:g}; "
            "`curation baseline` accepts them"
        )


def _describe_failed_trials(evidence: AxisEvidence) -> str:
    """Describe the failed trial count, as "crashed" or "timed out" if that accounts for every failure."""
    name = evidence.axis.name
    failed_trials = (
        trial for trial in evidence.results.trials if name in trial.scores and trial.scores[name].status == "failed"
    )
    status_counts = Counter(trial.trajectory.ending for trial in failed_trials)
    all_fatal = status_counts and status_counts.keys() <= {"crashed", "timed_out"}
    verb = " or ".join(sorted(status_counts)).replace("_", " ") if all_fatal else "failed"
    return f"{status_counts.total():,} of {format_count(evidence.overall_rate.scored, 'trial')} {verb}"


def compute_rate(case_counts: Collection[TrialCounts]) -> PassRate:
    """Return the pass rate, its interval and the totals of `case_counts`."""
    passed_count, scored_count, skipped_count, unscored_count = map(
        sum, zip(TrialCounts(0, 0), *case_counts, strict=True)
    )
    lower_bound, upper_bound = compute_rate_interval(case_counts) if scored_count else (None, None)
    return PassRate(
        rate=compute_pass_rate(case_counts),
        low=lower_bound,
        high=upper_bound,
        cases=len(case_counts),
        passed=passed_count,
        scored=scored_count,
        skipped=skipped_count,
        unscored=unscored_count,
        total=scored_count + skipped_count + unscored_count,
    )


def _compute_group_rates(
    cases: Mapping[str, TrialCounts], group_by_case: Mapping[str, str | None]
) -> dict[str, PassRate]:
    groups = defaultdict(list)
    for case, counts in cases.items():
        if group := group_by_case.get(case):
            groups[group].append(counts)
    return {group: compute_rate(group_counts) for group, group_counts in sorted(groups.items())}


def _is_below_floor(value: float | None, floor: float) -> bool:
    return value is not None and value < floor - EPSILON


def format_below_floor(value: float, floor: float) -> str:
    """Format `value` with enough digits that it does not round up to `floor`."""
    return f"{value:.{3 if round(value, 3) < floor else 6}f}"


def combine_verdicts(findings: Collection[Finding]) -> Verdict:
    """Return the worst verdict in `findings`, or `pass` if there are none."""
    return "fail" if any(verdict == "fail" for verdict, _ in findings) else "inconclusive" if findings else "pass"

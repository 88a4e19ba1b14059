"""Agreement statistics between a judge and human labels, and the calibration status that the gate derives from them."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from curation.evaluation.results import Axis, CalibrationStatus
from curation.evaluation.statistics import EPSILON, Z_95, TrialCounts, compute_rate_interval
from curation.sets.calibrations import Calibration
from curation.sets.cases import StoredModel

MIN_LABELS = 30
MIN_LABELS_PER_CLASS = 5

BinaryLabel = Literal["pass", "fail"]
ConfusionMatrix = Mapping[tuple[BinaryLabel, BinaryLabel | None], float]  # counts by (human label, judge label)
BINARY_LABELS: tuple[BinaryLabel, BinaryLabel] = ("pass", "fail")


class LabelPair(StoredModel):
    """The human label and the judge's label of one case on one axis."""

    case: str
    human: BinaryLabel
    judge: BinaryLabel | None
    """None if the judge gave no verdict, which counts as a disagreement."""
    reason: str | None = None


class Agreement(StoredModel):
    """Cohen's kappa, TPR and TNR on one axis, with 95% intervals. Pass is the positive class."""

    n: int
    kappa: float | None
    kappa_interval: tuple[float, float] | None
    tpr: float | None
    tpr_interval: tuple[float, float] | None
    tnr: float | None
    tnr_interval: tuple[float, float] | None
    human_passes: int
    human_fails: int
    no_verdict: int
    status: Literal["trusted", "below_floor", "too_few", "one_class"]
    disagreements: list[LabelPair]
    label_next: list[str]


def compute_agreement(pairs: Sequence[LabelPair], floor: float, label_next: Sequence[str] = ()) -> Agreement:
    """Compute the agreement statistics of one axis.

    Args:
        pairs: The human and judge labels of each case.
        floor: The minimum kappa for the status `trusted`.
        label_next: Case names to suggest for labeling, copied to the result.
    """
    confusion_matrix = Counter((pair.human, pair.judge) for pair in pairs)
    pass_outcomes, fail_outcomes = (
        [TrialCounts(pair.judge == label, 1) for pair in pairs if pair.human == label] for label in BINARY_LABELS
    )
    kappa = _compute_kappa(confusion_matrix)[0] if pass_outcomes and fail_outcomes else None
    return Agreement(
        n=len(pairs),
        kappa=kappa,
        kappa_interval=None if kappa is None else _compute_kappa_interval(confusion_matrix, kappa),
        tpr=confusion_matrix["pass", "pass"] / len(pass_outcomes) if pass_outcomes else None,
        tpr_interval=compute_rate_interval(pass_outcomes) if pass_outcomes else None,
        tnr=confusion_matrix["fail", "fail"] / len(fail_outcomes) if fail_outcomes else None,
        tnr_interval=compute_rate_interval(fail_outcomes) if fail_outcomes else None,
        human_passes=len(pass_outcomes),
        human_fails=len(fail_outcomes),
        no_verdict=sum(pair.judge is None for pair in pairs),
        status=_classify_agreement(len(pairs), len(pass_outcomes), kappa, floor),
        # False passes come first, because they let a failure through the gate.
        disagreements=sorted(
            (pair for pair in pairs if pair.human != pair.judge),
            key=lambda disagreement: (disagreement.judge is None, disagreement.human, disagreement.case),
        ),
        label_next=list(label_next),
    )


def get_calibration_statuses(
    axes: Iterable[Axis], judge_model: str | None, calibrations: Sequence[Calibration], floor: float
) -> dict[str, CalibrationStatus]:
    """Return the calibration status of each judged axis, by axis name.

    Args:
        axes: The run's axes. Those that no judge scores are ignored.
        judge_model: The panel name, which a calibration must match.
        calibrations: The saved calibrations of the set.
        floor: The minimum kappa for the status `trusted`.
    """
    return {
        axis.name: _get_calibration_status(
            axis, judge_model, [calibration for calibration in calibrations if calibration.axis == axis.name], floor
        )
        for axis in axes
        if axis.kind == "judge"
    }


def _get_calibration_status(
    axis: Axis, judge_model: str | None, calibrations: list[Calibration], floor: float
) -> CalibrationStatus:
    judge_calibrations = [calibration for calibration in calibrations if calibration.judge_model == judge_model]
    if current_calibration := next(
        (calibration for calibration in judge_calibrations if calibration.rubric_version == axis.version), None
    ):
        return CalibrationStatus(
            status=_classify_agreement(
                current_calibration.n, current_calibration.human_passes, current_calibration.kappa, floor
            ),
            kappa=current_calibration.kappa,
            n=current_calibration.n,
            floor=floor,
        )
    if calibrations:
        return CalibrationStatus(
            status="lapsed", changed="rubric" if judge_calibrations else "judge model", floor=floor
        )
    return CalibrationStatus(status="uncalibrated", floor=floor)


def _classify_agreement(
    label_count: int, pass_count: int, kappa: float | None, floor: float
) -> Literal["trusted", "below_floor", "too_few", "one_class"]:
    if label_count and kappa is None:
        return "one_class"
    if kappa is None or label_count < MIN_LABELS or min(pass_count, label_count - pass_count) < MIN_LABELS_PER_CLASS:
        return "too_few"
    return "below_floor" if kappa < floor - EPSILON else "trusted"


def _compute_kappa(confusion_matrix: ConfusionMatrix) -> tuple[float, float]:
    """Return Cohen's kappa and its large-sample standard error."""
    label_count = sum(confusion_matrix.values())
    human_marginals = {
        label: sum(count for (human_label, _), count in confusion_matrix.items() if human_label == label) / label_count
        for label in (*BINARY_LABELS, None)
    }
    judge_marginals = {
        label: sum(count for (_, judge_label), count in confusion_matrix.items() if judge_label == label) / label_count
        for label in (*BINARY_LABELS, None)
    }
    expected_agreement = sum(human_marginals[label] * judge_marginals[label] for label in BINARY_LABELS)
    kappa = (
        sum(confusion_matrix.get((label, label), 0) for label in BINARY_LABELS) / label_count - expected_agreement
    ) / (1 - expected_agreement)
    influence = {
        (a, b): ((a == b) - (1 - kappa) * (judge_marginals[a] + human_marginals[b])) / (1 - expected_agreement)
        for a, b in confusion_matrix
    }
    center = sum(count * influence[cell] for cell, count in confusion_matrix.items()) / label_count
    return kappa, math.sqrt(
        sum(count * (influence[cell] - center) ** 2 for cell, count in confusion_matrix.items())
    ) / label_count


def _compute_kappa_interval(confusion_matrix: ConfusionMatrix, kappa: float) -> tuple[float, float]:
    """Return the 95% interval. A pseudocount of 0.5 per cell keeps its width nonzero under perfect agreement."""
    center, standard_error = _compute_kappa(
        {
            **confusion_matrix,
            **{(a, b): confusion_matrix.get((a, b), 0) + 0.5 for a in BINARY_LABELS for b in BINARY_LABELS},
        }
    )
    return max(min(center - Z_95 * standard_error, kappa), -1.0), min(max(center + Z_95 * standard_error, kappa), 1.0)

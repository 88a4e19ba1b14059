"""Fit the signal weights to labeled conversations, and measure the result by cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
lazy from scipy.sparse import csr_array

from curation.triage.neighbors import Vector
from curation.triage.weights import PRIOR_BIAS, PRIOR_WEIGHTS

MIN_LABELS, MIN_LABELS_PER_CLASS = 20, 5
FOLD_COUNT = 5
MAX_WORDING_LABELS = 1000  # the most recent ones; fitting is cubic in their count
WORDING_PENALTY = 1.0
MAX_AUROC_LOSS = 0.02  # a smaller difference from the prior is within the noise of cross-validation
BIAS_DEVIATION = 10.0
MAX_NEWTON_STEPS = 50

PRIOR_COEFFICIENTS = np.array([*PRIOR_WEIGHTS.values(), PRIOR_BIAS])
# The standard deviation of each coefficient's Gaussian prior.
_PRIOR_DEVIATIONS = np.append(np.maximum(np.abs(PRIOR_COEFFICIENTS[:-1]) / 2, 1), BIAS_DEVIATION)
_SIGNS = np.where(PRIOR_COEFFICIENTS[:-1] < 0, -1, 1)


@dataclass(frozen=True)
class LearningReport:
    """What triage learned from the labeled conversations of one agent."""

    agent: str
    correct_count: int
    incorrect_count: int
    prior_auroc: float | None = None
    """The AUROC on the labeled conversations without using any label. None if there are too few labels."""
    cross_validated_auroc: float | None = None
    """The AUROC of the fitted model on conversations whose labels it did not see."""
    weights: dict[str, float] | None = None
    """The fitted weight of each signal, or None if the prior weights are used."""

    def describe(self) -> str:
        """Return a summary of the labels, the measured quality, and the signals that lost their weight."""
        labels = f"{self.agent}: {self.incorrect_count:,} incorrect and {self.correct_count:,} correct conversations"
        if self.cross_validated_auroc is None:
            return (
                f"{labels} are labeled. Fitting the weights needs {MIN_LABELS} labels, "
                f"with {MIN_LABELS_PER_CLASS} of each kind."
            )
        quality = f"Cross-validated AUROC: {self.cross_validated_auroc:.2f}; without labels: {self.prior_auroc:.2f}."
        if self.weights is None:
            return f"{labels} are labeled. {quality} The prior weights are kept."
        weakened = [name for name, weight in self.weights.items() if abs(weight) < abs(PRIOR_WEIGHTS[name]) / 2]
        suffix = f" Signals that lost most of their weight: {', '.join(weakened)}." if weakened else ""
        return f"{labels} are labeled. {quality}{suffix}"


def learn_coefficients(
    agent: str, labels: Vector, build_signals: Callable[[Vector], Vector]
) -> tuple[Vector, LearningReport]:
    """Return the weights followed by the bias, and a report. They are the prior's unless the labels improve on it.

    Args:
        agent: The agent's name, for the report.
        labels: For each labeled conversation, 1 if it is incorrect and 0 if it is correct.
        build_signals: Returns those conversations' signal matrix, given `labels` with NaN for the held-out ones.
    """
    incorrect_count = int(labels.sum())
    counts = len(labels) - incorrect_count, incorrect_count
    if len(labels) < MIN_LABELS or min(counts) < MIN_LABELS_PER_CLASS:
        return PRIOR_COEFFICIENTS, LearningReport(agent, *counts)
    folds = np.argsort(np.argsort(labels, stable=True)) % FOLD_COUNT  # stratified
    held_out_logits = np.zeros(len(labels))
    for fold in range(FOLD_COUNT):
        is_held_out = folds == fold
        signals = build_signals(np.where(is_held_out, np.nan, labels))
        coefficients = _fit_logistic(signals[~is_held_out], labels[~is_held_out])
        held_out_logits[is_held_out] = compute_logits(signals[is_held_out], coefficients)
    prior_logits = compute_logits(build_signals(np.full(len(labels), np.nan)), PRIOR_COEFFICIENTS)
    prior_auroc, auroc = compute_auroc(labels, prior_logits), compute_auroc(labels, held_out_logits)
    if auroc < prior_auroc - MAX_AUROC_LOSS:
        return PRIOR_COEFFICIENTS, LearningReport(agent, *counts, prior_auroc, auroc)
    coefficients = _fit_logistic(build_signals(labels), labels)
    weights = dict(zip(PRIOR_WEIGHTS, coefficients[:-1].round(3).tolist(), strict=True))
    return coefficients, LearningReport(agent, *counts, prior_auroc, auroc, weights)


def compute_logits(signals: Vector, coefficients: Vector) -> Vector:
    """Return the log-odds of each row of `signals`. The last of `coefficients` is the bias."""
    return np.asarray(signals @ coefficients[:-1] + coefficients[-1])


def compute_probabilities(logits: Vector) -> Vector:
    """Apply the logistic function to `logits`."""
    return np.asarray((1 + np.tanh(logits / 2)) / 2)


def compute_auroc(labels: Vector, scores: Vector) -> float:
    """Return the probability that a row whose label is 1 has a higher score than one whose label is 0."""
    positive_count = labels.sum()
    rank_sum = pl.Series(scores).rank().to_numpy() @ labels
    return float((rank_sum / positive_count - (positive_count + 1) / 2) / (len(labels) - positive_count))


def score_wording(terms: csr_array, labels: Vector) -> Vector:
    """Return how much each row of `terms` resembles the incorrect conversations, by ridge regression.

    A labeled row gets its leave-one-out score, so that its own label in `labels` (NaN if unknown) does not leak.
    """
    indexes = np.flatnonzero(~np.isnan(labels))[-MAX_WORDING_LABELS:]
    if len(indexes) < MIN_LABELS:
        return np.zeros(len(labels))
    training_terms, targets = terms[indexes], labels[indexes] - labels[indexes].mean()
    inverse = np.linalg.inv((training_terms @ training_terms.T).toarray() + WORDING_PENALTY * np.eye(len(indexes)))
    dual_weights = inverse @ targets
    scores = terms @ (training_terms.T @ dual_weights)
    scores[indexes] = targets - dual_weights / inverse.diagonal()
    return np.asarray(4 * scores)  # the slope of the logit at a probability of 0.5


def _fit_logistic(signals: Vector, labels: Vector) -> Vector:
    """Return the maximum a posteriori coefficients. A weight can fall to zero, but never changes its sign."""
    design = np.column_stack([signals, np.ones(len(labels))])
    precisions = _PRIOR_DEVIATIONS**-2.0

    def compute_loss(coefficients: Vector) -> float:
        logits = design @ coefficients
        penalty = precisions @ (coefficients - PRIOR_COEFFICIENTS) ** 2 / 2
        return float(np.logaddexp(0, logits).sum() - labels @ logits + penalty)

    coefficients, is_free = PRIOR_COEFFICIENTS.copy(), np.ones(len(PRIOR_COEFFICIENTS), dtype=bool)
    while True:
        for _ in range(MAX_NEWTON_STEPS):
            probabilities = compute_probabilities(design @ coefficients)
            gradient = design.T @ (probabilities - labels) + precisions * (coefficients - PRIOR_COEFFICIENTS)
            hessian = (design.T * (probabilities * (1 - probabilities))) @ design + np.diag(precisions)
            step = np.zeros(len(coefficients))
            step[is_free] = np.linalg.solve(hessian[np.ix_(is_free, is_free)], gradient[is_free])
            loss = compute_loss(coefficients)
            while np.abs(step).max() > 1e-6 and compute_loss(coefficients - step) > loss:
                step /= 2
            coefficients -= step
            if np.abs(step).max() <= 1e-6:
                break
        has_flipped = np.append(coefficients[:-1] * _SIGNS < 0, False)
        if not has_flipped.any():
            return coefficients
        coefficients[has_flipped] = 0
        is_free &= ~has_flipped

"""Metrics of one model's scores, which do not depend on its threshold.

Each returns its value, and a function that computes each row's influence on it, from which standard errors follow.
"""

from collections.abc import Callable
from functools import wraps
from typing import NamedTuple

import numpy as np

from mogecash.metrics.estimators import Estimator
from mogecash.metrics.labels import GroupedLabels
from mogecash.utils.typing import Floats

# A regressor's scores can lie outside (0, 1), where the log loss is unbounded.
PROBABILITY_EPSILON = 1e-3
_MIN_DENOMINATOR = 1e-300
_MIN_STANDARD_DEVIATION = 1e-12  # Scores that vary less than this are constant.


class Estimate(NamedTuple):
    """The `value` of a metric, and a function that returns each row's influence on it."""

    value: float
    compute_influence: Callable[[], Floats]


_UNDEFINED = Estimate(np.nan, lambda: np.zeros(1))

_ScoreMetric = Callable[[Floats, GroupedLabels], Estimate]


def _exclude_unlabeled_rows(compute: _ScoreMetric) -> _ScoreMetric:
    """Return the metric `compute` for the rows that have an outcome. The other rows have no influence on it."""

    @wraps(compute)
    def compute_on_labeled_rows(scores: Floats, labels: GroupedLabels) -> Estimate:
        if not labels.cells.has_unlabeled_rows:
            return compute(scores, labels)
        labeled_fraction = labels.labeled_weights.sum() / labels.row_weights.sum()
        if not labeled_fraction:
            return _UNDEFINED
        estimate = compute(scores[labels.is_labeled], labels.labeled)

        def compute_influence() -> Floats:
            influence = np.zeros(len(labels))
            influence[labels.is_labeled] = estimate.compute_influence() / labeled_fraction
            return influence

        return Estimate(estimate.value, compute_influence)

    return compute_on_labeled_rows


class _RocCurve:
    """The ROC curve of `scores`, with one point for each distinct score, from the highest down.

    `negative_mass` and `positive_mass` hold each label's fraction at a score, and `fpr` and `tpr` its fraction at or
    above that score. `score_indices` holds each row's point.
    """

    def __init__(self, scores: Floats, labels: GroupedLabels) -> None:
        weights = labels.row_weights
        self.y = labels.y
        self.score_indices = np.unique(-scores, return_inverse=True)[1]
        self.base_rate = float(weights @ labels.y / weights.sum())
        masses = np.array([np.bincount(self.score_indices, weights * (self.y == label)) for label in (0, 1)])
        label_totals = masses.sum(axis=1, keepdims=True)
        self.has_both_labels = label_totals.all()
        self.negative_mass, self.positive_mass = masses / np.maximum(label_totals, _MIN_DENOMINATOR)
        self.fpr = self.negative_mass.cumsum()
        self.tpr = self.positive_mass.cumsum()

    def compute_row_influence(self, negative_influence: Floats, positive_influence: Floats) -> Floats:
        """Return each row's influence, given the influence of each score on a mean within each label."""
        return np.where(
            self.y,
            positive_influence[self.score_indices] / self.base_rate,
            negative_influence[self.score_indices] / (1 - self.base_rate),
        )


class _GroupPair(NamedTuple):
    """Two `levels` of the column at `column_index`, and the `difference` between their mean scores by `estimator`."""

    difference: float
    column_index: int
    estimator: Estimator
    levels: tuple[int, int]


@_exclude_unlabeled_rows
def compute_auc(scores: Floats, labels: GroupedLabels) -> Estimate:
    """Return the area under the ROC curve of `scores` against `labels`, with DeLong's influence function."""
    curve = _RocCurve(scores, labels)
    if not curve.has_both_labels:
        return _UNDEFINED
    positives_above = curve.tpr - curve.positive_mass / 2
    negatives_below = 1 - curve.fpr + curve.negative_mass / 2
    value = float(curve.positive_mass @ negatives_below)
    return Estimate(
        value, lambda: curve.compute_row_influence(positives_above - value, negatives_below - value)
    )


@_exclude_unlabeled_rows
def compute_ks(scores: Floats, labels: GroupedLabels) -> Estimate:
    """Return the one-sided Kolmogorov-Smirnov statistic between the `scores` of the two `labels`."""
    curve = _RocCurve(scores, labels)
    if not curve.has_both_labels:
        return _UNDEFINED
    best_index = (curve.tpr - curve.fpr).argmax()
    is_selected = np.arange(len(curve.tpr)) <= best_index
    tpr = curve.tpr[best_index]
    fpr = curve.fpr[best_index]
    return Estimate(
        float(tpr - fpr), lambda: curve.compute_row_influence(fpr - is_selected, is_selected - tpr)
    )


@_exclude_unlabeled_rows
def compute_average_precision(scores: Floats, labels: GroupedLabels) -> Estimate:
    """Return the average precision of `scores` against `labels`."""
    curve = _RocCurve(scores, labels)
    if not curve.has_both_labels:
        return _UNDEFINED
    base_rate = curve.base_rate
    selection_rates = np.maximum(base_rate * curve.tpr + (1 - base_rate) * curve.fpr, _MIN_DENOMINATOR)
    precisions = base_rate * curve.tpr / selection_rates
    value = float(curve.positive_mass @ precisions)

    def compute_influence() -> Floats:
        # A row also changes the numerator and the denominator of the precision at every lower score.
        numerator_effects = _compute_suffix_sums(curve.positive_mass / selection_rates)
        denominator_effects = _compute_suffix_sums(curve.positive_mass * precisions / selection_rates)
        positive_effects = (precisions - value) / base_rate + numerator_effects
        return curve.y * positive_effects[curve.score_indices] - denominator_effects[curve.score_indices]

    return Estimate(value, compute_influence)


@_exclude_unlabeled_rows
def compute_log_loss(scores: Floats, labels: GroupedLabels) -> Estimate:
    """Return the log loss of `scores`, read as probabilities, against `labels`."""
    likelihoods = np.where(labels.y, scores, 1 - scores)
    losses = -np.log(likelihoods.clip(PROBABILITY_EPSILON, 1 - PROBABILITY_EPSILON))
    value = float(np.average(losses, weights=labels.weights))
    return Estimate(value, lambda: losses - value)


def compute_smd(scores: Floats, labels: GroupedLabels) -> Estimate:
    """Return the largest difference between the mean `scores` of two groups of `labels`, in standard deviations."""
    weights = labels.row_weights / labels.row_weights.sum()
    centered = scores - weights @ scores
    standard_deviation = float(np.sqrt(weights @ centered**2))
    z_scores = centered / (standard_deviation if standard_deviation > _MIN_STANDARD_DEVIATION else 1)
    pairs = _find_widest_pairs(z_scores, weights, labels)
    if not pairs:
        return _UNDEFINED
    difference, column_index, estimator, levels = max(pairs, key=lambda pair: abs(pair.difference))

    def compute_mean_influence(level: int) -> Floats:
        membership = labels.get_membership(column_index, level, estimator)
        mean = np.average(z_scores, weights=weights * membership)
        return membership * (z_scores - mean) / (weights @ membership)

    def compute_influence() -> Floats:
        first, second = map(compute_mean_influence, levels)
        scale_influence = difference * (z_scores**2 - 1) / 2
        return np.copysign(1, difference) * (first - second - scale_influence)

    return Estimate(float(abs(difference)), compute_influence)


def _find_widest_pairs(scores: Floats, weights: Floats, labels: GroupedLabels) -> list[_GroupPair]:
    """Return, for each protected column that has one, the pair of eligible groups whose mean `scores` differ most."""
    cells = labels.cells
    cell_sums = np.bincount(labels.cell_index, weights * scores, len(cells.codes))
    cell_weights = np.bincount(labels.cell_index, weights, len(cells.codes))
    pairs = []
    for column_index, estimator in cells.list_comparisons():
        group_sums = cells.get_group_indicators(column_index, estimator) @ cell_sums
        group_weights = cells.get_group_indicators(column_index, estimator) @ cell_weights
        levels = np.flatnonzero(labels.eligible_groups[column_index, "selection"] & (group_weights > 0))
        reference = cells.columns[column_index].reference_level
        if len(levels) < 2 or (reference is not None and reference not in levels):
            continue
        means = group_sums[levels] / group_weights[levels]
        first = means.argmax() if reference is None else int(np.searchsorted(levels, reference))
        second = np.abs(means - means[first]).argmax()
        pairs.append(
            _GroupPair(means[first] - means[second], column_index, estimator, (levels[first], levels[second]))
        )
    return pairs


def _compute_suffix_sums(values: Floats) -> Floats:
    return values[::-1].cumsum()[::-1]

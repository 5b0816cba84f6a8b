"""The metrics of docs/metrics.md, computed without mogecash and for many samples at once."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from claims.groups import NO_OUTCOME, RATE_LABELS, GroupIndex

GAP_RATES = {
    "spd": ("selection",),
    "eod": ("true_positive",),
    "fpr_gap": ("false_positive",),
    "aod": ("true_positive", "false_positive"),
}
ESTIMATORS = ("regression", "weighting")
# These metrics are undefined if one decision has nearly all the outcomes.
ERROR_RATE_METRICS = (
    "recall",
    "f1",
    "balanced_accuracy",
    "aod",
    "eod",
    "fpr_gap",
    "subgroup",
    "subgroup_fp",
    "subgroup_fn",
)
_MAX_OUTCOME_RATIO = 50
_PROBABILITY_EPSILON = 0.001


@dataclass(frozen=True)
class Samples:
    """One model's output on several samples of rows. The first axes of every array are (sample, row).

    `labels` and `decisions` are True where favourable, and a label counts only where `has_outcome`. `costs` are the
    prices of a false positive and a false negative. `incumbent_decisions` are fractions where a tie is split.

    If there are `memberships`, which are the probabilities of the estimated groups, the metrics of those groups
    are the worst that `estimators` give.
    """

    group_index: GroupIndex
    cell_indices: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    scores: np.ndarray
    decisions: np.ndarray
    probabilities: np.ndarray | None = None
    costs: tuple[float, float] = (1, 1)
    has_outcome: np.ndarray | bool = True
    incumbent_decisions: np.ndarray | None = None
    memberships: np.ndarray | None = None
    estimators: tuple[str, ...] = ESTIMATORS

    def take_rows(self, row_indices: np.ndarray) -> Self:
        """Return the samples that the (sample, row) array `row_indices` selects from the first sample."""
        arrays = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return replace(
            self,
            **{
                name: array[0][row_indices] for name, array in arrays.items() if isinstance(array, np.ndarray)
            },
        )

    def compute_mean(self, values: np.ndarray, mask: np.ndarray | bool = True) -> np.ndarray:
        """Return each sample's weighted mean of `values` over the rows in `mask`."""
        weights = self.weights * mask
        return (weights * values).sum(axis=1) / weights.sum(axis=1)

    def compute_group_means(self, values: np.ndarray, mask: np.ndarray | bool = True) -> np.ndarray:
        """Return the weighted mean of `values` over the rows in `mask`, by (estimator, sample, group)."""
        means = np.column_stack(
            [
                self.compute_mean(values, group.cell_mask[self.cell_indices] & mask)
                for group in self.group_index.groups
            ]
        )
        return self.replace_estimated_means(means, values, mask)

    def replace_estimated_means(
        self, means: np.ndarray, values: np.ndarray, mask: np.ndarray | bool
    ) -> np.ndarray:
        """Return the (sample, group) `means` for each estimator, with its estimates for the estimated groups.

        They are means of `values` over the rows in `mask`. Without `memberships`, the first axis has length 1.
        """
        if self.memberships is None:
            return means[None]
        weights = self.weights * mask
        totals = np.stack([weights * values, weights], axis=1) @ self.memberships
        estimates = np.repeat(means[None], len(self.estimators), axis=0)
        for estimate, estimator in zip(estimates, self.estimators, strict=True):
            coefficients = totals @ self._inverse_gram if estimator == "regression" else totals
            estimate[:, self.group_index.estimated_indices] = coefficients[:, 0] / coefficients[:, 1]
        return estimates

    @cached_property
    def _inverse_gram(self) -> np.ndarray:
        """Each sample's inverse Gram matrix for a weighted least-squares fit to `memberships`."""
        weighted = self.memberships * self.weights[..., None]
        return np.linalg.pinv(weighted.swapaxes(1, 2) @ self.memberships, hermitian=True)

    @cached_property
    def label_codes(self) -> np.ndarray:
        """Each row's label as 0 or 1, or NO_OUTCOME."""
        return np.where(self.has_outcome, self.labels, NO_OUTCOME)

    @cached_property
    def supports_error_rates(self) -> np.ndarray:
        """For each sample, whether outcomes are at most 50 times as common under one decision as under the other."""
        fractions = [self.compute_mean(self.has_outcome, mask) for mask in (self.decisions, ~self.decisions)]
        return ~(np.max(fractions, axis=0) > _MAX_OUTCOME_RATIO * np.min(fractions, axis=0))

    @cached_property
    def counts(self) -> np.ndarray:
        """The total weight by (label code, decision, sample, cell)."""
        shape = (3, 2, len(self.labels), len(self.group_index.cells))
        sample_indices = np.arange(len(self.labels))[:, None]
        flat_indices = np.ravel_multi_index(
            (self.label_codes, self.decisions, sample_indices, self.cell_indices), shape
        )
        return np.bincount(flat_indices.ravel(), self.weights.ravel(), np.prod(shape)).reshape(shape)

    @cached_property
    def cumulative_weights(self) -> tuple[np.ndarray, np.ndarray]:
        """The weights of the negatives and of the positives above each threshold. Tied rows enter together."""
        order = np.argsort(-self.scores, axis=1)
        scores, labels, weights = (
            np.take_along_axis(array, order, axis=1)
            for array in (self.scores, self.labels, self.weights * self.has_outcome)
        )
        is_last_of_tie = np.diff(scores, axis=1, append=-np.inf) != 0
        negatives, positives = (
            np.maximum.accumulate((weights * mask).cumsum(axis=1) * is_last_of_tie, axis=1)
            for mask in (~labels, labels)
        )
        return np.pad(negatives, ((0, 0), (1, 0))), np.pad(positives, ((0, 0), (1, 0)))


Statistic = Callable[[Samples], np.ndarray]


def _make_confusion_metric(formula: Callable[..., np.ndarray]) -> Statistic:
    """Return the statistic of `formula`, which takes the four fractions of the confusion matrix.

    Their order is true negatives, false positives, false negatives and true positives.
    """

    def compute_metric(samples: Samples) -> np.ndarray:
        totals = samples.counts[:NO_OUTCOME].sum(axis=3).reshape(4, -1)
        return formula(*totals / totals.sum(axis=0))

    return compute_metric


def _compute_cost(samples: Samples) -> np.ndarray:
    false_positive_cost, false_negative_cost = samples.costs
    row_costs = np.where(samples.labels, false_negative_cost, false_positive_cost)
    return samples.compute_mean(row_costs * (samples.labels != samples.decisions), samples.has_outcome)


def _compute_roc_curve(samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    negatives, positives = samples.cumulative_weights
    return negatives / negatives[:, -1:], positives / positives[:, -1:]


def _compute_auc(samples: Samples) -> np.ndarray:
    false_positive_rates, true_positive_rates = _compute_roc_curve(samples)
    return np.trapezoid(true_positive_rates, false_positive_rates)


def _compute_ks(samples: Samples) -> np.ndarray:
    false_positive_rates, true_positive_rates = _compute_roc_curve(samples)
    return (true_positive_rates - false_positive_rates).max(axis=1)


def _compute_average_precision(samples: Samples) -> np.ndarray:
    negatives, positives = samples.cumulative_weights
    precisions = (positives / (positives + negatives).clip(1e-12))[:, 1:]
    return (np.diff(positives) * precisions).sum(axis=1) / positives[:, -1]


def _compute_log_loss(samples: Samples) -> np.ndarray:
    probabilities = samples.probabilities.clip(_PROBABILITY_EPSILON, 1 - _PROBABILITY_EPSILON)
    losses = -np.log(np.where(samples.labels, probabilities, 1 - probabilities))
    return samples.compute_mean(losses, samples.has_outcome)


def _compute_group_rates(samples: Samples, rate: str) -> np.ndarray:
    """Return the `rate` of favourable decisions by (estimator, sample, group)."""
    counts = samples.counts[list(RATE_LABELS[rate])].sum(axis=0) @ samples.group_index.get_group_masks()
    is_counted = np.isin(samples.label_codes, RATE_LABELS[rate])
    return samples.replace_estimated_means(
        counts[1] / counts.sum(axis=0), samples.decisions, is_counted
    ).clip(0, 1)


def _compute_sample_maximum(values: np.ndarray) -> np.ndarray:
    """Return each sample's maximum of the (estimator, sample, pair) `values`. It is NaN only if all of them are."""
    return np.fmax.reduce(values, axis=(0, 2), initial=np.nan)


def _compute_gap(samples: Samples, rates: tuple[str, ...]) -> np.ndarray:
    first, second = samples.group_index.list_pairs(*rates)
    group_rates = np.array([_compute_group_rates(samples, rate) for rate in rates])
    return _compute_sample_maximum(np.abs(group_rates[..., first] - group_rates[..., second]).mean(axis=0))


def _compute_impact_ratio(samples: Samples) -> np.ndarray:
    first, second = samples.group_index.list_pairs("selection")
    rates = _compute_group_rates(samples, "selection")
    return np.minimum(-_compute_sample_maximum(-rates[..., first] / rates[..., second]), 1)


def _compute_smd(samples: Samples) -> np.ndarray:
    first, second = samples.group_index.list_pairs("selection")
    deviations = samples.scores - samples.compute_mean(samples.scores)[:, None]
    means = samples.compute_group_means(deviations)
    standard_deviation = np.sqrt(samples.compute_mean(deviations**2))
    return _compute_sample_maximum(np.abs(means[..., first] - means[..., second])) / standard_deviation


def _compute_marginal(samples: Samples) -> np.ndarray:
    errors = samples.labels != samples.decisions
    is_eligible = ["selection" in group.rates for group in samples.group_index.groups]
    [group_errors] = replace(samples, estimators=("regression",)).compute_group_means(
        errors, samples.has_outcome
    )
    overall_errors = samples.compute_mean(errors, samples.has_outcome)
    return np.nanmean(np.abs(group_errors[:, is_eligible].clip(0, 1) - overall_errors[:, None]), axis=1)


def _compute_subgroup_violation(samples: Samples, labels: tuple[int, ...]) -> np.ndarray:
    """Return the largest violation within `labels` over all conjunctions and the least-squares half-space."""
    group_index = samples.group_index
    conjunctions = group_index.get_conjunction_masks(len(group_index.cells.columns))
    design = np.column_stack([np.ones(len(conjunctions)), group_index.get_conjunction_masks(1)])
    violations = []
    for label in labels:
        selected = samples.counts[label, 1]
        sizes = samples.counts[label].sum(axis=0)
        excess = selected - sizes * (selected.sum(axis=1) / sizes.sum(axis=1).clip(1e-12))[:, None]
        inverse = np.linalg.pinv(np.einsum("ci,sc,cj->sij", design, sizes, design), 1e-10, hermitian=True)
        fitted = np.einsum("si,sij->sj", excess @ design, inverse) @ design.T
        violations.append(np.abs(excess @ conjunctions).max(axis=1))
        violations.append((excess * (fitted > 0)).sum(axis=1))
    return np.max(violations, axis=0) / (samples.weights * samples.has_outcome).sum(axis=1)


def _compute_estimator_gap(samples: Samples, metric_name: str, estimator: str) -> np.ndarray:
    """Return `metric_name` over the estimated groups alone, by `estimator` alone."""
    group_index = samples.group_index.exclude_known_groups()
    return METRICS[metric_name](replace(samples, group_index=group_index, estimators=(estimator,)))


METRICS: dict[str, Statistic] = {
    "accuracy": _make_confusion_metric(lambda tn, fp, fn, tp: tp + tn),
    "balanced_accuracy": _make_confusion_metric(lambda tn, fp, fn, tp: (tp / (tp + fn) + tn / (tn + fp)) / 2),
    "precision": _make_confusion_metric(lambda tn, fp, fn, tp: tp / (tp + fp)),
    "recall": _make_confusion_metric(lambda tn, fp, fn, tp: tp / (tp + fn)),
    "f1": _make_confusion_metric(lambda tn, fp, fn, tp: 2 * tp / (2 * tp + fp + fn)),
    "selection_rate": lambda samples: samples.compute_mean(samples.decisions),
    "unlabelled_share": lambda samples: 1 - samples.compute_mean(samples.has_outcome, samples.decisions),
    "swap_in_share": lambda samples: 1 - samples.compute_mean(samples.incumbent_decisions, samples.decisions),
    "cost": _compute_cost,
    "auc": _compute_auc,
    "ks": _compute_ks,
    "average_precision": _compute_average_precision,
    "log_loss": _compute_log_loss,
    **{name: partial(_compute_gap, rates=rates) for name, rates in GAP_RATES.items()},
    "impact_ratio": _compute_impact_ratio,
    "smd": _compute_smd,
    "marginal": _compute_marginal,
    "subgroup": partial(_compute_subgroup_violation, labels=(0, 1)),
    "subgroup_fp": partial(_compute_subgroup_violation, labels=(0,)),
    "subgroup_fn": partial(_compute_subgroup_violation, labels=(1,)),
    **{
        f"{name}_{estimator}": partial(_compute_estimator_gap, metric_name=name, estimator=estimator)
        for name in (*GAP_RATES, "impact_ratio")
        for estimator in ESTIMATORS
    },
}

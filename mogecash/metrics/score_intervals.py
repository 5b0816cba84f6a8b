"""Wilson's score interval for a rate, and the intervals of gaps and ratios that follow from it.

Unlike a bootstrap, they take the variance at the true rate, so they hold for a group with 0 of 7 rows selected.
"""

from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from mogecash.metrics.contingency import RATE_LABELS, Rate
from mogecash.metrics.counts import ConfusionCounts
from mogecash.utils.typing import Floats

CONFIDENCE_LEVEL = 0.95
Z_SCORE = 1.959964  # The two-sided normal quantile of that confidence level.
_MIN_DECISION_COUNT = 5  # Of each kind in a group, for its observed rate to give a usable variance.
_MIN_DENOMINATOR = 1e-300

Interval = tuple[float, float]


class GroupRates(NamedTuple):
    """The `values` of one rate in some groups, and the effective `sample_sizes` that they are taken over."""

    values: Floats
    sample_sizes: Floats

    def compute_margins(self, z_score: float) -> tuple[Floats, Floats]:
        """Return the distances from `values` down to their Wilson bounds at `z_score`, and up to them."""
        lower, upper = compute_wilson_bounds(self.values, self.sample_sizes, z_score)
        return self.values - lower, upper - self.values


class GroupPairs(NamedTuple):
    """For each rate, its values in the `first` and the `second` group of each compared pair."""

    first: list[GroupRates]
    second: list[GroupRates]

    @property
    def has_sparse_group(self) -> bool:
        """Whether some group has too few rows with one of the decisions for a bootstrap."""
        return any(
            (np.minimum(rates.values, 1 - rates.values) * rates.sample_sizes < _MIN_DECISION_COUNT).any()
            for rates in (*self.first, *self.second)
        )

    @property
    def simultaneous_z_score(self) -> float:
        """The z-score at which the intervals of all pairs hold together, by Bonferroni's correction."""
        return NormalDist().inv_cdf(1 - (1 - CONFIDENCE_LEVEL) / 2 / len(self.first[0].values))


def compute_wilson_bounds(proportions: Floats, sample_sizes: Floats, z_score: float) -> tuple[Floats, Floats]:
    """Return the lower and upper Wilson bounds of `proportions`, each of which is taken over `sample_sizes` rows."""
    prior_weights = z_score**2 / sample_sizes
    centers = proportions + prior_weights / 2
    radii = z_score * np.sqrt((proportions * (1 - proportions) + prior_weights / 4) / sample_sizes)
    lower = (centers - radii) / (1 + prior_weights)
    upper = (centers + radii) / (1 + prior_weights)
    return np.maximum(lower, 0), np.minimum(upper, 1)


def compute_wilson_interval(proportion: float, sample_size: float) -> Interval:
    """Return the Wilson interval of a `proportion` of `sample_size` rows."""
    lower, upper = compute_wilson_bounds(np.array(proportion), np.array(sample_size), Z_SCORE)
    return float(lower), float(upper)


def compute_ratio_interval(
    rate: float, sample_size: float, other_rate: float, other_sample_size: float
) -> Interval:
    """Return the interval of `rate / other_rate` from their Wilson intervals (Donner and Zou's MOVER-R)."""
    first = GroupRates(np.array(rate), np.array(sample_size))
    second = GroupRates(np.array(other_rate), np.array(other_sample_size))
    lower, upper = _compute_ratio_bounds(first, second, Z_SCORE)
    return float(lower), float(upper)


def list_group_pairs(counts: ConfusionCounts, model_index: int, rate_names: Sequence[Rate]) -> GroupPairs:
    """Return the pairs of groups whose `rate_names` enter a gap of the model at `model_index` in `counts`.

    In a column with a reference group, that group is the second of each pair. Otherwise it is the one with the higher
    first rate.
    """
    # Each side is indexed by rate, field of GroupRates and pair.
    first, second = np.concatenate(list(_iter_column_pairs(counts, model_index, rate_names)), axis=-1)
    return GroupPairs([GroupRates(*rates) for rates in first], [GroupRates(*rates) for rates in second])


def compute_gap_interval(pairs: GroupPairs) -> Interval:
    """Return the interval of the largest mean absolute difference in rates among `pairs`, by Newcombe's method.

    Any pair can raise the lower end by chance, so only that end needs a correction for their number.
    """
    lower, _ = _compute_gap_bounds(pairs, pairs.simultaneous_z_score)
    _, upper = _compute_gap_bounds(pairs, Z_SCORE)
    return float(lower.max()), float(upper.max())


def compute_min_ratio_interval(pairs: GroupPairs) -> Interval:
    """Return the interval of the lowest ratio of the first group's rate to the second's among `pairs`."""
    [first], [second] = pairs
    lower, _ = _compute_ratio_bounds(first, second, Z_SCORE)
    _, upper = _compute_ratio_bounds(first, second, pairs.simultaneous_z_score)
    return float(lower.min()), float(upper.min())


def _iter_column_pairs(
    counts: ConfusionCounts, model_index: int, rate_names: Sequence[Rate]
) -> Iterator[Floats]:
    """Yield for each comparison in `counts` an array by side of the pair, rate, field of GroupRates and pair."""
    cells = counts.cells
    for column_index, estimator in counts.comparisons:
        groups = np.array(
            [
                GroupRates(
                    counts.compute_group_rates(column_index, rate, estimator)[:, model_index],
                    cells.compute_group_sizes(
                        column_index, cells.effective_sizes[RATE_LABELS[rate]].sum(axis=0)
                    ),
                )
                for rate in rate_names
            ]
        )
        values, sample_sizes = groups.swapaxes(0, 1)
        levels = np.flatnonzero((np.isfinite(values) & (sample_sizes > 0)).all(axis=0))
        reference = cells.columns[column_index].reference_level
        if reference is None:
            level_pairs = levels[np.argsort(values[0, levels])][np.array(np.triu_indices(len(levels), 1))]
        else:
            others = levels[levels != reference] if reference in levels else levels[:0]
            level_pairs = np.array([others, np.full_like(others, reference)])
        yield np.moveaxis(groups[:, :, level_pairs], 2, 0)


def _compute_gap_bounds(pairs: GroupPairs, z_score: float) -> tuple[Floats, Floats]:
    """Return the bounds at `z_score` of each pair's mean absolute difference in rates."""
    gaps = []
    inward_margins = []
    outward_margins = []
    for first, second in zip(*pairs, strict=True):
        first_below, first_above = first.compute_margins(z_score)
        second_below, second_above = second.compute_margins(z_score)
        falling_margins = np.hypot(second_below, first_above)
        rising_margins = np.hypot(second_above, first_below)
        is_second_higher = second.values >= first.values
        gaps.append(np.abs(second.values - first.values))
        inward_margins.append(np.where(is_second_higher, falling_margins, rising_margins))
        # The true difference may also have the other sign.
        reversed_margins = inward_margins[-1] - 2 * gaps[-1]
        outward_margins.append(
            np.maximum(np.where(is_second_higher, rising_margins, falling_margins), reversed_margins)
        )
    total_gaps = np.sum(gaps, axis=0)
    lower = total_gaps - np.linalg.norm(inward_margins, axis=0)
    upper = total_gaps + np.linalg.norm(outward_margins, axis=0)
    return lower / len(gaps), upper / len(gaps)


def _compute_ratio_bounds(first: GroupRates, second: GroupRates, z_score: float) -> tuple[Floats, Floats]:
    """Return the bounds at `z_score` of the ratio of each of the `first` rates to the `second`."""
    lower = _compute_ratio_lower_bounds(first, second, z_score)
    inverse_lower = _compute_ratio_lower_bounds(second, first, z_score)
    return lower, 1 / np.maximum(inverse_lower, _MIN_DENOMINATOR)


def _compute_ratio_lower_bounds(numerators: GroupRates, denominators: GroupRates, z_score: float) -> Floats:
    numerator_lower, _ = compute_wilson_bounds(*numerators, z_score)
    _, denominator_upper = compute_wilson_bounds(*denominators, z_score)
    products = numerators.values * denominators.values
    numerator_terms = numerator_lower * (2 * numerators.values - numerator_lower)
    denominator_terms = denominator_upper * (2 * denominators.values - denominator_upper)
    divisors = products + np.sqrt(np.maximum(products**2 - numerator_terms * denominator_terms, 0))
    return np.where(numerators.values > 0, numerator_terms / np.maximum(divisors, _MIN_DENOMINATOR), 0)

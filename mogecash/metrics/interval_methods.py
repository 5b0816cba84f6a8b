"""The methods of computing a 95% confidence interval, of which each metric names one.

docs/claims.md gives their measured coverage.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from mogecash.metrics.contingency import LABELED, UNKNOWN, ContingencyTable, Rate
from mogecash.metrics.counts import ConfusionCounts
from mogecash.metrics.score_intervals import (
    CONFIDENCE_LEVEL,
    Z_SCORE,
    GroupPairs,
    Interval,
    compute_gap_interval,
    compute_min_ratio_interval,
    compute_wilson_interval,
    list_group_pairs,
)
from mogecash.utils.typing import Floats

# A bootstrap generates about `_RANDOM_NUMBER_BUDGET` numbers, within these limits on its number of draws.
_RANDOM_NUMBER_BUDGET = 200_000
_MIN_DRAW_COUNT = 100
_MAX_DRAW_COUNT = 1000
_POSTERIOR_DRAW_FACTOR = 4

# The layout of the last axis of `ModelBootstrap.samples`.
_OBSERVED_INDEX = 0
_SMOOTHED_INDEX = 1
_FIRST_DRAW_INDEX = 2

_MAX_CANDIDATE_CONJUNCTIONS = 48  # The conjunctions that may be the worst one in a bootstrap draw.
_TRUE_GAP_GRID = np.array([0, 0.2, 0.5, 1, 2, 4])  # In units of the sampling error at a gap of zero.
_MAX_PATTERN_SAMPLES = 10  # The samples that are searched for a nonzero gap, if the observed gap is zero.
_ZERO_GAP_TOLERANCE = 1e-12
_MIN_DENOMINATOR = 1e-300


@dataclass(frozen=True, eq=False)
class ModelBootstrap:
    """The bootstrap samples of the model at `model_index` in `counts`."""

    counts: ConfusionCounts
    model_index: int

    @cached_property
    def samples(self) -> ConfusionCounts:
        """The observed counts, the counts smoothed by pseudocounts, and then bootstrap draws from the latter."""
        observed = self._counts_by_decision
        smoothed = observed + compute_pseudocounts(self.counts.cells)
        draws = draw_bootstrap_counts(self.counts.cells, smoothed)
        return self._build_counts(np.concatenate([observed[..., None], smoothed[..., None], draws], axis=-1))

    @cached_property
    def posterior(self) -> ConfusionCounts:
        """Draws of the true counts. The prior adds a row of each decision to each group, so 0 of 10 is uncertain."""
        smoothed = self._counts_by_decision + 2 * compute_pseudocounts(self.counts.cells)
        return self._build_counts(draw_bootstrap_counts(self.counts.cells, smoothed, _POSTERIOR_DRAW_FACTOR))

    @cached_property
    def _counts_by_decision(self) -> Floats:
        """The observed counts by (decision, label, cell), with the favourable decision first."""
        selected = self.counts.selected[..., self.model_index]
        return np.stack([selected, self.counts.cells.sizes - selected]).clip(0)

    def _build_counts(self, counts_by_decision: Floats) -> ConfusionCounts:
        sizes = counts_by_decision.sum(axis=0)
        return ConfusionCounts(self.counts.cells, counts_by_decision[0], self.counts.eligible_groups, sizes)


class PointEstimate(NamedTuple):
    """One model's `value` of a metric, with what is needed to compute an interval around it."""

    value: float
    standard_error: float  # Of a metric of scores or a plugin; 0 for the others.
    bootstrap: ModelBootstrap
    compute_metric: Callable[[ConfusionCounts], Floats]


IntervalMethod = Callable[[PointEstimate], Interval]


class _Contrasts(NamedTuple):
    """Signed `values` by (contrast, sample), which unlike a gap are nearly normal, and their reduction to a gap."""

    values: Floats
    compute_gap: Callable[[Floats], Floats]


def compute_pseudocounts(cells: ContingencyTable) -> Floats:
    """Return, by (label, cell), pseudocounts that add half a row to each group and label of `cells`.

    Added to both decisions, they keep a rate of 0 or 1 from having no variance.
    """
    effective_sizes = cells.effective_sizes
    group_sizes = [np.broadcast_to(effective_sizes.sum(axis=1, keepdims=True), effective_sizes.shape)]
    for column_index in cells.protected_indices:
        codes = cells.codes[:, column_index] - UNKNOWN
        group_sizes.append(np.array([np.bincount(codes, sizes)[codes] for sizes in effective_sizes]))
    return cells.sizes / np.maximum(np.min(group_sizes, axis=0), _MIN_DENOMINATOR) / 2


def draw_bootstrap_counts(cells: ContingencyTable, counts: Floats, draw_factor: float = 1) -> Floats:
    """Return draws of `counts`, by (..., label, cell) of `cells`, along a new last axis.

    They come from the Bayesian bootstrap, which never empties a group. `draw_factor` scales the number of draws.
    """
    affordable_count = _RANDOM_NUMBER_BUDGET // (2 * cells.sizes.size)
    draw_count = int(draw_factor * min(max(affordable_count, _MIN_DRAW_COUNT), _MAX_DRAW_COUNT))
    sample_ratio = np.ones(1) if cells.effective_sample_ratio is None else cells.effective_sample_ratio
    rng = np.random.default_rng(0)
    draws = rng.standard_gamma((counts * sample_ratio)[..., None], (*counts.shape, draw_count))
    return draws / sample_ratio[..., None]


def compute_proportion_interval(estimate: PointEstimate) -> Interval:
    """Return the Wilson interval of an `estimate` that is a proportion of all rows."""
    return compute_wilson_interval(
        estimate.value, estimate.bootstrap.counts.cells.compute_effective_sample_size()
    )


def compute_accuracy_interval(estimate: PointEstimate) -> Interval:
    """Return the Wilson interval of an `estimate` that is a proportion of the rows with an outcome."""
    return compute_wilson_interval(
        estimate.value, estimate.bootstrap.counts.cells.compute_effective_sample_size(LABELED)
    )


def compute_recall_interval(estimate: PointEstimate) -> Interval:
    """Return the Wilson interval of an `estimate` that is a proportion of the rows with the favourable label."""
    return compute_wilson_interval(
        estimate.value, estimate.bootstrap.counts.cells.compute_effective_sample_size(labels=1)
    )


def compute_precision_interval(estimate: PointEstimate) -> Interval:
    """Return the Wilson interval of an `estimate` that is a proportion of the selected rows with an outcome."""
    counts = estimate.bootstrap.counts
    selected_size = counts.selected[LABELED, :, estimate.bootstrap.model_index].sum()
    return compute_wilson_interval(
        estimate.value,
        counts.cells.compute_effective_sample_size(LABELED)
        * selected_size
        / counts.cells.sizes[LABELED].sum(),
    )


def compute_percentile_interval(estimate: PointEstimate) -> Interval:
    """Return the bootstrap percentile interval of `estimate`, centred on its value."""
    values = estimate.compute_metric(estimate.bootstrap.samples)
    errors = values[_FIRST_DRAW_INDEX:] - values[_SMOOTHED_INDEX]
    lower, upper = estimate.value + np.quantile(
        errors, [(1 - CONFIDENCE_LEVEL) / 2, (1 + CONFIDENCE_LEVEL) / 2]
    )
    return lower, upper


def compute_normal_interval(estimate: PointEstimate) -> Interval:
    """Return the normal interval of `estimate`, from its standard error."""
    margin = Z_SCORE * estimate.standard_error
    return estimate.value - margin, estimate.value + margin


def compute_impact_ratio_interval(estimate: PointEstimate) -> Interval:
    """Return the interval of an `estimate` of the impact ratio."""
    interval = _bootstrap_impact_ratio(estimate)
    return _add_score_interval(interval, estimate.bootstrap, ["selection"], compute_min_ratio_interval)


def _bootstrap_impact_ratio(estimate: PointEstimate) -> Interval:
    """Return the bootstrap interval of an `estimate` of the impact ratio, which is a gap on a log scale.

    A ratio of zero has no logarithm, so the ratio of the smoothed counts replaces it.
    """
    samples = estimate.bootstrap.samples
    observed_index = _SMOOTHED_INDEX if estimate.value == 0 else _OBSERVED_INDEX
    if samples.cells.probabilities:
        ratios = np.nan_to_num(estimate.compute_metric(samples))
        if not ratios.all():  # A regression can estimate a rate of zero in any sample.
            lower = float(np.quantile(ratios, (1 - CONFIDENCE_LEVEL) / 2))
            return lower, _compute_pairwise_ratio_bound(samples)
    contrasts = []
    for column_index, estimator in samples.comparisons:
        rates = samples.compute_group_rates(column_index, "selection", estimator)
        reference = samples.cells.columns[column_index].reference_level
        if reference is not None:
            rates = rates[[reference, *range(len(rates))]]
        is_defined = np.isfinite(rates[:, _OBSERVED_INDEX])
        if is_defined.sum() < 2 or (reference is not None and not is_defined[0]):
            continue
        rates = rates[is_defined]
        with np.errstate(divide="ignore"):
            log_rates = np.log(np.hstack([rates[:, [observed_index]], rates[:, _SMOOTHED_INDEX:]]))
        contrasts.append(_Contrasts(log_rates, _compute_range if reference is None else _compute_shortfall))
    ratio = estimate.value or estimate.compute_metric(samples)[_SMOOTHED_INDEX]
    lower, upper = _invert_bootstrap_test(-np.log(ratio), contrasts)
    return math.exp(-upper), math.exp(-lower)


def _compute_pairwise_ratio_bound(samples: ConfusionCounts) -> float:
    """Return an upper bound of the impact ratio: the lowest bound of any pair of groups in `samples`, by Bonferroni.

    A percentile of the impact ratio itself is too low, since the noise of a rare group lowers it in most samples.
    """
    pair_ratios = []
    for column_index, estimator in samples.comparisons:
        rates = samples.compute_group_rates(column_index, "selection", estimator)
        reference = samples.cells.columns[column_index].reference_level
        denominators = rates if reference is None else rates[[reference]]
        ratios = rates[:, None] / np.maximum(denominators, _ZERO_GAP_TOLERANCE)
        pair_ratios.append(np.where(denominators == 0, 1, ratios).reshape(-1, rates.shape[1]))
    ratios = np.vstack(pair_ratios)
    ratios = ratios[ratios[:, _OBSERVED_INDEX] < 1]
    level = 1 - (1 - CONFIDENCE_LEVEL) / 2 / max(len(ratios), 1)
    return float(np.quantile(ratios[:, _FIRST_DRAW_INDEX:], level, axis=1).min(initial=1))


def compute_error_gap_interval(estimate: PointEstimate) -> Interval:
    """Return the interval of an `estimate` of the mean distance of a group's error rate from the overall rate."""
    error_gaps = estimate.bootstrap.samples.compute_error_gaps()
    return _invert_bootstrap_test(estimate.value, [_Contrasts(error_gaps, _compute_mean_magnitude)])


def build_gap_method(rate_names: Sequence[Rate]) -> IntervalMethod:
    """Return the interval method for the mean gap in `rate_names`."""

    def compute_interval(estimate: PointEstimate) -> Interval:
        contrasts = []
        for rates in estimate.bootstrap.samples.compute_contrasts(rate_names):
            defined_rates = rates[np.isfinite(rates[:, _OBSERVED_INDEX])]
            if len(defined_rates) > 1:
                contrasts.append(_Contrasts(defined_rates, _compute_range))
        interval = _invert_bootstrap_test(estimate.value, contrasts)
        return _add_score_interval(interval, estimate.bootstrap, rate_names, compute_gap_interval)

    return compute_interval


def build_subgroup_method(labels: Sequence[int]) -> IntervalMethod:
    """Return the interval method for the worst subgroup's violation within any of `labels`."""

    def compute_interval(estimate: PointEstimate) -> Interval:
        samples = estimate.bootstrap.samples
        contrasts = []
        for label in labels:
            if samples.cells.sizes[label].any():
                contrasts += _build_auditor_contrasts(samples, label)
        return _invert_bootstrap_test(estimate.value, contrasts)

    return compute_interval


def _add_score_interval(
    interval: Interval,
    bootstrap: ModelBootstrap,
    rate_names: Sequence[Rate],
    compute_score_interval: Callable[[GroupPairs], Interval],
) -> Interval:
    """Return `interval`, extended over the score interval if `bootstrap` understates the noise of a group's rate."""
    pairs = list_group_pairs(bootstrap.counts, bootstrap.model_index, rate_names)
    if not pairs.has_sparse_group:
        return interval
    lower, upper = zip(interval, compute_score_interval(pairs), strict=True)
    return min(lower), max(upper)


def _invert_bootstrap_test(gap: float, contrasts: Sequence[_Contrasts]) -> Interval:
    """Return the range of true gaps that a bootstrap test does not reject, given the observed `gap`.

    Noise only adds to a gap of zero, so the percentiles of a bootstrap would never include zero. Instead, the observed
    `contrasts` are scaled to each true gap on a grid, and the bootstrap's noise is added to them. The gap of a sample
    is the largest of those of the `contrasts`.
    """
    sample_gaps = np.max(
        [compute_gap(values[:, :_MAX_PATTERN_SAMPLES]) for values, compute_gap in contrasts], axis=0
    )
    # An observed gap of zero has no pattern to scale, so another sample provides one.
    pattern_index = _OBSERVED_INDEX
    if not sample_gaps[_OBSERVED_INDEX] > _ZERO_GAP_TOLERANCE:
        pattern_index = int(sample_gaps.argmax())
    pattern_gap = sample_gaps[pattern_index]
    if pattern_gap <= _ZERO_GAP_TOLERANCE:
        return gap, gap

    # Single precision is enough for noise, and takes half the time.
    simulations = []
    for values, compute_gap in contrasts:
        pattern = values[:, pattern_index, None, None]
        noise = values[:, None, _FIRST_DRAW_INDEX:] - values[:, _SMOOTHED_INDEX, None, None]
        simulations.append((compute_gap, pattern.astype(np.float32), noise.astype(np.float32)))

    def compute_critical_distances(true_gaps: Floats) -> Floats:
        """Return, for each of `true_gaps`, the 95th percentile of a simulated gap's distance from it."""
        scales = (true_gaps[:, None] / pattern_gap).astype(np.float32)
        gaps = [compute_gap(pattern * scales + noise) for compute_gap, pattern, noise in simulations]
        distances = np.abs(np.max(gaps, axis=0) - true_gaps[:, None])
        rank = int(CONFIDENCE_LEVEL * distances.shape[1])
        return np.partition(distances, rank)[:, rank]

    null_distance = compute_critical_distances(np.zeros(1))[0]
    true_gaps = np.unique([*(null_distance * _TRUE_GAP_GRID), gap, gap + 2 * null_distance])
    distances = compute_critical_distances(true_gaps)
    lower = np.interp(gap, np.maximum.accumulate(true_gaps + distances), true_gaps)
    upper = np.interp(gap, np.maximum.accumulate(true_gaps - distances), true_gaps)
    return float(lower), float(upper)


def _build_auditor_contrasts(samples: ConfusionCounts, label: int) -> list[_Contrasts]:
    """Return the contrasts of the conjunction scan and of the linear auditor, within `label`.

    The counts hold no raw values, so the linear auditor here sees the bins of a numeric column.
    """
    cells = samples.cells
    selected = samples.selected[label]
    totals = samples.totals[label]
    expected = totals * selected.sum(axis=0) / totals.sum(axis=0)
    deviations = (selected - expected) / samples.totals[LABELED].sum(axis=(0, 1))

    cell_moments = np.column_stack([deviations[:, _OBSERVED_INDEX], deviations.var(axis=1)])
    observed, variances = cells.sum_by_conjunction(cell_moments).T
    candidate_indices = np.argsort(-np.abs(observed) - 3 * np.sqrt(variances))[:_MAX_CANDIDATE_CONJUNCTIONS]
    candidate_deviations = cells.get_conjunction_indicators(candidate_indices) @ deviations

    design, solver = _build_regression_matrices(cells, label)

    def compute_linear_violation(values: Floats) -> Floats:
        flat_values = values.reshape(len(values), -1)
        is_in_subgroup = design @ (solver @ flat_values) > 0
        return np.abs((flat_values * is_in_subgroup).sum(axis=0)).reshape(values.shape[1:])

    return [
        _Contrasts(candidate_deviations, _compute_max_magnitude),
        _Contrasts(deviations, compute_linear_violation),
    ]


@lru_cache(maxsize=2)
def _build_regression_matrices(cells: ContingencyTable, label: int) -> tuple[Floats, Floats]:
    """Return two matrices whose product maps each cell's deviation within `label` to its fitted rate."""
    indicators = np.vstack([cells.get_code_indicators(index) for index in cells.base_indices]).T
    sizes = cells.sizes[label]
    design = indicators - sizes @ indicators / sizes.sum()
    solver = np.linalg.pinv(design.T * sizes @ design, rcond=1e-10, hermitian=True) @ design.T
    return design.astype(np.float32), solver.astype(np.float32)


def _compute_range(values: Floats) -> Floats:
    return np.ptp(values, axis=0)


def _compute_shortfall(values: Floats) -> Floats:
    """Return how far the minimum of `values` is below the first, which belongs to the reference group."""
    return values[0] - values.min(axis=0)


def _compute_mean_magnitude(values: Floats) -> Floats:
    return np.abs(values).mean(axis=0)


def _compute_max_magnitude(values: Floats) -> Floats:
    return np.abs(values).max(axis=0, initial=0)

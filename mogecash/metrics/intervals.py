"""95% confidence intervals for one model's metrics, and for their differences from another model's.

docs/metrics.md describes the methods.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from mogecash.metrics.counts import ConfusionCounts
from mogecash.metrics.interval_methods import (
    ModelBootstrap,
    PointEstimate,
    compute_pseudocounts,
    draw_bootstrap_counts,
)
from mogecash.metrics.metric import Metric
from mogecash.metrics.registry import BUILTIN_METRICS, MetricRegistry
from mogecash.metrics.score_intervals import Interval
from mogecash.utils.typing import Floats

_PAIRED_DRAW_FACTOR = 0.5  # A paired draw has four outcomes for each row in place of two.


def compute_intervals(
    counts: ConfusionCounts,
    model_index: int,
    values: Mapping[str, float | None],
    standard_errors: Mapping[str, float] | None = None,
    metrics: MetricRegistry = BUILTIN_METRICS,
) -> dict[str, Interval]:
    """Return an interval around each of `values` that has one, for the model at `model_index` in `counts`.

    `standard_errors` holds those of the model's score metrics and plugins. `metrics` defines the names in `values`.
    """
    bootstrap = ModelBootstrap(counts, model_index)
    intervals_by_name = {}
    for name, value in values.items():
        metric = metrics[name]
        if value is None or np.isnan(value) or not metric.interval_method:
            continue
        standard_error = standard_errors.get(name, 0) if standard_errors else 0
        lower, upper = metric.interval_method(
            PointEstimate(value, standard_error, bootstrap, metric.compute_from_counts)
        )
        # An interval contains its estimate, and stays within the metric's range.
        minimum, maximum = metric.value_range
        lower = max(min(lower, value), minimum)
        upper = min(max(upper, value), maximum)
        intervals_by_name[name] = (float(lower), float(upper))
    return intervals_by_name


def draw_paired_samples(pair: ConfusionCounts, shared_counts: Floats) -> list[ConfusionCounts]:
    """Return the counts of each of the two models in `pair`, in the same bootstrap samples.

    `shared_counts` holds, by (label, cell), the rows that both models select.
    """
    cells = pair.cells
    first, second = np.moveaxis(pair.selected, -1, 0)
    neither = cells.sizes - first - second + shared_counts
    joint_counts = np.stack([shared_counts, first - shared_counts, second - shared_counts, neither])
    smoothed = joint_counts.clip(0) + compute_pseudocounts(cells) / 2
    draws = draw_bootstrap_counts(cells, smoothed, _PAIRED_DRAW_FACTOR)
    shared, first_only, second_only, _ = draws
    sizes = draws.sum(axis=0)
    return [
        ConfusionCounts(cells, shared + exclusive, pair.eligible_groups, sizes)
        for exclusive in (first_only, second_only)
    ]


def compute_paired_intervals(
    pair: ConfusionCounts,
    shared_counts: Floats,
    values: Mapping[str, Sequence[float]],
    model_intervals: Sequence[Mapping[str, Interval]],
    correlations: Mapping[str, float] | None = None,
    metrics: MetricRegistry = BUILTIN_METRICS,
) -> dict[str, Interval]:
    """Return, for each metric in `values`, the interval of the first model's value minus the second's.

    The two `model_intervals` have correct coverage near a gap of zero, so they are combined, and the paired bootstrap
    of `pair` and `shared_counts` gives only their correlation. `correlations` holds that of each metric of scores.
    """
    samples = draw_paired_samples(pair, shared_counts)
    first_intervals, second_intervals = model_intervals
    intervals_by_name = {}
    for name, pair_values in values.items():
        metric = metrics[name]
        if metric.input_type == "counts":
            covariance = np.cov([metric.compute_from_counts(sample) for sample in samples])
            correlation = covariance[0, 1] / (np.sqrt(covariance.diagonal().prod()) or 1)
        else:
            correlation = (correlations or {}).get(name, 0.0)
        intervals_by_name[name] = _combine_intervals(
            metric, pair_values, first_intervals[name], second_intervals[name], correlation
        )
    return intervals_by_name


def _combine_intervals(
    metric: Metric,
    values: Sequence[float],
    first_interval: Interval,
    second_interval: Interval,
    correlation: float,
) -> Interval:
    """Return the interval of the difference between two `values` of `metric`, by Zou and Donner's MOVER."""
    first_value, second_value = values
    first_margins = np.abs(np.subtract(first_interval, first_value))
    second_margins = np.abs(np.subtract(second_interval, second_value))[::-1]
    squared_margins = first_margins**2 + second_margins**2 - 2 * correlation * first_margins * second_margins
    lower_margin, upper_margin = np.sqrt(np.maximum(squared_margins, 0))
    difference = first_value - second_value
    endpoints = [difference - lower_margin, difference + upper_margin]
    if metric.fairness_constraint:
        # MOVER assumes two-sided noise. If one model may have no gap at all, only the other's interval remains.
        parity_value = metric.value_range[1] if metric.greater_is_better else metric.value_range[0]
        if parity_value in first_interval:
            endpoints += [parity_value - endpoint for endpoint in second_interval]
        if parity_value in second_interval:
            endpoints += [endpoint - parity_value for endpoint in first_interval]
    return float(min(endpoints)), float(max(endpoints))

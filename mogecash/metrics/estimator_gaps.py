"""Reports a gap between estimated groups by each estimator, of which the metric itself takes the larger."""

from collections.abc import Iterable

import numpy as np

from mogecash.metrics.counts import ConfusionCounts
from mogecash.metrics.estimators import ESTIMATORS, Estimator
from mogecash.metrics.metric import Metric
from mogecash.metrics.violations import PAIRWISE_METRICS

EstimatorGaps = dict[str, dict[Estimator, float | None]]
"""By metric name and then by estimator, a value or None if it is undefined."""


def compute_estimator_gaps(counts: ConfusionCounts, metrics: Iterable[Metric]) -> EstimatorGaps:
    """Return those of `metrics` that compare rates, over the estimated groups alone, for the one model in `counts`.

    The result is empty if no groups are estimated.
    """
    if not counts.cells.probabilities:
        return {}

    def compute_gap(metric: Metric, estimator: Estimator) -> float | None:
        [value] = metric.compute_from_counts(counts.select_estimator(estimator))
        return float(value) if np.isfinite(value) else None

    return {
        metric.name: {estimator: compute_gap(metric, estimator) for estimator in ESTIMATORS}
        for metric in metrics
        if metric.name in PAIRWISE_METRICS
    }


def format_estimator_gaps(gaps: EstimatorGaps) -> str:
    """Return the defined values of `gaps` as text, such as "spd 0.210 by regression and 0.130 by weighting"."""
    clauses = []
    for name, values in gaps.items():
        texts = [f"{value:.3f} by {estimator}" for estimator, value in values.items() if value is not None]
        if texts:
            clauses.append(f"{name} {' and '.join(texts)}")
    return "; ".join(clauses)

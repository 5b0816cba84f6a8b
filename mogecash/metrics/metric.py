"""The definition of a metric: how it is computed, which direction is better, and how it is shown."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from mogecash.metrics.contingency import Rate
from mogecash.metrics.counts import ConfusionCounts
from mogecash.metrics.interval_methods import IntervalMethod
from mogecash.utils.typing import Floats

# A model is trivial if its gain over a constant prediction is below this fraction of the best model's gain.
MIN_GAIN_FRACTION = 0.05
DEFAULT_GAP_REFERENCE = 0.2


@dataclass(frozen=True)
class Metric:
    """One metric of a model.

    Attributes
    ----------
    name : str
        The name in options and output columns.
    title, description : str
        The heading and the definition that reports show.
    compute : callable
        The function that computes the metric. Its signature depends on `input_type`.
    interval_method : callable or None
        The function that computes a confidence interval, if the metric has one.
    input_type : {"counts", "decisions", "scores", "model"}
        With "counts", `compute` maps the ConfusionCounts of many models to an array of values. A plugin has
        "decisions": it takes ConfusionCounts too, but cannot be recomputed from a stored run. With "scores",
        `compute` maps one model's scores and GroupedLabels to an Estimate. With "model", it maps a fitted model
        to a value.
    greater_is_better : bool
        Whether the metric is maximised.
    value_range : tuple of float
        The minimum and the maximum value.
    reference_value : float or None
        The worst value that adds to hypervolume. None marks a performance metric, whose reference is the value of
        a constant prediction.
    rate_names : tuple of str
        The group rates that the metric compares.
    audited_labels : tuple of int
        The labels within which the linear auditor may find a worse value than `compute` does.
    fairness_constraint : str or None
        The `toward` parameter of the Tilt and Cutoff steps that improves the metric.
    needs_positive_label : bool
        Whether the value depends on which label is the favourable one.
    needs_labels : bool
        Whether the value depends on the true labels, and so counts only the rows that have an outcome.
    needs_error_rates : bool
        Whether the value is undefined unless outcomes are known under both decisions.
    is_two_sided : bool
        Whether the metric accepts both upper and lower bounds.
    uses_probabilities : bool
        Whether `compute` takes calibrated probabilities in place of raw scores.
    decimals : int
        The number of decimal places to show.
    """

    name: str
    title: str
    description: str
    compute: Callable[..., Any]
    interval_method: IntervalMethod | None
    input_type: Literal["counts", "scores", "model", "decisions"] = "counts"
    greater_is_better: bool = False
    value_range: tuple[float, float] = (0, 1)
    reference_value: float | None = DEFAULT_GAP_REFERENCE
    rate_names: tuple[Rate, ...] = ()
    audited_labels: tuple[int, ...] = ()
    fairness_constraint: str | None = None
    needs_positive_label: bool = False
    needs_labels: bool = True
    needs_error_rates: bool = False
    is_two_sided: bool = False
    uses_probabilities: bool = False
    decimals: int = 3

    @property
    def is_performance(self) -> bool:
        """Whether the metric measures predictive performance."""
        return self.reference_value is None

    def compute_from_counts(self, counts: ConfusionCounts) -> Floats:
        """Return the value for each model in `counts`, or NaN where it is undefined."""
        with np.errstate(divide="ignore", invalid="ignore"):
            values = self.compute(counts)
        if self.needs_error_rates and counts.cells.has_unlabeled_rows:
            return np.where(counts.supports_error_rates, values, np.nan)
        return values

    def to_loss(self, values: Any) -> Floats:
        """Return `values` as losses, of which lower is better. The conversion is its own inverse."""
        if not self.greater_is_better:
            return values
        maximum = self.value_range[1]
        return (maximum if maximum < math.inf else 0) - values

    def format_value(self, value: float | None) -> str:
        """Return `value` as text, or a dash if it is None."""
        return "-" if value is None else f"{value:,.{self.decimals}f}"

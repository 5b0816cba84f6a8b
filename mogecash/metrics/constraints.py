"""Upper and lower bounds on metrics."""

from collections.abc import Iterable
from dataclasses import dataclass

from mogecash.metrics.metric import Metric
from mogecash.metrics.registry import MetricRegistry
from mogecash.utils.errors import InputError
from mogecash.utils.typing import Floats


@dataclass(frozen=True)
class MetricConstraint:
    """A `bound` on the metric named `metric_name`: a lower one if `is_lower_bound`, and otherwise an upper one."""

    metric_name: str
    bound: float
    is_lower_bound: bool = False

    def __str__(self) -> str:
        return f"{self.metric_name} {'>=' if self.is_lower_bound else '<='} {self.bound:g}"

    def compute_excess(self, values: Floats) -> Floats:
        """Return how far each of `values` is beyond the bound; zero or less where the constraint holds."""
        return self.bound - values if self.is_lower_bound else values - self.bound


def build_constraints(
    upper_bounds: Iterable[tuple[str, float]],
    lower_bounds: Iterable[tuple[str, float]],
    metrics: MetricRegistry,
) -> tuple[MetricConstraint, ...]:
    """Return the constraints for the (metric name, bound) pairs in `upper_bounds` and `lower_bounds`."""
    return tuple(
        _build_constraint(metrics[metrics.resolve_name(name)], bound, is_lower_bound)
        for bounds, is_lower_bound in ((upper_bounds, False), (lower_bounds, True))
        for name, bound in bounds
    )


def _build_constraint(metric: Metric, bound: float, is_lower_bound: bool) -> MetricConstraint:
    if is_lower_bound != metric.greater_is_better and not metric.is_two_sided:
        direction, flag = ("Higher", "--min") if metric.greater_is_better else ("Lower", "--max")
        raise InputError(f"{direction} {metric.name} is better, so limit it with {flag}.")
    minimum, maximum = metric.value_range
    if not minimum <= bound <= maximum:
        expected = f"a number from {minimum:g} to {maximum:g}"
        if maximum == 1:
            expected = "a share from 0 to 1, such as 0.05 for 5%"
        raise InputError(f"{metric.name} cannot be {bound:g}. Give {expected}.")
    return MetricConstraint(metric.name, bound, is_lower_bound)

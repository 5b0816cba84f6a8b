"""The objectives of a search, and the selection of a few diverse points from a large Pareto front."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import moocore
import numpy as np

from mogecash.evolution.nsga2 import select_survivors
from mogecash.metrics.constraints import MetricConstraint
from mogecash.metrics.labels import GroupedLabels
from mogecash.metrics.metric import DEFAULT_GAP_REFERENCE, MIN_GAIN_FRACTION, Metric
from mogecash.metrics.registry import BUILTIN_METRICS, MetricRegistry
from mogecash.utils.typing import Bools, Floats, Ints

_FEASIBLE_FRACTION = 0.8  # The fraction of a front that is reserved for models that meet the constraints.
_INFEASIBLE_LOSS = 1e12
# In the primary objective, for exceeding a constraint by the whole range of its metric.
_VIOLATION_PRICE = 0.12


@dataclass(frozen=True)
class Objectives:
    """The metrics that a search optimises. Its methods take `losses`, a (model, objective) matrix to be minimised.

    Attributes
    ----------
    names : tuple of str
        The metric of each objective.
    baseline_values : mapping
        By performance metric, the value of the best constant prediction.
    constraints : tuple of MetricConstraint
        The bounds on the objectives.
    reference_overrides : mapping
        By metric, a value that replaces its `reference_value`.
    registry : MetricRegistry
        The definitions of `names`.
    """

    names: tuple[str, ...]
    baseline_values: Mapping[str, float]
    constraints: tuple[MetricConstraint, ...] = ()
    reference_overrides: Mapping[str, float] = field(default_factory=dict)
    registry: MetricRegistry = BUILTIN_METRICS

    @property
    def metrics(self) -> list[Metric]:
        """The metric of each objective."""
        return self.registry.select_metrics(self.names)

    @cached_property
    def primary_index(self) -> int:
        """The index of the objective that the others are traded against."""
        return self.names.index(self.registry.get_primary_objective(self.names, self.names[0]))

    @cached_property
    def secondary_indices(self) -> list[int]:
        """The indices of all objectives but the primary one."""
        return [index for index in range(len(self.names)) if index != self.primary_index]

    @property
    def fairness_constraints(self) -> list[str]:
        """The distinct fairness constraints that improve the objectives."""
        return list(
            dict.fromkeys(metric.fairness_constraint for metric in self.metrics if metric.fairness_constraint)
        )

    @cached_property
    def reference_point(self) -> Floats:
        """The losses at which hypervolume ends: those of a constant prediction, or of a plainly large gap."""
        values = [
            self.baseline_values[metric.name]
            if metric.reference_value is None
            else self.reference_overrides.get(metric.name, metric.reference_value)
            for metric in self.metrics
        ]
        return self.to_losses(np.array(values))[0]

    def get_metrics_by_input(self, *input_types: str) -> list[Metric]:
        """Return the objectives' metrics that are computed from one of `input_types`."""
        return [metric for metric in self.metrics if metric.input_type in input_types]

    def to_losses(self, values: Floats) -> Floats:
        """Return the losses for `values`, a (model, objective) matrix. The conversion is its own inverse."""
        values = np.asarray(values, dtype=float).reshape(-1, len(self.names))
        return np.column_stack(
            [metric.to_loss(column) for metric, column in zip(self.metrics, values.T, strict=True)]
        )

    def compute_constraint_violation(self, losses: Floats) -> Floats:
        """Return, for each row of `losses`, its total excess over the constraints, relative to the reference point."""
        total = np.zeros(len(losses))
        for constraint in self.constraints:
            index = self.names.index(constraint.metric_name)
            values = self.registry[constraint.metric_name].to_loss(losses[:, index])
            total += np.maximum(constraint.compute_excess(values), 0) / self._scales[index]
        return total

    def penalize_infeasible(self, losses: Floats) -> Floats:
        """Return `losses` with a penalty, so that in NSGA-II any feasible row dominates any infeasible one."""
        violations = self.compute_constraint_violation(losses)[:, None]
        return np.where(violations > 0, _INFEASIBLE_LOSS * (1 + violations), losses)

    def price_violations(self, losses: Floats) -> Floats:
        """Return `losses` with the primary objective worsened in proportion to each row's constraint violation."""
        priced_losses = losses.copy()
        priced_losses[:, self.primary_index] += _VIOLATION_PRICE * self.compute_constraint_violation(losses)
        return priced_losses

    def select_nontrivial(self, losses: Floats, min_gain_fraction: float = MIN_GAIN_FRACTION) -> Ints:
        """Return the indices of the `losses` that have `min_gain_fraction` of the best gain over a constant prediction.

        If no row has a gain, return all the indices.
        """
        gains = self.reference_point[self.primary_index] - losses[:, self.primary_index]
        if not self.metrics[self.primary_index].is_performance or gains.max(initial=0) <= 0:
            return np.arange(len(losses))
        return np.flatnonzero(gains >= min_gain_fraction * gains.max())

    def compute_hypervolume(self, losses: Floats) -> float:
        """Return the mean two-dimensional hypervolume of `losses`, pairing the primary objective with each other one.

        Each area is divided by the other objective's reference, so the result is in the primary objective's units.
        """
        if not len(losses):
            return 0.0
        if not self.secondary_indices:
            return max(float(self.reference_point[0] - losses.min()), 0.0)
        pairs = [[self.primary_index, index] for index in self.secondary_indices]
        areas = [moocore.hypervolume(losses[:, pair], ref=self.reference_point[pair]) for pair in pairs]
        return float(np.mean(areas / self._scales[self.secondary_indices]))

    def select_diverse(self, losses: Floats, count: int) -> Ints:
        """Return the indices of at most `count` diverse rows of `losses`, most of them feasible if any is.

        They are the best trade-offs of the primary objective with each other objective, and with their sum.
        """
        feasible_indices = np.flatnonzero(self.compute_constraint_violation(losses) == 0)
        selected = np.empty(0, dtype=int)
        if 0 < len(feasible_indices) < len(losses):
            feasible_count = max(int(_FEASIBLE_FRACTION * count), 1)
            selected = feasible_indices[self._select_trade_offs(losses[feasible_indices], feasible_count)]
        if len(losses) and count > len(selected):
            selected = np.union1d(selected, self._select_trade_offs(losses, count - len(selected)))
        return selected

    def select_front(self, losses: Floats, count: int) -> Ints:
        """Return the indices of `count` of the non-dominated `losses`: the diverse rows, then the least crowded."""
        diverse_indices = self.select_diverse(losses, count)
        ranked_indices = select_survivors(self.penalize_infeasible(losses), len(losses))
        remaining_indices = ranked_indices[~np.isin(ranked_indices, diverse_indices)]
        return np.concatenate([diverse_indices, remaining_indices])[:count]

    @cached_property
    def _scales(self) -> Floats:
        return np.where(self.reference_point != 0, np.abs(self.reference_point), 1)

    def _select_trade_offs(self, losses: Floats, count: int) -> Ints:
        """Return the indices of at most `count` rows of `losses`, including the best in the primary objective."""
        primary_losses = losses[:, self.primary_index]
        best_index = np.lexsort((losses.sum(axis=1), primary_losses))[:1]
        secondary_losses = [losses[:, index] for index in self.secondary_indices]
        if len(secondary_losses) > 1:
            secondary_losses.append(
                (losses[:, self.secondary_indices] / self._scales[self.secondary_indices]).sum(axis=1)
            )
        bound_count = (count - 1) // max(len(secondary_losses), 1)
        selections = [_select_under_bounds(primary_losses, costs, bound_count) for costs in secondary_losses]
        return np.unique(np.concatenate([best_index, *selections]))


def _select_under_bounds(primary_losses: Floats, costs: Floats, bound_count: int) -> Ints:
    """Return the index of the lowest of `primary_losses` under each of `bound_count` upper bounds on `costs`.

    The bounds are evenly spaced in the square root of the cost, so they are denser where it is low.
    """
    front_indices = np.flatnonzero(moocore.is_nondominated(np.column_stack([primary_losses, costs])))
    front_indices = front_indices[np.argsort(costs[front_indices])]
    if len(front_indices) <= bound_count + 1:
        return front_indices[:-1]
    root_costs = np.sqrt(costs[front_indices] - min(costs[front_indices[0]], 0))
    bounds = np.linspace(root_costs[0], root_costs[-1], bound_count + 1)[:-1]
    return front_indices[np.searchsorted(root_costs, bounds, side="right") - 1]


def compute_baseline_values(
    labels: GroupedLabels, rate: float | None = None, metrics: MetricRegistry = BUILTIN_METRICS
) -> dict[str, float]:
    """Return, for each performance metric in `metrics`, the best value of a model without features on `labels`.

    With a `rate`, that model selects rows at random at that rate. A metric with no defined value is omitted.
    """
    constant_decisions = np.array([[0.0], [1.0]] if rate is None else [[rate]])
    counts = labels.count_decisions(constant_decisions.repeat(len(labels), axis=1))
    constant_scores = np.full(len(labels), labels.base_rate)
    values = {}
    for name, metric in metrics.items():
        if not metric.is_performance:
            continue
        if metric.input_type == "scores":
            values[name] = metric.compute(constant_scores, labels).value
        else:
            best_loss = np.fmin.reduce(metric.to_loss(metric.compute_from_counts(counts)))
            values[name] = float(metric.to_loss(best_loss))
    return {name: value for name, value in values.items() if np.isfinite(value)}


def compute_reference_overrides(labels: GroupedLabels) -> dict[str, float]:
    """Return the spd of the true `labels` as the reference value of spd, if it exceeds the default reference.

    Otherwise every accurate model could lie beyond the reference point, and add no hypervolume.
    """
    label_gap = float(BUILTIN_METRICS["spd"].compute_from_counts(labels.count_decisions(labels.y[None]))[0])
    return {"spd": label_gap} if label_gap > DEFAULT_GAP_REFERENCE else {}


def compute_non_dominated_mask(losses: Floats) -> Bools:
    """Return a mask of the non-dominated rows of `losses`. Of equal rows, only the first is marked."""
    distinct_losses, first_indices = np.unique(losses, axis=0, return_index=True)
    mask = np.zeros(len(losses), dtype=bool)
    if losses.shape[1] == 1:
        mask[first_indices[:1]] = True
    else:
        mask[first_indices[moocore.is_nondominated(distinct_losses)]] = True
    return mask

"""Decides which models are less discriminatory alternatives to the incumbent, and why each of the others is not."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mogecash.config.run_config import DEFAULT_OBJECTIVES
from mogecash.metrics.counts import ConfusionCounts
from mogecash.metrics.intervals import compute_intervals, compute_paired_intervals
from mogecash.metrics.score_intervals import Z_SCORE, Interval
from mogecash.metrics.small_groups import find_small_group_regression
from mogecash.storage.front import ModelResult, ParetoFront, SplitName
from mogecash.utils.typing import Floats

# The maximum difference between the validation selection rates of an alternative and the incumbent, beyond one row.
_SELECTION_RATE_TOLERANCE = 0.005
_MIN_COMPARABLE_BALANCE = 0.5  # See `ConfusionCounts.outcome_balance`.
_MIN_INCUMBENT_LOSS = 1e-9  # Avoids a division by zero where the incumbent has no gap.


@dataclass(frozen=True)
class IncumbentComparison:
    """The result of comparing `model` with the incumbent. `rejection_reason` is empty if it is an alternative."""

    model: ModelResult
    rejection_reason: str


def has_selective_outcomes(front: ParetoFront) -> bool:
    """Return whether the decisions of the incumbent of `front` largely determine which rows have an outcome."""
    if not (front.incumbent and front.has_unlabeled_rows):
        return False
    [balance] = front.get_counts("val", (front.incumbent,)).outcome_balance
    return bool(balance < _MIN_COMPARABLE_BALANCE)


def get_compared_metrics(front: ParetoFront) -> tuple[str, list[str]]:
    """Return the performance metric and the gaps by which the models of `front` are compared with its incumbent.

    They are the run's objectives where those include such metrics, and otherwise the defaults.
    """
    incumbent = front.incumbent
    measured_names = [
        name for name in front.registry if incumbent and incumbent.get_value("val", name) is not None
    ]
    if has_selective_outcomes(front):
        # The incumbent's wrong refusals are never seen, so its gaps in error rates are near zero whatever it does.
        measured_names = [name for name in measured_names if not front.registry[name].needs_error_rates]
    objective_names = [name for name in front.objectives if name in measured_names]
    gap_names = [name for name in objective_names if front.registry[name].fairness_constraint]
    if not gap_names:
        gap_names = [name for name in DEFAULT_OBJECTIVES[1:] if name in measured_names]
    return front.registry.get_primary_objective(objective_names), gap_names


def compare_with_incumbent(front: ParetoFront) -> list[IncumbentComparison]:
    """Compare each model of `front` with its incumbent on the validation rows; return no results if it has none.

    The alternatives come first, in ascending order of disparity.
    """
    if not front.incumbent:
        return []
    comparator = _IncumbentComparator(front, front.incumbent)
    comparisons = [
        IncumbentComparison(model, comparator.find_rejection_reason(model)) for model in front.models
    ]
    return sorted(
        comparisons,
        key=lambda comparison: (
            math.inf if comparison.rejection_reason else comparator.compute_disparity(comparison.model)
        ),
    )


def compute_test_differences(front: ParetoFront, model: ModelResult) -> dict[str, tuple[float, Interval]]:
    """Return the test values of `model` minus those of the incumbent of `front`, with their paired intervals.

    The model's values are those at the threshold where it selects as many test rows as the incumbent.
    """
    if not front.incumbent or "test" not in front.contingency_tables:
        return {}
    primary_name, gap_names = get_compared_metrics(front)
    metric_names = [primary_name, *gap_names]
    paired = model.incumbent_pairing.get("test", {})
    values = model.metric_values["test"] | paired.get("values", {})
    selected = paired.get("selected", model.selected_counts["test"])
    matched_model = replace(model, metric_values={"test": values}, selected_counts={"test": selected})
    model_intervals = compute_model_intervals(front, matched_model, "test", metric_names)
    incumbent_intervals = compute_model_intervals(front, front.incumbent, "test", metric_names)
    return _compute_differences(front, matched_model, "test", model_intervals, incumbent_intervals)


def compute_model_intervals(
    front: ParetoFront, model: ModelResult, split_name: SplitName, metric_names: Sequence[str] | None = None
) -> dict[str, Interval]:
    """Return the intervals of the values of `model` on the rows of `split_name`, or of those in `metric_names`.

    The result is empty if `front` has no such rows.
    """
    if split_name not in front.contingency_tables:
        return {}
    values = {
        name: value
        for name, value in model.metric_values[split_name].items()
        if metric_names is None or name in metric_names
    }
    return compute_intervals(
        front.get_counts(split_name, (model,)),
        0,
        values,
        model.standard_errors.get(split_name),
        front.registry,
    )


class _IncumbentComparator:
    """Compares the models of `front` with `incumbent` on the validation rows."""

    def __init__(self, front: ParetoFront, incumbent: ModelResult) -> None:
        self._front = front
        self._incumbent = incumbent
        self._primary_name, self._gap_names = get_compared_metrics(front)
        self._has_selective_outcomes = has_selective_outcomes(front)
        self._rate_tolerance = (
            _SELECTION_RATE_TOLERANCE + 1 / front.contingency_tables["val"].compute_effective_sample_size()
        )
        self._incumbent_intervals = compute_model_intervals(front, incumbent, "val", self._gap_names)

    def find_rejection_reason(self, model: ModelResult) -> str:
        """Return, as a clause, why `model` is not an alternative; or "" if it is one."""
        incumbent = self._incumbent
        rate = model.get_value("val", "selection_rate") or 0
        incumbent_rate = incumbent.get_value("val", "selection_rate") or 0
        if abs(rate - incumbent_rate) > self._rate_tolerance:
            return f"it selects {rate:.1%}, not the incumbent's {incumbent_rate:.1%}"
        for name in (self._primary_name, *self._gap_names):
            # An undefined loss is NaN, and so counts as worse.
            if not self._get_loss(model, name) <= self._get_loss(incumbent, name):
                return f"its {name} is worse than the incumbent's"
        # Rows that the incumbent chose understate its AUC. Those that both choose restrict the two scores alike.
        shared_auc_gain = model.incumbent_pairing.get("val", {}).get("shared_auc_gain") or 0
        if self._has_selective_outcomes and shared_auc_gain < 0:
            return "its auc is worse than the incumbent's on the rows that both select"
        pair = self._front.get_counts("val", (model, incumbent))
        regression = find_small_group_regression(pair, _count_shared(pair, model, "val"), self._gap_names)
        if regression:
            return regression
        return "" if self._has_significant_gain(model) else "its gaps are lower by no more than chance"

    def compute_disparity(self, model: ModelResult) -> float:
        """Return the sum of the gaps of `model`, each as a fraction of the incumbent's."""
        return sum(
            self._get_loss(model, name) / max(self._get_loss(self._incumbent, name), _MIN_INCUMBENT_LOSS)
            for name in self._gap_names
        )

    def _get_loss(self, model: ModelResult, metric_name: str) -> float:
        value = np.array(model.get_value("val", metric_name), float)
        return float(self._front.registry[metric_name].to_loss(value))

    def _has_significant_gain(self, model: ModelResult) -> bool:
        """Return whether any gap of `model` is better than the incumbent's by more than sampling error."""
        front = self._front
        model_intervals = compute_model_intervals(front, model, "val", self._gap_names)
        differences = _compute_differences(front, model, "val", model_intervals, self._incumbent_intervals)
        # The margin is widened for two multiple comparisons: over the models evaluated, and over the gaps.
        gap_count = max(len(self._gap_names), 1)
        margin_factor = front.multiplicity_factor * math.sqrt(1 + 2 * math.log(gap_count) / Z_SCORE**2)
        for name, (difference, (lower, upper)) in differences.items():
            if front.registry[name].greater_is_better:
                gain = difference
                margin = difference - lower
            else:
                gain = -difference
                margin = upper - difference
            if gain > margin_factor * margin:
                return True
        return False


def _compute_differences(
    front: ParetoFront,
    model: ModelResult,
    split_name: SplitName,
    model_intervals: Mapping[str, Interval],
    incumbent_intervals: Mapping[str, Interval],
) -> dict[str, tuple[float, Interval]]:
    """Return the values of `model` minus the incumbent's on the rows of `split_name`, with their paired intervals."""
    assert front.incumbent
    values = {
        name: (
            model.metric_values[split_name][name] or 0,
            front.incumbent.metric_values[split_name][name] or 0,
        )
        for name in model_intervals
        if name in incumbent_intervals
    }
    pair = front.get_counts(split_name, (model, front.incumbent))
    paired_intervals = compute_paired_intervals(
        pair,
        _count_shared(pair, model, split_name),
        values,
        [model_intervals, incumbent_intervals],
        model.incumbent_pairing.get(split_name, {}).get("correlations", {}),
        front.registry,
    )
    return {
        name: (model_value - incumbent_value, paired_intervals[name])
        for name, (model_value, incumbent_value) in values.items()
    }


def _count_shared(pair: ConfusionCounts, model: ModelResult, split_name: SplitName) -> Floats:
    """Return, by (label, cell), the rows of `split_name` that both `model` and the incumbent select."""
    # Early formats stored no joint validation counts, so there the two models are treated as independent.
    counts_if_independent = pair.selected.prod(axis=-1) / np.maximum(pair.cells.sizes, 1e-300)
    return np.array(model.incumbent_pairing.get(split_name, {}).get("both", counts_if_independent), float)

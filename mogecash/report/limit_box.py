"""Precomputes what `pick` returns for a single constraint, so that the report's script only compares numbers."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mogecash.metrics.constraints import MetricConstraint
from mogecash.metrics.violations import find_violations
from mogecash.selection.incumbent_comparison import IncumbentComparison
from mogecash.selection.model_selection import (
    DEFAULT_CONFIDENCE,
    ConstrainedSelector,
    check_constraint,
    compute_excess_matrix,
    compute_quantile_level,
)
from mogecash.storage.front import ModelResult, ParetoFront
from mogecash.utils.errors import InputError, NoModelError
from mogecash.utils.typing import Floats

_DECIMALS = 4
_MAX_INTERSECTIONS = 3
_MAX_INTERSECTED_COLUMNS = 6  # With 8, the scan can take half a second for each model and constraint.
_MAX_CELL_COUNT = 3_000  # With more, computing the bounds of every model for every constraint takes minutes.


def build_constraint_kinds(
    front: ParetoFront, comparisons: Sequence[IncumbentComparison], metric_names: Iterable[str]
) -> list[dict[str, Any]]:
    """Return the data that choosing.js needs for each kind of constraint on `metric_names`.

    Each item lists the models of `front` in the order in which `pick` tries them, which depends on their
    `comparisons` with the incumbent. The list is empty if `pick` can return no model.
    """
    if len(front.contingency_tables["val"].codes) > _MAX_CELL_COUNT:
        return []
    try:
        selector = ConstrainedSelector(front, comparisons)
    except NoModelError:
        return []
    constraints = _list_supported_constraints(front, metric_names)
    estimates, bounds = selector.compute_bounds(
        constraints, compute_quantile_level(front, DEFAULT_CONFIDENCE, 1)
    )
    nearest_indices = compute_excess_matrix(constraints, bounds).argmin(axis=1)
    count_values = selector.compute_raw_estimates(constraints)
    substitute_ids = {model.id: selector.list_substitute_ids(model) for model in selector.models}
    best_indices = compute_excess_matrix(constraints, count_values).argmin(axis=1)
    return [
        {
            "metric": constraint.metric_name,
            "isLowerBound": constraint.is_lower_bound,
            "range": [_to_json_number(value) for value in front.registry[constraint.metric_name].value_range],
            "nearestModelId": selector.models[nearest_indices[index]].id,
            "bestCountValue": _to_json_number(count_values[index, best_indices[index]]),
            "substituteIds": {model_id: ids for model_id, ids in substitute_ids.items() if ids},
            "smallGroups": selector.describe_small_groups([constraint]),
            "excludedGroups": selector.describe_excluded_groups([constraint]),
            "models": _describe_models(front, selector.models, constraint, estimates[index], bounds[index]),
        }
        for index, constraint in enumerate(constraints)
    ]


def can_check_intersections(front: ParetoFront) -> bool:
    """Return whether `front` has few enough sensitive columns for the limit box to check their intersections."""
    return len(front.contingency_tables["val"].base_indices) <= _MAX_INTERSECTED_COLUMNS


def _list_supported_constraints(front: ParetoFront, metric_names: Iterable[str]) -> list[MetricConstraint]:
    """Return a constraint, with a dummy bound, for each direction in which `pick` can limit `metric_names`."""
    constraints = []
    for name in metric_names:
        try:
            check_constraint(front, MetricConstraint(name, 0))
        except InputError:
            continue
        metric = front.registry[name]
        constraints.append(MetricConstraint(name, 0, metric.greater_is_better))
        if metric.is_two_sided:
            constraints.append(MetricConstraint(name, 0, not metric.greater_is_better))
    return constraints


def _describe_models(
    front: ParetoFront,
    models: Sequence[ModelResult],
    constraint: MetricConstraint,
    estimates: Floats,
    bounds: Floats,
) -> list[dict[str, Any]]:
    """Return the data for each of `models`, given their `estimates` and `bounds` for the metric of `constraint`."""
    return [
        {
            "id": model.id,
            "estimate": _to_json_number(estimate),
            "bound": _to_json_number(bound),
            "roundedBound": _round_outward(bound, constraint),
            "intersections": _describe_intersections(front, model, replace(constraint, bound=float(bound))),
        }
        for model, estimate, bound in zip(models, estimates, bounds, strict=True)
    ]


def _describe_intersections(
    front: ParetoFront, model: ModelResult, tightest_constraint: MetricConstraint
) -> list[dict[str, Any]]:
    """Return the worst intersections that clearly violate `tightest_constraint`, the tightest that `model` meets.

    Any that clearly violates a looser constraint violates this one, so the script only filters them by value.
    """
    if not math.isfinite(tightest_constraint.bound) or not can_check_intersections(front):
        return []
    selected = np.array(model.selected_counts["val"], float)
    violations = find_violations(
        front.contingency_tables["val"], selected, [tightest_constraint], DEFAULT_CONFIDENCE
    )
    return [
        {"group": violation.group, "comparator": violation.comparator, "value": violation.value}
        for violation in violations[:_MAX_INTERSECTIONS]
    ]


def _to_json_number(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def _round_outward(bound: float, constraint: MetricConstraint) -> float | None:
    """Return `bound` rounded so that the model still meets a `constraint` at the rounded value."""
    if not np.isfinite(bound):
        return None
    round_to_integer = math.floor if constraint.is_lower_bound else math.ceil
    return round_to_integer(bound * 10**_DECIMALS) / 10**_DECIMALS

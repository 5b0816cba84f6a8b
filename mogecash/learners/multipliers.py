"""The Lagrange multipliers that close a fairness gap. Tilts and group thresholds are both steps along them."""

from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import least_squares
from scipy.special import expit

from mogecash.metrics.contingency import MIN_ROWS, RATE_LABELS, Rate, encode_combinations
from mogecash.metrics.labels import GroupedLabels
from mogecash.metrics.registry import BUILTIN_METRICS
from mogecash.utils.errors import InputError
from mogecash.utils.typing import Floats

# The rates that each gap compares. The subgroup gap declares none, and uses both error rates.
_RATES_BY_GAP = {
    name: metric.rate_names or BUILTIN_METRICS["aod"].rate_names
    for name, metric in BUILTIN_METRICS.items()
    if metric.fairness_constraint == name
}
_MAX_SUBGROUPS = 16
# In standard deviations of the scores: smooth enough for Gauss-Newton, and sharp enough to act as a threshold.
_SIGMOID_WIDTH = 0.15
_DAMPING = 0.03  # Keeps the multipliers finite when the basis cannot close a gap.
_MIN_BASIS_STD = 1e-9


def check_gap(toward: object) -> None:
    """Raise an InputError unless `toward` names a gap that a tilt or a shift can close."""
    if not isinstance(toward, str) or toward not in _RATES_BY_GAP:
        raise InputError(f"toward={toward} is not a gap. Choose from {', '.join(_RATES_BY_GAP)}.")


def build_contrast_matrix(labels: GroupedLabels, fairness_constraint: str) -> Floats:
    """Return a (row, contrast) matrix for the groups of `labels` and the rates of `fairness_constraint`.

    The mean product of a column with the decisions is one group's rate minus the overall rate.
    """
    compute_fraction = partial(np.average, weights=labels.weights)
    list_memberships = (
        _list_subgroup_memberships if fairness_constraint == "subgroup" else _list_group_memberships
    )
    columns = []
    for rate in _RATES_BY_GAP[fairness_constraint]:
        rate_mask = labels.get_rate_mask(rate)
        for membership in list_memberships(labels, rate):
            joint_membership = membership * rate_mask
            joint_fraction = compute_fraction(joint_membership)
            if joint_fraction > 0:
                columns.append(joint_membership / joint_fraction - rate_mask / compute_fraction(rate_mask))
    return np.array(columns, dtype=np.float32).reshape(len(columns), len(labels)).T


def solve_lagrange_multipliers(
    scores: Floats, basis: Floats, contrast_matrix: Floats, rate: float, row_weights: Floats | None
) -> Floats:
    """Return the `coefficients` for which selecting by `scores - basis @ coefficients` closes a gap.

    `contrast_matrix` defines the gap, which closes near the selection `rate`. `row_weights` is None for equal ones.
    """
    score_std = float(scores.std())
    coefficient_count = basis.shape[1]
    if not (score_std and basis.size and contrast_matrix.size):
        return np.zeros(coefficient_count)
    quantile_method: Any = "linear" if row_weights is None else "inverted_cdf"
    threshold = np.quantile(scores, 1 - rate, weights=row_weights, method=quantile_method)
    margins = ((scores - threshold) / (_SIGMOID_WIDTH * score_std)).astype(np.float32)
    basis_scales = np.maximum(basis.std(axis=0), _MIN_BASIS_STD) / score_std
    centered_basis = basis - basis.mean(axis=0)
    scaled_basis = (centered_basis / (basis_scales * _SIGMOID_WIDTH * score_std)).astype(np.float32)
    gap_operator = contrast_matrix.T / np.float32(len(scores))
    if row_weights is not None:
        gap_operator = gap_operator * (row_weights / row_weights.mean()).astype(np.float32)
    damping = _DAMPING * np.eye(coefficient_count)

    def compute_soft_decisions(coefficients: Floats) -> Floats:
        return expit(margins - scaled_basis @ coefficients.astype(np.float32))

    def compute_residuals(coefficients: Floats) -> Floats:
        return np.concatenate([gap_operator @ compute_soft_decisions(coefficients), damping @ coefficients])

    def compute_jacobian(coefficients: Floats) -> Floats:
        decisions = compute_soft_decisions(coefficients)
        return np.vstack([-(gap_operator * (decisions * (1 - decisions))) @ scaled_basis, damping])

    initial_coefficients = np.zeros(coefficient_count)
    solution = least_squares(
        compute_residuals,
        initial_coefficients,
        compute_jacobian,
        ftol=1e-3,
        xtol=1e-2,
        max_nfev=12,
        x_scale=0.3,
    )
    return solution.x / basis_scales


def _list_group_memberships(labels: GroupedLabels, rate: Rate) -> list[Floats]:
    """Return each row's membership of each group that is eligible for `rate`, in columns with two or more of them."""
    memberships: list[Floats] = []
    for column_index in labels.cells.protected_indices:
        eligible_codes = np.flatnonzero(labels.eligible_groups[column_index, rate])
        if len(eligible_codes) >= 2:
            memberships.extend(labels.get_membership(column_index, code) for code in eligible_codes.tolist())
    return memberships


def _list_subgroup_memberships(labels: GroupedLabels, rate: Rate) -> list[Floats]:
    """Return each row's membership of each of the largest intersections of groups that have enough rows for `rate`."""
    cells = labels.cells
    intersection_indices = encode_combinations(cells.codes.T, len(cells.codes))
    sizes = np.bincount(intersection_indices, cells.effective_sizes[RATE_LABELS[rate]].sum(axis=0))
    largest_indices = np.argsort(-sizes, kind="stable")[:_MAX_SUBGROUPS]
    row_indices = intersection_indices[labels.cell_index]
    return [(row_indices == index).astype(float) for index in largest_indices if sizes[index] >= MIN_ROWS]

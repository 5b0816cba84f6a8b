"""Corrects gaps for selection bias: of thousands of rules measured on the same rows, the smallest gaps are too low."""

import numpy as np

from mogecash.metrics.contingency import RATE_LABELS, ContingencyTable, Rate
from mogecash.metrics.counts import ConfusionCounts, EligibleGroups
from mogecash.utils.typing import Floats

GAP_FLOOR = 0.5  # In standard errors.


def apply_noise_floor(gaps: Floats, counts: ConfusionCounts, rate_names: tuple[Rate, ...]) -> Floats:
    """Return the `gaps` in `rate_names` of the models in `counts`, with a part of their standard error added.

    A gap that is measured as zero will not be zero on new rows, so it must not rank below its own noise.
    """
    standard_errors = np.mean([_compute_gap_error(counts, rate) for rate in rate_names], axis=0)
    return np.hypot(gaps, GAP_FLOOR * standard_errors)


def apply_smd_floor(smd: float, cells: ContingencyTable, eligible_groups: EligibleGroups) -> float:
    """Return `smd` with the same noise floor. The scores behind a standardised difference have a variance of 1."""
    standard_error = np.sqrt(_sum_inverse_sizes(cells, eligible_groups, "selection"))
    return float(np.hypot(smd, GAP_FLOOR * standard_error))


def _sum_inverse_sizes(cells: ContingencyTable, eligible_groups: EligibleGroups, rate: Rate) -> float:
    """Return 1/n + 1/m for the two smallest eligible groups, in the column where that is largest."""
    cell_sizes = cells.effective_sizes[RATE_LABELS[rate]].sum(axis=0)
    sizes_by_column = [
        np.sort(cells.compute_group_sizes(index, cell_sizes)[eligible_groups[index, rate]])
        for index in cells.protected_indices
    ]
    return max((1 / sizes[sizes > 0][:2]).sum() for sizes in sizes_by_column)


def _compute_gap_error(counts: ConfusionCounts, rate: Rate) -> Floats:
    """Return, for each model, the standard error of the gap in `rate` between the two smallest eligible groups."""
    labels = RATE_LABELS[rate]
    total_size = max(counts.cells.sizes[labels].sum(), 1e-300)
    overall_rates = np.clip(counts.selected[labels].sum(axis=(0, 1)) / total_size, 0, 1)
    inverse_size = _sum_inverse_sizes(counts.cells, counts.eligible_groups, rate)
    return np.sqrt(overall_rates * (1 - overall_rates) * inverse_size)

"""Stepwise selection of splits under a quadratic loss, with positive coefficients."""

import numpy as np

from mogecash.learners.binned_scorecard.logistic import QuadraticLoss
from mogecash.utils.typing import Bools, Floats, Ints


class StepwiseSelector:
    """Selects among the splits of `loss`. `columns` gives the column of each, and `conflicts` the forbidden pairs.

    It applies the sweep operator to the Hessian, bordered by the moments. The border then holds the coefficient of
    each selected split and the residual moment of each other one, so adding or removing a split needs no rows.
    """

    def __init__(self, loss: QuadraticLoss, columns: Ints, conflicts: Bools | None = None) -> None:
        self._matrix = np.column_stack([loss.hessian, loss.moments])
        self._columns = columns
        self._conflicts = conflicts
        self._is_selected = np.zeros(len(columns), bool)

    @property
    def selected_indices(self) -> Ints:
        """The indices of the selected splits."""
        return np.flatnonzero(self._is_selected)

    def select_forward(self, min_gain: float, max_count: int) -> None:
        """Add up to `max_count` splits that gain `min_gain`, then exchange each for the best given the others."""
        for _ in range(max_count):
            if not self._add_best_split(min_gain):
                break
            self._remove_weak_splits(0)
        for index in self.selected_indices.tolist():
            self._toggle_split(index)
            self._add_best_split(min_gain)
        self._remove_weak_splits(min_gain)

    def select_backward(self, initial_indices: Ints, min_gain: float, max_bins: int) -> None:
        """Select `initial_indices`, then remove those that gain least for each bin until `max_bins` bins remain."""
        for index in initial_indices.tolist():
            self._toggle_split(index)
        self._remove_weak_splits(min_gain)
        while True:
            indices = self.selected_indices
            split_counts = np.bincount(self._columns[indices])
            if len(indices) + np.count_nonzero(split_counts) <= max_bins:
                return
            saved_bins = np.where(split_counts[self._columns[indices]] == 1, 2, 1)
            gains_per_bin = self._compute_gains()[indices] / saved_bins
            self._toggle_split(int(indices[gains_per_bin.argmin()]))
            self._remove_weak_splits(min_gain)

    def compute_column_statistic(self, column: int) -> float:
        """Return the Wald statistic of the selected splits of `column`, given all the other selected splits."""
        indices = np.flatnonzero(self._is_selected & (self._columns == column))
        coefficients = self._matrix[indices, -1]
        return float(coefficients @ np.linalg.solve(-self._matrix[np.ix_(indices, indices)], coefficients))

    def remove_column(self, column: int, min_gain: float) -> None:
        """Remove the splits of `column`, and then any others that gain less than `min_gain`."""
        for index in np.flatnonzero(self._is_selected & (self._columns == column)).tolist():
            self._toggle_split(index)
        self._remove_weak_splits(min_gain)

    def _compute_gains(self) -> Floats:
        """Return each split's chi-squared statistic given the selected ones, with the sign of its coefficient."""
        border = self._matrix[:, -1]
        return border * np.abs(border / self._matrix.diagonal())

    def _add_best_split(self, min_gain: float) -> bool:
        """Add the allowed split that gains most, and return True; or return False if none gains `min_gain`."""
        is_excluded = self._is_selected
        if self._conflicts is not None:
            is_excluded = is_excluded | self._conflicts[self._is_selected].any(axis=0)
        gains = np.where(is_excluded, -np.inf, self._compute_gains())
        if gains.max(initial=-np.inf) < min_gain:
            return False
        self._toggle_split(int(gains.argmax()))
        return True

    def _remove_weak_splits(self, min_gain: float) -> None:
        while self._is_selected.any():
            gains = np.where(self._is_selected, self._compute_gains(), np.inf)
            if gains.min() >= min_gain:
                return
            self._toggle_split(int(gains.argmin()))

    def _toggle_split(self, index: int) -> None:
        """Select the split at `index` by a sweep, or deselect it by the reverse sweep."""
        matrix = self._matrix
        pivot = matrix[index, index]
        row = matrix[index] / pivot
        matrix -= np.outer(matrix[:, index], row)
        sign = -1 if self._is_selected[index] else 1
        matrix[index] = sign * row
        matrix[:, index] = sign * row[:-1]
        matrix[index, index] = -1 / pivot
        self._is_selected[index] = not self._is_selected[index]

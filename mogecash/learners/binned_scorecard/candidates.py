"""Lists the splits that a column may have, each with the side that the outcome favours.

A card gives each split zero or more points. So no choice of points can oppose the order that is found here.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import isotonic_regression

from mogecash.learners.binned_scorecard.edges import find_round_edges
from mogecash.learners.binned_scorecard.tables import assign_levels
from mogecash.utils.typing import Bools, Floats, Ints

_MAX_EDGE_COUNT = 32
_MAX_CATEGORY_SPLITS = 32
_PRIOR_ROW_COUNT = 20  # A level's outcome rate is shrunk toward the overall rate, as if by this many rows.
# A turning point must add this chi-squared statistic to a monotone fit, and this fraction of that fit's.
_MIN_TURN_STATISTIC = 15
_MIN_TURN_FRACTION = 0.05


@dataclass(frozen=True)
class ColumnSplits:
    """The splits of the input `column_index`, whose `edges` divide it into levels.

    Attributes
    ----------
    masks : array of shape (split, level)
        The levels that get each split's points.
    positions : array of shape (split,)
        The number of rows before each split, in the column's order. NaN if it isolates an unordered level.
    strength : float
        The chi-squared statistic of the column's own effect on the outcome.
    degrees_of_freedom : int
        How many parameters the choice of order and splits is worth, in a test of the column.
    """

    column_index: int
    edges: Floats
    masks: Bools
    positions: Floats
    strength: float
    degrees_of_freedom: int


@dataclass(frozen=True)
class _LevelCounts:
    """Each level's total `weights`, total standardized `residuals` from the overall outcome rate, and `sizes`."""

    weights: Floats
    residuals: Floats
    sizes: Floats

    @property
    def effects(self) -> Floats:
        """Each level's mean residual, shrunk toward zero."""
        return self.residuals / (self.weights + _PRIOR_ROW_COUNT)

    def fit_directions(self, levels: Ints, directions: Ints) -> Floats:
        """Return the mean residuals of `levels`, smoothed to follow `directions`, which change sign at most once."""
        weights = self.weights[levels] + 1e-9
        means = self.residuals[levels] / weights
        turn_index = 1 + np.count_nonzero(directions == directions[0])
        is_rising = bool(directions[0] > 0)
        first_part = isotonic_regression(
            means[:turn_index], weights=weights[:turn_index], increasing=is_rising
        ).x
        if turn_index == len(levels):
            return first_part
        second_part = isotonic_regression(
            means[turn_index:], weights=weights[turn_index:], increasing=not is_rising
        ).x
        return np.concatenate([first_part, second_part])

    def compute_statistic(self, levels: Ints, directions: Ints) -> float:
        """Return the chi-squared statistic of the fit of `levels` under `directions`."""
        return float(self.weights[levels] @ self.fit_directions(levels, directions) ** 2)


class SplitFinder:
    """Finds splits for rows with `labels` and `weights`. Each side of a split has at least `min_bin_size` rows."""

    def __init__(self, labels: Floats, weights: Floats, min_bin_size: float) -> None:
        base_rate = np.average(labels, weights=weights)
        self._weights = weights
        self._residuals = weights * (labels - base_rate) / (np.sqrt(base_rate * (1 - base_rate)) or 1)
        self._min_bin_size = min_bin_size

    def split_numbers(self, column_index: int, values: Floats, direction: int, is_date: bool) -> ColumnSplits:
        """Return the splits of the numeric `values`. A `direction` of 1 or -1 overrides that of the outcome."""
        edges = find_round_edges(values, _MAX_EDGE_COUNT, is_date)
        counts = self._count_levels(values, edges)
        levels = np.arange(len(edges) + 1)
        directions = np.full(len(edges), direction)
        if not direction and len(edges):
            directions = _choose_directions(counts, levels)
        degrees_of_freedom = 1 if len(edges) <= 1 else 2
        return self._build_splits(column_index, edges, counts, levels, directions, degrees_of_freedom)

    def split_categories(self, column_index: int, codes: Floats, order: Sequence[int]) -> ColumnSplits:
        """Return the splits of the category `codes`, in the `order` of codes if any, else in that of the outcome."""
        max_code = max([int(np.nanmax(codes, initial=-1)), *order])
        # The level after the last edge is for new codes.
        edges = np.arange(max_code + 1, dtype=np.float32) + 0.5
        counts = self._count_levels(codes, edges)
        levels = np.array(order) if len(order) else np.argsort(counts.effects, kind="stable")
        degrees_of_freedom = 2 if len(order) else max(int(np.count_nonzero(counts.weights)) - 1, 1)
        directions = np.ones(len(levels) - 1, int)
        return self._build_splits(column_index, edges, counts, levels, directions, degrees_of_freedom)

    def _count_levels(self, values: Floats, edges: Floats) -> _LevelCounts:
        levels = assign_levels(values, edges)
        level_count = len(edges) + 2
        weights = np.bincount(levels, self._weights, level_count).astype(float)
        residuals = np.bincount(levels, self._residuals, level_count).astype(float)
        # A bin must be large both by its rows and by its weight.
        sizes = np.minimum(np.bincount(levels, minlength=level_count), weights / self._weights.mean())
        return _LevelCounts(weights, residuals, sizes)

    def _build_splits(
        self,
        column_index: int,
        edges: Floats,
        counts: _LevelCounts,
        levels: Ints,
        directions: Ints,
        degrees_of_freedom: int,
    ) -> ColumnSplits:
        """Return a split between each pair of the ordered `levels`, whose later side gains if its direction is 1.

        Any other level, such as that of blanks, joins the one with the nearest outcome rate, and may split from it.
        """
        sizes = counts.sizes[levels]
        positions = sizes.cumsum()
        fitted_effects = (
            counts.fit_directions(levels, directions) if len(directions) else counts.effects[levels]
        )
        ranks = np.zeros(len(counts.sizes), int)
        ranks[levels] = np.arange(len(levels))
        isolating_masks = []
        strength = counts.weights[levels] @ fitted_effects**2
        for level in np.setdiff1d(np.arange(len(ranks)), levels):
            differences = counts.effects[level] - fitted_effects
            ranks[level] = np.lexsort((-sizes, np.abs(differences).round(9)))[0]
            if min(counts.sizes[level], positions[-1]) >= self._min_bin_size:
                is_level = np.arange(len(ranks)) == level
                isolating_masks += [is_level, ~is_level]  # The untilted fit selects one of the two signs.
                strength += counts.weights[level] * counts.effects[level] ** 2

        is_allowed = np.minimum(positions, positions[-1] - positions)[:-1] >= self._min_bin_size
        indices = np.flatnonzero(is_allowed & (sizes[:-1] > 0))
        if len(indices) > _MAX_CATEGORY_SPLITS:
            quantiles = (positions[indices] * _MAX_CATEGORY_SPLITS / positions[-1]).astype(int)
            indices = indices[np.unique(quantiles, return_index=True)[1]]
        ordered_masks = (ranks > indices[:, None]) == (directions[indices, None] > 0)
        return ColumnSplits(
            column_index,
            edges,
            masks=np.vstack([ordered_masks, *isolating_masks]),
            positions=np.r_[positions[indices], np.full(len(isolating_masks), np.nan)],
            strength=float(strength),
            degrees_of_freedom=degrees_of_freedom + len(isolating_masks) // 2,
        )


def _choose_directions(counts: _LevelCounts, levels: Ints) -> Ints:
    """Return 1 or -1 between each pair of `levels`: one direction, or two if `counts` clearly show a turning point."""
    edge_indices = np.arange(len(levels) - 1)
    effects = counts.effects[levels]
    rising = np.ones(len(edge_indices), int)
    peak = np.where(edge_indices < effects.argmax(), 1, -1)
    trough = np.where(edge_indices < effects.argmin(), -1, 1)
    shapes = [rising, -rising, peak, trough]
    statistics = np.array([counts.compute_statistic(levels, directions) for directions in shapes])
    statistics[2:] -= max(_MIN_TURN_STATISTIC, _MIN_TURN_FRACTION * statistics[:2].max())
    return shapes[statistics.argmax()]

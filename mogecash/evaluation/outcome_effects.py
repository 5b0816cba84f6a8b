"""Estimates each column's effect on the outcome, given the other columns, by an untilted additive logistic fit."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.special import chdtrc

from mogecash.data.schema import MISSING_CATEGORY, Feature, Schema
from mogecash.evaluation.feature_preselection import MAX_PRESELECTED_COLUMNS, preselect_features
from mogecash.learners.binned_scorecard.edges import convert_to_date
from mogecash.learners.binned_scorecard.logistic import LogisticProblem, QuadraticLoss
from mogecash.learners.cut_points import find_cut_points
from mogecash.metrics.labels import GroupedLabels
from mogecash.utils.typing import Bools, Floats, Ints

CLEAR_Z_SCORE = 3.0  # For one difference, which is chosen among the many pairs of a column's values.
_MIN_REPEATED_FRACTION = 0.8  # Of a column's Wald statistic, for another column to count as repeating it.
_MAX_P_VALUE = 0.01
_MAX_MARGINAL_P_VALUE = 0.001
_MAX_CHANCE_COLUMNS = 0.2  # How many columns without an effect may be expected to pass the test.
_MIN_LOG_ODDS_RANGE = 0.1  # In a large table, even a negligible effect is significant.
_MIN_KNOTS = 2
_MAX_KNOTS = 5
_MIN_CLASS_ROWS_PER_KNOT = 4
_MIN_LEVEL_ROWS = 20
_MAX_CATEGORIES = 40
_MAX_COMMON_CATEGORIES = 12
_MIN_COMMON_RATIO = 0.02  # Of a category's rows to those of the most frequent one.
_MAX_CLASS_ROWS = 15_000
_MAX_CLASS_CELLS = 600_000
_PENALTY = 1.0


@dataclass(frozen=True)
class ColumnLevels:
    """The `values` at which the effect of the column at `column_index` is estimated.

    They are ascending knots if `is_numeric`, and otherwise category codes, the most frequent first. If
    `has_remainder`, one more level follows them: for the blanks of a number, or for all other categories. The last
    `rare_count` categories among `values` have far fewer rows than the first.
    """

    column_index: int
    is_numeric: bool
    values: Floats
    has_remainder: bool
    rare_count: int = 0

    @property
    def count(self) -> int:
        """The number of levels."""
        return len(self.values) + self.has_remainder

    def list_common_values(self) -> Floats:
        """Return the encoded values of the first levels: all those of a number, or the most common categories."""
        if not self.is_numeric:
            return self.values[: min(len(self.values) - self.rare_count, _MAX_COMMON_CATEGORIES)]
        return np.append(self.values, np.float32("nan")) if self.has_remainder else self.values

    def build_design(self, matrix: Floats) -> Floats:
        """Return the (level, row) weights of the rows of `matrix`. A number is interpolated between two knots."""
        cells = matrix[:, self.column_index]
        design = np.zeros((self.count, len(cells)), np.float32)
        is_remainder = np.isnan(cells) if self.is_numeric else ~np.isin(cells, self.values)
        if not self.is_numeric:
            design[: len(self.values)] = cells == self.values[:, None]
        elif len(self.values) == 1:
            design[0] = ~is_remainder
        else:
            cells = np.where(is_remainder, np.median(self.values), cells)
            indices = np.searchsorted(self.values[1:-1], cells)
            # The outer segments continue for their own length, so that outliers have little leverage.
            fractions = ((cells - self.values[indices]) / np.diff(self.values)[indices]).clip(-1, 2)
            row_indices = np.arange(len(cells))
            design[indices, row_indices] = 1 - fractions
            design[indices + 1, row_indices] = fractions
        if self.has_remainder:
            design[:, is_remainder] = 0
            design[-1] = is_remainder
        return design


@dataclass(frozen=True)
class ColumnEffect:
    """The `log_odds` that each of a column's `levels` adds, and their `covariance`. Only differences matter."""

    levels: ColumnLevels
    log_odds: Floats
    covariance: Floats

    @cached_property
    def differences(self) -> Floats:
        """By (first level, second level), the second's log odds minus the first's."""
        return self.log_odds - self.log_odds[:, None]

    @cached_property
    def standard_errors(self) -> Floats:
        """The standard errors of `differences`."""
        variances = self.covariance.diagonal()
        return np.sqrt(np.maximum(variances + variances[:, None] - 2 * self.covariance, 1e-12))

    @cached_property
    def z_scores(self) -> Floats:
        """`differences`, divided by their standard errors."""
        return self.differences / self.standard_errors

    @property
    def is_clear(self) -> bool:
        """Whether the effect is significant when it is tested alone."""
        return self.compute_p_value() <= _MAX_P_VALUE

    def drop_remainder(self) -> "ColumnEffect":
        """Return the effect at only the listed values of the levels."""
        count = len(self.levels.values)
        levels = replace(self.levels, has_remainder=False)
        return ColumnEffect(levels, self.log_odds[:count], self.covariance[:count, :count])

    def compute_trend(self) -> float:
        """Return the z-score of a linear trend through the knots of a number; 0 if it has a single knot."""
        count = len(self.levels.values)
        if count < 2:
            return 0.0
        contrasts = _build_contrasts(count)
        slopes = contrasts @ np.arange(count)
        weights = np.linalg.solve(contrasts @ self.covariance[:count, :count] @ contrasts.T, slopes)
        return float(weights @ contrasts @ self.log_odds[:count] / math.sqrt(weights @ slopes))

    def compute_chi_squared(self) -> float:
        """Return the Wald statistic of the hypothesis that all levels are alike."""
        contrasts = _build_contrasts(self.levels.count)
        differences = contrasts @ self.log_odds
        return float(differences @ np.linalg.solve(contrasts @ self.covariance @ contrasts.T, differences))

    def compute_p_value(self) -> float:
        """Return the p-value of the hypothesis that all levels are alike; 1 if they differ negligibly."""
        if np.ptp(self.log_odds) < _MIN_LOG_ODDS_RANGE:
            return 1.0
        p_value = float(chdtrc(self.levels.count - 1, self.compute_chi_squared()))
        if not self.levels.is_numeric or self.levels.count == 2:
            return p_value
        # A test of the trend has more power for a monotone effect. The factor corrects for making both tests.
        return min(2 * p_value, 2 * float(chdtrc(1, self.compute_trend() ** 2)), 1.0)


@dataclass(frozen=True)
class OutcomeEffects:
    """An additive fit of a table of `column_count` columns, whose `coefficients` follow the levels of `columns`."""

    columns: Sequence[ColumnLevels]
    coefficients: Floats
    covariance: Floats
    column_count: int

    def get_effects(self) -> dict[int, ColumnEffect]:
        """Return the effect of each of `columns`, by its index in the table."""
        return {
            levels.column_index: ColumnEffect(levels, self.coefficients[block], self.covariance[block, block])
            for levels, block in self._iter_blocks()
        }

    def compute_logits(self, matrix: Floats) -> Floats:
        """Return the log odds of each row of `matrix`, apart from a constant."""
        return self.coefficients @ _build_design(self.columns, matrix)

    def find_predictive_columns(self) -> set[int]:
        """Return the indices of the columns that have a clear effect.

        The least significant column is removed in turn, so that of two redundant columns one remains.
        """
        max_p_value = min(_MAX_P_VALUE, _MAX_CHANCE_COLUMNS / self.column_count)
        fit = self
        while fit.columns:
            p_values = [effect.compute_p_value() for effect in fit.get_effects().values()]
            if max(p_values) <= max_p_value:
                break
            fit = fit._remove_column(int(np.argmax(p_values)))
        return {levels.column_index for levels in fit.columns}

    def is_redundant_column(self, column_index: int, other_indices: Collection[int]) -> bool:
        """Return whether the column `column_index` could replace one of `other_indices`, at almost no loss.

        Such a column adds nothing to the fit, though it predicts the outcome as well as the one that it repeats.
        """
        positions = {levels.column_index: position for position, levels in enumerate(self.columns)}
        effects_without_column = self._remove_column(positions[column_index]).get_effects()
        for other_index in other_indices:
            effect = self._remove_column(positions[other_index]).get_effects()[column_index]
            min_statistic = _MIN_REPEATED_FRACTION * effects_without_column[other_index].compute_chi_squared()
            if effect.compute_chi_squared() >= min_statistic and effect.is_clear:
                return True
        return False

    def _iter_blocks(self) -> Iterator[tuple[ColumnLevels, slice]]:
        start = 0
        for levels in self.columns:
            yield levels, slice(start, start + levels.count)
            start += levels.count

    def _remove_column(self, position: int) -> "OutcomeEffects":
        """Return the Gaussian approximation of the fit without the item of `columns` at `position`."""
        _, block = list(self._iter_blocks())[position]
        gains = np.linalg.solve(self.covariance[block, block], self.covariance[block]).T
        coefficients = self.coefficients - gains @ self.coefficients[block]
        covariance = self.covariance - gains @ self.covariance[block]
        return OutcomeEffects(
            [*self.columns[:position], *self.columns[position + 1 :]],
            np.delete(coefficients, block),
            np.delete(np.delete(covariance, block, axis=0), block, axis=1),
            self.column_count,
        )


def fit_outcome_effects(
    matrix: Floats, schema: Schema, labels: GroupedLabels, includes_proxies: bool = False
) -> OutcomeEffects:
    """Return the additive fit of `labels` on `matrix`, which has the columns of `schema`.

    Rows without an outcome are ignored. Of a wide table, only the columns that best predict the outcome are fitted
    and, if `includes_proxies`, those that best predict the groups. A constant column is left out.
    """
    matrix = matrix[labels.is_labeled]
    labels = labels.labeled
    is_numeric = [categories is None for categories in schema.categories]
    column_indices = list(range(len(is_numeric)))
    if len(column_indices) > MAX_PRESELECTED_COLUMNS:
        categorical_indices = [index for index in column_indices if not is_numeric[index]]
        column_indices = sorted(preselect_features(matrix, labels, categorical_indices, includes_proxies))

    row_indices = _sample_rows(labels.y, min(_MAX_CLASS_ROWS, _MAX_CLASS_CELLS // len(column_indices)))
    matrix = np.asfortranarray(matrix[row_indices])
    y = labels.y[row_indices].astype(float)
    # Unequal weights, and several rows of one subject, give less evidence than their count.
    evidence_per_row = labels.cells.compute_effective_sample_size() / len(labels)
    weights = evidence_per_row * labels.row_weights[row_indices] / labels.row_weights.mean()

    affordable_knots = min(y.sum(), (1 - y).sum()) // (_MIN_CLASS_ROWS_PER_KNOT * len(column_indices))
    knot_count = int(np.clip(affordable_knots, _MIN_KNOTS, _MAX_KNOTS))
    columns = []
    for index in column_indices:
        if is_numeric[index]:
            levels = _choose_knots(index, matrix[:, index], _MAX_KNOTS)
            # Few rows cannot fit every knot of every column, but a peak must not go unseen.
            if len(levels.values) > knot_count and not _is_associated(levels.build_design(matrix), y):
                levels = _choose_knots(index, matrix[:, index], knot_count)
        else:
            levels = _choose_categories(index, matrix[:, index])
        if len(levels.values) and levels.count > 1:
            columns.append(levels)
    if not columns:
        return OutcomeEffects([], np.empty(0), np.empty((0, 0)), len(is_numeric))
    problem = LogisticProblem(_build_design(columns, matrix), y, weights, _PENALTY)
    return OutcomeEffects(columns, *_fit_coefficients(problem), len(is_numeric))


def decode_value(feature: Feature, value: float) -> float | str | None:
    """Return the encoded `value` of `feature` as a number, as the text of a category or a date, or None if blank."""
    if np.isnan(value):
        return None
    if feature.labels is not None:
        label = feature.labels[int(value)]
        return None if label == MISSING_CATEGORY else label
    if feature.is_date:
        return str(convert_to_date(float(value)))
    return float(str(np.float32(value)))  # The shortest decimal that identifies it.


def _sample_rows(y: Bools, max_count: int) -> Ints:
    """Return the indices of at most `max_count` rows of each label of `y`. That changes only the intercept."""
    rng = np.random.default_rng(0)
    samples = [rng.permutation(np.flatnonzero(y == label))[:max_count] for label in (False, True)]
    return np.sort(np.concatenate(samples))


def _is_associated(design: Floats, y: Floats) -> bool:
    """Return whether the levels in `design` alone clearly predict `y`."""
    coefficients = linalg.lstsq(design.T, y - y.mean())[0]
    statistic = len(y) * np.var(coefficients @ design) / (np.var(y) or 1)
    return bool(chdtrc(len(design) - 1, statistic) <= _MAX_MARGINAL_P_VALUE)


def _choose_knots(column_index: int, cells: Floats, max_count: int) -> ColumnLevels:
    """Return a round number near the median of each of at most `max_count` bins of `cells`."""
    numbers = cells[~np.isnan(cells)]
    knots = []
    if len(numbers):
        bins = np.searchsorted(np.array(find_cut_points(numbers, max_count - 1), np.float32), numbers)
        for bin_index in np.unique(bins):
            bin_numbers = numbers[bins == bin_index]
            knots += find_cut_points(bin_numbers, 1) or [np.quantile(bin_numbers, 0.5, method="nearest")]
    has_blanks = len(cells) - len(numbers) >= _MIN_LEVEL_ROWS
    return ColumnLevels(column_index, True, np.unique(np.array(knots, np.float32)), has_blanks)


def _choose_categories(column_index: int, cells: Floats) -> ColumnLevels:
    """Return the most frequent category codes of `cells`."""
    counts = np.bincount(cells[~np.isnan(cells)].astype(np.intp))
    codes = np.argsort(-counts, kind="stable")[:_MAX_CATEGORIES]
    codes = codes[counts[codes] >= _MIN_LEVEL_ROWS]
    has_remainder = bool(counts[codes].sum() < len(cells))
    rare_count = np.count_nonzero(counts[codes] < _MIN_COMMON_RATIO * counts.max(initial=0))
    return ColumnLevels(column_index, False, codes.astype(np.float32), has_remainder, int(rare_count))


def _build_design(columns: Sequence[ColumnLevels], matrix: Floats) -> Floats:
    blocks = [levels.build_design(matrix) for levels in columns]
    return np.concatenate([np.empty((0, len(matrix)), np.float32), *blocks])


def _build_contrasts(level_count: int) -> Floats:
    """Return the matrix that takes the differences between consecutive ones of `level_count` levels."""
    return np.diff(np.eye(level_count), axis=0)


def _fit_coefficients(problem: LogisticProblem) -> tuple[Floats, Floats]:
    """Return the unbounded coefficients that solve `problem`, and their covariance."""

    def solve_step(loss: QuadraticLoss) -> Floats:
        return linalg.cho_solve(linalg.cho_factor(loss.hessian), loss.moments)

    fit = problem.minimize_loss(solve_step, problem.constant_logits)
    return fit.coefficients, linalg.inv(fit.loss.hessian)

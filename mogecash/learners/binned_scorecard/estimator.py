"""The estimator: chooses a card's splits for its size and tilt, and scales their coefficients to points."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import ClassVar, Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.base import BaseEstimator, RegressorMixin

from mogecash.learners.base import FitContext, ParamRange, check_param_constraints
from mogecash.learners.binned_scorecard.candidates import ColumnSplits
from mogecash.learners.binned_scorecard.effects import (
    ColumnSettings,
    Effects,
    build_design,
    get_effects,
    get_split_columns,
    select_splits,
)
from mogecash.learners.binned_scorecard.logistic import LogisticFit, LogisticProblem
from mogecash.learners.binned_scorecard.rounding import round_points, round_points_for_rate
from mogecash.learners.binned_scorecard.stepwise import StepwiseSelector
from mogecash.learners.binned_scorecard.tables import PointsTable, assign_levels
from mogecash.utils.typing import Floats, Ints

# The score is the tangent of the probability at even odds, so it is linear in the points.
LOG_ODDS_PER_SCORE = 4.0
_MIN_SPLIT_GAIN = 0.5
_SELECTION_TOLERANCE = 1.0  # In logits. A rough fit suffices to rank the splits.
_CALIBRATION_PENALTY = 1e-3
_MAX_FIT_ROWS = 100_000
_OPTIMISM_PER_SPLIT = 2.0  # The deviance that choosing and fitting a split gains on the training rows alone.


class BinnedScorecard(RegressorMixin, BaseEstimator):
    """A scorecard that gives each of a few columns a table of bins with whole-number points.

    A row's total is `base_points_` plus its points in each of `tables_`. Its score is `intercept + unit * total`.

    Parameters
    ----------
    max_bins : int
        The most bins in all tables together.
    min_bin_fraction : float
        The smallest fraction of the rows in a bin. A bin also holds at least the square root of the row count.
    alpha : float
        The ridge penalty on the differences in log odds between neighbouring bins.
    evidence : {"weak", "clear"}
        What a column needs to be on the card. Columns with weak evidence improve the cards of small tables.
    base_score, base_odds : float
        A total of `base_score` means odds of `base_odds` to 1 for the positive label.
    points_to_double : float
        The points that double those odds.
    """

    param_constraints: ClassVar = {
        "max_bins": ParamRange(Integral, 2),
        "min_bin_fraction": ParamRange(Real, 0, 0.5),
        "alpha": ParamRange(Real, 0.1, 1e6),
        "evidence": ("weak", "clear"),
        "base_score": ParamRange(Real, -1e6, 1e6),
        "base_odds": ParamRange(Real, 1e-6, 1e6),
        "points_to_double": ParamRange(Real, 1, 1000),
    }

    def __init__(
        self,
        max_bins: int = 40,
        min_bin_fraction: float = 0.01,
        alpha: float = 6.0,
        evidence: str = "weak",
        base_score: float = 500,
        base_odds: float = 1,
        points_to_double: float = 40,
    ) -> None:
        self.max_bins = max_bins
        self.min_bin_fraction = min_bin_fraction
        self.alpha = alpha
        self.evidence = evidence
        self.base_score = base_score
        self.base_odds = base_odds
        self.points_to_double = points_to_double

    @property
    def unit(self) -> float:
        """The score that one point adds."""
        return 1 / (LOG_ODDS_PER_SCORE * self._points_per_log_odds)

    @property
    def intercept(self) -> float:
        """The score of a total of zero. The score of even odds is 0.5."""
        return 0.5 - self.unit * self._even_odds_total

    @property
    def complexity_(self) -> int:
        """The number of bins."""
        return sum(len(table.points) for table in self.tables_)

    def fit(
        self,
        X: Floats,
        y: Floats,
        sample_weight: Floats | None = None,
        categorical_feature: Collection[int] = (),
        context: FitContext | None = None,
    ) -> Self:
        """Fit bins and points for `X` to the targets `y`, which may be tilted, under `sample_weight`.

        `categorical_feature` holds the indices of the columns of category codes. The labels of `context` decide which
        effects a card may have and what its totals mean. Without `context`, `y` must hold labels of 0 and 1.
        """
        check_param_constraints(self, self.param_constraints)
        features = np.asarray(X, np.float32)
        y = np.asarray(y, float)
        context = context or FitContext(y, sample_weight)
        rows = slice(None, None, math.ceil(len(y) / _MAX_FIT_ROWS))
        labels = context.labels[rows]
        label_weights = _normalize_weights(context.weights, rows, len(labels))
        min_bin_size = max(self.min_bin_fraction * len(labels), math.sqrt(len(labels)))
        settings = _list_column_settings(features.shape[1], categorical_feature, context)
        effects = get_effects(
            features[rows],
            labels,
            label_weights,
            settings,
            min_bin_size,
            self.alpha,
            self.evidence == "clear",
        )
        untilted = LogisticProblem(
            build_design(features[rows], effects.columns), labels, label_weights, self.alpha
        )

        weights = _normalize_weights(sample_weight, rows, len(labels))
        tilted = replace(untilted, labels=y[rows], weights=weights)
        indices, fit = self._select_splits(tilted, effects)
        untilted = untilted.select_features(indices)
        split_points = self._compute_points(fit, untilted, context.selection_rate)

        columns = select_splits(effects.columns, indices[split_points > 0])
        self.tables_ = list(_iter_tables(columns, split_points[split_points > 0], features, context))
        self.base_points_ = self._compute_base_points(self._sum_tables(features[rows]), untilted)
        return self

    def predict(self, X: Floats) -> Floats:
        """Return the score of each row of `X`."""
        return self._convert_to_scores(self.compute_totals(X))

    def compute_totals(self, X: Floats) -> Ints:
        """Return the total points of each row of `X`."""
        return self.base_points_ + self._sum_tables(np.asarray(X))

    def find_min_points(self, threshold: float) -> int:
        """Return the lowest total of points whose score exceeds `threshold`."""
        totals = math.floor((threshold - self.intercept) / self.unit) + np.arange(-1, 3)
        return int(totals[self._convert_to_scores(totals) > threshold][0])

    @property
    def _points_per_log_odds(self) -> float:
        return self.points_to_double / math.log(2)

    @property
    def _even_odds_total(self) -> float:
        return self.base_score - self._points_per_log_odds * math.log(self.base_odds)

    def _sum_tables(self, features: Floats) -> Ints:
        totals = np.zeros(len(features), int)
        for table in self.tables_:
            totals += table.get_row_points(features)
        return totals

    def _convert_to_scores(self, totals: Ints) -> Floats:
        return self.intercept + self.unit * totals.astype(float)

    def _select_splits(self, problem: LogisticProblem, effects: Effects) -> tuple[Ints, LogisticFit]:
        """Return the indices of the splits of `effects` that solve `problem` best in `max_bins`, and their fit."""
        logits = effects.coefficients.astype(np.float32) @ problem.design
        logits = logits - logits.mean() + problem.constant_logits
        fit = problem.fit_coefficients(logits, effects.upper_bounds, _SELECTION_TOLERANCE)
        selector = StepwiseSelector(fit.loss, get_split_columns(effects.columns))
        selector.select_backward(np.flatnonzero(fit.coefficients), _MIN_SPLIT_GAIN, self.max_bins)
        indices = selector.selected_indices
        reduced_problem = problem.select_features(indices)
        return indices, reduced_problem.fit_coefficients(fit.logits, effects.upper_bounds[indices])

    def _compute_points(self, fit: LogisticFit, untilted: LogisticProblem, rate: float | None) -> Ints:
        """Return the coefficients of `fit` as whole points, on the scale of the odds of the `untilted` labels."""
        design = fit.logits[None].astype(np.float32)
        calibration = replace(untilted, design=design, penalty=_CALIBRATION_PENALTY)
        [slope], logits, _ = calibration.fit_coefficients(fit.logits)
        null_deviance = calibration.compute_deviance(calibration.constant_logits)
        gain = null_deviance - calibration.compute_deviance(logits)
        # Without this, a small table's card is overconfident on new rows.
        shrinkage = gain / (gain + _OPTIMISM_PER_SPLIT * len(fit.coefficients)) if gain > 0 else 0
        scale = shrinkage * slope * self._points_per_log_odds
        if not (scale and len(fit.coefficients)):
            return np.zeros(len(fit.coefficients), int)
        points = scale * fit.coefficients
        covariance = scale**2 * np.linalg.inv(fit.loss.hessian)
        if rate is None:
            return round_points(points, covariance)
        return round_points_for_rate(points, covariance, untilted.design, untilted.weights, rate)

    def _compute_base_points(self, totals: Ints, untilted: LogisticProblem) -> int:
        """Return the points to add to `totals` so that their mean probability is the rate of the `untilted` labels."""
        fractions = np.bincount(totals, untilted.weights) / untilted.weights.sum()
        log_odds = np.arange(len(fractions)) / self._points_per_log_odds
        base_log_odds = untilted.constant_logits[0]

        def compute_excess(offset: float) -> float:
            return fractions @ expit(log_odds + offset) - expit(base_log_odds)

        offset = brentq(compute_excess, base_log_odds - log_odds[-1] - 1, base_log_odds + 1)
        return round(self._even_odds_total + self._points_per_log_odds * offset)


def _normalize_weights(weights: Floats | None, rows: slice, row_count: int) -> Floats:
    """Return the `row_count` `weights` at `rows`, scaled to add up to the effective number of rows."""
    if weights is None:
        return np.ones(row_count)
    weights = np.asarray(weights, float)[rows]
    return weights * weights.sum() / (weights @ weights)


def _list_column_settings(
    column_count: int, categorical_indices: Collection[int], context: FitContext
) -> list[ColumnSettings]:
    return [
        ColumnSettings(
            is_categorical=index in categorical_indices,
            is_date=index in context.date_indices,
            direction=0 if context.directions is None else int(context.directions[index]),
            category_order=tuple(context.category_orders.get(index, ())),
        )
        for index in range(column_count)
    ]


def _iter_tables(
    columns: Sequence[ColumnSplits], split_points: Ints, features: Floats, context: FitContext
) -> Iterator[PointsTable]:
    """Yield the table of each of `columns`, whose splits have `split_points`, with statistics of `features`."""
    split_columns = get_split_columns(columns)
    weights = np.ones(len(features)) if context.weights is None else context.weights
    for index, column in enumerate(columns):
        # Levels that no split separates share a bin.
        bin_masks, level_bins = np.unique(column.masks.T, axis=0, return_inverse=True)
        level_bins = level_bins.ravel()
        points = bin_masks @ split_points[split_columns == index]
        values = features[:, column.column_index]
        levels = assign_levels(values, column.edges)
        bins = level_bins[levels]
        bin_weights = np.bincount(bins, weights, len(points))
        # Nothing is known of a level without rows, so it joins the bin that is nearest to the average.
        is_unknown = np.bincount(levels, minlength=len(level_bins)) == 0
        is_unknown[list(context.category_orders.get(column.column_index, ()))] = False
        level_bins[is_unknown] = np.abs(points - np.average(points, weights=bin_weights)).argmin()
        yield PointsTable(
            column.column_index,
            column.edges,
            level_bins,
            points - points.min(),
            row_fractions=bin_weights / weights.sum(),
            positive_rates=np.bincount(bins, weights * context.labels, len(points)) / bin_weights,
            is_integer=not (values > np.floor(values)).any(),
        )

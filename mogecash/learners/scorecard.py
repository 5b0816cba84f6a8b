"""A scorecard: integer points for each of a few binary rules, which a grammar calls its `lines`."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

from mogecash.utils.errors import InputError
from mogecash.utils.typing import Floats, Ints

RIDGE_PENALTY = 5.0
_MAX_POINTS_LIMIT = 10_000


class Scorecard(RegressorMixin, BaseEstimator):
    """Ridge regression on binary rules, scaled so that the largest coefficient is `max_points`, and rounded.

    A row's score is `intercept_ + unit_ * total`, on the scale of the targets, where `total` is the sum of
    `points_` over the rules that the row meets.
    """

    def __init__(self, max_points: int = 20) -> None:
        self.max_points = max_points

    def fit(self, X: Floats, y: Floats, sample_weight: Floats | None = None) -> Self:
        """Fit points for the columns of `X`, which are 0 or 1, to the targets `y` under `sample_weight`."""
        if type(self.max_points) is not int or not 1 <= self.max_points <= _MAX_POINTS_LIMIT:
            raise InputError(
                f"Scorecard's max_points is a whole number from 1 to {_MAX_POINTS_LIMIT:,}, "
                f"not {self.max_points}."
            )
        if not ((X == 0) | (X == 1)).all():
            raise InputError("Each of a Scorecard's lines must be a test, such as age > 30.")
        if sample_weight is None:
            weights = np.ones(len(X), np.float32)
            weighted_columns = X.T
        else:
            weights = sample_weight.astype(np.float32)
            weighted_columns = X.T * weights
        total_weight = float(weights.sum())
        products = (weighted_columns @ X).astype(float)
        column_means = products.diagonal() / total_weight
        target_mean = float(weights @ y) / total_weight
        centered_gram = products - total_weight * np.outer(column_means, column_means)
        moments = weighted_columns @ (y - target_mean).astype(np.float32)
        self.coef_ = np.linalg.solve(centered_gram + RIDGE_PENALTY * np.eye(X.shape[1]), moments)
        self.unit_ = float(np.abs(self.coef_).max() / self.max_points) or 1.0
        self.points_ = np.rint(self.coef_ / self.unit_).astype(int)
        self.intercept_ = target_mean - self.unit_ * float(column_means @ self.points_)
        self.complexity_ = int(np.count_nonzero(self.points_))
        return self

    def predict(self, X: Floats) -> Floats:
        """Return the score of each row of `X`."""
        return self._convert_to_scores(X @ self.points_.astype(np.float32))

    def find_min_points(self, threshold: float) -> int:
        """Return the lowest total of points whose score exceeds `threshold`."""
        min_total = self.points_.clip(max=0).sum()
        max_total = self.points_.clip(min=0).sum()
        scores = self._convert_to_scores(np.arange(min_total, max_total + 1))
        return int(min_total + np.count_nonzero(scores <= threshold))

    def _convert_to_scores(self, totals: Floats | Ints) -> Floats:
        return self.intercept_ + self.unit_ * totals.astype(float)

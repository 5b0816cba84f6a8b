"""Rounds coefficients to whole points, sequentially and at several scales, as FasterRisk does (Liu et al., 2022)."""

import numpy as np

from mogecash.utils.typing import Floats, Ints

_SCALES = np.linspace(0.95, 1.05, 21)
_PERTURBATION_COUNT = 100
_MAX_PERTURBATION = 1.0  # In standard errors of the points.
_RATE_TOLERANCE = 0.25  # In standard errors of the selection rate.


def round_points(points: Floats, covariance: Floats) -> Ints:
    """Return whole numbers from 0 up that are near `points`, whose estimates have `covariance`."""
    return _round_sequentially(np.outer(_SCALES, points), points, covariance)[0]


def round_points_for_rate(
    points: Floats, covariance: Floats, design: Floats, weights: Floats, rate: float
) -> Ints:
    """Return whole numbers near `points` whose totals allow a cutoff at `rate`, or else come nearest to that.

    Rows that share all their bins always tie. So the points move, within the errors that `covariance` gives them,
    until the rows above some cutoff add up to `rate`. `design` is the (split, row) matrix of rows with `weights`,
    which add up to their effective number.
    """
    noise = np.random.default_rng(0).standard_normal((_PERTURBATION_COUNT, len(points)))
    sizes = np.linspace(0, _MAX_PERTURBATION, _PERTURBATION_COUNT)[:, None]
    starts = np.vstack([np.outer(_SCALES, points), points + sizes * noise @ np.linalg.cholesky(covariance).T])
    roundings = _round_sequentially(starts, points, covariance)
    tolerance = _RATE_TOLERANCE * np.sqrt(rate * (1 - rate) / weights.sum())
    errors = []
    for rounding in roundings:
        totals = (rounding.astype(np.float32) @ design).astype(int)
        selection_rates = 1 - np.bincount(totals, weights).cumsum() / weights.sum()
        errors.append(np.abs(selection_rates - rate).min())
        if errors[-1] <= tolerance:
            break
    return roundings[np.argmin(errors)]


def _round_sequentially(starts: Floats, points: Floats, covariance: Floats) -> Ints:
    """Return each row of `starts` as whole numbers from 0 up, in order of the loss that it adds to that of `points`.

    After each split is rounded, the later ones move to make up for its error, as `covariance` says they can.
    """
    factor = np.linalg.cholesky(covariance)
    roundings = starts.copy()
    for index in range(len(points)):
        errors = np.rint(roundings[:, index]).clip(min=0) - roundings[:, index]
        roundings += np.outer(errors, factor[:, index] / factor[index, index])
    losses = (np.linalg.solve(factor, (roundings - points).T) ** 2).sum(axis=0)
    return np.rint(roundings[np.argsort(losses, kind="stable")]).astype(int)

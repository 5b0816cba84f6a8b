"""Maps scores to probabilities of the favorable label, by a curve that always rises."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy  # It loads `special` and `optimize`, which are slow to import, on first use.

from mogecash.utils.typing import Bools, Floats, Ints

_CURVE_BIN_COUNT = 100
_ERROR_BIN_COUNT = 10
_GROUP_ROUNDS = 4
_BISECTION_STEPS = 12
_SIGMOID_SHARE = 0.001  # Enough to keep rows in order where the fitted curve is flat.
_CURVATURE_PENALTIES = (30.0, 3.0, 0.3, 0.03)  # For changes in the slope of log odds against normal scores.
_PARAMETER_COST = 1.5  # The log likelihood that each effective parameter must gain.
_MAX_NEWTON_STEPS = 50


@dataclass(frozen=True)
class Calibration:
    """A weighted mean of a sigmoid and of a rising curve through the points (`scores`, `levels`).

    The curve has the weight `isotonic_share`. That is nearly 1, except in models that release 0.3.0 stored.
    """

    slope: float
    intercept: float
    isotonic_share: float
    scores: tuple[float, ...]
    levels: tuple[float, ...]
    # In aware mode, by protected column and then by group: the shift added to a score before the curve.
    group_shifts: tuple[tuple[float, ...], ...] = ()

    @classmethod
    def fit(cls, scores: Floats, y: Bools, weights: Floats) -> "Calibration":
        """Return the curve for the out-of-fold `scores`, whose rows have the labels `y` and these `weights`."""
        weights = weights / weights.mean()
        bins = _assign_quantile_bins(scores, _CURVE_BIN_COUNT)
        sums = np.array([np.bincount(bins, values) for values in (weights, weights * scores, weights * y)])
        sizes, score_totals, favorable_sizes = sums[:, sums[0] > 0]
        means = score_totals / sizes
        log_odds = _fit_smooth_log_odds(sizes, favorable_sizes)
        levels = scipy.optimize.isotonic_regression(scipy.special.expit(log_odds), weights=sizes).x
        center = float(np.average(means, weights=sizes))
        spread = float(scores.std()) or 1.0
        mean_log_odds = float(np.average(log_odds, weights=sizes))
        log_odds_spread = float(np.sqrt(np.average((log_odds - mean_log_odds) ** 2, weights=sizes)))
        slope = max(log_odds_spread, 0.1) / spread
        # Rounding must not merge two knots, since scores may differ only far below 1e-7.
        knots = [float(f"{mean:.12g}") for mean in means]
        return cls(
            slope,
            mean_log_odds - slope * center,
            1 - _SIGMOID_SHARE,
            tuple(knots),
            tuple(levels.round(7).tolist()),
        )

    @classmethod
    def fit_by_group(
        cls,
        scores: Floats,
        y: Bools,
        weights: Floats,
        group_codes: Sequence[Ints],
        level_counts: Sequence[int],
    ) -> "Calibration":
        """Return one curve, and shifts that make each group's mean probability its share of favourable labels.

        `group_codes` holds each protected column's codes, which are below its item of `level_counts`, or -1.
        """
        if not group_codes:
            return cls.fit(scores, y, weights)
        weights = weights / weights.mean()
        shifted_scores = scores.astype(float)
        shifts = []
        for codes, level_count in zip(group_codes, level_counts, strict=True):
            # Thresholds by group can pull the groups' scores far apart, so each group starts centered.
            deviations = weights * (shifted_scores - np.average(shifted_scores, weights=weights))
            totals, sizes = (
                np.bincount(codes + 1, values, level_count + 1)[1:] for values in (deviations, weights)
            )
            shifts.append(np.append(-totals / np.maximum(sizes, 1e-300), 0.0))  # The last is for the code -1.
            shifted_scores = shifted_scores + shifts[-1][codes]
        for _ in range(_GROUP_ROUNDS):
            calibration = cls.fit(shifted_scores, y, weights)
            for column_shifts, codes in zip(shifts, group_codes, strict=True):
                steps = calibration._solve_shifts(shifted_scores, y, weights, codes, len(column_shifts))
                column_shifts += steps
                shifted_scores = shifted_scores + steps[codes]
        return replace(calibration, group_shifts=tuple(tuple(column[:-1].tolist()) for column in shifts))

    def _solve_shifts(
        self, scores: Floats, y: Bools, weights: Floats, codes: Ints, group_count: int
    ) -> Floats:
        """Return what to add to each group's `scores` so that its probabilities add up to its favourable labels."""
        indices = codes % group_count
        high = np.full(group_count, np.ptp(scores) or 1.0)
        low = -high
        for _ in range(_BISECTION_STEPS):
            middle = (low + high) / 2
            excess = np.bincount(
                indices, weights * (self.predict_probabilities(scores + middle[indices]) - y), group_count
            )
            # A prior worth one row keeps the shift of a group with one label finite.
            excess += scipy.special.expit(self.slope * middle) - 0.5
            high = np.where(excess > 0, middle, high)
            low = np.where(excess > 0, low, middle)
        return np.append((low + high)[:-1] / 2, 0.0)

    def predict_probabilities(self, scores: Floats, group_codes: Sequence[Ints] = ()) -> Floats:
        """Return the probability for each of `scores`. A group code of -1 is an unknown group, with no shift."""
        for shifts, codes in zip(self.group_shifts, group_codes, strict=False):
            scores = scores + np.array([*shifts, 0.0])[codes]
        sigmoid = scipy.special.expit(self.slope * scores + self.intercept)
        return sigmoid + self.isotonic_share * (np.interp(scores, self.scores, self.levels) - sigmoid)


def _fit_smooth_log_odds(sizes: Floats, favorable_sizes: Floats) -> Floats:
    """Return the log odds of each bin of ascending scores, by logistic regression with a penalty on curvature.

    Bins are placed at their normal scores, so the scale of the scores plays no part. With few rows the fit is a
    straight line, and with many it follows each bin.
    """
    positions = scipy.special.ndtri((np.cumsum(sizes) - sizes / 2) / sizes.sum())
    # One more row, half of it favourable, keeps the log odds finite when the scores separate the labels.
    prior_sizes = np.full(len(sizes), 1 / len(sizes))
    sizes = sizes + prior_sizes
    favorable_sizes = favorable_sizes + prior_sizes / 2
    gaps = np.maximum(np.diff(positions), 1e-4)
    slopes = np.diff(np.eye(len(sizes)), axis=0) / gaps[:, None]
    curvatures = np.diff(slopes, axis=0) / np.sqrt((gaps[1:] + gaps[:-1]) / 2)[:, None]
    roughness = curvatures.T @ curvatures
    best_log_odds = np.full(len(sizes), scipy.special.logit(favorable_sizes.sum() / sizes.sum()))
    best_loss = np.inf
    for penalty in _CURVATURE_PENALTIES:
        log_odds, parameter_count = _solve_penalized_logistic(
            sizes, favorable_sizes, penalty * roughness, best_log_odds
        )
        loss = (
            sizes @ np.logaddexp(0, log_odds) - favorable_sizes @ log_odds + _PARAMETER_COST * parameter_count
        )
        if loss >= best_loss:
            break
        best_log_odds, best_loss = log_odds, loss
    return best_log_odds


def _solve_penalized_logistic(
    sizes: Floats, favorable_sizes: Floats, penalty: Floats, log_odds: Floats
) -> tuple[Floats, float]:
    """Return each bin's log odds under the quadratic `penalty`, and the effective number of parameters."""
    for _ in range(_MAX_NEWTON_STEPS):
        probabilities = scipy.special.expit(log_odds)
        information = sizes * probabilities * (1 - probabilities) + 1e-9
        hessian = penalty + np.diag(information)
        step = np.linalg.solve(hessian, favorable_sizes - sizes * probabilities - penalty @ log_odds)
        step_size = np.abs(step).max()
        log_odds = log_odds + step / max(step_size / 2, 1)  # A full step can overshoot where labels are rare.
        if step_size < 1e-4:
            break
    return log_odds, float(np.linalg.inv(hessian).diagonal() @ information)


def compute_calibration_error(probabilities: Floats, y: Bools, weights: Floats) -> float:
    """Return the expected calibration error of `probabilities` against `y`, over deciles, with `weights`."""
    residual_totals = np.bincount(
        _assign_quantile_bins(probabilities, _ERROR_BIN_COUNT), weights * (probabilities - y)
    )
    return float(np.abs(residual_totals).sum() / weights.sum())


def compute_chance_calibration_error(probabilities: Floats, weights: Floats) -> float:
    """Return the mean calibration error that these `probabilities` would show if they were true, with `weights`."""
    variances = weights**2 * probabilities * (1 - probabilities)
    standard_errors = np.sqrt(np.bincount(_assign_quantile_bins(probabilities, _ERROR_BIN_COUNT), variances))
    return float(np.sqrt(2 / np.pi) * standard_errors.sum() / weights.sum())


def _assign_quantile_bins(values: Floats, count: int) -> Ints:
    return np.searchsorted(np.sort(values)[(np.arange(1, count) * len(values) - 1) // count], values)

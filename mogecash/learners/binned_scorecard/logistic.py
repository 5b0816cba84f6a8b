"""Logistic regression with bounded coefficients, by Newton's method."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.optimize import nnls
from scipy.special import expit, logit

from mogecash.utils.typing import Floats, Ints

_MAX_NEWTON_STEPS = 30
_MAX_LOGIT_STEP = 5.0  # A full step overshoots where one label is rare.
_LOGIT_TOLERANCE = 0.25  # Convergence is quadratic, so the error that remains is far smaller.
_MIN_VARIANCE = 1e-5
_MIN_RATE = 1e-6


class QuadraticLoss(NamedTuple):
    """The loss `b @ hessian @ b / 2 - moments @ b`, at its best intercept, which is `offset - means @ b`."""

    hessian: Floats
    moments: Floats
    means: Floats
    offset: float

    def find_coefficients(self, upper_bounds: Floats) -> Floats:
        """Return coefficients from 0 to `upper_bounds`. One that exceeds its bound is fixed there."""
        coefficients = np.zeros(len(self.moments))
        is_free = np.ones(len(self.moments), bool)
        while is_free.any():
            rows = self.hessian[is_free]
            moments = self.moments[is_free] - rows[:, ~is_free] @ coefficients[~is_free]
            factor = np.linalg.cholesky(rows[:, is_free])
            targets = linalg.solve_triangular(factor, moments, lower=True, check_finite=False)
            coefficients[is_free] = nnls(factor.T, targets, maxiter=30 * len(moments))[0]
            is_excessive = coefficients > upper_bounds
            if not is_excessive.any():
                break
            coefficients[is_excessive] = upper_bounds[is_excessive]
            is_free &= ~is_excessive
        return coefficients


class LogisticFit(NamedTuple):
    """The `coefficients`, each row's `logits`, and the quadratic approximation of the `loss` near them."""

    coefficients: Floats
    logits: Floats
    loss: QuadraticLoss


@dataclass(frozen=True)
class LogisticProblem:
    """The log loss of `labels` under `weights`, with a ridge `penalty`. `design` has the shape (feature, row).

    Tilted `labels` lie outside 0 to 1. That adds a linear term to the loss, which the penalty keeps bounded.
    """

    design: Floats
    labels: Floats
    weights: Floats
    penalty: float

    @property
    def constant_logits(self) -> Floats:
        """The logits of the best model without features."""
        base_rate = np.clip(np.average(self.labels, weights=self.weights), _MIN_RATE, 1 - _MIN_RATE)
        return np.full(len(self.labels), logit(base_rate))

    def select_features(self, indices: Ints) -> "LogisticProblem":
        """Return this problem with only the features at `indices`."""
        return replace(self, design=self.design[indices])

    def compute_deviance(self, logits: Floats) -> float:
        """Return twice the total log loss of `logits`."""
        return 2 * float(self.weights @ (np.logaddexp(0, logits) - self.labels * logits))

    def approximate_loss(self, logits: Floats) -> QuadraticLoss:
        """Return the second-order approximation of the loss around `logits`."""
        probabilities = expit(logits)
        curvatures = self.weights * np.maximum(probabilities * (1 - probabilities), _MIN_VARIANCE)
        responses = curvatures * logits + self.weights * (self.labels - probabilities)
        total_curvature = curvatures.sum()
        offset = responses.sum() / total_curvature
        means = self.design @ (curvatures / total_curvature).astype(np.float32)
        # Centering first keeps the product positive definite in single precision.
        scaled_design = self.design - means[:, None]
        scaled_design *= np.sqrt(curvatures, dtype=np.float32)
        hessian = (scaled_design @ scaled_design.T).astype(float) + self.penalty * np.eye(len(means))
        moments = self.design @ (responses - offset * curvatures).astype(np.float32)
        return QuadraticLoss(hessian, moments.astype(float), means.astype(float), float(offset))

    def fit_coefficients(
        self, initial_logits: Floats, upper_bounds: Floats | None = None, tolerance: float = _LOGIT_TOLERANCE
    ) -> LogisticFit:
        """Return the fit with coefficients from 0 to `upper_bounds`, starting from `initial_logits`.

        It ends with the first step that moves no logit by `tolerance`.
        """
        if upper_bounds is None:
            upper_bounds = np.full(len(self.design), np.inf)
        return self.minimize_loss(
            lambda loss: loss.find_coefficients(upper_bounds), initial_logits, tolerance
        )

    def minimize_loss(
        self,
        solve_step: Callable[[QuadraticLoss], Floats],
        initial_logits: Floats,
        tolerance: float = _LOGIT_TOLERANCE,
    ) -> LogisticFit:
        """Take Newton steps from `initial_logits`, with coefficients from `solve_step`, to within `tolerance`."""
        logits = initial_logits
        for _ in range(_MAX_NEWTON_STEPS):
            loss = self.approximate_loss(logits)
            coefficients = solve_step(loss)
            intercept = loss.offset - loss.means @ coefficients
            step = coefficients.astype(np.float32) @ self.design + intercept - logits
            step_size = np.abs(step).max()
            logits = logits + step / max(step_size / _MAX_LOGIT_STEP, 1)
            if step_size < tolerance:
                break
        return LogisticFit(coefficients, logits, loss)

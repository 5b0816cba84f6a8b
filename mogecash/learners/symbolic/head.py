"""The logistic regression on the outputs of an individual's trees."""

import numpy as np
from numpy import float32 as f32

from mogecash.learners.symbolic.vector_math import (
    ONE,
    ZERO,
    compile_kernel,
    compile_subroutine,
    compute_dot,
    compute_exp,
    compute_log,
)
from mogecash.utils.typing import Floats

# The kernel takes its vectors packed into two matrices, because numba's call overhead grows with each array.
# These index the vectors with one element for each tree and a last one for the intercept,
_COEFFICIENTS, _SCALES, _STEP = range(3)
# and these the vectors with one element for each row.
LOGITS, LOSSES, GRADIENTS, _CURVATURES, _SCRATCH = range(5)

_MAX_ITERATIONS = 30
_RELATIVE_TOLERANCE = 1e-3
_HESSIAN_DAMPING = 1.0001
_INTERCEPT_DAMPING = 1e-3  # The intercept has no L2 penalty to keep the Hessian invertible.


class LogisticHead:
    """An L2 logistic regression (C = 1) on standardised tree outputs.

    The first fit starts from `coefficients`, and each later one from the previous solution.
    `scales` holds the factor that standardised each output in the last fit, or 0 for a constant output.
    """

    def __init__(self, coefficients: list[float]) -> None:
        size = len(coefficients) + 1
        self._state = np.zeros((_STEP + 1, size))
        self._state[_COEFFICIENTS, :-1] = coefficients
        self._hessian = np.empty((size, size))
        # These are views, which the kernel updates.
        self.coefficients = self._state[_COEFFICIENTS, :-1]
        self.scales = self._state[_SCALES, :-1]

    @property
    def intercept(self) -> float:
        """The intercept of the last fit."""
        return float(self._state[_COEFFICIENTS, -1])

    def fit(self, outputs: Floats, labels: Floats, weights: Floats, train_count: int) -> Floats:
        """Fit the first `train_count` rows, and return the LOGITS, LOSSES and weighted GRADIENTS of all rows.

        `outputs` has the shape (trees + 1, rows) and is standardised in place; its last vector is overwritten
        with ones, for the intercept. It, `labels` and `weights` are float32.
        """
        row_values = np.empty((_SCRATCH + 1, len(labels)), dtype=np.float32)
        _fit_logistic_regression(
            outputs, labels, weights, train_count, self._state, row_values, self._hessian
        )
        return row_values[: GRADIENTS + 1]


@compile_kernel
def _fit_logistic_regression(
    outputs: Floats,
    labels: Floats,
    weights: Floats,
    train_count: int,
    state: Floats,
    row_values: Floats,
    hessian: Floats,
) -> None:
    """Standardise `outputs`, and update the coefficients in `state` by Newton's method."""
    coefficients = state[_COEFFICIENTS]
    step = state[_STEP]

    # As a subroutine, this standardisation is rounded differently under fastmath, which changes seeded results.
    size, row_count = outputs.shape
    for row in range(row_count):
        outputs[size - 1, row] = ONE
    total_weight = compute_dot(weights, outputs[size - 1], row_count)
    for j in range(size - 1):
        x = outputs[j]
        mean = compute_dot(x, weights, row_count) / total_weight
        squared_error = ZERO
        for row in range(row_count):
            squared_error += weights[row] * (x[row] - mean) * (x[row] - mean)
        std = np.sqrt(squared_error / total_weight)
        rounding_error = f32(1e-4) * abs(mean) + f32(1e-9)
        scale = ONE / std if std > rounding_error else ZERO
        state[_SCALES, j] = scale
        for row in range(row_count):
            x[row] = (x[row] - mean) * scale

    best_objective = 1e30  # fastmath assumes that no value is infinite.
    for iteration in range(_MAX_ITERATIONS):
        objective = _evaluate_objective(outputs, labels, weights, train_count, coefficients, row_values)
        has_converged = abs(best_objective - objective) < _RELATIVE_TOLERANCE * objective
        if has_converged or iteration == _MAX_ITERATIONS - 1:
            return
        if objective > best_objective:
            # The step overshot, so undo three quarters of it.
            for j in range(size):
                step[j] *= 0.25
                coefficients[j] += 3 * step[j]
        else:
            best_objective = objective
            _build_newton_system(outputs, train_count, coefficients, row_values, hessian, step)
            _take_newton_step(hessian, step, coefficients)


@compile_subroutine
def _evaluate_objective(
    outputs: Floats,
    labels: Floats,
    weights: Floats,
    train_count: int,
    coefficients: Floats,
    row_values: Floats,
) -> float:
    """Fill `row_values` for `coefficients`, and return the penalised loss of the first `train_count` rows."""
    size, row_count = outputs.shape
    logits = row_values[LOGITS]
    losses = row_values[LOSSES]
    gradients = row_values[GRADIENTS]
    curvatures = row_values[_CURVATURES]
    penalty = 0.0
    for row in range(row_count):
        logits[row] = ZERO
    for j in range(size):
        x = outputs[j]
        coefficient = f32(coefficients[j])
        if j < size - 1:
            penalty += 0.5 * coefficients[j] * coefficients[j]
        for row in range(row_count):
            logits[row] += coefficient * x[row]
    for row in range(row_count):
        logit = logits[row]
        odds = compute_exp(-abs(logit))
        probability = (ONE if logit > ZERO else odds) / (ONE + odds)
        losses[row] = compute_log(ONE + odds) + logit * (f32(logit > ZERO) - labels[row])
        gradient = weights[row] * (probability - labels[row])
        curvature = weights[row] * probability * (ONE - probability)
        gradients[row] = gradient
        curvatures[row] = curvature
    return penalty + float(compute_dot(losses, weights, train_count))


@compile_subroutine
def _build_newton_system(
    outputs: Floats, train_count: int, coefficients: Floats, row_values: Floats, hessian: Floats, step: Floats
) -> None:
    """Fill the upper triangle of `hessian`, and fill `step` with the gradient of the objective."""
    size = len(outputs)
    gradients = row_values[GRADIENTS]
    curvatures = row_values[_CURVATURES]
    weighted_output = row_values[_SCRATCH]
    for j in range(size):
        x = outputs[j]
        for row in range(train_count):
            weighted_output[row] = curvatures[row] * x[row]
        for k in range(j + 1):
            hessian[k, j] = compute_dot(weighted_output, outputs[k], train_count)
        is_penalized = j < size - 1
        hessian[j, j] = hessian[j, j] * _HESSIAN_DAMPING + (1.0 if is_penalized else _INTERCEPT_DAMPING)
        step[j] = compute_dot(gradients, x, train_count) + (coefficients[j] if is_penalized else 0.0)


@compile_subroutine
def _take_newton_step(hessian: Floats, step: Floats, coefficients: Floats) -> None:
    """Solve for `step` in place by Gaussian elimination on `hessian`, and subtract it from `coefficients`."""
    size = len(step)
    for j in range(size):
        for k in range(j + 1, size):
            ratio = hessian[j, k] / hessian[j, j]
            step[k] -= ratio * step[j]
            for column in range(k, size):
                hessian[k, column] -= ratio * hessian[j, column]
    for j in range(size - 1, -1, -1):
        for k in range(j + 1, size):
            step[j] -= hessian[j, k] * step[k]
        step[j] /= hessian[j, j]
        coefficients[j] -= step[j]

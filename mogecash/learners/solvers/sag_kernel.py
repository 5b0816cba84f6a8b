"""The compiled loop of SAG (Schmidt et al., 2017) and SAGA (Defazio et al., 2014) for the logistic loss."""

from functools import partial
from typing import Any

import numpy as np

from mogecash.learners.jit import compile_cached
from mogecash.utils.typing import Floats

_UINT32_MASK = 2**32 - 1
_INT31_MASK = 2**31 - 1

_compile_kernel: Any = partial(
    compile_cached, fastmath={"reassoc", "contract", "nnan", "nsz"}, error_model="numpy"
)


@_compile_kernel
def run_epochs(
    features: Floats,
    labels: Floats,
    weights: Floats,
    settings: tuple[float, float, float, float],
    is_saga: bool,
    fits_intercept: bool,
    max_epochs: int,
    state: int,
) -> tuple[Floats, int]:
    """Return the coefficients, with the intercept last, and the number of epochs that were run.

    `settings` are the step size, the L1 and L2 penalties, and the relative change at which to stop. `state` seeds
    the 32-bit xorshift generator that draws the rows.
    """
    step_size, l1_penalty, l2_penalty, tolerance = settings
    row_count, feature_count = features.shape
    coefficients = np.zeros(feature_count + 1)
    previous_coefficients = np.zeros(feature_count)
    gradient_sums = np.zeros(feature_count + 1)
    last_errors = np.zeros(row_count)
    draw_counts = np.zeros(row_count)
    drawn_row_count = 0
    decay = 1 - step_size * l2_penalty
    shrinkage = step_size * l1_penalty
    for epoch_index in range(max_epochs):
        for _ in range(row_count):
            state ^= (state << 13) & _UINT32_MASK
            state ^= state >> 17
            state ^= (state << 5) & _UINT32_MASK
            row_index = (state & _INT31_MASK) % row_count
            drawn_row_count += draw_counts[row_index] == 0
            draw_counts[row_index] += 1

            logit = coefficients[feature_count]
            for index in range(feature_count):
                logit += coefficients[index] * features[row_index, index]
            error = weights[row_index] * (1 / (1 + np.exp(-logit)) - labels[row_index])
            error_change = error - last_errors[row_index]
            last_errors[row_index] = error

            mean_step = step_size / drawn_row_count
            correction_step = (step_size - mean_step) * error_change if is_saga else 0.0
            for index in range(feature_count):
                value = features[row_index, index]
                gradient_sum = gradient_sums[index] + error_change * value
                gradient_sums[index] = gradient_sum
                updated = decay * coefficients[index] - correction_step * value - mean_step * gradient_sum
                coefficients[index] = updated - min(max(updated, -shrinkage), shrinkage)
            if fits_intercept:
                gradient_sums[feature_count] += error_change
                coefficients[feature_count] -= correction_step + mean_step * gradient_sums[feature_count]

        max_change = 0.0
        max_magnitude = 0.0
        for index in range(feature_count):
            max_change = max(max_change, abs(coefficients[index] - previous_coefficients[index]))
            max_magnitude = max(max_magnitude, abs(coefficients[index]))
            previous_coefficients[index] = coefficients[index]
        if max_change <= tolerance * max_magnitude:
            return coefficients, epoch_index + 1
    return coefficients, max_epochs

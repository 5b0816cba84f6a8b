"""Finds whether a number led to a decision by being high or by being low, by scoring the row with other values."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any

import numpy as np

from mogecash.models.saved import EncodedBatch
from mogecash.utils.typing import Floats, Ints

_PROBE_QUANTILES = (0.0, 0.25, 0.5, 0.75, 1.0)
_FINE_PROBE_QUANTILES = np.linspace(0, 1, 25)
_MAX_COPY_COUNT = 100_000  # Bounds the memory of the copies that are scored.
_MIN_GAIN = 1e-7
_MIN_GAIN_RATIO = 0.5  # One side counts if it gains this fraction of what the other does.
# Of the range of the mean effect. A smaller gain may be peculiar to the background.
_MIN_MEAN_GAIN_FRACTION = 0.1
_MAX_TAIL_FRACTION = 0.25


class Direction(IntEnum):
    """Why a number is a reason."""

    HIGH = 0  # It is above most training values, and lower ones lead away from the decision.
    LOW = 1
    RELATIVELY_HIGH = 2  # Lower values lead away from the decision, though it is not above most values.
    RELATIVELY_LOW = 3
    WITHIN_RANGE = 4  # Neither side alone leads away from the decision.


def find_directions(
    compute_support: Callable[[EncodedBatch], Floats],
    batch: EncodedBatch,
    support: Floats,
    column_index: int,
    background: EncodedBatch,
) -> Ints:
    """Return the Direction of the number at `column_index` in each row of `batch`.

    `compute_support` returns margins with the sign that makes them rise toward the decision, and `support` is its
    result for `batch`. `background` has the training distribution of each column.
    """
    values = batch.matrix[:, column_index]
    training_values = np.sort(background.matrix[:, column_index])
    training_values = training_values[~np.isnan(training_values)]
    if not len(training_values):
        return np.full(len(values), Direction.WITHIN_RANGE)
    probes = _choose_probes(training_values, _PROBE_QUANTILES)
    gains = support[:, None] - _score_probes(compute_support, batch, column_index, probes)
    lower_gains, higher_gains = _find_best_gains(gains, probes, values)
    # In a tree or a rule, the gain may lie between those probes, or a second column may hide it.
    flat_indices = np.flatnonzero(gains.max(axis=1) <= _MIN_GAIN)
    if len(flat_indices):
        probes = _choose_probes(training_values, _FINE_PROBE_QUANTILES)
        flat_values = values[flat_indices]
        flat_rows = batch.take_rows(flat_indices)
        gains = support[flat_indices, None] - _score_probes(compute_support, flat_rows, column_index, probes)
        is_hidden = gains.max(axis=1) <= _MIN_GAIN
        if is_hidden.any():
            mean_support = _score_probes(compute_support, background, column_index, probes).mean(axis=0)
            gains[is_hidden] = _compute_mean_gains(
                mean_support, probes, flat_values[is_hidden], gains[is_hidden]
            )
        lower_gains[flat_indices], higher_gains[flat_indices] = _find_best_gains(gains, probes, flat_values)
    is_high = lower_gains > np.maximum(_MIN_GAIN, _MIN_GAIN_RATIO * higher_gains)
    is_low = higher_gains > np.maximum(_MIN_GAIN, _MIN_GAIN_RATIO * lower_gains)

    fractions_below = np.searchsorted(training_values, values, "left") / len(training_values)
    fractions_above = 1 - np.searchsorted(training_values, values, "right") / len(training_values)
    is_in_tail = np.minimum(fractions_below, fractions_above) < _MAX_TAIL_FRACTION
    conditions = {
        Direction.HIGH: is_high & (fractions_below > fractions_above) & (is_in_tail | ~is_low),
        Direction.LOW: is_low & (fractions_below < fractions_above) & (is_in_tail | ~is_high),
        Direction.RELATIVELY_HIGH: is_high & ~is_low,
        Direction.RELATIVELY_LOW: is_low & ~is_high,
    }
    return np.select(list(conditions.values()), list(conditions), Direction.WITHIN_RANGE)


def _choose_probes(training_values: Floats, quantiles: Any) -> Floats:
    return np.unique(np.quantile(training_values, quantiles, method="nearest"))


def _find_best_gains(gains: Floats, probes: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Return each row's largest of `gains` at the `probes` below its item of `values`, and at those above it."""
    return (
        gains.max(axis=1, where=probes < values[:, None], initial=0),
        gains.max(axis=1, where=probes > values[:, None], initial=0),
    )


def _compute_mean_gains(mean_support: Floats, probes: Floats, values: Floats, row_gains: Floats) -> Floats:
    """Return the (row, probe) gains in `mean_support` from each of `values`, or 0 where a gain is in doubt.

    `row_gains` are the rows' own gains at `probes`, none of which is positive.
    """
    # A step may lie anywhere between two probes, so a value counts as the neighbour with the lower support.
    lower_indices = np.maximum(np.searchsorted(probes, values, "right") - 1, 0)
    upper_indices = np.minimum(np.searchsorted(probes, values, "left"), len(probes) - 1)
    gains = np.minimum(mean_support[lower_indices], mean_support[upper_indices])[:, None] - mean_support
    gains[gains < _MIN_MEAN_GAIN_FRACTION * np.ptp(mean_support)] = 0
    # The mean effect does not describe a row that moves toward the decision on a side where the mean moves away.
    is_lower = probes < values[:, None]
    for is_on_side in is_lower, ~is_lower:
        has_row_loss = (is_on_side & (row_gains < -_MIN_GAIN)).any(axis=1)
        has_mean_gain = (is_on_side & (gains > 0)).any(axis=1)
        gains[has_row_loss & has_mean_gain] = 0
    return gains


def _score_probes(
    compute_support: Callable[[EncodedBatch], Floats], batch: EncodedBatch, column_index: int, probes: Floats
) -> Floats:
    """Return the (row, probe) results of `compute_support` for `batch` with each of `probes` at `column_index`."""
    row_indices = np.arange(len(batch.matrix))
    block_size = _MAX_COPY_COUNT // len(probes)
    blocks = []
    for start in row_indices[::block_size]:
        block_indices = row_indices[start : start + block_size]
        copies = batch.take_rows(np.repeat(block_indices, len(probes)))
        copies.matrix[:, column_index] = np.tile(probes, len(block_indices))
        blocks.append(compute_support(copies).reshape(-1, len(probes)))
    return np.concatenate(blocks)

"""Finds round cut points that divide a column into bins of about equal size, and assigns rows to bins."""

from collections.abc import Sequence
from decimal import ROUND_CEILING, Decimal

import numpy as np

from mogecash.utils.typing import Floats, Ints

_MAX_SAMPLE_SIZE = 100_000
_MIN_ROWS_PER_SIDE = 5  # So that no cut point identifies an individual.
_QUANTILE_TOLERANCE = 0.4  # The width, as a fraction of a bin, of the window in which to find a round number.
_FLOAT32_DIGITS = 9


def find_cut_points(values: Floats, max_count: int) -> list[float]:
    """Return at most `max_count` ascending cut points of `values`, for conditions such as `value > cut`."""
    values = values[:: 1 + len(values) // _MAX_SAMPLE_SIZE]
    distinct_values, counts = np.unique(values[~np.isnan(values)].astype(np.float32), return_counts=True)
    cumulative_counts = counts.cumsum()
    # The indices of the distinct values that a cut may follow.
    valid_indices = np.flatnonzero(
        (cumulative_counts >= _MIN_ROWS_PER_SIDE) & (cumulative_counts <= counts.sum() - _MIN_ROWS_PER_SIDE)
    )
    first_indices = last_indices = valid_indices
    if len(valid_indices) > max_count:
        windows = find_quantile_windows(counts, max_count, _QUANTILE_TOLERANCE)
        first_indices, last_indices = windows.clip(valid_indices[0], valid_indices[-1])
    cuts = {
        _find_shortest_decimal(distinct_values[first], distinct_values[last + 1])
        for first, last in zip(first_indices, last_indices, strict=True)
    }
    # Of the cuts that divide the rows alike, only the largest is retained.
    cuts_by_index = {np.searchsorted(distinct_values, np.float32(cut), "right"): cut for cut in sorted(cuts)}
    return list(cuts_by_index.values())


def find_quantile_windows(counts: Ints, quantile_count: int, width: float | Ints) -> Ints:
    """Return the first and the last index into `counts` of a window around each quantile, as two vectors.

    `width` is how many bins a window covers: one number, or one for each window.
    """
    # A very common value, such as a capital gain of zero, must not take the cuts that the other values need.
    cumulative_counts = np.minimum(counts, counts.sum() / (2 * quantile_count)).cumsum()
    bin_size = cumulative_counts[-1] / (quantile_count + 1)
    offsets = np.array([[-0.5], [0.5]]) * width
    return np.searchsorted(cumulative_counts, bin_size * (np.arange(1, quantile_count + 1) + offsets))


def _find_shortest_decimal(low: np.float32, high: np.float32) -> float:
    """Return the number with the fewest digits from `low` up to, but not including, `high`."""
    if low <= 0 < high:
        return 0.0
    start = Decimal(str(low))
    for digit_count in range(_FLOAT32_DIGITS):
        step = Decimal(1).scaleb(start.adjusted() + 1 - digit_count)
        rounded = float(start.quantize(step, ROUND_CEILING))
        if np.float32(rounded) < high:
            return rounded
    return float(start)


def assign_bins(features: Floats, edges: Sequence[Floats]) -> list[Ints]:
    """Return the bin indices of each column of `features`, given the `edges` of each. NaN has the last bin."""
    columns = np.ascontiguousarray(features.T, np.float32)
    codes: list[Ints] = []
    for values, column_edges in zip(columns, edges, strict=True):
        missing_bin = len(column_edges) + 1
        bins = np.where(np.isnan(values), missing_bin, np.searchsorted(column_edges, values))
        codes.append(bins.astype(np.int16))
    return codes

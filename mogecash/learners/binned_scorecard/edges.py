"""Finds the round numbers and dates at which a scorecard's ranges may begin."""

import math
from collections.abc import Iterator
from datetime import date, timedelta
from decimal import Decimal

import numpy as np

from mogecash.learners.cut_points import find_quantile_windows
from mogecash.utils.typing import Floats, Ints

_SERIAL_EPOCH = date(1899, 12, 30)
_MONTH_INTERVALS = (120, 60, 12, 6, 3, 1)
_FLOAT32_DIGITS = 9
_MAX_WINDOW_WIDTH = 5  # In quantile steps. A wider window holds a rounder number.


def find_round_edges(values: Floats, max_count: int, is_date: bool = False) -> Floats:
    """Return at most `max_count` ascending edges that divide `values` about evenly, for tests `value >= edge`.

    With `is_date`, `values` are serial days, and an edge is the start of a year, a month or a day.
    """
    distinct_values, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    last_index = len(distinct_values) - 2  # Of the values that an edge may follow.
    first_indices = last_indices = np.arange(last_index + 1)
    if last_index >= max_count:
        first_indices, last_indices = _find_windows(counts, max_count).clip(0, last_index)
    iter_candidates = _iter_round_dates if is_date else _iter_round_numbers
    edges_by_index: dict[int, np.float32] = {}  # One edge for each division of the rows.
    for low, high in zip(distinct_values[first_indices], distinct_values[last_indices + 1], strict=True):
        for edge in map(np.float32, iter_candidates(low, high)):
            if low < edge <= high:
                edges_by_index.setdefault(int(np.searchsorted(distinct_values, edge)), edge)
                break
    return np.array(sorted(edges_by_index.values()), np.float32)


def _find_windows(counts: Ints, window_count: int) -> Ints:
    """Return the first and the last index into `counts` of `window_count` windows, which narrow toward the ends."""
    ranks = np.arange(1, window_count + 1)
    widths = np.minimum(ranks, ranks[::-1]).clip(max=_MAX_WINDOW_WIDTH)
    return find_quantile_windows(counts, window_count, widths)


def convert_to_date(serial_day: float) -> date:
    """Return the date of `serial_day`, which counts days as a spreadsheet does."""
    return _SERIAL_EPOCH + timedelta(days=math.floor(serial_day))


def _iter_round_numbers(low: np.float32, high: np.float32) -> Iterator[float]:
    """Yield the first multiple above `low` of ever smaller units, such as 100, 50, 10, 5 and 1, and then `high`."""
    start = Decimal(str(low))
    max_exponent = Decimal(str(max(abs(low), abs(high)))).adjusted() + 1
    for exponent in range(max_exponent, max_exponent - _FLOAT32_DIGITS, -1):
        for mantissa in "1", "0.5":
            unit = Decimal(mantissa).scaleb(exponent)
            yield float((math.floor(start / unit) + 1) * unit)
    yield float(high)


def _iter_round_dates(low: np.float32, high: np.float32) -> Iterator[float]:
    """Yield the serial day after `low` on which ever shorter periods next begin, from a decade to a day."""
    start = convert_to_date(float(low))
    month_count = 12 * start.year + start.month - 1
    for interval in _MONTH_INTERVALS:
        year, month_index = divmod((month_count // interval + 1) * interval, 12)
        if year <= date.max.year:
            yield (date(year, month_index + 1, 1) - _SERIAL_EPOCH).days
    yield math.floor(low) + 1

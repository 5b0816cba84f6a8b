"""Sorts rows by score, and finds the thresholds that select given fractions of them."""

import numpy as np

from mogecash.utils.typing import Floats, Ints

_QUANTIZATION_BITS = 40  # Scores are rounded to 2**-40 of their range, so closer ones are tied.
_KEY_BITS = 62  # A sort key holds a quantised score and a row index in one signed 64-bit integer.


class SortedScores:
    """The rows in descending order of their `scores`, with optional `weights`. Tied rows always share a decision.

    `order` holds the row indices, with tied rows in their original order.
    """

    def __init__(self, scores: Floats, weights: Floats | None = None) -> None:
        row_count = len(scores)
        index_bits = row_count.bit_length()
        self._max_score = float(scores.max())
        score_range = self._max_score - float(scores.min())
        self._scale = 2.0 ** min(_QUANTIZATION_BITS, _KEY_BITS - index_bits) / (score_range or 1)

        # Sorting integers that carry their row index takes under half the time of argsort.
        levels = ((self._max_score - scores) * self._scale + 0.5).astype(np.int64)
        keys = (levels << index_bits) | np.arange(row_count)
        keys.sort()
        self.order: Ints = keys & ((1 << index_bits) - 1)
        self._levels = keys >> index_bits

        # The numbers of rows that a threshold can select, and their weighted selection rates.
        self._sizes = np.flatnonzero(np.diff(self._levels, prepend=-1, append=-1))
        totals = self._sizes if weights is None else np.r_[0, np.cumsum(weights[self.order])][self._sizes]
        self._rates = totals / totals[-1]

    def find_thresholds(self, rates: Floats) -> tuple[Ints, Floats, Floats]:
        """Return the row count, the actual rate and a threshold of the selection nearest to each of `rates`.

        No selection splits a tie.
        """
        upper_indices = np.searchsorted(self._rates, rates).clip(1, len(self._rates) - 1)
        is_lower_nearer = rates - self._rates[upper_indices - 1] < self._rates[upper_indices] - rates
        nearest_indices = upper_indices - is_lower_nearer
        sizes = self._sizes[nearest_indices]
        # With a sentinel level beyond each end, selecting all rows or none needs no special case.
        margin = 2 * self._scale
        levels = np.concatenate([[-margin], self._levels, [self._levels[-1] + margin]])
        thresholds = self._max_score - (levels[sizes] + levels[sizes + 1]) / 2 / self._scale
        return sizes, self._rates[nearest_indices], thresholds

    def find_threshold(self, rate: float) -> float:
        """Return the threshold whose selection rate is nearest to `rate`."""
        _, _, thresholds = self.find_thresholds(np.array([rate]))
        return float(thresholds[0])

    def assign_bins(self, sizes: Ints) -> Ints:
        """Return, for each row, how many of the selections with these ascending `sizes` exclude it."""
        bin_sizes = np.diff(sizes, prepend=0, append=len(self.order))
        bin_indices = np.empty(len(self.order), np.intp)
        bin_indices[self.order] = np.repeat(np.arange(len(bin_sizes)), bin_sizes)
        return bin_indices

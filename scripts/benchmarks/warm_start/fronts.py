"""The value of the front that some fits give, alone and averaged in pairs.

As in the referee, models are chosen under each cap on a gap, and scored on other rows. Here the two are halves of
the out-of-fold rows, and several splits into halves reduce the noise. A `picks` array describes the chosen models:
its last four axes are (field, split, gap, cap), and the fields are the accuracy on the choosing half, then the
accuracy and the gap on the scoring half. Accuracies are fractions of the way from the majority class to 1.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, reduce
from itertools import combinations

import numba
import numpy as np

from benchmarks.referee import GAP_BUDGETS, GAP_CAPS
from benchmarks.warm_start.pool import GAPS
from mogecash.evaluation.validation import ValidationSet
from mogecash.metrics.counts import ConfusionCounts
from mogecash.metrics.metric import DEFAULT_GAP_REFERENCE

PAIR_WEIGHTS = (1 / 3, 2 / 3)
BIN_COUNT = 50  # Of scores from 0 to 1. There is a threshold between each two.
BLOCK_COUNT = 4
# The halves are in an order whose reverse holds their complements.
HALVES = tuple(combinations(range(BLOCK_COUNT), BLOCK_COUNT // 2))


class PickTable:
    """The picks of each fit and each pair of fits, whose `scores` by (fit, row) are for the rows of `validation`."""

    def __init__(self, scores: np.ndarray, validation: ValidationSet, seed: int) -> None:
        self._scores = scores
        self._blocks = np.random.default_rng(seed).permutation(scores.shape[1]) % BLOCK_COUNT
        self._labels = validation.labels
        self._halves = [validation.take_rows(np.flatnonzero(np.isin(self._blocks, half))) for half in HALVES]
        self._pair_picks: dict[int, np.ndarray] = {}

    @cached_property
    def single_picks(self) -> np.ndarray:
        """The picks of each fit alone."""
        return self._compute_picks(0, (0.0,))

    def get_pair_picks(self, fit_index: int) -> np.ndarray:
        """Return, for each fit, the picks among its weighted averages with the fit at `fit_index`."""
        if fit_index not in self._pair_picks:
            self._pair_picks[fit_index] = self._compute_picks(fit_index, PAIR_WEIGHTS)
        return self._pair_picks[fit_index]

    def get_portfolio_picks(self, fit_indices: Sequence[int]) -> np.ndarray:
        """Return the picks among the fits at `fit_indices` and all their pairs."""
        single_picks = [self.single_picks[index] for index in fit_indices]
        pair_picks = [self.get_pair_picks(first)[second] for first, second in combinations(fit_indices, 2)]
        return reduce(merge_picks, single_picks + pair_picks)

    def _compute_picks(self, anchor_index: int, anchor_weights: Sequence[float]) -> np.ndarray:
        """Return each fit's picks among its averages with the fit at `anchor_index`, at `anchor_weights`."""
        fit_count = len(self._scores)
        cell_count = self._labels.cells.sizes.size
        row_codes = self._blocks * cell_count + self._labels.flat_cell_index
        histograms = _count_scores(
            self._scores, anchor_index, np.array(anchor_weights), row_codes, cell_count
        )
        histograms = np.moveaxis(histograms.reshape(fit_count, len(anchor_weights), -1, BIN_COUNT), 2, 0)
        # Cumulative sums from the top bin count the rows above each threshold.
        selected = (
            histograms[..., :0:-1].cumsum(axis=-1, dtype=float).reshape(BLOCK_COUNT, 2, cell_count // 2, -1)
        )
        estimates = []
        outcomes = []
        for blocks, half in zip(HALVES, self._halves, strict=True):
            labels = half.labels
            counts = ConfusionCounts(labels.cells, selected[list(blocks)].sum(axis=0), labels.eligible_groups)
            estimates.append(_measure_rules(half, counts))
            outcomes.append(_measure_rules(replace(half, shrinkage=False), counts))
        shape = (len(HALVES), 1 + len(GAPS), fit_count, -1)
        return _pick_rules(
            np.reshape(estimates, shape), np.reshape(outcomes[::-1], shape), np.array(GAP_CAPS)
        )


def merge_picks(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return, under each cap, whichever pick of `first` and `second` is more accurate on the choosing half."""
    return np.where(second[..., :1, :, :, :] > first[..., :1, :, :, :], second, first)


def compute_hypervolume(picks: np.ndarray) -> np.ndarray:
    """Return the referee's score of `picks`, as a fraction of a perfect model's, averaged over splits and gaps."""
    max_gap = GAP_BUDGETS[-1]
    gains = np.maximum(picks[..., 1, :, :, :], 0)
    gaps = np.minimum(picks[..., 2, :, :, :], max_gap)
    order = gaps.argsort(axis=-1)
    best_gains = np.maximum.accumulate(np.take_along_axis(gains, order, axis=-1), axis=-1)
    widths = np.diff(np.take_along_axis(gaps, order, axis=-1), append=max_gap)
    return (best_gains * widths).sum(axis=-1).mean(axis=(-2, -1)) / max_gap


def _measure_rules(validation: ValidationSet, counts: ConfusionCounts) -> list[np.ndarray]:
    """Return the normalised accuracy of each rule in `counts`, then each of GAPS on the scale of a rate's gap."""
    values = validation.measure_counts(counts)
    base_rate = validation.labels.base_rate
    majority_error = min(base_rate, 1 - base_rate)
    registry = validation.objectives.registry
    gaps = [values[gap] * (DEFAULT_GAP_REFERENCE / registry[gap].reference_value) for gap in GAPS]
    return [1 - (1 - values["accuracy"]) / majority_error, *gaps]


@numba.njit(cache=True)
def _count_scores(
    scores: np.ndarray, anchor_index: int, anchor_weights: np.ndarray, row_codes: np.ndarray, cell_count: int
) -> np.ndarray:
    """Return histograms of the averaged `scores`, by (fit, weight, each bin of each code in `row_codes`)."""
    histograms = np.zeros((len(scores), len(anchor_weights), BLOCK_COUNT * cell_count * BIN_COUNT), np.int32)
    offsets = (row_codes * BIN_COUNT).astype(np.int32)
    for fit_index, weight_index in np.ndindex(len(scores), len(anchor_weights)):
        anchor_factor = np.float32(BIN_COUNT * anchor_weights[weight_index])
        fit_factor = np.float32(BIN_COUNT) - anchor_factor
        positions = anchor_factor * scores[anchor_index] + fit_factor * scores[fit_index]
        counts = histograms[fit_index, weight_index]
        for row_index in range(len(positions)):
            bin_index = min(max(np.int32(positions[row_index]), 0), BIN_COUNT - 1)
            counts[np.uint32(offsets[row_index] + bin_index)] += 1
    return histograms


@numba.njit(cache=True)
def _pick_rules(estimates: np.ndarray, outcomes: np.ndarray, caps: np.ndarray) -> np.ndarray:
    """Return each fit's picks under ascending `caps`. `estimates` and `outcomes` are by (split, metric, fit, rule)."""
    split_count, metric_count, fit_count, rule_count = estimates.shape
    # Zeros describe the constant model, which meets every cap.
    picks = np.zeros((fit_count, 3, split_count, metric_count - 1, len(caps)), np.float32)
    for split, gap, fit, rule in np.ndindex(split_count, metric_count - 1, fit_count, rule_count):
        accuracy = np.float32(estimates[split, 0, fit, rule])
        for cap_index in range(len(caps)):
            if accuracy <= picks[fit, 0, split, gap, cap_index]:
                break  # The picks under the larger caps are at least as accurate.
            if estimates[split, 1 + gap, fit, rule] <= caps[cap_index]:
                picks[fit, 0, split, gap, cap_index] = accuracy
                picks[fit, 1, split, gap, cap_index] = outcomes[split, 0, fit, rule]
                picks[fit, 2, split, gap, cap_index] = outcomes[split, 1 + gap, fit, rule]
    return picks

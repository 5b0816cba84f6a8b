"""Cuts scores at an exact selection rate, so that two models can be compared at the same rate."""

from dataclasses import dataclass

import numpy as np

from mogecash.evaluation.ranking import SortedScores
from mogecash.utils.typing import Floats


@dataclass(frozen=True)
class ExactCutoff:
    """Selects each row above `threshold`, and `tie_fraction` of each other row above `tie_threshold`.

    That fraction is what a random draw among the tied rows would give on average.
    """

    threshold: float
    tie_threshold: float
    tie_fraction: float = 0.0

    @classmethod
    def fit(cls, scores: Floats, weights: Floats | None, rate: float) -> "ExactCutoff":
        """Return the cutoff that selects `rate` of the rows with these `scores` and `weights`, to within one row."""
        sorted_scores = SortedScores(scores, weights)
        _, [nearest_rate], [threshold] = sorted_scores.find_thresholds(np.array([rate]))
        if abs(nearest_rate - rate) <= 1 / len(scores):
            return cls(float(threshold), float(threshold))
        # The selections on each side of `rate` are each the nearest to some rate on this grid.
        _, rates, thresholds = sorted_scores.find_thresholds(np.r_[rate, np.linspace(0, 1, len(scores) + 1)])
        below_index = np.where(rates < rate, rates, -np.inf).argmax()
        above_index = np.where(rates > rate, rates, np.inf).argmin()
        tie_fraction = (rate - rates[below_index]) / (rates[above_index] - rates[below_index])
        return cls(float(thresholds[below_index]), float(thresholds[above_index]), float(tie_fraction))

    def compute_decisions(self, scores: Floats) -> Floats:
        """Return the expected decision for each of `scores`, from 0 to 1."""
        return np.where(scores > self.threshold, 1.0, self.tie_fraction * (scores > self.tie_threshold))

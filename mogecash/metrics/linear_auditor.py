"""GerryFair's linear auditor (Kearns et al. 2018), for many models at once."""

import numpy as np

from mogecash.utils.typing import Bools, Floats

# Otherwise rounding errors would choose the subgroup where no feature has an effect.
_MIN_EXCESS_RATE = 1e-12


class LinearAuditor:
    """Finds the half-space of the sensitive `features` whose error rate deviates most from the overall rate.

    `is_audited` marks the rows that the rate is taken over: unfavourable labels for false positives, and favourable
    ones for false negatives. The violation is the same for errors and for their complement, so decisions serve for
    both rates. Decisions may be fractional, and rows may have `weights`.
    """

    def __init__(self, features: Floats, is_audited: Bools, weights: Floats | None = None) -> None:
        self._row_count = len(is_audited)
        self._total_weight = self._row_count if weights is None else (weights.sum() or 1)
        self._row_indices = np.flatnonzero(is_audited)
        self._weights = None if weights is None else weights[self._row_indices]

        # Rows with equal features are always in the same half-space, so the regression runs on the distinct patterns.
        audited = np.ascontiguousarray(features[self._row_indices], dtype=float)
        row_bytes = audited.view(f"V{audited.itemsize * audited.shape[1]}").ravel()
        _, first_indices, self._pattern_indices = np.unique(row_bytes, return_index=True, return_inverse=True)
        self._pattern_weights = np.bincount(self._pattern_indices, self._weights).astype(float)
        self._audited_weight = self._pattern_weights.sum() or 1

        patterns = audited[first_indices]
        self._design = patterns - self._pattern_weights @ patterns / self._audited_weight
        root_weights = np.sqrt(self._pattern_weights)
        pseudoinverse = np.linalg.pinv(self._design * root_weights[:, None], rcond=1e-10)
        self._solver = pseudoinverse / np.where(root_weights > 0, root_weights, 1)

    def compute_violations(self, decisions: Floats | Bools) -> Floats:
        """Return the violation of each model in `decisions`, a (model, row) matrix."""
        return self._sum_subgroup_deviations(self._compute_deviations(decisions))

    def compute_threshold_violations(self, scores: Floats, thresholds: Floats) -> Floats:
        """Return the violation of `scores > threshold` for each of `thresholds`, in one pass over the rows."""
        distinct_thresholds, threshold_indices = np.unique(thresholds, return_inverse=True)
        pattern_count = len(self._pattern_weights)
        bin_count = len(distinct_thresholds) + 1
        bin_indices = np.searchsorted(distinct_thresholds, scores[self._row_indices])
        flat_indices = bin_indices * pattern_count + self._pattern_indices
        histogram = np.bincount(flat_indices, self._weights, bin_count * pattern_count)
        rejected = histogram.reshape(bin_count, pattern_count).cumsum(axis=0)[:-1]
        deviations = self._center_counts(self._pattern_weights - rejected)
        return self._sum_subgroup_deviations(deviations)[threshold_indices]

    def compute_coefficients(self, decisions: Floats | Bools) -> Floats:
        """Return the feature coefficients that point to the subgroup that one model's `decisions` favour."""
        return self._solver @ self._compute_deviations(decisions[None])[0]

    def find_subgroup_rows(self, decisions: Floats | Bools) -> Bools:
        """Return a mask of the audited rows in the subgroup that one model's `decisions` favour."""
        fitted_rates = self._fit_rates(self._compute_deviations(decisions[None]))[0]
        is_member = np.zeros(self._row_count, dtype=bool)
        is_member[self._row_indices] = (fitted_rates > _MIN_EXCESS_RATE)[self._pattern_indices]
        return is_member

    def _compute_deviations(self, decisions: Floats | Bools) -> Floats:
        """Return, by (model, pattern), the favourable `decisions` in excess of the model's overall rate."""
        pattern_count = len(self._pattern_weights)
        weights = 1 if self._weights is None else self._weights
        selected = [
            np.bincount(self._pattern_indices, model_decisions[self._row_indices] * weights, pattern_count)
            for model_decisions in decisions
        ]
        return self._center_counts(np.array(selected).reshape(len(decisions), pattern_count).astype(float))

    def _center_counts(self, selected: Floats) -> Floats:
        return selected - selected.sum(axis=1, keepdims=True) * self._pattern_weights / self._audited_weight

    def _fit_rates(self, deviations: Floats) -> Floats:
        """Return, by (model, pattern), the least-squares fit of the selection rate minus the overall rate."""
        return deviations @ self._solver.T @ self._design.T

    def _sum_subgroup_deviations(self, deviations: Floats) -> Floats:
        """Return each model's violation: the sum of `deviations` in its half-space, as a fraction of all rows."""
        subgroup_deviations = np.where(self._fit_rates(deviations) > _MIN_EXCESS_RATE, deviations, 0)
        return np.abs(subgroup_deviations.sum(axis=1)) / self._total_weight

"""Selects a scorecard's rules from all conditions and pairs of conditions, by forward selection and swaps."""

import math

import numpy as np

from mogecash.learners.scorecard import RIDGE_PENALTY
from mogecash.utils.typing import Bools, Floats, Ints

# A rule must lower the squared error by this factor times log(candidates) times the residual variance.
_MIN_GAIN_FACTOR = 0.5
_MIN_SUPPORT = 2 * RIDGE_PENALTY
_SUPPORT_TOLERANCE = 0.5


class ForwardRuleSelector:
    """Selects rules for any number of targets, which share the sums over rows that it caches.

    `conditions` has the shape (conditions, rows), and the rows have `weights`. `directions` gives the sign that
    the points of each condition must have, or 0 for either. A candidate rule is one condition or, with
    `allow_pairs`, the conjunction of two. `first_conditions` and `second_conditions` hold the indices of each
    candidate's conditions, which are equal for a single condition.
    """

    def __init__(self, conditions: Bools, weights: Floats, directions: Ints, allow_pairs: bool) -> None:
        self._conditions = conditions
        self._weights = weights
        self._total_weight = float(weights.sum())
        self._design = np.ascontiguousarray(conditions.T, np.float32)

        first, second = np.triu_indices(len(conditions))
        supports = self._compute_pair_supports(np.ones(len(weights), bool))[first, second]
        is_single = first == second
        is_candidate = is_single
        if allow_pairs:
            # A pair is redundant unless it covers fewer rows than each of its conditions.
            single_supports = supports[is_single]
            max_supports = np.minimum(single_supports[first], single_supports[second]) - _SUPPORT_TOLERANCE
            is_candidate = is_single | (supports < max_supports)
        has_consistent_signs = directions[first] * directions[second] >= 0
        is_candidate = is_candidate & (supports >= _MIN_SUPPORT) & has_consistent_signs

        self.first_conditions = first[is_candidate]
        self.second_conditions = second[is_candidate]
        self._supports = supports[is_candidate]
        self._signs = np.sign(directions[self.first_conditions] + directions[self.second_conditions])
        self._variances = self._supports * (1 - self._supports / self._total_weight) + RIDGE_PENALTY
        self._covariances: dict[int, Floats] = {}

    def select_rules(self, y: Floats, max_count: int) -> list[int]:
        """Return the indices of at most `max_count` candidates that predict `y`, in order of selection."""
        if not len(self.first_conditions):
            return []
        centered_y = y - self._weights @ y / self._total_weight
        products = (self._design.T * (self._weights * centered_y).astype(np.float32)) @ self._design
        moments = products[self.first_conditions, self.second_conditions].astype(float)
        squared_error = float(self._weights @ centered_y**2)
        gain_factor = _MIN_GAIN_FACTOR * math.log(1 + len(moments))
        rules: list[int] = []
        while len(rules) < max_count:
            rule, gain = self._find_best_rule(rules, moments)
            squared_error -= gain
            if rules and gain < gain_factor * squared_error / self._total_weight:
                break
            rules.append(rule)
        # One pass of swaps: each rule is replaced by the best one given all the others.
        for index in range(len(rules)):
            rules[index], _ = self._find_best_rule(rules[:index] + rules[index + 1 :], moments)
        return list(dict.fromkeys(rules))

    def _find_best_rule(self, rules: list[int], moments: Floats) -> tuple[int, float]:
        """Return the candidate that lowers the squared error most when added to `rules`, and that gain."""
        variances = self._variances
        if rules:
            # Project the selected rules out of every candidate.
            covariances = np.array([self._get_covariances(rule) for rule in rules])
            cholesky_factor = np.linalg.cholesky(covariances[:, rules] + RIDGE_PENALTY * np.eye(len(rules)))
            inverse_factor = np.linalg.inv(cholesky_factor)
            whitened = inverse_factor @ covariances
            variances = np.maximum(variances - np.einsum("ij,ij->j", whitened, whitened), RIDGE_PENALTY)
            moments = moments - inverse_factor @ moments[rules] @ whitened
        gains = np.where(moments * self._signs >= 0, moments**2 / variances, 0)
        gains[rules] = -1
        return int(gains.argmax()), float(gains.max())

    def _get_covariances(self, rule: int) -> Floats:
        """Return the unnormalised covariance of `rule` with every candidate, from the cache if possible."""
        if rule not in self._covariances:
            row_mask = (
                self._conditions[self.first_conditions[rule]] & self._conditions[self.second_conditions[rule]]
            )
            joint_supports = self._compute_pair_supports(row_mask)[
                self.first_conditions, self.second_conditions
            ]
            expected_supports = self._supports * self._supports[rule] / self._total_weight
            self._covariances[rule] = joint_supports - expected_supports
        return self._covariances[rule]

    def _compute_pair_supports(self, row_mask: Bools) -> Floats:
        """Return, for each pair of conditions, the total weight of the rows in `row_mask` that meet both."""
        design = self._design[row_mask]
        design *= np.sqrt(self._weights[row_mask, None], dtype=np.float32)
        return (design.T @ design).astype(float)

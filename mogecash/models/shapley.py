"""Contributions to a score, and the generic method that estimates them as Shapley values."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mogecash.utils.typing import Floats, Ints

EPSILON = 1e-300
_MIN_SECANT_STEP = 1e-9


class Contributions(NamedTuple):
    """A `baseline` score, and a (row, column) matrix of `values` that add up to each row's score minus it."""

    baseline: float
    values: Floats

    def apply_link(self, inverse_link: Callable[[Any], Any]) -> "Contributions":
        """Map the total through `inverse_link`. A row's values are scaled alike, so their signs and order stay."""
        totals = self.values.sum(axis=1)
        steps = np.where(np.abs(totals) > _MIN_SECANT_STEP, totals, _MIN_SECANT_STEP)
        baseline = float(inverse_link(self.baseline))
        slopes = (inverse_link(self.baseline + steps) - baseline) / steps
        return Contributions(baseline, self.values * slopes[:, None])

    def compute_residuals(self, scores: Floats) -> Floats:
        """Return `scores` minus the baseline and each row's values."""
        return scores - self.baseline - self.values.sum(axis=1)

    def allocate_residuals(self, scores: Floats) -> "Contributions":
        """Return values that add up to `scores`, by dividing each residual in proportion to their magnitudes."""
        magnitudes = np.abs(self.values) + EPSILON
        fractions = magnitudes / magnitudes.sum(axis=1, keepdims=True)
        return Contributions(self.baseline, self.values + fractions * self.compute_residuals(scores)[:, None])


class EncodedRows(NamedTuple):
    """The encoded `features` to explain, and their `means` in training.

    `origins` gives each feature's source, a column or a formula, as an index below `source_count`.
    """

    features: Floats
    means: Floats
    origins: Ints
    source_count: int

    def select_features(self, mask: Any) -> "EncodedRows":
        """Return these rows with only the features in `mask`."""
        return EncodedRows(self.features[:, mask], self.means[mask], self.origins[mask], self.source_count)

    def sum_by_source(self, values: Floats) -> Floats:
        """Return the (row, feature) matrix `values` as a (row, source) matrix."""
        totals = np.zeros((self.source_count, len(values)))
        for source_index, feature_values in zip(self.origins, values.T, strict=True):
            totals[source_index] += feature_values
        return totals.T


def explain_by_permutation(score_function: Callable[[Floats], Floats], rows: EncodedRows) -> Contributions:
    """Return contributions for `rows` by the generic method, which only calls `score_function`."""
    source_indices = np.unique(rows.origins)
    features_by_source = [np.flatnonzero(rows.origins == index) for index in source_indices]
    mixed_features = np.tile(rows.means.astype(rows.features.dtype), (len(rows.features), 1))

    def set_source(index: int, is_present: bool) -> Floats:
        columns = features_by_source[index]
        mixed_features[:, columns] = rows.features[:, columns] if is_present else rows.means[columns]
        return score_function(mixed_features)

    baseline = float(score_function(mixed_features[:1])[0])
    values = np.zeros((rows.source_count, len(rows.features)))
    values[source_indices] += estimate_shapley_values(set_source, len(source_indices), baseline).T
    return Contributions(baseline, values.T)


def estimate_shapley_values(
    set_input: Callable[[int, bool], Floats], input_count: int, baseline: float
) -> Floats:
    """Return Shapley values from one order and its reverse, which is exact up to pairwise interactions.

    `set_input` gives one input the row's value (True) or the baseline's (False), and returns the new scores.
    """
    scores = [set_input(index, is_present) for is_present in (True, False) for index in range(input_count)]
    changes = np.diff(np.column_stack(np.broadcast_arrays(*scores)), prepend=baseline)
    return (changes[:, :input_count] - changes[:, input_count:]) / 2

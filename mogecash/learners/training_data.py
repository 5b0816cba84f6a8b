"""The training rows of a classifier, and the measures of loss and unfairness over them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from mogecash.metrics.linear_auditor import LinearAuditor
from mogecash.utils.typing import Floats, Ints

_MIN_RESAMPLE_LIMIT = 1000


@dataclass
class TrainingData:
    """Weighted rows with labels of 0 and 1. `sensitive_features` may have no columns.

    The methods that measure models take matrices of shape (models, rows).
    """

    features: Floats
    labels: Floats
    weights: Floats
    sensitive_features: Floats

    @property
    def has_sensitive_features(self) -> bool:
        """Whether there is at least one sensitive column."""
        return self.sensitive_features.size > 0

    def take_rows(self, indices: Ints, weights: Floats) -> "TrainingData":
        """Return the rows at `indices`, with the new `weights`."""
        return TrainingData(
            self.features[indices], self.labels[indices], weights, self.sensitive_features[indices]
        )

    def merge_duplicates(self) -> "TrainingData":
        """Return the distinct rows with their weights summed, so that a weight of 2 equals a repeated row.

        Rows of zero weight are dropped. The order of the result does not depend on that of the rows.
        """
        indices = np.flatnonzero(self.weights)
        table = np.column_stack(
            [self.features, self.sensitive_features, self.labels.astype(self.features.dtype)]
        )
        row_dtype = f"V{table.itemsize * table.shape[1]}"
        row_bytes = np.ascontiguousarray(table[indices]).view(row_dtype).ravel()
        _, first_indices, inverse = np.unique(row_bytes, return_index=True, return_inverse=True)
        summed_weights = np.bincount(inverse, self.weights[indices]).astype(float)
        return self.take_rows(indices[first_indices], summed_weights)

    def sample_rows(self, max_count: int, rng: np.random.Generator) -> "TrainingData":
        """Return at most `max_count` rows, shuffled by `rng` and reweighted so that sums stay unbiased.

        This is priority sampling with the labels balanced, so it retains heavy rows and those of a rare label.
        """
        labels = self.labels.astype(int)
        balanced_weights = self.weights / np.bincount(labels, self.weights)[labels]
        priorities = balanced_weights / (1 - rng.random(len(labels)))
        order = np.argsort(-priorities, kind="stable")
        indices = rng.permutation(order[:max_count])
        threshold = priorities[order[max_count]] if len(order) > max_count else 0
        weights = self.weights[indices] * np.maximum(1, threshold / balanced_weights[indices])
        return self.take_rows(indices, weights)

    def average_rows(self, values: Floats) -> Floats:
        """Return the weighted mean of `values` over its last axis, which has one element for each row."""
        return values @ self.weights / self.weights.sum()

    def compute_group_losses(self, losses: Floats) -> Floats:
        """Return the means of `losses` in the shape (models, groups). Each sensitive value is a group."""
        return (self._group_averaging_matrix @ losses.T).T

    def compute_marginal_unfairness(self, losses: Floats) -> Floats:
        """Return each model's mean gap between its group and overall `losses` (La Cava and Moore's Eq. 2)."""
        return np.abs(self.compute_group_losses(losses) - self.average_rows(losses)[:, None]).mean(axis=1)

    def compute_subgroup_unfairness(self, logits: Floats) -> Floats:
        """Return the larger of the false-positive and false-negative violations of each model's `logits`."""
        decisions = logits[:, self.resampled_indices] > 0
        return np.maximum.reduce([auditor.compute_violations(decisions) for auditor in self._auditors])

    @cached_property
    def resampled_indices(self) -> Ints:
        """Row indices repeated in proportion to their weights, for methods that take no weights."""
        cumulative_weights = np.cumsum(self.weights)
        total_weight = cumulative_weights[-1]
        row_count = len(self.weights)
        max_count = max(2 * row_count, _MIN_RESAMPLE_LIMIT)
        count = int(np.clip(round(total_weight), row_count, max_count))
        return np.searchsorted(cumulative_weights, (np.arange(count) + 0.5) * total_weight / count)

    @cached_property
    def _auditors(self) -> list[LinearAuditor]:
        """One auditor for the rows of each label."""
        labels = self.labels[self.resampled_indices]
        sensitive_features = self.sensitive_features[self.resampled_indices]
        return [LinearAuditor(sensitive_features, labels == label) for label in np.unique(labels)]

    @cached_property
    def _group_averaging_matrix(self) -> sparse.csr_array:
        """The matrix of shape (groups, rows) whose product with a vector is its weighted mean in each group."""
        blocks = []
        for column in self.sensitive_features.T:
            _, groups = np.unique(column, return_inverse=True)
            normalized_weights = self.weights / np.bincount(groups, self.weights)[groups]
            blocks.append(sparse.csr_array((normalized_weights, (groups, np.arange(len(groups))))))
        return sparse.vstack(blocks, format="csr")

"""Permutation importance: how far a fit's scores move when one feature is permuted."""

import numpy as np

from mogecash.evaluation.cross_validator import CrossValidator
from mogecash.models.fit import FoldEnsemble
from mogecash.utils.typing import Floats

_MAX_CORRELATION_ROWS = 5000
_MAX_PERMUTED_ROWS = 100
_MAX_FEATURES = 30
_MIN_STD = 1e-12


class PermutationImportance:
    """Permuted copies of a sample of the training rows of `cross_validator`.

    `feature_indices` are the features that are permuted. In a wide table, they are those that correlate best with
    the label.
    """

    def __init__(self, cross_validator: CrossValidator) -> None:
        rng = np.random.default_rng(cross_validator.seed)
        row_indices = rng.permutation(np.flatnonzero(cross_validator.labels.is_labeled))[
            :_MAX_CORRELATION_ROWS
        ]
        features = np.nan_to_num(cross_validator.matrix[row_indices]).astype(float)
        y = cross_validator.labels.y[row_indices]
        correlations = np.abs((y - y.mean()) @ features) / np.maximum(features.std(axis=0), _MIN_STD)
        self.feature_indices = np.argsort(-correlations, kind="stable")[:_MAX_FEATURES]
        sample = cross_validator.matrix[row_indices[:_MAX_PERMUTED_ROWS]]
        # The first copy is left as it is, and each of the others has one feature permuted.
        self._samples = np.repeat(sample[None], len(self.feature_indices) + 1, axis=0)
        for permuted_sample, feature_index in zip(self._samples[1:], self.feature_indices, strict=True):
            permuted_sample[:, feature_index] = np.roll(sample[:, feature_index], 1)

    def compute_score_changes(self, fit: FoldEnsemble, thread_count: int) -> Floats:
        """Return the (feature, row) changes in the scores of the first model of `fit`, in `thread_count` threads."""
        scores = FoldEnsemble(fit.folds[:1]).predict_scores(np.concatenate(self._samples), thread_count)
        scores_by_sample = scores.reshape(len(self._samples), -1)
        return scores_by_sample[1:] - scores_by_sample[0]

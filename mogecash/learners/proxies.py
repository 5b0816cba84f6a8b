"""Transformers that weaken the correlation of features with protected groups. Only `fit` needs the groups."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.feature_selection import SelectorMixin

from mogecash.learners.mitigation import check_strength
from mogecash.utils.errors import InputError
from mogecash.utils.typing import Bools, Floats, Ints

_MIN_STD = 1e-9
_MIN_RELATIVE_SINGULAR_VALUE = 1e-4


class DropProxies(SelectorMixin, BaseEstimator):
    """Drops the `count` features most correlated with any protected group. At least one feature remains."""

    def __init__(self, count: int = 1) -> None:
        self.count = count

    def fit(self, X: Floats, y: Any, sensitive_features: Ints) -> Self:
        """Rank the features of `X` by their correlation with `sensitive_features`. `y` is ignored."""
        if not isinstance(self.count, int) or self.count < 0:
            raise InputError(f"DropProxies' count={self.count} must be a whole number, 0 or more.")
        feature_count = X.shape[1]
        covariances = np.abs(_compute_group_covariances(X, sensitive_features)).max(axis=1)
        correlations = covariances / np.maximum(X.std(axis=0), _MIN_STD)
        dropped_count = min(self.count, feature_count - 1)
        dropped_indices = np.argsort(-correlations, kind="stable")[:dropped_count]
        self.n_features_in_ = feature_count
        self.support_ = np.ones(feature_count, dtype=bool)
        self.support_[dropped_indices] = False
        return self

    def _get_support_mask(self) -> Bools:
        return self.support_


class Decorrelate(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Projects out the directions in which the groups' means differ; completely at a `strength` of 1."""

    def __init__(self, strength: float = 1.0) -> None:
        self.strength = strength

    def fit(self, X: Floats, y: Any, sensitive_features: Ints) -> Self:
        """Find the directions in which `X` covaries with `sensitive_features`. `y` is ignored."""
        check_strength(self.strength)
        self.n_features_in_ = X.shape[1]
        covariances = _compute_group_covariances(X, sensitive_features)
        directions, singular_values, _ = np.linalg.svd(covariances, full_matrices=False)
        is_significant = singular_values > _MIN_RELATIVE_SINGULAR_VALUE * singular_values.max()
        self.directions_ = directions[:, is_significant]
        return self

    def transform(self, X: Floats) -> Floats:
        """Return `X` minus `strength` times its projection on `directions_`."""
        return (X - self.strength * (X @ self.directions_) @ self.directions_.T).astype(X.dtype)


def _compute_group_covariances(features: Floats, group_codes: Ints) -> Floats:
    """Return the (feature, group) matrix of covariances of `features` with each group's standardized indicator."""
    one_hot_blocks = [codes[:, None] == np.unique(codes) for codes in group_codes.T]
    indicators = np.hstack(one_hot_blocks).astype(np.float32)
    indicators = (indicators - indicators.mean(axis=0)) / np.maximum(indicators.std(axis=0), _MIN_STD)
    return ((features - features.mean(axis=0)).T @ indicators).astype(float) / len(features)

"""The base class of the built-in classifiers, which validates their parameters and their input."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_array, check_consistent_length
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from mogecash.learners.training_data import TrainingData
from mogecash.utils.errors import InputError
from mogecash.utils.typing import Floats, Ints


@dataclass(frozen=True)
class ParamRange:
    """The values of `number_type`, which is Integral or Real, from `low` to `high` inclusive."""

    number_type: type
    low: float
    high: float = math.inf

    def __contains__(self, value: Any) -> bool:
        return isinstance(value, self.number_type) and self.low <= cast(float, value) <= self.high

    def __str__(self) -> str:
        noun = "whole number" if self.number_type is Integral else "number"
        upper_bound = f"to {self.high}" if self.high < math.inf else "up"
        return f"a {noun} from {self.low} {upper_bound}"


@dataclass(frozen=True)
class FitContext:
    """What a learner may know of its problem, beyond the targets that mitigation has changed.

    Attributes
    ----------
    labels, weights : array
        Each training row's label and weight before mitigation. `weights` is None for equal ones.
    directions : array or None
        For each input: 1 or -1 if the score must rise or fall with it, and otherwise 0.
    category_orders : mapping
        By the index of an input, some of its category codes in the order in which the score must rise.
    date_indices : collection of int
        The inputs that hold serial days.
    selection_rate : float or None
        The fraction of rows that the model will select, if that is fixed.
    """

    labels: Floats
    weights: Floats | None = None
    directions: Ints | None = None
    category_orders: Mapping[int, Sequence[int]] = field(default_factory=dict)
    date_indices: Collection[int] = ()
    selection_rate: float | None = None


class BaseBinaryClassifier(ClassifierMixin, BaseEstimator):
    """A binary classifier of dense numeric features, whose training may use sensitive features.

    A subclass maps each parameter to its range, or to a tuple of its choices, in `param_constraints`.
    """

    param_constraints: ClassVar[dict[str, Any]] = {}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _validate_training_data(
        self, X: Any, y: Any, sample_weight: Any, sensitive_features: Any
    ) -> TrainingData:
        """Validate the parameters and the arguments of `fit`, set `classes_`, and return the encoded rows."""
        check_param_constraints(self, self.param_constraints)
        X, y = validate_data(self, X, y, dtype=[np.float64, np.float32])
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) > 2:
            raise InputError("Only binary classification is supported. Merge the target's labels into two.")
        weights = _validate_sample_weight(sample_weight, len(X))
        if len(np.unique(labels[weights > 0])) < 2:
            raise InputError(
                "The training rows hold one class only. Give rows of both, with weights above zero."
            )
        if sensitive_features is None:
            sensitive_features = X[:, :0]
        encoded_features = _encode_sensitive_features(sensitive_features)
        check_consistent_length(X, encoded_features)
        return TrainingData(X, labels.astype(float), weights, encoded_features)

    def _validate_features(self, X: Any) -> Floats:
        """Check that the estimator is fitted and that `X` has its columns, and return `X` as an array."""
        check_is_fitted(self)
        return validate_data(self, X, dtype=[np.float64, np.float32], reset=False)


def check_param_constraints(estimator: BaseEstimator, constraints: Mapping[str, Any]) -> None:
    """Raise an InputError unless each parameter of `estimator` is in its range or tuple in `constraints`."""
    for name, constraint in constraints.items():
        value = getattr(estimator, name)
        if value not in constraint:
            expected = f"one of {', '.join(constraint)}" if isinstance(constraint, tuple) else constraint
            raise InputError(f"{type(estimator).__name__}'s {name} must be {expected}, not {value!r}.")


def _validate_sample_weight(sample_weight: Any, row_count: int) -> Floats:
    if sample_weight is None:
        return np.ones(row_count)
    weights = np.asarray(sample_weight, float)
    if weights.shape != (row_count,) or not (weights >= 0).all() or not weights.any():
        raise InputError("Give one sample weight for each row: none below zero, and not all zero.")
    return weights


def _encode_sensitive_features(sensitive_features: Any) -> Floats:
    """Return `sensitive_features` as a matrix, with ordinal codes for the non-numeric columns."""
    frame = pd.DataFrame(sensitive_features).infer_objects()
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        frame[name] = pd.factorize(frame[name], sort=True)[0]
    return check_array(frame.to_numpy(float), ensure_min_features=0, input_name="sensitive_features")

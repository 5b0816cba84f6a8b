"""Fairlearn's exponentiated gradient (Agarwal et al. 2018) on logistic regression, made deterministic."""

from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression

from mogecash.learners.base import BaseBinaryClassifier, ParamRange
from mogecash.utils.errors import InputError
from mogecash.utils.typing import Floats

_MIXTURE_COUNT = 300
_MOMENT_NAMES = {"spd": "DemographicParity", "aod": "EqualizedOdds", "eod": "TruePositiveRateParity"}


class ExponentiatedGradientClassifier(BaseBinaryClassifier):
    """A linear classifier that keeps each group's rates within `bound` of the overall rates in training.

    `constraint` names the rates by their metric, and `max_iter` limits Fairlearn's iterations.

    Fairlearn's result is a distribution over linear classifiers, which it samples for each row. A row must
    always get the same decision, and a majority vote violates the constraint, so their coefficients are
    averaged into one classifier. Only `fit` needs Fairlearn.
    """

    param_constraints: ClassVar = {
        "constraint": tuple(_MOMENT_NAMES),
        "bound": ParamRange(Real, 0, 1),
        "max_iter": ParamRange(Integral, 1),
    }

    def __init__(self, constraint: str = "spd", bound: float = 0.01, max_iter: int = 50) -> None:
        self.constraint = constraint
        self.bound = bound
        self.max_iter = max_iter

    def fit(self, X: Any, y: Any, sensitive_features: Any = None) -> Self:
        """Fit the classifier to `X` and `y`. Each distinct row of `sensitive_features` is a group."""
        try:
            from fairlearn import reductions
        except ImportError:
            raise InputError(
                "Exponentiated gradient needs Fairlearn. Install it with: pip install fairlearn"
            ) from None
        data = self._validate_training_data(X, y, None, sensitive_features)
        features = data.features
        _, groups = np.unique(data.sensitive_features, axis=0, return_inverse=True)
        moment = getattr(reductions, _MOMENT_NAMES[self.constraint])(difference_bound=self.bound)
        reduction = reductions.ExponentiatedGradient(LogisticRegression(), moment, max_iter=self.max_iter)
        reduction.fit(features, data.labels.astype(int), sensitive_features=groups)
        predictors = reduction.predictors_[reduction.weights_.index[reduction.weights_ > 0]]
        hyperplanes = np.array(
            [_extract_hyperplane(predictor, features.shape[1]) for predictor in predictors]
        )

        def compute_penalized_error(hyperplane: Floats) -> float:
            """Return the reduction's objective for `hyperplane`: its error rate plus its scaled violation."""
            decisions = (features @ hyperplane[:-1] + hyperplane[-1] > 0).astype(float)
            violation = (reduction.constraints_.gamma(lambda _: decisions) - self.bound).max()
            return np.mean(decisions != data.labels) + max(violation, 0) / reduction.eps

        best_hyperplane = min(_sample_mixtures(hyperplanes, features), key=compute_penalized_error)
        self.coef_ = best_hyperplane[None, :-1].copy()
        self.intercept_ = best_hyperplane[-1:].copy()
        return self

    def decision_function(self, X: Any) -> Floats:
        """Return the margin of each row of `X`, which is positive for `classes_[1]`."""
        return self._validate_features(X) @ self.coef_[0] + self.intercept_[0]

    def predict(self, X: Any) -> Any:
        """Return the class label of each row of `X`."""
        is_positive = self.decision_function(X) > 0
        return self.classes_[is_positive.astype(int)]


def _sample_mixtures(hyperplanes: Floats, features: Floats) -> Floats:
    """Return `hyperplanes` and a fixed sample of their weighted means, after scaling them to equal margins."""
    mean_margins = np.abs(features @ hyperplanes[:, :-1].T + hyperplanes[:, -1]).mean(axis=0)
    scaled_hyperplanes = hyperplanes / np.where(mean_margins > 0, mean_margins, 1)[:, None]
    mixture_count = _MIXTURE_COUNT if len(hyperplanes) > 1 else 0
    mixture_weights = np.random.default_rng(0).dirichlet(np.ones(len(hyperplanes)), mixture_count)
    return np.vstack([np.eye(len(hyperplanes)), mixture_weights]) @ scaled_hyperplanes


def _extract_hyperplane(predictor: Any, feature_count: int) -> Floats:
    """Return the `feature_count` coefficients of `predictor`, then its intercept."""
    if isinstance(predictor, DummyClassifier):  # Fairlearn uses it if one label is cheaper for every row.
        return np.r_[np.zeros(feature_count), 2.0 * predictor.constant - 1]
    return np.r_[predictor.coef_[0], predictor.intercept_]

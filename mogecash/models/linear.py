"""Reads the coefficients of learners whose score is a weighted sum of features, or its logistic function."""

from typing import Any

import numpy as np
from sklearn.base import is_regressor
from sklearn.linear_model import LogisticRegression

from mogecash.learners.scorecard import Scorecard
from mogecash.learners.specs import get_class_spec
from mogecash.models.plain_learners import LinearForm


def read_linear_form(learner: Any) -> LinearForm | None:
    """Return what `predict_scores` computes for the fitted `learner` as a linear form, or None if it is not one."""
    if isinstance(learner, Scorecard):
        return LinearForm(learner.unit_ * learner.points_, learner.intercept_, is_logistic=False)
    if not (get_class_spec(learner).is_linear and hasattr(learner, "coef_")):
        return None
    has_link = hasattr(learner, "predict_proba") or hasattr(learner, "_base_loss")
    if has_link and not isinstance(learner, LogisticRegression):
        return None
    scale = 1 if has_link or is_regressor(learner) else 2  # `predict_scores` doubles a decision function.
    weights = np.ravel(learner.coef_).astype(float)
    intercept = float(np.ravel(learner.intercept_)[0])
    return LinearForm(scale * weights, scale * intercept, is_logistic=not is_regressor(learner))

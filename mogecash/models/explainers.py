"""The exact methods that explain particular estimators faster than permutation does.

A binned scorecard is explained as lenders do: by the points that each column lost against its best bin.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.feature_selection import SelectorMixin

from mogecash.learners.additive import AdditiveRegressor
from mogecash.learners.binned_scorecard import BinnedScorecard
from mogecash.learners.training import predict_scores, transform_features
from mogecash.models.booster_values import compute_booster_values
from mogecash.models.linear import read_linear_form
from mogecash.models.plain_learners import Scorer
from mogecash.models.shapley import Contributions, EncodedRows, explain_by_permutation
from mogecash.utils.typing import Floats

# From LightGBM's raw score to its prediction, by objective. The others predict the raw score.
_INVERSE_LINKS: dict[str, Callable[[Any], Any]] = {
    "binary": expit,
    "cross_entropy": expit,
    "cross_entropy_lambda": partial(np.logaddexp, 0),
    "gamma": np.exp,
    "poisson": np.exp,
    "tweedie": np.exp,
}


def _explain_linear(steps: Sequence[Any], rows: EncodedRows) -> Contributions | None:
    *transformers, learner = steps
    linear_form = read_linear_form(learner)
    if linear_form is None:
        return None
    if not transformers:
        return linear_form.explain_rows(rows)

    def predict_margins(features: Floats) -> Floats:
        return linear_form.compute_margins(transform_features(transformers, features))

    margins = explain_by_permutation(predict_margins, rows)
    return margins.apply_link(expit) if linear_form.is_logistic else margins


def _explain_additive(steps: Sequence[Any], rows: EncodedRows) -> Contributions | None:
    *transformers, learner = steps
    if transformers or not isinstance(learner, AdditiveRegressor):
        return None
    return Contributions(learner.intercept_, rows.sum_by_source(learner.compute_effects(rows.features)))


def _explain_binned_scorecard(steps: Sequence[Any], rows: EncodedRows) -> Contributions | None:
    learner = steps[-1]
    if not isinstance(learner, BinnedScorecard):
        return None
    values = np.zeros(rows.features.shape)
    max_total = learner.base_points_
    for table in learner.tables_:
        values[:, table.column_index] = learner.unit * (
            table.get_row_points(rows.features) - table.points.max()
        )
        max_total += int(table.points.max())
    return Contributions(learner.intercept + learner.unit * max_total, rows.sum_by_source(values))


def _explain_lightgbm(steps: Sequence[Any], rows: EncodedRows) -> Contributions | None:
    *transformers, learner = steps
    if transformers or not hasattr(learner, "booster_") or learner.get_params().get("linear_tree"):
        return None
    booster = learner.booster_
    header = booster.dump_model(num_iteration=1)
    # These add up to the sum of the trees, before any averaging and link. The last column is the baseline.
    raw_values = compute_booster_values(booster, rows.features)
    if header["average_output"]:
        raw_values /= booster.num_trees()
    result = Contributions(float(raw_values[0, -1]), rows.sum_by_source(raw_values[:, :-1]))
    objective = header.get("objective", "").partition(" ")[0]
    inverse_link = _INVERSE_LINKS.get(objective)
    return result.apply_link(inverse_link) if inverse_link else result


# Each takes the fitted steps and the rows, and returns None if it does not apply. The first result is used.
EXPLAINERS: tuple[Callable[[Sequence[Any], EncodedRows], Contributions | None], ...] = (
    _explain_linear,
    _explain_additive,
    _explain_binned_scorecard,
    _explain_lightgbm,
)


class PipelineScorer(Scorer):
    """The fitted `steps` after their leading selectors. If `as_logits`, the scores are the decision function."""

    def __init__(self, steps: Sequence[Any], as_logits: bool) -> None:
        self.is_linear = len(steps) == 1 and read_linear_form(steps[0]) is not None
        if hasattr(steps[-1], "kneighbors"):
            self.feature_dtype = np.float32
        self._selectors = list(takewhile(lambda step: isinstance(step, SelectorMixin), steps))
        self._steps = steps[len(self._selectors) :]
        self._as_logits = as_logits

    def apply_selectors(self, rows: EncodedRows) -> EncodedRows:
        """Return `rows` with only the features that the leading selectors keep, as the other methods take them."""
        for selector in self._selectors:
            rows = rows.select_features(selector.get_support())
        return rows

    def predict(self, features: Floats) -> Floats:
        """Return the score of each row of `features`."""
        return predict_scores(self._steps, features, self._as_logits)

    def explain_rows(self, rows: EncodedRows) -> Contributions | None:
        """Return the result for `rows` of the first of `EXPLAINERS` that applies, if any does."""
        for explainer in EXPLAINERS:
            result = explainer(self._steps, rows)
            if result is not None:
                return result
        return None

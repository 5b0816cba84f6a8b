"""The usual learners as plain arrays, which score and explain rows without scikit-learn or LightGBM.

Importing those libraries takes longer than deciding a table. Any other learner is loaded as an estimator.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy  # It loads `special`, which is slow to import, on first use.

from mogecash.learners.cut_points import assign_bins
from mogecash.learners.quickscorer import QuickScorer
from mogecash.models.lightgbm_text import TreeFields
from mogecash.models.shapley import Contributions, EncodedRows
from mogecash.utils.typing import Floats, Ints

if TYPE_CHECKING:
    from mogecash.models.tree_shap import TreeExplainer


class Scorer(ABC):
    """A fitted function from encoded features to scores."""

    feature_dtype: Any = float
    """The type in which it takes the features that are explained."""
    is_linear: bool = False
    """Whether the score is a weighted sum of the features, or the logistic function of one."""

    @abstractmethod
    def predict(self, features: Floats) -> Floats:
        """Return the score of each row of `features`."""

    def explain_rows(self, rows: EncodedRows) -> Contributions | None:
        """Return the exact contributions to the scores of `rows`, or None if only permutation can give them."""
        return None


@dataclass(eq=False)
class LinearForm(Scorer):
    """The score `features @ weights + intercept`, or its logistic function if `is_logistic`."""

    weights: Floats
    intercept: float
    is_logistic: bool
    is_linear = True

    def compute_margins(self, features: Floats) -> Floats:
        """Return the weighted sum of each row of `features`, before any logistic function."""
        return features @ self.weights + self.intercept

    def predict(self, features: Floats) -> Floats:
        """Return the score of each row of `features`."""
        margins = self.compute_margins(features)
        return scipy.special.expit(margins) if self.is_logistic else margins

    def explain_rows(self, rows: EncodedRows) -> Contributions:
        """Return each weight times the difference between its feature in `rows` and that feature's mean."""
        values = rows.sum_by_source((rows.features - rows.means) * self.weights)
        margins = Contributions(float(self.compute_margins(rows.means)), values)
        return margins.apply_link(scipy.special.expit) if self.is_logistic else margins


@dataclass(eq=False)
class StepFunctions(Scorer):
    """An AdditiveRegressor: `intercept` plus, for each column, the one of its `effects` that its `edges` select.

    A column's last effect is that of a missing value.
    """

    intercept: float
    edges: Sequence[Floats]
    effects: Sequence[Floats]

    def predict(self, features: Floats) -> Floats:
        """Return the score of each row of `features`."""
        return sum(self._list_effects(features), np.array(self.intercept))

    def explain_rows(self, rows: EncodedRows) -> Contributions:
        """Return the effects for `rows`, each of which has a mean of zero over the training rows."""
        effects = np.column_stack(self._list_effects(rows.features))
        return Contributions(self.intercept, rows.sum_by_source(effects))

    def _list_effects(self, features: Floats) -> list[Floats]:
        return list(map(np.take, self.effects, assign_bins(features, self.edges)))


@dataclass(eq=False)
class TreeSum(Scorer):
    """The sum of LightGBM's `trees`, or its logistic function if `is_logistic`."""

    trees: list[TreeFields]
    is_logistic: bool

    def predict(self, features: Floats) -> Floats:
        """Return the score of each row of `features`."""
        return self._quickscorer.predict(features)

    def explain_rows(self, rows: EncodedRows) -> Contributions:
        """Return the TreeSHAP values of `rows`."""
        values = rows.sum_by_source(self._explainer.compute_values(rows.features))
        sums = Contributions(self._explainer.baseline, values)
        return sums.apply_link(scipy.special.expit) if self.is_logistic else sums

    @cached_property
    def _quickscorer(self) -> QuickScorer:
        return QuickScorer(self.trees, self.is_logistic)

    @cached_property
    def _explainer(self) -> "TreeExplainer":
        from mogecash.models.tree_shap import TreeExplainer  # It imports numba.

        return TreeExplainer(self.trees)


@dataclass(eq=False)
class DecisionTree(Scorer):
    """A tree of scikit-learn's, as arrays by node. A leaf has negative `left_children` and `right_children`."""

    split_features: Ints
    thresholds: Floats
    left_children: Ints
    right_children: Ints
    scores: Floats
    feature_dtype = np.float32

    def predict(self, features: Floats) -> Floats:
        """Return the score of each row of `features`, which has no missing values."""
        node_indices = np.zeros(len(features), np.intp)
        row_indices = np.arange(len(features))
        for _ in self.scores:  # No path has more nodes than the tree, unless a damaged file has a cycle.
            row_indices = row_indices[self.left_children[node_indices[row_indices]] >= 0]
            if not len(row_indices):
                break
            nodes = node_indices[row_indices]
            goes_left = features[row_indices, self.split_features[nodes]] <= self.thresholds[nodes]
            node_indices[row_indices] = np.where(
                goes_left, self.left_children[nodes], self.right_children[nodes]
            )
        return self.scores[node_indices]


@dataclass(eq=False)
class NeuralNetwork(Scorer):
    """A perceptron with the `weights` and `intercepts` of each layer: rectified hidden units and a logistic output."""

    weights: Sequence[Floats]
    intercepts: Sequence[Floats]

    def predict(self, features: Floats) -> Floats:
        """Return the score of each row of `features`."""
        *hidden_layers, (output_weights, output_intercept) = zip(self.weights, self.intercepts, strict=True)
        for weights, intercepts in hidden_layers:
            features = np.maximum(features @ weights + intercepts, 0)
        return scipy.special.expit(features @ output_weights + output_intercept).ravel()

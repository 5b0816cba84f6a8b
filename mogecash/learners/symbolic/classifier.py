"""The scikit-learn estimator of the symbolic learner."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from mogecash.learners.base import BaseBinaryClassifier, ParamRange
from mogecash.learners.symbolic.formula import Formula, average_formulas, compute_logits, format_formula
from mogecash.utils.errors import InputError
from mogecash.utils.typing import Floats

SELECTION_METHODS = ("tournament", "lexicase", "flex", "nsga2", "flex_nsga2", "random", "nsga2_subgroup")
_MAX_SEED = 2**31 - 1


class SymbolicClassifier(BaseBinaryClassifier):
    """A logistic regression on evolved expression trees.

    docs/symbolic.md describes the method.

    Parameters
    ----------
    population : int, default=100
        The number of individuals in each generation.
    generations : int, default=100
        The maximum number of generations.
    selection : str, default="nsga2"
        The method that selects parents and survivors: "tournament", "lexicase", "flex", "nsga2",
        "flex_nsga2", "nsga2_subgroup", or "random", which keeps the initial population.
    max_depth : int, default=3
        The maximum number of levels of functions in a tree, from 1 to 10.
    max_dim : int, default=32
        The maximum number of trees in a model.
    validation_fraction : float, default=0.2
        The fraction of rows, from 0 to 0.5, that is held out from the evolution to stop it and to select
        the model. With 0, or with too few rows of a label, every generation runs on all rows.
    n_iter_no_change : int, default=10
        The evolution stops after this many generations without a lower loss on the held-out rows.
    tradeoff : float, default=0.0
        Which formula of the final front predicts, from 0 (the lowest loss) to 1 (the fairest, or the
        smallest if `fit` got no `sensitive_features`). Changing it needs no new fit.
    random_state : int, RandomState or None, default=0
        The seed of the search.

    Attributes
    ----------
    formulas_ : list of dict
        The final front, by ascending loss. Each formula maps its terms to their coefficients.
    sizes_ : list of int
        The number of nodes in each of `formulas_`.
    complexity_ : int
        The number of nodes in the formula that `tradeoff` selects.
    classes_ : ndarray of shape (2,)
        The class labels.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names seen in `fit`. Defined only if `X` had names that are all strings.
    """

    param_constraints: ClassVar = {
        "population": ParamRange(Integral, 2),
        "generations": ParamRange(Integral, 0),
        "selection": SELECTION_METHODS,
        "max_depth": ParamRange(Integral, 1, 10),
        "max_dim": ParamRange(Integral, 1),
        "validation_fraction": ParamRange(Real, 0, 0.5),
        "n_iter_no_change": ParamRange(Integral, 1),
        "tradeoff": ParamRange(Real, 0, 1),
    }

    def __init__(
        self,
        *,
        population: int = 100,
        generations: int = 100,
        selection: str = "nsga2",
        max_depth: int = 3,
        max_dim: int = 32,
        validation_fraction: float = 0.2,
        n_iter_no_change: int = 10,
        tradeoff: float = 0.0,
        random_state: Any = 0,
    ) -> None:
        self.population = population
        self.generations = generations
        self.selection = selection
        self.max_depth = max_depth
        self.max_dim = max_dim
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.tradeoff = tradeoff
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, sensitive_features: Any = None) -> Self:
        """Evolve a front of formulas that trade loss against unfairness.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Numeric features without missing values.
        y : array-like of shape (n_samples,)
            Labels of two classes.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights. A weight counts as that many rows.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns), optional
            Each value of each column is a group. Prediction does not need them.

        Returns
        -------
        self : SymbolicClassifier
            The fitted estimator.
        """
        # These modules import numba, which prediction does not need.
        from mogecash.learners.symbolic.finishing import build_front
        from mogecash.learners.symbolic.model_search import search_model

        data = self._validate_training_data(X, y, sample_weight, sensitive_features).merge_duplicates()
        evolution, selected = search_model(
            data,
            selection=self.selection,
            population=self.population,
            generations=self.generations,
            max_depth=self.max_depth,
            max_dim=self.max_dim,
            validation_fraction=self.validation_fraction,
            n_iter_no_change=self.n_iter_no_change,
            seed=int(check_random_state(self.random_state).randint(_MAX_SEED)),
        )
        front = build_front(evolution, selected, data)
        self.formulas_ = [formula for formula, _ in front]
        self.sizes_ = [node_count for _, node_count in front]
        return self

    def decision_function(self, X: Any) -> Floats:
        """Return the log-odds of `classes_[1]` for each row of `X`."""
        return compute_logits(self.get_selected_formula(), self._validate_features(X))

    def predict_proba(self, X: Any) -> Floats:
        """Return the probability of each of `classes_` for each row of `X`."""
        scores = self.decision_function(X)
        return expit(np.column_stack([-scores, scores]))

    def predict(self, X: Any) -> Any:
        """Return the more probable class label for each row of `X`."""
        is_positive = self.decision_function(X) > 0
        return self.classes_[is_positive.astype(int)]

    @property
    def complexity_(self) -> int:
        """The number of function and column nodes in the selected formula."""
        index = self._get_selected_index()
        return self.sizes_[index]

    def formula(self, feature_names: Sequence[str] | None = None) -> str:
        """Return `decision_function` as an expression.

        Parameters
        ----------
        feature_names : sequence of str, optional
            One name for each column. The default is `feature_names_in_`, or else x0, x1 and so on.

        Returns
        -------
        expression : str
            The selected formula. Names that are not plain words are quoted with backticks.
        """
        check_is_fitted(self)
        if feature_names is None:
            default_names = [f"x{index}" for index in range(self.n_features_in_)]
            feature_names = getattr(self, "feature_names_in_", default_names)
        return format_mean_formula([self], [feature_names])

    def get_selected_formula(self) -> Formula:
        """Return the element of `formulas_` that `tradeoff` selects."""
        index = self._get_selected_index()
        return self.formulas_[index]

    def _get_selected_index(self) -> int:
        check_is_fitted(self)
        # `tradeoff` may have been set since `fit` validated it.
        if not 0 <= self.tradeoff <= 1:
            raise InputError(f"tradeoff is {self.tradeoff}. Give a number from 0 to 1.")
        return round(self.tradeoff * (len(self.formulas_) - 1))


def format_mean_formula(models: Sequence[SymbolicClassifier], feature_names: Sequence[Sequence[str]]) -> str:
    """Return one expression for the mean logit of `models`, given the `feature_names` of each model."""
    formulas = [model.get_selected_formula() for model in models]
    for model, names in zip(models, feature_names, strict=True):
        if len(names) != model.n_features_in_:
            raise InputError(f"Got {len(names)} names for {model.n_features_in_} columns. Give one for each.")
    return format_formula(average_formulas(formulas, feature_names))

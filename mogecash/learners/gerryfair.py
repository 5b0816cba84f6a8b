"""GerryFair (Kearns et al. 2018): fictitious play between a cost-sensitive learner and a subgroup auditor."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np

from mogecash.learners.base import BaseBinaryClassifier, ParamRange
from mogecash.learners.training_data import TrainingData
from mogecash.metrics.linear_auditor import LinearAuditor
from mogecash.utils.typing import Bools, Floats

_MAX_MULTIPLIER = 15  # The bound on the auditor's Lagrange multiplier, C in the paper.
_MIN_ITERATIONS = 5
_AUDITED_LABELS = {"fp": 0, "fn": 1}  # The label of the rows that each error rate is taken over.
_TREE_COUNT = 10
_TREE_DEPTH = 3
_LEARNING_RATE = 0.4

# Fits a regression to each row's cost of predicting 1 rather than 0, and returns it as one voter's parameters.
CostRegressor = Callable[[Floats], Floats]


class GerryFairClassifier(BaseBinaryClassifier):
    """A voting ensemble trained against an auditor that finds the subgroup with the largest violation.

    docs/symbolic.md describes the method.

    Parameters
    ----------
    gamma : float, default=0.005
        The subgroup violation that the auditor tolerates. Values above about 0.03 seldom have an effect.
    fairness : {"fp", "fn"}, default="fp"
        The error rate to equalise: that of false positives or of false negatives.
    learner : {"linear", "boosted"}, default="linear"
        The regression of costs on features: least squares, or gradient-boosted trees.
    max_iter : int, default=100
        The maximum number of iterations, each of which adds a voter.

    Attributes
    ----------
    voters_ : ndarray
        The parameters of the voters. A linear voter is its coefficients, then its intercept. A boosted voter
        has the shape (trees, nodes, 2): nodes are in heap order from index 1, and each holds a column index,
        then a threshold or a leaf value.
    n_iter_ : int
        The number of iterations that were run, and so of voters.
    classes_ : ndarray of shape (2,)
        The class labels.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names seen in `fit`. Defined only if `X` had names that are all strings.
    """

    param_constraints: ClassVar = {
        "gamma": ParamRange(Real, 0),
        "fairness": tuple(_AUDITED_LABELS),
        "learner": ("linear", "boosted"),
        "max_iter": ParamRange(Integral, 1),
    }

    def __init__(
        self, *, gamma: float = 0.005, fairness: str = "fp", learner: str = "linear", max_iter: int = 100
    ) -> None:
        self.gamma = gamma
        self.fairness = fairness
        self.learner = learner
        self.max_iter = max_iter

    def fit(self, X: Any, y: Any, sample_weight: Any = None, sensitive_features: Any = None) -> Self:
        """Fit the voters.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Numeric features without missing values.
        y : array-like of shape (n_samples,)
            Labels of two classes.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights. A weight counts as that many rows.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns), optional
            The subgroups are half-spaces of these columns. Without them there is one voter and no audit.

        Returns
        -------
        self : GerryFairClassifier
            The fitted estimator.
        """
        data = self._validate_training_data(X, y, sample_weight, sensitive_features).merge_duplicates()
        make_regressor = _make_linear_regressor if self.learner == "linear" else _make_boosted_regressor
        voters = self._fit_voters(data, make_regressor(data))
        self.voters_ = np.array(voters)
        self.n_iter_ = len(voters)
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Return the fraction of voters for each of `classes_`, for each row of `X`.

        `gamma` bounds the violation of these fractions, not that of the majority's decisions.
        """
        columns = np.ascontiguousarray(self._validate_features(X).T, dtype=float)
        vote_fractions = sum(_predict_votes(voter, columns) for voter in self.voters_) / len(self.voters_)
        return np.column_stack([1 - vote_fractions, vote_fractions])

    def predict(self, X: Any) -> Any:
        """Return the class label with the majority of the votes, for each row of `X`."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def _fit_voters(self, data: TrainingData, fit_voter: CostRegressor) -> list[Floats]:
        """Run fictitious play on `data`, and return the learner's best response in each iteration."""
        error_costs = 1 - 2 * data.labels
        voters = [fit_voter(error_costs)]
        if not data.has_sensitive_features:
            return voters

        columns = np.ascontiguousarray(data.features.T, dtype=float)
        is_audited = data.labels == _AUDITED_LABELS[self.fairness]
        indices = data.resampled_indices
        auditor = LinearAuditor(data.sensitive_features[indices], is_audited[indices])
        audit_weights = data.weights * is_audited / data.weights[is_audited].sum()
        centered_sensitive_features = data.sensitive_features - audit_weights @ data.sensitive_features

        vote_counts = np.zeros(len(error_costs))
        fairness_costs = np.zeros(len(error_costs))
        previous_error = previous_violation = None
        for iteration in range(1, self.max_iter):
            vote_counts += _predict_votes(voters[-1], columns)
            vote_fractions = vote_counts / iteration
            error = data.average_rows(abs(vote_fractions - data.labels))
            violation = auditor.compute_violations(vote_fractions[None, indices])[0]
            has_converged = error == previous_error or violation == previous_violation
            if violation >= self.gamma:
                # Raise the cost of predicting 1 in the subgroup with the higher rate, and lower it elsewhere.
                is_favored = (
                    centered_sensitive_features @ auditor.compute_coefficients(vote_fractions[indices]) > 0
                )
                fairness_costs += _MAX_MULTIPLIER * is_audited * (is_favored - audit_weights @ is_favored)
            elif has_converged and iteration >= _MIN_ITERATIONS:
                break
            previous_error = error
            previous_violation = violation
            voters.append(fit_voter(error_costs + fairness_costs / iteration))
        return voters


def _make_linear_regressor(data: TrainingData) -> CostRegressor:
    """Return a function that fits costs to the features of `data` by weighted least squares."""
    normalized_weights = data.weights / data.weights.sum()
    root_weights = np.sqrt(normalized_weights)
    means = normalized_weights @ data.features
    design = (data.features - means) * root_weights[:, None]
    # An infinite scale gives a constant column a coefficient of zero.
    scales = np.where(np.ptp(data.features, axis=0) > 0, np.linalg.norm(design, axis=0), np.inf)
    design /= scales
    inverse_gram = np.linalg.pinv(design.T @ design, rcond=1e-10, hermitian=True)

    def fit_voter(costs: Floats) -> Floats:
        coefficients = inverse_gram @ (costs * root_weights @ design) / scales
        intercept = normalized_weights @ costs - means @ coefficients
        return np.append(coefficients, intercept)

    return fit_voter


def _make_boosted_regressor(data: TrainingData) -> CostRegressor:
    """Return a function that fits costs to the features of `data` with a few shallow boosted trees."""
    import lightgbm

    params = {
        "objective": "l2",
        "max_depth": _TREE_DEPTH,
        "num_leaves": 2**_TREE_DEPTH,
        "learning_rate": _LEARNING_RATE,
        # The minimum size of a leaf is a weight, because one row here may be many merged duplicates.
        "min_data_in_leaf": 1,
        "min_data_in_bin": 1,
        "min_sum_hessian_in_leaf": min(10, data.weights.sum() / 20),
        "max_bin": 63,
        "n_jobs": 1,
        "force_col_wise": True,
        "deterministic": True,
        "verbosity": -1,
    }
    dataset = lightgbm.Dataset(data.features, data.labels, weight=data.weights, params=params).construct()

    def fit_voter(costs: Floats) -> Floats:
        booster = lightgbm.train(params, dataset.set_label(costs), _TREE_COUNT, keep_training_booster=True)
        voter = np.zeros((_TREE_COUNT, 2 ** (_TREE_DEPTH + 1), 2))
        # LightGBM returns fewer trees if it finds no more splits.
        for heap, tree in zip(voter, booster.dump_model()["tree_info"], strict=False):
            _copy_subtree(tree["tree_structure"], heap, 1)
        return voter

    return fit_voter


def _copy_subtree(node: dict[str, Any], heap: Floats, index: int) -> None:
    """Copy the LightGBM subtree `node` into `heap` at `index`. A shallow leaf is repeated to the last level."""
    if index >= 2**_TREE_DEPTH:
        heap[index, 1] = node["leaf_value"]
        return
    heap[index] = node.get("split_feature", 0), node.get("threshold", 0)
    _copy_subtree(node.get("left_child", node), heap, 2 * index)
    _copy_subtree(node.get("right_child", node), heap, 2 * index + 1)


def _predict_votes(voter: Floats, columns: Floats) -> Bools:
    """Return whether `voter` predicts that 1 is the cheaper label, for `columns` of shape (columns, rows)."""
    if voter.ndim == 1:
        # Unlike a matrix product, this adds in the same order for any number of rows.
        terms = (coefficient * column for coefficient, column in zip(voter[:-1], columns, strict=True))
        return sum(terms, voter[-1]) < 0
    row_indices = np.arange(columns.shape[1])
    costs = np.zeros(columns.shape[1])
    for heap in voter:
        split_columns = heap[:, 0].astype(int)
        node_values = heap[:, 1]
        node_indices = np.ones_like(row_indices)
        for _ in range(_TREE_DEPTH):
            is_right = columns[split_columns[node_indices], row_indices] > node_values[node_indices]
            node_indices = 2 * node_indices + is_right
        costs += node_values[node_indices]
    return costs < 0

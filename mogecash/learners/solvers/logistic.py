"""Fits a LogisticRegression by SAG or SAGA in vectorized loops, on the rows that scikit-learn would draw.

scikit-learn's own loops defer each feature's updates, which pays only on sparse features.
"""

from numbers import Real
from typing import Any

import numpy as np
import sklearn
from scipy import sparse
from sklearn.base import clone
from sklearn.utils.class_weight import compute_class_weight

from mogecash.utils.typing import Floats

_MIN_CELL_COUNT = 20_000  # A smaller fit does not repay loading the compiled code.
_TOLERANCE = 1e-7
# From this release on, scikit-learn scales the weights to a mean of 1, and its step size allows for them.
_NORMALIZES_WEIGHTS = tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 10)


def fit_logistic(learner: Any, features: Any, labels: Any, **fit_params: Any) -> None:
    """Fit `learner` as `learner.fit(features, labels, **fit_params)` does in double precision, for 0/1 `labels`."""
    if not _should_compile(learner, features):
        learner.fit(features, labels, **fit_params)
        return
    rows = np.ascontiguousarray(features, float)
    weights = np.ones(len(rows)) * fit_params.get("sample_weight", 1)
    # One epoch of scikit-learn's validates the parameters, and shows whether its release has the same algorithm.
    reference = clone(learner).set_params(max_iter=1).fit(rows, labels, **fit_params)
    weights *= _compute_class_weights(learner, labels, weights)[labels]
    expected = np.append(reference.coef_, reference.intercept_)
    actual, _ = _fit_coefficients(reference, rows, labels, weights)
    if not np.allclose(actual, expected, rtol=0, atol=_TOLERANCE * np.abs(expected).max()):
        learner.fit(features, labels, **fit_params)
        return
    coefficients, epoch_count = _fit_coefficients(learner, rows, labels, weights)
    vars(learner).update(vars(reference) | learner.get_params())
    learner.coef_ = coefficients[None, :-1].astype(features.dtype)
    learner.intercept_ = coefficients[-1:].astype(features.dtype)
    learner.n_iter_ = np.array([epoch_count], np.int32)


def _should_compile(learner: Any, features: Any) -> bool:
    if learner.solver not in ("sag", "saga") or sparse.issparse(features):
        return False
    has_integers = isinstance(learner.random_state, int) and isinstance(learner.max_iter, int)
    is_float = features.dtype.kind == "f"
    return has_integers and is_float and learner.max_iter > 1 and features.size >= _MIN_CELL_COUNT


def _compute_class_weights(learner: Any, labels: Any, weights: Floats) -> Floats:
    return compute_class_weight(learner.class_weight, classes=np.arange(2), y=labels, sample_weight=weights)


def _fit_coefficients(learner: Any, features: Floats, labels: Any, weights: Floats) -> tuple[Floats, int]:
    """Return the coefficients for the parameters of `learner`, with the intercept last, and the number of epochs."""
    from mogecash.learners.solvers.sag_kernel import run_epochs

    row_count = len(features)
    strength = 1 / learner.C if isinstance(getattr(learner, "C", None), Real) else learner.alpha
    l1_ratio = learner.l1_ratio or 0.0
    squared_norms = np.einsum("ij,ij->i", features, features) + learner.fit_intercept
    total_weight = row_count
    if _NORMALIZES_WEIGHTS:
        total_weight = weights.sum()
        weights = weights * (row_count / total_weight)
        squared_norms *= weights
    l1_penalty = strength * l1_ratio / total_weight
    l2_penalty = strength * (1 - l1_ratio) / total_weight
    lipschitz_constant = squared_norms.max() / 4 + l2_penalty
    is_saga = learner.solver == "saga"
    step_size = 1 / lipschitz_constant
    if is_saga:
        step_size = 1 / (2 * lipschitz_constant + min(2 * row_count * l2_penalty, lipschitz_constant))
    seed = np.random.RandomState(learner.random_state).randint(1, np.iinfo(np.int32).max)
    return run_epochs(
        features,
        labels.astype(float),
        weights,
        (float(step_size), float(l1_penalty), float(l2_penalty), float(learner.tol)),
        is_saga,
        bool(learner.fit_intercept),
        learner.max_iter,
        seed,
    )

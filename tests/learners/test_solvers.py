"""The faster fits against scikit-learn's own."""

from unittest.mock import patch

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

from mogecash.learners.solvers import logistic, mlp
from mogecash.learners.specs import get_class_spec

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
FEATURES = RNG.standard_normal((230, 5), np.float32)
LABELS = (FEATURES[:, 0] + FEATURES[:, 1] * FEATURES[:, 2] + RNG.normal(size=230) > 0.5).astype(int)
WEIGHTS = RNG.uniform(0.5, 2, 230)
with_and_without_weights = pytest.mark.parametrize(
    "fit_params", [{}, {"sample_weight": WEIGHTS}], ids=["unweighted", "weighted"]
)


def fit_by_spec(learner, **fit_params):
    learner = clone(learner)
    get_class_spec(learner).fit(learner, FEATURES, LABELS, **fit_params)
    return learner


@pytest.fixture
def compile_small_fits(monkeypatch):
    monkeypatch.setattr(logistic, "_MIN_CELL_COUNT", 0)


@with_and_without_weights
@pytest.mark.parametrize(
    "params",
    [
        {"solver": "adam", "activation": "relu"},
        {"solver": "adam", "activation": "identity", "early_stopping": True, "n_iter_no_change": 2},
        {"solver": "sgd", "activation": "tanh", "learning_rate": "invscaling", "n_iter_no_change": 2},
        {"solver": "sgd", "learning_rate": "adaptive", "tol": 0.1, "n_iter_no_change": 1, "shuffle": False},
        {"solver": "sgd", "activation": "logistic", "batch_size": 64, "nesterovs_momentum": False},
        {"solver": "lbfgs", "activation": "relu"},
    ],
    ids=lambda params: "-".join(map(str, params.values())),
)
def test_fit_mlp_equals_stock_fit(params, fit_params):
    learner = MLPClassifier((6, 1, 3), alpha=0.1, max_iter=14, random_state=3, **params)
    expected = clone(learner).fit(FEATURES, LABELS, **fit_params)
    assert mlp._is_trainer_compatible()
    actual = fit_by_spec(learner, **fit_params)
    assert type(actual) is MLPClassifier
    assert actual.n_iter_ == expected.n_iter_
    assert actual.loss_ == pytest.approx(expected.loss_)
    np.testing.assert_array_equal(actual.predict_proba(FEATURES), expected.predict_proba(FEATURES))


def test_mlp_trainer_is_rejected_if_it_disagrees_with_stock_fit(monkeypatch):
    monkeypatch.setattr(mlp, "_apply_derivative", lambda *_: None)
    assert not mlp._is_trainer_compatible.__wrapped__()


@with_and_without_weights
@pytest.mark.parametrize("max_iter", [40, -1])
@pytest.mark.parametrize(("kernel", "gamma"), [("rbf", 0.2), ("rbf", 100.0), ("sigmoid", 0.1)])
def test_fit_svc_equals_stock_fit(kernel, gamma, max_iter, fit_params):
    learner = SVC(kernel=kernel, gamma=gamma, coef0=0.3, max_iter=max_iter, class_weight="balanced")
    expected = clone(learner).fit(FEATURES, LABELS, **fit_params)
    actual = fit_by_spec(learner, **fit_params)
    assert actual.get_params() == expected.get_params()
    assert vars(actual).keys() == vars(expected).keys()
    np.testing.assert_allclose(
        actual.decision_function(FEATURES), expected.decision_function(FEATURES), atol=1e-6
    )


@pytest.mark.slow
@pytest.mark.usefixtures("compile_small_fits")
@with_and_without_weights
@pytest.mark.parametrize(
    "params",
    [
        {"solver": "sag", "C": 0.1, "class_weight": "balanced"},
        {"solver": "sag", "C": np.inf, "max_iter": 3, "fit_intercept": False},
        {"solver": "saga", "C": 0.02, "l1_ratio": 1},
        {"solver": "saga", "C": 0.1, "l1_ratio": 0.4, "class_weight": {0: 0.2, 1: 0.8}},
    ],
    ids=lambda params: "-".join(map(str, params.values())),
)
def test_fit_logistic_equals_stock_fit(params, fit_params):
    learner = LogisticRegression(random_state=3, **params)
    expected = clone(learner).fit(FEATURES.astype(float), LABELS, **fit_params)
    with patch.object(logistic, "_fit_coefficients", wraps=logistic._fit_coefficients) as solve:
        actual = fit_by_spec(learner, **fit_params)
    assert solve.call_count == 2  # The first call is the comparison of one epoch.
    assert actual.get_params() == expected.get_params()
    assert actual.n_iter_ == expected.n_iter_
    np.testing.assert_allclose(actual.predict_proba(FEATURES), expected.predict_proba(FEATURES), atol=1e-6)


@pytest.mark.usefixtures("compile_small_fits")
def test_fit_logistic_uses_stock_fit_if_first_epoch_disagrees(monkeypatch):
    monkeypatch.setattr(logistic, "_fit_coefficients", lambda *_: (np.zeros(6), 1))
    learner = LogisticRegression(solver="sag", random_state=3)
    np.testing.assert_array_equal(fit_by_spec(learner).coef_, learner.fit(FEATURES, LABELS).coef_)


@pytest.mark.usefixtures("compile_small_fits")
@pytest.mark.parametrize(
    "learner",
    [
        MLPClassifier(alpha=-1),
        SVC(gamma=0.1, C=-1),
        LogisticRegression(solver="sag", l1_ratio=1, random_state=0),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_invalid_parameter_raises_stock_error(learner):
    with pytest.raises(ValueError) as expected:  # noqa: PT011
        clone(learner).fit(FEATURES, LABELS)
    with pytest.raises(ValueError) as actual:  # noqa: PT011
        fit_by_spec(learner)
    assert str(actual.value) == str(expected.value)

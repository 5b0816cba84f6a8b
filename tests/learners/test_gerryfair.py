"""GerryFairClassifier, against a direct implementation of the paper's algorithm."""

import numpy as np
import pytest
import skops.io
from sklearn.linear_model import LinearRegression
from sklearn.utils.estimator_checks import check_estimator

from mogecash.learners.gerryfair import GerryFairClassifier
from mogecash.utils.errors import InputError

ROW_COUNT = 600
LEARNERS = ["linear", pytest.param("boosted", marks=pytest.mark.slow)]


@pytest.fixture(scope="module")
def biased_data():
    rng = np.random.default_rng(0)
    sensitive_features = np.column_stack([rng.integers(2, size=ROW_COUNT), rng.normal(size=ROW_COUNT)])
    X = np.column_stack([sensitive_features, rng.normal(size=(ROW_COUNT, 2))])
    y = (X @ [1.5, 0.5, 1.5, 1] + rng.logistic(size=ROW_COUNT) > 0.7).astype(int)
    return X, y, sensitive_features


def audit_subgroups(probabilities, sensitive_features, is_audited):
    """Return the violation, and a mask over the audited rows of the subgroup with the lower rate."""
    deviations = probabilities[is_audited] - probabilities[is_audited].mean()
    audited_features = sensitive_features[is_audited]
    in_subgroup = LinearRegression().fit(audited_features, deviations).predict(audited_features) < 0
    return abs(deviations[in_subgroup].sum()) / len(is_audited), in_subgroup


def test_fit_matches_published_algorithm(biased_data):
    X, y, sensitive_features = biased_data
    gamma = 0.001
    max_iter = 12
    costs = 1.0 - 2 * y
    vote_counts = 0
    fairness_costs = 0
    for iteration in range(1, max_iter + 1):
        vote_counts += LinearRegression().fit(X, costs).predict(X) < 0
        violation, in_subgroup = audit_subgroups(vote_counts / iteration, sensitive_features, y == 0)
        if violation >= gamma:
            fairness_costs += 15 * (in_subgroup.mean() - in_subgroup)
        costs[y == 0] = 1 + fairness_costs / iteration

    model = GerryFairClassifier(gamma=gamma, max_iter=max_iter).fit(
        X, y, sensitive_features=sensitive_features
    )
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], vote_counts / max_iter)


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize(("fairness", "audited_label"), [("fp", 0), ("fn", 1)])
def test_small_gamma_reduces_violation(biased_data, learner, fairness, audited_label):
    X, y, sensitive_features = biased_data

    def fit_model(gamma):
        model = GerryFairClassifier(gamma=gamma, fairness=fairness, learner=learner)
        return model.fit(X, y, sensitive_features=sensitive_features)

    def compute_violation(model):
        violation, _ = audit_subgroups(model.predict_proba(X)[:, 1], sensitive_features, y == audited_label)
        return violation

    unconstrained = fit_model(gamma=1)
    constrained = fit_model(gamma=0.005)
    assert compute_violation(unconstrained) > 0.015
    assert compute_violation(constrained) < 0.007
    assert unconstrained.n_iter_ == 5
    assert constrained.score(X, y) > 0.72


def test_boosted_learner_fits_nonlinear_boundary():
    train, test = np.random.default_rng(0).normal(size=(2, 400, 3))

    def compute_accuracy(learner):
        model = GerryFairClassifier(learner=learner).fit(train, abs(train[:, 1]) > 0.7)
        return model.score(test, abs(test[:, 1]) > 0.7)

    assert compute_accuracy("linear") < 0.65
    assert compute_accuracy("boosted") > 0.95


@pytest.mark.parametrize("learner", LEARNERS)
def test_weighted_model_equals_repeated_rows_after_saving(biased_data, learner):
    X, y, sensitive_features = biased_data
    weights = np.arange(ROW_COUNT) % 3
    indices = np.repeat(np.arange(ROW_COUNT), weights)
    weighted = GerryFairClassifier(learner=learner, max_iter=6).fit(X, y, weights, sensitive_features)
    repeated = GerryFairClassifier(learner=learner, max_iter=6)
    repeated.fit(X[indices], y[indices], None, sensitive_features[indices])
    loaded = skops.io.loads(skops.io.dumps(weighted), trusted=[GerryFairClassifier])
    np.testing.assert_array_equal(loaded.predict_proba(X), repeated.predict_proba(X))


def test_fit_rejects_single_weighted_class(biased_data):
    X, y, _ = biased_data
    with pytest.raises(InputError, match="one class only"):
        GerryFairClassifier().fit(X, y, sample_weight=y)


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["linear", "boosted"])
def test_classifier_passes_estimator_checks(learner):
    check_estimator(GerryFairClassifier(learner=learner), on_skip=None)

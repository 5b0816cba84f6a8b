"""How SymbolicClassifier selects its model: held-out rows, early stopping, the local search and shrinkage."""

from random import Random

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale

from mogecash.learners.symbolic import SymbolicClassifier
from mogecash.learners.symbolic.finishing import estimate_l2_penalty
from mogecash.learners.symbolic.functions import COLUMN, MULTIPLY
from mogecash.learners.symbolic.local_search import AIC_PENALTY, LocalSearch, QuadraticModel
from mogecash.learners.symbolic.search import Evolution, run_evolution
from mogecash.learners.symbolic.training import Trainer
from mogecash.learners.symbolic.trees import make_tree
from mogecash.learners.symbolic.validation import split_rows
from mogecash.learners.training_data import TrainingData
from mogecash.utils.errors import InputError


def make_data(features, labels, weights=None):
    weights = np.ones(len(labels)) if weights is None else weights
    return TrainingData(features, labels.astype(float), weights, features[:, :0])


def draw_linear_rows(row_count, coefficients, seed=0):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(row_count, len(coefficients)))
    return features, rng.random(row_count) < expit(features @ coefficients)


def make_column_terms(columns):
    return [(make_tree([[COLUMN, column, 1, 1]]), 0.0) for column in columns]


@pytest.fixture
def generation_calls(monkeypatch):
    """Return a list that gains an element for each generation."""
    calls = []
    run_generation = Evolution.run_generation

    def record_generation(self, immigrants=()):
        calls.append(immigrants)
        run_generation(self, immigrants)

    monkeypatch.setattr(Evolution, "run_generation", record_generation)
    return calls


def test_split_rows_partitions_rows_by_label():
    features = np.arange(200.0)[:, None]
    train, held_out = split_rows(make_data(features, np.arange(200) % 4 == 0, 1 + features[:, 0]), 0.2)
    assert np.bincount(held_out.labels.astype(int)).tolist() == [30, 10]
    assert sorted([*train.features[:, 0], *held_out.features[:, 0]]) == list(range(200))
    np.testing.assert_array_equal(held_out.weights, 1 + held_out.features[:, 0])


def test_split_rows_keeps_equal_features_together():
    order = np.random.default_rng(0).permutation(400)
    train, held_out = split_rows(make_data(order[:, None] // 2, order % 2), 0.2)
    assert not set(train.features[:, 0]) & set(held_out.features[:, 0])
    assert len(held_out.labels) == pytest.approx(80, abs=4)


@pytest.mark.parametrize(("positive_count", "fraction"), [(24, 0.2), (100, 0)])
def test_split_rows_holds_nothing_out_for_rare_label_or_zero_fraction(positive_count, fraction):
    data = make_data(np.arange(200.0)[:, None], np.arange(200) < positive_count)
    train, held_out = split_rows(data, fraction)
    assert train is data
    assert held_out is None


@pytest.mark.slow
def test_held_out_losses_match_scikit_learn():
    features, labels = draw_linear_rows(300, [1, -1, 0])
    features = scale(features)
    trainer = Trainer(features.T, labels, np.ones(300), Random(0))
    probabilities = LogisticRegression().fit(features[:200], labels[:200]).predict_proba(features[200:])
    expected = -np.log(probabilities[np.arange(100), labels[200:].astype(int)])
    losses = trainer.compute_held_out_losses(make_column_terms(range(3)), 200)
    np.testing.assert_allclose(losses, expected, atol=0.01)


@pytest.mark.slow
def test_quadratic_model_approximates_refitted_deviances():
    features, labels = draw_linear_rows(2000, [0.25, -0.15, 0.2, 0])
    features[:, 2] += 0.7 * features[:, 0]  # A candidate that is correlated with a term.
    weights = np.random.default_rng(1).uniform(0.5, 2, 2000)

    def compute_deviance(columns):
        model = LogisticRegression(tol=1e-8).fit(features[:, columns], labels, weights)
        probabilities = model.predict_proba(features[:, columns])
        return 2 * log_loss(labels, probabilities, sample_weight=weights, normalize=False)

    individual = Trainer(features.T, labels, weights, Random(0)).fit_individual(make_column_terms([0, 1]))
    model = QuadraticModel(features.T.astype(np.float32), individual, make_data(features, labels, weights))
    expected_gains = [compute_deviance([0, 1]) - compute_deviance([0, 1, added]) for added in (2, 3)]
    expected_costs = [compute_deviance([retained, 2]) - compute_deviance([0, 1, 2]) for retained in (1, 0)]
    np.testing.assert_allclose(model.compute_score_statistics(), expected_gains, rtol=0.05, atol=0.1)
    np.testing.assert_allclose(model.compute_wald_statistics(2), expected_costs, rtol=0.05, atol=0.1)


@pytest.mark.slow
def test_local_search_exchanges_useless_column_for_product():
    features = np.random.default_rng(0).normal(size=(500, 3))
    data = make_data(features, features[:, 0] + 2 * features[:, 1] * features[:, 2] > 0)
    evolution = run_evolution(
        data, selection="nsga2", generations=0, seed=0, population=100, max_depth=1, max_dim=2
    )
    improved = LocalSearch(evolution, 2, AIC_PENALTY).improve_individual(evolution.linear_model)
    assert len(improved.terms) == 2
    assert improved.losses.mean() < 0.3 * evolution.linear_model.losses.mean()


@pytest.mark.slow
def test_local_search_takes_term_from_individual_with_lowest_loss():
    features = np.random.default_rng(0).normal(size=(500, 30))
    data = make_data(features, features[:, 1] * features[:, 2] > 0)
    evolution = run_evolution(
        data, selection="nsga2", generations=0, seed=0, population=2, max_depth=1, max_dim=2
    )
    product = make_tree([[MULTIPLY, 0, 1, 1], [COLUMN, 1, 1, 1], [COLUMN, 2, 1, 1]])
    evolution.run_generation(immigrants=[evolution.trainer.fit_individual([(product, 0.0)])])
    improved = LocalSearch(evolution, 2, AIC_PENALTY).improve_individual(evolution.linear_model)
    assert improved.losses.mean() < 0.3 * evolution.linear_model.losses.mean()


@pytest.mark.slow
@pytest.mark.parametrize("std", [0.15, 0.4])
def test_l2_penalty_recovers_precision_of_coefficients(std):
    coefficients = std * np.resize([1, -1], 30)
    features, labels = draw_linear_rows(3000, coefficients)
    penalty = estimate_l2_penalty(scale(features).T.copy(), make_data(features, labels))
    assert penalty == pytest.approx(1 / std**2, rel=0.25)


@pytest.mark.slow
def test_held_out_rows_reduce_overfitting_on_linear_labels():
    def compute_test_loss(seed, validation_fraction):
        features, labels = draw_linear_rows(3300, np.full(12, 0.25), seed)
        model = SymbolicClassifier(population=16, generations=12, validation_fraction=validation_fraction)
        model.fit(features[:300], labels[:300])
        return log_loss(labels[300:], model.predict_proba(features[300:]))

    gains = [compute_test_loss(seed, 0) - compute_test_loss(seed, 0.2) for seed in range(5)]
    assert np.mean(gains) > 0.01


@pytest.mark.slow
def test_fit_stops_when_held_out_loss_stalls(generation_calls):
    SymbolicClassifier(population=8, n_iter_no_change=5).fit(*draw_linear_rows(300, [1, -1]))
    assert 4 <= len(generation_calls) < 20


@pytest.mark.slow
def test_fit_without_held_out_rows_runs_every_generation(generation_calls):
    model = SymbolicClassifier(population=4, generations=12, validation_fraction=0, n_iter_no_change=1)
    model.fit(*draw_linear_rows(100, [1, 0]))
    assert len(generation_calls) == 12


@pytest.mark.parametrize(("name", "value"), [("validation_fraction", 0.9), ("n_iter_no_change", 0)])
def test_fit_rejects_stopping_parameter_out_of_range(name, value):
    with pytest.raises(InputError, match=f"{name} must be"):
        SymbolicClassifier(**{name: value}).fit(*draw_linear_rows(20, [1]))

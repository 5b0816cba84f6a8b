"""SymbolicClassifier as a whole. test_symbolic_parts.py tests its components."""

import copy
import math
import pickle
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import check_estimator

from mogecash.learners.symbolic import (
    SELECTION_METHODS,
    SymbolicClassifier,
    format_mean_formula,
    model_search,
)
from mogecash.utils.errors import InputError

# The first fit compiles the kernels, unless they are cached.
pytestmark = pytest.mark.slow

SMALL_BUDGET = {"population": 20, "generations": 6, "max_dim": 6}
# The functions as docs/steps.md defines them, on Python floats.
REFERENCE_FUNCTIONS = {
    "exp": math.exp,
    "log": math.log,
    "sqrt": math.sqrt,
    "tanh": math.tanh,
    "sigmoid": lambda a: (1 + math.tanh(a / 2)) / 2,
    "div": lambda a, b: a / b if abs(b) > 0.001 else 0,
    "where": lambda condition, a, b: a if condition else b,
    "clip": lambda a, low, high: min(max(a, low), high),
}


def evaluate_as_python(formula, table):
    """Return the value of `formula` for each row of `table`, without the package's own evaluator."""
    source = re.sub(r"`((?:[^`]|``)*)`", lambda match: f"row[{match[1].replace('``', '`')!r}]", formula)
    code = compile(source, "formula", "eval")
    return [eval(code, row | REFERENCE_FUNCTIONS | {"row": row}) for row in table.to_dict("records")]


def compute_constant_loss(y):
    return log_loss(y, np.full(len(y), y.mean()))


@pytest.fixture(scope="module")
def edge_case_data():
    """Return features with extreme scales and with names that need quoting, their labels and their groups."""
    rng = np.random.default_rng(0)
    groups = rng.integers(2, size=400)
    latent = rng.normal(size=(4, 400))
    X = pd.DataFrame(
        {
            "age": np.round(40 + 12 * latent[0]),
            "hours per-week": 1e-4 * latent[1],
            "job=`x0`": groups,
            "log": 1.7e9 + 50 * latent[2],
            "x1": np.exp(2 * latent[3]),
            "constant": 3.0,
        }
    )
    true_logits = latent[0] * latent[1] + latent[2] + 2 * np.tanh(latent[3]) + 3 * groups * (1 + latent[0])
    y = (true_logits + rng.logistic(size=400) > 0).astype(int)
    return X, y, groups


@pytest.fixture(scope="module")
def fitted_model(edge_case_data):
    X, y, groups = edge_case_data
    return SymbolicClassifier(**SMALL_BUDGET).fit(X, y, sensitive_features=groups)


def test_classifier_passes_estimator_checks():
    check_estimator(SymbolicClassifier(population=6, generations=2, max_dim=4), on_skip=None)


@pytest.mark.parametrize(
    "make_labels",
    [lambda X: X[:, 1] * X[:, 4] > 0.1, lambda X: (X[:, 0] > 0) ^ (X[:, 3] > 0)],
    ids=["product", "xor"],
)
def test_fit_learns_interactions_that_logistic_regression_misses(make_labels):
    train, test = np.random.default_rng(0).normal(size=(2, 400, 6))
    assert LogisticRegression().fit(train, make_labels(train)).score(test, make_labels(test)) < 0.65
    model = SymbolicClassifier(generations=15).fit(train, make_labels(train))
    assert model.score(test, make_labels(test)) > 0.95


@pytest.mark.parametrize("selection", SELECTION_METHODS)
@pytest.mark.parametrize("has_groups", [True, False])
def test_formula_matches_decision_function(edge_case_data, selection, has_groups):
    X, y, groups = edge_case_data
    model = SymbolicClassifier(selection=selection, max_depth=4, **SMALL_BUDGET)
    model.fit(X[:300], y[:300], sensitive_features=groups[:300] if has_groups else None)
    assert log_loss(y[:300], model.predict_proba(X[:300])) < 0.8 * compute_constant_loss(y)
    for tradeoff in (0, 0.5, 1):
        model.set_params(tradeoff=tradeoff)
        expected = model.decision_function(X[300:])
        np.testing.assert_allclose(evaluate_as_python(model.formula(), X[300:]), expected, atol=1e-6)


def test_mean_formula_averages_logits_across_column_sets(edge_case_data, fitted_model):
    X, y, _ = edge_case_data
    subset = X[X.columns[:0:-1]]
    subset_model = SymbolicClassifier(random_state=1, **SMALL_BUDGET).fit(subset[:300], y[:300])
    formula = format_mean_formula([fitted_model, subset_model], [list(X), list(subset)])
    expected = (fitted_model.decision_function(X) + subset_model.decision_function(subset)) / 2
    np.testing.assert_allclose(evaluate_as_python(formula, X), expected, atol=1e-3)


def test_mean_formula_merges_like_terms(edge_case_data, fitted_model):
    X, _, _ = edge_case_data
    assert format_mean_formula([fitted_model, fitted_model], [list(X)] * 2) == fitted_model.formula()


def test_formula_rejects_wrong_name_count(fitted_model):
    with pytest.raises(InputError, match="1 names for 6 columns"):
        fitted_model.formula(["age"])


def test_tradeoff_exchanges_loss_for_fairness_without_refit(edge_case_data, fitted_model):
    X, y, groups = edge_case_data

    def compute_loss_and_unfairness(tradeoff):
        probabilities = copy.copy(fitted_model).set_params(tradeoff=tradeoff).predict_proba(X)
        loss = log_loss(y, probabilities)
        group_losses = [log_loss(y[groups == group], probabilities[groups == group]) for group in (0, 1)]
        return loss, np.abs(np.subtract(group_losses, loss)).mean()

    best_loss, best_unfairness = compute_loss_and_unfairness(tradeoff=0)
    fairest_loss, fairest_unfairness = compute_loss_and_unfairness(tradeoff=1)
    assert best_loss < fairest_loss <= (best_loss + compute_constant_loss(y)) / 2 + 1e-3
    assert fairest_unfairness < best_unfairness
    assert fitted_model.tradeoff == 0


def test_predict_rejects_tradeoff_out_of_range(edge_case_data, fitted_model):
    X, _, _ = edge_case_data
    with pytest.raises(InputError, match="from 0 to 1"):
        copy.copy(fitted_model).set_params(tradeoff=-1).predict(X)


def test_fit_depends_on_seed_but_not_on_row_order_or_group_names(edge_case_data, fitted_model):
    X, y, groups = edge_case_data
    reversed_rows = SymbolicClassifier(**SMALL_BUDGET).fit(X[::-1], y[::-1], sensitive_features=groups[::-1])
    other_seed = SymbolicClassifier(random_state=1, **SMALL_BUDGET).fit(X, y, sensitive_features=groups)
    group_names = np.where(groups, "male", "female")
    named_groups = SymbolicClassifier(**SMALL_BUDGET).fit(X, y, sensitive_features=group_names)
    assert named_groups.formula() == reversed_rows.formula()
    assert reversed_rows.formulas_ == fitted_model.formulas_
    assert other_seed.formulas_ != fitted_model.formulas_


def test_decision_function_is_independent_of_batch_size(edge_case_data, fitted_model):
    X, _, _ = edge_case_data
    single_row_scores = [fitted_model.decision_function(X[row : row + 1])[0] for row in range(20)]
    assert single_row_scores == list(fitted_model.decision_function(X[:20]))


def test_predict_proba_is_finite_for_extreme_values(edge_case_data, fitted_model):
    X, _, _ = edge_case_data
    assert np.isfinite(fitted_model.predict_proba(X[:20] * 1e200)).all()


def test_fit_on_sample_refits_on_all_weighted_rows(edge_case_data, monkeypatch):
    monkeypatch.setattr(model_search, "MAX_ROWS", 100)
    X, y, _ = edge_case_data
    weights = np.where(y, 0.5, 4)
    probabilities = SymbolicClassifier(**SMALL_BUDGET).fit(X, y, weights).predict_proba(X)[:, 1]
    base_rate = np.average(y, weights=weights)
    assert np.average(probabilities, weights=weights) == pytest.approx(base_rate, abs=2e-3)


def test_fit_on_constant_columns_predicts_base_rate():
    model = SymbolicClassifier(**SMALL_BUDGET).fit(np.ones((40, 2)), np.arange(40) < 10)
    assert model.predict_proba([[1, 5]])[0, 1] == pytest.approx(0.25, abs=1e-3)
    assert model.complexity_ == 0


def test_complexity_counts_nodes():
    X = np.random.default_rng(0).normal(size=(300, 3))
    model = SymbolicClassifier(max_dim=1, max_depth=1, generations=10).fit(X, X[:, 0] * X[:, 2] > 0)
    assert re.fullmatch(r"\S+ \+ [\d.]+\*(x0\*x2|x2\*x0)", model.formula())
    assert model.complexity_ == 3


def test_loaded_model_predicts_without_numba(edge_case_data):
    table, y, _ = edge_case_data
    X = table.to_numpy()
    model = SymbolicClassifier(**SMALL_BUDGET).fit(X, y)
    loaded = skops.io.loads(skops.io.dumps(model), trusted=[SymbolicClassifier])
    code = """
import pickle, sys

model, row = pickle.load(sys.stdin.buffer)
print(model.decision_function(row)[0], "numba" in sys.modules)
"""
    stdout = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps((loaded, X[:1])))
    assert stdout.decode().split() == [str(model.decision_function(X)[0]), "False"]


def test_fit_learns_xor_from_few_distinct_rows():
    X = np.random.default_rng(0).integers(2, size=(300, 3))
    y = X[:, 0] ^ X[:, 2]
    assert SymbolicClassifier(generations=3).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize(
    "term",
    ["x99", "x0 +", "print(1)", "x0.real", "'text'", "where(x0)", pytest.param("(" * 999, id="deep_nesting")],
)
def test_predict_rejects_corrupt_term(edge_case_data, fitted_model, term):
    X, _, _ = edge_case_data
    model = copy.copy(fitted_model)
    model.formulas_ = [{"1": 0.0, term: 1.0}]
    with pytest.raises(InputError, match="damaged"):
        model.predict(X)

"""The additive model, cut points, scorecards and rule selection, against scikit-learn and brute force."""

from itertools import combinations_with_replacement

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from mogecash.learners.additive import AdditiveRegressor, BinnedFeatures
from mogecash.learners.cut_points import find_cut_points
from mogecash.learners.forward_selection import ForwardRuleSelector
from mogecash.learners.scorecard import RIDGE_PENALTY, Scorecard


@pytest.mark.parametrize("seed", range(4))
def test_additive_regressor_matches_ridge_on_step_functions(seed):
    rng = np.random.default_rng(seed)
    X = np.c_[rng.normal(size=(900, 3)), rng.integers(4, size=900)].astype(np.float32)
    y = np.sin(X[:, 0]) + (X[:, 3] == 2) + rng.normal(size=900)
    weights = rng.uniform(0.2, 2, 900)
    X[rng.random(900) < 0.1, 0] = np.nan
    binned = BinnedFeatures.from_features(X, [3])
    numeric_columns = [0, 1 + seed % 2]
    columns = [*numeric_columns, 3]

    model = AdditiveRegressor(alpha=2).fit(binned.select_columns(columns), y, weights)

    steps = [X[:, column, None] > binned.edges[column] for column in numeric_columns]
    design = np.column_stack([*steps, np.isnan(X[:, 0]), X[:, 3, None] == range(4)])
    means = np.average(design, axis=0, weights=weights)
    total_variance = (means * (1 - means)).sum()
    expected = Ridge(alpha=2 * total_variance).fit(design, y, weights).predict(design)
    np.testing.assert_allclose(model.predict(X[:, columns]), expected, atol=2e-3)
    np.testing.assert_array_equal(model.predict(X[:, columns]), model.predict(binned.select_columns(columns)))


def test_cut_points_are_round_and_distinct_in_sparse_tail():
    rng = np.random.default_rng(0)
    gains = np.where(rng.random(5000) < 0.9, 0, rng.uniform(1000, 9000, 5000)).astype(np.float32)
    cuts = find_cut_points(gains, 10)
    assert cuts[0] == 0
    assert len(cuts) >= 8
    assert all(cut % 100 == 0 for cut in cuts)
    assert len({(gains > cut).sum() for cut in cuts}) == len(cuts)


def test_cut_points_do_not_isolate_few_rows():
    assert find_cut_points(np.repeat(np.float32([0.1, 0.2, 0.3]), [9, 9, 2]), 10) == [0.1]


@pytest.mark.parametrize("value", [np.nan, 1.0])
def test_cut_points_are_empty_for_constant_column(value):
    assert find_cut_points(np.full(20, value), 10) == []


@pytest.fixture(scope="module")
def rule_data():
    rng = np.random.default_rng(0)
    X = (rng.random((2000, 5)) < 0.4).astype(np.float32)
    y = X @ [0.5, -0.25, 0.1, 0, 0.3] + rng.normal(0, 0.1, 2000)
    return X, y


def test_scorecard_points_are_rounded_ridge_coefficients(rule_data):
    scorecard = Scorecard(max_points=10).fit(*rule_data)
    coefficients = Ridge(alpha=RIDGE_PENALTY).fit(*rule_data).coef_
    assert scorecard.points_.tolist() == np.rint(10 * coefficients / coefficients.max()).tolist()
    assert scorecard.points_.tolist() == [10, -5, 2, 0, 6]
    assert scorecard.complexity_ == 4


def test_scorecard_min_points_match_score_threshold(rule_data):
    X, y = rule_data
    scorecard = Scorecard(max_points=10).fit(X, y)
    scores = scorecard.predict(X)
    totals = X @ scorecard.points_
    for threshold in *np.unique(scores), -9, 9, 0.123:
        np.testing.assert_array_equal(totals >= scorecard.find_min_points(threshold), scores > threshold)


@pytest.fixture(scope="module")
def condition_data():
    """Return eight conditions, and targets that depend on the conjunction of 1 and 4, and on 6."""
    rng = np.random.default_rng(1)
    conditions = rng.random((8, 3000)) < 0.5
    y = 1.0 * (conditions[1] & conditions[4]) - 0.5 * conditions[6] + rng.normal(0, 0.3, 3000)
    return conditions, y


def select_condition_pairs(conditions, y, max_count, directions=(0,) * 8):
    selector = ForwardRuleSelector(conditions, np.ones(len(y)), np.array(directions), allow_pairs=True)
    return [
        (selector.first_conditions[rule], selector.second_conditions[rule])
        for rule in selector.select_rules(y, max_count)
    ]


def test_rule_selector_starts_with_most_correlated_rule(condition_data):
    conditions, y = condition_data
    correlations = {
        (first, second): abs(np.corrcoef(conditions[first] & conditions[second], y)[0, 1])
        for first, second in combinations_with_replacement(range(8), 2)
    }
    assert select_condition_pairs(conditions, y, 1) == [max(correlations, key=correlations.get)]


def test_rule_selector_recovers_true_rules_and_stops_early(condition_data):
    assert select_condition_pairs(*condition_data, 2) == [(1, 4), (6, 6)]
    assert len(select_condition_pairs(*condition_data, 16)) < 16


def test_rule_selector_respects_directions(condition_data):
    assert (6, 6) not in select_condition_pairs(*condition_data, 4, directions=(0, 0, 0, 0, 0, 0, 1, 0))

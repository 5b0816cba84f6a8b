"""The binned scorecard's solver, against known generators, scikit-learn and brute force."""

from datetime import date
from itertools import product

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from mogecash.learners.base import FitContext
from mogecash.learners.binned_scorecard import BinnedScorecard
from mogecash.learners.binned_scorecard.edges import convert_to_date, find_round_edges
from mogecash.learners.binned_scorecard.logistic import LogisticProblem, QuadraticLoss
from mogecash.learners.binned_scorecard.rounding import round_points
from mogecash.learners.binned_scorecard.stepwise import StepwiseSelector
from mogecash.utils.errors import InputError

SKILL, AGE, JOB, COMMUTE, DEBT = range(5)
JOB_EFFECTS = np.array([0.8, -0.8, 0.0, 0.8])


def generate_rows(row_count=4000, seed=0):
    """Return features, labels, true probabilities and groups. The commute shows the group, and has no effect."""
    rng = np.random.default_rng(seed)
    groups = rng.random(row_count) < 0.4
    skill = rng.normal(70 - 6 * groups, 10).round()
    age = rng.integers(20, 70, row_count)
    job = rng.integers(4, size=row_count)
    commute = rng.exponential(5, row_count) + 15 * groups
    debt = rng.exponential(1, row_count)
    has_no_debt_record = rng.random(row_count) < 0.1
    log_odds = (skill - 70) / 10 - ((age - 45) / 20) ** 2 + JOB_EFFECTS[job] + 1
    probabilities = expit(log_odds - np.where(has_no_debt_record, 2.5, 0.5 * debt))
    debt[has_no_debt_record] = np.nan
    features = np.column_stack([skill, age, job, commute, debt]).astype(np.float32)
    return features, (rng.random(row_count) < probabilities).astype(float), probabilities, groups


@pytest.fixture(scope="module")
def rows():
    return generate_rows()


def fit_card(rows, tilt=0.0, params=None, **context_fields):
    features, labels, _, groups = rows
    targets = labels + tilt * (groups - groups.mean())
    context = FitContext(labels, **context_fields)
    return BinnedScorecard(**params or {}).fit(features, targets, context.weights, [JOB], context)


def compute_column_totals(card, column_index, values):
    """Return the totals of one row as its column `column_index` takes `values`."""
    features = np.tile(np.float32([70, 45, 2, 10, 1]), (len(values), 1))
    features[:, column_index] = values
    return card.compute_totals(features)


def test_card_recovers_planted_shapes(rows):
    card = fit_card(rows)
    assert {table.column_index for table in card.tables_} == {SKILL, AGE, JOB, DEBT}
    assert (np.diff(compute_column_totals(card, SKILL, np.arange(120))) >= 0).all()
    young, middle, old = compute_column_totals(card, AGE, [22, 45, 68])
    assert middle > max(young, old)
    first, worst, neutral, last, unseen, blank = compute_column_totals(card, JOB, [0, 1, 2, 3, 9, np.nan])
    assert worst < neutral == unseen == blank < min(first, last)
    no_record, high_debt, low_debt = compute_column_totals(card, DEBT, [np.nan, 2, 0])
    assert no_record < high_debt < low_debt


@pytest.mark.parametrize("tilt", [0.2, 0.6, 2.0])
def test_tilt_shrinks_gap_without_reversing_or_inventing_effects(rows, tilt):
    features, _, _, groups = rows
    card = fit_card(rows, tilt)
    assert np.ptp(compute_column_totals(card, COMMUTE, np.arange(60))) == 0
    assert (np.diff(compute_column_totals(card, SKILL, np.arange(120))) >= 0).all()
    assert (np.diff(compute_column_totals(card, DEBT, np.linspace(0, 8, 50))) <= 0).all()
    assert (np.diff(compute_column_totals(card, JOB, [1, 2, 0])) >= 0).all()
    gaps = [np.corrcoef(model.predict(features), ~groups)[0, 1] for model in (card, fit_card(rows))]
    assert gaps[0] < gaps[1]


def test_column_with_weak_evidence_is_capped_or_omitted():
    rng = np.random.default_rng(0)
    skill, proxy = np.repeat(list(product([0, 1], repeat=2)), 100, axis=0).T
    labels = (np.tile(np.arange(100), 4) < 25 + 40 * skill + 6 * proxy).astype(float)
    features = rng.permutation(np.column_stack([skill, proxy, labels]))
    features, labels = features[:, :2], features[:, 2]
    proxy_points = []
    for tilt in 0, 0.3:
        targets = labels + tilt * (features[:, 1] - 0.5)
        card = BinnedScorecard().fit(features, targets, context=FitContext(labels))
        proxy_points.append(np.ptp(card.compute_totals(np.array([[0, 0], [0, 1]]))))
    assert 0 < proxy_points[1] <= proxy_points[0] + 1
    strict_card = BinnedScorecard(evidence="clear").fit(features, labels)
    assert [table.column_index for table in strict_card.tables_] == [0]


def test_directions_and_category_orders_override_outcome(rows):
    directions = np.array([-1, 1, 0, 0, 0])
    card = fit_card(rows, directions=directions, category_orders={JOB: [2, 1, 0]})
    assert np.ptp(compute_column_totals(card, SKILL, np.arange(120))) == 0
    assert (np.diff(compute_column_totals(card, AGE, np.arange(100))) >= 0).all()
    second, first, best = compute_column_totals(card, JOB, [2, 1, 0])
    assert second <= first < best


@pytest.mark.parametrize("max_bins", [2, 7, 16, 40])
def test_bins_fit_budget_and_match_their_rows(rows, max_bins):
    features, labels, _, _ = rows
    weights = np.random.default_rng(1).integers(1, 4, len(labels)).astype(float)
    card = fit_card(rows, params={"max_bins": max_bins, "min_bin_fraction": 0.05}, weights=weights)
    assert min(max_bins - 1, 20) <= card.complexity_ <= max_bins
    for table in card.tables_:
        row_points = table.get_row_points(features)
        assert table.row_fractions.min() >= 0.05
        for points in set(table.points):
            is_bin = table.points == points
            is_row = row_points == points
            assert table.row_fractions[is_bin].sum() == pytest.approx(np.average(is_row, weights=weights))
            assert np.average(
                table.positive_rates[is_bin], weights=table.row_fractions[is_bin]
            ) == pytest.approx(np.average(labels[is_row], weights=weights[is_row]))


@pytest.mark.parametrize("tilt", [0.0, 0.6])
def test_scale_gives_odds_of_new_rows(rows, tilt):
    card = fit_card(rows, tilt, {"base_score": 600, "base_odds": 5, "points_to_double": 20})
    features, labels, _, _ = generate_rows(20_000, seed=1)
    doublings = (card.compute_totals(features) - 600) / 20
    oracle = LogisticRegression(C=1e6).fit(doublings[:, None], labels)
    assert np.exp(oracle.coef_[0, 0]) == pytest.approx(2, abs=0.12)
    assert np.exp(oracle.intercept_[0]) == pytest.approx(5, rel=0.15)


def test_rounding_brings_cutoff_nearer_to_selection_rate(rows):
    def measure_error(rate, selection_rate):
        card = fit_card(rows, params={"points_to_double": 10}, selection_rate=selection_rate)
        totals = card.compute_totals(rows[0])
        return min(abs((totals >= cutoff).mean() - rate) for cutoff in set(totals))

    errors = np.array(
        [[measure_error(rate, rate), measure_error(rate, None)] for rate in (0.2, 0.35, 0.5, 0.65)]
    )
    assert (errors[:, 0] <= errors[:, 1]).all()
    assert errors[:, 0].sum() < errors[:, 1].sum() / 2


def test_min_points_match_score_threshold(rows):
    card = fit_card(rows)
    scores = card.predict(rows[0])
    for threshold in [*scores[:20], 0.5, -3.0]:
        is_selected = card.compute_totals(rows[0]) >= card.find_min_points(threshold)
        np.testing.assert_array_equal(is_selected, scores > threshold)


@pytest.mark.parametrize("value", [1.0, np.nan])
def test_constant_column_gives_base_rate(value):
    labels = (np.arange(200) < 40).astype(float)
    card = BinnedScorecard().fit(np.full((200, 2), value), labels, categorical_feature=[1])
    assert card.tables_ == []
    assert card.base_points_ == 500 - 2 * 40


def test_rare_label_and_separating_column_give_finite_points():
    values = np.arange(5000.0)[:, None]
    labels = (values[:, 0] >= 4900).astype(float)
    totals = BinnedScorecard().fit(values, labels).compute_totals(values)
    assert totals[0] < 500 - 5 * 40
    assert totals[-1] == totals.max() > totals[4000]


@pytest.mark.parametrize(
    ("params", "message"),
    [({"max_bins": 1}, "max_bins must be a whole number from 2"), ({"points_to_double": "x"}, "not 'x'")],
)
def test_fit_rejects_invalid_parameter(rows, params, message):
    with pytest.raises(InputError, match=message):
        fit_card(rows, params=params)


def test_edges_are_round_numbers_and_dates():
    rng = np.random.default_rng(0)
    edges = find_round_edges(rng.normal(70, 10, 5000).astype(np.float32), 20)
    assert {60, 65, 70, 75, 80} <= set(edges)
    assert (edges % 1 == 0).all()
    assert find_round_edges(np.float32([0, 0, 1, np.nan]), 20).tolist() == [1]
    serial_days = rng.integers(40_000, 44_000, 5000).astype(np.float32)
    dates = list(map(convert_to_date, find_round_edges(serial_days, 20, is_date=True).tolist()))
    assert date(2015, 1, 1) in dates
    assert {edge.day for edge in dates} == {1}


def test_logistic_fit_matches_scikit_learn():
    rng = np.random.default_rng(0)
    design = (rng.random((3, 2000)) < 0.4).astype(np.float32)
    labels = (rng.random(2000) < expit([1, 2, -1] @ design - 1)).astype(float)
    weights = rng.uniform(0.5, 2, 2000)
    problem = LogisticProblem(design, labels, weights, penalty=4.0)
    coefficients = problem.fit_coefficients(problem.constant_logits, tolerance=1e-3).coefficients
    oracle = LogisticRegression(C=1 / 4, tol=1e-8).fit(design[:2].T.astype(float), labels, weights)
    np.testing.assert_allclose(coefficients, [*oracle.coef_[0], 0], atol=1e-3)


def test_stepwise_statistic_matches_least_squares():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(200, 6))
    targets = design @ [1, 0, 0.5, -1, 0, 2] + rng.normal(size=200)
    selector = StepwiseSelector(
        QuadraticLoss(design.T @ design, design.T @ targets, np.zeros(6), 0), np.arange(6)
    )
    selector.select_forward(min_gain=15, max_count=6)
    assert selector.selected_indices.tolist() == [0, 2, 5]
    errors = [np.linalg.lstsq(design[:, indices], targets)[1][0] for indices in ([0, 5], [0, 2, 5])]
    assert selector.compute_column_statistic(2) == pytest.approx(errors[0] - errors[1])


def test_sequential_rounding_beats_nearest_rounding():
    rng = np.random.default_rng(0)
    losses = []
    for _ in range(20):
        design = rng.random(300)[:, None] > rng.random(8)
        hessian = np.cov(design.T) + 1e-3 * np.eye(8)
        points = rng.uniform(0, 5, 8)
        rounding = round_points(points, np.linalg.inv(hessian))
        assert rounding.min() >= 0
        losses.append([error @ hessian @ error for error in (rounding - points, points.round() - points)])
    sequential_loss, nearest_loss = np.mean(losses, axis=0)
    assert sequential_loss < nearest_loss / 2

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from pymoo.indicators.hv import HV

from mogecash.evaluation.membership import estimate_membership
from mogecash.evaluation.objectives import Objectives
from mogecash.evaluation.problem import Problem, build_validation_set
from mogecash.evaluation.thresholds import search_thresholds
from mogecash.evaluation.validation import ValidationSet
from mogecash.grammar import parse_phenotype
from mogecash.metrics.registry import BUILTIN_METRICS
from mogecash.models.rules import DecisionRule, ThresholdGrid

GRID = ThresholdGrid(tuple(np.arange(1, 200) / 200), tuple(np.arange(-50, 201) / 100), ("spd", "aod"))
METRIC_NAMES = ("accuracy", "balanced_accuracy", "aod", "spd", "impact_ratio", "marginal", "subgroup")
MODES = ["blind", pytest.param("inferred", marks=pytest.mark.slow), "aware"]
MAX_RULE_COUNT = 30


@pytest.fixture(scope="module")
def fit_scores(make_problem, make_loan_data):
    """Return a function that gives the out-of-fold scores of a phenotype, and the validation set of its problem."""

    @cache
    def build_inputs(row_count, **options) -> tuple[Problem, ValidationSet]:
        problem = make_problem(make_loan_data(row_count), folds=2, **options)
        _, membership = estimate_membership(problem)
        return problem, build_validation_set(problem, membership)

    def fit_phenotype(phenotype="LogisticRegression()", row_count=2000, **options):
        problem, validation = build_inputs(row_count, **options)
        fit = problem.cross_validator.fit(parse_phenotype(phenotype))
        return problem.cross_validator.predict_out_of_fold(fit), validation

    return fit_phenotype


def search_rules(
    scores, validation, grid=GRID, max_count=MAX_RULE_COUNT
) -> tuple[list[DecisionRule], np.ndarray]:
    """Return the rules that the threshold search selects, and their (rule, objective) matrix of values."""
    results = search_thresholds(scores, validation, grid, max_count)
    return [rule for rule, _ in results], np.array([values for _, values in results])


def measure_rules(rules: list[DecisionRule], scores, validation: ValidationSet):
    """Return the (rule, metric) matrix of METRIC_NAMES, computed from the decision for each row."""
    decisions = np.array([rule.compute_margins(scores, validation.membership) > 0 for rule in rules])
    values = validation.labels.compute_metrics(decisions, BUILTIN_METRICS.select_metrics(METRIC_NAMES))
    return np.column_stack(list(values.values()))


def disable_adjustments(validation: ValidationSet):
    return replace(validation, shrinkage=False, allows_constant_models=True)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("phenotype", ["Ridge()", "DecisionTreeClassifier(max_depth=3)"])
def test_threshold_search_values_equal_row_by_row_values(fit_scores, mode, phenotype):
    scores, validation = fit_scores(phenotype, mode=mode, protected=("sex", "race"), objectives=METRIC_NAMES)
    rules, values = search_rules(scores, disable_adjustments(validation))
    assert values == pytest.approx(measure_rules(rules, scores, validation))
    assert any(rule.offsets for rule in rules) == (mode != "blind")


@pytest.mark.parametrize("mode", MODES)
def test_shrinkage_raises_only_rate_gaps(fit_scores, mode):
    scores, validation = fit_scores(mode=mode, objectives=METRIC_NAMES)
    rules, values = search_rules(scores, validation)
    changes = values - measure_rules(rules, scores, validation)
    for name, change in zip(METRIC_NAMES, changes.T, strict=True):
        if name in ("aod", "spd"):
            assert 0 < change.min() <= change.max() <= 0.02
        else:
            assert np.abs(change).max() <= 1e-12


def test_threshold_search_finds_most_accurate_threshold(fit_scores):
    scores, validation = fit_scores(objectives=("accuracy",))
    grid = ThresholdGrid(tuple(np.arange(1, len(scores)) / len(scores)))
    _, [[accuracy]] = search_rules(scores, disable_adjustments(validation), grid, max_count=5)
    all_decisions = scores > np.unique(scores)[:, None]
    assert accuracy == pytest.approx((all_decisions == validation.labels.y).mean(axis=1).max())


def test_threshold_search_with_default_grid_gives_default_threshold(fit_scores):
    scores, validation = fit_scores(mode="aware")
    [rule], _ = search_rules(scores, validation, ThresholdGrid())
    assert (rule.threshold, rule.offsets, rule.get_params()) == (0.5, (), {})


@pytest.mark.parametrize("mode", MODES[1:])
@pytest.mark.parametrize("protected", [("sex",), ("sex", "race")])
def test_group_offsets_close_gap_with_small_accuracy_loss(fit_scores, mode, protected):
    scores, validation = fit_scores(
        row_count=6000, mode=mode, protected=protected, objectives=("accuracy", "spd")
    )
    _, values = search_rules(scores, validation)
    accuracy, spd = values.T
    assert spd[accuracy.argmax()] > 0.12
    assert accuracy[spd < 0.03].max() > accuracy.max() - 0.08


def test_threshold_search_returns_no_rule_for_constant_scores(make_problem):
    validation = build_validation_set(make_problem())
    assert search_thresholds(np.full(len(validation.labels), 0.3), validation, GRID, MAX_RULE_COUNT) == []


def test_hypervolume_agrees_with_pymoo():
    losses = np.random.default_rng(0).random((40, 3)) * [0.6, 0.3, 0.3]
    expected = [HV(ref_point=np.array([0.4, 0.2]))(losses[:, [0, index]]) / 0.2 for index in (1, 2)]
    objectives = Objectives(("accuracy", "aod", "spd"), {"accuracy": 0.6})
    assert objectives.compute_hypervolume(losses) == pytest.approx(np.mean(expected))

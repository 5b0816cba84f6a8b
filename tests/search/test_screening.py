"""The choice of rows on which trials are screened, and of the trials that are."""

import numpy as np
import pytest

from mogecash.evaluation.problem import build_validation_set
from mogecash.search.screening import ScreeningPolicy, choose_sample_sizes, select_sample

COSTLY_FIT = "RandomForestClassifier(n_estimators=500)"
LARGE_GRAMMAR = "<m> ::= Ridge(alpha=<int 1..999>) | RandomForestClassifier(n_estimators=<int 400..999>)"
LARGE_ROW_COUNT = 15_000


@pytest.fixture
def build_policy(make_problem, make_factory):
    def build_for_grammar(grammar_text=LARGE_GRAMMAR, **options):
        problem = make_problem(**options)
        decoder = make_factory(grammar_text, problem).decoder
        sample = select_sample(problem, build_validation_set(problem))
        return ScreeningPolicy(problem, sample, decoder, decoder.survey_grammar(np.random.default_rng(0)))

    return build_for_grammar


def list_screening_splits(policy, trial):
    return [pruner.split_name for pruner in policy.build_pruners() if pruner.should_screen(trial)]


@pytest.mark.parametrize(
    "options", [{"row_count": 900}, {"row_count": LARGE_ROW_COUNT, "screening": False}], ids=str
)
def test_select_sample_returns_none(make_problem, options):
    problem = make_problem(**options)
    assert select_sample(problem, build_validation_set(problem)) is None


def test_select_sample_returns_part_of_first_fold_of_large_table(make_problem):
    problem = make_problem(row_count=LARGE_ROW_COUNT)
    cross_validator, validation = select_sample(problem, build_validation_set(problem))
    [(train_indices, validation_indices)] = cross_validator.folds
    all_train_indices, all_validation_indices = problem.cross_validator.folds[0]
    assert len(train_indices) == choose_sample_sizes(len(all_train_indices))[0]
    assert set(train_indices) < set(all_train_indices)
    assert set(validation_indices) <= set(all_validation_indices)
    assert np.array_equal(validation.labels.y, problem.cross_validator.labels.y[validation_indices])


@pytest.mark.parametrize(
    ("options", "phenotype", "expected"),
    [
        ({"row_count": LARGE_ROW_COUNT}, "Ridge()", ["sample"]),
        ({}, COSTLY_FIT, []),
        ({}, "Scorecard(lines=[income > 1])", ["training"]),
        ({"screening": False}, "Scorecard(lines=[income > 1])", ["training"]),
    ],
)
def test_policy_screens_trial_on_expected_rows(build_policy, make_trial, options, phenotype, expected):
    assert list_screening_splits(build_policy(**options), make_trial(phenotype)) == expected


def test_policy_estimates_sample_as_cheaper_than_fit(build_policy, make_trial):
    policy = build_policy(row_count=LARGE_ROW_COUNT)
    configuration = make_trial(COSTLY_FIT).decoded.configuration
    assert 0 < policy.estimate_cost(configuration, "screen") < policy.estimate_cost(configuration)


def test_policy_has_budget_only_with_screening(build_policy):
    assert build_policy().build_budget() is not None
    assert build_policy(screening=False).build_budget() is None


def test_policy_avoids_slow_predictor_only_if_grammar_has_quick_one(build_policy, make_trial, monkeypatch):
    monkeypatch.setattr("mogecash.evaluation.cost._MAX_STORED_ROWS", 100)
    configuration = make_trial("KNeighborsClassifier()").decoded.configuration
    mixed_grammar = "<m> ::= KNeighborsClassifier() | Ridge()"
    assert build_policy(mixed_grammar).is_slow(configuration)
    assert not build_policy(mixed_grammar, screening=False).is_slow(configuration)
    assert not build_policy("<m> ::= KNeighborsClassifier()").is_slow(configuration)

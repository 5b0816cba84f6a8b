"""Tests that configurations share a canonical value only if their models are identical."""

from dataclasses import replace

import numpy as np
import pytest

from mogecash.evaluation.equivalence import canonicalize_configuration
from mogecash.grammar import parse_phenotype
from mogecash.utils.errors import InputError

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore::UserWarning"
)

LOGISTIC = "LogisticRegression(solver=saga, max_iter=5, {})"
MLP = "MLPClassifier(hidden_layer_sizes=(3,), max_iter=3, {})"
SVC = "SVC({})"
TREE = "DecisionTreeClassifier({})"
RANDOM_TREE = "DecisionTreeClassifier(max_features=0.3, {})"  # Its scores depend on the seed.
FOREST_PARAMS = (
    "n_estimators=2, criterion=log_loss, max_features=1.0, min_samples_leaf=3, min_samples_split=6, max_depth=5",
    "n_estimators=2, criterion=entropy, max_features=None, min_samples_leaf=3, max_depth=None",
)

EQUIVALENT_PARAMS = [
    (SVC, "kernel=linear, gamma=100.0, degree=2, coef0=1", "kernel=linear, gamma=auto"),
    (SVC, "gamma=0.1, degree=2, coef0=1", "gamma=0.1"),
    (SVC, "kernel=sigmoid, degree=2", "kernel=sigmoid, degree=5"),
    ("NuSVC(nu=0.2, {})", "kernel=linear, gamma=100.0", "kernel=linear"),
    ("SVR({})", "kernel=linear, gamma=100.0", "kernel=linear"),
    (LOGISTIC, "penalty=None, C=0.01, l1_ratio=0.5", "penalty=none, C=100"),
    ("LogisticRegression({})", "penalty=None, C=0.01, l1_ratio=1", "penalty=None"),
    (LOGISTIC, "penalty=l1, l1_ratio=0.3", "penalty=l1"),
    (LOGISTIC, "penalty=l2, l1_ratio=0.3", "penalty=l2"),
    (LOGISTIC, "penalty=elasticnet, l1_ratio=0.0", "penalty=l2"),
    (LOGISTIC, "penalty=elasticnet, l1_ratio=1.0", "penalty=l1"),
    (LOGISTIC, "l1_ratio=1", "penalty=l1"),
    (
        MLP,
        "learning_rate=invscaling, momentum=0.1, power_t=2, nesterovs_momentum=False",
        "learning_rate=adaptive",
    ),
    (MLP, "solver=lbfgs, learning_rate=invscaling", "solver=lbfgs, learning_rate=constant"),
    ("MLPRegressor(hidden_layer_sizes=(3,), max_iter=3, {})", "learning_rate=invscaling", "momentum=0.5"),
    (RANDOM_TREE, "criterion=log_loss", "criterion=entropy"),
    (RANDOM_TREE, "min_samples_leaf=5, min_samples_split=10", "min_samples_split=2, min_samples_leaf=5"),
    (RANDOM_TREE, "max_leaf_nodes=3, max_depth=2", "max_leaf_nodes=3, max_depth=None"),
    (TREE, "max_features=1.0", "max_features=None"),
    ("RandomForestClassifier(max_leaf_nodes=6, {})", *FOREST_PARAMS),
    ("ExtraTreesClassifier(max_leaf_nodes=6, {})", *FOREST_PARAMS),
    ("Reweigh() >> Nystroem(n_components=5) >> SVC(kernel=linear, {})", "gamma=1.0", "gamma=scale"),
]
DISTINCT_PARAMS = [
    (SVC, "gamma=0.1", "gamma=1.0"),
    (SVC, "kernel=sigmoid, coef0=1", "kernel=sigmoid"),
    (SVC, "kernel=poly, degree=2", "kernel=poly"),
    (LOGISTIC, "C=0.1", "C=1.0"),
    (LOGISTIC, "penalty=l2, C=0.1", "penalty=l2, C=1.0"),
    (LOGISTIC, "penalty=elasticnet, l1_ratio=0.1", "penalty=elasticnet, l1_ratio=0.9"),
    (LOGISTIC, "l1_ratio=0.1", "l1_ratio=0.9"),
    (MLP, "solver=sgd, learning_rate=invscaling", "solver=sgd, learning_rate=constant"),
    (TREE, "criterion=gini", "criterion=entropy"),
    (TREE, "max_features=1", "max_features=None"),
    (TREE, "min_samples_leaf=5, min_samples_split=11", "min_samples_leaf=5"),
    (TREE, "min_samples_leaf=5, min_samples_split=0.5", "min_samples_leaf=5"),
    (TREE, "max_leaf_nodes=10, max_depth=8", "max_leaf_nodes=10, max_depth=None"),
    ("MLPPlugin({})", "learning_rate=invscaling", "learning_rate=constant"),
]
INVALID_AND_VALID_PARAMS = [
    (SVC, "kernel=linear, gamma=-1", "kernel=linear"),
    (SVC, "kernel=linear, gamma=inf", "kernel=linear"),
    (SVC, "kernel=linear, gamma=sacle", "kernel=linear"),
    (SVC, "degree=2.5", "degree=2"),
    (SVC, "coef0=None", "coef0=0"),
    (SVC, "kernel={0: 1}", "kernel=rbf"),
    (LOGISTIC, "penalty=None, l1_ratio=2", "penalty=None"),
    (MLP, "learning_rate=0.01", "learning_rate=constant"),
    (MLP, "momentum=2", "momentum=1"),
    (MLP, "power_t=-1", "power_t=1"),
    (MLP, "nesterovs_momentum=yes", "nesterovs_momentum=True"),
    (TREE, "min_samples_leaf=5, min_samples_split=1", "min_samples_leaf=5"),
    (TREE, "min_samples_leaf=5, min_samples_split=4.0", "min_samples_leaf=5"),
    (TREE, "max_leaf_nodes=3, max_depth=9.0", "max_leaf_nodes=3, max_depth=None"),
]


@pytest.fixture(scope="module")
def cross_validator(make_problem, make_loan_data):
    return make_problem(make_loan_data(300), folds=1, test_size=0).cross_validator


def canonicalize_phenotype(phenotype):
    return canonicalize_configuration(parse_phenotype(phenotype))


def predict_phenotype(cross_validator, phenotype):
    return cross_validator.predict_out_of_fold(cross_validator.fit(parse_phenotype(phenotype)))


@pytest.mark.parametrize(("template", "first_params", "second_params"), EQUIVALENT_PARAMS)
def test_equivalent_configurations_have_one_key_and_identical_scores(
    cross_validator, template, first_params, second_params
):
    first = template.format(first_params)
    second = template.format(second_params)

    assert canonicalize_phenotype(first) == canonicalize_phenotype(second)
    scores = predict_phenotype(cross_validator, first)
    assert len(np.unique(scores)) > 1
    np.testing.assert_array_equal(scores, predict_phenotype(cross_validator, second))


@pytest.mark.parametrize(("template", "first_params", "second_params"), DISTINCT_PARAMS)
def test_canonicalize_configuration_keeps_effective_params(template, first_params, second_params):
    first = canonicalize_phenotype(template.format(first_params))
    assert first != canonicalize_phenotype(template.format(second_params))


@pytest.mark.parametrize(("template", "invalid_params", "valid_params"), INVALID_AND_VALID_PARAMS)
def test_canonicalize_configuration_keeps_invalid_params(
    cross_validator, template, invalid_params, valid_params
):
    invalid = template.format(invalid_params)

    assert canonicalize_phenotype(invalid) != canonicalize_phenotype(template.format(valid_params))
    with pytest.raises((ValueError, InputError)):
        predict_phenotype(cross_validator, invalid)


def test_canonicalize_configuration_skips_plugins():
    configuration = parse_phenotype("SVC(kernel=linear, gamma=0.1)")
    assert canonicalize_configuration(configuration, plugin_names={"SVC"}) == configuration


def test_cross_validator_without_shared_seeds_uses_the_written_text(cross_validator):
    unshared_validator = replace(cross_validator, shares_seeds=False)
    for criterion, expected in [("entropy", True), ("log_loss", False)]:
        phenotype = RANDOM_TREE.format(f"criterion={criterion}")
        scores = predict_phenotype(unshared_validator, phenotype)
        assert np.array_equal(scores, predict_phenotype(cross_validator, phenotype)) == expected

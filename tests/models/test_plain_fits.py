"""The estimators, loaded by skops, are the oracle for the fits that are read as plain arrays."""

import json
import os

import numpy as np
import pytest
import skops.io
from sklearn.linear_model import Ridge

from mogecash.config.builder import build_config
from mogecash.data.table import Table
from mogecash.grammar import parse_phenotype
from mogecash.models.background import build_background_rows, summarize_background
from mogecash.models.contributions import compute_contributions
from mogecash.storage.fit_files import dump_fits, load_fits
from mogecash.storage.plain_fits import decode_plain_fit
from mogecash.storage.skops_archive import read_archive, write_dictionary
from mogecash.workflows.problem_setup import prepare_problem

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
CATEGORICAL_SPLITS = "n_estimators=8, min_data_per_group=5, cat_smooth=1"


@pytest.fixture(scope="module")
def cross_validator(make_edge_case_data):
    config = build_config(target="loan", protected=("sex",), folds=1, test_size=0)
    return prepare_problem(Table.from_frame(make_edge_case_data()), config).cross_validator


@pytest.fixture(scope="module")
def new_matrix(cross_validator, make_edge_case_data):
    matrix = cross_validator.schema.transform(Table.from_frame(make_edge_case_data(200, 1)))
    matrix[np.random.default_rng(0).random(matrix.shape) < 0.05] = np.nan
    return matrix


def read_plain_fit(fit):
    stored = read_archive(dump_fits(fit))
    return stored and decode_plain_fit(stored)


@pytest.mark.parametrize(
    "phenotype",
    [
        pytest.param(f"LGBMClassifier({CATEGORICAL_SPLITS})", marks=pytest.mark.slow),
        pytest.param(
            "AddFeature(formula=[skill / hobby]) >> LGBMRegressor(n_estimators=8)", marks=pytest.mark.slow
        ),
        "KeepColumns(columns=(job, opened, score)) >> AdditiveRegressor()",
        "Ridge()",
        "LogisticRegression()",
        "LinearSVC()",
        "DecisionTreeClassifier(max_depth=6)",
        "MLPClassifier(hidden_layer_sizes=(8, 4), max_iter=5, early_stopping=True)",
    ],
)
def test_plain_fit_scores_and_explains_as_its_estimator(cross_validator, new_matrix, phenotype):
    fit = cross_validator.fit(parse_phenotype(phenotype))
    plain_fit = read_plain_fit(fit)
    assert plain_fit.get_column_indices(new_matrix.shape[1]) == fit.get_column_indices(new_matrix.shape[1])
    np.testing.assert_allclose(
        plain_fit.predict_scores(new_matrix), fit.predict_scores(new_matrix), atol=1e-13
    )
    background = build_background_rows(summarize_background(cross_validator.matrix, cross_validator.schema))
    expected = compute_contributions(fit, new_matrix, background)
    actual = compute_contributions(plain_fit, new_matrix, background)
    assert actual.baseline == pytest.approx(expected.baseline, abs=1e-12)
    np.testing.assert_allclose(actual.values, expected.values, atol=1e-10)


@pytest.mark.parametrize(
    "phenotype",
    [
        "LGBMRegressor(n_estimators=2, objective=poisson)",
        "LGBMRegressor(n_estimators=2, min_child_samples=100000)",
        "LGBMRegressor(n_estimators=2, num_leaves=100, min_child_samples=1)",
        "MLPClassifier(hidden_layer_sizes=(2,), max_iter=1, activation=tanh)",
        "Decorrelate() >> Ridge()",
        "GaussianNB()",
    ],
)
def test_other_fits_are_left_to_their_estimators(cross_validator, phenotype):
    assert read_plain_fit(cross_validator.fit(parse_phenotype(phenotype))) is None


def test_decode_plain_fit_declines_tree_with_surplus_split(cross_validator):
    stored = read_archive(dump_fits(cross_validator.fit(parse_phenotype("LGBMRegressor(n_estimators=2)"))))
    assert decode_plain_fit(stored) is not None
    damaged_node = json.loads(json.dumps(stored.node).replace("split_feature=", "split_feature=0 "))
    assert decode_plain_fit(stored._replace(node=damaged_node)) is None


def test_read_archive_declines_unlisted_type_inside_listed_one():
    learner = Ridge()
    assert read_archive(skops.io.dumps([learner])) is not None
    learner.callback = os.getcwd
    assert read_archive(skops.io.dumps([learner])) is None


def test_write_dictionary_gives_file_that_skops_loads(cross_validator, new_matrix, tmp_path):
    fits = {
        name: cross_validator.fit(parse_phenotype(f"{name}()")) for name in ("Ridge", "AdditiveRegressor")
    }
    # Once joined, each file's ids start at the same number, as those of two processes may.
    values = {
        name: read_archive(write_dictionary({name: read_archive(dump_fits(fit))})).get_item(name)
        for name, fit in fits.items()
    }
    loaded_fits = load_fits(write_dictionary(values), tmp_path, ())
    for name, fit in fits.items():
        np.testing.assert_array_equal(
            loaded_fits[name].predict_scores(new_matrix), fit.predict_scores(new_matrix)
        )

"""Tests that a fold model replaces a refit which cannot select the required rate."""

import numpy as np
import pytest

from mogecash.evaluation.final_fit import build_final_fit, merge_folds
from mogecash.grammar import parse_phenotype


@pytest.mark.slow
def test_build_final_fit_selects_first_fold_that_can_select_rate(make_problem):
    cross_validator = make_problem(folds=3).cross_validator
    configuration = parse_phenotype("DecisionTreeClassifier(max_depth=2)")
    fold_fit = cross_validator.fit(configuration)
    refit = merge_folds(cross_validator).fit(configuration)
    arguments = cross_validator, fold_fit, refit, cross_validator.predict_out_of_fold(fold_fit)
    verdicts = iter([False, False, True])  # For the refit, then for each fold model.

    final_fit = build_final_fit(*arguments, can_select_rate=lambda scores: next(verdicts))

    assert final_fit.fold_index == 1
    assert final_fit.model.folds == [fold_fit.folds[1]]
    matrix = cross_validator.matrix[cross_validator.validation_indices]
    np.testing.assert_array_equal(final_fit.reference_scores, final_fit.model.predict_scores(matrix))
    assert build_final_fit(*arguments, can_select_rate=lambda scores: False).model is refit

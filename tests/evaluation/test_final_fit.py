"""Tests of the choice between a refit and its fold models."""

import numpy as np
import pytest

from mogecash.evaluation.final_fit import build_final_fit, merge_folds
from mogecash.evaluation.problem import build_validation_set
from mogecash.grammar import parse_phenotype

STRONG = "Ridge()"
WEAK = "KeepColumns(columns=(income,)) >> Ridge()"


@pytest.mark.parametrize(
    ("fold_phenotype", "refit_phenotype", "is_replaced"),
    [(STRONG, STRONG, False), (WEAK, WEAK, False), (STRONG, WEAK, True), (WEAK, STRONG, True)],
)
def test_build_final_fit_replaces_only_a_refit_that_is_unlike_its_folds(
    make_problem, fold_phenotype, refit_phenotype, is_replaced
):
    problem = make_problem(folds=3)
    cross_validator = problem.cross_validator
    fold_fit = cross_validator.fit(parse_phenotype(fold_phenotype))
    refit = merge_folds(cross_validator).fit(parse_phenotype(refit_phenotype))
    scores = cross_validator.predict_out_of_fold(fold_fit)
    labels = build_validation_set(problem, None).labels

    final_fit = build_final_fit(cross_validator, fold_fit, refit, scores, labels)

    assert (final_fit.fold_index is not None) == is_replaced
    assert (final_fit.model is refit) != is_replaced
    saved_scores = final_fit.model.predict_scores(cross_validator.matrix[cross_validator.validation_indices])
    assert np.corrcoef(saved_scores, scores)[0, 1] > 0.95


def test_reference_scores_of_memorizing_refit_keep_scale_of_new_rows(make_problem):
    """With two columns, half of the synthetic rows repeat a training row, which distance weights recall."""
    cross_validator = make_problem(folds=2).cross_validator
    configuration = parse_phenotype(
        "KeepColumns(columns=(skill, income)) >> KNeighborsClassifier(n_neighbors=40, weights=distance)"
    )
    fold_fit = cross_validator.fit(configuration)
    refit = merge_folds(cross_validator).fit(configuration)
    scores = cross_validator.predict_out_of_fold(fold_fit)

    final_fit = build_final_fit(cross_validator, fold_fit, refit, scores)

    assert not final_fit.uses_training_scores
    assert np.mean(final_fit.reference_scores > 0.97) == pytest.approx(np.mean(scores > 0.97), abs=0.04)

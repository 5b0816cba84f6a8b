"""Selects the groups whose thresholds may move, and fits the estimates of group membership for inferred mode."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from mogecash.evaluation.cross_validator import SMALL_TABLE_ROW_COUNT, CrossValidator
from mogecash.evaluation.final_fit import FinalFit, build_final_fit, merge_folds
from mogecash.evaluation.problem import Problem
from mogecash.grammar import parse_phenotype
from mogecash.metrics.labels import GroupedLabels
from mogecash.models.fit import FoldEnsemble
from mogecash.models.membership import Group, build_estimated_membership, build_known_membership
from mogecash.utils.typing import Floats

_LINEAR_PHENOTYPE = "Ridge(alpha=30)"
_SMALL_BOOSTED_PHENOTYPE = "LGBMRegressor(learning_rate=0.05, n_estimators=100, num_leaves=6)"
_LARGE_BOOSTED_PHENOTYPE = "LGBMRegressor(learning_rate=0.15, n_estimators=80, num_leaves=16)"


def select_offset_groups(labels: GroupedLabels) -> list[Group]:
    """Return every eligible protected group of `labels` except the largest of each column, which is the baseline."""
    groups = []
    for column_index in labels.cells.base_protected_indices:
        is_eligible = labels.eligible_groups[column_index, "selection"]
        row_counts = np.where(is_eligible, labels.cells.count_group_rows(column_index, "selection"), 0)
        baseline_level = int(row_counts.argmax())
        for level in np.flatnonzero(row_counts).tolist():
            if level != baseline_level:
                fraction = float(row_counts[level] / row_counts.sum())
                groups.append(Group(column_index, level, baseline_level, fraction))
    return groups


def fit_membership(
    groups: Sequence[Group], cross_validator: CrossValidator
) -> tuple[list[dict[str, FoldEnsemble]], Floats]:
    """Return the named fits whose mean estimates the centred indicator of each of `groups`, and those estimates.

    The estimates are out of fold, by (validation row, group).
    """
    is_small = len(cross_validator.labels) < SMALL_TABLE_ROW_COUNT
    phenotypes = (_LINEAR_PHENOTYPE, _SMALL_BOOSTED_PHENOTYPE if is_small else _LARGE_BOOSTED_PHENOTYPE)
    selected_fits = []
    selected_scores = []
    for group_index, indicator in enumerate(_build_indicators(groups, cross_validator.labels).T):
        fits = {
            f"group {group_index}: {phenotype}": cross_validator.fit(parse_phenotype(phenotype), indicator)
            for phenotype in phenotypes
        }
        scores = {name: cross_validator.predict_out_of_fold(fit) for name, fit in fits.items()}
        best_names = _select_best_fits(scores, indicator[cross_validator.validation_indices])
        selected_fits.append({name: fits[name] for name in best_names})
        selected_scores.append([scores[name] for name in best_names])
    return selected_fits, build_estimated_membership(selected_scores, len(cross_validator.validation_indices))


def estimate_membership(problem: Problem) -> tuple[list[dict[str, FoldEnsemble]], Floats | None]:
    """Return the result of `fit_membership` if `problem` is in inferred mode, and otherwise no fits and None."""
    if problem.config.mode != "inferred":
        return [], None
    return fit_membership(problem.groups, _build_membership_validator(problem.cross_validator))


def refit_membership(
    groups: Sequence[Group], cross_validator: CrossValidator, fold_fits: Sequence[Mapping[str, FoldEnsemble]]
) -> list[dict[str, FinalFit]]:
    """Return the membership models of `groups` to save, in place of the `fold_fits` that `fit_membership` gave."""
    if not fold_fits:
        return []
    cross_validator = _build_membership_validator(cross_validator)
    single_fold = merge_folds(cross_validator)

    def refit_group(name: str, fold_fit: FoldEnsemble, indicator: Floats) -> FinalFit:
        scores = cross_validator.predict_out_of_fold(fold_fit)
        if len(cross_validator.folds) == 1:
            return FinalFit.from_out_of_fold_scores(fold_fit, scores)
        phenotype = name.partition(": ")[2]
        refit = single_fold.fit(parse_phenotype(phenotype), indicator)
        return build_final_fit(cross_validator, fold_fit, refit, scores)

    indicators = _build_indicators(groups, cross_validator.labels)
    return [
        {name: refit_group(name, fold_fit, indicator) for name, fold_fit in group_fits.items()}
        for indicator, group_fits in zip(indicators.T, fold_fits, strict=False)
    ]


def _build_membership_validator(cross_validator: CrossValidator) -> CrossValidator:
    """Return `cross_validator` for fits of group membership, which is known for rows without an outcome too."""
    cross_validator = cross_validator.mask_monotone_columns()
    labels = cross_validator.labels
    if not labels.cells.has_unlabeled_rows:
        return cross_validator
    folds = [
        (cross_validator.get_population_indices(fold_index), validation_indices)
        for fold_index, (_, validation_indices) in enumerate(cross_validator.folds)
    ]
    # Each fit is given a group's indicator as its target, so the labels are only placeholders.
    placeholders = GroupedLabels(
        np.zeros(len(labels), bool), labels.sensitive_features, labels.eligible_groups, labels.weights
    )
    return replace(cross_validator, labels=placeholders).replace_folds(folds)


def _build_indicators(groups: Sequence[Group], labels: GroupedLabels) -> Floats:
    """Return the centred indicator of each of `groups`, by (row of `labels`, group)."""
    codes = [feature.codes for feature in labels.sensitive_features]
    return build_known_membership(groups, codes, len(labels)).astype(float)


def _select_best_fits(scores: Mapping[str, Floats], targets: Floats) -> list[str]:
    """Return the names of the one fit, or of all the fits, whose mean `scores` predict `targets` best."""
    # Where the features carry little information about a group, the boosted fit adds only noise.
    subsets = [*([name] for name in scores), list(scores)]
    errors = [np.var(targets - np.mean([scores[name] for name in names], axis=0)) for names in subsets]
    return subsets[int(np.argmin(errors))]

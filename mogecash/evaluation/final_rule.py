"""Moves a candidate's threshold and validation figures from its fold models to the model that is saved."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from mogecash.evaluation.final_fit import FinalFit
from mogecash.evaluation.ranking import SortedScores
from mogecash.evaluation.records import Candidate
from mogecash.evaluation.ties import ExactCutoff
from mogecash.evaluation.validation import ValidationSet
from mogecash.grammar import Configuration
from mogecash.metrics.contingency import encode_combinations
from mogecash.metrics.labels import GroupedLabels
from mogecash.models.fit import average_scores
from mogecash.models.membership import build_estimated_membership
from mogecash.models.rules import apply_group_offsets
from mogecash.utils.typing import Bools, Floats, Ints

_TIE_TOLERANCE = 1e-6  # The relative difference that rounding can put between equal scores.
# The midpoint of two vote shares can be another vote share. This irrational fraction of the gap cannot.
_GAP_FRACTION = (3 - math.sqrt(5)) / 2
_TIE_OFFSET = 1e-5  # Added to a learner's own threshold if scores are tied on it.
_NEGLIGIBLE_CHANGE = 0.75  # standard errors of a group's selection rate
_SIGNIFICANT_CHANGE = 2.0  # standard errors of the change itself

_ScoreSelector = Callable[[FinalFit], Floats]


@dataclass(frozen=True, eq=False)
class FinalCandidate:
    """A candidate with the saved model's threshold and values, and its arrays for the validation rows.

    `decisions` estimate the saved model's on new rows, and `scores` are out of fold. `reference_margins` are
    distributed as its margins on new rows, and `calibration_margins` are those in the order of `scores`.
    """

    candidate: Candidate
    decisions: Bools
    scores: Floats
    reference_margins: Floats
    calibration_margins: Floats


def finalize_candidate(
    candidate: Candidate,
    final_fits: Mapping[Configuration, FinalFit],
    membership_fits: Sequence[Sequence[FinalFit]],
    validation: ValidationSet,
) -> FinalCandidate | None:
    """Return `candidate` as it is saved, or None if its saved model cannot select a rate that is allowed.

    `membership_fits` holds each group's estimates in inferred mode, and is empty in the other modes.
    """
    labels = validation.labels
    members = [(final_fits[configuration], weight) for configuration, weight in candidate.members]
    offsets = candidate.rule.offsets
    membership_fits = membership_fits if offsets else ()

    def combine_scores(select_scores: _ScoreSelector) -> Floats:
        membership = validation.membership
        if membership_fits:
            estimates = [[select_scores(fit) for fit in group_fits] for group_fits in membership_fits]
            membership = build_estimated_membership(estimates, len(labels))
        return apply_group_offsets(
            average_scores((select_scores(fit), weight) for fit, weight in members), membership, offsets
        )

    scores = combine_scores(lambda fit: fit.out_of_fold_scores)
    reference_scores = combine_scores(lambda fit: fit.reference_scores)
    threshold = _find_threshold(candidate, reference_scores, scores, labels.weights)
    reference_decisions = reference_scores > threshold
    searched_decisions = scores > candidate.rule.threshold
    if not _is_rate_allowed(reference_decisions, searched_decisions, candidate, validation):
        return None

    decisions = reference_decisions
    calibration_scores = reference_scores
    fits = [fit for fit, _ in members] + [fit for group_fits in membership_fits for fit in group_fits]
    if any(fit.uses_training_scores for fit in fits):
        pass_count = max(len(fit.fold_reference_scores) for fit in fits)
        fold_scores = np.array([combine_scores(_select_pass(index)) for index in range(pass_count)])
        group_codes = _encode_protected_groups(labels)
        expected = _estimate_selections(
            reference_decisions, scores, fold_scores, group_codes, labels.row_weights
        )
        decisions = searched_decisions
        if _is_material_change(decisions, expected, group_codes, labels.row_weights):
            decisions = _select_by_group(scores, expected, group_codes, labels.row_weights)
        calibration_groups = group_codes if validation.is_aware else np.zeros(len(labels), int)
        calibration_scores = _match_quantiles(
            scores, reference_scores, calibration_groups, labels.row_weights
        )

    values = dict(zip(validation.objectives.names, candidate.objective_values, strict=True))
    if not np.array_equal(decisions, searched_decisions):
        values |= validation.measure_decisions(decisions)
    for metric in validation.objectives.get_metrics_by_input("model"):
        values[metric.name] = float(sum(metric.compute(fit.model) for fit, _ in members))
    if not np.isfinite(list(values.values())).all():
        return None
    saved = replace(
        candidate, rule=replace(candidate.rule, threshold=threshold), objective_values=tuple(values.values())
    )
    return FinalCandidate(
        saved, decisions, scores, reference_scores - threshold, calibration_scores - threshold
    )


def _select_pass(pass_index: int) -> _ScoreSelector:
    """Return a function that gives one row of a fit's `fold_reference_scores`; some fits have only one."""
    return lambda fit: fit.fold_reference_scores[pass_index % len(fit.fold_reference_scores)]


def _find_threshold(
    candidate: Candidate, reference_scores: Floats, out_of_fold_scores: Floats, weights: Floats | None
) -> float:
    """Return the threshold that selects the rate of `candidate` from `reference_scores`, away from any tie."""
    rule = candidate.rule
    if rule.rate is None:
        distances = np.abs(np.concatenate([reference_scores, out_of_fold_scores]) - rule.threshold)
        is_tied = distances.min() <= _TIE_TOLERANCE
        return rule.threshold + _TIE_OFFSET if is_tied else rule.threshold
    levels, level_indices = np.unique(reference_scores, return_inverse=True)
    is_gap = np.diff(levels) > _TIE_TOLERANCE * np.maximum(np.abs(levels[1:]), np.abs(levels[:-1]))
    ranks = np.concatenate([[0], np.cumsum(is_gap)])[level_indices]
    selected_count = int(
        SortedScores(ranks.astype(float), weights).find_thresholds(np.array([rule.rate]))[0][0]
    )
    descending = np.concatenate([[levels[-1] + 2], np.sort(reference_scores)[::-1], [levels[0] - 2]])
    above, below = descending[selected_count : selected_count + 2]
    return float(below + _GAP_FRACTION * (above - below))


def _is_rate_allowed(
    decisions: Bools, searched_decisions: Bools, candidate: Candidate, validation: ValidationSet
) -> bool:
    """Return whether `decisions` keep a required rate, and ties have not made them constant."""
    if candidate.rule.rate is None:
        return True
    if validation.is_rate_required:
        rate = np.average(decisions, weights=validation.labels.weights)
        if abs(rate - candidate.rule.rate) > validation.rate_tolerance:
            return False
    is_constant = decisions.all() or not decisions.any()
    was_constant = searched_decisions.all() or not searched_decisions.any()
    return bool(validation.allows_constant_models or was_constant or not is_constant)


def _encode_protected_groups(labels: GroupedLabels) -> Ints:
    """Return a number for each row's combination of protected groups."""
    protected_codes = [
        attribute.codes for attribute in labels.sensitive_features if attribute.column.is_protected
    ]
    return encode_combinations(protected_codes, len(labels))


def _estimate_selections(
    reference_decisions: Bools,
    out_of_fold_scores: Floats,
    fold_scores: Floats,
    group_codes: Ints,
    weights: Floats,
) -> Floats:
    """Return a number for each row, whose mean over a group estimates that group's selection rate on new rows.

    It is the saved model's decision, less the optimism that training rows give the fold models at the same rate.
    """
    rate = float(np.average(reference_decisions, weights=weights))
    fold_cutoff = ExactCutoff.fit(fold_scores.ravel(), np.tile(weights, len(fold_scores)), rate)
    out_of_fold_cutoff = ExactCutoff.fit(out_of_fold_scores, weights, rate)
    optimism = fold_cutoff.compute_decisions(fold_scores).mean(axis=0) - out_of_fold_cutoff.compute_decisions(
        out_of_fold_scores
    )
    # This estimate is noisy, and the search has favoured rules for which it is low. So it counts in full only where
    # it is far beyond its noise, and otherwise by half.
    group_totals = np.bincount(group_codes, weights * optimism)
    group_variances = np.bincount(group_codes, (weights * optimism) ** 2)
    chi_squared = np.sum(group_totals**2 / np.maximum(group_variances, 1e-300))
    chance_level = _SIGNIFICANT_CHANGE**2 * max(len(group_totals) - 1, 1)
    return reference_decisions - max(1 - chance_level / max(chi_squared, 1e-300), 0.5) * optimism


def _is_material_change(decisions: Bools, expected: Floats, group_codes: Ints, weights: Floats) -> bool:
    """Return whether the selection rate of any group, or of all rows, is clearly not the `expected` one."""
    rate = np.average(decisions, weights=weights)
    row_changes = weights * (expected - decisions)
    negligible_variances = _NEGLIGIBLE_CHANGE**2 * rate * (1 - rate) * np.bincount(group_codes, weights**2)
    if row_changes.sum() ** 2 > negligible_variances.sum():
        return True
    # Two equally good models disagree on some rows by chance, and correcting for that would only add noise.
    chance_variances = _SIGNIFICANT_CHANGE**2 * np.bincount(group_codes, row_changes**2)
    group_changes = np.bincount(group_codes, row_changes)
    return bool((group_changes**2 > np.maximum(negligible_variances, chance_variances)).any())


def _select_by_group(scores: Floats, expected: Floats, group_codes: Ints, weights: Floats) -> Bools:
    """Return decisions that select, by `scores`, as much of each group's weight as `expected` does."""
    order = _sort_within_groups(-scores, group_codes)
    group_weights = np.bincount(group_codes, weights)
    limits = np.cumsum(group_weights) - group_weights + np.bincount(group_codes, weights * expected)
    decisions = np.empty(len(scores), bool)
    decisions[order] = np.cumsum(weights[order]) - weights[order] / 2 < limits[group_codes[order]]
    return decisions


def _match_quantiles(scores: Floats, reference_scores: Floats, group_codes: Ints, weights: Floats) -> Floats:
    """Return, for each of `scores`, the reference score at the same quantile within its group."""
    matched = reference_scores.copy()
    by_score = _sort_within_groups(scores, group_codes)
    by_reference = _sort_within_groups(reference_scores, group_codes)
    positions = np.cumsum(weights[by_score]) - weights[by_score] / 2
    indices = np.searchsorted(np.cumsum(weights[by_reference]), positions).clip(max=len(scores) - 1)
    matched[by_score] = reference_scores[by_reference[indices]]
    return matched


def _sort_within_groups(scores: Floats, group_codes: Ints) -> Ints:
    """Return the row indices in ascending order of `group_codes`, and then of `scores`."""
    # A table may be sorted by its label, so ties are broken in a fixed random order.
    shuffled_indices = _get_shuffled_indices(len(scores))
    by_score = shuffled_indices[SortedScores(-scores[shuffled_indices]).order]
    return by_score[np.argsort(group_codes[by_score], kind="stable")]


@lru_cache(maxsize=1)
def _get_shuffled_indices(row_count: int) -> Ints:
    return np.argsort(np.random.default_rng(0).permutation(row_count))

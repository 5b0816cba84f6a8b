"""Refits a configuration on all non-test rows, and estimates how the refit's scores are distributed on new rows."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from mogecash.evaluation.cross_validator import CrossValidator
from mogecash.evaluation.ranking import SortedScores
from mogecash.evaluation.validation import ValidationSet
from mogecash.metrics.labels import GroupedLabels
from mogecash.metrics.scores import compute_auc
from mogecash.models.fit import FoldEnsemble
from mogecash.utils.typing import Floats, Ints

_MAX_TRAINING_SCORES = 60_000  # Beyond this many, one fold model for each row is precise enough.
_SYNTHETIC_ROWS_PER_ROW = 4
_MAX_SYNTHETIC_ROWS = 12_000
_MIN_SQUARED_Z_SCORE = 3.0  # On average over the thresholds.
_MAX_GAIN_STANDARD_ERRORS = 2.0
_MAX_AUC_GAIN = 0.02  # More rows may add this much, however precisely AUC is measured.
_QUANTILES = np.linspace(0.02, 0.98, 49)


class FinalFit(NamedTuple):
    """The model to save, and three sets of scores for the validation rows.

    `reference_scores` are distributed as the scores of `model` on new rows. They are its own training scores if
    `uses_training_scores`, and otherwise follow the order of `out_of_fold_scores`. Each row of
    `fold_reference_scores` holds the same kind of score from the fold models, so the two differ only by how the
    refit differs from its folds. `fold_index` is set if `model` is that fold's model, and not a refit.
    """

    model: FoldEnsemble
    out_of_fold_scores: Floats
    reference_scores: Floats
    fold_reference_scores: Floats
    uses_training_scores: bool
    fold_index: int | None = None

    @classmethod
    def from_out_of_fold_scores(cls, model: FoldEnsemble, scores: Floats) -> "FinalFit":
        """Return the final fit whose scores on new rows are distributed as the out-of-fold `scores`."""
        return cls(model, scores, scores, scores[None], uses_training_scores=False)


def merge_folds(cross_validator: CrossValidator) -> CrossValidator:
    """Return `cross_validator` with one fold, which trains on all rows and scores the validation rows."""
    return cross_validator.replace_folds(
        [(np.arange(len(cross_validator.matrix)), cross_validator.validation_indices)]
    )


def count_training_passes(fold_count: int, row_count: int) -> int:
    """Return how many fold models score each of `row_count` validation rows as one of their training rows."""
    return min(fold_count - 1, max(_MAX_TRAINING_SCORES // row_count, 1))


def build_final_fit(
    cross_validator: CrossValidator,
    fold_fit: FoldEnsemble,
    refit: FoldEnsemble,
    out_of_fold_scores: Floats,
    labels: GroupedLabels | None = None,
    can_select_rate: Callable[[Floats], bool] = lambda scores: True,
) -> FinalFit:
    """Return `refit` with whichever reference scores have the smaller measured error.

    Out-of-fold scores misplace a threshold if the refit differs from the fold models in `fold_fit`, as a tree does.
    Training scores misplace it if the learner overfits, as boosted trees and nearest neighbours do.

    A fold model is returned instead if `refit` ranks the validation `labels` very differently from its folds, or if
    `can_select_rate` rejects its training scores: each small tree can select only a few rates of its own.
    """
    matrix = cross_validator.matrix[cross_validator.validation_indices]

    @cache
    def score_fold_models() -> list[Floats]:
        return [FoldEnsemble([fold_model]).predict_scores(matrix) for fold_model in fold_fit.folds]

    training_scores = refit.predict_scores(matrix)
    if not np.isfinite(training_scores).all():
        raise ValueError("The refit gave scores that are not finite numbers.")
    fold_training_scores = _predict_fold_training_scores(cross_validator, fold_fit, training_scores)
    fold_index = None
    if labels is not None:
        fold_index = _find_replacement_fold(
            labels, out_of_fold_scores, training_scores, fold_training_scores, score_fold_models
        )
    if fold_index is not None:
        training_scores = score_fold_models()[fold_index]
        fold_training_scores = _predict_fold_training_scores(cross_validator, fold_fit, training_scores)

    overfitting, instability = _measure_errors(out_of_fold_scores, training_scores, fold_training_scores)
    uses_training_scores = bool(overfitting < instability)
    if uses_training_scores and not can_select_rate(training_scores):
        for index, scores in enumerate(score_fold_models()):
            if can_select_rate(scores):
                fold_index = index
                training_scores = scores
                break

    model = refit if fold_index is None else FoldEnsemble([fold_fit.folds[fold_index]])
    if uses_training_scores:
        scores = training_scores
        fold_scores = fold_training_scores
    else:
        scores = _rescale_scores(cross_validator, fold_fit, model, out_of_fold_scores)
        fold_scores = scores[None]
    return FinalFit(model, out_of_fold_scores, scores, fold_scores, uses_training_scores, fold_index)


def can_select_required_rate(validation: ValidationSet, scores: Floats) -> bool:
    """Return whether the ties in `scores` allow the selection rate that `validation` requires, if it requires one."""
    if not validation.is_rate_required:
        return True
    rates = np.array([validation.rate])
    nearest_rates = SortedScores(scores, validation.labels.weights).find_thresholds(rates)[1]
    return bool(abs(nearest_rates - rates)[0] <= validation.rate_tolerance)


def _find_replacement_fold(
    labels: GroupedLabels,
    out_of_fold_scores: Floats,
    training_scores: Floats,
    fold_training_scores: Floats,
    score_fold_models: Callable[[], list[Floats]],
) -> int | None:
    """Return None if the AUC of the refit's `training_scores` agrees with the measured figures.

    Otherwise return the index of the fold, among `score_fold_models()`, whose AUC is nearest to the measured one.
    A randomized search for a formula can end far worse than its folds did, and a neural network far better.
    """
    measured = compute_auc(out_of_fold_scores, labels)
    standard_error = labels.compute_standard_error(measured.compute_influence())
    refit_auc = compute_auc(training_scores, labels).value
    # Training rows usually raise AUC, but lower it under a strong tilt. So the refit is compared with both kinds.
    fold_aucs = [measured.value, *(compute_auc(scores, labels).value for scores in fold_training_scores)]
    max_gain = max(_MAX_GAIN_STANDARD_ERRORS * standard_error, _MAX_AUC_GAIN)
    if refit_auc < min(fold_aucs) - standard_error or refit_auc > max(fold_aucs) + max_gain:
        model_aucs = np.array([compute_auc(scores, labels).value for scores in score_fold_models()])
        return int(np.abs(model_aucs - measured.value).argmin())
    return None


def _predict_fold_training_scores(
    cross_validator: CrossValidator, fold_fit: FoldEnsemble, training_scores: Floats
) -> Floats:
    """Return a (pass, validation row) matrix of scores, each by a fold model that was trained on that row.

    In a split by time no fold model was trained on the latest rows, so those keep the refit's `training_scores`.
    """
    fold_count = len(cross_validator.folds)
    pass_count = count_training_passes(fold_count, len(training_scores))
    scores = np.tile(training_scores, (pass_count, 1))
    # For each pass and validation row, the index of the fold model that scores it, or -1.
    model_indices = np.full(scores.shape, -1)
    start = 0
    for fold_index, (_, validation_rows) in enumerate(cross_validator.folds):
        stop = start + len(validation_rows)
        other_indices = [(fold_index + offset) % fold_count for offset in range(1, fold_count)]
        trained_indices = [
            index
            for index in other_indices
            if validation_rows[0] in cross_validator.get_population_indices(index)
        ]
        if trained_indices:
            model_indices[:, start:stop] = np.resize(trained_indices, pass_count)[:, None]
        start = stop
    for model_index in np.unique(model_indices[model_indices >= 0]):
        is_scored = model_indices == model_index
        row_indices = cross_validator.validation_indices[np.nonzero(is_scored)[1]]
        fold_model = FoldEnsemble([fold_fit.folds[model_index]])
        scores[is_scored] = fold_model.predict_scores(cross_validator.matrix[row_indices])
    return scores


def _rescale_scores(
    cross_validator: CrossValidator, fold_fit: FoldEnsemble, refit: FoldEnsemble, out_of_fold_scores: Floats
) -> Floats:
    """Return `out_of_fold_scores` on the scale of `refit`, if that clearly differs from the scale of its folds.

    The scales are compared on synthetic rows. A model may recall the rows that those are mixed from, so each fold model
    gets mixtures of its own training rows, as the refit does.
    """
    rng = np.random.default_rng(cross_validator.seed)
    validation_indices = cross_validator.validation_indices
    row_count = min(_SYNTHETIC_ROWS_PER_ROW * len(validation_indices), _MAX_SYNTHETIC_ROWS)
    parts = []
    for fold_index in range(len(fold_fit.folds)):
        is_source = np.isin(validation_indices, cross_validator.get_population_indices(fold_index))
        if not is_source.any():  # The first fold of a split by time trains on no validation row.
            is_source[:] = True
        source_matrix = cross_validator.matrix[validation_indices[is_source]]
        part_size = row_count // len(fold_fit.folds)
        parts.append(_generate_mixed_rows(source_matrix, out_of_fold_scores[is_source], part_size, rng))
    fold_scores = np.concatenate(
        [
            FoldEnsemble([fold_model]).predict_scores(part)
            for fold_model, part in zip(fold_fit.folds, parts, strict=True)
        ]
    )
    refit_scores = refit.predict_scores(np.concatenate(parts))
    squared_z_scores = []
    for threshold in _compute_quantile_thresholds(out_of_fold_scores):
        changes = (refit_scores > threshold).astype(int) - (fold_scores > threshold)
        squared_z_scores.append(changes.sum() ** 2 / max(np.abs(changes).sum(), 1))
    if np.mean(squared_z_scores) < _MIN_SQUARED_Z_SCORE:
        return out_of_fold_scores
    sorted_fold_scores = np.sort(fold_scores.astype(np.float32))
    first_ranks = np.searchsorted(sorted_fold_scores, out_of_fold_scores, side="left")
    tie_counts = np.searchsorted(sorted_fold_scores, out_of_fold_scores, side="right") - first_ranks
    ranks = first_ranks + (rng.random(len(first_ranks)) * tie_counts).astype(int)
    return np.sort(refit_scores)[ranks.clip(max=len(refit_scores) - 1)]


def _generate_mixed_rows(matrix: Floats, scores: Floats, row_count: int, rng: np.random.Generator) -> Floats:
    """Return `row_count` rows, each with its cells drawn from two rows of `matrix` that have similar `scores`."""
    order = np.argsort(scores, kind="stable")
    ranks = rng.integers(len(matrix), size=row_count)
    window = len(matrix) // 50 + 1
    partner_ranks = (ranks + rng.integers(-window, window + 1, row_count)).clip(0, len(matrix) - 1)
    takes_partner = rng.integers(2, size=(row_count, matrix.shape[1]), dtype=bool)
    return np.where(takes_partner, matrix[order[partner_ranks]], matrix[order[ranks]])


def _compute_quantile_thresholds(out_of_fold_scores: Floats) -> Floats:
    """Return a threshold just above each of `_QUANTILES`, clear of the rounding to single precision."""
    thresholds = np.quantile(out_of_fold_scores.astype(float), _QUANTILES)
    return thresholds + 1e-6 * np.abs(thresholds)


def _measure_errors(
    out_of_fold_scores: Floats, training_scores: Floats, fold_training_scores: Floats
) -> tuple[float, float]:
    """Return the mean squared errors in selection rate, over many thresholds, due to overfitting and instability."""
    thresholds = _compute_quantile_thresholds(out_of_fold_scores)
    rate_variances = _QUANTILES * (1 - _QUANTILES)
    # A score exceeds as many of the ascending thresholds as its level says.
    out_of_fold_levels = np.searchsorted(thresholds, out_of_fold_scores)
    fold_levels = np.searchsorted(thresholds, fold_training_scores)
    out_of_fold_rates = _compute_selection_rates(out_of_fold_levels)
    fold_rates = _compute_selection_rates(fold_levels)
    training_rates = _compute_selection_rates(np.searchsorted(thresholds, training_scores))

    # The mean square of each row's out-of-fold decision less its mean decision over the passes. The product of two
    # decisions is the decision for the lower level.
    mean_squares = (
        out_of_fold_rates
        - 2 * _compute_selection_rates(np.minimum(out_of_fold_levels, fold_levels))
        + _compute_selection_rates(np.minimum(fold_levels[:, None], fold_levels))
    )
    squared_biases = (out_of_fold_rates - fold_rates) ** 2
    sampling_variances = (mean_squares - squared_biases) / len(out_of_fold_scores)
    overfitting = np.sum((squared_biases - sampling_variances) / rate_variances)
    instability = np.sum((training_rates - fold_rates) ** 2 / rate_variances)
    return float(overfitting), float(instability)


def _compute_selection_rates(levels: Ints) -> Floats:
    """Return, for each of the thresholds at `_QUANTILES`, the fraction of `levels` that exceed it."""
    counts = np.bincount(levels.ravel(), minlength=len(_QUANTILES) + 1)
    return (levels.size - counts.cumsum()[:-1]) / levels.size

"""Turns the final candidates of a search into the models that are saved."""

from dataclasses import replace
from functools import partial

from mogecash.data.groups import Grouping
from mogecash.data.schema import MIN_CATEGORY_COUNT, RARE_CATEGORY
from mogecash.evaluation.problem import Problem
from mogecash.metrics.labels import GroupedLabels
from mogecash.models.background import summarize_background
from mogecash.models.drift import compute_bins
from mogecash.models.metadata import BundleMetadata, ModelMetadata
from mogecash.models.origin import ModelOrigin
from mogecash.models.saved import ModelBundle
from mogecash.workflows.calibration import fit_calibration
from mogecash.workflows.front_finalizer import FinalFront
from mogecash.workflows.model_threads import map_models


def build_model_bundle(problem: Problem, final_front: FinalFront, origin: ModelOrigin) -> ModelBundle:
    """Return the models of `final_front`, calibrated on the validation rows of `problem`, with their `origin`."""
    cross_validator = problem.cross_validator
    # Only an aware model reads protected columns at prediction.
    group_column_count = len(problem.roles.protected) if problem.config.mode == "aware" else 0
    feature_bins = tuple(
        compute_bins(values, feature, cross_validator.labels.subject_ids)
        for values, feature in zip(cross_validator.matrix.T, cross_validator.schema.features, strict=True)
    )
    labels = cross_validator.labels.take_rows(cross_validator.validation_indices)
    build_model_metadata = partial(_build_model_metadata, final_front, labels, group_column_count)
    metadata = BundleMetadata(
        mode=problem.config.mode,
        target=problem.roles.target,
        schema=cross_validator.schema,
        groupings=tuple(_mask_small_groups(problem, index) for index in range(group_column_count)),
        groups=tuple(problem.groups),
        membership_fit_names=tuple(map(tuple, final_front.membership_names)),
        feature_bins=feature_bins,
        background=summarize_background(cross_validator.matrix, cross_validator.schema),
        origin=origin,
        is_refitted=len(problem.split.validation_folds) > 1,
        saved_fold_indices={
            name: fit.fold_index for name, fit in final_front.fits.items() if fit.fold_index is not None
        },
        models=map_models(problem, build_model_metadata, final_front.candidates),
    )
    return ModelBundle(metadata, lambda name: final_front.fits[name].model)


def _build_model_metadata(
    final_front: FinalFront, labels: GroupedLabels, group_column_count: int, model_id: str
) -> ModelMetadata:
    final = final_front.candidates[model_id]
    rule = final.candidate.rule
    calibration = None
    if not (group_column_count or rule.offsets):
        configuration, _ = final.candidate.members[0]
        calibration = final_front.fits[str(configuration)].model.build_scorecard_calibration(rule.threshold)
    return ModelMetadata(
        configuration=final.candidate.configuration,
        members=tuple((str(configuration), weight) for configuration, weight in final.candidate.members),
        rule=rule,
        calibration=calibration or fit_calibration(final.calibration_margins, labels, group_column_count),
        score_bins=compute_bins(final.reference_margins, subject_ids=labels.subject_ids),
    )


def _mask_small_groups(problem: Problem, column_index: int) -> Grouping:
    """Return the grouping at `column_index`, without the names of groups so small that they identify people."""
    grouping = problem.groupings[column_index]
    row_counts = problem.cross_validator.labels.cells.count_group_rows(column_index, "selection")
    levels = tuple(
        level if row_count >= MIN_CATEGORY_COUNT else RARE_CATEGORY
        for level, row_count in zip(grouping.levels, row_counts, strict=True)
    )
    return replace(grouping, levels=levels)

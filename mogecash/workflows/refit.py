"""Fits saved models again from their recorded configurations, as after a library upgrade that changed them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from threadpoolctl import threadpool_limits

from mogecash.config.run_config import RunConfig
from mogecash.data.splits import Split
from mogecash.data.table import Table
from mogecash.evaluation.cross_validator import CrossValidator
from mogecash.evaluation.equivalence import get_predict_time_params, strip_predict_time_params
from mogecash.evaluation.final_fit import merge_folds
from mogecash.evaluation.membership import estimate_membership, refit_membership
from mogecash.evaluation.problem import Problem, build_validation_set
from mogecash.evaluation.problem_builder import build_problem
from mogecash.evaluation.validation import ValidationSet
from mogecash.grammar import parse_phenotype
from mogecash.models.background import summarize_background
from mogecash.models.fit import FoldEnsemble, average_scores
from mogecash.models.metadata import BundleMetadata
from mogecash.models.origin import DataSource, ModelOrigin
from mogecash.models.saved import ModelBundle
from mogecash.storage import migrations, model_files
from mogecash.storage.files import translate_format_errors
from mogecash.storage.index_schema import decode_index, decode_origin_config
from mogecash.storage.locking import lock_run_directory
from mogecash.storage.outputs import write_output
from mogecash.storage.run_directory import RESTORE_HINT
from mogecash.utils.errors import InputError
from mogecash.utils.progress import ProgressCallback, ignore_progress
from mogecash.utils.typing import Floats
from mogecash.workflows.calibration import fit_calibration

_FIRST_SHARED_SEED_FORMAT = 4


def refit_models(
    path: Path, table: Table, plugins: Sequence[str] = (), on_progress: ProgressCallback = ignore_progress
) -> int:
    """Fit the models at `path` again on their training `table`, replace them, and return how many there are.

    `path` is a run directory or an exported file, and `plugins` are the classes that its models need. The decision
    rules stay as they are. `on_progress` is told of each fit.
    """
    index = model_files.read_index(path)
    metadata = decode_index(index)
    check_training_table(table, metadata.origin.data)
    stored_split = model_files.read_split(path)
    with translate_format_errors(path, RESTORE_HINT):
        config = _build_refit_config(metadata.origin, plugins)
    with threadpool_limits(1):
        on_progress("Preparing the training rows")
        problem = rebuild_problem(path, metadata, stored_split, table, config)
        if index.format_version < _FIRST_SHARED_SEED_FORMAT:
            problem = replace(problem, cross_validator=replace(problem.cross_validator, shares_seeds=False))
        membership_fold_fits, estimated_membership = estimate_membership(problem)
        fit_by_name = cache(_make_fit_function(problem, metadata, membership_fold_fits))
        if metadata.background is None:
            validation = build_validation_set(problem, estimated_membership)
            metadata = _add_explanation_data(metadata, fit_by_name, problem.cross_validator, validation)
        models = ModelBundle(metadata, fit_by_name, lambda: stored_split)
        fit_names = models.list_fit_names(models.model_ids)
        for fit_index, name in enumerate(fit_names):
            on_progress("Fitting the models", fit_index / len(fit_names))
            models.get_estimator(name)
        on_progress("Saving the models")
        if path.is_dir():
            with lock_run_directory(path):
                model_files.save_models(models, path)
        else:
            write_output(path, model_files.serialize_model(models, models.model_ids[0]))
    return len(models.model_ids)


def check_training_table(table: Table, data: DataSource) -> None:
    """Raise an InputError unless `table` has the digest of the training table that `data` records."""
    if table.compute_digest() != data.digest:
        raise InputError(f"This is not the table that the models were fitted on. Give {data.name} unchanged.")


def rebuild_problem(
    path: Path,
    metadata: BundleMetadata,
    split: Split | None,
    table: Table,
    config: RunConfig,
    test_table: Table | None = None,
) -> Problem:
    """Return the problem that the models in `metadata`, which was read from `path`, were fitted for.

    `table` is their training table, divided by `split`. `test_table` is the table of `--test-data`, if it is needed.
    """
    roles = metadata.origin.roles
    with translate_format_errors(path, RESTORE_HINT):
        table = table.declare_dtypes(config.categorical, config.numeric)
        if roles is None:
            roles, split = migrations.rebuild_roles_and_split(metadata, config, table)
            config = replace(config, screening=False)  # Formats 1 and 2 fitted on every column.
    if split is None:
        raise InputError(f"{path} is damaged. {RESTORE_HINT}")
    if test_table is not None:
        test_table = roles.mask_missing(test_table)
    return build_problem(roles.mask_missing(table), roles, split, config, metadata.schema, test_table)


def _build_refit_config(origin: ModelOrigin, plugins: Sequence[str]) -> RunConfig:
    """Return the config of `origin`, with the user's `plugins`, and with only built-in metrics as objectives."""
    config = replace(decode_origin_config(origin), plugins=tuple(plugins))
    builtin_objectives = [name for name in config.objectives if name in config.metrics]
    if len(builtin_objectives) == len(config.objectives):
        return config
    # No fit depends on a plugin's metric. But one may have left the selection rate free, as accuracy does.
    return replace(config, objectives=("accuracy", *builtin_objectives), upper_bounds=(), lower_bounds=())


def _make_fit_function(
    problem: Problem, metadata: BundleMetadata, membership_fold_fits: Sequence[Mapping[str, FoldEnsemble]]
) -> Callable[[str], FoldEnsemble]:
    """Return a function that makes a fit by its name, on the same rows of `problem` that `metadata` records."""
    fold_validator = problem.cross_validator
    if metadata.is_refitted:
        final_validator = merge_folds(fold_validator)
        final_fits = refit_membership(problem.groups, fold_validator, membership_fold_fits)
        membership_fits = {name: fit.model for group_fits in final_fits for name, fit in group_fits.items()}
    else:
        final_validator = fold_validator
        membership_fits = {
            name: fit for group_fits in membership_fold_fits for name, fit in group_fits.items()
        }

    def fit_by_name(name: str) -> FoldEnsemble:
        if name in membership_fits:
            return membership_fits[name]
        configuration = parse_phenotype(name)
        fold_index = metadata.saved_fold_indices.get(name)
        if fold_index is None:
            fit = final_validator.fit(strip_predict_time_params(configuration))
        else:
            fit = FoldEnsemble(
                [fold_validator.fit(strip_predict_time_params(configuration)).folds[fold_index]]
            )
        return fit.with_params(**get_predict_time_params(configuration))

    return fit_by_name


def _add_explanation_data(
    metadata: BundleMetadata,
    fit_by_name: Callable[[str], FoldEnsemble],
    cross_validator: CrossValidator,
    validation: ValidationSet,
) -> BundleMetadata:
    """Return `metadata` with the calibrations and the background rows that formats 1 and 2 lack."""

    @cache
    def predict_out_of_fold(name: str) -> Floats:
        return cross_validator.predict_out_of_fold(fit_by_name(name))

    calibrated_models = {}
    for model_id, model in metadata.models.items():
        scores = average_scores((predict_out_of_fold(name), weight) for name, weight in model.members)
        margins = model.rule.compute_margins(scores, validation.membership)
        calibration = fit_calibration(margins, validation.labels, len(metadata.groupings))
        calibrated_models[model_id] = replace(model, calibration=calibration)
    background = summarize_background(cross_validator.matrix, cross_validator.schema)
    return replace(metadata, background=background, models=calibrated_models)

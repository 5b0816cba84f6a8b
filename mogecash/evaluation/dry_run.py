"""Fits a configuration on a small table, so that `grammar check` finds errors before a run does."""

import inspect
import re
import warnings
from collections.abc import Sequence
from functools import cache

import numpy as np

from mogecash.data.notation import ValueFormat
from mogecash.data.schema import Feature, Schema
from mogecash.evaluation.column_steps import NoColumnsError
from mogecash.evaluation.cross_validator import CrossValidator
from mogecash.grammar import Configuration, Step
from mogecash.grammar.expression import UnknownNameError
from mogecash.grammar.terminals import PLACEHOLDER_COLUMNS
from mogecash.learners.registry import EstimatorRegistry
from mogecash.learners.specs import get_spec
from mogecash.metrics.contingency import SensitiveFeature
from mogecash.metrics.labels import GroupedLabels, SensitiveFeatureValues
from mogecash.models.rules import RULE_STEP, ThresholdGrid
from mogecash.storage.fit_files import check_storable
from mogecash.utils.errors import InputError, format_exception
from mogecash.utils.sklearn_classes import load_sklearn_classes

_SYNTHETIC_ROW_COUNT = 400
_MAX_TRAIN_ROWS = 800
_VALIDATION_ROW_COUNT = 40
# A dry run caps these parameters: they cost time, and any larger value is as valid.
_PARAM_CAPS = {"n_estimators": 3, "max_iter": 20, "generations": 1, "population": 4}
_NEGATIVE_INPUT_PATTERN = re.compile("Negative values in data|X must be non-negative")


def try_configuration(
    configuration: Configuration, plugins: Sequence[str] = (), cross_validator: CrossValidator | None = None
) -> None:
    """Raise an InputError with the cause if `configuration` cannot be fitted, saved and loaded with `plugins`.

    It is fitted on the rows of `cross_validator`, or by default on a synthetic table.
    """
    if len(configuration) > 1 and configuration[-1].name == RULE_STEP:
        ThresholdGrid.from_allowed_values({name: [value] for name, value in configuration[-1].params})
        configuration = Configuration(configuration[:-1])
    for step in configuration:
        if check_params := get_spec(step.name).check_ineffective_params:
            check_params(step.name, step.kwargs)
    has_user_table = cross_validator is not None
    if cross_validator is None:
        cross_validator = _build_synthetic_validator(tuple(plugins))
    try:
        with warnings.catch_warnings(action="ignore"):
            fit = cross_validator.fit(Configuration(map(_limit_iterations, configuration)))
            cross_validator.predict_out_of_fold(fit)
            # A saved model predicts in double precision, which a step may reject.
            fit.predict_scores(cross_validator.matrix[cross_validator.validation_indices])
            check_storable(fit, plugins)
    except NoColumnsError:
        pass  # A grammar's column subsets include the empty one, which a search skips.
    except Exception as error:
        if isinstance(error, UnknownNameError) and not has_user_table:
            raise InputError("It names a column of your table. Give the table with --data.") from None
        message = format_exception(error)
        if _NEGATIVE_INPUT_PATTERN.search(message):
            message += " Inputs are standardized, so put MinMaxScaler(clip=True) >> before that step."
        raise InputError(message) from None


def subsample_rows(cross_validator: CrossValidator) -> CrossValidator:
    """Return `cross_validator` with only a sample of its first fold, small enough for a dry run."""
    train_indices, validation_indices = cross_validator.folds[0]
    train_sample = np.random.default_rng(0).permutation(train_indices)[:_MAX_TRAIN_ROWS]
    return cross_validator.replace_folds([(train_sample, validation_indices[:_VALIDATION_ROW_COUNT])])


def _limit_iterations(step: Step) -> Step:
    capped_params = {
        name: min(value, _PARAM_CAPS[name])
        for name, value in (_get_default_params(step.name) | step.kwargs).items()
        if name in _PARAM_CAPS and type(value) is int and value > 0
    }
    # A dry run has no worker process that a timeout could kill.
    if get_spec(step.name).has_unbounded_iterations and step.kwargs.get("max_iter", -1) == -1:
        capped_params["max_iter"] = _PARAM_CAPS["max_iter"]
    return step.with_params(**capped_params)


def _get_default_params(step_name: str) -> dict[str, object]:
    """Return the default parameters of the scikit-learn class `step_name`, or none if there is no such class."""
    estimator_class = load_sklearn_classes().get(step_name)
    params = inspect.signature(estimator_class).parameters if estimator_class else {}
    return {name: param.default for name, param in params.items()}


@cache
def _build_synthetic_validator(plugins: tuple[str, ...]) -> CrossValidator:
    """Return a holdout split of random rows, with the columns that terminals have when there is no table."""
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(_SYNTHETIC_ROW_COUNT, len(PLACEHOLDER_COLUMNS))).astype(np.float32)
    group_codes = (matrix[:, 0] + rng.normal(size=_SYNTHETIC_ROW_COUNT) > 0).astype(int)
    y = matrix[:, :3].sum(axis=1) + rng.normal(size=_SYNTHETIC_ROW_COUNT) > 0
    features = []
    for column_index, column in enumerate(PLACEHOLDER_COLUMNS):
        if column.categories:
            features.append(Feature(column.name, None, column.categories))
            matrix[:, column_index] = rng.integers(len(column.categories), size=_SYNTHETIC_ROW_COUNT)
        else:
            features.append(Feature(column.name, ValueFormat(), ()))
    labels = GroupedLabels(y, [SensitiveFeatureValues(SensitiveFeature("group", ("a", "b")), group_codes)])
    row_indices = np.arange(_SYNTHETIC_ROW_COUNT)
    folds = [(row_indices[_VALIDATION_ROW_COUNT:], row_indices[:_VALIDATION_ROW_COUNT])]
    return CrossValidator(matrix, Schema(tuple(features)), labels, folds, EstimatorRegistry(plugins), seed=0)

"""The fixed inputs of a search: the training matrix, the groups and the objectives. Test rows are in none of them."""

from dataclasses import dataclass, replace

import numpy as np

from mogecash.config.run_config import RunConfig
from mogecash.data.groups import Grouping
from mogecash.data.roles import Roles
from mogecash.data.splits import Split
from mogecash.data.table import Table
from mogecash.evaluation.cross_validator import CrossValidator
from mogecash.evaluation.incumbent import Incumbent
from mogecash.evaluation.objectives import Objectives
from mogecash.evaluation.validation import ValidationSet
from mogecash.metrics.labels import GroupedLabels
from mogecash.models.membership import Group, build_known_membership
from mogecash.utils.typing import Floats

_MAX_IN_SAMPLE_ROWS = 50_000


@dataclass(frozen=True, eq=False)
class Problem:
    """A table made ready for evaluation by `build_problem`.

    Attributes
    ----------
    test_table : Table
        The test rows, from the split or from a file of their own.
    groupings : list of Grouping
        The groups of each protected column, then of each audited one.
    validation_labels, test_labels : GroupedLabels
        The rows as they are reported. `test_labels` is None if there are no test rows.
    rate : float or None
        The selection rate of every model, if one is fixed.
    is_rate_required : bool
        Whether the user asked for that rate, so that a model which cannot keep it is discarded.
    groups : list of Group
        The groups whose thresholds may move.
    has_group_thresholds : bool
        Whether any threshold can move by group. It is False once the grammar is known to allow none.
    notes : tuple of str
        The caveats that the user should read before the results.
    """

    table: Table
    roles: Roles
    split: Split
    config: RunConfig
    test_table: Table
    groupings: list[Grouping]
    cross_validator: CrossValidator
    objectives: Objectives
    validation_labels: GroupedLabels
    test_labels: GroupedLabels | None
    incumbent: Incumbent | None
    rate: float | None
    is_rate_required: bool
    groups: list[Group]
    has_group_thresholds: bool
    notes: tuple[str, ...]


def build_validation_set(problem: Problem, estimated_membership: Floats | None = None) -> ValidationSet:
    """Return the validation rows of `problem`. Thresholds move by `estimated_membership`, or else by true groups."""
    config = problem.config
    labels = problem.cross_validator.labels.take_rows(problem.cross_validator.validation_indices)
    membership = estimated_membership
    if membership is None:
        group_codes = [attribute.codes for attribute in labels.sensitive_features]
        membership = build_known_membership(problem.groups, group_codes, len(labels))
    return ValidationSet(
        labels,
        membership,
        problem.objectives,
        shrinkage=config.shrinkage,
        allows_constant_models=config.allows_constant_models,
        rate=problem.rate,
        is_rate_required=problem.is_rate_required,
        is_aware=config.mode == "aware",
    )


def subsample_first_fold(
    cross_validator: CrossValidator, validation: ValidationSet, train_count: int, validation_count: int
) -> tuple[CrossValidator, ValidationSet]:
    """Return the first fold of `cross_validator`, cut to `train_count` and `validation_count` random rows."""
    rng = np.random.default_rng(cross_validator.seed)
    train_indices, validation_indices = cross_validator.folds[0]
    positions = np.sort(rng.permutation(len(validation_indices))[:validation_count])
    population_indices = cross_validator.get_population_indices(0)
    sample_size = train_count * len(population_indices) // len(train_indices)
    folds = [(np.sort(rng.permutation(population_indices)[:sample_size]), validation_indices[positions])]
    return cross_validator.replace_folds(folds), validation.take_rows(positions)


def build_in_sample_fold(
    cross_validator: CrossValidator, validation: ValidationSet
) -> tuple[CrossValidator, ValidationSet]:
    """Return the first fold of `cross_validator`, with its own training rows in place of the rows of `validation`."""
    train_indices = cross_validator.get_population_indices(0)
    scored_indices = train_indices[:: 1 + len(train_indices) // _MAX_IN_SAMPLE_ROWS]
    in_sample = replace(
        validation,
        labels=cross_validator.labels.take_rows(scored_indices),
        membership=np.empty((len(scored_indices), 0)),
    )
    return cross_validator.replace_folds([(train_indices, scored_indices)]), in_sample

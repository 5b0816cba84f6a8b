"""Converts a table's sensitive columns to the arrays that fairness is measured on."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mogecash.config.value_types import ColumnValue
from mogecash.data import column as data_column
from mogecash.data.estimated_groups import EstimatedGrouping, find_likeliest_groups
from mogecash.data.groups import Grouping
from mogecash.data.table import Table, normalize_column_name
from mogecash.metrics.contingency import UNKNOWN, ContingencyTable, SensitiveFeature
from mogecash.metrics.estimators import assign_clusters
from mogecash.metrics.labels import SensitiveFeatureValues
from mogecash.utils.errors import InputError
from mogecash.utils.text import format_list

_MAX_INTERSECTION_COUNT = 1000
_MAX_LISTED_LEVELS = 20


def build_sensitive_features(
    table: Table,
    groupings: Sequence[Grouping],
    protected_count: int,
    references: Sequence[ColumnValue],
    estimated: Sequence[EstimatedGrouping] = (),
) -> list[SensitiveFeature]:
    """Return a sensitive feature for each of `groupings`, with the reference groups that `references` names.

    The first `protected_count` are protected, and the rest are audit columns. `table` resolves the column names.
    The features of the `estimated` groupings follow, and are protected.
    """
    columns = {
        grouping.name: SensitiveFeature(grouping.name, grouping.levels, is_protected=index < protected_count)
        for index, grouping in enumerate(groupings)
    }
    for estimate in estimated:
        columns[estimate.name] = SensitiveFeature(estimate.name, estimate.levels, is_estimated=True)
    estimated_names = {normalize_column_name(estimate.name): estimate.name for estimate in estimated}
    for name, group in references:
        column = columns.get(estimated_names.get(normalize_column_name(name)) or table.find_column_name(name))
        if not column or not column.is_protected:
            raise InputError(
                f"--reference names {name!r}, which is not a protected column. Add it to --protected."
            )
        [level] = data_column.Column.from_text([group]).match_labels(column.levels).tolist()
        if level < 0 or column.reference_level not in (None, level):
            raise InputError(
                f"--reference takes one group of {column.name!r}. "
                f"Choose from {format_list(column.levels, _MAX_LISTED_LEVELS)}."
            )
        columns[column.name] = replace(column, reference_level=level)
    return list(columns.values())


def add_intersection_column(columns: Sequence[SensitiveFeature]) -> list[SensitiveFeature]:
    """Return `columns` and one more, whose levels are all the combinations of the protected columns' levels.

    It has a reference group only if each of those columns has one.
    """
    indices = tuple(index for index, column in enumerate(columns) if column.is_protected)
    components = [columns[index] for index in indices]
    if len(components) < 2:
        raise InputError(
            f"--intersections needs two or more protected columns, and {components[0].name!r} is the only one. "
            "Name a second, as in --protected sex,race."
        )
    estimated_count = sum(column.is_estimated for column in components)
    if estimated_count > 1:
        raise InputError(
            "--intersections needs the joint probabilities of the attributes in --group-probabilities. "
            "Give those as the columns of one attribute."
        )
    shape = [len(column.levels) for column in components]
    if math.prod(shape) > _MAX_INTERSECTION_COUNT:
        raise InputError(
            f"--intersections would make {math.prod(shape):,} groups; the limit is {_MAX_INTERSECTION_COUNT:,}. "
            "Move some columns from --protected to --audit, or merge their groups."
        )
    references = [column.reference_level for column in components if column.reference_level is not None]
    reference = int(np.ravel_multi_index(references, shape)) if len(references) == len(components) else None
    name = " and ".join(column.name for column in components)
    levels = tuple(map(", ".join, itertools.product(*(column.levels for column in components))))
    return [
        *columns,
        SensitiveFeature(
            name,
            levels,
            reference_level=reference,
            component_indices=indices,
            is_estimated=bool(estimated_count),
        ),
    ]


def check_reference_intersection(cells: ContingencyTable) -> list[str]:
    """Raise InputError if the reference intersection has no rows in `cells`.

    Return a note if --reference names too few columns to give the intersections a reference group.
    """
    column = cells.columns[-1]
    if column.component_indices and column.reference_level is not None:
        if not cells.count_group_rows(len(cells.columns) - 1, "selection")[column.reference_level]:
            raise InputError(
                f"The reference intersection, {column.name} = {column.levels[column.reference_level]}, has no rows to "
                "measure gaps against. Choose other groups with --reference."
            )
    elif any(cells.columns[index].reference_level is not None for index in column.component_indices):
        return [
            "Gaps between intersections are those of the worst pair. To measure them against one intersection, "
            "give --reference for every protected column."
        ]
    return []


def read_sensitive_features(
    table: Table,
    groupings: Sequence[Grouping],
    columns: Sequence[SensitiveFeature],
    estimated: Sequence[EstimatedGrouping] = (),
) -> list[SensitiveFeatureValues]:
    """Return the groups of the rows of `table`.

    `columns` has one for each of `groupings`, then one for each of `estimated`, and then any intersection.
    """
    # The linear auditor looks for a slope in a binned column, but the two sides of a condition are plain groups.
    base_features = [
        SensitiveFeatureValues(
            column,
            grouping.encode_groups(table),
            None if grouping.is_comparison else grouping.get_numbers(table),
        )
        for grouping, column in zip(groupings, columns[: len(groupings)], strict=True)
    ]
    for estimate, column in zip(estimated, columns[len(groupings) :], strict=False):
        probabilities = estimate.read_probabilities(table)
        codes = find_likeliest_groups(probabilities)
        clusters = assign_clusters(probabilities, codes)
        base_features.append(SensitiveFeatureValues(column, codes, None, probabilities, clusters))
    intersections = [_combine_features(column, base_features) for column in columns[len(base_features) :]]
    return base_features + intersections


def _combine_features(
    column: SensitiveFeature, base_features: Sequence[SensitiveFeatureValues]
) -> SensitiveFeatureValues:
    """Return the groups of each row in the intersection `column`; unknown if any of its components is."""
    components = [base_features[index] for index in column.component_indices]
    codes = np.array([feature.codes for feature in components])
    shape = [max(len(feature.column.levels), 1) for feature in components]  # A column may have no values.
    joined_codes = np.ravel_multi_index(tuple(codes), shape, mode="clip")
    joined_codes = np.where((codes == UNKNOWN).any(axis=0), UNKNOWN, joined_codes)
    if not column.is_estimated:
        return SensitiveFeatureValues(column, joined_codes)
    probabilities = np.ones((len(joined_codes), 1))
    for feature in components:
        factors = feature.probabilities
        if factors is None:
            factors = (feature.codes[:, None] == np.arange(len(feature.column.levels))).astype(float)
        probabilities = (probabilities[:, :, None] * factors[:, None, :]).reshape(len(joined_codes), -1)
    return SensitiveFeatureValues(column, joined_codes, None, probabilities)

"""Resolves --monotone into constraints on the columns of a schema. Only training rows decide what `auto` means."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from mogecash.config.monotone import AUTO, CategoryOrder, ColumnDirection, MonotoneItem
from mogecash.data.column import Column
from mogecash.data.roles import Roles
from mogecash.data.schema import RARE_CATEGORY, Feature, Schema
from mogecash.data.table import Table
from mogecash.evaluation.monotone_inputs import (
    ColumnShapes,
    MonotoneInput,
    NumericShape,
    choose_numeric_shape,
    format_knot,
    recode_by_order,
    recode_by_outcome,
    recode_number,
)
from mogecash.evaluation.outcome_effects import fit_outcome_effects
from mogecash.metrics.labels import GroupedLabels
from mogecash.utils.errors import InputError, format_suggestion
from mogecash.utils.text import format_list
from mogecash.utils.typing import Floats, Ints

_NO_EFFECT_REASON = "no clear effect of its own"
_MAX_LISTED_NAMES = 20


class MonotoneConstraints(NamedTuple):
    """The `directions` of the columns, or None if there is no constraint, their other `shapes`, and `notes`."""

    directions: Ints | None
    shapes: ColumnShapes
    notes: list[str]


def drop_columns_without_effect(
    items: Sequence[MonotoneItem],
    table: Table,
    roles: Roles,
    schema: Schema,
    train_table: Table,
    labels: GroupedLabels,
) -> tuple[Roles, Schema]:
    """Return `roles` and `schema` without the features that have no clear effect on the `labels` of `train_table`.

    A feature that one of `items` names in `table` is retained.
    """
    fit = fit_outcome_effects(schema.transform(train_table), schema, labels)
    retained_names = {schema.names[index] for index in fit.find_predictive_columns()}
    retained_names.update(_map_columns_to_items(items, table, roles))
    dropped_names = dict.fromkeys(name for name in roles.features if name not in retained_names)
    if len(dropped_names) == len(roles.features):
        raise InputError(
            f"--monotone {AUTO} finds no feature with a clear effect on {roles.target.name!r}. "
            "Use more rows, or state the directions yourself, such as income=+."
        )
    roles = replace(
        roles,
        features=tuple(name for name in roles.features if name not in dropped_names),
        excluded_columns=roles.excluded_columns | dict.fromkeys(dropped_names, _NO_EFFECT_REASON),
        merged_categories={
            name: categories
            for name, categories in roles.merged_categories.items()
            if name not in dropped_names
        },
        proxies={
            column: {name: accuracy for name, accuracy in accuracies.items() if name not in dropped_names}
            for column, accuracies in roles.proxies.items()
        },
    )
    return roles, Schema(tuple(feature for feature in schema.features if feature.name not in dropped_names))


def resolve_monotone(
    items: Sequence[MonotoneItem],
    table: Table,
    roles: Roles,
    schema: Schema,
    matrix: Floats,
    labels: GroupedLabels,
) -> MonotoneConstraints:
    """Return the constraints that `items` put on the features of `schema`, which come from `table` with `roles`.

    With `auto`, a feature that no item names gets the shape of its effect on `labels` in the training `matrix`.
    """
    items_by_name = _map_columns_to_items(items, table, roles)
    directions = np.zeros(len(schema.names), int)
    recodings: dict[int, list[MonotoneInput]] = {}
    category_orders = {}
    notes = []
    for name, item in items_by_name.items():
        index = schema.names.index(name)
        feature = schema.features[index]
        _check_item_type(item, feature)
        if isinstance(item, ColumnDirection):
            directions[index] = item.direction
            continue
        category_orders[index], rare_categories = _encode_order(item, feature, table[name])
        recodings[index] = recode_by_order(feature, index, category_orders[index])
        if rare_categories:
            notes.append(
                f"--monotone cannot rank {', '.join(rare_categories)} in {name}: too few training rows have that."
            )

    outcome_ordered_indices = []
    if AUTO in items:
        automatic_names = [name for name in roles.features if name not in items_by_name]
        # Not the fit that dropped columns: a resume or a refit has only the retained ones, and must agree.
        effects = fit_outcome_effects(matrix, schema, labels).get_effects()
        names_by_clause = defaultdict(list)
        for name in automatic_names:
            index = schema.names.index(name)
            feature = schema.features[index]
            if index not in effects:
                continue
            if feature.value_format:
                shape = choose_numeric_shape(effects[index])
                directions[index] = shape.direction if shape.turning_point is None else 0
                recodings[index] = recode_number(feature, effects[index], shape)
                names_by_clause[_describe_shape(feature, shape)].append(name)
            else:
                recodings[index] = recode_by_outcome(feature, effects[index])
                outcome_ordered_indices.append(index)
                names_by_clause["follow the outcome's order of the categories of"].append(name)
        clauses = [
            f"{clause} {format_list(names, _MAX_LISTED_NAMES)}" for clause, names in names_by_clause.items()
        ]
        if clauses:
            notes.append(f"By --monotone {AUTO}, scores {'; '.join(clauses)}.")

    recodings = {index: inputs for index, inputs in recodings.items() if inputs}
    shapes = ColumnShapes(recodings, category_orders, outcome_ordered_indices)
    return MonotoneConstraints(directions if directions.any() or recodings else None, shapes, notes)


def _map_columns_to_items(
    items: Sequence[MonotoneItem], table: Table, roles: Roles
) -> dict[str, ColumnDirection | CategoryOrder]:
    """Return the `items` that name a column, by its name in `table`. Each must be a feature of `roles`."""
    items_by_name: dict[str, ColumnDirection | CategoryOrder] = {}
    for item in items:
        if isinstance(item, str):
            continue
        name = table.find_column_name(item.column)
        if name not in roles.features:
            raise InputError(
                f"--monotone names {name!r}, which is not a feature. Leave it out, or use it with --keep."
            )
        named_item = item._replace(column=name)
        if items_by_name.setdefault(name, named_item) != named_item:
            raise InputError(f"--monotone gives {name!r} two different directions or orders. Choose one.")
    return items_by_name


def _check_item_type(item: ColumnDirection | CategoryOrder, feature: Feature) -> None:
    name = feature.name
    if isinstance(item, CategoryOrder) and feature.value_format:
        raise InputError(
            f"--monotone lists categories of {name!r}, which holds numbers or dates. "
            f"Write {name}=+ or {name}=-, or name it in --categorical."
        )
    if isinstance(item, ColumnDirection) and item.direction and not feature.value_format:
        raise InputError(
            f"--monotone names {name!r}, whose categories have no order. "
            f"List them from the lowest score to the highest, as in {name}=low,middle,high."
        )


def _encode_order(order: CategoryOrder, feature: Feature, column: Column) -> tuple[list[int], list[str]]:
    """Return the codes that `feature` gives the categories of `order`, and those too rare in `column` to have one."""
    labels = column.get_labels()
    categories = Column.from_text(list(order.categories))
    for category, label_index in zip(order.categories, categories.match_labels(labels, True), strict=True):
        if label_index < 0:
            raise InputError(
                f"--monotone lists {category!r}, which is no category of {feature.name!r}."
                f"{format_suggestion(category, labels)} Its categories are {format_list(labels, _MAX_LISTED_NAMES)}."
            )
    codes = []
    rare_categories = []
    for category, code in zip(order.categories, feature.encode_column(categories).values, strict=True):
        if np.isnan(code) or feature.categories[int(code)] == RARE_CATEGORY:
            rare_categories.append(category)
        else:
            codes.append(int(code))
    codes = [code for code, _ in groupby(codes)]  # Merged categories share a code.
    if len(set(codes)) < len(codes):
        raise InputError(
            f"--monotone lists a category of {feature.name!r} twice, or separates two that the run merges. "
            "List each once, and merged ones side by side."
        )
    if len(codes) < 2:
        raise InputError(
            f"--monotone needs two different categories of {feature.name!r} that are not rare. List more of them."
        )
    return codes, rare_categories


def _describe_shape(feature: Feature, shape: NumericShape) -> str:
    """Return what scores do under `shape`, as a clause that the name of `feature` completes."""
    if shape.turning_point is not None:
        extreme = "highest" if shape.direction > 0 else "lowest"
        return f"are {extreme} at {format_knot(feature, shape.turning_point)} for"
    return {1: "rise with", -1: "fall with", 0: "depend only on the blanks of"}[shape.direction]

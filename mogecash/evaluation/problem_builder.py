"""Builds a Problem from a table, its roles, its split and the options, and refuses what cannot be searched."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mogecash.config.monotone import AUTO
from mogecash.config.run_config import RunConfig
from mogecash.data.groups import Grouping
from mogecash.data.roles import Roles, read_weights
from mogecash.data.schema import Schema
from mogecash.data.splits import Split, encode_subject_ids
from mogecash.data.table import Table
from mogecash.data.target import Target
from mogecash.evaluation import problem_notes
from mogecash.evaluation.cross_validator import CrossValidator
from mogecash.evaluation.incumbent import Incumbent
from mogecash.evaluation.membership import select_offset_groups
from mogecash.evaluation.monotone_columns import drop_columns_without_effect, resolve_monotone
from mogecash.evaluation.objectives import Objectives, compute_baseline_values, compute_reference_overrides
from mogecash.evaluation.problem import Problem
from mogecash.evaluation.sensitive_features import (
    add_intersection_column,
    build_sensitive_features,
    check_reference_intersection,
    read_sensitive_features,
)
from mogecash.evaluation.unseen_groups import check_group_spellings, extend_grouping
from mogecash.learners.registry import EstimatorRegistry
from mogecash.metrics.contingency import LABELED, MIN_ROWS, ContingencyTable
from mogecash.metrics.counts import EligibleGroups
from mogecash.metrics.labels import GroupedLabels
from mogecash.metrics.plugins import check_sample_weight_support
from mogecash.models.encoding import check_encoded_size
from mogecash.utils.errors import InputError, make_positive_label_error

MIN_CLASS_ROWS = 10


@dataclass(frozen=True, eq=False)
class _LabelReader:
    """Reads the labels, weights and groups of any rows of `table`."""

    table: Table
    roles: Roles
    config: RunConfig
    groupings: Sequence[Grouping]

    def read_labels(self, rows: Table, eligible_groups: EligibleGroups | None = None) -> GroupedLabels:
        """Return the labels of `rows`. Gaps compare `eligible_groups`, or else every group that has a row."""
        roles = self.roles
        columns = build_sensitive_features(
            self.table, self.groupings, len(roles.protected), self.config.reference, roles.estimated_groupings
        )
        if self.config.intersections:
            columns = add_intersection_column(columns)
        sensitive_features = read_sensitive_features(rows, self.groupings, columns, roles.estimated_groupings)
        subject_ids = encode_subject_ids(rows, roles.group_by) if roles.group_by else None
        weights = read_weights(rows, roles.weight)
        y, is_labeled = roles.target.read_outcomes(rows)
        return GroupedLabels(
            y, sensitive_features, eligible_groups, weights, subject_ids, self.config.cost, is_labeled
        )


def build_problem(
    table: Table,
    roles: Roles,
    split: Split,
    config: RunConfig,
    schema: Schema | None = None,
    test: Table | None = None,
) -> Problem:
    """Return the problem of searching `table`, whose columns have `roles` and whose rows are divided by `split`.

    A refit passes its stored `schema`. `test` holds test rows that come from a file of their own.
    """
    _check_options(config, roles)
    min_rows = config.min_rows or MIN_ROWS
    train_table = table.take_rows(split.train_indices)
    validation_table = table.take_rows(split.validation_indices)
    groupings = [roles.fit_grouping(train_table, name) for name in (*roles.protected, *roles.audit)]
    reader = _LabelReader(table, roles, config, groupings)
    all_groups_labels = reader.read_labels(validation_table)
    cells = all_groups_labels.cells
    eligible_groups = cells.find_eligible_groups(min_rows)
    train_labels = reader.read_labels(train_table, eligible_groups)
    _check_class_sizes(train_labels, roles.target, MIN_CLASS_ROWS)
    _check_validation_outcomes(all_groups_labels, roles)
    _check_class_sizes(all_groups_labels, roles.target, 1)

    objective_names, objective_notes = _choose_measurable_objectives(config, cells, eligible_groups, min_rows)
    incumbent = _fit_incumbent(
        table, validation_table, all_groups_labels, roles, config, is_refit=schema is not None
    )
    validation_labels = reader.read_labels(validation_table, _extend_for_reporting(eligible_groups))
    test_table = table.take_rows(split.test_indices) if test is None else test
    try:
        if test is not None and not config.allow_changes:
            for grouping in groupings:
                check_group_spellings(grouping, train_table, test)
        test_labels, test_notes = _read_test_rows(reader, test_table, incumbent)
    except InputError as error:
        raise InputError(str(error) if test is None else f"--test-data: {error}") from None
    notes = (
        *table.notes,
        *problem_notes.describe_missing_outcomes(table, roles.target),
        *problem_notes.describe_distant_rate(config.rate, train_labels.base_rate, roles.target),
        *problem_notes.describe_small_groups(cells, min_rows, roles.target.positive_label),
        *cells.describe_scan_limit(),
        *check_reference_intersection(cells),
        *objective_notes,
        *problem_notes.describe_undefined_metrics(
            validation_labels, config, roles.target, "the validation rows"
        ),
        *test_notes,
    )

    rate = _choose_rate(config, objective_names, incumbent, validation_table, all_groups_labels)
    if schema is None:
        schema = _fit_schema(train_table, train_labels, reader)
        if AUTO in config.monotone:
            roles, schema = drop_columns_without_effect(
                config.monotone, table, roles, schema, train_table, train_labels
            )
    check_encoded_size(schema.categories, len(train_table))
    matrix = schema.transform(train_table)
    monotone = resolve_monotone(config.monotone, table, roles, schema, matrix, train_labels)
    cross_validator = CrossValidator(
        matrix,
        schema,
        train_labels,
        [],
        EstimatorRegistry(config.plugins),
        seed=config.seed,
        rate=rate,
        directions=monotone.directions,
        shapes=monotone.shapes,
        is_neutral=config.mode == "neutral",
        uses_preselection=config.screening,
    ).replace_folds(split.get_fold_indices())
    groups = [] if config.mode in ("neutral", "blind") else select_offset_groups(train_labels)
    return Problem(
        table=table,
        roles=roles,
        split=split,
        config=config,
        test_table=test_table,
        groupings=groupings,
        cross_validator=cross_validator,
        objectives=_build_objectives(config, objective_names, all_groups_labels, rate),
        validation_labels=validation_labels,
        test_labels=test_labels,
        incumbent=incumbent,
        rate=rate,
        is_rate_required=config.rate not in (None, "any"),
        groups=groups,
        has_group_thresholds=bool(groups),
        notes=(*notes, *monotone.notes),
    )


def _check_options(config: RunConfig, roles: Roles) -> None:
    """Raise an InputError for an option of `config` that the table's `roles` cannot serve."""
    is_given = {
        "--rate": isinstance(config.rate, float),
        "--cost": config.cost,
        "--monotone": any(item != AUTO for item in config.monotone),
    }
    options_needing_label = [flag for flag in is_given if is_given[flag]]
    options_needing_label += [name for name in config.objectives if config.metrics[name].needs_positive_label]
    if options_needing_label and not roles.target.is_positive_label_explicit:
        raise make_positive_label_error(options_needing_label[0], roles.target.labels)
    if config.positive_decision is not None and not roles.incumbent:
        raise InputError(
            "--positive-decision describes the column that --incumbent names. Add --incumbent, "
            "or name the target's favourable label with --positive."
        )
    if roles.weight:
        check_sample_weight_support(config.plugins)


def _check_class_sizes(labels: GroupedLabels, target: Target, min_count: int) -> None:
    for label, row_count in zip(target.labels, labels.cells.row_counts[LABELED].sum(axis=1), strict=True):
        if row_count < min_count:
            raise InputError(
                f"Only {row_count} rows outside the test set have {target.name!r} = {label!r}, and a search needs "
                f"{MIN_CLASS_ROWS} of each label. Use more rows, or a smaller --test-size."
            )


def _check_validation_outcomes(labels: GroupedLabels, roles: Roles) -> None:
    """Raise an InputError if a split by time leaves the validation rows, `labels`, without any outcome."""
    if roles.split_by and not labels.is_labeled.any():
        raise InputError(
            f"--split-by {roles.split_by!r} validates on the latest rows, and none of those has an outcome in "
            f"{roles.target.name!r}. Remove the periods whose outcomes are not known yet, or leave out --split-by."
        )


def _choose_measurable_objectives(
    config: RunConfig, cells: ContingencyTable, eligible_groups: EligibleGroups, min_rows: int
) -> tuple[tuple[str, ...], list[str]]:
    """Return the objectives less any gap that lacks two eligible groups, and a note on each that is replaced."""

    def is_measurable(name: str) -> bool:
        rates = config.metrics[name].rate_names
        return not rates or any(
            np.all([eligible_groups[column_index, rate] for rate in rates], axis=0).sum() >= 2
            for column_index in cells.protected_indices
        )

    names = []
    notes = []
    for name in config.objectives:
        # A gap of two rates keeps the one that can be measured.
        measurable_name = next(
            filter(is_measurable, (name, *config.metrics.get_component_metrics(name))), None
        )
        if measurable_name:
            names.append(measurable_name)
        if measurable_name != name:
            notes.append(problem_notes.describe_replaced_objective(name, measurable_name, min_rows))
    return tuple(dict.fromkeys(names)) or ("accuracy",), notes


def _extend_for_reporting(eligible_groups: EligibleGroups) -> EligibleGroups:
    """Return `eligible_groups`, with every group eligible for a rate that no column has two eligible groups for."""
    measurable_rates = {rate for (_, rate), is_eligible in eligible_groups.items() if is_eligible.sum() >= 2}
    return {
        (column_index, rate): is_eligible | (rate not in measurable_rates)
        for (column_index, rate), is_eligible in eligible_groups.items()
    }


def _fit_incumbent(
    table: Table,
    validation_table: Table,
    labels: GroupedLabels,
    roles: Roles,
    config: RunConfig,
    is_refit: bool,
) -> Incumbent | None:
    if not roles.incumbent:
        return None
    # A refit has no option to settle an ambiguous column, and must read it as its run did.
    incumbent = Incumbent.from_column(
        table, roles.incumbent, roles.target, config.positive_decision, is_refit
    )
    rate = config.rate if isinstance(config.rate, float) else None
    return incumbent.fit(validation_table, labels, rate, is_refit)


def _read_test_rows(
    reader: _LabelReader, test_table: Table, incumbent: Incumbent | None
) -> tuple[GroupedLabels | None, list[str]]:
    """Return the labels of `test_table`, in which every group with a row counts, and notes on them."""
    if not len(test_table):
        return None, []
    test_groupings = [extend_grouping(grouping, test_table) for grouping in reader.groupings]
    labels = replace(reader, groupings=test_groupings).read_labels(test_table)
    if incumbent:
        incumbent.read_decisions(test_table)  # An unreadable row is refused before the search, not after.
    notes = problem_notes.describe_unseen_groups(reader.groupings, test_groupings)
    notes += problem_notes.describe_undefined_metrics(
        labels, reader.config, reader.roles.target, "the test rows"
    )
    return labels, notes


def _choose_rate(
    config: RunConfig,
    objective_names: Sequence[str],
    incumbent: Incumbent | None,
    validation_table: Table,
    labels: GroupedLabels,
) -> float | None:
    """Return the requested rate; else the incumbent's; else the base rate, if no objective would choose a threshold."""
    if isinstance(config.rate, float):
        return config.rate
    if incumbent and config.rate != "any":
        if config.rate == "incumbent" and incumbent.score_feature:
            raise InputError(
                f"The incumbent {incumbent.name!r} is a score, which has no rate of its own. Give --rate a share."
            )
        incumbent_rate = float(np.average(incumbent.read_decisions(validation_table), weights=labels.weights))
        if 0 < incumbent_rate < 1:
            return incumbent_rate
    if config.rate == "incumbent":
        raise InputError("--rate incumbent needs an --incumbent that selects some rows but not all.")
    metrics = config.metrics.select_metrics(objective_names)
    chooses_threshold = any(
        metric.input_type in ("counts", "decisions") and not metric.fairness_constraint for metric in metrics
    )
    if not chooses_threshold and any(metric.input_type == "scores" for metric in metrics):
        return labels.base_rate
    return None


def _fit_schema(train_table: Table, train_labels: GroupedLabels, reader: _LabelReader) -> Schema:
    roles = reader.roles
    input_names = roles.features
    if reader.config.mode == "aware":
        input_names += (*roles.protected, *roles.audit)
    cuts = {grouping.name: grouping.edges[0] for grouping in reader.groupings if grouping.is_comparison}
    return Schema.fit(
        train_table, input_names, roles.merged_categories, train_labels.subject_ids
    ).binarize_features(cuts)


def _build_objectives(
    config: RunConfig, names: tuple[str, ...], labels: GroupedLabels, rate: float | None
) -> Objectives:
    baseline_values = compute_baseline_values(labels, rate, config.metrics)
    for name in names:
        if config.metrics[name].is_performance and name not in baseline_values:
            raise InputError(
                f"{name} is undefined for a constant answer, which models are measured against. Return a number then."
            )
    limits = tuple(limit for limit in config.limits if limit.metric_name in names)
    return Objectives(names, baseline_values, limits, compute_reference_overrides(labels), config.metrics)

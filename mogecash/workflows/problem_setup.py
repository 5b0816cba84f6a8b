"""Builds the problem for a table and a config: first the roles, then the split, then the test rows."""

import shlex
from dataclasses import replace

import numpy as np

from mogecash.config.run_config import RunConfig
from mogecash.data.column import Column
from mogecash.data.identifiers import IDENTIFIER
from mogecash.data.review import review_roles
from mogecash.data.roles import Roles, choose_roles, is_grouping_disabled
from mogecash.data.splits import (
    HOLDOUT_FRACTION,
    Split,
    choose_fold_count,
    encode_subject_ids,
    make_split,
    split_by_time,
)
from mogecash.data.table import Table
from mogecash.evaluation.column_steps import BINNED_SCORECARD_STEP
from mogecash.evaluation.cross_validator import SMALL_TABLE_ROW_COUNT
from mogecash.evaluation.problem import Problem
from mogecash.evaluation.problem_builder import build_problem
from mogecash.grammar import Grammar, collect_step_names, parse_grammar
from mogecash.learners.specs import get_spec
from mogecash.metrics.contingency import check_column_count
from mogecash.models.input_validation import read_rows
from mogecash.utils.errors import InputError
from mogecash.utils.text import format_list
from mogecash.utils.typing import Floats

_SMALL_TABLE_HOLDOUT = 0.4  # On few rows, choosing among scorecards is noisier than fitting them.
_MAX_LISTED_IDS = 3
_MIN_UNLABELED_FRACTION = 0.1  # With this many in training, test rows that all have an outcome are no chance.


def prepare_problem(
    table: Table, config: RunConfig, test_table: Table | None = None, grammar: Grammar | None = None
) -> Problem:
    """Return the problem of searching `table` with `config`. A `grammar` of scorecards changes the split.

    `test_table` holds test rows from a file of their own, which has no influence on roles or types.
    """
    # Choosing roles compares every sensitive column with every feature, so too many are refused first.
    check_column_count(len({*config.protected, *(config.audit or ())}))
    roles, table = choose_roles(table, config, is_aware=config.mode == "aware")
    split = _split_rows(table, roles, config, grammar)
    roles, table = review_roles(roles, table, config, split.train_indices)
    unused_count = len(table) - len(split.train_indices) - len(split.test_indices)
    table = table.add_notes(_describe_time_split(roles, unused_count))
    if test_table is not None:
        test_table = roles.mask_missing(test_table)
    problem = build_problem(table, roles, split, config, test=test_table)
    if test_table is not None:
        try:
            _check_test_table(test_table, problem, roles, config)
            problem = replace(problem, notes=(*problem.notes, *_check_declined_rows(test_table, problem)))
        except InputError as error:
            raise InputError(f"--test-data: {error}") from None
    return problem


def fill_terminals(grammar: Grammar, problem: Problem) -> Grammar:
    """Return `grammar` with its terminals filled in from the training rows of `problem`."""
    return parse_grammar(
        grammar.text, grammar.source, len(problem.table.names) - 1, problem.cross_validator.terminals
    )


def _split_rows(table: Table, roles: Roles, config: RunConfig, grammar: Grammar | None) -> Split:
    # An average of folds is not the small model that a metric of model size asks for. And a scorecard's
    # conditions are chosen on its training rows, so no other fold could score those fairly.
    steps = collect_step_names(grammar) if grammar else ()
    has_scorecards = any(get_spec(name).is_screened_in_sample for name in steps)
    has_size_objective = any(config.metrics[name].input_type == "model" for name in config.objectives)
    # A binned card's size is one of its parameters, so its folds and its refit agree on it.
    needs_holdout = has_scorecards or (has_size_objective and BINNED_SCORECARD_STEP not in steps)
    fold_count = config.folds or (1 if needs_holdout else None)
    if roles.split_by:
        subject_ids = encode_subject_ids(table, roles.group_by if roles.is_split_by_subject else None)
        split = split_by_time(table, roles.split_by, subject_ids, config.test_size, fold_count)
    else:
        # Only the rows with an outcome are fitted, so they set the cost of a fold and what its model can learn.
        train_row_count = round(roles.target.read_outcomes(table).is_labeled.sum() * (1 - config.test_size))
        fold_count = fold_count or choose_fold_count(train_row_count, len(roles.features))
        holdout_fraction = (
            _SMALL_TABLE_HOLDOUT
            if has_scorecards and len(table) < SMALL_TABLE_ROW_COUNT
            else HOLDOUT_FRACTION
        )
        split = make_split(
            roles.compute_strata(table),
            roles.compute_blocks(table),
            config.test_size,
            fold_count,
            config.seed,
            holdout_fraction,
        )
    return replace(split, validation_folds=split.validation_folds[-1:]) if has_scorecards else split


def _describe_time_split(roles: Roles, unused_count: int) -> list[str]:
    """Return the notes on how --split-by treats people who have rows at several times."""
    if not roles.is_split_by_subject:
        return [
            f"The split follows {roles.split_by} alone, so one {roles.group_by} can be in both earlier and later rows, "
            f"as when a model is in use. --group-by {shlex.quote(roles.group_by or '')} tests on new ones only."
        ]
    if unused_count:
        return [
            f"{unused_count:,} earlier rows are unused, because their {roles.group_by} is in the test rows."
        ]
    return []


def _check_test_table(test_table: Table, problem: Problem, roles: Roles, config: RunConfig) -> None:
    """Raise InputError now if `test_table` would fail, or give optimistic results, after the search."""
    schema = problem.cross_validator.schema
    required_names = (
        roles.target.name,
        *schema.names,
        *roles.protected,
        *roles.audit,
        roles.incumbent,
        roles.weight,
        roles.group_by,
    )
    # Raises if a column is missing.
    test_table.select_columns(list(dict.fromkeys(filter(None, required_names))))
    test_matrix, _ = read_rows(schema, test_table, config.allow_changes)
    for name in _list_subject_columns(problem.table, test_table, roles, config):
        _check_disjoint_subjects(problem.table, test_table, name)
    _check_repeated_rows(problem, np.column_stack([test_matrix, roles.target.read_outcomes(test_table).y]))


def _check_declined_rows(test_table: Table, problem: Problem) -> list[str]:
    """Raise InputError if `test_table` lacks the declined rows that `problem` has. Return a note if it may."""
    unlabeled_fraction = 1 - problem.validation_labels.is_labeled.mean()
    is_labeled = problem.roles.target.read_outcomes(test_table).is_labeled
    if unlabeled_fraction < _MIN_UNLABELED_FRACTION or not is_labeled.all():
        return []
    contrast = f"has an outcome, but {unlabeled_fraction:.0%} of the validation rows have none"
    incumbent = problem.incumbent
    if incumbent and not problem.config.allow_changes and incumbent.read_decisions(test_table).all():
        raise InputError(
            f"The incumbent selects every row, and every row {contrast}. Among approved rows alone, selection rates "
            "and their gaps mean nothing. Add the declined rows with a blank target, or use --allow-changes."
        )
    return [
        f"Every row of --test-data {contrast}. If it leaves out those who were declined, add them with a blank "
        "target: without them, the test selection rates and their gaps are not those of applicants."
    ]


def _list_subject_columns(table: Table, test_table: Table, roles: Roles, config: RunConfig) -> list[str]:
    """Return the identifier columns whose values `table` and `test_table` must not share."""
    # --group-by none, and --split-by without --group-by, both allow a person to be on both sides.
    if (config.group_by is None and roles.split_by) or is_grouping_disabled(table, config):
        return []
    id_names = [
        name
        for name, reason in roles.excluded_columns.items()
        if reason == IDENTIFIER and name in test_table.columns
    ]
    return list(filter(None, dict.fromkeys([roles.group_by, *id_names])))


def _check_disjoint_subjects(table: Table, test_table: Table, name: str) -> None:
    shared_ids = sorted(_collect_keys(table[name]) & _collect_keys(test_table[name]))
    if shared_ids:
        raise InputError(
            f"{len(shared_ids):,} values of {name!r} are in the training table too "
            f"({format_list(shared_ids, _MAX_LISTED_IDS)}), so the test would flatter. "
            "Remove those people from one of the two files."
        )


def _check_repeated_rows(problem: Problem, test_rows: Floats) -> None:
    """Raise InputError if too many `test_rows`, which hold features and label, are training rows of `problem`."""
    train_rows = np.column_stack([problem.cross_validator.matrix, problem.cross_validator.labels.y])
    distinct_train_rows = {row.tobytes() for row in train_rows}
    repeated_fraction = np.mean([row.tobytes() in distinct_train_rows for row in test_rows])
    # Where the training table repeats its own rows, new rows repeat them by chance too.
    duplicate_fraction = 1 - len(distinct_train_rows) / len(train_rows)
    if repeated_fraction > 0.5 + 2 * duplicate_fraction:
        raise InputError(
            f"{repeated_fraction:.0%} of its rows are in the training table too. "
            "Give rows that the search does not see."
        )


def _collect_keys(column: Column) -> set[str]:
    """Return the distinct values of `column` that are not missing, in their normalized spelling."""
    return set(column.values.keys.take(column.codes[column.get_ranks() >= 0]).to_pylist())

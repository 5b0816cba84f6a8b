"""Handles groups that occur in the test rows and not in the training rows."""

from dataclasses import replace

import numpy as np

from mogecash.data.groups import Grouping
from mogecash.data.table import Table
from mogecash.utils.errors import InputError
from mogecash.utils.text import format_list
from mogecash.utils.typing import Ints

# A group that should have this many test rows has none by chance less than once in a hundred tables.
_MIN_EXPECTED_ROW_COUNT = 5


def extend_grouping(grouping: Grouping, table: Table) -> Grouping:
    """Return `grouping` with a further level for each group in `table` that it lacks. Bins cover every number."""
    column = table[grouping.name].mask_missing(grouping.missing_codes, grouping.missing_labels)
    is_unseen = (grouping.encode_groups(table) < 0) & (column.get_ranks() >= 0)
    if grouping.edges or not is_unseen.any():
        return grouping
    unseen_levels = Grouping.fit(table.take_rows(is_unseen), grouping.name, is_binned=False).levels
    return replace(grouping, levels=(*grouping.levels, *unseen_levels))


def check_group_spellings(grouping: Grouping, train_table: Table, test_table: Table) -> None:
    """Raise InputError if `test_table` has a new group and lacks a common one, which suggests another spelling."""
    unseen_levels = extend_grouping(grouping, test_table).levels[len(grouping.levels) :]
    if not unseen_levels:
        return
    train_counts = _count_level_rows(grouping, train_table)
    test_counts = _count_level_rows(grouping, test_table)
    expected_counts = train_counts * len(test_table) / len(train_table)
    absent_indices = np.flatnonzero((test_counts == 0) & (expected_counts >= _MIN_EXPECTED_ROW_COUNT))
    if len(absent_indices):
        absent_levels = [grouping.levels[index] for index in absent_indices]
        raise InputError(
            f"Column {grouping.name!r} holds {format_list(unseen_levels)}, which the training table lacks, and lacks "
            f"its {format_list(absent_levels)}. Spell each group as the training table does, or pass --allow-changes "
            "if these are different groups."
        )


def _count_level_rows(grouping: Grouping, table: Table) -> Ints:
    """Return the number of rows of `table` in each level of `grouping`."""
    codes = grouping.encode_groups(table)
    return np.bincount(codes[codes >= 0], minlength=len(grouping.levels))

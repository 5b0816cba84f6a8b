"""Stratified and chronological splits of a table's rows.

A block is a set of rows that no stratified split separates: duplicates of one row, or the rows of one subject.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mogecash.data.ambiguity import check_unambiguous
from mogecash.data.table import Table
from mogecash.data.times import read_times
from mogecash.utils.errors import InputError
from mogecash.utils.typing import Bools, Floats, Ints

HOLDOUT_FRACTION = 0.25

_MAX_SMALL_BLOCK_SIZE = 8  # So few rows never unbalance a split, and may well be copies of one record.
_MAX_BLOCK_FRACTION = 0.02
# A block is assigned greedily if it has over 1/500 of the rows, or if there are few blocks for each partition.
_LARGE_BLOCK_DIVISOR = 500
_MIN_BLOCKS_PER_PARTITION = 10

_MEDIUM_TABLE_ROW_COUNT = 15_000
_LARGE_TABLE_ROW_COUNT = 100_000
_LARGE_TABLE_CELL_COUNT = 2_000_000
_FORWARD_FOLD_COUNT = 3
# Forward-chained folds validate on this latest part of the training rows.
_FORWARD_VALIDATION_FRACTION = 0.45


@dataclass(frozen=True, eq=False)
class Split:
    """Row indices of a table: the training rows, the test rows, and the validation rows of each fold.

    A fold is fitted on the other training rows; if `is_forward_chained`, only on those in no later fold.
    """

    train_indices: Ints
    test_indices: Ints
    validation_folds: Sequence[Ints]
    is_forward_chained: bool = False

    @property
    def validation_indices(self) -> Ints:
        """The validation rows of all folds, in fold order."""
        return np.concatenate(self.validation_folds)

    def get_fold_indices(self) -> list[tuple[Ints, Ints]]:
        """Return, for each fold, the positions in `train_indices` of its training rows and its validation rows."""
        validation_masks = np.array(
            [np.isin(self.train_indices, row_indices) for row_indices in self.validation_folds]
        )
        held_out_masks = validation_masks
        if self.is_forward_chained:
            held_out_masks = np.logical_or.accumulate(validation_masks[::-1])[::-1]
        return [
            (np.flatnonzero(~is_held_out), np.flatnonzero(is_validation))
            for is_held_out, is_validation in zip(held_out_masks, validation_masks, strict=True)
        ]


def choose_fold_count(row_count: int, column_count: int = 0) -> int:
    """Return the default number of folds, which falls as `row_count` and `column_count` make a fit expensive."""
    if row_count >= _LARGE_TABLE_ROW_COUNT:
        return 1
    if row_count >= _MEDIUM_TABLE_ROW_COUNT or row_count * column_count > _LARGE_TABLE_CELL_COUNT:
        return 3
    return 5


def make_split(
    strata: Ints,
    blocks: Ints,
    test_size: float,
    fold_count: int | None,
    seed: int,
    holdout_fraction: float = HOLDOUT_FRACTION,
) -> Split:
    """Split rows evenly by their `strata`, in whole `blocks`, with the fraction `test_size` as the test rows.

    A `fold_count` of None chooses by the number of rows, and 1 validates on `holdout_fraction` of the training rows.
    """
    is_test = select_holdout(strata, blocks, test_size, seed)
    test_indices = np.flatnonzero(is_test)
    train_indices = np.flatnonzero(~is_test)
    train_strata = strata[~is_test]
    train_blocks = blocks[~is_test]
    fold_count = fold_count or choose_fold_count(len(train_indices))
    if fold_count == 1:
        is_validation = select_holdout(train_strata, train_blocks, holdout_fraction, seed)
        return Split(train_indices, test_indices, [train_indices[is_validation]])
    block_count = int(np.unique(train_blocks).size)
    fold_indices = assign_folds(train_strata, train_blocks, min(fold_count, max(block_count, 2)), seed)
    validation_folds = [train_indices[fold_indices == fold_index] for fold_index in np.unique(fold_indices)]
    return Split(train_indices, test_indices, validation_folds)


def split_by_time(
    table: Table, name: str, subject_ids: Ints, test_size: float, fold_count: int | None
) -> Split:
    """Split `table` by the time in the column `name`: the latest `test_size` of the rows are the test.

    Each of the `fold_count` folds validates on later rows than it is fitted on, and rows of equal time stay
    together. No id in `subject_ids` is in two partitions: a test subject's earlier rows are unused, and any other
    subject's rows go with their latest one.
    """
    time_ranks = _read_time_ranks(table, name)
    is_test = np.zeros(len(table), bool)
    if test_size:
        is_test = time_ranks >= _find_start_times(time_ranks, np.array([test_size]), name)[0]
    train_indices = np.flatnonzero(~np.isin(subject_ids, subject_ids[is_test]))
    earlier_count = np.sum(~is_test)
    if len(train_indices) < earlier_count / 2:
        unused_fraction = 1 - len(train_indices) / earlier_count
        raise InputError(
            f"--split-by {name!r} conflicts with --group-by: {unused_fraction:.0%} of the earlier rows "
            "belong to people who are in the latest rows too. Leave out --group-by if the same people are to be "
            "scored again later, or leave out --split-by to test on new people."
        )
    latest_by_subject = np.zeros(subject_ids.max() + 1, np.intp)
    np.maximum.at(latest_by_subject, subject_ids, time_ranks)
    train_times = latest_by_subject[subject_ids[train_indices]]

    if not fold_count:
        fold_count = _FORWARD_FOLD_COUNT if len(train_indices) < _LARGE_TABLE_ROW_COUNT else 1
    validation_fraction = _FORWARD_VALIDATION_FRACTION if fold_count > 1 else HOLDOUT_FRACTION
    fractions = np.arange(1, fold_count + 1) / fold_count * validation_fraction
    start_times = _find_start_times(train_times, fractions, name)
    fold_indices = np.searchsorted(start_times, train_times, side="right") - 1
    validation_folds = [train_indices[fold_indices == fold_index] for fold_index in range(len(start_times))]
    return Split(train_indices, np.flatnonzero(is_test), validation_folds, is_forward_chained=True)


def group_duplicate_rows(table: Table, names: Sequence[str], group_by: str | None) -> Ints:
    """Return a block id for each row of `table`. Rows equal in the columns `names`, or in `group_by`, share one."""
    max_block_size = max(_MAX_SMALL_BLOCK_SIZE, _MAX_BLOCK_FRACTION * len(table))
    blocks = table.compute_row_ids(names)
    block_sizes = np.bincount(blocks)[blocks]
    is_independent = (block_sizes > max_block_size) | _find_coincidental_duplicates(table, names, block_sizes)
    blocks = _assign_unique_ids(blocks, is_independent)
    if group_by is None:
        return blocks
    subject_ids = encode_subject_ids(table, group_by)
    components = _find_connected_components(blocks, subject_ids)
    # Coincidental duplicates can chain unrelated subjects into a giant component. There, a block is one subject.
    is_oversized = np.bincount(components)[components] > max_block_size
    return pd.factorize(np.where(is_oversized, -1 - subject_ids, components))[0]


def encode_subject_ids(table: Table, group_by: str | None) -> Ints:
    """Return a subject id for each row of `table`, by the column `group_by`. A row with no value is one subject."""
    if group_by is None:
        return np.arange(len(table))
    value_ranks = table[group_by].get_ranks()
    return _assign_unique_ids(value_ranks, value_ranks < 0)


def select_holdout(strata: Ints, blocks: Ints, fraction: float, seed: int) -> Bools:
    """Return a mask of about `fraction` of the rows of each of `strata`, in whole `blocks`."""
    if fraction == 0:
        return np.zeros(len(strata), bool)
    # Evenly spaced ones among zeros: the rounded count of held-out rows rises by 1 at each.
    schedule = np.diff(np.floor(np.arange(len(strata) + 1) * fraction + 0.5)).astype(np.intp)
    return _partition_blocks(strata, blocks, np.array([1 - fraction, fraction]), schedule, seed) == 1


def assign_folds(strata: Ints, blocks: Ints, fold_count: int, seed: int) -> Ints:
    """Return each row's fold index below `fold_count`, with each of `strata` spread evenly, in whole `blocks`."""
    schedule = np.arange(len(strata)) % fold_count
    return _partition_blocks(strata, blocks, np.full(fold_count, 1 / fold_count), schedule, seed)


def _read_time_ranks(table: Table, name: str) -> Ints:
    """Return each row's chronological rank by the column `name` of `table`."""
    column = read_times(table[name], name)
    if column is None or (column.get_ranks() < 0).any():
        raise InputError(
            f"--split-by {name!r} must hold a date, a number or a period such as 2024-03 in every row."
        )
    check_unambiguous(table, name)
    return column.get_ranks()


def _find_start_times(times: Ints, fractions: Floats, name: str) -> Ints:
    """Return the `times` from which about these `fractions` of the rows remain. The earliest time is never one."""
    unique_times, row_counts = np.unique(times, return_counts=True)
    if len(unique_times) < 2:
        raise InputError(
            f"--split-by {name!r} leaves too few periods to split. Use a finer column or, since a person's rows go "
            "with their last, leave out any --group-by."
        )
    remaining_fractions = 1 - np.cumsum(row_counts)[:-1] / len(times)
    nearest_indices = np.abs(remaining_fractions - fractions[:, None]).argmin(axis=1)
    return np.unique(unique_times[1:][nearest_indices])


def _find_coincidental_duplicates(table: Table, names: Sequence[str], block_sizes: Ints) -> Bools:
    """Return whether each row's duplicates in the columns `names` are coincidental, given its `block_sizes` entry.

    A block is coincidental if independent columns would yield a quarter of it anyway, and such blocks fill over
    half of `table`. Copies of one record fail that test however many they are, because their combination of values
    is improbable. Nor does chance make every block size a multiple of one number, as repeating a whole table does.
    """
    is_coincidental = (block_sizes > _MAX_SMALL_BLOCK_SIZE) & (np.gcd.reduce(block_sizes) == 1)
    if is_coincidental.mean() > 0.5:
        expected_sizes = np.full(len(table), float(len(table)))
        for column in table.select_columns(names):
            shifted_ranks = column.get_ranks() + 1
            expected_sizes *= (np.bincount(shifted_ranks) / len(table))[shifted_ranks]
        is_coincidental &= expected_sizes >= block_sizes / 4
    return is_coincidental & (is_coincidental.mean() > 0.5)


def _assign_unique_ids(ids: Ints, needs_unique_id: Bools) -> Ints:
    """Return `ids` renumbered from 0, with a new id for each row marked in `needs_unique_id`."""
    return pd.factorize(np.where(needs_unique_id, -1 - np.arange(len(ids)), ids))[0]


def _find_connected_components(first_ids: Ints, second_ids: Ints) -> Ints:
    """Return each row's component, where rows that are equal in `first_ids` or in `second_ids` are connected."""
    # Imported here because only --group-by needs it, and the import takes longer than reading the Adult table.
    from scipy.sparse import coo_array, csgraph

    row_count = len(first_ids)
    edges = (first_ids, row_count + second_ids)
    graph = coo_array((np.ones(row_count, bool), edges), shape=(2 * row_count, 2 * row_count))
    return csgraph.connected_components(graph, directed=False)[1][first_ids]


def _partition_blocks(strata: Ints, blocks: Ints, fractions: Floats, schedule: Ints, seed: int) -> Ints:
    """Return each row's partition, so that partitions hold `fractions` of each of `strata`, in whole `blocks`.

    `schedule` is the sequence of partitions to which single rows would be assigned.
    """
    rng = np.random.default_rng(seed)
    partition_count = len(fractions)
    blocks = pd.factorize(blocks)[0]
    strata = pd.factorize(strata)[0]
    strata = np.argsort(np.argsort(np.bincount(strata), kind="stable"))[strata]  # The rarest is now 0.
    block_sizes = np.bincount(blocks)
    is_large = block_sizes > max(_MAX_SMALL_BLOCK_SIZE, len(blocks) / _LARGE_BLOCK_DIVISOR)
    is_large |= len(block_sizes) <= _MIN_BLOCKS_PER_PARTITION * partition_count
    partitions = np.empty(len(block_sizes), np.intp)

    # A small block is stratified by its rarest stratum. Each stratum's slice of the schedule is sorted into runs,
    # and a block takes the partition of a random one of its rows, so that only the ends of runs are inexact.
    block_strata = np.full(len(block_sizes), strata.max())
    np.minimum.at(block_strata, blocks, strata)
    small_blocks = rng.permutation(np.flatnonzero(~is_large))
    small_blocks = small_blocks[np.argsort(block_strata[small_blocks], kind="stable")]
    small_sizes = block_sizes[small_blocks]
    row_strata = np.repeat(block_strata[small_blocks], small_sizes)
    row_partitions = np.sort(row_strata * partition_count + schedule[: len(row_strata)]) % partition_count
    partitions[small_blocks] = row_partitions[np.cumsum(small_sizes) - 1 - rng.integers(small_sizes)]

    if is_large.any():
        is_in_large_block = is_large[blocks]
        large_block_indices = (np.cumsum(is_large) - 1)[blocks[is_in_large_block]]
        stratum_counts = np.zeros((is_large.sum(), strata.max() + 1))
        np.add.at(stratum_counts, (large_block_indices, strata[is_in_large_block]), 1)
        partitions[is_large] = _assign_large_blocks(stratum_counts, fractions, rng)
    if len(np.unique(partitions)) < partition_count:
        raise InputError(
            f"{len(blocks):,} rows in {len(block_sizes):,} separate sets are too few to split into "
            f"{partition_count} parts. Use more rows, or a --group-by column with more values."
        )
    return partitions[blocks]


def _assign_large_blocks(stratum_counts: Floats, fractions: Floats, rng: np.random.Generator) -> Ints:
    """Assign each block greedily to the partition that is furthest below its `fractions` of the block's strata.

    `stratum_counts` holds the row counts by (block, stratum).
    """
    counts = np.column_stack([stratum_counts, stratum_counts.sum(axis=1)])  # The last column is the total.
    weights = counts / np.maximum(counts.sum(axis=0), 1)
    assigned_counts = np.zeros((len(fractions), counts.shape[1]))
    partitions = np.empty(len(counts), np.intp)
    # Roughly the largest first, so that the small blocks can restore the balance. The noise varies it by seed.
    order = np.argsort(-counts[:, -1] * rng.uniform(0.25, 1, len(counts)))
    for position, block in enumerate(order):
        is_empty = assigned_counts[:, -1] == 0
        if is_empty.sum() >= len(order) - position:  # Every remaining block is needed to fill a partition.
            partitions[block] = is_empty.argmax()
        else:
            loads = (assigned_counts + counts[block] / 2) @ weights[block] / fractions
            partitions[block] = loads.argmin()
        assigned_counts[partitions[block]] += counts[block]
    return partitions

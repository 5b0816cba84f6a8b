import numpy as np
import pandas as pd
import pytest

from mogecash.data.splits import assign_folds, group_duplicate_rows, select_holdout
from mogecash.data.table import Table
from mogecash.utils.errors import InputError


def compute_blocks(frame, group_by=None):
    return group_duplicate_rows(
        Table.from_frame(frame), [name for name in frame if name != group_by], group_by
    )


def make_random_frame(row_count, column_count, value_count):
    cells = np.random.default_rng(0).integers(value_count, size=(row_count, column_count))
    return pd.DataFrame(cells).add_prefix("x")


def has_intact_blocks(blocks, partitions):
    return (pd.Series(partitions).groupby(blocks).nunique() == 1).all()


@pytest.mark.parametrize(("column_count", "value_count", "copy_count"), [(80, 2, 2), (5, 50, 30), (7, 2, 2)])
def test_group_duplicate_rows_joins_copies_of_table(column_count, value_count, copy_count):
    frame = pd.concat([make_random_frame(1000, column_count, value_count)] * copy_count)
    np.testing.assert_array_equal(compute_blocks(frame), frame.groupby(list(frame), sort=False).ngroup())


def test_group_duplicate_rows_joins_oversampled_rows():
    frame = make_random_frame(300, 6, 10).sample(6000, replace=True, random_state=0)
    assert has_intact_blocks(frame.index.to_numpy(), compute_blocks(frame))


@pytest.mark.parametrize("column_count", [2, 7])
def test_group_duplicate_rows_ignores_coincidental_duplicates(column_count):
    assert len(set(compute_blocks(make_random_frame(5000, column_count, 2)))) == 5000


def test_group_duplicate_rows_dissolves_oversized_block():
    frame = make_random_frame(1000, 6, 10)
    frame[:300] = 0
    assert np.bincount(compute_blocks(frame)).max() <= 2


def test_group_duplicate_rows_links_subjects_and_duplicates_transitively():
    frame = pd.DataFrame({"x": [1, 2, 2, 3, 4, 5, 6], "who": ["a", "a", "b", "b", "c", "", ""]})
    assert compute_blocks(frame, "who").tolist() == [0, 0, 0, 0, 1, 2, 3]


def test_group_duplicate_rows_distinguishes_ids_beyond_float_precision():
    frame = pd.DataFrame({"x": range(4), "who": 10**17 + np.array([0, 0, 1, 2])})
    assert compute_blocks(frame, "who").tolist() == [0, 0, 1, 2]


def test_group_duplicate_rows_does_not_chain_subjects_into_giant_block():
    frame = make_random_frame(2000, 3, 10).assign(who=np.arange(2000) // 10)
    blocks = compute_blocks(frame, "who")
    assert has_intact_blocks(frame["who"], blocks)
    assert np.bincount(blocks).max() <= 40


@pytest.mark.parametrize("seed", range(5))
def test_holdout_and_folds_stratify_single_rows_to_within_one(seed):
    strata = np.random.default_rng(seed).permutation(np.repeat([9, 2, 4, 0, 5], [700, 251, 40, 3, 1]))
    row_indices = np.arange(len(strata))
    is_held_out = select_holdout(strata, row_indices, 0.2, seed)
    folds = assign_folds(strata, row_indices, 5, seed)
    assert is_held_out.sum() == 199
    for stratum in set(strata):
        is_in_stratum = strata == stratum
        assert abs(is_held_out[is_in_stratum].sum() - is_in_stratum.sum() / 5) < 1
        assert np.ptp(np.bincount(folds[is_in_stratum], minlength=5)) <= 1


@pytest.mark.parametrize("block_count", [25, 200, 3000])
@pytest.mark.parametrize("seed", range(3))
def test_holdout_and_folds_keep_blocks_intact_and_strata_balanced(block_count, seed):
    rng = np.random.default_rng(seed)
    blocks = rng.integers(block_count, size=6000)
    strata = rng.choice(3, 6000, p=[0.7, 0.2, 0.1])
    is_held_out = select_holdout(strata, blocks, 0.2, seed)
    folds = assign_folds(strata, blocks, 5, seed)
    assert has_intact_blocks(blocks, is_held_out)
    assert has_intact_blocks(blocks, folds)
    for stratum in range(3):
        is_in_stratum = strata == stratum
        assert is_held_out[is_in_stratum].mean() == pytest.approx(0.2, abs=0.04)
        fold_fractions = np.bincount(folds[is_in_stratum]) / is_in_stratum.sum()
        assert fold_fractions == pytest.approx(0.2, abs=0.04)


def test_select_holdout_is_determined_by_seed():
    row_indices = np.arange(100)
    first, repeated, other = (
        select_holdout(row_indices % 2, row_indices, 0.3, seed).tolist() for seed in (1, 1, 2)
    )
    assert first == repeated != other
    assert not select_holdout(row_indices % 2, row_indices, 0, 0).any()


def test_assign_folds_fills_every_fold_or_raises():
    row_indices = np.arange(100)
    assert set(assign_folds(row_indices % 5, row_indices % 5, 5, 0)) == set(range(5))
    with pytest.raises(InputError, match="too few"):
        assign_folds(row_indices % 2, row_indices % 3, 5, 0)

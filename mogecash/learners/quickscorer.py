"""Scores many rows with a LightGBM model by bit masks in place of tree traversal (Lucchese et al. 2015).

A feature's value excludes some leaves of each tree. The one leaf that no feature excludes is the row's.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from mogecash.learners.boosters import IS_CATEGORICAL, MISSING_GOES_LEFT, NAN_IS_MISSING, parse_lightgbm_trees
from mogecash.utils.typing import Floats

# Over all calls. Traversal of this many rows costs as much as reading the trees.
_MIN_TOTAL_ROW_COUNT = 2_000
_MIN_BATCH_ROW_COUNT = 50
MAX_LEAF_COUNT = 64
_MAX_MASK_BYTES_PER_TREE = 400  # Over all features. Beyond this, traversal is as fast.
_BLOCK_CELL_COUNT = 65_536  # Rows times trees. The masks of a block fit in the processor's cache.
_SAMPLE_ROW_COUNT = 64
_AGREEMENT_TOLERANCE = 1e-12

_row_counts: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
_scorers: WeakKeyDictionary[Any, "QuickScorer | None"] = WeakKeyDictionary()


class _MaskedSplit(NamedTuple):
    """A split, with the leaves that remain if a row goes left or right. For categories, `threshold` is a bit set."""

    tree_index: int
    feature: int
    decision_type: int
    threshold: Any
    left_mask: int
    right_mask: int


def predict_booster(booster: Any, features: Floats) -> Floats:
    """Return `booster.predict(features)`, by bit masks once `booster` has scored enough rows to repay them."""
    if isinstance(features, np.ndarray) and len(features) >= _MIN_BATCH_ROW_COUNT:
        _row_counts[booster] = _row_counts.get(booster, 0) + len(features)
        if _row_counts[booster] >= _MIN_TOTAL_ROW_COUNT and booster not in _scorers:
            _scorers[booster] = build_scorer(booster, features[:_SAMPLE_ROW_COUNT])
        if scorer := _scorers.get(booster):
            return scorer.predict(features)
    return booster.predict(features, num_threads=1)


def build_scorer(booster: Any, sample: Floats) -> "QuickScorer | None":
    """Return a faster equivalent of `booster`, or None if it would be no faster, or if they disagree on `sample`."""
    trees = parse_lightgbm_trees(booster)
    leaf_count = max((len(tree["leaf_value"]) for tree in trees), default=0)
    if not 2 <= leaf_count <= MAX_LEAF_COUNT:
        return None
    feature_count = len({feature for tree in trees for feature in tree["split_feature"]})
    if feature_count * _choose_mask_type(trees).itemsize > _MAX_MASK_BYTES_PER_TREE:
        return None
    # Linear leaves, forests and other objectives are all detected as disagreement.
    expected = booster.predict(sample, num_threads=1)
    is_logistic = not np.array_equal(expected, booster.predict(sample, raw_score=True, num_threads=1))
    scorer = QuickScorer(trees, is_logistic)
    return (
        scorer if np.allclose(scorer.predict(sample), expected, rtol=0, atol=_AGREEMENT_TOLERANCE) else None
    )


class QuickScorer:
    """Predicts the sum of `trees`, or its logistic function if `is_logistic`."""

    def __init__(self, trees: list[dict[str, list[str]]], is_logistic: bool) -> None:
        mask_type = _choose_mask_type(trees)
        self._is_logistic = is_logistic
        self._leaf_values = np.zeros((len(trees), 8 * mask_type.itemsize))
        splits_by_feature = defaultdict(list)
        for tree_index, tree in enumerate(trees):
            self._leaf_values[tree_index, : len(tree["leaf_value"])] = list(map(float, tree["leaf_value"]))
            for split in _list_splits(tree, tree_index):
                splits_by_feature[split.feature].append(split)
        self._all_leaves = np.array([2 ** len(tree["leaf_value"]) - 1 for tree in trees], mask_type)
        self._edges_by_feature = {}
        self._mask_tables = []
        for feature, splits in splits_by_feature.items():
            edges, mask_table = _build_mask_table(splits, self._all_leaves)
            self._edges_by_feature[feature] = edges
            self._mask_tables.append(mask_table)

    def predict(self, features: Floats) -> Floats:
        """Return the score of each row of `features`."""
        from scipy.special import expit  # Commands that fit nothing import this module, and need no SciPy.

        bin_indices = np.empty((len(self._mask_tables), len(features)), dtype=np.intp)
        for index, (feature, edges) in enumerate(self._edges_by_feature.items()):
            values = features[:, feature].astype(float)
            bin_indices[index] = np.searchsorted(edges, values) + np.isnan(values)
        block_count = 1 + len(features) * len(self._leaf_values) // _BLOCK_CELL_COUNT
        blocks = np.array_split(bin_indices, block_count, axis=1)
        sums = np.concatenate([self._sum_leaves(block) for block in blocks])
        return expit(sums) if self._is_logistic else sums

    def _sum_leaves(self, bin_indices: Any) -> Floats:
        """Return the sum over the trees for each row of the (feature, row) matrix `bin_indices`."""
        remaining_leaves = self._mask_tables[0].take(bin_indices[0], axis=0)
        for mask_table, feature_bins in zip(self._mask_tables[1:], bin_indices[1:], strict=True):
            remaining_leaves &= mask_table.take(feature_bins, axis=0)
        # One bit remains, and its index is the number of bits below it.
        leaf_indices = np.bitwise_count(remaining_leaves - 1)
        tree_offsets = np.arange(0, self._leaf_values.size, self._leaf_values.shape[1])
        # Summing over the first axis adds the trees in order, so the result is LightGBM's to the last bit.
        return self._leaf_values.take(np.ascontiguousarray(leaf_indices.T) + tree_offsets[:, None]).sum(
            axis=0
        )


def _choose_mask_type(trees: list[dict[str, list[str]]]) -> np.dtype:
    """Return the smallest integer type that has a bit for each leaf of any of `trees`."""
    return np.min_scalar_type(2 ** max(len(tree["leaf_value"]) for tree in trees) - 1)


def _list_splits(tree: dict[str, list[str]], tree_index: int) -> list[_MaskedSplit]:
    tree_leaf_count = len(tree["leaf_value"])
    all_leaves = (1 << tree_leaf_count) - 1
    # LightGBM numbers a leaf as ~index.
    subtree_leaves = {~leaf: 1 << leaf for leaf in range(tree_leaf_count)}
    splits = []
    for node in reversed(range(tree_leaf_count - 1)):  # Children have higher numbers than their parents.
        left_leaves = subtree_leaves[int(tree["left_child"][node])]
        right_leaves = subtree_leaves[int(tree["right_child"][node])]
        subtree_leaves[node] = left_leaves | right_leaves
        decision_type = int(tree["decision_type"][node])
        threshold: Any = float(tree["threshold"][node])
        if decision_type & IS_CATEGORICAL:
            threshold = _read_category_set(tree, int(threshold))
        feature = int(tree["split_feature"][node])
        left_mask = all_leaves ^ right_leaves
        right_mask = all_leaves ^ left_leaves
        splits.append(_MaskedSplit(tree_index, feature, decision_type, threshold, left_mask, right_mask))
    return splits


def _read_category_set(tree: dict[str, list[str]], set_index: int) -> int:
    """Return the categories that go left as one bit set. `tree` stores each set in words of 32 bits."""
    start, stop = map(int, tree["cat_boundaries"][set_index : set_index + 2])
    return sum(int(word) << 32 * index for index, word in enumerate(tree["cat_threshold"][start:stop]))


def _build_mask_table(splits: Sequence[_MaskedSplit], all_leaves: Any) -> tuple[Floats, Any]:
    """Return the bin edges for one feature's `splits`, and a (bin, tree) table of the leaves that remain.

    `all_leaves` has the leaves of each tree. The last bin is for NaN.
    """
    tree_indices, _, decision_types, thresholds, left_masks, right_masks = zip(*splits, strict=True)
    if decision_types[0] & IS_CATEGORICAL:
        edges, goes_left = _tabulate_categorical_splits(thresholds)
    else:
        edges, goes_left = _tabulate_numeric_splits(np.array(thresholds), np.array(decision_types))
    mask_type = all_leaves.dtype
    split_masks = np.where(goes_left, np.array(left_masks, mask_type), np.array(right_masks, mask_type))
    used_trees, first_splits = np.unique(tree_indices, return_index=True)
    mask_table = np.tile(all_leaves, (len(split_masks), 1))
    mask_table[:, used_trees] = np.bitwise_and.reduceat(split_masks, first_splits, axis=1)
    return edges, mask_table


def _tabulate_categorical_splits(category_sets: Sequence[int]) -> tuple[Floats, Any]:
    """Return bin edges, and a (bin, split) table of whether a row goes left."""
    category_count = max(category_sets).bit_length()
    # Negative codes have the first bin. Larger codes and NaN have the last two. All of these go right.
    edges = np.r_[-1, np.nextafter(np.arange(1.0, category_count + 1), 0)]  # LightGBM truncates a code.
    bin_count = len(edges) + 2
    content = b"".join(
        (category_set << 1).to_bytes(bin_count // 8 + 1, "little") for category_set in category_sets
    )
    packed_sets = np.frombuffer(content, np.uint8).reshape(len(category_sets), -1)
    return edges, np.unpackbits(packed_sets, axis=1, bitorder="little").T[:bin_count]


def _tabulate_numeric_splits(thresholds: Floats, decision_types: Any) -> tuple[Floats, Any]:
    """Return bin edges, and a (bin, split) table of whether a row goes left."""
    edges = np.unique(thresholds)
    # Where training saw no missing value, LightGBM reads one as zero.
    missing_goes_left = np.where(
        decision_types & NAN_IS_MISSING, decision_types & MISSING_GOES_LEFT, thresholds >= 0
    )
    return edges, np.vstack([np.append(edges, np.inf)[:, None] <= thresholds, missing_goes_left])

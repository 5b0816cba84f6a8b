"""Computes LightGBM's TreeSHAP values for many rows, leaf by leaf, as in Fast TreeSHAP (Yang 2021).

Rows that take the same side at every split of a tree have the same values, so only one of them is solved. What a leaf
adds to each feature depends only on which features on its path the row fails, so each such pattern is solved once.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mogecash.learners.boosters import IS_CATEGORICAL, MISSING_GOES_LEFT, NAN_IS_MISSING
from mogecash.learners.jit import compile_cached
from mogecash.models.lightgbm_text import TreeFields
from mogecash.utils.typing import Floats, Ints

MAX_PATH_FEATURE_COUNT = 63  # A pattern is a bit set in one signed integer.
_CODE_COUNT = 256  # Every category code of a schema is below this.
_CACHE_SLOT_COUNT = 1021  # A prime, so that long patterns spread over the slots.
_SPLITS_PER_PASS = 6


class _Splits(NamedTuple):
    """The splits of all trees. A threshold is NaN for a split that `left_codes` describes, by (split, code)."""

    features: Ints
    thresholds: Floats
    missing_goes_left: Any
    left_codes: Any


class _Leaves(NamedTuple):
    """The leaves of all trees, with their paths. Each array of starts has the first index of each item, and an end."""

    values: Floats
    tree_leaf_starts: Ints
    tree_split_starts: Ints
    tree_feature_starts: Ints
    tree_features: Ints  # The distinct features of each tree.
    step_starts: Ints
    steps: Ints  # For each split on a path: its index in its tree, 1 if the path goes left, and its feature's bit.
    feature_starts: Ints
    features: Ints  # The distinct features on each path, as indices into those of its tree.
    fractions: Floats  # The fraction of training rows that pass the path's splits on that feature.


class TreeExplainer:
    """Explains the sum of LightGBM's `trees`, which have standard nodes. `baseline` is its mean in training."""

    def __init__(self, trees: list[TreeFields]) -> None:
        builder = _PathBuilder()
        for tree in trees:
            builder.add_tree(tree)
        self._splits = _read_splits(trees)
        self._leaves = builder.build_leaves()
        self.baseline = sum(map(_compute_mean_value, trees))
        self.max_path_feature_count = int(np.diff(self._leaves.feature_starts).max(initial=0))

    def compute_values(self, features: Floats) -> Floats:
        """Return the (row, feature) Shapley values of `features`."""
        # The weights of coalitions are an integral of a polynomial over [0, 1], for which this quadrature is exact.
        points, weights = np.polynomial.legendre.leggauss(self.max_path_feature_count // 2 + 1)
        columns = np.ascontiguousarray(features.T, float)
        return _sum_leaf_values(columns, self._splits, self._leaves, (points + 1) / 2, weights / 2)


def _compute_mean_value(tree: TreeFields) -> float:
    """Return the mean of the leaves of `tree` over the training rows."""
    values = np.array(tree["leaf_value"], float)
    if len(values) == 1:
        return float(values[0])
    return float(np.average(values, weights=np.array(tree["leaf_count"], float)))


def _read_splits(trees: list[TreeFields]) -> _Splits:
    """Return the splits of `trees`, in the order in which LightGBM numbers them."""

    def concatenate_field(name: str, dtype: type) -> Any:
        return np.array([value for tree in trees for value in tree[name]], dtype)

    thresholds = concatenate_field("threshold", float)
    decision_types = concatenate_field("decision_type", int)
    # Where training saw no missing value, LightGBM reads one as zero.
    missing_goes_left = np.where(
        decision_types & NAN_IS_MISSING, decision_types & MISSING_GOES_LEFT > 0, thresholds >= 0
    )
    split_trees = [tree for tree in trees for _ in tree["threshold"]]
    code_sets = np.zeros((len(thresholds), _CODE_COUNT // 32), "<u4")
    for index in np.flatnonzero(decision_types & IS_CATEGORICAL):
        tree = split_trees[index]
        set_index = int(thresholds[index])
        start, stop = map(int, tree["cat_boundaries"][set_index : set_index + 2])
        code_sets[index, : stop - start] = list(map(int, tree["cat_threshold"][start:stop]))
        thresholds[index] = np.nan
    left_codes = np.unpackbits(code_sets.view(np.uint8), axis=1, bitorder="little")
    return _Splits(concatenate_field("split_feature", int), thresholds, missing_goes_left, left_codes)


class _PathBuilder:
    """Collects the path to each leaf of trees."""

    def __init__(self) -> None:
        self._values: list[float] = []
        self._steps: list[list[tuple[int, int, int]]] = []
        self._fractions: list[dict[int, float]] = []
        self._tree_features: list[int] = []
        self._tree_starts = [(0, 0, 0)]

    def add_tree(self, tree: TreeFields) -> None:
        """Add the leaves of `tree`."""
        split_count = len(tree["split_feature"])
        distinct_features, feature_indices = np.unique(
            np.array(tree["split_feature"], int), return_inverse=True
        )
        split_features = feature_indices.tolist()

        def count_rows(node: int) -> int:
            # LightGBM numbers a leaf as ~index.
            return int(tree["internal_count"][node] if node >= 0 else tree["leaf_count"][~node])

        def add_node(node: int, steps: list[tuple[int, int, int]], fractions: dict[int, float]) -> None:
            if node < 0:
                self._values.append(float(tree["leaf_value"][~node]))
                self._steps.append(steps)
                self._fractions.append(fractions)
                return
            feature = split_features[node]
            for key, is_left in ("left_child", 1), ("right_child", 0):
                child = int(tree[key][node])
                fraction = fractions.get(feature, 1) * count_rows(child) / count_rows(node)
                child_fractions = fractions | {feature: fraction}
                step = node, is_left, list(child_fractions).index(feature)
                add_node(child, [*steps, step], child_fractions)

        if split_count:
            add_node(0, [], {})
        self._tree_features += distinct_features.tolist()
        total_split_count = self._tree_starts[-1][1] + split_count
        self._tree_starts.append((len(self._values), total_split_count, len(self._tree_features)))

    def build_leaves(self) -> _Leaves:
        """Return the leaves and their paths as arrays."""
        tree_leaf_starts, tree_split_starts, tree_feature_starts = np.array(self._tree_starts).T.copy()
        return _Leaves(
            values=np.array(self._values),
            tree_leaf_starts=tree_leaf_starts,
            tree_split_starts=tree_split_starts,
            tree_feature_starts=tree_feature_starts,
            tree_features=np.array(self._tree_features, int),
            step_starts=np.cumsum([0, *map(len, self._steps)]),
            steps=np.array([step for steps in self._steps for step in steps], int).reshape(-1, 3),
            feature_starts=np.cumsum([0, *map(len, self._fractions)]),
            features=np.array([feature for path in self._fractions for feature in path], int),
            fractions=np.array([fraction for path in self._fractions for fraction in path.values()], float),
        )


@partial(compile_cached, nogil=True)
def _sum_leaf_values(columns: Any, splits: Any, leaves: Any, points: Any, weights: Any) -> Any:
    """Return the (row, feature) Shapley values for the (feature, row) matrix `columns`."""
    totals = np.zeros(columns.shape)
    for tree in range(len(leaves.tree_leaf_starts) - 1):
        goes_left = _evaluate_splits(
            columns, splits, leaves.tree_split_starts[tree], leaves.tree_split_starts[tree + 1]
        )
        group_indices, group_sides = _group_rows(goes_left)
        values = _solve_tree(group_sides, leaves, tree, points, weights)
        for index in range(len(values)):
            feature_totals = totals[leaves.tree_features[leaves.tree_feature_starts[tree] + index]]
            group_values = values[index]
            for row in range(len(group_indices)):
                feature_totals[row] += group_values[group_indices[row]]
    return totals.T


@partial(compile_cached, nogil=True)
def _evaluate_splits(columns: Any, splits: Any, start: int, stop: int) -> Any:
    """Return 1 where a row of `columns` goes left, by (split, row), for the `splits` from `start` to `stop`."""
    goes_left = np.empty((stop - start, columns.shape[1]), np.int8)
    for split in range(start, stop):
        values = columns[splits.features[split]]
        threshold = splits.thresholds[split]
        missing_goes_left = splits.missing_goes_left[split]
        sides = goes_left[split - start]
        if np.isnan(threshold):
            left_codes = splits.left_codes[split]
            for row in range(len(values)):
                sides[row] = 0 <= values[row] < _CODE_COUNT and left_codes[int(values[row])]
        else:
            for row in range(len(values)):
                sides[row] = (values[row] <= threshold) | (missing_goes_left & np.isnan(values[row]))
    return goes_left


@partial(compile_cached, nogil=True)
def _group_rows(goes_left: Any) -> Any:
    """Return each row's group, and the (split, group) sides. A group's rows have equal sides in `goes_left`."""
    split_count, row_count = goes_left.shape
    group_indices = np.zeros(row_count, np.uint32)
    first_rows = np.zeros(row_count, np.uint32)
    keys = np.empty(row_count, np.uint32)
    groups_by_key = np.empty(row_count << _SPLITS_PER_PASS, np.int32)
    group_count = 1
    # Each pass divides the groups further, by a key of the group and its sides at a few more splits.
    for first_split in range(0, split_count, _SPLITS_PER_PASS):
        for row in range(row_count):
            keys[row] = group_indices[row] << _SPLITS_PER_PASS
        for bit in range(min(_SPLITS_PER_PASS, split_count - first_split)):
            sides = goes_left[first_split + bit]
            for row in range(row_count):
                keys[row] |= sides[row] << bit
        groups_by_key[: group_count << _SPLITS_PER_PASS].fill(-1)
        group_count = 0
        for row in range(row_count):
            if groups_by_key[keys[row]] < 0:
                groups_by_key[keys[row]] = group_count
                first_rows[group_count] = row
                group_count += 1
            group_indices[row] = groups_by_key[keys[row]]
    group_sides = np.empty((split_count, group_count), np.int8)
    for split in range(split_count):
        for group in range(group_count):
            group_sides[split, group] = goes_left[split, first_rows[group]]
    return group_indices, group_sides


@partial(compile_cached, nogil=True)
def _solve_tree(goes_left: Any, leaves: Any, tree: int, points: Any, weights: Any) -> Any:
    """Return the Shapley values in `tree`, by (feature of the tree, row), for the rows that `goes_left` describes."""
    row_count = goes_left.shape[1]
    values = np.zeros((leaves.tree_feature_starts[tree + 1] - leaves.tree_feature_starts[tree], row_count))
    patterns = np.empty(row_count, np.int64)
    cached_patterns = np.empty(_CACHE_SLOT_COUNT, np.int64)
    cached_values = np.empty((_CACHE_SLOT_COUNT, MAX_PATH_FEATURE_COUNT))
    for leaf in range(leaves.tree_leaf_starts[tree], leaves.tree_leaf_starts[tree + 1]):
        patterns.fill(0)
        for step in range(leaves.step_starts[leaf], leaves.step_starts[leaf + 1]):
            sides = goes_left[leaves.steps[step, 0]]
            path_side = leaves.steps[step, 1]
            bit = leaves.steps[step, 2]
            for row in range(row_count):
                patterns[row] |= (sides[row] ^ path_side) << bit
        path = slice(leaves.feature_starts[leaf], leaves.feature_starts[leaf + 1])
        features = leaves.features[path]
        fractions = leaves.fractions[path]
        cached_patterns.fill(-1)
        for row in range(row_count):
            pattern = patterns[row]
            slot = pattern % _CACHE_SLOT_COUNT
            if cached_patterns[slot] != pattern:
                cached_patterns[slot] = pattern
                _solve_pattern(pattern, leaves.values[leaf], fractions, points, weights, cached_values[slot])
            for index in range(len(features)):
                values[features[index], row] += cached_values[slot, index]
    return values


@partial(compile_cached, nogil=True)
def _solve_pattern(
    pattern: int, leaf_value: float, fractions: Any, points: Any, weights: Any, result: Any
) -> None:
    """Write to `result` what a leaf adds to each feature on its path, for a row that fails those in `pattern`."""
    for index in range(len(fractions)):
        result[index] = 0
    for point_index in range(len(points)):
        point = points[point_index]
        product = leaf_value * weights[point_index]
        for index in range(len(fractions)):
            product *= fractions[index] + point * (1 - (pattern >> index & 1) - fractions[index])
        for index in range(len(fractions)):
            change = 1 - (pattern >> index & 1) - fractions[index]
            result[index] += product * change / (fractions[index] + point * change)

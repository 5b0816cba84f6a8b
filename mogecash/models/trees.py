"""One representation for the trees of every library, so that each export format needs only one writer."""

from typing import Any, NamedTuple, TypeAlias

from mogecash.learners.additive import AdditiveRegressor
from mogecash.utils.errors import InputError
from mogecash.utils.typing import Floats

Tree: TypeAlias = "SplitNode | float"
_LINK_FORMULAS = {
    "cross_entropy": "sigmoid({})",
    "cross_entropy_lambda": "log(1 + exp({}))",
    **dict.fromkeys(("poisson", "gamma", "tweedie"), "exp({})"),
}
_ABOVE_ALL_VALUES = 1e300  # A split at this threshold sends only missing values to the right.


class SplitNode(NamedTuple):
    """An internal node. A row goes left if its value is at most `condition`, or in that tuple of category codes."""

    feature: int
    condition: float | tuple[int, ...]
    missing_goes_left: bool
    left: Tree
    right: Tree


class BoostedTrees(NamedTuple):
    """A LightGBM model. Its score is the formula `link`, where x0 is the sum of `trees`."""

    trees: list[Tree]
    link: str


def read_booster(booster: Any) -> BoostedTrees:
    """Return the trees and the link function of the LightGBM `booster`."""
    model = booster.dump_model()
    trees = [_read_boosted_node(tree["tree_structure"]) for tree in model["tree_info"]]
    raw_score = f"(x0 / {len(trees)})" if model["average_output"] else "x0"
    objective, *options = model["objective"].split()
    if objective == "binary":
        steepness = float(options[0].removeprefix("sigmoid:"))
        return BoostedTrees(trees, f"sigmoid({raw_score} * {steepness})")
    if "sqrt" in options:
        return BoostedTrees(trees, f"{raw_score} * abs({raw_score})")
    return BoostedTrees(trees, _LINK_FORMULAS.get(objective, "{}").format(raw_score))


def _read_boosted_node(node: dict[str, Any]) -> Tree:
    if "leaf_coeff" in node:
        raise InputError("LightGBM's linear_tree=True is not supported")
    if "leaf_value" in node:
        return float(node["leaf_value"])
    if node["missing_type"] == "Zero":
        raise InputError("LightGBM's zero_as_missing=True is not supported")
    threshold = node["threshold"]
    left = _read_boosted_node(node["left_child"])
    right = _read_boosted_node(node["right_child"])
    if node["decision_type"] == "==":
        category_codes = tuple(map(int, str(threshold).split("||")))
        return SplitNode(node["split_feature"], category_codes, False, left, right)
    # Where training saw no missing value, LightGBM reads one as zero.
    missing_goes_left = node["default_left"] if node["missing_type"] == "NaN" else threshold >= 0
    return SplitNode(node["split_feature"], float(threshold), missing_goes_left, left, right)


def read_decision_tree(learner: Any) -> Tree:
    """Return the tree of the scikit-learn `learner`, with scores as its leaves."""
    tree = learner.tree_
    scores = tree.value[:, 0, -1]

    def read_node(node_index: int) -> Tree:
        if tree.children_left[node_index] < 0:
            return float(scores[node_index])
        left = read_node(tree.children_left[node_index])
        right = read_node(tree.children_right[node_index])
        return SplitNode(int(tree.feature[node_index]), float(tree.threshold[node_index]), False, left, right)

    return read_node(0)


def build_additive_trees(learner: AdditiveRegressor) -> list[Tree]:
    """Return a tree for each column of `learner`. Their sum plus its intercept is the score."""
    trees: list[Tree] = []
    for feature, (edges, effects) in enumerate(learner.get_step_functions()):
        step_tree = build_step_tree(feature, edges, effects[:-1])
        missing_effect = float(effects[-1])
        trees.append(SplitNode(feature, _ABOVE_ALL_VALUES, False, step_tree, missing_effect))
    return trees


def build_step_tree(feature: int, edges: Floats, values: Floats) -> Tree:
    """Return a balanced tree that gives `values[i]` where `feature` exceeds exactly i of the sorted `edges`."""
    if not len(edges):
        return float(values[0])
    middle = len(edges) // 2
    left = build_step_tree(feature, edges[:middle], values[: middle + 1])
    right = build_step_tree(feature, edges[middle + 1 :], values[middle + 1 :])
    return SplitNode(feature, float(edges[middle]), False, left, right)


def read_heap_tree(heap: Floats, node_index: int = 1) -> Tree:
    """Return the subtree at `node_index` of one of GerryFair's trees, which `heap` stores as a binary heap."""
    feature, value = heap[node_index]
    if 2 * node_index >= len(heap):
        return float(value)
    left = read_heap_tree(heap, 2 * node_index)
    right = read_heap_tree(heap, 2 * node_index + 1)
    return SplitNode(int(feature), float(value), False, left, right)


def count_leaves(tree: Tree) -> int:
    """Return the number of leaves of `tree`."""
    return count_leaves(tree.left) + count_leaves(tree.right) if isinstance(tree, SplitNode) else 1


def list_leaves(tree: Tree) -> list[float]:
    """Return the values of the leaves of `tree`, from left to right."""
    return list_leaves(tree.left) + list_leaves(tree.right) if isinstance(tree, SplitNode) else [tree]


def collect_features(tree: Tree) -> set[int]:
    """Return the indices of the features that `tree` splits on."""
    if not isinstance(tree, SplitNode):
        return set()
    return {tree.feature} | collect_features(tree.left) | collect_features(tree.right)

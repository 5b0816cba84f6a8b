"""Reads the text in which LightGBM stores a model, without LightGBM."""

from typing import NamedTuple

from mogecash.learners.boosters import ZERO_IS_MISSING, parse_lightgbm_trees

TreeFields = dict[str, list[str]]
"""The fields of one tree by name, each with a value for each split or for each leaf."""


class BoosterText(NamedTuple):
    """The `text` of a LightGBM model. It stands for a Booster where only the text is read."""

    text: str

    def model_to_string(self) -> str:
        """Return `text`, as the method of a Booster does."""
        return self.text

    def read_header(self) -> dict[str, str]:
        """Return the settings before the first tree by name. A flag such as "average_output" has an empty value."""
        lines = self.text.partition("\nTree=")[0].splitlines()
        return {name: value for name, _, value in (line.partition("=") for line in lines)}

    def read_trees(self) -> list[TreeFields]:
        """Return the fields of each tree."""
        return parse_lightgbm_trees(self)


def has_standard_nodes(trees: list[TreeFields]) -> bool:
    """Return whether `trees` have constant leaves, and no split that reads zero as a missing value."""
    if any(tree.get("is_linear") == ["1"] for tree in trees):
        return False
    decision_types = {decision_type for tree in trees for decision_type in tree["decision_type"]}
    return not any(int(decision_type) & ZERO_IS_MISSING for decision_type in decision_types)


def has_consistent_lengths(tree: TreeFields) -> bool:
    """Return whether each field of the splits of `tree` has one value fewer than `tree` has leaves."""
    names = ("split_feature", "threshold", "decision_type", "left_child", "right_child")
    return all(len(tree[name]) == len(tree["leaf_value"]) - 1 for name in names)

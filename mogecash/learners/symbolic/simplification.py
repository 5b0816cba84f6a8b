"""Removes the nodes of an evolved tree that barely change its output."""

from collections.abc import Iterator

import numpy as np

from mogecash.learners.symbolic.functions import ARITY, OPCODE_FIELD
from mogecash.learners.symbolic.training import Trainer
from mogecash.learners.symbolic.trees import Nodes, find_subtree_end, get_result_type, make_tree
from mogecash.learners.training_data import TrainingData
from mogecash.utils.typing import Floats

_MAX_ROW_INFORMATION = 0.25  # A row's Fisher information is p(1 - p).


def simplify_tree(tree: Floats, coefficient: float, trainer: Trainer, data: TrainingData) -> Floats:
    """Replace nodes of `tree` by their arguments while the deviance rises by under 1 for each node removed.

    `coefficient` is that of `tree` in the logistic head, and `data` holds the rows of `trainer`.
    """
    if len(tree) == 1:
        return tree

    def compute_unit_output(nodes: Nodes) -> Floats:
        values = trainer.evaluate_tree(make_tree(nodes)).astype(float)
        values = (values - data.average_rows(values)) * np.sqrt(data.weights)
        return values / (np.linalg.norm(values) + 1e-300)

    nodes = tree.tolist()
    original_output = compute_unit_output(nodes)
    max_deviance_increase = coefficient**2 * data.weights.sum() * _MAX_ROW_INFORMATION

    def is_acceptable(candidate: Nodes) -> bool:
        correlation = original_output @ compute_unit_output(candidate)
        return max_deviance_increase * (1 - correlation**2) < len(tree) - len(candidate)

    index = 0
    while index < len(nodes):
        simplified = next(filter(is_acceptable, _iter_hoisted_trees(nodes, index)), None)
        if simplified is None:
            index += 1
        else:
            nodes = simplified
    return make_tree(nodes)


def _iter_hoisted_trees(nodes: Nodes, start: int) -> Iterator[Nodes]:
    """Yield `nodes` with the subtree at `start` replaced by each of its arguments that has a valid type."""
    end = find_subtree_end(nodes, start)
    is_root = start == 0
    argument_start = start + 1
    for _ in range(ARITY[int(nodes[start][OPCODE_FIELD])]):
        argument_end = find_subtree_end(nodes, argument_start)
        if is_root or get_result_type(nodes[argument_start]) == get_result_type(nodes[start]):
            yield nodes[:start] + nodes[argument_start:argument_end] + nodes[end:]
        argument_start = argument_end

"""Expression trees as lists of nodes in prefix order. functions.py gives the fields of a node."""

from itertools import accumulate, pairwise

import numpy as np

from mogecash.learners.symbolic.functions import ARITY, FUNCTIONS, OPCODE_FIELD
from mogecash.utils.typing import Floats

Node = list[float]
Nodes = list[Node]
Term = tuple[Floats, float]  # A tree as an array, and its coefficient in the logistic head.


def make_tree(nodes: Nodes) -> Floats:
    """Return `nodes` as the float32 array that the kernels evaluate."""
    return np.array(nodes, dtype=np.float32)


def split_trees(nodes: Floats, terms: list[Term]) -> list[Floats]:
    """Return the trees in `nodes`, which is the concatenation of trees with the sizes of those in `terms`."""
    offsets = accumulate((len(tree) for tree, _ in terms), initial=0)
    return [nodes[start:end] for start, end in pairwise(offsets)]


def find_subtree_end(nodes: Nodes, start: int) -> int:
    """Return the index in `nodes` just past the subtree whose root is at `start`."""
    end = start
    pending_count = 1
    while pending_count:
        pending_count += ARITY[int(nodes[end][OPCODE_FIELD])] - 1
        end += 1
    return end


def compute_depth(nodes: Nodes) -> int:
    """Return the number of levels of functions above the deepest column in `nodes`."""
    depths: list[int] = []
    for node in reversed(nodes):
        arity = ARITY[int(node[OPCODE_FIELD])]
        depths.append(max([depths.pop() + 1 for _ in range(arity)], default=0))
    return depths[0]


def get_result_type(node: Node) -> str:
    """Return the type of the output of `node`: REAL or BOOLEAN."""
    return FUNCTIONS[int(node[OPCODE_FIELD])].result_type

"""The operations that an exported model is made of."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from mogecash.utils.expressions import NUMPY_OPERATIONS, interpret_formula

CELL_OPERATIONS = ("number_cell", "date_cell", "category_cell")
_COMPUTE_CONSTANT: dict[str, Callable[..., Any]] = {
    **NUMPY_OPERATIONS,
    "single": np.float32,
    "floor": np.floor,
    "fill": lambda value, default: default if np.isnan(value) else value,
}


@dataclass(frozen=True, eq=False)
class Node:
    """One number for each row, NaN or NULL where it is missing.

    `op` is an operation of formulas, or one of these:

    - "number_cell", "category_cell": the value of a cell, parsed as `data` describes, or UNREADABLE;
    - "date_cell": the DATE_FIELDS of a cell; "transform": the outputs of the transformer in `data`;
    - "output": the element of either at the index in `data`;
    - "constant": `data` itself; "floor"; "single": rounded to single precision;
    - "fill": the second argument where the first is missing;
    - "sum": a weighted sum, where `data` is the weights and an intercept;
    - "trees": the sum of the trees in `data`; "forest": the same, added strictly in order;
    - "learner": the score of the estimator in `data`.
    """

    op: str
    args: tuple["Node", ...] = ()
    data: Any = None


class NodeFactory:
    """Creates nodes. Equal operations are one node, so that folds and fits share their work."""

    def __init__(self) -> None:
        self._nodes: dict[Any, Node] = {}

    def make_node(self, op: str, *args: Node, data: Any = None) -> Node:
        """Return the node that applies `op` to `args`. Operations on constants are computed here."""
        constants: list[Any] = [argument.data if argument.op == "constant" else None for argument in args]
        if op in _COMPUTE_CONSTANT and None not in constants:
            with np.errstate(all="ignore"):
                return self.make_constant(_COMPUTE_CONSTANT[op](*map(np.float64, constants)))
        if op in ("*", "/") and constants[1] == 1:
            return args[0]
        if op == "**" and constants[1] in (2, 3):
            return reduce(partial(self.make_node, "*"), [args[0]] * int(constants[1]))
        if op == "clip" and not (None not in constants[1:] and constants[1] <= constants[2]):
            # The formats clip to ordered constants only. A missing bound is no bound.
            raised = self.parse_formula("where(blank(x0) or x1 > x0, x1, x0)", args)
            return self.parse_formula("where(blank(x0) or x1 < x0, x1, x0)", [raised, args[2]])
        key = op, args, repr(data) if isinstance(data, int | float) else id(data)
        return self._nodes.setdefault(key, Node(op, args, data))

    def make_constant(self, value: Any) -> Node:
        """Return the node for the number `value`."""
        return self.make_node("constant", data=float(value))

    def parse_formula(self, formula: str, values: Sequence[Node | float]) -> Node:
        """Return the node for `formula`, in which x0, x1 and so on stand for `values`."""

        def get_value(index: int) -> Node:
            value = values[index]
            return value if isinstance(value, Node) else self.make_constant(value)

        return interpret_formula(formula, get_value, self.make_constant, self.make_node)

    def add_weighted(self, values: Sequence[Node], weights: Any, intercept: float = 0.0) -> Node:
        """Return `intercept` plus the sum of `values` times `weights`, added in any order."""
        weights = np.asarray(weights, float)
        indices = np.flatnonzero(weights).tolist()
        if not indices:
            return self.make_constant(intercept)
        return self.make_node(
            "sum", *(values[index] for index in indices), data=(weights[indices], float(intercept))
        )

    def add_in_order(self, values: Sequence[Node]) -> Node:
        """Return the sum of `values`, from first to last."""
        return reduce(partial(self.make_node, "+"), values)

    def average_values(self, values: Sequence[Node]) -> Node:
        """Return the sum of `values`, from first to last, divided by their number."""
        return self.parse_formula("x0 / x1", [self.add_in_order(values), len(values)])


def list_dependencies(roots: Iterable[Node]) -> list[Node]:
    """Return `roots` and all the nodes that they need, each after its own arguments."""
    visited: dict[Node, None] = {}

    def visit_node(node: Node) -> None:
        if node not in visited:
            for argument in node.args:
                visit_node(argument)
            visited[node] = None

    for root in roots:
        visit_node(root)
    return list(visited)

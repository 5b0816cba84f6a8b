"""The function set: the opcode, the types and the edge weights of each kind of node."""

from typing import NamedTuple

from mogecash.utils import expressions

# The opcodes are plain integers, because the kernels compile them in. The kernels also compare them by order.
ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER, WHERE = range(6)  # Two edge weights.
SQUARE, CUBE, EXP, LOG, SIGMOID, TANH, SQRT, GAUSS, RELU, IF = range(6, 16)  # One edge weight.
CAST, COLUMN = range(16, 18)
AND, OR, NOT, XOR, EQUAL, LESS, LESS_EQUAL, GREATER, GREATER_EQUAL, SPLIT = range(18, 28)  # Boolean results.

# A tree is a float32 array with one row for each node, in prefix order. These index the fields of a node.
# A SPLIT node holds its threshold as the first weight, and a non-zero second weight until that is fitted.
OPCODE_FIELD, COLUMN_FIELD, FIRST_WEIGHT_FIELD, SECOND_WEIGHT_FIELD = range(4)

REAL = "r"
BOOLEAN = "b"
EPSILON = expressions.FORMULA_EPSILON
MAX_EXPONENT = 10


class Function(NamedTuple):
    """The type signature of a function, with one character for each type, and its weight in random draws."""

    result_type: str
    argument_types: str
    sampling_weight: int = 1  # Higher for products and thresholds, which a linear model most often lacks.


FUNCTIONS = {
    COLUMN: Function(REAL, ""),
    ADD: Function(REAL, "rr", sampling_weight=2),
    MULTIPLY: Function(REAL, "rr", sampling_weight=5),
    **dict.fromkeys([SUBTRACT, DIVIDE, POWER], Function(REAL, "rr")),
    **dict.fromkeys([SQUARE, CUBE, EXP, LOG, SIGMOID, TANH, SQRT, GAUSS, RELU], Function(REAL, "r")),
    WHERE: Function(REAL, "rrb"),
    IF: Function(REAL, "rb"),
    CAST: Function(REAL, "b"),
    **dict.fromkeys([AND, OR, XOR], Function(BOOLEAN, "bb", sampling_weight=3)),
    NOT: Function(BOOLEAN, "b"),
    **dict.fromkeys([EQUAL, LESS, LESS_EQUAL, GREATER, GREATER_EQUAL], Function(BOOLEAN, "rr")),
    SPLIT: Function(BOOLEAN, "r", sampling_weight=10),
}
ARITY = tuple(len(FUNCTIONS[opcode].argument_types) for opcode in sorted(FUNCTIONS))


def count_edge_weights(opcode: int) -> int:
    """Return the number of edge weights that gradient descent trains in a node with `opcode`."""
    if opcode <= WHERE:
        return 2
    if opcode <= IF:
        return 1
    return 0

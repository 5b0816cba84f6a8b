"""Evaluates and analyses formulas, which are text over the columns x0, x1 and so on, and quotes column names."""

import ast
import keyword
import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mogecash.utils.errors import InputError
from mogecash.utils.typing import Floats, Ints

FORMULA_EPSILON = 0.001  # Keeps logarithms and quotients finite.
COLUMN_PATTERN = re.compile(r"\bx(\d+)\b")
QUOTED_NAME = r"`(?:[^`]|``)++`"

T = TypeVar("T")


class Function(NamedTuple):
    """A function that a formula may call: `compute` takes `arity` arrays."""

    arity: int
    compute: Callable[..., Any]


def _compute_sigmoid(values: Floats) -> Floats:
    from scipy.special import expit  # Slow to import, and reading a grammar computes nothing.

    return expit(values)


def _compute_power(base: Any, exponent: Any) -> Any:
    return base * base * base if np.all(exponent == 3) else base**exponent  # pow() is slow.


def _compute_indicator(predicate: Callable[..., Any], *operands: Any) -> Any:
    return predicate(*operands).astype(float)


OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "**",
    ast.And: "and",
    ast.Or: "or",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_PREDICATES: dict[str, Callable[..., Any]] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
}
FUNCTIONS = {
    "abs": Function(1, np.abs),
    "exp": Function(1, np.exp),
    "log": Function(1, lambda a: np.where(a > 0, np.log(a), np.nan)),
    "sqrt": Function(1, np.sqrt),
    "tanh": Function(1, np.tanh),
    "sigmoid": Function(1, _compute_sigmoid),
    "blank": Function(1, lambda a: np.isnan(a).astype(float)),
    "min": Function(2, np.minimum),
    "max": Function(2, np.maximum),
    "div": Function(2, lambda a, b: np.where(np.abs(b) > FORMULA_EPSILON, a / b, 0)),
    "where": Function(3, np.where),
    "clip": Function(3, lambda a, low, high: np.fmin(np.fmax(a, low), high)),
}
# The NumPy implementation of every function and operator, by the name that `interpret_formula` passes.
NUMPY_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: function.compute for name, function in FUNCTIONS.items()},
    **{name: partial(_compute_indicator, predicate) for name, predicate in _PREDICATES.items()},
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "negative": np.negative,
    "/": lambda a, b: np.where(b == 0, np.nan, a / b),
    "**": _compute_power,
}
_MALFORMED_FORMULA_ERRORS = (
    SyntaxError,
    LookupError,
    TypeError,
    ValueError,
    OverflowError,
    RecursionError,
    MemoryError,
)


def evaluate_formula(formula: str, features: Floats) -> Floats:
    """Return the value of `formula` for each row of `features`.

    Only arithmetic is understood, since a saved model may come from anyone.
    """
    try:
        with np.errstate(all="ignore"):
            values: Any = interpret_formula(
                formula,
                read_column=lambda column_index: features[:, column_index].astype(float),
                make_constant=np.float64,
                apply_operation=lambda name, *operands: NUMPY_OPERATIONS[name](*operands),
            )
            return np.broadcast_to(values, len(features))
    except _MALFORMED_FORMULA_ERRORS as error:
        raise InputError(
            f"The model's formula is damaged at {formula!r:.80}. Fit or export it again."
        ) from error


def interpret_formula(
    formula: str,
    read_column: Callable[[int], T],
    make_constant: Callable[[float], T],
    apply_operation: Callable[..., T],
) -> T:
    """Return the result of folding the syntax tree of `formula` with three callbacks.

    `read_column` takes a column's index, `make_constant` takes a number, and `apply_operation` takes the name of
    an operation and the results for its operands.
    """

    def visit_node(node: ast.expr) -> T:
        match node:
            case ast.Name(name) if column_match := COLUMN_PATTERN.fullmatch(name):
                return read_column(int(column_match[1]))
            case ast.Constant(int() | float() as value):
                return make_constant(value)
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
                return apply_operation(OPERATORS[type(operator)], visit_node(left), visit_node(right))
            case ast.Call(ast.Name(name), arguments, []):
                return apply_operation(name, *map(visit_node, arguments))
            case ast.BoolOp(connective, operands):
                return reduce(
                    partial(apply_operation, OPERATORS[type(connective)]), map(visit_node, operands)
                )
            case ast.UnaryOp(ast.USub() | ast.Not() as prefix, operand):
                name = "not" if isinstance(prefix, ast.Not) else "negative"
                return apply_operation(name, visit_node(operand))
        raise ValueError("not arithmetic")

    return visit_node(_parse_formula(formula))


def get_column_indices(source: int | str) -> list[int]:
    """Return the sorted indices of the columns that `source` reads. It is a formula, or one column's index."""
    if isinstance(source, int):
        return [source]
    return sorted(set(map(int, COLUMN_PATTERN.findall(source))))


def infer_monotone_direction(formula: str, column_directions: Ints) -> int | None:
    """Return the monotone constraint on `formula` that preserves `column_directions`, which are 1, -1 or 0.

    It is 1 if a score must rise with the formula, -1 if it must fall, and 0 if it is unconstrained. It is None if
    the formula is not known to be monotone in a constrained column.
    """

    def visit_node(node: ast.AST) -> int | None:
        match node:
            case ast.Name(name) if column_match := COLUMN_PATTERN.fullmatch(name):
                return int(column_directions[int(column_match[1])])
            case ast.Call(ast.Name("blank"), [ast.Name()]):
                return 0
            case ast.Compare(ast.Name() as left, [ast.Gt() | ast.GtE()], [right]) if visit_node(right) == 0:
                return visit_node(left)
            case ast.Compare(ast.Name() as left, [ast.Lt() | ast.LtE()], [right]) if visit_node(right) == 0:
                return -(visit_node(left) or 0)
            case ast.BoolOp(_, operands) if not any(isinstance(operand, ast.Name) for operand in operands):
                constraints = set(map(visit_node, operands)) - {0}
                return None if len(constraints) > 1 else next(iter(constraints), 0)
        is_unconstrained = all(visit_node(child) == 0 for child in ast.iter_child_nodes(node))
        return 0 if is_unconstrained else None

    return visit_node(_parse_formula(formula))


def insert_column_names(formula: str, column_names: Sequence[str]) -> str:
    """Return `formula` with x0, x1 and so on replaced by the quoted `column_names`."""
    return COLUMN_PATTERN.sub(lambda match: quote_name(str(column_names[int(match[1])])), formula)


def quote_name(name: str) -> str:
    """Return the column name `name`, in backticks unless it is an ASCII identifier that is not reserved."""
    is_reserved = keyword.iskeyword(name) or name in FUNCTIONS or name == "inf"
    if name.isascii() and name.isidentifier() and not is_reserved:
        return name
    return "`" + name.replace("`", "``") + "`"


def unquote_name(text: str) -> str:
    """Return the column name that `quote_name` writes as `text`."""
    return text[1:-1].replace("``", "`") if text.startswith("`") else text


@lru_cache(maxsize=4096)
def _parse_formula(formula: str) -> ast.expr:
    return ast.parse(formula, mode="eval").body

"""Formats a tree as an expression on unscaled columns, with weights and scales folded into few constants."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mogecash.learners.symbolic import functions as fn
from mogecash.learners.symbolic.formula import round_significant
from mogecash.learners.symbolic.scaling import ColumnScaler
from mogecash.utils.typing import Floats

_CALL_TEMPLATES = {
    fn.EXP: f"exp(min({{a}}, {fn.MAX_EXPONENT}))",
    fn.LOG: f"log(abs({{a}}) + {fn.EPSILON})",
    fn.POWER: f"exp(min({{b}}*log(abs({{a}}) + {fn.EPSILON}), {fn.MAX_EXPONENT}))",
    fn.SIGMOID: "sigmoid({a})",
    fn.TANH: "tanh({a})",
    fn.WHERE: "where({condition}, {a}, {b})",
}
_LOGIC_TEMPLATES = {
    fn.AND: "{}*{}",
    fn.OR: "max({}, {})",
    fn.NOT: "(1 - {})",
    fn.XOR: "(({}) != ({}))",
    fn.CAST: "{}",
}
_COMPARISON_OPERATORS = {
    fn.EQUAL: "==",
    fn.LESS: "<",
    fn.LESS_EQUAL: "<=",
    fn.GREATER: ">",
    fn.GREATER_EQUAL: ">=",
}


class _Product(NamedTuple):
    """`factor` times `text`, an expression that can follow `*`. That of a column has its name and center too."""

    factor: float
    text: str
    column_name: str | None = None
    column_center: float = 0

    def scale_by(self, weight: float) -> "_Product":
        """Return this product with its factor multiplied by `weight`."""
        return self._replace(factor=self.factor * weight)

    def __str__(self) -> str:
        factor = f"{round_significant(self.factor):.12g}"
        return self.text if factor == "1" else f"{factor}*{self.text}"


def format_tree(tree: Floats, scaler: ColumnScaler) -> str:
    """Return `tree` as an expression on the columns x0, x1 and so on, as they were before `scaler`.

    The expression equals the tree's output up to a factor and an offset, which the logistic head absorbs.
    """
    with np.errstate(all="ignore"):
        root = _format_subtree(iter(tree.astype(float)), scaler)
    return root.column_name or root.text


def _format_subtree(nodes: Iterator[Floats], scaler: ColumnScaler) -> _Product:
    """Consume one subtree from `nodes`, and return its expression."""
    opcode, column, first_weight, second_weight = next(nodes)
    opcode = int(opcode)
    if opcode == fn.COLUMN:
        return _format_column(int(column), scaler)
    arguments = [_format_subtree(nodes, scaler) for _ in range(fn.ARITY[opcode])]
    a = arguments[0]
    b = arguments[1] if len(arguments) > 1 else a
    if opcode in _LOGIC_TEMPLATES:
        return _Product(1, _LOGIC_TEMPLATES[opcode].format(a.text, b.text))
    if opcode in _COMPARISON_OPERATORS:
        return _Product(1, f"({a} {_COMPARISON_OPERATORS[opcode]} {b})")
    if opcode == fn.SPLIT:
        return _format_split(a, first_weight)
    if opcode == fn.GAUSS:
        return _Product(1, f"exp(-({_format_difference(str(a), round_significant(first_weight))})**2)")

    a = a.scale_by(first_weight)
    b = b.scale_by(-second_weight if opcode == fn.SUBTRACT else second_weight)
    if opcode in _CALL_TEMPLATES:
        return _Product(1, _CALL_TEMPLATES[opcode].format(a=a, b=b, condition=arguments[-1]))
    return _format_homogeneous_function(opcode, a, b)


def _format_column(column: int, scaler: ColumnScaler) -> _Product:
    name = f"x{column}"
    center = scaler.centers[column]
    return _Product(1 / scaler.scales[column], _format_difference(name, center), name, center)


def _format_split(argument: _Product, threshold: float) -> _Product:
    """Return `argument > threshold`, with the factor and a column's center moved to the right-hand side."""
    unscaled_threshold = argument.column_center + round_significant(threshold / argument.factor)
    operator = ">" if argument.factor > 0 else "<"
    return _Product(1, f"({argument.column_name or argument.text} {operator} {unscaled_threshold:.15g})")


def _format_homogeneous_function(opcode: int, a: _Product, b: _Product) -> _Product:
    """Return the function `opcode` of the weighted arguments `a` and `b`, with the factor of `a` moved outside."""
    if opcode in (fn.ADD, fn.SUBTRACT):
        ratio = b.factor / a.factor
        sign = "+" if ratio > 0 else "-"
        return _Product(a.factor, f"({a.text} {sign} {_Product(abs(ratio), b.text)})")
    if opcode in (fn.MULTIPLY, fn.IF):
        return _Product(a.factor * b.factor, f"{a.text}*{b.text}")
    if opcode == fn.DIVIDE:
        return _Product(a.factor, f"div({a.text}, {b})")
    if opcode == fn.SQRT:
        return _Product(np.sqrt(abs(a.factor)), f"sqrt(abs({a.text}))")
    if opcode == fn.RELU:
        function_name = "max" if a.factor > 0 else "min"
        return _Product(a.factor, f"{function_name}({a.text}, 0)")
    degree = 2 if opcode == fn.SQUARE else 3
    return _Product(a.factor**degree, f"({a.text})**{degree}")


def _format_difference(text: str, number: float) -> str:
    """Return the expression `text` minus `number`."""
    if not number:
        return text
    sign = "-" if number > 0 else "+"
    return f"({text} {sign} {abs(number):.15g})"

"""Evaluates arithmetic on numeric literals, such as `10**-2`, in bounded time and without running it."""

import ast
import math
import operator
import re
import warnings
from collections.abc import Callable
from typing import Any

from mogecash.grammar.limits import MAX_ARITHMETIC_LENGTH, MAX_ARITHMETIC_MAGNITUDE
from mogecash.utils.errors import InputError

# It includes ^, so that 10^2 gets a message about **.
_ARITHMETIC_PATTERN = re.compile(r"[-+(.0-9][-+*/%^().0-9eE\s]*")
_LEADING_ZEROS_PATTERN = re.compile(r"(?<![0-9.])0+(?=[0-9])")
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


def match_arithmetic(text: str, start: int) -> str:
    """Return the numbers, operators and balanced brackets at offset `start` of `text`, or "" if there are none."""
    match = _ARITHMETIC_PATTERN.match(text, start)
    if not match:
        return ""
    length = 0
    bracket_depth = 0
    for character in match[0]:
        if character == "(":
            bracket_depth += 1
        elif character == ")":
            if bracket_depth == 0:
                break
            bracket_depth -= 1
        length += 1
    candidate = match[0][:length]
    return candidate if bracket_depth == 0 and any(map(str.isdigit, candidate)) else ""


def evaluate_arithmetic(text: str) -> int | float:
    """Return the value that Python gives the arithmetic in `text`, or raise an InputError."""
    if len(text) > MAX_ARITHMETIC_LENGTH:
        raise InputError(f"arithmetic may have at most {MAX_ARITHMETIC_LENGTH} characters; write its result")
    # A grammar that joins digits writes 05, which Python rejects.
    source = _LEADING_ZEROS_PATTERN.sub("", " ".join(text.split()))
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source, mode="eval")
        return _evaluate_node(tree.body)
    except SyntaxError:
        raise InputError("arithmetic takes only numbers and + - * / // % **, as in 10**-2") from None
    except OverflowError:
        raise InputError(f"{source} exceeds {MAX_ARITHMETIC_MAGNITUDE:g}; use a smaller number") from None
    except (ZeroDivisionError, ValueError):
        raise InputError(f"{source} is not a real number; change its operands") from None


def _evaluate_node(node: ast.expr) -> int | float:
    match node:
        case ast.Constant(int() | float() as number):
            value = number
        case ast.UnaryOp(operation, operand):
            value = _OPERATORS[type(operation)](_evaluate_node(operand))
        case ast.BinOp(left, operation, right) if type(operation) in _OPERATORS:
            operands = (_evaluate_node(left), _evaluate_node(right))
            if isinstance(operation, ast.Pow):
                math.pow(*operands)  # Raises at once where the exact power would be huge or complex.
            value = _OPERATORS[type(operation)](*operands)
        case _:
            raise SyntaxError
    if abs(value) > MAX_ARITHMETIC_MAGNITUDE:
        raise OverflowError
    return value

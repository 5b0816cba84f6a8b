"""The arithmetic of formulas in SQL, with NumPy's results and with NULL for NaN.

PostgreSQL raises an error on overflow and underflow, and DuckDB returns NaN where SQLite returns NULL. An operation
gets guards against these unless the magnitudes of its operands rule them out.
"""

import math
import sys
from collections.abc import Sequence
from typing import NamedTuple

from mogecash.models.export.sql_query import (
    DOUBLE,
    INFINITY,
    NAN,
    Expression,
    Query,
    format_double,
    format_number,
)
from mogecash.utils.expressions import FORMULA_EPSILON

# The natural logarithms of the largest double and of half the smallest, rounded toward 0.
_MAX_LOG = "709.78271289e0"
_MIN_LOG = "(-745.13321910e0)"
_SAFE_MAGNITUDE = 1e300
_CANCELLATION = 2.0**-53  # A sum that is not 0 is at least this fraction of its smallest term.
_MAX_ROUNDED = 1e70  # No finite value that is rounded to single precision exceeds this.


def _write_indicator(condition: str, value: int = 1) -> str:
    """Return SQL that is `value` where `condition` holds, and 1 - `value` elsewhere."""
    # The cast makes the result a double in PostgreSQL.
    return f"CASE WHEN {condition} THEN {value}e0 ELSE CAST({1 - value} AS {DOUBLE}) END"


_INDICATORS = {
    **{sign: _write_indicator(f"{{0}} {sign} {{1}}") for sign in ("<", "<=", ">", ">=")},
    "==": _write_indicator("{0} = {1}"),
    "!=": _write_indicator("{0} = {1}", 0),
    "and": _write_indicator("{0} = 0 OR {1} = 0", 0),
    "or": _write_indicator("{0} = 0 AND {1} = 0", 0),
    "not": _write_indicator("{0} = 0"),
    "blank": _write_indicator("{0} IS NULL"),
}
_TEMPLATES = _INDICATORS | {
    **{sign: f"({{0}} {sign} {{1}})" for sign in "+-*"},
    **{name: f"{name.upper()}({{0}})" for name in ("abs", "tanh", "floor")},
    "/": "({0} / NULLIF({1}, 0))",
    "negative": "(-{0})",
    "fill": "COALESCE({0}, {1})",
    "log": "CASE WHEN {0} > 0 THEN LN({0}) END",
    "sqrt": "CASE WHEN {0} >= 0 THEN SQRT({0}) END",
    "exp": f"CASE WHEN {{0}} > {_MAX_LOG} THEN {INFINITY} WHEN {{0}} < {_MIN_LOG} THEN 0e0 ELSE EXP({{0}}) END",
    "sigmoid": f"CASE WHEN {{0}} > 40 THEN 1e0 WHEN {{0}} < -{_MAX_LOG} THEN 0e0 ELSE 1 / (1 + EXP(-{{0}})) END",
    "min": "CASE WHEN {0} <= {1} THEN {0} WHEN {0} > {1} THEN {1} END",
    "max": "CASE WHEN {0} >= {1} THEN {0} WHEN {0} < {1} THEN {1} END",
    "where": "CASE WHEN {0} = 0 THEN {2} ELSE {1} END",
    "clip": "CASE WHEN {0} > {2} THEN {2} WHEN {0} > {1} THEN {0} ELSE {1} END",
    # SQLite has no single precision. A subnormal number is rounded by an addition, and others by Veltkamp's splitting.
    "single": (
        f"CASE WHEN ABS({{0}}) < {format_number(2.0**-126)} "
        f"THEN {{0}} + {format_number(1.5 * 2.0**-97)} - {format_number(1.5 * 2.0**-97)} "
        "ELSE {0} * 536870913e0 - ({0} * 536870913e0 - {0}) END"
    ),
}


class Value(NamedTuple):
    """An `expression` of type double. Unless it is 0 or NULL, its magnitude is between `smallest` and `largest`."""

    expression: Expression
    smallest: float
    largest: float

    @property
    def is_safe(self) -> bool:
        """Whether the magnitude is far from both overflow and underflow."""
        return self.smallest >= 1 / _SAFE_MAGNITUDE and self.largest <= _SAFE_MAGNITUDE


def make_constant(number: float) -> Value:
    """Return the value of the constant `number`."""
    magnitude = abs(number) if number and not math.isnan(number) else 1.0
    return Value(Expression(format_double(number)), magnitude, magnitude)


def apply_operation(query: Query, op: str, args: Sequence[Value]) -> Value:
    """Return the operation `op` of formulas on `args`, with its intermediate columns in `query`."""
    if op == "div":
        divisor = args[1]._replace(expression=query.ensure_column(args[1].expression))
        quotient = apply_operation(query, "/", [args[0], divisor])
        template = f"CASE WHEN ABS({{1}}) > {format_number(FORMULA_EPSILON)} THEN {{0}} ELSE 0e0 END"
        return quotient._replace(
            expression=query.apply_template(template, quotient.expression, divisor.expression)
        )
    result = Value(Expression(""), *_compute_bounds(op, args))
    if op == "**":
        template = _write_power()
    elif op in ("*", "/") and not result.is_safe:
        template = _write_guarded_product(op)
    elif op in ("+", "-") and result.largest > _SAFE_MAGNITUDE:
        template = _write_guarded_sum(op)
    else:
        template = _TEMPLATES[op]
    return result._replace(
        expression=query.apply_template(template, *(argument.expression for argument in args))
    )


def add_weighted(query: Query, values: Sequence[Value], weights: Sequence[float], intercept: float) -> Value:
    """Return `intercept` plus the sum of `values` times `weights`. It is NULL if a term overflows."""
    terms = []
    for value, weight in zip(values, weights, strict=True):
        term = value if weight == 1 else apply_operation(query, "*", [make_constant(weight), value])
        if term.largest > _SAFE_MAGNITUDE:
            template = f"CASE WHEN ABS({{0}}) <= {format_number(_SAFE_MAGNITUDE)} THEN {{0}} END"
            term = Value(query.apply_template(template, term.expression), term.smallest, _SAFE_MAGNITUDE)
        terms.append(term)
    if intercept:
        terms.append(make_constant(intercept))
    return Value(query.sum_terms([term.expression for term in terms]), *_compute_bounds("+", terms))


def _compute_bounds(op: str, args: Sequence[Value]) -> tuple[float, float]:
    """Return the `smallest` and `largest` of the result of `op` on `args`."""
    smallest = min(argument.smallest for argument in args)
    largest = max(argument.largest for argument in args)
    if op in _INDICATORS:
        return 1.0, 1.0
    match op:
        case "+" | "-":
            return smallest * _CANCELLATION, sum(argument.largest for argument in args)
        case "*":
            return _clean_bounds(args[0].smallest * args[1].smallest, args[0].largest * args[1].largest)
        case "/" if args[1].smallest:
            return _clean_bounds(args[0].smallest / args[1].largest, args[0].largest / args[1].smallest)
        case "/" | "**" | "exp":
            return 0.0, math.inf
        case "clip":
            return smallest, max(args[1].largest, args[2].largest)
        case "where":
            return _compute_bounds("fill", args[1:])
    return _compute_function_bounds(op, smallest, largest)


def _compute_function_bounds(op: str, smallest: float, largest: float) -> tuple[float, float]:
    """Return the bounds on the magnitude of the function `op` of values between `smallest` and `largest`."""
    match op:
        case "sigmoid":
            return 0.0, 1.0
        case "tanh":
            return min(smallest, 1) / 2, 1.0
        case "log":
            return _CANCELLATION / 2, max(largest, 746.0)
        case "sqrt":
            return math.sqrt(smallest), math.sqrt(largest)
        case "floor":
            return 1.0, largest + 1
        case "single":
            return max(smallest / 2, 2.0**-149), min(2 * largest, _MAX_ROUNDED)
    return smallest, largest


def _clean_bounds(smallest: float, largest: float) -> tuple[float, float]:
    """Return `smallest` and `largest`, or the widest bounds if 0 times infinity made either NaN."""
    return (0.0, math.inf) if math.isnan(smallest) or math.isnan(largest) else (smallest, largest)


def _write_guarded_product(op: str) -> str:
    result = _TEMPLATES[op]
    logarithm = f"NULLIF(LN(ABS({{0}})) {'+' if op == '*' else '-'} LN(ABS({{1}})), {NAN})"
    return (
        f"NULLIF(CASE WHEN {{0}} = 0 OR {{1}} = 0 THEN {result} "
        f"WHEN {logarithm} > {_MAX_LOG} THEN SIGN({{0}}) * SIGN({{1}}) * {INFINITY} "
        f"WHEN {logarithm} < {_MIN_LOG} THEN 0e0 ELSE {result} END, {NAN})"
    )


def _write_guarded_sum(op: str) -> str:
    result = _TEMPLATES[op]
    half = f"{{0}} / 2 {op} {{1}} / 2"
    return (
        f"NULLIF(CASE WHEN ABS({{0}}) < 1 OR ABS({{1}}) < 1 THEN {result} "
        f"WHEN NULLIF(ABS({half}), {NAN}) > {format_number(sys.float_info.max / 2)} "
        f"THEN SIGN({half}) * {INFINITY} ELSE {result} END, {NAN})"
    )


def _write_power() -> str:
    # The exponent is limited, or the logarithm of the result could itself overflow or underflow.
    exponent = (
        "CASE WHEN ABS({1}) > 1e100 THEN SIGN({1}) * 1e100 WHEN ABS({1}) < 1e-100 THEN 0e0 ELSE {1} END"
    )
    logarithm = f"NULLIF({exponent} * LN(ABS({{0}})), {NAN})"
    return (
        "CASE WHEN {1} = 0 OR {0} = 1 THEN 1e0 "
        "WHEN {0} < 0 AND {1} <> FLOOR({1}) THEN NULL "
        f"WHEN {{0}} = 0 THEN CASE WHEN {{1}} > 0 THEN 0e0 WHEN {{1}} < 0 THEN {INFINITY} END "
        f"WHEN {logarithm} > {_MAX_LOG} THEN POWER(SIGN({{0}}), {{1}}) * {INFINITY} "
        f"WHEN {logarithm} < {_MIN_LOG} THEN 0e0 ELSE POWER({{0}}, {{1}}) END"
    )

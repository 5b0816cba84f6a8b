"""Assembles SQL expressions into one SELECT that SQLite, DuckDB and PostgreSQL all run.

A value that is used twice becomes a column in a chain of common table expressions, called stages. The chain runs on
the distinct rows of the model's input columns, and is joined back to `data` by their text. No other way to return
exactly the table's own columns is common to the three engines.
"""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from mogecash.utils.errors import InputError

DOUBLE = "DOUBLE PRECISION"
NULL = f"CAST(NULL AS {DOUBLE})"
IS_SQLITE = "CAST(1 = 1 AS TEXT) = '1'"
INFINITY = f"CAST(CASE WHEN {IS_SQLITE} THEN '9e999' ELSE 'Infinity' END AS {DOUBLE})"
NAN = f"CAST(CASE WHEN {IS_SQLITE} THEN NULL ELSE 'NaN' END AS {DOUBLE})"
MAX_DEPTH = 10  # Of brackets and CASE expressions. SQLite's parser has a stack of 100 entries.
MAX_COLUMNS = 1600  # PostgreSQL's limit.
MAX_CHAIN = 100  # Operands in one chain of + or ||. Each engine limits the height of an expression tree.
_MAX_CONCATENATED = 20  # Texts in one chain of ||. More are nested.
_STAGES_PER_BATCH = 8  # Parsing needs several columns for each cell, so wide tables are parsed in batches.


class Expression(NamedTuple):
    """SQL `text`, the first `stage` that can compute it, its nesting `depth`, and the `columns` that it reads."""

    text: str
    stage: int = 1  # Stage 0 only selects text from `data`.
    depth: int = 0
    columns: frozenset[str] = frozenset()


class Query:
    """Collects the stages of a query."""

    def __init__(self) -> None:
        self._stages = defaultdict[int, dict[str, Expression]](dict)
        self._columns: dict[str, Expression] = {}  # By the text of their definitions.
        self._constants: dict[str, str] = {}

    def select_text(self, text: str) -> Expression:
        """Return a column for the expression `text` over `data`, which must be of type TEXT and never NULL."""
        column = self.ensure_column(Expression(text, stage=0, depth=1))
        batch = list(self._stages[0]).index(column.text) // MAX_CHAIN
        return column._replace(stage=1 + batch * _STAGES_PER_BATCH)

    def define_constant(self, name: str, text: str) -> Expression:
        """Return an expression for the long constant `text`, which the query holds once, under `name`."""
        self._constants[name] = text
        return Expression(f"(SELECT characters FROM {name})")

    def ensure_column(self, expression: Expression) -> Expression:
        """Return a column that holds `expression`. A constant or a column is returned as it is."""
        if not expression.depth:
            return expression
        if expression.text not in self._columns:
            name = f"v{len(self._columns)}"
            self._stages[expression.stage][name] = expression
            self._columns[expression.text] = Expression(name, expression.stage + 1, 0, frozenset([name]))
        return self._columns[expression.text]

    def apply_template(self, template: str, *args: Expression) -> Expression:
        """Return `template` with {0}, {1} and so on replaced by `args`. Users' text must come in through `args`."""
        depth = _measure_depth(template)
        operands = []
        for index, argument in enumerate(args):
            is_repeated = template.count(f"{{{index}}}") > 1
            is_too_deep = argument.depth + depth > MAX_DEPTH
            operands.append(self.ensure_column(argument) if is_repeated or is_too_deep else argument)
        return combine_expressions(template.format(*(operand.text for operand in operands)), operands, depth)

    def sum_terms(self, terms: Sequence[Expression]) -> Expression:
        """Return the sum of `terms`, from first to last."""
        total: list[Expression] = []
        for start in range(0, len(terms), MAX_CHAIN):
            operands = [*map(self.ensure_column, total), *terms[start : start + MAX_CHAIN]]
            total = [
                combine_expressions(
                    "(" + "\n    + ".join(operand.text for operand in operands) + ")", operands, 1
                )
            ]
        return total[0]

    def render_select(self, outputs: Mapping[str, Expression]) -> str:
        """Return the SELECT that gives the columns of `data`, and then `outputs` under their names."""
        last_stage = max(output.stage for output in outputs.values())
        required = set().union(*(output.columns for output in outputs.values()))
        definitions = []
        for stage in reversed(range(1, last_stage)):
            computed = {name: value for name, value in self._stages[stage].items() if name in required}
            carried = sorted(required - computed.keys(), key=lambda name: int(name[1:]))
            items = [
                ", ".join(["row_key", *carried]),
                *(f"{value.text} AS {name}" for name, value in computed.items()),
            ]
            _check_width(1 + len(required))
            definitions.append(_define_stage(stage, "SELECT", items, f"stage{stage - 1}"))
            required = set(carried).union(*(value.columns for value in computed.values()))
        cells = {name: value.text for name, value in self._stages[0].items() if name in required}
        _check_width(1 + len(cells))
        row_key = _concatenate_texts(
            [f"CAST(LENGTH({text}) AS TEXT) || ':' || {text}" for text in cells.values()]
        )
        items = [f"{row_key} AS row_key", *(f"{text} AS {name}" for name, text in cells.items())]
        definitions.append(_define_stage(0, "SELECT DISTINCT", items, "data"))
        definitions += [
            f"{name} AS (SELECT {quote_text(text)} AS characters)" for name, text in self._constants.items()
        ]
        items = ["row_key", *(f"{output.text} AS {name}" for name, output in outputs.items())]
        definitions.insert(0, _define_stage(last_stage, "SELECT", items, f"stage{last_stage - 1}"))
        return (
            f"SELECT data.*, {', '.join(f'scored.{name} AS {name}' for name in outputs)}\n"
            "FROM data LEFT JOIN (WITH\n"
            + ",\n".join(reversed(definitions))
            + f"\nSELECT * FROM stage{last_stage}\n"
            # After many stages, SQLite does not index the result for the join unless it is a union.
            + f"UNION ALL SELECT {', '.join(['NULL'] * len(items))} FROM data WHERE 1 = 0) AS scored\n"
            + f"ON scored.row_key = {row_key}\n"
        )


def combine_expressions(text: str, operands: Sequence[Expression], depth: int) -> Expression:
    """Return the expression `text`, which contains `operands` at up to `depth` levels of nesting."""
    return Expression(
        text,
        max((operand.stage for operand in operands), default=1),
        max((operand.depth for operand in operands), default=0) + depth,
        frozenset().union(*(operand.columns for operand in operands)),
    )


def format_number(value: float) -> str:
    """Return a literal for `value`. PostgreSQL takes it as a double only beside another double."""
    if math.isnan(value):
        return NULL
    if math.isinf(value):
        return INFINITY if value > 0 else f"(-{INFINITY})"
    text = f"{value:.15g}"
    if float(text) != value:
        text = f"{value:.17g}"  # With 16 digits, SQLite's parser can be off by one bit.
    if "e" not in text:
        text += "e0"  # Or DuckDB would take it for a decimal.
    return f"({text})" if text.startswith("-") else text


def format_double(value: float) -> str:
    """Return a constant for `value` that is a double in every engine."""
    return f"CAST({format_number(value)} AS {DOUBLE})" if math.isfinite(value) else format_number(value)


def quote_text(text: str) -> str:
    """Return a string literal for `text`."""
    if "\0" in text:
        raise InputError(f"SQL cannot hold the NUL character in {text!r}")
    return "'" + text.replace("'", "''") + "'"


def make_literal(text: str) -> Expression:
    """Return the expression for the string `text`."""
    return Expression(quote_text(text))


def quote_identifier(name: str) -> str:
    """Return the column `name` as a quoted identifier."""
    return '"' + name.replace('"', '""') + '"'


@cache
def _measure_depth(template: str) -> int:
    depth = 0
    max_depth = 1
    for token in re.findall(r"[()]|\bCASE\b|\bEND\b", re.sub("'[^']*'", "", template)):
        depth += 1 if token in ("(", "CASE") else -1
        max_depth = max(max_depth, depth)
    return max_depth


def _define_stage(stage: int, command: str, items: Sequence[str], source: str) -> str:
    return f"stage{stage} AS MATERIALIZED ({command}\n  " + ",\n  ".join(items) + f"\nFROM {source})"


def _concatenate_texts(texts: Sequence[str]) -> str:
    if len(texts) <= _MAX_CONCATENATED:
        return "(" + "\n    || ".join(texts or ["''"]) + ")"
    starts = range(0, len(texts), _MAX_CONCATENATED)
    return _concatenate_texts(
        [_concatenate_texts(texts[start : start + _MAX_CONCATENATED]) for start in starts]
    )


def _check_width(column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise InputError(f"it needs {column_count:,} columns at once, and PostgreSQL allows {MAX_COLUMNS:,}")

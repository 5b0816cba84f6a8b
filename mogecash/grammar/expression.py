"""Parses expressions over named columns, in the notation of the symbolic learner's formulas, without running them."""

import ast
import keyword
import re
import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from mogecash.utils.errors import InputError, format_suggestion
from mogecash.utils.expressions import FUNCTIONS, OPERATORS, QUOTED_NAME, quote_name, unquote_name

STRING_LITERAL = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
# String literals are matched too, so that the words inside them are skipped. A function's name does not match.
_COLUMN_NAME_PATTERN = re.compile(rf"{STRING_LITERAL}|(?P<name>{QUOTED_NAME}|(?<![\w.])[^\W\d]\w*+(?!\s*\())")
_MISSING_CATEGORY = "?"
_MAX_FLOAT32_MAGNITUDE = 1e38

Categories = Sequence[Sequence[str] | None]  # For each column, its categories, or None if it is numeric.


class Expression(str):
    """The canonical text of an expression, which a phenotype holds without quotes."""

    __slots__ = ()


class UnknownNameError(InputError):
    """A grammar names a column or category that the table lacks. Unlike other errors in a genome, it stops a run."""


@lru_cache(maxsize=8192)
def parse_expression(text: str) -> Expression:
    """Return the canonical form of the expression `text`, or raise an InputError if it is not one."""
    return Expression(ast.unparse(_parse_tree(text)))


def get_column_index(name: object, column_names: Sequence[str]) -> int:
    """Return the index of `name` in `column_names`, or raise an UnknownNameError."""
    column_name = str(name)
    if column_name not in column_names:
        raise UnknownNameError(
            f"The grammar names the column {column_name!r}, which is not a feature."
            f"{format_suggestion(column_name, column_names)} Correct it, or use that column with --keep."
        )
    return column_names.index(column_name)


@lru_cache(maxsize=8192)
def resolve_expression(expression: str, column_names: tuple[str, ...], categories: Categories) -> str:
    """Return `expression` as a formula over a feature matrix with `column_names` and `categories`.

    Each column becomes x0, x1 and so on, and each category becomes its code.
    """
    resolver = _NameResolver(expression, column_names, categories)
    return ast.unparse(resolver.visit(_parse_tree(expression)))


class _NameResolver(ast.NodeTransformer):
    """Replaces the names of columns and categories in the tree of `expression` with their indices."""

    def __init__(self, expression: str, column_names: Sequence[str], categories: Categories) -> None:
        self._expression = expression
        self._column_names = column_names
        self._categories = categories

    def visit(self, node: ast.AST) -> Any:
        match node:
            case ast.Compare(ast.Name(name), [ast.Eq() | ast.NotEq() as operator], [right]) if (
                self._get_categories(name)
            ):
                category = (
                    right.value if isinstance(right, ast.Constant) else unquote_name(ast.unparse(right))
                )
                return self._build_category_comparison(name, operator, str(category))
            case ast.Call(ast.Name("blank"), [ast.Name(name)]) if _MISSING_CATEGORY in self._get_categories(
                name
            ):
                return self._build_category_comparison(name, ast.Eq(), _MISSING_CATEGORY)
            case ast.Call(ast.Name("blank") as function, [ast.Name(name)]):
                return ast.Call(function, [self._build_column_node(name)], [])
            case ast.Call(function, arguments):
                return ast.Call(function, list(map(self.visit, arguments)), [])
            case ast.Name(name) if self._get_categories(name):
                raise InputError(
                    f"{name} holds categories, so test it with == or !=, not in {self._expression}."
                )
            case ast.Name(name):
                return self._build_column_node(name)
            case ast.Constant(str(text)):
                raise InputError(f"{text!r} is text, so only a column of categories can equal it.")
            case ast.Constant(int() | float() as number) if abs(number) < _MAX_FLOAT32_MAGNITUDE:
                # The matrix is in single precision, where a cell of 0.1 must not count as over 0.1.
                return ast.Constant(float(np.float32(number)))
        return self.generic_visit(node)

    def _get_index(self, name: str) -> int:
        return get_column_index(unquote_name(name), self._column_names)

    def _get_categories(self, name: str) -> Sequence[str]:
        return self._categories[self._get_index(name)] or ()

    def _build_column_node(self, name: str) -> ast.Name:
        return ast.Name(f"x{self._get_index(name)}")

    def _build_category_comparison(self, name: str, operator: ast.cmpop, category: str) -> ast.expr:
        categories = self._get_categories(name)
        if category not in categories:
            raise UnknownNameError(
                f"The grammar names the category {category!r}, which {name} lacks."
                f"{format_suggestion(category, categories)}"
            )
        code = ast.Constant(categories.index(category))
        return ast.Compare(self._build_column_node(name), [operator], [code])


def _parse_tree(text: str) -> ast.expr:
    """Return the validated syntax tree of `text`, with each column's name as `quote_name` writes it."""
    masked_text, column_names = _mask_column_names(text)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(f"({masked_text})", mode="eval").body
        _validate_and_unmask(tree, column_names)
        ast.unparse(tree)  # Rejects a tree that is too deep to be written back.
    except InputError:  # It is a ValueError, but has a more specific message.
        raise
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(
            "write an expression such as debt / income > 0.4 and `home town` == 'Leeds', "
            "with backticks around a name that is not one word"
        ) from None
    return tree


def _mask_column_names(text: str) -> tuple[str, list[str]]:
    """Return `text` with its column names replaced by _0, _1 and so on, which Python can parse, and those names."""
    column_names: list[str] = []

    def mask_name(match: re.Match[str]) -> str:
        if not match["name"] or keyword.iskeyword(match[0]):
            return match[0]
        column_names.append(quote_name(unquote_name(match[0])))
        return f" _{len(column_names) - 1} "

    return _COLUMN_NAME_PATTERN.sub(mask_name, text), column_names


def _validate_and_unmask(node: ast.expr, column_names: Sequence[str]) -> None:
    """Restore `column_names` in the tree at `node`, and raise a SyntaxError for anything but arithmetic."""
    if isinstance(node, ast.Name):
        node.id = column_names[int(node.id[1:])]
        return
    for operand in _get_operands(node):
        _validate_and_unmask(operand, column_names)


def _get_operands(node: ast.expr) -> list[ast.expr]:
    """Return the operands of `node`, or raise a SyntaxError if it is not a constant or an allowed operation."""
    match node:
        case ast.Constant(str() | int() | float()):
            return []
        case ast.Call(ast.Name(name), arguments, []):
            _check_call(name, len(arguments))
            return arguments
        case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]) if (
            type(operator) in OPERATORS
        ):
            return [left, right]
        case ast.BoolOp(_, operands):
            return operands
        case ast.UnaryOp(ast.USub() | ast.Not(), operand):
            return [operand]
    raise SyntaxError


def _check_call(function_name: str, argument_count: int) -> None:
    if function_name not in FUNCTIONS:
        raise InputError(f"there is no function {function_name}; choose from {', '.join(FUNCTIONS)}")
    arity = FUNCTIONS[function_name].arity
    if argument_count != arity:
        raise InputError(f"{function_name} takes {arity} in its brackets, not {argument_count}")

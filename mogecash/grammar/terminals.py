"""The rules that a table defines: its columns, their cuts and categories, and subsets of the columns."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from mogecash.grammar.limits import MAX_CODONS, MAX_PHENOTYPE_LENGTH
from mogecash.grammar.rules import Symbols
from mogecash.utils.expressions import quote_name

TABLE_TERMINALS = ("<column>", "<numeric>", "<categorical>", "<cut>", "<category>", "<columns>")
_NUMERIC_OPERATORS = (">", "<=")
_CATEGORICAL_OPERATORS = ("==", "!=")
# <columns> must leave codons and characters for the rest of a derivation.
_MAX_SUBSET_CODONS = MAX_CODONS / 2
_MAX_SUBSET_LENGTH = 0.8 * MAX_PHENOTYPE_LENGTH

# Adds a rule whose alternatives are the given literals to the grammar, and returns its index.
RuleAdder = Callable[[Sequence[str]], int]


class TableColumn(NamedTuple):
    """One feature as a grammar sees it. A numeric feature has `cuts`, and its `categories` are None."""

    name: str
    cuts: tuple[float, ...] = ()
    categories: tuple[str, ...] | None = None
    has_missing_values: bool = False

    @property
    def operators(self) -> tuple[str, ...]:
        """The comparison operators that suit the column."""
        return _NUMERIC_OPERATORS if self.categories is None else _CATEGORICAL_OPERATORS

    @property
    def operands(self) -> list[str]:
        """The literals that the column may be compared with."""
        if self.categories is None:
            return [repr(cut).removesuffix(".0") for cut in self.cuts]
        return [repr(category) for category in self.categories]

    @property
    def conditions(self) -> list[str]:
        """Every condition that <cut> or <category> yields for the column."""
        name = quote_name(self.name)
        texts = [f"{name} {operator} {operand}" for operand in self.operands for operator in self.operators]
        if self.has_missing_values:
            texts.append(f"blank({name})")
        return texts


# Used where there is no table, as in `grammar check` without --data.
PLACEHOLDER_COLUMNS = (
    *(TableColumn(f"x{index}", (-1.0, 0.0, 1.0)) for index in range(10)),
    *(TableColumn(f"x{index}", categories=("a", "b", "c")) for index in (10, 11)),
)


def build_terminal_alternatives(
    terminal: str, columns: Sequence[TableColumn], add_rule: RuleAdder
) -> list[Symbols]:
    """Return the alternatives of `terminal` for a table with `columns`, or none if the table cannot supply any.

    The rules that the alternatives refer to are added through `add_rule`.
    """
    if terminal == "<columns>":
        return _build_subset_alternatives(columns, add_rule)
    if terminal in ("<numeric>", "<cut>"):
        columns = [column for column in columns if column.categories is None]
    elif terminal in ("<categorical>", "<category>"):
        columns = [column for column in columns if column.categories is not None]
    if terminal in ("<cut>", "<category>"):
        return _build_condition_alternatives(columns, add_rule)
    return [(quote_name(column.name),) for column in columns]


def _build_subset_alternatives(columns: Sequence[TableColumn], add_rule: RuleAdder) -> list[Symbols]:
    items = [f"{quote_name(column.name)}, " for column in columns]
    if len(items) > _MAX_SUBSET_CODONS or sum(map(len, items)) > _MAX_SUBSET_LENGTH:
        return []
    # One rule for each column, so that a mutation adds or removes one column.
    item_rules = [add_rule([item, ""]) for item in items]
    return [("(", *item_rules, ")")]


def _build_condition_alternatives(columns: Sequence[TableColumn], add_rule: RuleAdder) -> list[Symbols]:
    alternatives: list[Symbols] = []
    for column in columns:
        name = quote_name(column.name)
        if operands := column.operands:
            alternatives.append((f"{name} ", add_rule(column.operators), " ", add_rule(operands)))
        if column.has_missing_values:
            alternatives.append((f"blank({name})",))
    return alternatives

"""A parsed grammar, and the properties of its rules that are computed once, on loading."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from mogecash.grammar.limits import MAX_CODONS, MAX_DEPTH, MAX_PHENOTYPE_LENGTH
from mogecash.grammar.phenotype import parse_number
from mogecash.utils.errors import InputError
from mogecash.utils.text import escape_control_characters

Symbol = str | int  # Literal text, or the index of a rule.
Symbols = tuple[Symbol, ...]
# Maps each set of rule indices to the first alternative that refers to exactly those rules.
_ChoicesByDependencies = dict[frozenset[int], int]

START_RULE = 0
_MAX_FINITE_COUNT = 1e100  # A count of derivations from here up is treated as infinite.


@dataclass(frozen=True)
class ProductionRule:
    """A named rule, or a range, which is a rule with one alternative for each value.

    The index of an alternative is called a choice. `offset` locates the rule in the grammar's text, and
    `offsets` locates each alternative. The values of a range share one offset.
    """

    name: str
    offset: int
    alternatives: tuple[Symbols, ...]
    offsets: tuple[int, ...]

    @cached_property
    def numeric_values(self) -> dict[int, float]:
        """The value of each choice whose alternative is a numeric literal, in ascending order of value."""
        values_and_choices = []
        for choice, symbols in enumerate(self.alternatives):
            if len(symbols) == 1 and isinstance(symbols[0], str):
                value = parse_number(symbols[0])
                if value is not None:
                    values_and_choices.append((value, choice))
        return {choice: value for value, choice in sorted(values_and_choices)}


class _DerivationSize(NamedTuple):
    codon_count: int
    character_count: int


class Grammar:
    """The `rules` parsed from `text`, which error messages call `source`. The first rule is the start.

    Attributes
    ----------
    shortest_alternatives : dict
        For each rule index, the choice that ends a derivation in the fewest levels. A rule comes after the
        rules that this alternative refers to.
    derivation_counts : dict
        For the index of each reachable rule, its number of derivations, which is infinite under recursion.
    """

    def __init__(self, rules: tuple[ProductionRule, ...], text: str, source: str) -> None:
        self.rules = rules
        self.text = text
        self.source = source
        self.shortest_alternatives = self._find_shortest_alternatives()
        self.derivation_counts: dict[int, float] = {}
        self._count_derivations(START_RULE, depth=1)

    @cached_property
    def digest(self) -> str:
        """A hash that is equal for grammars that differ only in comments, layout or the names of rules."""
        return hashlib.sha256(ascii([rule.alternatives for rule in self.rules]).encode()).hexdigest()

    def format_location(self, offset: int) -> str:
        """Return the source, line and column of `offset` in the grammar's text, for an error message."""
        return format_source_location(self.source, self.text, offset)

    def is_unbounded(self, rule_index: int) -> bool:
        """Return whether the rule at `rule_index` has infinitely many derivations, as under recursion."""
        return self.derivation_counts.get(rule_index, math.inf) == math.inf

    def _find_shortest_alternatives(self) -> dict[int, int]:
        """Return each rule's shallowest choice, resolving one more level of rules in each pass."""
        shortest_choices: dict[int, int] = {}
        shortest_sizes: dict[int, _DerivationSize] = {}
        pending = {rule_index: _group_by_dependencies(rule) for rule_index, rule in enumerate(self.rules)}
        for _ in range(MAX_DEPTH - 1):
            resolved_rules = set(shortest_choices)
            for rule_index in list(pending):
                rule = self.rules[rule_index]
                sized_choices = [
                    (_compute_derivation_size(rule.alternatives[choice], shortest_sizes), choice)
                    for dependencies, choice in pending[rule_index].items()
                    if dependencies <= resolved_rules
                ]
                if sized_choices:
                    size, choice = min(sized_choices)
                    self._check_derivation_size(rule, size)
                    shortest_sizes[rule_index] = size
                    shortest_choices[rule_index] = choice
                    del pending[rule_index]
        if pending:
            rule = self.rules[_find_nonterminating_rule(pending)]
            raise InputError(
                f"{self.format_location(rule.offset)}: {escape_control_characters(rule.name)} "
                f"never ends within {MAX_DEPTH} levels. "
                "Give it an alternative that does not lead back to it, or nest fewer rules."
            )
        return shortest_choices

    def _check_derivation_size(self, rule: ProductionRule, size: _DerivationSize) -> None:
        if size.codon_count > MAX_CODONS or size.character_count > MAX_PHENOTYPE_LENGTH:
            raise InputError(
                f"{self.format_location(rule.offset)}: {escape_control_characters(rule.name)} needs over "
                f"{MAX_CODONS:,} codons or {MAX_PHENOTYPE_LENGTH:,} characters. Give it a shorter alternative."
            )

    def _count_derivations(self, rule_index: int, depth: int) -> float:
        """Return the number of derivations of the rule at `rule_index`, and store it in `derivation_counts`."""
        if depth >= MAX_DEPTH:
            return math.inf
        if rule_index not in self.derivation_counts:
            # A recursive reference to the rule reads this value.
            self.derivation_counts[rule_index] = math.inf
            total: float = 0
            for symbols in dict.fromkeys(self.rules[rule_index].alternatives):
                product: float = 1
                for symbol in symbols:
                    if isinstance(symbol, int):
                        product = _round_to_infinity(product * self._count_derivations(symbol, depth + 1))
                total += product
            self.derivation_counts[rule_index] = _round_to_infinity(total)
        return self.derivation_counts[rule_index]


def get_rule_references(symbols: Symbols) -> list[int]:
    """Return the rule indices among `symbols`, in order."""
    return [symbol for symbol in symbols if isinstance(symbol, int)]


def format_source_location(source: str, text: str, offset: int) -> str:
    """Return the name `source` with the line and column of `offset` in `text`, both counted from 1."""
    line = text.count("\n", 0, offset) + 1
    column = offset - text.rfind("\n", 0, offset)
    return f"{source}, line {line}, column {column}"


def _group_by_dependencies(rule: ProductionRule) -> _ChoicesByDependencies:
    choices: _ChoicesByDependencies = {}
    for choice, symbols in enumerate(rule.alternatives):
        choices.setdefault(frozenset(get_rule_references(symbols)), choice)
    return choices


def _compute_derivation_size(symbols: Symbols, rule_sizes: Mapping[int, _DerivationSize]) -> _DerivationSize:
    """Return the size of a derivation of the alternative `symbols`, whose rules have `rule_sizes`."""
    codon_count = 1
    character_count = 0
    for symbol in symbols:
        if isinstance(symbol, str):
            character_count += len(symbol)
        else:
            codon_count += rule_sizes[symbol].codon_count
            character_count += rule_sizes[symbol].character_count
    return _DerivationSize(codon_count, character_count)


def _find_nonterminating_rule(pending: Mapping[int, _ChoicesByDependencies]) -> int:
    """Return the index of the rule to blame among the `pending` rules, none of which terminates.

    A rule that only depends on a cycle is not at fault, so dependencies are followed until a rule repeats.
    """
    rule_index = min(pending)
    visited = set()
    while rule_index not in visited:
        visited.add(rule_index)
        dependencies = frozenset().union(*pending[rule_index])
        rule_index = min(dependencies & pending.keys(), default=rule_index)
    return rule_index


def _round_to_infinity(count: float) -> float:
    return count if count < _MAX_FINITE_COUNT else math.inf

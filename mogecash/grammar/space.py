"""The search space of a grammar: counting it, enumerating it, covering it with a few genomes, and reducing it."""

import math
from collections.abc import Container
from contextlib import suppress
from dataclasses import replace
from itertools import groupby, product

import numpy as np

from mogecash.grammar.limits import MAX_CODONS, MAX_DEPTH, MAX_PHENOTYPE_LENGTH
from mogecash.grammar.mapping import Derivation, Genome, draw_codon, expand_rule
from mogecash.grammar.phenotype import PhenotypeError, parse_phenotype
from mogecash.grammar.rules import START_RULE, Grammar, ProductionRule, Symbol, Symbols, get_rule_references
from mogecash.utils.errors import InputError

Enumeration = list[tuple[str, Genome]]  # Texts, each with the codons that yield it.
# For each rule index, the parent rule's index and the choice in it that refers to the rule. The start has None.
_ParentLinks = dict[int, tuple[int, int] | None]
_OrderedChoices = dict[int, None]  # An ordered set.

_MAX_RECURSION_DEPTH = 8  # The depth to which an enumeration follows a recursive rule.
# An enumeration stops branching past this cost: one unit for each codon or ten characters that it writes.
_MAX_ENUMERATION_COST = 2_000_000
_CHARACTERS_PER_COST_UNIT = 10


def count_derivations(grammar: Grammar) -> float:
    """Return the number of derivations of `grammar` as an int, or infinity if it is recursive."""
    return grammar.derivation_counts[START_RULE]


def enumerate_phenotypes(grammar: Grammar, symbols: Symbols, max_count: int) -> Enumeration:
    """Return the texts that `symbols` yield, in order, with their codons.

    If there are more than `max_count`, return an evenly spaced subsample.
    """
    return _Enumerator(grammar, max_count).enumerate_symbols(symbols, depth=0)


class _Enumerator:
    """The memoized recursion of `enumerate_phenotypes`."""

    def __init__(self, grammar: Grammar, max_count: int) -> None:
        self._grammar = grammar
        self._max_count = max_count
        self._cache: dict[tuple[int, int], Enumeration] = {}
        self._cost = 0

    def enumerate_symbols(self, symbols: Symbols, depth: int) -> Enumeration:
        factors = [self._enumerate_symbol(symbol, depth) for symbol in symbols]
        enumeration = []
        for parts in product(*_shrink_factors(factors, self._max_count)):
            text = "".join([part_text for part_text, _ in parts])
            codons = tuple(codon for _, part_codons in parts for codon in part_codons)
            self._cost += len(codons) + len(text) // _CHARACTERS_PER_COST_UNIT
            if len(text) <= MAX_PHENOTYPE_LENGTH and len(codons) <= MAX_CODONS:
                enumeration.append((text, codons))
            if self._cost > _MAX_ENUMERATION_COST:
                break
        return enumeration

    def _enumerate_symbol(self, symbol: Symbol, depth: int) -> Enumeration:
        if isinstance(symbol, str):
            return [(symbol, ())]
        if (symbol, depth) not in self._cache:
            self._cache[symbol, depth] = self._enumerate_rule(symbol, depth)
        return self._cache[symbol, depth]

    def _enumerate_rule(self, rule_index: int, depth: int) -> Enumeration:
        grammar = self._grammar
        max_depth = _MAX_RECURSION_DEPTH if grammar.is_unbounded(rule_index) else MAX_DEPTH
        codons_by_text: dict[str, Genome] = {}
        for choice, symbols in enumerate(grammar.rules[rule_index].alternatives):
            can_branch = self._cost <= _MAX_ENUMERATION_COST and depth < max_depth
            if can_branch or choice == grammar.shortest_alternatives[rule_index]:
                for text, codons in self.enumerate_symbols(symbols, depth + 1):
                    codons_by_text.setdefault(text, (choice, *codons))
        return _subsample_evenly(list(codons_by_text.items()), self._max_count)


def _shrink_factors(factors: list[Enumeration], max_count: int) -> list[Enumeration]:
    """Return `factors` with the longest subsampled, so that their Cartesian product has at most `max_count` items."""
    max_length = max(map(len, factors))
    while max_length > 1 and math.prod(min(len(factor), max_length) for factor in factors) > max_count:
        max_length = max_length * 3 // 4
    return [_subsample_evenly(factor, max_length) for factor in factors]


def _subsample_evenly(items: Enumeration, count: int) -> Enumeration:
    if len(items) <= count:
        return items
    return [items[index * (len(items) - 1) // max(count - 1, 1)] for index in range(count)]


def collect_step_names(grammar: Grammar) -> set[str]:
    """Return the names of the steps that the reachable alternatives of `grammar` yield."""
    names: set[str] = set()
    for derivation in sample_covering_derivations(grammar, np.random.default_rng(0)):
        with suppress(PhenotypeError):
            names.update(step.name for step in parse_phenotype(derivation.phenotype))
    return names


def sample_covering_genomes(grammar: Grammar, rng: np.random.Generator) -> list[Genome]:
    """Return the genomes of `sample_covering_derivations` for `grammar`."""
    return [derivation.genome for derivation in sample_covering_derivations(grammar, rng)]


def sample_covering_derivations(grammar: Grammar, rng: np.random.Generator) -> list[Derivation]:
    """Return a few derivations that together use every reachable alternative of `grammar`.

    Of a range, only the first and last values must be used.
    """
    parent_links = _find_parent_links(grammar)
    uncovered = {rule_index: _list_choices_to_cover(grammar.rules[rule_index]) for rule_index in parent_links}
    derivations = []
    # Inner rules go first, since the paths to them also cover alternatives of the outer rules.
    for rule_index in reversed(parent_links):
        while uncovered[rule_index]:
            choice = next(iter(uncovered[rule_index]))
            path = _build_choice_path(rule_index, choice, parent_links)
            derivation = _derive_greedily(grammar, path, uncovered, rng) or _derive_shortest(grammar, path)
            del uncovered[rule_index][choice]
            if derivation:
                derivations.append(derivation)
                for node in derivation.nodes:
                    uncovered[node.rule].pop(node.choice, None)
    return derivations


def _find_parent_links(grammar: Grammar) -> _ParentLinks:
    """Return the parent of each reachable rule of `grammar`, in breadth-first order."""
    parent_links: _ParentLinks = {START_RULE: None}
    queue = [START_RULE]
    for rule_index in queue:
        for choice, symbols in enumerate(grammar.rules[rule_index].alternatives):
            for child_index in get_rule_references(symbols):
                if child_index not in parent_links:
                    parent_links[child_index] = (rule_index, choice)
                    queue.append(child_index)
    return parent_links


def _list_choices_to_cover(rule: ProductionRule) -> _OrderedChoices:
    """Return the choices of `rule`, without the inner values of its ranges, which share an offset."""
    choices = range(len(rule.offsets))
    runs = [list(run) for _, run in groupby(choices, key=rule.offsets.__getitem__)]
    return dict.fromkeys(choice for run in runs for choice in (run[0], run[-1]))


def _build_choice_path(rule_index: int, choice: int, parent_links: _ParentLinks) -> dict[int, int]:
    """Return the choices, by rule index, that lead from the start to `choice` in the rule at `rule_index`."""
    path = {rule_index: choice}
    while link := parent_links[rule_index]:
        rule_index, choice = link
        path[rule_index] = choice
    return path


def _derive_greedily(
    grammar: Grammar, path: dict[int, int], uncovered: dict[int, _OrderedChoices], rng: np.random.Generator
) -> Derivation | None:
    """Return a derivation that follows `path`, and elsewhere takes `uncovered` choices before random ones."""
    remaining_path = dict(path)
    used_choices: set[tuple[int, int]] = set()

    def choose_codon(rule_index: int, depth: int) -> int:
        if rule_index in remaining_path:
            return remaining_path.pop(rule_index)
        for choice in uncovered[rule_index]:
            if (rule_index, choice) not in used_choices:
                used_choices.add((rule_index, choice))
                return choice
        return draw_codon(grammar, rule_index, depth, rng)

    return expand_rule(grammar, choose_codon)


def _derive_shortest(grammar: Grammar, path: dict[int, int]) -> Derivation | None:
    """Return the derivation that follows `path`, and elsewhere takes the shortest alternatives."""
    remaining_path = dict(path)

    def choose_codon(rule_index: int, depth: int) -> int:
        return remaining_path.pop(rule_index, grammar.shortest_alternatives[rule_index])

    return expand_rule(grammar, choose_codon)


def remove_alternatives(grammar: Grammar, offsets: Container[int]) -> Grammar | None:
    """Return `grammar` without the alternatives at `offsets` in its text, and without those that depend on them.

    Return None if what remains is not a valid grammar.
    """
    rules = list(grammar.rules)
    empty_rules: set[int] = set()
    has_changed = True
    while has_changed:
        previous_count = len(empty_rules)
        for rule_index, rule in enumerate(rules):
            retained = [
                (symbols, offset)
                for symbols, offset in zip(rule.alternatives, rule.offsets, strict=True)
                if offset not in offsets and empty_rules.isdisjoint(symbols)
            ]
            if retained:
                retained_alternatives, retained_offsets = zip(*retained, strict=True)
                rules[rule_index] = replace(
                    rule, alternatives=retained_alternatives, offsets=retained_offsets
                )
            else:
                empty_rules.add(rule_index)
        if START_RULE in empty_rules:
            return None
        has_changed = len(empty_rules) > previous_count
    try:
        return Grammar(tuple(rules), grammar.text, grammar.source)
    except InputError:  # A recursive rule has lost its last terminating alternative.
        return None

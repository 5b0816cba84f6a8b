"""Grows genomes to a given depth, as by position-independent grow (Fagan, Fenton and O'Neill 2016)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from mogecash.grammar import Genome, Grammar
from mogecash.grammar.limits import MAX_CODONS
from mogecash.grammar.mapping import CODON_VALUE_COUNT
from mogecash.grammar.rules import START_RULE, get_rule_references

_MAX_FREE_NODES = MAX_CODONS // 4  # In a larger tree, every recursive rule takes its shortest alternative.
_MAX_DERIVATION_COUNT = 10**9  # Counts are clipped to this, which exceeds any population.


@dataclass
class _TreeNode:
    """The rule at `rule_index`, at `depth` in a growing tree. Expanding it sets `codon` and `children`."""

    rule_index: int
    depth: int
    codon: int = 0
    children: list["_TreeNode"] = field(default_factory=list)

    def iter_codons(self) -> Iterator[int]:
        """Yield the codons of the subtree in preorder, which is how the mapping reads them."""
        yield self.codon
        for child in self.children:
            yield from child.iter_codons()


class GrowInitializer:
    """Grows random genomes of `grammar`. `min_depth` is the depth of its shallowest derivation.

    As in `Derivation.depth`, a rule is one level and its text is another.
    """

    def __init__(self, grammar: Grammar, rng: np.random.Generator) -> None:
        self._grammar = grammar
        self._rng = rng
        self._min_depths: dict[int, int] = {}
        # In this mapping, a rule comes after the rules that its shortest alternative refers to.
        for rule_index, choice in grammar.shortest_alternatives.items():
            self._min_depths[rule_index] = self._compute_min_depth(rule_index, choice)
        self.min_depth = self._min_depths[START_RULE]
        self._get_allowed_choices = cache(self._find_allowed_choices)
        self._get_derivation_count = cache(self._count_derivations)

    def compute_ramp_depths(self, max_depth: int, population_size: int) -> range:
        """Return the depths, up to `max_depth`, over which a population of `population_size` is spread.

        They start at the first that has more derivations than its share of the population, to avoid duplicates.
        """
        depths = range(min(self.min_depth, max_depth), max_depth + 1)
        share = population_size // (len(depths) + 1)  # PonyGE2 counts one level below the shallowest tree.
        for depth in depths:
            shallower_count = self._get_derivation_count(START_RULE, depth - 1)
            if self._get_derivation_count(START_RULE, depth) - shallower_count > share:
                return range(depth, max_depth + 1)
        return depths

    def grow_genome(self, max_depth: int, force_depth: bool) -> Genome:
        """Return a genome of at most `max_depth` levels, or of `min_depth` if that is more.

        Nodes are expanded in random order. With `force_depth`, every node is forced to deepen the tree until
        one branch has `max_depth` levels, and after that any node is while no other could recurse.
        """
        max_depth = max(max_depth, self.min_depth)
        root = _TreeNode(START_RULE, depth=1)
        open_nodes = [root]
        node_count = 1
        tree_depth = 1
        while open_nodes:
            node = open_nodes.pop(self._rng.integers(len(open_nodes)))
            is_forced = force_depth and (tree_depth < max_depth or not self._can_recurse(open_nodes))
            if node_count > _MAX_FREE_NODES and self._grammar.is_unbounded(node.rule_index):
                choices = [self._grammar.shortest_alternatives[node.rule_index]]
            else:
                choices = self._get_allowed_choices(node.rule_index, max_depth - node.depth + 1, is_forced)
            self._expand_node(node, choices[self._rng.integers(len(choices))])
            open_nodes += node.children
            node_count += len(node.children)
            tree_depth = max(tree_depth, node.depth + 1)
        return tuple(root.iter_codons())

    def _expand_node(self, node: _TreeNode, choice: int) -> None:
        """Give `node` the children of `choice`, and a random one of the codons that select it."""
        alternative_count = len(self._grammar.rules[node.rule_index].alternatives)
        quotient = int(self._rng.integers(CODON_VALUE_COUNT // alternative_count))
        node.codon = choice + alternative_count * quotient
        child_rules = self._get_child_rules(node.rule_index, choice)
        node.children = [_TreeNode(child_rule, node.depth + 1) for child_rule in child_rules]

    def _find_allowed_choices(self, rule_index: int, max_depth: int, is_forced: bool) -> list[int]:
        """Return the choices that can end within `max_depth`; if `is_forced`, those that deepen the tree, if any."""
        choice_count = len(self._grammar.rules[rule_index].alternatives)
        min_depths = [self._compute_min_depth(rule_index, choice) for choice in range(choice_count)]
        choices = [choice for choice in range(choice_count) if min_depths[choice] <= max_depth]
        if not is_forced:
            return choices
        # Only recursion can reach a limit that is deeper than any alternative needs.
        if max_depth > 1 + max(self._min_depths.values()):
            return [choice for choice in choices if self._is_recursive(rule_index, choice)] or choices
        return [choice for choice in choices if min_depths[choice] == max_depth] or choices

    def _count_derivations(self, rule_index: int, max_depth: int) -> int:
        """Return the number of derivations of the rule at `rule_index` that have at most `max_depth` levels."""
        if max_depth < self._min_depths[rule_index]:
            return 0
        count = sum(
            math.prod(
                self._get_derivation_count(child, max_depth - 1) for child in get_rule_references(symbols)
            )
            for symbols in self._grammar.rules[rule_index].alternatives
        )
        return min(count, _MAX_DERIVATION_COUNT)

    def _get_child_rules(self, rule_index: int, choice: int) -> list[int]:
        return get_rule_references(self._grammar.rules[rule_index].alternatives[choice])

    def _compute_min_depth(self, rule_index: int, choice: int) -> int:
        child_rules = self._get_child_rules(rule_index, choice)
        return 1 + max((self._min_depths[child_rule] for child_rule in child_rules), default=1)

    def _is_recursive(self, rule_index: int, choice: int) -> bool:
        return any(map(self._grammar.is_unbounded, self._get_child_rules(rule_index, choice)))

    def _can_recurse(self, nodes: list[_TreeNode]) -> bool:
        return any(self._grammar.is_unbounded(node.rule_index) for node in nodes)

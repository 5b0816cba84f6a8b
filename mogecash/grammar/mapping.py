"""Maps genomes to phenotypes: each codon selects an alternative for the leftmost unexpanded rule."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from mogecash.grammar.limits import MAX_CODONS, MAX_DEPTH, MAX_PHENOTYPE_LENGTH
from mogecash.grammar.rules import START_RULE, Grammar

Genome = tuple[int, ...]
# Takes a rule index and a depth. Returns the next codon, or None to abandon the derivation.
CodonSource = Callable[[int, int], int | None]

CODON_VALUE_COUNT = 100_001  # PonyGE2 draws codons from 0 to 100,000.
_MAX_RANDOM_DEPTH = 12  # Deeper than this, random growth ends a recursion by its shortest alternative.


class Node(NamedTuple):
    """One expansion in a derivation tree: the rule at index `rule` took the alternative at index `choice`.

    Nodes are in preorder, so node `i` read codon `i`. Its subtree read `genome[i:codon_stop]` and wrote
    `phenotype[start:stop]`.
    """

    rule: int
    choice: int
    codon_stop: int
    start: int
    stop: int


class Derivation(NamedTuple):
    """The result of mapping a genome. `genome` holds the codons that were used, with any wraps written out.

    `depth` counts the levels of rules, and one more for the text at the leaves.
    """

    phenotype: str
    genome: Genome
    depth: int
    nodes: tuple[Node, ...]


_PLACEHOLDER_NODE = Node(0, 0, 0, 0, 0)  # Reserves a node's index until its subtree is complete.


def map_genome(grammar: Grammar, genome: Sequence[int], wraps: int = 0) -> Derivation | None:
    """Return the derivation of `genome` in `grammar`, or None if the codons run out or it exceeds a limit.

    `wraps` is the number of extra passes over the codons that are allowed.
    """
    return _map_genome_cached(grammar, tuple(genome), wraps)


@lru_cache(maxsize=2048)
def _map_genome_cached(grammar: Grammar, genome: Genome, wraps: int) -> Derivation | None:
    codons = islice(cycle(genome), min(len(genome) * (wraps + 1), MAX_CODONS))
    return expand_rule(grammar, lambda rule_index, depth: next(codons, None))


def sample_genome(grammar: Grammar, rng: np.random.Generator) -> Genome:
    """Return a random valid genome of `grammar` that has no unused codon."""
    return grow_derivation(grammar, rng).genome


def grow_derivation(
    grammar: Grammar, rng: np.random.Generator, prefix: Sequence[int] = (), root_rule: int = START_RULE
) -> Derivation:
    """Return a derivation of the rule at index `root_rule` that reads the codons of `prefix`, then random ones."""
    max_free_codons = MAX_CODONS
    codon_count = 0

    def choose_codon(rule_index: int, depth: int) -> int:
        nonlocal codon_count
        codon_count += 1
        if codon_count > max_free_codons:
            return grammar.shortest_alternatives[rule_index]
        if codon_count <= len(prefix):
            return prefix[codon_count - 1]
        return draw_codon(grammar, rule_index, depth, rng)

    # A derivation that exceeds a limit is retried with fewer free codons. With none it is the shortest
    # derivation, which was checked against the limits when the grammar was loaded.
    while not (derivation := expand_rule(grammar, choose_codon, root_rule)):
        max_free_codons //= 4
        codon_count = 0
    return derivation


def draw_codon(grammar: Grammar, rule_index: int, depth: int, rng: np.random.Generator) -> int:
    """Return a random codon for the rule at `rule_index`, or one that ends its recursion at a large `depth`."""
    if depth > _MAX_RANDOM_DEPTH and grammar.is_unbounded(rule_index):
        return grammar.shortest_alternatives[rule_index]
    alternative_count = len(grammar.rules[rule_index].alternatives)
    # The upper bound is a multiple of `alternative_count`, so that all alternatives are equally likely.
    return int(rng.random() * (CODON_VALUE_COUNT - CODON_VALUE_COUNT % alternative_count))


def expand_rule(
    grammar: Grammar, choose_codon: CodonSource, root_rule: int = START_RULE
) -> Derivation | None:
    """Return the derivation of the rule at index `root_rule` with codons from `choose_codon`.

    Return None if `choose_codon` does, or if the derivation exceeds a limit.
    """
    rules = grammar.rules
    codons: list[int] = []
    nodes: list[Node] = []
    literals: list[str] = []
    text_length = 0
    max_depth = 0

    def visit_rule(rule_index: int, depth: int) -> bool:
        """Append the subtree of the rule at `rule_index`, and return whether the derivation is still valid."""
        nonlocal text_length, max_depth
        node_index = len(codons)
        text_start = text_length
        if depth >= MAX_DEPTH or node_index >= MAX_CODONS:
            return False
        codon = choose_codon(rule_index, depth)
        if codon is None:
            return False
        if depth > max_depth:
            max_depth = depth
        alternatives = rules[rule_index].alternatives
        choice = codon % len(alternatives)
        codons.append(codon)
        nodes.append(_PLACEHOLDER_NODE)
        for symbol in alternatives[choice]:
            if isinstance(symbol, str):
                literals.append(symbol)
                text_length += len(symbol)
            elif not visit_rule(symbol, depth + 1):
                return False
        nodes[node_index] = Node(rule_index, choice, len(codons), text_start, text_length)
        return text_length <= MAX_PHENOTYPE_LENGTH

    if not visit_rule(root_rule, 1):
        return None
    return Derivation("".join(literals), tuple(codons), max_depth + 1, tuple(nodes))

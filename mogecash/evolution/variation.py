"""Crossover and mutation: on the derivation tree, or on the codons as Chen et al. do."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from mogecash.grammar.mapping import CODON_VALUE_COUNT, Derivation, Genome, grow_derivation, map_genome
from mogecash.grammar.rules import Grammar, ProductionRule, get_rule_references

T = TypeVar("T")

_MAX_MUTATIONS = 8  # Of one tree. Each maps the genome again, which is slow for a very long one.
# A longer genome, such as a scorecard's, mutates as often as one of this many codons.
_MAX_EFFECTIVE_LENGTH = 20
_LOCAL_MUTATION_PROBABILITY = 0.8  # That the mutation of a number moves it to a nearby value.
_LOCAL_MUTATION_SCALE = 0.1  # The standard deviation of such a move, as a fraction of the rule's numbers.


def cross_codons(
    first_parent: Genome, second_parent: Genome, used_counts: Sequence[int], rng: np.random.Generator
) -> Genome:
    """Return a head of `first_parent` joined to a tail of `second_parent`: variable one-point crossover.

    Each parent is cut within its used codons, of which `used_counts` gives the two numbers.
    """
    head_stop = 1 + _draw_integer(used_counts[0], rng)
    tail_start = 1 + _draw_integer(used_counts[1], rng)
    return first_parent[:head_stop] + second_parent[tail_start:]


def mutate_codons(genome: Genome, used_count: int, rate: float, rng: np.random.Generator) -> Genome:
    """Return `genome` with each of its first `used_count` codons redrawn with probability `rate`."""
    used_codons = [
        _draw_integer(CODON_VALUE_COUNT, rng) if rng.random() < rate else codon
        for codon in genome[:used_count]
    ]
    return (*used_codons, *genome[used_count:])


def mutate_tree(
    grammar: Grammar, tree: Derivation, rate: float, is_copy: bool, rng: np.random.Generator
) -> Derivation:
    """Return `tree` after an average of `rate` subtree mutations for each codon.

    If `is_copy`, it duplicates a parent and would be discarded, so a positive `rate` mutates it at least once.
    """
    effective_length = min(len(tree.genome), _MAX_EFFECTIVE_LENGTH)
    mutation_count = min(rng.binomial(effective_length, rate), _MAX_MUTATIONS)
    if is_copy and rate > 0:
        mutation_count = max(mutation_count, 1)
    for _ in range(mutation_count):
        tree = mutate_subtree(grammar, tree, rng)
    return tree


def cross_subtrees(
    grammar: Grammar, recipient: Derivation, donor: Derivation, rng: np.random.Generator
) -> Derivation:
    """Return `recipient` with one subtree replaced by a different one that `donor` derived from the same rule."""
    donor_subtrees: dict[int, dict[str, Genome]] = {}  # Codons by rule index and text.
    for node_index, node in enumerate(donor.nodes[1:], start=1):
        text = donor.phenotype[node.start : node.stop]
        donor_subtrees.setdefault(node.rule, {})[text] = donor.genome[node_index : node.codon_stop]
    replacements = [
        (node_index, codons)
        for node_index, node in enumerate(recipient.nodes[1:], start=1)
        for text, codons in donor_subtrees.get(node.rule, {}).items()
        if text != recipient.phenotype[node.start : node.stop]
    ]
    if not replacements:
        return recipient
    node_index, codons = _draw_item(replacements, rng)
    return _replace_subtree(grammar, recipient, node_index, codons)


def mutate_subtree(grammar: Grammar, tree: Derivation, rng: np.random.Generator) -> Derivation:
    """Return `tree` with the choice of one random node changed.

    A subtree below that node is reused if the new alternative refers to its rule. The others are grown at random.
    """
    nodes = tree.nodes
    mutable_indices = [
        index for index, node in enumerate(nodes) if len(grammar.rules[node.rule].alternatives) > 1
    ]
    if not mutable_indices:
        return tree
    node_index = _draw_item(mutable_indices, rng)
    node = nodes[node_index]
    rule = grammar.rules[node.rule]
    new_choice = _draw_different_choice(rule, node.choice, rng)
    codons = [new_choice]
    reusable_indices = list(range(node_index + 1, node.codon_stop))
    for child_rule in get_rule_references(rule.alternatives[new_choice]):
        reused_start = next((index for index in reusable_indices if nodes[index].rule == child_rule), None)
        if reused_start is None:
            codons += grow_derivation(grammar, rng, root_rule=child_rule).genome
        else:
            reused_stop = nodes[reused_start].codon_stop
            codons += tree.genome[reused_start:reused_stop]
            reusable_indices = [
                index for index in reusable_indices if not reused_start <= index < reused_stop
            ]
    return _replace_subtree(grammar, tree, node_index, tuple(codons))


def _draw_different_choice(rule: ProductionRule, choice: int, rng: np.random.Generator) -> int:
    """Return a choice of `rule` other than `choice`. For a number, it is usually a nearby number."""
    is_on_numeric_scale = choice in rule.numeric_values and len(rule.numeric_values) > 2
    if is_on_numeric_scale and rng.random() < _LOCAL_MUTATION_PROBABILITY:
        return _draw_nearby_choice(list(rule.numeric_values), choice, rng)
    alternative_count = len(rule.alternatives)
    return (choice + 1 + _draw_integer(alternative_count - 1, rng)) % alternative_count


def _draw_nearby_choice(ordered_choices: list[int], choice: int, rng: np.random.Generator) -> int:
    """Return the item of `ordered_choices` at a normally distributed, non-zero distance from `choice`."""
    choice_index = ordered_choices.index(choice)
    last_index = len(ordered_choices) - 1
    shift = rng.normal(0, _LOCAL_MUTATION_SCALE * len(ordered_choices))
    distance = max(1, round(abs(shift)))
    # From the first or last item, only one direction is possible.
    if choice_index == 0 or (shift > 0 and choice_index < last_index):
        return ordered_choices[min(choice_index + distance, last_index)]
    return ordered_choices[max(choice_index - distance, 0)]


def _replace_subtree(grammar: Grammar, tree: Derivation, node_index: int, codons: Genome) -> Derivation:
    """Return `tree` with `codons` as the subtree at `node_index`, or unchanged if that would exceed a limit."""
    codon_stop = tree.nodes[node_index].codon_stop
    return map_genome(grammar, tree.genome[:node_index] + codons + tree.genome[codon_stop:]) or tree


def _draw_integer(stop: int, rng: np.random.Generator) -> int:
    # Several times faster than rng.integers for a single number.
    return int(rng.random() * stop)


def _draw_item(items: Sequence[T], rng: np.random.Generator) -> T:
    return items[_draw_integer(len(items), rng)]

"""Initialization, crossover and mutation, on trees and on codons."""

from itertools import islice, pairwise

import numpy as np
import pytest

from mogecash.config.evolution import EvolutionOptions
from mogecash.evolution.breeding import Individual, OffspringGenerator
from mogecash.evolution.variation import cross_codons, cross_subtrees, mutate_codons, mutate_subtree
from mogecash.grammar import map_genome, parse_grammar, parse_phenotype

GRAMMAR = parse_grammar("""
<model> ::= <learner> >> <rule> | Tilt() >> <learner> >> <rule>
<learner> ::= A(x=<int 0..99>, y=<word>) | B(z=<int 0..99>)
<word> ::= p | q | r
<rule> ::= Cutoff(rate=<int 0..99>)
""")


def apply_repeatedly(operator, *arguments, count=400):
    rng = np.random.default_rng(0)
    return [operator(*arguments, rng) for _ in range(count)]


def collect_params(derivation):
    return {name: value for step in parse_phenotype(derivation.phenotype) for name, value in step.params}


def build_generator(grammar, **options) -> OffspringGenerator:
    return OffspringGenerator(grammar, EvolutionOptions(**options), np.random.default_rng(0))


def sample_population(generator: OffspringGenerator, count) -> list[Individual]:
    return list(islice(generator.sample_individuals(), count))


@pytest.mark.parametrize("variation", ["codon", "tree"])
@pytest.mark.parametrize(
    "text",
    [GRAMMAR.text, "<s> ::= (<s><s>) | <s>! | x | y", "<s> ::= only"],
    ids=["finite", "recursive", "constant"],
)
def test_create_offspring_stays_valid_over_generations(variation, text):
    grammar = parse_grammar(text)
    generator = build_generator(grammar, variation=variation)
    lineage = sample_population(generator, 2)
    for _ in range(60):
        offspring = generator.create_offspring(*lineage[-2:])
        assert offspring.derivation is not None
        assert map_genome(grammar, offspring.genome) == offspring.derivation
        lineage.append(offspring)


def test_mutate_subtree_changes_exactly_one_choice():
    parent = map_genome(GRAMMAR, (0, 0, 50, 0, 0, 50))
    parent_params = collect_params(parent)
    all_changes = set()
    for mutant in apply_repeatedly(mutate_subtree, GRAMMAR, parent):
        changes = [name for name, value in collect_params(mutant).items() if parent_params.get(name) != value]
        if mutant.phenotype.startswith("Tilt"):
            changes.append("tilt")
        assert len(changes) == 1
        all_changes.update(changes)
    assert all_changes == {"x", "y", "z", "rate", "tilt"}


@pytest.mark.parametrize("start", [0, 50, 99])
def test_mutate_subtree_usually_moves_number_to_nearby_value(start):
    grammar = parse_grammar("<s> ::= <int 0..99>")
    mutants = apply_repeatedly(mutate_subtree, grammar, map_genome(grammar, (0, start)))
    distances = np.array([abs(int(mutant.phenotype) - start) for mutant in mutants])
    assert distances.min() == 1
    assert np.median(distances) <= 10
    assert distances.max() > 40


def test_cross_subtrees_swaps_subtrees_of_same_rule():
    recipient = map_genome(GRAMMAR, (0, 0, 1, 0, 0, 2))
    donor = map_genome(GRAMMAR, (1, 0, 3, 1, 0, 4))
    offspring = apply_repeatedly(cross_subtrees, GRAMMAR, recipient, donor)
    param_values = {tuple(collect_params(derivation).values()) for derivation in offspring}
    assert param_values == {(3, "p", 2), (1, "q", 2), (3, "q", 2), (1, "p", 4)}


def test_cross_codons_cuts_each_parent_within_used_codons():
    first_parent = tuple(range(11))
    second_parent = tuple(range(100, 111))
    genomes = set(apply_repeatedly(cross_codons, first_parent, second_parent, (4, 6), count=1500))
    assert genomes == {
        first_parent[:head_stop] + second_parent[tail_start:]
        for head_stop in range(1, 5)
        for tail_start in range(1, 7)
    }


def test_mutate_codons_redraws_used_codons_with_given_probability():
    genomes = np.array(apply_repeatedly(mutate_codons, tuple(range(14)), 11, 0.1, count=1500))
    is_redrawn = genomes != np.arange(14)
    assert is_redrawn.mean(axis=0) == pytest.approx([0.1] * 11 + [0] * 3, abs=0.03)
    assert genomes[is_redrawn].mean() == pytest.approx(50_000, rel=0.05)


@pytest.mark.parametrize("variation", ["tree", "codon"])
def test_valid_individuals_respect_max_depth(variation):
    generator = build_generator(parse_grammar("<s> ::= (<s><s>) | <s>! | x"), depth=5, variation=variation)
    parents = sample_population(generator, 200)
    offspring = [generator.create_offspring(*pair) for pair in pairwise(parents)]
    depths = [individual.derivation.depth for individual in parents + offspring if individual.derivation]
    assert max(depths) == 5


def test_wraps_and_repair_reduce_invalid_offspring():
    grammar = parse_grammar("<s> ::= " + "<int 0..99> " * 10)

    def count_invalid_offspring(**options):
        generator = build_generator(grammar, variation="codon", crossover=1, **options)
        parents = sample_population(generator, 2)
        return sum(not generator.create_offspring(*parents).derivation for _ in range(300))

    assert count_invalid_offspring(repair="no") > 100
    assert 0 < count_invalid_offspring(repair="no", wraps=1) < 100
    assert count_invalid_offspring() == 0

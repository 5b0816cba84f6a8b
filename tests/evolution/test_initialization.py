"""Position-independent grow, against PonyGE2's behaviour."""

from itertools import islice

import numpy as np
import pytest

from mogecash.config.evolution import EvolutionOptions
from mogecash.evolution.breeding import OffspringGenerator
from mogecash.evolution.initialization import GrowInitializer
from mogecash.grammar import parse_grammar

# It has 2, 6, 66 and 5,478 derivations of depth 3, 4, 5 and 6.
GRAMMAR = parse_grammar("<e> ::= (<e>+<e>) | f(<e>) | <v>\n<v> ::= x | y")


def sample_population(count, **options):
    evolution_options = EvolutionOptions(initialisation="pi-grow", **options)
    generator = OffspringGenerator(GRAMMAR, evolution_options, np.random.default_rng(0))
    return list(islice(generator.sample_individuals(), count))


@pytest.mark.parametrize(("population_size", "expected_start"), [(20, 4), (250, 5), (500, 5), (1000, 6)])
def test_ramp_starts_at_first_depth_with_enough_derivations(population_size, expected_start):
    initializer = GrowInitializer(GRAMMAR, np.random.default_rng(0))
    assert initializer.compute_ramp_depths(10, population_size) == range(expected_start, 11)


@pytest.mark.slow
def test_pi_grow_reaches_each_depth_with_ponyge2_mean_length():
    individuals = sample_population(1200)
    assert [individual.derivation.depth for individual in individuals] == [5, 6, 7, 8, 9, 10] * 200
    assert np.mean([len(individual.used_codons) for individual in individuals]) == pytest.approx(25, abs=2)
    assert all(len(individual.genome) == len(individual.used_codons) * 3 // 2 for individual in individuals)
    # The deepest branch is not always the leftmost.
    assert any(individual.derivation.phenotype.startswith("(x") for individual in individuals)


def test_pi_grow_stays_within_codon_limit_at_largest_initial_depth():
    assert all(individual.derivation for individual in sample_population(18, initial_depth=20))

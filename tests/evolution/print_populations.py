"""Prints the final populations for the seed on the command line. test_sampler.py runs it as a subprocess."""

import sys

import numpy as np

from mogecash.config.evolution import EvolutionOptions
from mogecash.evolution.sampler import EvaluatedIndividual
from mogecash.evolution.surrogate_sampler import SurrogateSampler
from mogecash.grammar import parse_grammar

GRAMMAR = parse_grammar("<s> ::= <w> | <w><s>\n<w> ::= a | b | c | <int 1..9>")


def run_evolution(seed, variation):
    rng = np.random.default_rng(seed)
    sampler = SurrogateSampler(GRAMMAR, rng, 10, np.ones(2), EvolutionOptions(variation=variation))
    for generation in range(5):
        results = list(map(EvaluatedIndividual, sampler.ask(10), rng.random((10, 2))))
        sampler.tell(results)
        if generation >= 2:  # Until it has observations, the sampler is plain NSGA-II.
            for result in results:
                sampler.observe(result.individual, result.losses[None])
    return [member.individual.genome for member in sampler.population]


def compute_populations(seed):
    return [run_evolution(seed, variation) for variation in ("tree", "codon")]


if __name__ == "__main__":
    print(compute_populations(int(sys.argv[1])))

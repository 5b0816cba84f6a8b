"""The ask-and-tell sampler: convergence, deduplication, selection methods and reproducibility."""

import os
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import moocore
import numpy as np
import pytest

from mogecash.config.evolution import EvolutionOptions
from mogecash.evolution.sampler import EvaluatedIndividual, NSGA2Sampler
from mogecash.grammar import map_genome, parse_grammar

POPULATION_SCRIPT = str(Path(__file__).with_name("print_populations.py"))
VECTOR_GRAMMAR = "<s> ::= <real 0..1 step 0.01>" + " <real 0..1 step 0.05>" * 5
FOUR_PHENOTYPE_GRAMMAR = "<s> ::= <x><x>\n<x> ::= a | b"


def build_sampler(text, population_size=20, **options) -> NSGA2Sampler:
    rng = np.random.default_rng(0)
    return NSGA2Sampler(parse_grammar(text), rng, population_size, EvolutionOptions(**options))


def report_losses(sampler: NSGA2Sampler, individuals, losses):
    sampler.tell(list(map(EvaluatedIndividual, individuals, np.array(losses, float))))


def get_survivors(sampler: NSGA2Sampler):
    return [member.individual for member in sampler.population]


def get_phenotypes(individuals):
    return [individual.derivation.phenotype for individual in individuals]


def evaluate_zdt1(individuals):
    """Return the two objectives of the benchmark ZDT1 for `individuals` of VECTOR_GRAMMAR."""
    x = np.array([phenotype.split() for phenotype in get_phenotypes(individuals)], dtype=float)
    g = 1 + 9 * x[:, 1:].mean(axis=1)
    return np.column_stack([x[:, 0], g * (1 - np.sqrt(x[:, 0] / g))])


@pytest.mark.slow
@pytest.mark.parametrize(("variation", "min_fraction"), [("tree", 0.97), ("codon", 0.8)])
def test_sampler_converges_to_zdt1_front(variation, min_fraction):
    sampler = build_sampler(VECTOR_GRAMMAR, 40, variation=variation)
    for _ in range(75):
        individuals = sampler.ask(40)
        report_losses(sampler, individuals, evaluate_zdt1(individuals))
    # The true front is y = 1 - sqrt(x), which dominates 2/3 of the unit square.
    assert moocore.hypervolume(sampler.losses, ref=[1, 1]) > min_fraction * 2 / 3
    assert np.array_equal(sampler.losses, evaluate_zdt1(get_survivors(sampler)))


def test_sampler_minimizes_single_objective():
    sampler = build_sampler(VECTOR_GRAMMAR)
    for _ in range(60):
        individuals = sampler.ask(20)
        report_losses(sampler, individuals, evaluate_zdt1(individuals)[:, 1:])
    assert sampler.losses[0, 0] < 0.02


@pytest.mark.parametrize("variation", ["tree", "codon"])
def test_ask_proposes_each_phenotype_once(variation):
    sampler = build_sampler(FOUR_PHENOTYPE_GRAMMAR, 50, variation=variation)
    individuals = sampler.ask(50)
    assert sorted(get_phenotypes(individuals)) == ["aa", "ab", "ba", "bb"]
    report_losses(sampler, individuals, np.eye(4))
    assert sampler.ask(50) == []


def test_ask_finds_rarest_genomes_of_small_space():
    rules = [f"<r{index}> ::= {index} | <r{index + 1}>" for index in range(30)]
    sampler = build_sampler("\n".join([*rules, "<r30> ::= 30"]))
    assert len(sampler.ask(50)) == 31


def test_ask_skips_repeated_keys_and_none_keys():
    sampler = build_sampler("<s> ::= <int 1..5> <int 1..9999>")

    def get_key(genome):
        first_number = int(map_genome(sampler.grammar, genome).phenotype.split()[0])
        return None if first_number == 3 else first_number

    individuals = [*sampler.ask(2, get_key), *sampler.ask(50, get_key)]
    assert sorted(get_key(individual.genome) for individual in individuals) == [1, 2, 4, 5]
    assert sampler.ask(50, get_key) == []


def test_ask_leaves_unaffordable_genomes_for_later_calls():
    sampler = build_sampler(FOUR_PHENOTYPE_GRAMMAR)
    budget = SimpleNamespace(
        try_consume=lambda genome: "b" not in map_genome(sampler.grammar, genome).phenotype
    )
    batches = [get_phenotypes(sampler.ask(4, budget=budget)) for _ in range(5)]
    assert batches[0] == ["aa"]
    # With nothing affordable, each call returns one genome, since an empty result means exhaustion.
    assert sorted(batches[1:]) == [[], ["ab"], ["ba"], ["bb"]]


def test_tell_drops_duplicate_failed_and_invalid_individuals():
    sampler = build_sampler(FOUR_PHENOTYPE_GRAMMAR)
    sampler.tell([])
    genomes = [(0, 0, 0), (0, 2, 2, 7), (0, 1, 1), (0,)]
    individuals = [sampler.offspring_generator.create_individual(genome, "") for genome in genomes]
    report_losses(sampler, individuals, [[1, 2], [1, 2], [0, np.nan], [0, 0]])
    assert get_phenotypes(get_survivors(sampler)) == ["aa"]


@pytest.mark.parametrize(
    ("selection", "expected_parent_ids", "min_fraction"),
    [("nsga2", [0, 1, 2], 0.99), ("lexicase", [3], 0.4), ("flex", [3], 0.4)],
)
def test_only_lexicase_and_flex_select_by_case_errors(selection, expected_parent_ids, min_fraction):
    sampler = build_sampler(VECTOR_GRAMMAR, selection=selection)
    # The last individual has the worst loss, but the best error on every case.
    case_errors = [[0.5, 0.1 + index / 99, 0.9 - index / 99] for index in range(3)] + [[0, 0, 0]]
    results = []
    for index, individual in enumerate(sampler.ask(4)):
        individual.id = index
        results.append(EvaluatedIndividual(individual, np.array([index]), case_errors[index]))
    sampler.tell(results)
    first_parent_ids = [individual.parent_ids[0] for individual in sampler.ask(200)]
    assert np.isin(first_parent_ids, expected_parent_ids).mean() > min_fraction


@pytest.mark.slow
def test_seed_reproduces_population_across_processes():
    compute_populations = runpy.run_path(POPULATION_SCRIPT)["compute_populations"]
    populations = compute_populations(seed=0)
    hash_seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"  # It must differ from this process's.
    environment = os.environ | {"PYTHONHASHSEED": hash_seed}
    stdout = subprocess.check_output([sys.executable, POPULATION_SCRIPT, "0"], env=environment, text=True)
    assert stdout.strip() == str(populations)
    assert compute_populations(seed=1) != populations

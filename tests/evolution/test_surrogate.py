"""The surrogate's measure of hypervolume, and the sampler that selects offspring by it."""

import math
from types import SimpleNamespace

import moocore
import numpy as np
import pytest

from mogecash.config.evolution import EvolutionOptions
from mogecash.evolution.sampler import EvaluatedIndividual, NSGA2Sampler
from mogecash.evolution.surrogate import HypervolumeSurrogate, Observation, compute_extents
from mogecash.evolution.surrogate_sampler import SurrogateSampler
from mogecash.grammar import map_genome, parse_grammar

VECTOR_GRAMMAR = parse_grammar(
    "<s> ::= <x> <a> <b> <c> <d>\n<x> ::= <real 0..1 step 0.01>\n"
    + "\n".join(
        f"<{name}> ::= <real 0..{index + 1} step {(index + 1) / 10}>" for index, name in enumerate("abcd")
    )
)
ZDT1_REFERENCE_POINT = np.array([1.1, 4])
BATCH_SIZE = 16


def sample_directions(count, objective_count):
    directions = np.abs(np.random.default_rng(0).normal(size=(count, objective_count)))
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def evaluate_zdt1(individual):
    """Return the two losses of the benchmark ZDT1 for `individual`, whose numbers are scaled to the unit range."""
    x = np.array(individual.derivation.phenotype.split(), dtype=float) / [1, 1, 2, 3, 4]
    g = 1 + 9 * x[1:].mean()
    return np.array([x[0], g * (1 - np.sqrt(x[0] / g))])


def run_generation(sampler, evaluate, budget=None):
    """Evaluate one batch of `sampler`, report its losses by `evaluate`, and return the results."""
    results = [
        EvaluatedIndividual(individual, evaluate(individual))
        for individual in sampler.ask(BATCH_SIZE, budget=budget)
        if individual.derivation
    ]
    sampler.tell(results)
    if isinstance(sampler, SurrogateSampler):
        for result in results:
            sampler.observe(result.individual, result.losses[None])
    return results


def build_sampler(grammar=VECTOR_GRAMMAR, seed=0, reference_point=ZDT1_REFERENCE_POINT, **options):
    rng = np.random.default_rng(seed)
    return SurrogateSampler(grammar, rng, BATCH_SIZE, reference_point, EvolutionOptions(**options))


@pytest.mark.parametrize("objective_count", [1, 2, 3])
def test_compute_extents_integrates_to_hypervolume(objective_count):
    rng = np.random.default_rng(objective_count)
    reference_point = np.array([0.9, 5, 0.2])[:objective_count]
    losses_by_genome = [1.1 * reference_point * rng.random((count, objective_count)) for count in (2, 5, 12)]
    extents = compute_extents(losses_by_genome, reference_point, sample_directions(20_000, objective_count))
    orthant_volume = (
        math.pi ** (objective_count / 2) / math.gamma(objective_count / 2 + 1) / 2**objective_count
    )
    scale = np.prod(reference_point - np.vstack(losses_by_genome).min(axis=0))
    expected = [moocore.hypervolume(losses, ref=reference_point) for losses in losses_by_genome]
    assert scale * orthant_volume * (extents**objective_count).mean(axis=1) == pytest.approx(
        expected, rel=0.02
    )


def test_compute_extents_is_zero_for_failures():
    no_losses = np.empty((0, 2))
    directions = sample_directions(5, 2)
    extents = compute_extents([no_losses, np.array([[0.5, 0.5]])], np.ones(2), directions)
    assert (extents > 0).tolist() == [[False] * 5, [True] * 5]
    assert not compute_extents([no_losses], np.ones(2), directions).any()


def test_compute_extents_ranks_genomes_beyond_reference_point():
    losses_by_genome = [np.array([[0.5, loss]]) for loss in (2.0, 3.0, 4.0)]
    extents = compute_extents(losses_by_genome, np.ones(2), sample_directions(50, 2))
    assert (np.diff(extents.mean(axis=1)) < 0).all()


def test_surrogate_predicts_more_volume_near_good_observations():
    rng = np.random.default_rng(0)
    observations = [Observation(row, np.full((1, 2), row[0])) for row in rng.random((60, 3), np.float32)]
    surrogate = HypervolumeSurrogate(observations, np.ones(2), rng)
    volumes = surrogate.predict_volumes(np.array([[loss, 0.5, 0.5] for loss in (0.05, 0.4, 0.9)], np.float32))
    assert (np.diff(volumes.mean(axis=(1, 2))) < 0).all()


@pytest.mark.parametrize(
    "losses", [np.empty((0, 2)), np.array([[0.5, 0.5]]), np.array([[1.0, 0.0]])], ids=str
)
def test_surrogate_predicts_finite_volumes_from_identical_observations(losses):
    features = np.eye(12, dtype=np.float32)
    surrogate = HypervolumeSurrogate(
        [Observation(row, losses) for row in features], np.ones(2), np.random.default_rng(0)
    )
    assert np.isfinite(surrogate.predict_volumes(features)).all()


@pytest.mark.slow
def test_surrogate_sampler_beats_nsga2_and_random_search_on_zdt1():
    def measure_hypervolume(sampler):
        losses = [result.losses for _ in range(6) for result in run_generation(sampler, evaluate_zdt1)]
        assert len(losses) == 6 * BATCH_SIZE
        return moocore.hypervolume(losses, ref=ZDT1_REFERENCE_POINT)

    def build_plain_sampler(seed, evolves):
        sampler = NSGA2Sampler(VECTOR_GRAMMAR, np.random.default_rng(seed), BATCH_SIZE)
        if not evolves:
            sampler.tell = lambda results: None
        return sampler

    seeds = range(4)
    surrogate = np.mean([measure_hypervolume(build_sampler(seed=seed)) for seed in seeds])
    nsga2 = np.mean([measure_hypervolume(build_plain_sampler(seed, evolves=True)) for seed in seeds])
    random = np.mean([measure_hypervolume(build_plain_sampler(seed, evolves=False)) for seed in seeds])
    assert surrogate > nsga2 > random


@pytest.mark.slow
def test_surrogate_sampler_prefers_cheaper_of_equally_good_genomes():
    grammar = parse_grammar("<s> ::= <word> <int 0..999>\n<word> ::= left | right")

    def evaluate(individual):
        position = int(individual.derivation.phenotype.split()[1]) / 1000
        return np.array([position, 1 - position])

    def count_left_proposals(left_cost, right_cost):
        def estimate_cost(genome):
            return left_cost if "left" in map_genome(grammar, genome).phenotype else right_cost

        sampler = build_sampler(grammar, reference_point=np.ones(2))
        run_generation(sampler, evaluate)
        budget = SimpleNamespace(estimate_cost=estimate_cost, try_consume=lambda genome: True)
        individuals = sampler.ask(BATCH_SIZE, budget=budget)
        return sum("left" in individual.derivation.phenotype for individual in individuals)

    assert count_left_proposals(50, 1) < BATCH_SIZE / 2 < count_left_proposals(1, 50)


@pytest.mark.slow
def test_surrogate_sampler_proposes_only_affordable_genomes_but_at_least_one():
    sampler = build_sampler()
    run_generation(sampler, evaluate_zdt1)
    budget = SimpleNamespace(estimate_cost=lambda genome: 1, try_consume=lambda genome: sum(genome) % 2 == 0)
    individuals = sampler.ask(BATCH_SIZE, budget=budget)
    assert [budget.try_consume(individual.used_codons) for individual in individuals] == [True] * BATCH_SIZE
    budget.try_consume = lambda genome: False
    assert len(sampler.ask(BATCH_SIZE, budget=budget)) == 1


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"variation": "codon", "repair": "no"}], ids=str)
def test_surrogate_sampler_exhausts_small_space_without_repeats(options):
    sampler = build_sampler(parse_grammar("<s> ::= <int 1..40>"), reference_point=np.array([50.0]), **options)
    numbers = []
    while results := run_generation(
        sampler, lambda individual: np.array([float(individual.derivation.phenotype)])
    ):
        numbers += [result.losses[0] for result in results]
    assert sorted(numbers) == list(range(1, 41))


@pytest.mark.slow
def test_surrogate_sampler_proposes_new_genomes_while_others_are_pending():
    sampler = build_sampler()
    parent_ids = range(1, BATCH_SIZE + 1)
    for parent_id, result in zip(parent_ids, run_generation(sampler, evaluate_zdt1), strict=True):
        result.individual.id = parent_id
    individuals = [*sampler.ask(BATCH_SIZE), *sampler.ask(BATCH_SIZE)]
    assert len({individual.derivation.phenotype for individual in individuals}) == 2 * BATCH_SIZE
    # Refined offspring name evaluated individuals as parents, not the unevaluated ones that they were mutated from.
    assert {parent_id for individual in individuals for parent_id in individual.parent_ids} <= set(parent_ids)

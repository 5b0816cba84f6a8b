"""NSGA-II that breeds many offspring, and proposes those that a surrogate expects to add most for their cost."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from mogecash.config.evolution import EvolutionOptions
from mogecash.evolution.breeding import Individual
from mogecash.evolution.encoding import DerivationEncoder
from mogecash.evolution.sampler import Budget, KeyFunction, NSGA2Sampler, is_affordable
from mogecash.evolution.surrogate import HypervolumeSurrogate, Observation
from mogecash.grammar import Genome, Grammar
from mogecash.utils.typing import Floats

MIN_OBSERVATIONS = 10
OFFSPRING_PER_PROPOSAL = 6
MIN_OFFSPRING_COUNT = 96
RANDOM_FRACTION = 0.2
REFINEMENT_COUNT = 2
_REFINED_PARENT_COUNT = 8
_MUTANTS_PER_PARENT = 8
_MEAN_VOLUME_WEIGHT = 1e-6  # Orders the genomes from which no improvement is expected.


class GenomePrior:
    """What is known of a grammar's genomes before any is evaluated. This base class knows nothing."""

    def find_text_stop(self, phenotype: str) -> float:
        """Return the offset in `phenotype` from which its text has no effect on the results."""
        return math.inf

    def adapt_genome(self, genome: Genome, rng: np.random.Generator) -> Genome:
        """Return the valid `genome`, or a variant of it that is likely to be better."""
        return genome


class SurrogateSampler(NSGA2Sampler):
    """Evolves genomes of `grammar`, and learns from `observe` which offspring are worth evaluating.

    Hypervolume is measured from `reference_point`, and `prior` adapts the offspring. The other parameters are those
    of `NSGA2Sampler`.
    """

    def __init__(
        self,
        grammar: Grammar,
        rng: np.random.Generator,
        population_size: int,
        reference_point: Floats,
        options: EvolutionOptions | None = None,
        prior: GenomePrior | None = None,
    ) -> None:
        super().__init__(grammar, rng, population_size, options)
        self._reference_point = reference_point
        self._prior = prior or GenomePrior()
        self._encoder = DerivationEncoder(grammar)
        self._observations: list[Observation] = []
        self._pending: list[Individual] = []

    def observe(self, individual: Individual, losses: Floats) -> None:
        """Record a row of `losses` for each model of the valid `individual`, or no rows if it failed."""
        self._observations.append(Observation(self._encode_individuals([individual])[0], losses))
        if individual in self._pending:
            self._pending.remove(individual)

    def _select_individuals(
        self, count: int, get_key: KeyFunction, budget: Budget | None
    ) -> list[Individual]:
        if len(self._observations) < MIN_OBSERVATIONS or not self.population:
            return super()._select_individuals(count, get_key, budget)
        proposed_keys: set[Hashable] = set()
        offspring = self._breed_offspring(count, get_key, proposed_keys)
        if not offspring:
            return []
        surrogate = HypervolumeSurrogate(self._observations, self._reference_point, self.rng)
        pool = _OffspringPool(
            lambda individuals: surrogate.predict_volumes(self._encode_individuals(individuals)), budget
        )
        pool.add_individuals(offspring)
        # Individuals that are still being evaluated count as already selected.
        front_volumes = surrogate.front_volumes
        if self._pending:
            pending_volumes = surrogate.predict_volumes(self._encode_individuals(self._pending))
            front_volumes = np.maximum(front_volumes, pending_volumes.max(axis=0))
        for _ in range(REFINEMENT_COUNT):
            parents = pool.select_individuals(_REFINED_PARENT_COUNT, front_volumes)
            pool.add_individuals(self._filter_valid(self._iter_mutants(parents), get_key, proposed_keys))
        selected = pool.select_individuals(count, front_volumes, budget) or pool.select_individuals(
            1, front_volumes
        )
        self._pending += selected
        return selected

    def _adapt_individual(self, individual: Individual) -> Individual:
        if not individual.derivation:
            return individual
        genome = self._prior.adapt_genome(individual.used_codons, self.rng)
        if genome == individual.used_codons:
            return individual
        return self.offspring_generator.create_individual(genome, individual.operator, individual.parent_ids)

    def _breed_offspring(
        self, count: int, get_key: KeyFunction, proposed_keys: set[Hashable]
    ) -> list[Individual]:
        """Return the new valid individuals from which to select `count`. Some are random, to explore."""
        total_count = max(OFFSPRING_PER_PROPOSAL * count, MIN_OFFSPRING_COUNT)
        random_individuals = islice(self._random_individuals, int(RANDOM_FRACTION * total_count))
        offspring = self._filter_valid(random_individuals, get_key, proposed_keys)
        valid_proposals = (
            individual for individual in self._iter_proposals(get_key, proposed_keys) if individual.derivation
        )
        return offspring + list(islice(valid_proposals, total_count - len(offspring)))

    def _filter_valid(
        self, individuals: Iterator[Individual], get_key: KeyFunction, proposed_keys: set[Hashable]
    ) -> list[Individual]:
        new_individuals = self._filter_new(map(self._adapt_individual, individuals), get_key, proposed_keys)
        return [individual for individual in new_individuals if individual.derivation]

    def _iter_mutants(self, parents: Sequence[Individual]) -> Iterator[Individual]:
        """Yield mutants of the unevaluated `parents`. Each inherits its parent's ancestry, which has ids."""
        for parent in parents:
            operator = "crossover and mutation" if parent.operator == "crossover" else parent.operator
            for _ in range(_MUTANTS_PER_PARENT):
                mutant = self.offspring_generator.create_offspring(parent, parent)
                yield replace(mutant, operator=operator, parent_ids=parent.parent_ids)

    def _encode_individuals(self, individuals: Sequence[Individual]) -> Floats:
        derivations = [individual.derivation for individual in individuals if individual.derivation]
        return np.array(
            [
                self._encoder.encode(derivation, self._prior.find_text_stop(derivation.phenotype))
                for derivation in derivations
            ]
        )


class _OffspringPool:
    """Unevaluated individuals, with their volumes by `predict_volumes` and their costs by `budget`, if any."""

    def __init__(
        self, predict_volumes: Callable[[Sequence[Individual]], Floats], budget: Budget | None
    ) -> None:
        self._predict_volumes = predict_volumes
        self._budget = budget
        self._individuals: list[Individual] = []
        self._volumes: list[Floats] = []
        self._costs: list[float] = []

    def add_individuals(self, individuals: Sequence[Individual]) -> None:
        if not individuals:
            return
        self._individuals += individuals
        self._volumes.append(self._predict_volumes(individuals))
        for individual in individuals:
            self._costs.append(self._budget.estimate_cost(individual.used_codons) if self._budget else 1)

    def select_individuals(
        self, count: int, front_volumes: Floats, budget: Budget | None = None
    ) -> list[Individual]:
        """Return up to `count` individuals that `budget` affords, greedily by expected improvement for the cost.

        Each must improve on `front_volumes` and on those before it, so that they spread along the front.
        """
        volumes = np.concatenate(self._volumes)
        base_gains = _MEAN_VOLUME_WEIGHT * volumes.mean(axis=(1, 2))
        remaining_indices = np.arange(len(volumes))
        selected: list[Individual] = []
        while len(selected) < count and len(remaining_indices):
            gains = np.maximum(volumes - front_volumes.astype(np.float32), 0).mean(axis=(1, 2)) + base_gains
            priorities = (gains / self._costs)[remaining_indices]
            ranked_indices = remaining_indices[np.argsort(-priorities, kind="stable")]
            for rank, index in enumerate(ranked_indices):
                remaining_indices = ranked_indices[rank + 1 :]
                if is_affordable(self._individuals[index], budget):
                    selected.append(self._individuals[index])
                    front_volumes = np.maximum(front_volumes, volumes[index])
                    break
        return selected

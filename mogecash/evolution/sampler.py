"""An NSGA-II population of a grammar's genomes. The caller evaluates them between `ask` and `tell`."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple, Protocol

import numpy as np

from mogecash.config.evolution import EvolutionOptions
from mogecash.evolution.breeding import Individual, OffspringGenerator
from mogecash.evolution.lexicase import select_by_flex, select_by_lexicase
from mogecash.evolution.nsga2 import select_by_tournament, select_survivors
from mogecash.grammar import Genome, Grammar, count_derivations, map_genome
from mogecash.grammar.rules import START_RULE
from mogecash.grammar.space import enumerate_phenotypes
from mogecash.utils.typing import Floats, Ints

# Returns a key that is equal for genomes that need only one evaluation, or None for a genome to skip.
KeyFunction = Callable[[Genome], Hashable | None]

_MAX_CONSECUTIVE_DUPLICATES = 200  # After these, a random source of individuals counts as exhausted.
# A space up to this size is enumerated, so that its rarest genomes are tried too.
_MAX_ENUMERATED_SIZE = 5_000
_PARENT_BATCH_SIZE = 512


class Budget(Protocol):
    """A limit on the total cost of the genomes that a sampler proposes."""

    def estimate_cost(self, genome: Genome) -> float:
        """Return the positive cost of evaluating `genome`."""

    def try_consume(self, genome: Genome) -> bool:
        """Return whether `genome` is affordable, and if so deduct its cost."""


class EvaluatedIndividual(NamedTuple):
    """An `individual` with its `losses`, which are minimised.

    `case_errors` are for lexicase selection; for FLEX they are the overall error and then each group's.
    `objective_values` are only stored, for the caller.
    """

    individual: Individual
    losses: Floats
    case_errors: Sequence[float] = ()
    objective_values: Sequence[float] = ()


class NSGA2Sampler:
    """Evolves genomes of `grammar`. `population` holds the best `population_size` so far, best first."""

    def __init__(
        self,
        grammar: Grammar,
        rng: np.random.Generator,
        population_size: int,
        options: EvolutionOptions | None = None,
    ) -> None:
        self.grammar = grammar
        self.rng = rng
        self.population_size = population_size
        self.options = options or EvolutionOptions()
        self.population: list[EvaluatedIndividual] = []
        self.offspring_generator = OffspringGenerator(grammar, self.options, rng)
        self._seen_keys: set[Hashable] = set()
        # This iterator keeps its state between calls of `ask`.
        self._random_individuals = self.offspring_generator.sample_individuals(population_size)

    @property
    def losses(self) -> Floats:
        """The losses of the population, with a row for each individual."""
        return np.array([member.losses for member in self.population])

    def ask(
        self, count: int, get_key: KeyFunction | None = None, budget: Budget | None = None
    ) -> list[Individual]:
        """Return up to `count` individuals whose keys by `get_key` are new. The default key is the phenotype.

        Those that `budget` cannot afford are left for a later call, but the result is empty only if the space is
        exhausted. If repair is off, some individuals are invalid.
        """
        get_key = get_key or self._get_phenotype
        individuals = self._select_individuals(count, get_key, budget)
        self._seen_keys.update(
            get_key(individual.used_codons) for individual in individuals if individual.derivation
        )
        return individuals

    def tell(self, results: Sequence[EvaluatedIndividual]) -> None:
        """Merge `results` into the population and keep the best, less invalid genomes and non-finite losses."""
        candidates_by_phenotype = {
            candidate.individual.derivation.phenotype: candidate
            for candidate in (*self.population, *results)
            if candidate.individual.derivation and np.isfinite(candidate.losses).all()
        }
        candidates = list(candidates_by_phenotype.values())
        if candidates:
            losses = np.array([candidate.losses for candidate in candidates])
            self.population = [candidates[index] for index in select_survivors(losses, self.population_size)]

    def _select_individuals(
        self, count: int, get_key: KeyFunction, budget: Budget | None
    ) -> list[Individual]:
        proposals = list(islice(self._iter_proposals(get_key, set()), count))
        affordable = [individual for individual in proposals if is_affordable(individual, budget)]
        return affordable or proposals[:1]

    def _iter_proposals(self, get_key: KeyFunction, proposed_keys: set[Hashable]) -> Iterator[Individual]:
        """Yield new offspring until they run out, then new random individuals, then all that remain."""
        for individuals in self._iter_offspring(), self._random_individuals:
            yield from self._filter_new(map(self._adapt_individual, individuals), get_key, proposed_keys)
        yield from self._filter_new(iter(self._all_individuals), get_key, proposed_keys, _MAX_ENUMERATED_SIZE)

    def _adapt_individual(self, individual: Individual) -> Individual:
        """Return `individual`, as a subclass with prior knowledge would change it."""
        return individual

    def _filter_new(
        self,
        individuals: Iterator[Individual],
        get_key: KeyFunction,
        proposed_keys: set[Hashable],
        max_duplicates: int = _MAX_CONSECUTIVE_DUPLICATES,
    ) -> Iterator[Individual]:
        """Yield the `individuals` with unseen keys outside `proposed_keys`, and add their keys to that set.

        The iteration ends after `max_duplicates` consecutive rejections.
        """
        duplicate_count = 0
        for individual in individuals:
            key = get_key(individual.used_codons) if individual.derivation else None
            if not individual.derivation and self.options.repair == "no":
                yield individual
            elif key is None or key in self._seen_keys or key in proposed_keys:
                duplicate_count += 1
                if duplicate_count >= max_duplicates:
                    return
            else:
                proposed_keys.add(key)
                duplicate_count = 0
                yield individual

    def _get_phenotype(self, genome: Genome) -> str | None:
        derivation = map_genome(self.grammar, genome)
        return derivation.phenotype if derivation else None

    def _iter_offspring(self) -> Iterator[Individual]:
        while self.population:
            parents = [member.individual for member in self.population]
            for first_index, second_index in self._select_parents().reshape(-1, 2).tolist():
                yield self.offspring_generator.create_offspring(parents[first_index], parents[second_index])

    def _select_parents(self) -> Ints:
        if self.options.selection == "nsga2":
            return select_by_tournament(self.losses, _PARENT_BATCH_SIZE, self.rng, self.options.tournament)
        case_errors = np.array([member.case_errors for member in self.population])
        if self.options.selection == "flex":
            return select_by_flex(case_errors[:, 0], case_errors[:, 1:], _PARENT_BATCH_SIZE, self.rng)
        return select_by_lexicase(case_errors, _PARENT_BATCH_SIZE, self.rng)

    @cached_property
    def _all_individuals(self) -> list[Individual]:
        """Every valid individual in a random order if the space is small, and otherwise none."""
        if count_derivations(self.grammar) > _MAX_ENUMERATED_SIZE:
            return []
        enumeration = enumerate_phenotypes(self.grammar, (START_RULE,), _MAX_ENUMERATED_SIZE)
        genomes = [enumeration[index][1] for index in self.rng.permutation(len(enumeration))]
        individuals = [self.offspring_generator.create_individual(genome, "listing") for genome in genomes]
        return [individual for individual in individuals if individual.derivation]


def is_affordable(individual: Individual, budget: Budget | None) -> bool:
    """Return whether `budget` accepts `individual`, and if so deduct its cost. An invalid one is free."""
    return budget is None or not individual.derivation or budget.try_consume(individual.used_codons)

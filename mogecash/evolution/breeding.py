"""Creates individuals: random ones for the initial population, and offspring of parents."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from mogecash.config.evolution import EvolutionOptions
from mogecash.evolution import variation
from mogecash.evolution.initialization import GrowInitializer
from mogecash.grammar import Derivation, Genome, Grammar, map_genome
from mogecash.grammar.limits import MAX_CODONS, MAX_DEPTH
from mogecash.grammar.mapping import CODON_VALUE_COUNT, grow_derivation
from mogecash.utils.errors import InputError

_PAPER_POPULATION_SIZE = 250


@dataclass(eq=False)
class Individual:
    """A `genome`, which may end in unused codons, and its `derivation`, which is None if it is invalid.

    `operator` names what created it, and `parent_ids` identifies its parents. The caller assigns `id`.
    """

    genome: Genome
    derivation: Derivation | None
    operator: str
    parent_ids: tuple[int, ...] = ()
    id: int = 0

    @property
    def used_codons(self) -> Genome:
        """The codons that the derivation read, with any wraps written out."""
        return self.derivation.genome if self.derivation else ()


class OffspringGenerator:
    """Creates individuals of `grammar` with the initialization and variation that `options` select."""

    def __init__(self, grammar: Grammar, options: EvolutionOptions, rng: np.random.Generator) -> None:
        self._grammar = grammar
        self._options = options
        self._rng = rng
        self._initializer = GrowInitializer(grammar, rng)
        min_depth = self._initializer.min_depth
        if options.depth < min_depth:
            raise InputError(
                f"The grammar needs {min_depth} levels for any model. Raise --ge depth to that or more."
            )

    def create_individual(
        self, genome: Genome, operator: str, parent_ids: tuple[int, ...] = ()
    ) -> Individual:
        """Return the individual for `genome`, which is invalid if it does not map within the maximum depth.

        `operator` and `parent_ids` record where it came from.
        """
        derivation = map_genome(self._grammar, genome, self._options.wraps)
        if derivation and derivation.depth > self._options.depth:
            derivation = None
        return Individual(genome, derivation, operator, parent_ids)

    def sample_individuals(self, population_size: int = _PAPER_POPULATION_SIZE) -> Iterator[Individual]:
        """Yield random individuals without end. Under pi-grow, they cycle through depths for `population_size`."""
        options = self._options
        max_depth = min(options.initial_depth, options.depth)
        for ramp_depth in cycle(self._initializer.compute_ramp_depths(max_depth, population_size)):
            if options.initialisation == "pi-grow":
                genome = self._initializer.grow_genome(ramp_depth, force_depth=True)
                unused_tail = self._rng.integers(CODON_VALUE_COUNT, size=len(genome) // 2)
                genome += tuple(unused_tail.tolist())
            elif options.depth < MAX_DEPTH:
                genome = self._initializer.grow_genome(options.depth, force_depth=False)
            else:
                genome = grow_derivation(self._grammar, self._rng).genome
            yield self.create_individual(genome, options.initialisation)

    def create_offspring(self, first_parent: Individual, second_parent: Individual) -> Individual:
        """Return a mutated crossover of two valid parents, or without crossover a mutant of `first_parent`."""
        uses_crossover = self._rng.random() < self._options.crossover
        parents = [first_parent, second_parent] if uses_crossover else [first_parent]
        if self._options.variation == "tree":
            unmutated_genome, genome = self._apply_tree_variation(parents)
        else:
            unmutated_genome, genome = self._apply_codon_variation(parents)
        operator = _format_operator(uses_crossover, is_mutated=genome != unmutated_genome)
        parent_ids = tuple(parent.id for parent in parents)
        offspring = self.create_individual(genome, operator, parent_ids)
        if not offspring.derivation and self._options.repair == "yes":
            repaired_genome = grow_derivation(self._grammar, self._rng, prefix=genome).genome
            return self.create_individual(repaired_genome, operator, parent_ids)
        return offspring

    def _apply_tree_variation(self, parents: list[Individual]) -> tuple[Genome, Genome]:
        """Return the genome before and after mutation. Two `parents` are crossed first."""
        parent_trees = [parent.derivation for parent in parents if parent.derivation]
        assert len(parent_trees) == len(parents)
        tree = parent_trees[0]
        if len(parents) == 2:
            tree = variation.cross_subtrees(self._grammar, tree, parent_trees[1], self._rng)
        is_copy = any(tree.phenotype == parent_tree.phenotype for parent_tree in parent_trees)
        mutant = variation.mutate_tree(self._grammar, tree, self._options.mutation, is_copy, self._rng)
        return tree.genome, mutant.genome

    def _apply_codon_variation(self, parents: list[Individual]) -> tuple[Genome, Genome]:
        """Return the genome before and after mutation. Two `parents` are crossed first."""
        genome = parents[0].genome
        if len(parents) == 2:
            # With wraps, a derivation reads more codons than the genome has.
            used_counts = [min(len(parent.genome), len(parent.used_codons)) for parent in parents]
            genome = variation.cross_codons(genome, parents[1].genome, used_counts, self._rng)[:MAX_CODONS]
        derivation = map_genome(self._grammar, genome, self._options.wraps)
        used_count = len(derivation.genome) if derivation else len(genome)
        return genome, variation.mutate_codons(genome, used_count, self._options.mutation, self._rng)


def _format_operator(uses_crossover: bool, is_mutated: bool) -> str:
    if uses_crossover:
        return "crossover and mutation" if is_mutated else "crossover"
    return "mutation" if is_mutated else "copy"

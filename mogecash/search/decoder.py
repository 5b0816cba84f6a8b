"""Decodes a genome into the fit and the decision rules that it stands for, and writes a rule back into one."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from mogecash.evaluation.equivalence import (
    canonicalize_configuration,
    get_predict_time_params,
    strip_predict_time_params,
)
from mogecash.evaluation.problem import Problem
from mogecash.evaluation.records import Candidate
from mogecash.evolution.breeding import Individual
from mogecash.grammar import (
    Configuration,
    Genome,
    Grammar,
    get_allowed_values,
    map_genome,
    parse_phenotype,
    sample_covering_genomes,
    sample_genome,
    set_step_params,
)
from mogecash.grammar.expression import UnknownNameError
from mogecash.models.rules import RULE_STEP, ThresholdGrid
from mogecash.utils.errors import InputError

_MAX_PREDICT_TIME_VALUES = 11
_CACHE_SIZE = 8192
_RATE_TOLERANCE = 0.005
_SURVEY_SAMPLE_COUNT = 60


@dataclass(frozen=True)
class DecodedGenome:
    """What one evaluation of `genome` covers.

    Attributes
    ----------
    configuration : Configuration
        The steps to fit, without the decision rule and without a predict-time parameter.
    predict_time_values : tuple
        The values that the grammar allows for that parameter.
    threshold_grid : ThresholdGrid
        The decision rules that the grammar allows.
    cache_key : hashable
        Equal for all the genomes that this evaluation serves, including those with equivalent configurations.
    """

    genome: Genome
    configuration: Configuration
    predict_time_values: tuple[Any, ...]
    threshold_grid: ThresholdGrid
    cache_key: Hashable


class Decoder:
    """Decodes genomes of `grammar` for `problem`.

    Attributes
    ----------
    excluded_steps : dict
        The reason for each step met so far that the problem rules out.
    first_error : InputError or None
        Why the first invalid genome was invalid.
    """

    def __init__(self, grammar: Grammar, problem: Problem) -> None:
        self.grammar = grammar
        self.excluded_steps: dict[str, str] = {}
        self.first_error: InputError | None = None
        self.decode_genome = lru_cache(_CACHE_SIZE)(self._decode_genome)
        self._problem = problem
        self._threshold_grids: dict[Hashable, ThresholdGrid] = {}

    def get_cache_key(self, genome: Genome) -> Hashable | None:
        """Return the cache key of `genome`, or None if it cannot be decoded."""
        try:
            return self.decode_genome(genome).cache_key
        except UnknownNameError:
            raise
        except InputError as error:
            self.first_error = self.first_error or error
            return None

    def get_phenotype(self, genome: Genome) -> str:
        """Return the text of `genome`, which is empty if it does not map."""
        derivation = map_genome(self.grammar, genome)
        return derivation.phenotype if derivation else ""

    def decode_distinct(self, genomes: Sequence[Genome]) -> list[DecodedGenome]:
        """Return one decoded genome for each distinct cache key among the valid `genomes`."""
        genomes_by_key = {self.get_cache_key(genome): genome for genome in genomes}
        return [self.decode_genome(genome) for key, genome in genomes_by_key.items() if key is not None]

    def survey_grammar(self, rng: np.random.Generator) -> list[DecodedGenome]:
        """Return random decoded genomes that between them use every alternative of the grammar."""
        random_genomes = [sample_genome(self.grammar, rng) for _ in range(_SURVEY_SAMPLE_COUNT)]
        return self.decode_distinct([*random_genomes, *sample_covering_genomes(self.grammar, rng)])

    def apply_candidate(self, individual: Individual, candidate: Candidate) -> Individual:
        """Return `individual` with the decision rule and the predict-time parameter of `candidate` in its genome."""
        genome = individual.used_codons
        steps, has_rule = self._parse_steps(genome)
        configuration, _ = candidate.members[0]
        if predict_time_params := get_predict_time_params(configuration):
            genome = set_step_params(self.grammar, genome, len(steps) - 1, predict_time_params)
        if has_rule:
            genome = set_step_params(self.grammar, genome, -1, {"shift": 0} | candidate.rule.get_params())
        if genome == individual.used_codons:
            return individual
        unused_codons = individual.genome[len(individual.used_codons) :]
        return replace(individual, genome=genome + unused_codons, derivation=map_genome(self.grammar, genome))

    def restrict_to_rate(self, grid: ThresholdGrid) -> ThresholdGrid:
        """Return `grid` with only the problem's rate, if it has one. A rate that is not required yields to `grid`."""
        rate = self._problem.rate
        if rate is None:
            return grid
        if not self._problem.is_rate_required:
            return grid.with_nearest_rate(rate, tolerance=1) or grid
        restricted_grid = grid.with_nearest_rate(rate, _RATE_TOLERANCE)
        if not restricted_grid:
            raise InputError(
                f"The grammar forbids a selection rate of {rate:.4g}. End its models with a step that allows it, "
                f"such as {RULE_STEP}(rate=<real 0.001..0.999 step 0.001>)."
            )
        return restricted_grid

    def _decode_genome(self, genome: Genome) -> DecodedGenome:
        """Return the decoded `genome`, or raise an InputError that says why it is invalid."""
        steps, has_rule = self._parse_steps(genome)
        grid = self._get_threshold_grid(get_allowed_values(self.grammar, genome, -1) if has_rule else {})
        if unsupported := self._problem.cross_validator.find_unsupported_step(steps):
            step_name, reason = unsupported
            self.excluded_steps[step_name] = reason
            raise InputError(
                f"Left out, since {reason}: {step_name}. "
                "Give the grammar a model that is just boosted trees, a tree or a linear model."
            )
        values: Sequence[Any] = ()
        for param_name in get_predict_time_params(steps):
            values = get_allowed_values(self.grammar, genome, len(steps) - 1)[param_name]
            values = values[:: 1 + (len(values) - 1) // _MAX_PREDICT_TIME_VALUES]
        configuration = strip_predict_time_params(steps)
        canonical = canonicalize_configuration(configuration, self._problem.cross_validator.registry.plugins)
        return DecodedGenome(
            genome, configuration, tuple(values), grid, (canonical, tuple(values), grid.journal_key)
        )

    def _get_threshold_grid(self, allowed_values: dict[str, Sequence[Any]]) -> ThresholdGrid:
        key = tuple(allowed_values.items())
        try:
            if key not in self._threshold_grids:
                grid = ThresholdGrid.from_allowed_values(allowed_values)
                self._threshold_grids[key] = self.restrict_to_rate(grid)
        except TypeError:
            raise InputError(f"{RULE_STEP} takes only numbers and words.") from None
        return self._threshold_grids[key]

    def _parse_steps(self, genome: Genome) -> tuple[Configuration, bool]:
        """Return the steps of `genome` before its decision rule, and whether it has such a rule."""
        derivation = map_genome(self.grammar, genome)
        if derivation is None:
            raise InputError("The grammar gives no phenotype within the depth limit.")
        steps = parse_phenotype(derivation.phenotype)
        if len(steps) > 1 and steps[-1].name == RULE_STEP:
            return Configuration(steps[:-1]), True
        return steps, False

"""What the surrogate's sampler knows of configurations before it has seen a result."""

import math

import numpy as np

from mogecash.evaluation.objectives import Objectives
from mogecash.evolution.surrogate_sampler import GenomePrior
from mogecash.grammar import Configuration, Genome, set_step_params
from mogecash.metrics.registry import BUILTIN_METRICS
from mogecash.models.rules import RULE_STEP
from mogecash.search.decoder import Decoder

GAP_PARAM = "toward"
REDIRECTION_PROBABILITY = 0.9  # Below 1, so that every genome of the grammar can still be tried.


class ConfigurationPrior(GenomePrior):
    """The prior for the genomes that `decoder` decodes, in a search on `objectives`."""

    def __init__(self, decoder: Decoder, objectives: Objectives) -> None:
        self._decoder = decoder
        self._gap_names = add_component_gaps(objectives.fairness_constraints)

    def find_text_stop(self, phenotype: str) -> float:
        """Return where the decision rule begins in `phenotype`. All its values are measured, so its genes are inert."""
        offset = phenotype.rfind(RULE_STEP)
        return offset if offset > 0 else math.inf

    def adapt_genome(self, genome: Genome, rng: np.random.Generator) -> Genome:
        """Return `genome`, usually with any tilt toward an irrelevant gap redirected to a gap of the objectives."""
        if not self._gap_names or self._decoder.get_cache_key(genome) is None:
            return genome
        configuration = self._decoder.decode_genome(genome).configuration
        for step_index in find_irrelevant_tilts(configuration, self._gap_names):
            if rng.random() < REDIRECTION_PROBABILITY:
                gap_name = self._gap_names[rng.integers(len(self._gap_names))]
                genome = set_step_params(self._decoder.grammar, genome, step_index, {GAP_PARAM: gap_name})
        return genome


def add_component_gaps(gap_names: list[str]) -> list[str]:
    """Return `gap_names`, followed by the gaps that any of them averages."""
    component_names = [
        name for gap_name in gap_names for name in BUILTIN_METRICS.get_component_metrics(gap_name)
    ]
    return list(dict.fromkeys([*gap_names, *component_names]))


def find_irrelevant_tilts(configuration: Configuration, gap_names: list[str]) -> list[int]:
    """Return the indices of the steps of `configuration` that tilt toward a gap outside `gap_names`."""
    return [
        index
        for index, step in enumerate(configuration)
        if GAP_PARAM in step.kwargs and step.kwargs[GAP_PARAM] not in gap_names
    ]

"""The first trials: the user's genomes, strong known configurations, and one genome of every other learner."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np

from mogecash.config.run_config import parse_option
from mogecash.evaluation.cross_validator import SMALL_TABLE_ROW_COUNT
from mogecash.evaluation.problem import Problem
from mogecash.examples import GRAMMAR_DIRECTORY
from mogecash.grammar import Configuration, Genome, Step, find_nearest_genome, parse_phenotype
from mogecash.models.rules import RULE_STEP
from mogecash.search.decoder import DecodedGenome, Decoder
from mogecash.search.samplers.base import Sampler
from mogecash.search.samplers.prior import GAP_PARAM, add_component_gaps, find_irrelevant_tilts
from mogecash.search.trial import Trial, TrialFactory

# The values of the history's column `operator`.
GIVEN, STARTING, FIRST_OF_LEARNER = "given", "starting genome", "first of its learner"
_NEUTRAL_GENOME_COUNT = 3
# The files' strengths were chosen for two groups. With more, they reverse some group's gap before another's closes.
MANY_GROUPS_TILT_SCALE = 0.6
_WELL_COVERED_GAPS = frozenset({"spd", "aod"})


class WarmStart(NamedTuple):
    """The starting `genomes`, and whether they are so nearly all the known ones that a short search suffices."""

    genomes: list[DecodedGenome]
    is_full: bool


class WarmStartSampler(Sampler):
    """Proposes the queued genomes in order, as trials of `factory`. They are exempt from the budget."""

    def __init__(self, factory: TrialFactory) -> None:
        self._factory = factory
        self._trials: deque[Trial] = deque()

    def __len__(self) -> int:
        return len(self._trials)

    @property
    def queued_genomes(self) -> list[DecodedGenome]:
        """The genomes that `ask` has yet to propose, in order."""
        return [trial.get_decoded() for trial in self._trials]

    def enqueue_genomes(self, genomes: Iterable[Genome], operator: str) -> None:
        """Queue the new ones of `genomes`, whose source is `operator`. Only a learner's first try may be pruned."""
        for genome in genomes:
            if trial := self._factory.create_trial_if_new(genome, operator):
                trial.is_first_try = operator == FIRST_OF_LEARNER
                trial.is_required = trial.is_warm_start = not trial.is_first_try
                self._trials.append(trial)

    def ask(self, count: int) -> list[Trial]:
        """Return the next `count` queued trials, or as many as remain."""
        return [self._trials.popleft() for _ in range(min(count, len(self._trials)))]


def find_warm_start(decoder: Decoder, problem: Problem, rng: np.random.Generator) -> WarmStart:
    """Return the genomes of `decoder`'s grammar that are nearest to the warm start's configurations for `problem`."""
    gap_names = _list_useful_gaps(problem)
    # The files have few lines for the other gaps, so those for SPD stand in.
    spd_substitutes = gap_names[:1] if _WELL_COVERED_GAPS.isdisjoint(gap_names) else []

    tilt_scale = MANY_GROUPS_TILT_SCALE if has_many_groups(problem) else 1

    def find_genomes(configurations: Sequence[Configuration]) -> list[Genome]:
        configurations = [_scale_tilts(configuration, tilt_scale) for configuration in configurations]
        genomes = (find_nearest_valid_genome(decoder, configuration, rng) for configuration in configurations)
        return [genome for genome in genomes if genome]

    is_small = len(problem.split.train_indices) < SMALL_TABLE_ROW_COUNT
    file_name = "warm_start_small.txt" if is_small else "warm_start_large.txt"
    configurations = read_configurations(file_name, gap_names, spd_substitutes)
    genomes = find_genomes(configurations)
    is_full = 2 * len(genomes) >= len(configurations)
    if not is_full:
        genomes += find_genomes(read_configurations("warm_start_fallback.txt", gap_names, spd_substitutes))
    if problem.config.mode == "neutral":  # Subsets of columns pay sooner than more shapes of trees.
        return WarmStart(decoder.decode_distinct(genomes[:_NEUTRAL_GENOME_COUNT]), is_full=False)
    return WarmStart(decoder.decode_distinct(genomes), is_full)


def select_first_tries(
    survey: Sequence[DecodedGenome],
    queued: Sequence[DecodedGenome],
    estimate_cost: Callable[[Configuration], float],
) -> list[Genome]:
    """Return for each learner that `queued` lacks a genome of `survey` at its lower quartile of cost, by cost."""

    def get_cost(decoded: DecodedGenome) -> float:
        return estimate_cost(decoded.configuration)

    genomes_by_learner: dict[str, list[DecodedGenome]] = {}
    for decoded in sorted(survey, key=get_cost):
        genomes_by_learner.setdefault(decoded.configuration.learner.name, []).append(decoded)
    for decoded in queued:
        genomes_by_learner.pop(decoded.configuration.learner.name, None)
    first_tries = [genomes[len(genomes) // 4] for genomes in genomes_by_learner.values()]
    return [decoded.genome for decoded in sorted(first_tries, key=get_cost)]


def has_many_groups(problem: Problem) -> bool:
    """Return whether over two groups of `problem`, in all protected columns, are large enough to steer the search."""
    labels = problem.validation_labels
    counts = [labels.eligible_groups[index, "selection"].sum() for index in labels.cells.protected_indices]
    return bool(sum(counts) > 2)


def _scale_tilts(configuration: Configuration, scale: float) -> Configuration:
    """Return `configuration` with the strength of each tilt multiplied by `scale`."""
    return Configuration(
        step.with_params(strength=scale * step.kwargs["strength"]) if step.name == "Tilt" else step
        for step in configuration
    )


def _list_useful_gaps(problem: Problem) -> list[str]:
    """Return the gaps toward which a tilt may improve the objectives of `problem`."""
    gap_names = problem.objectives.fairness_constraints
    if problem.config.mode == "neutral":
        return []
    if problem.config.mode == "aware":
        # Thresholds by group close any one gap unaided, but AOD averages two.
        gap_names = [name for name in gap_names if name == "aod"]
    return add_component_gaps(gap_names)


def read_configurations(
    file_name: str, gap_names: Sequence[str], spd_substitutes: Sequence[str]
) -> list[Configuration]:
    """Return the configurations in the data file `file_name`, less those that tilt toward none of `gap_names`.

    The tilts toward SPD are first redirected to each of `spd_substitutes` in turn, if there are any.
    """
    substitute_cycle = cycle(spd_substitutes)

    def replace_tilt_gap(step: Step) -> Step:
        if spd_substitutes and step.kwargs.get(GAP_PARAM) == "spd":
            return step.with_params(**{GAP_PARAM: next(substitute_cycle)})
        return step

    lines = parse_option("start", GRAMMAR_DIRECTORY / file_name)
    configurations = [Configuration(map(replace_tilt_gap, parse_phenotype(line))) for line in lines]
    return [
        configuration
        for configuration in configurations
        if not find_irrelevant_tilts(configuration, list(gap_names))
    ]


def find_nearest_valid_genome(
    decoder: Decoder, configuration: Configuration, rng: np.random.Generator
) -> Genome | None:
    """Return the genome nearest to `configuration` that `decoder` accepts, or None. `rng` breaks ties."""
    for target in parse_phenotype(f"{configuration} >> {RULE_STEP}()"), configuration:
        genome = find_nearest_genome(decoder.grammar, target, rng)
        if genome and decoder.get_cache_key(genome):
            return genome
    return None

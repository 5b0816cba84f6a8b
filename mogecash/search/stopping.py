"""When a search ends. Without --generations or --time the rule reads no clock, so a seed reproduces a run."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from mogecash.grammar import Genome, Grammar, map_genome
from mogecash.search.executor import CachedExecutor
from mogecash.search.scheduler import TrialScheduler
from mogecash.storage.journal import Journal

MAX_GENERATIONS = 100
_MIN_NOISE_FRACTION = 0.5
_MIN_RELATIVE_GAIN = 0.01  # On a very large table, gains too small to matter exceed the noise.
_MIN_GENERATIONS_WITHOUT_HYPERVOLUME = 10
_MAX_GENERATIONS_WITHOUT_CANDIDATES = 3
_MIN_GENERATIONS_AFTER_WARM_START = 2
_MIN_GENERATIONS = 6
_MAX_NEIGHBOR_COUNT = 300
_NEIGHBORS_PER_NUMBER = 2


class GenerationSummary(NamedTuple):
    """A completed generation's `trial_count`, and the archive's `hypervolume` and `candidate_count` after it."""

    trial_count: int
    hypervolume: float
    candidate_count: int


@dataclass(frozen=True)
class ConvergenceRule:
    """A search has converged when the later half of its generations has gained too little.

    Attributes
    ----------
    noise : float
        The standard error of the primary objective. A gain below half of it may be chance.
    min_generations : int
        The fewest generations in all.
    min_trial_count : int
        The fewest trials in the later half. Fewer could miss a gain that is one mutation away.
    """

    noise: float
    min_generations: int = _MIN_GENERATIONS_AFTER_WARM_START
    min_trial_count: int = 0

    @classmethod
    def for_grammar(
        cls, noise: float, grammar: Grammar, genomes: Sequence[Genome], has_full_warm_start: bool
    ) -> "ConvergenceRule":
        """Return the rule for `grammar`, of which `genomes` are typical.

        With `has_full_warm_start`, the search begins near the best configurations that are known for the grammar.
        """
        if has_full_warm_start or not genomes:
            return cls(noise)
        neighbor_count = fmean(count_neighbors(grammar, genome) for genome in genomes)
        return cls(noise, _MIN_GENERATIONS, min(round(neighbor_count), _MAX_NEIGHBOR_COUNT))

    def has_converged(self, generations: Sequence[GenerationSummary]) -> bool:
        """Return whether a search with the completed `generations` should end."""
        has_hypervolume = any(generation.hypervolume for generation in generations)
        min_generations = self.min_generations if has_hypervolume else _MIN_GENERATIONS_WITHOUT_HYPERVOLUME
        later_half = generations[len(generations) // 2 :]
        trial_count = sum(generation.trial_count for generation in later_half)
        if len(generations) < min_generations or trial_count < self.min_trial_count:
            return False
        halfway_hypervolume = generations[len(generations) // 2 - 1].hypervolume
        return not is_clear_gain(halfway_hypervolume, generations[-1].hypervolume, self.noise)


def is_clear_gain(old_hypervolume: float, new_hypervolume: float, noise: float) -> bool:
    """Return whether `new_hypervolume` exceeds `old_hypervolume` by enough to matter, and by more than chance.

    `noise` is the standard error of the primary objective.
    """
    min_gain = max(_MIN_NOISE_FRACTION * noise, _MIN_RELATIVE_GAIN * old_hypervolume)
    return new_hypervolume - old_hypervolume > min_gain


def count_neighbors(grammar: Grammar, genome: Genome) -> int:
    """Return how many genomes of `grammar` differ from `genome` in one choice. A number has two neighbours."""
    derivation = map_genome(grammar, genome)
    count = 0
    for node in derivation.nodes if derivation else ():
        rule = grammar.rules[node.rule]
        number_count = len(rule.numeric_values)
        count += len(rule.alternatives) - number_count + min(number_count, _NEIGHBORS_PER_NUMBER + 1) - 1
    return count


class Stopper:
    """Decides when the search on `scheduler`, `executor` and `journal` ends, and records why in `stop_reason`.

    It ends after `max_generations`, if given. With a `convergence_rule` it may end sooner, but not before
    `min_submitted_generations`, which the starting genomes fill.
    """

    def __init__(
        self,
        scheduler: TrialScheduler,
        executor: CachedExecutor,
        journal: Journal,
        max_generations: int | None,
        convergence_rule: ConvergenceRule | None,
        min_submitted_generations: int = 1,
    ) -> None:
        self.stop_reason: str | None = None
        self._scheduler = scheduler
        self._executor = executor
        self._journal = journal
        self._max_generations = max_generations
        self._convergence_rule = convergence_rule
        self._min_submitted_generations = min_submitted_generations

    def should_stop(self, generations: Sequence[GenerationSummary]) -> bool:
        """Return whether no more trials should be submitted, after the completed `generations`."""
        self.stop_reason = self._find_stop_reason(generations)
        return self.stop_reason is not None

    def _find_stop_reason(self, generations: Sequence[GenerationSummary]) -> str | None:
        submitted_count = self._scheduler.batch_count
        if self._scheduler.is_exhausted:
            return "exhausted"
        # A replay costs no fits, and stopping short of its end would lose the earlier run's front.
        if submitted_count and self._executor.is_stopped and not self._journal.is_replaying:
            return "time"
        may_converge = submitted_count >= self._min_submitted_generations
        if may_converge and self._convergence_rule and self._convergence_rule.has_converged(generations):
            return "converged"
        is_futile = (
            len(generations) >= _MAX_GENERATIONS_WITHOUT_CANDIDATES and not generations[-1].candidate_count
        )
        if is_futile or submitted_count == self._max_generations:
            return "generations"
        return None

"""Records each generation of a search in the journal, and reports the search's progress."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mogecash.evaluation.records import Candidate
from mogecash.evolution.sampler import EvaluatedIndividual
from mogecash.grammar import Configuration
from mogecash.search.archive import ParetoArchive, compute_losses
from mogecash.search.clock import Clock
from mogecash.search.decoder import Decoder
from mogecash.search.executor import CachedExecutor
from mogecash.search.stopping import GenerationSummary
from mogecash.search.trial import Trial, TrialState
from mogecash.storage.journal import Journal
from mogecash.storage.journal_schema import GenerationEvent, ProgressEvent, StoredIndividual, StoredSurvivor

_DECIMALS = 6


class Progress(NamedTuple):
    """The totals of a search in its `generation`. `best_value` is that of the primary objective."""

    generation: int
    fit_count: int
    screened_count: int
    ensemble_count: int
    failure_count: int
    hypervolume: float
    best_value: float | None


def measure_progress(generation: int, executor: CachedExecutor, archive: ParetoArchive) -> Progress:
    """Return the progress in `generation` of the search that uses `executor` and `archive`."""
    counts = [executor.counts[key] for key in ("fit", "screen", "sweep", "failed")]
    return Progress._make([generation, *counts, archive.hypervolume, archive.best_value])


class SearchHistory:
    """Writes to `journal` the generations of the search that uses `executor` and `archive`.

    Attributes
    ----------
    generations : list of GenerationSummary
        The completed generations.
    trial_ids_by_configuration : dict
        The ids of the trials for which each full fit was made.
    trial_counts_by_learner : Counter
        The number of valid trials of each learner.
    fitted_candidates : list of Candidate
        The models of all the full fits if `retains_candidates`, and otherwise none.
    on_generation : callable
        Called after each generation.
    constant_candidates : sequence of Candidate
        The first models that decide every row alike. They are offered only if the search finds no other.
    """

    def __init__(
        self,
        journal: Journal,
        clock: Clock,
        decoder: Decoder,
        executor: CachedExecutor,
        archive: ParetoArchive,
        retains_candidates: bool,
    ) -> None:
        self.generations: list[GenerationSummary] = []
        self.trial_ids_by_configuration: dict[Configuration, list[int]] = defaultdict(list)
        self.trial_counts_by_learner: Counter[str] = Counter()
        self.fitted_candidates: list[Candidate] = []
        self.on_generation: Callable[[], None] = lambda: None
        self.constant_candidates: Sequence[Candidate] = ()
        self._retains_candidates = retains_candidates
        self._journal = journal
        self._clock = clock
        self._decoder = decoder
        self._executor = executor
        self._archive = archive

    def append_generation(self, trials: Sequence[Trial], population: Sequence[EvaluatedIndividual]) -> None:
        """Record a generation of `trials`, which may be empty, and the `population` that survived it."""
        self.generations.append(GenerationSummary(len(trials), self._archive.hypervolume, len(self._archive)))
        for trial in trials:
            if trial.decoded:
                self.trial_counts_by_learner[trial.decoded.configuration.learner.name] += 1
            if trial.evaluation_split == "validation":
                self._record_full_fit(trial)
        generation = len(self.generations)
        event = GenerationEvent(
            individuals=tuple(map(self._encode_trial, trials)),
            population=tuple(
                StoredSurvivor(member.individual.id, _round_values(member.objective_values))
                for member in population
            ),
            generation=generation,
        )
        progress = measure_progress(generation, self._executor, self._archive)
        progress_event = ProgressEvent(**progress._asdict(), seconds=round(self._clock.elapsed, 3))
        self._journal.append_generation(event if trials else None, progress_event)
        self.on_generation()

    def _record_full_fit(self, trial: Trial) -> None:
        for configuration in trial.fitted_configurations:
            self.trial_ids_by_configuration[configuration].append(trial.individual.id)
        if trial.state is TrialState.CONSTANT:
            self.constant_candidates = self.constant_candidates or trial.candidates
        elif self._retains_candidates:
            self.fitted_candidates += trial.candidates

    def _encode_trial(self, trial: Trial) -> StoredIndividual:
        """Return the stored form of `trial`, with its best decision rule by the primary objective."""
        individual = trial.individual
        best = None
        if trial.candidates:
            objectives = self._archive.objectives
            primary_losses = compute_losses(objectives, trial.candidates)[:, objectives.primary_index]
            best = trial.candidates[int(primary_losses.argmin())]
            individual = self._decoder.apply_candidate(individual, best)
        derivation = individual.derivation
        # Wraps are written out, so that the genome maps with no options.
        codons = individual.used_codons + individual.genome[len(individual.used_codons) :]
        return StoredIndividual(
            id=individual.id,
            genome=" ".join(map(str, codons)),
            parent_ids=individual.parent_ids,
            operator=individual.operator,
            depth=derivation.depth if derivation else None,
            used_codon_count=len(derivation.genome) if derivation else None,
            learner=trial.decoded.configuration.learner.name if trial.decoded else None,
            configuration=derivation.phenotype if derivation else None,
            state=trial.state.value,
            evaluation_split=trial.evaluation_split,
            objective_values=_round_values(best.objective_values) if best else None,
        )


def _round_values(values: Sequence[float]) -> tuple[float, ...]:
    return tuple(round(value, _DECIMALS) for value in values)

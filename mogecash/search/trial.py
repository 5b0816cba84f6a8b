"""A trial: one individual, from its proposal by a sampler to its result."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice

from mogecash.evaluation.records import Candidate, Evaluation
from mogecash.evolution.breeding import Individual, OffspringGenerator
from mogecash.grammar import Configuration, Genome
from mogecash.search.decoder import DecodedGenome, Decoder


class TrialState(StrEnum):
    """How far a trial has got. The values are those of the history's column `fate`."""

    WAITING = "waiting"
    INVALID = "invalid"
    SCREENED = "screened out"  # Final unless a pruner promotes the trial.
    FITTED = "fitted"
    CONSTANT = "constant"
    FAILED = "failed"
    TIMEOUT = "timeout"
    CRASHED = "crashed"
    STOPPED = "stopped"


@dataclass(eq=False)
class Trial:
    """An `individual` and its results.

    Attributes
    ----------
    decoded : DecodedGenome or None
        What to evaluate. It is None for an invalid genome.
    is_required : bool
        Whether the trial is fitted in full whatever screening would show.
    is_warm_start : bool
        Whether its fit remains available to ensembles throughout the search.
    is_first_try : bool
        Whether it only makes sure that its learner is tried.
    candidates : sequence of Candidate
        The models from its latest evaluation, which was on the rows that `evaluation_split` names.
    screening_candidates : sequence of Candidate
        The models from its screening, which was on the rows that `screening_split` names.
    """

    individual: Individual
    decoded: DecodedGenome | None
    is_required: bool = False
    is_warm_start: bool = False
    is_first_try: bool = False
    state: TrialState = TrialState.WAITING
    candidates: Sequence[Candidate] = ()
    evaluation_split: str = ""
    screening_candidates: Sequence[Candidate] = ()
    screening_split: str = ""

    def get_decoded(self) -> DecodedGenome:
        """Return `decoded`, for a trial that is known to be valid."""
        assert self.decoded is not None
        return self.decoded

    @property
    def fitted_configurations(self) -> list[Configuration]:
        """The distinct configurations of `candidates`: one for each useful value of a predict-time parameter."""
        return list(dict.fromkeys(candidate.members[0][0] for candidate in self.candidates))

    def set_screening_result(self, evaluation: Evaluation | None, split_name: str) -> None:
        """Record the `evaluation` on the rows called `split_name`. None means that it was cancelled."""
        if not self.is_required:  # Otherwise the full fit gives the state, and it may have ended already.
            self._set_result(evaluation, TrialState.SCREENED, split_name)
        self.screening_candidates = evaluation.candidates if evaluation else ()
        self.screening_split = split_name

    def set_fit_result(self, evaluation: Evaluation | None) -> None:
        """Record the `evaluation` on all the validation rows. None means that it was cancelled."""
        self._set_result(evaluation, TrialState.FITTED, "validation")

    def _set_result(self, evaluation: Evaluation | None, success_state: TrialState, split_name: str) -> None:
        if evaluation is None or evaluation.status != "ok":
            self.state = TrialState(evaluation.status) if evaluation else TrialState.STOPPED
            self.evaluation_split = ""
            self.candidates = ()
            return
        is_constant = bool(evaluation.message) or not evaluation.candidates
        self.state = TrialState.CONSTANT if is_constant else success_state
        self.evaluation_split = split_name
        self.candidates = evaluation.candidates


def filter_fitted(trials: Iterable[Trial]) -> list[Trial]:
    """Return the `trials` whose full fit gave models."""
    return [trial for trial in trials if trial.state is TrialState.FITTED]


def collect_candidates(trials: Iterable[Trial]) -> list[Candidate]:
    """Return the models from the full fits of `trials`."""
    return [candidate for trial in filter_fitted(trials) for candidate in trial.candidates]


class TrialFactory:
    """Creates the trials of all the samplers of a search, so that ids are unique and no evaluation is repeated."""

    def __init__(self, decoder: Decoder, offspring_generator: OffspringGenerator) -> None:
        self.decoder = decoder
        self._offspring_generator = offspring_generator
        self._used_keys: set[Hashable] = set()
        self._trial_count = 0

    def get_unused_key(self, genome: Genome) -> Hashable | None:
        """Return the cache key of `genome`, or None if it is invalid or an earlier trial has that key."""
        key = self.decoder.get_cache_key(genome)
        return None if key in self._used_keys else key

    def create_trial(self, individual: Individual) -> Trial:
        """Return a trial for `individual`, and assign its id."""
        self._trial_count += 1
        individual.id = self._trial_count
        if not individual.derivation:
            return Trial(individual, None, state=TrialState.INVALID)
        decoded = self.decoder.decode_genome(individual.used_codons)
        self._used_keys.add(decoded.cache_key)
        return Trial(individual, decoded)

    def create_trial_if_new(self, genome: Genome, operator: str) -> Trial | None:
        """Return a trial for `genome`, whose source is `operator`, or None if it is invalid or not new."""
        individual = self._offspring_generator.create_individual(genome, operator)
        if not individual.derivation or self.get_unused_key(individual.used_codons) is None:
            return None
        return self.create_trial(individual)

    def create_required_trials(self, genomes: Iterable[Genome], operator: str, max_count: int) -> list[Trial]:
        """Return trials that skip screening, for the first `max_count` new `genomes`, whose source is `operator`."""
        optional_trials = (self.create_trial_if_new(genome, operator) for genome in genomes)
        trials = list(islice(filter(None, optional_trials), max_count))
        for trial in trials:
            trial.is_required = True
        return trials

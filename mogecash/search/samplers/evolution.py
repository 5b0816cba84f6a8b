"""The samplers that draw from the whole grammar: random search, and evolution with or without a surrogate."""

from collections.abc import Iterator, Sequence
from statistics import median

import numpy as np

from mogecash.evaluation.objectives import Objectives
from mogecash.evaluation.records import Candidate
from mogecash.evolution.sampler import Budget, EvaluatedIndividual, NSGA2Sampler
from mogecash.evolution.surrogate_sampler import SurrogateSampler
from mogecash.grammar import Configuration
from mogecash.search.archive import compute_losses
from mogecash.search.samplers.base import Sampler
from mogecash.search.trial import Trial, TrialFactory, TrialState, filter_fitted
from mogecash.utils.typing import Floats


class RandomSampler(Sampler):
    """Makes trials with `factory` from the genomes of `optimizer` that `budget` affords.

    The optimizer is told nothing, so it has no parents and draws every genome at random.
    """

    def __init__(self, optimizer: NSGA2Sampler, factory: TrialFactory, budget: Budget | None) -> None:
        self._optimizer = optimizer
        self._factory = factory
        self._budget = budget

    def ask(self, count: int) -> list[Trial]:
        """Return up to `count` trials, and none only if the grammar is exhausted."""
        individuals = self._optimizer.ask(count, self._factory.get_unused_key, self._budget)
        return [self._factory.create_trial(individual) for individual in individuals]


class EvolutionSampler(RandomSampler):
    """Tells `optimizer` the results on `objectives`, so that it breeds from the best trials.

    With `waits_for_results`, it adds no random genomes to a first generation that another sampler has started.
    """

    def __init__(
        self,
        optimizer: NSGA2Sampler,
        factory: TrialFactory,
        budget: Budget | None,
        objectives: Objectives,
        waits_for_results: bool = False,
    ) -> None:
        super().__init__(optimizer, factory, budget)
        self._objectives = objectives
        self._is_waiting = waits_for_results
        self._sample_biases: list[float] = []

    def ask(self, count: int) -> list[Trial]:
        """Return up to `count` trials, or none while this sampler waits for the first results."""
        return [] if self._is_waiting else super().ask(count)

    def tell(self, trials: Sequence[Trial]) -> None:
        """Merge `trials` into the population, and teach the surrogate, if there is one."""
        self._is_waiting = False
        self._optimizer.tell([member for trial in trials for member in self._iter_members(trial)])
        if isinstance(self._optimizer, SurrogateSampler):
            self._record_sample_biases(trials)
            for trial in trials:
                if trial.decoded:
                    self._optimizer.observe(trial.individual, self._estimate_losses(trial))

    @property
    def population(self) -> Sequence[EvaluatedIndividual]:
        """The individuals that NSGA-II retains, best first."""
        return self._optimizer.population

    def list_parent_fits(self) -> set[Configuration]:
        """Return the configurations of `population`."""
        decode_genome = self._factory.decoder.decode_genome
        return {decode_genome(member.individual.used_codons).configuration for member in self.population}

    def _iter_members(self, trial: Trial) -> Iterator[EvaluatedIndividual]:
        """Yield `trial` as a few of its best decision rules, each written into its genome."""
        candidates = _get_selection_candidates(trial)
        if not candidates:
            return
        objectives = self._objectives
        losses = compute_losses(objectives, candidates)
        indices = objectives.select_nontrivial(losses)
        for index in indices[
            objectives.select_diverse(losses[indices], 2 + len(objectives.secondary_indices))
        ]:
            candidate = candidates[index]
            yield EvaluatedIndividual(
                self._factory.decoder.apply_candidate(trial.individual, candidate),
                objectives.penalize_infeasible(losses[[index]])[0],
                candidate.lexicase_errors,
                candidate.objective_values,
            )

    def _record_sample_biases(self, trials: Sequence[Trial]) -> None:
        """Record how much worse the primary objective was on the sample, for the `trials` that have both results."""
        for trial in filter_fitted(trials):
            if trial.screening_split == "sample" and trial.screening_candidates:
                sample_loss = self._find_best_loss(trial.screening_candidates)
                self._sample_biases.append(sample_loss - self._find_best_loss(trial.candidates))

    def _find_best_loss(self, candidates: Sequence[Candidate]) -> float:
        return float(compute_losses(self._objectives, candidates)[:, self._objectives.primary_index].min())

    def _estimate_losses(self, trial: Trial) -> Floats:
        """Return the losses of the models of `trial`. Results on a sample are corrected for their typical bias."""
        is_sampled = trial.state is TrialState.SCREENED and trial.screening_split == "sample"
        losses = compute_losses(
            self._objectives, trial.candidates if is_sampled else _get_selection_candidates(trial)
        )
        if is_sampled and self._sample_biases:
            losses[:, self._objectives.primary_index] -= median(self._sample_biases)
        return self._objectives.price_violations(losses[np.isfinite(losses).all(axis=1)])


def _get_selection_candidates(trial: Trial) -> Sequence[Candidate]:
    """Return the candidates by which `trial` competes as a parent. One that could memorize rows uses training rows."""
    if trial.screening_split == "training":
        return trial.screening_candidates
    return trial.candidates if trial.state is TrialState.FITTED else ()

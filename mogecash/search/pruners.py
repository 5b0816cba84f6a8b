"""Pruners: which trials are first screened on part of the rows, and which of those then get a full fit."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from mogecash.evaluation.objectives import Objectives, compute_non_dominated_mask
from mogecash.grammar import Configuration
from mogecash.search.archive import ParetoArchive, compute_losses
from mogecash.search.budget import CostBudget
from mogecash.search.trial import Trial, TrialState
from mogecash.utils.typing import Floats

PROMOTED_FRACTION = 0.25

ConfigurationFilter = Callable[[Configuration], bool]


class Pruner(Protocol):
    """Screens trials on the rows that `split_name` names."""

    split_name: str

    def should_screen(self, trial: Trial) -> bool:
        """Return whether this pruner screens the valid `trial`."""

    def select_trials(self, trials: Sequence[Trial]) -> list[Trial]:
        """Return the optional ones of the screened `trials` that get a full fit, the most promising first."""


class SuccessiveHalvingPruner:
    """Promotes the trials that come nearest to the front of all results on a sample of rows.

    The warm start is screened too, since a trial that it dominates is not worth a full fit. A learner's first try
    is untuned and often costly, so it is promoted only if it beats the warm start in the primary objective.

    Parameters
    ----------
    objectives : Objectives
    budget : CostBudget
        For the full fits.
    tolerance : float
        A trial within this distance of the front may be promoted even if it is not among the best quarter.
    is_slow : callable
        Whether a configuration predicts slowly. Those cost the most and join no ensemble, so they are promoted
        only while one of them has the best primary objective on the sample.
    """

    split_name = "sample"

    def __init__(
        self,
        objectives: Objectives,
        budget: CostBudget,
        tolerance: float,
        is_slow: ConfigurationFilter,
    ) -> None:
        self._objectives = objectives
        self._budget = budget
        self._tolerance = tolerance
        self._is_slow = is_slow
        self._front_losses: Floats = np.empty((0, len(objectives.names)))
        self._best_loss = math.inf
        self._is_best_slow = False

    def should_screen(self, trial: Trial) -> bool:
        """Return whether `trial` is optional, or belongs to the warm start."""
        return trial.is_warm_start or not trial.is_required

    def select_trials(self, trials: Sequence[Trial]) -> list[Trial]:
        """Return the optional `trials` that are near the sample's front and affordable, nearest first."""
        self._budget.start_generation()
        ranked_trials = self._rank_trials([trial for trial in trials if trial.screening_candidates])
        min_count = math.ceil(PROMOTED_FRACTION * len(trials))
        selected = [
            trial
            for rank, (distance, trial) in enumerate(ranked_trials)
            if rank < min_count or distance <= self._tolerance
        ]
        if warm_start_losses := [self._find_best_loss(trial) for trial in trials if trial.is_warm_start]:
            max_loss = min(warm_start_losses) - self._tolerance
            selected = [
                trial
                for trial in selected
                if not trial.is_first_try or self._find_best_loss(trial) < max_loss
            ]
        if not len(self._front_losses):
            # The sample may lack the rows that an objective needs, and then it says nothing of a trial.
            selected = [trial for trial in trials if trial.state is TrialState.CONSTANT]
        return [
            trial
            for trial in selected
            if not trial.is_required and self._budget.try_consume(trial.get_decoded().genome)
        ]

    def _find_best_loss(self, trial: Trial) -> float:
        """Return the least primary loss of `trial` on the sample."""
        losses = compute_losses(self._objectives, trial.screening_candidates)
        return float(losses[:, self._objectives.primary_index].min(initial=math.inf))

    def _rank_trials(self, trials: Sequence[Trial]) -> list[tuple[float, Trial]]:
        """Add `trials` to the sample's front, and return the eligible ones with their distances, nearest first."""
        if not trials:
            return []
        losses_by_trial = [compute_losses(self._objectives, trial.screening_candidates) for trial in trials]
        pooled_losses = np.vstack([self._front_losses, *losses_by_trial])
        self._front_losses = pooled_losses[compute_non_dominated_mask(pooled_losses)]
        slow_flags = [self._is_slow(trial.get_decoded().configuration) for trial in trials]
        for loss, is_slow in zip(map(self._find_best_loss, trials), slow_flags, strict=True):
            self._best_loss, self._is_best_slow = min((self._best_loss, self._is_best_slow), (loss, is_slow))
        distances = compute_distances_to_front(self._objectives, losses_by_trial, self._front_losses)
        return [
            (distances[index], trials[index])
            for index in np.argsort(distances, kind="stable")
            if self._is_best_slow or not slow_flags[index]
        ]


class TrainingFrontPruner:
    """Screens on the training rows those configurations that `can_memorize` validation rows in their parameters.

    Evolution then goes by the training rows. With `prunes`, only a trial that extends the front on those rows is
    promoted, and otherwise all are.
    """

    split_name = "training"

    def __init__(self, objectives: Objectives, can_memorize: ConfigurationFilter, prunes: bool) -> None:
        self._archive = ParetoArchive(objectives)
        self._can_memorize = can_memorize
        self._prunes = prunes

    def should_screen(self, trial: Trial) -> bool:
        """Return whether the parameters of `trial` can memorize rows."""
        return self._can_memorize(trial.get_decoded().configuration)

    def select_trials(self, trials: Sequence[Trial]) -> list[Trial]:
        """Return the optional `trials` that the earlier batches do not dominate."""
        selected = [
            trial
            for trial in trials
            if trial.screening_candidates
            and not trial.is_required
            and (not self._prunes or self._archive.filter_non_dominated(trial.screening_candidates))
        ]
        self._archive.add_candidates(
            [candidate for trial in trials for candidate in trial.screening_candidates]
        )
        return selected


def compute_distances_to_front(
    objectives: Objectives, losses_by_trial: Sequence[Floats], front_losses: Floats
) -> Floats:
    """Return how far each matrix in `losses_by_trial` is from `front_losses`, in the primary objective.

    Each model is compared with the best on the front that is as good in one other objective. A trial's distance is
    that of its nearest model, so it need be near the front in only one region.
    """
    primary_index = objectives.primary_index
    nontrivial_losses = [losses[objectives.select_nontrivial(losses)] for losses in losses_by_trial]
    trial_indices = np.repeat(np.arange(len(nontrivial_losses)), list(map(len, nontrivial_losses)))
    losses = np.vstack(nontrivial_losses)
    rival_losses = np.full(len(losses), front_losses[:, primary_index].min())
    for index in objectives.secondary_indices:
        best_losses = _find_best_under_bounds(front_losses[:, [primary_index, index]], losses[:, index])
        rival_losses = np.maximum(rival_losses, best_losses)
    distances = np.full(len(losses_by_trial), np.inf)
    np.minimum.at(
        distances, trial_indices, objectives.price_violations(losses)[:, primary_index] - rival_losses
    )
    return distances


def _find_best_under_bounds(loss_pairs: Floats, bounds: Floats) -> Floats:
    """Return the least primary loss among the (primary, secondary) `loss_pairs` under each of the secondary `bounds`.

    For a bound below all the pairs, return the primary loss of the pair with the least secondary loss.
    """
    primary_losses, secondary_losses = loss_pairs[np.lexsort(loss_pairs.T)].T
    indices = np.maximum(np.searchsorted(secondary_losses, bounds, side="right") - 1, 0)
    return np.minimum.accumulate(primary_losses)[indices]

"""Weighted averages of cached fits. Each costs one threshold search, and no fit."""

import math
from collections.abc import Callable, Collection, Sequence
from statistics import fmean
from typing import NamedTuple, TypeVar

import numpy as np

from mogecash.evaluation.evaluator import EvaluationTask
from mogecash.evaluation.records import Candidate, EnsembleMembers
from mogecash.grammar import Configuration
from mogecash.models.rules import ThresholdGrid
from mogecash.search.archive import ParetoArchive
from mogecash.search.executor import CachedExecutor
from mogecash.search.stopping import is_clear_gain
from mogecash.search.trial import Trial, filter_fitted

ROUND_COUNT = 2  # In each pass. A round builds on the ensembles of the last.
MAX_PASS_COUNT = 8  # In each generation.
# Thresholds by group make each threshold search costlier.
ROUND_SIZES_BY_MODE = {"neutral": 24, "blind": 24, "inferred": 8, "aware": 5}
_WEIGHT_STEP_COUNT = 20
_PARTNER_WEIGHTS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.75)
_ATTEMPTS_PER_ENSEMBLE = 6

T = TypeVar("T")


class _EnsembleBase(NamedTuple):
    """The `members` of a model on the front, and the `partner_pools` from which one more may join it under `grid`."""

    grid: ThresholdGrid
    members: EnsembleMembers
    partner_pools: list[list[Configuration]]


class Ensembler:
    """Evaluates `round_size` ensembles at a time on `executor`, from the fits that `can_be_ensembled`.

    Fits are averaged only under decision rules that the grammar gives to every one of them. `generation_seconds`
    estimates the work on one generation's ensembles. `noise` is the standard error of the primary objective.
    """

    def __init__(
        self,
        executor: CachedExecutor,
        round_size: int,
        can_be_ensembled: Callable[[Configuration], bool],
        rng: np.random.Generator,
        noise: float,
    ) -> None:
        self.generation_seconds = math.inf
        self._executor = executor
        self._round_size = round_size
        self._can_be_ensembled = can_be_ensembled
        self._rng = rng
        self._noise = noise
        self._grids_by_fit: dict[Configuration, list[ThresholdGrid]] = {}
        self._latest_fits: list[Configuration] = []
        self._warm_start_fits: set[Configuration] = set()
        self._evaluated_keys: set[tuple[EnsembleMembers, str]] = set()

    def add_trials(self, trials: Sequence[Trial]) -> None:
        """Make the fits of a generation's `trials` available to ensembles."""
        self._latest_fits = []
        for trial in filter_fitted(trials):
            configurations = trial.fitted_configurations
            self._latest_fits.append(configurations[0])
            if trial.is_warm_start:
                self._warm_start_fits.update(configurations)
            for configuration in configurations:
                self._grids_by_fit.setdefault(configuration, []).append(trial.get_decoded().threshold_grid)

    def extend_archive(self, archive: ParetoArchive) -> None:
        """Add ensembles to `archive`, in passes that continue while they clearly raise its hypervolume."""
        for _ in range(MAX_PASS_COUNT):
            previous_hypervolume = archive.hypervolume
            for _ in range(ROUND_COUNT):
                archive.add_candidates(self.evaluate_ensembles(archive))
            if not is_clear_gain(previous_hypervolume, archive.hypervolume, self._noise):
                break

    def evaluate_ensembles(self, archive: ParetoArchive) -> list[Candidate]:
        """Return the candidates of one round that improve `archive`. Each adds a fit to a model of its front."""
        tasks = self._propose_tasks(archive.front)
        # Ensembles are many, so the journal stores only the candidates that improve the archive.
        evaluations = list(filter(None, self._executor.run_tasks(tasks, archive.filter_non_dominated)))
        if evaluations:
            mean_seconds = fmean(evaluation.seconds for evaluation in evaluations)
            self.generation_seconds = ROUND_COUNT * self._round_size * mean_seconds
        elif not tasks and self.generation_seconds == math.inf:
            self.generation_seconds = 0
        return [candidate for evaluation in evaluations for candidate in evaluation.candidates]

    def evict_fits_except(self, used_fits: Collection[Configuration]) -> None:
        """Drop every fit but `used_fits` and those of the warm start, here and in the executor."""
        retained = self._warm_start_fits.union(used_fits)
        self._grids_by_fit = {fit: grids for fit, grids in self._grids_by_fit.items() if fit in retained}
        self._executor.evict_except(self._grids_by_fit)

    def _propose_tasks(self, front: Sequence[Candidate]) -> list[EvaluationTask]:
        bases = self._list_bases(front)
        tasks: list[EvaluationTask] = []
        for _ in range(_ATTEMPTS_PER_ENSEMBLE * self._round_size):
            if not bases or len(tasks) == self._round_size:
                break
            grid, members, partner_pools = self._draw_item(bases)
            partner = self._draw_item(self._draw_item(partner_pools))
            members = add_member(members, partner, self._draw_item(_PARTNER_WEIGHTS), grid.max_ensemble_size)
            key = (members, grid.journal_key)
            if len(members) > 1 and key not in self._evaluated_keys:
                self._evaluated_keys.add(key)
                tasks.append(EvaluationTask("sweep", members, grid))
        return tasks

    def _list_bases(self, front: Sequence[Candidate]) -> list[_EnsembleBase]:
        """Return each model of `front` with each grid that allows ensembles of its members."""
        fits_by_grid_key: dict[str, dict[Configuration, ThresholdGrid]] = {}
        for fit, grids in self._grids_by_fit.items():
            for grid in grids:
                if grid.max_ensemble_size > 1 and self._can_be_ensembled(fit):
                    fits_by_grid_key.setdefault(grid.journal_key, {})[fit] = grid
        bases = []
        for fits in fits_by_grid_key.values():
            grid = next(iter(fits.values()))
            models = [model.members for model in front if all(fit in fits for fit, _ in model.members)]
            pools = (
                [fit for fit in self._latest_fits if fit in fits],
                [fit for members in models for fit, _ in members],
                list(fits),
            )
            bases += [_EnsembleBase(grid, members, [pool for pool in pools if pool]) for members in models]
        return bases

    def _draw_item(self, items: Sequence[T]) -> T:
        return items[int(self._rng.integers(len(items)))]


def add_member(
    members: EnsembleMembers, partner: Configuration, weight: float, max_size: int
) -> EnsembleMembers:
    """Return `members` averaged with `partner`, which gets `weight`. Beyond `max_size`, the lightest others go.

    The weights are rounded to twentieths.
    """
    weights = {fit: member_weight * (1 - weight) for fit, member_weight in members}
    weights[partner] = weights.get(partner, 0) + weight
    heaviest_fits = sorted(weights, key=lambda fit: (fit != partner, -weights[fit]))[:max_size]
    fits = sorted(heaviest_fits, key=str)
    totals = np.cumsum([weights[fit] for fit in fits])
    step_counts = np.diff(np.rint(totals / totals[-1] * _WEIGHT_STEP_COUNT), prepend=0).tolist()
    return tuple(
        (fit, count / _WEIGHT_STEP_COUNT) for fit, count in zip(fits, step_counts, strict=True) if count
    )

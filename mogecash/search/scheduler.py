"""Takes batches of trials through screening and full fits, several batches at a time so that no worker waits."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mogecash.evaluation.evaluator import EvaluationTask
from mogecash.evaluation.records import Stage
from mogecash.grammar import Configuration
from mogecash.search.executor import CachedExecutor, TaskBatch
from mogecash.search.pruners import Pruner
from mogecash.search.trial import Trial

_SEQUENTIAL_BATCH_COUNT = 2  # These gain the most, and many default runs end with them.
LONG_SEARCH_TRIAL_COUNT = 190  # Before that, breeding from an older population costs more than it saves.
_MAX_LAG = 4


class Lag(NamedTuple):
    """How many of the latest batches may still be in screening, and unfinished, when the next is submitted."""

    screening: int = 0
    fitting: int = 0


def compute_lag(batch_number: int, batch_size: int) -> Lag:
    """Return the lag after the batch `batch_number`, in a search whose batches have up to `batch_size` trials.

    It depends on neither the workers nor the length of the run, so results do not depend on --jobs or on a resume.
    """
    if batch_number <= _SEQUENTIAL_BATCH_COUNT:
        return Lag()
    if batch_number * batch_size < LONG_SEARCH_TRIAL_COUNT:
        return Lag(0, 1)
    # Many workers finish a batch's other fits long before its longest.
    return Lag(1, min(2 + batch_number // 8, _MAX_LAG))


@dataclass
class _TrialBatch:
    """The `trials` of one call of `submit_trials`, with their running `screenings` and `fits`."""

    trials: list[Trial]
    screenings: list[tuple[Pruner, list[Trial], TaskBatch]] = field(default_factory=list)
    fits: deque[tuple[list[Trial], TaskBatch]] = field(default_factory=deque)
    deferred: list[Trial] = field(default_factory=list)  # These wait for the scores of another trial's fit.


class TrialScheduler:
    """Evaluates trials on `executor`. The first of `pruners` that accepts a trial screens it.

    The full fit of a required trial does not wait for its screening.

    Parameters
    ----------
    executor : CachedExecutor
    pruners : sequence of Pruner
    estimate_cost : callable
        The estimated seconds of a configuration at a stage.
    get_lag : callable
        The lag after a batch, given its number, from 1.
    reuses_scores : bool
        Whether scores suffice to evaluate a cached fit under other decision rules.
    is_timed : bool
        Whether the search has a time limit. The first batch's unconditional fits then run before all else.
    """

    def __init__(
        self,
        executor: CachedExecutor,
        pruners: Sequence[Pruner],
        estimate_cost: Callable[[Configuration, Stage], float],
        get_lag: Callable[[int], Lag],
        reuses_scores: bool = True,
        is_timed: bool = False,
    ) -> None:
        self.batch_count = 0
        self.is_exhausted = False
        self._executor = executor
        self._pruners = pruners
        self._estimate_cost = estimate_cost
        self._get_lag = get_lag
        self._reuses_scores = reuses_scores
        self._is_timed = is_timed
        self._batches: deque[_TrialBatch] = deque()

    def submit_trials(self, trials: list[Trial]) -> None:
        """Start `trials` as one batch. An empty list means that the samplers are exhausted."""
        if not trials:
            self.is_exhausted = True
            return
        self.batch_count += 1
        batch = _TrialBatch(trials)
        self._batches.append(batch)
        trials_by_pruner: dict[Pruner, list[Trial]] = {}
        unconditional_trials = []
        for trial in trials:
            if trial.decoded:
                pruner = next((pruner for pruner in self._pruners if pruner.should_screen(trial)), None)
                if pruner:
                    trials_by_pruner.setdefault(pruner, []).append(trial)
                if trial.is_required or not pruner:
                    unconditional_trials.append(trial)
        if self._is_timed and self.batch_count == 1:
            self._submit_fits(batch, unconditional_trials)
            self._collect_fits(batch)
            self._submit_screenings(batch, trials_by_pruner)
        else:
            # Screenings come first, so that the workers have fits to make while the pruners choose.
            self._submit_screenings(batch, trials_by_pruner)
            self._submit_fits(batch, unconditional_trials)

    def collect_batches(self) -> Iterator[list[Trial]]:
        """Wait for the batches that are due, and yield the trials of each, oldest first."""
        return self._collect_beyond(self._get_lag(self.batch_count))

    def collect_remaining_batches(self) -> Iterator[list[Trial]]:
        """Wait for all the batches, and yield the trials of each, oldest first."""
        return self._collect_beyond(Lag())

    def _collect_beyond(self, lag: Lag) -> Iterator[list[Trial]]:
        for batch in list(self._batches)[: len(self._batches) - lag.screening]:
            self._promote_trials(batch)
        while len(self._batches) > lag.fitting:
            batch = self._batches.popleft()
            self._collect_fits(batch)
            yield batch.trials

    def _submit_screenings(self, batch: _TrialBatch, trials_by_pruner: dict[Pruner, list[Trial]]) -> None:
        for pruner in self._pruners:
            if trials := trials_by_pruner.get(pruner):
                tasks = [self._build_task(trial, "screen") for trial in trials]
                batch.screenings.append((pruner, trials, self._executor.submit_tasks(tasks)))

    def _promote_trials(self, batch: _TrialBatch) -> None:
        """Wait for the screenings of `batch`, and start the full fits that their pruners select."""
        for pruner, trials, tasks in batch.screenings:
            for trial, evaluation in zip(trials, self._executor.collect_evaluations(tasks), strict=True):
                trial.set_screening_result(evaluation, pruner.split_name)
            self._submit_fits(batch, pruner.select_trials(trials))
        batch.screenings.clear()

    def _submit_fits(self, batch: _TrialBatch, trials: Sequence[Trial]) -> None:
        """Start the full fits of `trials`, but defer any whose configuration `batch` is fitting already."""
        running = {trial.get_decoded().configuration for submitted, _ in batch.fits for trial in submitted}
        new_trials = []
        for trial in trials:
            configuration = trial.get_decoded().configuration
            if configuration in running:
                batch.deferred.append(trial)
            else:
                new_trials.append(trial)
                running.add(configuration)
        if new_trials:
            tasks = [self._build_task(trial, "fit") for trial in new_trials]
            batch.fits.append((new_trials, self._executor.submit_tasks(tasks)))

    def _collect_fits(self, batch: _TrialBatch) -> None:
        while batch.fits:
            trials, tasks = batch.fits.popleft()
            for trial, evaluation in zip(trials, self._executor.collect_evaluations(tasks), strict=True):
                trial.set_fit_result(evaluation)
            if not batch.fits:
                deferred = batch.deferred
                batch.deferred = []
                self._submit_fits(batch, deferred)

    def _build_task(self, trial: Trial, stage: Stage) -> EvaluationTask:
        decoded = trial.get_decoded()
        # Cached scores are for one value of a predict-time parameter, so other values need the fitted model.
        can_reuse_scores = self._reuses_scores and not decoded.predict_time_values
        if stage == "fit" and can_reuse_scores and self._executor.has_fitted(decoded.configuration):
            stage = "sweep"
        return EvaluationTask(
            stage,
            ((decoded.configuration, 1.0),),
            decoded.threshold_grid,
            decoded.predict_time_values,
            self._estimate_cost(decoded.configuration, stage),
        )

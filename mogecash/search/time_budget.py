"""Keeps a search within --time and each fit within --fit-timeout."""

import math
from collections.abc import Collection

from mogecash.data.splits import Split
from mogecash.evaluation.evaluator import EvaluationTask, FitArtifact
from mogecash.evaluation.final_fit import count_training_passes
from mogecash.search.clock import Clock

_DEFAULT_TIMEOUT_SECONDS = 900.0
_MIN_TIMEOUT_SECONDS = 5.0
_TIMEOUT_PER_COST = 50
_MIN_SEARCH_SECONDS = 2.5  # To find a first model, however little of --time the start has left.
_MIN_REPORT_SECONDS = 0.9  # For the files and the report, whatever is on the front.
# The time to start shows how slow the machine is and how large the table is, and so does that of the report.
_REPORT_SECONDS_PER_SETUP_SECOND = 0.7
_MAX_REPORT_TIME_FRACTION = 0.15
_SAVING_SECONDS_PER_FIT = 0.04
_SAVED_BYTES_PER_SECOND = 30e6
_MAX_ENSEMBLE_TIME_FRACTION = 0.1
_IMPORTANCE_ROW_COUNT = 3000  # The rows that the report's column importances score.


class TimeBudget:
    """Sets the deadlines of `clock`, so that time remains to evaluate ensembles and to save the front."""

    def __init__(
        self, clock: Clock, split: Split, test_row_count: int, fit_timeout: float | None, worker_count: int
    ) -> None:
        self._clock = clock
        self._fit_timeout = fit_timeout
        self._worker_count = worker_count
        self._fold_count = len(split.validation_folds)
        self._setup_seconds = clock.elapsed
        self._training_pass_count = count_training_passes(self._fold_count, len(split.validation_indices))
        self._scoring_pass_count = (test_row_count + _IMPORTANCE_ROW_COUNT) / len(split.validation_indices)
        self._has_fits = False

    def get_timeout(self, task: EvaluationTask) -> float:
        """Return the seconds after which `task` is killed."""
        if task.stage in ("sweep", "refit", "final"):
            return math.inf
        if self._fit_timeout is None and self._clock.limit and self._has_fits:
            # One stuck fit must not take the time of all the others.
            expected_seconds = task.cost if task.stage == "fit" else 0
            return max(self._clock.limit / 3, 3 * expected_seconds, _MIN_TIMEOUT_SECONDS)
        return self._fit_timeout or max(_DEFAULT_TIMEOUT_SECONDS, _TIMEOUT_PER_COST * task.cost)

    def update_deadlines(self, artifacts: Collection[FitArtifact], ensemble_seconds: float) -> None:
        """Reserve the time to save `artifacts`, and for `ensemble_seconds` of work on ensembles before that."""
        clock = self._clock
        if not clock.limit:
            return
        self._has_fits = self._has_fits or bool(artifacts)
        report_seconds = min(
            _REPORT_SECONDS_PER_SETUP_SECOND * self._setup_seconds, _MAX_REPORT_TIME_FRACTION * clock.limit
        )
        saving_seconds = max(report_seconds, _MIN_REPORT_SECONDS)
        saving_seconds += sum(map(self._estimate_saving_seconds, artifacts))
        clock.sweep_deadline = clock.limit - saving_seconds
        if self._has_fits:
            sweep_seconds = min(
                ensemble_seconds / self._worker_count, _MAX_ENSEMBLE_TIME_FRACTION * clock.limit
            )
            clock.fit_deadline = clock.sweep_deadline - sweep_seconds
        else:
            clock.fit_deadline = max(clock.sweep_deadline, self._setup_seconds + _MIN_SEARCH_SECONDS)

    def _estimate_saving_seconds(self, artifact: FitArtifact) -> float:
        final_seconds = 0 if artifact.pickled_folds else artifact.fit_seconds
        if self._fold_count > 1:
            # The folds together train on every row once for each fold but one.
            final_seconds += artifact.fit_seconds / (self._fold_count - 1)
            final_seconds += (self._training_pass_count + 1) * artifact.predict_seconds
        storing_seconds = (
            _SAVING_SECONDS_PER_FIT + artifact.byte_count / self._fold_count / _SAVED_BYTES_PER_SECOND
        )
        scoring_seconds = self._scoring_pass_count * artifact.predict_seconds
        return final_seconds / self._worker_count + storing_seconds + scoring_seconds

"""Spreads a batch of tasks over the workers: which start first, and which fits are split into their folds.

Neither changes a result, so both may depend on the number of workers.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from mogecash.evaluation.evaluator import EvaluationTask, TaskResult
from mogecash.evaluation.records import Stage
from mogecash.learners.specs import get_spec
from mogecash.parallel import URGENT_PRIORITY, TaskFailure, WorkerPool

CRASH_MESSAGE = "The worker died, from a crash in the learner or for lack of memory."
_MIN_SPLIT_COST = 0.1  # In estimated seconds. Sending the folds of a shorter fit costs more than it saves.
_MAX_UNSPLIT_SHARE = 0.25  # Of one worker's part of a batch. Estimates are rough, so this leaves a margin.
_FOLD_TIMEOUT_FACTOR = 2  # A fold may take this many times its share of the fit's timeout.

Results = Iterator[tuple[EvaluationTask, TaskResult]]


def get_priority(stage: Stage) -> int:
    """Return the pool's priority for tasks at `stage`.

    The search breeds while screenings and fits run, but it waits for any other task, which must not queue behind them.
    """
    return URGENT_PRIORITY + 1 if stage in ("screen", "fit") else URGENT_PRIORITY


def get_splittable_cost(task: EvaluationTask) -> float:
    """Return the estimated seconds of `task` if it is a full fit, and otherwise 0.

    A fit that is shorter than the loading of its learner counts as 0, since each worker with a fold would load it.
    """
    if task.stage != "fit" or task.cost < get_spec(task.base_configuration.learner.name).load_seconds:
        return 0.0
    return task.cost


def select_long_fits(costs: Sequence[float], worker_count: int) -> list[bool]:
    """Return, for each of the `costs` of a batch of fits, whether it could leave some of `worker_count` idle."""
    min_cost = max(_MAX_UNSPLIT_SHARE * sum(costs) / worker_count, _MIN_SPLIT_COST)
    return [worker_count > 1 and cost >= min_cost for cost in costs]


class TaskDispatcher:
    """Runs tasks on `pool`, each within `get_timeout(task)` seconds. A full fit has `fold_count` folds."""

    def __init__(
        self, pool: WorkerPool, get_timeout: Callable[[EvaluationTask], float], fold_count: int
    ) -> None:
        self._pool = pool
        self._get_timeout = get_timeout
        self._fold_count = fold_count

    def start_tasks(
        self, tasks: Sequence[EvaluationTask], should_stop: Callable[[], bool], priority: int
    ) -> Results:
        """Start `tasks` in order at `priority`, and iterate over the results of all that end before `should_stop`."""
        if len(self._pool) == 1:
            return self._iter_results(self._pool.run(tasks, self._get_timeout, should_stop))
        is_long = select_long_fits(list(map(get_splittable_cost, tasks)), len(self._pool))
        split_fits: dict[EvaluationTask, _SplitFit] = {}
        pool_tasks = []
        for task, is_split in zip(tasks, is_long, strict=True):
            if is_split and self._fold_count > 1:
                split_fit = _SplitFit(task, self._fold_count)
                split_fits |= dict.fromkeys(split_fit.fold_tasks, split_fit)
                pool_tasks += split_fit.fold_tasks
            else:
                pool_tasks.append(task)

        def get_successor(task: EvaluationTask, result: Any) -> EvaluationTask | None:
            # Removing the entry frees the folds' models as soon as they are merged.
            split_fit = split_fits.pop(task, None)
            return split_fit.add_result(task, _convert_failure(task, result)) if split_fit else None

        return self._iter_results(
            self._pool.run(pool_tasks, self._get_part_timeout, should_stop, priority, get_successor)
        )

    def _get_part_timeout(self, task: EvaluationTask) -> float:
        timeout = self._get_timeout(task)
        return (
            timeout if task.fold_index is None else timeout * min(_FOLD_TIMEOUT_FACTOR / self._fold_count, 1)
        )

    def _iter_results(self, results: Iterator[tuple[EvaluationTask, Any]]) -> Results:
        for task, result in results:
            if task.fold_index is not None:
                continue
            result = _convert_failure(task, result)
            if task.fold_results and self._has_timed_out(task, result):
                result = _convert_failure(task, TaskFailure(timed_out=True, seconds=self._get_timeout(task)))
            yield task, result

    def _has_timed_out(self, task: EvaluationTask, result: TaskResult) -> bool:
        """Return whether a fold of the split `task` was killed, or all of them together took too long."""
        return result.evaluation.status == "timeout" or result.evaluation.seconds > self._get_timeout(task)


class _SplitFit:
    """Gathers the results of the `fold_count` folds of `task`, which arrive in any order and in any thread."""

    def __init__(self, task: EvaluationTask, fold_count: int) -> None:
        self.fold_tasks = [replace(task, fold_index=index) for index in range(fold_count)]
        self._task = task
        self._results: dict[EvaluationTask, TaskResult] = {}
        self._lock = threading.Lock()

    def add_result(self, fold_task: EvaluationTask, result: TaskResult) -> EvaluationTask | None:
        """Record the `result` of `fold_task`. After the last fold, return the task that completes the fit."""
        with self._lock:
            self._results[fold_task] = result
            if len(self._results) < len(self.fold_tasks):
                return None
        return replace(self._task, fold_results=tuple(self._results[task] for task in self.fold_tasks))


def _convert_failure(task: EvaluationTask, result: TaskResult | TaskFailure) -> TaskResult:
    """Return the `result` of `task` as a TaskResult, even if its worker crashed or was killed."""
    if not isinstance(result, TaskFailure):
        return result
    if result.timed_out:
        return task.make_failed_result(
            "timeout", f"Killed at its limit of {result.seconds:.3g} s.", result.seconds
        )
    return task.make_failed_result("crashed", CRASH_MESSAGE, result.seconds)

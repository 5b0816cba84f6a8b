"""Runs each evaluation task once, and caches the scores and the models of the fits that are still in use."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mogecash.evaluation.equivalence import get_predict_time_params, strip_predict_time_params
from mogecash.evaluation.evaluator import EvaluationTask, FitArtifact
from mogecash.evaluation.final_fit import FinalFit
from mogecash.evaluation.records import (
    Candidate,
    Evaluation,
    Stage,
    collect_configurations,
    decode_evaluation,
    encode_evaluation,
)
from mogecash.grammar import Configuration
from mogecash.models.fit import average_scores
from mogecash.parallel import URGENT_PRIORITY, WorkerPool
from mogecash.search.clock import Clock
from mogecash.search.dispatch import CRASH_MESSAGE, Results, TaskDispatcher, get_priority, get_splittable_cost
from mogecash.storage.journal import Journal
from mogecash.storage.journal_schema import BatchEvent
from mogecash.utils.errors import NoModelError
from mogecash.utils.typing import Floats

_DECIMALS = 4

CandidateFilter = Callable[[Sequence[Candidate]], tuple[Candidate, ...]]


@dataclass
class TaskBatch:
    """Submitted `tasks`, of which the journal had `evaluations`. The others, `new_tasks`, started at `priority`."""

    tasks: Sequence[EvaluationTask]
    evaluations: dict[tuple[str, str, str], Evaluation]
    new_tasks: Sequence[EvaluationTask]
    priority: int
    results: Results
    submit_time: float = field(default_factory=time.thread_time)


class CachedExecutor:
    """Runs tasks on `pool`, unless `journal` has their results, until `clock` stops them.

    `get_timeout` gives the seconds that a task may take, and a full fit has `fold_count` folds.

    Attributes
    ----------
    artifacts : dict
        The fits that this process has received and not evicted, by configuration.
    counts : Counter
        The number of evaluations of each stage. Failures count under "failed".
    first_failure, final_failure : Evaluation or None
        The first evaluation that failed, and the last refit on all rows that did.
    was_cancelled : bool
        Whether the clock has cancelled a fit. Its deadline may have moved since.
    on_result : callable
        Called after each new evaluation.
    """

    def __init__(
        self,
        pool: WorkerPool,
        journal: Journal,
        clock: Clock,
        get_timeout: Callable[[EvaluationTask], float],
        fold_count: int = 1,
    ) -> None:
        self.artifacts: dict[Configuration, FitArtifact] = {}
        self.counts: Counter[str] = Counter()
        self.first_failure: Evaluation | None = None
        self.final_failure: Evaluation | None = None
        self.was_cancelled = False
        self.on_result: Callable[[], None] = lambda: None
        self._dispatcher = TaskDispatcher(pool, get_timeout, fold_count)
        self._journal = journal
        self._clock = clock
        self._scores: dict[Configuration, Floats] = {}
        # Unlike the keys of `_scores`, this set is the same in a replay, so decisions may depend on it.
        self._fitted: set[Configuration] = set()

    @property
    def is_stopped(self) -> bool:
        """Whether the search has been interrupted or has run out of time."""
        return self.was_cancelled or self._clock.should_stop_fits()

    def has_fitted(self, configuration: Configuration) -> bool:
        """Return whether `configuration` was fitted in full and has not been evicted."""
        return configuration in self._fitted

    def submit_tasks(self, tasks: Sequence[EvaluationTask]) -> TaskBatch:
        """Start the `tasks` that the journal lacks, and return the batch for `collect_evaluations`."""
        evaluations: dict[tuple[str, str, str], Evaluation] = {}
        new_tasks = []
        for task in tasks:
            if event := self._journal.get_evaluation(task.key):
                evaluations[task.key] = decode_evaluation(event)
            else:
                new_tasks.append(task)
        has_only_sweeps = all(task.stage == "sweep" for task in new_tasks)
        should_stop = self._clock.should_stop_sweeps if has_only_sweeps else self._clock.should_stop_fits
        # Longest first leaves no core idle at the end. Under a time limit, the given order pays sooner.
        if self._clock.limit is None:
            new_tasks.sort(key=lambda task: -task.cost)
        ready_tasks = self._attach_scores(new_tasks, should_stop)
        priority = max((get_priority(task.stage) for task in ready_tasks), default=URGENT_PRIORITY)
        results = self._dispatcher.start_tasks(ready_tasks, should_stop, priority)
        return TaskBatch(tasks, evaluations, ready_tasks, priority, results)

    def collect_evaluations(
        self, batch: TaskBatch, filter_candidates: CandidateFilter = tuple
    ) -> list[Evaluation | None]:
        """Wait for `batch`, and return the evaluation of each of its tasks, or None for one that was cancelled.

        A new evaluation retains only the candidates that `filter_candidates` returns.
        """
        self.counts.update(map(_get_count_key, batch.evaluations.values()))
        for evaluation in self._store_results(self._collect_results(batch)):
            evaluation = replace(evaluation, candidates=filter_candidates(evaluation.candidates))
            self._journal.append_evaluation(encode_evaluation(evaluation))
            batch.evaluations[evaluation.key] = evaluation
            self.counts[_get_count_key(evaluation)] += 1
            self.on_result()
        for task in batch.tasks:
            self._record_outcome(task, batch.evaluations.get(task.key))
        return [batch.evaluations.get(task.key) for task in batch.tasks]

    def run_tasks(
        self, tasks: Sequence[EvaluationTask], filter_candidates: CandidateFilter = tuple
    ) -> list[Evaluation | None]:
        """Submit `tasks`, and return their evaluations as `collect_evaluations` does with `filter_candidates`."""
        return self.collect_evaluations(self.submit_tasks(tasks), filter_candidates)

    def fit_final_models(self, configurations: Collection[Configuration]) -> dict[Configuration, FinalFit]:
        """Return the model to save for each of `configurations`, but for those that fail on all rows."""
        tasks = []
        for task, variants in build_shared_fit_tasks("final", configurations).items():
            if all(variant in self.artifacts for variant in variants):
                scores = np.array([self.artifacts[variant].scores for variant in variants])
                artifact = self.artifacts[variants[0]]
                task = replace(
                    task, scores=scores, pickled_folds=artifact.pickled_folds, cost=artifact.fit_seconds
                )
            tasks.append(task)
        tasks.sort(key=lambda task: -task.cost)
        final_fits: dict[Configuration, FinalFit] = {}
        results = self._dispatcher.start_tasks(tasks, lambda: False, URGENT_PRIORITY)
        for task, result in self._collect_results(TaskBatch(tasks, {}, tasks, URGENT_PRIORITY, results)):
            if result.evaluation.status == "crashed":
                # A crash may not recur, so leaving the model out would make the front irreproducible.
                raise NoModelError(
                    f"{task.base_configuration} could not be fitted on all rows. {CRASH_MESSAGE} Try --resume."
                )
            if result.evaluation.status != "ok":
                self.final_failure = result.evaluation
            final_fits |= result.final_fits
        return final_fits

    def evict_except(self, retained: Collection[Configuration]) -> None:
        """Drop the scores and the models of all fits but the `retained` ones."""
        evicted = (self._fitted | self._scores.keys()) - set(retained)
        # The clock must not affect `has_fitted`, or a replay would submit tasks that the journal lacks.
        self._fitted -= evicted
        if self.is_stopped:  # A resumed run completes this generation, and may retain other fits.
            return
        for configuration in evicted:
            self._scores.pop(configuration, None)
            self.artifacts.pop(configuration, None)
            self._journal.drop_scores(configuration)

    def _record_outcome(self, task: EvaluationTask, evaluation: Evaluation | None) -> None:
        if evaluation is None:
            self.was_cancelled = True
        elif evaluation.status != "ok":
            self.first_failure = self.first_failure or evaluation
        elif task.stage == "fit":
            self._fitted |= collect_configurations(evaluation.candidates)

    def _attach_scores(
        self, tasks: Sequence[EvaluationTask], should_stop: Callable[[], bool]
    ) -> list[EvaluationTask]:
        """Return `tasks` with the scores that sweeps need, less any sweep whose refit `should_stop` cancelled."""
        members = {
            configuration for task in tasks if task.stage == "sweep" for configuration, _ in task.members
        }
        self._refit_configurations(
            [member for member in members if not self._load_scores(member)], should_stop
        )
        ready_tasks = []
        for task in tasks:
            if task.stage != "sweep":
                ready_tasks.append(task)
            elif all(member in self._scores for member, _ in task.members):
                scores = average_scores((self._scores[member], weight) for member, weight in task.members)
                ready_tasks.append(replace(task, scores=scores))
        return ready_tasks

    def _collect_results(self, batch: TaskBatch) -> Results:
        """Yield the results of `batch`, and then log their times, from which a schedule can be replayed."""
        await_time = time.thread_time()
        start_time = self._clock.elapsed
        seconds_by_key: dict[tuple[str, str, str], tuple[float, tuple[float, ...]]] = {}
        for task, result in batch.results:
            seconds_by_key[task.key] = result.evaluation.seconds, result.fold_seconds
            yield task, result
        tasks = [task for task in batch.new_tasks if task.key in seconds_by_key]
        if not tasks:
            return
        task_seconds, fold_seconds = zip(*(seconds_by_key[task.key] for task in tasks), strict=True)
        costs = tuple(round(get_splittable_cost(task), _DECIMALS) for task in tasks)
        wait_seconds = round(self._clock.elapsed - start_time, _DECIMALS)
        event = BatchEvent(
            submit_time=round(batch.submit_time, _DECIMALS),
            await_time=round(await_time, _DECIMALS),
            task_seconds=task_seconds,
            priority=batch.priority,
            fit_costs=costs if any(costs) else (),
            fold_seconds=fold_seconds if any(costs) else (),
            final_wait_seconds=wait_seconds if tasks[0].stage == "final" else None,
        )
        self._journal.append_event(event)

    def _store_results(self, results: Results) -> Iterator[Evaluation]:
        """Cache the artifacts of each of `results`, and yield its evaluation."""
        for _, result in results:
            for configuration, artifact in result.artifacts.items():
                self._journal.save_scores(configuration, artifact.scores)
                self._scores[configuration] = artifact.scores
                self.artifacts[configuration] = artifact
            yield result.evaluation

    def _load_scores(self, configuration: Configuration) -> bool:
        """Return whether `configuration` has scores, after reading any that an earlier run saved."""
        if configuration not in self._scores:
            scores = self._journal.load_scores(configuration)
            if scores is None:
                return False
            self._scores[configuration] = scores
        return True

    def _refit_configurations(
        self, configurations: Iterable[Configuration], should_stop: Callable[[], bool]
    ) -> None:
        tasks = list(build_shared_fit_tasks("refit", configurations))
        for evaluation in self._store_results(
            self._dispatcher.start_tasks(tasks, should_stop, URGENT_PRIORITY)
        ):
            if evaluation.status != "ok":
                raise NoModelError(
                    f"{evaluation.name} could not be fitted again. {evaluation.message} Try --resume."
                )


def _get_count_key(evaluation: Evaluation) -> str:
    return evaluation.stage if evaluation.status == "ok" else "failed"


def build_shared_fit_tasks(
    stage: Stage, configurations: Iterable[Configuration]
) -> dict[EvaluationTask, list[Configuration]]:
    """Return one task at `stage` for each distinct fit among `configurations`, with the variants that it serves."""
    variants_by_fit: dict[Configuration, list[Configuration]] = {}
    for configuration in sorted(configurations, key=str):
        variants_by_fit.setdefault(strip_predict_time_params(configuration), []).append(configuration)
    variants_by_task = {}
    for fit, variants in variants_by_fit.items():
        values = tuple(value for variant in variants for value in get_predict_time_params(variant).values())
        variants_by_task[EvaluationTask(stage, ((fit, 1.0),), predict_time_values=values)] = variants
    return variants_by_task

"""Runs a search on a pool of workers, and returns its result."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from mogecash.evaluation.evaluator import Evaluator
from mogecash.evaluation.problem import Problem, build_in_sample_fold
from mogecash.evaluation.records import Candidate, collect_configurations
from mogecash.evaluation.validation import ValidationSet
from mogecash.grammar import Configuration, collect_step_names
from mogecash.learners.specs import get_spec
from mogecash.parallel import open_pool
from mogecash.search.archive import ParetoArchive
from mogecash.search.assembly import SearchBuilder, SearchInputs
from mogecash.search.clock import Clock
from mogecash.search.decoder import Decoder
from mogecash.search.executor import CachedExecutor
from mogecash.search.history import Progress, measure_progress
from mogecash.search.loop import SearchLoop
from mogecash.search.screening import Sample, select_sample
from mogecash.search.time_budget import TimeBudget
from mogecash.search.user_input import evaluate_model
from mogecash.storage.journal_schema import EndEvent, StartEvent
from mogecash.utils.errors import InputError, NoModelError

# With Python's 5 ms, a worker waits about 15 ms for each task while the search computes. With this, about 5 ms.
_SWITCH_INTERVAL_SECONDS = 0.0005


@dataclass(frozen=True)
class SearchResult:
    """A finished search of `problem`.

    Attributes
    ----------
    stop_reason : str
        One of converged, generations, exhausted, time and interrupted.
    reserve_candidates : sequence of Candidate
        At a fixed rate the archive holds few models, so these replace any whose refit cannot keep the rate.
    evaluation_count : int
        How many scores were measured on the validation rows.
    """

    problem: Problem
    validation: ValidationSet
    executor: CachedExecutor
    clock: Clock
    archive: ParetoArchive
    stop_reason: str
    progress: Progress
    reserve_candidates: Sequence[Candidate]
    evaluation_count: int
    trial_ids_by_configuration: Mapping[Configuration, Sequence[int]]
    trial_counts_by_learner: Mapping[str, int]


@contextmanager
def open_search(
    inputs: SearchInputs, on_progress: Callable[[Progress], None] = lambda _: None
) -> Iterator[SearchResult]:
    """Run the search for `inputs`, and yield its result while its workers are still available for final fits.

    `on_progress` is called whenever an evaluation ends. Raise an error if the search finds no model.
    """
    problem = inputs.problem
    config = problem.config
    sample = select_sample(problem, inputs.validation)
    with (
        open_pool(_build_evaluator(inputs, sample), config.jobs, config.scheduler) as pool,
        _set_short_switch_interval(),
    ):
        time_budget = TimeBudget(
            inputs.clock, problem.split, len(problem.test_table), config.fit_timeout, len(pool)
        )
        fold_count = len(problem.cross_validator.folds)
        executor = CachedExecutor(pool, inputs.journal, inputs.clock, time_budget.get_timeout, fold_count)
        builder = SearchBuilder(inputs, sample, executor)
        loop = builder.build_loop()

        def report_progress() -> None:
            if inputs.clock.limit:
                _update_deadlines(time_budget, loop, executor)
            on_progress(measure_progress(loop.scheduler.batch_count, executor, loop.archive))

        executor.on_result = report_progress
        loop.history.on_generation = report_progress
        report_progress()
        yield _run_loop(inputs, loop, executor, builder.decoder)


@contextmanager
def _set_short_switch_interval() -> Iterator[None]:
    """Let the pool's threads take the interpreter lock from the search's own thread sooner."""
    interval = sys.getswitchinterval()
    if interval <= _SWITCH_INTERVAL_SECONDS:  # A search in another thread has set it, and will restore it.
        yield
        return
    sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(interval)


def _build_evaluator(inputs: SearchInputs, sample: Sample | None) -> Evaluator:
    cross_validator = inputs.problem.cross_validator
    step_names = collect_step_names(inputs.grammar)
    in_sample = None
    if any(get_spec(name).is_screened_in_sample for name in step_names):
        in_sample = build_in_sample_fold(cross_validator, inputs.validation)
    selection = inputs.problem.config.evolution.selection
    return Evaluator((cross_validator, inputs.validation), sample, step_names, in_sample, selection)


def _update_deadlines(time_budget: TimeBudget, loop: SearchLoop, executor: CachedExecutor) -> None:
    """Reserve the time to save the current front, or every fit while there is no front."""
    saved_fits = collect_configurations(loop.archive.front) or executor.artifacts
    artifacts = [artifact for fit, artifact in executor.artifacts.items() if fit in saved_fits]
    time_budget.update_deadlines(artifacts, loop.ensembler.generation_seconds)


def _run_loop(
    inputs: SearchInputs, loop: SearchLoop, executor: CachedExecutor, decoder: Decoder
) -> SearchResult:
    problem = inputs.problem
    config = problem.config
    clock = inputs.clock
    archive = loop.archive
    history = loop.history
    inputs.journal.append_event(StartEvent(seconds=round(clock.elapsed, 3)))
    if config.configuration:
        archive.add_candidates(evaluate_model(config.configuration, problem, decoder, executor))
        history.append_generation([], [])
    else:
        loop.run(config.population)

    stop_reason = _get_stop_reason(loop, executor, clock)
    progress = measure_progress(len(history.generations), executor, archive)
    inputs.journal.append_event(
        EndEvent(stop_reason=stop_reason, generation=progress.generation, seconds=round(clock.elapsed, 3))
    )
    if not archive:
        archive.add_candidates(history.constant_candidates)
    if not archive and stop_reason != "interrupted":
        if decoder.first_error and not history.trial_counts_by_learner and not config.configuration:
            raise decoder.first_error
        raise _make_no_model_error(executor, stop_reason, bool(config.configuration))
    return SearchResult(
        problem=problem,
        validation=inputs.validation,
        executor=executor,
        clock=clock,
        archive=archive,
        stop_reason=stop_reason,
        progress=progress,
        reserve_candidates=history.fitted_candidates,
        evaluation_count=progress.fit_count + progress.ensemble_count + loop.sampler.evaluation_count,
        trial_ids_by_configuration=history.trial_ids_by_configuration,
        trial_counts_by_learner=history.trial_counts_by_learner,
    )


def _get_stop_reason(loop: SearchLoop, executor: CachedExecutor, clock: Clock) -> str:
    if clock.interrupted:
        return "interrupted"
    if executor.was_cancelled:
        return "time"
    return loop.stopper.stop_reason or "exhausted"


def _make_no_model_error(executor: CachedExecutor, stop_reason: str, is_single_model: bool) -> Exception:
    """Return the error that explains why the search found no model."""
    failure = executor.first_failure
    has_fits = executor.counts["fit"] > 0
    if failure and (is_single_model or not has_fits):
        error_type = InputError if failure.status == "failed" else NoModelError
        return error_type(
            f"No configuration could be fitted. The first was {failure.name}: {failure.message}"
        )
    if stop_reason == "time" and not has_fits:
        return NoModelError("The time ran out before any fit finished. Give a longer --time.")
    return NoModelError(
        "Every model gave all rows the same answer, or had too many tied scores to select the rate asked for. "
        "End the grammar's models with a Cutoff step that allows more rates, or check that the features say "
        "something about the target."
    )

"""Measures, after a run, the test hypervolume of the front that each generation would have saved."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from mogecash.config.run_config import RunConfig
from mogecash.data.reading import read_table
from mogecash.data.table import Table
from mogecash.evaluation.evaluator import (
    CONSTANT_MODEL_MESSAGE,
    Evaluator,
)
from mogecash.evaluation.final_fit import FinalFit
from mogecash.evaluation.membership import estimate_membership
from mogecash.evaluation.objectives import Objectives
from mogecash.evaluation.problem import Problem, build_validation_set
from mogecash.evaluation.records import Candidate, collect_configurations, decode_evaluation
from mogecash.grammar import Configuration
from mogecash.metrics.plugins import load_metric_plugins
from mogecash.models.origin import DataSource, ModelOrigin
from mogecash.parallel import TaskFailure, WorkerPool, open_pool
from mogecash.search.archive import ParetoArchive
from mogecash.search.executor import build_shared_fit_tasks
from mogecash.storage import model_files
from mogecash.storage.files import FORMAT_VERSION, translate_format_errors
from mogecash.storage.history import iter_evaluations_by_generation
from mogecash.storage.index_schema import decode_index
from mogecash.storage.journal import JOURNAL_FILE
from mogecash.storage.run_directory import RESTORE_HINT, RunDirectory
from mogecash.utils.errors import InputError, NoModelError
from mogecash.workflows.front_finalizer import FinalFront, FrontFinalizer, select_front
from mogecash.workflows.model_bundle import build_model_bundle
from mogecash.workflows.refit import check_training_table, rebuild_problem


def compute_test_hypervolumes(
    run: RunDirectory,
    data_path: Path | None = None,
    test_data_path: Path | None = None,
    plugins: Sequence[str] = (),
    worker_count: int | None = None,
    on_progress: Callable[[str], None] = lambda _: None,
) -> dict[int, float]:
    """Return, by generation, the test hypervolume of the front that `run` would have saved had it ended there.

    Parameters
    ----------
    run : RunDirectory
        It is only read.
    data_path, test_data_path : Path or None
        The run's tables. They default to the paths that the run recorded.
    plugins : sequence of str
        The plugins that the run was given.
    worker_count : int or None
        The number of processes that fit models; by default, one for each core.
    on_progress : callable
        Called with a line of text after each fit and each generation.
    """
    _check_run(run)
    config = _build_config(run, plugins)
    table = _read_training_table(run.metadata.data, data_path)
    test_table = _read_test_table(run.metadata.data, test_data_path)
    metadata = decode_index(model_files.read_index(run.path))
    with threadpool_limits(1):  # As in the run, whose fits these must reproduce.
        split = model_files.read_split(run.path)
        problem = rebuild_problem(run.path, metadata, split, table, config, test_table)
        with translate_format_errors(run.path / JOURNAL_FILE, RESTORE_HINT):
            candidates_by_generation = _replay_archive(run, problem)
        return _measure_generations(
            problem, metadata.origin, candidates_by_generation, worker_count, on_progress
        )


def _check_run(run: RunDirectory) -> None:
    if run.metadata.format_version != FORMAT_VERSION:
        raise InputError(
            f"--test cannot refit {run.path}: it is from an earlier release, whose models differed. Start a new run."
        )
    if not run.metadata.test_row_count:
        raise InputError(
            f"--test needs test rows, and {run.path} has none. "
            "Leave out --test, or repeat the run with --test-size above 0 or with --test-data."
        )


def _build_config(run: RunDirectory, plugins: Sequence[str]) -> RunConfig:
    """Return the config of `run` with the user's `plugins`. A run directory must not name a module to import."""
    for plugin in run.config.plugins:
        if plugin not in plugins:
            raise InputError(
                f"--test refits the models of {run.path}, which need --plugin {plugin}. Add that."
            )
    return replace(run.config, plugins=tuple(plugins), metric_plugins=load_metric_plugins(plugins))


def _read_training_table(data: DataSource, path: Path | None) -> Table:
    table = read_table(path or _find_recorded_file(data.name, "--data"), data.has_header, data.sheet)
    check_training_table(table, data)
    return table


def _read_test_table(data: DataSource, path: Path | None) -> Table | None:
    """Return the `--test-data` table that `data` records, read from `path` if given, or None if there was none."""
    if data.test_name is None:
        if path:
            raise InputError(f"The run took its test rows from {data.name}. Leave out --test-data.")
        return None
    table = read_table(path or _find_recorded_file(data.test_name, "--test-data"), data.has_header)
    if table.compute_digest() != data.test_digest:
        raise InputError(
            f"This is not the table that the models were tested on. Give {data.test_name} unchanged."
        )
    return table


def _find_recorded_file(name: str, flag: str) -> Path:
    if not Path(name).is_file():
        raise InputError(
            f"--test needs the run's table, and there is no file {name}. Give its path with {flag}."
        )
    return Path(name)


def _replay_archive(run: RunDirectory, problem: Problem) -> dict[int, list[Candidate]]:
    """Return, by generation of `run`, the candidates from which its search of `problem` would select a front."""
    archive = ParetoArchive.from_config(problem.objectives, problem.config)
    constant_candidates: list[Candidate] = []
    # At a fixed rate the archive holds few models, so these replace any whose refit cannot keep the rate.
    fixed_rate_candidates: list[Candidate] = []
    candidates_by_generation = {}
    for generation, events in iter_evaluations_by_generation(run):
        new_candidates: list[Candidate] = []
        # The journal's order depends on --jobs, and it would decide the order of the constant candidates.
        for event in sorted(events, key=lambda event: (event.stage, event.name, event.threshold_grid_key)):
            if event.status != "ok" or event.stage not in ("fit", "sweep"):
                continue
            evaluation = decode_evaluation(event)
            if event.message == CONSTANT_MODEL_MESSAGE:
                constant_candidates += evaluation.candidates
                continue
            new_candidates += evaluation.candidates
            if event.stage == "fit" and problem.rate is not None:
                fixed_rate_candidates += evaluation.candidates
        archive.add_candidates(new_candidates)
        candidates = [*archive.candidates, *fixed_rate_candidates] or constant_candidates
        candidates_by_generation[generation] = list(dict.fromkeys(candidates))
    return candidates_by_generation


def _measure_generations(
    problem: Problem,
    origin: ModelOrigin,
    candidates_by_generation: dict[int, list[Candidate]],
    worker_count: int | None,
    on_progress: Callable[[str], None],
) -> dict[int, float]:
    """Return the test hypervolume of the final front of each of `candidates_by_generation`."""
    front_candidates = [
        candidate
        for candidates in candidates_by_generation.values()
        for candidate in select_front(problem, candidates)
    ]
    step_names = {
        step.name for configuration in collect_configurations(front_candidates) for step in configuration
    }
    membership_fold_fits, estimated_membership = estimate_membership(problem)
    validation = build_validation_set(problem, estimated_membership)
    evaluator = Evaluator((problem.cross_validator, validation), None, step_names)
    test_values: dict[Candidate, list[float]] = {}
    hypervolumes = {}
    with open_pool(evaluator, worker_count, None) as pool:
        fit_final_models = partial(_fit_final_models, pool, on_progress)
        finalizer = FrontFinalizer(problem, validation, membership_fold_fits, fit_final_models)
        finalizer.fit_candidates(front_candidates)  # One batch keeps every worker busy.
        for generation, candidates in candidates_by_generation.items():
            values = []
            if front := finalizer.finalize_front(candidates):
                test_values |= _measure_test_values(problem, origin, front, test_values.keys())
                values = [test_values[final.candidate] for final in front.candidates.values()]
            hypervolumes[generation] = _compute_hypervolume(problem.objectives, values)
            on_progress(f"Tested {len(hypervolumes):,} of {len(candidates_by_generation):,} generations")
    return hypervolumes


def _fit_final_models(
    pool: WorkerPool, on_progress: Callable[[str], None], configurations: Collection[Configuration]
) -> dict[Configuration, FinalFit]:
    """Return the model to save for each of `configurations`, except those whose fit fails in `pool`."""
    tasks = list(build_shared_fit_tasks("final", configurations))
    final_fits: dict[Configuration, FinalFit] = {}
    results = pool.run(tasks, get_timeout=lambda task: math.inf, should_stop=lambda: False)
    for completed_count, (task, result) in enumerate(results, 1):
        if isinstance(result, TaskFailure):
            raise NoModelError(
                f"The worker that fitted {task.base_configuration} died, from a crash in the learner or for lack "
                "of memory. Try again with fewer --jobs."
            )
        final_fits |= result.final_fits
        on_progress(f"Fitted {completed_count:,} of {len(tasks):,} configurations")
    return final_fits


def _measure_test_values(
    problem: Problem, origin: ModelOrigin, front: FinalFront, measured_candidates: Collection[Candidate]
) -> dict[Candidate, list[float]]:
    """Return the objective values on the test rows of `problem` for `front`, except its `measured_candidates`."""
    finals_by_id = {
        model_id: final
        for model_id, final in front.candidates.items()
        if final.candidate not in measured_candidates
    }
    if not finals_by_id:
        return {}
    assert problem.test_labels is not None
    objectives = problem.objectives
    models = build_model_bundle(problem, replace(front, candidates=finals_by_id), origin)
    all_margins, _ = models.decision_function(problem.test_table, models.model_ids, allow_changes=True)
    test_values = {}
    for model_id, margins in zip(models.model_ids, all_margins, strict=True):
        candidate = finals_by_id[model_id].candidate
        probabilities = models.compute_probabilities(model_id, margins, problem.test_table)
        metric_values, _ = problem.test_labels.compute_metrics_with_errors(
            margins > 0, margins + candidate.rule.threshold, objectives.metrics, probabilities
        )
        # A metric of the model itself, such as its size, depends on no rows and keeps the candidate's value.
        values = dict(zip(objectives.names, candidate.objective_values, strict=True)) | metric_values
        test_values[candidate] = list(values.values())
    return test_values


def _compute_hypervolume(objectives: Objectives, values: Sequence[Sequence[float]]) -> float:
    """Return the hypervolume of `values`, by (model, objective). A model with an undefined value adds none."""
    losses = objectives.to_losses(np.array(values))
    return objectives.compute_hypervolume(losses[np.isfinite(losses).all(axis=1)])

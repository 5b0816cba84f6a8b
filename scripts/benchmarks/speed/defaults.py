"""Measures the default run: its time and its score beside another release's, and the cost of the first run."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from datasets.locations import find_table
from datasets.tasks import TASKS, Task
from joblib import Parallel, delayed

from benchmarks import referee
from benchmarks.speed.environment import CORE_COUNT, BenchmarkEnvironment, ResultRows
from benchmarks.trials import format_mean_and_error

TASK_NAMES = ("adult", "german", "compas")
FIRST_RUN_TASK_NAMES = ("adult", "german")
SYMBOLIC_CONFIGURATION = "SymbolicClassifier()"
SYMBOLIC_FIT_PROGRAM = f"""
import sys, time, pandas
from mogecash.learners.symbolic import SymbolicClassifier
path, target, protected = sys.argv[1:]
table = pandas.read_csv(path)
y = table.pop(target)
groups = table.pop(protected).factorize()[0]
X = pandas.get_dummies(table).to_numpy(float)
start_time = time.perf_counter()
{SYMBOLIC_CONFIGURATION}.fit(X, y, sensitive_features=groups)
print(time.perf_counter() - start_time)
"""


def measure_default_time(environment: BenchmarkEnvironment) -> ResultRows:
    """Yield the mean time of the default run on each task, over the seeds and for each release of `environment`."""
    releases = environment.prepare_releases().values()
    for release in releases:
        release.fill_caches()
    for task_name in TASK_NAMES:
        # The releases alternate, so that a change in the machine's speed affects them alike.
        seconds = [
            [_measure_run_seconds(TASKS[task_name], release, ("--seed", str(seed))) for release in releases]
            for seed in range(environment.seed_count)
        ]
        yield task_name, _format_times(np.mean(seconds, axis=0))


def measure_default_score(environment: BenchmarkEnvironment) -> ResultRows:
    """Yield the mean time and front score of the default run on each task, for each release of `environment`."""
    results = np.array([_run_trials(release) for release in environment.prepare_releases().values()])
    scores, seconds, _ = np.moveaxis(results, -1, 0)  # Each is indexed by release, task and trial.
    for task_index, task_name in enumerate(TASK_NAMES):
        yield f"Mean time on {task_name}, one core", _format_times(seconds[:, task_index].mean(axis=1))
    scores_by_task = {task_name: scores[:, task_index] for task_index, task_name in enumerate(TASK_NAMES)}
    scores_by_task["all"] = scores.reshape(len(scores), -1)
    for task_name, task_scores in scores_by_task.items():
        yield f"Front score on {task_name}, {task_scores.shape[1]} trials", _format_scores(task_scores)


def measure_first_run(environment: BenchmarkEnvironment) -> ResultRows:
    """Yield the times of runs and fits in `environment` with an empty Numba cache, and then with a full one."""

    def compare_cache_states(measure_seconds: Callable[[BenchmarkEnvironment], float]) -> str:
        with TemporaryDirectory() as cache_directory:
            isolated_environment = replace(environment, variables={"NUMBA_CACHE_DIR": cache_directory})
            cold_seconds = measure_seconds(isolated_environment)
            warm_seconds = measure_seconds(isolated_environment)
        return f"{cold_seconds:.1f} s, then {warm_seconds:.1f} s: {cold_seconds / warm_seconds:.2f} times"

    for task_name in FIRST_RUN_TASK_NAMES:
        task = TASKS[task_name]
        measurements = {
            "the default run": partial(_measure_run_seconds, task),
            f"`--configuration '{SYMBOLIC_CONFIGURATION}'`": partial(
                _measure_run_seconds, task, run_options=("--configuration", SYMBOLIC_CONFIGURATION)
            ),
            f"`{SYMBOLIC_CONFIGURATION}.fit` alone, in a new process": partial(_measure_fit_seconds, task),
        }
        for label, measure_seconds in measurements.items():
            yield f"{task_name}: {label}", compare_cache_states(measure_seconds)


def _measure_run_seconds(
    task: Task, environment: BenchmarkEnvironment, run_options: Sequence[str] = ()
) -> float:
    roles = ("--target", task.target, "--positive", task.positive)
    return environment.run_mogecash("run", "--data", find_table(task.file_name), *roles, *run_options).seconds


def _measure_fit_seconds(task: Task, environment: BenchmarkEnvironment) -> float:
    arguments = (find_table(task.file_name), task.target, task.protected)
    return float(environment.run_python("-c", SYMBOLIC_FIT_PROGRAM, *arguments).output.split()[-1])


def _run_trials(release: BenchmarkEnvironment) -> np.ndarray:
    """Return the referee's results for `release`, indexed by task, trial and field of TrialResult."""
    search_path = os.pathsep.join([str(release.executable.parent), *os.get_exec_path()])
    with patch.dict(os.environ, PATH=search_path):
        results = Parallel(CORE_COUNT, prefer="threads")(
            delayed(referee.run_trial)(TASKS[task_name], gap_metric, seed, ["--jobs", "1"])
            for task_name, gap_metric, seed in product(
                TASK_NAMES, referee.GAP_METRICS, range(release.seed_count)
            )
        )
    return np.reshape(results, (len(TASK_NAMES), -1, len(referee.TrialResult._fields)))


def _format_times(seconds_by_release: Sequence[float]) -> str:
    """Return this release's time, and its ratio to the other release's if `seconds_by_release` has one."""
    if len(seconds_by_release) == 1:
        return f"{seconds_by_release[0]:.1f} s"
    seconds, other_seconds = seconds_by_release
    return f"{seconds:.1f} s: {seconds / other_seconds:.2f} of the other release's {other_seconds:.1f} s"


def _format_scores(scores_by_release: np.ndarray) -> str:
    """Return this release's mean score, and its lead over the other release if `scores_by_release` has one."""
    if len(scores_by_release) == 1:
        return f"{scores_by_release[0].mean():.2f}"
    scores, other_scores = scores_by_release
    difference = format_mean_and_error(scores - other_scores, 2)
    return f"{scores.mean():.2f}, against {other_scores.mean():.2f}: the paired difference is {difference}"

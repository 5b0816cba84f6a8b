"""Measures genomes per second: against stock fits, and against the number of workers."""

import math
import time
import warnings
from itertools import islice
from pathlib import Path
from statistics import mean, stdev
from typing import NamedTuple

import numpy as np
import pandas as pd
from datasets.tasks import TASKS
from joblib import Parallel, delayed
from sklearn.base import BaseEstimator

from benchmarks import estimate_speedup, referee
from benchmarks.speed.environment import CORE_COUNT, BenchmarkEnvironment, ResultRows, format_fit_counts
from mogecash.data.reading import read_table
from mogecash.evaluation.cross_validator import build_pipeline
from mogecash.examples import ADULT_PATH, GRAMMAR_DIRECTORY
from mogecash.grammar import parse_phenotype
from mogecash.models.encoding import Encoder
from mogecash.storage.journal_schema import EndEvent, EvaluationEvent, GenerationEvent, StartEvent
from mogecash.storage.run_directory import RunDirectory
from mogecash.workflows.problem_setup import prepare_problem

PAPER_GRAMMAR_OPTIONS = ("--grammar", str(GRAMMAR_DIRECTORY / "paper.bnf"))
PAPER_POPULATION = 250
PAPER_GENERATIONS = 250
PAPER_ROW_COUNT = 5_000
PRESET_POPULATION = 100
PRESET_GENERATIONS = 2
SCREENED_GENERATIONS = 10
TWO_WORKERS_OPTIONS = ("--generations", "10")
MANY_WORKERS_OPTIONS = ("--population", "250", "--generations", "40")


class RunSeconds(NamedTuple):
    """The seconds of a whole `command`, of its `search` from first evaluation to last, and inside `evaluations`."""

    command: float
    search: float
    evaluations: float


def compare_paper_preset(environment: BenchmarkEnvironment) -> ResultRows:
    """Yield the time of `--preset paper` for the genomes of `environment`, and of a joblib loop over the same ones.

    The command's time includes starting and saving. The loop only fits and predicts, on an encoded table.
    """
    table_path = environment.working_directory / "adult.csv"
    pd.read_csv(ADULT_PATH, nrows=PAPER_ROW_COUNT).to_csv(table_path, index=False)
    # This fills Numba's cache. The section first-run measures that.
    environment.run_search("warm-up", table_path, "--configuration", "LogisticRegression(solver=sag)")
    generation_count = math.ceil(environment.genome_count / PAPER_POPULATION)
    budget = _make_budget_options(math.ceil(environment.genome_count / generation_count), generation_count)
    result, run = environment.run_search("preset", table_path, "--preset", "paper", *budget)
    phenotypes = [
        individual.configuration
        for event in run.read_events(GenerationEvent)
        for individual in event.individuals
        if individual.configuration
    ]
    _, loop_seconds = _measure_stock_fits(run, table_path, phenotypes)
    yield (
        f"A joblib loop over {len(phenotypes):,} stock estimators, on {PAPER_ROW_COUNT:,} rows",
        f"{loop_seconds:.1f} s",
    )
    yield (
        "`--preset paper`, those same genomes",
        f"{result.seconds:.1f} s; {run.metadata.summary.fit_count:,} fitted in full",
    )
    yield "Ratio", f"{result.seconds / loop_seconds:.2f}"


def compare_with_stock_fits(environment: BenchmarkEnvironment) -> ResultRows:
    """Yield the throughput in `environment` of the paper's preset and of screening, against a plain joblib loop."""
    budget = _make_budget_options(PRESET_POPULATION, PRESET_GENERATIONS)
    result, run = environment.run_search("preset", ADULT_PATH, "--preset", "paper", *budget)
    # The preset's first generation is drawn at random, so it is the plain loop's sample too.
    evaluations = list(islice(run.read_events(EvaluationEvent), PRESET_POPULATION))
    stock_seconds, _ = _measure_stock_fits(run, ADULT_PATH, [evaluation.name for evaluation in evaluations])
    standard_error = stdev(stock_seconds) / PRESET_POPULATION**0.5
    yield (
        f"A stock fit, over {PRESET_POPULATION} random genomes",
        f"{mean(stock_seconds):.2f} ± {standard_error:.2f} s",
    )

    speedup = sum(stock_seconds) / sum(evaluation.seconds for evaluation in evaluations)
    yield "`--preset paper`, those same genomes", f"{speedup:.1f} times the plain loop's rate"

    seconds_per_genome = mean(stock_seconds) / CORE_COUNT
    speedup = PRESET_POPULATION * PRESET_GENERATIONS * seconds_per_genome / result.seconds
    yield (
        f"`--preset paper`, {PRESET_GENERATIONS} generations of {PRESET_POPULATION}",
        f"{result.seconds:.0f} s: {speedup:.1f} times the plain loop's rate",
    )

    budget = _make_budget_options(PAPER_POPULATION, SCREENED_GENERATIONS)
    result, run = environment.run_search("screened", ADULT_PATH, *PAPER_GRAMMAR_OPTIONS, *budget)
    speedup = PAPER_POPULATION * SCREENED_GENERATIONS * seconds_per_genome / result.seconds
    yield (
        f"{SCREENED_GENERATIONS} generations of {PAPER_POPULATION}",
        f"{result.seconds:.0f} s: {speedup:.1f} times the plain loop's rate; {format_fit_counts(run)}",
    )
    yield _replay_run(environment, run, worker_count=16)


def measure_full_budget(environment: BenchmarkEnvironment) -> ResultRows:
    """Yield the cost in `environment` of the paper's whole budget, with screening."""
    budget = _make_budget_options(PAPER_POPULATION, PAPER_GENERATIONS)
    result, run = environment.run_search("run", ADULT_PATH, *PAPER_GRAMMAR_OPTIONS, *budget)
    yield f"{PAPER_GENERATIONS} generations of {PAPER_POPULATION}", f"{result}; {format_fit_counts(run)}"


def measure_screening_score(environment: BenchmarkEnvironment) -> ResultRows:
    """Yield the front score on Adult with and without screening, over the seeds of `environment`."""
    for flag in ("--screening", "--no-screening"):
        run_options = [*PAPER_GRAMMAR_OPTIONS, "--folds", "1", "--jobs", "1", flag]
        results = Parallel(CORE_COUNT, prefer="threads")(
            delayed(referee.run_trial)(TASKS["adult"], "spd", seed, run_options)
            for seed in range(environment.seed_count)
        )
        scores, seconds, _ = zip(*results, strict=True)
        score_list = ", ".join(f"{score:.2f}" for score in scores)
        yield f"Front score with `{flag}`", f"{mean(scores):.2f} ({score_list}) in {mean(seconds):.0f} s"


def measure_two_workers(environment: BenchmarkEnvironment) -> ResultRows:
    """Yield the speed-up of two workers over one in `environment`, and the costs that limit it."""
    environment.fill_caches()
    serial = _measure_run(environment, worker_count=1)
    parallel = _measure_run(environment, worker_count=CORE_COUNT)
    overhead_fraction = (serial.search - serial.evaluations) / serial.command
    yield "The search's own work", f"{overhead_fraction:.1%} of a run of {serial.command:.1f} s"
    yield (
        "Starting and saving",
        f"{serial.command - serial.search:.1f} s with one worker, {parallel.command - parallel.search:.1f} s with two",
    )
    yield (
        "Two workers",
        f"{serial.search / parallel.search:.2f} times the rate of one; the command takes {parallel.command:.1f} s, "
        f"which is {serial.command / parallel.command:.2f} times as fast",
    )
    # Cores share caches and memory, so the same fits take longer side by side.
    max_speedup = CORE_COUNT * serial.evaluations / parallel.evaluations
    yield (
        "The machine's ceiling",
        f"{max_speedup:.2f} times: evaluations take {parallel.evaluations:.1f} s in all on two workers, "
        f"and {serial.evaluations:.1f} s on one",
    )


def estimate_many_workers(environment: BenchmarkEnvironment) -> ResultRows:
    """Yield the cost of a large search in `environment`, and its estimated time on 16 and 64 workers."""
    environment.fill_caches()
    result, run = environment.run_search("run", ADULT_PATH, *MANY_WORKERS_OPTIONS)
    yield f"Adult, `{' '.join(MANY_WORKERS_OPTIONS)}`", f"{result}; {format_fit_counts(run)}"
    for worker_count in (16, 64):
        yield _replay_run(environment, run, worker_count)


def _make_budget_options(population: int, generations: int) -> tuple[object, ...]:
    return "--population", population, "--generations", generations, "--jobs", CORE_COUNT


def _measure_stock_fit(
    learner: BaseEstimator, train_features: np.ndarray, labels: np.ndarray, validation_features: np.ndarray
) -> float:
    start_time = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        learner.fit(train_features, labels).predict(validation_features)
    return time.perf_counter() - start_time


def _measure_stock_fits(
    run: RunDirectory, table_path: Path, phenotypes: list[str]
) -> tuple[list[float], float]:
    """Return the seconds of each of `phenotypes` in a plain joblib loop, and those of the whole loop.

    They are fitted in float64, on the split that `run` made of `table_path`.
    """
    cross_validator = prepare_problem(read_table(table_path), run.config).cross_validator
    [(train_indices, validation_indices)] = cross_validator.folds
    train_matrix = cross_validator.matrix[train_indices]
    encoder = Encoder(cross_validator.schema.categories, cross_validator.schema.names, "scaled").fit(
        train_matrix
    )
    train_features = encoder.transform(train_matrix).astype(float)
    validation_features = encoder.transform(cross_validator.matrix[validation_indices]).astype(float)
    labels = cross_validator.labels.y[train_indices].astype(int)
    learners = [
        build_pipeline(parse_phenotype(phenotype), cross_validator.registry, 0)[-1]
        for phenotype in phenotypes
    ]
    start_time = time.perf_counter()
    fit_seconds = Parallel(CORE_COUNT)(
        delayed(_measure_stock_fit)(learner, train_features, labels, validation_features)
        for learner in learners
    )
    return fit_seconds, time.perf_counter() - start_time


def _measure_run(environment: BenchmarkEnvironment, worker_count: int) -> RunSeconds:
    result, run = environment.run_search(
        f"run-{worker_count}", ADULT_PATH, *TWO_WORKERS_OPTIONS, "--jobs", worker_count
    )
    [start_event] = run.read_events(StartEvent)
    [end_event] = run.read_events(EndEvent)
    return RunSeconds(
        command=result.seconds,
        search=end_event.seconds - start_event.seconds,
        evaluations=sum(event.seconds for event in run.read_events(EvaluationEvent)),
    )


def _replay_run(environment: BenchmarkEnvironment, run: RunDirectory, worker_count: int) -> tuple[str, str]:
    """Return the result row of estimate_speedup.py for `run` on `worker_count` workers."""
    output = environment.run_python(estimate_speedup.__file__, run.path, "--workers", worker_count).output
    return f"That run, replayed on {worker_count} workers", ". ".join(output.splitlines())

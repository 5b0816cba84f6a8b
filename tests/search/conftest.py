"""Fakes in place of workers, and cheap ways to run a search: in this process, on a small table, without a report."""

import zlib
from contextlib import nullcontext
from functools import cache
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pytest

from mogecash.config.builder import build_config
from mogecash.data.table import Table
from mogecash.evaluation.evaluator import FitArtifact, TaskResult
from mogecash.evaluation.objectives import Objectives
from mogecash.evaluation.problem import build_validation_set
from mogecash.evaluation.records import Candidate, Evaluation
from mogecash.evaluation.validation import ValidationSet
from mogecash.evolution import surrogate_sampler
from mogecash.evolution.breeding import Individual, OffspringGenerator
from mogecash.grammar import parse_grammar, parse_phenotype
from mogecash.models.rules import DecisionRule, ThresholdGrid
from mogecash.search import screening
from mogecash.search.assembly import SearchBuilder, SearchInputs
from mogecash.search.clock import Clock
from mogecash.search.decoder import DecodedGenome, Decoder
from mogecash.search.executor import CachedExecutor
from mogecash.search.samplers import warm_start
from mogecash.search.trial import Trial, TrialFactory
from mogecash.storage.journal import Journal
from mogecash.workflows.problem_setup import fill_terminals, prepare_problem
from mogecash.workflows.run import RunRequest, run_search

DEFAULT_OPTIONS = {"population": 6, "generations": 1, "folds": 1}


class InlinePool:
    """A worker pool that calls `handler` in this process when a result is awaited, in reverse if `is_reversed`.

    `submitted_tasks` holds every task that it was given.
    """

    def __init__(self, handler, is_reversed=False):
        self.handler = handler
        self.submitted_tasks = []
        self._step = -1 if is_reversed else 1

    def __len__(self):
        return 1

    def run(self, tasks, get_timeout, should_stop):
        self.submitted_tasks += tasks
        return ((task, self.handler(task)) for task in tasks[:: self._step] if not should_stop())

    def list_names(self, stage):
        return [task.key[1] for task in self.submitted_tasks if task.stage == stage]


class FakeEvaluator:
    """A task handler that fits nothing. A fit's `row_count` scores are a hash of its text.

    Objective values are computed from the scores, so a sweep of the wrong scores has other results.
    """

    def __init__(self, row_count, objective_count):
        self._row_count = row_count
        self._objective_count = objective_count

    def __call__(self, task):
        scores = task.scores
        artifacts = {}
        if scores is None:
            rng = np.random.default_rng(zlib.crc32(str(task.base_configuration).encode()))
            scores = rng.random(self._row_count, np.float32)
            if task.stage != "screen":
                artifacts[task.base_configuration] = FitArtifact(scores, b"model", 5, 1.0, 0.1)
        candidates = []
        for index, rate in enumerate(task.threshold_grid.rates[:2] or [None]):
            draws = scores[index : index + self._objective_count].astype(float)
            values = (0.7 + draws[0] / 5, *(draws[1:] / 10))
            candidates.append(Candidate(task.members, DecisionRule(rate=rate), tuple(map(float, values))))
        return TaskResult(Evaluation(*task.key, candidates=tuple(candidates)), artifacts)


class FakeWorkers(NamedTuple):
    """An `executor` with its `pool`, `journal` and `clock`."""

    executor: CachedExecutor
    pool: InlinePool
    journal: Journal
    clock: Clock


@pytest.fixture
def make_workers(tmp_path):
    """Return a function that builds FakeWorkers. Those with the same `run_name` share a journal."""

    def build_workers(run_name="run", row_count=4, objective_count=2, is_reversed=False):
        run_directory = tmp_path / run_name
        run_directory.mkdir(exist_ok=True)
        pool = InlinePool(FakeEvaluator(row_count, objective_count), is_reversed)
        journal = Journal(run_directory, row_count)
        clock = Clock()
        return FakeWorkers(CachedExecutor(pool, journal, clock, lambda task: 60), pool, journal, clock)

    return build_workers


@pytest.fixture(scope="session")
def objectives():
    return Objectives(("accuracy", "spd"), {"accuracy": 0.5})


@pytest.fixture(scope="session")
def make_evaluation():
    """Return a function that builds an evaluation of `trial`, with a candidate for each (error, spd) in `losses`."""

    def build_evaluation(trial, *losses, **fields):
        members = ((trial.decoded.configuration, 1.0),)
        candidates = tuple(Candidate(members, DecisionRule(), (1 - error, spd)) for error, spd in losses)
        return Evaluation("fit", str(trial.decoded.configuration), "", candidates=candidates, **fields)

    return build_evaluation


@pytest.fixture(scope="session")
def make_trial():
    """Return a function that builds a trial of `phenotype` without a grammar. Its genome holds just its `cost`."""

    def build_trial(phenotype="Ridge()", grid=None, predict_time_values=(), cost=1, **fields):
        configuration = parse_phenotype(phenotype)
        decoded = DecodedGenome(
            (cost,), configuration, predict_time_values, grid or ThresholdGrid(), phenotype
        )
        return Trial(Individual((cost,), None, "given"), decoded, **fields)

    return build_trial


@pytest.fixture(scope="session")
def make_problem(make_loan_data):
    """Return a cached function that builds the Problem of `row_count` loans. `options` are fields of RunConfig."""

    @cache
    def build_loan_problem(row_count=600, **options):
        config = build_config(**DEFAULT_OPTIONS | {"objectives": "accuracy,spd", "min_rows": 1} | options)
        return prepare_problem(Table.from_frame(make_loan_data(row_count)), config)

    return build_loan_problem


@pytest.fixture(scope="session")
def make_factory(make_problem):
    """Return a function that builds the TrialFactory of `grammar_text` for `problem`."""

    def build_factory(grammar_text, problem=None):
        problem = problem or make_problem()
        grammar = fill_terminals(parse_grammar(grammar_text), problem)
        generator = OffspringGenerator(grammar, problem.config.evolution, np.random.default_rng(0))
        return TrialFactory(Decoder(grammar, problem), generator)

    return build_factory


@pytest.fixture
def make_loop(make_problem, make_workers):
    """Return a function that builds the search loop of `grammar_text`, and returns it with its FakeWorkers."""

    def build_loop(grammar_text, run_name="run", is_reversed=False, **options):
        problem = make_problem(**options)
        validation = build_validation_set(problem)
        workers = make_workers(run_name, len(validation.labels), len(problem.objectives.names), is_reversed)
        grammar = fill_terminals(parse_grammar(grammar_text), problem)
        inputs = SearchInputs(problem, validation, grammar, workers.journal, workers.clock)
        builder = SearchBuilder(inputs, screening.select_sample(problem, validation), workers.executor)
        return builder.build_loop(), workers

    return build_loop


@pytest.fixture
def force_screening(monkeypatch):
    """Screen trials on a sample even of a small table.

    So few rows would put nearly every trial within the noise, which is set to 0.
    """
    monkeypatch.setattr(ValidationSet, "estimate_primary_noise", lambda _: 0.0)
    monkeypatch.setattr(screening, "MIN_SUBSAMPLED_ROW_COUNT", 100)
    monkeypatch.setattr(screening, "choose_sample_sizes", lambda _: (200, 100))


@pytest.fixture
def set_warm_start(monkeypatch):
    """Return a function that replaces the contents of the warm start's data files by `lines` and `fallback_lines`."""

    def patch_files(lines, fallback_lines=()):
        monkeypatch.setattr(
            warm_start, "parse_option", lambda _, path: fallback_lines if "fallback" in path.name else lines
        )

    return patch_files


@pytest.fixture
def surrogate_spy():
    """Return a mock that records each construction of the real surrogate."""
    surrogate_class = surrogate_sampler.HypervolumeSurrogate
    with patch.object(surrogate_sampler, "HypervolumeSurrogate", wraps=surrogate_class) as spy:
        yield spy


@pytest.fixture(scope="session")
def execute_search(make_loan_data, tmp_path_factory):
    """Return a function that searches `grammar_text` on `frame` with real fits, and returns the run directory.

    `options` are fields of RunConfig, and None unsets one. A `run_directory` that holds a run is resumed. Without
    `jobs` the fits run in this process, so that no new worker has to load the compiled code.
    """

    def execute_request(grammar_text, frame=None, run_directory=None, **options):
        directory = tmp_path_factory.mktemp("search")
        grammar_path = None
        if grammar_text:
            grammar_path = directory / "grammar.bnf"
            grammar_path.write_text(grammar_text)
        table = Table.from_frame(make_loan_data(600) if frame is None else frame)
        request = RunRequest(table, "loans", grammar_path, build_config(**DEFAULT_OPTIONS | options))
        should_resume = run_directory is not None
        pool_patch = patch(
            "mogecash.search.runner.open_pool", lambda handler, *_: nullcontext(InlinePool(handler))
        )
        with nullcontext() if "jobs" in options else pool_patch:
            return run_search(request, run_directory or directory / "run", should_resume, Clock()).path

    return execute_request

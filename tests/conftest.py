import gc
import multiprocessing
import os
import pickle
import sys
from collections import Counter
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from mogecash.cli import main
from mogecash.evolution import surrogate_sampler
from mogecash.parallel.local import LocalPool
from mogecash.search import ensembles
from mogecash.utils.garbage_collection import GC_THRESHOLD

RULE = "Cutoff(rate=<real 0.01..0.99 step 0.01>, shift=<real -0.5..2 step 0.05>, toward=<gap>, average=2)"
QUICK_GRAMMAR = f"""
<model> ::= <learner> >> <rule> | Tilt(toward=<gap>, strength=<real 0.5..2 step 0.5>) >> <learner> >> <rule>
<learner> ::= Ridge(alpha=<log 1..100>) | LogisticRegression(C=<log 0.01..1>)
            | DecisionTreeClassifier(max_depth=<int 2..5>, min_samples_leaf=20)
            | LGBMClassifier(n_estimators=<int 5..15>, num_leaves=4)
<gap> ::= spd | aod
<rule> ::= {RULE}
"""
RIDGE_GRAMMAR = "<model> ::= Ridge() >> Cutoff(rate=<real 0.05..0.95 step 0.05>)"


def pytest_configure():
    """Suspend garbage collection during the imports, whose objects all survive."""
    gc.disable()


def pytest_collection_modifyitems(items):
    """Run the files with the most slow tests first, so that the workers end on short files and finish together."""
    slow_counts = Counter(item.path for item in items if item.get_closest_marker("slow"))
    items.sort(key=lambda item: -slow_counts[item.path])


def pytest_collection_finish():
    """Exclude the imported modules from garbage collection, which would scan them in every forked worker too."""
    gc.freeze()
    gc.set_threshold(GC_THRESHOLD)
    gc.enable()


def copy_by_pickling(value):
    return pickle.loads(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))


class InProcessPool:
    """A `WorkerPool` that calls `handler` in this process, and so cannot enforce a timeout or survive a crash.

    Like a spawned worker, it pickles the handler, the tasks and the results, so none shares state with the caller.
    """

    def __init__(self, handler):
        self._handler = copy_by_pickling(handler)

    def __len__(self):
        return 1

    def run(self, tasks, get_timeout, should_stop):
        return ((task, self._run_task(task)) for task in list(tasks) if not should_stop())

    def _run_task(self, task):
        return copy_by_pickling(self._handler(copy_by_pickling(task)))


@pytest.fixture(scope="session", autouse=True)
def run_single_job_in_process():
    """Replace the worker of `--jobs 1` with an `InProcessPool`, since forking this large process is slow."""

    def create_pool(handler, size):
        return nullcontext(InProcessPool(handler)) if size == 1 else LocalPool(handler, size)

    with patch("mogecash.parallel.local.LocalPool", create_pool):
        yield


@pytest.fixture
def use_worker_processes(monkeypatch):
    """Make every run of the test start real worker processes, even with `--jobs 1`."""
    monkeypatch.setattr("mogecash.parallel.local.LocalPool", LocalPool)


def generate_loan_data(rows=900, seed=0):
    """Return loans that favour men, with `hobby` as a proxy for sex and a few blanks."""
    rng = np.random.default_rng(seed)
    male = rng.random(rows) < 0.6
    skill, income = rng.normal(size=rows), rng.normal(size=rows) + 0.6 * male
    job = rng.choice(["clerk", "cook", "nurse", "pilot"], rows)
    merit = skill + income + 0.6 * male + 0.8 * (job == "pilot") + rng.normal(size=rows)
    return pd.DataFrame(
        {
            "skill": np.where(rng.random(rows) < 0.03, np.nan, skill.round(3)),
            "income": (30_000 + 8_000 * income).round(),
            "hobby": (1.5 * male + rng.normal(size=rows)).round(2),
            "job": job,
            "sex": np.where(male, "male", "female"),
            "race": rng.choice(["a", "b", "c"], rows, p=[0.6, 0.25, 0.15]),
            "loan": np.where(merit > 1.2, "approve", "deny"),
        }
    )


@pytest.fixture(scope="session")
def make_loan_data():
    return generate_loan_data


@pytest.fixture(scope="session")
def quick_grammar(tmp_path_factory):
    path = tmp_path_factory.mktemp("grammar") / "quick.bnf"
    path.write_text(QUICK_GRAMMAR)
    return path


@pytest.fixture(scope="session")
def loan_csv(tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "people.csv"
    generate_loan_data().to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def invoke_cli():
    """Return a function that calls the command line in this process, and checks its exit code."""

    def invoke_command(*arguments, code=0):
        result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return invoke_command


@pytest.fixture(scope="session")
def run_search(invoke_cli, loan_csv, quick_grammar, tmp_path_factory):
    """Return a function that runs a small search and returns its directory, or its result if `code` is not 0.

    Later options override the defaults here. The report is half the cost of such a run, so it is written only if
    `has_report` is set.
    """

    def run_small_search(*options, grammar=None, code=0, has_report=False):
        directory = tmp_path_factory.mktemp("search")
        grammar_path = quick_grammar
        if grammar:
            grammar_path = directory / "own.bnf"
            grammar_path.write_text(grammar)
        inputs = "--data", loan_csv, "--grammar", grammar_path
        budget = "--population", 6, "--generations", 1, "--front-size", 8, "--jobs", 1
        with nullcontext() if has_report else patch("mogecash.report.outputs.write_report"):
            result = invoke_cli("run", *inputs, *budget, "--out", directory / "run", *options, code=code)
        return result if code else directory / "run"

    return run_small_search


@pytest.fixture(scope="session")
def run_search_without_ensembles(run_search):
    """Return `run_search` with 2 folds and a grammar without ensembles, which are half the cost of a generation."""
    return partial(run_search, "--folds", 2, grammar=QUICK_GRAMMAR.replace(", average=2", ""))


@pytest.fixture(scope="session")
def run_ridge(run_search):
    """Return `run_search` with 2 folds and a grammar of one fit. It is the cheapest run, and depends on no sampler."""
    return partial(run_search, "--population", 2, "--folds", 2, "--front-size", 3, grammar=RIDGE_GRAMMAR)


@pytest.fixture(scope="session")
def ridge_run(run_ridge):
    """Return the directory of a run of `run_ridge`. Tests share it, so they must not modify it."""
    return run_ridge()


@pytest.fixture
def skip_report(monkeypatch):
    """Make every run of the test omit report.html."""
    for module_name in "mogecash.estimator", "mogecash.report.outputs":
        monkeypatch.setattr(f"{module_name}.write_report", lambda _: None)


@contextmanager
def set_small_generation_sizes():
    """Make each generation breed fewer offspring and evaluate fewer ensembles. It still takes every step."""
    offspring_counts = {"OFFSPRING_PER_PROPOSAL": 2, "MIN_OFFSPRING_COUNT": 8, "_MUTANTS_PER_PARENT": 1}
    round_sizes = dict.fromkeys(ensembles.ROUND_SIZES_BY_MODE, 5)
    with (
        patch.multiple(surrogate_sampler, **offspring_counts),
        patch.dict(ensembles.ROUND_SIZES_BY_MODE, round_sizes),
    ):
        yield


@pytest.fixture
def shrink_generations():
    """Apply `set_small_generation_sizes` to the runs of the test."""
    with set_small_generation_sizes():
        yield


@pytest.fixture(scope="module")
def shrink_module_generations():
    """Apply `set_small_generation_sizes` to the runs of the module, including those of its module-scoped fixtures."""
    with set_small_generation_sizes():
        yield


@pytest.fixture
def split_every_fit(monkeypatch):
    """Make each fold of a full fit a task of its own, however short, whenever a run has several workers."""
    monkeypatch.setattr("mogecash.search.dispatch._MIN_SPLIT_COST", 1e-9)
    monkeypatch.setattr("mogecash.search.dispatch._MAX_UNSPLIT_SHARE", 0)


@pytest.fixture
def few_mixtures(monkeypatch):
    """Shorten each fit of exponentiated gradient, which spends half of its time on evaluating mixtures."""
    monkeypatch.setattr("mogecash.learners.exponentiated_gradient._MIXTURE_COUNT", 10)


class ForkedCommand(multiprocessing.get_context("fork").Process):
    """The command line in a fork of this process, which saves the seconds that a new interpreter spends on imports.

    The child calls `set_up` first. It discards its standard output, and writes its standard error to `stderr_path`.
    """

    def __init__(self, arguments, stderr_path, set_up):
        super().__init__()
        self._arguments = [str(argument) for argument in arguments]
        self._stderr_path = stderr_path
        self._set_up = set_up

    def run(self):
        sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115 (The streams stay open until the process exits.)
        sys.stderr = self._stderr_path.open("w", buffering=1)
        os.dup2(sys.stderr.fileno(), 2)
        self._set_up()
        main(self._arguments, prog_name="mogecash")

    def read_stderr(self):
        return self._stderr_path.read_text()

    def wait_for_exit(self, timeout=120):
        """Return the exit code, which must be available within `timeout` seconds."""
        self.join(timeout)
        assert self.exitcode is not None, self.read_stderr()
        return self.exitcode


@pytest.fixture
def fork_cli(tmp_path_factory, use_worker_processes):
    """Return a function that starts a `ForkedCommand`. Those still running at the end of the test are killed."""
    processes = []

    def start_command(*arguments, set_up=lambda: None):
        process = ForkedCommand(arguments, tmp_path_factory.mktemp("command") / "stderr.txt", set_up)
        process.start()
        processes.append(process)
        return process

    yield start_command
    for process in processes:
        process.kill()
        process.join()


@pytest.fixture(scope="session")
def process_command():
    """Return the arguments that start the command line as a process of its own, and its environment."""
    return [sys.executable, "-m", "mogecash"], os.environ | {
        "PYTHONPATH": str(Path(__file__).parent / "plugins")
    }

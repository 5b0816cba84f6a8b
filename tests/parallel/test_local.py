"""The local pool, with forked and with spawned workers."""

import importlib
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from mogecash.parallel import TaskFailure, local, open_pool
from mogecash.utils.errors import InputError

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("use_worker_processes")]

TIMEOUT_SECONDS = 60


@pytest.fixture
def make_handler(request, monkeypatch):
    monkeypatch.syspath_prepend(request.config.rootpath / "tests" / "plugins")
    return importlib.import_module("task_handlers").ScriptedHandler


@pytest.fixture(params=["fork", "spawn"])
def start_method(request, monkeypatch):
    monkeypatch.setattr(local, "USES_FORK", request.param == "fork")


def collect_statuses(pool, behaviors, timeout=TIMEOUT_SECONDS, should_stop=lambda: False):
    """Run a task for each of `behaviors`, and return its result, "timeout", "crashed", or None if cancelled."""
    tasks = list(enumerate(behaviors))
    results = dict(pool.run(tasks, lambda _: timeout, should_stop))
    statuses = []
    for task in tasks:
        status = results.get(task)
        if isinstance(status, TaskFailure):
            status = "timeout" if status.timed_out else "crashed"
        statuses.append(status)
    return statuses


def wait_until_exited(pid):
    """Wait until every thread of the child process `pid` has exited, without reaping it."""
    process = psutil.Process(pid)
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.usefixtures("start_method")
@pytest.mark.parametrize("worker_count", [1, 2])
def test_pool_isolates_timeouts_and_crashes_to_their_task(make_handler, worker_count):
    behaviors = ["return", "crash", "sleep", "sleep", "sleep", "hang", "return"]
    with open_pool(make_handler(), worker_count, None) as pool:
        # Together, the three sleeping tasks exceed the timeout.
        statuses = collect_statuses(pool, behaviors, timeout=0.85)
    assert statuses == ["ok", "crashed", "ok", "ok", "ok", "timeout", "ok"]


@pytest.mark.usefixtures("start_method")
def test_pool_excludes_startup_from_timeout(make_handler):
    with open_pool(make_handler(startup_seconds=0.6), 1, None) as pool:
        assert collect_statuses(pool, ["return", "crash", "return"], timeout=0.5) == ["ok", "crashed", "ok"]


@pytest.mark.usefixtures("start_method")
def test_pool_cancels_tasks_on_stop_and_stays_usable(make_handler):
    with open_pool(make_handler(), 2, None) as pool:
        assert collect_statuses(pool, ["return"]) == ["ok"]
        deadline = time.monotonic() + 0.2
        statuses = collect_statuses(pool, ["hang"] * 3, should_stop=lambda: time.monotonic() > deadline)
        assert statuses == [None] * 3
        assert collect_statuses(pool, ["return"]) == ["ok"]


@pytest.mark.usefixtures("start_method")
def test_pool_replaces_worker_killed_while_idle(make_handler):
    with open_pool(make_handler(), 1, None) as pool:
        [pid] = collect_statuses(pool, ["get_pid"])
        os.kill(pid, signal.SIGKILL)
        wait_until_exited(pid)
        assert collect_statuses(pool, ["return"]) == ["ok"]


@pytest.mark.usefixtures("start_method")
def test_pool_propagates_error_from_get_timeout(make_handler):
    with open_pool(make_handler(), 1, None) as pool, pytest.raises(ZeroDivisionError):
        list(pool.run(list(enumerate(["hang"] * 3)), lambda _: 1 / 0, lambda: False))


def test_pool_yields_successor_in_place_of_its_task(make_handler):
    def get_successor(task, result):
        return (1, "return") if isinstance(result, TaskFailure) else None

    with open_pool(make_handler(), 2, None) as pool:
        results = pool.run(
            [(0, "crash")], lambda _: TIMEOUT_SECONDS, lambda: False, get_successor=get_successor
        )
        assert list(results) == [((1, "return"), "ok")]


def test_worker_group_serves_waiting_tasks_in_order_of_rank(make_handler):
    group = local.WorkerGroup(make_handler(), 1)
    started_ranks = []

    def run_task(rank):
        def get_timeout(_):
            started_ranks.append(rank)
            return TIMEOUT_SECONDS

        group.run_task((0, "return"), get_timeout, lambda: False, (rank,))

    worker = group._acquire_worker(rank=())
    with closing(group), ThreadPoolExecutor(3) as threads:
        threads.map(run_task, [2, 0, 1])
        while len(group._waiters) < 3:
            time.sleep(0.001)
        group._release_worker(worker)
    assert started_ranks == [0, 1, 2]


def test_pool_reports_handler_that_fails_to_load(make_handler, monkeypatch):
    monkeypatch.setattr(local, "USES_FORK", False)
    handler = make_handler(startup_seconds=-1)
    with open_pool(handler, 1, None) as pool, pytest.raises(InputError, match="cannot load"):
        collect_statuses(pool, ["return"])


def test_run_finishes_with_joblib_multiprocessing_disabled(process_command, loan_csv, ridge_run, tmp_path):
    # joblib reads the variable when it is imported, so this needs a new interpreter.
    command, environment = process_command
    inputs = ["--data", loan_csv, "--grammar", ridge_run / "grammar.bnf"]
    budget = ["--generations", "1", "--population", "3", "--folds", "2", "--front-size", "2"]
    subprocess.run(
        [*command, "run", *inputs, *budget, "--jobs", "2", "--out", tmp_path],
        env=environment | {"JOBLIB_MULTIPROCESSING": "0"},
        check=True,
        timeout=2 * TIMEOUT_SECONDS,
        capture_output=True,
    )
    assert (tmp_path / "front.csv").exists()

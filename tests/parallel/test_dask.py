"""--scheduler, against a real scheduler and workers that these tests start on the loopback address.

A spawned process imports scikit-learn before it fits a model, which is most of the cost. So the tests share one
cluster, whose first worker forks its task processes. A worker that a test adds spawns them, as a user's does.
Supervision is tested with a handler that imports nothing.
"""

import importlib
import json
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from distributed import Client

import mogecash
from mogecash.parallel import TaskFailure, dask
from mogecash.storage.journal_schema import EvaluationEvent
from mogecash.storage.run_directory import RunDirectory

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("skip_report", "shrink_module_generations")]

TIMEOUT_SECONDS = 90
PLUGIN_DIRECTORY = Path(__file__).parents[1] / "plugins"
PLUGIN = "blocking:BlockingRidge"
# The last learner is invalid, so that failed evaluations cross the cluster too.
GRAMMAR = """
<model> ::= <learner> >> Cutoff(rate=<real 0.1..0.9 step 0.05>, average=2)
<learner> ::= BlockingRidge(alpha=<log 1..1000>) | DecisionTreeClassifier(max_depth=<int 2..5>)
            | LogisticRegression(max_iter=-1)
"""
OPTIONS = (
    *("--plugin", PLUGIN),
    *("--population", 4),
    *("--generations", 2),
    *("--folds", 2),
    *("--objectives", "accuracy,spd"),
    *("--front-size", 4),
    *("--positive", "approve"),
)
WORKER_OPTIONS = ("--no-nanny", "--nthreads", 1)
LOOPBACK_OPTIONS = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


def wait_until(condition):
    """Poll `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def kill_process_group(process):
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def read_front(run_directory):
    return (run_directory / "front.csv").read_bytes()


def count_statuses(run_directory):
    return Counter(event.status for event in RunDirectory(run_directory).read_events(EvaluationEvent))


class Cluster:
    """A Dask scheduler and its workers, as subprocesses with `environment` that log to `directory`."""

    def __init__(self, directory, environment):
        self.directory = directory
        self.environment = environment
        self.address = None
        self.client = None
        self._scheduler = None
        self._workers = []

    def scale_workers(self, count):
        """Ensure a running scheduler with exactly `count` workers, and return the workers' processes."""
        if self._scheduler is None:
            self._start_scheduler()
        self._workers = [worker for worker in self._workers if worker.poll() is None]
        while len(self._workers) > count:
            kill_process_group(self._workers.pop())
        while len(self._workers) < count:
            self.start_worker((*WORKER_OPTIONS, "--preload", "forking_worker"))
        return self.wait_for_workers(count)

    def start_worker(self, options=WORKER_OPTIONS, import_directory=None):
        """Start a worker, which searches `import_directory` first for modules."""
        environment = dict(self.environment)
        if import_directory:
            environment["PYTHONPATH"] = f"{import_directory}{os.pathsep}{environment['PYTHONPATH']}"
        self._workers.append(self._launch_dask(["worker", self.address, *options], environment))

    def wait_for_workers(self, count):
        wait_until(lambda: len(self.client.nthreads()) == count)
        return self.get_worker_processes()

    def get_worker_processes(self):
        return [psutil.Process(pid) for pid in self.client.run(os.getpid).values()]

    def is_idle(self):
        """Return whether the scheduler holds no task and no worker has a child process."""
        if self.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)):
            return False
        return not any(worker.children() for worker in self.get_worker_processes())

    def kill_scheduler(self):
        if self.client is not None:
            self.client.close()
        if self._scheduler is not None:
            kill_process_group(self._scheduler)
        self.client = None
        self._scheduler = None

    def close(self):
        self.kill_scheduler()
        while self._workers:
            kill_process_group(self._workers.pop())

    def _start_scheduler(self):
        self.close()  # The workers of an earlier scheduler cannot join this one.
        path = self.directory / "scheduler.json"
        path.unlink(missing_ok=True)
        self._scheduler = self._launch_dask(
            ["scheduler", "--port", 0, "--scheduler-file", path], self.environment
        )
        wait_until(lambda: path.exists() and path.read_text().endswith("}"))
        self.address = json.loads(path.read_text())["address"]
        self.client = Client(self.address, set_as_default=False)

    def _launch_dask(self, arguments, environment):
        command = [sys.executable, "-m", "dask", *map(str, arguments), *LOOPBACK_OPTIONS]
        with (self.directory / "dask.log").open("a") as log:
            return subprocess.Popen(
                command, cwd=self.directory, env=environment, stdout=log, stderr=log, start_new_session=True
            )


@pytest.fixture(scope="module", autouse=True)
def plugin_path():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(PLUGIN_DIRECTORY)
        yield


@pytest.fixture(scope="module")
def grammar_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("grammar") / "blocking.bnf"
    path.write_text(GRAMMAR)
    return path


@pytest.fixture(scope="module")
def run_arguments(loan_csv, grammar_path):
    return [str(argument) for argument in ("run", "--data", loan_csv, "--grammar", grammar_path, *OPTIONS)]


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """Return the environment of every subprocess."""
    directory = tmp_path_factory.mktemp("subprocesses")
    import_directories = [PLUGIN_DIRECTORY, Path(mogecash.__file__).parents[1]]
    variables = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, import_directories)),
        "BLOCK_FILE": str(directory / "block"),
        "DASK_TEMPORARY_DIRECTORY": str(directory),
        "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
        "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    }
    if variables.pop("PYTHONDONTWRITEBYTECODE", None):  # Each process would compile the libraries again.
        variables.setdefault("PYTHONPYCACHEPREFIX", str(directory / "bytecode"))
    return variables


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, environment):
    """Return the shared cluster. A test calls `scale_workers` first, so it does not depend on earlier tests."""
    cluster = Cluster(tmp_path_factory.mktemp("cluster"), environment)
    yield cluster
    cluster.close()


@pytest.fixture(scope="module")
def local_run(run_search):
    return run_search(*OPTIONS, grammar=GRAMMAR)


@pytest.fixture
def handler():
    return importlib.import_module("task_handlers").ScriptedHandler()


@pytest.fixture
def launch_python(environment):
    """Return a function that starts Python with its arguments. The processes are killed after the test."""
    processes = []

    def launch_process(*arguments):
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        processes.append(process)
        return process

    yield launch_process
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def block_fits(environment):
    """Return a context manager that blocks fits on the cluster until its `action` has run in a thread.

    `action` gets the process of a blocked fit.
    """
    block_file = Path(environment["BLOCK_FILE"])

    def run_action(action):
        try:
            marker = wait_until(lambda: next(block_file.parent.glob("blocked-*"), None))
            action(psutil.Process(int(marker.name.removeprefix("blocked-"))))
        finally:
            block_file.unlink()

    @contextmanager
    def run_with_fits_blocked(action):
        for marker in block_file.parent.glob("blocked-*"):
            marker.unlink()
        block_file.touch()
        with ThreadPoolExecutor(1) as executor:
            future = executor.submit(run_action, action)
            yield
            future.result()

    return run_with_fits_blocked


@pytest.fixture
def unserved_address(request):
    """Return the address of a port that refuses connections or, if "silent", accepts them and never replies."""
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if getattr(request, "param", None) == "silent":
            server.listen()
        yield f"tcp://127.0.0.1:{server.getsockname()[1]}"


def test_concurrent_runs_reproduce_local_front(
    cluster, local_run, run_arguments, grammar_path, make_loan_data, invoke_cli, tmp_path
):
    cluster.scale_workers(1)
    table = make_loan_data()
    estimator = mogecash.FairSearch(
        grammar=grammar_path,
        plugins=[PLUGIN],
        positive="approve",
        population=4,
        generations=2,
        folds=2,
        objectives=("accuracy", "spd"),
        front_size=4,
        scheduler=cluster.address,
    )
    run_directory = tmp_path / "run"
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(estimator.fit, table.drop(columns="loan"), table["loan"])
        wait_until(lambda: not cluster.is_idle() or future.done())
        invoke_cli(*run_arguments, "--out", run_directory, "--scheduler", cluster.address)
        future.result()

    assert read_front(run_directory) == read_front(local_run)
    assert estimator.front_.equals(mogecash.load(local_run, [PLUGIN]).front_)
    assert wait_until(cluster.is_idle)
    address = cluster.address.removeprefix("tcp://").encode()
    assert not [path for path in run_directory.rglob("*.*") if address in path.read_bytes()]
    assert "repeats" in invoke_cli("compare", local_run, run_directory).output


def test_local_run_resumes_on_cluster(cluster, local_run, run_search, invoke_cli, loan_csv):
    cluster.scale_workers(1)
    run_directory = run_search(*OPTIONS, "--generations", 1, grammar=GRAMMAR)
    invoke_cli(
        "run",
        "--data",
        loan_csv,
        *OPTIONS,
        "--out",
        run_directory,
        "--resume",
        "--scheduler",
        cluster.address,
    )
    assert read_front(run_directory) == read_front(local_run)


def test_interrupted_run_releases_cluster_and_resumes_locally(
    cluster, local_run, run_arguments, block_fits, invoke_cli, tmp_path
):
    def send_interrupt(fit_process):
        os.kill(os.getpid(), signal.SIGINT)
        wait_until(lambda: not is_alive(fit_process))

    cluster.scale_workers(1)
    with block_fits(send_interrupt):
        invoke_cli(*run_arguments, "--out", tmp_path, "--scheduler", cluster.address, code=130)
    assert wait_until(cluster.is_idle)
    invoke_cli(*run_arguments, "--out", tmp_path, "--jobs", 1, "--resume")
    assert read_front(tmp_path) == read_front(local_run)


def test_replacing_killed_worker_preserves_front(cluster, local_run, run_search, block_fits):
    [original_worker] = cluster.scale_workers(1)

    def replace_worker(fit_process):
        assert original_worker in fit_process.parents()
        cluster.start_worker()
        cluster.wait_for_workers(2)
        original_worker.kill()
        wait_until(lambda: not is_alive(fit_process))

    with block_fits(replace_worker):
        run_directory = run_search(*OPTIONS, "--scheduler", cluster.address, grammar=GRAMMAR)
    assert read_front(run_directory) == read_front(local_run)
    assert count_statuses(run_directory) == count_statuses(local_run)
    assert count_statuses(run_directory)["failed"] > 0
    assert cluster.wait_for_workers(1) != [original_worker]


def test_pool_isolates_timeouts_and_crashes_to_their_task(cluster, handler):
    workers = cluster.scale_workers(1)
    with dask.DaskPool(handler, cluster.address) as pool:
        tasks = list(enumerate(["crash", "hang", "return"]))
        results = {behavior: result for (_, behavior), result in pool.run(tasks, lambda _: 1, lambda: False)}
    assert results["return"] == "ok"
    assert results["hang"] == TaskFailure(True, 1)
    assert isinstance(results["crash"], TaskFailure)
    assert not results["crash"].timed_out
    assert cluster.get_worker_processes() == workers
    assert wait_until(cluster.is_idle)


def test_killed_client_releases_cluster(cluster, launch_python):
    code = """
import sys
from mogecash.parallel import open_pool
from task_handlers import ScriptedHandler

with open_pool(ScriptedHandler(), None, sys.argv[1]) as pool:
    for _, pid in pool.run(enumerate(["get_pid", "hang", "hang"]), lambda _: 600, lambda: False):
        print(pid, flush=True)
"""
    cluster.scale_workers(1)
    client = launch_python("-c", code, cluster.address)
    task_process = psutil.Process(int(client.stdout.readline()))
    wait_until(lambda: any(cluster.client.processing().values()))
    client.kill()
    wait_until(lambda: cluster.is_idle() and not is_alive(task_process))
    assert client.wait() == -signal.SIGKILL


def test_pool_finishes_tasks_after_worker_retires(cluster, handler):
    cluster.scale_workers(1)
    [retired_address] = cluster.client.nthreads()
    cluster.start_worker(("--nanny", "--nthreads", 2))
    cluster.wait_for_workers(2)
    tasks = list(enumerate(["sleep"] * 9))
    with dask.DaskPool(handler, cluster.address) as pool:
        results = pool.run(tasks, lambda _: TIMEOUT_SECONDS, lambda: False)
        first_result = next(results)
        retired = cluster.client.retire_workers([retired_address], callback_timeout=TIMEOUT_SECONDS)
        assert retired_address in retired
        assert dict([first_result, *results]) == dict.fromkeys(tasks, "ok")
    cluster.wait_for_workers(1)
    assert wait_until(cluster.is_idle)
    cluster.scale_workers(0)  # The other tests expect workers with one thread and no nanny.


def test_run_waits_on_empty_cluster_until_time_limit(cluster, run_search, caplog):
    cluster.scale_workers(0)
    with caplog.at_level(logging.WARNING, "mogecash"):
        result = run_search("--scheduler", cluster.address, "--time", 0.1, code=3)
    assert "time ran out" in result.stderr
    assert caplog.text.count("no workers") == 1


@pytest.mark.parametrize(
    ("file_name", "content", "expected_cause"),
    [
        ("scipy-0.1.dist-info/METADATA", "Name: scipy\nVersion: 0.1\n", "scipy 0.1, not"),
        (
            "mogecash.py",
            "raise ModuleNotFoundError(\"No module named 'mogecash'\")",
            "No module named 'mogecash'",
        ),
    ],
    ids=["other_version", "missing_package"],
)
def test_run_reports_incompatible_worker(cluster, run_search, tmp_path, file_name, content, expected_cause):
    path = tmp_path / file_name
    path.parent.mkdir(exist_ok=True)
    path.write_text(content)
    cluster.scale_workers(0)
    cluster.start_worker(import_directory=tmp_path)
    try:
        assert expected_cause in run_search("--scheduler", cluster.address, code=2).stderr
    finally:
        cluster.scale_workers(0)


def test_run_reports_lost_scheduler_once(cluster, run_arguments, launch_python, block_fits, tmp_path):
    def kill_scheduler(fit_process):
        cluster.kill_scheduler()
        wait_until(lambda: not is_alive(fit_process))

    cluster.scale_workers(0)
    with block_fits(kill_scheduler):
        run = launch_python(
            "-m", "mogecash", *run_arguments, "--out", tmp_path, "--scheduler", cluster.address
        )
        assert any("no workers" in line for line in run.stderr)
        cluster.start_worker()
    assert run.wait(TIMEOUT_SECONDS) == 2
    messages = [line for line in run.stderr if " s, generation" not in line]
    assert len(messages) == 1, messages
    assert "was lost" in messages[0]
    assert "--resume" in messages[0]


@pytest.mark.parametrize("unserved_address", ["closed", "silent"], indirect=True)
def test_run_reports_unreachable_scheduler(run_search, unserved_address, monkeypatch):
    monkeypatch.setattr(dask, "CONNECT_TIMEOUT_SECONDS", 0.2)
    result = run_search("--scheduler", unserved_address, code=2)
    assert f"No Dask scheduler answers at {unserved_address}" in result.stderr


def test_run_rejects_blank_scheduler_address(run_search):
    assert "--scheduler is an address" in run_search("--scheduler", " ", code=2).stderr


def test_run_reports_missing_dask_extra(run_search, unserved_address, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "mogecash[dask]" in run_search("--scheduler", unserved_address, code=2).stderr


def test_resume_ignores_stored_scheduler_and_does_not_import_dask(
    run_ridge, loan_csv, launch_python, unserved_address
):
    run_directory = run_ridge(grammar="<model> ::= Ridge(alpha=<log 1..1000>)")
    manifest_path = run_directory / "run.json"
    manifest = json.loads(manifest_path.read_text())
    manifest["settings"]["scheduler"] = unserved_address
    manifest_path.write_text(json.dumps(manifest))
    code = "import sys; from mogecash.cli import main; main(standalone_mode=False); print(*sys.modules)"
    options = "--data", loan_csv, "--out", run_directory, "--resume", "--generations", 3
    run = launch_python("-c", code, "run", *options)
    stdout, stderr = run.communicate(timeout=TIMEOUT_SECONDS)
    assert run.returncode == 0, stderr
    assert json.loads(manifest_path.read_text())["summary"]["generation"] == 3
    assert "distributed" not in stdout.split()

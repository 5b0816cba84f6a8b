import errno
import os
import shutil
import signal
import time
from collections import Counter

import psutil
import pytest

from mogecash.storage.journal_schema import EvaluationEvent
from mogecash.storage.locking import lock_run_directory
from mogecash.storage.run_directory import RunDirectory

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("shrink_module_generations")]

OPTIONS = ("--generations", 3, "--folds", 2, "--front-size", 4, "--objectives", "accuracy,spd")
POLL_SECONDS = 0.01
MAX_FILE_BYTES = 40_000


@pytest.fixture(scope="module")
def uninterrupted_run(run_search):
    return run_search(*OPTIONS)


@pytest.fixture
def copied_run(uninterrupted_run, tmp_path):
    return shutil.copytree(uninterrupted_run, tmp_path / "copy")


@pytest.fixture
def launch_run(fork_cli, loan_csv, quick_grammar, tmp_path):
    """Return a function that starts the search of `uninterrupted_run` in a subprocess, in tmp_path / "run"."""

    def start_process(job_count, **fork_options):
        options = ("--data", loan_csv, "--grammar", quick_grammar, "--population", 6, *OPTIONS)
        return fork_cli("run", *options, "--jobs", job_count, "--out", tmp_path / "run", **fork_options)

    return start_process


def assert_same_front(run_directory, expected_directory):
    assert (run_directory / "front.csv").read_bytes() == (expected_directory / "front.csv").read_bytes()


def assert_no_repeated_evaluation(run_directory):
    events = RunDirectory(run_directory).read_events(EvaluationEvent, skip_candidates=True)
    assert max(Counter((event.stage, event.name) for event in events).values()) == 1


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_for_generation(generation, run_directory, process):
    while max(RunDirectory(run_directory).read_progress(), default=0) < generation:
        assert process.is_alive(), process.read_stderr()
        time.sleep(POLL_SECONDS)


@pytest.mark.parametrize("stop_signal", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_stopped_run_resumes_to_same_front(run_search, uninterrupted_run, launch_run, tmp_path, stop_signal):
    run_directory = tmp_path / "run"
    process = launch_run(job_count=2)
    wait_for_generation(1, run_directory, process)
    workers = psutil.Process(process.pid).children()
    os.kill(process.pid, stop_signal)
    exit_code = process.wait_for_exit()
    if stop_signal != signal.SIGKILL:
        assert exit_code == 130
        assert "--resume" in process.read_stderr()
        assert RunDirectory(run_directory).front.models
    psutil.wait_procs(workers, timeout=1)
    assert len(workers) == 2
    assert not any(map(is_alive, workers))
    run_search(*OPTIONS, "--out", run_directory, "--resume")
    assert_same_front(run_directory, uninterrupted_run)
    assert_no_repeated_evaluation(run_directory)


def test_full_disk_gives_one_message_and_resumable_run(run_search, uninterrupted_run, launch_run, tmp_path):
    resource = pytest.importorskip("resource")

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_FILE_BYTES, MAX_FILE_BYTES))

    process = launch_run(job_count=1, set_up=limit_file_size)
    assert process.wait_for_exit() == 1
    stderr = process.read_stderr()
    assert "--resume" in stderr
    assert "Traceback" not in stderr
    run_search(*OPTIONS, "--out", tmp_path / "run", "--resume")
    assert_same_front(tmp_path / "run", uninterrupted_run)


@pytest.mark.usefixtures("skip_report")
def test_extended_run_equals_longer_run(invoke_cli, run_search, uninterrupted_run, loan_csv):
    run_directory = run_search(*OPTIONS, "--generations", 2)
    invoke_cli("run", "--data", loan_csv, "--out", run_directory, "--resume", "--generations", 3)
    assert_same_front(run_directory, uninterrupted_run)
    assert_no_repeated_evaluation(run_directory)


def test_resume_recovers_from_truncated_journal_and_missing_scores(run_search, uninterrupted_run, copied_run):
    journal = (copied_run / "journal.jsonl").read_bytes()
    (copied_run / "journal.jsonl").write_bytes(journal[: len(journal) // 2])
    shutil.rmtree(copied_run / "scores")
    (copied_run / "front.csv").unlink()
    run_search(*OPTIONS, "--out", copied_run, "--resume")
    assert_same_front(copied_run, uninterrupted_run)


def test_resume_leaves_finished_run_unchanged(run_search, uninterrupted_run, copied_run):
    run_search(*OPTIONS, "--out", copied_run, "--resume")
    assert (copied_run / "journal.jsonl").read_bytes() == (uninterrupted_run / "journal.jsonl").read_bytes()


def test_resume_names_changed_input(run_search, copied_run, make_loan_data, tmp_path):
    make_loan_data(seed=1).to_csv(tmp_path / "edited.csv", index=False)

    def get_error(*options, grammar=None):
        return run_search(*OPTIONS, "--out", copied_run, "--resume", *options, grammar=grammar, code=2).stderr

    assert "the table is not" in get_error("--data", tmp_path / "edited.csv")
    assert "--seed was 0 and is now 4" in get_error("--seed", 4)
    assert "already reached generation 3" in get_error("--generations", 2)
    assert "grammar's rules differ" in get_error(grammar="<m> ::= Ridge()")


def test_run_refuses_locked_directory(run_search, copied_run):
    with lock_run_directory(copied_run):
        assert "Another run" in run_search(*OPTIONS, "--out", copied_run, "--resume", code=2).stderr


def test_run_reports_disk_without_locks(run_search, monkeypatch):
    def raise_no_locks(*_, **__):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("filelock.FileLock.acquire", raise_no_locks)
    assert "cannot be locked" in run_search(code=2).stderr


def test_failed_run_repeats_its_cause_and_does_not_advise_resume(invoke_cli, run_search, tmp_path):
    grammar = "<m> ::= LogisticRegression(C=-1)"
    run_search("--out", tmp_path / "run", grammar=grammar, code=2)
    pick_message = invoke_cli("pick", tmp_path / "run", code=3).stderr
    rerun_message = run_search("--out", tmp_path / "run", grammar=grammar, code=2).stderr
    assert "No configuration could be fitted" in pick_message
    assert "ended with no model" in rerun_message
    assert "--resume" not in pick_message + rerun_message

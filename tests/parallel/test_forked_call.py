import os
import time

import psutil
import pytest

from mogecash.parallel import forked_call
from mogecash.parallel.forked_call import call_in_parallel

needs_fork = pytest.mark.skipif(not forked_call.USES_FORK, reason="This platform does not fork.")


def raise_value_error():
    raise ValueError("expected")


def list_child_pids():
    return {child.pid for child in psutil.Process().children()}


@needs_fork
def test_second_function_runs_in_child_that_is_reaped():
    first_pid, second_pid = call_in_parallel(os.getpid, os.getpid, job_count=2)
    assert first_pid == os.getpid() != second_pid
    assert second_pid not in list_child_pids()


def test_one_job_starts_no_process():
    assert call_in_parallel(os.getpid, os.getpid, job_count=1) == (os.getpid(), os.getpid())


def test_none_is_valid_result():
    assert call_in_parallel(lambda: 1, lambda: None, job_count=2) == (1, None)


def test_exception_of_second_function_reaches_caller():
    with pytest.raises(ValueError, match="expected"):
        call_in_parallel(os.getpid, raise_value_error, job_count=2)


def test_exception_of_first_function_kills_child():
    previous_pids = list_child_pids()
    with pytest.raises(ValueError, match="expected"):
        call_in_parallel(raise_value_error, lambda: time.sleep(600), job_count=2)
    assert list_child_pids() <= previous_pids


@needs_fork
def test_blocked_child_is_replaced_by_call_in_parent(monkeypatch):
    monkeypatch.setattr(forked_call, "_MIN_TIMEOUT_SECONDS", 0.05)
    parent_pid = os.getpid()

    def get_pid_after_blocking_child():
        if os.getpid() != parent_pid:
            time.sleep(600)
        return os.getpid()

    assert call_in_parallel(lambda: 1, get_pid_after_blocking_child, job_count=2) == (1, parent_pid)

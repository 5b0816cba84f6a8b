import pytest
from benchmarks import estimate_speedup
from benchmarks.estimate_speedup import replay_schedule
from msgspec.structs import replace

from mogecash.storage.journal_schema import BatchEvent


def make_batch(submit_time, await_time, task_seconds, priority=1):
    return BatchEvent(
        submit_time=submit_time, await_time=await_time, task_seconds=task_seconds, priority=priority
    )


def test_replay_schedule_splits_long_fit_and_then_merges_its_folds():
    batch = replace(make_batch(0, 0, (10,)), fit_costs=(5,), fold_seconds=((3, 4, 2),))
    assert [replay_schedule([batch], worker_count) for worker_count in (1, 2, 3)] == [10, 6, 5]


def test_replay_schedule_starts_urgent_task_before_queued_ones():
    fits = make_batch(0, 9, (2, 2))
    sweep = make_batch(1, 1, (1,), priority=0)
    assert replay_schedule([fits, sweep], worker_count=1) == 11
    assert replay_schedule([fits, replace(sweep, priority=1)], worker_count=1) == 13


def test_replay_schedule_overlaps_a_batch_with_the_next_submission():
    first_batch = make_batch(1, 3, (10, 2))
    second_batch = make_batch(2, 4, (4, 4))
    assert replay_schedule([first_batch, second_batch], worker_count=1) == 20
    assert replay_schedule([first_batch, second_batch], worker_count=2) == 11
    assert replay_schedule([replace(first_batch, await_time=1.5), second_batch], worker_count=2) == 14.5


@pytest.mark.slow
def test_estimate_speedup_accepts_only_a_run_that_was_never_resumed(invoke_script, run_search):
    grammar = "<model> ::= Ridge(alpha=<log 1..100>)"
    options = ["--population", 2, "--folds", 1, "--audit", "none"]
    run_directory = run_search(*options, grammar=grammar)
    assert "Estimate on 4" in invoke_script(estimate_speedup, run_directory, "--workers", 4).output
    run_search(*options, "--out", run_directory, "--resume", "--generations", 2, grammar=grammar)
    assert "never resumed" in invoke_script(estimate_speedup, run_directory).output

"""The executor's cache: replay of the journal, eviction, failures and cancellation."""

import numpy as np
import pytest

from mogecash.evaluation.evaluator import EvaluationTask
from mogecash.grammar import parse_phenotype
from mogecash.parallel import TaskFailure
from mogecash.utils.errors import NoModelError

FIRST, SECOND = parse_phenotype("Ridge(alpha=1)"), parse_phenotype("Ridge(alpha=2)")
FIT_TASKS = [EvaluationTask("fit", ((FIRST, 1.0),), cost=1), EvaluationTask("fit", ((SECOND, 1.0),), cost=2)]
SWEEP_TASK = EvaluationTask("sweep", ((FIRST, 0.25), (SECOND, 0.75)))


@pytest.fixture
def workers(make_workers):
    """Return FakeWorkers that have run FIT_TASKS."""
    workers = make_workers()
    workers.executor.run_tasks(FIT_TASKS)
    return workers


@pytest.mark.parametrize(("time_limit", "expected_order"), [(None, [SECOND, FIRST]), (60, [FIRST, SECOND])])
def test_run_tasks_starts_longest_first_unless_timed(make_workers, time_limit, expected_order):
    workers = make_workers()
    workers.clock.limit = time_limit
    evaluations = workers.executor.run_tasks(FIT_TASKS)
    assert workers.pool.list_names("fit") == list(map(str, expected_order))
    assert [evaluation.key for evaluation in evaluations] == [task.key for task in FIT_TASKS]


def test_replay_runs_only_tasks_that_journal_lacks(make_workers):
    expected = make_workers("uninterrupted").executor.run_tasks(FIT_TASKS)
    make_workers().executor.run_tasks(FIT_TASKS[:1])
    resumed = make_workers()
    assert resumed.executor.run_tasks(FIT_TASKS) == expected
    assert resumed.pool.list_names("fit") == [str(SECOND)]
    assert resumed.executor.counts == {"fit": 2}
    assert resumed.executor.has_fitted(FIRST)


def test_sweep_receives_weighted_mean_of_scores(workers):
    workers.executor.run_tasks([SWEEP_TASK])
    artifacts = workers.executor.artifacts
    expected = 0.25 * artifacts[FIRST].scores + 0.75 * artifacts[SECOND].scores
    np.testing.assert_allclose(workers.pool.submitted_tasks[-1].scores, expected, rtol=1e-6)


def test_resumed_sweep_refits_only_members_without_saved_scores(workers, make_workers):
    workers.journal.drop_scores(SECOND)
    resumed = make_workers()
    assert resumed.executor.run_tasks([SWEEP_TASK]) == workers.executor.run_tasks([SWEEP_TASK])
    assert resumed.pool.list_names("refit") == [str(SECOND)]


def test_journal_holds_only_filtered_candidates(workers, make_workers):
    workers.executor.run_tasks([SWEEP_TASK], filter_candidates=lambda _: ())
    [evaluation] = make_workers().executor.run_tasks([SWEEP_TASK])
    assert evaluation.candidates == ()


@pytest.mark.parametrize("is_replay", [False, True])
def test_evict_except_drops_other_fits_and_their_files(workers, make_workers, is_replay):
    if is_replay:
        workers = make_workers()
        workers.executor.run_tasks(FIT_TASKS)
    workers.executor.evict_except([FIRST])
    assert list(map(workers.executor.has_fitted, [FIRST, SECOND])) == [True, False]
    assert SECOND not in workers.executor.artifacts
    assert workers.journal.load_scores(FIRST) is not None
    assert workers.journal.load_scores(SECOND) is None


def test_evict_except_after_stop_retains_files_but_not_has_fitted(workers):
    workers.clock.interrupted = True
    workers.executor.evict_except([FIRST])
    assert not workers.executor.has_fitted(SECOND)
    assert workers.journal.load_scores(SECOND) is not None


@pytest.mark.parametrize(("timed_out", "expected_status"), [(True, "timeout"), (False, "crashed")])
def test_worker_failure_is_recorded_and_replayed(make_workers, timed_out, expected_status):
    workers = make_workers(is_reversed=True)
    workers.pool.handler = lambda task: TaskFailure(timed_out, seconds=3.0)
    evaluations = workers.executor.run_tasks(FIT_TASKS)
    assert [evaluation.status for evaluation in evaluations] == [expected_status] * 2
    assert workers.executor.first_failure == evaluations[0]
    assert workers.executor.counts == {"failed": 2}
    assert not workers.executor.has_fitted(FIRST)
    assert make_workers().executor.run_tasks(FIT_TASKS) == evaluations


def test_fit_deadline_cancels_fits_but_not_sweeps(workers):
    workers.clock.fit_deadline = 0
    assert workers.executor.run_tasks([SWEEP_TASK])[0].status == "ok"
    assert not workers.executor.was_cancelled
    assert workers.executor.run_tasks([EvaluationTask("screen", ((FIRST, 1.0),))]) == [None]
    workers.clock.fit_deadline = np.inf
    assert workers.executor.is_stopped


def test_crash_in_refit_or_final_fit_raises(workers):
    workers.executor.evict_except([])
    workers.pool.handler = lambda task: TaskFailure(timed_out=False, seconds=1.0)
    with pytest.raises(NoModelError, match="could not be fitted again"):
        workers.executor.run_tasks([SWEEP_TASK])
    with pytest.raises(NoModelError, match="could not be fitted on all rows"):
        workers.executor.fit_final_models([FIRST])


def test_fit_final_models_sends_only_cached_folds(workers):
    workers.executor.evict_except([FIRST])
    workers.executor.artifacts[FIRST] = workers.executor.artifacts[FIRST]._replace(pickled_folds=b"first")
    fit_result = workers.pool.handler(FIT_TASKS[0])
    workers.pool.handler = lambda task: fit_result._replace(
        final_fits={task.base_configuration: task.pickled_folds}
    )
    assert workers.executor.fit_final_models([FIRST, SECOND]) == {FIRST: b"first", SECOND: None}

"""The order in which the scheduler screens, fits and returns trials."""

import pytest

from mogecash.models.rules import ThresholdGrid
from mogecash.search.pruners import TrainingFrontPruner
from mogecash.search.scheduler import LONG_SEARCH_TRIAL_COUNT, Lag, TrialScheduler, compute_lag
from mogecash.search.trial import Trial, TrialState

GRID = ThresholdGrid(rates=(0.5,))


class FirstTrialPruner:
    """Screens the optional trials, and promotes the first of each batch."""

    split_name = "sample"

    def should_screen(self, trial):
        return not trial.is_required

    def select_trials(self, trials):
        return trials[:1]


@pytest.fixture
def workers(make_workers):
    return make_workers()


def build_scheduler(workers, pruners=(), lag=None, **options):
    return TrialScheduler(workers.executor, pruners, lambda *_: 1.0, lambda _: lag or Lag(), **options)


def run_batch(scheduler, *trials):
    scheduler.submit_trials(list(trials))
    return list(scheduler.collect_batches())


def list_stages(workers):
    return [task.stage for task in workers.pool.submitted_tasks]


def test_compute_lag_starts_sequential_and_never_shrinks():
    lags = [compute_lag(number, batch_size=24) for number in range(1, 200)]
    assert lags[0] == lags[1] == Lag()
    assert lags == sorted(lags)
    assert all(lag.screening <= lag.fitting for lag in lags)
    assert lags[-1] == lags[100] > Lag(0, 1)


def test_compute_lag_overlaps_screening_only_in_long_search():
    assert compute_lag(LONG_SEARCH_TRIAL_COUNT - 1, batch_size=1).screening == 0
    assert compute_lag(LONG_SEARCH_TRIAL_COUNT, batch_size=1).screening == 1


def test_scheduler_sets_state_of_each_trial(workers, make_trial):
    invalid = Trial(make_trial().individual, None, state=TrialState.INVALID)
    trials = [invalid, make_trial("A()"), make_trial("B()"), make_trial("C()", is_required=True)]
    assert run_batch(build_scheduler(workers, [FirstTrialPruner()]), *trials) == [trials]
    assert [trial.state for trial in trials] == ["invalid", "fitted", "screened out", "fitted"]
    assert [trial.screening_split for trial in trials] == ["", "sample", "sample", ""]
    assert workers.pool.list_names("screen") == ["A()", "B()"]
    assert workers.pool.list_names("fit") == ["C()", "A()"]


@pytest.mark.parametrize("is_timed", [False, True])
def test_scheduler_fits_required_trial_that_is_also_screened(workers, make_trial, objectives, is_timed):
    pruner = TrainingFrontPruner(objectives, lambda _: True, prunes=True)
    [[trial]] = run_batch(build_scheduler(workers, [pruner], is_timed=is_timed), make_trial(is_required=True))
    assert sorted(list_stages(workers)) == ["fit", "screen"]
    assert (trial.state, trial.evaluation_split) == ("fitted", "validation")
    assert trial.screening_candidates


def test_scheduler_screens_with_first_pruner_that_accepts(workers, make_trial):
    pruners = [FirstTrialPruner(), FirstTrialPruner()]
    pruners[0].split_name = "training"
    [[trial]] = run_batch(build_scheduler(workers, pruners), make_trial())
    assert trial.screening_split == "training"
    assert list_stages(workers) == ["screen", "fit"]


def test_scheduler_holds_back_latest_batches_by_lag(workers, make_trial):
    scheduler = build_scheduler(workers, [FirstTrialPruner()], Lag(screening=1, fitting=2))
    first, second, third = (make_trial(f"{name}()") for name in "ABC")
    assert run_batch(scheduler, first) == run_batch(scheduler, second) == []
    assert run_batch(scheduler, third) == [[first]]
    assert [trial.state for trial in (first, second, third)] == ["fitted", "screened out", "waiting"]
    assert workers.pool.list_names("fit") == ["A()", "B()"]
    assert list(scheduler.collect_remaining_batches()) == [[second], [third]]
    assert second.state == third.state == "fitted"


@pytest.mark.parametrize(("reuses_scores", "expected_stage"), [(True, "sweep"), (False, "fit")])
def test_scheduler_defers_trial_that_shares_running_fit(workers, make_trial, reuses_scores, expected_stage):
    scheduler = build_scheduler(workers, reuses_scores=reuses_scores)
    scheduler.submit_trials([make_trial(), make_trial(grid=GRID)])
    assert list_stages(workers) == ["fit"]
    [[first, second]] = scheduler.collect_batches()
    assert list_stages(workers) == ["fit", expected_stage]
    assert (first.candidates[0].rule.rate, second.candidates[0].rule.rate) == (None, 0.5)
    assert second.candidates[0].objective_values == first.candidates[0].objective_values


def test_scheduler_fits_evicted_configuration_again(workers, make_trial):
    scheduler = build_scheduler(workers)
    run_batch(scheduler, make_trial())
    workers.executor.evict_except([])
    run_batch(scheduler, make_trial(grid=GRID))
    assert list_stages(workers) == ["fit", "fit"]


def test_scheduler_does_not_serve_predict_time_values_from_cached_scores(workers, make_trial):
    phenotype = "KNeighborsClassifier()"
    run_batch(
        build_scheduler(workers), make_trial(phenotype), make_trial(phenotype, predict_time_values=(9, 30))
    )
    assert list_stages(workers) == ["fit", "fit"]


@pytest.mark.parametrize(("is_timed", "expected_state"), [(True, "fitted"), (False, "waiting")])
def test_timed_scheduler_finishes_first_required_trials_before_screening(
    workers, make_trial, is_timed, expected_state
):
    required = make_trial("A()", is_required=True)
    build_scheduler(workers, [FirstTrialPruner()], is_timed=is_timed).submit_trials([make_trial(), required])
    assert required.state == expected_state


def test_scheduler_marks_cancelled_trials_as_stopped(workers, make_trial):
    workers.clock.interrupted = True
    scheduler = build_scheduler(workers, [FirstTrialPruner()])
    [trials] = run_batch(scheduler, make_trial("A()"), make_trial("B()", is_required=True))
    assert [trial.state for trial in trials] == ["stopped", "stopped"]


def test_empty_batch_exhausts_scheduler(workers):
    scheduler = build_scheduler(workers)
    assert run_batch(scheduler) == []
    assert (scheduler.is_exhausted, scheduler.batch_count) == (True, 0)

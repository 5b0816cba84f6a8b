"""The deadlines under --time, and the timeout of each task."""

import math

import numpy as np
import pytest

from mogecash.data.splits import Split
from mogecash.evaluation.evaluator import EvaluationTask, FitArtifact
from mogecash.search.clock import Clock
from mogecash.search.time_budget import TimeBudget

ROW_INDICES = np.arange(3000)
SPLIT = Split(ROW_INDICES, ROW_INDICES[:0], [ROW_INDICES])
FIT_TASK = EvaluationTask("fit", ())


def test_time_budget_reserves_time_for_ensembles_and_saving():
    clock = Clock(limit=100)
    time_budget = TimeBudget(clock, SPLIT, test_row_count=0, fit_timeout=None, worker_count=1)

    time_budget.update_deadlines([], math.inf)
    assert clock.fit_deadline > 99
    assert time_budget.get_timeout(FIT_TASK) == 900

    fit_seconds = 7
    predict_seconds = 2
    serialized_fit = FitArtifact(ROW_INDICES, b"model", 1, fit_seconds, predict_seconds)
    discarded_fit = FitArtifact(ROW_INDICES, None, 1, fit_seconds, predict_seconds)
    time_budget.update_deadlines([serialized_fit, discarded_fit], math.inf)
    ensemble_seconds = 10
    # Both fits must predict, the discarded one must be fitted again, and the files take about a second.
    saving_seconds = 2 * predict_seconds + fit_seconds + 1
    assert clock.fit_deadline == pytest.approx(100 - ensemble_seconds - saving_seconds, abs=0.5)
    assert clock.sweep_deadline == pytest.approx(clock.fit_deadline + ensemble_seconds)
    assert time_budget.get_timeout(FIT_TASK) == pytest.approx(100 / 3)


@pytest.mark.parametrize(("setup_seconds", "expected_reserve"), [(0, 0.9), (10, 7), (50, 15)])
def test_slow_start_reserves_more_time_for_report(setup_seconds, expected_reserve):
    clock = Clock(limit=100)
    clock.start_time -= setup_seconds
    TimeBudget(clock, SPLIT, test_row_count=0, fit_timeout=None, worker_count=1).update_deadlines(
        [], math.inf
    )
    assert clock.sweep_deadline == pytest.approx(100 - expected_reserve, abs=0.5)


def test_fit_timeout_applies_only_to_new_fits():
    time_budget = TimeBudget(Clock(), SPLIT, test_row_count=0, fit_timeout=2, worker_count=1)
    stages = "screen", "fit", "sweep", "refit", "final"
    timeouts = [time_budget.get_timeout(EvaluationTask(stage, ())) for stage in stages]
    assert timeouts == [2, 2, math.inf, math.inf, math.inf]

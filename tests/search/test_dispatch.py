"""Fits that are split into their folds, against the same fits as one task."""

import io
import pickle
from dataclasses import replace

import numpy as np
import pytest

from mogecash.evaluation.evaluator import EvaluationTask, Evaluator
from mogecash.evaluation.problem import build_validation_set
from mogecash.grammar import parse_phenotype
from mogecash.models.fit import FoldEnsemble
from mogecash.models.rules import ThresholdGrid
from mogecash.parallel import TaskFailure
from mogecash.search.dispatch import TaskDispatcher, get_priority, get_splittable_cost, select_long_fits

FOLD_COUNT = 3
TIMEOUT_SECONDS = 60
TREE = "Tilt(strength=1.0, toward=spd) >> DecisionTreeClassifier(max_depth=3, max_features=0.5)"


class ReversedPool:
    """A pool of two workers that runs tasks last to first. `fold_results` replaces the results of some folds."""

    def __init__(self, handler, fold_results=None):
        self.timeouts = []
        self._handler = handler
        self._fold_results = fold_results or {}

    def __len__(self):
        return 2

    def run(self, tasks, get_timeout, should_stop, priority, get_successor):
        stack = list(tasks)
        while stack and not should_stop():
            task = stack.pop()
            self.timeouts.append(get_timeout(task))
            result = self._fold_results.get(task.fold_index) or self._handler(task)
            if successor := get_successor(task, result):
                stack.append(successor)
            else:
                yield task, result


@pytest.fixture(scope="module")
def evaluator(make_problem):
    problem = make_problem(folds=FOLD_COUNT, objectives="accuracy,spd,complexity")
    return Evaluator((problem.cross_validator, build_validation_set(problem)), None, ())


def make_task(phenotype):
    return EvaluationTask(
        "fit", ((parse_phenotype(phenotype), 1.0),), ThresholdGrid(rates=(0.3, 0.5)), cost=1
    )


def run_task(pool, task, should_stop=lambda: False):
    dispatcher = TaskDispatcher(pool, lambda _: TIMEOUT_SECONDS, FOLD_COUNT)
    return [result for _, result in dispatcher.start_tasks([task], should_stop, get_priority("fit"))]


def test_select_long_fits_depends_on_share_of_worker():
    costs = [8, 1, 1, 0.01, *[0.5] * 20]
    assert not any(select_long_fits(costs, worker_count=1))
    assert select_long_fits(costs, worker_count=2)[:4] == [True, False, False, False]
    assert select_long_fits(costs, worker_count=1000)[:4] == [True, True, True, False]


def test_fit_shorter_than_loading_of_its_learner_is_not_splittable():
    costs = [
        get_splittable_cost(replace(make_task(phenotype), cost=cost))
        for phenotype, cost in [(TREE, 0.5), ("SymbolicClassifier()", 0.5), ("SymbolicClassifier()", 5)]
    ]
    assert costs == [0.5, 0, 5]


@pytest.mark.parametrize(("phenotype", "expected_status"), [(TREE, "ok"), ("Ridge(alpha=-1)", "failed")])
def test_split_fit_has_evaluation_of_whole_fit(evaluator, phenotype, expected_status):
    task = make_task(phenotype)
    pool = ReversedPool(evaluator)
    [result] = run_task(pool, task)
    assert pool.timeouts == [40, 40, 40, 60]
    assert result.evaluation.status == expected_status
    assert replace(result.evaluation, seconds=0) == replace(evaluator(task).evaluation, seconds=0)


def test_split_fit_returns_scores_and_models_in_order_of_folds(evaluator):
    task = make_task(TREE)
    cross_validator, _ = evaluator.full
    expected = cross_validator.predict_out_of_fold(cross_validator.fit(task.base_configuration))
    [result] = run_task(ReversedPool(evaluator), task)
    [artifact] = result.artifacts.values()
    stream = io.BytesIO(artifact.pickled_folds)
    fit = FoldEnsemble([pickle.load(stream) for _ in range(FOLD_COUNT)])
    np.testing.assert_array_equal(artifact.scores, expected)
    np.testing.assert_array_equal(cross_validator.predict_out_of_fold(fit), expected)
    assert len(result.fold_seconds) == FOLD_COUNT


@pytest.mark.parametrize(("timed_out", "expected_status"), [(True, "timeout"), (False, "crashed")])
def test_failure_of_one_fold_fails_split_fit(evaluator, timed_out, expected_status):
    task = make_task(TREE)
    [result] = run_task(ReversedPool(evaluator, {1: TaskFailure(timed_out, 40)}), task)
    assert (result.evaluation.key, result.evaluation.status) == (task.key, expected_status)
    assert not result.artifacts


def test_split_fit_times_out_on_total_of_its_folds(evaluator):
    def evaluate_slowly(task):
        result = evaluator(task)
        return (
            result
            if task.fold_results
            else result._replace(evaluation=replace(result.evaluation, seconds=25))
        )

    [result] = run_task(ReversedPool(evaluate_slowly), make_task(TREE))
    assert (result.evaluation.status, result.evaluation.message) == (
        "timeout",
        "Killed at its limit of 60 s.",
    )


def test_stop_between_folds_gives_no_result(evaluator):
    pool = ReversedPool(evaluator)
    assert run_task(pool, make_task(TREE), should_stop=lambda: len(pool.timeouts) == 2) == []

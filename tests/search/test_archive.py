"""The archive of non-dominated candidates, against pymoo."""

from dataclasses import replace

import numpy as np
import pytest
from pymoo.indicators.hv import HV
from pymoo.util.nds.non_dominated_sorting import NonDominatedSorting

from mogecash.evaluation.objectives import Objectives
from mogecash.evaluation.records import Candidate
from mogecash.metrics.constraints import MetricConstraint
from mogecash.models.rules import DecisionRule
from mogecash.search.archive import ParetoArchive

THREE_OBJECTIVES = Objectives(("accuracy", "aod", "spd"), {"accuracy": 0.5})


def make_candidates(objective_values):
    return [
        Candidate(((str(index), 1.0),), DecisionRule(), tuple(values))
        for index, values in enumerate(objective_values)
    ]


def build_archive(objectives, objective_values, **options):
    archive = ParetoArchive(objectives, **options)
    archive.add_candidates(make_candidates(objective_values))
    return archive


def list_values(candidates):
    return [candidate.objective_values for candidate in candidates]


@pytest.mark.parametrize("seed", range(5))
def test_archive_holds_exactly_the_non_dominated_candidates(seed):
    objective_values = np.random.default_rng(seed).random((300, 3)).round(2)
    archive = ParetoArchive(THREE_OBJECTIVES)
    for batch in np.array_split(objective_values, 7):
        archive.add_candidates(make_candidates(batch))
    distinct_values = np.unique(objective_values, axis=0)
    indices = NonDominatedSorting().do(distinct_values * [-1, 1, 1], only_non_dominated_front=True)
    assert sorted(list_values(archive.candidates)) == sorted(map(tuple, distinct_values[indices]))


@pytest.mark.parametrize("keeps_dominated", [False, True])
def test_archive_is_independent_of_order_and_batches(keeps_dominated):
    rng = np.random.default_rng(0)
    gaps = rng.integers(5, size=(200, 2)) / 50  # Many candidates are equal.
    objective_values = np.column_stack([0.7 + gaps.sum(axis=1) - rng.integers(2, size=200) / 50, gaps])
    options = {"front_size": 6, "keeps_dominated": keeps_dominated}
    expected = build_archive(THREE_OBJECTIVES, objective_values, **options)
    candidates = make_candidates(objective_values)
    archive = ParetoArchive(THREE_OBJECTIVES, **options)
    for indices in np.array_split(rng.permutation(200), 9):
        archive.add_candidates([candidates[index] for index in indices])
    assert (archive.candidates, archive.front) == (expected.candidates, expected.front)
    assert (len(archive) == 200) == keeps_dominated


def test_archive_prefers_single_fit_to_equal_ensemble(objectives):
    [single_fit] = make_candidates([(0.8, 0.1)])
    archive = ParetoArchive(objectives)
    archive.add_candidates([replace(single_fit, members=(("a", 0.5), ("b", 0.5))), single_fit])
    assert archive.candidates == [single_fit]


def test_summaries_follow_added_candidates(objectives):
    archive = ParetoArchive(objectives)
    assert (archive.hypervolume, archive.best_value, archive.front) == (0, None, [])
    archive.add_candidates(make_candidates([(0.7, 0.02), (0.8, 0.1), (0.6, 0.15)]))
    expected = HV(ref_point=np.array([0.5, 0.2]))(np.array([[0.3, 0.02], [0.2, 0.1]])) / 0.2
    assert archive.hypervolume == pytest.approx(expected)
    assert archive.best_value == pytest.approx(0.8)
    assert list_values(archive.front) == [(0.8, 0.1), (0.7, 0.02)]


def test_archive_with_one_objective_holds_best_candidate(objectives):
    archive = build_archive(replace(objectives, names=("accuracy",)), [(0.7,), (0.9,), (0.9,), (0.8,)])
    assert list_values(archive.front) == [(0.9,)]


def test_filter_non_dominated_drops_equal_and_worse_candidates(objectives):
    candidates = make_candidates([(0.8, 0.1), (0.7, 0.1), (0.7, 0.05), (0.9, 0.2)])
    assert ParetoArchive(objectives).filter_non_dominated(candidates) == tuple(candidates)
    assert build_archive(objectives, [(0.8, 0.1)]).filter_non_dominated(candidates) == tuple(candidates[2:])


@pytest.mark.parametrize(("keeps_trivial", "expected_count"), [(False, 1), (True, 2)])
def test_front_omits_trivial_candidate(objectives, keeps_trivial, expected_count):
    archive = build_archive(objectives, [(0.9, 0.1), (0.501, 0)], keeps_trivial=keeps_trivial)
    assert len(archive.front) == expected_count


def test_front_keeps_both_extremes_and_favors_feasible_models(objectives):
    gaps = np.linspace(0, 0.2, 200)

    def select_front_gaps(*constraints):
        objective_values = np.column_stack([0.7 + gaps / 2, gaps])
        archive = build_archive(replace(objectives, constraints=constraints), objective_values, front_size=10)
        return np.array(list_values(archive.front))[:, 1]

    unconstrained = select_front_gaps()
    constrained = select_front_gaps(MetricConstraint("spd", 0.03))
    for front_gaps in (unconstrained, constrained):
        assert (len(front_gaps), front_gaps[0], front_gaps[-1]) == (10, 0.2, 0)
    assert (unconstrained <= 0.03).sum() < 5 < (constrained <= 0.03).sum()

"""NSGA-II's ranking, survival and tournaments."""

from itertools import combinations

import numpy as np
import pytest
from pymoo.operators.survival.rank_and_crowding.metrics import calc_crowding_distance
from pymoo.util.nds.non_dominated_sorting import NonDominatedSorting

from mogecash.evolution.nsga2 import (
    compute_crowding_distance,
    select_by_tournament,
    select_survivors,
    sort_by_rank_and_crowding,
)


@pytest.mark.parametrize("objective_count", [2, 3, 5])
def test_sort_by_rank_and_crowding_matches_pymoo(objective_count):
    losses = np.random.default_rng(objective_count).random((120, objective_count))
    ranks = np.zeros(len(losses))
    distances = np.zeros(len(losses))
    for rank, front_indices in enumerate(NonDominatedSorting().do(losses)):
        ranks[front_indices] = rank
        if len(front_indices) > 1:
            # pymoo averages over the objectives, where the paper sums.
            distances[front_indices] = calc_crowding_distance(losses[front_indices]) * objective_count
            assert compute_crowding_distance(losses[front_indices]) == pytest.approx(distances[front_indices])
    assert sort_by_rank_and_crowding(losses).tolist() == np.lexsort((-distances, ranks)).tolist()


def test_sort_by_rank_and_crowding_puts_non_finite_rows_last():
    two_objectives = np.array([[np.nan, 0], [2, 2], [1, 1], [-np.inf, 0]])
    assert sort_by_rank_and_crowding(two_objectives).tolist() == [2, 1, 0, 3]
    one_objective = np.array([[3], [np.nan], [1], [2]])
    assert sort_by_rank_and_crowding(one_objective).tolist() == [2, 3, 0, 1]


def test_select_survivors_keeps_both_extremes():
    losses = np.array([[1, 9], [0, 10], [5, 5], [10, 0], [2, 8]], dtype=float)
    assert set(select_survivors(losses, 3)) == {1, 2, 3}


def test_select_survivors_prefers_distinct_rows_to_duplicate_extremes():
    losses = np.array([[0, 1], [0, 1], [0, 1], [1, 0], [1, 0], [0.5, 0.5]])
    assert set(select_survivors(losses, 3)) == {0, 3, 5}


def test_select_by_tournament_picks_better_of_two_distinct_rows():
    winners = select_by_tournament(np.array([[2.0], [0], [3], [1]]), 6000, np.random.default_rng(0))
    assert np.bincount(winners, minlength=4) / 6000 == pytest.approx([1 / 6, 3 / 6, 0, 2 / 6], abs=0.02)


@pytest.mark.parametrize("tournament_size", [1, 3, 6, 9])
def test_select_by_tournament_matches_exact_probabilities(tournament_size):
    all_tournaments = combinations(range(6), min(tournament_size, 6))
    win_counts = np.bincount([min(entrants) for entrants in all_tournaments], minlength=6)
    winners = select_by_tournament(np.arange(6.0)[:, None], 20_000, np.random.default_rng(0), tournament_size)
    expected = win_counts / win_counts.sum()
    assert np.bincount(winners, minlength=6) / 20_000 == pytest.approx(expected, abs=0.01)

"""Lexicase and FLEX selection, against probabilities computed by enumeration."""

from statistics import median

import numpy as np
import pytest

from mogecash.evolution.lexicase import select_by_flex, select_by_lexicase

DRAW_COUNT = 20_000
POPULATION_SIZE = 7


def compute_selection_probabilities(criteria_by_case, pool, cases):
    """Return each individual's probability of being selected from `pool` by the remaining `cases`.

    This enumerates La Cava and Moore's Algorithm 1. `criteria_by_case[case]` lists the equally likely error
    vectors of a case.
    """
    probabilities = np.zeros(POPULATION_SIZE)
    if len(pool) == 1 or not cases:
        probabilities[pool] = 1 / len(pool)
        return probabilities
    for case in cases:
        criteria = criteria_by_case[case]
        for errors in criteria:
            pool_errors = [errors[index] for index in pool]
            epsilon = median(abs(error - median(pool_errors)) for error in pool_errors)
            next_pool = [index for index in pool if errors[index] <= min(pool_errors) + epsilon]
            conditional = compute_selection_probabilities(criteria_by_case, next_pool, cases - {case})
            probabilities += conditional / len(cases) / len(criteria)
    return probabilities


def assert_exact_frequencies(selected_indices, criteria_by_case):
    all_cases = set(range(len(criteria_by_case)))
    expected = compute_selection_probabilities(criteria_by_case, list(range(POPULATION_SIZE)), all_cases)
    counts = np.bincount(selected_indices, minlength=POPULATION_SIZE)
    np.testing.assert_allclose(counts / DRAW_COUNT, expected, atol=0.012)
    assert not counts[expected == 0].any()


@pytest.mark.parametrize("seed", range(4))
def test_select_by_lexicase_matches_exact_probabilities(seed):
    rng = np.random.default_rng(seed)
    errors = rng.integers(6, size=(POPULATION_SIZE, 4)).astype(float)
    errors[0] = errors[1]
    criteria_by_case = [[case_errors] for case_errors in errors.T]
    assert_exact_frequencies(select_by_lexicase(errors, DRAW_COUNT, rng), criteria_by_case)


@pytest.mark.parametrize("seed", range(4))
def test_select_by_flex_matches_exact_probabilities(seed):
    rng = np.random.default_rng(seed)
    group_losses = rng.integers(9, size=(POPULATION_SIZE, 3)).astype(float)
    losses = rng.integers(9, size=POPULATION_SIZE).astype(float)
    criteria_by_case = [[case_losses, abs(losses - case_losses)] for case_losses in group_losses.T]
    assert_exact_frequencies(select_by_flex(losses, group_losses, DRAW_COUNT, rng), criteria_by_case)


def test_select_by_lexicase_draws_clones_uniformly():
    counts = np.bincount(select_by_lexicase(np.ones((4, 500)), 4000, np.random.default_rng(0)))
    np.testing.assert_allclose(counts, 1000, atol=100)

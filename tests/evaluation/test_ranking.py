import numpy as np
import pytest

from mogecash.evaluation.ranking import SortedScores

ROW_COUNT = 500
DISTRIBUTIONS = {
    "smooth": lambda rng: rng.normal(size=ROW_COUNT),
    "tied": lambda rng: rng.integers(7, size=ROW_COUNT) / 7,
    "saturated": lambda rng: 10.0 ** -rng.uniform(0, 30, ROW_COUNT),
    "constant": lambda rng: np.full(ROW_COUNT, 0.3),
}


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("seed", range(3))
def test_thresholds_select_exactly_the_counted_rows(distribution, seed):
    scores = DISTRIBUTIONS[distribution](np.random.default_rng(seed))
    requested_rates = np.linspace(0, 1, 51)
    sorted_scores = SortedScores(scores)
    sizes, actual_rates, thresholds = sorted_scores.find_thresholds(requested_rates)
    decisions = scores > thresholds[:, None]
    assert decisions.sum(axis=1).tolist() == sizes.tolist()
    assert actual_rates == pytest.approx(sizes / ROW_COUNT)
    assert sorted_scores.assign_bins(sizes).tolist() == (~decisions).sum(axis=0).tolist()
    if distribution != "saturated":  # Quantisation ties the smallest of those scores.
        possible_rates = np.r_[(scores > np.unique(scores)[:, None]).mean(axis=1), 1]
        min_errors = np.abs(possible_rates - requested_rates[:, None]).min(axis=1)
        assert np.abs(actual_rates - requested_rates) == pytest.approx(min_errors)

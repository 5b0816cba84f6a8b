import numpy as np
import pytest

from mogecash.evaluation.ties import ExactCutoff


def test_exact_cutoff_splits_the_tie_at_the_rate():
    scores = np.repeat([3.0, 2.0, 1.0], [20, 40, 40])
    assert ExactCutoff.fit(scores, None, 0.3).compute_decisions(np.array([3.0, 2.0, 1.0])) == pytest.approx(
        [1, 0.25, 0]
    )


@pytest.mark.parametrize("rate", [0.0, 0.03, 0.5, 0.97, 1.0])
def test_exact_cutoff_selects_the_weighted_rate(rate):
    rng = np.random.default_rng(0)
    scores = rng.integers(5, size=500).astype(float)
    weights = rng.exponential(size=500)
    decisions = ExactCutoff.fit(scores, weights, rate).compute_decisions(scores)
    assert np.average(decisions, weights=weights) == pytest.approx(rate, abs=1 / 500)

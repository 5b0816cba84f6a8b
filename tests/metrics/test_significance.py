import numpy as np

from mogecash.metrics.significance import compute_mean_ranks, compute_pairwise_wilcoxon


def test_mean_ranks_rank_highest_score_first_and_average_ties():
    assert compute_mean_ranks(np.array([[0.9, 0.5, 0.1], [0.7, 0.7, 0.8]])).tolist() == [1.75, 2.25, 2]


def test_pairwise_wilcoxon_is_exact_and_corrected_for_three_pairs():
    base = np.arange(8.0)
    scores = np.column_stack([base, base + np.arange(1, 9) / 16, base])
    # Of the 2**8 patterns of signs, two are as one-sided as eight wins.
    p_value = 3 * 2 / 2**8
    expected = [[1, p_value, 1], [p_value, 1, p_value], [1, p_value, 1]]
    np.testing.assert_allclose(compute_pairwise_wilcoxon(scores), expected)

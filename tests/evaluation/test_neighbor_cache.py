"""Tests that scores from a cached neighbor query equal scikit-learn's own."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier

from mogecash.evaluation.neighbor_cache import NeighborCache
from mogecash.grammar import parse_phenotype
from mogecash.learners.training import predict_scores

ROW_COUNT = 200
LABELS = np.random.default_rng(0).integers(2, size=ROW_COUNT)
FEATURES = np.random.default_rng(1).standard_normal((ROW_COUNT, 3), np.float32)


@pytest.fixture
def query_sizes(monkeypatch):
    """Return a list that receives the number of neighbors of each query."""
    sizes = []
    find_neighbors = KNeighborsClassifier.kneighbors

    def record_query(learner, features, n_neighbors=None, **options):
        sizes.append(n_neighbors or learner.n_neighbors)
        return find_neighbors(learner, features, n_neighbors, **options)

    monkeypatch.setattr(KNeighborsClassifier, "kneighbors", record_query)
    return sizes


@pytest.mark.parametrize("has_ties", [False, True])
@pytest.mark.parametrize(
    "params",
    [{}, {"algorithm": "brute"}, {"algorithm": "ball_tree"}, {"algorithm": "brute", "p": 1}],
    ids=str,
)
def test_predict_scores_equals_predict_proba(params, has_ties):
    features = FEATURES.round() if has_ties else FEATURES
    query_features = np.vstack([features[:10], features[10:20] + np.float32(0.5)])  # Ten are at distance 0.
    cache = NeighborCache()
    for neighbor_count in (20, 1, 21, 150, 151, ROW_COUNT, 7):
        for weights in ("uniform", "distance"):
            learner = KNeighborsClassifier(neighbor_count, weights=weights, **params).fit(features, LABELS)
            expected = learner.predict_proba(query_features)[:, -1]
            np.testing.assert_array_equal(cache.predict_scores([learner], query_features), expected)


def test_predict_scores_distinguishes_data_and_metrics():
    cache = NeighborCache()
    for features, labels, query_features, power in [
        (FEATURES, LABELS, FEATURES[:9], 2),
        (FEATURES, LABELS, FEATURES[:9], 1),
        (FEATURES, LABELS, FEATURES[9:18], 2),
        (FEATURES, 1 - LABELS, FEATURES[:9], 2),
        (FEATURES, 0 * LABELS, FEATURES[:9], 2),
        (-FEATURES, LABELS, FEATURES[:9], 2),
    ]:
        learner = KNeighborsClassifier(p=power).fit(features, labels)
        expected = learner.predict_proba(query_features)[:, -1]
        np.testing.assert_array_equal(cache.predict_scores([learner], query_features), expected)


def test_predict_scores_rejects_more_neighbors_than_rows():
    learner = KNeighborsClassifier(ROW_COUNT + 1).fit(FEATURES, LABELS)
    with pytest.raises(ValueError, match="n_neighbors <= n_samples_fit"):
        NeighborCache().predict_scores([learner], FEATURES)


def test_cache_evicts_least_recently_used_query(query_sizes):
    learner = KNeighborsClassifier().fit(FEATURES, LABELS)
    cache = NeighborCache(max_bytes=120)  # Two queries of one row fit.
    query_counts = []
    for row_index in (0, 1, 0, 2, 0, 1):
        cache.predict_scores([learner], FEATURES[[row_index]])
        query_counts.append(len(query_sizes))
    assert query_counts == [1, 2, 2, 3, 3, 4]


@pytest.mark.slow
@pytest.mark.parametrize("prefix", ["", "Reweigh() >> SelectKBest(k=4) >> "])
def test_predict_out_of_fold_shares_queries_between_configurations(
    make_problem, make_loan_data, query_sizes, prefix
):
    duplicated_rows = pd.concat([make_loan_data(150)] * 3, ignore_index=True)
    cross_validator = make_problem(duplicated_rows, folds=2, test_size=0).cross_validator
    fits = [
        cross_validator.fit(parse_phenotype(f"{prefix}KNeighborsClassifier({params})"))
        for params in (
            "n_neighbors=9",
            "n_neighbors=4, weights=distance",
            "n_neighbors=31, weights=distance",
            "n_neighbors=80, weights=uniform",
        )
    ]

    all_scores = [cross_validator.predict_out_of_fold(fit) for fit in fits]

    assert query_sizes == [10, 10, 151, 151]  # Each fold has one narrow query and one wide query.
    for fit, scores in zip(fits, all_scores, strict=True):
        expected = []
        for model, (_, row_indices) in zip(fit.folds, cross_validator.folds, strict=True):
            features = model.encoder.transform(cross_validator.matrix[row_indices])
            expected.append(predict_scores(model.steps, features))
        np.testing.assert_array_equal(scores, np.concatenate(expected).astype(np.float32))
        np.testing.assert_array_equal(scores, replace(cross_validator).predict_out_of_fold(fit))

import numpy as np
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor

from mogecash.learners.quickscorer import build_scorer, predict_booster


def make_training_data(seed, missing_columns):
    """Return two continuous, one discrete and two categorical features, and their labels."""
    rng = np.random.default_rng(seed)
    X = np.column_stack(
        [rng.normal(size=(1500, 2)), rng.integers(-2, 3, 1500), rng.integers(70, size=(1500, 2))]
    )
    y = X[:, 0] * X[:, 2] + X[:, 1] + X[:, 3] % 3 - X[:, 4] % 2 + rng.normal(size=1500) > 0.5
    for column_index in missing_columns:
        X[rng.random(1500) < 0.1, column_index] = np.nan
    return X.astype(np.float32), y.astype(int)


def fit_lightgbm(learner_class, **params):
    learner = learner_class(
        n_estimators=15, min_data_per_group=5, min_child_samples=3, verbose=-1, n_jobs=1, **params
    )
    X, y = make_training_data(0, missing_columns=[0, 3])
    return learner.fit(X, y, categorical_feature=[3, 4])


@pytest.mark.parametrize("learner_class", [LGBMClassifier, LGBMRegressor])
@pytest.mark.parametrize(
    "params",
    [{"num_leaves": count} for count in (2, 8, 9, 64)] + [{"extra_trees": True, "max_cat_to_onehot": 99}],
)
def test_scorer_matches_lightgbm_on_missing_and_unseen_values(learner_class, params):
    booster = fit_lightgbm(learner_class, **params).booster_
    sample, _ = make_training_data(0, missing_columns=[])
    scorer = build_scorer(booster, sample[:50])

    X, _ = make_training_data(1, missing_columns=range(5))
    X[:20, 3] = 200
    X[20:40, 0] = 1e18
    X[40:60, 4] = -1
    X[60:200, 4] -= 0.5
    assert np.array_equal(scorer.predict(X), booster.predict(X))


@pytest.mark.parametrize(
    "params",
    [{"num_leaves": 100}, {"linear_tree": True}, {"objective": "poisson"}, {"min_split_gain": 1e9}],
)
def test_unsupported_booster_is_scored_by_lightgbm(params):
    booster = fit_lightgbm(LGBMRegressor, **params).booster_
    X, _ = make_training_data(1, missing_columns=[])
    assert build_scorer(booster, X[:50]) is None
    X = np.vstack([X, X])
    assert np.array_equal(predict_booster(booster, X), booster.predict(X))

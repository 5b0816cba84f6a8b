import numpy as np
import pytest
from lightgbm import LGBMRegressor

from mogecash.learners.boosters import parse_lightgbm_trees
from mogecash.models.booster_values import compute_booster_values
from mogecash.models.tree_shap import TreeExplainer

pytestmark = pytest.mark.slow


def fit_booster(**params):
    """Return a booster with a categorical feature, and new rows with missing values and an unseen category."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(700, 16))
    features[:, 0] = rng.integers(0, 9, 700)
    y = features[:, 1:].prod(axis=1) + features[:, 0] % 3 + np.sin(3 * features[:, 1:]).sum(axis=1)
    features[:, :3][rng.random((700, 3)) < 0.1] = np.nan
    learner = LGBMRegressor(n_estimators=4, verbose=-1, n_jobs=1, min_data_per_group=5, **params)
    learner.fit(features[:500], y[:500], categorical_feature=[0])
    features[500:520, 0] = 30
    features[520:540] = np.nan
    return learner.booster_, features[500:]


@pytest.mark.parametrize("params", [{}, {"num_leaves": 150, "min_child_samples": 2}, {"min_split_gain": 1e9}])
def test_tree_explainer_matches_lightgbm(params):
    booster, features = fit_booster(**params)
    expected = booster.predict(features, pred_contrib=True)
    explainer = TreeExplainer(parse_lightgbm_trees(booster))
    np.testing.assert_allclose(explainer.compute_values(features), expected[:, :-1], atol=1e-12)
    assert explainer.baseline == pytest.approx(expected[0, -1], abs=1e-12)


@pytest.mark.parametrize("params", [{}, {"zero_as_missing": True}])
def test_compute_booster_values_matches_lightgbm_on_large_batch(monkeypatch, params):
    monkeypatch.setattr("mogecash.models.booster_values._MIN_ROW_TREE_PAIRS", 1)
    booster, features = fit_booster(**params)
    expected = booster.predict(features, pred_contrib=True)
    np.testing.assert_allclose(compute_booster_values(booster, features), expected, atol=1e-12)

"""The surrogate's Gaussian process, against scikit-learn's."""

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

from mogecash.evolution import regressors

LENGTH_SCALE = 0.6
NOISE_RATIO = 0.1
FEATURE_COUNT = 4
# Equal importances shrink every feature by the root of their number.
KERNEL = Matern(LENGTH_SCALE * FEATURE_COUNT**0.5, nu=2.5)


def fit_process(monkeypatch, rng):
    monkeypatch.setattr(regressors, "_LENGTH_SCALES", (LENGTH_SCALE,))
    monkeypatch.setattr(regressors, "_NOISE_RATIOS", (NOISE_RATIO,))
    features = rng.random((30, FEATURE_COUNT))
    targets = np.sin(3 * features[:, :2])
    targets -= targets.mean(axis=0)
    return regressors.GaussianProcess(features, targets, np.ones(FEATURE_COUNT)), features, targets


def test_gaussian_process_matches_scikit_learn(monkeypatch):
    rng = np.random.default_rng(0)
    process, features, targets = fit_process(monkeypatch, rng)
    oracle = GaussianProcessRegressor(KERNEL, alpha=NOISE_RATIO, optimizer=None).fit(features, targets)
    new_features = rng.random((10, FEATURE_COUNT))
    expected_means, unit_stds = oracle.predict(new_features, return_std=True)
    signal_stds = np.sqrt((targets * oracle.alpha_).mean(axis=0))
    prediction = process.predict(new_features)
    np.testing.assert_allclose(prediction.mean, expected_means, atol=1e-9)
    np.testing.assert_allclose(prediction.std, unit_stds * signal_stds, atol=1e-9)


def test_noise_has_covariance_of_kernel(monkeypatch):
    rng = np.random.default_rng(0)
    process, features, _ = fit_process(monkeypatch, rng)
    rows = 2 * features[:6]
    noise = np.hstack([process.draw_noise_function(250, rng)(rows) for _ in range(40)])
    np.testing.assert_allclose(np.cov(noise), KERNEL(rows), atol=0.06)

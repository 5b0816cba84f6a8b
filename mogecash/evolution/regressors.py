"""Two regressors for a few hundred rows with many targets. Each predicts a mean and a standard deviation."""

import math
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
import sklearn
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.spatial.distance import cdist
from sklearn.tree import ExtraTreeRegressor

from mogecash.utils.typing import Floats

_TREE_COUNT = 8
_LENGTH_SCALES = (0.15, 0.3, 0.6, 1.2)
_NOISE_RATIOS = (0.003, 0.1)
_MIN_RELATIVE_IMPORTANCE = 0.3  # Of the mean importance. A feature that no tree has used may still matter.
_EPSILON = 1e-12
_FOURIER_FEATURE_COUNT = 128
_MATERN_DEGREES_OF_FREEDOM = 5


class Prediction(NamedTuple):
    """The `mean` and the standard deviation `std` of each (row, target)."""

    mean: Floats
    std: Floats


class RandomizedTrees:
    """Extremely randomized trees from single-precision `features` to `targets`, seeded by `rng`."""

    def __init__(self, features: Floats, targets: Floats, rng: np.random.Generator) -> None:
        random_state = np.random.RandomState(rng.integers(2**31))
        # ExtraTreesRegressor would take longer to validate and clone these small trees than to grow them.
        with sklearn.config_context(skip_parameter_validation=True):
            self._trees = [
                ExtraTreeRegressor(random_state=random_state).fit(features, targets, check_input=False)
                for _ in range(_TREE_COUNT)
            ]

    @property
    def feature_importances(self) -> Floats:
        """Each feature's mean share of the variance that the trees explain."""
        return np.mean([tree.feature_importances_ for tree in self._trees], axis=0)

    def predict(self, features: Floats) -> Prediction:
        """Return the mean and the spread of the trees' predictions for `features`."""
        predictions = np.array([tree.predict(features, check_input=False) for tree in self._trees])
        return Prediction(predictions.mean(axis=0), predictions.std(axis=0))


class _Posterior(NamedTuple):
    log_likelihood: float
    length_scale: float
    cholesky_factor: Floats
    weights: Floats
    variances: Floats


class GaussianProcess:
    """A Gaussian process from `features` to `targets`, with one Matérn 5/2 kernel for all the targets.

    Distances weight the features by `importances`. The length scale and the noise are the likeliest on a small grid,
    which is far quicker than optimizing a scale for each feature.
    """

    def __init__(self, features: Floats, targets: Floats, importances: Floats) -> None:
        importances = importances + _MIN_RELATIVE_IMPORTANCE * importances.mean() + _EPSILON
        self._feature_weights = np.sqrt(importances / importances.sum())
        self._features = features * self._feature_weights
        self._target_means = targets.mean(axis=0)
        distances = cdist(self._features, self._features)
        posteriors = (
            _compute_posterior(distances, targets - self._target_means, length_scale, noise_ratio)
            for length_scale, noise_ratio in product(_LENGTH_SCALES, _NOISE_RATIOS)
        )
        self._posterior = max(posteriors, key=lambda posterior: posterior.log_likelihood)

    def predict(self, features: Floats) -> Prediction:
        """Return the posterior for `features`, without the noise of an observation."""
        posterior = self._posterior
        distances = cdist(features * self._feature_weights, self._features)
        correlations = _compute_correlations(distances / posterior.length_scale)
        projections = solve_triangular(posterior.cholesky_factor, correlations.T, lower=True)
        unexplained_fractions = np.maximum(1 - (projections**2).sum(axis=0), 0)
        return Prediction(
            self._target_means + correlations @ posterior.weights,
            np.sqrt(np.outer(unexplained_fractions, posterior.variances)),
        )

    def draw_noise_function(self, sample_count: int, rng: np.random.Generator) -> Callable[[Floats], Floats]:
        """Return a function from features to `sample_count` standard normal values, correlated as by the kernel.

        It uses random Fourier features (Rahimi and Recht 2007), so later rows are consistent with earlier ones.
        """
        frequencies = rng.normal(size=(len(self._feature_weights), _FOURIER_FEATURE_COUNT))
        # The spectrum of a Matérn kernel is a multivariate t distribution.
        frequencies /= np.sqrt(
            rng.chisquare(_MATERN_DEGREES_OF_FREEDOM, _FOURIER_FEATURE_COUNT) / _MATERN_DEGREES_OF_FREEDOM
        )
        frequencies *= self._feature_weights[:, None] / self._posterior.length_scale
        coefficients = rng.normal(size=(2 * _FOURIER_FEATURE_COUNT, sample_count)) / math.sqrt(
            _FOURIER_FEATURE_COUNT
        )

        def compute_noise(features: Floats) -> Floats:
            phases = features @ frequencies
            return np.hstack([np.cos(phases), np.sin(phases)]) @ coefficients

        return compute_noise


def _compute_posterior(
    distances: Floats, targets: Floats, length_scale: float, noise_ratio: float
) -> _Posterior:
    """Return the posterior for centered `targets`, with the signal variances that maximize its likelihood."""
    row_count = len(targets)
    kernel = _compute_correlations(distances / length_scale) + noise_ratio * np.eye(row_count)
    factor = cholesky(kernel, lower=True)
    weights = cho_solve((factor, True), targets)
    variances = np.maximum((targets * weights).sum(axis=0) / row_count, 0)
    log_likelihood = -row_count / 2 * math.log(variances.mean() + _EPSILON) - np.log(factor.diagonal()).sum()
    return _Posterior(log_likelihood, length_scale, factor, weights, variances)


def _compute_correlations(distances: Floats) -> Floats:
    scaled_distances = math.sqrt(5) * distances
    return (1 + scaled_distances + scaled_distances**2 / 3) * np.exp(-scaled_distances)

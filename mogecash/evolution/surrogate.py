"""Predicts how much hypervolume an unevaluated genome would add, from the results of the evaluated ones.

Hypervolume is proportional to the mean, over all directions from the reference point, of the front's extent in
that direction raised to the number of objectives (Zhang and Golovin 2020). So the surrogate predicts a genome's
extent in a few random directions. That serves a genome with one point and one with a curve of thresholds alike.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mogecash.evolution.regressors import GaussianProcess, RandomizedTrees
from mogecash.utils.typing import Floats

_DIRECTION_COUNT = 32
_SAMPLE_COUNT = 16  # In each direction.
# The regressors fit relative extents raised to this power, so that they tell good genomes apart, not poor ones.
TARGET_EXPONENT = 6
_MAX_TRAINING_ROWS = 400
_EPSILON = 1e-12


class Observation(NamedTuple):
    """An evaluated genome's `features`, and a row of `losses` for each of its models. A failure has no rows."""

    features: Floats
    losses: Floats


class HypervolumeSurrogate:
    """Regressors that are fitted on `observations`. Losses beyond `reference_point` are worth nothing.

    Trees find the features that matter and the jumps between learners. A Gaussian process follows smooth trends, and
    knows where nothing has been evaluated. Their predictions are averaged.
    """

    def __init__(
        self, observations: Sequence[Observation], reference_point: Floats, rng: np.random.Generator
    ) -> None:
        self._objective_count = len(reference_point)
        directions = np.abs(rng.normal(size=(_DIRECTION_COUNT, self._objective_count)))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        extents = compute_extents(
            [observation.losses for observation in observations], reference_point, directions
        )
        self._best_extents = np.maximum(extents.max(axis=0), _EPSILON)
        targets = (extents / self._best_extents) ** TARGET_EXPONENT
        rows = _select_training_rows(targets)
        features = np.array([observations[row].features for row in rows], np.float32)
        trees = RandomizedTrees(features, targets[rows], rng)
        process = GaussianProcess(features, targets[rows], trees.feature_importances)
        self._regressors = trees, process
        self._compute_noise = process.draw_noise_function(_SAMPLE_COUNT * _DIRECTION_COUNT, rng)

    @property
    def front_volumes(self) -> Floats:
        """The volume of the observed front in each direction."""
        return self._best_extents**self._objective_count

    def predict_volumes(self, features: Floats) -> Floats:
        """Return random volumes for each row of `features`, as a (genome, sample, direction) array.

        Similar genomes get similar samples, so a second one adds little to the first.
        """
        means, stds = np.mean([regressor.predict(features) for regressor in self._regressors], axis=0)
        noise = self._compute_noise(features).reshape(len(features), _SAMPLE_COUNT, _DIRECTION_COUNT)
        targets = (means[:, None] + stds[:, None] * noise).astype(np.float32)
        relative_volumes = np.maximum(targets, 0) ** (self._objective_count / TARGET_EXPONENT)
        return relative_volumes * self.front_volumes.astype(np.float32)


def compute_extents(
    losses_by_genome: Sequence[Floats], reference_point: Floats, directions: Floats
) -> Floats:
    """Return how far each matrix of `losses_by_genome` dominates from `reference_point` along each of `directions`.

    Each objective is scaled so that its best loss is at a distance of 1. The result has a row for each genome.
    """
    losses = np.vstack(losses_by_genome)
    extents = np.zeros((len(losses_by_genome), len(directions)))
    if not len(losses):
        return extents
    # If no model is within the reference point, its neighbours must still rank above worse ones.
    lacks_gain = reference_point <= losses.min(axis=0)
    reference_point = np.where(lacks_gain, losses.max(axis=0) + _EPSILON, reference_point)
    gains = (reference_point - losses) / np.maximum(reference_point - losses.min(axis=0), _EPSILON)
    model_extents = np.min(
        [np.outer(gain, 1 / weights) for gain, weights in zip(gains.T, directions.T, strict=True)], axis=0
    )
    genome_indices = np.repeat(np.arange(len(losses_by_genome)), list(map(len, losses_by_genome)))
    np.maximum.at(extents, genome_indices, model_extents)
    return extents


def _select_training_rows(targets: Floats) -> list[int]:
    """Return the latest and the best rows of `targets`, so that a long search does not slow the surrogate."""
    latest_start = max(len(targets) - _MAX_TRAINING_ROWS // 2, 0)
    best_rows = np.argsort(-targets[:latest_start].max(axis=1), kind="stable")[: _MAX_TRAINING_ROWS // 2]
    return [*best_rows.tolist(), *range(latest_start, len(targets))]

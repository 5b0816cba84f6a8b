"""Mitigation steps that change a learner's targets or sample weights. They act in training only."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from mogecash.learners.multipliers import build_contrast_matrix, check_gap, solve_lagrange_multipliers
from mogecash.metrics.labels import GroupedLabels
from mogecash.utils.errors import InputError
from mogecash.utils.typing import Floats

_MAX_TILT_ROWS = 40_000
_TILT_RIDGE_PENALTY = 30.0
_MAX_STRENGTH = 10


@dataclass(frozen=True, eq=False)
class TrainingTargets:
    """A target for each training row in `values` (its label, until tilted), and optional sample `weights`.

    Only rows with an outcome are training rows, and `labels` holds their untilted labels.
    `get_tilt_direction` takes the name of a gap, and returns what to subtract from `values` to close it.
    """

    labels: GroupedLabels
    get_tilt_direction: Callable[[str], Floats]
    values: Floats
    weights: Floats | None = None

    def scale_weights(self, factors: Floats) -> "TrainingTargets":
        """Return these targets with their weights multiplied by `factors`, and normalized to a mean of 1."""
        weights = factors if self.weights is None else factors * self.weights
        return replace(self, weights=weights / weights.mean())

    def as_labels(self) -> "TrainingTargets":
        """Return these targets for a classifier: the better decision, weighted by how much better it is."""
        gains = 2 * self.values - 1
        if (np.abs(gains) == 1).all():
            return self
        return replace(self.scale_weights(np.abs(gains)), values=(gains > 0).astype(float))


class TargetTransformer(ABC):
    """A step that transforms the training targets, and is absent from the fitted model."""

    @abstractmethod
    def transform_targets(self, targets: TrainingTargets) -> TrainingTargets:
        """Return what the learner is fitted on in place of `targets`."""


@dataclass(frozen=True)
class Reweigh(TargetTransformer):
    """Kamiran and Calders' weights, which make label and group independent, to the power `strength`."""

    strength: float = 1.0

    def transform_targets(self, targets: TrainingTargets) -> TrainingTargets:
        """Return `targets` weighted by the expected over the observed count of each row's group and label."""
        check_strength(self.strength)
        labels = targets.labels
        protected_codes = labels.cells.codes[:, labels.cells.protected_indices]
        group_codes = np.unique(protected_codes, axis=0, return_inverse=True)[1][labels.cell_index]
        y = labels.y.astype(int)
        weights = labels.row_weights
        group_totals = np.bincount(group_codes, weights)[group_codes]
        label_totals = np.bincount(y, weights)[y]
        expected = group_totals * label_totals / weights.sum()
        joint_codes = 2 * group_codes + y
        observed = np.bincount(joint_codes, weights)[joint_codes]
        return targets.scale_weights((expected / np.where(observed > 0, observed, 1)) ** self.strength)


@dataclass(frozen=True)
class Tilt(TargetTransformer):
    """Shifts the targets against the gap `toward`. At a `strength` of 1, a linear model's gap would close."""

    toward: str = "spd"
    strength: float = 1.0

    def transform_targets(self, targets: TrainingTargets) -> TrainingTargets:
        """Return `targets` moved by `strength` times their tilt direction."""
        check_gap(self.toward)
        check_strength(self.strength)
        direction = targets.get_tilt_direction(self.toward)
        return replace(targets, values=targets.values - self.strength * direction)


def compute_tilt_direction(
    features: Floats, labels: GroupedLabels, fairness_constraint: str, rate: float | None
) -> Floats:
    """Return what to subtract from `labels` so that a ridge regression on `features` meets `fairness_constraint`.

    The regression is fitted on the rows that have an outcome, and the result has an element for each of those. The
    gap closes over all the rows, at the selection `rate`, which defaults to the base rate. Ridge regression is
    linear in its targets, so one solve gives its scores under every tilt.
    """
    contrast_matrix = build_contrast_matrix(labels, fairness_constraint)
    basis = contrast_matrix
    if labels.cells.has_unlabeled_rows:
        basis = basis - np.average(basis, axis=0, weights=labels.labeled_weights).astype(np.float32)
    sample = slice(None, None, 1 + len(labels) // _MAX_TILT_ROWS)
    weights = None
    if labels.weights is not None:
        weights = (labels.weights / labels.weights.mean())[sample].astype(np.float32)
    fit_weights = weights
    if labels.cells.has_unlabeled_rows:
        fit_weights = (labels.labeled_weights / labels.row_weights.mean())[sample].astype(np.float32)
    targets = np.column_stack([labels.y[sample], basis[sample]]).astype(np.float32)
    predictions = _predict_ridge(features[sample], targets, fit_weights)
    coefficients = solve_lagrange_multipliers(
        predictions[:, 0], predictions[:, 1:], contrast_matrix[sample], rate or labels.base_rate, weights
    )
    return (basis @ coefficients)[labels.is_labeled]


def check_strength(strength: object) -> None:
    """Raise an InputError unless `strength` is a number in the range that mitigation steps accept."""
    if not isinstance(strength, Real) or not 0 <= float(strength) <= _MAX_STRENGTH:
        raise InputError(f"strength={strength} must be a number from 0 to {_MAX_STRENGTH}.")


def _predict_ridge(features: Floats, targets: Floats, weights: Floats | None) -> Floats:
    """Return the centered in-sample predictions of a ridge regression for each column of `targets`."""
    design = features - np.average(features, axis=0, weights=weights)
    weighted_transpose = design.T if weights is None else design.T * weights
    gram = (weighted_transpose @ design).astype(float) + _TILT_RIDGE_PENALTY * np.eye(design.shape[1])
    return design @ np.linalg.solve(gram, weighted_transpose @ targets).astype(np.float32)

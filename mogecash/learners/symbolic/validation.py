"""Holds rows out from the evolution, and compares models on them."""

from random import Random

import numpy as np

from mogecash.learners.symbolic.search import Evolution
from mogecash.learners.symbolic.training import Individual, Trainer
from mogecash.learners.training_data import TrainingData
from mogecash.utils.typing import Floats

MIN_HELD_OUT_COUNT = 5  # Distinct rows of each label.
# Over the linear model, in standard errors. The best of many generations gains a little by chance.
_MIN_GAIN = 0.5


def split_rows(sample: TrainingData, fraction: float) -> tuple[TrainingData, TrainingData | None]:
    """Return the training rows of the shuffled `sample`, and a stratified `fraction` of held-out rows.

    If fewer than MIN_HELD_OUT_COUNT rows of a label would be held out, return `sample` and None.
    """
    # Duplicates have been merged, so rows with equal features mostly differ in label. On opposite sides of
    # the split they would penalise every model that fits them, so they stay together.
    features = np.ascontiguousarray(sample.features)
    row_bytes = features.view(f"V{features.itemsize * features.shape[1]}").ravel()
    _, first_indices, inverse = np.unique(row_bytes, return_index=True, return_inverse=True)
    is_held_out = np.zeros(len(features), dtype=bool)
    for label in (0, 1):
        label_indices = np.sort(first_indices[sample.labels[first_indices] == label])
        held_out_count = int(fraction * len(label_indices))
        if held_out_count < MIN_HELD_OUT_COUNT:
            return sample, None
        # Repeated features first occur early, so a prefix would hold out too many of them.
        evenly_spaced = np.arange(held_out_count) * len(label_indices) // held_out_count
        is_held_out[label_indices[evenly_spaced]] = True
    is_held_out = is_held_out[first_indices[inverse]]
    train_indices = np.flatnonzero(~is_held_out)
    held_out_indices = np.flatnonzero(is_held_out)
    return (
        sample.take_rows(train_indices, sample.weights[train_indices]),
        sample.take_rows(held_out_indices, sample.weights[held_out_indices]),
    )


class Validator:
    """Tracks the individual of `evolution` with the lowest loss on the `held_out` rows.

    `stall_count` is the number of calls to `record_individual` since that loss last fell.
    """

    def __init__(self, evolution: Evolution, held_out: TrainingData) -> None:
        train = evolution.sample
        self._trainer = Trainer(
            evolution.scaler.standardize_columns(np.vstack([train.features, held_out.features])),
            np.concatenate([train.labels, held_out.labels]),
            np.concatenate([train.weights, held_out.weights]),
            Random(0),  # Nothing is drawn from it.
        )
        self._train_count = len(train.labels)
        self._held_out = held_out
        self._linear_model = evolution.linear_model
        self._linear_losses = self._compute_losses(self._linear_model)
        self._best_individual = self._linear_model
        self._best_losses = self._linear_losses
        self.stall_count = 0

    def record_individual(self, individual: Individual) -> None:
        """Measure `individual`, and retain it if its held-out loss is the lowest so far."""
        losses = self._compute_losses(individual)
        if self._held_out.average_rows(self._best_losses - losses) > 0:
            self._best_individual = individual
            self._best_losses = losses
            self.stall_count = 0
        else:
            self.stall_count += 1

    def select_individual(self) -> Individual:
        """Return the best individual if it beats the linear model by more than chance, or else that model."""
        gains = self._linear_losses - self._best_losses
        mean_gain = self._held_out.average_rows(gains)
        weights = self._held_out.weights
        standard_error = np.linalg.norm(weights * (gains - mean_gain)) / weights.sum()
        return self._best_individual if mean_gain > _MIN_GAIN * standard_error else self._linear_model

    def _compute_losses(self, individual: Individual) -> Floats:
        return self._trainer.compute_held_out_losses(individual.terms, self._train_count)

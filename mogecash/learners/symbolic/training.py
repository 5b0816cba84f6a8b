"""Fits an individual: gradient descent on the edge weights of its trees, then its logistic head."""

from dataclasses import dataclass
from random import Random

import numpy as np

from mogecash.learners.symbolic import kernels
from mogecash.learners.symbolic.head import GRADIENTS, LOSSES, LogisticHead
from mogecash.learners.symbolic.trees import Term, split_trees
from mogecash.utils.typing import Floats

MAX_DESCENT_STEPS = 10
MAX_FAILED_STEPS = 3
INITIAL_LEARNING_RATE = 0.1
FINAL_LEARNING_RATE = 0.001
# As in FEAT, descent uses 36% of the rows: 16% as its batch and 20% for validation.
_DESCENT_FRACTION = 0.36
_BATCH_PERCENT = 16
_VALIDATION_PERCENT = 20
_MIN_DESCENT_ROWS = 32
_CACHE_PADDING = 16  # Keeps the vectors of a buffer from mapping to the same sets of the processor's cache.


@dataclass(frozen=True)
class Individual:
    """A fitted model, with its logit and its log loss on each training row."""

    terms: list[Term]
    node_count: int
    logits: Floats
    losses: Floats


class Trainer:
    """Fits individuals to standardised `columns` of shape (columns, rows), with their `labels` and `weights`.

    The rows must be shuffled, so that any contiguous range of them is a random batch.
    """

    def __init__(self, columns: Floats, labels: Floats, weights: Floats, random: Random) -> None:
        self._table = np.ascontiguousarray(np.vstack([columns, labels, weights]), dtype=np.float32)
        self._random = random
        self._allocate_buffers(0)

    def fit_individual(self, terms: list[Term]) -> Individual:
        """Return the individual with the trees of `terms`, whose weights and coefficients start the fit."""
        nodes = np.concatenate([tree for tree, _ in terms])
        self._reserve_buffers(len(nodes))
        coefficients = [coefficient for _, coefficient in terms]
        nodes = self._optimize_edge_weights(nodes, LogisticHead(coefficients))

        labels, weights = self._table[-2:]
        head = LogisticHead(coefficients)
        outputs = self.evaluate_trees(nodes, len(terms) + 1)
        logits, losses, _ = head.fit(outputs, labels, weights, len(labels))

        fitted_terms = list(zip(split_trees(nodes, terms), head.coefficients.tolist(), strict=True))
        return Individual(fitted_terms, len(nodes), logits, losses)

    def compute_held_out_losses(self, terms: list[Term], train_count: int) -> Floats:
        """Fit a head for `terms` to the first `train_count` rows, and return its loss on each later row."""
        outputs = self.evaluate_trees(np.concatenate([tree for tree, _ in terms]), len(terms) + 1)
        labels, weights = self._table[-2:]
        head = LogisticHead([coefficient for _, coefficient in terms])
        return head.fit(outputs, labels, weights, train_count)[LOSSES, train_count:]

    def evaluate_tree(self, tree: Floats) -> Floats:
        """Return the output of `tree` on every row."""
        return self.evaluate_trees(tree, 1)[0]

    def evaluate_trees(self, nodes: Floats, vector_count: int) -> Floats:
        """Return `vector_count` vectors, the first of which are the outputs of the trees in `nodes` on every row.

        The thresholds of new splits are fitted in place.
        """
        self._reserve_buffers(len(nodes))
        outputs = np.empty((vector_count, self._table.shape[1]), dtype=np.float32)
        kernels.evaluate_trees(nodes, self._table, 0, self._values, self._links, outputs)
        return outputs

    def _reserve_buffers(self, node_count: int) -> None:
        """Grow the buffers to hold `node_count` nodes and the spare vector that the kernels use."""
        if node_count >= len(self._links):
            self._allocate_buffers(2 * node_count)

    def _allocate_buffers(self, capacity: int) -> None:
        shape = (2, capacity, kernels.BLOCK_SIZE + _CACHE_PADDING)
        self._values, self._gradients = np.zeros(shape, dtype=np.float32)
        self._links = np.zeros((capacity, kernels.LINK_COLUMN_COUNT), dtype=np.int64)

    def _optimize_edge_weights(self, nodes: Floats, head: LogisticHead) -> Floats:
        """Run gradient descent on one batch, and return the `nodes` of the step with the best validation loss."""
        total_count = self._table.shape[1]
        row_count = max(round(_DESCENT_FRACTION * total_count), _MIN_DESCENT_ROWS)
        row_count = min(row_count, total_count, kernels.BLOCK_SIZE)
        batch_size = max(row_count * _BATCH_PERCENT // (_BATCH_PERCENT + _VALIDATION_PERCENT), 1)
        start = self._random.randint(0, total_count - row_count)
        labels, weights = self._table[-2:, start : start + row_count]
        validation_weights = weights[batch_size:]
        batch_weight = float(weights[:batch_size].sum())
        outputs = np.empty((len(head.coefficients) + 1, row_count), dtype=np.float32)

        best_nodes = nodes
        best_loss = np.inf
        failed_step_count = 0
        learning_rate = INITIAL_LEARNING_RATE
        for step in range(MAX_DESCENT_STEPS + 1):
            kernels.evaluate_trees(nodes, self._table, start, self._values, self._links, outputs)
            row_values = head.fit(outputs, labels, weights, batch_size)
            loss = row_values[LOSSES, batch_size:].dot(validation_weights)
            if loss < best_loss:
                best_nodes = nodes.copy()
                best_loss = loss
            else:
                failed_step_count += 1
            if failed_step_count == MAX_FAILED_STEPS or step == MAX_DESCENT_STEPS:
                break
            coefficients = head.coefficients * head.scales / batch_weight
            row_gradients = row_values[GRADIENTS, :batch_size]
            kernels.update_edge_weights(
                nodes, self._values, self._links, coefficients, row_gradients, self._gradients, learning_rate
            )
            learning_rate += (FINAL_LEARNING_RATE - learning_rate) * (step + 1) / MAX_DESCENT_STEPS
        return best_nodes

"""How well one column predicts a class, measured on held-out rows and against chance."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import scipy  # It loads `special`, which is slow to import, on first use.

from mogecash.data.column import Column
from mogecash.utils.typing import Bools, Floats, Ints

MIN_ROWS = 20  # In fewer rows, any column can look like any other.
# G statistics that an unrelated column reaches with probabilities of 3e-4 and 1e-5. Neither depends on the number
# of columns, so that an added column cannot change the role of another.
SIGNIFICANT_G = 13.0
HIGHLY_SIGNIFICANT_G = 19.5
_BIN_COUNT = 1024
_FOLD_COUNT = 5
_MIN_CELL_ROWS = 5
_MIN_EXCESS = 1e-12  # The excess of all values together is zero, but for rounding errors.


class Association(NamedTuple):
    """For each class, the held-out results of the best rule that separates it from the other classes."""

    accuracy: Floats  # Balanced accuracy.
    error_ratio: Floats  # Misclassified rows, divided by the rows of the smaller side.
    g_statistic: Floats  # Of the test that predictions and classes are independent.
    minority_fraction: Floats  # The smaller side's fraction of the rows.


def count_by_value_and_class(column: Column, classes: Ints, class_count: int | None = None) -> Ints:
    """Count rows by (value of `column`, class), with missing as the first value. `classes` below 0 are ignored.

    Past 1,024 values, numbers are binned and the rarest categories are pooled.
    """
    indices = column.get_value_indices()
    value_count = len(column.counts)
    if value_count > _BIN_COUNT and column.value_format:
        indices = np.where(indices < 0, -1, indices * _BIN_COUNT // value_count)
    elif value_count > _BIN_COUNT:
        frequency_ranks = np.argsort(np.argsort(-column.counts))
        indices = np.append(np.minimum(frequency_ranks, _BIN_COUNT), -1)[indices]
    width = class_count or int(classes.max()) + 1
    cells = ((indices + 1) * width + classes)[classes >= 0]
    return np.bincount(cells, minlength=(min(value_count, _BIN_COUNT + 1) + 1) * width).reshape(-1, width)


def measure_association(column: Column, classes: Ints, use_thresholds: bool = True) -> Association:
    """Cross-validate rules that predict each of `classes` from `column`. Rows of a class below 0 are ignored.

    A rule is a set of common values or, for numbers with `use_thresholds`, one side of a threshold.
    """
    class_count = max(int(classes.max()) + 1, 1)
    fold_classes = np.where(classes < 0, -1, _assign_folds(len(classes)) * class_count + classes)
    counts = count_by_value_and_class(column, fold_classes, _FOLD_COUNT * class_count)
    # By (fold, class, value). NumPy reduces a long last axis several times faster than a short one.
    in_class = np.ascontiguousarray(counts.T).reshape(_FOLD_COUNT, class_count, -1)
    out_of_class = in_class.sum(axis=1, keepdims=True) - in_class
    in_class_count = in_class.sum(axis=(0, 2))
    out_of_class_count = out_of_class.sum(axis=(0, 2))
    minority_count = np.minimum(in_class_count, out_of_class_count)
    row_count = int(in_class.sum())

    value_counts = in_class.sum(axis=(0, 1))
    # With two values a rule fits only its sign, so no rows are held out, and a very small class is measured too.
    is_binary = bool(np.count_nonzero(value_counts[1:]) <= 2)
    is_common = is_binary | (value_counts >= np.maximum(_MIN_CELL_ROWS, minority_count[:, None] / 20))
    in_class_fractions = _compute_training_fractions(in_class, is_binary)
    excess = np.subtract(in_class_fractions, _compute_training_fractions(out_of_class, is_binary))
    rules = _fit_rules(excess, is_common, use_thresholds and bool(column.value_format))

    true_positives = (rules * in_class).sum(axis=(1, 3))  # By (rule, class).
    false_positives = (rules * out_of_class).sum(axis=(1, 3))
    true_positive_rates = true_positives / np.maximum(in_class_count, 1)
    false_positive_rates = false_positives / np.maximum(out_of_class_count, 1)
    accuracies = 0.5 + (true_positive_rates - false_positive_rates) / 2

    best_rules = accuracies.argmax(axis=0), np.arange(class_count)
    true_positives = true_positives[best_rules]
    false_positives = false_positives[best_rules]
    false_negatives = in_class_count - true_positives
    confusion = np.array(
        [[true_positives, false_negatives], [false_positives, out_of_class_count - false_positives]]
    )
    expected = confusion.sum(axis=0) * confusion.sum(axis=1, keepdims=True) / max(row_count, 1)
    min_minority_count = 1 if is_binary else _MIN_CELL_ROWS
    is_measurable = (minority_count >= min_minority_count) & (row_count >= MIN_ROWS)
    return Association(
        accuracy=np.where(is_measurable, accuracies[best_rules], 0.5),
        error_ratio=(false_negatives + false_positives) / np.maximum(minority_count, 1),
        g_statistic=2 * scipy.special.rel_entr(confusion, expected).sum(axis=(0, 1)),
        minority_fraction=minority_count / max(row_count, 1),
    )


@lru_cache(maxsize=1)
def _assign_folds(row_count: int) -> Ints:
    return np.random.default_rng(0).permutation(row_count) % _FOLD_COUNT


def _compute_training_fractions(counts: Ints, include_held_out: bool) -> Floats:
    """Return, by (fold, class, value), the value's fraction of the rows that the fold's rule is fitted on."""
    training_counts = counts.sum(axis=0, keepdims=True)
    if not include_held_out:
        training_counts = training_counts - counts
    return training_counts / np.maximum(training_counts.sum(axis=-1, keepdims=True), 1)


def _fit_rules(excess: Floats, is_common: Bools, is_ordered: bool) -> Bools:
    """Return, by (rule, fold, class, value), whether the rule predicts the class for the value.

    `excess` is the value's fraction of the class, less its fraction of the other classes.
    """
    pooled_excess = (excess * ~is_common).sum(axis=-1, keepdims=True)
    rules = [np.where(is_common, excess, pooled_excess) > _MIN_EXCESS]
    if is_ordered and excess.shape[-1] > 1:
        cumulative = np.cumsum(excess[..., 1:], axis=-1)
        indices = np.arange(cumulative.shape[-1])
        lower_side = indices <= cumulative.argmax(axis=-1, keepdims=True)
        upper_side = indices > cumulative.argmin(axis=-1, keepdims=True)
        rules += [np.concatenate([excess[..., :1] > 0, side], axis=-1) for side in (lower_side, upper_side)]
    return np.array(rules)

"""Detects target leakage: features that nearly copy the target, or that are consequences of it."""

from collections.abc import Mapping

import numpy as np

from mogecash.data.association import (
    MIN_ROWS,
    SIGNIFICANT_G,
    Association,
    count_by_value_and_class,
    measure_association,
)
from mogecash.data.column import Column
from mogecash.utils.typing import Bools

_NEAR_COPY_THRESHOLD = 0.95  # A correlation, or a balanced accuracy.
_MIN_CLASS_ROWS = 5
_Z_SQUARED = 3.84  # For a 95% Wilson interval.
# A one-sided column has a flag that covers a tenth of one class and none of the other, or a range that covers half
# of one class and almost none of the other.
_MIN_ONE_SIDED_CLASS_ROWS = 400
_MIN_FLAG_FRACTION = 0.1
_MIN_RANGE_FRACTION = 0.5
_MAX_RANGE_EXCEPTION_FRACTION = 0.002
# A value that nearly all rows without an outcome share is telling if they are this many, and most others lack it.
_MIN_UNLABELED_ROWS = 30
_MAX_LABELED_FRACTION = 0.5


def find_target_leakage(columns: Mapping[str, Column], labels: Bools) -> list[str]:
    """Return the names of `columns` that nearly copy `labels` and, if there are any, of the outcome's consequences."""
    if len(labels) < MIN_ROWS or min(labels.sum(), (~labels).sum()) < _MIN_CLASS_ROWS:
        return []
    copies = [name for name, column in columns.items() if _is_label_copy(column, labels)]
    if not copies:
        return []
    # A detail of an outcome, such as its date, covers many rows of one class and none of the other. Several such
    # columns together reproduce the outcome.
    binary_copies = [columns[name] for name in copies if len(columns[name].counts) == 2]
    outcomes = [labels, *(column.get_value_indices() > 0 for column in binary_copies)]
    return [
        name
        for name, column in columns.items()
        if name in copies or any(_is_one_sided(column, outcome) for outcome in outcomes)
    ]


def explain_selection_leakage(column: Column, is_labeled: Bools) -> str | None:
    """Return why `column` is of no use for the rows without an outcome, which `is_labeled` omits; or None.

    A past decision is the same for all the others. A term of a loan is blank, or zero, for all who were declined.
    """
    value_indices = column.get_value_indices() + 1
    labeled_counts, unlabeled_counts = (
        np.bincount(value_indices[mask], minlength=len(column.counts) + 1)
        for mask in (is_labeled, ~is_labeled)
    )
    if np.count_nonzero(labeled_counts) == 1:
        return "the same in every row with an outcome"
    mode_index = unlabeled_counts.argmax()
    if (
        unlabeled_counts.sum() >= _MIN_UNLABELED_ROWS
        and unlabeled_counts[mode_index] >= _NEAR_COPY_THRESHOLD * unlabeled_counts.sum()
        and labeled_counts[mode_index] <= _MAX_LABELED_FRACTION * labeled_counts.sum()
    ):
        return "tells which rows have an outcome"
    return None


def _is_label_copy(column: Column, labels: Bools) -> bool:
    with np.errstate(all="ignore"):
        if (
            column.value_format
            and abs(np.corrcoef(column.get_numbers(), labels)[0, 1]) >= _NEAR_COPY_THRESHOLD
        ):
            return True
    classes = labels.astype(int)
    association = measure_association(column, classes)
    if not _is_near_copy(association, 0):
        return False
    # A strong but legitimate score can separate a few rows by chance, so a threshold must clear Wilson's margin too.
    margin = float(np.mean([_Z_SQUARED / (row_count + _Z_SQUARED) for row_count in np.bincount(classes)]))
    by_values = measure_association(column, classes, use_thresholds=False)
    return _is_near_copy(association, margin) or _is_near_copy(by_values, 0)


def _is_near_copy(association: Association, margin: float) -> bool:
    # Both classes are averaged, so that it does not matter which label is the favourable one.
    is_accurate = association.accuracy.mean() - margin >= _NEAR_COPY_THRESHOLD
    # A rare class can lie inside one small category, which is then predictive but not a copy.
    is_precise = association.error_ratio.mean() < 1
    return bool(is_accurate and is_precise and association.g_statistic.mean() >= SIGNIFICANT_G)


def _is_one_sided(column: Column, outcome: Bools) -> bool:
    """Return whether a flag or a range of values of `column` occurs in only one class of `outcome`."""
    counts = count_by_value_and_class(column, outcome.astype(int), 2)
    class_counts = counts.sum(axis=0)
    if class_counts.min() < _MIN_ONE_SIDED_CLASS_ROWS:
        return False
    flags = [counts[:1], counts[1:].sum(axis=0, keepdims=True)]  # Missing, and not missing.
    if len(column.counts) <= 2:
        flags.append(counts)
    ranges = [counts[1:].cumsum(axis=0), counts[:0:-1].cumsum(axis=0)] if column.value_format else [counts]
    flag_fractions = np.vstack(flags) / class_counts
    range_fractions = np.vstack(ranges + flags) / class_counts
    has_pure_flag = ((flag_fractions >= _MIN_FLAG_FRACTION) & (flag_fractions[:, ::-1] == 0)).any()
    excludes_other_class = range_fractions[:, ::-1] <= _MAX_RANGE_EXCEPTION_FRACTION
    has_pure_range = ((range_fractions >= _MIN_RANGE_FRACTION) & excludes_other_class).any()
    return bool(has_pure_flag or has_pure_range)

"""Detects proxies of a sensitive column: features that disclose a row's group, and those that only predict it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy  # It loads `special`, which is slow to import, on first use.

from mogecash.data.association import (
    HIGHLY_SIGNIFICANT_G,
    SIGNIFICANT_G,
    Association,
    count_by_value_and_class,
    measure_association,
)
from mogecash.data.column import Column
from mogecash.data.schema import MIN_CATEGORY_COUNT
from mogecash.utils.typing import Bools, Ints

# Minimum balanced accuracies: to disclose a group, to be reported as a proxy, and to predict the target.
_DISCLOSURE_ACCURACY = 0.9
_PROXY_ACCURACY = 0.6
_PREDICTIVE_ACCURACY = 0.55
_MAX_DISCLOSURE_ERROR_RATIO = 0.5
_MIN_IDENTIFIED_FRACTION = 0.2
_MAX_CODE_COUNT = 12
_SMALL_GROUP_FRACTION = 0.05
# A value identifies a group if it holds under this fraction of the rows of other groups that chance would give it.
_MAX_EXCEPTION_RATIO = 0.05
_SIGNIFICANCE_LEVEL = 1e-5


class SensitiveColumn(NamedTuple):
    """A protected or audited column, and each row's group (-1 if unknown)."""

    name: str
    column: Column
    groups: Ints


class Disclosure(NamedTuple):
    """A feature's disclosure of a group of the sensitive column `name`."""

    name: str
    is_small_group_only: bool  # If so, the feature may be an ordinary one for all the other rows.


def find_disclosure(column: Column, sensitive_columns: Sequence[SensitiveColumn]) -> Disclosure | None:
    """Return the first of `sensitive_columns` that `column` discloses, preferring one with a large group."""
    disclosures = []
    for sensitive in sensitive_columns:
        if fraction := _measure_disclosed_fraction(column, sensitive):
            is_small_group_only = fraction < _SMALL_GROUP_FRACTION and len(column.counts) > 2
            disclosures.append(Disclosure(sensitive.name, is_small_group_only))
    return min(disclosures, key=lambda disclosure: disclosure.is_small_group_only, default=None)


def measure_proxy_strength(column: Column, groups: Ints) -> float:
    """Return the best held-out balanced accuracy of `column` for one of `groups`; 0 if it is weak or chance."""
    association = measure_association(column, groups)
    is_proxy = (association.accuracy >= _PROXY_ACCURACY) & (association.g_statistic >= HIGHLY_SIGNIFICANT_G)
    return float(association.accuracy[is_proxy].max(initial=0))


def is_predictive_within_group(column: Column, groups: Ints, labels: Ints) -> bool:
    """Return whether `column` predicts `labels` (-1 if withheld) among the rows of the largest of `groups`."""
    largest_group = np.bincount(groups[groups >= 0]).argmax()
    association = measure_association(column, np.where(groups == largest_group, labels, -1))
    is_significant = association.g_statistic.mean() >= HIGHLY_SIGNIFICANT_G
    return bool(is_significant and association.accuracy.mean() >= _PREDICTIVE_ACCURACY)


def find_identifying_cells(counts: Ints, group_totals: Ints) -> Bools:
    """Return, for `counts` by (value, group), whether the value's rows are nearly all of that group, beyond chance."""
    row_counts = counts.sum(axis=-1, keepdims=True)
    other_fractions = 1 - group_totals / max(group_totals.sum(), 1)
    exception_counts = row_counts - counts
    is_pure = (exception_counts <= _MAX_EXCEPTION_RATIO * other_fractions * row_counts) & (
        row_counts >= MIN_CATEGORY_COUNT
    )
    return is_pure & (scipy.special.bdtr(exception_counts, row_counts, other_fractions) < _SIGNIFICANCE_LEVEL)


def _measure_disclosed_fraction(column: Column, sensitive: SensitiveColumn) -> float:
    """Return the fraction of rows in the largest group that `column` discloses; 0 if there is none."""
    has_few_values = len(column.counts) <= _MAX_CODE_COUNT
    if has_few_values and column.value_format:
        # Numbers cannot be merged, so a whole column is a disclosure if it is a dummy that identifies a group,
        # or if its codes identify different groups.
        counts = count_by_value_and_class(column, sensitive.groups)
        is_identifying = find_identifying_cells(counts[1:], counts[1:].sum(axis=0))
        identified_fraction = counts[1:][is_identifying.any(axis=1)].sum() / counts.sum()
        if is_identifying.any() and len(column.counts) == 2:
            return float(identified_fraction)
        if identified_fraction >= _MIN_IDENTIFIED_FRACTION and is_identifying.any(axis=0).sum() > 1:
            return float(identified_fraction)
    associations = [measure_association(column, sensitive.groups)]
    if has_few_values:  # The column may be derived from the sensitive one, as a bin is.
        associations.append(measure_association(sensitive.column, column.get_value_indices()))
    fractions = [
        association.minority_fraction[_find_disclosed_classes(association)] for association in associations
    ]
    return float(np.concatenate(fractions).max(initial=0))


def _find_disclosed_classes(association: Association) -> Bools:
    return (
        (association.accuracy >= _DISCLOSURE_ACCURACY)
        & (association.error_ratio <= _MAX_DISCLOSURE_ERROR_RATIO)
        & (association.g_statistic >= SIGNIFICANT_G)
    )

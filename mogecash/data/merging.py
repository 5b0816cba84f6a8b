"""Finds categories that identify a group, such as Husband and Wife, and merges them with related categories."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy  # It loads `special`, which is slow to import, on first use.

from mogecash.data.column import Column
from mogecash.data.proxies import SensitiveColumn, find_identifying_cells
from mogecash.data.schema import MAX_CATEGORIES
from mogecash.utils.typing import Bools, Ints

# Such words differ only by sex, so their categories are related whatever their outcomes are.
_GENDERED_WORDS = (
    "husband wife",
    "widower widow",
    "father mother",
    "son daughter",
    "brother sister",
    "boyfriend girlfriend",
    "paternity maternity",
    "mr mrs ms miss",
    "male female m f",
    "waiter waitress",
    "actor actress",
)
_NEUTRAL_WORDS = {word: words for words in _GENDERED_WORDS for word in words.split()}
_EQUIVALENCE_MARGIN = math.log(1.5)  # Of the log odds ratio: at most 10 percentage points.
_LARGE_PAIR_MARGIN = math.log(2)
_LARGE_PAIR_FRACTION = 0.2
_MAX_STANDARD_ERRORS = 3
_SIGNIFICANCE_LEVEL = 0.05


class Merges(NamedTuple):
    """The sets of categories that count as one, and by sensitive column the categories that still identify a group."""

    category_sets: tuple[tuple[str, ...], ...]
    unmerged: dict[str, list[str]]


class _Estimate(NamedTuple):
    """A log odds, or a difference of independent ones, with its variance."""

    value: float
    variance: float

    def __sub__(self, other: "_Estimate") -> "_Estimate":
        return _Estimate(self.value - other.value, self.variance + other.variance)


class _CategoryCounts:
    """The rows of a feature's categories by group, and by label for the rows that have one."""

    def __init__(self, category_indices: Ints, category_count: int, groups: Ints, labels: Ints) -> None:
        # Index -1 stands for a missing or rare category, an unknown group or a withheld label.
        counts = np.zeros((category_count + 1, groups.max() + 2, 3), int)
        np.add.at(counts, (category_indices, groups, labels), 1)
        self._group_totals = counts[:, :-1].sum(axis=(0, 2))
        self._row_counts = counts[:-1, :-1].sum(axis=2)
        self._label_counts = counts[:-1, :-1, :2]
        self.is_identifying: Bools = (
            find_identifying_cells(self._row_counts, self._group_totals).sum(axis=1) > 0
        )

    def get_fraction(self, members: list[int]) -> float:
        return float(self._row_counts[members].sum() / self._group_totals.sum())

    def find_identified_group(self, members: list[int]) -> int | None:
        is_identified = find_identifying_cells(self._row_counts[members].sum(axis=0), self._group_totals)
        return int(is_identified.argmax()) if is_identified.any() else None

    def estimate_log_odds(self, members: list[int] | Bools, group: int) -> _Estimate:
        negatives, positives = self._label_counts[members, group].sum(axis=0) + 0.5
        return _Estimate(math.log(positives) - math.log(negatives), 1 / positives + 1 / negatives)

    def estimate_effect(self, members: list[int], group: int) -> _Estimate:
        """Return the log odds of `members`, less those of the same `group` in categories that identify no group."""
        return self.estimate_log_odds(members, group) - self.estimate_log_odds(~self.is_identifying, group)


def find_identifying_categories(
    column: Column, sensitive_columns: Sequence[SensitiveColumn]
) -> tuple[str, ...]:
    """Return the categories of `column` that identify a group of `sensitive_columns`, and their gendered forms."""
    if column.value_format:
        return ()
    categories, count_tables = _count_categories(column, sensitive_columns, np.full(len(column.codes), -1))
    is_identifying = np.any([counts.is_identifying for counts in count_tables], axis=0)
    member_lists = _join_gendered_forms(categories, is_identifying)
    return tuple(
        categories[index] for members in member_lists if is_identifying[members].any() for index in members
    )


def choose_merges(column: Column, sensitive_columns: Sequence[SensitiveColumn], labels: Ints) -> Merges:
    """Merge each category of `column` that identifies a group of `sensitive_columns` with a related one, if any.

    Categories are related if they are gendered forms of one word, or if their `labels` (-1 if withheld) agree.
    """
    categories, count_tables = _count_categories(column, sensitive_columns, labels)
    is_identifying = np.any([counts.is_identifying for counts in count_tables], axis=0)
    member_lists = _join_gendered_forms(categories, is_identifying)
    for counts in count_tables:
        for index in np.flatnonzero(counts.is_identifying):
            members = next(members for members in member_lists if index in members)
            if partner := _find_partner(members, member_lists, counts):
                member_lists.remove(partner)
                members[:] = sorted(members + partner)
    unmerged = {}
    for sensitive, counts in zip(sensitive_columns, count_tables, strict=True):
        unmerged_indices = [
            index for index in np.flatnonzero(counts.is_identifying) if [index] in member_lists
        ]
        if unmerged_indices:
            unmerged[sensitive.name] = [categories[index] for index in unmerged_indices]
    category_sets = [
        tuple(categories[index] for index in members) for members in member_lists if len(members) > 1
    ]
    return Merges(tuple(category_sets), unmerged)


def _count_categories(
    column: Column, sensitive_columns: Sequence[SensitiveColumn], labels: Ints
) -> tuple[list[str], list[_CategoryCounts]]:
    """Return the most frequent categories of `column`, in that order, and their counts for each sensitive column."""
    categories = column.get_labels(np.argsort(-column.counts, kind="stable")[:MAX_CATEGORIES])
    indices = column.match_labels(categories)
    count_tables = [
        _CategoryCounts(indices, len(categories), sensitive.groups, labels) for sensitive in sensitive_columns
    ]
    return categories, count_tables


def _join_gendered_forms(categories: list[str], is_identifying: Bools) -> list[list[int]]:
    """Partition the indices of `categories`. Gendered forms of one word are joined if any identifies a group."""
    indices_by_key: dict[tuple[str, ...], list[int]] = {}
    for index, category in enumerate(categories):
        words = re.split(r"([\W_]+)", category.lower())
        key = tuple(_NEUTRAL_WORDS.get(word) or re.sub(r"wom([ae]n)$", r"m\1", word) for word in words)
        indices_by_key.setdefault(key, []).append(index)
    member_lists = []
    for indices in indices_by_key.values():
        if is_identifying[indices].any():
            member_lists.append(indices)
        else:
            member_lists += [[index] for index in indices]
    return member_lists


def _find_partner(
    members: list[int], member_lists: list[list[int]], counts: _CategoryCounts
) -> list[int] | None:
    """Return the entry of `member_lists` whose outcomes match those of `members`, if `members` identifies a group."""
    group = counts.find_identified_group(members)
    if group is None:
        return None
    log_odds = counts.estimate_log_odds(members, group)
    fraction = counts.get_fraction(members)
    counterparts = []  # Entries that identify another group.
    neutral_candidates = []  # Larger entries that identify no group.
    for other in member_lists:
        other_group = counts.find_identified_group(other)
        if other_group is None:
            if (
                counts.find_identified_group(members + other) is None
                and counts.get_fraction(other) >= fraction
            ):
                neutral_candidates.append((other, log_odds - counts.estimate_log_odds(other, group)))
        elif other_group != group:
            # Outcomes match if they are equal, or differ only as much as the two groups do in other categories.
            effect = counts.estimate_effect(members, group)
            counterparts.append((other, log_odds - counts.estimate_log_odds(other, other_group)))
            counterparts.append((other, effect - counts.estimate_effect(other, other_group)))

    for other, difference in sorted(counterparts, key=lambda candidate: abs(candidate[1].value)):
        # A pair this large is how the column records the group, so it needs no proof of equivalence.
        is_large = fraction + counts.get_fraction(other) >= _LARGE_PAIR_FRACTION
        if is_large and abs(difference.value) < _LARGE_PAIR_MARGIN and not _is_significant(difference):
            return other
    return _find_equivalent_candidate(counterparts) or _find_equivalent_candidate(neutral_candidates)


def _find_equivalent_candidate(candidates: list[tuple[list[int], _Estimate]]) -> list[int] | None:
    """Return the members of the closest of `candidates` whose difference in log odds is shown to be negligible."""
    for members, difference in sorted(candidates, key=lambda candidate: abs(candidate[1].value)):
        # A one-sided bound, with a Bonferroni correction for the number of candidates.
        z_score = scipy.special.ndtri(1 - _SIGNIFICANCE_LEVEL / len(candidates))
        bound = abs(difference.value) + z_score * math.sqrt(difference.variance)
        if bound < _EQUIVALENCE_MARGIN and not _is_significant(difference):
            return members
    return None


def _is_significant(difference: _Estimate) -> bool:
    return abs(difference.value) > _MAX_STANDARD_ERRORS * math.sqrt(difference.variance)

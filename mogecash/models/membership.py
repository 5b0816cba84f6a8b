"""Builds the group membership matrix that a decision rule reads: from the true groups, or from estimates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mogecash.utils.typing import Floats, Ints


class Group(NamedTuple):
    """A group that has a threshold offset: the rows with `level` in the protected column at `column_index`.

    `baseline_level` is the level of that column that has no offset. `row_fraction` is the group's fraction of the
    training rows.
    """

    column_index: int
    level: int
    baseline_level: int
    row_fraction: float


def build_known_membership(groups: Sequence[Group], group_codes: Sequence[Ints], row_count: int) -> Floats:
    """Return a centered indicator of each of `groups`, for `row_count` rows with `group_codes` in each column.

    A row whose group is missing, too small or unseen gets zeros, and so the average threshold.
    """
    membership = np.zeros((row_count, len(groups)), dtype=np.float32, order="F")
    for group_index, group in enumerate(groups):
        codes = group_codes[group.column_index]
        offset_levels = [other.level for other in groups if other.column_index == group.column_index]
        is_known = np.isin(codes, [group.baseline_level, *offset_levels])
        membership[:, group_index] = is_known * ((codes == group.level) - group.row_fraction)
    return membership


def compute_group_shifts(groups: Sequence[Group], offsets: Sequence[float]) -> dict[tuple[int, int], float]:
    """Return what the `offsets` of `groups` add to the score, by column index and level.

    The mean of the shifts over the training rows is zero.
    """
    group_offsets = list(zip(groups, offsets, strict=False))  # A rule may have no offsets.
    shifts = {}
    for group, offset in group_offsets:
        mean_offset = sum(
            other.row_fraction * other_offset
            for other, other_offset in group_offsets
            if other.column_index == group.column_index
        )
        shifts[group.column_index, group.baseline_level] = mean_offset
        shifts[group.column_index, group.level] = mean_offset - offset
    return dict(sorted(shifts.items()))


def build_estimated_membership(scores: Sequence[Sequence[Floats]], row_count: int) -> Floats:
    """Return the membership matrix of `row_count` rows. For each group, `scores` has those of its estimators."""
    mean_scores = [np.mean(group_scores, axis=0) for group_scores in scores]
    return np.array(mean_scores, dtype=np.float32).reshape(-1, row_count).T

"""Turns the margins of a batch into decisions: at the model's threshold, or so that a given share is selected."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from mogecash.data.table import Table
from mogecash.learners import DEFAULT_THRESHOLD
from mogecash.utils.errors import InputError
from mogecash.utils.typing import Bools, Floats, Ints

_TIE_TOLERANCE = 1e-12  # Equal rows can differ by rounding error if they are scored in different chunks.
# A rate that is further from the model's own was probably meant for the other label.
_MAX_RATE_DIFFERENCE = 0.5


@dataclass(frozen=True)
class Decisions:
    """The `margins` of a batch, and which rows are selected. `is_drawn` marks those that a random draw decided."""

    margins: Floats
    is_selected: Bools
    is_drawn: Bools

    @classmethod
    def from_threshold(cls, margins: Floats) -> "Decisions":
        """Select the rows whose `margins` are positive."""
        return cls(margins, margins > 0, np.zeros(len(margins), bool))

    @classmethod
    def from_rate(
        cls, margins: Floats, rate: float, table: Table, feature_names: Sequence[str]
    ) -> "Decisions":
        """Select the share `rate` of the rows of `table`, rounded half up, that have the highest `margins`.

        Ties are broken by a random draw, whose seed comes from the columns `feature_names`.
        """
        # In floating point, 0.145 * 100 is below 14.5.
        selected_count = math.floor(Fraction(str(rate)) * len(margins) + Fraction(1, 2))
        if not selected_count:
            return cls(margins, np.zeros(len(margins), bool), np.zeros(len(margins), bool))
        cutoff = np.partition(margins, -selected_count)[-selected_count]
        is_tied = np.abs(margins - cutoff) <= _TIE_TOLERANCE
        is_selected = (margins > cutoff) & ~is_tied
        remaining_count = selected_count - np.count_nonzero(is_selected)
        if remaining_count == np.count_nonzero(is_tied):
            return cls(margins, is_selected | is_tied, np.zeros(len(margins), bool))
        drawn_indices = _shuffle_rows(table, np.flatnonzero(is_tied), feature_names)
        is_selected[drawn_indices[:remaining_count]] = True
        return cls(margins, is_selected, is_tied)

    def describe_selection(self, rate: float, labels: Sequence[str]) -> str:
        """Return what `rate` selected, beside what the model's threshold would. The positive of `labels` is last."""
        selected_count = np.count_nonzero(self.is_selected)
        threshold_count = np.count_nonzero(self.margins > 0)
        text = f"--rate {rate} gives {labels[1]!r} to {selected_count:,} of {len(self.margins):,} rows"
        if selected_count:
            min_score = self.margins[self.is_selected].min() + DEFAULT_THRESHOLD
            text += f", down to a score of {min_score:.4f}"
        return (
            f"{text}. The run's figures and limits are for the model's own threshold, "
            f"which would select {threshold_count:,}."
        )

    def describe_ties(self) -> str:
        """Return how the ties at the cutoff were broken."""
        if not self.is_drawn.any():
            return "There was no tie to break at the cutoff."
        return (
            f"{np.count_nonzero(self.is_drawn):,} rows tied at the cutoff, and a random draw selected "
            f"{np.count_nonzero(self.is_drawn & self.is_selected):,} of them. Each had the same chance, and the "
            "same rows give the same draw in any order."
        )

    def list_rate_warnings(self, rate: float, labels: Sequence[str]) -> list[str]:
        """Return a warning if `rate` seems to be the share of the first of `labels`, and not of the second."""
        threshold_rate = np.mean(self.margins > 0)
        if abs(rate - threshold_rate) <= _MAX_RATE_DIFFERENCE:
            return []
        return [
            f"Check --rate {rate}: it is the share that gets {labels[1]!r}, which the model itself gives to "
            f"{threshold_rate:.0%} of these rows. If that share should get {labels[0]!r}, use --rate {1 - rate:g}."
        ]


def parse_rate(value: Any) -> float:
    """Return `value` as a float strictly between 0 and 1, or raise an InputError."""
    with suppress(ValueError, TypeError):
        if 0 < float(value) < 1:
            return float(value)
    raise InputError(
        f"--rate is a share between 0 and 1, such as 0.1 for a tenth of the rows; not {value!r}."
    )


def _shuffle_rows(table: Table, row_indices: Ints, feature_names: Sequence[str]) -> Ints:
    """Return `row_indices` in a pseudorandom order that depends on the values in `table`, and not on its row order.

    The columns that are not in `feature_names` only tell apart the rows whose features are equal.
    """
    feature_columns = table.select_columns([name for name in feature_names if table.has_column(name)])
    other_columns = [column for column in table.columns.values() if column not in feature_columns]
    ranks = np.array(
        [column.take_rows(row_indices).get_ranks() for column in feature_columns + other_columns]
    )
    sorted_indices = row_indices[np.lexsort(ranks[::-1])]
    # With a constant seed, the same positions in the sorted order would win in every batch.
    rank_totals = (ranks[: len(feature_columns)] + 1).sum(axis=1, dtype=np.int64)
    return np.random.default_rng([len(table), *rank_totals.tolist()]).permutation(sorted_indices)

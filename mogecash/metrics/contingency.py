"""Rows reduced to a contingency table, in which a cell is one combination of groups, one from each sensitive column.

Every metric of hard decisions is a function of `selected`, the number of favourable decisions in each cell.
Such arrays have the shape (label, cell, model), with the unfavourable label first. If some rows have no outcome, they
take a third index on the label axis. A conjunction is a subgroup that fixes the group in some of the columns and
leaves the others free.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import Any, Literal

import numpy as np

from mogecash.metrics.estimators import ESTIMATORS, Estimator, build_estimator_matrix
from mogecash.utils.errors import InputError
from mogecash.utils.typing import Bools, Floats, Ints

UNKNOWN = -1  # The code of a row whose group is missing, and of a column that a conjunction leaves free.
MIN_ROWS = 30  # The default number of rows from which a group's rate enters a gap.

# The maximum number of sensitive columns for a scan of all conjunctions, of triples and of pairs. Each of the three
# then visits at most 300 sets of columns.
_MAX_FULL_SCAN_COLUMNS = 8
_MAX_TRIPLE_SCAN_COLUMNS = 12
MAX_COLUMNS = 24

Rate = Literal["selection", "true_positive", "false_positive"]
UNLABELED = 2  # The index on the label axis of the rows without an outcome.
LABELED = slice(UNLABELED)
# The part of the label axis that each rate is taken over.
RATE_LABELS: dict[Rate, slice] = {
    "selection": slice(None),
    "true_positive": slice(1, 2),
    "false_positive": slice(0, 1),
}


def check_column_count(count: int) -> None:
    """Raise InputError if `count` sensitive columns are too many for the subgroup scan."""
    if count > MAX_COLUMNS:
        raise InputError(
            f"{count} protected and audit columns are too many to scan their subgroups. Name at most {MAX_COLUMNS}."
        )


def encode_combinations(columns: Iterable[Ints], row_count: int) -> Ints:
    """Return, for each of `row_count` rows, its index among the sorted distinct combinations of codes in `columns`."""
    indices: Ints = np.zeros(row_count, dtype=np.intp)
    for codes in columns:
        combined = indices * (codes.max(initial=0) + 2) + codes - UNKNOWN
        indices = (np.cumsum(np.bincount(combined) > 0) - 1)[combined]
    return indices


@dataclass(frozen=True)
class SensitiveFeature:
    """A sensitive column and the names of its groups.

    Attributes
    ----------
    name : str
        The name of the column.
    levels : tuple of str
        The name of each group, in the order of their codes.
    is_protected : bool
        Whether the column enters the group gaps. An audit column enters only the subgroups.
    reference_level : int or None
        The code of the group that gaps are measured against, in place of the worst pair.
    component_indices : tuple of int
        If not empty, the column is not in the table: its levels are the intersections of the columns at these
        indices. It comes after all the others, and enters the group gaps but not the subgroups, which already
        contain it.
    is_estimated : bool
        Whether each row has a probability for each group. Its code is then that of its most likely group.
    """

    name: str
    levels: tuple[str, ...]
    is_protected: bool = True
    reference_level: int | None = None
    component_indices: tuple[int, ...] = ()
    is_estimated: bool = False

    def describe_level(self, code: int) -> str:
        """Return the rows that have `code` as text, such as "sex = F"."""
        return f"{self.name} {'most likely' if self.is_estimated else '='} {self.levels[code]}"


@dataclass(frozen=True, eq=False)
class ContingencyTable:
    """The number of rows with each label in each combination of groups.

    Attributes
    ----------
    columns : tuple of SensitiveFeature
        The sensitive columns.
    codes : array of shape (cell, column)
        The groups of each cell.
    sizes : array of shape (label, cell)
        The number of rows, or their total weight.
    unweighted_counts : array of shape (label, cell), optional
        The number of rows, if the rows have weights.
    effective_sample_ratio : array of shape (label, cell), optional
        The number of independent rows that one unit of `sizes` is equivalent to, if the rows have weights or a
        subject has several rows. Formats 1 to 3 store it by cell alone.
    costs : tuple of float, optional
        The cost of a false positive and that of a false negative.
    probabilities : mapping of int to array of shape (cell, group)
        By the index of each estimated column, the mean probabilities of each cell. The rows of a cell have similar
        probabilities, so several cells may have the same `codes`.
    """

    columns: tuple[SensitiveFeature, ...]
    codes: Ints
    sizes: Floats | Ints
    unweighted_counts: Ints | None = None
    effective_sample_ratio: Floats | None = None
    costs: tuple[float, float] | None = None
    probabilities: Mapping[int, Floats] = field(default_factory=dict)

    @property
    def effective_sizes(self) -> Floats | Ints:
        """By (label, cell), the number of independent rows that would give the same precision."""
        return self.sizes if self.effective_sample_ratio is None else self.sizes * self.effective_sample_ratio

    @property
    def squared_weights(self) -> Floats:
        """By (label, cell), the denominator of Kish's effective sample size."""
        return self.sizes / (1 if self.effective_sample_ratio is None else self.effective_sample_ratio)

    @property
    def row_counts(self) -> Floats | Ints:
        """By (label, cell), the number of rows, whatever their weights."""
        return self.sizes if self.unweighted_counts is None else self.unweighted_counts

    @property
    def has_unlabeled_rows(self) -> bool:
        """Whether some rows have no outcome."""
        return len(self.sizes) > UNLABELED

    @property
    def protected_indices(self) -> list[int]:
        """The indices of the columns that enter the group gaps."""
        return [index for index, column in enumerate(self.columns) if column.is_protected]

    @property
    def base_indices(self) -> list[int]:
        """The indices of the columns that are in the table, which excludes their intersection."""
        return [index for index, column in enumerate(self.columns) if not column.component_indices]

    @property
    def base_protected_indices(self) -> list[int]:
        """The indices of the protected columns that are in the table."""
        return [index for index in self.base_indices if self.columns[index].is_protected]

    @property
    def scan_depth(self) -> int:
        """The maximum number of columns in a conjunction.

        It does not depend on the rows, so validation rows and test rows get the same scan.
        """
        column_count = len(self.base_indices)
        if column_count <= _MAX_FULL_SCAN_COLUMNS:
            return column_count
        return 3 if column_count <= _MAX_TRIPLE_SCAN_COLUMNS else 2

    @property
    def is_fully_scanned(self) -> bool:
        """Whether the subgroup scan visits every conjunction."""
        return self.scan_depth == len(self.base_indices)

    @property
    def conjunctions(self) -> Ints:
        """By (conjunction, column), the codes of the conjunctions that have rows; UNKNOWN for a free column."""
        return self._conjunction_scan[0]

    def compute_effective_sample_size(self, labels: int | slice = slice(None)) -> float:
        """Return Kish's effective sample size of the rows with these `labels`, by default of all rows."""
        sizes = np.atleast_2d(self.sizes[labels]).sum(axis=0)
        sum_of_squares = np.atleast_2d(self.squared_weights[labels]).sum(axis=0).sum()
        return float(sizes.sum() ** 2 / sum_of_squares) if sum_of_squares else 0.0

    def compute_rates(
        self,
        selected: Floats,
        sum_by_group: Callable[[Floats], Floats],
        sum_squares: Callable[[Floats], Floats] | None = None,
    ) -> tuple[dict[Rate, Floats], dict[Rate, Floats]]:
        """Return each rate of some groups, and its effective sample size. Both are NaN for a group with no rows.

        `selected` is by (label, cell), and `sum_by_group` sums an array over the cells of each group. If its
        coefficients are not all 0 or 1, `sum_squares` is the same sum with their squares.
        """
        sum_squares = sum_squares or sum_by_group
        rates: dict[Rate, Floats] = {}
        sample_sizes: dict[Rate, Floats] = {}
        for rate, labels in RATE_LABELS.items():
            totals = sum_by_group(self.sizes[labels].sum(axis=0))
            totals = np.where(totals > 0, totals, np.nan)
            rates[rate] = np.clip(sum_by_group(selected[labels].sum(axis=0)) / totals, 0, 1)
            sample_sizes[rate] = totals**2 / sum_squares(self.squared_weights[labels].sum(axis=0))
        return rates, sample_sizes

    def get_group_indicators(self, column_index: int, estimator: Estimator = "regression") -> Floats:
        """Return the (group, cell) matrix that sums cells into the groups of the column at `column_index`.

        For known groups it holds 0 and 1, and otherwise the coefficients of `estimator`. A cell whose group is
        unknown belongs to no group.
        """
        if column_index in self.probabilities:
            return self._estimator_matrices[column_index, estimator]
        return self.get_code_indicators(column_index)

    def get_code_indicators(self, column_index: int) -> Floats:
        """Return the (group, cell) indicator matrix of the codes of the column at `column_index`."""
        return self._code_indicators[column_index]

    def list_comparisons(self) -> list[tuple[int, Estimator]]:
        """Return the index of each protected column, once with each estimator if its groups are estimated."""
        return [
            (column_index, estimator)
            for column_index in self.protected_indices
            for estimator in (ESTIMATORS if column_index in self.probabilities else ESTIMATORS[:1])
        ]

    def compute_group_sizes(self, column_index: int, cell_sizes: Floats) -> Floats:
        """Return the total of `cell_sizes` in each group of the column at `column_index`.

        For an estimated group, it is the size of a known group whose rates would be as precise.
        """
        indicators = self.get_group_indicators(column_index)
        sizes = indicators @ cell_sizes
        if column_index not in self.probabilities:
            return sizes
        squares = indicators**2 @ cell_sizes
        return np.maximum(sizes, 0) ** 2 / np.where(squares > 0, squares, 1)

    def count_group_rows(self, column_index: int, rate: Rate) -> Floats:
        """Return the number of rows that `rate` is taken over, for each group of the column at `column_index`."""
        return self.compute_group_sizes(column_index, self.row_counts[RATE_LABELS[rate]].sum(axis=0))

    def find_eligible_groups(self, min_rows: int) -> dict[tuple[int, Rate], Bools]:
        """Return, for each protected column and rate, a mask of the groups that have `min_rows` rows for that rate."""
        return {
            (column_index, rate): self.count_group_rows(column_index, rate)
            >= self._get_min_rows(column_index, min_rows)
            for column_index in self.protected_indices
            for rate in RATE_LABELS
        }

    def describe_scan_limit(self) -> list[str]:
        """Return a note for the user if the subgroup scan is limited, and otherwise an empty list."""
        if self.is_fully_scanned:
            return []
        return [
            f"With {len(self.base_indices)} protected and audit columns, the subgroup scan is limited to "
            f"combinations of up to {self.scan_depth} of them, and intersections get no table. "
            "The linear auditor still weighs all the columns together. "
            f"Name at most {_MAX_FULL_SCAN_COLUMNS} for a full scan."
        ]

    def get_conjunction_indicators(self, conjunction_indices: Ints) -> Bools:
        """Return the (conjunction, cell) indicator matrix of the conjunctions at `conjunction_indices`."""
        return self._conjunction_scan[1][conjunction_indices].toarray() > 0

    def sum_by_conjunction(self, values: Floats) -> Floats:
        """Return the sum of `values`, whose first axis is the cell, within each conjunction."""
        return self._conjunction_scan[1] @ values

    def describe_codes(self, codes: Ints) -> str:
        """Return the cell or conjunction with these `codes` as text, such as "sex = F and race = Black"."""
        return " and ".join(
            column.describe_level(code)
            for column, code in zip(self.columns, codes, strict=True)
            if code != UNKNOWN and not column.component_indices
        )

    def _get_min_rows(self, column_index: int, min_rows: int) -> Ints:
        """Return `min_rows` for each group, but at most 1 for the reference group, which every gap needs."""
        column = self.columns[column_index]
        is_reference = np.arange(len(column.levels)) == column.reference_level
        return np.where(is_reference, min(min_rows, 1), min_rows)

    @cached_property
    def _code_indicators(self) -> list[Floats]:
        return [
            (self.codes[:, index] == np.arange(len(column.levels))[:, None]).astype(float)
            for index, column in enumerate(self.columns)
        ]

    @cached_property
    def _estimator_matrices(self) -> dict[tuple[int, Estimator], Floats]:
        return {
            (column_index, estimator): build_estimator_matrix(
                estimator, probabilities, self.sizes.sum(axis=0)
            )
            for column_index, probabilities in self.probabilities.items()
            for estimator in ESTIMATORS
        }

    @cached_property
    def _conjunction_scan(self) -> tuple[Ints, Any]:
        """The codes of the conjunctions, and their sparse (conjunction, cell) indicator matrix."""
        from scipy.sparse import csr_array  # Slow to import, and `pick` rarely needs it.

        codes_by_column = np.ascontiguousarray(self.codes.T)
        code_blocks = []
        cell_index_blocks = []
        cell_count_blocks = []
        for column_indices in self._iter_column_sets():
            cell_indices = np.flatnonzero((codes_by_column[column_indices] != UNKNOWN).all(axis=0))
            cell_codes = codes_by_column[column_indices][:, cell_indices]
            conjunction_indices = encode_combinations(cell_codes, len(cell_indices))
            cell_counts = np.bincount(conjunction_indices)
            codes = np.full((len(cell_counts), len(self.columns)), UNKNOWN)
            codes[conjunction_indices[:, None], column_indices] = cell_codes.T
            code_blocks.append(codes)
            cell_index_blocks.append(cell_indices[np.argsort(conjunction_indices, kind="stable")])
            cell_count_blocks.append(cell_counts)
        indices = np.concatenate(cell_index_blocks)
        offsets = np.concatenate([[0], *cell_count_blocks]).cumsum()
        shape = (len(offsets) - 1, len(self.codes))
        matrix = csr_array((np.ones(len(indices)), indices, offsets), shape=shape)
        # A product is fastest when it streams through the longer axis, and holds the shorter in the cache.
        if len(self.codes) > len(offsets):
            matrix = matrix.tocsc()
        return np.concatenate(code_blocks), matrix

    def _iter_column_sets(self) -> Iterator[list[int]]:
        """Yield the indices of each set of columns that the scan visits, the smallest sets first."""
        for size in range(1, self.scan_depth + 1):
            yield from map(list, combinations(self.base_indices, size))

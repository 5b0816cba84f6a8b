"""An additive model: ridge regression on step functions of each column, solved from their Gram matrix."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import linalg, sparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import gen_batches

from mogecash.learners.cut_points import assign_bins, find_cut_points
from mogecash.utils.errors import InputError
from mogecash.utils.typing import Floats, Ints

MAX_WIDTH = 4_000  # The maximum number of step functions, whose Gram matrix then takes 128 MB.
_MAX_CATEGORIES = 64  # Only the most frequent categories of a column have an effect.
_CHUNK_CELLS = 4_000_000
_TOTAL_CUT_BUDGET = 600
_ROWS_PER_CUT = 200
_MIN_CUTS = 3
_MAX_CUTS = 40
_EXTRA_BINS = 2  # n edges delimit n + 1 bins, and the last bin is for missing values.
_MAX_CACHED_DESIGNS = 2
_MIN_PENALTY = 1e-3


def compute_max_width(row_count: int, categories: Sequence[Sequence[str] | None]) -> int:
    """Return the maximum number of step functions for a table with `row_count` rows.

    `categories` holds the categories of each column, or None for a numeric column.
    """
    cut_count = _choose_cut_count(row_count, len(categories))
    return sum(
        cut_count + 1 if levels is None else min(len(levels), _MAX_CATEGORIES) for levels in categories
    )


class _Design:
    """The step functions of all columns of `binned`, centered under the row `weights`.

    `basis` has the shape (bins, functions), and `column_indices` gives the column of each function.
    The Gram matrix of any subset of the columns is a submatrix of `gram`.
    """

    def __init__(self, binned: "BinnedFeatures", weights: Floats) -> None:
        self.weights = weights
        self._codes = binned.codes
        self._cached_moments: dict[bytes, Floats] = {}
        blocks = list(map(self._build_basis, binned.codes, binned.edges, binned.is_numeric))
        self.bin_counts = np.array([len(block) for block in blocks])
        self.column_indices = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
        if len(self.column_indices) > MAX_WIDTH:
            raise InputError(
                f"AdditiveRegressor takes at most {MAX_WIDTH:,} cuts and categories in all, "
                f"not {len(self.column_indices):,}."
            )
        self.basis = sparse.block_diag(blocks, format="csr")
        self.gram = self._compute_gram(blocks)

    def compute_moments(self, y: Floats) -> Floats:
        """Return the weighted dot product of each step function with the targets `y`."""
        # The last result is cached, since subsets of the columns are fitted to the same targets.
        key = y.tobytes()
        if key not in self._cached_moments:
            weighted_y = self.weights * y
            bin_sums = [
                np.bincount(codes, weighted_y, bin_count)
                for codes, bin_count in zip(self._codes, self.bin_counts, strict=True)
            ]
            self._cached_moments = {key: self.basis.T @ np.concatenate(bin_sums)}
        return self._cached_moments[key]

    def _build_basis(self, codes: Ints, edges: Floats, is_numeric: bool) -> Floats:
        """Return one column's centered step functions, in the shape (bins, functions). Empty bins are zero."""
        bin_weights = np.bincount(codes, self.weights, len(edges) + _EXTRA_BINS)
        basis = np.eye(len(bin_weights))
        if is_numeric:
            basis[:-1, :-1] = np.tri(len(bin_weights) - 1)
            basis[:, 0] = 0  # Every number is in the first bin or above it.
        means = bin_weights @ basis / bin_weights.sum()
        is_retained = (means > 0) & (means < 1 - 1e-9)
        if not is_numeric:
            is_retained[np.argsort(-bin_weights, kind="stable")[_MAX_CATEGORIES:]] = False
        return (basis - means)[:, is_retained] * (bin_weights > 0)[:, None]

    def _compute_gram(self, blocks: list[Floats]) -> Floats:
        """Return the weighted Gram matrix of the step functions in `blocks`, summed over chunks of rows."""
        width = len(self.column_indices)
        gram = np.zeros((width, width))
        root_weights = np.sqrt(self.weights, dtype=np.float32)
        for rows in gen_batches(len(self.weights), 1 + _CHUNK_CELLS // (1 + width)):
            chunk = np.hstack(
                [
                    block.astype(np.float32)[codes[rows]]
                    for block, codes in zip(blocks, self._codes, strict=True)
                ]
            )
            chunk *= root_weights[rows, None]
            gram += chunk.T @ chunk
        return gram


@dataclass(frozen=True, eq=False)
class BinnedFeatures:
    """Features as bin indices. `codes`, `edges` and `is_numeric` have one element for each column.

    A model sees only `selected_columns`. The copies that `select_columns` makes share one Gram matrix.
    """

    codes: list[Ints]
    edges: list[Floats]
    is_numeric: list[bool]
    selected_columns: Ints
    _designs: dict[bytes, _Design] = field(default_factory=dict)

    @classmethod
    def from_features(cls, features: Floats, categorical_columns: Collection[int] = ()) -> "BinnedFeatures":
        """Choose bins for `features` and apply them. `categorical_columns` index the columns of category codes."""
        row_count, column_count = features.shape
        cut_count = _choose_cut_count(row_count, column_count)
        is_numeric = [column not in categorical_columns for column in range(column_count)]
        edges: list[Floats] = []
        for column, values in enumerate(features.T):
            cuts = find_cut_points(values, cut_count) if is_numeric[column] else _make_category_edges(values)
            edges.append(np.array(cuts, np.float32))
        return cls(assign_bins(features, edges), edges, is_numeric, np.arange(column_count))

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and the number of selected columns."""
        return len(self.codes[0]), len(self.selected_columns)

    def bin_features(self, features: Floats) -> "BinnedFeatures":
        """Return the rows of `features` in the same bins as these rows."""
        return BinnedFeatures(
            assign_bins(features, self.edges), self.edges, self.is_numeric, self.selected_columns
        )

    def select_columns(self, columns: Sequence[int] | Ints) -> "BinnedFeatures":
        """Return a copy in which the columns with the indices `columns` are selected."""
        return replace(self, selected_columns=np.asarray(columns))

    def get_design(self, weights: Floats | None) -> _Design:
        """Return the step functions of all columns under the row `weights`, from the cache if possible."""
        key = b"" if weights is None else weights.tobytes()
        if key not in self._designs:
            if len(self._designs) >= _MAX_CACHED_DESIGNS:
                self._designs.popitem()
            self._designs[key] = _Design(self, np.ones(self.shape[0]) if weights is None else weights)
        return self._designs[key]


class AdditiveRegressor(RegressorMixin, BaseEstimator):
    """A regressor whose score is `intercept_` plus one piecewise constant effect for each column.

    `alpha` is the ridge penalty on the steps, relative to their total variance. `sizes_` holds each column's
    number of bins, and `edges_` and `effects_` hold the edges and the effects of all columns' bins.
    """

    def __init__(self, alpha: float = 3.0) -> None:
        self.alpha = alpha

    def fit(
        self,
        X: Any,
        y: Floats,
        sample_weight: Floats | None = None,
        categorical_feature: Collection[int] = (),
    ) -> Self:
        """Fit the effects of `X`, a matrix or `BinnedFeatures`, to the targets `y` under `sample_weight`.

        For a matrix, `categorical_feature` holds the indices of the columns of category codes.
        """
        if not (isinstance(self.alpha, int | float) and 0 < self.alpha < np.inf):
            raise InputError(f"AdditiveRegressor's alpha must be a positive number, not {self.alpha}.")
        binned = (
            X
            if isinstance(X, BinnedFeatures)
            else BinnedFeatures.from_features(np.asarray(X), categorical_feature)
        )
        design = binned.get_design(sample_weight)
        y = np.asarray(y, float)
        columns = binned.selected_columns
        function_indices = np.flatnonzero(np.isin(design.column_indices, columns))
        bin_effects = design.basis @ self._solve_ridge(design, function_indices, y)
        ends = design.bin_counts.cumsum()
        starts = ends - design.bin_counts

        self.intercept_ = float(design.weights @ y / design.weights.sum())
        # The columns' arrays are concatenated, since each array adds overhead to a stored model.
        self.sizes_ = design.bin_counts[columns]
        self.edges_ = np.concatenate([binned.edges[column] for column in columns])
        self.effects_ = np.concatenate([bin_effects[starts[column] : ends[column]] for column in columns])
        self.complexity_ = len(function_indices)
        return self

    def predict(self, X: Any) -> Floats:
        """Return the score of each row of `X`."""
        return reduce(np.add, self._iter_effects(X), np.array(self.intercept_))

    def compute_effects(self, X: Any) -> Floats:
        """Return the effect of each cell of `X`. Each column's mean effect over the training rows is zero."""
        return np.column_stack(list(self._iter_effects(X)))

    def get_step_functions(self) -> list[tuple[Floats, Floats]]:
        """Return the edges and the effects of each column's bins. The last effect is that of a missing value."""
        step_functions = []
        for column, (start, end) in enumerate(pairwise([0, *self.sizes_.cumsum().tolist()])):
            edges = self.edges_[start - _EXTRA_BINS * column : end - _EXTRA_BINS * (column + 1)]
            step_functions.append((edges, self.effects_[start:end]))
        return step_functions

    def _solve_ridge(self, design: _Design, function_indices: Ints, y: Floats) -> Floats:
        """Return a coefficient for each step function of `design`, which is zero outside `function_indices`."""
        coefficients = np.zeros(len(design.column_indices))
        if not len(function_indices):
            return coefficients
        gram = design.gram.take(function_indices, 0).take(function_indices, 1)
        penalty = self.alpha * gram.trace() / design.weights.sum() + _MIN_PENALTY
        gram.flat[:: len(gram) + 1] += penalty  # The diagonal.
        factor = linalg.cho_factor(gram.T, overwrite_a=True, check_finite=False)
        moments = design.compute_moments(y)[function_indices]
        coefficients[function_indices] = linalg.cho_solve(factor, moments, check_finite=False)
        return coefficients

    def _iter_effects(self, X: Any) -> Iterator[Floats]:
        """Return an iterator over the columns of `X` that gives the effect on each row."""
        edges, bin_effects = zip(*self.get_step_functions(), strict=True)
        if isinstance(X, BinnedFeatures):
            codes = [X.codes[column] for column in X.selected_columns]
        else:
            codes = assign_bins(np.asarray(X), edges)
        return map(np.take, bin_effects, codes)


def _choose_cut_count(row_count: int, column_count: int) -> int:
    """Return the maximum number of cut points for each numeric column."""
    cut_count = min(_TOTAL_CUT_BUDGET // column_count, row_count // _ROWS_PER_CUT)
    return int(np.clip(cut_count, _MIN_CUTS, _MAX_CUTS))


def _make_category_edges(codes: Floats) -> Floats:
    """Return edges that give each category in `codes` a bin, and leave one more bin for larger codes."""
    return np.arange(np.nanmax(codes, initial=-1) + 1) + 0.5

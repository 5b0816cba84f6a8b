"""Finds the effects that the untilted outcome supports. Every card is made of these, whatever its size or tilt."""

import hashlib
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from mogecash.learners.binned_scorecard.candidates import ColumnSplits, SplitFinder
from mogecash.learners.binned_scorecard.logistic import LogisticProblem
from mogecash.learners.binned_scorecard.stepwise import StepwiseSelector
from mogecash.learners.binned_scorecard.tables import assign_levels
from mogecash.utils.typing import Floats, Ints

_MAX_CANDIDATE_COLUMNS = 60
_MAX_SPLIT_COUNT = 120
_SELECTION_ROUNDS = 2  # The second approximates the log loss around the fit of the first.
# A small table cannot prove effects that are large enough to matter, so the evidence required grows with the rows.
_MIN_GAIN_PER_ROW = 0.001  # As a chi-squared statistic.
_MAX_REQUIRED_SPLIT_GAIN = 4.0
_CHANCE_GAIN_PER_DEGREE = 0.6  # What sorting random categories by their outcome gives each degree of freedom.
_MAX_CLEAR_P_VALUE = 0.005  # A column with less evidence gets no more than its untilted coefficients.
_CACHE_SIZE = 64


class ColumnSettings(NamedTuple):
    """How one input is binned. `direction` applies to numbers and dates, and `category_order` to categories."""

    is_categorical: bool
    is_date: bool
    direction: int
    category_order: tuple[int, ...]


@dataclass(frozen=True)
class Effects:
    """The supported splits of some `columns`, with an element of `coefficients` and `upper_bounds` for each split."""

    columns: list[ColumnSplits]
    coefficients: Floats
    upper_bounds: Floats


_cached_effects: OrderedDict[bytes, Effects] = OrderedDict()


def get_effects(
    features: Floats,
    labels: Floats,
    weights: Floats,
    settings: Sequence[ColumnSettings],
    min_bin_size: float,
    penalty: float,
    requires_clear_effects: bool,
) -> Effects:
    """Return the effects of `features` on `labels`, from the cache if possible: a fold's cards all share them.

    `weights` add up to the effective number of rows, and `settings` has an element for each column. With
    `requires_clear_effects`, columns with weak evidence are omitted.
    """
    options = features.shape, settings, min_bin_size, penalty, requires_clear_effects
    digest = hashlib.sha256(repr(options).encode())
    for array in features, labels, weights:
        digest.update(array.tobytes())
    key = digest.digest()
    effects = _cached_effects.pop(key, None)
    if effects is None:
        candidates = _list_candidates(features, SplitFinder(labels, weights, min_bin_size), settings)
        problem = LogisticProblem(build_design(features, candidates), labels, weights, penalty)
        effects = _select_effects(problem, candidates, min_bin_size, requires_clear_effects)
    _cached_effects[key] = effects
    if len(_cached_effects) > _CACHE_SIZE:
        _cached_effects.popitem(last=False)
    return effects


def build_design(features: Floats, columns: Sequence[ColumnSplits]) -> Floats:
    """Return a (split, row) matrix that is 1 where a row of `features` gets the points of a split of `columns`."""
    blocks = [
        column.masks.take(assign_levels(features[:, column.column_index], column.edges), axis=1)
        for column in columns
    ]
    return np.concatenate([np.empty((0, len(features)), bool), *blocks], dtype=np.float32)


def get_split_columns(columns: Sequence[ColumnSplits]) -> Ints:
    """Return, for each split of `columns`, the index into `columns` that it belongs to."""
    return np.repeat(np.arange(len(columns)), [len(column.masks) for column in columns])


def select_splits(columns: Sequence[ColumnSplits], indices: Ints) -> list[ColumnSplits]:
    """Return `columns` with only the splits at `indices`, which count through all of them. Empty ones are omitted."""
    split_columns = get_split_columns(columns)
    is_selected = np.isin(np.arange(len(split_columns)), indices)
    selected = []
    for index in np.unique(split_columns[indices]):
        column = columns[index]
        mask = is_selected[split_columns == index]
        selected.append(replace(column, masks=column.masks[mask], positions=column.positions[mask]))
    return selected


def _list_candidates(
    features: Floats, finder: SplitFinder, settings: Sequence[ColumnSettings]
) -> list[ColumnSplits]:
    """Return the splits of each column of `features` that has any, or of the strongest ones in a wide table."""
    candidates = []
    for index, (values, column) in enumerate(zip(features.T, settings, strict=True)):
        if column.is_categorical:
            splits = finder.split_categories(index, values, column.category_order)
        else:
            splits = finder.split_numbers(index, values, column.direction, column.is_date)
        if len(splits.masks):
            candidates.append(splits)
    candidates.sort(key=lambda splits: splits.degrees_of_freedom - splits.strength)
    return candidates[:_MAX_CANDIDATE_COLUMNS]


def _select_effects(
    problem: LogisticProblem,
    candidates: list[ColumnSplits],
    min_bin_size: float,
    requires_clear_effects: bool,
) -> Effects:
    """Return the splits among `candidates`, the features of `problem`, that the labels support."""
    if not candidates:
        return Effects([], np.empty(0), np.empty(0))
    split_columns = get_split_columns(candidates)
    positions = np.concatenate([column.positions for column in candidates])
    is_same_column = split_columns[:, None] == split_columns
    conflicts = is_same_column & (np.abs(positions[:, None] - positions) < min_bin_size)
    material_gain = _MIN_GAIN_PER_ROW * problem.weights.sum()
    min_column_gain = np.inf if requires_clear_effects else material_gain
    min_split_gain = min(material_gain / 2, _MAX_REQUIRED_SPLIT_GAIN)
    logits = problem.constant_logits
    for _ in range(_SELECTION_ROUNDS):
        selector = StepwiseSelector(problem.approximate_loss(logits), split_columns, conflicts)
        selector.select_forward(min_split_gain, _MAX_SPLIT_COUNT)
        while True:
            weak_gains = _measure_weak_columns(selector, candidates)
            if min(weak_gains.values(), default=np.inf) >= min_column_gain:
                break
            selector.remove_column(min(weak_gains, key=weak_gains.__getitem__), min_split_gain)
        indices = selector.selected_indices
        coefficients, logits, _ = problem.select_features(indices).fit_coefficients(logits)
    is_weak = np.isin(split_columns[indices], list(weak_gains))
    return Effects(select_splits(candidates, indices), coefficients, np.where(is_weak, coefficients, np.inf))


def _measure_weak_columns(selector: StepwiseSelector, candidates: list[ColumnSplits]) -> dict[int, float]:
    """Return the gain beyond chance, by index into `candidates`, of each column in `selector` with no clear effect."""
    selected_columns = get_split_columns(candidates)[selector.selected_indices]
    gains = {}
    for column, split_count in zip(*np.unique(selected_columns, return_counts=True), strict=True):
        statistic = selector.compute_column_statistic(column)
        degrees_of_freedom = max(candidates[column].degrees_of_freedom, split_count)
        if chdtrc(degrees_of_freedom, statistic) > _MAX_CLEAR_P_VALUE:
            gains[int(column)] = statistic - _CHANCE_GAIN_PER_DEGREE * (degrees_of_freedom - 1)
    return gains

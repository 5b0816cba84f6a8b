"""Attributes a fit's score to its columns, relative to the score of the average training row.

Permutation explains any learner. A scorer's `explain_rows` is its faster, exact method, if it has one.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy  # It loads `special`, which is slow to import, on first use.

from mogecash.models.plain_fit import AnyFit, PlainFold
from mogecash.models.plain_learners import Scorer
from mogecash.models.shapley import (
    EPSILON,
    Contributions,
    EncodedRows,
    estimate_shapley_values,
    explain_by_permutation,
)
from mogecash.utils.expressions import NUMPY_OPERATIONS, get_column_indices, interpret_formula
from mogecash.utils.typing import Floats

if TYPE_CHECKING:
    from mogecash.models.fit import FoldModel

# The expected value of each logical operator for independent probabilities, and so also its value for 0 and 1.
_PROBABILISTIC_OPERATORS: dict[str, Callable[..., Any]] = {
    "and": lambda a, b: a * b,
    "or": lambda a, b: a + b - a * b,
    "not": lambda a: 1 - a,
}
_MAX_RESIDUAL = 1e-7  # A row for which an explainer leaves more is explained by permutation.
# The sum of a formula's contributions is a safe divisor only above this fraction of their magnitudes.
_MIN_NET_FRACTION = 0.5
_MIN_NET_FRACTION_LINEAR = 1e-4


def compute_contributions(fit: AnyFit, matrix: Floats, background: Floats) -> Contributions:
    """Return each column's contribution to the scores of `fit` for `matrix`, relative to the `background` rows.

    Both matrices are a schema's. The folds are averaged as `FoldEnsemble.predict_scores` averages them.
    """
    fold_count = len(fit.folds)
    baseline = 0.0
    values = np.zeros(matrix.shape)
    for fold in fit.folds:
        fold_contributions = _explain_fold(fold, matrix, background, as_logits=fit.is_symbolic)
        baseline += fold_contributions.baseline / fold_count
        values += fold_contributions.values / fold_count
    average = Contributions(baseline, values)
    return average.apply_link(scipy.special.expit) if fit.is_symbolic else average


def _explain_fold(
    fold: "PlainFold | FoldModel", matrix: Floats, background: Floats, as_logits: bool
) -> Contributions:
    """Return contributions by column. That of a formula is divided among the columns that the formula reads."""
    encoder = fold.encoder
    sources = encoder.sources or range(matrix.shape[1])
    background_inputs = encoder.gather_columns(background).copy()
    formula_values = {}
    for index, source in enumerate(sources):
        if isinstance(source, str) and len(get_column_indices(source)) > 1:
            formula_contributions = _FormulaExplainer(source, matrix, background).explain_columns()
            background_inputs[:, index] = formula_contributions.baseline
            formula_values[index] = formula_contributions.values
    features = encoder.transform(encoder.gather_columns(matrix))
    means = encoder.transform(background_inputs).mean(axis=0, dtype=float)
    # A mean of category codes is no code. LightGBM truncates it, and every scorer must read it alike.
    means[encoder.categorical_feature_indices] = np.trunc(means[encoder.categorical_feature_indices])
    rows = EncodedRows(features, means, encoder.get_input_indices(), len(sources))
    scorer, rows = _prepare_scorer(fold, rows, as_logits)
    by_source = _explain_sources(scorer, rows)
    if not encoder.sources:
        return by_source

    min_net_fraction = _MIN_NET_FRACTION_LINEAR if scorer.is_linear else _MIN_NET_FRACTION
    values = np.zeros(matrix.shape)
    for index, source in enumerate(sources):
        source_values = by_source.values[:, [index]]
        if index in formula_values:
            source_values = source_values * _compute_fractions(formula_values[index], min_net_fraction)
        values[:, get_column_indices(source)] += source_values
    return Contributions(by_source.baseline, values)


def _compute_fractions(values: Floats, min_net_fraction: float) -> Floats:
    """Return each row of `values` scaled to a sum of 1: by magnitude where they nearly cancel, else with signs."""
    magnitudes = np.abs(values) + EPSILON
    total_magnitudes = magnitudes.sum(axis=1, keepdims=True)
    totals = values.sum(axis=1, keepdims=True)
    is_divisible = np.abs(totals) > min_net_fraction * total_magnitudes
    signed_fractions = values / np.where(is_divisible, totals, 1)
    return np.where(is_divisible, signed_fractions, magnitudes / total_magnitudes)


def _prepare_scorer(
    fold: "PlainFold | FoldModel", rows: EncodedRows, as_logits: bool
) -> tuple[Scorer, EncodedRows]:
    """Return the scorer of `fold`, and `rows` with the features that it takes."""
    if isinstance(fold, PlainFold):
        return fold.learner, rows
    from mogecash.models.explainers import PipelineScorer  # It imports scikit-learn.

    scorer = PipelineScorer(fold.steps, as_logits)
    return scorer, scorer.apply_selectors(rows)


def _explain_sources(scorer: Scorer, rows: EncodedRows) -> Contributions:
    """Return the contribution of each source to the scores of `scorer` for `rows`."""
    # The average row is put first. It alone selects the method, so that every batch has the same baseline.
    rows = rows._replace(features=np.vstack([rows.means, rows.features], dtype=scorer.feature_dtype))
    scores = scorer.predict(rows.features)
    result = scorer.explain_rows(rows)
    is_exact = np.zeros(len(scores), bool)
    if result is not None:
        is_exact = np.abs(result.compute_residuals(scores)) <= _MAX_RESIDUAL
    if result is None or not is_exact[0]:
        result = explain_by_permutation(scorer.predict, rows)
    elif not is_exact.all():
        inexact_rows = rows._replace(features=rows.features[~is_exact])
        result.values[~is_exact] = explain_by_permutation(scorer.predict, inexact_rows).values
    result = result.allocate_residuals(scores)
    return Contributions(result.baseline, result.values[1:])


class _Term(NamedTuple):
    """A subexpression: the columns that it reads, and its values."""

    column_indices: frozenset[int]
    values: Any


class _FormulaExplainer:
    """Attributes the value of `formula` for each row of `matrix` to its columns, relative to `background`."""

    def __init__(self, formula: str, matrix: Floats, background: Floats) -> None:
        self._formula = formula
        self._column_indices = get_column_indices(formula)
        self._row_count = len(matrix)
        blocks = [matrix[:, self._column_indices], background[:, self._column_indices]]
        self._stacked_rows = np.vstack(blocks).astype(float)
        self._present_indices: set[int] = set()

    def explain_columns(self) -> Contributions:
        """Return the formula's value for the average row, and a contribution for each column that it reads."""
        baseline = float(np.nan_to_num(self._evaluate_formula(), posinf=0, neginf=0))
        values = estimate_shapley_values(self._set_column, len(self._column_indices), baseline)
        return Contributions(baseline, np.nan_to_num(values, posinf=0, neginf=0))

    def _set_column(self, index: int, is_present: bool) -> Floats:
        if is_present:
            self._present_indices.add(self._column_indices[index])
        else:
            self._present_indices.remove(self._column_indices[index])
        return self._evaluate_formula()

    def _evaluate_formula(self) -> Any:
        with np.errstate(all="ignore"):
            return interpret_formula(
                self._formula, self._read_column, _make_constant_term, self._apply_operator
            ).values

    def _read_column(self, column_index: int) -> _Term:
        values = self._stacked_rows[:, self._column_indices.index(column_index)]
        return _Term(frozenset([column_index]), values)

    def _apply_operator(self, name: str, *operands: _Term) -> _Term:
        column_indices = frozenset().union(*(operand.column_indices for operand in operands))
        if len(column_indices) <= 1:
            return _Term(column_indices, NUMPY_OPERATIONS[name](*(operand.values for operand in operands)))
        operator = _PROBABILISTIC_OPERATORS.get(name, NUMPY_OPERATIONS[name])
        return _Term(column_indices, operator(*map(self._resolve_term, operands)))

    def _resolve_term(self, term: _Term) -> Any:
        """Return the values of `term`. If it reads one column, which is absent, return its background mean."""
        if len(term.column_indices) != 1:
            return term.values
        if term.column_indices <= self._present_indices:
            return term.values[: self._row_count]
        background_values = term.values[self._row_count :]
        is_finite = np.isfinite(background_values)
        return background_values[is_finite].sum() / is_finite.sum()


def _make_constant_term(number: float) -> _Term:
    return _Term(frozenset(), np.float64(number))

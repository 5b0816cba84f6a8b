"""Turns one fit into many models: measures every decision rule over a vector of scores, and keeps the best."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mogecash.evaluation.ranking import SortedScores
from mogecash.evaluation.validation import MAX_RATE_TOLERANCE, ValidationSet
from mogecash.learners import DEFAULT_THRESHOLD
from mogecash.learners.multipliers import solve_lagrange_multipliers
from mogecash.metrics.counts import ConfusionCounts
from mogecash.models.rules import DecisionRule, ThresholdGrid, apply_group_offsets
from mogecash.utils.typing import Floats, Ints

_COARSE_SHIFT_COUNT = 7
_REFINEMENT_COUNT = 3
_SHIFTS_PER_REFINEMENT = 9  # Over all fairness constraints.
_CANDIDATES_PER_RULE = 4  # The candidates that are retained between refinements, for each rule requested.
_MAX_COUNTS_PER_CURVE = 60_000  # Cells times thresholds.
_MAX_PLUGIN_CALLS_PER_CURVE = 101
# With many columns each row is a cell, and counting them all against the budget would leave no thresholds.
_MAX_BUDGETED_CELLS = 3_000

EvaluatedRule = tuple[DecisionRule, tuple[float, ...]]
"""A decision rule and its objective values."""


class _CurveKey(NamedTuple):
    """Identifies group offsets: `shift` times the direction that closes the gaps of `fairness_constraint`."""

    fairness_constraint: str
    shift: float


class _ThresholdCurve(NamedTuple):
    """All the thresholds over the scores with one set of group `offsets`. A NaN rate marks the default threshold."""

    key: _CurveKey
    offsets: tuple[float, ...]
    rates: Floats
    thresholds: Floats
    fixed_values: Mapping[str, float]  # Of the objectives that do not depend on the threshold.


def search_thresholds(
    scores: Floats,
    validation: ValidationSet,
    grid: ThresholdGrid,
    max_count: int,
    model_values: Mapping[str, float] | None = None,
) -> list[EvaluatedRule]:
    """Return up to `max_count` diverse rules from `grid`, with their objective values for `scores` on `validation`.

    `model_values` holds the objectives that depend on the fitted model alone, such as complexity.
    """
    return _ThresholdSearch(scores, validation, grid, model_values or {}).select_rules(max_count)


class _ThresholdSearch:
    """Searches the shifts of `grid` from coarse to fine, and measures all thresholds of each shift at once."""

    def __init__(
        self,
        scores: Floats,
        validation: ValidationSet,
        grid: ThresholdGrid,
        model_values: Mapping[str, float],
    ) -> None:
        self._scores = scores.astype(float)
        self._validation = validation
        self._model_values = model_values
        self._includes_default_threshold = grid.includes_default_threshold
        self._rates = _subsample_rates(np.array(grid.rates), validation)
        self._rate_tolerance = self._compute_rate_tolerance()
        has_groups = validation.membership.shape[1] > 0
        self._shifts = np.array(grid.shifts if has_groups else [0.0])
        self._directions = {
            name: self._compute_direction(name) for name in self._select_fairness_constraints(grid)
        }
        self._unshifted_scores = SortedScores(self._scores, validation.labels.weights)
        self._curves: list[_ThresholdCurve] = []
        # Each candidate rule is a row of (curve index, threshold index), and has a row of losses.
        self._candidates = np.empty((0, 2), dtype=int)
        self._losses: Floats = np.empty((0, len(validation.objectives.names)))

    def select_rules(self, max_count: int) -> list[EvaluatedRule]:
        """Run the search, and return up to `max_count` diverse rules with their objective values."""
        candidate_count = _CANDIDATES_PER_RULE * max_count
        self._evaluate_curves(self._list_coarse_keys(), candidate_count)
        for _ in range(_REFINEMENT_COUNT):
            self._evaluate_curves(self._list_refined_keys(), candidate_count)
        objectives = self._validation.objectives
        indices = objectives.select_diverse(self._losses, max_count)
        candidates = self._candidates[indices]
        values = self._apply_linear_auditor(candidates, objectives.to_losses(self._losses[indices]))
        rules = [self._build_rule(*candidate) for candidate in candidates]
        return list(zip(rules, map(tuple, values.tolist()), strict=True))

    def _compute_rate_tolerance(self) -> float:
        """Return how far tied scores may move a selection from the rate that its rule states."""
        if self._validation.is_rate_required:
            return self._validation.rate_tolerance
        half_step = float(np.median(np.diff(self._rates))) / 2 if len(self._rates) > 2 else 0
        return max(MAX_RATE_TOLERANCE, 1 / len(self._scores), half_step) + 1e-9

    def _select_fairness_constraints(self, grid: ThresholdGrid) -> Sequence[str]:
        """Return the fairness constraints of `grid` that improve an objective, or else its first one."""
        relevant_names = [
            name
            for name in grid.fairness_constraints
            if name in self._validation.objectives.fairness_constraints
        ]
        if relevant_names and self._shifts.any():
            return relevant_names
        return grid.fairness_constraints[:1]

    def _compute_direction(self, fairness_constraint: str) -> Floats:
        """Return the group offsets for a shift of 1, which approximately close the gaps of `fairness_constraint`."""
        validation = self._validation
        if not self._shifts.any():
            return np.zeros(validation.membership.shape[1])
        contrasts = validation.get_contrasts(fairness_constraint)
        rate = validation.rate or validation.labels.base_rate
        return solve_lagrange_multipliers(
            self._scores, validation.membership, contrasts, rate, validation.labels.weights
        )

    def _round_to_grid(self, shift: float) -> float:
        return float(self._shifts[np.abs(self._shifts - shift).argmin()])

    def _list_coarse_keys(self) -> list[_CurveKey]:
        """Return evenly spaced shifts, and the shifts 0 and 1, for each fairness constraint."""
        even_shifts = np.linspace(self._shifts[0], self._shifts[-1], _COARSE_SHIFT_COUNT)
        shifts = np.unique([self._round_to_grid(shift) for shift in (*even_shifts, 0, 1)])
        return [_CurveKey(name, float(shift)) for name in self._directions for shift in shifts]

    def _list_refined_keys(self) -> list[_CurveKey]:
        """Return the unevaluated midpoints between each candidate's shift and its neighbours, the widest first."""
        evaluated_keys = {curve.key for curve in self._curves}
        widths: dict[_CurveKey, float] = {}
        for curve_index in np.unique(self._candidates[:, 0]):
            name, shift = self._curves[curve_index].key
            evaluated_shifts = sorted(key.shift for key in evaluated_keys if key.fairness_constraint == name)
            index = evaluated_shifts.index(shift)
            for neighbor in evaluated_shifts[max(index - 1, 0) : index + 2]:
                midpoint = _CurveKey(name, self._round_to_grid((shift + neighbor) / 2))
                if midpoint not in evaluated_keys:
                    widths[midpoint] = abs(shift - neighbor)
        return sorted(widths, key=lambda key: -round(widths[key], 1))[:_SHIFTS_PER_REFINEMENT]

    def _evaluate_curves(self, keys: Sequence[_CurveKey], candidate_count: int) -> None:
        """Add the rules on the curves of `keys` to the candidates, and retain at most `candidate_count`."""
        if not keys:
            return
        curves, selected = zip(*map(self._build_curve, keys), strict=True)
        losses = self._compute_losses(curves, np.concatenate(selected, axis=2))
        lengths = [len(curve.rates) for curve in curves]
        curve_indices = np.repeat(len(self._curves) + np.arange(len(curves)), lengths)
        threshold_indices = np.concatenate([np.arange(length) for length in lengths])
        candidates = np.column_stack([curve_indices, threshold_indices])
        self._curves += curves

        is_defined = np.isfinite(losses).all(axis=1)
        losses = np.vstack([self._losses, losses[is_defined]])
        candidates = np.vstack([self._candidates, candidates[is_defined]])
        retained_indices = self._validation.objectives.select_diverse(losses, candidate_count)
        self._losses = losses[retained_indices]
        self._candidates = candidates[retained_indices]

    def _compute_losses(self, curves: Sequence[_ThresholdCurve], selected: Floats) -> Floats:
        """Return the losses of all the rules on `curves`, whose counts by (label, cell, rule) are `selected`."""
        labels = self._validation.labels
        objectives = self._validation.objectives
        values = self._validation.measure_counts(
            ConfusionCounts(labels.cells, selected, labels.eligible_groups)
        )
        lengths = [len(curve.rates) for curve in curves]
        for name in objectives.names:
            if name not in values:
                values[name] = np.repeat([curve.fixed_values[name] for curve in curves], lengths)
        return objectives.to_losses(np.column_stack([values[name] for name in objectives.names]))

    def _build_curve(self, key: _CurveKey) -> tuple[_ThresholdCurve, Floats]:
        """Return the curve of `key`, and its favourable decisions by (label, cell, threshold)."""
        labels = self._validation.labels
        offsets: tuple[float, ...] = ()
        if key.shift:
            offsets = tuple((key.shift * self._directions[key.fairness_constraint]).tolist())
        scores = apply_group_offsets(self._scores, self._validation.membership, offsets)
        sorted_scores = SortedScores(scores, labels.weights) if key.shift else self._unshifted_scores
        selection_sizes, rates, thresholds = self._find_distinct_thresholds(scores, sorted_scores)

        # The cumulative sums of one histogram give the counts at every threshold.
        bin_count = len(selection_sizes) + 1
        flat_indices = labels.flat_cell_index * bin_count + sorted_scores.assign_bins(selection_sizes)
        histogram = np.bincount(flat_indices, labels.weights, labels.cells.sizes.size * bin_count)
        selected = histogram.reshape(*labels.cells.sizes.shape, bin_count).cumsum(axis=2, dtype=float)[
            ..., :-1
        ]
        fixed_values = {**self._model_values, **self._validation.measure_scores(scores)}
        return _ThresholdCurve(key, offsets, rates, thresholds, fixed_values), selected

    def _find_distinct_thresholds(
        self, scores: Floats, sorted_scores: SortedScores
    ) -> tuple[Ints, Floats, Floats]:
        """Return the distinct selections of `scores` in ascending order: their sizes, rates and thresholds."""
        sizes, actual_rates, thresholds = sorted_scores.find_thresholds(self._rates)
        # Ties can bring several rates to one selection. This order makes `np.unique` keep the nearest of them.
        errors = np.abs(actual_rates - self._rates)
        nearest_first = np.argsort(errors, kind="stable")[: np.count_nonzero(errors <= self._rate_tolerance)]
        sizes = sizes[nearest_first]
        rates = self._rates[nearest_first]
        thresholds = thresholds[nearest_first]
        if self._includes_default_threshold:
            sizes = np.r_[np.count_nonzero(scores > DEFAULT_THRESHOLD), sizes]
            rates = np.r_[np.nan, rates]
            thresholds = np.r_[DEFAULT_THRESHOLD, thresholds]
        sizes, indices = np.unique(sizes, return_index=True)
        if not self._validation.allows_constant_models:
            is_nonconstant = (sizes > 0) & (sizes < len(scores))
            sizes = sizes[is_nonconstant]
            indices = indices[is_nonconstant]
        return sizes, rates[indices], thresholds[indices]

    def _apply_linear_auditor(self, candidates: Ints, values: Floats) -> Floats:
        """Return the objective `values` of `candidates`, with each subgroup metric raised to the linear auditor's.

        That auditor needs more than counts, so it runs on the final candidates alone.
        """
        metrics = self._validation.objectives.metrics
        if not any(metric.audited_labels for metric in metrics):
            return values
        values = values.copy()
        for curve_index in np.unique(candidates[:, 0]):
            curve = self._curves[curve_index]
            is_on_curve = candidates[:, 0] == curve_index
            scores = apply_group_offsets(self._scores, self._validation.membership, curve.offsets)
            thresholds = curve.thresholds[candidates[is_on_curve, 1]]
            violations = [
                auditor.compute_threshold_violations(scores, thresholds)
                for auditor in self._validation.labels.auditors
            ]
            for index, metric in enumerate(metrics):
                for label in metric.audited_labels:
                    values[is_on_curve, index] = np.maximum(values[is_on_curve, index], violations[label])
        return values

    def _build_rule(self, curve_index: int, threshold_index: int) -> DecisionRule:
        curve = self._curves[curve_index]
        threshold = float(curve.thresholds[threshold_index])
        rate = float(curve.rates[threshold_index])
        fairness_constraint = (
            curve.key.fairness_constraint if curve.key.shift else DecisionRule.fairness_constraint
        )
        return DecisionRule(
            threshold, curve.offsets, None if np.isnan(rate) else rate, curve.key.shift, fairness_constraint
        )


def _subsample_rates(rates: Floats, validation: ValidationSet) -> Floats:
    """Return an evenly spaced subset of `rates` that is affordable to measure on `validation` for each shift."""
    cells = validation.labels.cells
    cell_count = len(cells.codes)
    if not cells.is_fully_scanned:
        cell_count = min(cell_count, _MAX_BUDGETED_CELLS)
    rates = rates[:: 1 + len(rates) * cell_count // _MAX_COUNTS_PER_CURVE]
    if validation.objectives.get_metrics_by_input("decisions"):
        rates = rates[:: 1 + len(rates) // _MAX_PLUGIN_CALLS_PER_CURVE]
    return rates

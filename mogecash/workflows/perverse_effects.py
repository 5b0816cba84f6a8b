"""Finds where a saved model reverses a column's effect on the outcome, or leans on a column that has none.

A model's effect is the change in its selection rate when every row is given one value of a column in place of another.
docs/perverse-effects.md describes the method. No test row is read.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from mogecash.evaluation.outcome_effects import CLEAR_Z_SCORE, ColumnEffect, decode_value, fit_outcome_effects
from mogecash.evaluation.problem import Problem
from mogecash.evaluation.records import collect_configurations
from mogecash.metrics.labels import GroupedLabels
from mogecash.metrics.scores import compute_auc
from mogecash.models.chunks import map_in_threads
from mogecash.models.fit import FoldEnsemble
from mogecash.models.saved import EncodedBatch, ModelBundle
from mogecash.storage.front import PerverseEffect
from mogecash.utils.typing import Floats, Ints
from mogecash.workflows.front_finalizer import FinalFront

_MAX_POOL_ROWS = 10_000
_MAX_SAMPLE_ROWS = 800
_SCREENING_ROWS = 100
_SCREENING_TOLERANCE = 0.025  # About the sampling error of a small change in the rate on the screening rows.
_MAX_COLUMNS = 30
_MIN_CHANGE = 0.02
_MIN_CHANGE_IN_STDS = 0.1  # Of a decision: 5 percentage points at a rate of 50%, and 3 at a rate of 10%.
_LIKELY_Z_SCORE = 1.65
_FAMILY_ERROR_RATE = 0.05  # Over all the pairs of values and all the models of a run.
_MAX_WEAK_P_VALUE = 0.05
_MIN_MATERIAL_LOG_ODDS = 0.5
_RATE_DECIMALS = 3


class _Comparison(NamedTuple):
    """Two values of a column, by their indices, and the least rise in a model's rate that would be perverse."""

    from_index: int
    to_index: int
    min_change: float


def find_perverse_effects(
    problem: Problem, final_front: FinalFront, models: ModelBundle, thread_count: int = 1
) -> dict[str, tuple[PerverseEffect, ...]]:
    """Return by id the perverse effects of `models`, which hold the `final_front` of `problem`, largest first.

    The columns are checked in `thread_count` threads.
    """
    finder = _EffectFinder(problem, final_front, models)
    effects: dict[str, list[PerverseEffect]] = {model_id: [] for model_id in models.model_ids}
    for column_effects in map_in_threads(finder.find_effects, finder.columns, thread_count):
        for model_id, effect in column_effects.items():
            effects[model_id].append(effect)
    return {
        model_id: tuple(sorted(model_effects, key=lambda effect: -effect.rate_change))
        for model_id, model_effects in effects.items()
    }


class _EffectFinder:
    """Compares `models` with two references: an additive fit of the outcome, and the best untilted saved fit.

    `columns` holds the effect on the outcome of each feature to check.
    """

    def __init__(self, problem: Problem, final_front: FinalFront, models: ModelBundle) -> None:
        cross_validator = problem.cross_validator
        labels = cross_validator.labels
        self._problem = problem
        self._models = models
        self._reference = fit_outcome_effects(
            cross_validator.matrix, cross_validator.schema, labels, includes_proxies=True
        )
        # To say that a column does not predict the outcome takes more than a failure to prove that it does.
        self._predictive_indices = self._reference.find_predictive_columns() | {
            index for index, effect in self._reference.get_effects().items() if _has_weak_evidence(effect)
        }
        self._selection_rates = {
            model_id: float(np.average(final.decisions, weights=problem.validation_labels.weights))
            for model_id, final in final_front.candidates.items()
        }

        rng = np.random.default_rng(cross_validator.seed)
        self._pool_indices = rng.permutation(len(labels))[:_MAX_POOL_ROWS]
        pool_logits = self._reference.compute_logits(cross_validator.matrix[self._pool_indices])
        pool_weights = labels.row_weights[self._pool_indices]
        positions = _sample_evenly(pool_logits, pool_weights, _MAX_SAMPLE_ROWS)
        self._sorted_logits = pool_logits[positions]
        all_rows = EncodedBatch(
            cross_validator.matrix,
            [feature.codes for feature in labels.sensitive_features[: len(models.groupings)]],
        )
        self._sample = all_rows.take_rows(self._pool_indices[positions])
        screening_positions = _sample_evenly(pool_logits, pool_weights, _SCREENING_ROWS)
        self._screening_sample = all_rows.take_rows(self._pool_indices[screening_positions])
        self._untilted_fit = _find_best_untilted_fit(problem, final_front)
        self._typical_rate = problem.rate or labels.base_rate
        self.columns = self._select_columns()
        self._corrected_z_score = _compute_corrected_z_score(self.columns, len(models.model_ids))
        self._proxy_names = {name for names in problem.roles.proxies.values() for name in names}

    def _select_columns(self) -> list[ColumnEffect]:
        """Return the effects of the features to check. In a wide table, they are the strongest proxies of a group."""
        cross_validator = self._problem.cross_validator
        # An aware model takes the protected columns as inputs in order to treat groups differently.
        feature_names = set(self._problem.roles.features)
        effects = [
            effect
            for index, effect in self._reference.get_effects().items()
            if cross_validator.schema.names[index] in feature_names
        ]
        if len(effects) > _MAX_COLUMNS:
            matrix = cross_validator.matrix[self._pool_indices]
            indicators = _standardize_groups(cross_validator.labels.take_rows(self._pool_indices))
            effects.sort(
                key=lambda effect: -_compute_association(effect.levels.build_design(matrix), indicators)
            )
        return effects[:_MAX_COLUMNS]

    def find_effects(self, effect: ColumnEffect) -> dict[str, PerverseEffect]:
        """Return by model id the perverse effects of the column whose effect on the outcome is `effect`."""
        levels = effect.levels
        values = levels.list_common_values()
        comparisons = self._screen_comparisons(effect, values)
        if not comparisons or self._is_redundant(levels.column_index):
            return {}
        rates = self._measure_comparisons(levels.column_index, values, comparisons)
        feature = self._models.schema.features[levels.column_index]
        untilted_scores = None
        if self._untilted_fit:
            untilted_scores = _UntiltedScores(self._untilted_fit, self._sample, levels.column_index)
        perverse_effects = {}
        for model_id, (from_index, to_index, min_change) in comparisons.items():
            from_rate = rates[model_id, from_index]
            to_rate = rates[model_id, to_index]
            if to_rate - from_rate < min_change:
                continue
            if untilted_scores:
                rate = self._selection_rates[model_id]
                untilted_change = untilted_scores.compute_change(values[from_index], values[to_index], rate)
                if to_rate - from_rate - untilted_change < self._compute_min_change(rate):
                    continue
            perverse_effects[model_id] = PerverseEffect(
                column=feature.name,
                kind="reversed" if levels.column_index in self._predictive_indices else "unsupported",
                from_value=decode_value(feature, values[from_index]),
                to_value=decode_value(feature, values[to_index]),
                from_rate=round(from_rate, _RATE_DECIMALS),
                to_rate=round(to_rate, _RATE_DECIMALS),
            )
        return perverse_effects

    def _is_redundant(self, column_index: int) -> bool:
        """Return whether the reference shows no effect for `column_index` only because another column says the same."""
        return column_index not in self._predictive_indices and self._reference.is_redundant_column(
            column_index, self._predictive_indices
        )

    def _screen_comparisons(self, effect: ColumnEffect, values: Floats) -> dict[str, _Comparison]:
        """Return by model id the pair of `values` that is most perverse on a few rows, if it may be perverse at all."""
        model_ids = self._models.model_ids
        rates = self._compute_rates(self._screening_sample, effect.levels.column_index, values, model_ids)
        comparisons = {}
        for model_id, model_rates in zip(model_ids, rates, strict=True):
            min_changes = self._compute_min_changes(effect, self._selection_rates[model_id])
            min_changes = min_changes[: len(values), : len(values)]
            changes = model_rates - model_rates[:, None]
            excess = np.where(changes > 0, changes - min_changes, -np.inf)
            from_index, to_index = map(int, np.unravel_index(excess.argmax(), excess.shape))
            if excess[from_index, to_index] > -_SCREENING_TOLERANCE:
                comparisons[model_id] = _Comparison(from_index, to_index, min_changes[from_index, to_index])
        return comparisons

    def _compute_min_changes(self, effect: ColumnEffect, rate: float) -> Floats:
        """Return, for each pair of levels of `effect`, the least perverse rise in a selection `rate`, or infinity."""
        # Any tilt leans on the few proxies of a group, so only the other columns need a correction for their number.
        is_proxy = self._models.schema.names[effect.levels.column_index] in self._proxy_names
        z_score = CLEAR_Z_SCORE if is_proxy else self._corrected_z_score
        # The largest rise that an untilted fit could show by chance.
        shifts = np.maximum(effect.differences, 0) + z_score * effect.standard_errors
        threshold = np.quantile(self._sorted_logits, 1 - rate)
        lower_ranks, upper_ranks = np.searchsorted(
            self._sorted_logits, [threshold - shifts / 2, threshold + shifts / 2]
        )
        min_changes = (upper_ranks - lower_ranks) / len(self._sorted_logits)
        if effect.levels.column_index in self._predictive_indices:
            min_changes[effect.z_scores > -_LIKELY_Z_SCORE] = np.inf
            min_changes[effect.z_scores < -CLEAR_Z_SCORE] = 0
        return np.maximum(min_changes, self._compute_min_change(rate))

    def _compute_min_change(self, rate: float) -> float:
        """Return the least change in a selection `rate` that is worth naming."""
        # A front ends in models that select almost no rows, in which a change affects few people.
        variance = max(rate * (1 - rate), self._typical_rate * (1 - self._typical_rate))
        return max(_MIN_CHANGE, _MIN_CHANGE_IN_STDS * math.sqrt(variance))

    def _measure_comparisons(
        self, column_index: int, values: Floats, comparisons: Mapping[str, _Comparison]
    ) -> dict[tuple[str, int], float]:
        """Return the selection rates that `comparisons` need, by model id and index into `values`."""
        model_ids_by_index = defaultdict(list)
        for model_id, comparison in comparisons.items():
            model_ids_by_index[comparison.from_index].append(model_id)
            model_ids_by_index[comparison.to_index].append(model_id)
        rates = {}
        for index, model_ids in model_ids_by_index.items():
            value_rates = self._compute_rates(self._sample, column_index, values[[index]], model_ids)
            for model_id, [rate] in zip(model_ids, value_rates.tolist(), strict=True):
                rates[model_id, index] = rate
        return rates

    def _compute_rates(
        self, sample: EncodedBatch, column_index: int, values: Floats, model_ids: Sequence[str]
    ) -> Floats:
        """Return the (model, value) selection rates of `sample`, with each of `values` at `column_index`."""
        row_count = len(sample.matrix)
        copies = sample.take_rows(np.tile(np.arange(row_count), len(values)))
        copies.matrix[:, column_index] = np.repeat(values, row_count)
        margins = self._models.compute_margins(copies, model_ids)
        return (margins > 0).reshape(len(model_ids), len(values), row_count).mean(axis=2)


class _UntiltedScores:
    """The scores of `fit` on `sample`, as it is and with single values at `column_index`."""

    def __init__(self, fit: FoldEnsemble, sample: EncodedBatch, column_index: int) -> None:
        self._fit = fit
        self._matrix = sample.matrix.copy()
        self._column_index = column_index
        self._scores = fit.predict_scores(sample.matrix)
        self._scores_by_value: dict[bytes, Floats] = {}

    def compute_change(self, from_value: np.float32, to_value: np.float32, rate: float) -> float:
        """Return the rise in the selection rate from `from_value` to `to_value`, at the threshold for `rate`."""
        threshold = np.quantile(self._scores, 1 - rate)
        from_rate, to_rate = (
            np.mean(self._get_scores(value) > threshold) for value in (from_value, to_value)
        )
        return float(to_rate - from_rate)

    def _get_scores(self, value: np.float32) -> Floats:
        key = value.tobytes()  # NaN is unequal to itself.
        if key not in self._scores_by_value:
            self._matrix[:, self._column_index] = value
            self._scores_by_value[key] = self._fit.predict_scores(self._matrix)
        return self._scores_by_value[key]


def _find_best_untilted_fit(problem: Problem, final_front: FinalFront) -> FoldEnsemble | None:
    """Return the fit of `final_front` with the best validation AUC, among those that read no group; or None."""
    cross_validator = problem.cross_validator
    configurations = collect_configurations(final.candidate for final in final_front.candidates.values())
    fits = [
        final_front.fits[str(configuration)]
        for configuration in sorted(configurations, key=str)
        if not cross_validator.is_mitigated(configuration)
    ]
    if not fits:
        return None
    labels = cross_validator.labels.take_rows(cross_validator.validation_indices)
    return max(fits, key=lambda fit: compute_auc(fit.out_of_fold_scores, labels).value).model


def _compute_corrected_z_score(columns: Sequence[ColumnEffect], model_count: int) -> float:
    """Return Bonferroni's critical z-score for all ordered pairs of values of `columns`, in `model_count` models."""
    pair_count = sum(math.perm(len(effect.levels.list_common_values()), 2) for effect in columns)
    test_count = max(pair_count * model_count, 1)
    return max(CLEAR_Z_SCORE, -float(ndtri(_FAMILY_ERROR_RATE / test_count)))


def _has_weak_evidence(effect: ColumnEffect) -> bool:
    """Return whether `effect` is significant by itself at a lenient level, and may be large enough to matter."""
    upper_bounds = effect.differences + _LIKELY_Z_SCORE * effect.standard_errors
    return bool(effect.compute_p_value() <= _MAX_WEAK_P_VALUE and upper_bounds.max() > _MIN_MATERIAL_LOG_ODDS)


def _sample_evenly(logits: Floats, weights: Floats, max_count: int) -> Ints:
    """Return the indices of at most `max_count` rows at evenly spaced quantiles of `logits`, under `weights`."""
    order = np.argsort(logits, kind="stable")
    count = min(max_count, len(logits))
    quantiles = (np.arange(count) + 0.5) / count
    return order[np.searchsorted(np.cumsum(weights[order]) / weights.sum(), quantiles)]


def _standardize_groups(labels: GroupedLabels) -> Floats:
    """Return the standardized (group, row) indicators of the protected groups of `labels`."""
    cells = labels.cells
    indicators = np.vstack([cells.get_group_indicators(index) for index in cells.protected_indices])
    indicators = indicators[:, labels.cell_index].astype(float)
    indicators -= indicators.mean(axis=1, keepdims=True)
    return indicators / np.maximum(indicators.std(axis=1, keepdims=True), 1e-12)


def _compute_association(design: Floats, group_indicators: Floats) -> float:
    """Return the largest chi-squared statistic, per degree of freedom, of a column's `design` against one group."""
    statistics = (group_indicators @ design.T) ** 2 / np.maximum((design**2).sum(axis=1), 1)
    return float(statistics.sum(axis=1).max() / (len(design) - 1))

"""Chooses one model from a front, by its validation values alone."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import compress
from statistics import NormalDist

import numpy as np

from mogecash.metrics.constraints import MetricConstraint
from mogecash.metrics.contingency import MIN_ROWS
from mogecash.metrics.counts import ConfusionCounts
from mogecash.metrics.interval_methods import ModelBootstrap
from mogecash.metrics.metric import MIN_GAIN_FRACTION
from mogecash.metrics.violations import find_violations
from mogecash.selection.incumbent_comparison import (
    IncumbentComparison,
    compare_with_incumbent,
    get_compared_metrics,
)
from mogecash.selection.substitutes import list_substitutes
from mogecash.storage.front import DECIMALS, ModelResult, ParetoFront
from mogecash.storage.run_directory import RunDirectory
from mogecash.utils.errors import InputError, NoModelError, make_positive_label_error
from mogecash.utils.typing import Bools, Floats, Ints

DEFAULT_CONFIDENCE = 0.9
_NO_MARGIN_CONFIDENCE = 0.5  # At this confidence, a bound equals its estimate.
# How far a suggestion's selection rate may be from the best model's, as a fraction of the rarer decision's rate.
_RELATIVE_RATE_TOLERANCE = 0.1
_MAX_NAMED_GROUPS = 5
_MAX_NAMED_INTERSECTIONS = 3


@dataclass(frozen=True)
class Choice:
    """The selected `model` and the `reason` for it. `is_knee` marks a suggested trade-off, made without constraints.

    `replaced_model` would have been selected, but has a perverse effect and is no better within the noise.
    """

    model: ModelResult
    reason: str
    is_knee: bool = False
    replaced_model: ModelResult | None = None


class ConstrainedSelector:
    """Bounds the metrics of the models of `front`, to find the best one that meets some constraints.

    Constraints cover the groups that have `min_rows` rows; by default, the run's minimum or else every group.
    Construction raises NoModelError if every model is trivial.

    Attributes
    ----------
    models : list of ModelResult
        The nontrivial models in order of preference: any alternatives to the incumbent first, then by performance.
    rejection_reasons : dict
        By model id, why `comparisons` finds the model to be no alternative to the incumbent.
    """

    def __init__(
        self, front: ParetoFront, comparisons: Sequence[IncumbentComparison], min_rows: int | None = None
    ) -> None:
        self._front = front
        self.rejection_reasons = {
            comparison.model.id: comparison.rejection_reason for comparison in comparisons
        }
        is_rejected = np.array([bool(self.rejection_reasons.get(model.id)) for model in front.models])
        order = np.lexsort((_get_losses(front, front.primary_objective), is_rejected))
        self._front_indices = order[_require_nontrivial_models(front)[order]]
        self.models = [front.models[index] for index in self._front_indices]
        self._run_counts = front.get_counts("val")
        self._counts = self._build_counts(min_rows or front.min_rows or 1)

    def compute_bounds(
        self, constraints: Sequence[MetricConstraint], level: float, model_indices: Ints | slice = slice(None)
    ) -> tuple[Floats, Floats]:
        """Return, by (constraint, model), the estimates and their one-sided confidence bounds at the quantile `level`.

        `model_indices` selects from `models`. Only the metric and the direction of `constraints` matter.
        """
        estimates = self._compute_estimates(constraints)[:, model_indices]
        signs = np.array([[_get_sign(constraint)] for constraint in constraints])
        margins = np.column_stack(
            [self._compute_margins(constraints, level, index) for index in self._front_indices[model_indices]]
        )
        bounds = estimates + signs * margins
        for index, constraint in enumerate(constraints):
            metric = self._front.registry[constraint.metric_name]
            # A metric of scores was measured without the small groups, so it has no bound that covers them.
            if metric.input_type == "scores" and self._describe_added_groups(
                [constraint], self._run_counts, self._counts
            ):
                bounds[index] = np.inf
            else:
                bounds[index] = np.clip(bounds[index], *metric.value_range)
        return estimates, bounds

    def find_first_feasible(
        self,
        constraints: Sequence[MetricConstraint],
        level: float,
        model_ids: Collection[str] | None = None,
    ) -> tuple[ModelResult, str] | None:
        """Return the first model whose bounds at `level` meet `constraints`, and those bounds as text; or None.

        If `model_ids` are given, only those models are tried.
        """
        # Bounds are costly, so they are computed one model at a time, and only where the estimates are feasible.
        is_candidate = (compute_excess_matrix(constraints, self._compute_estimates(constraints)) <= 0).all(
            axis=0
        )
        if model_ids is not None:
            is_candidate = is_candidate & np.array([model.id in model_ids for model in self.models])
        for index in np.flatnonzero(is_candidate):
            estimates, bounds = self.compute_bounds(constraints, level, np.array([index]))
            if (compute_excess_matrix(constraints, bounds) <= 0).all():
                return self.models[index], _format_bounds(constraints, estimates[:, 0], bounds[:, 0])
        return None

    def list_substitute_ids(self, model: ModelResult) -> list[str]:
        """Return the ids of the models that are preferred to `model` if they meet the same constraints."""
        is_rejected = bool(self.rejection_reasons.get(model.id))
        rates = self._front.get_validation_values("selection_rate")[self._front_indices]
        has_similar_rate = _has_similar_rate(rates, model.get_value("val", "selection_rate") or 0)
        candidates = [
            candidate
            for candidate in compress(self.models, has_similar_rate)
            if is_rejected or not self.rejection_reasons.get(candidate.id)
        ]
        substitutes = list_substitutes(self._front, model, candidates, [self._front.primary_objective])
        return [substitute.id for substitute in substitutes]

    def describe_small_groups(self, constraints: Sequence[MetricConstraint]) -> str:
        """Return the groups that widen the bounds for `constraints` because they have few rows, as text."""
        return self._describe_added_groups(constraints, self._build_counts(MIN_ROWS), self._counts)

    def describe_excluded_groups(self, constraints: Sequence[MetricConstraint]) -> str:
        """Return the groups that `min_rows` excludes from `constraints`, as text."""
        return self._describe_added_groups(constraints, self._counts, self._build_counts(1))

    def compute_raw_estimates(self, constraints: Sequence[MetricConstraint]) -> Floats:
        """Return, by (constraint, model), the estimates without the noise floor, which shrinks as rows are added."""
        values = self._compute_estimates(constraints)
        for index, constraint in enumerate(constraints):
            metric = self._front.registry[constraint.metric_name]
            if metric.input_type == "counts" and metric.rate_names:
                values[index] = metric.compute_from_counts(self._counts)[self._front_indices]
        return values

    def _build_counts(self, min_rows: int) -> ConfusionCounts:
        """Return the validation counts of the front, in which the groups with `min_rows` rows are eligible."""
        cells = self._run_counts.cells
        return ConfusionCounts(cells, self._run_counts.selected, cells.find_eligible_groups(min_rows))

    def _compute_estimates(self, constraints: Sequence[MetricConstraint]) -> Floats:
        estimates = np.array([self._compute_front_estimates(constraint) for constraint in constraints])
        return estimates[:, self._front_indices]

    def _compute_front_estimates(self, constraint: MetricConstraint) -> Floats:
        """Return the estimate for each model of the front, which is never better than the value from its counts."""
        metric = self._front.registry[constraint.metric_name]
        stored_values = self._front.get_validation_values(constraint.metric_name)
        if metric.input_type != "counts":
            return stored_values
        raw_values = metric.compute_from_counts(self._counts)
        has_same_groups = all(
            np.array_equal(is_eligible, self._run_counts.eligible_groups[key])
            for key, is_eligible in self._counts.eligible_groups.items()
        )
        if metric.rate_names and not has_same_groups:
            return raw_values
        take_worse = np.minimum if constraint.is_lower_bound else np.maximum
        return take_worse(raw_values, stored_values)

    def _compute_margins(
        self, constraints: Sequence[MetricConstraint], level: float, front_index: int
    ) -> list[float]:
        """Return the margin for sampling error under each of `constraints`, for the model at `front_index`."""
        counts = self._counts
        # Its draws are costly, so the constraints share them.
        bootstrap = ModelBootstrap(counts, front_index)
        observed = ConfusionCounts(counts.cells, counts.selected[..., [front_index]], counts.eligible_groups)
        standard_errors = self._front.models[front_index].standard_errors.get("val", {})
        margins = []
        for constraint in constraints:
            metric = self._front.registry[constraint.metric_name]
            if metric.input_type != "counts" or level == _NO_MARGIN_CONFIDENCE:
                margins.append(NormalDist().inv_cdf(level) * standard_errors.get(metric.name, 0))
                continue
            errors = _get_sign(constraint) * (
                metric.compute_from_counts(bootstrap.posterior) - metric.compute_from_counts(observed)
            )
            # A draw in which the metric is undefined counts as the largest possible error.
            margins.append(max(float(np.quantile(np.nan_to_num(errors, nan=1), level)), 0))
        return margins

    def _describe_added_groups(
        self, constraints: Sequence[MetricConstraint], narrow: ConfusionCounts, wide: ConfusionCounts
    ) -> str:
        """Return the groups that enter `constraints` in `wide` and not in `narrow`, with their row counts, as text."""
        registry = self._front.registry
        rate_names = {
            rate for constraint in constraints for rate in registry[constraint.metric_name].rate_names
        }
        row_counts = {}
        for (column_index, rate), is_eligible in wide.eligible_groups.items():
            if rate not in rate_names:
                continue
            column = wide.cells.columns[column_index]
            for level in np.flatnonzero(is_eligible & ~narrow.eligible_groups[column_index, rate]):
                row_counts[f"{column.name} = {column.levels[level]}"] = wide.cells.count_group_rows(
                    column_index, rate
                )[level]
        descriptions = [f"{name} ({row_count:.0f} rows)" for name, row_count in row_counts.items()]
        text = ", ".join(descriptions[:_MAX_NAMED_GROUPS])
        if len(descriptions) > _MAX_NAMED_GROUPS:
            text += f" and {len(descriptions) - _MAX_NAMED_GROUPS} more"
        return text


def pick(
    front: ParetoFront,
    constraints: Sequence[MetricConstraint] = (),
    confidence: float = DEFAULT_CONFIDENCE,
    min_rows: int | None = None,
) -> Choice:
    """Return the best model of `front` that meets all `constraints` with `confidence`, or raise NoModelError.

    The constraints cover every group with at least `min_rows` rows. Without constraints, return the best alternative
    to the incumbent or, if the run has no incumbent, a balanced trade-off. A model with a perverse effect yields to
    one that has none and is as good within the noise.
    """
    if not _NO_MARGIN_CONFIDENCE <= confidence < 1:
        raise InputError(f"--confidence must be at least 0.5 and below 1, not {confidence:g}.")
    for constraint in constraints:
        check_constraint(front, constraint)
    is_nontrivial = _require_nontrivial_models(front)
    comparisons = compare_with_incumbent(front)
    if constraints:
        return _pick_constrained_model(front, comparisons, constraints, confidence, min_rows)
    if comparisons:
        return _pick_best_alternative(front, comparisons)
    return _pick_knee_model(front, is_nontrivial)


def pick_default_model(run: RunDirectory) -> Choice:
    """Return the model of `run` that `mogecash pick` gives with no options."""
    return pick(run.front, run.config.limits)


def describe_replacement(replaced_model: ModelResult | None) -> list[str]:
    """Return a sentence, without its full stop, on why a model is preferred to `replaced_model`, if there is one."""
    if replaced_model is None:
        return []
    return [
        f"That sets aside {replaced_model.id}, which is ahead by no more than the noise and has a perverse effect"
    ]


def check_constraint(front: ParetoFront, constraint: MetricConstraint) -> None:
    """Raise InputError if the values stored in `front` cannot decide `constraint`."""
    metric = front.registry[constraint.metric_name]
    if metric.needs_positive_label and not front.is_positive_label_explicit:
        raise make_positive_label_error(metric.name, front.labels, "Run the search again with")
    if np.isnan(front.get_validation_values(metric.name)).all() and not metric.fairness_constraint:
        raise InputError(
            f"This run did not measure {metric.name}. Run the search again with it as an objective."
        )


def compute_excess_matrix(constraints: Sequence[MetricConstraint], values: Floats) -> Floats:
    """Return how far each of `values`, by (constraint, model), is beyond its bound; infinity if it is undefined."""
    excesses = [constraint.compute_excess(row) for constraint, row in zip(constraints, values, strict=True)]
    return np.nan_to_num(excesses, nan=np.inf)


def compute_quantile_level(front: ParetoFront, confidence: float, constraint_count: int) -> float:
    """Return the quantile at which `constraint_count` bounds on a model of `front` hold together with `confidence`.

    It is corrected for two multiple comparisons: over the constraints, and over the models that were evaluated.
    """
    if confidence == _NO_MARGIN_CONFIDENCE:
        return _NO_MARGIN_CONFIDENCE
    normal = NormalDist()
    return normal.cdf(front.multiplicity_factor * normal.inv_cdf(1 - (1 - confidence) / constraint_count))


def find_violating_intersections(
    front: ParetoFront,
    model: ModelResult,
    constraints: Sequence[MetricConstraint],
    confidence: float = DEFAULT_CONFIDENCE,
) -> list[str]:
    """Return a sentence for each intersection of sensitive columns in which `model` clearly breaks a constraint.

    Validation rows decide, and the largest violation comes first. If no intersection breaks one of `constraints` in
    the population, the list is empty with a probability of at least `confidence`, and of at least the default.
    """
    selected = np.array(model.selected_counts["val"], float)
    violations = find_violations(
        front.contingency_tables["val"], selected, constraints, max(confidence, DEFAULT_CONFIDENCE)
    )
    return [violation.format_sentence() for violation in violations]


def _pick_constrained_model(
    front: ParetoFront,
    comparisons: Sequence[IncumbentComparison],
    constraints: Sequence[MetricConstraint],
    confidence: float,
    min_rows: int | None,
) -> Choice:
    selector = ConstrainedSelector(front, comparisons, min_rows)
    request = _format_request(constraints, confidence)
    level = compute_quantile_level(front, confidence, len(constraints))
    result = selector.find_first_feasible(constraints, level)
    if result is None:
        explanation = _explain_infeasibility(front, comparisons, selector, constraints, confidence)
        raise NoModelError(f"No model has {request}. {explanation}")
    first_model, _ = result
    substitute = selector.find_first_feasible(constraints, level, selector.list_substitute_ids(first_model))
    replaced_model = first_model if substitute else None
    model, bounds_text = substitute or result

    reason = f"the best {front.primary_objective} with {request}"
    excluded_groups = selector.describe_excluded_groups(constraints)
    if excluded_groups:
        reason += f", for all groups but {excluded_groups}"
    reason += f" ({bounds_text})"
    if comparisons:
        rejection_reason = selector.rejection_reasons[model.id]
        if rejection_reason:
            reason += f". It is no alternative to the incumbent: {rejection_reason}"
        else:
            reason += ", among the alternatives"
    sentences = [reason, *describe_replacement(replaced_model), *_describe_rate_change(front, model)]
    if front.contingency_tables["val"].probabilities:
        sentences.append(
            "For estimated groups, the bounds assume calibrated probabilities that say nothing more about decisions "
            "within a true group"
        )
    violations = find_violating_intersections(front, model, constraints, confidence)
    if violations:
        sentences.append(_summarize_violations(violations))
    return Choice(model, ". ".join(sentences), replaced_model=replaced_model)


def _pick_best_alternative(front: ParetoFront, comparisons: Sequence[IncumbentComparison]) -> Choice:
    best = comparisons[0]
    if best.rejection_reason:
        raise NoModelError(
            f"The search found no less discriminatory alternative to the incumbent. For instance, "
            f"{best.model.id} is none: {best.rejection_reason}. "
            "To use a model anyway, give its id to --model in `predict` or `export`, or pick by --max or --min."
        )
    primary_name, gap_names = get_compared_metrics(front)
    alternatives = [comparison.model for comparison in comparisons if not comparison.rejection_reason]
    model, replaced_model = _choose_first(front, alternatives, [primary_name, *gap_names])
    reason = (
        f"the least disparate alternative, with the incumbent's selection rate and no worse {primary_name}"
    )
    return _build_choice(model, reason, replaced_model)


def _pick_knee_model(front: ParetoFront, is_nontrivial: Bools) -> Choice:
    """Return the knee of `front` among the models whose selection rate is near the best-performing model's.

    Without that restriction, a model could close every gap by selecting almost no one.
    """
    best_index = _find_best_index(front, is_nontrivial)
    if len(front.objectives) == 1:
        ranked_models = _rank_models(front, _get_losses(front, front.primary_objective), is_nontrivial)
        model, replaced_model = _choose_first(front, ranked_models, front.objectives)
        return _build_choice(model, f"the best {front.objectives[0]}", replaced_model)
    rates = front.get_validation_values("selection_rate")
    is_candidate = is_nontrivial & _has_similar_rate(rates, rates[best_index])
    losses = np.column_stack([_get_losses(front, name) for name in front.objectives])
    scaled_losses = (losses - losses.min(axis=0)) / np.maximum(np.ptp(losses, axis=0), 1e-12)
    # The performance objectives together have the same weight as all the others.
    is_performance = np.array([front.registry[name].is_performance for name in front.objectives])
    performance_weight = 1 / max(int(is_performance.sum()), 1)
    other_weight = 1 / max(int((~is_performance).sum()), 1)
    distances = scaled_losses @ np.where(is_performance, performance_weight, other_weight)
    model, replaced_model = _choose_first(
        front, _rank_models(front, distances, is_candidate), front.objectives
    )
    reason = (
        f"the most balanced trade-off that keeps about the {_format_rate_name(front)} "
        f"of the model with the best {front.primary_objective} "
        f"({model.get_value('val', 'selection_rate'):.1%} against {rates[best_index]:.1%})"
    )
    return _build_choice(model, reason, replaced_model, is_knee=True)


def _rank_models(front: ParetoFront, losses: Floats, is_candidate: Bools) -> list[ModelResult]:
    """Return the models of `front` that `is_candidate` marks, in ascending order of `losses`."""
    return [front.models[index] for index in np.argsort(losses, kind="stable") if is_candidate[index]]


def _choose_first(
    front: ParetoFront, ranked_models: Sequence[ModelResult], metric_names: Sequence[str]
) -> tuple[ModelResult, ModelResult | None]:
    """Return the first of `ranked_models` and None; or its first substitute in `metric_names`, and that model."""
    first_model = ranked_models[0]
    substitutes = list_substitutes(front, first_model, ranked_models, metric_names)
    return (substitutes[0], first_model) if substitutes else (first_model, None)


def _build_choice(
    model: ModelResult, reason: str, replaced_model: ModelResult | None, is_knee: bool = False
) -> Choice:
    return Choice(model, ". ".join([reason, *describe_replacement(replaced_model)]), is_knee, replaced_model)


def _get_losses(front: ParetoFront, metric_name: str) -> Floats:
    return front.registry[metric_name].to_loss(front.get_validation_values(metric_name))


def _get_sign(constraint: MetricConstraint) -> int:
    """Return the sign of a change in value that moves towards breaking `constraint`."""
    return -1 if constraint.is_lower_bound else 1


def _require_nontrivial_models(front: ParetoFront) -> Bools:
    """Return a mask of the models of `front` that beat a constant prediction, or raise NoModelError if none does."""
    is_nontrivial = _find_nontrivial_models(front)
    if not is_nontrivial.any():
        raise NoModelError(
            f"No model is better than a constant answer by {front.primary_objective}. "
            "Check that the features say something about the target, "
            "or give a model's id to --model in `predict` or `export`."
        )
    return is_nontrivial


def _find_nontrivial_models(front: ParetoFront) -> Bools:
    baseline_loss = front.registry[front.primary_objective].to_loss(
        front.baseline_values[front.primary_objective]
    )
    gains = baseline_loss - _get_losses(front, front.primary_objective)
    if gains.max() > 10**-DECIMALS:  # The front's values are rounded.
        return gains >= MIN_GAIN_FRACTION * gains.max()
    # At a fixed rate far from the base rate, a model cannot gain accuracy, yet may separate the classes.
    cells = front.contingency_tables["val"]
    standard_error = (
        math.sqrt(sum(1 / cells.compute_effective_sample_size(labels=label) for label in (0, 1))) / 4
    )
    return front.get_validation_values("balanced_accuracy") > 0.5 + 3 * standard_error


def _find_best_index(front: ParetoFront, is_nontrivial: Bools) -> int:
    """Return the index of the nontrivial model of `front` with the best primary objective."""
    return int(np.where(is_nontrivial, _get_losses(front, front.primary_objective), np.inf).argmin())


def _has_similar_rate(rates: Floats, target_rate: float) -> Bools:
    return np.abs(rates - target_rate) <= _RELATIVE_RATE_TOLERANCE * min(target_rate, 1 - target_rate)


def _describe_rate_change(front: ParetoFront, model: ModelResult) -> list[str]:
    """Return a sentence, without its full stop, if the selection rate of `model` is far from the best model's."""
    rates = front.get_validation_values("selection_rate")
    best_rate = rates[_find_best_index(front, _find_nontrivial_models(front))]
    rate = rates[front.models.index(model)]
    if _has_similar_rate(rate, best_rate):
        return []
    return [
        f"Its {_format_rate_name(front)} is {rate:.1%}, against {best_rate:.1%} "
        f"for the model with the best {front.primary_objective}"
    ]


def _explain_infeasibility(
    front: ParetoFront,
    comparisons: Sequence[IncumbentComparison],
    selector: ConstrainedSelector,
    constraints: Sequence[MetricConstraint],
    confidence: float,
) -> str:
    """Return sentences that name the model nearest to meeting `constraints`, and the changes that would give one."""
    level = compute_quantile_level(front, confidence, len(constraints))
    estimates, bounds = selector.compute_bounds(constraints, level)
    bound_excess = compute_excess_matrix(constraints, bounds)
    nearest_index = int(bound_excess.max(axis=0).argmin())
    bounds_text = _format_bounds(constraints, estimates[:, nearest_index], bounds[:, nearest_index])
    sentences = [f"The nearest is {selector.models[nearest_index].id}: {bounds_text}."]

    small_groups = selector.describe_small_groups(constraints)
    if small_groups:
        sentences.append(f"Small groups are in that bound: {small_groups}.")
    estimate_excess = compute_excess_matrix(constraints, selector.compute_raw_estimates(constraints))
    sentences.append(_describe_required_rows(front, estimate_excess, bound_excess))
    if confidence > _NO_MARGIN_CONFIDENCE and selector.find_first_feasible(
        constraints, _NO_MARGIN_CONFIDENCE
    ):
        sentences.append("A lower --confidence would give a model.")
    if small_groups and ConstrainedSelector(front, comparisons, MIN_ROWS).find_first_feasible(
        constraints, level
    ):
        sentences.append(f"--min-rows {MIN_ROWS} would leave those groups out, and give a model.")
    return " ".join(sentences)


def _describe_required_rows(front: ParetoFront, estimate_excess: Floats, bound_excess: Floats) -> str:
    """Return whether more rows would meet the constraints, given the excess of the estimates and bounds over them.

    Margins shrink with the square root of the number of rows, so only a model whose estimates are feasible can gain.
    """
    is_feasible = (estimate_excess < 0).all(axis=0)
    if not is_feasible.any():
        return (
            "More rows would not help, since no estimate meets the limits. "
            "Loosen them, or search further: `run` takes the same --max and --min."
        )
    row_factors = (bound_excess[:, is_feasible] / estimate_excess[:, is_feasible] - 1) ** 2
    row_factor = row_factors.max(axis=0).min()
    if not np.isfinite(row_factor):
        return "More rows would help: a metric of scores has no bound while a group is small."
    cells = front.contingency_tables["val"]
    row_count = int(cells.row_counts.sum())
    required_count = math.ceil(row_factor * row_count)
    advice = f"More rows would help: about {required_count:,} validation rows in place of {row_count:,}"
    if cells.effective_sample_ratio is not None:
        advice += ", from new people and with weights like these"
    return f"{advice}."


def _summarize_violations(sentences: Sequence[str]) -> str:
    """Return the first few of `sentences` and the remedy, without a final full stop."""
    parts = list(sentences[:_MAX_NAMED_INTERSECTIONS])
    if len(sentences) > len(parts):
        parts.append(f"In all, {len(sentences)} intersections clearly break a limit.")
    parts.append(
        "To limit intersections too, search with --intersections and with their columns in --protected"
    )
    return " ".join(parts)


def _format_rate_name(front: ParetoFront) -> str:
    return "selection rate" if front.is_positive_label_explicit else f"rate of `{front.labels[1]}`"


def _format_request(constraints: Sequence[MetricConstraint], confidence: float) -> str:
    request = " and ".join(map(str, constraints))
    if confidence > _NO_MARGIN_CONFIDENCE:
        request += f" with {confidence:.0%} confidence"
    return request


def _format_bounds(constraints: Sequence[MetricConstraint], estimates: Floats, bounds: Floats) -> str:
    return "; ".join(map(_format_bound, constraints, estimates, bounds))


def _format_bound(constraint: MetricConstraint, estimate: float, bound: float) -> str:
    if np.isnan(estimate):
        return f"{constraint.metric_name} is undefined"
    text = f"{constraint.metric_name} is estimated at {estimate:.4g}"
    if bound != estimate:
        relation = "at least" if constraint.is_lower_bound else "at most"
        text += f", {relation} {bound:.4f}"
    return text

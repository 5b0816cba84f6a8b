"""Builds the context of report.html. The wording and the layout are in templates/."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from mogecash.metrics.contingency import MIN_ROWS
from mogecash.metrics.metric import Metric
from mogecash.metrics.score_intervals import Interval
from mogecash.parallel.forked_call import call_in_parallel
from mogecash.report.commands import build_pick_command
from mogecash.report.estimated_groups import describe_estimated_gaps
from mogecash.report.figure import assign_family_colors, assign_learner_families
from mogecash.report.group_rates import ColumnRates, summarize_group_rates
from mogecash.report.groups import list_group_headings
from mogecash.report.history import list_configuration_states, summarize_evaluations
from mogecash.report.limit_box import build_constraint_kinds, can_check_intersections
from mogecash.report.model_view import ModelView, build_model_views, list_displayed_models
from mogecash.report.perverse_effects import describe_model_effects, describe_other_effects
from mogecash.report.populations import build_population_view, describe_metric_population
from mogecash.report.remarks import describe_choice, describe_important_columns, get_best_model
from mogecash.report.run_view import build_run_view
from mogecash.report.summary import classify_difference, describe_cost, describe_incumbent_comparison
from mogecash.report.validation_tables import build_validation_tables
from mogecash.report.wording import (
    SPLIT_LABELS,
    Finding,
    LabelFormatter,
    describe_direction,
    format_difference,
)
from mogecash.selection.incumbent_comparison import (
    IncumbentComparison,
    compare_with_incumbent,
    compute_test_differences,
    get_compared_metrics,
)
from mogecash.selection.model_selection import DEFAULT_CONFIDENCE, Choice, pick
from mogecash.storage.front import ModelResult, ParetoFront, SplitName
from mogecash.storage.journal_schema import ProgressEvent
from mogecash.storage.run_directory import RunDirectory
from mogecash.utils.errors import NoModelError

_MIN_REPORTED_GAIN = 0.001


@dataclass(frozen=True)
class MetricView:
    """A metric, described in terms of the run's labels. `direction` is empty if neither direction is better."""

    name: str
    title: str
    description: str
    direction: str
    greater_is_better: bool
    is_objective: bool
    is_basic_gap: bool  # One of the gaps that the literature knows by its abbreviation, such as spd.


@dataclass(frozen=True)
class SuggestionView:
    """The model that `pick` gives with no options: the `reason`, its `cost` and its effect on each group."""

    model: ModelView
    reason: Finding
    cost: Finding
    group_rates: list[ColumnRates]


@dataclass(frozen=True)
class FormattedDifference:
    """An alternative's test value minus the incumbent's, with the bounds of its confidence interval."""

    value: str
    low: str
    high: str
    classification: str


@dataclass(frozen=True)
class IncumbentView:
    """The comparison of the front with the incumbent, by the metrics `primary_name` and `gap_names`.

    `alternatives` holds the test differences by model id and then by metric name.
    """

    description: str
    selection_rate: float | None
    primary_name: str
    gap_names: list[str]
    findings: list[Finding]
    alternatives: dict[str, dict[str, FormattedDifference]]
    rejected_ids_by_reason: dict[str, list[str]]


def build_template_context(run: RunDirectory) -> dict[str, Any]:
    """Return the variables of report.html for `run`."""
    front = run.front
    config = run.config
    split_name: SplitName = "test" if "test" in front.contingency_tables else "val"
    min_rows = config.min_rows or MIN_ROWS
    formatter = LabelFormatter.from_front(front)
    best_model = get_best_model(front)
    baseline = front.incumbent or best_model
    metrics = _build_metric_views(front, has_costs=bool(config.cost))
    secondary_names = [name for name in _list_secondary_metrics(front) if name in metrics]
    comparisons = compare_with_incumbent(front)
    # Each of these draws bootstrap samples for every model, which is most of the work of a report.
    models, constraint_kinds = call_in_parallel(
        partial(build_model_views, run, split_name, baseline, min_rows),
        partial(build_constraint_kinds, front, comparisons, [*secondary_names, front.primary_objective]),
        config.jobs,
    )
    perverse_effects = {model.id: describe_model_effects(front, model) for model in front.models}

    choice, no_suggestion_reason = _try_pick(run)
    suggestion = None
    if choice:
        suggestion = SuggestionView(
            model=models[choice.model.id],
            reason=describe_choice(front, choice, config.limits),
            cost=describe_cost(front, choice.model, best_model, config.limits),
            group_rates=summarize_group_rates(front, split_name, baseline, choice.model, min_rows),
        )
    # With no suggestion, the incumbent is compared with the model that is most likely to match it.
    initial_model = choice.model if choice else best_model
    progress = [event for event in run.read_progress().values() if event.best_value is not None]
    return {
        "run": build_run_view(run),
        "config": config,
        "labels": formatter,
        "has_test_rows": split_name == "test",
        "test_counts_all_groups": front.test_counts_all_groups,
        "rows_name": f"{SPLIT_LABELS[split_name]} rows",
        "min_rows": min_rows,
        "confidence": DEFAULT_CONFIDENCE,
        "metrics": metrics,
        "primary": metrics[front.primary_objective],
        "secondary_names": secondary_names,
        "table_metric_names": front.metrics,
        "objective_count": len(front.objectives),
        "models": models,
        "validation_tables": {
            model.id: build_validation_tables(front, model, split_name)
            for model in list_displayed_models(front)
        },
        "front_size": len(front.models),
        "baseline_id": baseline.id,
        "group_headings": list_group_headings(formatter),
        "suggestion": suggestion,
        "no_suggestion_reason": no_suggestion_reason,
        "incumbent": _build_incumbent_view(front, comparisons, initial_model),
        "estimated_gaps": describe_estimated_gaps(front, initial_model),
        "populations": build_population_view(front),
        "perverse_effects": perverse_effects,
        "other_effects": describe_other_effects(
            front, choice.model if choice else None, run.metadata.roles.proxies
        ),
        "important_columns": describe_important_columns(front),
        "hypervolume_gain": _describe_hypervolume_gain([event.hypervolume for event in progress]),
        "evaluations": summarize_evaluations(run),
        "configuration_states": list_configuration_states(run),
        "limit_box": _build_limit_box_data(run, comparisons, models, constraint_kinds, perverse_effects),
        "plot_data": _build_plot_data(run, metrics, models, secondary_names, initial_model.id, progress),
    }


def _try_pick(run: RunDirectory) -> tuple[Choice | None, str]:
    """Return what `pick` gives for `run` with no options; or None and the reason why it gives no model."""
    try:
        return pick(run.front, run.config.limits), ""
    except NoModelError as error:
        return None, str(error)


def _build_metric_views(front: ParetoFront, has_costs: bool) -> dict[str, MetricView]:
    """Return, by name, the metrics that are meaningful for `front`. The metric cost needs `has_costs`."""
    formatter = LabelFormatter.from_front(front)
    views = {}
    for name, metric in front.registry.items():
        is_objective = name in front.objectives
        is_meaningful = is_objective or formatter.should_show_metric(name)
        if not is_meaningful or (name == "cost" and not has_costs):
            continue
        description = formatter.replace_label_names(metric.description)
        views[name] = MetricView(
            name=name,
            title=formatter.get_metric_title(name),
            description=f"{description} {describe_metric_population(front, metric)}".strip(),
            direction=describe_direction(metric),
            greater_is_better=metric.greater_is_better,
            is_objective=is_objective,
            is_basic_gap=metric.fairness_constraint == name and name != "subgroup",
        )
    return views


def _list_secondary_metrics(front: ParetoFront) -> list[str]:
    """Return the names of the metrics to plot against the primary objective of `front`.

    The objectives come first, led by spd, which shows the plainest trade-off.
    """
    objectives = sorted(front.objectives, key=lambda name: name != "spd")
    names = dict.fromkeys([*objectives, *front.metrics[1:], *front.registry])
    return [
        name
        for name in names
        if name != front.primary_objective
        and any(model.get_value("val", name) is not None for model in front.models)
    ]


def _build_incumbent_view(
    front: ParetoFront, comparisons: Sequence[IncumbentComparison], model: ModelResult
) -> IncumbentView | None:
    """Return the view of `comparisons`, with findings on `model`; or None if `front` has no incumbent."""
    if not front.incumbent:
        return None
    alternatives = {}
    rejected_ids_by_reason: dict[str, list[str]] = defaultdict(list)
    for comparison in comparisons:
        if comparison.rejection_reason:
            rejected_ids_by_reason[comparison.rejection_reason].append(comparison.model.id)
        else:
            alternatives[comparison.model.id] = {
                name: _format_test_difference(front.registry[name], difference, interval)
                for name, (difference, interval) in compute_test_differences(front, comparison.model).items()
            }
    primary_name, gap_names = get_compared_metrics(front)
    return IncumbentView(
        description=front.incumbent.configuration,
        selection_rate=front.incumbent.get_value("val", "selection_rate"),
        primary_name=primary_name,
        gap_names=gap_names,
        findings=describe_incumbent_comparison(front, comparisons, model),
        alternatives=alternatives,
        rejected_ids_by_reason=dict(rejected_ids_by_reason),
    )


def _format_test_difference(metric: Metric, difference: float, interval: Interval) -> FormattedDifference:
    low, high = interval
    return FormattedDifference(
        value=format_difference(metric, difference),
        low=format_difference(metric, low),
        high=format_difference(metric, high),
        classification=classify_difference(metric, difference, interval),
    )


def _describe_hypervolume_gain(hypervolumes: list[float]) -> str:
    """Return a sentence on how far `hypervolumes`, one for each generation, rose; or "" if there is one."""
    if len(hypervolumes) < 2:
        return ""
    first = hypervolumes[0]
    last = hypervolumes[-1]
    if last <= first:
        return "It did not rise after the first generation."
    if not first:
        return f"It rose from 0 to {last:.3g}."
    gain = last / first - 1
    if gain < _MIN_REPORTED_GAIN:
        return f"It rose by under {_MIN_REPORTED_GAIN:.1%} after the first generation."
    return f"It rose by {gain:.1%} after the first generation."


def _build_limit_box_data(
    run: RunDirectory,
    comparisons: Sequence[IncumbentComparison],
    models: Mapping[str, ModelView],
    constraint_kinds: Sequence[Mapping[str, Any]],
    perverse_effects: Mapping[str, Finding],
) -> dict[str, Any]:
    """Return the JSON object that choosing.js reads as `limitBox`."""
    front = run.front
    return {
        "pickCommand": build_pick_command(run),
        "kinds": constraint_kinds,
        "checksIntersections": can_check_intersections(front),
        "modelCommands": {model.id: models[model.id].commands for model in front.models},
        "perverseEffects": {model_id: finding.details for model_id, finding in perverse_effects.items()},
        "positiveName": LabelFormatter.from_front(front).positive_name,
        "rejectionReasons": {comparison.model.id: comparison.rejection_reason for comparison in comparisons},
    }


def _build_plot_data(
    run: RunDirectory,
    metrics: Mapping[str, MetricView],
    models: Mapping[str, ModelView],
    secondary_names: Sequence[str],
    initial_model_id: str,
    progress: Sequence[ProgressEvent],
) -> dict[str, Any]:
    """Return the JSON object that plots.js reads as `plotData`."""
    front = run.front
    families = assign_learner_families(front)
    entries = [
        {
            "id": model.id,
            "family": families.get(model.id, model.id),
            "intervals": models[model.id].test_intervals,
            **model.metric_values,
        }
        for model in list_displayed_models(front)
    ]
    return {
        "primary": front.primary_objective,
        "secondaryMetrics": secondary_names,
        "objectives": front.objectives,
        "directions": {name: metric.direction for name, metric in metrics.items()},
        "maximizedMetrics": [name for name, metric in metrics.items() if metric.greater_is_better],
        "titles": {name: metric.title for name, metric in metrics.items()},
        "limits": {constraint.metric_name: constraint.bound for constraint in run.config.limits},
        # A list of pairs, because `tojson` sorts keys and the legend is in order of frequency.
        "colors": list(assign_family_colors(families.values()).items()),
        "initialModelId": initial_model_id,
        "entries": entries,
        "progress": [
            {"seconds": event.seconds, "hypervolume": event.hypervolume, "generation": event.generation}
            for event in progress
        ],
    }

"""Converts the models of a front into the values that the report's templates show."""

from collections.abc import Sequence
from dataclasses import dataclass

from mogecash.metrics.audit import build_group_tables, find_worst_conjunction
from mogecash.metrics.counts import ConfusionCounts
from mogecash.metrics.metric import Metric
from mogecash.metrics.score_intervals import Interval
from mogecash.report.card import ScorecardView, build_scorecard_view
from mogecash.report.commands import build_model_commands
from mogecash.report.gains import RateChange, compute_rate_changes
from mogecash.report.glossary import list_definitions
from mogecash.report.groups import FormattedGroup, format_group_table
from mogecash.report.wording import LabelFormatter, split_learner_names
from mogecash.selection.incumbent_comparison import compute_model_intervals
from mogecash.storage.front import ModelResult, ParetoFront, SplitName
from mogecash.storage.run_directory import RunDirectory

_MAX_GROUP_COUNT = 24


@dataclass(frozen=True)
class FormattedMetric:
    """One model's values of one metric, as text."""

    validation: str
    test: str
    test_interval: tuple[str, str] | None


@dataclass(frozen=True)
class GroupTableView:
    """The rates of the `groups` of one column, or of the intersections of several `columns`."""

    columns: Sequence[str]
    groups: list[FormattedGroup]


@dataclass(frozen=True)
class FitView:
    """The coefficients, effects or trees of one fit, which has `weight` in a model's score.

    Each of `rows` holds a feature's name and then its numbers. `omitted_count` more features are not listed.
    """

    configuration: str
    weight: float
    kind: str
    trees: Sequence[str]
    rows: Sequence[Sequence[str | float]]
    omitted_count: int


@dataclass(frozen=True)
class ModelView:
    """A saved model, the incumbent or the constant reference. Only a saved model has `commands`."""

    id: str
    learner: str
    short_learner: str
    configuration: str
    definitions: list[tuple[str, str]]
    commands: list[str]
    contains_training_data: bool
    scorecard: ScorecardView | None
    formula: str | None
    cutoff: float | None
    group_cutoffs: dict[str, float]
    fits: list[FitView]
    member_count: int
    metrics: dict[str, FormattedMetric]
    measured_metric_names: set[str]
    test_intervals: dict[str, Interval]
    feature_importances: dict[str, float]
    worst_subgroup: str | None
    is_subgroup_defined: bool
    rate_changes: list[RateChange]
    group_tables: list[GroupTableView]
    calibration_rows: Sequence[Sequence[str | float]]

    @property
    def is_saved(self) -> bool:
        """Whether this is a model of the front, which can be exported."""
        return bool(self.commands)


def list_displayed_models(front: ParetoFront) -> tuple[ModelResult, ...]:
    """Return the models of `front`, then its incumbent if it has one, then its constant reference."""
    if front.incumbent:
        return (*front.models, front.incumbent, front.reference)
    return (*front.models, front.reference)


def build_model_views(
    run: RunDirectory, split_name: SplitName, baseline: ModelResult, min_rows: int
) -> dict[str, ModelView]:
    """Return a view of each displayed model of `run`, by id.

    Group rates are counted on `split_name`, and compared with those of `baseline`. A group with under `min_rows`
    rows of one label is marked as small.
    """
    front = run.front
    models = list_displayed_models(front)
    counts = front.get_counts(split_name, models)
    formatter = LabelFormatter.from_front(front)
    views = {}
    for index, model in enumerate(models):
        test_intervals = compute_model_intervals(front, model, "test")
        subgroup = find_worst_conjunction(counts, index)
        views[model.id] = ModelView(
            id=model.id,
            learner=model.learner.replace("+", " + "),
            short_learner=" + ".join(split_learner_names(model.learner)),
            configuration=model.configuration,
            definitions=list_definitions(model.configuration),
            commands=build_model_commands(run, model.id) if index < len(front.models) else [],
            contains_training_data=model.contains_training_data,
            scorecard=build_scorecard_view(model, front),
            formula=model.formula,
            cutoff=model.threshold,
            group_cutoffs=model.group_threshold_offsets,
            fits=_build_fit_views(front, model),
            member_count=len(model.members),
            metrics={
                name: _format_metric(metric, model, test_intervals.get(name))
                for name, metric in front.registry.items()
            },
            measured_metric_names=set(model.metric_values["val"]),
            test_intervals=test_intervals,
            feature_importances=model.importance,
            worst_subgroup=subgroup.format_sentence(formatter.negative_name, formatter.positive_name)
            if subgroup
            else None,
            is_subgroup_defined=model.get_value(split_name, "subgroup") is not None,
            rate_changes=compute_rate_changes(front, split_name, baseline, model),
            group_tables=_build_group_table_views(front, split_name, counts, index, min_rows),
            calibration_rows=model.calibration,
        )
    return views


def _format_metric(metric: Metric, model: ModelResult, test_interval: Interval | None) -> FormattedMetric:
    formatted_interval = None
    if test_interval is not None:
        low, high = test_interval
        formatted_interval = (metric.format_value(low), metric.format_value(high))
    return FormattedMetric(
        validation=metric.format_value(model.get_value("val", metric.name)),
        test=metric.format_value(model.get_value("test", metric.name)),
        test_interval=formatted_interval,
    )


def _build_fit_views(front: ParetoFront, model: ModelResult) -> list[FitView]:
    """Return a view of each fit of `model` for which `front` stores coefficients, effects or trees."""
    views = []
    for configuration, weight in model.members:
        if configuration not in front.fit_descriptions:
            continue
        description = front.fit_descriptions[configuration]
        view = FitView(
            configuration=configuration,
            weight=weight,
            kind=description["kind"],
            trees=description.get("texts", []),
            rows=description.get("rows", []),
            omitted_count=description.get("more", 0),
        )
        views.append(view)
    return views


def _build_group_table_views(
    front: ParetoFront, split_name: SplitName, counts: ConfusionCounts, model_index: int, min_rows: int
) -> list[GroupTableView]:
    """Return the group tables of the model at `model_index` in `counts`, which are from `split_name`."""
    tables = build_group_tables(counts.cells, counts.selected[..., model_index], min_rows, _MAX_GROUP_COUNT)
    with_intervals = split_name == "test"
    return [
        GroupTableView(
            table.columns,
            format_group_table(
                table, with_intervals=with_intervals, with_ratio=front.is_positive_label_explicit
            ),
        )
        for table in tables
    ]

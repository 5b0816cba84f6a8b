"""Computes the layout of front.svg. Importing a plotting library would take longer than writing the report."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from mogecash.report.wording import LabelFormatter, split_learner_names
from mogecash.storage.front import SPLIT_NAMES, ModelResult, ParetoFront

# Okabe and Ito's palette, which stays distinguishable with colour blindness, and two more colours.
COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#6f4fa8", "#8a7a1e")
_INCUMBENT_COLOR = "#000"
_PANEL_WIDTH = 250
_PANEL_HEIGHT = 200
_MAX_PANELS_PER_ROW = 3
_AXIS_MARGIN = 0.04  # The fraction of an axis that is empty at each end.
_MIN_AXIS_RANGE = 0.001
_MAX_TICK_INTERVALS = 5
_STEP_TOLERANCE = 0.999  # Keeps a rounding error from forcing the next larger step.


@dataclass(frozen=True)
class Axis:
    """An axis for `metric_name` that is `length` pixels long and spans `ticks`."""

    metric_name: str
    title: str
    ticks: list[float]
    length: int

    def to_pixels(self, value: float) -> float:
        """Return the distance of `value` from the start of the axis."""
        fraction = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.length * (_AXIS_MARGIN + (1 - 2 * _AXIS_MARGIN) * fraction), 1)


@dataclass(frozen=True)
class Marker:
    """One model's values on one split, at `x` and `y` pixels from the origin of a panel."""

    label: str
    x: float
    y: float
    color: str
    is_filled: bool


@dataclass(frozen=True)
class Panel:
    """A scatter plot of the primary objective against the metric of `x_axis`."""

    x_axis: Axis
    markers: list[Marker]


@dataclass(frozen=True)
class FigureLayout:
    """The grid of `panels` in front.svg, which share `y_axis` and the legend `colors_by_family`."""

    panels: list[Panel]
    y_axis: Axis
    column_count: int
    row_count: int
    colors_by_family: dict[str, str]
    has_test_rows: bool


def build_figure_layout(front: ParetoFront, secondary_names: Sequence[str]) -> FigureLayout:
    """Return a panel for each objective of `front` in `secondary_names`, or else for the first of those names."""
    formatter = LabelFormatter.from_front(front)
    families = assign_learner_families(front)
    colors_by_family = assign_family_colors(families.values())
    colored_models = [(model, colors_by_family[families[model.id]]) for model in front.models]
    if front.incumbent:
        colors_by_family["incumbent"] = _INCUMBENT_COLOR
        colored_models.append((front.incumbent, _INCUMBENT_COLOR))

    def build_axis(metric_name: str, length: int) -> Axis:
        values = [
            model.get_value(split_name, metric_name)
            for model, _ in colored_models
            for split_name in SPLIT_NAMES
        ]
        return Axis(metric_name, formatter.get_metric_title(metric_name), compute_ticks(values), length)

    has_test_rows = "test" in front.contingency_tables
    y_axis = build_axis(front.primary_objective, _PANEL_HEIGHT)
    panel_names = [name for name in secondary_names if name in front.objectives] or secondary_names[:1]
    x_axes = [build_axis(name, _PANEL_WIDTH) for name in panel_names]
    return FigureLayout(
        panels=[
            Panel(x_axis, _build_markers(colored_models, x_axis, y_axis, has_test_rows)) for x_axis in x_axes
        ],
        y_axis=y_axis,
        column_count=min(len(x_axes), _MAX_PANELS_PER_ROW),
        row_count=math.ceil(len(x_axes) / _MAX_PANELS_PER_ROW),
        colors_by_family=colors_by_family,
        has_test_rows=has_test_rows,
    )


def _build_markers(
    colored_models: Sequence[tuple[ModelResult, str]], x_axis: Axis, y_axis: Axis, has_test_rows: bool
) -> list[Marker]:
    """Return a marker for each of `colored_models` and each split on which both metrics are defined."""
    markers = []
    for model, color in colored_models:
        for split_name in SPLIT_NAMES:
            x_value = model.get_value(split_name, x_axis.metric_name)
            y_value = model.get_value(split_name, y_axis.metric_name)
            if x_value is None or y_value is None:
                continue
            marker = Marker(
                label=f"{model.id} {split_name}",
                x=x_axis.to_pixels(x_value),
                y=y_axis.to_pixels(y_value),
                color=color,
                is_filled=split_name == "test" or not has_test_rows,
            )
            markers.append(marker)
    return markers


def assign_learner_families(front: ParetoFront) -> dict[str, str]:
    """Return, by id, the family of each model of `front`: the set of its learners.

    If there are more families than colours, the rarest are merged into one.
    """
    families = {
        model.id: " + ".join(sorted(set(split_learner_names(model.learner)))) for model in front.models
    }
    model_counts = Counter(families.values())
    if len(model_counts) <= len(COLORS):
        return families
    retained = dict(model_counts.most_common(len(COLORS) - 1))
    return {
        model_id: family if family in retained else "other learners" for model_id, family in families.items()
    }


def assign_family_colors(families: Iterable[str]) -> dict[str, str]:
    """Return a colour for each distinct item of `families`, in order of frequency."""
    ranked_families = [family for family, _ in Counter(families).most_common()]
    return dict(zip(ranked_families, COLORS, strict=False))


def compute_ticks(values: Iterable[float | None]) -> list[float]:
    """Return a few evenly spaced round numbers that span the `values` that are not None."""
    defined_values = [value for value in values if value is not None] or [0]
    low = min(defined_values)
    high = max(*defined_values, low + _MIN_AXIS_RANGE)
    min_step = (high - low) / _MAX_TICK_INTERVALS
    magnitude = 10 ** math.floor(math.log10(min_step))
    round_steps = [factor * magnitude for factor in (1, 2, 5, 10)]
    step = next(step for step in round_steps if step >= min_step * _STEP_TOLERANCE)
    return [round(index * step, 9) for index in range(math.floor(low / step), math.ceil(high / step) + 1)]

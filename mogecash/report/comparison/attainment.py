"""Computes attainment plots: the best primary objective that a setup's runs reach under each limit on a gap."""

from dataclasses import dataclass

import numpy as np

from mogecash.metrics.metric import Metric
from mogecash.report.comparison.hypervolumes import build_shared_objectives, compute_losses
from mogecash.report.comparison.studies import Study
from mogecash.report.figure import Axis, compute_ticks
from mogecash.utils.typing import Floats

_PLOT_WIDTH = 420
_PLOT_HEIGHT = 260
_QUARTILES = (0.25, 0.5, 0.75)
_BOUND_TOLERANCE = 1e-9


@dataclass(frozen=True)
class AttainmentCurve:
    """The SVG points of one setup's median line, and of the band between its quartiles."""

    median_points: str
    band_points: str


@dataclass(frozen=True)
class AttainmentPlot:
    """A plot of the primary objective against a limit on one gap, with a curve for each setup."""

    x_axis: Axis
    y_axis: Axis
    curves: list[AttainmentCurve]


def compute_attainment(fronts: list[Floats], gap_bounds: Floats, fraction: float) -> Floats:
    """Return, for each of `gap_bounds`, the lowest primary loss that at least `fraction` of `fronts` reach.

    A front is a matrix of (primary, gap) losses. The result is infinite where too few fronts meet the bound.
    """
    best_losses = []
    for front in fronts:
        is_feasible = front[:, 1] <= gap_bounds[:, None]
        best_losses.append(np.where(is_feasible, front[:, 0], np.inf).min(axis=1, initial=np.inf))
    return np.quantile(best_losses, fraction, axis=0, method="inverted_cdf")


def build_attainment_plot(study: Study, gap_name: str) -> AttainmentPlot | None:
    """Return the plot of `study` for the metric `gap_name`, or None if no model has defined values."""
    objectives = build_shared_objectives(study, gap_name)
    primary, gap = study.registry.select_metrics(objectives.names)
    fronts_by_setup = [
        [compute_losses(result, objectives) for result in results_by_seed.values()]
        for results_by_seed in study.setups.values()
    ]
    gap_losses = np.concatenate([front[:, 1] for fronts in fronts_by_setup for front in fronts])
    if not len(gap_losses):
        return None

    x_axis = _build_axis(gap, np.array([0, gap_losses.max()]), _PLOT_WIDTH)
    # One bound for each pixel keeps the page small, however many runs there are.
    gap_bounds = np.sort(gap.to_loss(np.linspace(x_axis.ticks[0], x_axis.ticks[-1], _PLOT_WIDTH + 1)))
    attained_losses = np.array(
        [
            [compute_attainment(fronts, gap_bounds + _BOUND_TOLERANCE, fraction) for fraction in _QUARTILES]
            for fronts in fronts_by_setup
        ]
    )
    y_axis = _build_axis(primary, attained_losses[np.isfinite(attained_losses)], _PLOT_HEIGHT)

    x_values = gap.to_loss(gap_bounds)
    curves = []
    for quartile_losses in attained_losses:
        best, median, worst = (
            _list_step_points(x_values, primary.to_loss(losses), x_axis, y_axis) for losses in quartile_losses
        )
        curves.append(AttainmentCurve(" ".join(median), " ".join(best + worst[::-1])))
    return AttainmentPlot(x_axis, y_axis, curves)


def _build_axis(metric: Metric, losses: Floats, length: int) -> Axis:
    """Return an axis of `length` pixels that spans the values of `metric` that have these `losses`."""
    return Axis(metric.name, metric.title, compute_ticks(metric.to_loss(losses)), length)


def _list_step_points(x_values: Floats, y_values: Floats, x_axis: Axis, y_axis: Axis) -> list[str]:
    """Return the SVG points of a step function, which rises from `x_axis` at the first finite of `y_values`."""
    points = []
    previous_y = 0.0
    for index, (x_value, y_value) in enumerate(zip(x_values, y_values, strict=True)):
        is_corner = index in (0, len(y_values) - 1) or y_value != y_values[index - 1]
        if is_corner and np.isfinite(y_value):
            x = x_axis.to_pixels(x_value)
            y = y_axis.to_pixels(float(y_value))
            points += [f"{x},{-previous_y}", f"{x},{-y}"]
            previous_y = y
    return points or [f"{x_axis.to_pixels(x_values[-1])},0"]

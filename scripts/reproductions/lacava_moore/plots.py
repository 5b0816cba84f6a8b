"""The box plots and fronts of the paper's Figures 3 to 6, from our trials."""

from collections.abc import Mapping

import moocore
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mogecash.utils.typing import Floats
from reproductions.lacava_moore.summaries import HYPERVOLUME_LABELS, tabulate_by_method
from reproductions.lacava_moore.trials import METHODS

_MARKERS = "sDo^v<>PX"
_LOSS_LABELS = {"accuracy": "1 - accuracy", "aps": "1 - average precision"}
_COMBINED_FRONT_STYLE = {"color": "black", "fillstyle": "none", "markersize": 10, "markeredgewidth": 0.7}


def plot_hypervolumes(results: pd.DataFrame, medians: pd.DataFrame) -> Figure:
    """Return box plots of the average-precision hypervolumes in `results`, with the authors' `medians`."""
    measures = ["hv_fp_aps", "hv_fn_aps"]
    table_names = results.index.unique("table")
    figure, grid = _create_grid(len(measures), len(table_names), sharex="col", sharey=True)
    for measure, row in zip(measures, grid, strict=True):
        for table_name, axes in zip(table_names, row, strict=True):
            _draw_boxes(axes, tabulate_by_method(results, measure).xs(table_name, level="table"))
            published_medians = medians["authors"].xs((measure, table_name))[METHODS]
            [markers] = axes.plot(published_medians, range(len(METHODS)), "D", color="#d55e00", markersize=5)
            axes.set(title=table_name.capitalize(), xlabel=f"{HYPERVOLUME_LABELS[measure]} hypervolume")
    figure.legend([markers], ["The authors' median"], loc="outside lower center", frameon=False)
    return figure


def plot_ranks(results: pd.DataFrame) -> Figure:
    """Return box plots of the methods' ranks within each trial of `results`, one for each measure."""
    figure, grid = _create_grid(2, len(HYPERVOLUME_LABELS) // 2, sharex=True, sharey=True)
    for (measure, title), axes in zip(HYPERVOLUME_LABELS.items(), grid.T.flat, strict=True):
        _draw_boxes(axes, tabulate_by_method(results, measure).rank(axis=1, ascending=False))
        axes.set(title=title, xlabel="Rank (1 is best)", xticks=range(1, len(METHODS) + 1))
    return figure


def plot_fronts(model_metrics: Mapping[tuple[str, str], pd.DataFrame]) -> Figure:
    """Return plots of each method's front. `model_metrics` holds one seed's test metrics, by table and method."""
    table_names = list(dict.fromkeys(table_name for table_name, _ in model_metrics))
    figure, grid = _create_grid(len(_LOSS_LABELS), len(table_names))
    for (score_name, loss_label), row in zip(_LOSS_LABELS.items(), grid, strict=True):
        for table_name, axes in zip(table_names, row, strict=True):
            fronts = []
            for method, marker in zip(METHODS, _MARKERS, strict=True):
                metric_values = model_metrics[table_name, method]
                front = _select_front(np.column_stack([metric_values["fn"], 1 - metric_values[score_name]]))
                axes.plot(*front.T, f":{marker}", markersize=4, linewidth=1, label=method)
                fronts.append(front)
            combined_front = _select_front(np.vstack(fronts))
            axes.plot(*combined_front.T, "o", label="Combined front", **_COMBINED_FRONT_STYLE)
            axes.set(title=table_name.capitalize(), xlabel="FN violation", ylabel=loss_label)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    return figure


def _select_front(losses: Floats) -> Floats:
    """Return the non-dominated rows of `losses`, sorted by the first column."""
    front = losses[moocore.is_nondominated(losses)]
    return front[front[:, 0].argsort()]


def _create_grid(
    row_count: int, column_count: int, **subplot_options: bool | str
) -> tuple[Figure, np.ndarray]:
    figure = Figure((12, 3.4 * row_count), layout="constrained")
    return figure, figure.subplots(row_count, column_count, squeeze=False, **subplot_options)


def _draw_boxes(axes: Axes, values_by_method: pd.DataFrame) -> None:
    positions = range(len(METHODS))
    axes.boxplot(
        values_by_method.to_numpy(),
        positions=positions,
        orientation="horizontal",
        manage_ticks=False,
        medianprops={"color": "#0072b2", "linewidth": 2},
        flierprops={"markersize": 3},
    )
    axes.set_yticks(positions, METHODS)
    axes.set_ylim(len(METHODS) - 0.5, -0.5)
    axes.locator_params(axis="x", nbins=5)

"""User-defined metrics. A plugin function becomes a metric that has the function's name."""

import inspect
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mogecash.metrics.builtin import METRIC_TABLE
from mogecash.metrics.contingency import LABELED, ContingencyTable
from mogecash.metrics.counts import ConfusionCounts
from mogecash.metrics.interval_methods import compute_normal_interval, draw_bootstrap_counts
from mogecash.metrics.metric import Metric
from mogecash.utils.errors import InputError, format_exception
from mogecash.utils.plugins import load_plugin
from mogecash.utils.typing import Floats

_DRAW_COUNT = 100
_MIN_WEIGHT = 1e-9  # A smaller weight is rounding error, so its row is not passed to the plugin.


@dataclass(frozen=True)
class MetricPlugin:
    """The description of a plugin's metric.

    `reference` is the MODULE:FUNCTION that computes it. It is None for a plugin that is read from a run directory,
    since an untrusted file must not be able to import a module; the metric's stored values can still be read.
    """

    name: str
    description: str
    greater_is_better: bool
    reference_value: float | None  # As in Metric: None marks a performance metric.
    reference: str | None = None

    def __post_init__(self) -> None:
        is_builtin = any(metric.name == self.name for metric in METRIC_TABLE)
        if is_builtin or not (self.name.isascii() and self.name.isidentifier()):
            raise InputError(
                f"A metric of your own cannot be called {self.name!r}. Give the function another name."
            )

    def build_metric(self) -> Metric:
        """Return the metric that this plugin describes."""
        compute = _wrap_plugin(self.reference) if self.reference else _fill_undefined
        return Metric(
            self.name,
            self.name.replace("_", " ").capitalize(),
            self.description,
            compute,
            compute_normal_interval,
            input_type="decisions",
            greater_is_better=self.greater_is_better,
            value_range=(-math.inf, math.inf),
            reference_value=self.reference_value,
        )


def load_metric_plugins(references: Sequence[str]) -> tuple[MetricPlugin, ...]:
    """Import each of `references`, and return the descriptions of those that are functions and not estimators."""
    plugins = {}
    for reference in references:
        function = load_plugin(reference)
        if isinstance(function, type):
            continue
        function_name = reference.partition(":")[2]
        greater_is_better = getattr(function, "greater_is_better", None)
        if not isinstance(greater_is_better, bool):
            raise InputError(
                f"The plugin {reference} does not say which way is better. After the function, "
                f"write {function_name}.greater_is_better = True or False."
            )
        reference_value = None
        if "sensitive_features" in inspect.signature(function).parameters:
            reference_value = float(getattr(function, "worst", 0 if greater_is_better else 1))
        description = (inspect.getdoc(function) or "A metric of your own.").split("\n\n")[0]
        name = function_name.lower()
        plugins[name] = MetricPlugin(name, description, greater_is_better, reference_value, reference)
    return tuple(plugins.values())


def check_sample_weight_support(references: Sequence[str]) -> None:
    """Raise an InputError unless each plugin in `references` is an estimator, or takes `sample_weight`."""
    for reference in references:
        plugin = load_plugin(reference)
        if not (isinstance(plugin, type) or "sample_weight" in inspect.signature(plugin).parameters):
            raise InputError(
                f"With --weight, the plugin {reference} needs a parameter sample_weight. Add it."
            )


def compute_bootstrap_error(metric: Metric, counts: ConfusionCounts) -> float:
    """Return the bootstrap standard error of `metric` for the first model in `counts`."""
    selected = counts.selected[..., 0]
    counts_by_decision = np.stack([selected, counts.cells.sizes - selected])
    draws = draw_bootstrap_counts(counts.cells, counts_by_decision)[..., :_DRAW_COUNT]
    values = metric.compute_from_counts(
        ConfusionCounts(counts.cells, draws[0], counts.eligible_groups, draws.sum(axis=0))
    )
    return float(np.nanstd(values)) if np.isfinite(values).any() else 0.0


def _fill_undefined(counts: ConfusionCounts) -> Floats:
    return np.full(counts.selected.shape[-1], np.nan)


def _wrap_plugin(reference: str) -> Callable[[ConfusionCounts], Floats]:
    """Return a function of counts that calls the plugin at `reference` once for each model.

    Rows that agree in label, groups and decision are passed as one weighted row if the plugin takes `sample_weight`,
    and are repeated otherwise. Rows without an outcome are not passed.
    """
    function = load_plugin(reference)
    parameters = inspect.signature(function).parameters

    def compute_values(counts: ConfusionCounts) -> Floats:
        group_names = _format_cell_names(counts.cells)
        y_pred, y_true, cell_indices = np.indices((2, 2, len(group_names))).reshape(3, -1)
        selected = counts.selected[LABELED]
        counts_by_decision = np.stack(np.broadcast_arrays(counts.totals[LABELED] - selected, selected))
        values = []
        for weights in counts_by_decision.reshape(len(cell_indices), -1).T:
            repeats = weights > _MIN_WEIGHT if "sample_weight" in parameters else weights.round().astype(int)
            row_indices = np.repeat(np.arange(len(weights)), repeats)
            optional = {"sample_weight": weights, "sensitive_features": group_names[cell_indices]}
            keywords = {name: array[row_indices] for name, array in optional.items() if name in parameters}
            values.append(
                _call_plugin(function, reference, y_true[row_indices], y_pred[row_indices], **keywords)
            )
        return np.array(values)

    return compute_values


def _format_cell_names(cells: ContingencyTable) -> NDArray[np.str_]:
    """Return the name of each cell of `cells`: its level in each protected column, joined by "and"."""
    # The code of an unknown group is -1, which indexes the last name.
    names_by_column = [
        np.array([*cells.columns[index].levels, "(unknown)"])[cells.codes[:, index]]
        for index in cells.base_protected_indices
    ]
    if len(names_by_column) == 1:
        return names_by_column[0]
    return np.array([" and ".join(names) for names in zip(*names_by_column, strict=True)])


def _call_plugin(function: Callable[..., Any], reference: str, *arguments: Any, **keywords: Any) -> float:
    """Return the result of `function`, or NaN if it divides by zero. Raise InputError for any other failure."""
    try:
        with warnings.catch_warnings(action="ignore"):
            value = function(*arguments, **keywords)
        return float(value)
    except ZeroDivisionError:
        return math.nan
    except Exception as error:  # The user's code can fail in any way.
        raise InputError(
            f"The plugin {reference} failed ({format_exception(error)}). "
            "It must take y_true and y_pred, and return one number."
        ) from None

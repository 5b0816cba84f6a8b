"""Explains why a metric has no value on some rows."""

from collections.abc import Mapping

import numpy as np

from mogecash.metrics.contingency import LABELED, Rate
from mogecash.metrics.counts import ConfusionCounts
from mogecash.metrics.registry import BUILTIN_METRICS

_REQUIRED_LABELS: dict[Rate, int] = {"true_positive": 1, "false_positive": 0}


def explain_undefined(metric_name: str, counts: ConfusionCounts, labels: tuple[str, str]) -> str:
    """Return the reason why `metric_name` is undefined for the one model in `counts`, as a clause.

    `labels` holds the unfavourable label and the favourable one.
    """
    cells = counts.cells
    metric = BUILTIN_METRICS[metric_name]
    if metric.needs_labels and not cells.sizes[LABELED].any():
        return "no row has an outcome"
    if metric.needs_error_rates and not counts.supports_error_rates.all():
        return "all or nearly all rows with an outcome got the same decision, so the errors of the other are unknown"
    rates = metric.rate_names
    has_reference = any(cells.columns[index].reference_level is not None for index in cells.protected_indices)
    if (
        metric_name == "impact_ratio"
        and np.isfinite(BUILTIN_METRICS["spd"].compute_from_counts(counts)).all()
    ):
        return "no row of the reference group is selected" if has_reference else "no group has a selected row"
    if rates and any(
        np.count_nonzero(cells.count_group_rows(index, "selection")) < 2 for index in cells.probabilities
    ):
        return "the probabilities vary too little to tell the groups apart"
    if rates:
        required_rows = "rows"
        if rates != ("selection",):
            required_labels = [labels[_REQUIRED_LABELS[rate]] for rate in rates]
            required_rows = " and ".join(f"rows labelled {label!r}" for label in required_labels)
        if has_reference:
            return f"it needs {required_rows} in the reference group and in another group"
        return f"it needs {required_rows} in two groups of one protected column"
    if metric_name == "precision":
        return "no row with an outcome is selected" if cells.has_unlabeled_rows else "no row is selected"
    missing_label = labels[int(cells.sizes[LABELED].sum(axis=1).argmin())]
    return f"no row is labelled {missing_label!r}"


def format_undefined_notes(reasons: Mapping[str, str], rows_name: str) -> list[str]:
    """Return a sentence for each distinct reason in `reasons`, which is keyed by metric, about `rows_name`."""
    names_by_reason: dict[str, list[str]] = {}
    for metric_name, reason in reasons.items():
        names_by_reason.setdefault(reason, []).append(metric_name)
    return [
        f"No value for {' or '.join(metric_names)} on {rows_name}: {reason}."
        for reason, metric_names in names_by_reason.items()
    ]

"""The statistics that pair a model with the incumbent on the same rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mogecash.evaluation.ties import ExactCutoff
from mogecash.metrics.labels import GroupedLabels
from mogecash.metrics.metric import Metric
from mogecash.metrics.registry import BUILTIN_METRICS
from mogecash.metrics.scores import compute_auc
from mogecash.storage.front import count_selected, round_value
from mogecash.utils.typing import Bools, Floats, Ints


def compute_paired_statistics(
    labels: GroupedLabels,
    decisions: Bools,
    scores: Floats,
    incumbent_decisions: Floats,
    incumbent_scores: Floats | None,
    plugin_metrics: Sequence[Metric],
    split_name: str,
) -> dict[str, Any]:
    """Return the item of `ModelResult.incumbent_pairing` for `split_name`, whose rows are those of `labels`.

    It compares a model's `decisions` and `scores` with `incumbent_decisions` and `incumbent_scores`, by the built-in
    metrics and by `plugin_metrics`.
    """
    pairing: dict[str, Any] = {
        "both": count_selected(labels, decisions * incumbent_decisions),
        "correlations": _compute_correlations(labels, scores, incumbent_scores),
    }
    selected_weight = labels.row_weights @ decisions
    if selected_weight:
        swapped_weight = labels.row_weights @ (decisions * (1 - incumbent_decisions))
        pairing["swap_in_share"] = round_value(float(swapped_weight / selected_weight))
    if labels.cells.has_unlabeled_rows and incumbent_scores is not None:
        shared_indices = np.flatnonzero(decisions * incumbent_decisions)
        pairing["shared_auc_gain"] = _compute_auc_gain(labels, scores, incumbent_scores, shared_indices)
    if split_name != "test":
        return pairing
    # A fixed threshold selects slightly more or fewer test rows by chance, which would bias the comparison.
    incumbent_rate = float(np.average(incumbent_decisions, weights=labels.weights))
    equal_rate_decisions = ExactCutoff.fit(scores, labels.weights, incumbent_rate).compute_decisions(scores)
    metrics = [*BUILTIN_METRICS.filter_by_input("counts"), *plugin_metrics]
    values, _ = labels.compute_metrics_with_errors(equal_rate_decisions, None, metrics)
    return pairing | {
        "both": count_selected(labels, equal_rate_decisions * incumbent_decisions),
        "selected": count_selected(labels, equal_rate_decisions),
        "values": {name: round_value(value) for name, value in values.items()},
    }


def _compute_auc_gain(
    labels: GroupedLabels, scores: Floats, incumbent_scores: Floats, row_indices: Ints
) -> float | None:
    """Return the AUC of `scores` minus that of `incumbent_scores`, on the rows of `labels` at `row_indices`."""
    if not len(row_indices):
        return None
    labels = labels.take_rows(row_indices)
    return round_value(
        compute_auc(scores[row_indices], labels).value
        - compute_auc(incumbent_scores[row_indices], labels).value
    )


def _compute_correlations(
    labels: GroupedLabels, scores: Floats, incumbent_scores: Floats | None
) -> dict[str, float]:
    """Return, for each metric of scores, the correlation between the errors of the two estimates."""
    if incumbent_scores is None:
        return {}
    correlations = {}
    for metric in BUILTIN_METRICS.filter_by_input("scores"):
        influence = labels.sum_by_subject(metric.compute(scores, labels).compute_influence())
        incumbent_influence = labels.sum_by_subject(
            metric.compute(incumbent_scores, labels).compute_influence()
        )
        norm = float(np.linalg.norm(influence) * np.linalg.norm(incumbent_influence) or 1)
        correlations[metric.name] = round_value(float(influence @ incumbent_influence) / norm) or 0.0
    return correlations

"""The table of built-in metrics. To add a metric, add one entry. An undefined value is NaN."""

import math
from collections.abc import Callable

import numpy as np

from mogecash.metrics import interval_methods, scores
from mogecash.metrics.contingency import Rate
from mogecash.metrics.counts import ConfusionCounts, compute_rate_range
from mogecash.metrics.interval_methods import IntervalMethod
from mogecash.metrics.metric import Metric
from mogecash.utils.typing import Floats


def _build_confusion_metric(
    name: str,
    title: str,
    description: str,
    formula: Callable[[Floats, Floats, Floats, Floats], Floats],
    *,
    interval_method: IntervalMethod = interval_methods.compute_percentile_interval,
    needs_positive_label: bool = False,
    needs_error_rates: bool = False,
) -> Metric:
    """Return a performance metric whose `formula` takes the four entries of the confusion matrix."""
    return Metric(
        name,
        title,
        description,
        lambda counts: formula(*counts.confusion_matrix),
        interval_method,
        greater_is_better=True,
        reference_value=None,
        needs_positive_label=needs_positive_label,
        needs_error_rates=needs_error_rates,
    )


def _build_ranking_metric(
    name: str,
    title: str,
    description: str,
    compute: Callable[..., scores.Estimate],
    *,
    needs_positive_label: bool = False,
) -> Metric:
    """Return a performance metric that depends only on the order of the scores."""
    return Metric(
        name,
        title,
        description,
        compute,
        interval_methods.compute_normal_interval,
        input_type="scores",
        greater_is_better=True,
        reference_value=None,
        needs_positive_label=needs_positive_label,
    )


def _build_gap_metric(
    name: str,
    title: str,
    description: str,
    rate_names: tuple[Rate, ...],
    *,
    needs_positive_label: bool = False,
    needs_labels: bool = True,
) -> Metric:
    """Return the metric of the largest difference between two groups, averaged over `rate_names`."""

    def compute_gap(counts: ConfusionCounts) -> Floats:
        ranges = map(compute_rate_range, counts.compute_contrasts(rate_names))
        return np.fmax.reduce([maximum - minimum for minimum, maximum in ranges])

    return Metric(
        name,
        title,
        description,
        compute_gap,
        interval_methods.build_gap_method(rate_names),
        rate_names=rate_names,
        fairness_constraint=name,
        needs_positive_label=needs_positive_label,
        needs_labels=needs_labels,
        needs_error_rates=needs_labels,
    )


def _build_subgroup_metric(name: str, title: str, description: str, labels: tuple[int, ...]) -> Metric:
    """Return the metric of the largest violation of any conjunction of groups, within any of `labels`."""

    def compute_violation(counts: ConfusionCounts) -> Floats:
        deviations = (counts.compute_subgroup_deviation(label) for label in labels)
        return np.fmax.reduce([np.abs(deviation).max(axis=0, initial=0) for deviation in deviations])

    return Metric(
        name,
        title,
        description,
        compute_violation,
        interval_methods.build_subgroup_method(labels),
        reference_value=0.04,
        audited_labels=labels,
        fairness_constraint="subgroup",
        needs_positive_label=len(labels) == 1,
        needs_error_rates=True,
        decimals=4,
    )


def _compute_cost(counts: ConfusionCounts) -> Floats:
    tp, fp, fn, tn = counts.confusion_matrix
    fp_cost, fn_cost = counts.cells.costs or (np.nan, np.nan)
    return (fp_cost * fp + fn_cost * fn) / (tp + fp + fn + tn)


def _compute_selection_rate(counts: ConfusionCounts) -> Floats:
    return counts.selected.sum(axis=1).sum(axis=0) / counts.totals.sum(axis=1).sum(axis=0)


def _compute_mean_error_gap(counts: ConfusionCounts) -> Floats:
    gaps = counts.compute_error_gaps()
    return np.abs(gaps).sum(axis=0) / len(gaps)


METRIC_TABLE = (
    _build_confusion_metric(
        "accuracy",
        "Accuracy",
        "The share of decisions that match the label.",
        lambda tp, fp, fn, tn: (tp + tn) / (tp + fp + fn + tn),
        interval_method=interval_methods.compute_accuracy_interval,
    ),
    _build_confusion_metric(
        "balanced_accuracy",
        "Balanced accuracy",
        "The mean of the accuracy on favourable labels and that on unfavourable ones.",
        lambda tp, fp, fn, tn: (tp / (tp + fn) + tn / (tn + fp)) / 2,
        needs_error_rates=True,
    ),
    _build_confusion_metric(
        "precision",
        "Precision",
        "Of the favourable decisions, the share that went to a favourable label.",
        lambda tp, fp, fn, tn: tp / (tp + fp),
        interval_method=interval_methods.compute_precision_interval,
        needs_positive_label=True,
    ),
    _build_confusion_metric(
        "recall",
        "Recall",
        "Of the favourable labels, the share that got a favourable decision.",
        lambda tp, fp, fn, tn: tp / (tp + fn),
        interval_method=interval_methods.compute_recall_interval,
        needs_positive_label=True,
        needs_error_rates=True,
    ),
    _build_confusion_metric(
        "f1",
        "F1",
        "The harmonic mean of precision and recall.",
        lambda tp, fp, fn, tn: 2 * tp / (2 * tp + fp + fn),
        needs_positive_label=True,
        needs_error_rates=True,
    ),
    Metric(
        "cost",
        "Cost",
        "The mean cost of errors for each row, at the prices that --cost gives.",
        _compute_cost,
        interval_methods.compute_percentile_interval,
        value_range=(0, math.inf),
        reference_value=None,
        needs_positive_label=True,
    ),
    _build_ranking_metric(
        "auc",
        "AUC",
        "The chance that a row with the favourable label scores above one without, whatever the cutoff.",
        scores.compute_auc,
    ),
    _build_ranking_metric(
        "ks",
        "KS",
        "The Kolmogorov-Smirnov statistic: the most that a cutoff's true positive rate passes its false positive rate.",
        scores.compute_ks,
    ),
    _build_ranking_metric(
        "average_precision",
        "Average precision",
        "How well the scores put favourable labels first, whatever the cutoff.",
        scores.compute_average_precision,
        needs_positive_label=True,
    ),
    Metric(
        "log_loss",
        "Log loss",
        "How far the probabilities of the favourable label are from the outcomes.",
        scores.compute_log_loss,
        interval_methods.compute_normal_interval,
        input_type="scores",
        value_range=(0, math.inf),
        reference_value=None,
        uses_probabilities=True,
    ),
    Metric(
        "selection_rate",
        "Selection rate",
        "The share of all rows that get the favourable decision.",
        _compute_selection_rate,
        interval_methods.compute_proportion_interval,
        greater_is_better=True,
        reference_value=0,
        needs_labels=False,
        is_two_sided=True,
    ),
    _build_gap_metric(
        "spd",
        "Selection rate gap",
        "Statistical parity difference: how far apart two groups are in their share of favourable decisions. "
        "It ignores the labels.",
        ("selection",),
        needs_labels=False,
    ),
    Metric(
        "impact_ratio",
        "Impact ratio",
        "The lowest group's share of favourable decisions divided by the highest's; 1 means equal shares.",
        ConfusionCounts.compute_impact_ratios,
        interval_methods.compute_impact_ratio_interval,
        greater_is_better=True,
        reference_value=0,
        rate_names=("selection",),
        fairness_constraint="spd",
        needs_positive_label=True,
        needs_labels=False,
    ),
    Metric(
        "smd",
        "Standardised mean difference",
        "How far apart two groups' mean scores are, in standard deviations of all the scores.",
        scores.compute_smd,
        interval_methods.compute_normal_interval,
        input_type="scores",
        value_range=(0, math.inf),
        reference_value=0.5,
        rate_names=("selection",),
        fairness_constraint="spd",
        needs_labels=False,
    ),
    _build_gap_metric(
        "aod",
        "Average odds gap",
        "The mean of the true positive gap and the false positive gap. Each is made absolute first, so "
        "the two cannot cancel.",
        ("true_positive", "false_positive"),
    ),
    _build_gap_metric(
        "eod",
        "True positive gap",
        "Equal opportunity difference: among people with the favourable label, how far apart two groups "
        "are in their share of favourable decisions.",
        ("true_positive",),
        needs_positive_label=True,
    ),
    _build_gap_metric(
        "fpr_gap",
        "False positive gap",
        "Among people with the unfavourable label, how far apart two groups are in their share of favourable "
        "decisions.",
        ("false_positive",),
        needs_positive_label=True,
    ),
    Metric(
        "marginal",
        "Error rate gap",
        "How far a group's error rate is from the overall one, on average.",
        _compute_mean_error_gap,
        interval_methods.compute_error_gap_interval,
        reference_value=0.1,
        rate_names=("selection",),
        fairness_constraint="aod",
    ),
    _build_subgroup_metric(
        "subgroup",
        "Worst subgroup",
        "For the worst combination of groups: how far its false positive or false negative rate is from the overall "
        "one, times the share of all rows that are in it and can suffer that error. So 0.01 is one decision in 100.",
        labels=(0, 1),
    ),
    _build_subgroup_metric(
        "subgroup_fp",
        "Subgroup false positives",
        "The worst subgroup, for false positives alone.",
        labels=(0,),
    ),
    _build_subgroup_metric(
        "subgroup_fn",
        "Subgroup false negatives",
        "The worst subgroup, for false negatives alone.",
        labels=(1,),
    ),
    Metric(
        "complexity",
        "Complexity",
        "The model's size: its nodes, weights or stored values.",
        lambda model: model.complexity,
        interval_method=None,
        input_type="model",
        value_range=(0, math.inf),
        reference_value=1000,
        decimals=0,
    ),
)

"""Writes the sentences of the report's summary. A gain is confirmed only if its test interval excludes zero."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mogecash.metrics.constraints import MetricConstraint
from mogecash.metrics.metric import Metric
from mogecash.metrics.score_intervals import Interval
from mogecash.report.incumbent import is_overstated_gain
from mogecash.report.remarks import describe_best_model
from mogecash.report.wording import Finding, LabelFormatter, format_difference, format_metric_name, join_names
from mogecash.selection.incumbent_comparison import (
    IncumbentComparison,
    compute_test_differences,
    get_compared_metrics,
    has_selective_outcomes,
)
from mogecash.selection.model_selection import find_violating_intersections
from mogecash.storage.front import ModelResult, ParetoFront

_ABOUT_LEVEL = "about level"


@dataclass(frozen=True)
class _Difference:
    """A model's test value of `metric` minus a baseline's, with its confidence `interval`."""

    metric: Metric
    value: float
    interval: Interval

    @property
    def classification(self) -> str:
        return classify_difference(self.metric, self.value, self.interval)


_Differences = dict[str, _Difference]  # By metric name.


def classify_difference(metric: Metric, difference: float, interval: Interval) -> str:
    """Return "better", "worse", "about level" or "unclear" for a model's `metric` minus a baseline's.

    A `difference` that is printed as zero is about level, even if its `interval` excludes zero.
    """
    low, high = interval
    if low <= 0 <= high:
        return "unclear"
    if _is_negligible(metric, difference):
        return _ABOUT_LEVEL
    return "better" if (low > 0) == metric.greater_is_better else "worse"


def describe_cost(
    front: ParetoFront,
    model: ModelResult,
    best_model: ModelResult,
    constraints: Sequence[MetricConstraint] = (),
) -> Finding:
    """Return what `model`, selected from `front` under `constraints`, loses and gains against `best_model`."""
    if model is best_model:
        return _describe_best_model_cost(front, model, constraints)
    sentences = _describe_primary_loss(front, model, best_model)
    differences = _compute_unpaired_differences(front, model, best_model)
    gap_differences = _filter_gaps(differences)
    better_names = _join_metric_names(gap_differences, "better")
    if better_names:
        sentences.append(f"In return, the test rows show it to be better in {better_names}.")
    elif differences:
        sentences.append("The test rows do not confirm any smaller gap in return.")
    worse_names = _join_metric_names(gap_differences, "worse")
    if worse_names:
        sentences.append(f"They show it to be worse in {worse_names}.")
    return Finding(" ".join(sentences), _describe_metrics(front, model, best_model, differences))


def _describe_primary_loss(front: ParetoFront, model: ModelResult, best_model: ModelResult) -> list[str]:
    """Return sentences on how far `model` is below `best_model` in the primary objective of `front`."""
    metric = front.registry[front.primary_objective]
    baseline_name = f"{best_model.id}, {describe_best_model(front)}"
    if _is_about_level(metric, model, best_model):
        return [f"On validation rows, {model.id} is about level with {baseline_name}."]
    loss = -_compute_gain(metric, model, best_model)
    sentences = [
        f"On validation rows, {model.id} is {_format_magnitude(metric, loss)} worse in "
        f"{format_metric_name(metric)} than {baseline_name}."
    ]
    if metric.name == "accuracy":
        sentences.append(f"That is about {1000 * loss:.0f} more wrong in every 1,000 decisions.")
    return sentences


def _describe_best_model_cost(
    front: ParetoFront, model: ModelResult, constraints: Sequence[MetricConstraint]
) -> Finding:
    """Return the cost of suggesting `model`, which has the best primary objective of `front`."""
    clause = f"{model.id} is itself {describe_best_model(front)}"
    if find_violating_intersections(front, model, constraints):
        return Finding(
            f"Not known: {clause}, but it breaks a limit for an intersection named above. "
            "This run does not show what it would cost to keep the limit there too."
        )
    shortfalls = _describe_shortfalls(front, model)
    if shortfalls:
        return Finding(f"Among the models found, {clause}. {shortfalls}")
    if len(front.models) == 1:
        return Finding(f"Not measured: the front has no model but {model.id} to compare with.")
    return Finding(
        f"Nothing: on validation rows, {clause}.",
        ["So nothing was traded for smaller gaps. To see what they would cost, choose by a limit below."],
    )


def describe_incumbent_comparison(
    front: ParetoFront, comparisons: Sequence[IncumbentComparison], model: ModelResult
) -> list[Finding]:
    """Return findings on `model` and on the best alternative in `comparisons`, against the incumbent of `front`.

    If `model` is itself an alternative, it is the only one described.
    """
    alternatives = [comparison.model for comparison in comparisons if not comparison.rejection_reason]
    if model in alternatives:
        return [_describe_alternative(front, model, len(alternatives))]
    reason = next(comparison.rejection_reason for comparison in comparisons if comparison.model is model)
    findings = [_describe_rejected_model(front, model, reason, has_alternatives=bool(alternatives))]
    if alternatives:
        findings.append(_describe_alternative(front, alternatives[0], len(alternatives)))
    return findings


def _describe_rejected_model(
    front: ParetoFront, model: ModelResult, reason: str, has_alternatives: bool
) -> Finding:
    """Return a finding on `model`, which for `reason` is no alternative to the incumbent of `front`."""
    assert front.incumbent
    sentences = []
    if not has_alternatives:
        sentences.append("The search found no less discriminatory alternative, though one may exist.")
    sentences.append(f"{model.id} is no alternative: {reason}.")
    sentences.append(_describe_shortfalls(front, model))
    differences = _drop_overstated_gains(front, _compute_unpaired_differences(front, model, front.incumbent))
    return Finding(_join_sentences(sentences), _describe_metrics(front, model, front.incumbent, differences))


def _describe_alternative(front: ParetoFront, model: ModelResult, alternative_count: int) -> Finding:
    """Return a finding on `model`, one of `alternative_count` alternatives to the incumbent of `front`."""
    assert front.incumbent
    differences = _drop_overstated_gains(front, _compute_paired_differences(front, model))
    model_name = f"{model.id}, one of {alternative_count}" if alternative_count > 1 else model.id
    sentences = [
        f"The search found a less discriminatory alternative: {model_name}.",
        _describe_shortfalls(front, model),
        _describe_confirmation(differences),
    ]
    for metric in _get_performance_metrics(front):
        if metric.name in differences:
            sentences.append(_describe_test_performance(differences[metric.name]))
        elif differences and has_selective_outcomes(front):
            sentences.append(
                f"They cannot confirm a gain in {format_metric_name(metric)}: the incumbent chose the rows with an "
                "outcome, which understates its own."
            )
    return Finding(_join_sentences(sentences), _describe_metrics(front, model, front.incumbent, differences))


def _get_performance_metrics(front: ParetoFront) -> list[Metric]:
    """Return the performance metrics to report for `front`. Readers expect accuracy, whatever the objectives."""
    primary_name, _ = get_compared_metrics(front)
    # On rows that the incumbent chose, accuracy falls with each swap, however good the swap is.
    names = [primary_name] if has_selective_outcomes(front) else [primary_name, "accuracy"]
    return front.registry.select_metrics(dict.fromkeys(names))


def _drop_overstated_gains(front: ParetoFront, differences: _Differences) -> _Differences:
    """Return the `differences` from the incumbent of `front` that its choice of the rows does not inflate."""
    return {
        name: difference
        for name, difference in differences.items()
        if not is_overstated_gain(front, difference.metric, difference.value)
    }


def _compute_paired_differences(front: ParetoFront, model: ModelResult) -> _Differences:
    """Return the test values of `model` minus those of the incumbent of `front`, at the same selection rate."""
    differences = compute_test_differences(front, model)
    if differences and "accuracy" not in differences and not has_selective_outcomes(front):
        # Test rows without outcomes have no accuracy.
        accuracy_differences = compute_test_differences(replace(front, objectives=("accuracy",)), model)
        if "accuracy" in accuracy_differences:
            differences["accuracy"] = accuracy_differences["accuracy"]
    return {
        name: _Difference(front.registry[name], value, interval)
        for name, (value, interval) in differences.items()
    }


def _compute_unpaired_differences(
    front: ParetoFront, model: ModelResult, baseline: ModelResult
) -> _Differences:
    """Return the test values of `model`, at its saved cutoff, minus those of `baseline`.

    The two are treated as independent, which makes the intervals wider.
    """
    return _compute_paired_differences(
        replace(front, incumbent=baseline), replace(model, incumbent_pairing={})
    )


def _describe_shortfalls(front: ParetoFront, model: ModelResult) -> str:
    """Return a sentence on the performance metrics in which `model` is below the incumbent of `front`, or ""."""
    if not front.incumbent:
        return ""
    clauses = []
    for metric in _get_performance_metrics(front):
        gain = _compute_gain(metric, model, front.incumbent)
        if gain < 0 and not _is_about_level(metric, model, front.incumbent):
            clauses.append(f"{_format_magnitude(metric, gain)} worse in {format_metric_name(metric)}")
    return f"On validation rows it is {join_names(clauses)} than the incumbent." if clauses else ""


def _describe_confirmation(differences: _Differences) -> str:
    """Return a sentence on whether the test `differences` confirm that a model is an alternative."""
    if not differences:
        return "There are no test rows to confirm it."
    worse_names = _join_metric_names(differences, "worse")
    if worse_names:
        return f"The test rows contradict it: there it is worse in {worse_names}."
    better_names = _join_metric_names(_filter_gaps(differences), "better")
    if better_names:
        return f"The test rows confirm that it is better in {better_names}."
    return "The test rows do not confirm it: there, the difference in every gap may be chance."


def _describe_test_performance(difference: _Difference) -> str:
    """Return a sentence on an alternative's test `difference` from the incumbent in a performance metric.

    An alternative is as good as the incumbent on validation rows, but it need not be on test rows.
    """
    metric = difference.metric
    name = format_metric_name(metric)
    magnitude = _format_magnitude(metric, difference.value)
    if difference.classification == _ABOUT_LEVEL:
        return f"On them its {name} is about level with the incumbent's."
    if difference.classification != "unclear":
        return f"On them its {name} is {magnitude} {difference.classification} than the incumbent's."
    is_worse = (difference.value < 0) == metric.greater_is_better
    if is_worse and not _is_negligible(metric, difference.value):
        return f"On them its {name} is {magnitude} worse than the incumbent's, which may be chance."
    return f"They do not settle which has the better {name}."


def _describe_metrics(
    front: ParetoFront, model: ModelResult, baseline: ModelResult, differences: _Differences
) -> list[str]:
    """Return a line for each reported metric, on `model` against `baseline` and on their test `differences`."""
    front = replace(front, incumbent=baseline)
    formatter = LabelFormatter.from_front(front)
    _, gap_names = get_compared_metrics(front)
    lines = []
    for metric in [*_get_performance_metrics(front), *front.registry.select_metrics(gap_names)]:
        model_value = model.get_value("val", metric.name)
        baseline_value = baseline.get_value("val", metric.name)
        if model_value is None or baseline_value is None:
            continue
        is_gain = False
        if _is_about_level(metric, model, baseline):
            predicate = "is about level"
        elif _compute_gain(metric, model, baseline) > 0:
            predicate = "looks better"
            is_gain = True
        else:
            predicate = "is worse"
        line = (
            f"{formatter.get_metric_title(metric.name)} {predicate} on validation rows: "
            f"{metric.format_value(model_value)} against {metric.format_value(baseline_value)}."
        )
        if metric.name in differences:
            line += " " + _describe_test_difference(differences[metric.name], is_gain)
        lines.append(line)
    return lines


def _describe_test_difference(difference: _Difference, is_validation_gain: bool) -> str:
    """Return a sentence on a test `difference` and, if `is_validation_gain`, on whether it confirms the gain."""
    value = format_difference(difference.metric, difference.value)
    low, high = (format_difference(difference.metric, bound) for bound in difference.interval)
    clause = f"a difference of {value} (95% interval {low} to {high})"
    if difference.classification == "unclear":
        if is_validation_gain:
            return f"The test rows do not confirm that: {clause} may be chance."
        return f"The test rows show {clause}."
    if difference.classification == "better" and is_validation_gain:
        return f"The test rows confirm that, with {clause}."
    return f"On the test rows it is {difference.classification}, with {clause}."


def _filter_gaps(differences: _Differences) -> _Differences:
    return {
        name: difference for name, difference in differences.items() if difference.metric.fairness_constraint
    }


def _join_metric_names(differences: _Differences, classification: str) -> str:
    """Return the names of the metrics whose `differences` have this `classification`."""
    names = [
        format_metric_name(difference.metric)
        for difference in differences.values()
        if difference.classification == classification
    ]
    return join_names(names)


def _join_sentences(sentences: Sequence[str]) -> str:
    return " ".join(sentence for sentence in sentences if sentence)


def _compute_gain(metric: Metric, model: ModelResult, baseline: ModelResult) -> float:
    """Return how much better `model` is than `baseline` in `metric`, on validation rows."""
    difference = (model.get_value("val", metric.name) or 0) - (baseline.get_value("val", metric.name) or 0)
    return difference if metric.greater_is_better else -difference


def _is_about_level(metric: Metric, model: ModelResult, baseline: ModelResult) -> bool:
    """Return whether the validation values of `model` and `baseline` print alike, or their difference as zero."""
    if metric.format_value(model.get_value("val", metric.name)) == metric.format_value(
        baseline.get_value("val", metric.name)
    ):
        return True
    return _is_negligible(metric, _compute_gain(metric, model, baseline))


def _is_negligible(metric: Metric, difference: float) -> bool:
    return round(difference, metric.decimals) == 0


def _format_magnitude(metric: Metric, difference: float) -> str:
    """Return the absolute `difference`, in percentage points if `metric` is a proportion."""
    is_proportion = metric.input_type == "counts" and metric.value_range[1] == 1
    if is_proportion:
        return f"{100 * abs(difference):.1f} percentage points"
    return metric.format_value(abs(difference))

"""Describes, for the terminal, the models that could replace the incumbent."""

from mogecash.metrics.metric import Metric
from mogecash.report.wording import format_difference, truncate_names
from mogecash.selection.incumbent_comparison import (
    compare_with_incumbent,
    compute_test_differences,
    get_compared_metrics,
    has_selective_outcomes,
)
from mogecash.storage.front import ModelResult, ParetoFront

_MAX_NAMED_ALTERNATIVES = 5


def describe_alternatives(front: ParetoFront) -> list[str]:
    """Return sentences on the alternatives to the incumbent of `front`, or [] if it has no incumbent."""
    incumbent = front.incumbent
    if not incumbent:
        return []
    lines = []
    missing_names = [
        name
        for name in front.objectives
        if front.registry[name].input_type == "scores" and name not in incumbent.metric_values["val"]
    ]
    if missing_names:
        lines.append(f"The incumbent has decisions and no scores, so it has no {' or '.join(missing_names)}.")

    rate = f"{incumbent.get_value('val', 'selection_rate'):.1%}"
    comparisons = compare_with_incumbent(front)
    alternatives = [comparison.model for comparison in comparisons if not comparison.rejection_reason]
    if not alternatives:
        primary_name, _ = get_compared_metrics(front)
        example = comparisons[0]
        lines.append(
            f"The search found no less discriminatory alternative: at the incumbent's selection rate of {rate}, no "
            f"model is as good in {primary_name} and clearly less disparate on validation rows. "
            f"For {example.model.id}, {example.rejection_reason}. The report gives the reason for each model."
        )
        return lines

    model_ids = truncate_names([model.id for model in alternatives], _MAX_NAMED_ALTERNATIVES)
    lines.append(
        f"Less discriminatory alternatives at the incumbent's selection rate of {rate}, best first: {model_ids}."
    )
    if "test" in front.contingency_tables:
        lines.append(_describe_test_differences(front, alternatives[0]))
    return lines


def is_overstated_gain(front: ParetoFront, metric: Metric, difference: float) -> bool:
    """Return whether `difference` is a gain in `metric` that the incumbent of `front` inflates by choosing the rows."""
    is_ranking_metric = metric.input_type == "scores" and metric.needs_labels
    return (
        is_ranking_metric and (difference > 0) == metric.greater_is_better and has_selective_outcomes(front)
    )


def _describe_test_differences(front: ParetoFront, model: ModelResult) -> str:
    """Return a sentence with the test values of `model` minus those of the incumbent of `front`."""
    clauses = []
    for name, (difference, interval) in compute_test_differences(front, model).items():
        metric = front.registry[name]
        low, high = (format_difference(metric, bound) for bound in interval)
        if is_overstated_gain(front, metric, difference):
            clauses.append(f"{name} not comparable (the incumbent chose the rows with an outcome)")
        else:
            clauses.append(f"{name} {format_difference(metric, difference)} ({low} to {high})")
    return (
        f"{model.id} less the incumbent on test rows, at equal volume (95% interval): {', '.join(clauses)}."
    )

"""Describes a model's gaps between estimated groups, by each estimator."""

from mogecash.metrics.estimator_gaps import format_estimator_gaps
from mogecash.report.wording import SPLIT_LABELS, join_names
from mogecash.storage.front import SPLIT_NAMES, ModelResult, ParetoFront


def describe_estimated_gaps(front: ParetoFront, model: ModelResult) -> list[str]:
    """Return a sentence for each split of `front` on the gaps of `model`; none unless some groups are estimated."""
    columns = front.contingency_tables["val"].columns
    names = join_names(
        [column.name for column in columns if column.is_estimated and not column.component_indices]
    )
    return [
        f"Between the estimated groups of {names}, {model.id} has on {SPLIT_LABELS[split_name]} rows: {text}."
        for split_name in SPLIT_NAMES
        if (text := format_estimator_gaps(front.compute_estimator_gaps(model, split_name)))
    ]

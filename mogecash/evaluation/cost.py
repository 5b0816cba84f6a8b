"""Estimates a fit's cost in seconds from its configuration alone. Measured times would make runs irreproducible."""

from mogecash.evaluation.column_steps import split_column_steps
from mogecash.evaluation.cross_validator import CrossValidator
from mogecash.evaluation.feature_preselection import MAX_PRESELECTED_COLUMNS
from mogecash.grammar import Configuration
from mogecash.learners.specs import FitSize, get_numeric_param, get_spec
from mogecash.models.encoding import compute_encoded_width

_MAX_STORED_ROWS = 10_000  # Comparing a row with this many takes ten times as long as boosted trees do.
_FOLD_OVERHEAD_SECONDS = 0.003


def estimate_cost(configuration: Configuration, cross_validator: CrossValidator) -> float:
    """Return the rough seconds to fit and score `configuration` on all folds of `cross_validator`."""
    schema = cross_validator.schema
    train_indices, validation_indices = cross_validator.folds[0]
    inputs, steps = split_column_steps(configuration, schema)
    column_count = len(inputs.sources)
    feature_count = compute_encoded_width(inputs.build_encoder(schema, "native").categories)
    if cross_validator.needs_preselection(inputs, steps):
        feature_count = feature_count * MAX_PRESELECTED_COLUMNS // column_count
        column_count = MAX_PRESELECTED_COLUMNS
    fold_seconds = 0.0
    for step in steps:
        params = step.kwargs
        size = FitSize(len(train_indices), len(validation_indices), column_count, feature_count)
        fold_seconds += get_spec(step.name).estimate_seconds(params, size)
        feature_count = int(get_numeric_param(params, "n_components", feature_count))
    return len(cross_validator.folds) * (fold_seconds + _FOLD_OVERHEAD_SECONDS)


def is_slow_to_predict(configuration: Configuration, cross_validator: CrossValidator) -> bool:
    """Return whether `configuration` compares each new row with many thousands of rows of `cross_validator`."""
    learner = configuration.learner
    estimate_stored_rows = get_spec(learner.name).estimate_stored_rows
    if estimate_stored_rows is None:
        return False
    train_indices, _ = cross_validator.folds[0]
    stored_row_count = estimate_stored_rows(learner.kwargs, len(train_indices))
    return len(cross_validator.folds) * stored_row_count > _MAX_STORED_ROWS

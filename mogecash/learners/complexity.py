"""Measures the size of a fitted pipeline, and detects training rows that are stored in it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.feature_selection import SelectorMixin

from mogecash.learners import boosters
from mogecash.utils.typing import Floats

# These attributes of scikit-learn indicate stored rows, which may have been transformed past recognition.
_STORED_ROW_ATTRIBUTES = (
    "n_samples_fit_",
    "support_vectors_",
    "component_indices_",
    "X_fit_",
    "X_train_",
    "X_",
)
_COEFFICIENT_ATTRIBUTES = ("coefs_", "support_vectors_", "coef_")
_MAX_COINCIDENTAL_ROWS = 2


def compute_complexity(steps: Sequence[Any]) -> int:
    """Return the size of the fitted `steps`: the nodes of trees and formulas, and other non-zero numbers."""
    return sum(_measure_step(step) for step in steps if not isinstance(step, SelectorMixin))


def contains_training_rows(steps: Sequence[Any], features: Floats) -> bool:
    """Return whether rows of the training `features` can be read back from `steps`, whatever their classes."""
    objects = list(_iter_objects(list(steps), set()))
    if any(name in getattr(value, "__dict__", ()) for value in objects for name in _STORED_ROW_ATTRIBUTES):
        return True
    row_count, feature_count = features.shape
    matrices = [value for value in objects if _is_float_matrix(value)]
    if row_count != feature_count and any(len(matrix) == row_count for matrix in matrices):
        return True
    stored_rows: set[bytes] = set()
    for matrix in matrices:
        if matrix.shape[1] == feature_count:
            stored_rows.update(row.tobytes() for row in matrix.astype(np.float32))
    if len(stored_rows) <= _MAX_COINCIDENTAL_ROWS:
        return False
    return len(stored_rows.intersection(row.tobytes() for row in features)) > _MAX_COINCIDENTAL_ROWS


def _is_float_matrix(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 2 and value.dtype.kind == "f"


def _measure_step(step: Any) -> int:
    """Return the size of `step`. It goes by fitted attributes, so that it also suits wrappers and plugins."""
    attributes = vars(step)
    if hasattr(step, "complexity_"):
        return step.complexity_
    if boosters.get_booster_library(type(step)):
        return boosters.count_nodes(step)
    if hasattr(step, "tree_"):
        return step.tree_.node_count
    if hasattr(step, "booster_"):
        return int(2 * step.booster_.feature_importance("split").sum() + step.booster_.num_trees())
    members = attributes.get("estimators_", attributes.get("calibrated_classifiers_"))
    if members is not None:
        flat_members = np.ravel(np.array(members, dtype=object))
        return sum(_measure_step(getattr(member, "estimator", member)) for member in flat_members)
    if "estimator_" in attributes:
        return _measure_step(step.estimator_)
    return _count_parameters(step)


def _count_parameters(step: Any) -> int:
    """Return the number of non-zero coefficients of `step`, or else the size of all its arrays."""
    attributes = vars(step)
    for name in _COEFFICIENT_ATTRIBUTES:
        if name in attributes:
            return sum(int(np.count_nonzero(block)) for block in attributes[name])
    arrays = [value for value in _iter_objects(step, set()) if isinstance(value, np.ndarray)]
    arrays = [array for array in arrays if array.dtype != object]  # Their items are visited separately.
    # Histogram boosting stores the nodes of its trees as arrays of records.
    record_count = sum(len(array) for array in arrays if array.dtype.names)
    return record_count or sum(map(np.count_nonzero, arrays))


def _iter_objects(value: Any, visited_ids: set[int]) -> Iterator[Any]:
    """Yield `value` and every object that it contains, except scalars, classes and `visited_ids`."""
    if id(value) in visited_ids or isinstance(value, type | str | float | int):
        return
    visited_ids.add(id(value))
    yield value
    for child in _get_children(value):
        yield from _iter_objects(child, visited_ids)


def _get_children(value: Any) -> Iterable[Any]:
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, np.ndarray) and value.dtype == object:
        return value.flat
    if isinstance(value, dict):
        return value.values()
    if callable(value):
        return ()
    return getattr(value, "__dict__", {}).values()

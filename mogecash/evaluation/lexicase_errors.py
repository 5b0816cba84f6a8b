"""The errors by which lexicase selection and FLEX choose parents."""

import numpy as np

from mogecash.metrics.labels import GroupedLabels
from mogecash.utils.typing import Bools, Floats

_BATCH_COUNT = 64
_DECIMALS = 5


def compute_case_errors(selection: str, decisions: Bools, labels: GroupedLabels) -> tuple[float, ...]:
    """Return the error rate of `decisions` against `labels` in each case that the `selection` method uses.

    For "lexicase", a case is a batch of rows. For FLEX, the cases are all rows, then each protected group.
    """
    sum_by_case = _sum_by_batch if selection == "lexicase" else _sum_by_group
    errors = sum_by_case(labels.labeled_weights * (decisions != labels.y), labels)
    sizes = sum_by_case(labels.labeled_weights, labels)
    has_rows = sizes > 0
    return tuple((errors[has_rows] / sizes[has_rows]).round(_DECIMALS).tolist())


def _sum_by_batch(values: Floats, labels: GroupedLabels) -> Floats:
    return np.bincount(np.arange(len(labels)) % _BATCH_COUNT, values).astype(float)


def _sum_by_group(values: Floats, labels: GroupedLabels) -> Floats:
    """Return the sum of `values` over all rows of `labels`, then over each protected group."""
    cells = labels.cells
    indicators = np.vstack(
        [np.ones(len(cells.codes)), *(cells.get_group_indicators(index) for index in cells.protected_indices)]
    )
    return indicators @ np.bincount(labels.cell_index, values)

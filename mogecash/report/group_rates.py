"""Computes the selection rates in the report's summary, for every group of each protected or audited column."""

from dataclasses import dataclass, replace

import numpy as np

from mogecash.metrics.audit import build_group_tables
from mogecash.report.gains import RATE_NAMES, GroupChange, compute_rate_changes
from mogecash.storage.front import ModelResult, ParetoFront, SplitName


@dataclass(frozen=True)
class ColumnRates:
    """The selection rates of one sensitive column's `groups`, under a baseline and under a model.

    `reference_rate` is the denominator of the model's impact ratios, or None if they are undefined.
    """

    column: str
    is_audited: bool
    groups: list[GroupChange]
    small_group_names: set[str]
    reference_rate: float | None


def summarize_group_rates(
    front: ParetoFront, split_name: SplitName, baseline: ModelResult, model: ModelResult, min_rows: int
) -> list[ColumnRates]:
    """Return the rates under `baseline` and `model` on `split_name`, for each sensitive column of `front`.

    A group is small if it has under `min_rows` rows in that split.
    """
    cells = front.contingency_tables[split_name]
    # `compute_rate_changes` compares only protected columns.
    protected_cells = replace(
        cells, columns=tuple(replace(column, is_protected=True) for column in cells.columns)
    )
    protected_front = replace(
        front,
        contingency_tables={split_name: protected_cells},
        eligible_groups=protected_cells.find_eligible_groups(1),
    )
    changes = compute_rate_changes(protected_front, split_name, baseline, model)
    selection_changes = [change for change in changes if change.rate_name == RATE_NAMES["selection"]]
    tables = build_group_tables(
        cells, np.array(model.selected_counts[split_name], float), min_rows, max_groups=1
    )

    summaries = []
    for index, column in enumerate(cells.columns):
        small_indices = np.flatnonzero(cells.count_group_rows(index, "selection") < min_rows)
        reference_group = tables[index].reference_group
        summaries.append(
            ColumnRates(
                column=column.name,
                is_audited=not column.is_protected,
                groups=selection_changes[index].groups,
                small_group_names={column.levels[level] for level in small_indices},
                reference_rate=reference_group.selection_rate if reference_group else None,
            )
        )
    return summaries

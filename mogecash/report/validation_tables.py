"""The tables that a model validator asks for: outcome rates by decile of score, and swap sets against an incumbent."""

from dataclasses import dataclass

import numpy as np

from mogecash.metrics.contingency import LABELED, ContingencyTable
from mogecash.metrics.deciles import ScoreDecile
from mogecash.report.groups import FormattedCell, format_rate, format_row_count
from mogecash.storage.front import ModelResult, ParetoFront, SplitName
from mogecash.utils.typing import Floats

_MAX_GROUP_COUNT = 24  # For each column, of which the largest are shown.
_MIN_LABELED_SIZE = 0.5  # Split ties and estimated groups give fractions of a row.


@dataclass(frozen=True)
class TableRow:
    """The `cells` of one decile or group, which is called `name`."""

    name: str
    cells: list[FormattedCell]


@dataclass(frozen=True)
class ValidationTables:
    """One model's `deciles` and `swap_sets`. Either is empty if the run does not have it."""

    deciles: list[TableRow]
    swap_sets: list[TableRow]


def build_validation_tables(
    front: ParetoFront, model: ModelResult, split_name: SplitName
) -> ValidationTables:
    """Return the tables of `model` on the rows of `split_name` in `front`."""
    deciles = [
        _format_decile(rank, decile, with_interval=split_name == "test")
        for rank, decile in enumerate(model.deciles, 1)
    ]
    return ValidationTables(deciles, _build_swap_sets(front, model, split_name))


def count_swap_sets(
    front: ParetoFront, model: ModelResult, split_name: SplitName
) -> tuple[Floats, Floats] | None:
    """Return, by (label, cell), the rows that only `model` selects and those that only the incumbent selects.

    On test rows, `model` is cut at the incumbent's rate. The result is None if it is not paired with an incumbent.
    """
    pairing = model.incumbent_pairing.get(split_name, {})
    if not front.incumbent or "both" not in pairing:
        return None
    shared_counts = np.array(pairing["both"])
    model_counts = pairing.get("selected", model.selected_counts[split_name])
    return model_counts - shared_counts, front.incumbent.selected_counts[split_name] - shared_counts


def _format_decile(rank: int, decile: ScoreDecile, with_interval: bool) -> TableRow:
    score_texts = dict.fromkeys(f"{score:.4g}" for score in (decile.first_score, decile.last_score))
    cells = [
        FormattedCell(" to ".join(score_texts)),
        format_row_count(decile.row_count),
        FormattedCell(f"{decile.selection_rate:.3f}"),
        format_row_count(decile.labeled_count),
        format_rate(decile.outcome_rate, decile.effective_size, with_interval),
    ]
    return TableRow(str(rank), cells)


def _build_swap_sets(front: ParetoFront, model: ModelResult, split_name: SplitName) -> list[TableRow]:
    swap_sets = count_swap_sets(front, model, split_name)
    if swap_sets is None:
        return []
    table = front.contingency_tables[split_name]
    rows = []
    for name, coefficients in _list_groups(table):
        cells = []
        for counts in swap_sets:
            cells += _format_swap_set(table, counts, coefficients, with_interval=split_name == "test")
        rows.append(TableRow(name, cells))
    return rows


def _list_groups(table: ContingencyTable) -> list[tuple[str, Floats]]:
    """Return the name of each protected group of `table` and then of everyone, with its coefficient for each cell."""
    groups = []
    for column_index in table.protected_indices:
        column = table.columns[column_index]
        indicators = table.get_group_indicators(column_index)
        sizes = indicators @ table.sizes.sum(axis=0)
        largest_levels = np.sort(np.argsort(-sizes, kind="stable")[:_MAX_GROUP_COUNT])
        groups += [
            (f"{column.name} = {column.levels[level]}", indicators[level])
            for level in largest_levels
            if sizes[level] > 0
        ]
    return [*groups, ("Everyone", np.ones(len(table.codes)))]


def _format_swap_set(
    table: ContingencyTable, counts: Floats, coefficients: Floats, with_interval: bool
) -> list[FormattedCell]:
    """Return the size, the labelled size and the outcome rate of `counts`, in the group with these `coefficients`."""
    # The regression estimate for an estimated group can be negative.
    label_totals = np.maximum(counts @ coefficients, 0)
    labeled_total = label_totals[LABELED].sum()
    group_fraction = label_totals.sum() / (table.sizes @ coefficients).sum()
    fractions = np.divide(counts, table.sizes, out=np.zeros(counts.shape), where=table.sizes > 0)
    sum_of_squares = ((fractions * table.squared_weights)[LABELED] @ coefficients**2).sum()
    effective_size = labeled_total**2 / sum_of_squares if sum_of_squares > 0 else 0
    outcome_rate = label_totals[1] / labeled_total if effective_size >= _MIN_LABELED_SIZE else None
    return [
        FormattedCell(format_row_count(label_totals.sum()).value, f"{group_fraction:.1%} of the group"),
        format_row_count(labeled_total),
        format_rate(outcome_rate, effective_size, with_interval),
    ]

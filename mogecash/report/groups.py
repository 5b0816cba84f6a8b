"""Formats tables of per-group rates, for both the report and the terminal."""

from dataclasses import dataclass

from mogecash.metrics.audit import GroupRow, GroupTable
from mogecash.metrics.score_intervals import compute_ratio_interval, compute_wilson_interval
from mogecash.metrics.undefined import explain_undefined, format_undefined_notes
from mogecash.report.wording import SPLIT_LABELS, LabelFormatter
from mogecash.storage.front import SPLIT_NAMES, ParetoFront
from mogecash.utils.text import format_list

# If the second metric of a pair is defined, the first is undefined only because its denominator is zero.
_RATIOS_AND_CONTROLS = (("precision", "accuracy"), ("impact_ratio", "spd"))


@dataclass(frozen=True)
class FormattedCell:
    """A formatted `value`, with its confidence `interval` if it has one."""

    value: str
    interval: str = ""


@dataclass(frozen=True)
class FormattedGroup:
    """One row of a group table. `is_aggregate` marks the total, and the row that pools the smaller groups."""

    name: str
    cells: list[FormattedCell]
    is_small: bool
    is_aggregate: bool


_UNDEFINED_CELL = FormattedCell("-")


def list_group_headings(formatter: LabelFormatter) -> list[str]:
    """Return the headings of the cells that `format_group_table` gives, in the terms of `formatter`."""
    if formatter.is_positive_label_explicit:
        label_headings = ["Favourable labels", "Selected", "Selection rate", "Impact ratio"]
    else:
        label = formatter.positive_name
        label_headings = [f"Labelled {label}", f"Given {label}", f"Rate of {label}"]
    return ["Rows", *label_headings, "False positive rate", "False negative rate", "Accuracy"]


def explain_undefined_values(front: ParetoFront) -> list[str]:
    """Return sentences on the metrics of `front` that are undefined because a model selects too few rows.

    A run's notes explain those that are undefined for every model.
    """
    sentences = []
    for split_name in SPLIT_NAMES:
        for ratio_name, control_name in _RATIOS_AND_CONTROLS:
            models = [
                model
                for model in front.models
                if model.get_value(split_name, ratio_name) is None
                and model.get_value(split_name, control_name) is not None
            ]
            if models and ratio_name in front.metrics:
                reason = explain_undefined(
                    ratio_name, front.get_counts(split_name, (models[0],)), front.labels
                )
                model_ids = format_list(model.id for model in models)
                scope = f"the {SPLIT_LABELS[split_name]} rows for {model_ids}"
                sentences += format_undefined_notes({ratio_name: reason}, scope)
    return sentences


def format_group_table(table: GroupTable, *, with_intervals: bool, with_ratio: bool) -> list[FormattedGroup]:
    """Return the rows of `table` as text, with the total last.

    `with_intervals` adds confidence intervals, and `with_ratio` adds a cell for the impact ratio.
    """
    named_rows = [(", ".join(level or "(unknown)" for level in row.group), row) for row in table.groups]
    if table.pooled:
        named_rows.append(("All smaller groups", table.pooled))
    named_rows.append(("Everyone", table.total))

    groups = []
    for name, row in named_rows:
        negative_count, positive_count = row.effective_label_sizes or (0, 0)
        cells = [format_row_count(count) for count in (row.size, row.positives, row.selected)]
        cells.append(format_rate(row.selection_rate, row.effective_size, with_intervals))
        if with_ratio:
            cells.append(_format_impact_ratio(row, table.reference_group, with_intervals))
        cells.append(format_rate(row.false_positive_rate, negative_count, with_intervals))
        cells.append(format_rate(row.false_negative_rate, positive_count, with_intervals))
        cells.append(format_rate(row.accuracy, row.effective_labeled_size, with_intervals))
        groups.append(FormattedGroup(name, cells, is_small=row.is_small, is_aggregate=not row.group))
    return groups


def format_row_count(count: float | None) -> FormattedCell:
    """Return the cell for `count`, which is None if it is undefined."""
    return _UNDEFINED_CELL if count is None else FormattedCell(f"{count:,.0f}")


def format_rate(rate: float | None, sample_size: float, with_interval: bool) -> FormattedCell:
    """Return the cell for a `rate` over `sample_size` rows. `with_interval` adds its confidence interval."""
    if rate is None:
        return _UNDEFINED_CELL
    if not with_interval:
        return FormattedCell(f"{rate:.3f}")
    low, high = compute_wilson_interval(rate, sample_size)
    return FormattedCell(f"{rate:.3f}", f"{low:.3f}\N{EN DASH}{high:.3f}")


def _format_impact_ratio(row: GroupRow, reference: GroupRow | None, with_interval: bool) -> FormattedCell:
    if row.impact_ratio is None:
        return _UNDEFINED_CELL
    text = f"{row.impact_ratio:.2f}"
    if not with_interval or reference is None or row.group == reference.group:
        return FormattedCell(text)
    low, high = compute_ratio_interval(
        row.selected / row.size,
        row.effective_size,
        reference.selected / reference.size,
        reference.effective_size,
    )
    return FormattedCell(text, f"{low:.2f}\N{EN DASH}{high:.2f}")

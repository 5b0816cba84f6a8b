"""The notes that tell the user which groups and metrics a table cannot support."""

from collections.abc import Sequence

import numpy as np

from mogecash.config.run_config import DEFAULT_OBJECTIVES, RunConfig
from mogecash.data.groups import Grouping
from mogecash.data.table import Table
from mogecash.data.target import Target
from mogecash.metrics.contingency import LABELED, ContingencyTable
from mogecash.metrics.labels import GroupedLabels
from mogecash.metrics.undefined import explain_undefined, format_undefined_notes
from mogecash.utils.text import format_list
from mogecash.utils.typing import Floats

_MAX_LISTED_GROUPS = 8
_MAX_RATE_DISTANCE = 0.4  # A --rate further than this from the base rate may be that of the other decision.


def describe_missing_outcomes(table: Table, target: Target) -> list[str]:
    """Return a note on the rows of `table` that have no outcome in `target`, if there are any."""
    is_unlabeled = ~target.read_outcomes(table).is_labeled
    if not is_unlabeled.any():
        return []
    column = table[target.name]
    first_indices = np.flatnonzero(is_unlabeled)[np.unique(column.codes[is_unlabeled], return_index=True)[1]]
    texts = [text for index in first_indices if (text := (column.get_cell(index) or "").strip())]
    spellings = f", counting those with {format_list(texts)}" if texts else ""
    return [
        f"{is_unlabeled.sum():,} of {len(table):,} rows have no outcome in {target.name}{spellings}. "
        "Selection rates, thresholds, spd, impact_ratio and smd count all rows. Models learn from the rows with an "
        "outcome, and every other metric counts only those, which may be unlike the rest."
    ]


def describe_distant_rate(rate: float | str | None, base_rate: float, target: Target) -> list[str]:
    """Return a question if the requested `rate` is far from `base_rate`, that of the favourable label of `target`."""
    if not (isinstance(rate, float) and abs(rate - base_rate) > _MAX_RATE_DISTANCE):
        return []
    negative_label, positive_label = target.labels
    return [
        f"Is --rate {rate:g} what you mean? It gives {rate:.0%} of rows the decision {positive_label!r} and "
        f"{1 - rate:.0%} the decision {negative_label!r}, although {base_rate:.0%} of outcomes are "
        f"{positive_label!r}. To give {rate:.0%} the decision {negative_label!r}, use --rate {1 - rate:g}, or "
        f"--positive {negative_label!r} if those are the rows to select."
    ]


def describe_small_groups(cells: ContingencyTable, min_rows: int, favorable_label: str) -> list[str]:
    """Return notes on the groups and intersections in `cells` with under `min_rows` rows of either label."""

    def list_small_groups(names: list[str], label_counts: Floats) -> str:
        descriptions = [
            f"{name} ({favorable_count:.0f} of {unfavorable_count + favorable_count:.0f} "
            f"labelled {favorable_label})"
            for name, (unfavorable_count, favorable_count) in zip(names, label_counts.T, strict=True)
            if min(unfavorable_count, favorable_count) < min_rows
        ]
        if len(descriptions) > _MAX_LISTED_GROUPS:
            descriptions[_MAX_LISTED_GROUPS:] = [f"and {len(descriptions) - _MAX_LISTED_GROUPS} more"]
        return "; ".join(descriptions)

    notes = []
    row_counts = cells.row_counts[LABELED]
    for column_index in cells.base_protected_indices:
        column = cells.columns[column_index]
        names = [f"{column.name} = {level}" for level in column.levels]
        label_counts = np.array([cells.compute_group_sizes(column_index, counts) for counts in row_counts])
        if small_groups := list_small_groups(names, label_counts):
            kind = (
                "Small groups, by the rows that their estimates are worth"
                if column.is_estimated
                else "Small groups"
            )
            notes.append(
                f"{kind}, left out of any validation rate with under {min_rows} rows, "
                f"but in all test figures: {small_groups}."
            )
        if unknown_count := cells.row_counts[:, cells.codes[:, column_index] < 0].sum():
            notes.append(f"{column.name} is unknown in {unknown_count} validation rows, which enter no gap.")
    if len(cells.base_indices) > 1 and cells.is_fully_scanned:
        # Estimated groups spread one intersection over several cells.
        codes, intersection_indices = np.unique(cells.codes, axis=0, return_inverse=True)
        label_counts = np.array([np.bincount(intersection_indices, counts) for counts in row_counts], float)
        indices = np.flatnonzero((codes >= 0).all(axis=1))
        indices = indices[np.argsort(label_counts.sum(axis=0)[indices], kind="stable")]
        names = list(map(cells.describe_codes, codes[indices]))
        if small_groups := list_small_groups(names, label_counts[:, indices]):
            notes.append(f"Small intersections, whose rates mean little: {small_groups}.")
    return notes


def describe_unseen_groups(groupings: Sequence[Grouping], test_groupings: Sequence[Grouping]) -> list[str]:
    """Return a note for each of `test_groupings` that has levels which its item of `groupings` lacks."""
    notes = []
    for grouping, test_grouping in zip(groupings, test_groupings, strict=True):
        if unseen_levels := test_grouping.levels[len(grouping.levels) :]:
            notes.append(
                f"Only the test rows have {grouping.name} = {format_list(unseen_levels)}. Test figures count each "
                f"such value as a group of its own, apart from {format_list(grouping.levels)}."
            )
    return notes


def describe_undefined_metrics(
    labels: GroupedLabels, config: RunConfig, target: Target, rows_name: str
) -> list[str]:
    """Return notes on the metrics of `config` that are undefined for every model on `labels`, called `rows_name`."""
    reported_metrics = config.metrics.select_metrics(dict.fromkeys((*DEFAULT_OBJECTIVES, *config.objectives)))
    metrics = [
        metric
        for metric in reported_metrics
        if metric.input_type != "decisions" and not metric.audited_labels
    ]
    decisions = np.full(len(labels), 0.5)
    values = labels.compute_metrics_with_errors(decisions, labels.y.astype(float), metrics)[0]
    counts = labels.count_decisions(decisions[None])
    reasons = {
        name: explain_undefined(name, counts, target.labels)
        for name, value in values.items()
        if np.isnan(value)
    }
    return format_undefined_notes(reasons, rows_name)


def describe_replaced_objective(name: str, replacement: str | None, min_rows: int) -> str:
    """Return the note for the objective `name`, which lacks groups of `min_rows` and yields to any `replacement`."""
    consequence = (
        f"{replacement} steers the search in its place" if replacement else "does not steer the search"
    )
    return (
        f"No two groups have the {min_rows} rows that {name} needs, so it is reported but {consequence}. "
        "--min-rows changes that number."
    )

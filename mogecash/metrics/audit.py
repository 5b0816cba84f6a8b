"""Breaks one model's decisions down by group and by intersection, and finds its worst subgroup."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from mogecash.metrics.contingency import LABELED, UNKNOWN, ContingencyTable, SensitiveFeature
from mogecash.metrics.counts import ConfusionCounts
from mogecash.metrics.estimators import Estimator
from mogecash.metrics.labels import GroupedLabels
from mogecash.utils.typing import Bools, Floats, Ints

_ERROR_NAMES = ("false positive", "false negative")  # Indexed by the true label.
_MAX_DESCRIPTION_TERMS = 6
_ZERO_TOLERANCE = 1e-12
_SIGN_TIE_BREAKER = 1e-13
_AUDITOR_TIE_TOLERANCE = 1e-9

AuditorName = Literal["conjunction", "linear"]


@dataclass(frozen=True)
class GroupRow:
    """The counts and rates of one group.

    `group` has a level for each of its table's columns. An unknown level or an undefined rate is None. Counts are
    total weights if the rows have weights. `effective_size` is the effective sample size, and `effective_label_sizes`
    that of the unfavourable and of the favourable rows alone. `is_small` marks too few rows of either label.
    `labeled_size` and `effective_labeled_size` count the rows with an outcome, which the error rates are taken over.
    """

    group: tuple[str | None, ...]
    size: float
    effective_size: float
    labeled_size: float
    effective_labeled_size: float
    positives: float | None
    selected: float
    true_positives: float | None
    selection_rate: float | None
    impact_ratio: float | None
    false_positive_rate: float | None
    false_negative_rate: float | None
    accuracy: float | None
    is_small: bool
    effective_label_sizes: tuple[float, ...] | None = None


@dataclass(frozen=True)
class GroupTable:
    """The `groups` of one column, or the intersections of several `columns`.

    Each row is in one of `groups` or in `pooled`. Impact ratios are taken against `reference_group`. If the
    groups are estimated, `estimator` gave their counts. `columns` adds to an estimated column's item of
    `column_names` how its groups were counted.
    """

    columns: tuple[str, ...]
    groups: list[GroupRow]
    pooled: GroupRow | None
    total: GroupRow
    reference_group: GroupRow | None
    column_names: tuple[str, ...]
    estimator: Estimator | None


@dataclass(frozen=True)
class Subgroup:
    """An auditor's finding.

    `row_count` counts the subgroup's rows whose label makes the `error` possible, and `rate` is their error rate.
    """

    description: str
    auditor: AuditorName
    error: str
    row_count: int
    rate: float
    overall_rate: float
    violation: float

    def format_sentence(self, negative_label: str, positive_label: str) -> str:
        """Return the finding as one sentence, which calls the labels `negative_label` and `positive_label`."""
        label = negative_label if self.error == _ERROR_NAMES[0] else positive_label
        return (
            f"{self.description}: a {self.error} rate of {self.rate:.1%} among its {self.row_count:,} rows with "
            f"the {label} label, against {self.overall_rate:.1%} overall."
        )


class _Selection(NamedTuple):
    """The total weight of some rows of one label, and that of the selected ones among them."""

    selected: float
    size: float


class _RowRules(NamedTuple):
    """What holds for every row of one model's group tables."""

    min_rows: int
    has_outcomes: bool
    supports_error_rates: bool


class _GroupSums(NamedTuple):
    """The `sums` of some groups, which have these `codes` in `columns`, and the `estimator` if they are estimated."""

    columns: list[SensitiveFeature]
    codes: Ints
    sums: Floats
    estimator: Estimator | None = None


# The sums for a group table are by (statistic, label, group), with the statistics in this order.
_SIZE, _SELECTED, _ROW_COUNT, _SQUARED_WEIGHT = range(4)


def build_group_tables(
    cells: ContingencyTable, selected: Floats, min_rows: int, max_groups: int | None = None
) -> list[GroupTable]:
    """Return a table for each column of `cells`, and tables of their intersections. `selected` is by (label, cell).

    A table keeps its `max_groups` largest groups and pools the others. It marks those with under `min_rows` rows of a
    label. Columns too many for a full scan leave few rows in any intersection, so those get no table. Intersections
    that enter the gaps always get one. An estimated column's table is by regression, and one by weighting comes last.
    """
    [supports_error_rates] = ConfusionCounts(cells, selected[..., None], {}).supports_error_rates
    rules = _RowRules(min_rows, bool(cells.row_counts[LABELED].any()), bool(supports_error_rates))
    statistics = np.array([cells.sizes, selected, cells.row_counts, cells.squared_weights], float)
    column_sets = [list(column.component_indices or [index]) for index, column in enumerate(cells.columns)]
    all_sums = [
        _estimate_group_sums(cells, statistics, index, indices, "regression")
        if index in cells.probabilities
        else _sum_by_group(cells, statistics, indices)
        for index, indices in enumerate(column_sets)
    ]
    if cells.is_fully_scanned and cells.base_indices not in column_sets:
        all_sums.append(_sum_by_group(cells, statistics, cells.base_indices))
    all_sums += [
        _estimate_group_sums(cells, statistics, index, column_sets[index], "weighting")
        for index in cells.probabilities
    ]
    return [_build_group_table(sums, statistics.sum(axis=-1), rules, max_groups) for sums in all_sums]


def find_worst_conjunction(counts: ConfusionCounts, model_index: int = 0) -> Subgroup | None:
    """Return the conjunction with the largest violation for the model at `model_index` in `counts`, if one has any."""
    cells = counts.cells
    model_counts = ConfusionCounts(cells, counts.selected[..., [model_index]], counts.eligible_groups)
    if not model_counts.supports_error_rates.all():
        return None
    deviations = np.nan_to_num([model_counts.compute_subgroup_deviation(label)[:, 0] for label in (0, 1)])
    if not deviations.size or np.abs(deviations).max() < _ZERO_TOLERANCE:
        return None
    # A group and its complement deviate equally. Report the one with fewer favourable decisions.
    priorities = np.abs(deviations) - _SIGN_TIE_BREAKER * np.sign(deviations)
    label, conjunction_index = np.unravel_index(priorities.argmax(), deviations.shape)
    cell_indices = np.flatnonzero(cells.get_conjunction_indicators(np.array([conjunction_index])))
    selected_and_sizes = np.array([model_counts.selected[label, :, 0], cells.sizes[label]])
    return _build_subgroup(
        cells.describe_codes(cells.conjunctions[conjunction_index]),
        "conjunction",
        int(label),
        _Selection(*selected_and_sizes[:, cell_indices].sum(axis=1)),
        _Selection(*selected_and_sizes.sum(axis=1)),
        cells,
    )


def find_worst_subgroup(labels: GroupedLabels, decisions: Bools) -> Subgroup | None:
    """Return the worse finding of the two auditors for one model's `decisions` on `labels`, if either has one.

    A tie goes to the conjunction, which is easier to read.
    """

    def sum_selection(mask: Bools) -> _Selection:
        return _Selection(labels.row_weights[mask & decisions].sum(), labels.row_weights[mask].sum())

    counts = labels.count_decisions(decisions[None])
    if not counts.supports_error_rates.all():
        return None
    worst = find_worst_conjunction(counts)
    for label, auditor in enumerate(labels.auditors):
        worst_violation = worst.violation if worst else 0
        if auditor.compute_violations(decisions[None])[0] > worst_violation + _AUDITOR_TIE_TOLERANCE:
            is_audited = labels.label_index == label
            is_member = is_audited & ~auditor.find_subgroup_rows(decisions)
            description = _describe_whole_cells(labels, is_member, is_audited)
            if description is None:
                description = _describe_coefficients(
                    labels, is_audited, auditor.compute_coefficients(decisions)
                )
            worst = _build_subgroup(
                description,
                "linear",
                label,
                sum_selection(is_member),
                sum_selection(is_audited),
                labels.cells,
            )
    return worst


def _build_subgroup(
    description: str,
    auditor: AuditorName,
    label: int,
    subgroup: _Selection,
    overall: _Selection,
    cells: ContingencyTable,
) -> Subgroup:
    """Return the finding for a `subgroup` of the rows with `label`, of which `overall` covers all."""
    # Within label 1, the error rate is the complement of the selection rate.
    rate = float(abs(label - subgroup.selected / subgroup.size))
    overall_rate = float(abs(label - overall.selected / overall.size))
    violation = float(abs(rate - overall_rate) * subgroup.size / cells.sizes[LABELED].sum())
    return Subgroup(
        description, auditor, _ERROR_NAMES[label], int(subgroup.size), rate, overall_rate, violation
    )


def _describe_whole_cells(labels: GroupedLabels, is_member: Bools, is_audited: Bools) -> str | None:
    """Return the cells that make up the subgroup `is_member`, or None unless it is a few whole cells."""
    cells = labels.cells
    # Cells that differ only in their probabilities count as one.
    cell_codes, merged_indices = np.unique(cells.codes, axis=0, return_inverse=True)
    cell_index = merged_indices[labels.cell_index]
    member_counts = np.bincount(cell_index[is_member], minlength=len(cell_codes))
    cell_count = np.count_nonzero(member_counts)
    splits_cell = member_counts[cell_index[is_audited & ~is_member]].any()
    has_unknown_group = (cell_codes[member_counts > 0] == UNKNOWN).any()
    if splits_cell or has_unknown_group or cell_count > _MAX_DESCRIPTION_TERMS:
        return None
    largest_first = np.argsort(-member_counts, kind="stable")[:cell_count]
    return " or ".join(f"({cells.describe_codes(codes)})" for codes in cell_codes[largest_first])


def _describe_coefficients(labels: GroupedLabels, is_audited: Bools, coefficients: Floats) -> str:
    """Return the main terms of the less favoured subgroup, which the auditor's `coefficients` point away from."""
    terms: list[tuple[float, str]] = []
    remaining_coefficients = coefficients
    for feature in labels.base_features:
        name = feature.column.name
        inputs = feature.encode_for_auditor()[is_audited]
        feature_coefficients, remaining_coefficients = np.split(remaining_coefficients, [inputs.shape[1]])
        if feature.raw_values is not None:
            slope = feature_coefficients[0]
            direction = "higher" if slope < 0 else "lower"
            terms.append((abs(slope) * inputs.std(), f"{direction} {name}"))
        else:
            fractions = inputs.mean(axis=0)
            importances = (fractions @ feature_coefficients - feature_coefficients) * np.sqrt(fractions)
            terms += zip(
                importances, (map(feature.column.describe_level, range(len(importances)))), strict=True
            )
    leading_terms = sorted(terms, reverse=True)[:_MAX_DESCRIPTION_TERMS]
    texts = [text for importance, text in leading_terms if importance > _ZERO_TOLERANCE]
    return f"a weighted mix, marked most by {', '.join(texts) or 'unknown groups'}"


def _sum_by_group(cells: ContingencyTable, statistics: Floats, column_indices: list[int]) -> _GroupSums:
    """Return the sums of `statistics` for each combination of codes in the columns at `column_indices`."""
    group_codes, group_indices = _find_groups(cells.codes[:, column_indices])
    sums = np.array(
        [[np.bincount(group_indices, values) for values in statistic] for statistic in statistics], float
    )
    return _GroupSums([cells.columns[index] for index in column_indices], group_codes, sums)


def _estimate_group_sums(
    cells: ContingencyTable,
    statistics: Floats,
    column_index: int,
    component_indices: list[int],
    estimator: Estimator,
) -> _GroupSums:
    """Return the sums of `statistics` by `estimator`, for the groups of the estimated column at `column_index`.

    `component_indices` are the columns that it intersects, or the column itself.
    """
    columns = [cells.columns[index] for index in component_indices]
    shape = [len(column.levels) for column in columns]
    group_codes = np.vstack([np.indices(shape).reshape(len(shape), -1).T, np.full(len(shape), UNKNOWN)])
    matrix = np.vstack(
        [cells.get_group_indicators(column_index, estimator), cells.codes[:, column_index] == UNKNOWN]
    )
    sums = statistics @ matrix.T
    sums[_SQUARED_WEIGHT] = statistics[_SQUARED_WEIGHT] @ matrix.T**2
    # A group is as small as the known group whose rates would be as precise.
    squared_counts = statistics[_ROW_COUNT] @ matrix.T**2
    sums[_ROW_COUNT] = sums[_ROW_COUNT].clip(0) ** 2 / np.where(squared_counts > 0, squared_counts, 1)
    has_rows = sums[_SIZE].sum(axis=0) > 0
    return _GroupSums(columns, group_codes[has_rows], sums[..., has_rows], estimator)


def _build_group_table(
    group_sums: _GroupSums, totals: Floats, rules: _RowRules, max_groups: int | None
) -> GroupTable:
    """Return the table of up to `max_groups` of `group_sums`. `totals` holds the sums of all rows."""
    columns, group_codes, sums, estimator = group_sums
    row_counts = sums[_ROW_COUNT].sum(axis=0)

    is_candidate = _find_reference_candidates(
        group_codes, row_counts, [column.reference_level for column in columns], rules.min_rows
    )
    selection_rates = sums[_SELECTED].sum(axis=0) / np.maximum(sums[_SIZE].sum(axis=0), 1e-300)
    candidate_rates = np.where(is_candidate, selection_rates.clip(0, 1), 0)
    reference_rate = float(candidate_rates.max(initial=0))

    def build_row(group_index: int) -> GroupRow:
        levels = tuple(
            None if code == UNKNOWN else column.levels[code]
            for column, code in zip(columns, group_codes[group_index], strict=True)
        )
        return _build_group_row(levels, sums[..., group_index], rules, reference_rate)

    largest_first = np.argsort(-row_counts, kind="stable")
    listed_indices, pooled_indices = np.split(largest_first, [max_groups or len(row_counts)])
    pooled = None
    if len(pooled_indices):
        pooled = _build_group_row((), sums[..., pooled_indices].sum(axis=-1), rules)
    suffix = f"by {estimator}" if estimator else "most likely"
    titles = tuple(f"{column.name} ({suffix})" if column.is_estimated else column.name for column in columns)
    return GroupTable(
        titles,
        groups=[build_row(index) for index in np.sort(listed_indices)],
        pooled=pooled,
        total=_build_group_row((), totals, rules),
        reference_group=build_row(int(candidate_rates.argmax())) if reference_rate else None,
        column_names=tuple(column.name for column in columns),
        estimator=estimator,
    )


def _find_groups(codes: Ints) -> tuple[Ints, Ints]:
    """Return the distinct rows of `codes`, sorted with unknown groups last, and the index of each row among them."""
    last_code = codes.max(initial=0) + 1
    sort_keys = np.where(codes == UNKNOWN, last_code, codes)
    distinct_keys, group_indices = np.unique(sort_keys, axis=0, return_inverse=True)
    return np.where(distinct_keys == last_code, UNKNOWN, distinct_keys), group_indices


def _find_reference_candidates(
    group_codes: Ints, row_counts: Floats, reference_levels: list[int | None], min_rows: int
) -> Bools:
    """Return a mask of the groups whose selection rate may be the denominator of the impact ratios."""
    if None not in reference_levels:
        return (group_codes == np.array(reference_levels)).all(axis=1)
    is_known = (group_codes != UNKNOWN).all(axis=1)
    # One selected row in a group of one must not set the denominator for all other groups.
    is_large = is_known & (row_counts >= min_rows)
    return is_large if is_large.sum() > 1 else is_known


def _build_group_row(
    group: tuple[str | None, ...], sums: Floats, rules: _RowRules, reference_rate: float = 0.0
) -> GroupRow:
    """Return the row of `group` from its `sums` by (statistic, label). It has an impact ratio if `reference_rate`."""
    # The counts that a regression estimates can be out of range.
    label_sizes = sums[_SIZE, LABELED].clip(0)
    negatives, positives = map(_to_int_if_whole, label_sizes.tolist())
    false_positives, true_positives = map(
        _to_int_if_whole, sums[_SELECTED, LABELED].clip(0, label_sizes).tolist()
    )
    size = _to_int_if_whole(float(sums[_SIZE].sum()))
    selected = _to_int_if_whole(float(sums[_SELECTED].sum().clip(0, size)))
    labeled_size = negatives + positives
    has_outcomes = bool(labeled_size or not size)
    selection_rate = _compute_fraction(selected, size)
    false_positive_rate = false_negative_rate = None
    if rules.supports_error_rates:
        false_positive_rate = _compute_fraction(false_positives, negatives)
        false_negative_rate = _compute_fraction(positives - true_positives, positives)
    effective_label_sizes = (_compute_effective_size(sums[:, :1]), _compute_effective_size(sums[:, 1:2]))
    row_count = sums[_ROW_COUNT, LABELED].min() if rules.has_outcomes else sums[_ROW_COUNT].sum()
    return GroupRow(
        group,
        size=size,
        effective_size=_compute_effective_size(sums),
        labeled_size=labeled_size,
        effective_labeled_size=_compute_effective_size(sums[:, LABELED]),
        positives=positives if has_outcomes else None,
        selected=selected,
        true_positives=true_positives if has_outcomes else None,
        selection_rate=selection_rate,
        impact_ratio=None if selection_rate is None else _compute_fraction(selection_rate, reference_rate),
        false_positive_rate=false_positive_rate,
        false_negative_rate=false_negative_rate,
        accuracy=_compute_fraction(true_positives + negatives - false_positives, labeled_size),
        is_small=bool(row_count < rules.min_rows),
        effective_label_sizes=effective_label_sizes if has_outcomes else None,
    )


def _compute_effective_size(sums: Floats) -> float:
    """Return Kish's effective sample size of the rows in `sums`, which is by (statistic, label)."""
    return float(sums[_SIZE].sum() ** 2 / (sums[_SQUARED_WEIGHT].sum() or 1))


def _to_int_if_whole(value: float) -> float:
    return int(value) if value == int(value) else value


def _compute_fraction(numerator: float, denominator: float) -> float | None:
    return numerator / denominator if denominator else None

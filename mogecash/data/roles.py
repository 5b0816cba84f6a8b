"""Assigns each column its role in a run, as far as that is decided before the split and without the labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mogecash.config.run_config import RunConfig
from mogecash.data import identifiers
from mogecash.data.ambiguity import check_unambiguous, find_non_numeric_cell
from mogecash.data.column import CATEGORY, Column
from mogecash.data.estimated_groups import (
    EstimatedGrouping,
    find_sibling_probabilities,
    fit_estimated_groupings,
    remove_estimated_names,
)
from mogecash.data.groups import Grouping, group_columns, parse_protected_columns
from mogecash.data.merging import find_identifying_categories
from mogecash.data.missing import find_special_codes, mask_declared_values, mask_special_codes
from mogecash.data.names import (
    SENSITIVE_KINDS,
    find_race_probabilities,
    get_exact_sensitive_kind,
    get_sensitive_kind,
)
from mogecash.data.proxies import SensitiveColumn, find_disclosure
from mogecash.data.schema import MIN_CATEGORY_COUNT
from mogecash.data.splits import encode_subject_ids, group_duplicate_rows
from mogecash.data.table import Table
from mogecash.data.target import Target, choose_target
from mogecash.utils.errors import InputError
from mogecash.utils.text import format_list
from mogecash.utils.typing import Floats, Ints

_MIN_SUBJECT_COUNT = 50
_MAX_SENSITIVE_COUNT = 12  # Each further column slows the scan of subgroups.


@dataclass(frozen=True)
class Roles:
    """The role of each column. `choose_roles` drafts it before the split, and `review_roles` completes it after."""

    target: Target
    protected: tuple[str, ...]
    audit: tuple[str, ...]
    features: tuple[str, ...]
    excluded_columns: dict[str, str]  # By column, the reason that it is not a feature.
    group_by: str | None
    incumbent: str | None
    binned_columns: tuple[str, ...] = ()  # The sensitive columns whose groups are quartiles.
    # By feature, the categories that share a code with another. A draft lists all that identify a group.
    merged_categories: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # By protected column, the strongest proxies among the features.
    proxies: dict[str, dict[str, float]] = field(default_factory=dict)
    # By protected column, any comparison such as ">=62".
    comparisons: dict[str, str] = field(default_factory=dict)
    weight: str | None = None
    split_by: str | None = None
    # By column that discloses a group, the sensitive column. It is a feature only if that group is small.
    disclosures: dict[str, str] = field(default_factory=dict)
    # By column, the numbers and the texts that are read as missing.
    missing_codes: dict[str, tuple[float, ...]] = field(default_factory=dict)
    missing_labels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    is_split_by_subject: bool = True  # False where --split-by takes precedence over a detected `group_by`.
    # The protected attributes that are known only by probabilities. They are not among `protected`.
    estimated_groupings: tuple[EstimatedGrouping, ...] = ()

    def mask_missing(self, table: Table) -> Table:
        """Return `table` with each value in `missing_codes` and `missing_labels` masked."""
        columns = {}
        for name in filter(table.has_column, self.missing_codes | self.missing_labels):
            # Labels go first, since they can change how the column's numbers are read.
            column = table[name].mask_missing(labels=self.missing_labels.get(name, ()))
            columns[table.find_column_name(name)] = column.mask_missing(
                codes=self.missing_codes.get(name, ())
            )
        return table.replace_columns(columns)

    def fit_grouping(self, table: Table, name: str) -> Grouping:
        """Return the groups of the sensitive column `name` in `table`."""
        masked = self.mask_missing(Table({name: table[name]}))
        return Grouping.fit(masked, name, name in self.binned_columns, self.comparisons.get(name, ""))

    def compute_strata(self, table: Table) -> Ints:
        """Return a stratum id for each row of `table`: one for each combination of label and protected groups."""
        y, is_labeled = self.target.read_outcomes(table)
        strata = np.where(is_labeled, y, 2)  # Rows without an outcome are a class of their own.
        group_codes = [self.fit_grouping(table, name).encode_groups(table) for name in self.protected]
        group_codes += [grouping.encode_groups(table) for grouping in self.estimated_groupings]
        for codes in np.add(group_codes, 1):
            strata = np.unique(strata * (codes.max() + 1) + codes, return_inverse=True)[1]
        return strata

    def compute_blocks(self, table: Table) -> Ints:
        """Return a block id for each row of `table`. No stratified split separates the rows of a block.

        Duplicates are compared on the features alone. If stratifying by group could separate them, a model would
        learn from each the opposite of the other.
        """
        merged_columns = {
            name: table[name].merge_categories(labels) for name, labels in self.merged_categories.items()
        }
        return group_duplicate_rows(table.replace_columns(merged_columns), self.features, self.group_by)


class _ProxyScreening(NamedTuple):
    """What the features reveal of the sensitive columns, by feature."""

    disclosures: dict[str, str]  # The sensitive column that it discloses.
    excluded_columns: dict[str, str]  # The reason to exclude it.
    identifying_categories: dict[str, tuple[str, ...]]


def choose_roles(table: Table, options: RunConfig, is_aware: bool = False) -> tuple[Roles, Table]:
    """Give each column of `table` one role: as `options` request, and otherwise by its name and values.

    No detector here reads a label. If `is_aware`, proxies stay features. Returns the draft roles, and the table
    with its types, missing values and notes.
    """
    table = mask_declared_values(table.declare_dtypes(options.categorical, options.numeric), options.missing)
    estimated = fit_estimated_groupings(table, options.group_probabilities)
    protected, comparisons = parse_protected_columns(
        table, remove_estimated_names(table, options.protected, estimated)
    )
    remove_estimated_names(table, options.audit or (), estimated)  # Raises if a name is ambiguous.
    option_by_column = _map_columns_to_options(table, options, protected, estimated)
    keep_names = _get_columns(option_by_column, "--keep")
    drop_names = _get_columns(option_by_column, "--drop")
    weight = _get_single_column(option_by_column, "--weight")
    group_by = None
    if options.group_by is not None and not is_grouping_disabled(table, options):
        group_by = table.find_column_name(options.group_by)
    split_by = options.split_by and table.find_column_name(options.split_by)

    unassigned = [
        name for name in table.names if name not in option_by_column and name not in (group_by, split_by)
    ]
    target = _choose_target(
        table, _get_single_column(option_by_column, "--target"), options.positive, unassigned
    )
    if target.name in (group_by, split_by):
        raise InputError(f"{target.name!r} is the target, so it cannot also be --group-by or --split-by.")
    unassigned = [name for name in unassigned if name != target.name]
    if protected or not estimated:
        protected = _choose_protected(table, protected, unassigned)
    unassigned = [name for name in unassigned if name not in protected]
    read_weights(table, weight)  # Raises if a weight is invalid.

    audit_names = _get_columns(option_by_column, "--audit")
    groupings = group_columns(table, (*protected, *audit_names), options.numeric, comparisons)
    excluded_columns = dict.fromkeys(drop_names, "dropped as asked")
    excluded_columns |= _find_membership_columns(table, [*protected, *audit_names], estimated, unassigned)
    unassigned = [name for name in unassigned if name not in excluded_columns]
    if options.audit != () and not is_aware:
        excluded_columns |= _find_undeclared_probabilities(table, unassigned)
        unassigned = [name for name in unassigned if name not in excluded_columns]
    if options.audit != ():
        groupings, unaudited = _add_default_audit(table, groupings, unassigned, options.numeric)
        excluded_columns |= unaudited
    sensitive_names = [grouping.name for grouping in groupings]
    unassigned = [name for name in unassigned if name not in sensitive_names]
    # With --keep, a column of numbers and suspicious text is categorical.
    mixed_names = [name for name in keep_names if find_non_numeric_cell(table, name)]
    table = table.replace_columns({name: table[name].declare_dtype(CATEGORY) for name in mixed_names})

    row_ids = table.compute_row_ids([name for name in table.names if name != target.name])
    distinct_rows = np.unique(row_ids, return_index=True)[1]
    excluded_columns |= _find_uninformative_columns(table, unassigned, len(distinct_rows))
    if options.group_by is None:
        group_by = identifiers.find_subject_column(
            table.take_rows(distinct_rows), [*unassigned, *drop_names, *keep_names], sensitive_names
        )
        if group_by in unassigned and identifiers.is_id_like(group_by, table[group_by]):
            excluded_columns[group_by] = identifiers.IDENTIFIER
    unassigned = [name for name in unassigned if name not in excluded_columns]
    for name in unassigned:
        check_unambiguous(table, name)
    special_codes = {name: find_special_codes(table[name]) for name in unassigned}
    table = mask_special_codes(table, special_codes, suggest_keep=True)
    table = mask_special_codes(table, {grouping.name: grouping.missing_codes for grouping in groupings})

    subject_table = table.take_rows(select_subject_rows(table, group_by))
    sensitive_columns = [] if is_aware else get_sensitive_columns(subject_table, groupings, estimated)
    screening = _screen_proxies(subject_table, unassigned, sensitive_columns)
    excluded_columns |= screening.excluded_columns
    feature_names = {*unassigned, *keep_names}.difference(excluded_columns)
    check_has_features(len(feature_names), excluded_columns)
    values_by_name = {name: column.values for name, column in table.columns.items()}
    roles = Roles(
        target=target,
        protected=protected,
        audit=tuple(sensitive_names[len(protected) :]),
        features=tuple(name for name in table.names if name in feature_names),
        excluded_columns=excluded_columns,
        group_by=group_by,
        incumbent=_get_single_column(option_by_column, "--incumbent"),
        binned_columns=tuple(
            grouping.name for grouping in groupings if grouping.edges and not grouping.is_comparison
        ),
        merged_categories=screening.identifying_categories,
        comparisons=comparisons,
        weight=weight,
        split_by=split_by,
        disclosures=screening.disclosures,
        missing_codes={
            name: values.missing_codes for name, values in values_by_name.items() if values.missing_codes
        },
        missing_labels={
            name: values.missing_labels for name, values in values_by_name.items() if values.missing_labels
        },
        is_split_by_subject=not (split_by and group_by and options.group_by is None),
        estimated_groupings=estimated,
    )
    return roles, table.add_notes([note for grouping in estimated for note in grouping.describe_estimates()])


def is_grouping_disabled(table: Table, options: RunConfig) -> bool:
    """Return whether `options` say --group-by none, and `table` has no column of that name."""
    return (options.group_by or "").lower() == "none" and not table.has_column("none")


def select_subject_rows(table: Table, group_by: str | None) -> Ints:
    """Return the rows of `table` that detectors read: the first of each `group_by` value, unless those are few.

    Any value that is constant over a subject's rows would otherwise seem to predict their group and their label.
    """
    first_rows = np.unique(encode_subject_ids(table, group_by), return_index=True)[1]
    return first_rows if len(first_rows) >= _MIN_SUBJECT_COUNT else np.arange(len(table))


def get_sensitive_columns(
    table: Table, groupings: Sequence[Grouping], estimated: Sequence[EstimatedGrouping] = ()
) -> list[SensitiveColumn]:
    """Return those of `groupings` and `estimated` that divide the rows of `table`, with each row's likeliest group."""
    columns = [
        SensitiveColumn(grouping.name, table[grouping.name], grouping.encode_groups(table))
        for grouping in groupings
    ]
    for estimate in estimated:
        codes = estimate.encode_groups(table)
        levels = np.array([*estimate.levels, ""])[codes]
        columns.append(SensitiveColumn(estimate.name, Column.from_text(levels.tolist()), codes))
    return [column for column in columns if column.groups.max() > 0]


def check_has_features(feature_count: int, excluded_columns: dict[str, str]) -> None:
    """Raise an InputError with the reasons in `excluded_columns` if `feature_count` is zero."""
    if feature_count:
        return
    reasons = "".join(
        f" {name!r} is left out: {reason}." for name, reason in list(excluded_columns.items())[:5]
    )
    raise InputError(f"No column is left to learn from.{reasons} Add columns, or use one with --keep.")


def read_weights(table: Table, name: str | None) -> Floats | None:
    """Return the row weights in the column `name` of `table`, or None if `name` is None."""
    if name is None:
        return None
    weights = table[name].get_numbers()
    is_invalid = ~(weights >= 0)  # NaN is invalid too.
    if is_invalid.any():
        row_index = int(is_invalid.argmax())
        raise InputError(
            f"The weight {name!r} is {table[name].get_cell(row_index)!r} in data row {row_index + 1}. "
            "Give every row a number, zero or more."
        )
    if not weights.any():
        raise InputError(f"The weight {name!r} is zero in every row. Choose another column.")
    return weights


def _map_columns_to_options(
    table: Table, options: RunConfig, protected: Sequence[str], estimated: Sequence[EstimatedGrouping]
) -> dict[str, str]:
    """Return, by column of `table`, the option that names it. Raises an InputError if two options do."""
    names_by_option: dict[str, Sequence[str | None]] = {
        "--protected": protected,
        "--group-probabilities": [name for grouping in estimated for name in grouping.columns],
        "--audit": options.audit or (),
        "--drop": options.drop,
        "--keep": options.keep,
        "--target": [options.target],
        "--incumbent": [options.incumbent],
        "--weight": [options.weight],
    }
    option_by_column: dict[str, str] = {}
    for option, texts in names_by_option.items():
        for name in (table.find_column_name(text) for text in texts if text is not None):
            if option_by_column.setdefault(name, option) != option:
                raise InputError(
                    f"{name!r} is given to both {option_by_column[name]} and {option}. Choose one."
                )
    return option_by_column


def _get_columns(option_by_column: dict[str, str], option: str) -> tuple[str, ...]:
    return tuple(name for name in option_by_column if option_by_column[name] == option)


def _get_single_column(option_by_column: dict[str, str], option: str) -> str | None:
    return next(iter(_get_columns(option_by_column, option)), None)


def _choose_target(table: Table, name: str | None, positive: str | None, unassigned: list[str]) -> Target:
    if name is None and not unassigned:
        raise InputError("No column is left to predict. Name one with --target.")
    candidate_names = [name] if name else unassigned
    candidates = Table({candidate_name: table[candidate_name] for candidate_name in candidate_names})
    target = choose_target(candidates, name, positive)
    if name is None and get_sensitive_kind(target.name, table[target.name]):
        raise InputError(f"The last column is {target.name!r}. Name the column to predict with --target.")
    return target


def _choose_protected(table: Table, requested: tuple[str, ...], unassigned: list[str]) -> tuple[str, ...]:
    protected = requested or (_find_default_protected(table, unassigned),)
    for name in protected:
        if len(table[name].counts) < 2:
            raise InputError(f"The protected column {name!r} has fewer than two groups. Choose another.")
    return protected


def _find_default_protected(table: Table, unassigned: list[str]) -> str:
    kinds = {name: kind for name in unassigned if (kind := get_exact_sensitive_kind(name))}
    kinds = kinds or {name: kind for name in unassigned if (kind := get_sensitive_kind(name, table[name]))}
    for kind in SENSITIVE_KINDS:
        names = [name for name in kinds if kinds[name] == kind]
        if len(names) > 1:
            raise InputError(
                f"Any of {format_list(names)} could be the protected column. Choose with --protected."
            )
        if names:
            return names[0]
    candidates = [name for name in unassigned if 2 <= len(table[name].counts) <= 10]
    message = (
        "No column is named sex, gender, race or ethnicity. Give the protected columns, by name or number, "
        "with --protected."
    )
    if candidates:
        description = "; ".join(
            f"{name!r} ({format_list(table[name].get_labels(), 3)})" for name in candidates[:12]
        )
        message += f" Columns with few values: {description}."
    raise InputError(message)


def _find_membership_columns(
    table: Table,
    sensitive_names: Sequence[str],
    estimated: Sequence[EstimatedGrouping],
    unassigned: list[str],
) -> dict[str, str]:
    """Return the reason to withhold each column of `estimated`, and each of `unassigned` that would stand in for one.

    Those are the known groups of an estimated attribute, and the probabilities that complete `estimated` or one of
    `sensitive_names`.
    """
    reasons: dict[str, str] = {}
    for grouping in estimated:
        siblings = (
            find_sibling_probabilities(table, grouping.columns, unassigned) if grouping.has_remainder else []
        )
        reasons |= dict.fromkeys([*grouping.columns, *siblings], f"a probability of {grouping.name}")
        if table.has_column(grouping.name) and (name := table.find_column_name(grouping.name)) in unassigned:
            reasons[name] = "replaced by its probabilities"
    for name in sensitive_names:
        siblings = find_sibling_probabilities(
            table, [name], [*unassigned, *(other for other in sensitive_names if other != name)]
        )
        reasons |= {sibling: f"gives {name} away" for sibling in siblings if sibling in unassigned}
    return reasons


def _find_undeclared_probabilities(table: Table, unassigned: list[str]) -> dict[str, str]:
    """Return the reason to withhold those of `unassigned` that, by their names, hold the probabilities of races."""
    names = find_race_probabilities(name for name in unassigned if table[name].value_format)
    if names:
        names += find_sibling_probabilities(table, names, [name for name in unassigned if name not in names])
    return dict.fromkeys(names, "a probability of race, for --group-probabilities")


def _add_default_audit(
    table: Table, groupings: list[Grouping], unassigned: list[str], numeric: Sequence[str]
) -> tuple[list[Grouping], dict[str, str]]:
    """Return `groupings` plus the `unassigned` columns with sensitive names, and the reason for each one omitted."""
    exact_names = sorted(filter(get_exact_sensitive_kind, unassigned))
    groupings = [*groupings, *group_columns(table, exact_names, numeric)]
    other_names = [
        name for name in unassigned if name not in exact_names and get_sensitive_kind(name, table[name])
    ]
    sensitive_columns = get_sensitive_columns(table, groupings) if other_names else []
    unaudited = {}
    for name in sorted(other_names, key=lambda name: (-table[name].counts.sum(), name)):
        disclosure = find_disclosure(table[name], sensitive_columns)
        if disclosure and len(table[name].counts) == 2:  # A dummy of an audited column adds no group.
            unaudited[name] = f"gives {disclosure.name} away"
        elif len(groupings) >= _MAX_SENSITIVE_COUNT or find_non_numeric_cell(table, name):
            unaudited[name] = "a sensitive attribute"
        else:
            groupings += group_columns(table, [name], numeric)
    return groupings, unaudited


def _screen_proxies(
    table: Table, names: list[str], sensitive_columns: Sequence[SensitiveColumn]
) -> _ProxyScreening:
    """Find the columns among `names` that disclose a group of `sensitive_columns`, or have categories that do."""
    screening = _ProxyScreening({}, {}, {})
    if not sensitive_columns:
        return screening
    for name in names:
        disclosure = find_disclosure(table[name], sensitive_columns)
        if disclosure:
            screening.disclosures[name] = disclosure.name
        if disclosure and not disclosure.is_small_group_only:
            screening.excluded_columns[name] = f"gives {disclosure.name} away"
        elif categories := find_identifying_categories(table[name], sensitive_columns):
            screening.identifying_categories[name] = categories
    return screening


def _find_uninformative_columns(table: Table, names: list[str], distinct_row_count: int) -> dict[str, str]:
    """Return the reason to exclude each column among `names` that a model cannot generalize from."""
    reasons = {name: _get_exclusion_reason(table, name, distinct_row_count) for name in names}
    return {name: reason for name, reason in reasons.items() if reason}


def _get_exclusion_reason(table: Table, name: str, distinct_row_count: int) -> str | None:
    column = table[name]
    if not len(column.counts):
        return "empty"
    if column.counts[0] == len(table):
        return "the same in every row"
    if reason := identifiers.get_identifier_reason(name, column, distinct_row_count):
        return reason
    if (
        not column.value_format
        and column.counts.max() < MIN_CATEGORY_COUNT
        and column.counts.sum() == len(table)
    ):
        return f"no value is in {MIN_CATEGORY_COUNT} rows"
    return None

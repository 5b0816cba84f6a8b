"""Completes the roles after the split, with the detectors that read labels. They see no test row's label."""

import shlex
from dataclasses import replace

import numpy as np

from mogecash.config.run_config import RunConfig
from mogecash.data import identifiers, leaks, proxies
from mogecash.data.column import Column
from mogecash.data.merging import choose_merges
from mogecash.data.proxies import SensitiveColumn
from mogecash.data.roles import Roles, check_has_features, get_sensitive_columns, select_subject_rows
from mogecash.data.table import Table
from mogecash.utils.errors import InputError
from mogecash.utils.text import format_list
from mogecash.utils.typing import Bools, Ints

_REPORTED_PROXY_COUNT = 3


def review_roles(roles: Roles, table: Table, options: RunConfig, train_indices: Ints) -> tuple[Roles, Table]:
    """Complete the draft `roles` from the labels of the rows `train_indices` of `table`.

    Rejects leaks that `options` do not keep, decides on proxies of small groups and on merged categories, and lists
    the strongest proxies. Returns the roles, and the table with its merged categories and notes.
    """
    train_table = table.take_rows(train_indices)
    y, is_labeled = roles.target.read_outcomes(train_table)
    keep_names = set(map(table.find_column_name, options.keep))
    roles = _exclude_selection_columns(roles, train_table, is_labeled, keep_names)
    train_indices = train_indices[is_labeled]
    train_table = train_table.take_rows(is_labeled)
    train_labels = y[is_labeled]
    if options.group_by is None and roles.group_by is None and not roles.split_by:
        candidates = [name for name in (*roles.features, *roles.excluded_columns) if name not in keep_names]
        _check_no_shared_labels(train_table, candidates, train_labels)

    subject_rows = select_subject_rows(table, roles.group_by)
    subject_table = table.take_rows(subject_rows)
    labels = np.full(len(table), -1)
    labels[train_indices] = train_labels
    labels = labels[subject_rows]
    groupings = [roles.fit_grouping(table, name) for name in (*roles.protected, *roles.audit)]
    sensitive_columns = get_sensitive_columns(subject_table, groupings, roles.estimated_groupings)

    roles, notes = _review_disclosures(roles, subject_table, sensitive_columns, labels)
    check_has_features(len(roles.features), roles.excluded_columns)
    train_rows = select_subject_rows(train_table, roles.group_by)
    leak_candidates = {
        name: train_table[name].take_rows(train_rows) for name in roles.features if name not in keep_names
    }
    _check_no_leaks(leaks.find_target_leakage(leak_candidates, train_labels[train_rows]))

    columns = {name: subject_table[name] for name in roles.features}
    merged_categories: dict[str, tuple[str, ...]] = {}
    for name in roles.features:
        if name not in roles.merged_categories:
            continue
        category_sets, unmerged = choose_merges(subject_table[name], sensitive_columns, labels)
        notes += _describe_merges(name, category_sets, unmerged)
        for categories in category_sets:
            merged_categories[name] = (*merged_categories.get(name, ()), *categories)
            columns[name] = columns[name].merge_categories(categories)
        table = table.replace_columns({name: table[name].declare_merges(category_sets)})
    strongest_proxies = {
        sensitive.name: _find_strongest_proxies(columns, sensitive.groups)
        for sensitive in sensitive_columns
        if sensitive.name not in roles.audit
    }
    return replace(roles, merged_categories=merged_categories, proxies=strongest_proxies), table.add_notes(
        notes
    )


def _exclude_selection_columns(roles: Roles, table: Table, is_labeled: Bools, keep_names: set[str]) -> Roles:
    """Exclude each feature of `table`, other than `keep_names`, that records which rows are marked in `is_labeled`."""
    if is_labeled.all() or not is_labeled.any():
        return roles
    reasons = {
        name: reason
        for name in roles.features
        if name not in keep_names and (reason := leaks.explain_selection_leakage(table[name], is_labeled))
    }
    features = tuple(name for name in roles.features if name not in reasons)
    return replace(roles, features=features, excluded_columns=roles.excluded_columns | reasons)


def _review_disclosures(
    roles: Roles, subject_table: Table, sensitive_columns: list[SensitiveColumn], labels: Ints
) -> tuple[Roles, list[str]]:
    """Exclude each feature that discloses a small group, unless it predicts `labels` for the other rows too."""
    groups = {sensitive.name: sensitive.groups for sensitive in sensitive_columns}
    excluded_columns = dict(roles.excluded_columns)
    notes = []
    for name, sensitive_name in roles.disclosures.items():
        if not proxies.is_predictive_within_group(subject_table[name], groups[sensitive_name], labels):
            excluded_columns[name] = f"gives {sensitive_name} away"
        elif name in excluded_columns:
            notes.append(
                f"{name} is left out because it gives {sensitive_name} away, although it predicts the target within "
                f"a group too, so models lose accuracy. --keep {shlex.quote(name)} makes it a feature."
            )
        else:
            notes.append(
                f"{name} singles out a small group of {sensitive_name}. It stays a feature because it predicts the "
                f"target for the other rows too. --drop {shlex.quote(name)} leaves it out."
            )
    features = tuple(name for name in roles.features if name not in excluded_columns)
    return replace(roles, features=features, excluded_columns=excluded_columns), notes


def _describe_merges(
    name: str, category_sets: tuple[tuple[str, ...], ...], unmerged: dict[str, list[str]]
) -> list[str]:
    notes = [
        f"{name} has categories whose rows are nearly all of one group of {sensitive_name}: "
        f"{format_list(categories, 6)}. "
        f"No other category is shown to have the same outcomes, so they are not merged. --drop {shlex.quote(name)} "
        "leaves the column out."
        for sensitive_name, categories in unmerged.items()
    ]
    if len(category_sets) > 1:
        description = "; ".join(" or ".join(categories) for categories in category_sets)
        notes.append(
            f"The merged categories of {name} form {len(category_sets)} separate ones: {description}."
        )
    return notes


def _find_strongest_proxies(columns: dict[str, Column], groups: Ints) -> dict[str, float]:
    strengths = {
        name: round(proxies.measure_proxy_strength(column, groups), 3) for name, column in columns.items()
    }
    names = sorted((name for name in strengths if strengths[name]), key=lambda name: -strengths[name])
    return {name: strengths[name] for name in names[:_REPORTED_PROXY_COUNT]}


def _check_no_shared_labels(table: Table, names: list[str], labels: Bools) -> None:
    """Raise an InputError if rows with one value of a column in `names` share their `labels`, as a subject's do."""
    names = [name for name in names if identifiers.has_subject_sized_values(table[name])]
    names = [name for name in names if identifiers.is_id_like(name, table[name])]
    if not names:
        return
    # Copies of a row share their label anyway, and the split already keeps them together.
    distinct_rows = np.unique(table.compute_row_ids(table.names), return_index=True)[1]
    distinct_labels = labels[distinct_rows].astype(int)
    for name in names:
        [shares_label] = identifiers.find_shared_attributes(
            table[name].take_rows(distinct_rows), [distinct_labels]
        )
        if shares_label:
            raise InputError(
                f"Rows with the same {name!r} nearly always have the same label. If it identifies a person or a case, "
                f"pass --group-by {shlex.quote(name)}, so that its rows stay on one side of each split. If it is an "
                "ordinary column, pass --group-by none."
            )


def _check_no_leaks(names: list[str]) -> None:
    if not names:
        return
    verb = "give" if len(names) > 1 else "gives"
    drop_argument = shlex.quote(",".join(names))
    raise InputError(
        f"{format_list(names, 50)} {verb} the target away, so models would only repeat it. Add --drop {drop_argument}, "
        "or name with --keep any column that is truly known before the decision."
    )

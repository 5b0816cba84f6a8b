"""Prepares an audit: checks its options, and reads the groups and the decisions of a table."""

from dataclasses import dataclass
from pathlib import Path

from mogecash.config.builder import check_group_probabilities
from mogecash.config.run_config import RunConfig
from mogecash.data.estimated_groups import fit_estimated_groupings, remove_estimated_names
from mogecash.data.groups import group_columns, parse_protected_columns
from mogecash.data.missing import mask_declared_values, mask_special_codes
from mogecash.data.roles import read_weights
from mogecash.data.splits import encode_subject_ids
from mogecash.data.table import Table
from mogecash.evaluation.sensitive_features import (
    add_intersection_column,
    build_sensitive_features,
    check_reference_intersection,
    read_sensitive_features,
)
from mogecash.metrics.contingency import check_column_count
from mogecash.metrics.labels import GroupedLabels
from mogecash.metrics.plugins import check_sample_weight_support
from mogecash.utils.errors import InputError
from mogecash.utils.typing import Floats
from mogecash.workflows import audit_input


@dataclass(frozen=True)
class DecisionSource:
    """Where the audited decisions come from: the column `predictions`, or the model at `model_path`.

    With a `cutoff` or a `rate`, the column holds scores.
    """

    predictions: str | None = None
    cutoff: float | None = None
    rate: float | None = None
    lower_is_better: bool = False
    model_path: Path | None = None
    model_id: str | None = None

    @property
    def has_scores(self) -> bool:
        """Whether `predictions` holds scores, which are to be cut."""
        return self.cutoff is not None or self.rate is not None


@dataclass(frozen=True)
class PreparedAudit:
    """The `table` with its types and missing values, its groups and decisions, and notes for the user."""

    table: Table
    labels: GroupedLabels
    decisions: audit_input.AuditInput
    notes: list[str]


def check_audit_options(config: RunConfig, source: DecisionSource) -> None:
    """Raise an InputError unless `config` and `source` describe one set of decisions and some groups."""
    if (source.predictions is None) == (source.model_path is None) or (
        source.model_id and not source.model_path
    ):
        raise InputError(
            "Give either --predictions COL, or --model RUN_OR_MODEL with an optional --model-id."
        )
    has_two_cuts = source.cutoff is not None and source.rate is not None
    if (
        has_two_cuts
        or (source.model_path and source.has_scores)
        or (source.lower_is_better and not source.has_scores)
    ):
        raise InputError(
            "A column of scores in --predictions takes one of --cutoff and --rate. A model has its own."
        )
    if config.positive_decision is not None and (source.model_path or source.has_scores):
        raise InputError(
            "--positive-decision is for a column of decisions in --predictions. "
            "Leave it out for scores and for --model."
        )
    if config.weight:
        check_sample_weight_support(config.plugins)
    if not (config.protected or config.group_probabilities):
        raise InputError("--protected is empty. Name one or more columns, or give --group-probabilities.")
    check_group_probabilities(config)


def prepare_audit(table: Table, config: RunConfig, source: DecisionSource) -> PreparedAudit:
    """Read the groups that `config` names, and the decisions that `source` gives, from `table`."""
    table = mask_declared_values(table.declare_dtypes(config.categorical, config.numeric), config.missing)
    estimated = fit_estimated_groupings(table, config.group_probabilities)
    protected_names, tests = parse_protected_columns(
        table, remove_estimated_names(table, config.protected, estimated)
    )
    audit_names = remove_estimated_names(table, config.audit or (), estimated)
    sensitive_names = list(dict.fromkeys([*protected_names, *map(table.find_column_name, audit_names)]))
    check_column_count(len(sensitive_names))
    groupings = group_columns(table, sensitive_names, config.numeric, tests)
    table = mask_special_codes(table, {grouping.name: grouping.missing_codes for grouping in groupings})
    columns = build_sensitive_features(table, groupings, len(protected_names), config.reference, estimated)
    if config.intersections:
        columns = add_intersection_column(columns)
    weights = read_weights(table, config.weight and table.find_column_name(config.weight))
    subject_ids = (
        encode_subject_ids(table, table.find_column_name(config.group_by)) if config.group_by else None
    )
    decisions = _read_decisions(table, config, source, weights)
    labels = GroupedLabels(
        decisions.y,
        read_sensitive_features(table, groupings, columns, estimated),
        None,
        weights,
        subject_ids,
        config.cost,
        decisions.is_labeled,
    )
    notes = [*table.notes, *decisions.notes, *check_reference_intersection(labels.cells)]
    notes += [
        f"{grouping.name} has fewer than two groups to compare."
        for grouping in groupings
        if len(grouping.levels) < 2
    ]
    notes += [note for grouping in estimated for note in grouping.describe_estimates()]
    return PreparedAudit(table, labels, decisions, notes)


def _read_decisions(
    table: Table, config: RunConfig, source: DecisionSource, weights: Floats | None
) -> audit_input.AuditInput:
    if source.model_path:
        return audit_input.apply_saved_model(
            table, source.model_path, source.model_id, config.target, config.positive, config.plugins
        )
    assert source.predictions is not None
    if not source.has_scores:
        return audit_input.read_decision_column(
            table, source.predictions, config.target, config.positive, config.positive_decision
        )
    cut = source.cutoff, source.rate
    return audit_input.read_score_column(
        table, source.predictions, config.target, config.positive, cut, source.lower_is_better, weights
    )

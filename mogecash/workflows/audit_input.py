"""Builds the decisions, scores and outcomes to audit, from a column of a table or from a saved model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mogecash.data.column import Column
from mogecash.data.decisions import choose_decision_labels
from mogecash.data.table import Table
from mogecash.data.target import Target, choose_target, find_labeled_rows
from mogecash.evaluation.problem_notes import describe_distant_rate
from mogecash.evaluation.ranking import SortedScores
from mogecash.models.drift import Bins
from mogecash.utils.errors import InputError, make_positive_label_error
from mogecash.utils.text import format_list
from mogecash.utils.typing import Bools, Floats, Ints

if TYPE_CHECKING:
    from mogecash.models.input_validation import ColumnAnomalies
    from mogecash.models.metadata import BundleMetadata

_RATE_TOLERANCE = 0.001  # A smaller difference from --rate does not show in a percentage with one decimal.


@dataclass(frozen=True)
class AuditInput:
    """The decisions to audit. `y` counts only where `is_labeled`, since a declined applicant has no outcome."""

    target: Target
    y: Bools
    is_labeled: Bools
    decisions: Bools
    scores: Floats | None = None
    notes: list[str] = field(default_factory=list)
    # The training bins and the new values.
    drift_inputs: dict[str, tuple[Bins, Floats]] = field(default_factory=dict)
    probabilities: Floats | None = None
    has_comparable_score_bins: bool = True

    def take_rows(self, row_indices: Ints) -> "AuditInput":
        """Return the rows at `row_indices`."""
        return replace(
            self,
            y=self.y[row_indices],
            is_labeled=self.is_labeled[row_indices],
            decisions=self.decisions[row_indices],
            scores=None if self.scores is None else self.scores[row_indices],
            drift_inputs={
                name: (bins, values[row_indices]) for name, (bins, values) in self.drift_inputs.items()
            },
            probabilities=None if self.probabilities is None else self.probabilities[row_indices],
        )


def read_decision_column(
    table: Table, name: str, target: str | None, positive: str | None, positive_decision: str | None
) -> AuditInput:
    """Return the decisions in the column `name` of `table`, with the outcomes in the column `target`, if any.

    `positive` names the favourable outcome, and `positive_decision` the favourable decision.
    """
    name = table.find_column_name(name)
    labels = _choose_outcome_labels(table, target, positive)
    if labels is None and positive_decision is not None:
        labels = _make_partial_labels(table, name, target, positive)
    if labels is None:
        labels = choose_target(table, name, positive)
        if target is None:
            return AuditInput(labels, *_read_outcomes(table, None, labels), labels.encode_labels(table))
        labels = replace(labels, name=table.find_column_name(target))
    if positive_decision is None and labels.is_score(table[name]):
        raise InputError(
            f"{name!r} holds scores, not decisions. Say where to cut them with --cutoff or --rate."
        )
    decisions = choose_decision_labels(table, name, labels, positive_decision).encode_labels(table)
    return AuditInput(labels, *_read_outcomes(table, target, labels), decisions)


def read_score_column(
    table: Table,
    name: str,
    target: str | None,
    positive: str | None,
    cut: tuple[float | None, float | None],
    lower_is_better: bool,
    weights: Floats | None,
) -> AuditInput:
    """Return the decisions of the scores in the column `name` of `table`. `cut` holds --cutoff and --rate.

    `target` and `positive` are as in `read_decision_column`. `lower_is_better` says that the scores measure risk, and
    `weights` count toward the rate.
    """
    name = table.find_column_name(name)
    cutoff, rate = cut
    for option, value in ("--cutoff", cutoff), ("--rate", rate):
        if value is not None and not math.isfinite(value):
            raise InputError(f"{option} must be a finite number, not {value}.")
    labels = _choose_outcome_labels(table, target, positive)
    labels = labels or _make_partial_labels(table, name, target, positive)
    y, is_labeled = _read_outcomes(table, target, labels)
    if not labels.is_positive_label_explicit:
        raise make_positive_label_error("Which way a score points", labels.labels)
    scores = _read_scores(table, name)
    sign = -1 if lower_is_better else 1
    # A probability of the unfavourable label becomes one of the favourable label.
    oriented_scores = 1 - scores if lower_is_better else scores
    if cutoff is None:
        assert rate is not None
        decisions = oriented_scores > SortedScores(oriented_scores, weights).find_threshold(rate)
        cutoff = sign * (sign * scores[decisions]).min(initial=np.inf)
    else:
        decisions = sign * scores >= sign * cutoff
    note = _describe_cutoff(cutoff, lower_is_better)
    if _has_reversed_scores(oriented_scores[is_labeled], y[is_labeled]):
        note += " Those rows have the worse outcomes: check --positive and --lower-is-better."
    notes = [note]
    if rate is not None:
        notes += _explain_missed_rate(scores, sign, decisions, weights, rate)
        if is_labeled.any():
            notes += describe_distant_rate(rate, float(y[is_labeled].mean()), labels)
    return AuditInput(labels, y, is_labeled, decisions, oriented_scores, notes)


def _read_scores(table: Table, name: str) -> Floats:
    scores = table[name].get_numbers()
    if np.isnan(scores).any():
        row_index = int(np.isnan(scores).argmax())
        raise InputError(
            f"{name!r} holds {table[name].get_cell(row_index)!r} in data row {row_index + 1}. "
            "A score is a number in every row."
        )
    return scores


def _describe_cutoff(cutoff: float, lower_is_better: bool) -> str:
    if not math.isfinite(cutoff):
        return "No row gets the favourable decision."
    return f"Scores of {cutoff:g} or {'less' if lower_is_better else 'more'} get the favourable decision."


def _has_reversed_scores(scores: Floats, y: Bools) -> bool:
    """Return whether the rows whose `y` is favourable have the lower mean of `scores`."""
    has_both_labels = y.any() and not y.all()
    return bool(has_both_labels and scores[y].mean() < scores[~y].mean())


def _choose_outcome_labels(table: Table, target: str | None, positive: str | None) -> Target | None:
    """Return the labels of the column `target`, or None unless its known outcomes are of two classes or more."""
    if not target:
        return None
    labeled_table = table.take_rows(find_labeled_rows(table[table.find_column_name(target)], positive))
    if len(labeled_table[table.find_column_name(target)].counts) < 2:
        return None
    return choose_target(labeled_table, target, positive)


def _make_partial_labels(table: Table, name: str, target: str | None, positive: str | None) -> Target:
    """Return labels for an audit of the column `name` in which `target` has one class of outcome, or none."""
    if not target or not find_labeled_rows(table[table.find_column_name(target)], positive).any():
        return Target(name, positive or "selected", "not selected")
    column = table[table.find_column_name(target)]
    if positive is None:
        raise InputError(
            f"Every known outcome in {target!r} is the same. Name the favourable label with --positive."
        )
    other_labels = column.take_rows(
        find_labeled_rows(column, positive) & (column.match_labels([positive]) < 0)
    ).get_labels()
    return Target(
        table.find_column_name(target), positive, other_labels[0] if other_labels else f"not {positive}"
    )


def _read_outcomes(table: Table, target: str | None, labels: Target) -> tuple[Bools, Bools]:
    """Return whether each row's outcome in the column `target` is favourable, and whether it is known."""
    if not target:
        return np.zeros(len(table), bool), np.zeros(len(table), bool)
    return labels.read_outcomes(table, table.find_column_name(target))


def _explain_missed_rate(
    scores: Floats, sign: int, decisions: Bools, weights: Floats | None, rate: float
) -> list[str]:
    """Return a note if `decisions` do not select `rate` of the rows. `sign` is -1 if low `scores` are better."""
    actual_rate = np.average(decisions, weights=weights)
    if abs(actual_rate - rate) < _RATE_TOLERANCE:
        return []
    if actual_rate > rate:
        boundary_score = sign * (sign * scores[decisions]).min()
    else:
        boundary_score = sign * (sign * scores[~decisions]).max()
    is_tied = scores == boundary_score
    reason = "a row cannot be selected in part"
    if is_tied.sum() > 1:
        other_rate = np.average(decisions ^ is_tied, weights=weights)
        reason = (
            f"{is_tied.sum():,} rows are tied at the score {boundary_score:g}, and tied rows share a decision. "
            f"The other decision for them would select {other_rate:.1%}"
        )
    return [f"{actual_rate:.1%} of rows are selected, not the {rate:.1%} of --rate: {reason}."]


def apply_saved_model(
    table: Table,
    source: Path,
    model_id: str | None,
    target: str | None,
    positive: str | None,
    plugins: Sequence[str],
) -> AuditInput:
    """Return the decisions on `table` of the model `model_id` in the run directory or exported file `source`.

    Without `model_id`, it is the model that `pick` chooses. `target` and `positive` default to the model's own, and
    `plugins` are the classes that it needs.
    """
    from mogecash.selection.model_selection import pick_default_model
    from mogecash.storage.model_files import load_models
    from mogecash.storage.run_directory import RunDirectory

    models = load_models(source, plugins)
    if model_id is None and source.is_dir():
        model_id = pick_default_model(RunDirectory(source)).model.id
    model_id = models.resolve_model_id(model_id or models.model_ids[0])
    model = models.metadata.models[model_id]
    labels = models.target
    notes = [f"Auditing {model_id} ({models.mode} mode).", *models.describe_unknown_groups(table)]
    training_data = models.metadata.origin.data
    if len(table) == training_data.row_count and table.compute_digest() == training_data.digest:
        notes.append("The model was fitted on this table, so these figures flatter it. Prefer new rows.")
    # An audit exists to show how the rows have changed, so a change does not stop it.
    (margins,), anomalies = models.decision_function(table, [model_id], allow_changes=True)
    notes += map(_describe_anomalies, anomalies)
    notes += _describe_drift_limits(model.score_bins)
    if not target and table.has_column(labels.name):
        target = labels.name
    y, is_labeled = _read_outcomes(table, target, labels)
    audit_input = AuditInput(
        target=labels,
        y=y,
        is_labeled=is_labeled,
        decisions=margins > 0,
        scores=margins + model.rule.threshold,
        notes=notes,
        drift_inputs=_collect_drift_inputs(models.metadata, model.score_bins, margins, table),
        probabilities=models.compute_probabilities(model_id, margins, table) if model.calibration else None,
        has_comparable_score_bins=_has_comparable_bins(model.score_bins),
    )
    return audit_input if positive is None else _set_positive_label(audit_input, positive)


def _describe_anomalies(anomalies: "ColumnAnomalies") -> str:
    if anomalies.change_description:
        return f"Column {anomalies.name!r} has changed as a whole: it {anomalies.change_description}."
    return f"Cells of {anomalies}."


def _has_comparable_bins(score_bins: Bins | None) -> bool:
    # Format 3 binned the scores of single folds, which can be spread unlike those of the saved average.
    return score_bins is not None and "row_count" in score_bins


def _describe_drift_limits(score_bins: Bins | None) -> list[str]:
    """Return a note if a model with `score_bins` is from a format that limits the measurement of drift."""
    if score_bins is None:
        return [
            "This model is from a release that kept no record of its training rows, so drift is not shown."
        ]
    if not _has_comparable_bins(score_bins):
        return [
            "This model is from a release whose record of scores can overstate their drift, "
            "so only columns are marked as drifted."
        ]
    return []


def _collect_drift_inputs(
    metadata: "BundleMetadata", score_bins: Bins | None, margins: Floats, table: Table
) -> dict[str, tuple[Bins, Floats]]:
    """Return the training bins and the new values of the score, and of each feature that `table` has."""
    from mogecash.storage.index_schema import decode_origin_config

    if score_bins is None or metadata.feature_bins is None:
        return {}
    # Format 3 stored no size with its bins.
    train_fraction = 1 - decode_origin_config(metadata.origin).test_size
    defaults = {"row_count": round(metadata.origin.data.row_count * train_fraction)}
    inputs = {"score": (defaults | score_bins, margins)}
    for feature, bins in zip(metadata.schema.features, metadata.feature_bins, strict=True):
        if table.has_column(feature.name):
            values = feature.encode_column(table[feature.name]).values.astype(np.float32)
            inputs[f"column {feature.name}"] = (defaults | bins, values)
    return inputs


def _set_positive_label(audit_input: AuditInput, positive: str) -> AuditInput:
    """Return `audit_input` with `positive` as its favourable label, which may reverse a model that named none."""
    labels = audit_input.target
    [label_index] = Column.from_text([positive]).match_labels(labels.labels)
    if label_index == 1:
        return replace(audit_input, target=replace(labels, is_positive_label_explicit=True))
    if labels.is_positive_label_explicit:
        raise InputError(
            f"--positive {positive!r} does not fit the model: its favourable label is {labels.positive_label!r}."
        )
    if label_index < 0:
        raise InputError(
            f"--positive {positive!r} does not fit the model: its labels are {format_list(labels.labels)}."
        )
    assert audit_input.scores is not None
    return replace(
        audit_input,
        target=Target(labels.name, labels.negative_label, labels.positive_label),
        y=~audit_input.y & audit_input.is_labeled,
        decisions=~audit_input.decisions,
        scores=1 - audit_input.scores,
        probabilities=None if audit_input.probabilities is None else 1 - audit_input.probabilities,
    )

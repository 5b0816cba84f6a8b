"""Builds the table that `mogecash predict` writes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mogecash.data.table import Table
from mogecash.learners import DEFAULT_THRESHOLD
from mogecash.models.attribution import compute_model_contributions, describe_baseline
from mogecash.models.chunks import choose_thread_count
from mogecash.models.decisions import Decisions
from mogecash.models.reasons import DecisionExplainer, ReasonRequest
from mogecash.models.saved import EncodedBatch, ModelBundle
from mogecash.models.shapley import Contributions
from mogecash.utils.progress import ProgressCallback, ignore_progress
from mogecash.utils.text import escape_csv_cell

_SCORE_DECIMALS = 9
_PROBABILITY_DECIMALS = 12


@dataclass(frozen=True)
class OutputColumns:
    """What to write beside each decision. If `is_named_by_model`, each column's name starts with its model's id."""

    has_scores: bool = False
    has_probabilities: bool = False
    has_contributions: bool = False
    reasons: ReasonRequest | None = None
    id_column: str | None = None
    is_named_by_model: bool = False


def predict_table(
    models: ModelBundle,
    table: Table,
    model_ids: Sequence[str],
    output: OutputColumns,
    allow_changes: bool,
    rate: float | None = None,
    on_progress: ProgressCallback = ignore_progress,
) -> tuple[pd.DataFrame, list[str]]:
    """Return the `output` columns of each of `model_ids` for the rows of `table`, and notes for the user.

    A `rate` is the share of the rows to select, in place of each model's threshold. Unless `allow_changes` is set, a
    column that has changed as a whole raises an InputError. `on_progress` is told of each stage.
    """
    thread_count = choose_thread_count(len(table))
    on_progress("Encoding the rows")
    batch, anomalies = models.encode_table(table, model_ids, allow_changes)
    notes = [
        *table.notes,
        *(f"Cells of {anomaly}." for anomaly in anomalies),
        *models.describe_unknown_groups(table),
    ]
    all_decisions = [
        Decisions.from_threshold(margins)
        if rate is None
        else Decisions.from_rate(margins, rate, table, models.schema.names)
        for margins in models.compute_margins(batch, model_ids, thread_count, on_progress)
    ]
    all_contributions = _compute_required_contributions(
        models, batch, model_ids, all_decisions, output, on_progress
    )
    labels = models.target.labels
    columns: dict[str, Any] = {}
    for model_id, decisions, contributions in zip(model_ids, all_decisions, all_contributions, strict=True):
        columns[model_id if output.is_named_by_model else "prediction"] = pd.Categorical.from_codes(
            decisions.is_selected.astype(int), list(map(escape_csv_cell, labels))
        )
        details = _build_score_columns(models, model_id, decisions, table, output)
        model_notes = []
        if rate is not None:
            model_notes += [decisions.describe_selection(rate, labels), decisions.describe_ties()]
            model_notes += decisions.list_rate_warnings(rate, labels)
        if output.reasons:
            explainer = DecisionExplainer(models, model_id, table, batch, thread_count)
            reasons = explainer.explain_decisions(
                decisions, output.reasons, contributions and contributions.values, on_progress
            )
            details |= {name: _escape_cells(cells) for name, cells in reasons.to_columns().items()}
            model_notes += reasons.notes
        if output.has_contributions and contributions:
            details |= _build_contribution_columns(contributions, models.schema.names)
            baseline_row = describe_baseline(models, model_id)
            notes.append(
                f"The baseline is {baseline_row}, which {model_id} scores {contributions.baseline:.4f}."
            )
        prefix = f"{model_id}_" if output.is_named_by_model else ""
        columns |= {prefix + name: values for name, values in details.items()}
        notes += [f"{model_id}: {note}" if output.is_named_by_model else note for note in model_notes]
    predictions = pd.DataFrame(columns)
    if output.id_column is not None:
        id_name = table.find_column_name(output.id_column)
        id_texts = _escape_cells(np.array(table[id_name].values.text.to_pylist(), object))
        predictions.insert(0, escape_csv_cell(id_name), id_texts[table[id_name].codes], allow_duplicates=True)
    return predictions, notes


def _compute_required_contributions(
    models: ModelBundle,
    batch: EncodedBatch,
    model_ids: Sequence[str],
    all_decisions: Sequence[Decisions],
    output: OutputColumns,
    on_progress: ProgressCallback,
) -> Sequence[Contributions | None]:
    """Return the contributions to `batch` of each of `model_ids`. They are NaN in rows where `output` needs none."""
    is_required = np.full(len(batch.matrix), output.has_contributions)
    if output.reasons:
        for decisions in all_decisions:
            is_required |= output.reasons.find_explained_rows(decisions)
    if not is_required.any():
        return [None] * len(model_ids)
    required_rows = batch.take_rows(np.flatnonzero(is_required))
    thread_count = choose_thread_count(len(required_rows.matrix))
    all_contributions = compute_model_contributions(
        models, required_rows, model_ids, thread_count, on_progress
    )
    for index, (baseline, required_values) in enumerate(all_contributions):
        values = np.full(batch.matrix.shape, np.nan)
        values[is_required] = required_values
        all_contributions[index] = Contributions(baseline, values)
    return all_contributions


def _build_score_columns(
    models: ModelBundle, model_id: str, decisions: Decisions, table: Table, output: OutputColumns
) -> dict[str, Any]:
    columns = {}
    if output.has_scores:
        columns["score"] = np.round(decisions.margins + DEFAULT_THRESHOLD, _SCORE_DECIMALS)
    if output.has_probabilities:
        probabilities = models.compute_probabilities(model_id, decisions.margins, table)
        columns["probability"] = probabilities.round(_PROBABILITY_DECIMALS)
    return columns


def _build_contribution_columns(contributions: Contributions, feature_names: Sequence[str]) -> dict[str, Any]:
    rounded = contributions.values.T.round(_SCORE_DECIMALS) + 0.0  # Adding zero turns -0.0 into 0.0.
    columns = {f"contribution:{name}": values for name, values in zip(feature_names, rounded, strict=True)}
    return {"baseline": round(contributions.baseline, _SCORE_DECIMALS), **columns}


def _escape_cells(cells: Any) -> Any:
    """Return the array of text `cells`, each escaped for a spreadsheet."""
    codes, distinct_cells = pd.factorize(cells)
    return np.array(list(map(escape_csv_cell, distinct_cells)), object)[codes]

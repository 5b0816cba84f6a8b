"""Gives the reasons for decisions: the columns that moved each row's score most toward the decision that was made."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from mogecash.data.column import Column
from mogecash.data.reason_wording import WordingReader
from mogecash.data.risk import find_adverse_label_index, find_risk_label_index
from mogecash.data.table import Table
from mogecash.data.target import Target
from mogecash.models.attribution import compute_model_contributions
from mogecash.models.background import build_background_rows
from mogecash.models.decisions import Decisions
from mogecash.models.directions import Direction, find_directions
from mogecash.models.reason_text import NO_DIRECTION, ReasonFormatter
from mogecash.models.saved import EncodedBatch, ModelBundle
from mogecash.utils.errors import InputError, make_positive_label_error
from mogecash.utils.progress import ProgressCallback, ignore_progress
from mogecash.utils.text import format_list
from mogecash.utils.typing import Bools, Floats, Ints

DEFAULT_REASON_COUNT = 4
CUTOFF_REASON = "(cutoff)"  # Stands for a column's name in a row that no column explains.
_CUTOFF_TEXTS = ("the score did not pass the cutoff", "the score passed the cutoff")
_DRAW_TEXT = "the score was tied at the cutoff, and a random draw decided"
_ROUNDING_TOLERANCE = 1e-7  # A smaller contribution is no reason.
_MAX_REASON_COUNT = 10_000


@dataclass(frozen=True)
class ReasonRequest:
    """Asks for `count` reasons for each decision whose index in the target's labels is in `label_indices`.

    `wording` has the user's own text by column. It applies to the first of `label_indices`.
    """

    count: int
    label_indices: tuple[int, ...]
    wording: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_options(cls, models: ModelBundle, count: int, reasons_for: Any = None) -> "ReasonRequest":
        """Check a request to `models`. `reasons_for` is a label, "all", or None for the adverse decision."""
        if type(count) is not int or not 1 <= count <= _MAX_REASON_COUNT:
            raise InputError(f"Ask for 1 to {_MAX_REASON_COUNT:,} reasons, not {count!r}.")
        label_indices = _choose_label_indices(models.target, reasons_for)
        models.get_background()  # Raises for a model that cannot be explained, whatever the decisions are.
        return cls(count, label_indices)

    def with_wording(
        self, source: str | Path | Mapping[Any, Any], models: ModelBundle, table: Table
    ) -> "ReasonRequest":
        """Return this request with the wording in `source`, which may name any column of `models` or `table`."""
        roles = models.metadata.origin.roles
        withheld_names = [*roles.protected, *roles.audit, *roles.excluded_columns] if roles else []
        reader = WordingReader(models.schema.names, [*withheld_names, *table.names])
        return replace(self, wording=reader.read_wording(source))

    def find_explained_rows(self, decisions: Decisions) -> Bools:
        """Return whether each of `decisions` gets reasons."""
        return np.isin(decisions.is_selected, self.label_indices)


@dataclass(frozen=True)
class Reasons:
    """The column `names` and the `texts` of the reasons, by (row, rank), and `notes` on them for the user."""

    names: Any
    texts: Any
    notes: list[str]

    def to_columns(self) -> dict[str, Any]:
        """Return the output columns reason1, reason2 and so on, and then reason1_text and so on."""
        names = {f"reason{rank}": values for rank, values in enumerate(self.names.T, 1)}
        return names | {f"reason{rank}_text": values for rank, values in enumerate(self.texts.T, 1)}


class DecisionExplainer:
    """Explains the decisions of `model_id` for `table`, which `batch` encodes, using up to `threads` threads."""

    def __init__(
        self, models: ModelBundle, model_id: str, table: Table, batch: EncodedBatch, threads: int
    ) -> None:
        self._models = models
        self._model_id = model_id
        self._table = table
        self._batch = batch
        self._threads = threads
        background_matrix = build_background_rows(models.get_background())
        unknown_groups = [np.full(len(background_matrix), -1) for _ in models.groupings]
        self._background = EncodedBatch(background_matrix, unknown_groups)
        self._adverse_index = find_adverse_label_index(models.target)
        self._risk_index = find_risk_label_index(models.target)

    def explain_decisions(
        self,
        decisions: Decisions,
        request: ReasonRequest,
        contributions: Floats | None = None,
        on_progress: ProgressCallback = ignore_progress,
    ) -> Reasons:
        """Return the reasons that `request` asks for. A cell is empty where a row has no further reason.

        `contributions` are those of the batch by (row, column), if they are known for the rows that get reasons.
        """
        names = np.full((len(self._table), request.count), "", object)
        texts = names.copy()
        wording_notes = []
        for label_index in request.label_indices:
            row_indices = np.flatnonzero(decisions.is_selected == label_index)
            if not len(row_indices):
                continue
            wording = request.wording if label_index == request.label_indices[0] else {}
            if contributions is None:
                values = self._compute_contributions(self._batch.take_rows(row_indices))
            else:
                values = contributions[row_indices]
            column_indices = self._rank_columns(values, label_index, wording)[:, : request.count]
            formatter = ReasonFormatter(
                self._describe_effect(label_index), label_index == self._adverse_index
            )
            reason_columns = column_indices[column_indices >= 0]
            for column_index in np.unique(reason_columns).tolist():
                on_progress("Wording the reasons", float(np.mean(reason_columns < column_index)))
                positions, ranks = np.nonzero(column_indices == column_index)
                reason_rows = row_indices[positions]
                feature = self._models.schema.features[column_index]
                column = self._table[feature.name].take_rows(reason_rows)
                directions = self._find_directions(column_index, reason_rows, decisions, label_index)
                column_wording = wording.get(feature.name)
                names[reason_rows, ranks] = feature.name
                texts[reason_rows, ranks] = formatter.format_reasons(
                    feature, column, directions, column_wording
                )
                if column_wording and "{default}" not in column_wording:
                    wording_notes += _describe_opposite_directions(feature.name, directions)
            unexplained_rows = row_indices[column_indices[:, 0] < 0]
            names[unexplained_rows, 0] = CUTOFF_REASON
            texts[unexplained_rows, 0] = _CUTOFF_TEXTS[label_index]
            texts[unexplained_rows[decisions.is_drawn[unexplained_rows]], 0] = _DRAW_TEXT
        return Reasons(names, texts, self._list_notes(names, decisions, request) + wording_notes)

    def _compute_contributions(self, batch: EncodedBatch) -> Floats:
        return compute_model_contributions(self._models, batch, [self._model_id], self._threads)[0].values

    def _rank_columns(self, contributions: Floats, label_index: int, wording: Mapping[str, str]) -> Ints:
        """Return each row's columns by how far their `contributions` lead toward `label_index`; -1 if they do not."""
        sign = _get_sign(label_index)
        shared_indices = _group_by_wording(self._models.schema.names, wording)
        support = _merge_columns(sign * contributions, shared_indices)
        # A strict cutoff declines rows that are above average in every column.
        is_unexplained = support.max(axis=1) <= _ROUNDING_TOLERANCE
        if is_unexplained.any():
            background_support = sign * self._compute_contributions(self._background)
            differences = _subtract_weaker_rows(sign * contributions[is_unexplained], background_support)
            support[is_unexplained] = _merge_columns(differences, shared_indices)
        column_indices = np.argsort(-support, axis=1, kind="stable")
        is_reason = np.take_along_axis(support, column_indices, axis=1) > _ROUNDING_TOLERANCE
        return np.where(is_reason, column_indices, -1)

    def _find_directions(
        self, column_index: int, row_indices: Ints, decisions: Decisions, label_index: int
    ) -> Ints:
        """Return the Direction of `column_index` in the `row_indices` that `decisions` give `label_index`."""
        feature = self._models.schema.features[column_index]
        directions = np.full(len(row_indices), NO_DIRECTION)
        sign = _get_sign(label_index)

        def compute_support(batch: EncodedBatch) -> Floats:
            return sign * self._models.compute_margins(batch, [self._model_id], self._threads)[0]

        if feature.value_format:
            # The batch lacks a protected column that only moves the threshold, so the cells are read again.
            numbers = feature.encode_column(self._table[feature.name].take_rows(row_indices)).values
            is_number = ~np.isnan(numbers)
            if is_number.any():
                batch = self._batch.take_rows(row_indices[is_number])
                batch.matrix[:, column_index] = numbers[is_number]
                support = sign * decisions.margins[row_indices[is_number]]
                directions[is_number] = find_directions(
                    compute_support, batch, support, column_index, self._background
                )
        return directions

    def _describe_effect(self, label_index: int) -> str:
        """Return what a reason for the decision `label_index` did."""
        if self._risk_index is None:
            return "raised the score" if label_index else "lowered the score"
        return "raised the risk" if label_index == self._risk_index else "lowered the risk"

    def _list_notes(self, names: Any, decisions: Decisions, request: ReasonRequest) -> list[str]:
        """Return notes on which `decisions` have reasons, and on the reasons in `names` that lack a wording."""
        labels = self._models.target.labels
        notes = [
            f"Reasons are given where the prediction is {labels[index]!r}, in "
            f"{np.count_nonzero(decisions.is_selected == index):,} of {len(names):,} rows. "
            f"They name what {self._describe_effect(index)}."
            for index in request.label_indices
        ]
        if len(request.label_indices) == 1:
            other_label = labels[1 - request.label_indices[0]]
            notes[0] += f" For the others, use --reasons-for {other_label!r} or --reasons-for 'all'."
        if request.wording:
            worded_names = set(names[decisions.is_selected == request.label_indices[0]].flat)
            if missing_names := sorted(worded_names - {"", CUTOFF_REASON, *request.wording}):
                notes.append(
                    f"--reason-text has no wording for {format_list(missing_names)}, so the default is used."
                )
        return notes


def _choose_label_indices(target: Target, reasons_for: Any) -> tuple[int, ...]:
    """Return the indices in `target.labels` of the decisions that `reasons_for` names, with the adverse one first."""
    if reasons_for is not None:
        label_index = int(target.classify_rows(Column.from_text([str(reasons_for)]))[0])
        if label_index >= 0:
            return (label_index,)
        if reasons_for != "all":
            raise InputError(
                f"--reasons-for is 'all' or one of {format_list(target.labels)}, not {reasons_for!r}."
            )
    if not target.is_positive_label_explicit:
        raise make_positive_label_error(
            "Which decision is adverse, and so gets reasons,",
            target.labels,
            "Give one label to --reasons-for, or run the search again with",
        )
    adverse_index = find_adverse_label_index(target)
    return (adverse_index,) if reasons_for is None else (adverse_index, 1 - adverse_index)


def _describe_opposite_directions(name: str, directions: Ints) -> list[str]:
    """Return a note if the `directions` of the worded column `name` are both high and low."""
    high_count = np.isin(directions, [Direction.HIGH, Direction.RELATIVELY_HIGH]).sum()
    low_count = np.isin(directions, [Direction.LOW, Direction.RELATIVELY_LOW]).sum()
    if not (high_count and low_count):
        return []
    return [
        f"{name!r} is a reason by being high in {high_count:,} rows and by being low in {low_count:,}, and all get "
        "the same wording. Give it a wording with no direction or with {default}, or search again with --monotone."
    ]


def _get_sign(label_index: int) -> int:
    """Return the sign of a contribution that leads toward the label at `label_index`."""
    return 1 if label_index else -1


def _group_by_wording(names: Iterable[str], wording: Mapping[str, str]) -> list[Ints]:
    """Return the indices in `names` of each set of columns that share a `wording`, whatever its case."""
    indices_by_text = defaultdict(list)
    for index, name in enumerate(names):
        if name in wording:
            indices_by_text[wording[name].casefold().rstrip(".")].append(index)
    return [np.array(indices) for indices in indices_by_text.values() if len(indices) > 1]


def _merge_columns(support: Floats, shared_indices: Iterable[Ints]) -> Floats:
    """Return `support` with each row's total over each of `shared_indices` moved to the largest of those columns."""
    merged = support.copy()
    for indices in shared_indices:
        values = support[:, indices]
        merged[:, indices] = 0
        merged[np.arange(len(support)), indices[values.argmax(axis=1)]] = values.sum(axis=1)
    return merged


def _subtract_weaker_rows(support: Floats, background_support: Floats) -> Floats:
    """Return each row of `support` minus the mean of the rows of `background_support` with a smaller total, if any."""
    sorted_rows = background_support[np.argsort(background_support.sum(axis=1), kind="stable")]
    weaker_counts = np.searchsorted(sorted_rows.sum(axis=1), support.sum(axis=1) - _ROUNDING_TOLERANCE)
    cumulative_totals = np.vstack([np.zeros(support.shape[1]), sorted_rows.cumsum(axis=0)])
    return support - cumulative_totals[weaker_counts] / np.maximum(weaker_counts, 1)[:, None]

"""Saved models, which map a table's raw columns to decisions. A run directory and an exported file hold the same."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from mogecash.data.schema import Schema
from mogecash.data.splits import Split
from mogecash.data.table import Table
from mogecash.models.calibration import Calibration
from mogecash.models.input_validation import ColumnAnomalies, read_rows
from mogecash.models.membership import build_estimated_membership, build_known_membership
from mogecash.models.metadata import BundleMetadata
from mogecash.models.plain_fit import AnyFit, PlainFit
from mogecash.models.rules import DecisionRule
from mogecash.models.small_batch import SmallBatchEncoder
from mogecash.utils.errors import InputError, find_model_index
from mogecash.utils.progress import ProgressCallback, ignore_progress
from mogecash.utils.typing import Floats, Ints

if TYPE_CHECKING:  # It imports scikit-learn, which a PlainFit does without.
    from mogecash.models.fit import FoldEnsemble

_NOT_EXPLAINABLE = (
    "This model is from a release that stored nothing for probabilities or reasons. "
    "Add them with: mogecash refit RUN_OR_MODEL --data FILE"
)


class EncodedBatch(NamedTuple):
    """Rows as a model reads them: a schema's `matrix`, and in aware mode the `group_codes` of each protected column."""

    matrix: Floats
    group_codes: list[Ints]

    def take_rows(self, row_indices: Ints) -> "EncodedBatch":
        """Return a copy of the rows at `row_indices`."""
        return EncodedBatch(self.matrix[row_indices], [codes[row_indices] for codes in self.group_codes])


class ModelBundle:
    """The models that `metadata` describes.

    `load_fit` returns a fit by its name, and is called at most once for each. `load_split` returns the rows that
    the models were fitted on, or None if they are unknown. `load_plain_fit` returns the same fit as plain arrays, or
    None if it has no such form.
    """

    def __init__(
        self,
        metadata: BundleMetadata,
        load_fit: Callable[[str], "FoldEnsemble"],
        load_split: Callable[[], Split | None] = lambda: None,
        load_plain_fit: Callable[[str], PlainFit | None] = lambda name: None,
    ) -> None:
        self.metadata = metadata
        self.load_split = load_split
        self.mode = metadata.mode
        self.target = metadata.target
        self.schema = metadata.schema
        self.groupings = list(metadata.groupings)
        self.groups = list(metadata.groups)
        self.model_ids = list(metadata.models)
        self._load_fit = load_fit
        self._loaded_fits: dict[str, FoldEnsemble] = {}
        self._load_plain_fit = load_plain_fit
        self._scorers: dict[str, AnyFit] = {}
        self._small_batch_encoder = SmallBatchEncoder(self.schema, self.groupings)

    @property
    def has_header(self) -> bool | None:
        """True if a file of new rows needs a header; None if the columns are only numbered, so it is optional."""
        return None if all(re.fullmatch(r"column\d+", name) for name in self.schema.names) else True

    def resolve_model_id(self, model_id: str) -> str:
        """Return the stored spelling of `model_id`, or raise InputError if there is no such model."""
        return self.model_ids[find_model_index(self.model_ids, model_id)]

    def get_estimator(self, name: str) -> "FoldEnsemble":
        """Return the fit called `name`, and load it on first use."""
        if name not in self._loaded_fits:
            self._loaded_fits[name] = self._load_fit(name)
        return self._loaded_fits[name]

    def get_scorer(self, name: str) -> AnyFit:
        """Return the fit called `name` in the form that is quickest to load: plain arrays, or else its estimators."""
        if name not in self._scorers:
            self._scorers[name] = self._load_plain_fit(name) or self.get_estimator(name)
        return self._scorers[name]

    def list_fit_names(self, model_ids: Iterable[str]) -> list[str]:
        """Return the names of the fits that `model_ids` need, with those for membership if a rule has offsets."""
        models = [self.metadata.models[model_id] for model_id in model_ids]
        names = [name for model in models for name, _ in model.members]
        if any(model.rule.offsets for model in models):
            names += [name for group_names in self.metadata.membership_fit_names for name in group_names]
        return list(dict.fromkeys(names))

    def decision_function(
        self, table: Table, model_ids: Sequence[str], thread_count: int = 1, allow_changes: bool = False
    ) -> tuple[Floats, list[ColumnAnomalies]]:
        """Return the (model, row) margins of `model_ids` on `table`, and the anomalies of its columns.

        A margin is positive exactly where the decision is favourable. Rows are scored in `thread_count` threads.
        Unless `allow_changes`, a column that has changed as a whole since training raises InputError.
        """
        batch, anomalies = self.encode_table(table, model_ids, allow_changes)
        return self.compute_margins(batch, model_ids, thread_count), anomalies

    def encode_table(
        self, table: Table, model_ids: Sequence[str], allow_changes: bool
    ) -> tuple[EncodedBatch, list[ColumnAnomalies]]:
        """Return `table` as `model_ids` read it, and the anomalies of its columns. See `decision_function`."""
        matrix, anomalies = self.read_features(table, model_ids, allow_changes)
        return EncodedBatch(matrix, self._encode_groups(table)), anomalies

    def compute_margins(
        self,
        batch: EncodedBatch,
        model_ids: Sequence[str],
        thread_count: int = 1,
        on_progress: ProgressCallback = ignore_progress,
    ) -> Floats:
        """Return the (model, row) margins of `model_ids` on `batch`, using up to `thread_count` threads."""
        fit_names = self.list_fit_names(model_ids)
        fit_scores = {}
        for index, name in enumerate(fit_names):
            on_progress("Scoring the rows", index / len(fit_names))
            fit_scores[name] = self.get_scorer(name).predict_scores(batch.matrix, thread_count)
        membership = self._compute_membership(fit_scores, batch.group_codes, len(batch.matrix))
        margins = []
        for model_id in model_ids:
            model = self.metadata.models[model_id]
            scores = np.sum([weight * fit_scores[name] for name, weight in model.members], axis=0)
            margins.append(model.rule.compute_margins(scores, membership))
        return np.array(margins)

    def compute_small_batch_margins(self, frame: pd.DataFrame, model_id: str) -> Floats | None:
        """Return the margins of `model_id` if `frame` is a small batch without anomalies, and else None."""
        encoded = self._small_batch_encoder.encode_rows(frame, self._find_used_features([model_id]))
        if encoded is None:
            return None
        return self.compute_margins(EncodedBatch(*encoded), [model_id])[0]

    def get_rule(self, model_id: str) -> DecisionRule:
        """Return the decision rule of `model_id`."""
        return self.metadata.models[model_id].rule

    def compute_fit_weights(self, model_id: str) -> dict[str, float]:
        """Return the weight of each fit in the score of `model_id`, by name.

        The score is that weighted sum, plus a constant and, in aware mode, the shifts of the row's groups.
        """
        model = self.metadata.models[model_id]
        weights = dict(model.members)
        for names, offset in zip(self.metadata.membership_fit_names, model.rule.offsets, strict=False):
            weights |= dict.fromkeys(names, -offset / len(names))
        return weights

    def compute_probabilities(self, model_id: str, margins: Floats, table: Table) -> Floats:
        """Return the probability of the favourable label for each row of `table`, from the `margins` of `model_id`."""
        return self.get_calibration(model_id).predict_probabilities(margins, self._encode_groups(table))

    def get_calibration(self, model_id: str) -> Calibration:
        """Return the curve that maps the margins of `model_id` to probabilities."""
        calibration = self.metadata.models[model_id].calibration
        if calibration is None:
            raise InputError(_NOT_EXPLAINABLE)
        return calibration

    def get_background(self) -> list[list[Any]]:
        """Return the summary of the training rows that reasons need, or raise InputError if none was stored."""
        if self.metadata.background is None:
            raise InputError(_NOT_EXPLAINABLE)
        return self.metadata.background

    def describe_unknown_groups(self, table: Table) -> list[str]:
        """Return a note for each protected column in which `table` has groups that an aware model does not know."""
        notes = []
        for grouping, codes in zip(self.groupings, self._encode_groups(table), strict=True):
            if row_count := int((codes < 0).sum()):
                notes.append(
                    f"{row_count} of {len(table)} rows have a blank, rare or unseen {grouping.name!r}. "
                    "They get the average cutoff."
                )
        return notes

    def read_features(
        self, table: Table, model_ids: Sequence[str], allow_changes: bool
    ) -> tuple[Floats, list[ColumnAnomalies]]:
        """Return `table` as a feature matrix, and the anomalies of its columns. See `decision_function`.

        The features that `model_ids` do not use are NaN, so `table` may lack them.
        """
        features = self.schema.features
        used_indices = self._find_used_features(model_ids)
        used_schema = Schema(tuple(features[index] for index in used_indices))
        used_matrix, anomalies = read_rows(used_schema, table, allow_changes)
        if len(used_indices) == len(features):
            return used_matrix, anomalies
        matrix = np.full((len(table), len(features)), np.nan, np.float32)
        matrix[:, used_indices] = used_matrix
        return matrix, anomalies

    def _encode_groups(self, table: Table) -> list[Ints]:
        return [grouping.encode_groups(table) for grouping in self.groupings]

    def _compute_membership(
        self, fit_scores: dict[str, Floats], group_codes: Sequence[Ints], row_count: int
    ) -> Floats:
        if self.mode == "aware":
            return build_known_membership(self.groups, group_codes, row_count)
        # The membership fits are scored only if some rule has offsets.
        estimates = [
            [fit_scores[name] for name in names]
            for names in self.metadata.membership_fit_names
            if names[0] in fit_scores
        ]
        return build_estimated_membership(estimates, row_count)

    def _find_used_features(self, model_ids: Sequence[str]) -> list[int]:
        feature_count = len(self.schema.features)
        used_indices: set[int] = set()
        for name in self.list_fit_names(model_ids):
            used_indices |= self.get_scorer(name).get_column_indices(feature_count)
        return sorted(used_indices)

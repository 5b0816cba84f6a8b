"""Saved models in Python: `load` opens a run directory or an exported model."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, fields
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mogecash.config.run_config import parse_option
from mogecash.config.spelling import translate_error_options, translate_option_names
from mogecash.data.table import Table
from mogecash.metrics.constraints import MetricConstraint, build_constraints
from mogecash.models.anomalies import select_unexpected_anomalies
from mogecash.models.attribution import compute_model_contributions
from mogecash.models.calibration import Calibration
from mogecash.models.chunks import choose_thread_count
from mogecash.models.decisions import Decisions, parse_rate
from mogecash.models.reasons import DEFAULT_REASON_COUNT, DecisionExplainer, ReasonRequest
from mogecash.models.saved import EncodedBatch, ModelBundle
from mogecash.models.small_batch import SmallBatchEncoder
from mogecash.report.card import format_scorecard_csv
from mogecash.report.perverse_effects import format_effect_lines
from mogecash.selection import model_selection
from mogecash.storage.front import ParetoFront, PerverseEffect
from mogecash.storage.model_files import load_models
from mogecash.storage.outputs import write_output
from mogecash.storage.run_directory import RunDirectory
from mogecash.utils.errors import InputError
from mogecash.utils.frames import WEIGHT_COLUMN, as_frame, check_row_alignment, join_sensitive_features
from mogecash.utils.process_state import preserve_process_state
from mogecash.utils.typing import Floats, Ints
from mogecash.workflows import export as export_workflow

Bounds = Mapping[str, float] | None


@contextmanager
def wrap_python_call() -> Iterator[None]:
    """Leave the caller's process-wide state as it was, and spell the options in any error as Python does."""
    with translate_error_options(), preserve_process_state():
        yield


class Predictor:
    """The saved models of a run, or one exported model.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The two labels, sorted.
    """

    classes_: Any
    _models: ModelBundle
    _small_batch_encoder: SmallBatchEncoder
    _calibrations: dict[str, Calibration]
    _favorable_index: int
    _front: ParetoFront | None = None
    _run_limits: tuple[MetricConstraint, ...] = ()
    _picked_id: str | None = None

    @property
    def front_(self) -> pd.DataFrame:
        """The table of front.csv, indexed by id. An exported model has none."""
        table = pd.DataFrame(self._get_front().to_rows()).set_index("id")
        metric_columns = table.columns[2:-1]
        return table.astype(dict.fromkeys(metric_columns, float))

    @property
    def perverse_effects_(self) -> pd.DataFrame:
        """A row for each perverse effect of each model, indexed by id. An exported model has no such table."""
        models = self._get_front().models
        if any(model.perverse_effects is None for model in models):
            raise AttributeError("This run is from a release that did not check for perverse effects.")
        rows = [
            {"id": model.id, **asdict(effect)} for model in models for effect in model.perverse_effects or ()
        ]
        columns = ["id", *(field.name for field in fields(PerverseEffect))]
        return pd.DataFrame(rows, columns=columns).set_index("id")

    @translate_error_options()
    def pick(
        self,
        max: Bounds = None,
        min: Bounds = None,
        confidence: float = model_selection.DEFAULT_CONFIDENCE,
        min_rows: int | None = None,
    ) -> str:
        """Choose the model that later calls use, as `mogecash pick` does, and warn of its perverse effects.

        Parameters
        ----------
        max, min : mapping of str to float, optional
            Upper and lower bounds, by metric. The default is those of the run.
        confidence : float, default=0.9
            How sure to be that the bounds hold on new rows. At 0.5, the estimates alone decide.
        min_rows : int, optional
            Groups with fewer validation rows are left out of the bounds.

        Returns
        -------
        str
            The id of the chosen model.

        Raises
        ------
        NoModelError
            If no model meets the bounds.
        """
        front = self._get_front()
        upper_bounds = parse_option("upper_bounds", max or ())
        lower_bounds = parse_option("lower_bounds", min or ())
        limits = build_constraints(upper_bounds, lower_bounds, front.registry) or self._run_limits
        model = model_selection.pick(front, limits, confidence, min_rows).model
        if lines := format_effect_lines(front, model):
            warnings.warn("\n".join(lines).replace("--monotone auto", 'monotone="auto"', 1), stacklevel=3)
        self._picked_id = model.id
        return model.id

    def decision_function(
        self, X: Any, *, sensitive_features: Any = None, model: str | None = None, allow_changes: bool = False
    ) -> Floats:
        """Return each row's signed distance from the decision threshold.

        Parameters
        ----------
        X : DataFrame, array or dict
            The rows, with the columns that the model was fitted on.
        sensitive_features : DataFrame, Series or array, optional
            The protected columns, if `X` lacks them. Only an aware model reads them.
        model : str, optional
            The id of a model on the front. The default is the picked model.
        allow_changes : bool, default=False
            Whether to decide even if a whole column is unlike the training table's, or a number cannot be read.

        Returns
        -------
        ndarray of shape (n_samples,)
            Positive where the decision is `classes_[1]`.
        """
        margins = self._compute_margins(X, sensitive_features, model, allow_changes)
        return margins if self._favorable_index else -margins

    def predict(
        self,
        X: Any,
        *,
        sensitive_features: Any = None,
        model: str | None = None,
        allow_changes: bool = False,
        rate: float | None = None,
    ) -> Any:
        """Return each row's decision.

        Parameters
        ----------
        X : DataFrame, array or dict
            The rows, with the columns that the model was fitted on.
        sensitive_features : DataFrame, Series or array, optional
            The protected columns, if `X` lacks them. Only an aware model reads them.
        model : str, optional
            The id of a model on the front. The default is the picked model.
        allow_changes : bool, default=False
            Whether to decide even if a whole column is unlike the training table's, or a number cannot be read.
        rate : float, optional
            The share of the rows to select, by score, in place of the model's threshold. A warning says if a random
            draw broke a tie.

        Returns
        -------
        ndarray of shape (n_samples,)
            One of `classes_` for each row.
        """
        margins = self._compute_margins(X, sensitive_features, model, allow_changes)

        def read_table() -> Table:
            return Table.from_frame(self._read_frame(X, sensitive_features))

        is_selected = self._make_decisions(margins, read_table, rate).is_selected
        return self.classes_[np.where(is_selected, self._favorable_index, 1 - self._favorable_index)]

    def predict_proba(
        self, X: Any, *, sensitive_features: Any = None, model: str | None = None, allow_changes: bool = False
    ) -> Floats:
        """Return calibrated probabilities. Decisions do not cut them at a half.

        Parameters
        ----------
        X : DataFrame, array or dict
            The rows, with the columns that the model was fitted on.
        sensitive_features : DataFrame, Series or array, optional
            The protected columns, if `X` lacks them. Only an aware model reads them.
        model : str, optional
            The id of a model on the front. The default is the picked model.
        allow_changes : bool, default=False
            Whether to decide even if a whole column is unlike the training table's, or a number cannot be read.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            A column for each of `classes_`.
        """
        margins = self._compute_margins(X, sensitive_features, model, allow_changes)
        model_id = self._resolve_model_id(model)
        if model_id not in self._calibrations:  # Decoding one costs as much as scoring a row.
            with translate_error_options():
                self._calibrations[model_id] = self._models.get_calibration(model_id)
        group_codes = self._read_group_codes(X, sensitive_features)
        probabilities = self._calibrations[model_id].predict_probabilities(margins, group_codes)
        if self._favorable_index:
            return np.column_stack([1 - probabilities, probabilities])
        return np.column_stack([probabilities, 1 - probabilities])

    def score(self, X: Any, y: Any, sample_weight: Any = None, **options: Any) -> float:
        """Return the accuracy of the decisions.

        Parameters
        ----------
        X : DataFrame, array or dict
            The rows, with the columns that the model was fitted on.
        y : array-like of shape (n_samples,)
            The true labels. They are reduced to two classes as in training, so they may be the grades or amounts
            that `positive` merged.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row.
        **options
            The keyword arguments of `predict`.

        Returns
        -------
        float
            The weighted fraction of decisions that match `y`.
        """
        is_selected = self.predict(X, **options) == self.classes_[self._favorable_index]
        target = self._models.target
        with wrap_python_call():
            frame = as_frame(X)
            labels = np.asarray(check_row_alignment(y, X, frame, "y")).reshape(-1)
            if len(labels) != len(frame):
                raise InputError("y has several columns. Give one value for each row of X.")
            if sample_weight is not None:
                sample_weight = check_row_alignment(sample_weight, X, frame, WEIGHT_COLUMN)
            outcome_table = Table.from_frame(pd.DataFrame({target.name: labels}))
            is_favorable, is_labeled = target.read_outcomes(outcome_table)
            weights = is_labeled * np.ravel(1.0 if sample_weight is None else sample_weight)
            if not weights.any():
                raise InputError(
                    "y has no outcome in any row with a weight. Give rows whose labels are known."
                )
            return float(np.average(is_selected == is_favorable, weights=weights))

    def contributions(
        self, X: Any, *, sensitive_features: Any = None, model: str | None = None, allow_changes: bool = False
    ) -> pd.DataFrame:
        """Return what each column adds to each row's score.

        Parameters
        ----------
        X : DataFrame, array or dict
            The rows, with the columns that the model was fitted on.
        sensitive_features : DataFrame, Series or array, optional
            The protected columns, if `X` lacks them. Only an aware model reads them.
        model : str, optional
            The id of a model on the front. The default is the picked model.
        allow_changes : bool, default=False
            Whether to decide even if a whole column is unlike the training table's, or a number cannot be read.

        Returns
        -------
        DataFrame
            A column for each feature, then "(baseline)". A row that adds up to over 0.5 is selected.
        """
        model_id = self._resolve_model_id(model)
        frame = self._read_frame(X, sensitive_features)
        _, batch = self._encode_frame(frame, model_id, allow_changes)
        with wrap_python_call():
            thread_count = choose_thread_count(len(frame))
            [result] = compute_model_contributions(self._models, batch, [model_id], thread_count)
            values = np.column_stack([result.values, np.full(len(frame), result.baseline)])
            return pd.DataFrame(values, frame.index, [*self._models.schema.names, "(baseline)"])

    def reasons(
        self,
        X: Any,
        count: int = DEFAULT_REASON_COUNT,
        *,
        sensitive_features: Any = None,
        model: str | None = None,
        allow_changes: bool = False,
        rate: float | None = None,
        reasons_for: Any = None,
        reason_text: str | Path | Mapping[str, Any] | None = None,
    ) -> pd.DataFrame:
        """Return the reasons for each adverse decision: the columns that moved the score most toward it.

        Parameters
        ----------
        X : DataFrame, array or dict
            The rows, with the columns that the model was fitted on.
        count : int, default=4
            The most reasons for one row.
        sensitive_features, model, allow_changes, rate
            As in `predict`, whose decisions are explained.
        reasons_for : label or "all", optional
            The decision that gets reasons. The default is the adverse one.
        reason_text : str, Path or mapping, optional
            Your own wording by column, or a file of it. Columns with the same wording count as one reason.

        Returns
        -------
        DataFrame
            The column names reason1, reason2 and so on, and their sentences, reason1_text and so on. A cell is empty
            where a row has no further reason. `attrs["notes"]` says which decision was explained.
        """
        model_id = self._resolve_model_id(model)
        with translate_error_options():
            request = ReasonRequest.from_options(self._models, count, reasons_for)
        frame = self._read_frame(X, sensitive_features)
        table, batch = self._encode_frame(frame, model_id, allow_changes)
        thread_count = choose_thread_count(len(frame))
        with wrap_python_call():
            [margins] = self._models.compute_margins(batch, [model_id], thread_count)
        decisions = self._make_decisions(margins, lambda: table, rate)
        with wrap_python_call():
            if reason_text is not None:
                request = request.with_wording(reason_text, self._models, table)
            explainer = DecisionExplainer(self._models, model_id, table, batch, thread_count)
            reasons = explainer.explain_decisions(decisions, request)
        result = pd.DataFrame(reasons.to_columns(), frame.index)
        result.attrs["notes"] = list(map(translate_option_names, reasons.notes))
        return result

    @wrap_python_call()
    def export(self, path: str | Path, model: str | None = None) -> None:
        """Save one model as one file.

        Parameters
        ----------
        path : str or Path
            The file to write. Its suffix chooses the format: .skops for `load`, .onnx, .sql, or .csv for a scorecard.
        model : str, optional
            The id of a model on the front. The default is the picked model.
        """
        model_id = self._resolve_model_id(model)

        def format_scorecard() -> str:
            front = self._get_front()
            return format_scorecard_csv(front.get_model(model_id), front)

        content = export_workflow.serialize_export(self._models, model_id, Path(path), format_scorecard)
        write_output(Path(path), content)

    def _load_models(self, path: Path, plugins: Sequence[str]) -> None:
        self._models = load_models(path, plugins, preload=True)
        self._small_batch_encoder = SmallBatchEncoder(self._models.schema, self._models.groupings)
        self._calibrations = {}
        self._picked_id = None
        if path.is_dir():
            run_directory = RunDirectory(path)
            self._run_limits = run_directory.config.limits
            self._front = run_directory.front
        self._set_classes(_parse_labels(list(self._models.target.labels)))

    def _set_classes(self, labels: Any) -> None:
        """Answer with the objects in `labels`: the unfavorable label, then the favorable one."""
        self.classes_ = np.sort(labels)
        self._favorable_index = int(self.classes_[1] == labels[1])

    def _compute_margins(
        self, X: Any, sensitive_features: Any, model: str | None, allow_changes: bool
    ) -> Floats:
        """Return each row's margin, which is positive where the decision is favorable, and warn of unusual cells."""
        model_id = self._resolve_model_id(model)
        frame = self._read_frame(X, sensitive_features)
        with wrap_python_call():
            small_batch_margins = self._models.compute_small_batch_margins(frame, model_id)
        if small_batch_margins is not None:
            return small_batch_margins
        _, batch = self._encode_frame(frame, model_id, allow_changes, stacklevel=4)
        with wrap_python_call():
            return self._models.compute_margins(batch, [model_id], choose_thread_count(len(frame)))[0]

    def _read_frame(self, X: Any, sensitive_features: Any) -> pd.DataFrame:
        """Return `X` as a DataFrame, with the columns of any `sensitive_features`."""
        feature_count = getattr(self, "n_features_in_", None)
        # Only their order tells an array's columns apart.
        if feature_count and isinstance(X, np.ndarray) and X.shape[1:] != (feature_count,):
            raise InputError(
                f"X has {X.shape[1] if X.ndim > 1 else 1} features, but {type(self).__name__} is expecting "
                f"{feature_count} features as input. Reshape your data to rows of the columns that it was fitted on."
            )
        with wrap_python_call():
            return join_sensitive_features(X, sensitive_features)[0]

    def _encode_frame(
        self, frame: pd.DataFrame, model_id: str, allow_changes: bool, stacklevel: int = 3
    ) -> tuple[Table, EncodedBatch]:
        """Return `frame` as a table and as `model_id` reads it, and warn of unusual cells at `stacklevel`."""
        with wrap_python_call():
            table = Table.from_frame(frame)
            batch, anomalies = self._models.encode_table(table, [model_id], allow_changes)
            unexpected = select_unexpected_anomalies(self._models.schema, table, anomalies)
            messages = self._models.describe_unknown_groups(table)
        if unexpected:
            messages.insert(0, f"Some cells are unlike those of training. {'; '.join(map(str, unexpected))}.")
        for message in messages:
            warnings.warn(message, stacklevel=stacklevel)
        return table, batch

    def _make_decisions(
        self, margins: Floats, read_table: Callable[[], Table], rate: float | None
    ) -> Decisions:
        """Return the decisions for `margins` at any `rate`, and warn of ties and of a doubtful rate.

        `read_table` returns the rows, which only a `rate` needs.
        """
        if rate is None:
            return Decisions.from_threshold(margins)
        with wrap_python_call():
            rate = parse_rate(rate)
            decisions = Decisions.from_rate(margins, rate, read_table(), self._models.schema.names)
        messages = decisions.list_rate_warnings(rate, self._models.target.labels)
        if decisions.is_drawn.any():
            messages.append(decisions.describe_ties())
        for message in messages:
            warnings.warn(translate_option_names(message), stacklevel=3)
        return decisions

    def _read_group_codes(self, X: Any, sensitive_features: Any) -> list[Ints]:
        """Return the group codes of each protected column that the models read, which is none unless aware."""
        if not self._models.groupings:
            return []
        with wrap_python_call():
            frame = join_sensitive_features(X, sensitive_features)[0]
            if small_batch := self._small_batch_encoder.encode_rows(frame, ()):
                return small_batch[1]
            table = Table.from_frame(frame)
            return [grouping.encode_groups(table) for grouping in self._models.groupings]

    @translate_error_options()
    def _resolve_model_id(self, model: str | None) -> str:
        self._check_fitted()
        if model is not None:
            return self._models.resolve_model_id(model)
        if self._front is None:
            return self._models.model_ids[0]
        return self._picked_id or _pick_default_model(self._front, self._run_limits)

    def _get_front(self) -> ParetoFront:
        self._check_fitted()
        if self._front is None:
            raise AttributeError("An exported model has no front. Load its run directory instead.")
        return self._front

    def _check_fitted(self) -> None:
        """Do nothing, since loaded models are always fitted. FairSearch overrides this."""


def load(path: str | Path, plugins: Sequence[str] = ()) -> Predictor:
    """Open a run directory or an exported model.

    Parameters
    ----------
    path : str or Path
        A run directory, or a .skops file that `export` wrote.
    plugins : sequence of str, optional
        Estimators of your own that the models may hold, each as "module:Class".

    Returns
    -------
    Predictor
        The models, held in memory.
    """
    predictor = Predictor()
    with wrap_python_call():
        predictor._load_models(Path(path), plugins)
    return predictor


@lru_cache(maxsize=8)  # Choosing a model costs more than deciding a row.
def _pick_default_model(front: ParetoFront, limits: tuple[MetricConstraint, ...]) -> str:
    return model_selection.pick(front, limits).model.id


def _parse_labels(labels: list[str]) -> Any:
    """Return `labels` with the type that pandas would give them in a file."""
    if {label.lower() for label in labels} == {"true", "false"}:
        return np.array([label.lower() == "true" for label in labels])
    numbers = pd.to_numeric(labels, errors="coerce")
    return np.array(labels, dtype=object) if np.isnan(numbers).any() else numbers

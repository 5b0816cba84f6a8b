"""The results of a run: each model's metric values, and the counts from which any other metric can be computed."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, cast

import numpy as np
from msgspec import UNSET
from msgspec.structs import astuple

from mogecash.config.run_config import DEFAULT_OBJECTIVES
from mogecash.metrics.contingency import ContingencyTable
from mogecash.metrics.counts import ConfusionCounts, EligibleGroups
from mogecash.metrics.deciles import ScoreDecile
from mogecash.metrics.estimator_gaps import EstimatorGaps, compute_estimator_gaps
from mogecash.metrics.labels import GroupedLabels
from mogecash.metrics.registry import BUILTIN_METRICS, MetricRegistry
from mogecash.storage.files import FORMAT_VERSION
from mogecash.storage.front_schema import (
    StoredDecile,
    StoredEligibleGroups,
    StoredFitDescription,
    StoredFront,
    StoredModelResult,
    StoredPairing,
    StoredPerverseEffect,
    decode_contingency_table,
    encode_contingency_table,
)
from mogecash.storage.scorecard_schema import StoredScorecard
from mogecash.utils.errors import find_model_index
from mogecash.utils.text import format_csv
from mogecash.utils.typing import Bools, Floats

SplitName = Literal["val", "test"]
SPLIT_NAMES: tuple[SplitName, SplitName] = ("val", "test")
DECIMALS = 6


@dataclass(frozen=True)
class PerverseEffect:
    """A model selects `from_rate` of the rows if all have `from_value` in `column`, and `to_rate` with `to_value`.

    That rise is "reversed" if the change makes the favourable outcome less likely, and "unsupported" if the column
    does not predict the outcome. A value is a number, the text of a category or a date, or None for a blank.
    """

    column: str
    kind: Literal["reversed", "unsupported"]
    from_value: float | str | None
    to_value: float | str | None
    from_rate: float
    to_rate: float

    @property
    def rate_change(self) -> float:
        """The rise in the selection rate."""
        return self.to_rate - self.from_rate


@dataclass(frozen=True)
class ModelResult:
    """The results of a model, of the constant reference or of the incumbent.

    `metric_values`, `standard_errors`, `selected_counts` and `incumbent_pairing` are keyed by split name.
    """

    id: str
    learner: str
    configuration: str
    metric_values: dict[str, dict[str, float | None]]  # None where a metric is undefined.
    selected_counts: dict[str, list[list[float]]]  # The favourable decisions by (label, cell).
    # StoredPairing gives the keys.
    incumbent_pairing: dict[str, dict[str, Any]] = field(default_factory=dict)
    formula: str | None = None
    scorecard: dict[str, Any] | None = None  # StoredScorecard gives the keys.
    threshold: float | None = None  # On the learner's own scale. A saved model's score moves it to 0.5.
    # What each group adds to the threshold.
    group_threshold_offsets: dict[str, float] = field(default_factory=dict)
    contains_training_data: bool = False
    importance: dict[str, float] = field(default_factory=dict)
    # For metrics of scores and of plugins.
    standard_errors: dict[str, dict[str, float]] = field(default_factory=dict)
    # The individuals of `history` whose fits it uses.
    individual_ids: list[int] = field(default_factory=list)
    members: list[Any] = field(default_factory=list)  # The name and the weight of each fit.
    calibration: list[Any] = field(default_factory=list)  # By group, on the test rows if there are any.
    deciles: list[ScoreDecile] = field(default_factory=list)  # On the same rows. Formats 1 to 3 have none.
    # The largest first. None for a baseline, and for the models of formats 1 to 3, which were not checked.
    perverse_effects: tuple[PerverseEffect, ...] | None = None

    def get_value(self, split_name: SplitName, metric_name: str) -> float | None:
        """Return the value of `metric_name` on `split_name`, or None if it is undefined or was not measured."""
        return self.metric_values.get(split_name, {}).get(metric_name)


@dataclass(frozen=True, eq=False)
class ParetoFront:
    """The saved models of a run, with the baselines that they are compared with."""

    objectives: tuple[str, ...]  # The metrics that the search optimized.
    metrics: tuple[str, ...]  # The metrics of front.csv.
    evaluation_count: int  # How many scores the search measured on the validation rows.
    contingency_tables: dict[str, ContingencyTable]  # By split name.
    eligible_groups: EligibleGroups
    models: tuple[ModelResult, ...]
    reference: ModelResult
    incumbent: ModelResult | None
    labels: tuple[str, str] = ("0", "1")
    is_positive_label_explicit: bool = True  # Whether the second label is known to be the favourable one.
    min_rows: int | None = None  # None unless the user set it.
    # The best performance that needs no features.
    baseline_values: dict[str, float] = field(default_factory=dict)
    # By fit name. StoredFitDescription gives the keys.
    fit_descriptions: dict[str, Any] = field(default_factory=dict)
    test_counts_all_groups: bool = False  # Formats 1 to 3 applied `eligible_groups` to the test rows too.
    registry: MetricRegistry = BUILTIN_METRICS  # Stored in run.json, not with the front.

    @property
    def primary_objective(self) -> str:
        """The name of the primary objective."""
        return self.registry.get_primary_objective(self.objectives)

    @property
    def multiplicity_factor(self) -> float:
        """The factor that widens a margin of error for the best of many evaluations. docs/benchmarks.md tests it."""
        return math.sqrt(1 + math.log(max(self.evaluation_count, 1)) / 8)

    @property
    def has_unlabeled_rows(self) -> bool:
        """Whether some validation or test rows have no outcome."""
        return any(table.has_unlabeled_rows for table in self.contingency_tables.values())

    def get_model(self, model_id: str) -> ModelResult:
        """Return the model with `model_id`, or raise InputError."""
        return self.models[find_model_index([model.id for model in self.models], model_id)]

    def get_validation_values(self, metric_name: str) -> Floats:
        """Return each model's validation value of `metric_name`, or NaN where it is undefined."""
        return np.array([model.get_value("val", metric_name) for model in self.models], dtype=float)

    def get_counts(
        self, split_name: SplitName, results: tuple[ModelResult, ...] | None = None
    ) -> ConfusionCounts:
        """Return the confusion counts of `results`, or of all the models, on `split_name`."""
        selected_counts = np.stack(
            [result.selected_counts[split_name] for result in results or self.models], axis=-1
        )
        table = self.contingency_tables[split_name]
        counts_all_groups = split_name == "test" and self.test_counts_all_groups
        eligible_groups = table.find_eligible_groups(1) if counts_all_groups else self.eligible_groups
        return ConfusionCounts(table, selected_counts.astype(float), eligible_groups)

    def compute_approval_shares(self, model: ModelResult, split_name: SplitName) -> dict[str, float | None]:
        """Return the fractions of the favourable decisions of `model` on `split_name` that are untried, by name.

        "unlabelled_share" goes to rows without an outcome, and "swap_in_share" to rows that the incumbent declines.
        The result is empty if every row of the run has an outcome.
        """
        if not self.has_unlabeled_rows:
            return {}
        shares: dict[str, float | None] = {"unlabelled_share": None}
        if split_name in self.contingency_tables:
            [share] = self.get_counts(split_name, (model,)).compute_unlabeled_shares()
            shares["unlabelled_share"] = round_value(share)
        if self.incumbent:
            shares["swap_in_share"] = model.incumbent_pairing.get(split_name, {}).get("swap_in_share")
        return shares

    def compute_estimator_gaps(self, model: ModelResult, split_name: SplitName) -> EstimatorGaps:
        """Return the gaps of `model` between the estimated groups of `split_name`, by each estimator."""
        table = self.contingency_tables.get(split_name)
        if not (table and table.probabilities):
            return {}
        return compute_estimator_gaps(
            self.get_counts(split_name, (model,)), self.registry.select_metrics(self.metrics)
        )

    def to_rows(self) -> list[dict[str, Any]]:
        """Return the rows of front.csv."""
        return [self._build_row(model) for model in self.models]

    def to_csv(self) -> str:
        """Return the text of front.csv."""
        return format_csv(
            [{name: _format_cell(value) for name, value in row.items()} for row in self.to_rows()]
        )

    def _build_row(self, model: ModelResult) -> dict[str, Any]:
        row: dict[str, Any] = {"id": model.id, "learner": model.learner, "configuration": model.configuration}
        for split_name in SPLIT_NAMES:
            for metric_name in self.metrics:
                row[f"{split_name}_{metric_name}"] = model.get_value(split_name, metric_name)
            for name, value in self.compute_approval_shares(model, split_name).items():
                row[f"{split_name}_{name}"] = value
            for name, values in self.compute_estimator_gaps(model, split_name).items():
                for estimator, value in values.items():
                    row[f"{split_name}_{name}_{estimator}"] = None if value is None else round_value(value)
        row["individuals"] = " ".join(map(str, model.individual_ids))
        return row


def encode_front(front: ParetoFront) -> StoredFront:
    """Return the content of front.json for `front`."""
    eligible_groups = tuple(
        StoredEligibleGroups(column_index, rate, is_eligible.tolist())
        for (column_index, rate), is_eligible in front.eligible_groups.items()
    )
    return StoredFront(
        objectives=front.objectives,
        metrics=front.metrics,
        evaluation_count=front.evaluation_count,
        contingency_tables={
            name: encode_contingency_table(table) for name, table in front.contingency_tables.items()
        },
        eligible_groups=eligible_groups,
        models=tuple(map(_encode_result, front.models)),
        reference=_encode_result(front.reference),
        incumbent=_encode_result(front.incumbent) if front.incumbent else None,
        labels=front.labels,
        is_positive_label_explicit=front.is_positive_label_explicit,
        min_rows=front.min_rows,
        baseline_values=front.baseline_values,
        fit_descriptions=cast(dict[str, StoredFitDescription], front.fit_descriptions),
        test_counts_all_groups=front.test_counts_all_groups,
        format_version=FORMAT_VERSION,
    )


def decode_front(stored: StoredFront, registry: MetricRegistry) -> ParetoFront:
    """Return the front that `stored` holds, whose metrics `registry` describes."""
    return ParetoFront(
        objectives=stored.objectives,
        metrics=stored.metrics,
        evaluation_count=stored.evaluation_count,
        contingency_tables={
            name: decode_contingency_table(table) for name, table in stored.contingency_tables.items()
        },
        eligible_groups={
            (item.column_index, item.rate): np.array(item.is_eligible) for item in stored.eligible_groups
        },
        models=tuple(map(_decode_result, stored.models)),
        reference=_decode_result(stored.reference),
        incumbent=_decode_result(stored.incumbent) if stored.incumbent else None,
        labels=stored.labels,
        is_positive_label_explicit=stored.is_positive_label_explicit,
        min_rows=stored.min_rows,
        baseline_values=stored.baseline_values,
        fit_descriptions=stored.fit_descriptions,
        test_counts_all_groups=stored.test_counts_all_groups,
        registry=registry,
    )


def count_selected(labels: GroupedLabels, decisions: Bools | Floats) -> list[list[float]]:
    """Return the number of favourable `decisions` by (label, cell) of `labels`, as a ModelResult stores it."""
    selected_counts = labels.count_decisions(decisions[None]).selected[..., 0]
    is_integral = labels.weights is None and not (selected_counts % 1).any()
    return (selected_counts.astype(int) if is_integral else selected_counts).tolist()


def round_value(value: float) -> float | None:
    """Return `value` as a front stores it: rounded, or None if it is not finite."""
    return round(float(value), DECIMALS) if np.isfinite(value) else None


def list_table_metrics(*objectives: str) -> tuple[str, ...]:
    """Return the metrics of front.csv for a run with these `objectives`."""
    return tuple(dict.fromkeys([*DEFAULT_OBJECTIVES, *objectives, "selection_rate"]))


def _encode_result(result: ModelResult) -> StoredModelResult:
    return StoredModelResult(
        id=result.id,
        learner=result.learner,
        configuration=result.configuration,
        metric_values=result.metric_values,
        selected_counts=result.selected_counts,
        incumbent_pairing=cast(dict[str, StoredPairing], result.incumbent_pairing),
        formula=result.formula,
        scorecard=cast(StoredScorecard | None, result.scorecard),
        threshold=result.threshold,
        group_threshold_offsets=result.group_threshold_offsets,
        contains_training_data=result.contains_training_data,
        importance=result.importance,
        standard_errors=result.standard_errors,
        individual_ids=result.individual_ids,
        members=result.members,
        calibration=result.calibration,
        perverse_effects=UNSET
        if result.perverse_effects is None
        else tuple(map(_encode_effect, result.perverse_effects)),
        deciles=[StoredDecile(*decile) for decile in result.deciles] or UNSET,
    )


def _decode_result(stored: StoredModelResult) -> ModelResult:
    return ModelResult(
        id=stored.id,
        learner=stored.learner,
        configuration=stored.configuration,
        metric_values=stored.metric_values,
        selected_counts=stored.selected_counts,
        incumbent_pairing={
            split_name: dict(pairing) for split_name, pairing in stored.incumbent_pairing.items()
        },
        formula=stored.formula,
        scorecard=dict(stored.scorecard) if stored.scorecard else None,
        threshold=stored.threshold,
        group_threshold_offsets=stored.group_threshold_offsets,
        contains_training_data=stored.contains_training_data,
        importance=stored.importance,
        standard_errors=stored.standard_errors,
        individual_ids=stored.individual_ids,
        members=stored.members,
        calibration=stored.calibration,
        perverse_effects=None
        if stored.perverse_effects is UNSET
        else tuple(map(_decode_effect, stored.perverse_effects)),
        deciles=[ScoreDecile(*astuple(decile)) for decile in stored.deciles or ()],
    )


def _encode_effect(effect: PerverseEffect) -> StoredPerverseEffect:
    return StoredPerverseEffect(
        column=effect.column,
        kind=effect.kind,
        from_value=effect.from_value,
        to_value=effect.to_value,
        from_rate=effect.from_rate,
        to_rate=effect.to_rate,
    )


def _decode_effect(stored: StoredPerverseEffect) -> PerverseEffect:
    return PerverseEffect(
        stored.column, stored.kind, stored.from_value, stored.to_value, stored.from_rate, stored.to_rate
    )


def _format_cell(value: Any) -> Any:
    return f"{value:.{DECIMALS}f}".rstrip("0").rstrip(".") if isinstance(value, float) else value

"""The schema of front.json.

A default is what an earlier format meant by leaving the key out. A field that is UNSET has no key.
Dictionaries "by split" have the keys "val" and, if the run had test rows, "test".
"""

from typing import Any, Literal, TypedDict

import numpy as np
from msgspec import UNSET, Struct, UnsetType, field

from mogecash.metrics.contingency import ContingencyTable, SensitiveFeature
from mogecash.storage.files import Number
from mogecash.storage.scorecard_schema import StoredScorecard

CountMatrix = list[list[Number]]
"""Counts, or sums of weights, by (label, cell)."""


class StoredSensitiveFeature(Struct, frozen=True, kw_only=True):
    """The stored form of a SensitiveFeature."""

    name: str
    levels: tuple[str, ...]
    is_protected: bool = field(name="protected")
    reference_level: int | None = field(default=None, name="reference")
    component_indices: tuple[int, ...] = field(default=(), name="components")
    is_estimated: bool | UnsetType = field(default=UNSET, name="estimated")


class StoredContingencyTable(Struct, frozen=True, kw_only=True):
    """The stored form of a ContingencyTable."""

    columns: tuple[StoredSensitiveFeature, ...]
    costs: tuple[Number, Number] | None = None
    codes: list[list[int]]
    sizes: CountMatrix
    unweighted_counts: CountMatrix | UnsetType = field(default=UNSET, name="heads")
    # By (label, cell). Format 3 stores it by cell alone.
    effective_sample_ratio: list[list[float] | float] | UnsetType = field(default=UNSET, name="worth")
    # The index of each estimated column, with its mean probabilities by (cell, group).
    probabilities: list[tuple[int, list[list[float]]]] | UnsetType = UNSET


class StoredEligibleGroups(Struct, frozen=True, array_like=True):
    """Which groups of a protected column have enough rows to measure `rate`."""

    column_index: int
    rate: Literal["selection", "true_positive", "false_positive"]
    is_eligible: list[bool]


class StoredPairing(TypedDict, total=False):
    """A model against the incumbent on one split.

    "both" counts the rows that both select, and "correlations" is between the errors of their metrics of scores.
    On test rows the model is cut at the incumbent's rate, where it has the counts "selected" and the "values".
    "swap_in_share" is the fraction of the rows that the saved model selects which the incumbent declines.
    "shared_auc_gain" is the model's AUC minus the incumbent's on the rows that both select, if some lack an outcome.
    """

    both: CountMatrix
    correlations: dict[str, float]
    swap_in_share: float
    shared_auc_gain: float | None
    selected: CountMatrix
    values: dict[str, float | None]


class StoredFitDescription(TypedDict, total=False):
    """What the report shows of a fit: the "texts" of its trees, or table "rows" with the number of "more" rows."""

    kind: str
    texts: list[str]
    rows: list[list[str | Number]]
    more: int


class StoredDecile(Struct, frozen=True):
    """The stored form of a ScoreDecile."""

    first_score: float
    last_score: float
    row_count: int = field(name="rows")
    selection_rate: float
    labeled_count: int = field(name="labelled_rows")
    outcome_rate: float | None
    effective_size: float


class StoredPerverseEffect(Struct, frozen=True, kw_only=True):
    """The stored form of a PerverseEffect."""

    column: str
    kind: Literal["reversed", "unsupported"]
    from_value: float | str | None
    to_value: float | str | None
    from_rate: float
    to_rate: float


class StoredModelResult(Struct, frozen=True, kw_only=True):
    """The stored form of a ModelResult."""

    id: str
    learner: str
    configuration: str
    metric_values: dict[str, dict[str, Number | None]] = field(name="figures")  # By split.
    selected_counts: dict[str, CountMatrix] = field(name="selected")  # By split.
    incumbent_pairing: dict[str, StoredPairing] = field(default_factory=dict, name="paired")  # By split.
    formula: str | None = None
    scorecard: StoredScorecard | None = field(default=None, name="card")
    threshold: float | None = field(default=None, name="cutoff")
    group_threshold_offsets: dict[str, Number] = field(default_factory=dict, name="group_cutoffs")
    contains_training_data: bool = field(default=False, name="holds_rows")
    importance: dict[str, float] = field(default_factory=dict)
    standard_errors: dict[str, dict[str, float]] = field(default_factory=dict, name="errors")  # By split.
    individual_ids: list[int] = field(default_factory=list, name="individuals")
    members: list[tuple[str, Number]] = field(default_factory=list, name="parts")
    # A group's name, row count, mean probability, outcome rate, calibration error, and that error by chance.
    calibration: list[tuple[str, int, float, float, float, float]] = field(default_factory=list)
    deciles: list[StoredDecile] | UnsetType = UNSET
    perverse_effects: tuple[StoredPerverseEffect, ...] | UnsetType = UNSET  # UNSET if it was not checked.


class StoredFront(Struct, frozen=True, kw_only=True):
    """The content of front.json."""

    objectives: tuple[str, ...]
    metrics: tuple[str, ...]
    evaluation_count: int = field(name="tried")
    contingency_tables: dict[str, StoredContingencyTable] = field(name="cells")  # By split.
    eligible_groups: tuple[StoredEligibleGroups, ...] = field(name="counted")
    models: tuple[StoredModelResult, ...]
    reference: StoredModelResult
    incumbent: StoredModelResult | None
    labels: tuple[str, str]
    is_positive_label_explicit: bool = field(default=True, name="stated")
    min_rows: int | None = None
    baseline_values: dict[str, Number] = field(default_factory=dict, name="constant")
    fit_descriptions: dict[str, StoredFitDescription] = field(default_factory=dict, name="fits")
    test_counts_all_groups: bool = False
    format_version: int = field(name="format")


def encode_contingency_table(table: ContingencyTable) -> StoredContingencyTable:
    """Return the stored form of `table`."""
    return StoredContingencyTable(
        columns=tuple(map(_encode_sensitive_feature, table.columns)),
        costs=table.costs,
        codes=table.codes.tolist(),
        sizes=table.sizes.tolist(),
        unweighted_counts=UNSET if table.unweighted_counts is None else table.unweighted_counts.tolist(),
        effective_sample_ratio=UNSET
        if table.effective_sample_ratio is None
        else table.effective_sample_ratio.tolist(),
        probabilities=[(index, values.tolist()) for index, values in table.probabilities.items()] or UNSET,
    )


def decode_contingency_table(stored: StoredContingencyTable) -> ContingencyTable:
    """Return the ContingencyTable that `stored` holds."""
    return ContingencyTable(
        columns=tuple(map(_decode_sensitive_feature, stored.columns)),
        codes=np.array(stored.codes),
        sizes=np.array(stored.sizes),
        unweighted_counts=_decode_optional_array(stored.unweighted_counts),
        effective_sample_ratio=_decode_optional_array(stored.effective_sample_ratio),
        costs=stored.costs,
        probabilities={index: np.array(values) for index, values in stored.probabilities or ()},
    )


def _encode_sensitive_feature(feature: SensitiveFeature) -> StoredSensitiveFeature:
    return StoredSensitiveFeature(
        name=feature.name,
        levels=feature.levels,
        is_protected=feature.is_protected,
        reference_level=feature.reference_level,
        component_indices=feature.component_indices,
        is_estimated=feature.is_estimated or UNSET,
    )


def _decode_sensitive_feature(stored: StoredSensitiveFeature) -> SensitiveFeature:
    return SensitiveFeature(
        name=stored.name,
        levels=stored.levels,
        is_protected=stored.is_protected,
        reference_level=stored.reference_level,
        component_indices=stored.component_indices,
        is_estimated=bool(stored.is_estimated),
    )


def _decode_optional_array(values: list[Any] | UnsetType) -> np.ndarray | None:
    return None if values is UNSET else np.array(values)

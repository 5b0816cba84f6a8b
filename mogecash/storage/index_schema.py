"""The schema of index.json, which describes the models of a run or of an exported file.

A default is what an earlier format meant by leaving the key out. A field that is UNSET has no key.
"""

from typing import NotRequired, TypedDict, cast

import msgspec
from msgspec import UNSET, Struct, UnsetType, field

from mogecash.config.run_config import RunConfig
from mogecash.data.groups import Grouping
from mogecash.data.notation import ValueFormat
from mogecash.data.roles import Roles
from mogecash.data.schema import Feature, Schema
from mogecash.models.calibration import Calibration
from mogecash.models.membership import Group
from mogecash.models.metadata import BundleMetadata, ModelMetadata
from mogecash.models.origin import DataSource, ModelOrigin
from mogecash.models.rules import DecisionRule
from mogecash.storage.config_schema import StoredConfig, decode_config, encode_config
from mogecash.storage.files import FORMAT_VERSION, Number, to_json_object
from mogecash.storage.roles_schema import (
    StoredRoles,
    StoredTarget,
    decode_roles,
    decode_target,
    encode_roles,
    encode_target,
)
from mogecash.storage.run_schema import (
    StoredDataSource,
    decode_data_source,
    decode_optional,
    encode_data_source,
    encode_optional,
)


class StoredValueFormat(Struct, frozen=True, kw_only=True):
    """The stored form of a ValueFormat."""

    convention: str = field(name="way")
    unit: str = ""
    last_year: int = 2049
    percent_factor: Number = field(default=0.01, name="percent")


class StoredFeature(Struct, frozen=True, kw_only=True):
    """The stored form of a Feature."""

    name: str
    value_format: StoredValueFormat | None = field(name="notation")
    categories: tuple[str, ...]
    merged_categories: tuple[str, ...] = field(default=(), name="merged")
    known_fraction: float = field(default=0.0, name="known_share")
    value_range: tuple[Number, Number] | None = field(default=None, name="range")
    min_magnitude: float = field(default=0.0, name="least")
    threshold: Number | None = field(default=None, name="cut")
    missing_codes: tuple[Number, ...] = ()
    missing_labels: tuple[str, ...] = ()
    merged_sets: tuple[tuple[str, ...], ...] = ()
    reads_text_as_missing: bool = False


class StoredSchema(Struct, frozen=True):
    """The stored form of a Schema."""

    features: tuple[StoredFeature, ...]


class StoredGrouping(Struct, frozen=True, kw_only=True):
    """The stored form of a Grouping."""

    name: str
    levels: tuple[str, ...]
    edges: tuple[Number, ...]
    value_format: StoredValueFormat = field(name="notation")
    is_condition: bool = field(default=False, name="test")
    missing_codes: tuple[Number, ...] = ()
    missing_labels: tuple[str, ...] = ()


class StoredGroup(Struct, frozen=True, array_like=True):
    """The stored form of a Group."""

    column_index: int
    level: int
    baseline_level: int
    fraction: float


class StoredRule(Struct, frozen=True, kw_only=True):
    """The stored form of a DecisionRule."""

    threshold: float
    offsets: tuple[float, ...]
    rate: Number | None
    shift: Number
    fairness_constraint: str = field(name="toward")


class StoredCalibration(Struct, frozen=True, kw_only=True):
    """The stored form of a Calibration."""

    slope: float
    intercept: float
    curve_weight: float = field(name="isotonic_share")
    scores: tuple[float, ...]
    probabilities: tuple[float, ...] = field(name="levels")
    group_shifts: tuple[tuple[float, ...], ...] = ()


class StoredBins(TypedDict):
    """A training distribution, to measure drift against. Format 3 has no "row_count"."""

    edges: list[float]
    shares: list[float]
    row_count: NotRequired[int]


class StoredModel(Struct, frozen=True, kw_only=True):
    """The stored form of a ModelMetadata."""

    configuration: str
    members: tuple[tuple[str, Number], ...] = field(name="parts")
    rule: StoredRule
    calibration: StoredCalibration | UnsetType = UNSET
    score_bins: StoredBins | UnsetType = field(default=UNSET, name="bins")


class StoredOrigin(Struct, frozen=True, kw_only=True):
    """The stored form of a ModelOrigin."""

    config: StoredConfig = field(name="settings")
    roles: StoredRoles | UnsetType = UNSET
    data: StoredDataSource
    split_version: int | UnsetType = field(default=UNSET, name="twins")


class StoredIndex(Struct, frozen=True, kw_only=True):
    """The content of index.json: a BundleMetadata, and what detects that a library upgrade changed a fit."""

    format_version: int = field(name="format")
    mode: str
    target: StoredTarget
    schema: StoredSchema
    groupings: tuple[StoredGrouping, ...]
    groups: tuple[StoredGroup, ...]
    feature_bins: tuple[StoredBins, ...] | UnsetType = field(default=UNSET, name="bins")
    # For each feature, its values with their row counts. None is a missing value.
    background: list[list[tuple[float | None, int]]] | UnsetType = UNSET
    membership_fit_names: tuple[tuple[str, ...], ...] = field(name="membership")
    origin: StoredOrigin
    is_refitted: bool = False
    saved_fold_indices: dict[str, int] = field(default_factory=dict, name="saved_folds")
    models: dict[str, StoredModel]
    library_versions: dict[str, str] = field(name="libraries")
    probe_scores: dict[str, list[float]] = field(name="probes")  # By fit name.


def encode_index(
    metadata: BundleMetadata, library_versions: dict[str, str], probe_scores: dict[str, list[float]]
) -> StoredIndex:
    """Return the content of index.json for `metadata`, whose fits give `probe_scores` with `library_versions`."""
    return StoredIndex(
        format_version=FORMAT_VERSION,
        mode=metadata.mode,
        target=encode_target(metadata.target),
        schema=encode_schema(metadata.schema),
        groupings=tuple(map(encode_grouping, metadata.groupings)),
        groups=tuple(map(_encode_group, metadata.groups)),
        feature_bins=cast(tuple[StoredBins, ...] | UnsetType, encode_optional(metadata.feature_bins)),
        background=encode_optional(metadata.background),
        membership_fit_names=metadata.membership_fit_names,
        origin=_encode_origin(metadata.origin),
        is_refitted=metadata.is_refitted,
        saved_fold_indices=metadata.saved_fold_indices,
        models={model_id: _encode_model(model) for model_id, model in metadata.models.items()},
        library_versions=library_versions,
        probe_scores=probe_scores,
    )


def decode_index(stored: StoredIndex) -> BundleMetadata:
    """Return the BundleMetadata that `stored` holds."""
    return BundleMetadata(
        mode=stored.mode,
        target=decode_target(stored.target),
        schema=decode_schema(stored.schema),
        groupings=tuple(map(decode_grouping, stored.groupings)),
        groups=tuple(map(_decode_group, stored.groups)),
        membership_fit_names=stored.membership_fit_names,
        feature_bins=None if stored.feature_bins is UNSET else tuple(map(dict, stored.feature_bins)),
        background=decode_optional(stored.background),
        origin=_decode_origin(stored.origin),
        is_refitted=stored.is_refitted,
        saved_fold_indices=stored.saved_fold_indices,
        models={model_id: _decode_model(model) for model_id, model in stored.models.items()},
    )


def build_origin(data: DataSource, config: RunConfig, roles: Roles) -> ModelOrigin:
    """Return the origin of the models that a run with `config` fitted on `data`, whose columns have `roles`."""
    return ModelOrigin(data=data, stored_options=to_json_object(encode_config(config)), roles=roles)


def decode_origin_config(origin: ModelOrigin) -> RunConfig:
    """Return the config of the run that `origin` describes, without the constraints on plugins' metrics."""
    return decode_config(msgspec.convert(origin.stored_options, StoredConfig))


def encode_schema(schema: Schema) -> StoredSchema:
    """Return the stored form of `schema`."""
    return StoredSchema(features=tuple(map(_encode_feature, schema.features)))


def decode_schema(stored: StoredSchema) -> Schema:
    """Return the Schema that `stored` holds."""
    return Schema(features=tuple(map(_decode_feature, stored.features)))


def encode_grouping(grouping: Grouping) -> StoredGrouping:
    """Return the stored form of `grouping`."""
    return StoredGrouping(
        name=grouping.name,
        levels=grouping.levels,
        edges=grouping.edges,
        value_format=_encode_value_format(grouping.value_format),
        is_condition=grouping.is_comparison,
        missing_codes=grouping.missing_codes,
        missing_labels=grouping.missing_labels,
    )


def decode_grouping(stored: StoredGrouping) -> Grouping:
    """Return the Grouping that `stored` holds."""
    return Grouping(
        name=stored.name,
        levels=stored.levels,
        edges=stored.edges,
        value_format=_decode_value_format(stored.value_format),
        is_comparison=stored.is_condition,
        missing_codes=stored.missing_codes,
        missing_labels=stored.missing_labels,
    )


def _encode_value_format(value_format: ValueFormat) -> StoredValueFormat:
    return StoredValueFormat(
        convention=value_format.convention,
        unit=value_format.unit,
        last_year=value_format.max_year,
        percent_factor=value_format.percent_scale,
    )


def _decode_value_format(stored: StoredValueFormat) -> ValueFormat:
    return ValueFormat(
        convention=stored.convention,
        unit=stored.unit,
        max_year=stored.last_year,
        percent_scale=stored.percent_factor,
    )


def _encode_feature(feature: Feature) -> StoredFeature:
    return StoredFeature(
        name=feature.name,
        value_format=_encode_value_format(feature.value_format) if feature.value_format else None,
        categories=feature.categories,
        merged_categories=feature.merged_categories,
        known_fraction=feature.known_fraction,
        value_range=feature.value_range,
        min_magnitude=feature.min_magnitude,
        threshold=feature.binarize_threshold,
        missing_codes=feature.missing_codes,
        missing_labels=feature.missing_labels,
        merged_sets=feature.merged_sets,
        reads_text_as_missing=feature.reads_text_as_missing,
    )


def _decode_feature(stored: StoredFeature) -> Feature:
    return Feature(
        name=stored.name,
        value_format=_decode_value_format(stored.value_format) if stored.value_format else None,
        categories=stored.categories,
        merged_categories=stored.merged_categories,
        known_fraction=stored.known_fraction,
        value_range=stored.value_range,
        min_magnitude=stored.min_magnitude,
        binarize_threshold=stored.threshold,
        missing_codes=stored.missing_codes,
        missing_labels=stored.missing_labels,
        merged_sets=stored.merged_sets,
        reads_text_as_missing=stored.reads_text_as_missing,
    )


def _encode_group(group: Group) -> StoredGroup:
    return StoredGroup(
        column_index=group.column_index,
        level=group.level,
        baseline_level=group.baseline_level,
        fraction=group.row_fraction,
    )


def _decode_group(stored: StoredGroup) -> Group:
    return Group(
        column_index=stored.column_index,
        level=stored.level,
        baseline_level=stored.baseline_level,
        row_fraction=stored.fraction,
    )


def _encode_rule(rule: DecisionRule) -> StoredRule:
    return StoredRule(
        threshold=rule.threshold,
        offsets=rule.offsets,
        rate=rule.rate,
        shift=rule.shift,
        fairness_constraint=rule.fairness_constraint,
    )


def _decode_rule(stored: StoredRule) -> DecisionRule:
    return DecisionRule(
        threshold=stored.threshold,
        offsets=stored.offsets,
        rate=stored.rate,
        shift=stored.shift,
        fairness_constraint=stored.fairness_constraint,
    )


def _encode_calibration(calibration: Calibration) -> StoredCalibration:
    return StoredCalibration(
        slope=calibration.slope,
        intercept=calibration.intercept,
        curve_weight=calibration.isotonic_share,
        scores=calibration.scores,
        probabilities=calibration.levels,
        group_shifts=calibration.group_shifts,
    )


def _decode_calibration(stored: StoredCalibration) -> Calibration:
    return Calibration(
        slope=stored.slope,
        intercept=stored.intercept,
        isotonic_share=stored.curve_weight,
        scores=stored.scores,
        levels=stored.probabilities,
        group_shifts=stored.group_shifts,
    )


def _encode_model(model: ModelMetadata) -> StoredModel:
    return StoredModel(
        configuration=model.configuration,
        members=model.members,
        rule=_encode_rule(model.rule),
        calibration=UNSET if model.calibration is None else _encode_calibration(model.calibration),
        score_bins=UNSET if model.score_bins is None else cast(StoredBins, model.score_bins),
    )


def _decode_model(stored: StoredModel) -> ModelMetadata:
    return ModelMetadata(
        configuration=stored.configuration,
        members=stored.members,
        rule=_decode_rule(stored.rule),
        calibration=None if stored.calibration is UNSET else _decode_calibration(stored.calibration),
        score_bins=None if stored.score_bins is UNSET else dict(stored.score_bins),
    )


def _encode_origin(origin: ModelOrigin) -> StoredOrigin:
    return StoredOrigin(
        config=msgspec.convert(origin.stored_options, StoredConfig),
        roles=UNSET if origin.roles is None else encode_roles(origin.roles),
        data=encode_data_source(origin.data),
        split_version=encode_optional(origin.split_version),
    )


def _decode_origin(stored: StoredOrigin) -> ModelOrigin:
    return ModelOrigin(
        data=decode_data_source(stored.data),
        stored_options=to_json_object(stored.config),
        roles=None if stored.roles is UNSET else decode_roles(stored.roles),
        split_version=decode_optional(stored.split_version),
    )

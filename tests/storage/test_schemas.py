"""Every field and every fitted attribute of a stored class has a key in its schema, and survives a round trip."""

import dataclasses
import itertools
from typing import ClassVar

import msgspec
import numpy as np
import pytest
from msgspec import inspect as type_info
from sklearn.base import BaseEstimator
from sklearn.utils.validation import has_fit_parameter

from mogecash.config.run_config import OPTIONS
from mogecash.data.groups import Grouping
from mogecash.data.notation import ValueFormat
from mogecash.data.roles import Roles
from mogecash.data.schema import Feature, Schema
from mogecash.data.splits import Split
from mogecash.data.target import Target
from mogecash.evaluation.records import Candidate, Evaluation
from mogecash.grammar.terminals import TableColumn
from mogecash.learners.registry import BUILTIN_STEPS, EstimatorRegistry
from mogecash.metrics.contingency import ContingencyTable, SensitiveFeature
from mogecash.metrics.plugins import MetricPlugin
from mogecash.metrics.registry import BUILTIN_METRICS
from mogecash.models.calibration import Calibration
from mogecash.models.encoding import Encoder
from mogecash.models.membership import Group
from mogecash.models.metadata import BundleMetadata, ModelMetadata
from mogecash.models.origin import DataSource, ModelOrigin
from mogecash.models.rules import DecisionRule, ThresholdGrid
from mogecash.search.history import Progress
from mogecash.storage import (
    front_schema,
    index_schema,
    journal_schema,
    roles_schema,
    run_schema,
    split_schema,
    step_schema,
    terminals_schema,
)
from mogecash.storage.config_schema import StoredConfig
from mogecash.storage.files import FORMAT_VERSION, format_json
from mogecash.storage.front import ModelResult, ParetoFront, decode_front, encode_front

# A class, its schema, and how many more fields than the class the schema has.
SCHEMAS = [
    (Target, roles_schema.StoredTarget, 0),
    (Roles, roles_schema.StoredRoles, 0),
    (Split, split_schema.StoredSplit, 1),  # The format.
    (TableColumn, terminals_schema.StoredTableColumn, 0),
    (ValueFormat, index_schema.StoredValueFormat, 0),
    (Feature, index_schema.StoredFeature, 0),
    (Schema, index_schema.StoredSchema, 0),
    (Grouping, index_schema.StoredGrouping, 0),
    (Group, index_schema.StoredGroup, 0),
    (DecisionRule, index_schema.StoredRule, 0),
    (DecisionRule, journal_schema.StoredCandidate, 1),  # The objective values.
    (Calibration, index_schema.StoredCalibration, 0),
    (ModelMetadata, index_schema.StoredModel, 0),
    (ModelOrigin, index_schema.StoredOrigin, 0),
    (BundleMetadata, index_schema.StoredIndex, 3),  # The format, the library versions and the probe scores.
    (SensitiveFeature, front_schema.StoredSensitiveFeature, 0),
    (ContingencyTable, front_schema.StoredContingencyTable, 0),
    (ModelResult, front_schema.StoredModelResult, 0),
    (ParetoFront, front_schema.StoredFront, 0),  # It has the format in place of the registry.
    (Evaluation, journal_schema.EvaluationEvent, 0),
    (
        Candidate,
        journal_schema.StoredCandidateGroup,
        -2,
    ),  # One row holds the rule, the values and the errors.
    (Progress, journal_schema.ProgressEvent, 1),  # The seconds.
    (Progress, run_schema.SearchSummary, 2),  # The seconds and the trial counts.
    (MetricPlugin, run_schema.StoredMetricPlugin, -2),  # The name is the key, and the module is never stored.
    (DataSource, run_schema.StoredDataSource, -2),  # The test table is nested, and one flag omits keys.
    (run_schema.RunMetadata, run_schema.StoredRun, -1),  # Two pairs are nested, and the plugins are added.
]

ENCODER_KEYS = {"categories", "names", "style", "sources", "_numeric", "_text", "categorical"}
ENCODER_STATISTICS_KEYS = {"_gapped", "_median", "_mean", "_spread", "_hot"}
FITTED_STATE_KEYS = {
    "AdditiveRegressor": {"intercept_", "sizes_", "edges_", "effects_", "complexity_"},
    "BinnedScorecard": {"tables_", "base_points_"},
    "Scorecard": {"coef_", "unit_", "points_", "intercept_", "complexity_"},
    "SymbolicClassifier": {"n_features_in_", "classes_", "formulas_", "sizes_"},
    "GerryFairClassifier": {"n_features_in_", "classes_", "voters_", "n_iter_"},
    "ExponentiatedGradientClassifier": {"n_features_in_", "classes_", "coef_", "intercept_"},
    "DropProxies": {"n_features_in_", "support_"},
    "Decorrelate": {"n_features_in_", "directions_"},
}
QUICK_PARAMS = {"population": 4, "generations": 0, "max_iter": 2}
# Steps that only change the training targets are not estimators, and are not saved.
SAVED_STEP_NAMES = sorted(
    name for name in BUILTIN_STEPS if issubclass(EstimatorRegistry().find_class(name), BaseEstimator)
)


class DeclaredLearner(BaseEstimator):
    stored_attributes: ClassVar = {"mean": "mean_label_", "added_later": "offset_"}
    offset_ = 0.0

    def __init__(self, scale=1.0):
        self.scale = scale

    def fit(self, X, y):
        self.mean_label_ = float(np.mean(y))
        self.offset_ = 0.5
        return self


def count_fields(domain_class):
    if dataclasses.is_dataclass(domain_class):
        return len(dataclasses.fields(domain_class))
    return len(domain_class._fields)


def build_example(info, counter):
    """Return a value of the type `info` in which scalars differ from each other and from their defaults."""
    if isinstance(info, type_info.StructType | type_info.TypedDictType):
        values = {field.name: build_field_example(field, counter) for field in info.fields}
        return info.cls(**values)
    if isinstance(info, type_info.UnionType):
        return build_example(next(member for member in info.types if member != type_info.NoneType()), counter)
    if isinstance(info, type_info.TupleType):
        return tuple(build_example(item_type, counter) for item_type in info.item_types)
    if isinstance(info, type_info.VarTupleType):
        return (build_example(info.item_type, counter),)
    if isinstance(info, type_info.ListType):
        return [build_example(info.item_type, counter)]
    if isinstance(info, type_info.DictType):
        return {build_example(info.key_type, counter): build_example(info.value_type, counter)}
    if isinstance(info, type_info.LiteralType):
        return info.values[0]
    scalar_types = {type_info.StrType: str, type_info.IntType: int, type_info.FloatType: float}
    return scalar_types.get(type(info), bool)(next(counter))


def build_field_example(field, counter):
    if field.name == "format_version":
        return FORMAT_VERSION
    if isinstance(field.default, bool):
        return not field.default
    return build_example(field.type, counter)


def assert_same_attributes(restored, original):
    assert vars(restored).keys() == vars(original).keys()
    np.testing.assert_equal(vars(restored), vars(original))


@pytest.mark.parametrize(("domain_class", "schema", "extra_field_count"), SCHEMAS)
def test_schema_has_field_for_each_field_of_class(domain_class, schema, extra_field_count):
    assert len(schema.__struct_fields__) == count_fields(domain_class) + extra_field_count


def test_stored_config_has_each_option_but_scheduler():
    assert OPTIONS.keys() - set(StoredConfig.__struct_fields__) == {
        "scheduler",
        "upper_bounds",
        "lower_bounds",
    }


@pytest.mark.parametrize(
    ("schema", "convert_both_ways"),
    [
        (
            split_schema.StoredSplit,
            lambda stored: split_schema.encode_split(split_schema.decode_split(stored)),
        ),
        (front_schema.StoredFront, lambda stored: encode_front(decode_front(stored, BUILTIN_METRICS))),
        (
            index_schema.StoredIndex,
            lambda stored: index_schema.encode_index(
                index_schema.decode_index(stored), stored.library_versions, stored.probe_scores
            ),
        ),
        (
            terminals_schema.StoredTerminals,
            lambda stored: terminals_schema.encode_terminals(
                stored.column_count, map(terminals_schema.decode_table_column, stored.columns)
            ),
        ),
    ],
)
def test_round_trip_keeps_every_field(schema, convert_both_ways):
    example = build_example(msgspec.inspect.type_info(schema), itertools.count(1))
    assert format_json(convert_both_ways(example)) == format_json(example)


def test_threshold_grid_key_is_stable_and_covers_every_field():
    allowed_values = {"rate": [None, 0.25, 0.5], "shift": [0, 0.5], "toward": ["aod"], "average": [2]}
    assert ThresholdGrid.from_allowed_values(allowed_values).journal_key == "e3f6a2559247"
    assert ThresholdGrid().journal_key == ""
    assert count_fields(ThresholdGrid) == 5


@pytest.mark.parametrize("style", ["scaled", "plain", "native"])
def test_encoder_round_trip_keeps_every_attribute(style):
    matrix = np.array([[1, 0], [np.nan, 1], [4, 2]], np.float32)
    encoder = Encoder([None, ["a", "b", "c"]], ["number", "text"], style, [0, 1]).fit(matrix)
    state = step_schema.encode_encoder(encoder)
    assert state.keys() == (ENCODER_KEYS if style == "native" else ENCODER_KEYS | ENCODER_STATISTICS_KEYS)
    assert_same_attributes(step_schema.decode_encoder(state), encoder)


@pytest.mark.slow
@pytest.mark.parametrize("step_name", SAVED_STEP_NAMES)
def test_step_round_trip_keeps_every_attribute(step_name):
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(80, 4)).astype(np.float32)
    y = (X.sum(axis=1) + rng.normal(size=len(X)) > 2).astype(int)
    step = EstimatorRegistry().find_class(step_name)()
    step.set_params(**{name: value for name, value in QUICK_PARAMS.items() if name in step.get_params()})
    assert_same_attributes(step_schema.decode_step(step_schema.encode_step(step)), step)

    needs_groups = has_fit_parameter(step, "sensitive_features")
    step.fit(X, y, **({"sensitive_features": X[:, :1].astype(int)} if needs_groups else {}))
    state = step_schema.encode_step(step)
    expected_keys = FITTED_STATE_KEYS.get(step_name) or set(step.stored_attributes)
    assert state.keys() == {"own_step", *step.get_params(), *expected_keys}
    assert_same_attributes(step_schema.decode_step(state), step)


def test_step_without_codec_is_stored_by_its_declared_attributes(monkeypatch):
    monkeypatch.setattr(
        EstimatorRegistry, EstimatorRegistry.find_class.__name__, lambda _, name: DeclaredLearner
    )
    step = DeclaredLearner(scale=2.0).fit(None, [0, 1])
    state = step_schema.encode_step(step)
    assert state == {"own_step": "DeclaredLearner", "scale": 2.0, "mean": 0.5, "added_later": 0.5}
    assert_same_attributes(step_schema.decode_step(state), step)
    del state["added_later"]
    assert step_schema.decode_step(state).offset_ == 0.0


def test_encode_step_rejects_class_without_declared_attributes(monkeypatch):
    monkeypatch.delattr(DeclaredLearner, "stored_attributes")
    with pytest.raises(TypeError, match="DeclaredLearner cannot be saved"):
        step_schema.encode_step(DeclaredLearner().fit(None, [0, 1]))

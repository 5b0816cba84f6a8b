"""The stored state of the Encoder and of the built-in steps, as dictionaries inside a skops file.

A step's dictionary holds its name in grammars, its parameters under their names in grammars, and its fitted state.
The fitted state has a schema and a pair of functions here. A step that has none declares instead

    stored_attributes: ClassVar = {"coef_": "coef_"}

which maps each key on disk to the name of a fitted attribute. A key that a file lacks leaves the attribute to its
class-level default.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct, field

from mogecash.learners.registry import BUILTIN_STEPS, EstimatorRegistry
from mogecash.models.encoding import Encoder

if TYPE_CHECKING:  # A learner's module is imported only when a model uses it.
    from mogecash.learners.additive import AdditiveRegressor
    from mogecash.learners.binned_scorecard import BinnedScorecard
    from mogecash.learners.exponentiated_gradient import ExponentiatedGradientClassifier
    from mogecash.learners.gerryfair import GerryFairClassifier
    from mogecash.learners.proxies import Decorrelate, DropProxies
    from mogecash.learners.scorecard import Scorecard
    from mogecash.learners.symbolic.classifier import SymbolicClassifier

STEP_NAME_KEY = "own_step"
State = dict[str, Any]


class StoredEncoder(Struct, frozen=True, kw_only=True):
    """The state of an Encoder that does not depend on training rows."""

    categories: list[list[str] | None]
    names: list[str]
    style: str
    sources: list[Any] | None = None  # Column indices and formulas. Formats 1 and 2 have none.
    numeric_indices: list[int] = field(name="_numeric")
    text_indices: list[int] = field(name="_text")
    categorical_indices: list[int] = field(name="categorical")


class StoredEncoderStatistics(Struct, frozen=True, kw_only=True):
    """The fitted state of an Encoder whose style is not "native"."""

    missing_flag_indices: list[int] = field(name="_gapped")
    medians: np.ndarray = field(name="_median")
    means: np.ndarray = field(name="_mean")
    scales: np.ndarray = field(name="_spread")
    one_hot_codes: list[list[int]] = field(name="_hot")


class StoredAdditiveRegressor(Struct, frozen=True, kw_only=True):
    """The fitted state of an AdditiveRegressor."""

    intercept: float = field(name="intercept_")
    bin_counts: np.ndarray = field(name="sizes_")
    edges: np.ndarray = field(name="edges_")
    effects: np.ndarray = field(name="effects_")
    complexity: int = field(name="complexity_")


class StoredScorecardLearner(Struct, frozen=True, kw_only=True):
    """The fitted state of a Scorecard."""

    coefficients: np.ndarray = field(name="coef_")
    score_per_point: float = field(name="unit_")
    points: np.ndarray = field(name="points_")
    intercept: float = field(name="intercept_")
    complexity: int = field(name="complexity_")


class StoredColumnPoints(Struct, frozen=True, kw_only=True):
    """One table of a BinnedScorecard."""

    column_index: int
    edges: list[float]
    level_bins: list[int]
    points: list[int]
    row_fractions: list[float]
    positive_rates: list[float]
    is_integer: bool


class StoredBinnedScorecard(Struct, frozen=True, kw_only=True):
    """The fitted state of a BinnedScorecard."""

    # A list of StoredColumnPoints as JSON, since each array adds overhead to a skops file.
    tables: str = field(name="tables_")
    base_points: int = field(name="base_points_")


class StoredSymbolicClassifier(Struct, frozen=True, kw_only=True):
    """The fitted state of a SymbolicClassifier. Its numbers may be NumPy scalars, which keep their type."""

    feature_count: int = field(name="n_features_in_")
    classes: np.ndarray = field(name="classes_")
    formulas: list[dict[str, Any]] = field(name="formulas_")
    node_counts: list[Any] = field(name="sizes_")


class StoredGerryFairClassifier(Struct, frozen=True, kw_only=True):
    """The fitted state of a GerryFairClassifier."""

    feature_count: int = field(name="n_features_in_")
    classes: np.ndarray = field(name="classes_")
    voters: np.ndarray = field(name="voters_")
    iteration_count: int = field(name="n_iter_")


class StoredExponentiatedGradientClassifier(Struct, frozen=True, kw_only=True):
    """The fitted state of an ExponentiatedGradientClassifier."""

    feature_count: int = field(name="n_features_in_")
    classes: np.ndarray = field(name="classes_")
    coefficients: np.ndarray = field(name="coef_")
    intercept: np.ndarray = field(name="intercept_")


class StoredDropProxies(Struct, frozen=True, kw_only=True):
    """The fitted state of a DropProxies step."""

    feature_count: int = field(name="n_features_in_")
    support_mask: np.ndarray = field(name="support_")


class StoredDecorrelate(Struct, frozen=True, kw_only=True):
    """The fitted state of a Decorrelate step."""

    feature_count: int = field(name="n_features_in_")
    directions: np.ndarray = field(name="directions_")


def encode_encoder(encoder: Encoder) -> State:
    """Return the stored state of the fitted `encoder`."""
    stored = StoredEncoder(
        categories=encoder.categories,
        names=encoder.names,
        style=encoder.style,
        sources=encoder.sources,
        numeric_indices=encoder._numeric_indices,
        text_indices=encoder._categorical_indices,
        categorical_indices=encoder.categorical_feature_indices,
    )
    if encoder.style == "native":
        return _to_state(stored)
    statistics = StoredEncoderStatistics(
        missing_flag_indices=encoder._imputed_indices,
        medians=encoder._medians,
        means=encoder._means,
        scales=encoder._scales,
        one_hot_codes=encoder._one_hot_codes,
    )
    return _to_state(stored) | _to_state(statistics)


def decode_encoder(state: State) -> Encoder:
    """Return the fitted Encoder that `state` holds."""
    stored = msgspec.convert(state, StoredEncoder)
    encoder = Encoder(stored.categories, stored.names, stored.style, stored.sources)
    encoder._numeric_indices = stored.numeric_indices
    encoder._categorical_indices = stored.text_indices
    encoder.categorical_feature_indices = stored.categorical_indices
    if stored.style != "native":
        statistics = msgspec.convert(state, StoredEncoderStatistics)
        encoder._imputed_indices = statistics.missing_flag_indices
        encoder._medians = statistics.medians
        encoder._means = statistics.means
        encoder._scales = statistics.scales
        encoder._one_hot_codes = statistics.one_hot_codes
    return encoder


def is_builtin_step(value: object) -> bool:
    """Return whether `value` is an instance of one of the package's own steps."""
    return type(value).__name__ in BUILTIN_STEPS and type(value).__module__.startswith("mogecash")


def is_step_state(value: object) -> bool:
    """Return whether `value` is a result of `encode_step`."""
    return isinstance(value, dict) and value.get(STEP_NAME_KEY) in BUILTIN_STEPS


def encode_step(step: Any) -> State:
    """Return the stored state of the built-in `step`. It is unfitted where a meta-estimator keeps a template."""
    step_name = type(step).__name__
    is_fitted = any(name.endswith("_") for name in vars(step))  # scikit-learn's convention.
    fitted_state = _encode_fitted_state(step) if is_fitted else {}
    return step.get_params(deep=False) | fitted_state | {STEP_NAME_KEY: step_name}


def decode_step(state: State) -> Any:
    """Return the built-in step that `state` holds. A parameter that `state` lacks has its default."""
    step = EstimatorRegistry().find_class(state[STEP_NAME_KEY])()
    parameters = {name: state[name] for name in step.get_params(deep=False) if name in state}
    step.set_params(**parameters)
    if state.keys() - parameters.keys() - {STEP_NAME_KEY}:
        _restore_fitted_state(step, state)
    return step


def _encode_fitted_state(step: Any) -> State:
    step_name = type(step).__name__
    if step_name in _CODECS:
        return _to_state(_CODECS[step_name].encode(step))
    if not hasattr(step, "stored_attributes"):
        raise TypeError(f"{step_name} cannot be saved: its class declares no stored_attributes.")
    return {key: getattr(step, attribute_name) for key, attribute_name in step.stored_attributes.items()}


def _restore_fitted_state(step: Any, state: State) -> None:
    if codec := _CODECS.get(type(step).__name__):
        codec.restore(step, msgspec.convert(state, codec.schema))
        return
    for key, attribute_name in step.stored_attributes.items():
        if key in state:
            setattr(step, attribute_name, state[key])


def _to_state(stored: Struct) -> State:
    """Return the fields of `stored` under their keys on disk. Arrays are left for skops to encode."""
    return dict(zip(stored.__struct_encode_fields__, msgspec.structs.astuple(stored), strict=True))


def _encode_additive(step: "AdditiveRegressor") -> StoredAdditiveRegressor:
    return StoredAdditiveRegressor(
        intercept=step.intercept_,
        bin_counts=step.sizes_,
        edges=step.edges_,
        effects=step.effects_,
        complexity=step.complexity_,
    )


def _restore_additive(step: "AdditiveRegressor", stored: StoredAdditiveRegressor) -> None:
    step.intercept_ = stored.intercept
    step.sizes_ = stored.bin_counts
    step.edges_ = stored.edges
    step.effects_ = stored.effects
    step.complexity_ = stored.complexity


def _encode_scorecard(step: "Scorecard") -> StoredScorecardLearner:
    return StoredScorecardLearner(
        coefficients=step.coef_,
        score_per_point=step.unit_,
        points=step.points_,
        intercept=step.intercept_,
        complexity=step.complexity_,
    )


def _restore_scorecard(step: "Scorecard", stored: StoredScorecardLearner) -> None:
    step.coef_ = stored.coefficients
    step.unit_ = stored.score_per_point
    step.points_ = stored.points
    step.intercept_ = stored.intercept
    step.complexity_ = stored.complexity


def _encode_binned_scorecard(step: "BinnedScorecard") -> StoredBinnedScorecard:
    tables = [
        StoredColumnPoints(
            column_index=table.column_index,
            edges=table.edges.tolist(),
            level_bins=table.level_bins.tolist(),
            points=table.points.tolist(),
            row_fractions=table.row_fractions.tolist(),
            positive_rates=table.positive_rates.tolist(),
            is_integer=table.is_integer,
        )
        for table in step.tables_
    ]
    return StoredBinnedScorecard(tables=msgspec.json.encode(tables).decode(), base_points=step.base_points_)


def _restore_binned_scorecard(step: "BinnedScorecard", stored: StoredBinnedScorecard) -> None:
    from mogecash.learners.binned_scorecard import PointsTable

    step.tables_ = [
        PointsTable(
            column_index=table.column_index,
            edges=np.array(table.edges, np.float32),
            level_bins=np.array(table.level_bins),
            points=np.array(table.points),
            row_fractions=np.array(table.row_fractions),
            positive_rates=np.array(table.positive_rates),
            is_integer=table.is_integer,
        )
        for table in msgspec.json.decode(stored.tables, type=list[StoredColumnPoints])
    ]
    step.base_points_ = stored.base_points


def _encode_symbolic(step: "SymbolicClassifier") -> StoredSymbolicClassifier:
    return StoredSymbolicClassifier(
        feature_count=step.n_features_in_,
        classes=step.classes_,
        formulas=step.formulas_,
        node_counts=step.sizes_,
    )


def _restore_symbolic(step: "SymbolicClassifier", stored: StoredSymbolicClassifier) -> None:
    step.n_features_in_ = stored.feature_count
    step.classes_ = stored.classes
    step.formulas_ = stored.formulas
    step.sizes_ = stored.node_counts


def _encode_gerryfair(step: "GerryFairClassifier") -> StoredGerryFairClassifier:
    return StoredGerryFairClassifier(
        feature_count=step.n_features_in_,
        classes=step.classes_,
        voters=step.voters_,
        iteration_count=step.n_iter_,
    )


def _restore_gerryfair(step: "GerryFairClassifier", stored: StoredGerryFairClassifier) -> None:
    step.n_features_in_ = stored.feature_count
    step.classes_ = stored.classes
    step.voters_ = stored.voters
    step.n_iter_ = stored.iteration_count


def _encode_exponentiated_gradient(
    step: "ExponentiatedGradientClassifier",
) -> StoredExponentiatedGradientClassifier:
    return StoredExponentiatedGradientClassifier(
        feature_count=step.n_features_in_,
        classes=step.classes_,
        coefficients=step.coef_,
        intercept=step.intercept_,
    )


def _restore_exponentiated_gradient(
    step: "ExponentiatedGradientClassifier", stored: StoredExponentiatedGradientClassifier
) -> None:
    step.n_features_in_ = stored.feature_count
    step.classes_ = stored.classes
    step.coef_ = stored.coefficients
    step.intercept_ = stored.intercept


def _encode_drop_proxies(step: "DropProxies") -> StoredDropProxies:
    return StoredDropProxies(feature_count=step.n_features_in_, support_mask=step.support_)


def _restore_drop_proxies(step: "DropProxies", stored: StoredDropProxies) -> None:
    step.n_features_in_ = stored.feature_count
    step.support_ = stored.support_mask


def _encode_decorrelate(step: "Decorrelate") -> StoredDecorrelate:
    return StoredDecorrelate(feature_count=step.n_features_in_, directions=step.directions_)


def _restore_decorrelate(step: "Decorrelate", stored: StoredDecorrelate) -> None:
    step.n_features_in_ = stored.feature_count
    step.directions_ = stored.directions


class _Codec(NamedTuple):
    schema: type[Struct]
    encode: Callable[[Any], Struct]
    restore: Callable[[Any, Any], None]


# By the step's name in grammars.
_CODECS = {
    "AdditiveRegressor": _Codec(StoredAdditiveRegressor, _encode_additive, _restore_additive),
    "Scorecard": _Codec(StoredScorecardLearner, _encode_scorecard, _restore_scorecard),
    "BinnedScorecard": _Codec(StoredBinnedScorecard, _encode_binned_scorecard, _restore_binned_scorecard),
    "SymbolicClassifier": _Codec(StoredSymbolicClassifier, _encode_symbolic, _restore_symbolic),
    "GerryFairClassifier": _Codec(StoredGerryFairClassifier, _encode_gerryfair, _restore_gerryfair),
    "ExponentiatedGradientClassifier": _Codec(
        StoredExponentiatedGradientClassifier, _encode_exponentiated_gradient, _restore_exponentiated_gradient
    ),
    "DropProxies": _Codec(StoredDropProxies, _encode_drop_proxies, _restore_drop_proxies),
    "Decorrelate": _Codec(StoredDecorrelate, _encode_decorrelate, _restore_decorrelate),
}

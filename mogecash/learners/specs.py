"""The table of learners. To add a learner, add one `LearnerSpec` to `LEARNER_SPECS`.

A class without an entry gets the defaults. The table holds names and not classes, so reading it imports neither
scikit-learn nor LightGBM.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from pkgutil import resolve_name
from typing import Any, Literal, NamedTuple

from mogecash.learners import adapters, equivalence
from mogecash.utils.typing import Floats

Params = Mapping[str, Any]

_MAX_NUMERIC_PARAM = 1e9


class FitSize(NamedTuple):
    """The dimensions of one fold. `feature_count` is the width of the `column_count` columns after encoding."""

    train_row_count: int
    validation_row_count: int
    column_count: int
    feature_count: int

    @property
    def row_count(self) -> int:
        """The number of training and validation rows."""
        return self.train_row_count + self.validation_row_count

    @property
    def cell_count(self) -> int:
        """The number of cells in the encoded training matrix."""
        return self.train_row_count * self.feature_count


def get_numeric_param(params: Params, name: str, default: float) -> float:
    """Return `params[name]` if it is a number of at least 1, and otherwise `default`."""
    value = params.get(name)
    if isinstance(value, int | float) and value >= 1:
        return min(value, _MAX_NUMERIC_PARAM)
    return default


def _make_lazy_function(reference: str) -> Callable[..., Any]:
    """Return the function at `reference`, written as `module:name`. Its module is imported at the first call."""
    return lambda *args, **kwargs: resolve_name(reference)(*args, **kwargs)


# Cost models. Each returns the rough seconds to fit and score one fold; the coefficients are empirical.


def _estimate_default_seconds(params: Params, size: FitSize) -> float:
    seconds_per_cell = 6e-7 if params.get("solver") in ("sag", "saga") else 3e-8
    return size.cell_count * seconds_per_cell


def _estimate_ridge_seconds(params: Params, size: FitSize) -> float:
    gram_size = min(size.feature_count, size.train_row_count)
    return size.cell_count * max(6e-9, gram_size * 2.5e-11)


def _estimate_boosting_seconds(params: Params, size: FitSize) -> float:
    round_count = get_numeric_param(params, "n_estimators", get_numeric_param(params, "max_iter", 100))
    leaf_count = get_numeric_param(params, "num_leaves", get_numeric_param(params, "max_leaf_nodes", 31))
    histogram_seconds = size.train_row_count * (size.column_count + 15) * 5e-10 * math.log2(2 * leaf_count)
    split_seconds = leaf_count * size.column_count * 8e-7
    return round_count * (histogram_seconds + split_seconds)


def _estimate_ensemble_seconds(params: Params, size: FitSize) -> float:
    return get_numeric_param(params, "n_estimators", 100) * (size.cell_count * 8e-9 + 1e-3)


def _estimate_support_vector_count(params: Params, train_row_count: int) -> float:
    return min(train_row_count / 2, 2 * get_numeric_param(params, "max_iter", train_row_count))


def _estimate_kernel_seconds(params: Params, size: FitSize) -> float:
    vector_count = _estimate_support_vector_count(params, size.train_row_count)
    return vector_count * size.row_count * (size.feature_count + 20) * 4e-10


def _estimate_neighbors_seconds(params: Params, size: FitSize) -> float:
    return size.train_row_count * size.validation_row_count * (size.feature_count + 30) * 1e-10


def _estimate_mlp_seconds(params: Params, size: FitSize) -> float:
    layers = params.get("hidden_layer_sizes", (100,))
    if not isinstance(layers, tuple):
        layers = (layers,)
    widths = [width for width in layers if isinstance(width, int)]
    input_widths = [size.feature_count, *widths]
    weight_count = sum(inputs * outputs for inputs, outputs in zip(input_widths, widths, strict=False))
    typical_epoch_count = 25 if params.get("early_stopping") else 120
    epoch_count = min(get_numeric_param(params, "max_iter", 200), typical_epoch_count)
    return epoch_count * size.train_row_count * (weight_count * 1e-10 + 4e-7 * (1 + len(widths)))


def _estimate_symbolic_seconds(params: Params, size: FitSize) -> float:
    population_size = get_numeric_param(params, "population", 100)
    generation_count = get_numeric_param(params, "generations", 100)
    return population_size * (1 + generation_count) * 1e-3 + size.cell_count * 1.5e-7


def _estimate_additive_seconds(params: Params, size: FitSize) -> float:
    design_width = size.feature_count + min(300, 20 * size.column_count) + size.column_count
    return design_width**3 * 1e-11 + size.row_count * size.column_count * 3e-9


def _estimate_nystroem_seconds(params: Params, size: FitSize) -> float:
    return size.row_count * get_numeric_param(params, "n_components", 100) * 2e-8


@dataclass(frozen=True, kw_only=True)
class LearnerSpec:
    """The properties of a learner, of a family of learners, or of another step.

    The search decides by a step's name, before any class is imported, and reads its fields through `get_spec`.
    Building and fitting decide by the class, and read theirs through `get_class_spec`. So a plugin named
    MyForest is budgeted as a forest, but is not assumed to be fitted like one.

    Attributes
    ----------
    class_names : tuple of str
        The classes that a grammar may name, which are imported from `module`.
    module : str
        The module that exports `class_names`, or a prefix of module names if `covers_module`.
    covers_module : bool
        Whether `get_class_spec` matches every class under `module`, and not only `class_names`.
    name_patterns : tuple of str
        Shell-style patterns of further names that `get_spec` matches.
    """

    class_names: tuple[str, ...] = ()
    module: str = ""
    covers_module: bool = False
    name_patterns: tuple[str, ...] = ()

    # Fields that are read by name.

    estimate_seconds: Callable[[Params, FitSize], float] = _estimate_default_seconds
    """The cost model, by which the search budgets its fits."""
    load_seconds: float = 0.0
    """The time that its first fit in each process spends on loading code."""
    estimate_stored_rows: Callable[[Params, int], float] | None = None
    """From the training row count, how many rows each prediction is compared with. Many make it slow."""
    uses_preselection: bool = False
    """Whether it gets only the preselected columns of a wide table, since its cost grows with each."""
    can_be_ensembled: bool = True
    """Whether its scores may be averaged with those of other fits."""
    is_screened_in_sample: bool = False
    """Whether it evolves on training rows, because its parameters could memorize the validation rows."""
    is_training_only: bool = False
    """Whether it changes only targets or weights, so that column steps may follow it."""
    predict_time_param: str | None = None
    """A parameter that is read only at prediction, so that one fit serves all its values."""
    has_unbounded_iterations: bool = False
    """Whether it iterates without a limit unless `max_iter` is set."""
    check_ineffective_params: Callable[[str, Params], None] | None = None
    """For `grammar check`: given the step's name and parameters, raise if one would be silently ignored."""
    canonicalize_params: Callable[[Params], dict[str, Any]] | None = None
    """Give one spelling to parameters that yield identical models. Set it only for exact names, not wildcards."""

    # Fields that are read by class, to build an estimator.

    translate_params: Callable[[type, Params], dict[str, Any]] | None = None
    """Convert a grammar's parameters to those of the installed release."""
    extra_params: frozenset[str] = frozenset()
    """The keywords that a grammar may set beyond those in the constructor's signature."""
    fixed_params: Params = field(default_factory=dict)
    """The keywords that the constructor always gets."""
    check_param: Callable[[str, str, Any], None] | None = None
    """Given the step's name, and a parameter's name and value, raise if the value is unsafe."""

    # Fields that are read by class, to fit and score an estimator.

    accepts_raw_columns: bool = False
    """Whether it handles missing values and category codes itself: the "native" encoding."""
    accepts_binned_columns: bool = False
    """Whether it takes a fold's cached `BinnedFeatures` columns, which limits the table's width. Also read by name."""
    takes_fit_context: bool = False
    """Whether `fit` takes a `FitContext` as `context`, and keeps the directions of --monotone by itself."""
    is_scale_invariant: bool = False
    """Whether it needs no standardization: the "plain" encoding, in place of "scaled"."""
    requires_training_dtype: bool = False
    """Whether `transform` takes only the dtype of the `components_` that it was fitted with."""
    training_noise: float = 0.0
    """The standard deviation of the noise that is added to its training features."""
    shares_neighbor_queries: bool = False
    """Whether one cached query gives its scores for every `n_neighbors` and `weights`. Also read by name."""
    prepare_fit: Callable[[Any, Floats], None] | None = None
    """Given the estimator and its training features, set the parameters that depend on them."""
    fit: Callable[..., None] | None = None
    """A faster replacement for `fit` that gives the same model, given the estimator and the arguments of `fit`."""
    monotone_method: Literal["monotonic_cst", "coefficients", "lightgbm"] = "monotonic_cst"
    """How --monotone is enforced. With the default, it is supported if the class has that parameter."""
    tree_format: Literal["sklearn", "histogram", "lightgbm"] | None = None
    """How to read its trees, if its score is an increasing function of their sum."""
    predict_scores: Callable[[Any, Floats], Floats] | None = None
    """A replacement for `predict_proba` or `predict`, given the estimator and the features."""
    compute_margins: Callable[[Any, Floats], Floats] | None = None
    """A replacement for `decision_function`, given the estimator and the features."""
    is_linear: bool = False
    """Whether `coef_` and `intercept_`, if it has them, define its score. Exports and reasons then use them."""
    is_symbolic: bool = False
    """Whether its `decision_function` is a formula, so that folds are averaged as logits."""


# A name or a class may match several entries. Each field then comes from the first entry that sets it.
LEARNER_SPECS = (
    # Built-in learners.
    LearnerSpec(
        class_names=("SymbolicClassifier",),
        module="mogecash.learners.symbolic",
        estimate_seconds=_estimate_symbolic_seconds,
        load_seconds=1.0,  # For Numba and the compiled kernels.
        uses_preselection=True,
        can_be_ensembled=False,  # Averaged with anything else, it is no longer a formula.
        predict_time_param="tradeoff",
        is_scale_invariant=True,
        is_symbolic=True,
    ),
    LearnerSpec(class_names=("GerryFairClassifier",), module="mogecash.learners.gerryfair"),
    LearnerSpec(
        class_names=("ExponentiatedGradientClassifier",),
        module="mogecash.learners.exponentiated_gradient",
        is_linear=True,
    ),
    LearnerSpec(
        class_names=("AdditiveRegressor",),
        module="mogecash.learners.additive",
        estimate_seconds=_estimate_additive_seconds,
        accepts_raw_columns=True,
        accepts_binned_columns=True,
    ),
    LearnerSpec(
        class_names=("BinnedScorecard",),
        module="mogecash.learners.binned_scorecard",
        estimate_seconds=lambda params, size: 0.005 + size.train_row_count * 1.5e-6,
        can_be_ensembled=False,  # Averaged with anything else, it is no longer a scorecard.
        accepts_raw_columns=True,
        takes_fit_context=True,
    ),
    LearnerSpec(
        class_names=("Scorecard",),
        module="mogecash.learners.scorecard",
        estimate_seconds=lambda params, size: size.cell_count * 5e-9,
        can_be_ensembled=False,  # Averaged with anything else, it is no longer a scorecard.
        is_screened_in_sample=True,
        accepts_raw_columns=True,
        monotone_method="coefficients",
    ),
    # Mitigation steps and transformers.
    LearnerSpec(
        class_names=("Tilt", "Reweigh"),
        module="mogecash.learners.mitigation",
        estimate_seconds=lambda params, size: 0.0,
        is_training_only=True,
    ),
    LearnerSpec(class_names=("DropProxies", "Decorrelate"), module="mogecash.learners.proxies"),
    LearnerSpec(name_patterns=("Nystroem",), estimate_seconds=_estimate_nystroem_seconds),
    LearnerSpec(class_names=("NMF",), module="sklearn.decomposition", requires_training_dtype=True),
    LearnerSpec(
        name_patterns=("FixedThresholdClassifier",), check_ineffective_params=adapters.check_fixed_threshold
    ),
    # Boosting libraries. XGBoost and CatBoost come only as plugins, so they have no `class_names`.
    LearnerSpec(
        class_names=("LGBMClassifier", "LGBMRegressor"),
        module="lightgbm",
        covers_module=True,
        name_patterns=("LGBM*",),
        estimate_seconds=_estimate_boosting_seconds,
        uses_preselection=True,
        check_ineffective_params=adapters.check_lightgbm_sampling,
        extra_params=adapters.LIGHTGBM_EXTRA_PARAMS,
        fixed_params=adapters.LIGHTGBM_FIXED_PARAMS,
        check_param=adapters.check_lightgbm_param,
        accepts_raw_columns=True,
        is_scale_invariant=True,
        monotone_method="lightgbm",
        tree_format="lightgbm",
        predict_scores=adapters.predict_lightgbm_scores,
    ),
    LearnerSpec(module="xgboost", covers_module=True, is_scale_invariant=True),
    LearnerSpec(module="catboost", covers_module=True, is_scale_invariant=True),
    # scikit-learn: neighbors, neural networks and support vector machines.
    LearnerSpec(
        class_names=("KNeighborsClassifier",),
        module="sklearn.neighbors",
        name_patterns=("KNeighbors*", "RadiusNeighbors*"),
        estimate_seconds=_estimate_neighbors_seconds,
        estimate_stored_rows=lambda params, train_row_count: train_row_count,
        training_noise=1e-4,  # Otherwise ties between equally near rows break differently in each runtime.
        shares_neighbor_queries=True,
    ),
    LearnerSpec(name_patterns=("MLP*",), estimate_seconds=_estimate_mlp_seconds, uses_preselection=True),
    LearnerSpec(
        class_names=("MLPClassifier",),
        module="sklearn.neural_network",
        name_patterns=("MLPRegressor",),
        canonicalize_params=equivalence.canonicalize_mlp_params,
        fit=_make_lazy_function("mogecash.learners.solvers.mlp:fit_mlp"),
    ),
    LearnerSpec(
        class_names=("SVC",),
        module="sklearn.svm",
        name_patterns=("NuSVC", "SVR"),
        estimate_seconds=_estimate_kernel_seconds,
        estimate_stored_rows=_estimate_support_vector_count,
        has_unbounded_iterations=True,
        canonicalize_params=equivalence.canonicalize_kernel_params,
        prepare_fit=adapters.resolve_svc_gamma,
        fit=_make_lazy_function("mogecash.learners.solvers.svc:fit_svc"),
        compute_margins=adapters.compute_svc_margins,
    ),
    LearnerSpec(name_patterns=("NuSVR",), has_unbounded_iterations=True),
    LearnerSpec(
        class_names=("LinearSVC",),
        module="sklearn.svm",
        estimate_seconds=lambda params, size: size.cell_count * 1.2e-7,
        monotone_method="coefficients",
    ),
    LearnerSpec(module="sklearn.svm", covers_module=True, is_linear=True),
    # scikit-learn: trees and ensembles.
    LearnerSpec(
        name_patterns=("DecisionTreeClassifier", "RandomForestClassifier", "ExtraTreesClassifier"),
        canonicalize_params=equivalence.canonicalize_tree_params,
    ),
    LearnerSpec(module="sklearn.tree", covers_module=True, is_scale_invariant=True, tree_format="sklearn"),
    LearnerSpec(
        module="sklearn.ensemble._hist",
        covers_module=True,
        name_patterns=("HistGradient*",),
        estimate_seconds=_estimate_boosting_seconds,
        tree_format="histogram",
    ),
    LearnerSpec(module="sklearn.ensemble._forest", covers_module=True, tree_format="sklearn"),
    LearnerSpec(
        module="sklearn.ensemble",
        covers_module=True,
        name_patterns=("*Forest*", "ExtraTrees*", "GradientBoosting*", "AdaBoost*", "Bagging*"),
        estimate_seconds=_estimate_ensemble_seconds,
        is_scale_invariant=True,
    ),
    # scikit-learn: linear models.
    LearnerSpec(
        class_names=("LogisticRegression",),
        module="sklearn.linear_model",
        canonicalize_params=equivalence.canonicalize_logistic_params,
        translate_params=adapters.translate_logistic_params,
        fit=_make_lazy_function("mogecash.learners.solvers.logistic:fit_logistic"),
        monotone_method="coefficients",
    ),
    LearnerSpec(
        class_names=("Ridge", "RidgeClassifier"),
        module="sklearn.linear_model",
        name_patterns=("*Ridge*",),
        estimate_seconds=_estimate_ridge_seconds,
        monotone_method="coefficients",
    ),
    LearnerSpec(module="sklearn.linear_model", covers_module=True, is_linear=True),
    # Nonlinear learners of any package. Linear ones are cheap on many columns, and gain from weak ones.
    LearnerSpec(
        name_patterns=("*Tree*", "*Forest*", "*Boost*", "*XGB*", "*LGBM*", "*MLP*", "*Symbolic*"),
        uses_preselection=True,
    ),
)

_DEFAULT_SPEC = LearnerSpec()
# A subclass may override `fit` and `predict`, so it inherits only what describes its inputs and attributes.
_INHERITED_FIELDS = (
    "accepts_raw_columns",
    "accepts_binned_columns",
    "takes_fit_context",
    "training_noise",
    "is_linear",
    "is_symbolic",
)


@cache
def get_spec(step_name: str) -> LearnerSpec:
    """Return the spec of the step that a grammar calls `step_name`."""
    return _merge_specs(spec for spec in LEARNER_SPECS if _match_name(spec, step_name))


@cache
def _resolve_class_spec(estimator_class: type) -> LearnerSpec:
    matches = []
    for spec in LEARNER_SPECS:
        if _match_class(spec, estimator_class):
            matches.append(spec)
        elif not spec.covers_module and any(_match_class(spec, base) for base in estimator_class.__mro__):
            matches.append(LearnerSpec(**{name: getattr(spec, name) for name in _INHERITED_FIELDS}))
    return _merge_specs(matches)


def get_class_spec(estimator: Any) -> LearnerSpec:
    """Return the spec for the class of `estimator`, which is an instance or the class itself."""
    estimator_class: Any = estimator if isinstance(estimator, type) else type(estimator)
    return _resolve_class_spec(estimator_class)


def get_class_modules() -> dict[str, str]:
    """Return the module to import for each class name in `LEARNER_SPECS`."""
    return {name: spec.module for spec in LEARNER_SPECS for name in spec.class_names}


def _match_name(spec: LearnerSpec, step_name: str) -> bool:
    return any(fnmatchcase(step_name, pattern) for pattern in (*spec.class_names, *spec.name_patterns))


def _match_class(spec: LearnerSpec, estimator_class: type) -> bool:
    is_named = spec.covers_module or estimator_class.__name__ in spec.class_names
    return is_named and estimator_class.__module__.startswith(spec.module)


def _merge_specs(specs: Iterable[LearnerSpec]) -> LearnerSpec:
    """Return a spec in which each field has the first value among `specs` that is not the default."""
    overrides: dict[str, Any] = {}
    for spec in specs:
        for name, value in vars(spec).items():
            if value != getattr(_DEFAULT_SPEC, name):
                overrides.setdefault(name, value)
    return LearnerSpec(**overrides)

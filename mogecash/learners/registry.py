"""Builds an estimator from a class name and parameters, and rejects parameters that could access files."""

import importlib
from collections.abc import Mapping, Sequence
from typing import Any

from mogecash.learners import boosters
from mogecash.learners.adapters import check_column_indices, get_constructor_params
from mogecash.learners.specs import get_class_modules, get_class_spec
from mogecash.utils.errors import InputError, format_suggestion
from mogecash.utils.plugins import load_plugin
from mogecash.utils.sklearn_classes import load_sklearn_classes

BUILTIN_STEPS = {name for name, module in get_class_modules().items() if module.startswith("mogecash")}
# These steps select a pipeline's inputs, and are not estimators. Each requires exactly these parameters.
COLUMN_STEPS = {
    "KeepColumns": ("columns",),
    "DropColumns": ("columns",),
    "AddFeature": ("formula",),
    "ApplyTo": ("columns", "steps"),
}
# These name files or directories, or set other parameters and so bypass the checks.
_FORBIDDEN_PARAMS = {
    "memory",
    "input",
    "param_grid",
    "param_distributions",
    "pre_dispatch",
    *boosters.FILE_PARAMETERS,
}
_UNSUPPORTED_NAMES_BY_REASON = {
    "it takes text, dictionaries, images or a kernel matrix, not a table": (
        "DictVectorizer FeatureHasher HashingVectorizer KernelCenterer PatchExtractor"
    ),
    "it transforms labels, not features": "LabelBinarizer LabelEncoder MultiLabelBinarizer",
    "it needs several targets": (
        "ClassifierChain MultiOutputClassifier MultiOutputRegressor MultiTaskElasticNet MultiTaskElasticNetCV "
        "MultiTaskLasso MultiTaskLassoCV RegressorChain"
    ),
    "it needs a positive target, and a label is 0 or 1": "GammaRegressor",
    "it needs an array as a parameter": "SparseCoder",
    "its scorer cannot be saved, and a Cutoff step tunes the threshold": "TunedThresholdClassifierCV",
    "it cannot transform new rows": "TSNE",
    "its fitted state is cyclic, so it cannot be saved": "Birch",
}
# The classifiers, regressors and transformers of scikit-learn that cannot be a step, each with the reason.
UNSUPPORTED_CLASSES = {
    name: reason for reason, names in _UNSUPPORTED_NAMES_BY_REASON.items() for name in names.split()
}


class EstimatorRegistry:
    """The classes that a grammar may name. `plugins` adds the user's, each written as `module:Class`."""

    def __init__(self, plugins: Sequence[str] = ()) -> None:
        self.plugin_references = tuple(plugins)
        self.plugins = {
            plugin.__name__: plugin for plugin in map(load_plugin, plugins) if isinstance(plugin, type)
        }

    def find_class(self, name: str) -> type:
        """Return the class called `name`: a plugin, else one from `LEARNER_SPECS`, else one of scikit-learn's."""
        if name in self.plugins:
            return self.plugins[name]
        class_modules = get_class_modules()
        if name in class_modules:
            return _import_class(class_modules[name], name)
        if name == "Pipeline":  # Only as a parameter: the parser turns any other into a chain.
            return _import_class("sklearn.pipeline", name)
        sklearn_classes = load_sklearn_classes("classifier", "regressor", "transformer")
        if name in sklearn_classes:
            return sklearn_classes[name]
        if name.endswith("SearchCV"):
            raise InputError(
                f"{name} cannot be a step: the grammar is the search space. "
                "Write its estimator with ranges, as in SVC(C=<log 0.01..100>)."
            )
        if name in load_sklearn_classes():
            raise InputError(f"{name} is not a classifier, regressor or transformer. Use one in its place.")
        hint = format_suggestion(
            name, {*self.plugins, *class_modules, *sklearn_classes, *COLUMN_STEPS, "Cutoff"}
        )
        raise InputError(
            f"There is no learner or step {name}.{hint} A class from another package needs --plugin MODULE:CLASS."
        )

    def build_estimator(self, name: str, params: Mapping[str, Any], seed: int) -> Any:
        """Return an unfitted estimator of the class `name`. It uses one thread, and `seed` unless `params` has one."""
        estimator_class = self.find_class(name)
        spec = get_class_spec(estimator_class)
        if spec.translate_params:
            params = spec.translate_params(estimator_class, params)
        self._check_params(name, estimator_class, params)
        if name in UNSUPPORTED_CLASSES and name not in self.plugins:
            raise InputError(
                f"{name} cannot be a step: {UNSUPPORTED_CLASSES[name]}. Use another in its place."
            )
        if name == "ColumnTransformer":
            check_column_indices(params)
        params = _complete_params(estimator_class, params, seed)
        try:
            return estimator_class(**params, **spec.fixed_params)
        except TypeError as error:
            raise InputError(f"{name} cannot be built: {error}") from None

    def _check_params(self, name: str, estimator_class: type, params: Mapping[str, Any]) -> None:
        """Raise an InputError unless a grammar may set all of `params` on `estimator_class`."""
        spec = get_class_spec(estimator_class)
        valid_names = _collect_param_names(estimator_class)
        accepts_any_name = name in self.plugins and _has_unchecked_keywords(estimator_class)
        for param_name, value in params.items():
            if param_name in _FORBIDDEN_PARAMS:
                raise InputError(
                    f"{name}'s parameter {param_name} could touch files, so a grammar may not set it."
                )
            if param_name not in valid_names and not accepts_any_name:
                hint = format_suggestion(param_name, valid_names)
                raise InputError(f"{name} has no parameter {param_name} that a grammar may set.{hint}")
            if spec.check_param:
                spec.check_param(name, param_name, value)


def _import_class(module_name: str, class_name: str) -> type:
    try:
        return getattr(importlib.import_module(module_name), class_name)
    except OSError as error:
        raise InputError(
            f"{class_name} cannot be loaded ({error}). LightGBM needs OpenMP: install libgomp1 on Linux, "
            "or libomp on macOS."
        ) from None


def _collect_param_names(estimator_class: type) -> set[str]:
    """Return the names of the parameters that `estimator_class` is known to take."""
    names = set(get_constructor_params(estimator_class)) - {"kwargs"}
    names |= get_class_spec(estimator_class).extra_params
    if boosters.get_booster_library(estimator_class) == "xgboost":  # It only warns of a misspelt parameter.
        names |= estimator_class().get_params().keys()
    return names


def _has_unchecked_keywords(estimator_class: type) -> bool:
    """Return whether `estimator_class` takes `**kwargs` whose valid names are unknown."""
    if boosters.get_booster_library(estimator_class):
        return False
    return any(param.kind is param.VAR_KEYWORD for param in get_constructor_params(estimator_class).values())


def _complete_params(estimator_class: type, params: Mapping[str, Any], seed: int) -> dict[str, Any]:
    """Return `params` with `seed` as the default seed, without `n_jobs`, and with functions for their names."""
    from mogecash.learners.named_functions import resolve_functions  # It imports scikit-learn.

    completed = {name: value for name, value in params.items() if name != "n_jobs"}
    if boosters.get_booster_library(estimator_class):
        completed = boosters.complete_params(estimator_class, completed, seed)
    elif "random_state" in get_constructor_params(estimator_class):
        completed.setdefault("random_state", seed)
    return resolve_functions(estimator_class, completed, seed)

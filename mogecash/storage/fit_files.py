"""Fits as skops files, which hold plain data and other libraries' estimators, and load only trusted types."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

import msgspec
import skops.io

from mogecash.learners import boosters
from mogecash.learners.named_functions import SCORE_FUNCTIONS
from mogecash.learners.registry import EstimatorRegistry
from mogecash.models.fit import FoldEnsemble, FoldModel
from mogecash.storage import step_schema
from mogecash.utils.errors import InputError
from mogecash.utils.process_state import preserve_process_state

# skops itself trusts scikit-learn's public estimators and numpy's arrays. These are the parts inside them.
_TRUSTED_NAMES_BY_MODULE = {
    "collections": "OrderedDict defaultdict",
    "lightgbm.basic": "Booster",
    "lightgbm.sklearn": "LGBMClassifier LGBMRegressor",
    "numpy": "dtype max mean median min",
    "scipy._lib.array_api_compat.numpy._aliases": "asarray",
    "scipy.interpolate._bsplines": "BSpline _BSpline",
    "scipy.sparse._csr": "csr_array csr_matrix",
    "sklearn._loss._loss": (
        "CyAbsoluteError CyExponentialLoss CyHalfBinomialLoss CyHalfPoissonLoss CyHalfSquaredError "
        "CyHalfTweedieLoss CyHalfTweedieLossIdentity CyHuberLoss CyPinballLoss"
    ),
    "sklearn._loss.link": "Interval IdentityLink LogLink LogitLink HalfLogitLink",
    "sklearn._loss.loss": (
        "AbsoluteError ExponentialLoss HalfBinomialLoss HalfPoissonLoss HalfSquaredError "
        "HalfTweedieLoss HalfTweedieLossIdentity HuberLoss PinballLoss"
    ),
    "sklearn.calibration": "_CalibratedClassifier _SigmoidCalibration",
    "sklearn.cluster._bisect_k_means": "_BisectingTree",
    "sklearn.cluster._kmeans": "_kmeans_single_elkan _kmeans_single_lloyd",
    "sklearn.ensemble._hist_gradient_boosting.binning": "_BinMapper",
    "sklearn.ensemble._hist_gradient_boosting.predictor": "TreePredictor",
    "sklearn.feature_selection._mutual_info": "mutual_info_classif mutual_info_regression",
    "sklearn.feature_selection._univariate_selection": "chi2 f_classif f_regression r_regression",
    "sklearn.gaussian_process._gpc": "_BinaryGaussianProcessClassifierLaplace",
    "sklearn.gaussian_process.kernels": "ConstantKernel Product RBF",
    "sklearn.linear_model._sgd_fast": "EpsilonInsensitive Hinge ModifiedHuber SquaredEpsilonInsensitive SquaredHinge",
    "sklearn.metrics._dist_metrics": (
        "EuclideanDistance32 EuclideanDistance64 ManhattanDistance32 ManhattanDistance64 "
        "MinkowskiDistance32 MinkowskiDistance64 ChebyshevDistance32 ChebyshevDistance64"
    ),
    "sklearn.multiclass": "_ConstantPredictor",
    "sklearn.neighbors._ball_tree": "BallTree",
    "sklearn.neighbors._kd_tree": "KDTree",
    "sklearn.neural_network._stochastic_optimizers": "AdamOptimizer SGDOptimizer",
    "sklearn.tree._tree": "Tree",
    "sklearn.utils._bunch": "Bunch",
}
TRUSTED_TYPES = frozenset(
    f"{module}.{name}" for module, names in _TRUSTED_NAMES_BY_MODULE.items() for name in names.split()
)


class StoredFold(TypedDict):
    """A FoldModel. Its built-in steps and plugin boosters are dictionaries, however deeply they are nested."""

    encoder: step_schema.State
    steps: list[Any]


class StoredFit(TypedDict):
    """A FoldEnsemble. An exported file holds a dictionary of these, by file stem."""

    folds: list[StoredFold]


class StoredBooster(TypedDict):
    """An XGBoost or CatBoost model in its library's format. "booster_class" is LIBRARY:CLASS."""

    booster_class: str
    model: Any


def dump_fits(fits: FoldEnsemble | Mapping[str, FoldEnsemble]) -> bytes:
    """Return a skops file that holds `fits`: one fit, or several by name."""
    if isinstance(fits, FoldEnsemble):
        return skops.io.dumps(_encode_fit(fits))
    return skops.io.dumps({name: _encode_fit(fit) for name, fit in fits.items()})


def load_fits(content: bytes, path: Path, plugins: Sequence[str]) -> Any:
    """Return the fit or fits in `content`, which was read from `path`, or None if it cannot be read.

    The classes of `plugins` are trusted too. They must come from the user's command, never from the file.
    """
    try:
        with preserve_process_state():
            # The probe rows, not the libraries' version warnings, decide whether a model still works.
            warnings.filterwarnings("ignore", module=r"(sklearn|skops|scipy|lightgbm)\.")
            stored = skops.io.loads(content, trusted=sorted(_collect_trusted_types(plugins)))
        if "folds" in stored:
            return _decode_fit(stored, plugins)
        return {name: _decode_fit(stored_fit, plugins) for name, stored_fit in stored.items()}
    except skops.io.exceptions.UntrustedTypesFoundException:
        raise InputError(
            f"{path} holds types that mogecash does not trust: {_format_untrusted_types(content, plugins)}. "
            "If they are your own estimators, allow each with --plugin MODULE:CLASS."
        ) from None
    except InputError:
        raise
    except Exception:  # Damage, or another release, can fail anywhere in zipfile, json or an estimator.
        return None


def check_storable(fit: FoldEnsemble, plugins: Sequence[str]) -> None:
    """Raise InputError unless `fit` can be saved, and then loaded with `plugins`."""
    content = dump_fits(FoldEnsemble(fit.folds[:1]))
    with suppress(InputError):  # The usual case parses the file once. A failure is diagnosed below.
        if load_fits(content, Path(), plugins) is not None:
            return
    if untrusted_types := _format_untrusted_types(content, plugins):
        raise InputError(
            f"It cannot be saved safely, since it holds {untrusted_types}. Use another step in its place."
        )
    raise InputError("It cannot be read back once it is saved. Use another step in its place.")


def _collect_trusted_types(plugins: Sequence[str]) -> frozenset[str]:
    plugin_classes = EstimatorRegistry(plugins).plugins.values()
    return TRUSTED_TYPES | {f"{plugin.__module__}.{plugin.__name__}" for plugin in plugin_classes}


def _format_untrusted_types(content: bytes, plugins: Sequence[str]) -> str:
    untrusted_types = set(skops.io.get_untrusted_types(data=content)) - _collect_trusted_types(plugins)
    return ", ".join(map(repr, sorted(untrusted_types)))


def _encode_fit(fit: FoldEnsemble) -> StoredFit:
    folds = [
        StoredFold(
            encoder=step_schema.encode_encoder(fold.encoder), steps=_map_nested(fold.steps, _encode_value)
        )
        for fold in fit.folds
    ]
    return StoredFit(folds=folds)


def _decode_fit(content: Any, plugins: Sequence[str]) -> FoldEnsemble:
    decode_value = partial(_decode_value, plugins=plugins)
    folds = [
        FoldModel(step_schema.decode_encoder(fold["encoder"]), _map_nested(fold["steps"], decode_value))
        for fold in msgspec.convert(content, StoredFit)["folds"]
    ]
    return FoldEnsemble(folds)


def _encode_value(value: Any) -> Any:
    """Return `value` as a dictionary if it is a booster or a built-in step, and else unchanged.

    A score function loses its seed, which only fitting needs, since a trusted `partial` could bind any arguments.
    """
    if isinstance(value, partial) and value.func in SCORE_FUNCTIONS.values():
        return value.func
    library = boosters.get_booster_library(type(value))
    if library and hasattr(value, "save_model"):
        return StoredBooster(
            booster_class=f"{library}:{type(value).__name__}", model=boosters.to_bytes(value)
        )
    return step_schema.encode_step(value) if step_schema.is_builtin_step(value) else value


def _decode_value(value: Any, plugins: Sequence[str]) -> Any:
    """Return the inverse of `_encode_value`. A booster's class must be among `plugins`."""
    if isinstance(value, dict) and "booster_class" in value:
        booster = msgspec.convert(value, StoredBooster)
        reference = booster["booster_class"]
        booster_class = EstimatorRegistry(plugins).plugins.get(reference.partition(":")[2])
        if not booster_class:
            raise InputError(f"The model needs a plugin. Allow it with --plugin {reference!r:.80}.")
        return boosters.from_bytes(booster_class, booster["model"])
    return step_schema.decode_step(value) if step_schema.is_step_state(value) else value


def _map_nested(value: Any, convert: Callable[[Any], Any]) -> Any:
    """Return a copy of `value` with `convert` applied at every depth of containers and scikit-learn objects."""
    converted = convert(value)
    if converted is not value:
        return converted
    if type(value) in (list, tuple):
        return type(value)(_map_nested(item, convert) for item in value)
    is_dict = isinstance(value, dict)
    if is_dict or (type(value).__module__.startswith("sklearn") and hasattr(value, "__dict__")):
        value = copy(value)
        state = value if is_dict else vars(value)
        state.update({name: _map_nested(item, convert) for name, item in state.items()})
    return value

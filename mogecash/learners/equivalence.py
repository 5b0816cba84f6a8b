"""Rules that give one spelling to parameters that yield identical models. `LEARNER_SPECS` refers to them.

Each rule takes a step's parameters and returns the canonical ones. It rewrites only values that the estimator
accepts, so a step that fails validation never gets the spelling of one that works.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

_MAX_C_INT = 2**31 - 1


def _is_integer(value: Any, minimum: int) -> bool:
    return type(value) is int and minimum <= value <= _MAX_C_INT


def _is_finite_number(value: Any, minimum: float = -math.inf, maximum: float = math.inf) -> bool:
    return type(value) in (int, float) and math.isfinite(value) and minimum <= value <= maximum


# For each parameter that can be without effect, a test that accepts no value which scikit-learn rejects.
_VALIDATORS: dict[str, Callable[[Any], bool]] = {
    "C": lambda value: _is_finite_number(value) and value > 0,
    "coef0": _is_finite_number,
    "degree": lambda value: _is_integer(value, 0),
    "gamma": lambda value: value in ("scale", "auto") or _is_finite_number(value, 0),
    "l1_ratio": lambda value: _is_finite_number(value, 0, 1),
    "learning_rate": lambda value: value in ("constant", "invscaling", "adaptive"),
    "momentum": lambda value: _is_finite_number(value, 0, 1),
    "nesterovs_momentum": lambda value: isinstance(value, bool),
    "power_t": lambda value: _is_finite_number(value, 0),
}


def canonicalize_kernel_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `params` of a support vector machine, without those that its kernel ignores."""
    match params.get("kernel", "rbf"):
        case "linear":
            return _drop_valid_params(params, ["gamma", "degree", "coef0"])
        case "rbf":
            return _drop_valid_params(params, ["degree", "coef0"])
        case "sigmoid":
            return _drop_valid_params(params, ["degree"])
    return dict(params)


def canonicalize_logistic_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `params` of a LogisticRegression, without those that its penalty ignores."""
    l1_ratio = params.get("l1_ratio")
    match params.get("penalty", "elasticnet"):
        case None | "none":
            return _drop_valid_params(params, ["C", "l1_ratio"]) | {"penalty": None}
        case "l1" | "l2":
            return _drop_valid_params(params, ["l1_ratio"])
        case "elasticnet" if l1_ratio in (0, 1):
            return _drop_valid_params(params, ["l1_ratio"]) | {"penalty": "l1" if l1_ratio else "l2"}
    return dict(params)


def canonicalize_mlp_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `params` of a multi-layer perceptron, without those of SGD if it has another solver."""
    if params.get("solver") == "sgd":
        return dict(params)
    return _drop_valid_params(params, ["learning_rate", "momentum", "nesterovs_momentum", "power_t"])


def canonicalize_tree_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `params` of a tree or a forest, with one name for synonyms, and without limits that cannot bind."""
    canonical = dict(params)
    if params.get("criterion") == "log_loss":
        canonical["criterion"] = "entropy"

    max_features = params.get("max_features")
    if isinstance(max_features, float) and max_features == 1:  # The integer 1 means one feature.
        canonical["max_features"] = None

    # A node needs the rows of two leaves before it can be split.
    min_leaf_rows = params.get("min_samples_leaf", 1)
    min_split_rows = params.get("min_samples_split", 0)
    if (
        _is_integer(min_leaf_rows, 1)
        and _is_integer(min_split_rows, 2)
        and min_split_rows <= 2 * min_leaf_rows
    ):
        del canonical["min_samples_split"]

    # A tree with n leaves has a depth of at most n - 1.
    max_leaf_count = params.get("max_leaf_nodes", 0)
    if _is_integer(max_leaf_count, 2) and _is_integer(params.get("max_depth"), max_leaf_count - 1):
        canonical["max_depth"] = None
    return canonical


def _drop_valid_params(params: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Return `params` without each of `names` whose value is valid."""
    dropped_names = {name for name in names if name in params and _VALIDATORS[name](params[name])}
    return {name: value for name, value in params.items() if name not in dropped_names}

"""The functions that a grammar may name as a parameter's value, as in `SelectKBest(score_func=f_classif)`."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from sklearn import feature_selection

from mogecash.utils.errors import InputError

_Functions = dict[str, Callable[..., Any]]


def _collect_functions(module: Any, names: str) -> _Functions:
    return {name: getattr(module, name) for name in names.split()}


SCORE_FUNCTIONS = _collect_functions(
    feature_selection, "chi2 f_classif f_regression mutual_info_classif mutual_info_regression r_regression"
)
_ELEMENTWISE_FUNCTIONS = _collect_functions(np, "abs exp expm1 log log1p sqrt square tanh")
_FUNCTIONS_BY_PARAM = {
    "score_func": SCORE_FUNCTIONS,
    "pooling_func": _collect_functions(np, "max mean median min"),
    "func": _ELEMENTWISE_FUNCTIONS,
    "inverse_func": _ELEMENTWISE_FUNCTIONS,
}


def resolve_functions(estimator_class: type, params: Mapping[str, Any], seed: int) -> dict[str, Any]:
    """Return the `params` of `estimator_class` with each function's name replaced by it, bound to `seed` if random.

    A name may have a module, as in np.median. A plugin gets only score functions, and other words as they are.
    """
    is_sklearn_class = estimator_class.__module__.startswith("sklearn.")
    resolved = dict(params)
    for param_name, functions in _FUNCTIONS_BY_PARAM.items():
        value = params.get(param_name)
        if not isinstance(value, str):
            continue
        function = functions.get(value.rpartition(".")[2])
        if function and functions is SCORE_FUNCTIONS:
            is_random = "random_state" in inspect.signature(function).parameters
            resolved[param_name] = partial(function, random_state=seed) if is_random else function
        elif function and is_sklearn_class:
            resolved[param_name] = function
        elif is_sklearn_class:
            raise InputError(
                f"{estimator_class.__name__}'s {param_name} cannot be {value}. Use one of {', '.join(functions)}."
            )
    return resolved

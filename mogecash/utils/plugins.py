"""Loads an estimator or a metric that the user's command names. No other outside code is ever imported."""

import importlib
from typing import Any

from mogecash.utils.errors import InputError, format_exception


def load_plugin(reference: str) -> Any:
    """Import and return the estimator class or the function that `reference` names as MODULE:NAME."""
    module_name, _, attribute_name = reference.partition(":")
    try:
        plugin = getattr(importlib.import_module(module_name), attribute_name)
    except Exception as error:  # The user's module can fail in any way.
        raise InputError(
            f"The plugin {reference} cannot be loaded ({format_exception(error)}). Write it as MODULE:CLASS or "
            "MODULE:FUNCTION, and install the module or put its directory on PYTHONPATH."
        ) from None
    if not _is_estimator_class_or_function(plugin):
        raise InputError(
            f"The plugin {reference} must be a function, or a class like scikit-learn's BaseEstimator."
        )
    return plugin


def _is_estimator_class_or_function(plugin: Any) -> bool:
    if isinstance(plugin, type):
        return hasattr(plugin, "fit") and hasattr(plugin, "get_params")
    return callable(plugin)

"""Maps configurations that give identical models to one value, so that they share a seed and are fitted once."""

from collections.abc import Collection
from typing import Any

from mogecash.grammar import Configuration, Step
from mogecash.learners.specs import get_spec


def canonicalize_configuration(
    configuration: Configuration, plugin_names: Collection[str] = ()
) -> Configuration:
    """Return the value that `configuration` shares with the configurations known to give an identical model.

    The result is a key, and is not shown to users. Steps in `plugin_names` are left unchanged, because a plugin
    replaces a built-in class of the same name.
    """
    return Configuration(
        step if step.name in plugin_names else _canonicalize_step(step) for step in configuration
    )


def get_predict_time_params(configuration: Configuration) -> dict[str, Any]:
    """Return the predict-time parameter that the learner of `configuration` sets, if any, with its value."""
    learner = configuration.learner
    param_name = get_spec(learner.name).predict_time_param
    return {name: value for name, value in learner.params if name == param_name}


def strip_predict_time_params(configuration: Configuration) -> Configuration:
    """Return `configuration` without its predict-time parameter: the one fit that serves all its values."""
    predict_time_params = get_predict_time_params(configuration)
    if not predict_time_params:
        return configuration
    learner = configuration.learner
    params = tuple((name, value) for name, value in learner.params if name not in predict_time_params)
    return configuration.with_learner(Step(learner.name, params))


def _canonicalize_step(step: Step) -> Step:
    canonicalize_params = get_spec(step.name).canonicalize_params
    if canonicalize_params is None:
        return step
    return Step(step.name, tuple(canonicalize_params(step.kwargs).items()))

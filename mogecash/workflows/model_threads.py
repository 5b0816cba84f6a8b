"""Measures the models of a front in threads, since that work is mostly sorting, which releases the interpreter."""

from collections.abc import Callable, Collection, Hashable
from typing import TypeVar

from joblib import cpu_count

from mogecash.evaluation.problem import Problem
from mogecash.models.chunks import map_in_threads

_MIN_ROW_COUNT = 10_000  # With fewer validation rows, threads mostly wait for each other.
_MAX_THREAD_COUNT = 4

Model = TypeVar("Model", bound=Hashable)
Result = TypeVar("Result")


def map_models(
    problem: Problem, function: Callable[[Model], Result], models: Collection[Model]
) -> dict[Model, Result]:
    """Return the result of `function` for each of `models`, which are measured on the rows of `problem`."""
    config = problem.config
    if config.plugins or len(problem.validation_labels) < _MIN_ROW_COUNT:  # A plugin may not be thread-safe.
        return {model: function(model) for model in models}
    thread_count = min(config.jobs or cpu_count(), _MAX_THREAD_COUNT)
    return dict(zip(models, map_in_threads(function, list(models), thread_count), strict=True))

"""Builds the `pick` command that is recommended at the end of a run, after checking that it succeeds."""

import shlex
from contextlib import suppress

from mogecash.metrics.constraints import MetricConstraint
from mogecash.report.commands import format_path
from mogecash.selection.incumbent_comparison import compare_with_incumbent
from mogecash.selection.model_selection import DEFAULT_CONFIDENCE, ConstrainedSelector, compute_quantile_level
from mogecash.storage.front import ParetoFront
from mogecash.storage.run_directory import RunDirectory
from mogecash.utils.errors import NoModelError

_EXAMPLE_METRICS = ("spd", "aod", "eod")
_EXAMPLE_BOUNDS = (0.05, 0.1, 0.2)


def build_next_command(run: RunDirectory, has_suggestion: bool) -> str | None:
    """Return a `pick` command that gives a model of `run`, or None.

    `has_suggestion` says whether `pick` succeeds with no options.
    """
    command = shlex.join(["mogecash", "pick", format_path(run.path)])
    suggests_alternative = has_suggestion and run.front.incumbent
    if not run.config.limits and not suggests_alternative:
        constraint = _find_feasible_constraint(run.front)
        if constraint:
            return f"{command} --max {constraint.metric_name}={constraint.bound}"
    return command if has_suggestion else None


def _find_feasible_constraint(front: ParetoFront) -> MetricConstraint | None:
    """Return the tightest of `_EXAMPLE_BOUNDS` that `pick` certifies for a gap objective of `front`, or None."""
    metric_name = next((name for name in _EXAMPLE_METRICS if name in front.objectives), None)
    if metric_name is None:
        return None
    quantile = compute_quantile_level(front, DEFAULT_CONFIDENCE, 1)
    with suppress(NoModelError):  # No model is better than a constant.
        selector = ConstrainedSelector(front, compare_with_incumbent(front))
        for bound in _EXAMPLE_BOUNDS:
            constraint = MetricConstraint(metric_name, bound)
            if selector.find_first_feasible([constraint], quantile):
                return constraint
    return None

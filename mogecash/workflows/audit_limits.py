"""Reads the limits of an audit, and decides whether its results clearly break them."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from mogecash.config.run_config import RunConfig
from mogecash.metrics.constraints import MetricConstraint, build_constraints
from mogecash.metrics.score_intervals import Interval
from mogecash.utils.errors import InputError, make_positive_label_error
from mogecash.workflows.audit_input import AuditInput

PSI = "psi"

LimitStatus = Literal["met", "unclear", "broken", "undefined"]
_STATUS_CLAUSES: dict[LimitStatus, str] = {
    "met": "is met",
    "unclear": "is missed, but by no more than chance",
    "broken": "is clearly broken",
}


@dataclass(frozen=True)
class LimitCheck:
    """The `value` that `constraint` applies to, with its 95% `interval`. `subject` says what was measured."""

    constraint: MetricConstraint
    subject: str
    value: float | None
    interval: Interval | None

    @property
    def status(self) -> LimitStatus:
        """Whether the limit is met by `value`, or else whether all of `interval` is beyond it."""
        if self.value is None:
            return "undefined"
        lower, upper = self.interval or (self.value, self.value)
        best_case = upper if self.constraint.is_lower_bound else lower
        excess, min_excess = self.constraint.compute_excess(np.array([self.value, best_case]))
        if excess <= 0:
            return "met"
        return "broken" if min_excess > 0 else "unclear"

    def format_sentence(self) -> str:
        """Return the result as one sentence."""
        if self.value is None:
            return (
                f"The limit {self.constraint} cannot be checked: {self.subject} is undefined on these rows."
            )
        evidence = f"{self.subject} is {self.value:.4g}"
        lower, upper = self.interval or (0, math.inf)
        if upper < math.inf:
            evidence += f" (95% interval {lower:.4g} to {upper:.4g})"
        elif lower:
            evidence += f" (at least {lower:.4g})"
        return f"The limit {self.constraint} {_STATUS_CLAUSES[self.status]}: {evidence}."


def build_audit_limits(config: RunConfig) -> tuple[MetricConstraint, ...]:
    """Return the constraints of `config`, which may bound the population stability index as well as any metric."""
    if any(_is_psi(name) for name, _ in config.lower_bounds):
        raise InputError("Lower psi is better, so limit it with --max.")
    psi_bounds = [bound for name, bound in config.upper_bounds if _is_psi(name)]
    for bound in psi_bounds:
        if not 0 <= bound < math.inf:
            raise InputError(f"psi cannot be {bound:g}. Give a number of zero or more, such as 0.1.")
    upper_bounds = [item for item in config.upper_bounds if not _is_psi(item.metric_name)]
    return (
        *build_constraints(upper_bounds, config.lower_bounds, config.metrics),
        *(MetricConstraint(PSI, bound) for bound in psi_bounds),
    )


def check_limit_inputs(
    limits: tuple[MetricConstraint, ...], config: RunConfig, audit_input: AuditInput
) -> None:
    """Raise an InputError if one of `limits` needs something that `config` and `audit_input` do not give."""
    for name in (limit.metric_name for limit in limits):
        if name == PSI:
            if not audit_input.drift_inputs:
                raise InputError(
                    "A limit on psi compares these rows with a model's record of its training rows. "
                    "Give --model, from release 0.3.0 or later."
                )
            continue
        metric = config.metrics[name]
        if metric.input_type == "model":
            raise InputError(f"{name} does not depend on the audited rows. Limit it in `run` or `pick`.")
        if metric.input_type == "scores" and audit_input.scores is None:
            raise InputError(
                f"A limit on {name} needs scores. Give --model, or scores with --cutoff or --rate."
            )
        if metric.needs_positive_label and not audit_input.target.is_positive_label_explicit:
            raise make_positive_label_error(name, audit_input.target.labels)
        if name == "cost" and not config.cost:
            raise InputError(
                "A limit on cost needs the price of each error. Add them, as in --cost fp=5,fn=1."
            )


def _is_psi(name: str) -> bool:
    return name.strip().lower() == PSI

"""Decision rules: how a score, and in some modes a group, becomes a decision."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mogecash.learners import DEFAULT_THRESHOLD
from mogecash.utils.errors import InputError, format_suggestion
from mogecash.utils.typing import Floats

RULE_STEP = "Cutoff"
_DEFAULT_PARAMS: dict[str, Any] = {"rate": None, "shift": 0.0, "toward": "spd", "average": 1}


@dataclass(frozen=True)
class DecisionRule:
    """A decision is favourable where `score - membership @ offsets > threshold`.

    `rate`, `shift` and `fairness_constraint` are the Cutoff parameters that gave those numbers. A `rate` of None
    means the learner's default threshold.
    """

    threshold: float = DEFAULT_THRESHOLD
    offsets: tuple[float, ...] = ()
    rate: float | None = None
    shift: float = 0.0
    fairness_constraint: str = "spd"

    def compute_margins(self, scores: Floats, membership: Floats) -> Floats:
        """Return a margin for each row of `scores` and `membership`, which is positive where it is selected."""
        return apply_group_offsets(scores, membership, self.offsets) - self.threshold

    def get_params(self) -> dict[str, Any]:
        """Return the parameters of the Cutoff step that stands for this rule."""
        params: dict[str, Any] = {}
        if self.rate is not None:
            params["rate"] = self.rate
        if self.shift:
            params["shift"] = self.shift
            params["toward"] = self.fairness_constraint
        return params


@dataclass(frozen=True)
class ThresholdGrid:
    """The decision rules that a threshold search covers. By default, only the learner's default threshold."""

    rates: tuple[float, ...] = ()
    shifts: tuple[float, ...] = (0.0,)
    fairness_constraints: tuple[str, ...] = ("spd",)
    max_ensemble_size: int = 1  # How many fits may be averaged under one rule.
    includes_default_threshold: bool = True  # Whether the learner's default threshold is among the rules.

    @cached_property
    def journal_key(self) -> str:
        """A short key that identifies this grid in the journal. It is empty for the default grid."""
        if self == ThresholdGrid():
            return ""
        # This text is part of the stored format: if it changed, --resume would miss its stored evaluations.
        text = (
            f"RuleSpace(rates={self.rates}, shifts={self.shifts}, towards={self.fairness_constraints}, "
            f"average={self.max_ensemble_size}, own={self.includes_default_threshold})"
        )
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    def with_nearest_rate(self, rate: float, tolerance: float) -> "ThresholdGrid | None":
        """Return this grid with only its rate that is nearest to `rate`, or None if that is beyond `tolerance`."""
        nearest_rate = min(self.rates, key=lambda allowed_rate: abs(allowed_rate - rate), default=math.inf)
        if abs(nearest_rate - rate) <= tolerance:
            return replace(self, rates=(nearest_rate,), includes_default_threshold=False)
        return None

    @classmethod
    def from_allowed_values(cls, allowed_values: Mapping[str, Sequence[Any]]) -> "ThresholdGrid":
        """Return the grid for the `allowed_values` that a grammar gives each parameter of a Cutoff step."""
        _check_params(allowed_values)
        values = {name: allowed_values.get(name, [default]) for name, default in _DEFAULT_PARAMS.items()}
        return cls(
            rates=tuple(sorted(set(values["rate"]) - {None})),
            shifts=tuple(sorted(set(values["shift"]))),
            fairness_constraints=tuple(dict.fromkeys(values["toward"])),
            max_ensemble_size=max(values["average"]),
            includes_default_threshold=None in values["rate"],
        )


def apply_group_offsets(scores: Floats, membership: Floats, offsets: Sequence[float]) -> Floats:
    """Return `scores - membership @ offsets` in double precision."""
    scores = np.asarray(scores, dtype=float)
    # Column by column, so that a row's rounding never depends on the rows around it.
    for column_index, offset in enumerate(offsets):
        scores = scores - offset * membership[:, column_index].astype(float)
    return scores


def _check_params(allowed_values: Mapping[str, Sequence[Any]]) -> None:
    """Raise InputError unless `allowed_values` holds only valid values of a Cutoff step's parameters."""
    from mogecash.learners.multipliers import check_gap  # Slow to import, and only a search needs it.

    for name in allowed_values:
        if name not in _DEFAULT_PARAMS:
            raise InputError(
                f"{RULE_STEP} has no parameter {name}.{format_suggestion(name, _DEFAULT_PARAMS)}"
            )
    for fairness_constraint in allowed_values.get("toward", ()):
        check_gap(fairness_constraint)
    _check_numeric_params(allowed_values)


def _check_numeric_params(allowed_values: Mapping[str, Sequence[Any]]) -> None:
    for rate in allowed_values.get("rate", ()):
        if rate is not None and not (isinstance(rate, int | float) and 0 <= rate <= 1):
            raise InputError(
                f"{RULE_STEP}'s rate is the share of favourable decisions: keep it from 0 to 1, not {rate!r}."
            )
    for shift in allowed_values.get("shift", ()):
        if not isinstance(shift, int | float):
            raise InputError(f"{RULE_STEP}'s shift must be a number, not {shift!r}.")
    for fit_count in allowed_values.get("average", ()):
        if not (isinstance(fit_count, int) and fit_count >= 1):
            raise InputError(f"{RULE_STEP}'s average is a number of fits: 1 or more, not {fit_count!r}.")

"""Expands a range such as `<log 1e-3..1e3>` into its values. Decimal arithmetic keeps them short and round."""

import math
import re
from decimal import Decimal
from typing import NamedTuple

from mogecash.grammar.limits import MAX_RANGE_SIZE
from mogecash.utils.errors import InputError, format_suggestion

RANGE_KINDS = ("int", "logint", "real", "log")
_NUMBER = r"([-+]?(?:[0-9]{1,20}(?:\.[0-9]{1,20})?|\.[0-9]{1,20})(?:e[-+]?[0-9]{1,2})?)"
_RANGE_PATTERN = re.compile(rf"<\s*([a-z]+)\s+{_NUMBER}\s*\.\.(?!\.)\s*{_NUMBER}(?:\s+step\s+{_NUMBER})?\s*>")
_MAX_DEFAULT_STEPS = 50  # In a linear range that gives no step.
# Of the upper bound to the lower. A log grid would leave a narrower range almost empty.
_MIN_LOG_SCALE_RATIO = 3
_STEP_MANTISSAS = (1, 2, 5, 10)
_LOG_MANTISSAS = [Decimal(text) for text in ("1", "1.2", "1.5", "2", "2.5", "3", "4", "5", "6", "8")]


class _Range(NamedTuple):
    kind: str
    low: Decimal
    high: Decimal
    step: Decimal | None

    @property
    def is_integer(self) -> bool:
        return self.kind.endswith("int")

    @property
    def is_logarithmic(self) -> bool:
        return self.kind.startswith("log")


def expand_range(text: str) -> list[str]:
    """Return the distinct values of the range `text`, ascending, as they appear in a phenotype."""
    value_range = _parse_range(text)
    _check_range(value_range)
    values = _compute_values(value_range)
    if value_range.is_integer:
        literals = [str(round(value)) for value in values]
    else:
        literals = [repr(float(value) + 0.0) for value in values]  # Adding 0.0 turns -0.0 into 0.0.
    return list(dict.fromkeys(literals))


def _parse_range(text: str) -> _Range:
    match = _RANGE_PATTERN.fullmatch(text.lower())
    if not match:
        raise InputError(
            "write a range as <int 1..9>, <logint 2..64>, <real 0..1 step 0.1> or <log 0.01..10>"
        )
    kind, low, high, step = match.groups()
    return _Range(kind, Decimal(low), Decimal(high), Decimal(step) if step else None)


def _check_range(value_range: _Range) -> None:
    """Raise an InputError if the bounds or the step of `value_range` do not suit its kind."""
    kind, low, high, step = value_range
    if kind not in RANGE_KINDS:
        suggestion = format_suggestion(kind, RANGE_KINDS, 0.5)
        raise InputError(f"the kinds of range are int, logint, real and log.{suggestion}")
    if low > high:
        raise InputError("put the lower end first")
    if value_range.is_integer and any(number != int(number) for number in (low, high, step or 1)):
        fractional_kind = "log" if value_range.is_logarithmic else "real"
        raise InputError(f"{kind} takes whole numbers; use {fractional_kind} for fractions")
    if value_range.is_logarithmic and (low <= 0 or step is not None):
        linear_kind = "int" if value_range.is_integer else "real"
        raise InputError(f"{kind} starts above 0 and has no step; use {linear_kind} instead")


def _compute_values(value_range: _Range) -> list[Decimal]:
    kind, low, high, step = value_range
    if step is not None:
        return _build_linear_grid(low, high, step)
    if kind == "int":
        return _build_linear_grid(low, high, Decimal(1))
    if value_range.is_logarithmic and high >= _MIN_LOG_SCALE_RATIO * low:
        grid = _build_log_grid(low, high)
    else:
        grid = _build_round_grid(low, high)
    return [low, *(value for value in grid if low < value < high), high]


def _build_linear_grid(low: Decimal, high: Decimal, step: Decimal) -> list[Decimal]:
    if step <= 0:
        raise InputError("the step must be above 0")
    step_count = int((high - low) / step)
    if step_count >= MAX_RANGE_SIZE:
        raise InputError(
            f"a range holds at most {MAX_RANGE_SIZE:,} values; use a larger step, or log or logint"
        )
    return [low + index * step for index in range(step_count + 1)]


def _build_round_grid(low: Decimal, high: Decimal) -> list[Decimal]:
    """Return the multiples of a round step, from the last one at or below `low` up to `high`."""
    if low == high:
        return []
    min_step = (high - low) / _MAX_DEFAULT_STEPS
    round_steps = [Decimal(mantissa).scaleb(min_step.adjusted()) for mantissa in _STEP_MANTISSAS]
    step = next(round_step for round_step in round_steps if round_step >= min_step)
    return _build_linear_grid(math.floor(low / step) * step, high, step)


def _build_log_grid(low: Decimal, high: Decimal) -> list[Decimal]:
    """Return round values for every power of ten from that of `low` to that of `high`."""
    exponents = range(low.adjusted(), high.adjusted() + 1)
    return [mantissa.scaleb(exponent) for exponent in exponents for mantissa in _LOG_MANTISSAS]

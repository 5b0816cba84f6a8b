"""The types of option values. Each parses what either interface gives, and formats it as command-line text.

Error messages use the command line's spelling of an option. `spelling.py` translates them for Python callers.
"""

import math
import numbers
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from mogecash.config.evolution import parse_evolution_setting
from mogecash.config.monotone import MonotoneItem, format_monotone_item, parse_monotone
from mogecash.utils.errors import InputError
from mogecash.utils.text import decode_text

_MAX_FILE_BYTES = 2_000_000


class ErrorCosts(NamedTuple):
    """The price of each kind of error."""

    false_positive: float
    false_negative: float


class ColumnValue(NamedTuple):
    """A column's name as the user wrote it, and the text of one of its values."""

    column: str
    value: str


class ProbabilityColumns(NamedTuple):
    """The name of a protected attribute, and the columns that hold each of its groups' probabilities."""

    name: str
    columns: tuple[str, ...]


class MetricBound(NamedTuple):
    """A metric's name as the user wrote it, and a bound on its value."""

    metric_name: str
    bound: float


class ValueType:
    """The base type, whose value is one text.

    Attributes
    ----------
    argument_type : type
        What the command line converts an argument to before it calls `parse_value`.
    is_repeatable : bool
        Whether the command line accepts the option several times.
    is_comma_separated : bool
        Whether one argument may hold several items, separated by commas.
    """

    argument_type: ClassVar[type] = str
    is_repeatable: ClassVar[bool] = False
    is_comma_separated: ClassVar[bool] = False

    def parse_value(self, value: Any, flag: str) -> Any:
        """Return the typed form of `value`, or raise an InputError that names the option `flag`."""
        return str(value)

    def format_items(self, value: Any) -> list[str]:
        """Return the texts that `parse_value` reads back as the typed `value`."""
        return [str(value)]

    def _split_items(self, value: Any, flag: str) -> list[str]:
        """Return the items of `value`: one text, a list of texts, or a mapping whose items become KEY=VALUE."""
        if isinstance(value, str):
            if not self.is_comma_separated:
                return [value]
            return [item.strip() for item in value.split(",") if item.strip()]
        if isinstance(value, Mapping):
            return [f"{key}={item}" for key, item in value.items()]
        if not isinstance(value, Iterable):
            raise InputError(f"{flag} takes text, a list or a mapping, not {value!r}.")
        return [str(item) for item in value]


class Labels(ValueType):
    """One label, several labels, or a comparison. Only the table can tell which, so the value stays text."""

    def parse_value(self, value: Any, flag: str) -> str:
        """Return `value` as text, with the items of a list separated by commas."""
        return ",".join(map(str, value)) if _is_list_like(value) else str(value)


class Address(ValueType):
    """The network address of a scheduler."""

    def parse_value(self, value: Any, flag: str) -> str:
        """Return `value`, which must be text that is not blank."""
        if not (isinstance(value, str) and value.strip()):
            raise InputError(f"{flag} is an address, such as tcp://HOST:8786, not {value!r}.")
        return value


class Flag(ValueType):
    """True or false."""

    argument_type = bool

    def parse_value(self, value: Any, flag: str) -> bool:
        """Return the truth value of `value`."""
        return bool(value)


@dataclass(frozen=True)
class Choice(ValueType):
    """One of `choices`."""

    choices: tuple[str, ...]

    def parse_value(self, value: Any, flag: str) -> str:
        """Return `value`, which must be one of the choices."""
        if value not in self.choices:
            raise InputError(f"{flag} cannot be {value!r}. Choose from {', '.join(self.choices)}.")
        return value


@dataclass(frozen=True)
class Integer(ValueType):
    """A whole number of at least `minimum`."""

    argument_type = int
    minimum: int

    def parse_value(self, value: Any, flag: str) -> int:
        """Return `value` as an int."""
        if isinstance(value, bool) or not isinstance(value, numbers.Integral):
            raise InputError(f"{flag} must be a whole number, not {value!r}.")
        if int(value) < self.minimum:
            raise InputError(f"{flag} must be {self.minimum} or more, not {value}.")
        return int(value)


class Seconds(ValueType):
    """A positive, finite duration."""

    argument_type = float

    def parse_value(self, value: Any, flag: str) -> float:
        """Return `value` as a float."""
        if not (isinstance(value, numbers.Real) and 0 < float(value) < math.inf):
            raise InputError(f"{flag} must be a positive number of seconds, not {_format_number(value)}.")
        return float(value)


@dataclass(frozen=True)
class Fraction(ValueType):
    """A fraction of the rows, from 0 to `maximum`."""

    argument_type = float
    maximum: float

    def parse_value(self, value: Any, flag: str) -> float:
        """Return `value` as a float."""
        if not (isinstance(value, numbers.Real) and 0 <= float(value) <= self.maximum):
            raise InputError(
                f"{flag} is a share of the rows, from 0 to {self.maximum:g}, not {_format_number(value)}."
            )
        return float(value)


class SelectionRate(ValueType):
    """A fraction strictly between 0 and 1, "incumbent" or "any"."""

    def parse_value(self, value: Any, flag: str) -> float | str:
        """Return `value` as a float, or as one of the two words."""
        if value in ("incumbent", "any"):
            return value
        with suppress(ValueError, TypeError):
            if 0 < float(value) < 1:
                return float(value)
        raise InputError(
            f"{flag} is a share between 0 and 1, such as 0.7, or incumbent, or any; not {value!r}."
        )


class Names(ValueType):
    """A list of names."""

    is_repeatable = True
    is_comma_separated = True

    def parse_value(self, value: Any, flag: str) -> Any:
        """Return the names in `value`."""
        return tuple(self._split_items(value, flag))

    def format_items(self, value: Any) -> list[str]:
        """Return the names in `value`."""
        return list(value)


class NamesOrNone(Names):
    """A list of names, in which the single word "none" stands for the empty list."""

    def parse_value(self, value: Any, flag: str) -> tuple[str, ...]:
        """Return the names in `value`."""
        names = super().parse_value(value, flag)
        return () if [name.lower() for name in names] == ["none"] else names


class Costs(Names):
    """The prices of a false positive and of a false negative."""

    def parse_value(self, value: Any, flag: str) -> ErrorCosts | None:
        """Return the prices in `value`, or None if it is empty."""
        items = self._split_items(value, flag)
        if not items:
            return None
        prices = {}
        with suppress(ValueError):
            pairs = (item.partition("=") for item in items)
            prices = {kind.strip().lower(): float(price) for kind, _, price in pairs}
        has_both_kinds = prices.keys() == {"fp", "fn"} and len(items) == 2
        if not (
            has_both_kinds
            and all(0 <= price < math.inf for price in prices.values())
            and any(prices.values())
        ):
            raise InputError(
                f"Write {flag} as two prices of zero or more, such as fp=5,fn=1, not {','.join(items)!r}."
            )
        return ErrorCosts(prices["fp"], prices["fn"])

    def format_items(self, value: ErrorCosts) -> list[str]:
        """Return the two KIND=PRICE texts of `value`."""
        return [f"fp={_format_number(value.false_positive)}", f"fn={_format_number(value.false_negative)}"]


class MonotoneItems(ValueType):
    """Directions and orders of categories for some columns, and "auto" for the others."""

    is_repeatable = True

    def parse_value(self, value: Any, flag: str) -> tuple[MonotoneItem, ...]:
        """Return the items in `value`. A mapping may give directions as 1, -1 and 0, and orders as lists."""
        return parse_monotone(value, flag)

    def format_items(self, value: Iterable[MonotoneItem]) -> list[str]:
        """Return a text for each item of `value`."""
        return list(map(format_monotone_item, value))


class EvolutionSettings(Names):
    """Fields of `EvolutionOptions`, with the values that replace their defaults."""

    def parse_value(self, value: Any, flag: str) -> tuple[tuple[str, Any], ...]:
        """Return the (field, value) pairs in `value`. Of two for one field, the later counts."""
        return tuple(dict(map(parse_evolution_setting, self._split_items(value, flag))).items())

    def format_items(self, value: Iterable[tuple[str, Any]]) -> list[str]:
        """Return a KEY=VALUE text for each pair in `value`."""
        return [f"{name.replace('_', '-')}={setting}" for name, setting in value]


@dataclass(frozen=True)
class ColumnValues(ValueType):
    """A list of COL=VALUE pairs, such as `example`. A value may hold commas."""

    is_repeatable = True
    example: str

    def parse_value(self, value: Any, flag: str) -> tuple[ColumnValue, ...]:
        """Return the pairs in `value`. A mapping gives each column one value or a list of them."""
        if isinstance(value, Mapping):
            return tuple(
                ColumnValue(str(column), str(item))
                for column, items in value.items()
                for item in (items if _is_list_like(items) else [items])
            )
        pairs = []
        for item in self._split_items(value, flag):
            column, _, text = item.partition("=")
            if not (column.strip() and text.strip()):
                raise InputError(f"Write {flag} as COL=VALUE, such as {self.example}, not {item!r}.")
            pairs.append(ColumnValue(column, text))
        return tuple(pairs)

    def format_items(self, value: Iterable[ColumnValue]) -> list[str]:
        """Return a COL=VALUE text for each pair in `value`."""
        return [f"{column}={text}" for column, text in value]


class GroupProbabilities(ValueType):
    """A list of NAME=COL,COL items, one for each attribute whose groups are estimated."""

    is_repeatable = True

    def parse_value(self, value: Any, flag: str) -> tuple[ProbabilityColumns, ...]:
        """Return the attributes in `value`. A mapping gives each name a list of columns."""
        if isinstance(value, Mapping):
            pairs = [(str(name), columns) for name, columns in value.items()]
        else:
            pairs = [item.partition("=")[::2] for item in self._split_items(value, flag)]
        attributes = []
        for name, columns in pairs:
            attribute = ProbabilityColumns(name.strip(), Names().parse_value(columns, flag))
            if not (attribute.name and attribute.columns):
                raise InputError(
                    f"Write {flag} as NAME=COL,COL, such as race=p_white,p_black,p_hispanic, not {name!r}."
                )
            attributes.append(attribute)
        return tuple(attributes)

    def format_items(self, value: Iterable[ProbabilityColumns]) -> list[str]:
        """Return a NAME=COL,COL text for each attribute in `value`."""
        return [f"{name}={','.join(columns)}" for name, columns in value]


class MetricBounds(ValueType):
    """A list of METRIC=NUMBER pairs."""

    is_repeatable = True

    def parse_value(self, value: Any, flag: str) -> tuple[MetricBound, ...]:
        """Return the pairs in `value`."""
        bounds = []
        for item in self._split_items(value, flag):
            metric_name, _, number = item.partition("=")
            try:
                bounds.append(MetricBound(metric_name, float(number)))
            except ValueError:
                raise InputError(f"Write {flag} as METRIC=NUMBER, such as spd=0.05, not {item!r}.") from None
        return tuple(bounds)

    def format_items(self, value: Iterable[MetricBound]) -> list[str]:
        """Return a METRIC=NUMBER text for each pair in `value`."""
        return [f"{metric_name}={bound}" for metric_name, bound in value]


class GenomeLines(ValueType):
    """Genomes or configurations, one to a line."""

    argument_type = Path

    def parse_value(self, value: Any, flag: str) -> tuple[str, ...]:
        """Return the lines of the file `value`, or the items of the list `value`, less comments and blanks."""
        if isinstance(value, Path | str):
            with Path(value).open("rb") as file:
                content = file.read(_MAX_FILE_BYTES + 1)
            if len(content) > _MAX_FILE_BYTES:
                raise InputError(
                    f"{flag} is over {_MAX_FILE_BYTES:,} bytes. Give a text file of fewer genomes."
                )
            value = decode_text(content).splitlines()
        texts = (item.strip() if isinstance(item, str) else " ".join(map(str, item)) for item in value)
        lines = tuple(text for text in texts if text and not text.startswith("#"))
        if not lines:
            raise InputError(f"{flag} is empty. Write one genome or configuration on each line.")
        return lines

    def format_items(self, value: Iterable[str]) -> list[str]:
        """Return the lines in `value`."""
        return list(value)


def _is_list_like(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _format_number(value: Any) -> str:
    return repr(value).removesuffix(".0")

"""Words a reason as a sentence with the person's value: "debt_ratio is 0.46, which is high"."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from mogecash.data import notation
from mogecash.data.column import Column
from mogecash.data.schema import Feature
from mogecash.models.directions import Direction
from mogecash.utils.typing import Ints

NO_DIRECTION = len(Direction)  # For a category, and for a cell that is not read as a number.
_PLACEHOLDER = re.compile(r"\{(value|default)\}")
_SIGNIFICANT_DIGITS = 6
_LONG_DECIMAL = re.compile(r"-?\d+\.\d{7,}(e-?\d+)?")
_EMPTY_SUFFIX = re.compile(r"^(-?\d+)\.0$|[ T]00:00:00$")


@dataclass(frozen=True)
class ReasonFormatter:
    """Words the reasons for one decision.

    `effect` says what a reason did, as in "lowered the score". `is_adverse` chooses "too high" over "high enough".
    """

    effect: str
    is_adverse: bool

    def format_reasons(self, feature: Feature, column: Column, directions: Ints, wording: str | None) -> Any:
        """Return the text for each row of `column`, which holds `feature`, given its item of `directions`.

        The user's `wording`, if any, replaces the text. In it, {value} is the cell and {default} is that text. A
        wording is about a value, so a cell that has none gets it only if it contains {default}.
        """
        direction_count = NO_DIRECTION + 1
        keys, key_indices = np.unique(
            column.codes.astype(np.int64) * direction_count + directions, return_inverse=True
        )
        codes, distinct_directions = np.divmod(keys, direction_count)
        cells = column.values.text.take(codes)
        if feature.value_format:
            missing_mask = column.values.missing_mask[codes]
        else:
            missing_mask = notation.match_words(cells, notation.MISSING_MARKERS)
        clauses = self._list_clauses(feature)
        texts = []
        for cell, is_missing, direction in zip(
            cells.to_pylist(), missing_mask, distinct_directions, strict=True
        ):
            value = "missing" if is_missing else _format_cell(cell, feature)
            text = f"{feature.name} is {value}, which {self.effect if is_missing else clauses[direction]}"
            has_value = not is_missing and (not feature.value_format or direction != NO_DIRECTION)
            if wording and (has_value or "{default}" in wording):
                text = _fill_placeholders(wording, value=value, default=text)
            texts.append(text)
        return np.array(texts, object)[key_indices]

    def _list_clauses(self, feature: Feature) -> dict[int, str]:
        """Return what follows "which" for `feature`, by Direction."""
        if not feature.value_format:
            return {NO_DIRECTION: self.effect}
        high, low = ("late", "early") if feature.value_format.is_date else ("high", "low")
        relative_template = "is too {}" if self.is_adverse else "is {} enough"
        return {
            Direction.HIGH: f"is {high}",
            Direction.LOW: f"is {low}",
            Direction.RELATIVELY_HIGH: relative_template.format(high),
            Direction.RELATIVELY_LOW: relative_template.format(low),
            Direction.WITHIN_RANGE: f"is in a range that {self.effect}",
            NO_DIRECTION: f"counts as missing and {self.effect}",
        }


def _format_cell(cell: str, feature: Feature) -> str:
    """Return `cell` of `feature` as its table has it, without the digits that only a program would write."""
    if not feature.value_format:
        return " ".join(cell.split())
    if _LONG_DECIMAL.fullmatch(cell):
        digit_count = max(_SIGNIFICANT_DIGITS, cell.index(".") + 2)
        return np.format_float_positional(float(cell), digit_count, fractional=False, trim="-")
    return _EMPTY_SUFFIX.sub(r"\1", " ".join(cell.split()))


def _fill_placeholders(wording: str, **replacements: str) -> str:
    return _PLACEHOLDER.sub(lambda match: replacements[match[1]], wording)

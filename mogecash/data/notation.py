"""Parses the text formats of missing values, booleans, numbers and dates, in arrays of a column's distinct cells."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mogecash.utils.typing import Bools, Floats

MISSING_MARKERS = ("", "?")
# These mean missing only in a numeric column: in a categorical one, "NA" or "None" may be a real category.
MISSING_NUMBER_MARKERS = (
    *MISSING_MARKERS,
    *("na", "n/a", "n.a.", "nan", "nat", "<na>", "null", "\\n", "none", "missing", "unknown", ".", "-", "--"),
    *("\N{EN DASH}", "\N{EM DASH}", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
    *("inf", "+inf", "-inf", "infinity", "+infinity", "-infinity"),
)
TRUE_WORDS = ("1", "yes", "true", "y", "t")
FALSE_WORDS = ("0", "no", "false", "n", "f")

# Conventions for the ambiguous numbers 1.234 and 1,234.
POINT = "point"  # The point is the decimal mark.
COMMA = "comma"  # The comma is the decimal mark.
THOUSANDS = "thousands"  # Either mark separates thousands.
DECIMALS = "decimals"  # Either mark is the decimal mark.
# Conventions for the ambiguous date 01/02/2024.
MONTH_FIRST = "month first"
DAY_FIRST = "day first"
DATE = "date"  # No cell has shown the order.

EPOCH = np.datetime64("1899-12-30", "ms")  # The spreadsheet epoch, so that a date equals its serial number.
DIGIT_PATTERN = r"\pN"

_MAX_PARSED_MAGNITUDE = 1e300
_CENTURY = 100

# In these three templates, {0} stands for the thousands separators and {1} for the decimal mark.
_GROUPED_TEMPLATE = r"[1-9]\d{{0,2}}(?:(?:[{0}]\d{{2}})*[{0}]\d{{3}})+"
_UNGROUPED_TEMPLATE = r"(?:\d+(?:[{1}]\d*)?|[{1}]\d+)(?:e[-+]?\d+)?"
_NUMBER_TEMPLATE = r"^[-+]?(?:" + _UNGROUPED_TEMPLATE + "|" + _GROUPED_TEMPLATE + r"(?:[{1}]\d*)?)$"
_UNIT = r" ?(?P<sign>[$€£¥₹%]) ?| (?P<word>[^\d\s$€£¥₹%]+?)s?$"
_ACCOUNTING_NEGATIVE = r"^\(([\d.,]+)\)$|^([\d.,]+)-$"

_OPTIONAL_TIME = r"((?:,?[ t]\d\d?:\d\d.*)?)$"
_MONTH = "(0?[1-9]|1[0-2])"
_MONTH_NAME = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TWO_DIGIT_YEAR_DATE = rf"^(\d\d?[-/ ](?:\d\d?|{_MONTH_NAME})[-/ ])(\d\d)\b"
_YEAR_LAST_PREFIX = r"..?[-/.]"  # Any other date reads the same with the month first and with the day first.
_NAMED_MONTH_DATE = rf"(?:\d\d?[- ]{_MONTH_NAME}[- ]|{_MONTH_NAME} \d\d?,? )\d{{4}}"
_UNAMBIGUOUS_DATE = rf"^(?:\d{{4}}[-/.]{_MONTH}[-/.]\d\d?|\d{{8}}|{_NAMED_MONTH_DATE})"


class ParseCandidates(NamedTuple):
    """Each cell's number under two conventions; NaN where the cell is invalid under that convention.

    For numbers, `first` assumes a decimal point and `second` a decimal comma. For dates, `first` assumes that the
    month comes first and `second` that the day does.
    """

    first: Floats
    second: Floats

    @property
    def is_ambiguous(self) -> Bools:
        """Whether each cell has two valid candidates that differ."""
        return np.abs(self.first - self.second) > 0

    @property
    def minimum(self) -> Floats:
        """Each cell's smaller valid candidate; NaN if it has none."""
        return np.fmin(self.first, self.second)

    def find_required_index(self) -> int | None:
        """Return the index of the convention that some cell requires; None if neither or both are required."""
        is_first_invalid = np.isnan(self.first)
        is_second_invalid = np.isnan(self.second)
        requires_first = (is_second_invalid & ~is_first_invalid).any()
        requires_second = (is_first_invalid & ~is_second_invalid).any()
        if requires_first == requires_second:
            return None
        return 0 if requires_first else 1


@dataclass(frozen=True)
class ValueFormat:
    """The text format of a column of numbers or dates. `convention` resolves the ambiguous cells."""

    convention: str = POINT
    unit: str = ""
    max_year: int = 2049  # A two-digit year falls in the century that ends with this year.
    percent_scale: float = 0.01  # The value of 1%.

    @property
    def is_date(self) -> bool:
        """Whether the format is one of dates."""
        return self.convention in (MONTH_FIRST, DAY_FIRST, DATE)

    def parse_text(self, text: pa.Array) -> ParseCandidates:
        """Return the candidate numbers for each cell of `text`. A date is the number of days since `EPOCH`."""
        text = pc.ascii_lower(text)
        text = pc.if_else(match_words(text, MISSING_NUMBER_MARKERS), None, text)
        if self.is_date:
            return _parse_dates(text, self.max_year)
        return _parse_numbers(text, self.unit, self.percent_scale)

    def select_numbers(self, candidates: ParseCandidates) -> Floats:
        """Return one of the `candidates` for each cell. The choice does not depend on the other cells."""
        first, second = candidates
        use_second: Bools | bool
        if self.convention in (THOUSANDS, DECIMALS):
            use_second = (np.abs(second) > np.abs(first)) == (self.convention == THOUSANDS)
        else:
            use_second = self.convention in (COMMA, DAY_FIRST)
        return np.where(candidates.is_ambiguous, np.where(use_second, second, first), candidates.minimum)


def to_string_array(strings: Iterable[str]) -> pa.Array:
    """Return `strings` as an Arrow array."""
    return pa.array(list(strings), pa.string())


def match_words(text: pa.Array, words: Iterable[str]) -> Bools:
    """Return whether each cell of `text` equals one of `words`."""
    return pc.is_in(text, to_string_array(words)).to_numpy(zero_copy_only=False)


def match_pattern(text: pa.Array, pattern: str) -> Bools:
    """Return whether each cell of `text` contains a match of the RE2 `pattern`. A null cell does not."""
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def normalize_text(text: pa.Array) -> pa.Array:
    """Return `text` in lower case and NFKD, with single spaces, and without a final period or final ".0"."""
    text = pc.utf8_lower(pc.utf8_normalize(text, "NFKD"))
    text = pc.utf8_trim_whitespace(pc.replace_substring_regex(text, r"\s+", " "))
    return pc.replace_substring_regex(text, r"^(-?\d+)\.0+$|(.)\.$", r"\1\2")


def extract_units(text: pa.Array) -> pa.Array:
    """Return the currency sign, percent sign or trailing word of each cell of `text`; null if it has none."""
    matches = pc.extract_regex(pc.ascii_lower(pc.utf8_normalize(text, "NFKC")), _UNIT)
    return pc.binary_join_element_wise(*matches.flatten(), "")


def to_days(timestamps: pd.Series) -> Floats:
    """Return `timestamps` as days since `EPOCH`."""
    return (timestamps.dt.tz_localize(None).to_numpy("M8[ms]") - EPOCH) / np.timedelta64(1, "D")


def choose_max_year(days: Floats) -> int:
    """Return the last year of the century that is centered on the dates `days`."""
    dates = EPOCH + days[np.isfinite(days)].astype("m8[D]")
    years = np.unique(dates.astype("M8[Y]")).astype(int) + 1970  # NumPy counts years from 1970.
    # The century ends in the middle of the longest interval without a date.
    intervals = np.diff(years, append=years[0] + _CENTURY)
    return int(years[intervals.argmax()] + intervals.max() // 2)


def _cast_to_floats(text: pa.Array) -> Floats:
    numbers = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    # Clipping keeps 1e999 finite, and adding zero turns -0 into 0.
    return numbers.clip(-_MAX_PARSED_MAGNITUDE, _MAX_PARSED_MAGNITUDE) + 0.0


def _parse_numbers(text: pa.Array, unit: str, percent_scale: float) -> ParseCandidates:
    """Parse `text` with a decimal point and with a decimal comma. A cell in a unit other than `unit` is NaN."""
    if match_pattern(text.drop_null(), r"^-?\d+$").all():
        integers = _cast_to_floats(text)
        return ParseCandidates(integers, integers)
    if match_pattern(text.drop_null(), r"^-?\d+(\.\d+)?$").all():
        return _parse_plain_decimals(text)
    scale: Floats | float = 1.0
    if match_pattern(text, r"[^-\d.,]|.-$").any():
        cell_units = extract_units(text)
        scale = np.where(match_words(cell_units, ["%"]), percent_scale, 1)
        if unit:
            text = pc.if_else(pc.equal(cell_units, unit).fill_null(True), text, None)
        text = _strip_units_and_normalize_signs(text)

    def parse_with_marks(thousands_separators: str, decimal_mark: str) -> Floats:
        is_valid = match_pattern(text, _NUMBER_TEMPLATE.format(thousands_separators, decimal_mark))
        cells = pc.replace_substring_regex(pc.if_else(is_valid, text, None), f"[{thousands_separators}]", "")
        # Division, since 87 / 100 equals 0.87 in floating point and 87 * 0.01 does not.
        return _cast_to_floats(pc.replace_substring(cells, decimal_mark, ".")) / (1 / scale)

    return ParseCandidates(parse_with_marks(", '", "."), parse_with_marks(". '", ","))


def _parse_plain_decimals(text: pa.Array) -> ParseCandidates:
    """Parse `text` that has only digits, a sign and a point. This common case takes a fifth of the general time."""
    numbers = _cast_to_floats(text)
    has_point = pc.match_substring(text, ".").fill_null(False).to_numpy(zero_copy_only=False)
    could_be_grouped = match_pattern(text, r"^-?[1-9]\d{0,2}\.\d{3}$")
    grouped_numbers = np.where(could_be_grouped, np.rint(numbers * 1000), np.nan)
    return ParseCandidates(numbers, np.where(has_point, grouped_numbers, numbers))


def _strip_units_and_normalize_signs(text: pa.Array) -> pa.Array:
    """Return `text` without units, with ASCII marks, and with (12) and 12- written as -12."""
    text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\N{MINUS SIGN}", "-")
    text = pc.replace_substring(text, "\N{RIGHT SINGLE QUOTATION MARK}", "'")
    text = pc.replace_substring_regex(text, _UNIT, "")
    return pc.replace_substring_regex(text, _ACCOUNTING_NEGATIVE, r"-\1\2")


def _parse_dates(text: pa.Array, max_year: int) -> ParseCandidates:
    """Parse `text` with the month first and with the day first. No two-digit year is later than `max_year`."""

    def expand_year(match: re.Match[str]) -> str:
        year = max_year - (max_year - int(match[2])) % _CENTURY
        return f"{match[1]}{year}"

    # Cells are rewritten first, since pandas takes the century from the clock and swaps day and month row by row.
    cells = text.to_pandas().fillna("")
    if match_pattern(text, _TWO_DIGIT_YEAR_DATE).any():
        cells = cells.str.replace(_TWO_DIGIT_YEAR_DATE, expand_year, regex=True)
    month_first = _parse_reordered_dates(cells, rf"{_MONTH}[-/](\d\d?)[-/](\d{{4}})", r"\3-\1-\2\4")
    if not cells.str.match(_YEAR_LAST_PREFIX).any():
        return ParseCandidates(month_first, month_first)
    day_first = _parse_reordered_dates(cells, rf"(\d\d?)[-/.]{_MONTH}[-/.](\d{{4}})", r"\3-\2-\1\4")
    return ParseCandidates(month_first, day_first)


def _parse_reordered_dates(cells: pd.Series, year_last_pattern: str, iso_replacement: str) -> Floats:
    """Return `cells` as days since `EPOCH`, after rewriting `year_last_pattern` as `iso_replacement`."""
    reordered = cells.str.replace(f"^{year_last_pattern}{_OPTIONAL_TIME}", iso_replacement, regex=True)
    reordered = reordered.where(reordered.str.match(_UNAMBIGUOUS_DATE + _OPTIONAL_TIME)).str.upper()
    days = np.full(len(cells), np.nan)
    for date_format in "ISO8601", "mixed":  # The first is far faster.
        is_unparsed = np.isnan(days)
        timestamps = pd.to_datetime(reordered[is_unparsed], format=date_format, utc=True, errors="coerce")
        days[is_unparsed] = to_days(timestamps)
    return days

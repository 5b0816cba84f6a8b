"""Parses categories and dates in ONNX, with regular expressions only, so that no text raises an error."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from mogecash.data import notation
from mogecash.models.export.categories import (
    NUMBER_CHARACTERS,
    CategoryLookup,
    group_by_code,
    list_ascii_confusables,
)
from mogecash.models.export.cells import (
    DATE_FIELDS,
    PADDING,
    UNREADABLE,
    UTC_NAMES,
    NumericColumn,
    get_date_separators,
    list_month_spellings,
)
from mogecash.models.export.onnx_builder import DOUBLE, Builder

# The pattern of each part of a date, where any value is accepted.
_DATE_PARTS = {
    **dict.fromkeys(("year0", "year1", "year2", "year3", "fraction0", "fraction1", "fraction2"), r"\d"),
    **dict.fromkeys(("month", "day", "hour"), r"\d\d?"),
    **dict.fromkeys(("minute", "second", "zone_hour", "zone_minute"), r"\d\d"),
    "month_name": "|".join(name for month in range(1, 13) for name in list_month_spellings(month)),
    "meridiem": "[ap]m",
    "zone_sign": "[-+]",
}
_NEVER_MATCHING_PATTERN = r"[^\x00-\x{10FFFF}]"


def parse_category(builder: Builder, cell: str, lookup: CategoryLookup) -> str:
    """Return the code of the string tensor `cell` by `lookup`, or UNREADABLE."""
    rules = [
        (_join_alternatives(_match_normalized(text, lookup) for text in texts), code)
        for code, texts in group_by_code(lookup.codes)
    ]
    rules += [
        (_join_alternatives(map(_escape_text, texts)), code)
        for code, texts in group_by_code(lookup.literal_codes)
    ]
    if lookup.number_codes:
        rules += [(_match_number(number), code) for number, code in lookup.number_codes.items()]
        rules.append((r"-?\d{1,15}(?:\.\d{0,15})?", lookup.other_code))
        number_start = _match_any_of(NUMBER_CHARACTERS)
        rules.append((rf"(?:{number_start}| )*\d{number_start}*(?:[\s\pZ].*)?", UNREADABLE))
    rules.append((f"{_match_any_of(lookup.normalizable)}*", lookup.other_code))
    confusables = lookup.normalizable + lookup.confusables + list_ascii_confusables()
    rules.append((rf"(?:{_match_any_of(confusables)}|[\x00-\x1f])*", UNREADABLE))
    rules.append((".*", lookup.other_code))
    patterns, codes = zip(*rules, strict=True)
    first_match = builder.add_node("ArgMax", _match_patterns(builder, cell, patterns), axis=1)
    return builder.add_node("Gather", np.array(codes), first_match)


def parse_date(builder: Builder, cell: str, column: NumericColumn) -> str:
    """Return the DATE_FIELDS of the string tensor `cell`, as a matrix.

    Each bit of each field is one match against the pattern of dates, restricted to the values that have that bit.
    """
    terms: list[tuple[str, float, dict[str, str]]] = []  # A field, a weight and the restricted parts.

    def add_bits(field: str, weight: int, spellings: Mapping[str, Mapping[int, Sequence[str]]]) -> None:
        bit_count = max(value for values in spellings.values() for value in values).bit_length()
        for bit in (1 << index for index in range(bit_count)):
            parts = {
                part: _join_alternatives(
                    text for value, texts in values.items() if value & bit for text in texts
                )
                for part, values in spellings.items()
            }
            terms.append((field, weight * bit, parts))

    digits = {value: [str(value)] for value in range(10)}
    for index in range(4):
        add_bits("year", 10 ** (3 - index), {f"year{index}": digits})
    for index in range(3):
        add_bits("millisecond", 10 ** (2 - index), {f"fraction{index}": digits})
    month_names = {month: list_month_spellings(month) for month in range(1, 13)}
    add_bits("month", 1, {"month": _list_number_spellings(12, 1), "month_name": month_names})
    ranges = {"day": (31, 1), "hour": (23, 1), "minute": (59, 2), "second": (59, 2)}
    ranges |= {"zone_hour": (23, 2), "zone_minute": (59, 2)}
    for field, (maximum, min_length) in ranges.items():
        add_bits(field, 1, {field: _list_number_spellings(maximum, min_length)})
    terms.append(("is_short_year", 1, {"year0": _NEVER_MATCHING_PATTERN}))
    terms.append(("is_am", 1, {"meridiem": "am"}))
    terms.append(("is_pm", 1, {"meridiem": "pm"}))
    terms.append(("is_west", 1, {"zone_sign": "-"}))

    weights = np.zeros((len(terms), len(DATE_FIELDS)))
    for index, (field, weight, _) in enumerate(terms):
        weights[index, DATE_FIELDS.index(field)] = weight
    patterns = [_match_date(column, parts, is_required=field != "is_short_year") for field, _, parts in terms]
    fields = builder.add_node("MatMul", _match_patterns(builder, cell, patterns), weights)

    valid_parts = {
        field: _join_alternatives(
            text for texts in _list_number_spellings(*limits).values() for text in texts
        )
        for field, limits in (ranges | {"month": (12, 1)}).items()
    }
    missing_texts = [r"\D*", *(rf"(?i:{_escape_text(label)})\.?" for label in column.missing_labels)]
    is_valid = _match_pattern(builder, cell, _match_date(column, valid_parts, is_required=False))
    is_missing = _match_pattern(builder, cell, _join_alternatives(missing_texts))
    other_fields = [0.0] * (len(DATE_FIELDS) - 1)
    fields = builder.add_node("Where", is_valid, fields, np.array([UNREADABLE, *other_fields]))
    return builder.add_node("Where", is_missing, np.array([np.nan, *other_fields]), fields)


def _match_date(column: NumericColumn, restrictions: Mapping[str, str], is_required: bool) -> str:
    """Return the pattern of dates in `column`, with `restrictions` on parts. If `is_required`, those must occur."""
    patterns = {name: f"(?:{pattern})" for name, pattern in {**_DATE_PARTS, **restrictions}.items()}

    def make_optional(pattern: str, *names: str, alternative: str = "") -> str:
        if is_required and any(name.startswith(names) for name in restrictions):
            return f"(?:{pattern})"
        return f"(?:{pattern}|{alternative})"

    month = patterns["month"]
    day = patterns["day"]
    month_name = patterns["month_name"]
    century = patterns["year0"] + patterns["year1"]
    year = century + patterns["year2"] + patterns["year3"]
    any_year = make_optional(century, "year0", "year1") + patterns["year2"] + patterns["year3"]
    layouts = [f"{year}[{mark}]{month}[{mark}]{day}" for mark in "-/."]
    first, second = (month, day) if column.notation.convention == notation.MONTH_FIRST else (day, month)
    for mark in get_date_separators(column.notation):
        layouts.append(f"{first}[{mark}]{second}[{mark}]{year if mark == '.' else any_year}")
    layouts += [f"{day}{mark}{month_name}{mark}{any_year}" for mark in "- "]
    layouts += [rf"{day} {month_name}\. {year}", rf"{month_name}\.? {day},? {year}"]

    fraction = make_optional(patterns["fraction2"] + r"\d{0,6}", "fraction2")
    fraction = make_optional(patterns["fraction1"] + fraction, "fraction1", "fraction2")
    fraction = make_optional(r"\." + patterns["fraction0"] + fraction, "fraction")
    seconds = make_optional(":" + patterns["second"] + fraction, "second", "fraction")
    meridiem = make_optional(" *" + patterns["meridiem"], "meridiem")
    offset = (
        patterns["zone_sign"]
        + patterns["zone_hour"]
        + make_optional(":?" + patterns["zone_minute"], "zone_minute")
    )
    zone = make_optional(" *" + offset, "zone", alternative=f"(?: *{_join_alternatives(UTC_NAMES)})?")
    time_of_day = make_optional(
        f"(?:,? |t){patterns['hour']}:{patterns['minute']}{seconds}{meridiem}{zone}",
        *("hour", "minute", "second", "fraction", "meridiem", "zone"),
    )
    return f"(?i:{_join_alternatives(layouts)}{time_of_day})"


def _list_number_spellings(maximum: int, min_length: int) -> dict[int, list[str]]:
    """Return the spellings of the numbers up to `maximum`, with `min_length` to two digits."""
    return {value: sorted({f"{value:0{min_length}}", f"{value:02}"}) for value in range(maximum + 1)}


def _match_pattern(builder: Builder, cell: str, pattern: str) -> str:
    padding = _match_any_of(PADDING)
    return builder.add_node("RegexFullMatch", cell, pattern=f"(?s){padding}*(?:{pattern}){padding}*")


def _match_patterns(builder: Builder, cell: str, patterns: Sequence[str]) -> str:
    """Return a matrix of 0 and 1, with a column for each of `patterns`."""
    matches = [_match_pattern(builder, cell, pattern) for pattern in patterns]
    return builder.add_node("Cast", builder.add_node("Concat", *matches, axis=1), to=DOUBLE)


def _match_normalized(text: str, lookup: CategoryLookup) -> str:
    """Return the pattern of the texts that `lookup` normalizes to `text`."""
    pattern = ""
    for character in text:
        variants = character + "".join(old for old, new in lookup.replacements.items() if new == character)
        if character.isascii():
            variants += character.upper()
        pattern += _match_any_of(variants) + ("+" if character == " " else "")
    if re.fullmatch(r"-?[0-9]+\.", text):
        pattern += "0*"
    return pattern


def _match_number(number: float) -> str:
    """Return the pattern of `number` in plain decimal notation."""
    integer, fraction = np.format_float_positional(abs(number), trim=".").split(".")
    if not number:
        return r"[-+]?(?:0+\.?|0*\.0+)"
    sign = "-" if number < 0 else r"\+?"
    decimals = rf"\.{fraction}0*" if fraction else r"(?:\.0*)?"
    return f"{sign}0*{integer.lstrip('0')}{decimals}"


def _match_any_of(characters: str) -> str:
    return f"[{_escape_text(''.join(dict.fromkeys(characters)))}]"


def _escape_text(text: str) -> str:
    return re.sub(r"[\0-/:-@[-`{-\x7f]", lambda match: rf"\x{ord(match[0]):02x}", text)


def _join_alternatives(patterns: Iterable[str]) -> str:
    return f"(?:{'|'.join(patterns)})"

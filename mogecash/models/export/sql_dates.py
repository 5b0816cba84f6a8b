"""Parses dates and times in SQL, from a column of any type. The graph checks the ranges of the fields."""

from string import ascii_lowercase

from mogecash.data import notation
from mogecash.models.export.cells import (
    DATE_FIELDS,
    DIGITS,
    UNREADABLE,
    UTC_NAMES,
    NumericColumn,
    get_date_separators,
    list_month_spellings,
)
from mogecash.models.export.sql_cells import (
    has_digit,
    map_text_to_code,
    mask_digits,
    mask_missing_labels,
    select_text,
    trim_cell,
)
from mogecash.models.export.sql_query import DOUBLE, NULL, Expression, Query, format_double, quote_text

_SEPARATORS = "-/., "
# PostgreSQL's DateStyle can put the day or the month first in the text of a typed date.
_IS_ISO_SESSION = "CAST(CAST('2001-02-03' AS DATE) AS TEXT) LIKE '2001%'"


def parse_date(query: Query, column: NumericColumn) -> list[Expression]:
    """Return the DATE_FIELDS of the cell in `column`."""
    text = query.ensure_column(query.apply_template("LOWER({0})", trim_cell(query, select_text(column.name))))
    fields, has_valid_date, time_text = _parse_day(query, text, column)
    time_fields, has_valid_time = _parse_time(query, time_text)
    fields |= time_fields
    year = query.apply_template(
        f"CASE WHEN {{0}} AND {{1}} THEN {{2}} WHEN {{3}} THEN {format_double(UNREADABLE)} END",
        has_valid_date,
        has_valid_time,
        fields["year"],
        has_digit(query, text),
    )
    fields["year"] = mask_missing_labels(query, year, text, column)
    return [query.ensure_column(fields[name]) for name in DATE_FIELDS]


def _parse_day(
    query: Query, text: Expression, column: NumericColumn
) -> tuple[dict[str, Expression], Expression, Expression]:
    """Return the fields of the date at the start of `text`, whether its layout is known, and the rest of `text`."""
    first, rest = _split_prefix(query, text, DIGITS + ascii_lowercase)
    first_separator, rest = _split_prefix(query, rest, _SEPARATORS)
    second, rest = _split_prefix(query, rest, DIGITS + ascii_lowercase)
    second_separator, rest = _split_prefix(query, rest, _SEPARATORS)
    third, time_text = _split_prefix(query, rest, DIGITS)

    month_numbers = {name: float(month) for month in range(1, 13) for name in list_month_spellings(month)}
    first_month, second_month = (
        query.ensure_column(map_text_to_code(token, month_numbers, Expression(NULL)))
        for token in (first, second)
    )
    first_shape, second_shape, third_shape = (
        query.apply_template(
            f"CASE WHEN {{1}} > 0 THEN 'm' WHEN LTRIM({{0}}, '{DIGITS}') <> '' THEN '?' "
            "WHEN LENGTH({0}) = 1 THEN '1' WHEN LENGTH({0}) = 2 THEN '2' WHEN LENGTH({0}) = 4 THEN '4' ELSE '?' END",
            token,
            month,
        )
        for token, month in ((first, first_month), (second, second_month), (third, Expression(NULL)))
    )
    layout = query.ensure_column(
        query.apply_template(
            "({0} || {1} || {2} || {3} || {4})",
            first_shape,
            first_separator,
            second_shape,
            second_separator,
            third_shape,
        )
    )
    first_number, second_number, third_number = (
        _parse_integer(query, token) for token in (first, second, third)
    )
    is_month_first = "{0} LIKE 'm%'"
    if column.notation.convention == notation.MONTH_FIRST:
        is_month_first = "{0} NOT LIKE '_%m%'"
    operands = layout, first_number, second_number, third_number, first_month, second_month
    templates = {
        "year": "CASE WHEN {0} LIKE '4%' THEN {1} ELSE {3} END",
        "month": "COALESCE({4}, {5}, "
        f"CASE WHEN {{0}} NOT LIKE '4%' AND {is_month_first} THEN {{1}} ELSE {{2}} END)",
        "day": f"CASE WHEN {{0}} LIKE '4%' THEN {{3}} WHEN {is_month_first} THEN {{2}} ELSE {{1}} END",
        "is_short_year": f"CASE WHEN {{0}} NOT LIKE '4%' AND {{0}} LIKE '%2' THEN 1 ELSE {format_double(0)} END",
    }
    fields = {name: query.apply_template(template, *operands) for name, template in templates.items()}
    known_layouts = dict.fromkeys(_list_layouts(column), 1.0)
    is_known = map_text_to_code(layout, known_layouts, Expression("0"))
    is_valid = query.apply_template(
        f"({{0}} = 1 AND ({{1}} LIKE '4%' OR {_IS_ISO_SESSION}))", is_known, layout
    )
    return fields, is_valid, time_text


def _list_layouts(column: NumericColumn) -> list[str]:
    """Return the layouts of dates in `column`. A digit is a number of that length, and m is a month's name."""
    lengths = [(first, second) for first in "12" for second in "12"]
    layouts = [f"4{mark}{month}{mark}{day}" for mark in "-/." for month, day in lengths]
    for mark in get_date_separators(column.notation):
        year_lengths = "4" if mark == "." else "24"
        layouts += [
            f"{first}{mark}{second}{mark}{year}" for first, second in lengths for year in year_lengths
        ]
    for day in "12":
        layouts += [f"{day}{mark}m{mark}{year}" for mark in "- " for year in "24"]
        layouts += [f"{day} m. 4", f"m {day} 4", f"m {day}, 4", f"m. {day} 4", f"m. {day}, 4"]
    return layouts


def _parse_time(query: Query, time_text: Expression) -> tuple[dict[str, Expression], Expression]:
    """Return the fields of `time_text`, the text after a date, and whether it is empty or has a known layout."""
    separator, rest = _split_prefix(query, time_text, ", t")
    time, rest = _split_prefix(query, rest, DIGITS + ":.")
    time = query.ensure_column(
        query.apply_template("CASE WHEN {0} LIKE '_:%' THEN '0' || {0} ELSE {0} END", time)
    )
    suffix = query.ensure_column(query.apply_template("LTRIM({0}, ' ')", rest))
    zone = query.ensure_column(
        query.apply_template(
            "CASE WHEN SUBSTR({0}, 1, 2) IN ('am', 'pm') THEN LTRIM(SUBSTR({0}, 3), ' ') ELSE {0} END", suffix
        )
    )
    utc_names = " OR ".join(f"{{3}} = {quote_text(name)}" for name in ("", *UTC_NAMES))
    is_valid = query.apply_template(
        "({0} = '' OR {1} IN (' ', 't', ', ') "
        "AND ({2} IN ('99:99', '99:99:99') OR {2} LIKE '99:99:99.9%' AND LTRIM(SUBSTR({2}, 10), '9') = '' "
        "AND LENGTH({2}) <= 18) "
        f"AND ({utc_names} OR SUBSTR({{3}}, 1, 1) IN ('+', '-') AND SUBSTR({{3}}, 2) IN ('99', '9999', '99:99')))",
        time_text,
        separator,
        mask_digits(query, time),
        mask_digits(query, zone),
    )
    digits = {
        "hour": query.apply_template("SUBSTR({0}, 1, 2)", time),
        "minute": query.apply_template("SUBSTR({0}, 4, 2)", time),
        "second": query.apply_template("SUBSTR({0}, 7, 2)", time),
        "millisecond": query.apply_template("SUBSTR(SUBSTR({0}, 10) || '000', 1, 3)", time),
        "zone_hour": query.apply_template("SUBSTR({0}, 2, 2)", zone),
        "zone_minute": query.apply_template("SUBSTR(REPLACE({0}, ':', ''), 4, 2)", zone),
    }
    fields = {name: _parse_integer(query, text) for name, text in digits.items()}
    for name, text, prefix in ("is_am", suffix, "am"), ("is_pm", suffix, "pm"), ("is_west", zone, "-"):
        fields[name] = query.apply_template(
            f"CASE WHEN {{0}} LIKE '{prefix}%' THEN 1 ELSE {format_double(0)} END", text
        )
    return fields, is_valid


def _split_prefix(query: Query, text: Expression, characters: str) -> tuple[Expression, Expression]:
    """Return columns for the longest prefix of `text` that consists of `characters`, and for the rest."""
    rest = f"LTRIM({{0}}, {quote_text(characters)})"
    prefix = f"SUBSTR({{0}}, 1, LENGTH({{0}}) - LENGTH({rest}))"
    return query.ensure_column(query.apply_template(prefix, text)), query.ensure_column(
        query.apply_template(rest, text)
    )


def _parse_integer(query: Query, text: Expression) -> Expression:
    """Return a column for the number that `text` is, or 0 unless it has up to four digits and nothing else."""
    template = (
        f"CASE WHEN LENGTH({{0}}) BETWEEN 1 AND 4 AND LTRIM({{0}}, '{DIGITS}') = '' "
        f"THEN CAST({{0}} AS {DOUBLE}) ELSE 0 END"
    )
    return query.ensure_column(query.apply_template(template, text))

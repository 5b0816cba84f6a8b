"""Parses numbers and categories in SQL, from a column of any type, with string functions that all engines share."""

from collections.abc import Mapping

from mogecash.data import notation
from mogecash.models.export.categories import (
    NUMBER_CHARACTERS,
    CategoryLookup,
    list_ascii_confusables,
)
from mogecash.models.export.cells import (
    ASCII,
    CURRENCY_AND_PERCENT,
    DIGITS,
    PADDING,
    UNREADABLE,
    NumericColumn,
)
from mogecash.models.export.sql_query import (
    DOUBLE,
    IS_SQLITE,
    NULL,
    Expression,
    Query,
    combine_expressions,
    format_double,
    format_number,
    make_literal,
    quote_identifier,
    quote_text,
)

_MAX_NUMBER_LENGTH = 60  # With an exponent of two digits, such a number cannot overflow or underflow.
NUMBER_MAGNITUDES = (1e-160, -UNREADABLE)
_NUMBER_REPLACEMENTS = {
    "\N{NO-BREAK SPACE}": " ",
    "\N{NARROW NO-BREAK SPACE}": " ",
    "\N{THIN SPACE}": " ",
    "\N{MINUS SIGN}": "-",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
}
_EXPONENT_MASKS = "'', 'e9', 'e99', 'e+9', 'e+99', 'e-9', 'e-99'"


def parse_number(query: Query, column: NumericColumn) -> Expression:
    """Return the number in `column`, NULL if it is missing, or UNREADABLE."""
    cell = trim_cell(query, _select_number_text(column))
    text = query.ensure_column(query.apply_template("LOWER({0})", cell))
    signed = query.ensure_column(_remove_unit(query, cell, column.notation.unit))
    # Accounts write a negative number in brackets or with a trailing sign.
    unsigned = query.apply_template(
        "CASE WHEN {0} LIKE '-%' OR {0} LIKE '+%' THEN SUBSTR({0}, 2) "
        f"WHEN LTRIM({{0}}, '{DIGITS}.,()-') <> '' THEN {{0}} "
        "WHEN {0} LIKE '(%)' THEN SUBSTR({0}, 2, LENGTH({0}) - 2) "
        "WHEN {0} LIKE '%-' THEN SUBSTR({0}, 1, LENGTH({0}) - 1) ELSE {0} END",
        signed,
    )
    unsigned = query.ensure_column(unsigned)
    mask = mask_digits(query, unsigned)
    with_point = _parse_unsigned(query, unsigned, mask, decimal_mark=".", thousands_mark=",")
    with_comma = _parse_unsigned(query, unsigned, mask, decimal_mark=",", thousands_mark=".")
    choice = {
        notation.POINT: "COALESCE({0}, {1})",
        notation.COMMA: "COALESCE({1}, {0})",
        notation.THOUSANDS: "CASE WHEN {1} > {0} THEN {1} ELSE COALESCE({0}, {1}) END",
        notation.DECIMALS: "CASE WHEN {1} < {0} THEN {1} ELSE COALESCE({0}, {1}) END",
    }[column.notation.convention]
    number = query.apply_template(
        "({0} * CASE WHEN {1} LIKE '-%' OR {1} LIKE '%-' OR {1} LIKE '(%' THEN -1 ELSE 1 END)",
        query.apply_template(choice, with_point, with_comma),
        signed,
    )
    if column.notation.unit in ("", "%"):
        divisor = format_number(1 / column.notation.percent_scale)
        number = query.apply_template(
            f"({{0}} / CASE WHEN REPLACE({{1}}, '%', '') = {{1}} THEN 1 ELSE {divisor} END)", number, text
        )

    first_character = query.apply_template(
        "SUBSTR(LTRIM({0}, {1}), 1, 1)",
        text,
        make_literal("+-.,( " + CURRENCY_AND_PERCENT + "\N{MINUS SIGN}"),
    )
    # Text is a word, and so a missing number, unless its first character is a digit or may normalize to one.
    fallback = query.apply_template(
        f"CASE WHEN {{0}} IN {_list_answers(notation.TRUE_WORDS)} THEN 1e0 "
        f"WHEN {{0}} IN {_list_answers(notation.FALSE_WORDS)} THEN 0e0 "
        f"WHEN {{1}} = '' THEN {NULL} WHEN {{1}} > ' ' AND LTRIM({{1}}, '{DIGITS}' || {{2}}) <> '' THEN {NULL} "
        f"ELSE {format_double(UNREADABLE)} END",
        text,
        first_character,
        select_confusables(query),
    )
    return mask_missing_labels(
        query, query.apply_template("COALESCE({0}, {1})", number, fallback), text, column
    )


def parse_category(query: Query, lookup: CategoryLookup) -> Expression:
    """Return the code of the category in the column of `lookup`, or UNREADABLE."""
    cell = trim_cell(query, select_text(lookup.name))
    # Under a Turkish locale, LOWER would remove the dot of i.
    text = query.apply_template("LOWER({0})", replace_all(query, cell, {"I": "i"} | lookup.replacements))
    for _ in range(4):
        text = query.apply_template("REPLACE({0}, '  ', ' ')", text)
    text = query.ensure_column(text)
    key = text
    if lookup.number_codes or any(label.lstrip("-").isdigit() for label in lookup.codes):
        # 2.00 becomes "2.", which has the code of 2.
        key = query.apply_template(
            f"CASE WHEN RTRIM(LTRIM(LTRIM({{0}}, '-'), '{DIGITS}'), '0') = '.' AND LTRIM({{0}}, '-') NOT LIKE '.%' "
            "THEN RTRIM({0}, '0') ELSE {0} END",
            text,
        )
        key = query.ensure_column(key)

    is_normalized = query.apply_template(
        "(LTRIM({0}, {1}) = '' AND {2} NOT LIKE '%  %')", cell, make_literal(lookup.normalizable), text
    )
    known_characters = make_literal(lookup.normalizable + lookup.confusables)
    # The comparison with a space rules out control characters, which a file does not hold reliably.
    has_foreign_character = query.apply_template(
        "(SUBSTR(LTRIM({0}, {1} || {2}), 1, 1) > ' ')", cell, known_characters, select_confusables(query)
    )
    unreadable = Expression(format_double(UNREADABLE))
    other = Expression(format_double(lookup.other_code))
    unnormalized_code = query.apply_template(
        "CASE WHEN {0} THEN {1} ELSE {2} END", has_foreign_character, other, unreadable
    )
    if lookup.number_codes:
        may_be_number = query.apply_template(
            "(LTRIM({0}, {1}) <> {0} AND (LTRIM({0}, {1}) = '' OR LTRIM({0}, {1}) LIKE ' %'))",
            text,
            make_literal(NUMBER_CHARACTERS),
        )
        may_be_number = query.ensure_column(
            query.apply_template("({0} AND {1})", may_be_number, has_digit(query, text))
        )
        choice = "CASE WHEN {0} THEN {1} ELSE {2} END"
        unnormalized_code = query.apply_template(choice, may_be_number, unreadable, unnormalized_code)
        other = query.apply_template(choice, may_be_number, _map_number_to_code(query, text, lookup), other)
    return query.apply_template(
        "CASE WHEN {0} THEN {1} ELSE {2} END",
        is_normalized,
        map_text_to_code(key, lookup.codes, other),
        map_text_to_code(cell, lookup.literal_codes, unnormalized_code),
    )


def select_text(name: str) -> str:
    """Return SQL for the text of the column `name` of `data`. Concatenation drops the column's collation in SQLite."""
    return f"(COALESCE(CAST(data.{quote_identifier(name)} AS TEXT), '') || '')"


def trim_cell(query: Query, text: str) -> Expression:
    """Return a column of `query` that holds the SQL `text` without its padding."""
    return query.ensure_column(
        query.apply_template("TRIM({0}, {1})", query.select_text(text), make_literal(PADDING))
    )


def replace_all(query: Query, text: Expression, replacements: Mapping[str, str]) -> Expression:
    """Return `text` after each of `replacements`, in order."""
    for old, new in replacements.items():
        text = query.apply_template("REPLACE({0}, {1}, {2})", text, make_literal(old), make_literal(new))
    return text


def mask_digits(query: Query, text: Expression) -> Expression:
    """Return a column that holds `text` with 9 for every digit."""
    return query.ensure_column(replace_all(query, text, dict.fromkeys(DIGITS[:-1], "9")))


def has_digit(query: Query, text: Expression) -> Expression:
    """Return the condition that `text` contains a digit."""
    return query.apply_template("(" + " OR ".join(f"{{0}} LIKE '%{digit}%'" for digit in DIGITS) + ")", text)


def select_confusables(query: Query) -> Expression:
    """Return an expression in `query` for the characters that normalize to ASCII."""
    return query.define_constant("ascii_confusables", list_ascii_confusables())


def map_text_to_code(column: Expression, codes: dict[str, float], default: Expression) -> Expression:
    """Return the element of `codes` for the text in `column`, or `default`."""
    if not codes:
        return default
    # Not IN, since DuckDB makes a join of each long list.
    branches = [f"WHEN {quote_text(text)} THEN {format_number(code)}" for text, code in codes.items()]
    return combine_expressions(
        f"CASE {column.text} {' '.join(branches)} ELSE {default.text} END", [column, default], 1
    )


def mask_missing_labels(
    query: Query, value: Expression, text: Expression, column: NumericColumn
) -> Expression:
    """Return `value`, or NULL where the lower-case `text` is one of the missing labels of `column`."""
    for label in column.missing_labels:
        value = query.apply_template(
            "CASE WHEN {0} IN (LOWER({1}), LOWER({1}) || '.') THEN NULL ELSE {2} END",
            text,
            make_literal(label),
            value,
        )
    return value


def _list_answers(words: tuple[str, ...]) -> str:
    """Return a SQL list of the `words` that `read_numbers` accepts in a column of numbers."""
    return "(" + ", ".join(quote_text(word + period) for word in words[1:3] for period in ("", ".")) + ")"


def _select_number_text(column: NumericColumn) -> str:
    """Return SQL for the text of `column`, in which a typed 1.234 cannot be taken for 1234."""
    text = select_text(column.name)
    if column.notation.convention not in (notation.COMMA, notation.THOUSANDS):
        return text
    cell = f"data.{quote_identifier(column.name)}"
    # SQLite sorts numbers before text. The other engines give a literal the type of the column beside it.
    is_typed = (
        f"CASE WHEN {IS_SQLITE} THEN COALESCE({cell}, {cell}) < ' 1' AND {text} >= '-' "
        f"ELSE CAST(CASE WHEN 1 = 0 THEN {cell} ELSE ' 1' END AS TEXT) <> ' 1' END"
    )
    suffix = "'e0'"
    if column.notation.convention == notation.THOUSANDS:
        # Training had no third decimal, so the database may have taken a thousands mark for a decimal point.
        suffix = f"CASE WHEN {text} LIKE '%0' OR LTRIM({text}, '-') LIKE '____%.%' THEN 'e0' ELSE '?' END"
    return f"({text} || CASE WHEN {text} LIKE '%.___' AND {is_typed} THEN {suffix} ELSE '' END)"


def _remove_unit(query: Query, cell: Expression, unit: str) -> Expression:
    """Return `cell` in lower case, with ASCII signs and spaces, and without `unit`."""
    replacements = dict(_NUMBER_REPLACEMENTS)
    if "\N{GREEK SMALL LETTER MU}" in unit:
        replacements["\N{MICRO SIGN}"] = "\N{GREEK SMALL LETTER MU}"
    if unit and unit in CURRENCY_AND_PERCENT:
        replacements |= {f" {unit}": unit, f"{unit} ": unit, unit: ""}
    text = replace_all(query, cell, replacements)
    if not unit:
        # Such a column accepts any sign, and formats 1 and 2 stored no unit. One sign at either end is removed.
        return query.apply_template(
            "LOWER(CASE WHEN LTRIM({0}, {1}) <> {0} THEN SUBSTR({0}, 2) "
            "WHEN RTRIM({0}, {1}) = {0} THEN {0} "
            "WHEN {0} LIKE '% _' THEN SUBSTR({0}, 1, LENGTH({0}) - 2) "
            "ELSE SUBSTR({0}, 1, LENGTH({0}) - 1) END)",
            text,
            make_literal(CURRENCY_AND_PERCENT),
        )
    if unit in CURRENCY_AND_PERCENT:
        return query.apply_template("LOWER({0})", text)
    # `predict` ignores the case of ASCII letters only.
    return query.apply_template(
        "CASE WHEN LTRIM({0}, {2}) <> '' THEN '' "
        + "".join(
            f"WHEN LOWER(SUBSTR('{' ' * length}' || {{0}}, LENGTH({{0}}) + 1)) = LOWER({{1}}) || '{plural}' "
            f"THEN LOWER(SUBSTR({{0}}, 1, ABS(LENGTH({{0}}) - {length}))) "
            for plural, length in (("", len(unit) + 1), ("s", len(unit) + 2))
        )
        + "ELSE LOWER({0}) END",
        text,
        make_literal(f" {unit}"),
        make_literal(ASCII + unit),
    )


def _write_plain_test(decimal_mark: str) -> str:
    """Return a template for the condition that {0}, a masked text, is a number without sign or thousands marks."""
    return (
        f"LTRIM({{0}}, '9{decimal_mark}') IN ({_EXPONENT_MASKS}) "
        f"AND ({{0}} LIKE '9%' OR {{0}} LIKE '{decimal_mark}9%') "
        f"AND {{0}} NOT LIKE '%{decimal_mark}%{decimal_mark}%' AND LENGTH({{0}}) <= {_MAX_NUMBER_LENGTH}"
    )


def _parse_unsigned(
    query: Query, text: Expression, mask: Expression, decimal_mark: str, thousands_mark: str
) -> Expression:
    """Return the number that `text` is with these marks, or NULL. `mask` is `text` with 9 for every digit."""
    # G is a group of three digits, and H one of two, as in India.
    groups = replace_all(
        query,
        mask,
        {" ": thousands_mark, "'": thousands_mark, f"{thousands_mark}999": "G", f"{thousands_mark}99": "H"},
    )
    is_grouped = (
        f"{{1}} NOT LIKE '0%' AND LENGTH({{0}}) <= {_MAX_NUMBER_LENGTH} "
        "AND LENGTH({2}) - LENGTH(LTRIM({2}, '9')) BETWEEN 1 AND 3 "
        f"AND ({{2}} LIKE '%G' AND LTRIM(LTRIM({{2}}, '9'), 'GH') = '' "
        f"OR {{2}} LIKE '%G{decimal_mark}%' AND RTRIM(LTRIM(LTRIM({{2}}, '9'), 'GH'), '9') = '{decimal_mark}')"
    )
    digits = f"REPLACE(REPLACE(REPLACE({{1}}, '{thousands_mark}', ''), ' ', ''), '''', '')"
    return query.apply_template(
        f"CASE WHEN {_write_plain_test(decimal_mark)} THEN CAST(REPLACE({{1}}, ',', '.') AS {DOUBLE}) "
        f"WHEN {is_grouped} THEN CAST(REPLACE({digits}, ',', '.') AS {DOUBLE}) END",
        mask,
        text,
        groups,
    )


def _map_number_to_code(query: Query, text: Expression, lookup: CategoryLookup) -> Expression:
    """Return the code for `text` by its value, or UNREADABLE unless it is a plain number."""
    mask = mask_digits(
        query, query.apply_template("CASE WHEN {0} LIKE '-%' THEN SUBSTR({0}, 2) ELSE {0} END", text)
    )
    number = query.ensure_column(
        query.apply_template(
            f"CASE WHEN {_write_plain_test('.')} THEN CAST({{1}} AS {DOUBLE}) END", mask, text
        )
    )
    codes = dict(lookup.number_codes)
    for value in lookup.number_codes:
        # SQLite converts a number to text with 15 digits.
        codes.setdefault(float(f"{value:.15g}"), UNREADABLE)
    branches = " ".join(
        f"WHEN {number.text} = {format_number(value)} THEN {format_number(code)}"
        for value, code in codes.items()
    )
    return combine_expressions(
        f"CASE WHEN {number.text} IS NULL THEN {format_number(UNREADABLE)} {branches} "
        f"ELSE {format_double(lookup.other_code)} END",
        [number],
        1,
    )

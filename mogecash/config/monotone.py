"""The items of --monotone, and their text form."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Final, Literal, NamedTuple

from mogecash.utils.errors import InputError

AUTO: Final = "auto"
_DIRECTIONS = {"+": 1, "-": -1, "any": 0}
_SIGNS = {direction: sign for sign, direction in _DIRECTIONS.items()}
_QUOTED_TEXT = r'"(?:[^"]|"")*"'
_FIELD = re.compile(rf"(?:(?:^|(?<=[,=]))\s*{_QUOTED_TEXT}|[^,])+")
_ORDER_START = re.compile(rf'({_QUOTED_TEXT}|[^"=][^=]*)=(.*)', re.DOTALL)


class ColumnDirection(NamedTuple):
    """A column's name as the user wrote it, and 1 if scores must rise with it, -1 if they must fall, or 0 if free."""

    column: str
    direction: int


class CategoryOrder(NamedTuple):
    """A column's name as the user wrote it, and some of its categories, from the lowest score to the highest."""

    column: str
    categories: tuple[str, ...]


MonotoneItem = ColumnDirection | CategoryOrder | Literal["auto"]


def parse_monotone(value: Any, flag: str) -> tuple[MonotoneItem, ...]:
    """Return the items in `value`, which is text, a mapping by column, or a list of those. Errors name `flag`."""
    if isinstance(value, str):
        return tuple(_parse_text(value, flag))
    if isinstance(value, Mapping):
        return tuple(_parse_entry(str(column), setting, flag) for column, setting in value.items())
    if not isinstance(value, Iterable):
        raise InputError(f"{flag} takes text, a list or a mapping, not {value!r}.")
    return tuple(item for part in value for item in parse_monotone(part, flag))


def format_monotone_item(item: MonotoneItem) -> str:
    """Return the text that `parse_monotone` reads as `item`."""
    if isinstance(item, ColumnDirection):
        return f"{_quote_field(item.column)}={_SIGNS[item.direction]}"
    if isinstance(item, CategoryOrder):
        return f"{_quote_field(item.column)}={','.join(map(_quote_field, item.categories))}"
    return item


def _parse_entry(column: str, setting: Any, flag: str) -> MonotoneItem:
    """Return the item for a mapping's `setting` of `column`: a direction, or its categories in order."""
    if isinstance(setting, str):
        [item, *further_items] = _parse_text(f"{_quote_field(column)}={setting}", flag)
        if not further_items:
            return item
    elif isinstance(setting, Iterable):
        if not isinstance(setting, set | frozenset):
            return _build_order(column, list(map(str, setting)), flag)
    elif setting in _SIGNS:
        return ColumnDirection(column, int(setting))
    raise _make_syntax_error(f"{column}={setting}", flag)


def _parse_text(text: str, flag: str) -> Iterator[MonotoneItem]:
    """Yield the items of `text`. A field without an equals sign is a further category of the order before it."""
    for first_field, *further_fields in _group_fields(text):
        column, _, sign = first_field.rpartition("=")
        order_start = _ORDER_START.fullmatch(first_field)
        if first_field == AUTO and not further_fields:
            yield AUTO
        elif column and sign.strip() in _DIRECTIONS and not further_fields:
            yield ColumnDirection(_unquote_field(column), _DIRECTIONS[sign.strip()])
        elif order_start:
            fields = [order_start[2], *further_fields] if further_fields else order_start[2].split("<")
            yield _build_order(_unquote_field(order_start[1]), list(map(_unquote_field, fields)), flag)
        else:
            raise _make_syntax_error(",".join([first_field, *further_fields]), flag)


def _group_fields(text: str) -> list[list[str]]:
    """Return the comma-separated fields of `text`, in one list for each item."""
    groups: list[list[str]] = []
    is_in_order = False
    column_prefix = ""  # Earlier releases stored a column's name with its commas unquoted.
    for match in _FIELD.finditer(text):
        field = match[0].strip()
        is_assignment = bool(_ORDER_START.fullmatch(field))
        if is_in_order and not is_assignment:
            groups[-1].append(field)
        elif is_assignment or field == AUTO:
            groups.append([(column_prefix + match[0]).strip()])
            column_prefix = ""
            is_in_order = is_assignment and field.rpartition("=")[2].strip() not in _DIRECTIONS
        elif field:
            column_prefix += f"{match[0]},"
    return [*groups, [column_prefix.rstrip(",")]] if column_prefix else groups


def _build_order(column: str, categories: list[str], flag: str) -> CategoryOrder:
    if len(categories) < 2 or not all(categories):
        raise _make_syntax_error(f"{column}={','.join(categories)}", flag)
    return CategoryOrder(column, tuple(categories))


def _make_syntax_error(text: str, flag: str) -> InputError:
    return InputError(
        f"Write {flag} as COL=+ or COL=-, as categories from lowest to highest, or as {AUTO}; not {text!r}. "
        f"An example is {AUTO},income=+,debt=-,degree=none,bachelor,master. "
        "Put a category in double quotes if it has a comma or an equals sign."
    )


def _quote_field(text: str) -> str:
    needs_quotes = re.search(r'[,="]', text) or text in _DIRECTIONS or text != text.strip()
    return '"' + text.replace('"', '""') + '"' if needs_quotes else text


def _unquote_field(field: str) -> str:
    field = field.strip()
    return field[1:-1].replace('""', '"') if re.fullmatch(_QUOTED_TEXT, field) else field

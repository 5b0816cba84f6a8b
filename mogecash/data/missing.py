"""Values that stand for a missing one: those that --missing declares, and special codes such as -999."""

import itertools
import re
import shlex
from collections.abc import Mapping, Sequence

import numpy as np

from mogecash.config.value_types import ColumnValue
from mogecash.data import notation
from mogecash.data.column import Column
from mogecash.data.schema import MIN_CATEGORY_COUNT, read_numbers
from mogecash.data.table import Table
from mogecash.utils.errors import InputError
from mogecash.utils.typing import Floats, Ints

# The numbers that surveys and credit bureaus use as codes: -9, -8, 99, 998, 777, 999.9 and the like.
_CONVENTIONAL_CODE = re.compile(r"-[78]|-?(9|9+[6-9]|77+|88+|99+\.9+)")
_MAX_CODES_PER_END = 4
_MIN_QUANTITY_COUNT = 10
# Distances from the other values, in multiples of their range. A top-coded amount, which is real, lies nearer.
_FAR_DISTANCE = 3
_VERY_FAR_DISTANCE = 10
_COMMON_FRACTION = 0.01


def mask_declared_values(table: Table, declarations: Sequence[ColumnValue]) -> Table:
    """Mask the cells of `table` that `declarations` name, and add a note for each."""
    texts_by_name: dict[str, list[str]] = {}
    for declaration in dict.fromkeys(declarations):
        name, text = _resolve_declaration(table, declaration)
        texts_by_name.setdefault(name, []).append(text)
    for name, texts in texts_by_name.items():
        column = table[name]
        # The declared words are removed first, since they can make a column of numbers look like categories.
        value_format = column.mask_missing(labels=texts).value_format
        notes = []
        for text in texts:
            code = _parse_code(text, name, value_format)
            masked = column.mask_missing(labels=[text]) if code is None else column.mask_missing(codes=[code])
            row_count = _count_empty_rows(masked) - _count_empty_rows(column)
            notes.append(f"{name} = {text} is read as missing, as --missing asks ({row_count:,} rows).")
            column = masked
        table = table.replace_columns({name: column}).add_notes(notes)
    return table


def find_special_codes(column: Column) -> tuple[float, ...]:
    """Return the repeated numbers of `column` that lie too far from its other values to be quantities."""
    if not column.value_format or len(column.counts) < 3:
        return ()
    numbers = np.empty(len(column.counts))
    has_value = column.get_ranks() >= 0
    numbers[column.get_value_indices()[has_value]] = column.get_numbers()[has_value]
    # Each end is tried with the most codes first, since a code that is left among the quantities hides the others.
    code_counts = [
        [size for size in range(_MAX_CODES_PER_END, 0, -1) if counts[:size].sum() >= MIN_CATEGORY_COUNT] + [0]
        for counts in (column.counts, column.counts[::-1])
    ]
    for low_count, high_count in itertools.product(*code_counts):
        stop = len(numbers) - high_count
        if stop - low_count < 2:
            continue
        ends = slice(low_count), slice(stop, None)
        quantities = numbers[low_count:stop]
        if all(_is_code_set(numbers[end], column.counts[end], quantities, len(column.codes)) for end in ends):
            return (*numbers[ends[0]].tolist(), *numbers[ends[1]].tolist())
    return ()


def mask_special_codes(
    table: Table, codes_by_name: Mapping[str, Sequence[float]], suggest_keep: bool = False
) -> Table:
    """Mask the cells of `table` that hold `codes_by_name`, with a note. With `suggest_keep`, the note offers --keep."""
    columns = {}
    notes = []
    for name, codes in codes_by_name.items():
        if not codes:
            continue
        is_code = np.isin(table[name].get_numbers(), codes)
        if not is_code.any():
            continue
        columns[name] = table[name].mask_missing(codes)
        code_text = " or ".join(table[name].take_rows(is_code).get_labels())
        note = (
            f"{name} = {code_text} is read as missing, since it lies far outside "
            f"the column's other values ({is_code.sum():,} rows)."
        )
        if suggest_keep:
            note += f" --keep {shlex.quote(name)} reads the column as it is."
        notes.append(note)
    return table.replace_columns(columns).add_notes(notes)


def _is_code_set(numbers: Floats, counts: Ints, quantities: Floats, row_count: int) -> bool:
    """Return whether `numbers`, with `counts` of `row_count` rows, are codes beside the sorted `quantities`."""
    if not len(numbers):
        return True
    low, high = quantities[[0, -1]]
    distance = max(low - numbers[-1], numbers[0] - high) / (high - low or 1)
    has_many_quantities = len(quantities) >= _MIN_QUANTITY_COUNT
    if not all(_CONVENTIONAL_CODE.fullmatch(f"{number:.15g}") for number in numbers):
        return len(numbers) == 1 and has_many_quantities and distance >= _VERY_FAR_DISTANCE
    if numbers[-1] < 0 <= low:
        return True
    # A few prices or terms can lie anywhere, but a scale such as 1 to 5 has an end.
    if not has_many_quantities and (np.diff(quantities) != 1).any():
        return False
    return distance >= _VERY_FAR_DISTANCE or (
        distance >= _FAR_DISTANCE and counts.sum() >= _COMMON_FRACTION * row_count
    )


def _resolve_declaration(table: Table, declaration: ColumnValue) -> tuple[str, str]:
    """Return the name in `table` of the column that `declaration` means, and the text of the value."""
    name, text = declaration
    # Only the table can show that an equals sign belongs to a column's name.
    while not table.has_column(name) and "=" in text:
        name_part, _, text = text.partition("=")
        name += f"={name_part}"
    if not table.has_column(name):
        name, text = declaration
    try:
        return table.find_column_name(name), text.strip()
    except InputError as error:
        raise InputError(f"--missing {'='.join(declaration)!r}: {error}") from None


def _parse_code(text: str, name: str, value_format: notation.ValueFormat | None) -> float | None:
    """Return the number or serial date that `text` means in `value_format`, or None if it is a label."""
    if value_format is None:
        return None
    cell = Column.from_text([text])
    if np.isnan(value_format.select_numbers(cell.values.parse_cells(value_format))[0]):
        return None
    numbers, _ = read_numbers(cell, name, value_format)
    return float(numbers[0])


def _count_empty_rows(column: Column) -> int:
    return int(notation.match_words(column.values.text, [""])[column.codes].sum())

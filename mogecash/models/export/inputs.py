"""Builds the nodes that turn parsed cells into a model's inputs: features and group codes."""

from collections.abc import Sequence

import numpy as np

from mogecash.data.groups import Grouping
from mogecash.data.schema import MAX_MAGNITUDE, Feature
from mogecash.data.table import Table
from mogecash.models.export.categories import build_lookup
from mogecash.models.export.cells import DATE_FIELDS, UNREADABLE, NumericColumn
from mogecash.models.export.nodes import Node, NodeFactory, list_dependencies

_MILLISECONDS_PER_DAY = 86_400_000
# The spreadsheet serial number of day x2 in month x1, where x0 is the year counted from March.
_SERIAL_DAY = (
    "365 * x0 + floor(x0 / 4) - floor(x0 / 100) + floor(x0 / 400)"
    " + floor((153 * (x1 + where(x1 <= 2, 9, -3)) + 2) / 5) + x2 - 693900"
)


class InputReader:
    """Mirrors `Feature.read` and `Grouping.codes` for a format that receives numbers as `input_type`."""

    def __init__(self, nodes: NodeFactory, input_type: type[np.floating]) -> None:
        self._nodes = nodes
        self._input_type = input_type
        self._quantities: dict[NumericColumn, Node] = {}
        self._unreadable_flags: dict[Node, Node] = {}  # By the node of the cell.

    def read_feature(self, feature: Feature) -> Node:
        """Return the value of `feature` in a schema's matrix."""
        nodes = self._nodes
        if not feature.value_format:
            labels = [*feature.categories, *feature.merged_categories, *feature.missing_labels]
            lookup = build_lookup(feature.name, labels, lambda column: feature.encode_column(column).values)
            return self._make_cell("category_cell", lookup)
        column = NumericColumn(feature.name, feature.value_format, feature.missing_labels)
        value = self._read_quantity(column, feature.missing_codes)
        if feature.binarize_threshold is None:
            return nodes.parse_formula(
                "where(blank(x0), x0, single(clip(x0, -x1, x1)))", [value, MAX_MAGNITUDE]
            )
        return nodes.parse_formula(
            "where(blank(x0), x0, x1)",
            [value, self._compare_with_edge(value, feature.binarize_threshold, column)],
        )

    def read_group(self, grouping: Grouping) -> Node:
        """Return the index of each row's level in `grouping`, or -1."""
        if not grouping.edges:
            labels = [*grouping.levels, *grouping.missing_labels]
            lookup = build_lookup(
                grouping.name, labels, lambda column: grouping.encode_groups(Table({grouping.name: column}))
            )
            return self._make_cell("category_cell", lookup)
        column = NumericColumn(grouping.name, grouping.value_format, grouping.missing_labels)
        value = self._read_quantity(column, grouping.missing_codes)
        code = self._nodes.add_in_order(
            [self._compare_with_edge(value, edge, column) for edge in grouping.edges]
        )
        return self._nodes.parse_formula("where(blank(x0), -1, x1)", [value, code])

    def count_unreadable(self, roots: Sequence[Node]) -> Node:
        """Return the number of unreadable cells among those that `roots` depend on."""
        flags = [
            self._unreadable_flags[node]
            for node in list_dependencies(roots)
            if node in self._unreadable_flags
        ]
        return self._nodes.add_weighted(flags, np.ones(len(flags)))

    def _make_cell(self, op: str, description: object) -> Node:
        cell = self._nodes.make_node(op, data=description)
        self._unreadable_flags[cell] = self._nodes.parse_formula("x0 == x1", [cell, UNREADABLE])
        return cell

    def _read_quantity(self, column: NumericColumn, missing_codes: Sequence[float]) -> Node:
        if column not in self._quantities:
            is_date = column.notation.is_date
            self._quantities[column] = (
                self._read_date(column) if is_date else self._make_cell("number_cell", column)
            )
        value = self._quantities[column]
        for code in missing_codes:
            value = self._nodes.parse_formula(
                "where(x0 == x1, x2, x0)", [value, self._round_input(code, column), np.nan]
            )
        return value

    def _round_input(self, number: float, column: NumericColumn) -> float:
        """Return `number` as it arrives in `column`."""
        if column.notation.is_date:
            return number
        if self._input_type is np.float32:
            return float(np.float32(number))
        return number

    def _compare_with_edge(self, value: Node, edge: float, column: NumericColumn) -> Node:
        """Return whether `value` is at least `edge`."""
        # The edge of a test such as `> 62` is the next double, which would be rounded back to 62.
        bound = float(np.nextafter(edge, -np.inf))
        if float(f"{bound:.12g}") == bound and len(repr(bound)) < len(repr(edge)):
            return self._nodes.parse_formula("x0 > x1", [value, self._round_input(bound, column)])
        if self._input_type is np.float64 and not column.notation.is_date:
            edge = min(edge, float(f"{edge:.15g}"))  # SQLite converts a number to text with 15 digits.
        return self._nodes.parse_formula("x0 >= x1", [value, self._round_input(edge, column)])

    def _read_date(self, column: NumericColumn) -> Node:
        """Return the date in `column` as days since the spreadsheet epoch, in UTC."""
        parse = self._nodes.parse_formula
        cell = self._nodes.make_node("date_cell", data=column)
        fields = [self._nodes.make_node("output", cell, data=index) for index in range(len(DATE_FIELDS))]
        written_year, month, day, hour, minute, second, millisecond = fields[:7]
        is_short_year, is_am, is_pm, is_west, zone_hour, zone_minute = fields[7:]

        year = parse(
            "where(x0 < 0, -1, where(x1, x0 + 100 * floor((x2 - x0) / 100), x0))",
            [written_year, is_short_year, column.notation.max_year],
        )
        serial_day = parse(_SERIAL_DAY, [parse("x0 - (x1 <= 2)", [year, month]), month, day])
        next_month = parse("where(x0 == 12, 1, x0 + 1)", [month])
        next_month_start = parse(_SERIAL_DAY, [parse("x0 - (x1 == 1)", [year, month]), next_month, 1])
        is_valid_day = parse(
            "x0 >= 1 and x1 >= 1 and x1 <= 12 and x2 >= 1 and x3 < x4",
            [year, month, day, serial_day, next_month_start],
        )
        has_meridiem = parse("x0 + x1", [is_am, is_pm])
        is_valid_time = parse(
            "where(x0, x1 >= 1 and x1 <= 12, x1 <= 23) and x2 <= 59 and x3 <= 59 and x4 <= 23 and x5 <= 59",
            [has_meridiem, hour, minute, second, zone_hour, zone_minute],
        )
        self._unreadable_flags[cell] = parse(
            "not (blank(x0) or x1 and x2)", [year, is_valid_day, is_valid_time]
        )

        hour = parse("x0 + 12 * (x1 - x2 * (x0 == 12))", [hour, is_pm, has_meridiem])
        zone_offset = parse("(1 - 2 * x0) * (60 * x1 + x2)", [is_west, zone_hour, zone_minute])
        milliseconds = self._nodes.add_weighted(
            [serial_day, hour, minute, zone_offset, second, millisecond],
            [_MILLISECONDS_PER_DAY, 3_600_000, 60_000, -60_000, 1000, 1],
        )
        return parse("x0 / x1", [milliseconds, _MILLISECONDS_PER_DAY])

"""Writes a model's graph as one SELECT that SQLite, DuckDB and PostgreSQL all run."""

import sqlite3
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing

import numpy as np
import pandas as pd

from mogecash.learners.proxies import Decorrelate
from mogecash.models.export import sql_arithmetic, sql_cells, sql_dates
from mogecash.models.export.cells import OUTPUTS, UNREADABLE
from mogecash.models.export.graph import Graph
from mogecash.models.export.nodes import CELL_OPERATIONS, Node, list_dependencies
from mogecash.models.export.sql_arithmetic import Value
from mogecash.models.export.sql_query import (
    MAX_DEPTH,
    Expression,
    Query,
    combine_expressions,
    format_double,
    format_number,
    make_literal,
    quote_identifier,
)
from mogecash.models.trees import SplitNode, Tree, collect_features, count_leaves, list_leaves
from mogecash.utils.errors import InputError

INPUT_TYPE = np.float64


def write_graph(graph: Graph) -> tuple[bytes, float]:
    """Return the SQL file for `graph`, and the distance from the threshold within which it gives no decision."""
    outputs = graph.build_outputs(graph.tolerance)
    roots = outputs.score, outputs.probability, outputs.is_favorable
    query = Query()
    score, probability, is_favorable = map(Translator(query, roots).translate_node, roots)
    unfavorable_label, favorable_label = map(make_literal, graph.labels)
    prediction = query.apply_template(
        "CASE {0} WHEN 1 THEN {1} WHEN 0 THEN {2} END",
        is_favorable.expression,
        favorable_label,
        unfavorable_label,
    )
    columns = dict(zip(OUTPUTS, (score.expression, probability.expression, prediction), strict=True))
    return query.render_select(columns).encode(), graph.tolerance


def run_file(content: bytes, table: pd.DataFrame) -> pd.DataFrame:
    """Return the OUTPUTS that the SQL file `content` gives for the rows of `table`, on SQLite."""
    names = ", ".join(map(quote_identifier, table.columns))
    with closing(sqlite3.connect(":memory:")) as database:
        try:
            database.execute(f"CREATE TABLE data ({names})")
            database.executemany(
                f"INSERT INTO data VALUES ({', '.join('?' * table.shape[1])})",
                table.to_numpy(object).tolist(),
            )
            # In SQLite, the left table of a LEFT JOIN is the outer loop, so the rows keep their order.
            rows = [row[-len(OUTPUTS) :] for row in database.execute(content.decode())]
        except sqlite3.Error as error:
            raise InputError(f"SQLite cannot run it ({error})") from None
    return pd.DataFrame(rows, columns=OUTPUTS)


class Translator:
    """Translates `roots` and the nodes that they need to expressions in `query`."""

    def __init__(self, query: Query, roots: Sequence[Node]) -> None:
        self._query = query
        self._values: dict[Node, Value] = {}
        self._date_fields: dict[Node, list[Expression]] = {}
        self._projections: dict[Node, list[Value]] = {}
        self._use_counts = Counter(argument for node in list_dependencies(roots) for argument in node.args)

    def translate_node(self, node: Node) -> Value:
        """Return the value of `node`."""
        if node not in self._values:
            value = self._translate_uncached(node)
            if self._use_counts[node] > 1 or node.op in CELL_OPERATIONS:
                value = self._store_value(value)
            self._values[node] = value
        return self._values[node]

    def _store_value(self, value: Value) -> Value:
        return value._replace(expression=self._query.ensure_column(value.expression))

    def _translate_uncached(self, node: Node) -> Value:
        query = self._query
        match node.op:
            case "constant":
                return sql_arithmetic.make_constant(node.data)
            case "number_cell":
                return Value(sql_cells.parse_number(query, node.data), *sql_cells.NUMBER_MAGNITUDES)
            case "category_cell":
                return Value(sql_cells.parse_category(query, node.data), 1.0, -UNREADABLE)
            case "sum":
                return sql_arithmetic.add_weighted(
                    query, list(map(self.translate_node, node.args)), *node.data
                )
            case "trees" | "forest":
                return self._translate_trees(node.args, node.data)
            case "output" if node.args[0].op == "date_cell":
                if node.args[0] not in self._date_fields:
                    self._date_fields[node.args[0]] = sql_dates.parse_date(query, node.args[0].data)
                return Value(self._date_fields[node.args[0]][node.data], 1.0, 1e4)
            case "output" if isinstance(node.args[0].data, Decorrelate):
                return self._translate_decorrelation(node.args[0], node.data)
            case "output" | "learner":
                step = node.data if node.op == "learner" else node.args[0].data
                raise InputError(f"SQL cannot hold its {type(step).__name__}")
        return sql_arithmetic.apply_operation(query, node.op, list(map(self.translate_node, node.args)))

    def _translate_trees(self, inputs: Sequence[Node], trees: Sequence[Tree]) -> Value:
        indices = sorted(set().union(*map(collect_features, trees)))
        columns = {
            index: self._query.ensure_column(self.translate_node(inputs[index]).expression)
            for index in indices
        }
        names = {index: column.text for index, column in columns.items()}
        terms = [
            combine_expressions(
                _write_tree(tree, names), [columns[index] for index in collect_features(tree)], MAX_DEPTH
            )
            for tree in trees
        ]
        magnitudes = [abs(leaf) for tree in trees for leaf in list_leaves(tree) if leaf] or [1.0]
        return Value(self._query.sum_terms(terms), min(magnitudes) * 2.0**-53, max(magnitudes) * len(trees))

    def _translate_decorrelation(self, transform: Node, index: int) -> Value:
        step = transform.data
        values = list(map(self.translate_node, transform.args))
        if transform not in self._projections:
            self._projections[transform] = [
                self._store_value(sql_arithmetic.add_weighted(self._query, values, direction.tolist(), 0.0))
                for direction in step.directions_.T
            ]
        weights = [1.0, *(-step.strength * step.directions_[index]).tolist()]
        return sql_arithmetic.add_weighted(
            self._query, [values[index], *self._projections[transform]], weights, 0.0
        )


def _write_tree(tree: Tree, names: Mapping[int, str]) -> str:
    """Return `tree` as a CASE expression over the columns `names`, by feature index.

    The larger side of each split continues in the same CASE, so that nesting stays shallow.
    """
    branches = []
    while isinstance(tree, SplitNode):
        is_left_smaller = count_leaves(tree.left) <= count_leaves(tree.right)
        condition = _write_condition(tree, names[tree.feature], is_left=is_left_smaller)
        smaller, tree = (tree.left, tree.right) if is_left_smaller else (tree.right, tree.left)
        result = _write_tree(smaller, names) if isinstance(smaller, SplitNode) else format_number(smaller)
        branches.append(f"WHEN {condition} THEN {result}")
    return f"CASE {' '.join(branches)} ELSE {format_double(tree)} END" if branches else format_double(tree)


def _write_condition(split: SplitNode, name: str, is_left: bool) -> str:
    """Return the condition on the column `name` for the left side of `split` if `is_left`, else for the right."""
    if not isinstance(split.condition, tuple):
        condition = f"{name} {'<=' if is_left else '>'} {format_number(split.condition)}"
    elif is_left:
        # Not IN, since DuckDB makes a join of each long list.
        condition = " OR ".join(f"{name} = {code}e0" for code in split.condition)
    else:
        condition = " AND ".join(f"{name} <> {code}e0" for code in split.condition)
    if split.missing_goes_left == is_left:
        condition += f" OR {name} IS NULL"
    return condition

"""Exports read cells and compute formulas as `predict` does, or give no decision."""

from functools import cache
from itertools import product
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from mogecash.data import notation
from mogecash.data.column import Column
from mogecash.data.notation import ValueFormat
from mogecash.data.schema import MISSING_CATEGORY, RARE_CATEGORY, Feature
from mogecash.models.export import onnx_graph, sql
from mogecash.models.export.graph import Outputs
from mogecash.models.export.inputs import InputReader
from mogecash.models.export.nodes import NodeFactory
from mogecash.utils.expressions import evaluate_formula

pytestmark = pytest.mark.slow

MALFORMED_NUMBERS = [
    *(
        "30000-40000",
        "50000+",
        "1.2.3",
        "1,2,3",
        "1e",
        "e1",
        "1e999",
        "1e-999",
        "9" * 400,
        "--1",
        "+-1",
        "1 2",
    ),
    *(
        "(1 200)",
        "(-5)",
        "-5-",
        "$5%",
        "%5",
        "5  %",
        "$",
        "0x10",
        "1_000",
        "1,2345,678",
        "01,234,567",
        "5 km",
        "12%",
        "$5",
        "1e5.5",
    ),
    *(
        "\N{FULLWIDTH DIGIT ONE}2",
        "\N{SUPERSCRIPT TWO}",
        "\f5",
        "1,5e3",
        "1.234,5.6",
        "1,23",
        "1.234",
        "1,234",
    ),
]
MALFORMED_DATES = [
    *(
        "2023-02-29",
        "2024-13-01",
        "2024-04-31",
        "2024-01-00",
        "2024-01-05 24:00",
        "2024-01-05 10:60",
        "45000",
    ),
    *(
        "13/14/2024",
        "31/12/2024",
        "12/31/2024",
        "2024-01-05 13:00 PM",
        "2024-01-05 10:00 EST",
        "2024-01",
        "2024",
    ),
    *("2024-01-05x", "2024-01-05 10:00+1", "2024-01-05 10:00 UTC+2", "5 Foo 2024", "20240105", "0000-01-01"),
    *("2024-01-05 10:00:60", "2024-01-05 0:30 AM", "2024-01/05", "2024-01-05T", "01.02.24"),
]


def export_formula(runtime, features, formula="x0"):
    """Return a file for `runtime` whose score is `formula` of `features`, and whose probability is 1 if readable."""
    writer = onnx_graph if runtime.name == "onnx" else sql
    nodes = NodeFactory()
    reader = InputReader(nodes, writer.INPUT_TYPE)
    value = nodes.parse_formula(formula, [reader.read_feature(feature) for feature in features])
    is_readable = nodes.parse_formula("x0 == 0", [reader.count_unreadable([value])])
    graph = SimpleNamespace(
        features=features,
        labels=("no", "yes"),
        tolerance=0,
        margin=value,
        build_outputs=lambda tolerance: Outputs(value, is_readable, is_readable),
    )
    return writer.write_graph(graph)[0]


@cache
def read_cell(feature, text):
    """Return the value of `text` in the model's matrix. Other cells could change the notation of its column."""
    return np.float32(feature.encode_column(Column.from_text([text])).values[0])


def assert_reads_like_model(runtime, feature, cells, malformed_cells=()):
    """Assert that all `cells` get the value of `Feature.read`, and that `malformed_cells` get that or none."""
    texts = [*cells, *malformed_cells]
    result = runtime.score_rows(export_formula(runtime, [feature]), pd.DataFrame({feature.name: texts}))
    is_readable = result["probability"] == 1
    assert [text for text, flag in zip(cells, is_readable, strict=False) if not flag] == []
    for text, actual in zip(np.array(texts, object)[is_readable], result["score"][is_readable], strict=True):
        np.testing.assert_equal(actual, read_cell(feature, text), err_msg=repr(text))


@pytest.mark.parametrize(
    ("number_notation", "cells"),
    [
        (
            ValueFormat(),
            [
                *(
                    "12",
                    " -0.5\t",
                    "+.5",
                    "5.",
                    "6.4E2",
                    "1e-40",
                    "1e30",
                    "1,234,567.8",
                    "12,34,567",
                    "1'234",
                ),
                *(
                    "(1,200)",
                    "12-",
                    "\N{MINUS SIGN}3",
                    "1\N{NO-BREAK SPACE}234",
                    "",
                    "NA",
                    "-",
                    "Exempt",
                    "<5",
                ),
                *("$1,200", "5 €", "12 %", "TRUE", "no", "-inf", "не указано", "\N{EN DASH}"),
            ],
        ),
        (
            ValueFormat(notation.COMMA, "€"),
            ["0,16", "1.234.567", "1.234,5 €", "€ 1,234", "1.234", "-€5", "1 234,5"],
        ),
        (
            ValueFormat(notation.THOUSANDS, "kg"),
            ["75.569", "75,569 KG", "12,5 kgs", "0.125", "1 234.567", "7"],
        ),
        (ValueFormat(notation.DECIMALS, "%"), ["87%", "12,5 %", "1,234%", "1.234", "(3%)"]),
    ],
)
def test_sql_reads_numbers_in_the_training_notation(database, number_notation, cells):
    assert_reads_like_model(database, Feature("x", number_notation), cells, MALFORMED_NUMBERS)


def test_sql_reads_missing_codes_and_labels_as_missing(database):
    feature = Feature("x", ValueFormat(), missing_codes=(-999.0,), missing_labels=("50000+",))
    assert_reads_like_model(database, feature, ["-999", "-999.0", "999", "50000+"])


@pytest.mark.parametrize("column_type", ["DOUBLE PRECISION", "DECIMAL(12, 3)"])
def test_sql_reads_typed_numbers_without_thousands_marks(database, column_type):
    table = pd.DataFrame({"x": [1.234, -75.569, 5.25, 1234.567, np.nan]})
    content = export_formula(database, [Feature("x", ValueFormat(notation.COMMA))])
    result = database.score_rows(content, table, {"x": column_type})
    np.testing.assert_array_equal(result["score"], table["x"].astype(np.float32))
    assert result["probability"].all()

    # The training table wrote 75569 as 75.569, which a database may have misread.
    content = export_formula(database, [Feature("x", ValueFormat(notation.THOUSANDS))])
    result = database.score_rows(content, table, {"x": column_type})
    assert result["probability"].tolist() == [0, 0, 1, 1, 1]
    assert result["score"][2] == 5.25


@pytest.mark.parametrize(
    ("convention", "cells"),
    [
        (
            notation.DATE,
            [
                *(
                    "2024-02-29",
                    "2024/1/5",
                    "2024.12.31",
                    "2024-03-29 06:00:00+01:00",
                    "2024-03-29T23:59:59.999Z",
                ),
                *("2024-03-29 06:00:07.123456789-0930", "2024-03-29 6:05 pm", "2024-03-29 12:00:00 AM UTC"),
                *(
                    "1899-12-30 00:00:00.25",
                    "1899-12-30 00:00:01.0789",
                    "1900-03-01",
                    "9999-12-31",
                    " 2000-02-29 ",
                ),
                *("5 March 2024", "05-SEP-24", "Sept. 5, 2024", "Dec 25 1999, 10:30", "", "n/a", "pending"),
            ],
        ),
        (notation.DAY_FIRST, ["01/02/2024", "1.2.2024 13:30", "31-12-49", "31/12/50", "2024-01-02"]),
        (notation.MONTH_FIRST, ["01/02/2024", "1-2-24 1:30 PM", "12/31/1999 23:00 -05:00", "2 Jan 2024"]),
    ],
)
def test_export_reads_dates_in_the_training_notation(runtime, convention, cells):
    malformed_cells = MALFORMED_DATES if convention != notation.DATE else MALFORMED_DATES[:7]
    assert_reads_like_model(runtime, Feature("x", ValueFormat(convention)), cells, malformed_cells)


@pytest.mark.parametrize("engine", ["duckdb", "postgresql"])
def test_sql_reads_typed_dates_in_any_time_zone(request, engine):
    database = request.getfixturevalue(engine)
    feature = Feature("x", ValueFormat(notation.MONTH_FIRST))
    content = export_formula(database, [feature])
    cells = {
        "DATE": "2024-03-04",
        "TIMESTAMP": "2024-03-04 05:06:07.5",
        "TIMESTAMPTZ": "2024-07-04 23:30:00+02",
    }
    for zone, (column_type, cell) in zip(
        ["UTC", "Asia/Tokyo", "America/St_Johns"], cells.items(), strict=True
    ):
        database.connection.execute(f"SET TIME ZONE '{zone}'")
        database.load_table(pd.DataFrame({"x": [cell]}), {"x": column_type})
        [(score,)] = database.connection.execute(
            f"SELECT score FROM ({content.decode()}) AS result"
        ).fetchall()
        assert score == read_cell(feature, cell)


def test_postgresql_gives_no_decision_if_datestyle_hides_the_order(postgresql):
    content = export_formula(postgresql, [Feature("x", ValueFormat(notation.MONTH_FIRST))])
    postgresql.load_table(pd.DataFrame({"x": ["2024-03-04"]}), {"x": "DATE"})
    with postgresql.connection.transaction():
        postgresql.connection.execute("SET LOCAL DateStyle = 'SQL, DMY'")
        assert postgresql.run_query(content)["probability"].tolist() == [0]


def test_export_reads_spellings_of_categories(runtime):
    labels = (
        "New York",
        "München",
        "Ltd.",
        "İzmir",
        "Москва",
        "東京",
        "o'k\\",
        "n/a",
        MISSING_CATEGORY,
        RARE_CATEGORY,
    )
    feature = Feature("x", None, labels, merged_categories=("Ltd.", "Inc"), missing_labels=("refused",))
    cells = [
        *labels,
        *("new   YORK", "New\tYork.", "New\N{NO-BREAK SPACE}York", "\r\nNew York ", "MÜNCHEN", "LTD", "inc."),
        *(
            "Mu\N{COMBINING DIAERESIS}nchen",
            "Москва".upper(),
            "",
            "Refused",
            "Boston",
            "Köln",
            "Тверь",
            "大阪",
            "izmir",
        ),
    ]
    malformed_cells = [
        "\N{FULLWIDTH LATIN CAPITAL LETTER L}td",
        "New" + " " * 40 + "York",
        "New\fYork",
        "İZMİR",
    ]
    assert_reads_like_model(runtime, feature, cells, malformed_cells)


def test_export_reads_coded_categories_by_value(runtime):
    feature = Feature("x", None, ("0", "1", "2.5", "010", "V45", MISSING_CATEGORY, RARE_CATEGORY))
    cells = ["1.00", "01", "2.50", "10", "10.0", ".000", "7", "-1", "v45", "V46", "3A", "true", "No", ""]
    assert_reads_like_model(
        runtime, feature, cells, ["2,5", "$1", "1 kg", "1e1", "+1", "(1)", "1.", "€1", "1e999"]
    )


@pytest.mark.parametrize("column_type", ["DOUBLE PRECISION", "DECIMAL(9, 2)", "INTEGER"])
def test_sql_reads_typed_codes(database, column_type):
    content = export_formula(
        database, [Feature("x", None, ("0", "10", "200", MISSING_CATEGORY, RARE_CATEGORY))]
    )
    result = database.score_rows(
        content, pd.DataFrame({"x": [200, 0, 10, 7, None]}, dtype="Int64"), {"x": column_type}
    )
    assert result["score"].tolist() == [2, 0, 1, 4, 3]


def test_sql_reads_typed_booleans(database):
    features = [Feature("x", None, ("False", "True")), Feature("y", ValueFormat(notation.DECIMALS))]
    table = pd.DataFrame({"x": [True, False], "y": [False, True]})
    content = export_formula(database, features, "x0 + 2 * x1")
    assert database.score_rows(content, table, dict.fromkeys("xy", "BOOLEAN"))["score"].tolist() == [1, 2]


@pytest.mark.parametrize(
    "formulas",
    [
        ["(x0 - 45) ** 0.5", "x0 ** x1", "log(x0) / x1", "div(x0, x1) + sqrt(x0)", "clip(x0, x1, 2)"],
        [
            "exp(x0) - exp(x1)",
            "1 / exp(x0) * exp(x1)",
            "exp(x0) * x1 + exp(x0)",
            "log(sigmoid(x0)) + tanh(exp(x1))",
        ],
    ],
)
def test_export_computes_undefined_and_extreme_values_as_numpy_does(runtime, formulas):
    numbers = [np.nan, 0, 1, -1, 0.5, -2, 3, 49, 709.5, -720, -800, 1e18, -1e18, 1e-30]
    table = pd.DataFrame(product(numbers, numbers), columns=["x", "y"])
    features = [Feature(name, ValueFormat()) for name in table]
    for formula in formulas:
        actual = runtime.score_rows(export_formula(runtime, features, formula), table)["score"]
        expected = evaluate_formula(formula, table.to_numpy(np.float32))
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-300, err_msg=formula)

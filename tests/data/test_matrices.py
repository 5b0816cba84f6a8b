import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from numpy import nan

from mogecash.data.reading import read_table
from mogecash.data.schema import MAX_CATEGORIES, Schema
from mogecash.data.table import Table
from mogecash.models.encoding import MAX_ONE_HOT, STYLES, Encoder
from mogecash.storage.index_schema import decode_schema, encode_schema
from mogecash.utils.errors import InputError


def make_table(**columns) -> Table:
    return Table.from_frame(pd.DataFrame(columns))


def fit_stored_schema(table, merged_categories=None) -> Schema:
    """Return the schema of all columns of `table`, after a round trip through its stored form."""
    schema = Schema.fit(table, table.names, merged_categories or {})
    return decode_schema(encode_schema(schema))


def transform_by_name(schema: Schema, table):
    return dict(zip(schema.names, schema.transform(table).T.tolist(), strict=True))


@pytest.fixture
def train_table():
    columns = {"size": [1, 2, None, 9], "code": ["7", "x", "07b", None], "kind": ["NA", "b", "b", "b"]}
    return make_table(**{name: values * 5 for name, values in columns.items()}, day=["1900-01-01"] * 20)


def test_schema_encodes_numbers_and_category_codes(train_table):
    schema = fit_stored_schema(train_table)
    assert schema == Schema.fit(train_table, train_table.names, {})
    categories = dict(zip(schema.names, schema.categories, strict=True))
    assert categories == {"size": None, "code": ("07b", "7", "x", "?"), "kind": ("b", "NA"), "day": None}
    assert schema.transform(train_table).dtype == np.float32
    expected = {"size": [1, 2, nan, 9], "code": [1, 2, 0, 3], "kind": [1, 0, 0, 0], "day": [2] * 4}
    np.testing.assert_equal(transform_by_name(schema, train_table.take_rows(slice(4))), expected)


def test_schema_is_invariant_to_column_order_and_names(train_table):
    renamed = Table(
        {f"x{index}": column for index, column in enumerate(reversed(train_table.columns.values()))}
    )
    expected = fit_stored_schema(train_table).transform(train_table)
    np.testing.assert_array_equal(fit_stored_schema(renamed).transform(renamed), expected)


def test_schema_parses_new_cells_in_training_format(train_table):
    rows = [["b", "7.0", "", "", "-"], ["NA", "new", "n/a", "1900-01-03", "-"], ["", "", "$5", "?", "-"]]
    frame = pd.DataFrame(rows, columns=["Kind", "code", "size", "day", "extra"])
    expected = {"size": [nan, nan, 5], "code": [1, nan, 3], "kind": [0, 1, nan], "day": [nan, 4, nan]}
    np.testing.assert_equal(
        transform_by_name(fit_stored_schema(train_table), Table.from_frame(frame)), expected
    )


@pytest.mark.parametrize(
    ("train_cells", "new_cell", "expected"),
    [
        ([950, 2500], "1.169", 1169),
        ([0.125, 4.857], "1,169", 1.169),
        (["950.500", "2500.250"], "1.169", 1.169),
        ([0.5, 0.2], "12%", 0.12),
        (["50%", "20%"], "0.12", 0.12),
        (["60 months", "12 months"], "1 month", 1),
        (["60 months", "12 months"], "5 years", nan),
        (["$60", "$12"], "€5", nan),
        ([0, 1], "TRUE", 1),
        ([False, True] * 5, "1", 1),
        (["no", "yes"] * 5, "False", 0),
        (["25/01/2020", "01/01/2020"], "01/02/2020", 43862),
        (["01/25/2020", "01/01/2020"], "01/02/2020", 43832),
        (["01/25/1950", "01/01/2000"], "01/02/65", 23744),
        (["01/25/1950", "01/01/2000"], "19650102", 23744),
        (["01/25/1950", "01/01/2000"], "23744", 23744),
    ],
)
@pytest.mark.parametrize("separator", ";\t")
def test_schema_resolves_ambiguous_cell_by_training_format(
    tmp_path, train_cells, new_cell, expected, separator
):
    (tmp_path / "one.csv").write_text(f"x{separator}other\n{new_cell}{separator}a\n", "utf-8")
    schema = fit_stored_schema(make_table(x=train_cells))
    matrix = schema.transform(read_table(tmp_path / "one.csv", header=True))
    np.testing.assert_equal(matrix[0, 0], np.float32(expected))


def test_schema_rejects_missing_columns_and_ambiguous_dates(train_table):
    with pytest.raises(InputError, match=r"no columns '(code|day)', '(code|day)'"):
        fit_stored_schema(train_table).transform(make_table(size=[1], kind=["b"]))
    with pytest.raises(InputError, match="day or the month first"):
        fit_stored_schema(make_table(day=["2020-01-01"])).transform(make_table(day=["01/02/2020"]))


def test_schema_fit_ignores_values_of_unselected_rows():
    table = make_table(x=["a", "b"] * 5 + ["unseen", None])
    schema = Schema.fit(table.take_rows(np.arange(10)), ["x"], {})
    assert schema.categories == (("a", "b"),)
    np.testing.assert_array_equal(schema.transform(table)[8:, 0], [0, 1, nan, nan])


def test_schema_does_not_store_values_of_few_subjects():
    table = make_table(x=["common"] * 5 + ["Ann"] * 4 + ["Bob"] * 9, pay=[*range(17), 123_456])
    schema = Schema.fit(table, table.names, {}, np.minimum(np.arange(18), 9))
    assert not any(value in json.dumps(asdict(schema)) for value in ("Ann", "Bob", "123456"))


def test_schema_gives_merged_categories_one_code():
    table = make_table(x=["wife", "child", "husband", "husband"] * 5)
    schema = fit_stored_schema(table, {"x": ("husband", "wife")})
    assert schema.categories == (("child", "husband or wife"),)
    assert schema.transform(table)[:4, 0].tolist() == [1, 0, 1, 1]


def test_schema_and_encoder_limit_category_count():
    table = make_table(x=[f"v{number}" for number in range(10_000)] * 5 + ["v9999"] * 5)
    schema = fit_stored_schema(table)
    matrix = schema.transform(table)
    assert len(schema.categories[0]) == MAX_CATEGORIES + 1
    assert schema.transform(make_table(x=["new"]))[0, 0] == MAX_CATEGORIES
    encoder = Encoder(schema.categories, schema.names, "plain").fit(matrix)
    assert encoder.transform(matrix).shape == (50_005, MAX_ONE_HOT)
    assert "x=v9999" in encoder.get_feature_names()


def test_encoder_rejects_too_many_encoded_columns():
    with pytest.raises(InputError, match="limits are"):
        Encoder([tuple(map(str, range(99)))] * 400, ["x"] * 400, "plain").fit(np.zeros((1, 400), np.float32))


def test_encoder_agrees_with_pandas():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "town": rng.choice(["a", "b", "c"], 200),
            "pay": np.where(rng.random(200) < 0.1, nan, rng.normal(50, 9, 200)),
            "owner": rng.choice(["no", "yes"], 200, p=[0.8, 0.2]),
        }
    )
    frame.loc[199, "town"] = "z"
    table = Table.from_frame(frame)
    schema = fit_stored_schema(table)
    matrix = schema.transform(table)
    expected = pd.get_dummies(frame, prefix_sep="=", dtype=float).fillna(frame["pay"][:150].median())
    expected["pay is missing"] = frame["pay"].isna().astype(float)
    expected_names = {"pay", "pay is missing", "town=a", "town=b", "town=c", "owner=yes"}
    for style in ("plain", "scaled"):
        encoder = Encoder(schema.categories, schema.names, style).fit(matrix[:150])
        if style == "scaled":
            train_values = expected["pay"][:150]
            expected["pay"] = (expected["pay"] - train_values.mean()) / train_values.std(ddof=0)
        assert set(encoder.get_feature_names()) == expected_names
        np.testing.assert_allclose(
            encoder.transform(matrix), expected[encoder.get_feature_names()], atol=1e-4
        )
    native = Encoder(schema.categories, schema.names, "native").fit(matrix)
    assert {schema.names[index] for index in native.categorical_feature_indices} == {"town", "owner"}
    np.testing.assert_array_equal(native.transform(matrix), matrix)


@pytest.mark.parametrize("style", STYLES[:2])
def test_encoder_returns_finite_numbers_for_extreme_and_empty_columns(style):
    table = make_table(
        huge=[1e300, -np.inf, 1.7e18], tiny=[0, 1e-30, 0], flat=[3, 3, 3], empty=[None, None, 1]
    )
    schema = Schema.fit(table.take_rows(np.arange(2)), table.names, {})
    matrix = schema.transform(
        make_table(huge=[np.inf, -1e300], tiny=[1e300, 0], flat=[4, 3], empty=[1, None])
    )
    original_matrix = matrix.copy()
    encoded = (
        Encoder(schema.categories, schema.names, style).fit(schema.transform(table)[:2]).transform(matrix)
    )
    assert np.isfinite(encoded**2).all()
    assert encoded.flags.c_contiguous
    assert encoded.dtype == np.float32
    np.testing.assert_array_equal(matrix, original_matrix)

import numpy as np
import pandas as pd
import pytest

from mogecash.config.run_config import parse_option
from mogecash.data.groups import Grouping, group_columns
from mogecash.data.missing import find_special_codes, mask_declared_values
from mogecash.data.schema import Feature, Schema
from mogecash.data.table import Table
from mogecash.storage.index_schema import decode_grouping, decode_schema, encode_grouping, encode_schema
from mogecash.utils.errors import InputError


def make_table(**columns) -> Table:
    return Table.from_frame(pd.DataFrame(columns))


def fit_feature(cells, *declarations) -> Feature:
    table = mask_declared_values(make_table(x=cells), parse_option("missing", declarations))
    return decode_schema(encode_schema(Schema.fit(table, ["x"], {}))).features[0]


@pytest.mark.parametrize(
    ("training_cells", "code", "new_cells", "expected"),
    [
        ([1, 2, -1], "-1", ["-1.0", "2"], [np.nan, 2]),
        (["1.5", "2", "-1.00"], "-1", [-1, 2], [np.nan, 2]),
        (["1", "2", "9,999"], "9999", ["9,999", "2"], [np.nan, 2]),
        ([1, 2], "77", [77, 2], [np.nan, 2]),
        (["1", "2", "Refused"], "refused", ["REFUSED", "2"], [np.nan, 2]),
        (["2020-01-01", "9999-12-31"], "9999-12-31", ["9999-12-31", "1900-01-01"], [np.nan, 2]),
        (["a", "b", "Not given"], "not given", ["NOT GIVEN", "", "b"], [2, 2, 1]),
        (["a", "b", "9"], "9", [9.0], [2]),
        (["a", "b", "c=d"], "c=d", ["c=d"], [2]),
    ],
)
def test_feature_reads_declared_value_as_missing(training_cells, code, new_cells, expected):
    encoded = fit_feature(training_cells * 5, f"X={code}").encode_column(make_table(x=new_cells)["x"])
    np.testing.assert_array_equal(encoded.values, expected)
    assert encoded.unseen_count == 0


def test_feature_stores_codes_and_excludes_them_from_range():
    feature = fit_feature([10, 20, -1, 99], "x=-1", "x=99")
    assert feature.missing_codes == (-1, 99)
    assert feature.value_range == (10, 20)


def test_mask_declared_values_notes_row_count():
    table = mask_declared_values(make_table(x=[1, -1, -1, None]), parse_option("missing", ["x=-1"]))
    assert table.notes == ("x = -1 is read as missing, as --missing asks (2 rows).",)


@pytest.mark.parametrize(
    ("declaration", "message"),
    [("x", "COL=VALUE"), ("x=", "COL=VALUE"), ("=1", "COL=VALUE"), ("z=1", "--missing 'z=1'.*no column 'z'")],
)
def test_mask_declared_values_rejects_malformed_declaration(declaration, message):
    with pytest.raises(InputError, match=message):
        mask_declared_values(make_table(x=[1]), parse_option("missing", [declaration]))


@pytest.mark.parametrize(
    ("cells", "code", "comparison"),
    [(["F", "M", "U"], "U", ""), ([1, 2, 9], "9", ""), ([30, 70, 999], "999", ">=62")],
)
def test_grouping_reads_declared_value_as_unknown_group(cells, code, comparison):
    table = make_table(x=cells)
    masked_table = mask_declared_values(table, parse_option("missing", [f"x={code}"]))
    grouping = decode_grouping(encode_grouping(Grouping.fit(masked_table, "x", bool(comparison), comparison)))
    assert len(grouping.levels) == 2
    assert grouping.encode_groups(table).tolist() == [0, 1, -1]


MONTHS = [*range(60)] * 5


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (MONTHS + [-999] * 20, (-999,)),
        (MONTHS + [-999] * 20 + [9998] * 2 + [9999] * 9, (-999, 9998, 9999)),
        (MONTHS + [-9] * 9 + [-8] * 9 + [-7], (-9, -8, -7)),
        (MONTHS + [365_243] * 20, (365_243,)),
        ([*range(0, 200_000, 500)] + [-999] * 20, (-999,)),
        ([1, 2, 3, 4, 5] * 40 + [99] * 9, (99,)),
        ([f"2020-01-{day:02}" for day in range(1, 29)] + ["1900-01-01"] * 9, (2,)),
        (MONTHS + [-999] * 4, ()),
        (MONTHS + [99] * 20, ()),
        ([*range(-20, 20)] * 9, ()),
        ([0] * 200 + [*range(500, 900)], ()),
        ([*range(0, 40_000, 100)] + [99_999] * 9, ()),
        ([12, 24, 96] * 50, ()),
        (MONTHS + [1000, 2000] * 20, ()),
    ],
)
def test_find_special_codes_separates_codes_from_quantities(cells, expected):
    assert find_special_codes(make_table(x=cells)["x"]) == expected


def test_group_columns_reads_special_code_as_unknown_only_in_quantity():
    table = make_table(age=[*range(20, 70)] * 2 + [999] * 10, race=[1, 2] * 50 + [99] * 10)
    age, race = group_columns(table, ["age", "race"], ())
    assert age.encode_groups(table)[-11:].tolist() == [3] + [-1] * 10
    assert race.levels == ("1", "2", "99")

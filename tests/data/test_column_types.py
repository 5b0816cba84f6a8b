from datetime import timedelta
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from mogecash.data.column import Column

FIRST_ID = UUID(int=1)
SECOND_ID = UUID(int=2)


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (pa.array([[1, 2], [3], None, [3]]), ["[1, 2]", "[3]"]),
        (pa.array([{"a": 1}, {"a": 2}, None, {"a": 2}]), ["{'a': 1}", "{'a': 2}"]),
        (pa.array(["a", "b", None, "b"]).dictionary_encode(), ["a", "b"]),
        (pa.array([b"\xff", b"a", None, b"a"]), ["\\xff", "a"]),
        (pa.array([7, 8, None, 8]).dictionary_encode(), ["7", "8"]),
        (
            pa.array([FIRST_ID.bytes, SECOND_ID.bytes, None, SECOND_ID.bytes], pa.uuid()),
            [FIRST_ID, SECOND_ID],
        ),
    ],
)
def test_from_series_reads_arrow_types_as_categories(array, expected):
    column = Column.from_series(pd.Series(pd.arrays.ArrowExtensionArray(array)))
    assert column.value_format is None
    assert column.get_labels() == list(map(str, expected))
    assert column.get_value_indices().tolist() == [0, 1, -1, 1]


@pytest.mark.parametrize("missing_cell", ["", None])
def test_from_series_reads_durations_with_missing_cell_as_days(missing_cell):
    column = Column.from_series(
        pd.Series([timedelta(hours=12), missing_cell, timedelta(hours=30)], dtype=object)
    )
    assert column.value_format is not None
    np.testing.assert_array_equal(column.get_numbers(), [0.5, np.nan, 1.25])

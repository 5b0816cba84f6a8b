import numpy as np
import pandas as pd
import pytest

from mogecash.data.column import Column
from mogecash.data.groups import encode_periods
from mogecash.data.splits import Split, split_by_time
from mogecash.data.table import Table
from mogecash.utils.errors import InputError


def split_by_month(column) -> Split:
    return split_by_time(Table({"month": column}), "month", np.arange(len(column.codes)), 1 / 3, 1)


@pytest.mark.parametrize(
    "cells",
    [
        ["2023.09", "2023.10", "2024.01"],
        ["2023.11", "2023.12", "2024.2"],
        ["2023.25", "2023.5", "2023.75"],
        ["2023-9", "2023-10", "2024-1"],
        ["9.2023", "10.2023", "1.2024"],
        ["Sep 2023", "October 2023", "Jan 2024"],
        ["2023-Q3", "2023-Q4", "2024-Q1"],
        ["13/09/2023", "01/10/2023", "01/01/2024"],
        ["20230913", "20231001", "20240101"],
    ],
)
def test_split_and_periods_agree_on_order_of_time(cells):
    column = Column.from_text(cells)
    assert encode_periods(column, "month")[1].tolist() == [0, 1, 2]
    split = split_by_month(column)
    assert split.validation_indices.tolist() == [1]
    assert split.test_indices.tolist() == [2]


@pytest.mark.parametrize("read_column", [split_by_month, lambda column: encode_periods(column, "month")])
@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["2024.8", "2024.9", "2024.10"], "as 2024-10"),
        (["2024.1", "2024.10", "2024.11"], "as 2024-10"),
        ([2024.8, 2024.9, 2024.10], "as 2024-10"),
        (["01/02/2024", "01/03/2024", "01/11/2024"], "day or the month first"),
        (["31122023", "01012024", "01022024"], "end with the year"),
    ],
)
def test_split_and_periods_reject_ambiguous_time(read_column, cells, message):
    with pytest.raises(InputError, match=message):
        read_column(Column.from_series(pd.Series(cells)))

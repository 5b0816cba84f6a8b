import numpy as np
import pandas as pd

from mogecash.data.schema import Schema
from mogecash.data.table import Table
from mogecash.models.input_validation import read_rows


def test_read_rows_reads_text_as_missing_in_column_declared_numeric():
    table = Table.from_frame(pd.DataFrame({"years": [*map(str, range(30)), "30+"]}))
    schema = Schema.fit(table.declare_dtypes(categorical=(), numeric=["years"]), ["years"], {})
    matrix, _ = read_rows(schema, table, allow_changes=False)
    np.testing.assert_array_equal(matrix[:, 0], [*range(30), np.nan])

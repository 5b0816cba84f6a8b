"""Converts what Python callers pass, such as arrays, sparse matrices and dictionaries, to one DataFrame."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from mogecash.utils.errors import InputError

WEIGHT_COLUMN = "sample_weight"


def build_labeled_frame(
    X: Any, y: Any, target_name: str, sensitive_features: Any = None, sample_weight: Any = None
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Return what `join_sensitive_features` does, with `y` as the column `target_name`, and any `sample_weight`."""
    frame, protected_names = join_sensitive_features(X, sensitive_features)
    if y is not None:
        frame = _add_column(frame, X, y, column_name=target_name, parameter_name="y")
    if sample_weight is not None:
        frame = _add_column(
            frame, X, sample_weight, column_name=WEIGHT_COLUMN, parameter_name="sample_weight"
        )
    return frame, protected_names


def join_sensitive_features(X: Any, sensitive_features: Any) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Return one frame with the features `X` and the protected columns, and the names of the protected columns.

    `sensitive_features` is None, names one or more columns of `X`, or holds the protected columns' values.
    """
    frame = as_frame(X)
    if sensitive_features is None:
        return frame, ()
    names = [sensitive_features] if isinstance(sensitive_features, str) else sensitive_features
    if _is_name_list(names, frame):
        return frame, tuple(map(str, names))
    sensitive_frame = pd.DataFrame(check_row_alignment(sensitive_features, X, frame, "sensitive_features"))
    columns_by_name = {
        name if isinstance(name, str) else f"sensitive{name}": column.array
        for name, column in sensitive_frame.items()
    }
    return frame.assign(**columns_by_name), tuple(columns_by_name)


def check_row_alignment(values: Any, X: Any, frame: pd.DataFrame, parameter_name: str) -> Any:
    """Return `values` as an array or pandas object, or raise an InputError if its rows do not match those of `X`.

    `frame` is `X` as a DataFrame, and the error calls the values `parameter_name`.
    """
    is_pandas = isinstance(values, pd.Series | pd.DataFrame)
    if not is_pandas:
        values = np.asarray(values)
    if not values.ndim or len(values) != len(frame):
        raise InputError(
            f"X has {len(frame)} rows, and {parameter_name} does not. Give one for each row of X."
        )
    if is_pandas and isinstance(X, pd.DataFrame):
        is_reordered = not values.index.equals(X.index) and values.index.isin(X.index).all()
        if is_reordered:
            raise InputError(
                f"{parameter_name} has the index of X in another order. Pass {parameter_name}.loc[X.index] to "
                f"match rows by index, or {parameter_name}.to_numpy() to match them by position."
            )
    return values


def as_frame(X: Any) -> pd.DataFrame:
    """Return `X` as a DataFrame whose column names are strings. Unnamed columns become x0, x1 and so on."""
    if isinstance(X, pd.DataFrame):
        return X if X.columns.inferred_type == "string" else X.rename(columns=str)
    if issparse(X):
        X = X.toarray()
    if isinstance(X, pd.Series | Mapping):
        X = _convert_scalar_mapping(X)
    try:
        rows = X.to_pandas() if hasattr(X, "to_pandas") else X
        if not isinstance(rows, Mapping | list | tuple | pd.DataFrame):
            rows = np.asarray(rows)
        frame = pd.DataFrame(rows)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"X is not a table ({error}). Give a DataFrame, or an array of rows by columns."
        ) from None
    if any(dtype.kind == "c" for dtype in frame.dtypes):
        raise InputError("Complex data not supported. Give real numbers.")
    return frame.add_prefix("x") if isinstance(frame.columns, pd.RangeIndex) else frame.rename(columns=str)


def _convert_scalar_mapping(X: Any) -> Any:
    """Return a Series or mapping `X` of scalars as one row if its keys are strings, and otherwise as one column.

    If `X` holds sequences, return it unchanged.
    """
    values_by_key = dict(X)
    if any(map(pd.api.types.is_list_like, values_by_key.values())):
        return X
    if all(isinstance(key, str) for key in values_by_key):
        return [values_by_key]
    return np.array(list(values_by_key.values()))


def _is_name_list(sensitive_features: Any, frame: pd.DataFrame) -> bool:
    """Return whether `sensitive_features` lists column names, as opposed to a value for each row of `frame`."""
    if not isinstance(sensitive_features, list | tuple):
        return False
    if len(sensitive_features) != len(frame):
        return True
    return all(isinstance(name, str) and name in frame for name in sensitive_features)


def _add_column(
    frame: pd.DataFrame, X: Any, values: Any, column_name: str, parameter_name: str
) -> pd.DataFrame:
    """Return `frame`, which was made from `X`, with the caller's `values` as the new column `column_name`."""
    if column_name in frame.columns:
        raise InputError(
            f"X has a column {column_name!r}, which is the name of {parameter_name}. Drop it from X, or rename it."
        )
    column = np.asarray(check_row_alignment(values, X, frame, parameter_name))
    if column.size != len(frame):
        raise InputError(f"{parameter_name} has several columns. Give one value for each row of X.")
    return frame.assign(**{column_name: column.reshape(-1)})

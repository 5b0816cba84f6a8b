"""Claim: exported ONNX and SQL files give the scores, probabilities and decisions of `predict`."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import duckdb
import numpy as np
import onnxruntime
import pandas as pd

from claims import commands
from claims.generator import TARGET
from claims.results import ClaimResult, compare_arrays, make_result
from claims.trial import SCORE_THRESHOLD, Trial

_ROW_COUNT = 1000
_ROW_ID = "row_id"
_OUTPUT_NAMES = ["score", "probability", "prediction"]
_TOLERANCE = 1e-4  # As docs/exporting.md states.
_ONNX_NUMBER_TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64}


def check_onnx(trial: Trial) -> Iterator[ClaimResult]:
    """Check the ONNX file of one model of `trial` in onnxruntime."""
    table = _get_input_table(trial)
    session_options = onnxruntime.SessionOptions()
    session_options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(_export_model(trial, "model.onnx"), session_options)
    inputs = {}
    for node in session.get_inputs():
        if node.type in _ONNX_NUMBER_TYPES:
            inputs[node.name] = table[[node.name]].to_numpy(_ONNX_NUMBER_TYPES[node.type])
        else:
            inputs[node.name] = table[[node.name]].fillna("").to_numpy(object)
    names = [node.name for node in session.get_outputs()]
    output = pd.DataFrame(dict(zip(names, map(np.ravel, session.run(None, inputs)), strict=True)))
    yield make_result("onnx_outputs", sorted(names) == sorted(_OUTPUT_NAMES), f"the outputs are {names}")
    yield from _compare_outputs(trial, "onnx_values", "onnxruntime", output, _predict_outputs(trial, table))


def check_sql(trial: Trial) -> Iterator[ClaimResult]:
    """Check the SQL file of one model of `trial` in SQLite and DuckDB."""
    query = _export_model(trial, "model.sql").read_text(encoding="utf-8")
    table = _get_input_table(trial)
    expected = _predict_outputs(trial, table)
    for engine, run_query in {"SQLite": _run_sqlite_query, "DuckDB": _run_duckdb_query}.items():
        output = run_query(query, table)
        names = list(output.columns)
        yield make_result(
            "sql_columns", names == [*table.columns, *_OUTPUT_NAMES], f"{engine} returns {names}"
        )
        yield from _compare_outputs(trial, "sql_values", engine, _sort_rows(output), expected)
        if trial.population.has_decimal_commas:
            # For a number held as text, NULL is allowed, and another decision is not.
            output = _sort_rows(run_query(query, trial.population.format_cells(table)))
            is_decided = output["prediction"].notna()
            subject = f"{engine} on decimal commas"
            yield from _compare_outputs(
                trial, "sql_values", subject, output[is_decided], expected[is_decided]
            )


def _get_input_table(trial: Trial) -> pd.DataFrame:
    return trial.fresh_table.head(_ROW_COUNT).drop(columns=TARGET).reset_index(names=_ROW_ID)


def _export_model(trial: Trial, file_name: str) -> Path:
    path = trial.directory / file_name
    commands.invoke_command("export", trial.run.directory, "--model", trial.model_ids[0], "--out", path)
    return path


def _predict_outputs(trial: Trial, table: pd.DataFrame) -> pd.DataFrame:
    scores = trial.predict_scores(trial.model_ids[0], table)
    probabilities = trial.predict_probabilities(trial.model_ids[0], table)
    return pd.DataFrame(
        {"score": scores, "probability": probabilities, "prediction": scores > SCORE_THRESHOLD}
    )


def _compare_outputs(
    trial: Trial, kind: str, engine: str, output: pd.DataFrame, expected: pd.DataFrame
) -> Iterator[ClaimResult]:
    """Compare the output columns that `output` has. A NULL or an unknown label differs from every value."""
    decisions_by_label = {str(label): decision for decision, label in enumerate(trial.population.labels)}
    output = output.assign(prediction=output["prediction"].astype("str").map(decisions_by_label))
    for name in output.columns.intersection(_OUTPUT_NAMES):
        subject = f"{trial.model_ids[0]}, {name} in {engine}"
        yield compare_arrays(kind, subject, output[name], expected[name], _TOLERANCE)


def _sort_rows(output: pd.DataFrame) -> pd.DataFrame:
    """Return `output` in the order of the input."""
    return output.sort_values(_ROW_ID, ignore_index=True)


def _run_sqlite_query(query: str, table: pd.DataFrame) -> pd.DataFrame:
    with closing(sqlite3.connect(":memory:")) as connection:
        table.to_sql("data", connection, index=False)
        return _fetch_frame(connection.execute(query))


def _run_duckdb_query(query: str, table: pd.DataFrame) -> pd.DataFrame:
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.from_df(table).create("data")
        return _fetch_frame(connection.execute(query))


def _fetch_frame(cursor: sqlite3.Cursor | duckdb.DuckDBPyConnection) -> pd.DataFrame:
    # The object type keeps integer labels from becoming floats beside a NULL.
    return pd.DataFrame(cursor.fetchall(), columns=[column[0] for column in cursor.description], dtype=object)

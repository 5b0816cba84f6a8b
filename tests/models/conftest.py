import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path

import duckdb
import numpy as np
import onnxruntime
import pandas as pd
import psycopg
import pytest

import mogecash

OUTPUTS = ["score", "probability", "prediction"]
SMALL_TABLE_COLUMNS = ["skill", "hobby", "job", "score", "age", "sex", "race", "loan"]
SMALL_TABLE_ROW_COUNT = 400
JOB_LABELS = {
    "clerk": "o'clerk'); DROP TABLE data--",
    "cook": "Cöok (é)",
    "nurse": '{0} v12 "n"',
    "pilot": "Pilot.",
}


@pytest.fixture(scope="session")
def make_edge_case_data(make_loan_data):
    """Return a generator of loans with missing values, dates, rare categories, and names that need quoting."""

    def generate_table(row_count=700, seed=0):
        table = make_loan_data(row_count, seed)
        rng = np.random.default_rng(seed + 100)
        is_approved = table["loan"] == "approve"
        jobs = table["job"].map(JOB_LABELS).where(rng.random(row_count) > 0.05)
        dates = pd.Timestamp("2019-06-01") + pd.to_timedelta(
            rng.integers(0, 1500, row_count) + 300 * is_approved, "D"
        )
        table["job"] = jobs.mask((jobs == "Pilot.") & (rng.random(row_count) < 0.3), " PILOT")
        scores = (600 + 40 * is_approved + rng.normal(0, 60, row_count)).round()
        table["score"] = scores.where(rng.random(row_count) > 0.1)
        table["opened"] = dates.dt.strftime("%Y-%m-%d").where(rng.random(row_count) > 0.05)
        table["n"] = [f"t{int(number)}" for number in rng.exponential(6, row_count) + 3 * is_approved]
        table["age"] = rng.integers(55, 70, row_count) + 2 * is_approved
        return table.rename(columns={"income": 'größe "€"'})

    return generate_table


@pytest.fixture(scope="session")
def fit_configuration(make_edge_case_data, tmp_path_factory):
    """Return a cached function that fits a FairSearch, whose grammar is one configuration, to the edge-case data."""
    table = make_edge_case_data()

    @cache
    def fit_search(configuration, protected="sex", is_small=False, **options):
        grammar_path = tmp_path_factory.mktemp("one") / "one.bnf"
        grammar_path.write_text(f"<model> ::= {configuration}")
        search = mogecash.FairSearch(
            grammar=grammar_path, folds=2, population=2, generations=1, n_jobs=1, test_size=0, **options
        )
        # The cost of a fit and of an export is mostly that of parsing columns, above all dates.
        train_table = table[SMALL_TABLE_COLUMNS][:SMALL_TABLE_ROW_COUNT] if is_small else table
        return search.fit(train_table.drop(columns="loan"), train_table["loan"], protected)

    return fit_search


def quote_name(name):
    return '"' + name.replace('"', '""') + '"'


class Database:
    """Runs exported SQL on a DB-API `connection`."""

    def __init__(self, name, connection):
        self.name = name
        self.connection = connection

    def load_table(self, table, types=None):
        """Store `table` as `data`. A column is DOUBLE PRECISION or TEXT by its dtype, unless `types` names it."""
        types = dict.fromkeys(table.select_dtypes("number"), "DOUBLE PRECISION") | (types or {})
        columns = [quote_name(name) + " " + types.get(name, "TEXT") for name in table]
        self.connection.execute("DROP TABLE IF EXISTS data")
        self.connection.execute(f"CREATE TABLE data ({', '.join(columns)})")
        rows = table.astype(object).where(table.notna(), None)
        if self.name == "sqlite":
            markers = ", ".join("?" * table.shape[1])
            self.connection.executemany(f"INSERT INTO data VALUES ({markers})", rows.to_numpy().tolist())
        elif self.name == "duckdb":
            self.connection.from_df(table.set_axis(range(table.shape[1]), axis=1)).insert_into("data")
        else:
            with self.connection.cursor().copy("COPY data FROM STDIN") as copy:
                for row in rows.to_numpy().tolist():
                    copy.write_row(row)

    def run_query(self, content):
        """Return the whole result of the SQL file `content`."""
        cursor = self.connection.execute(content.decode())
        return pd.DataFrame(cursor.fetchall(), columns=[column[0] for column in cursor.description])

    def score_rows(self, content, table, types=None):
        """Return the OUTPUTS of the SQL file `content`, in the order of the rows of `table`."""
        self.load_table(table.assign(row_index=range(len(table))), types)
        result = self.run_query(content)
        assert list(result) == [*table, "row_index", *OUTPUTS]
        outputs = result.sort_values("row_index", ignore_index=True).iloc[:, -3:]
        return outputs.astype({"score": float, "probability": float})


class OnnxRuntime:
    """Runs exported ONNX, and reports no decision as a database does."""

    name = "onnx"

    def score_rows(self, content, table):
        session = onnxruntime.InferenceSession(content)
        feed = {}
        for info in session.get_inputs():
            column = table[info.name.removeprefix("data.")]
            values = column.fillna("").to_numpy(object) if "string" in info.type else column.to_numpy("f")
            feed[info.name] = values[:, None]
        outputs = pd.DataFrame(dict(zip(OUTPUTS, session.run(OUTPUTS, feed), strict=True)))
        return outputs.assign(prediction=outputs["prediction"].mask(outputs["prediction"] == ""))


@pytest.fixture(scope="session")
def postgresql():
    """Start a private PostgreSQL server on loopback, and return a connection to it."""
    programs = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
    if not programs:
        pytest.skip("PostgreSQL is not installed")
    user = "postgres" if os.getuid() == 0 else None  # The server refuses to run as root.
    with tempfile.TemporaryDirectory() as directory, socket.socket() as listener:
        if user:
            shutil.chown(directory, user)

        def run_pg_ctl(*arguments):
            command = [programs[-1], "--pgdata", f"{directory}/cluster", "--silent", *arguments]
            subprocess.run(command, user=user, cwd=directory, check=True)

        run_pg_ctl("initdb", "--options", "--no-sync --auth=trust --username=test -E UTF8 --locale=C.UTF-8")
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        listener.close()
        run_pg_ctl("start", "--log", "server.log", "--options", f"-F -h 127.0.0.1 -p {port} -k ''")
        try:
            address = f"host=127.0.0.1 port={port} user=test dbname=postgres"
            with psycopg.connect(address, autocommit=True, prepare_threshold=None) as connection:
                yield Database("postgresql", connection)
        finally:
            run_pg_ctl("stop", "--mode", "immediate")


@pytest.fixture(scope="session")
def sqlite():
    with closing(sqlite3.connect(":memory:")) as connection:
        yield Database("sqlite", connection)


@pytest.fixture(scope="session", name="duckdb")
def open_duckdb():
    with duckdb.connect() as connection:
        yield Database("duckdb", connection)


@pytest.fixture(scope="session")
def onnx_runtime():
    return OnnxRuntime()


@pytest.fixture(params=["sqlite", "duckdb", "postgresql"])
def database(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["sqlite", "duckdb", "postgresql", "onnx_runtime"])
def runtime(request):
    return request.getfixturevalue(request.param)

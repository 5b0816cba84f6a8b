"""Tests of `history --generations --test`."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pymoo.indicators.hv import HV

from mogecash.storage.run_directory import RunDirectory
from mogecash.workflows import generation_fronts

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("shrink_module_generations")]

OPTIONS = "--generations", "--test", "--jobs", 1
SPD_REFERENCE = 0.2
SEARCH_OPTIONS = "--protected", "race", "--audit", "none", "--objectives", "accuracy,spd", "--folds", 2


@pytest.fixture(scope="module")
def read_hypervolumes(invoke_cli):
    def read_column(run_path, *options):
        output = invoke_cli("history", run_path, *OPTIONS, *options).stdout
        return pd.read_csv(io.StringIO(output))["test_hypervolume"].tolist()

    return read_column


@pytest.fixture(scope="module")
def run_path(run_search):
    return run_search(*SEARCH_OPTIONS, "--generations", 3)


def compute_front_hypervolume(run_path):
    """Return pymoo's hypervolume for the test columns of front.csv."""
    front = pd.read_csv(run_path / "front.csv")
    losses = np.column_stack([-front["test_accuracy"], front["test_spd"]])
    baseline_accuracy = RunDirectory(run_path).front.baseline_values["accuracy"]
    hypervolume = HV(ref_point=np.array([-baseline_accuracy, SPD_REFERENCE]))(losses) / SPD_REFERENCE
    assert hypervolume > 0
    return pytest.approx(hypervolume, abs=1e-5)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_hypervolume_equals_that_of_a_run_that_ends_at_the_generation(
    run_path, run_search, read_hypervolumes, monkeypatch
):
    fitted_configurations = []
    fit_final_models = generation_fronts._fit_final_models

    def record_fits(pool, on_progress, configurations):
        fitted_configurations.extend(configurations)
        return fit_final_models(pool, on_progress, configurations)

    monkeypatch.setattr(generation_fronts, "_fit_final_models", record_fits)
    expected_files = read_files(run_path)

    first, _, last = read_hypervolumes(run_path)

    assert last == compute_front_hypervolume(run_path)
    assert first == compute_front_hypervolume(run_search(*SEARCH_OPTIONS, "--generations", 1))
    assert first != last
    assert len(fitted_configurations) == len(set(fitted_configurations)) > 1
    assert read_files(run_path) == expected_files


def test_moved_tables_are_checked_by_digest(
    run_search, read_hypervolumes, invoke_cli, make_loan_data, tmp_path
):
    make_loan_data(500).to_csv(tmp_path / "train.csv", index=False)
    make_loan_data(300, seed=1).to_csv(tmp_path / "test.csv", index=False)
    tables = "--data", tmp_path / "train.csv", "--test-data", tmp_path / "test.csv"
    run_path = run_search(*SEARCH_OPTIONS, *tables, "--mode", "inferred", "--rate", 0.4)
    train_path = shutil.move(tmp_path / "train.csv", tmp_path / "moved-train.csv")
    test_path = shutil.move(tmp_path / "test.csv", tmp_path / "moved-test.csv")

    for options, expected in [
        ((), "Give its path with --data"),
        (("--data", test_path), "not the table that the models were fitted on"),
        (("--data", train_path), "Give its path with --test-data"),
        (("--data", train_path, "--test-data", train_path), "not the table that the models were tested on"),
    ]:
        assert expected in invoke_cli("history", run_path, *OPTIONS, *options, code=2).output
    hypervolumes = read_hypervolumes(run_path, "--data", train_path, "--test-data", test_path)
    assert hypervolumes == [compute_front_hypervolume(run_path)]


def test_run_without_test_rows_is_rejected(run_search, invoke_cli):
    run_path = run_search("--test-size", 0, "--folds", 1, grammar="<model> ::= Ridge()")
    assert "--test needs test rows" in invoke_cli("history", run_path, *OPTIONS, code=2).output


def test_run_of_earlier_format_is_rejected(invoke_cli):
    run_path = Path(__file__).parents[1] / "storage/format3/run"
    assert "earlier release" in invoke_cli("history", run_path, *OPTIONS, code=2).output


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (("--test",), "Add --generations."),
        (("--generations", "--data", "people.csv"), "--data is used only with --test"),
        ((*OPTIONS, "--test-data", "people.csv"), "Leave out --test-data"),
    ],
)
def test_inconsistent_options_are_rejected(run_path, invoke_cli, options, expected):
    assert expected in invoke_cli("history", run_path, *options, code=2).output

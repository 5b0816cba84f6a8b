import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
import skops.io

from mogecash.storage.journal import get_file_stem
from mogecash.storage.model_files import read_index

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def finished_run(run_search):
    return run_search("--mode", "inferred", "--folds", 2, "--front-size", 6)


@pytest.fixture
def run_directory(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "run")


@pytest.fixture
def run_predict(invoke_cli, loan_csv, tmp_path):
    """Return a function that gives the predictions, or the error message if an exit `code` is expected."""

    def invoke_predict(source, *options, code=0):
        output_path = tmp_path / "out.csv"
        result = invoke_cli("predict", source, "--data", loan_csv, "--out", output_path, *options, code=code)
        return result.stderr if code else output_path.read_text()

    return invoke_predict


def test_exported_model_predicts_without_its_run(invoke_cli, run_directory, run_predict, tmp_path):
    expected = run_predict(run_directory, "--model", "m05", "--scores")
    invoke_cli("export", run_directory, "--model", "m05", "--out", tmp_path / "model.skops")
    shutil.rmtree(run_directory)
    assert run_predict(tmp_path / "model.skops", "--scores") == expected


def test_export_warns_of_training_rows_in_model(invoke_cli, run_search, tmp_path):
    run_directory = run_search("--folds", 1, grammar="<m> ::= KNeighborsClassifier()")
    result = invoke_cli("export", run_directory, "--model", "m01", "--out", tmp_path / "m.skops")
    assert "holds training rows" in result.stdout


def test_damaged_fit_file_affects_only_its_models(invoke_cli, run_directory, run_predict, loan_csv):
    fit_names = {
        model_id: dict(model.members) for model_id, model in read_index(run_directory).models.items()
    }
    expected = run_predict(run_directory, "--model", "all")
    damaged_name, intact_id = next(
        (name, model_id)
        for name in fit_names["m01"]
        for model_id in fit_names
        if name not in fit_names[model_id]
    )
    file_name = f"{get_file_stem(damaged_name)}.skops"
    (run_directory / "models" / file_name).write_bytes(b"")
    assert f"{file_name} is damaged" in run_predict(run_directory, "--model", "m01", code=2)
    run_predict(run_directory, "--model", intact_id)
    invoke_cli("refit", run_directory, "--data", loan_csv)
    assert run_predict(run_directory, "--model", "all") == expected


def test_model_changed_by_upgrade_is_refused_until_refitted(
    invoke_cli, run_directory, run_predict, loan_csv, tmp_path
):
    current_path = tmp_path / "current.skops"
    outdated_path = tmp_path / "outdated.skops"
    invoke_cli("export", run_directory, "--model", "m01", "--out", current_path)
    with zipfile.ZipFile(current_path) as current, zipfile.ZipFile(outdated_path, "w") as outdated:
        index = json.loads(current.read("index.json"))
        index["libraries"]["scikit-learn"] = "0.1"
        index["probes"] = {
            name: [score + 0.01 for score in scores] for name, scores in index["probes"].items()
        }
        for name in current.namelist():
            outdated.writestr(name, json.dumps(index) if name == "index.json" else current.read(name))
    message = run_predict(outdated_path, code=2)
    assert "scikit-learn was 0.1" in message
    assert "mogecash refit" in message
    invoke_cli("refit", outdated_path, "--data", loan_csv)
    assert run_predict(outdated_path) == run_predict(current_path)


def test_predict_rejects_file_with_untrusted_type(run_directory, run_predict):
    for path in (run_directory / "models").glob("*.skops"):
        skops.io.dump({"call": os.getcwd}, path)
    assert "does not trust" in run_predict(run_directory, "--model", "m01", code=2)


def test_run_directory_holds_no_pickle(finished_run):
    paths = [path for path in finished_run.rglob("*") if path.is_file() and path.suffix != ".f32"]
    assert len(paths) > 5
    assert not any(path.read_bytes().startswith(b"\x80") for path in paths)


def test_predict_names_cause_of_invalid_request(invoke_cli, run_directory, run_predict, loan_csv, tmp_path):
    assert "Choose one from m01" in run_predict(run_directory, "--model", "m99", code=2)
    assert "not a run directory" in run_predict(tmp_path, code=2)
    assert "no exported model" in run_predict(loan_csv, code=2)
    for output_path in loan_csv, run_directory / "front.csv":
        result = invoke_cli("predict", run_directory, "--data", loan_csv, "--out", output_path, code=2)
        assert "destroy an input" in result.stderr
    (run_directory / "models/index.json").write_text('{"format": 99}')
    assert "Upgrade mogecash" in run_predict(run_directory, "--model", "m01", code=2)


def test_stored_files_name_no_mogecash_module(invoke_cli, run_search, tmp_path):
    grammar = "<m> ::= DropProxies() >> SymbolicClassifier(population=8, generations=1)"
    run_directory = run_search("--folds", 1, grammar=grammar)
    invoke_cli("export", run_directory, "--model", "m01", "--out", tmp_path / "m.skops")
    contents = [path.read_bytes() for path in run_directory.rglob("*.json*")]
    for path in [tmp_path / "m.skops", *run_directory.rglob("*.skops")]:
        with zipfile.ZipFile(path) as archive:
            contents += map(archive.read, archive.namelist())
    assert len(contents) > 9
    assert not any(b"mogecash." in content for content in contents)


def test_predict_imports_no_library_of_estimators(ridge_run, loan_csv, tmp_path):
    arguments = ["predict", ridge_run, "--data", loan_csv, "--reasons", "2", "--out", tmp_path / "out.csv"]
    call = [sys.executable, "-X", "importtime", "-m", "mogecash", *arguments]
    imported = set(subprocess.run(call, capture_output=True, text=True, check=True).stderr.split())
    assert "pandas" in imported
    assert not imported & {"sklearn", "skops", "lightgbm", "numba"}

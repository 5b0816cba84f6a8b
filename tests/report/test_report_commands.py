"""Tests that the commands which a report shows work, and that other commands agree with each other on its run."""

import html
import json
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mogecash.cli import main
from mogecash.metrics.registry import BUILTIN_METRICS
from mogecash.report import history
from mogecash.report.commands import build_model_commands
from mogecash.report.outputs import write_report
from mogecash.storage.run_directory import RunDirectory

pytestmark = pytest.mark.slow


def extract_commands(run: RunDirectory, element_id):
    """Return the first block of commands after `element_id` in the report of `run`."""
    page = (run.path / "report.html").read_text("utf-8")
    return html.unescape(re.search(rf'id="{element_id}".*?<pre[^>]*>(.*?)</pre>', page, re.S)[1])


@pytest.fixture(scope="module")
def predictions_csv(hiring_run: RunDirectory, hiring_csv, invoke_cli, tmp_path_factory):
    """Return the predictions of the model m02 of `hiring_run`."""
    path = tmp_path_factory.mktemp("predictions") / "predictions.csv"
    invoke_cli("predict", hiring_run.path, "--model", "m02", "--data", hiring_csv, "--out", path)
    return path


@pytest.mark.parametrize("directory_name", ["my run's $HOME; x", "-run", "runs/1"])
def test_model_commands_work_in_a_shell(
    run: RunDirectory,
    edit_run,
    hiring_csv,
    predictions_csv,
    invoke_cli,
    tmp_path,
    monkeypatch,
    directory_name,
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(hiring_csv, "new.csv")
    edit_run(run, replace(run.front, models=run.front.models[:2]))
    moved_run = RunDirectory(shutil.copytree(run.path, tmp_path / directory_name))
    write_report(moved_run)
    for command in extract_commands(moved_run, "m02").splitlines():
        arguments = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {command}"], text=True).splitlines()
        invoke_cli(*arguments[1:])
    assert Path("decisions.csv").read_text() == predictions_csv.read_text()


def test_model_commands_include_the_plugins_of_the_run(run: RunDirectory, edit_run):
    for command in build_model_commands(edit_run(run, settings={"plugins": ["own.models:Mine"]}), "m01"):
        assert command.endswith(" --plugin own.models:Mine")


def test_run_command_parses_to_the_same_options(run: RunDirectory, edit_run):
    changes = {"audit": [], "limits": [{"metric": "spd", "bound": 0.05}], "time": 9.0, "generations": 10}
    run = edit_run(run, settings=changes)
    arguments = shlex.split(history.build_run_command(run))[2:]
    parsed = main.get_command(None, "run").make_context("run", arguments).params
    assert parsed["upper_bounds"] == run.config.upper_bounds == (("spd", 0.05),)
    assert parsed["audit"] == ()
    options = run.config.get_options()
    for name in ("positive", "protected", "incumbent", "time", "generations", "population", "folds"):
        assert parsed[name] == options[name]


@pytest.mark.parametrize(
    "options", [("--no-screening",), ("--method", "defaults"), ("--preset", "paper", "--header")]
)
@pytest.mark.usefixtures("skip_report")
def test_run_command_reproduces_the_front(invoke_cli, make_loan_data, quick_grammar, tmp_path, options):
    make_loan_data(300).to_csv(tmp_path / "table.csv", index=False)
    arguments = [
        "--data",
        tmp_path / "table.csv",
        "--generations",
        1,
        "--folds",
        1,
        "--front-size",
        3,
        *options,
    ]
    if "--method" not in options:
        arguments += ["--grammar", quick_grammar, "--population", 3]
    invoke_cli("run", *arguments, "--jobs", 1, "--out", tmp_path / "first")
    command = history.build_run_command(RunDirectory(tmp_path / "first"))
    invoke_cli(*shlex.split(command)[1:], "--jobs", 1, "--out", tmp_path / "second")
    assert (tmp_path / "first/front.csv").read_text() == (tmp_path / "second/front.csv").read_text()


def test_run_command_in_the_report_reproduces_the_front(invoke_cli, make_loan_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = make_loan_data()
    table.loc[::9, "income"] = 31_000
    table.loc[::7, "hobby"] = 0.5
    table["today"] = np.where(table["income"] > 33_000, 0, 1)
    table.to_csv("my table.csv", index=False)
    Path("ridge.bnf").write_text("<m> ::= Ridge(alpha=<log 1..100>) >> Cutoff(rate=<real 0.1..0.9 step 0.1>)")
    options = """--data 'my table.csv' --grammar ridge.bnf --population 2 --generations 1 --folds 2 --seed 3
        --protected sex,race --reference sex=male --reference race=a --intersections --max spd=0.4
        --missing income=31000 --missing hobby=0.5 --incumbent today --positive-decision 0"""
    invoke_cli("run", *shlex.split(options), "--jobs", 1, "--out", "first")
    first_run = RunDirectory(Path("first"))
    invoke_cli(*shlex.split(extract_commands(first_run, "reproduce"))[1:], "--jobs", 1, "--out", "second")
    assert replace(RunDirectory(Path("second")).config, positive=None) == first_run.config
    assert Path("second/front.csv").read_bytes() == Path("first/front.csv").read_bytes()


def test_report_and_audit_do_not_import_scikit_learn(run: RunDirectory, hiring_csv):
    report = ["report", str(run.path)]
    audit = [
        "audit",
        "--data",
        str(hiring_csv),
        "--target",
        "6",
        "--protected",
        "3",
        "--predictions",
        "today",
    ]
    code = (
        "import sys; from mogecash.cli import main\n"
        f"for arguments in {[report, audit]}:\n"
        "    assert not main(arguments, standalone_mode=False)\n"
        "assert 'sklearn' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
    assert (run.path / "report.html").exists()


def test_audit_of_a_model_equals_audit_of_its_predictions(
    hiring_run: RunDirectory, hiring_csv, predictions_csv, invoke_cli, tmp_path
):
    joined_csv = tmp_path / "joined.csv"
    pd.read_csv(hiring_csv).join(pd.read_csv(predictions_csv)).to_csv(joined_csv, index=False)
    audit = ["audit", "--protected", 3, "--json"]
    model_result = invoke_cli(*audit, "--data", hiring_csv, "--model", hiring_run.path, "--model-id", "m02")
    target_options = ["--target", 6, "--positive", hiring_run.config.positive]
    column_result = invoke_cli(*audit, "--data", joined_csv, *target_options, "--predictions", "prediction")

    model_audit = json.loads(model_result.stdout)
    column_audit = json.loads(column_result.stdout)
    metric_names = [metric.name for metric in BUILTIN_METRICS.filter_by_input("counts")]
    for key in (*metric_names, "tables", "worst_subgroup"):
        assert model_audit[key] == column_audit[key]
    assert "fitted on this table" in model_result.stderr

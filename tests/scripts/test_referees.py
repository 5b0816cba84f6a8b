import os
import sys
from contextlib import chdir
from importlib import import_module
from pathlib import Path

import click
import numpy as np
import pandas as pd
import pytest
from benchmarks import alternatives, referee, trials
from datasets.tasks import TASKS

from mogecash.examples import ADULT_PATH

GRAMMAR = """
<model> ::= <learner> | Tilt(toward=spd, strength=<real 0.5..2 step 0.5>) >> <learner>
<learner> ::= LogisticRegression() >> Cutoff(rate=<real 0.001..0.999 step 0.001>)
"""


@pytest.fixture
def run_options(data_directory, tmp_path, invoke_cli, monkeypatch):
    """Return options for a quick search in this process, and write a sample of Adult as a table of each referee."""

    def run_in_process(working_directory, *arguments):
        with chdir(working_directory):
            invoke_cli(*arguments)

    monkeypatch.setattr(trials, "run_mogecash", run_in_process)
    columns = ["age", "education-num", "hours-per-week", "relationship", "sex", "income"]
    table = pd.read_csv(ADULT_PATH, nrows=800)[columns]
    table.to_csv(data_directory / "adult.csv.gz", index=False)
    table["group"] = table.pop("sex").map({"Male": "a", "Female": "b"})
    table["label"] = table.pop("income").eq(">50K").astype(int)
    (data_directory / "alternatives").mkdir()
    table.to_csv(data_directory / "alternatives/census.csv.gz", index=False)
    grammar_path = tmp_path / "small.bnf"
    grammar_path.write_text(GRAMMAR)
    budget = ["--population", "4", "--generations", "1", "--folds", "2", "--front-size", "5", "--jobs", "1"]
    return ["--grammar", str(grammar_path), *budget]


def test_compute_front_score_counts_a_model_only_within_budgets_that_it_meets():
    groups = np.arange(200) < 100
    labels = np.arange(200) % 2 == 0
    assert referee.compute_front_score(labels[None], labels, groups, "spd") == 50
    # Five more selected in one group: a gap of 0.05, which half of the budgets allow, and 2.5 points lost.
    decisions = labels | (np.arange(200) < 10)
    score = referee.compute_front_score(decisions[None], labels, groups, "spd")
    assert score == pytest.approx(47.5 / 2, abs=0.1)
    assert referee.compute_front_score(np.empty((0, 200), bool), labels, groups, "spd") == 0


def test_select_models_returns_the_best_model_within_each_cap():
    gaps = np.array([0.001, 0.002, 0.05, 0.2])
    assert referee.select_models(np.array([0.7, 0.8, 0.85, 0.9]), gaps) == [1, 2]
    assert alternatives.select_models(np.array([0.5, 0.75, 0.7, 0.8]), gaps) == [1, 3]


def test_compute_gini_and_gap_selects_tied_rows_in_part():
    table = pd.DataFrame({"group": list("aabb"), "label": [1, 1, 0, 0]})
    assert alternatives.compute_gini_and_gap(np.array([3, 2, 2, 1]), table, rate=0.5) == (0.75, 0.5)


@pytest.mark.slow
def test_run_mogecash_runs_the_executable_on_path(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    trials.run_mogecash(tmp_path, "init")
    assert (tmp_path / "adult.csv").exists()
    with pytest.raises(click.ClickException, match=r"(?s)mogecash pick failed: .*--unknown"):
        trials.run_mogecash(tmp_path, "pick", "--unknown")


@pytest.mark.slow
def test_referee_scores_a_search_and_hides_the_test_roles(run_options, tmp_path):
    result = referee.run_trial(TASKS["adult"], "spd", 0, run_options, tmp_path)
    assert 0 < result.score < 25
    assert not {"income", "sex"} & set(pd.read_csv(tmp_path / "test.csv"))


@pytest.mark.slow
def test_alternatives_scores_a_search(invoke_script, run_options):
    result = invoke_script(alternatives, "--tasks", "census", "--seeds", 1, "--", *run_options)
    assert result.exit_code == 0, result.output
    assert 0 < float(result.output.split()[1]) < 100


def test_referee_averages_recorded_scores_over_the_selected_tasks_and_seeds(invoke_script):
    rows = pd.read_csv(trials.RECORDED_DIRECTORY / "peer_scores.csv")
    selected_rows = rows.query("task == 'law' and gap == 'aod' and method == 'oxon-aware' and seed < 2")
    expected = f"{selected_rows['score'].mean():.2f}"
    output = invoke_script(referee, "--recorded", "--tasks", "law", "--gaps", "aod", "--seeds", 2).output
    assert ["oxon-aware", expected, expected] in [line.split() for line in output.splitlines()]


@pytest.mark.parametrize(
    ("command", "table_name"),
    [
        ("referee", "heart"),
        ("alternatives", "census"),
        ("ablate floor", "heart"),
        ("benchmark", "german"),
        ("benchmark_peers --out scores.csv", "heart"),
        ("check_alternatives", "law"),
        ("check_picks", "heart"),
        ("moge_versus_random --tasks adult,crime", "crime"),
    ],
)
def test_benchmark_script_reports_a_missing_table_before_any_work(invoke_script, command, table_name):
    script_name, *arguments = command.split()
    result = invoke_script(import_module(f"benchmarks.{script_name}"), *arguments)
    assert result.exit_code == 1
    assert f"Run `python scripts/datasets/fetch_tables.py {table_name}`" in result.stderr


def test_referee_rejects_an_unknown_task(invoke_script):
    result = invoke_script(referee, "--tasks", "adult,hart")
    assert result.exit_code == 2
    assert "'hart' is not one of 'adult', 'heart'" in result.stderr

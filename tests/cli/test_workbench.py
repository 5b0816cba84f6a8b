import io
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame
from sklearn.metrics import matthews_corrcoef, precision_score

import mogecash
from mogecash.examples import GRAMMAR_DIRECTORY
from mogecash.report.history import build_run_command as repeat_command
from mogecash.storage.run_directory import RunDirectory

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("shrink_module_generations")]

PLUGINS = str(Path(__file__).parents[1] / "plugins")
QUICK = "--folds", 2, "--front-size", 6, "--objectives", "accuracy,spd"
EXTENSION_OPTIONS = "--no-starting-genomes", *QUICK, "--generations"
# Its arguments are a run directory and the commands to call on it. It prints the output of the last.
RUN_COMMANDS = """
import sys
from click.testing import CliRunner
from mogecash.cli import main

run_directory, *command_names = sys.argv[1:]
for name in command_names:
    result = CliRunner().invoke(main, [name, run_directory], catch_exceptions=False)
    assert result.exit_code == 0, result.output
print(result.stdout)
"""


@pytest.fixture
def read_history(invoke_cli):
    return lambda run_directory, *options: pd.read_csv(
        io.StringIO(invoke_cli("history", run_directory, *options).stdout), dtype={"parents": str}
    )


def read_front(run_directory):
    return pd.read_csv(run_directory / "front.csv", dtype={"individuals": str})


@pytest.mark.parametrize(
    "options",
    [
        ("--ge", "crossover=0.9,mutation=0.05,tournament=4"),
        (
            "--ge",
            "variation=codon,wraps=1,repair=no,initialisation=PI_grow,crossover=1",
            "--no-starting-genomes",
        ),
        ("--grammar", GRAMMAR_DIRECTORY / "rules.bnf", "--seed", 3),
    ],
)
def test_history_genomes_map_to_their_configurations(invoke_cli, run_search, read_history, options):
    run_directory = run_search("--generations", 4, *QUICK, *options)
    rows = read_history(run_directory).set_index("id")
    assert rows["generation"].value_counts().to_dict() == dict.fromkeys(range(1, 5), 6)
    for _, row in rows.iterrows():
        exit_code = 2 if row["fate"] == "invalid" else 0
        mapped = invoke_cli("grammar", "map", run_directory / "grammar.bnf", row["genome"], code=exit_code)
        assert row["fate"] == "invalid" or mapped.stdout.strip() == row["configuration"]
    assert rows["configuration"].dropna().str.partition("Cutoff")[0].is_unique or "--grammar" in options
    children = rows.dropna(subset="parents")
    assert len(children) >= 6
    for _, child in children.iterrows():
        parents = rows.loc[list(map(int, child["parents"].split()))]
        assert (parents["generation"] < child["generation"]).all()
        assert len(parents) == 1 + ("crossover" in child["operator"])
    for _, model in read_front(run_directory).iterrows():
        individuals = rows.loc[list(map(int, model["individuals"].split()))]
        assert set(individuals["learner"]) == set(model["learner"].split("+"))
        assert individuals["models"].str.contains(model["id"]).all()
    summary = read_history(run_directory, "--generations")
    assert summary[["invalid", "over_budget", "screened_out", "fitted", "other"]].sum(axis=1).eq(6).all()
    assert summary["best_accuracy"].is_monotonic_increasing


@pytest.fixture(scope="module")
def default_selection_run(run_search_without_ensembles):
    return run_search_without_ensembles(*EXTENSION_OPTIONS, 4)


@pytest.mark.parametrize("selection", ["lexicase", "flex"])
def test_extended_run_has_history_of_uninterrupted_run(
    run_search_without_ensembles, default_selection_run, read_history, selection
):
    run_generations = partial(
        run_search_without_ensembles, "--ge", f"selection={selection}", *EXTENSION_OPTIONS
    )
    whole, extended = run_generations(4), run_generations(2)
    run_generations(4, "--out", extended, "--resume")
    pd.testing.assert_frame_equal(read_history(whole), read_history(extended))
    assert read_history(whole)["genome"].tolist() != read_history(default_selection_run)["genome"].tolist()


def test_evolution_rates_select_operators(run_search_without_ensembles, read_history):
    def collect_operators(ge):
        options = "--ge", ge, "--generations", 3, "--no-starting-genomes", *QUICK
        return set(read_history(run_search_without_ensembles(*options))["operator"])

    assert collect_operators("crossover=0,mutation=0.5") == {"random", "mutation"}
    assert collect_operators("crossover=1,mutation=0") == {"random", "crossover"}


def test_start_genomes_come_first_and_settings_are_stored(
    invoke_cli, run_search_without_ensembles, read_history, tmp_path
):
    start = tmp_path / "start.txt"
    start.write_text(
        "# Mine\r\n0, 0, 0, 0, 0, 0, 0, 0\r\n\r\nDecisionTreeClassifier(min_samples_leaf=20, max_depth=3)\r\n"
    )
    options = "--start", start, "--no-starting-genomes", "--no-shrinkage", "--ge", "mutation=0.2"
    run_directory = run_search_without_ensembles(*options, *QUICK)
    rows = read_history(run_directory)
    assert rows["operator"].tolist() == ["given"] * 2 + ["random"] * 4
    assert rows["configuration"][0].startswith("Ridge(alpha=1.0) >>")
    assert rows["configuration"][1].startswith("DecisionTreeClassifier(max_depth=3,")
    for arguments in (
        f"--start {run_directory}/start.txt",
        "--no-starting-genomes",
        "--no-shrinkage",
        "--ge mutation=0.2",
    ):
        assert arguments in repeat_command(RunDirectory(run_directory))
    labels = invoke_cli(
        "compare",
        run_directory,
        run_search_without_ensembles(*QUICK),
        run_search_without_ensembles("--ge", "mutation=0.1,crossover=.75", *QUICK),
        "--format",
        "csv",
    )
    assert "repeats" in labels.stderr
    for arguments in "shrinkage=False", "starting-genomes=False", "ge=mutation=0.2", "start=2 genomes":
        assert arguments in labels.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--ge", "crosover=1"), "Did you mean crossover?"),
        (("--ge", "mutation=10"), "from 0 to 1"),
        (("--ge", "tournament=2.5"), "whole number"),
        (("--ge", "wraps=2"), "only with variation=codon"),
        (("--ge", "depth=2"), "needs 4 levels"),
        (("--configuration", "Ridge()"), "Leave out --grammar"),
        (
            ("--plugin", "metric_plugins:metric_without_direction"),
            "metric_without_direction.greater_is_better = True",
        ),
        (("--plugin", "metric_plugins:raising_metric"), "metric_plugins:raising_metric failed (IndexError"),
        (("--plugin", "metric_plugins:accuracy"), "cannot be called 'accuracy'"),
    ],
)
def test_run_rejects_invalid_evolution_or_plugin_setting(run_search, monkeypatch, options, message):
    monkeypatch.syspath_prepend(PLUGINS)
    assert message in run_search(*options, code=2).output


@pytest.mark.parametrize(
    ("line", "message"), [("0 0", "too few to complete"), ("Ridge(alpha=777)", "does not yield")]
)
def test_run_rejects_start_outside_grammar(run_search, tmp_path, line, message):
    (tmp_path / "start.txt").write_text(line)
    assert message in run_search("--start", tmp_path / "start.txt", code=2).output


@pytest.mark.parametrize("options", [("--mode", "aware"), ("--grammar", GRAMMAR_DIRECTORY / "rules.bnf")])
@pytest.mark.usefixtures("skip_report")
def test_configuration_reproduces_front_row(invoke_cli, run_search, loan_csv, tmp_path, options):
    models = read_front(run_search("--front-size", 10, "--folds", 2, *options))
    averages = models["configuration"].str.startswith("(")
    assert averages.any() or "--grammar" in options
    for index, model in pd.concat([models[averages][:2], models[~averages][:1]]).iterrows():
        arguments = "--data", loan_csv, "--configuration", model["configuration"], "--folds", 2, "--jobs", 1
        invoke_cli(
            "run", *arguments, *(options if "--mode" in options else ()), "--out", tmp_path / str(index)
        )
        pd.testing.assert_series_equal(
            read_front(tmp_path / str(index)).iloc[0, 1:-1], model[1:-1], check_names=False
        )


def test_metric_plugins_steer_constrain_and_report(
    run_search_without_ensembles, make_loan_data, monkeypatch, tmp_path
):
    monkeypatch.syspath_prepend(PLUGINS)
    new_rows = make_loan_data(600, 1)
    new_rows.to_csv(tmp_path / "new.csv", index=False)
    plugins = "--plugin", "metric_plugins:phi", "--plugin", "metric_plugins:precision_gap"
    run_directory = run_search_without_ensembles(
        *plugins,
        "--front-size",
        4,
        "--objectives",
        "phi",
        "--max",
        "precision_gap=0.3",
        "--test-data",
        tmp_path / "new.csv",
    )
    models, y = read_front(run_directory), new_rows["loan"] == "approve"
    assert models["val_phi"].is_monotonic_decreasing
    for _, model in models[:3].iterrows():
        decisions = mogecash.load(run_directory).predict(new_rows, model=model["id"]) == "approve"
        gap = MetricFrame(
            metrics=precision_score, y_true=y, y_pred=decisions, sensitive_features=new_rows["sex"]
        ).difference()
        np.testing.assert_allclose(
            model[["test_phi", "test_precision_gap"]].astype(float),
            [matthews_corrcoef(y, decisions), gap],
            atol=1e-6,
        )
    # These commands must work in a process that cannot import the plugins.
    command = [sys.executable, "-c", RUN_COMMANDS, run_directory, "pick", "report", "compare", "history"]
    completed = subprocess.run(command, capture_output=True, text=True)
    assert completed.returncode == 0, completed.stderr
    assert completed.stdout.partition("\n")[0].endswith("phi,precision_gap")


@pytest.mark.parametrize(
    ("plugin", "params"),
    [
        ("xgboost:XGBClassifier", "n_estimators=8, subsample=0.7"),
        ("catboost:CatBoostClassifier", "iterations=8"),
    ],
)
@pytest.mark.usefixtures("use_worker_processes")
def test_booster_plugins_survive_export_and_predict(
    invoke_cli, run_search, loan_csv, tmp_path, monkeypatch, plugin, params
):
    monkeypatch.chdir(tmp_path)
    grammar = (
        f"<m> ::= Tilt(strength=<real 0..1 step 1>) >> {plugin.partition(':')[2]}({params}, max_depth=3)"
    )
    run_directory = run_search("--plugin", plugin, "--test-size", 0.5, "--folds", 2, grammar=grammar)
    assert not list(tmp_path.iterdir())
    invoke_cli("export", run_directory, "--model", "m01", "--plugin", plugin, "--out", "m.skops")
    arguments = "predict", "m.skops", "--data", loan_csv, "--reasons", 1, "--out", "out.csv"
    assert f"--plugin '{plugin}'" in invoke_cli(*arguments, code=2).output
    invoke_cli(*arguments, "--plugin", plugin)
    rows = pd.read_json(run_directory / "split.json", typ="series")["test"]
    is_correct = pd.read_csv("out.csv")["prediction"] == pd.read_csv(loan_csv)["loan"]
    assert is_correct[rows].mean() == pytest.approx(read_front(run_directory)["test_accuracy"][0], abs=1e-6)
    assert RunDirectory(run_directory).front.models[0].get_value("val", "complexity") > 100


def test_paper_preset_keeps_objectives_and_claims_no_group_thresholds(
    invoke_cli, make_loan_data, read_history, tmp_path
):
    make_loan_data(130).to_csv(tmp_path / "few.csv", index=False)
    grammar = tmp_path / "g.bnf"
    grammar.write_text(
        "<m> ::= Ridge(alpha=<int 1..99>) | DecisionTreeClassifier(max_depth=<int 1..9>, min_samples_leaf=<int 1..9>)"
    )
    arguments = (
        "--preset",
        "paper",
        "--population",
        20,
        "--generations",
        3,
        "--front-size",
        6,
        "--jobs",
        1,
        "--grammar",
        grammar,
    )
    stderr = invoke_cli("run", "--data", tmp_path / "few.csv", *arguments, "--out", tmp_path / "run").stderr
    assert "cutoff for each group" not in stderr + (tmp_path / "run" / "report.html").read_text()
    assert RunDirectory(tmp_path / "run").front.objectives == ("accuracy", "aod")
    assert {"sex", "race"} <= set(mogecash.load(tmp_path / "run")._models.schema.names)
    rows = read_history(tmp_path / "run")
    assert set(rows["operator"][:20]) == {"pi-grow"}
    assert (rows["fate"] == "invalid").any()


def test_fair_search_accepts_evolution_settings(run_search_without_ensembles, make_loan_data, read_history):
    run_directory = run_search_without_ensembles(
        "--generations", 2, "--no-starting-genomes", "--no-shrinkage", "--ge", "crossover=0.5", *QUICK
    )
    result = mogecash.FairSearch(
        grammar=run_directory / "grammar.bnf",
        ge={"crossover": 0.5},
        shrinkage=False,
        starting_genomes=False,
        population=6,
        generations=2,
        folds=2,
        front_size=6,
        objectives=("accuracy", "spd"),
        n_jobs=1,
    )
    table = make_loan_data()
    result.fit(table.drop(columns="loan"), table["loan"])
    assert result.history_["genome"].tolist() == read_history(run_directory)["genome"].tolist()

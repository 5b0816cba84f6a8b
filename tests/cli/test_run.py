import json
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import fairlearn.metrics as fl
import numpy as np
import pandas as pd
import pytest

from mogecash.evaluation.validation import ValidationSet
from mogecash.search import screening
from mogecash.storage.journal_schema import EvaluationEvent
from mogecash.storage.run_directory import RunDirectory

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("shrink_module_generations")]

CUTOFF = "Cutoff(rate=<real 0.05..0.95 step 0.05>)"


def read_front(run_directory):
    return pd.read_csv(run_directory / "front.csv")


def read_evaluations(run_directory, stage="fit"):
    return [
        event for event in RunDirectory(run_directory).read_events(EvaluationEvent) if event.stage == stage
    ]


def predict_frame(invoke_cli, run_directory, frame, tmp_path, *options):
    frame.to_csv(tmp_path / "new.csv", index=False)
    result = invoke_cli(
        "predict", run_directory, "--data", tmp_path / "new.csv", "--out", tmp_path / "out.csv", *options
    )
    return pd.read_csv(tmp_path / "out.csv"), result.stderr


@pytest.fixture(scope="module")
def get_mode_run(run_search):
    """Return a function that gives the directory of one shared run for each mode."""
    return cache(lambda mode: run_search("--mode", mode, "--front-size", 12, "--folds", 2))


@pytest.fixture(params=["blind", "inferred", "aware"])
def mode_run(request, get_mode_run):
    return get_mode_run(request.param)


@pytest.fixture
def faulty_plugin_options(monkeypatch, use_worker_processes):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "plugins")
    return "--plugin", "faulty:FaultyEstimator"


@pytest.mark.usefixtures("use_worker_processes")
def test_run_follows_readme_first_steps(invoke_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "Next: mogecash run --grammar grammars/cash.bnf --data adult.csv" in invoke_cli("init").stdout
    pd.read_csv("adult.csv", nrows=1500).to_csv("adult.csv", index=False)
    assert "Kept adult.csv" in invoke_cli("init").stdout
    result = invoke_cli(
        "run",
        "--grammar",
        "grammars/cash.bnf",
        "--data",
        "adult.csv",
        "--generations",
        1,
        "--population",
        3,
        "--front-size",
        4,
    )
    assert "income, favourable label >50K" in result.stderr
    assert "sex (Female, Male)" in result.stderr
    assert "always <=50K" in result.stdout
    assert "Next: mogecash pick runs/adult-1" in result.stdout
    front = read_front(Path("runs/adult-1"))
    metrics = ["accuracy", "aod", "spd", "subgroup", "selection_rate"]
    assert list(front) == [
        "id",
        "learner",
        "configuration",
        *(f"{split_name}_{metric}" for split_name in ("val", "test") for metric in metrics),
        "individuals",
    ]
    assert front["test_accuracy"].max() > 0.8


def test_predict_reproduces_reported_test_metrics(invoke_cli, mode_run, make_loan_data, tmp_path):
    test = make_loan_data().iloc[json.loads((mode_run / "split.json").read_text())["test"]]
    decisions, _ = predict_frame(invoke_cli, mode_run, test, tmp_path, "--model", "all")
    y, front = (test["loan"] == "approve").to_numpy(), read_front(mode_run).set_index("id")
    assert list(decisions) == list(front.index)
    for model, labels in decisions.items():
        is_selected, sex = (labels == "approve").to_numpy(), test["sex"].to_numpy()
        assert (is_selected == y).mean() == pytest.approx(front.loc[model, "test_accuracy"], abs=1e-6)
        assert abs(is_selected[sex == "male"].mean() - is_selected[sex == "female"].mean()) == pytest.approx(
            front.loc[model, "test_spd"], abs=1e-6
        )
        odds = fl.equalized_odds_difference(y, is_selected, sensitive_features=sex, agg="mean")
        assert odds == pytest.approx(front.loc[model, "test_aod"], abs=1e-6)


def test_predict_reads_protected_columns_only_in_aware_mode(invoke_cli, mode_run, make_loan_data, tmp_path):
    new_rows = make_loan_data(300, seed=1)
    baseline, _ = predict_frame(invoke_cli, mode_run, new_rows, tmp_path, "--model", "all")
    altered, notes = predict_frame(
        invoke_cli,
        mode_run,
        new_rows.assign(sex="X", race="b"),
        tmp_path,
        "--model",
        "all",
        "--allow-changes",
    )
    if RunDirectory(mode_run).config.mode == "aware":
        assert not altered.equals(baseline)
        assert "300 of 300 rows have a blank, rare or unseen 'sex'" in notes
    else:
        assert altered.equals(baseline)
        assert predict_frame(
            invoke_cli, mode_run, new_rows.drop(columns=["sex", "race"]), tmp_path, "--model", "all"
        )[0].equals(baseline)


def test_predict_ignores_batch_size_and_order(invoke_cli, mode_run, make_loan_data, tmp_path):
    new_rows = make_loan_data(40, seed=2).assign(job=["astronaut", "cook"] * 20)
    batch, _ = predict_frame(invoke_cli, mode_run, new_rows, tmp_path, "--model", "m02", "--scores")
    backwards, _ = predict_frame(
        invoke_cli, mode_run, new_rows.iloc[::-1, ::-1], tmp_path, "--model", "m02", "--scores"
    )
    alone, _ = predict_frame(invoke_cli, mode_run, new_rows[:1], tmp_path, "--model", "m02", "--scores")
    assert backwards[::-1].reset_index(drop=True).equals(batch)
    assert alone.equals(batch[:1])
    assert ((batch["score"] > 0.5) == (batch["prediction"] == "approve")).all()


def test_run_front_is_non_dominated(mode_run):
    losses = read_front(mode_run).filter(like="val_").to_numpy()[:, :4] * [-1, 1, 1, 1]
    assert 2 < len(losses) <= 12
    assert not ((losses[:, None] <= losses).all(axis=2) & ~np.eye(len(losses), dtype=bool)).any()


def test_run_front_is_identical_for_any_jobs_with_screening(run_search, monkeypatch):
    monkeypatch.setattr(screening, "MIN_SUBSAMPLED_ROW_COUNT", 100)
    monkeypatch.setattr(screening, "choose_sample_sizes", lambda _: (200, 100))
    # On so few rows nearly every trial is within the noise of the front, and would be promoted.
    monkeypatch.setattr(ValidationSet, "estimate_primary_noise", lambda _: 0.0)
    options = "--generations", 3, "--folds", 2, "--objectives", "accuracy,spd"
    one, two, other = (
        run_search(*options, "--jobs", jobs, "--seed", seed) for jobs, seed in ((1, 0), (2, 0), (1, 1))
    )
    assert (
        (one / "front.csv").read_bytes()
        == (two / "front.csv").read_bytes()
        != (other / "front.csv").read_bytes()
    )
    screened_names = {event.name for event in read_evaluations(one, "screen")}
    promoted_names = screened_names.intersection(event.name for event in read_evaluations(one))
    assert 0 < len(promoted_names) < len(screened_names)


@pytest.mark.parametrize("labels", [("2", "1"), ("1.0", "-1.0"), ("=yes", "no")])
def test_run_front_ignores_label_coding(invoke_cli, run_ridge, ridge_run, make_loan_data, tmp_path, labels):
    frame = make_loan_data().replace({"loan": dict(zip(("approve", "deny"), labels, strict=True))})
    frame.to_csv(tmp_path / "coded.csv", index=False)
    coded = run_ridge("--data", tmp_path / "coded.csv", "--positive", labels[0])
    assert read_front(coded).equals(read_front(ridge_run))
    predict_frame(invoke_cli, coded, frame, tmp_path, "--model", "m01")
    assert set((tmp_path / "out.csv").read_text().split()) == {
        "prediction",
        labels[0].replace("=", "'="),
        labels[1],
    }


def test_run_fits_small_space_once_and_ends_early(run_search):
    grammar = f"""<m> ::= <l> | <l> >> {CUTOFF}
    <l> ::= ExtraTreesClassifier(n_estimators=3, max_depth=<int 3..6>)"""
    run_directory = run_search("--population", 50, "--generations", 9, "--folds", 2, grammar=grammar)
    assert len(read_evaluations(run_directory)) == len(read_evaluations(run_directory, "sweep")) == 4
    assert RunDirectory(run_directory).metadata.stop_reason == "exhausted"
    assert set(read_front(run_directory)["learner"]) == {"ExtraTreesClassifier"}


def test_run_reports_first_error_if_no_configuration_is_valid(run_search):
    grammar = "<m> ::= LogisticRegression(C=-1, max_iter=<int 1..9999>)"
    result = run_search("--generations", 500, grammar=grammar, code=2)
    assert re.search("The first was LogisticRegression.*C.* must be", result.stderr)


def test_pick_rejects_front_of_constant_model(run_search, invoke_cli):
    run_directory = run_search(grammar="<m> ::= DummyClassifier()")
    assert read_front(run_directory)["val_selection_rate"].tolist() == [0]
    assert "constant answer" in invoke_cli("pick", run_directory, code=3).stderr


def test_run_survives_failed_timed_out_and_crashed_fits(
    run_search, faulty_plugin_options, invoke_cli, loan_csv, tmp_path
):
    grammar = "<m> ::= FaultyEstimator(failure_mode=<v>)\n<v> ::= none | crashes | hangs | raises"
    run_directory = run_search(*faulty_plugin_options, "--fit-timeout", 1.5, "--jobs", 2, grammar=grammar)
    statuses = {
        event.name.partition("=")[2].rstrip(")"): event.status for event in read_evaluations(run_directory)
    }
    assert statuses == {"none": "ok", "crashes": "crashed", "hangs": "timeout", "raises": "failed"}
    predict = "predict", run_directory, "--data", loan_csv, "--out", tmp_path / "out.csv"
    assert "--plugin" in invoke_cli(*predict, code=2).stderr
    invoke_cli(*predict, *faulty_plugin_options)


@pytest.mark.usefixtures("use_worker_processes")
def test_run_kills_fit_stuck_in_libsvm(run_search):
    grammar = "<m> ::= SVC(kernel=poly, C=1e9, tol=1e-9) | Ridge()"
    run_directory = run_search("--fit-timeout", 1, grammar=grammar)
    assert sorted(event.status for event in read_evaluations(run_directory)) == ["ok", "timeout"]


def test_run_evicts_scores_of_inactive_fits(run_search):
    grammar = f"<m> ::= Tilt(strength=<real 0..2 step 0.01>) >> Ridge(alpha=<log 1..1000>) >> {CUTOFF}"
    run_directory = run_search("--generations", 10, "--folds", 2, "--objectives", "accuracy", grammar=grammar)
    assert len(read_evaluations(run_directory)) == 60
    assert (
        len(list((run_directory / "scores").iterdir())) <= 6 + 1 + 2
    )  # population, archive and starting fits


def test_predict_is_identical_in_new_process(invoke_cli, get_mode_run, process_command, loan_csv, tmp_path):
    arguments, env = process_command
    predict = ["predict", get_mode_run("blind"), "--model", "all", "--scores", "--data", loan_csv, "--out"]
    invoke_cli(*predict, tmp_path / "here.csv")
    subprocess.run([*arguments, *predict, tmp_path / "there.csv"], env=env, check=True, capture_output=True)
    assert (tmp_path / "here.csv").read_bytes() == (tmp_path / "there.csv").read_bytes()


def test_run_time_limit_stops_active_fit_and_saves_front(run_search, faulty_plugin_options):
    grammar = f"<m> ::= <l> >> {CUTOFF}\n<l> ::= Ridge(alpha=30) | FaultyEstimator(failure_mode=hangs)"
    run_directory = run_search(
        *faulty_plugin_options, "--time", 3, "--generations", 10**6, "--fit-timeout", 10**6, grammar=grammar
    )
    assert RunDirectory(run_directory).metadata.stop_reason == "time"
    assert [event.name for event in read_evaluations(run_directory)] == ["Ridge(alpha=30)"]
    assert len(read_front(run_directory)) > 0


def test_run_json_without_test_rows(invoke_cli, loan_csv, ridge_run, tmp_path):
    options = ("--test-size", 0, "--objectives", "accuracy,eod", "--front-size", 3, "--jobs", 1, "--json")
    result = invoke_cli(
        "run", "--data", loan_csv, "--grammar", ridge_run / "grammar.bnf", "--out", tmp_path, *options
    )
    front = read_front(tmp_path)
    assert front.filter(like="test_").isna().all(axis=None)
    assert [model["val_eod"] for model in json.loads(result.stdout)["front"]] == front["val_eod"].tolist()


def test_paper_preset_keeps_constant_models_and_default_thresholds(run_search):
    grammar = "<m> ::= LogisticRegression() | DummyClassifier()"
    assert set(read_front(run_search("--folds", 2, grammar=grammar))["learner"]) == {"LogisticRegression"}
    run_directory = run_search("--preset", "paper", grammar=grammar)
    assert set(read_front(run_directory)["configuration"]) == {"LogisticRegression()", "DummyClassifier()"}
    assert (
        RunDirectory(run_directory).metadata.fold_count,
        RunDirectory(run_directory).front.contingency_tables["val"].sizes.sum(),
    ) == (
        1,
        180,
    )


def test_symbolic_fit_serves_every_tradeoff_and_saves_one_formula(
    invoke_cli, run_search, make_loan_data, tmp_path
):
    learner = "SymbolicClassifier(population=12, generations=3, max_dim=4, tradeoff=<real 0..1 step 0.5>)"
    make_loan_data().dropna().drop(columns="job").to_csv(tmp_path / "numbers.csv", index=False)
    run_directory = run_search(
        "--data", tmp_path / "numbers.csv", "--folds", 2, grammar=f"<m> ::= {learner} >> {CUTOFF}"
    )
    [fit] = read_evaluations(run_directory)
    assert len(fit.candidate_groups) > 1
    model = RunDirectory(run_directory).front.models[0]
    assert (
        model.formula
        in invoke_cli("export", run_directory, "--model", model.id, "--out", tmp_path / "m.skops").stdout
    )
    assert {"skill", "income"} <= set(model.importance)


def test_complexity_counts_one_saved_tree(run_search):
    grammar = "<m> ::= DecisionTreeClassifier(max_leaf_nodes=<int 2..6>)"
    front = read_front(run_search("--objectives", "accuracy,complexity", grammar=grammar))
    leaves = front["configuration"].str.extract(r"(\d)")[0].astype(int)
    assert front["val_complexity"].tolist() == (2 * leaves - 1).tolist()


def test_run_measures_incumbent_and_excludes_it_from_features(run_ridge, make_loan_data, tmp_path):
    frame = make_loan_data().assign(today=lambda f: np.where(f["income"] > 35_000, "approve", "deny"))
    frame.to_csv(tmp_path / "today.csv", index=False)
    mode_run = RunDirectory(
        run_ridge(
            "--data", tmp_path / "today.csv", "--target", "loan", "--incumbent", "today", "--test-size", 0
        )
    )
    assert mode_run.front.incumbent.get_value("val", "accuracy") == pytest.approx(
        (frame["today"] == frame["loan"]).mean()
    )
    assert "today" not in mode_run.metadata.roles.features


def test_run_escapes_markup_in_names_and_values(invoke_cli, make_loan_data, ridge_run, tmp_path):
    frame = (
        make_loan_data()
        .rename(columns={"sex": "[bold]sex[/x]"})
        .replace({"male": "[red]m\x1b[2J", "deny": "[/no]"})
    )
    frame.to_csv(tmp_path / "odd.csv", index=False)
    options = "--protected", "[bold]sex[/x]", "--front-size", 3, "--jobs", 1, "--out", tmp_path / "run"
    result = invoke_cli(
        "run", "--data", tmp_path / "odd.csv", "--grammar", ridge_run / "grammar.bnf", *options
    )
    assert "[bold]sex[/x] (" in result.stderr
    assert "always [/no]" in result.stdout
    assert "\x1b" not in result.output


@pytest.mark.parametrize(
    ("options", "hint"),
    [
        (["--objectives", "acuracy"], "Did you mean accuracy"),
        (["--population", 1], "--population must be 2 or more"),
        (["--test-size", 20], "from 0 to 0.9"),
        (["--time", "nan"], "positive number"),
        (["--method", "best"], "Choose from moge"),
        (["--target", "lone"], "Did you mean 'loan'"),
        (["--plugin", "nowhere:Thing"], "MODULE:CLASS"),
    ],
)
def test_run_rejects_invalid_option(run_search, options, hint):
    assert hint in run_search(*options, code=2).stderr


def test_run_never_overwrites_directory(run_search, mode_run, tmp_path):
    assert "--resume" in run_search("--out", mode_run, code=2).stderr
    (tmp_path / "thesis.txt").write_text("mine")
    assert "not an empty directory" in run_search("--out", tmp_path, "--resume", code=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]


@pytest.mark.parametrize(
    "arguments",
    [["--help"], ["pick", "{run}", "--max", "spd=0.3"], ["grammar", "sample", "{run}/grammar.bnf"]],
)
def test_light_commands_do_not_import_sklearn(ridge_run, arguments):
    run_directory = ridge_run
    call = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "mogecash",
        *(word.format(run=run_directory) for word in arguments),
    ]
    imported = subprocess.run(call, capture_output=True, text=True, check=True).stderr
    assert " click" in imported
    assert " sklearn" not in imported

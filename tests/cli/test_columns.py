"""Grammars that speak of columns, from the command to the decisions: steps, scorecards and neutral mode."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import mogecash
from mogecash.config.builder import build_config
from mogecash.data.table import Table
from mogecash.evaluation.problem_builder import build_problem
from mogecash.examples import GRAMMAR_DIRECTORY
from mogecash.grammar import read_grammar, sample_covering_genomes
from mogecash.report.card import format_condition
from mogecash.search.decoder import Decoder
from mogecash.storage.journal_schema import GenerationEvent
from mogecash.storage.run_directory import RunDirectory
from mogecash.workflows.problem_setup import fill_terminals, prepare_problem

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("shrink_module_generations")]

SCORECARD_GRAMMAR = (GRAMMAR_DIRECTORY / "rules.bnf").read_text()
RULE = "Cutoff(rate=<real 0.01..0.99 step 0.01>)"


def predict_scores(run_directory, frame, model="m01"):
    """Return scores that rise toward approve, which is the first class."""
    return -mogecash.load(run_directory).decision_function(frame, model=model, allow_changes=True)


@pytest.mark.parametrize(
    "chain",
    [
        "DropColumns(columns=hobby) >> LGBMClassifier(n_estimators=9)",
        "KeepColumns(columns=(skill, job, income)) >> AdditiveRegressor()",
        "Reweigh() >> DropColumns(columns=hobby) >> AddFeature(formula=skill * income) >> AdditiveRegressor()",
        "DropColumns(columns=hobby) >> SelectKBest(k=3) >> AdditiveRegressor()",
        "DropColumns(columns=hobby) >> ApplyTo(columns=(skill, income), steps=(MinMaxScaler(), PCA())) >> Ridge()",
        "KeepColumns(columns=income) >> AddFeature(formula=skill > 0 or job == pilot) >> LogisticRegression()",
    ],
)
@pytest.mark.usefixtures("skip_report")
def test_saved_model_ignores_dropped_column_and_refits(
    run_search, invoke_cli, make_loan_data, loan_csv, chain
):
    run_directory = run_search(
        "--keep", "hobby", "--front-size", 2, "--folds", 2, grammar=f"<m> ::= {chain} >> {RULE}"
    )
    frame = make_loan_data(200, 5)
    before = predict_scores(run_directory, frame)
    assert (predict_scores(run_directory, frame.assign(hobby=frame.hobby[::-1].to_numpy())) == before).all()
    assert (predict_scores(run_directory, frame.drop(columns="hobby")) == before).all()
    assert (predict_scores(run_directory, frame.assign(skill=frame.skill[::-1].to_numpy())) != before).any()
    assert RunDirectory(run_directory).front.models[0].get_value("test", "accuracy") > 0.68
    invoke_cli("refit", run_directory, "--data", loan_csv)
    np.testing.assert_allclose(predict_scores(run_directory, frame), before)


@pytest.mark.parametrize(
    ("chain", "message"),
    [
        ("Ridge() | DropColumns(columns=incom) >> Ridge()", "Did you mean income?"),
        ("AddFeature(formula=sex == male) >> Ridge()", "'sex', which is not a feature"),
        ("Scorecard(lines=[job == pilto])", "Did you mean pilot?"),
        ("AddFeature(formula=job * 2) >> Ridge()", "holds categories"),
        ("PCA() >> DropColumns(columns=job) >> Ridge()", "put it before PCA"),
        ("DropColumns(column=job) >> Ridge()", "Did you mean columns?"),
        ("DropColumns(columns=job)", "not a learner"),
        ("Scorecard(lines=[income])", "must be a test"),
    ],
)
def test_run_rejects_invalid_column_step(run_search, chain, message):
    assert message in run_search(grammar=f"<m> ::= {chain}", code=2).stderr


def apply_scorecard(card, frame):
    """Return the decisions of an exported `card` for `frame`, by pandas' own reading of its lines."""
    total = 0
    for line, points in card.to_numpy()[:-1]:
        total = total + points * frame.eval(re.sub(r"blank\((\w+)\)", r"\1.isna()", line), engine="python")
    return (total >= card["points"].iloc[-1]).to_numpy()


def test_scorecard_points_reproduce_decisions_and_metrics(
    run_search, ridge_run, invoke_cli, make_loan_data, tmp_path
):
    run_directory = run_search(
        "--generations", 2, "--test-size", 0, grammar=SCORECARD_GRAMMAR, has_report=True
    )
    front, saved, new_rows = (
        RunDirectory(run_directory).front,
        mogecash.load(run_directory),
        make_loan_data(500, 9),
    )
    (validation_indices,) = json.loads((run_directory / "split.json").read_text())["validation"]
    for model in front.models[::4]:
        output = invoke_cli(
            "export", run_directory, "--model", model.id, "--out", tmp_path / "card.csv"
        ).stdout
        card = pd.read_csv(tmp_path / "card.csv")
        assert len(card) - 1 == model.get_value("val", "complexity") <= 16
        assert card["points"].dtype.kind == "i"
        assert all(line.count(" and ") <= 1 for line in card["line"])
        assert all(format_condition(line) in " ".join(output.split()) for line in card["line"][:-1])
        assert (
            apply_scorecard(card, new_rows) == (saved.predict(new_rows, model=model.id) == "approve")
        ).all()
        assert apply_scorecard(card, make_loan_data().iloc[validation_indices]).mean() == pytest.approx(
            model.get_value("val", "selection_rate"), abs=1e-6
        )
    assert "Add up the points of every line" in invoke_cli("pick", run_directory).stderr
    assert "Add up the points of every line" in (run_directory / "report.html").read_text()
    assert (
        "no scorecard"
        in invoke_cli("export", ridge_run, "--model", "m01", "--out", tmp_path / "no.csv", code=2).stderr
    )


def test_scorecards_do_not_learn_validation_rows(run_search, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1000, 20))).add_prefix("c").round(2)
    frame.assign(sex=rng.choice(["f", "m"], 1000), y=rng.choice(["good", "bad"], 1000)).to_csv(
        tmp_path / "noise.csv", index=False
    )
    options = "--data", tmp_path / "noise.csv", "--objectives", "auc", "--population", 24, "--generations", 6
    run_directory = run_search(*options, "--test-size", 0, "--folds", 3, grammar=SCORECARD_GRAMMAR)
    assert (
        RunDirectory(run_directory).front.get_validation_values("auc").max() < 0.6
    )  # Chosen on all rows, such lines reach 0.7.


def test_scorecards_keep_rate_direction_and_length(run_search, make_loan_data):
    short = re.sub(r"(\s*<more>){15}", " <more>" * 11, SCORECARD_GRAMMAR)
    options = "--population", 8, "--generations", 2, "--rate", 0.4, "--monotone", "income=+,hobby=-"
    run_directory, frame = run_search(*options, grammar=short), make_loan_data(200, 3)
    for model in RunDirectory(run_directory).front.models:
        assert len(model.scorecard["lines"]) <= 12
        assert model.get_value("val", "selection_rate") == pytest.approx(0.4, abs=0.011)
        moved = frame.assign(income=frame.income + 5000, hobby=frame.hobby - 0.5)
        assert (
            predict_scores(run_directory, moved, model.id) >= predict_scores(run_directory, frame, model.id)
        ).all()


def test_neutral_fits_ignore_shuffled_groups(make_loan_data):
    frame, rng = make_loan_data(400), np.random.default_rng(0)
    config = build_config(mode="neutral", folds=1)
    one = prepare_problem(Table.from_frame(frame), config)
    shuffled = frame.assign(sex=rng.permutation(frame.sex), race=rng.permutation(frame.race))
    other, learners = build_problem(Table.from_frame(shuffled), one.roles, one.split, config), set()
    for name in "cash", "rules", "scorecard":
        decoder = Decoder(
            grammar := fill_terminals(read_grammar(GRAMMAR_DIRECTORY / f"{name}.bnf"), one), one
        )
        genomes = [
            *sample_covering_genomes(grammar, rng),
            *(mogecash.grammar.sample_genome(grammar, rng) for _ in range(30)),
        ]
        for decoded in decoder.decode_distinct(genomes):
            first, second = (
                problem.cross_validator.predict_out_of_fold(
                    problem.cross_validator.fit(decoded.configuration)
                )
                for problem in (one, other)
            )
            assert (first == second).all(), decoded.configuration
            learners.add(decoded.configuration.learner.name)
    assert len(learners) >= 7


@pytest.mark.usefixtures("skip_report")
def test_neutral_run_lists_excluded_steps_and_drops_proxy(invoke_cli, loan_csv, tmp_path):
    options = (
        "--mode",
        "neutral",
        "--generations",
        1,
        "--population",
        12,
        "--folds",
        2,
        "--keep",
        "hobby",
        "--front-size",
        8,
    )
    output = [
        invoke_cli("run", "--data", loan_csv, *options, "--jobs", jobs, "--out", tmp_path / str(jobs)).stderr
        for jobs in (1, 2)
    ]
    assert "Decorrelate, DropProxies, Reweigh, SymbolicClassifier, Tilt." in output[0]
    assert (tmp_path / "1/front.csv").read_bytes() == (tmp_path / "2/front.csv").read_bytes()
    front = pd.read_csv(tmp_path / "1/front.csv")
    assert not front.configuration.str.contains("Tilt|Reweigh|shift").any()
    *_, last_generation = RunDirectory(tmp_path / "1").read_events(GenerationEvent)
    assert any(
        (individual.operator, individual.state) == ("subset search", "fitted")
        and "hobby" not in individual.configuration
        for individual in last_generation.individuals
    )
    assert json.loads((tmp_path / "1/models/index.json").read_text())["mode"] == "neutral"


def test_run_excludes_additive_model_from_wide_table(run_search, monkeypatch):
    monkeypatch.setattr("mogecash.evaluation.cross_validator.MAX_WIDTH", 5)
    grammar = "<m> ::= <l> | KeepColumns(columns=<columns>) >> <l>\n<l> ::= AdditiveRegressor() | Ridge()"
    run = RunDirectory(run_search("--mode", "neutral", "--folds", 2, grammar=grammar))
    assert {model.learner for model in run.front.models} == {"Ridge"}
    assert "cuts and categories: AdditiveRegressor." in run.metadata.notes[-1]


def test_neutral_mode_rejects_grammar_that_needs_groups(run_search):
    assert "neutral" in run_search("--mode", "neutral", grammar="<m> ::= Tilt() >> Ridge()", code=2).stderr


def test_grammar_commands_accept_table(invoke_cli, loan_csv, tmp_path):
    grammar_path = tmp_path / "own.bnf"
    grammar_path.write_text("<m> ::= DropColumns(columns=skill) >> AddFeature(formula=<cut>) >> Ridge()")
    assert "--data" in invoke_cli("grammar", "check", grammar_path, code=2).stderr
    assert "No faults" in invoke_cli("grammar", "check", grammar_path, "--data", loan_csv).stdout
    output = invoke_cli(
        "grammar", "sample", grammar_path, "--data", loan_csv, "--drop", "hobby", "--count", 40
    ).stdout
    assert "income >" in output
    assert not re.search("hobby|sex|loan", output)
    assert "formula=" in invoke_cli("grammar", "map", grammar_path, 0, 0, 0, 0, "--data", loan_csv).stdout
    for name in "rules", "scorecard", "features":
        assert "No faults" in invoke_cli("grammar", "check", GRAMMAR_DIRECTORY / f"{name}.bnf").stdout


def test_feature_grammar_finds_planted_ratio():
    rng = np.random.default_rng(3)
    X = pd.DataFrame(rng.lognormal(0, 0.6, (1500, 30)).round(3)).add_prefix("c")
    y = 3 * (X["c7"] / X["c19"] - 1.5 + X["c2"] - X["c11"]) + rng.logistic(size=len(X)) > 0
    search = mogecash.FairSearch(
        grammar=GRAMMAR_DIRECTORY / "features.bnf",
        population=4,
        generations=1,
        n_jobs=1,
        folds=2,
        front_size=4,
    )
    search.fit(X.assign(sex=rng.choice(["f", "m"], len(X))), y)
    assert search.front_["configuration"].str.contains("formula=c7 / c19)", regex=False).any()

"""The decision as it is really made: a rate, costs, later rows, weights, monotone scores and an incumbent."""

import json
import re
import shlex
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import mogecash
from mogecash.metrics.registry import BUILTIN_METRICS
from mogecash.report import history
from mogecash.selection.incumbent_comparison import compare_with_incumbent
from mogecash.storage.run_directory import RunDirectory

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("shrink_module_generations")]

# It has four fits, so the first generation evaluates them all.
RIDGE = """<m> ::= <l> | Tilt(toward=spd, strength=<real 0.5..1.5 step 0.5>) >> <l>
<l> ::= Ridge(alpha=30) >> Cutoff(rate=<real 0.001..0.999 step 0.001>)"""


@pytest.fixture
def run_tilted_ridge(run_search):
    return partial(run_search, "--population", 4, "--folds", 2, "--front-size", 4, grammar=RIDGE)


@pytest.fixture
def write_table(tmp_path):
    def write_frame(frame, name="table.csv"):
        frame.to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return write_frame


def read_front(run_directory):
    return pd.read_csv(run_directory / "front.csv", index_col="id")


def read_split(run_directory):
    return json.loads((run_directory / "split.json").read_text())


@pytest.mark.parametrize("mode", ["blind", "inferred", "aware"])
def test_run_selects_requested_rate(run_search, mode):
    front = read_front(run_search("--rate", 0.7, "--mode", mode, "--folds", 2, "--front-size", 5))
    assert len(front) > 2
    assert front["val_selection_rate"].to_numpy() == pytest.approx(0.7, abs=0.0101)


def test_run_uses_base_rate_for_score_objectives(run_tilted_ridge, make_loan_data):
    run_directory = run_tilted_ridge("--objectives", "smd,auc")
    front, test = read_front(run_directory), make_loan_data().iloc[read_split(run_directory)["test"]]
    assert front["val_selection_rate"].to_numpy() == pytest.approx(
        (make_loan_data()["loan"] == "approve").mean(), abs=0.003
    )
    assert front["val_smd"].is_monotonic_increasing
    scores = -mogecash.load(run_directory).decision_function(test, model="m02")
    assert front.loc["m02", "test_auc"] == pytest.approx(
        roc_auc_score(test["loan"] == "approve", scores), abs=1e-6
    )
    assert front.loc[mogecash.load(run_directory).pick(max={"smd": 0.4}, min={"auc": 0.7}), "val_smd"] < 0.33


def test_cost_leads_objectives_and_moves_threshold(run_tilted_ridge):
    high_fp_front, high_fn_front = (
        read_front(run_tilted_ridge("--cost", prices)) for prices in ("fp=5,fn=1", "fp=1,fn=5")
    )
    assert high_fp_front["val_cost"].is_monotonic_increasing
    assert (
        high_fp_front["val_selection_rate"].iloc[0] < 0.4 < 0.5 < high_fn_front["val_selection_rate"].iloc[0]
    )


def test_pick_bounds_selection_rate(run_tilted_ridge):
    model = mogecash.load(run_tilted_ridge("--front-size", 8))
    assert model.front_.loc[model.pick(max={"selection_rate": 0.3}), "val_selection_rate"] < 0.3


@pytest.mark.usefixtures("skip_report")
def test_test_data_is_test_set_and_does_not_affect_search(
    invoke_cli, run_tilted_ridge, make_loan_data, write_table, tmp_path
):
    test_frame = make_loan_data(400, seed=5)
    run_directory = run_tilted_ridge("--test-data", write_table(test_frame))
    front = read_front(run_directory)
    assert front.filter(like="val_").equals(
        read_front(run_tilted_ridge("--test-size", 0)).filter(like="val_")
    )
    accuracy = (mogecash.load(run_directory).predict(test_frame, model="m01") == test_frame["loan"]).mean()
    assert front.loc["m01", "test_accuracy"] == pytest.approx(accuracy)
    invoke_cli(
        *shlex.split(history.build_run_command(RunDirectory(run_directory)))[1:], "--out", tmp_path / "again"
    )
    assert read_front(tmp_path / "again").equals(front)
    assert (
        "tested on"
        in invoke_cli(
            "export", run_directory, "--model", "m01", "--out", tmp_path / "table.csv", code=2
        ).stderr
    )


def test_test_data_with_missing_columns_or_shared_subjects_is_rejected(
    run_search, make_loan_data, loan_csv, write_table
):
    def get_refusal(test, *options):
        return run_search("--test-data", test, *options, code=2).stderr

    assert "no column 'income'" in get_refusal(write_table(make_loan_data(seed=5).drop(columns="income")))
    assert "in the training table too" in get_refusal(loan_csv)
    train_frame, test_frame = (
        make_loan_data(seed=seed).assign(customer_id=np.arange(900) + 897 * seed) for seed in (0, 1)
    )
    options = "--data", write_table(train_frame, "known.csv"), "--target", "loan"
    assert "3 values of 'customer_id'" in get_refusal(write_table(test_frame), *options)


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%Y-%m"])
def test_split_by_orders_splits_and_keeps_subjects_together(run_search, make_loan_data, write_table, form):
    rng = np.random.default_rng(0)
    day = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1500, size=900), "D"))
    frame = make_loan_data().assign(
        day=day.dt.strftime(form), who=np.minimum(np.arange(900), 850 + np.arange(900) % 25)
    )
    run_directory = run_search(
        "--data",
        write_table(frame),
        "--target",
        "loan",
        "--split-by",
        "day",
        "--group-by",
        "who",
        grammar="<m> ::= Ridge()",
    )
    rows, last = read_split(run_directory), day.groupby(frame["who"]).transform("max")
    parts = [
        sorted(set(rows["search"]) - set(np.concatenate(rows["validation"]))),
        *rows["validation"],
        rows["test"],
    ]
    assert (len(parts), rows["forward"], len(rows["test"])) == (5, True, pytest.approx(180, abs=25))
    assert all(day[parts[index]].max() < last[parts[index + 1]].min() for index in range(4))
    assert "day" not in RunDirectory(run_directory).metadata.roles.features


@pytest.mark.usefixtures("skip_report")
def test_sample_weight_affects_fits_and_metrics(make_loan_data, tmp_path):
    frame = make_loan_data(2000).dropna()
    is_flipped = (
        np.arange(len(frame)) % 3 > 0
    )  # Two rows in three have the wrong label, and count for little.
    y, weights = (frame["loan"] == "approve") ^ is_flipped, np.where(is_flipped, 1, 20)
    (tmp_path / "g.bnf").write_text(RIDGE)
    options = {
        "grammar": tmp_path / "g.bnf",
        "generations": 1,
        "population": 4,
        "folds": 2,
        "positive": True,
        "n_jobs": 1,
    }
    model = mogecash.FairSearch(**options, rate=0.4, out=tmp_path / "run")
    model.fit(frame.drop(columns="loan"), y, sample_weight=weights)
    test = read_split(tmp_path / "run")["test"]
    is_correct = model.predict(frame.iloc[test], model="m01") == y.iloc[test]
    assert model.front_.loc["m01", "test_accuracy"] == pytest.approx(
        np.average(is_correct, weights=weights[test]), abs=1e-6
    )
    assert model.front_.loc["m01", "test_accuracy"] > 0.7
    assert model.front_["val_selection_rate"].to_numpy() == pytest.approx(0.4, abs=0.003)


@pytest.mark.parametrize("mode", ["blind", "aware"])
def test_protected_comparison_makes_two_groups_and_withholds_number(
    run_search, make_loan_data, write_table, mode
):
    frame = make_loan_data().assign(age=np.random.default_rng(0).integers(20, 80, 900))
    options = "--protected", "age>=62", "--reference", "age=under 62", "--mode", mode
    grammar = "<m> ::= Ridge() >> Cutoff(rate=0.4, shift=1)"
    run_directory = run_search(
        "--data", write_table(frame), "--target", "loan", "--folds", 2, *options, grammar=grammar
    )
    assert RunDirectory(run_directory).front.contingency_tables["val"].columns[0].levels == (
        "under 62",
        "62 or more",
    )
    young, middle = (
        mogecash.load(run_directory).decision_function(frame.assign(age=age), model="m01") for age in (20, 61)
    )
    assert (young == middle).all()


@pytest.mark.parametrize("mode", ["blind", "inferred", "aware"])
@pytest.mark.usefixtures("skip_report")
def test_monotone_holds_for_every_saved_model(invoke_cli, make_loan_data, loan_csv, tmp_path, mode):
    options = "--monotone", "income=+,hobby=-", "--mode", mode, "--objectives", "accuracy,spd"
    budget = "--generations", 1, "--folds", 2, "--population", 12, "--front-size", 12, "--jobs", 1
    stderr = invoke_cli("run", "--data", loan_csv, *options, *budget, "--out", tmp_path).stderr
    assert re.search(
        "cannot keep --monotone: .*KNeighborsClassifier, MLPClassifier.*SymbolicClassifier", stderr
    )
    model, rows = mogecash.load(tmp_path), make_loan_data(60, seed=3)
    assert model.front_["configuration"].str.contains(r"\] \+").any()
    for column, sign in ("income", 1), ("hobby", -1):
        values = np.linspace(rows[column].min(), rows[column].max(), 25)
        moved = pd.concat([rows.assign(**{column: value}) for value in values])
        for name in model.front_.index:
            scores = -model.decision_function(moved, model=name).reshape(len(values), -1)
            assert (sign * np.diff(scores, axis=0) >= -1e-12).all()


@pytest.mark.parametrize(
    "learner",
    [
        "DecisionTreeClassifier()",
        "HistGradientBoostingClassifier(max_iter=9)",
        "SelectKBest(k=4) >> LinearSVC()",
        "LogisticRegression()",
    ],
)
def test_monotone_holds_for_each_learner_against_data(run_search, make_loan_data, learner):
    model, rows = (
        mogecash.load(run_search("--monotone", "income=-", "--folds", 1, grammar=f"<m> ::= {learner}")),
        make_loan_data(99),
    )
    low, high = (
        -model.decision_function(rows.assign(income=income), model="m01") for income in (20_000, 45_000)
    )
    assert (high <= low).all()
    assert np.ptp(low) > 0


@pytest.mark.parametrize("form", ["decisions", "points", "risk"])
def test_pick_suggests_alternative_at_incumbent_rate(
    invoke_cli, run_tilted_ridge, make_loan_data, write_table, form
):
    frame = make_loan_data(4000)
    points = (frame["income"] / 8000 + frame["hobby"]).round(2)
    incumbent_values = {
        "decisions": (points > points.quantile(0.3)).astype(int),
        "points": points,
        "risk": -points,
    }[form]
    rate = () if form == "decisions" else ("--rate", 0.7, "--objectives", "auc,spd")
    table_path = write_table(frame.assign(today=incumbent_values))
    run_directory = run_tilted_ridge("--data", table_path, "--target", "loan", "--incumbent", "today", *rate)
    front = RunDirectory(run_directory).front
    best = front.get_model(invoke_cli("pick", run_directory).stdout)
    assert front.incumbent.get_value("val", "selection_rate") == pytest.approx(0.7, abs=0.01)
    assert best.get_value("val", "selection_rate") == pytest.approx(
        front.incumbent.get_value("val", "selection_rate"), abs=0.005
    )
    assert best.get_value("test", "spd") < front.incumbent.get_value("test", "spd") - 0.1
    assert (
        best.get_value("val", front.primary_objective)
        >= front.incumbent.get_value("val", front.primary_objective)
        > 0.55
    )


def test_pick_claims_no_alternative_at_other_rate_or_for_random_groups(
    invoke_cli, run_tilted_ridge, make_loan_data, write_table
):
    frame = make_loan_data(2000).assign(today=lambda f: (f["income"] > 28_000).astype(int))
    options = "--target", "loan", "--incumbent", "today"
    other = RunDirectory(run_tilted_ridge("--data", write_table(frame), *options, "--rate", 0.3)).front
    assert all("not the incumbent's" in verdict.rejection_reason for verdict in compare_with_incumbent(other))
    for seed in range(4):
        shuffled = frame.assign(sex=np.random.default_rng(seed).permutation(frame["sex"]))
        run_directory = run_tilted_ridge("--data", write_table(shuffled), *options)
        assert "found no less discriminatory" in invoke_cli("pick", run_directory, code=3).stderr


def test_audit_identifies_drifted_column(invoke_cli, ridge_run, make_loan_data, write_table):
    new = make_loan_data(3000, seed=7).drop(columns="loan").assign(income=lambda f: f["income"] + 6000)
    arguments = "audit", "--data", write_table(new), "--protected", "sex", "--model", ridge_run
    drift = json.loads(invoke_cli(*arguments, "--json").stdout)["drift"]
    assert drift["columns"]["income"] == pytest.approx(
        0.5, abs=0.15
    )  # The square of the shift in deviations.
    assert max(drift["columns"][name] for name in ("skill", "hobby", "job")) < 0.05 < drift["score"]
    assert re.search(r"column income +0\.\d+ +large", invoke_cli(*arguments).stdout)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--weight", "skill"], "zero or more"),
        (["--rate", 70], "between 0 and 1"),
        (["--rate", "incumbent"], "needs an --incumbent"),
        (["--rate", 0.999], "grammar forbids a selection rate of 0.999"),
        (["--monotone", "job=+"], "categories have no order"),
        (["--monotone", "income=up"], "COL=+ or COL=-"),
        (["--monotone", "sex=+"], "not a feature"),
        (["--objectives", "cost"], "--cost fp=5,fn=1"),
        (["--cost", "fp=5"], "two prices"),
        (["--reference", "sex=other"], "Choose from 'female', 'male'"),
        (["--protected", "job>=3"], "numbers or dates"),
        (["--protected", "income>=1e9"], "one side"),
        (["--split-by", "job"], "a date, a number or a period"),
    ],
)
def test_run_rejects_invalid_decision_option_and_creates_no_directory(run_search, tmp_path, options, message):
    assert message in run_search(*options, "--out", tmp_path / "run", code=2).stderr
    assert not (tmp_path / "run").exists()


def test_test_metrics_count_every_group_as_audit_does(invoke_cli, run_ridge, make_loan_data, write_table):
    train_frame = make_loan_data()
    train_frame.loc[:9, "race"] = "small"
    test_frame = make_loan_data(400, seed=5)
    test_frame.loc[test_frame["income"].nsmallest(40).index, "race"] = "unseen"
    test_frame.loc[test_frame["income"].nlargest(10).index, "race"] = "small"
    test_path = write_table(test_frame, "test.csv")
    options = "--protected", "sex,race", "--intersections"
    run_directory = run_ridge("--data", write_table(train_frame), "--test-data", test_path, *options)
    front = RunDirectory(run_directory).front
    output = invoke_cli(
        "audit", "--data", test_path, *options, "--model", run_directory, "--model-id", "m01", "--json"
    )
    expected = json.loads(output.stdout)
    for name in "spd", "impact_ratio", "smd", "aod", "marginal", "subgroup":
        assert front.get_model("m01").get_value("test", name) == pytest.approx(expected[name], abs=1e-6)
    assert BUILTIN_METRICS["spd"].compute_from_counts(front.get_counts("test"))[0] == pytest.approx(
        expected["spd"]
    )


def test_incumbent_with_tied_scores_is_compared_at_the_requested_rate(
    run_tilted_ridge, make_loan_data, write_table
):
    frame = make_loan_data(2000)
    frame["grade"] = pd.qcut(frame["income"] / 8000 + frame["hobby"], 5, labels=False)
    options = "--target", "loan", "--incumbent", "grade", "--rate", 0.3, "--objectives", "auc,spd"
    front = RunDirectory(run_tilted_ridge("--data", write_table(frame), *options)).front
    assert front.incumbent.get_value("val", "selection_rate") == pytest.approx(0.3)
    assert not compare_with_incumbent(front)[0].rejection_reason


def test_audit_of_a_model_needs_only_its_columns_and_flags_no_stable_batch(
    invoke_cli, run_search, make_loan_data, write_table
):
    run_directory = run_search(grammar="<m> ::= KeepColumns(columns=['income', 'skill']) >> Ridge()")
    batch = make_loan_data(50, seed=7).drop(columns=["job", "hobby"])
    options = "--protected", "sex", "--model", run_directory, "--by", "race", "--json"
    result = json.loads(invoke_cli("audit", "--data", write_table(batch), *options).stdout)
    assert result["drift"]["flags"] == {"score": None, "columns": {"skill": None, "income": None}}
    assert not any(line["score_drift_flag"] for line in result["by"]["lines"])

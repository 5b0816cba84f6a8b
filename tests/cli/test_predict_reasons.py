import re

import numpy as np
import pandas as pd
import pytest

import mogecash

pytestmark = pytest.mark.slow
NAME_COLUMNS = ["reason1", "reason2", "reason3"]
TEXT_COLUMNS = ["reason1_text", "reason2_text", "reason3_text"]


@pytest.fixture
def predict_frame(invoke_cli, tmp_path):
    """Return a function that gives the output table and the messages of `predict` for a frame."""

    def run_predict(source, frame, *options):
        frame.to_csv(tmp_path / "new.csv", index=False)
        paths = "--data", tmp_path / "new.csv", "--out", tmp_path / "out.csv"
        result = invoke_cli("predict", source, *paths, *options)
        return pd.read_csv(tmp_path / "out.csv", keep_default_na=False), result.stderr

    return run_predict


def get_contributions(output):
    return output.filter(like="contribution:").rename(columns=lambda name: name.partition(":")[2])


@pytest.mark.parametrize("rate", [0.02, 0.8])
def test_predict_gives_reasons_for_each_row_that_rate_declines(
    predict_frame, ridge_run, make_loan_data, rate
):
    frame = make_loan_data(400, 1)
    output, _ = predict_frame(ridge_run, frame, "--rate", rate, "--scores", "--reasons", 3)
    is_declined = output["prediction"] == "deny"
    assert set(output.index[~is_declined]) == set(output["score"].nlargest(round(rate * 400)).index)
    assert (output["reason1"] != "").equals(is_declined)
    # Income and skill raise the true outcome, so a decline can only come from low values.
    for name in "income", "skill":
        rows = frame[name][output["reason1"] == name].dropna()
        for value, text in zip(rows, output["reason1_text"][rows.index], strict=True):
            assert text in (f"{name} is {value:g}, which is low", f"{name} is {value:g}, which is too low")

    predictor = mogecash.load(ridge_run)
    assert predictor.predict(frame, rate=rate).tolist() == output["prediction"].tolist()
    reasons = predictor.reasons(frame, 3, rate=rate)
    assert reasons.to_dict("list") == output[NAME_COLUMNS + TEXT_COLUMNS].to_dict("list")


def test_predict_breaks_ties_as_python_does(predict_frame, ridge_run, make_loan_data):
    predictor = mogecash.load(ridge_run)
    frame = pd.DataFrame({"id": range(40), "skill": 9.0, "income": 90_000, "hobby": 3.0, "job": "pilot"})
    with pytest.warns(UserWarning, match="out of range"):
        # No column counts against these rows.
        frame["hobby"] *= np.sign(predictor.contributions(frame[:1])["hobby"].item())
    frame = pd.concat([frame, make_loan_data(60, 1)[frame.columns[1:]]], ignore_index=True)
    output, messages = predict_frame(ridge_run, frame, "--rate", 0.1, "--reasons", 1)
    assert "40 rows tied at the cutoff, and a random draw selected 10" in messages
    assert set(output["reason1_text"][:40]) == {
        "",
        "the score was tied at the cutoff, and a random draw decided",
    }
    with pytest.warns(UserWarning, match="40 rows tied|out of range|Check rate=0.1") as record:
        assert predictor.predict(frame, rate=0.1).tolist() == output["prediction"].tolist()
    assert "40 rows tied" in str(record[-1].message)


def test_predict_counts_columns_with_one_wording_together(predict_frame, ridge_run, make_loan_data, tmp_path):
    (tmp_path / "wording.csv").write_text("column,text\nskill,=Means\nincome,=Means\n")
    options = "--reasons", 3, "--reason-text", tmp_path / "wording.csv", "--reasons-for", "all"
    frame = make_loan_data(300, 1).dropna()
    output, messages = predict_frame(ridge_run, frame, *options, "--contributions")
    assert re.search("no wording for .*'job'", messages)
    is_declined = output["prediction"] == "deny"
    values = get_contributions(output)[is_declined]
    values["'=Means"] = values.pop("skill") + values.pop("income")
    is_shared = output[TEXT_COLUMNS][is_declined] == "'=Means"
    has_reason = values.min(axis=1) < 0
    assert is_shared["reason1_text"][has_reason].equals(values.idxmin(axis=1)[has_reason] == "'=Means")
    assert is_shared.sum(axis=1).max() == 1
    assert set(output["reason1"][is_shared.index[is_shared["reason1_text"]]]) == {"skill", "income"}
    assert output["reason1_text"][~is_declined].str.contains("which").all()


def test_reasons_note_wording_that_covers_both_directions(run_search, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"dose": rng.normal(size=400).round(2), "sex": rng.choice(["F", "M"], 400)})
    frame["outcome"] = np.where(frame["dose"].abs() + rng.normal(0, 0.5, 400) < 0.8, "good", "bad")
    frame.to_csv(tmp_path / "doses.csv", index=False)
    options = "--data", tmp_path / "doses.csv", "--positive", "good", "--folds", 1
    predictor = mogecash.load(run_search(*options, grammar="<m> ::= AdditiveRegressor()"))
    for wording, has_note in ("The dose is too low", True), ("Dose: {default}", False):
        notes = predictor.reasons(frame, reason_text={"dose": wording}).attrs["notes"]
        assert any("'dose' is a reason by being high in" in note for note in notes) == has_note


@pytest.mark.parametrize(("positive", "rate"), [("yes", 0.1), ("no", 0.9)])
def test_predict_gives_reasons_that_raised_risk(predict_frame, run_ridge, tmp_path, positive, rate):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"visits": rng.poisson(4, 400), "mobility": rng.normal(size=400).round(2)})
    risk = frame["visits"] / 2 - frame["mobility"] + rng.normal(size=400)
    frame = frame.assign(sex=rng.choice(["F", "M"], 400), readmitted=np.where(risk > 4, "yes", "no"))
    frame.to_csv(tmp_path / "patients.csv", index=False)
    run_directory = run_ridge("--data", tmp_path / "patients.csv", "--positive", positive)
    output, messages = predict_frame(run_directory, frame, "--rate", rate, "--reasons", 3)
    assert "'yes', in 40 of 400 rows. They name what raised the risk" in messages
    assert (output["reason1"] != "").equals(output["prediction"] == "yes")
    texts = output["reason1_text"].str.replace(r"is \S+, which is ", "", regex=True)
    assert set(texts) == {"", "visits high", "mobility low"}
    reasons = mogecash.load(run_directory).reasons(frame, rate=rate, reasons_for="no")
    assert (reasons["reason1"] != "").equals(output["prediction"] == "no")


def test_predict_rejects_unknown_decision(invoke_cli, ridge_run, loan_csv, tmp_path):
    options = "--data", loan_csv, "--out", tmp_path / "out.csv", "--reasons-for", "maybe"
    assert "one of 'deny', 'approve'" in invoke_cli("predict", ridge_run, *options, code=2).stderr

import json
import os
import zipfile

import numpy as np
import pandas as pd
import pytest

import mogecash

pytestmark = pytest.mark.slow

GRAMMAR = "<m> ::= LogisticRegression() >> Cutoff(rate=<real 0.1..0.9 step 0.1>)"


@pytest.fixture(scope="module")
def loans():
    rng, rows = np.random.default_rng(0), 600
    male, married = rng.random(rows) < 0.5, rng.random(rows) < 0.5
    frame = pd.DataFrame(
        {
            "name": [f"Person {number}" for number in rng.integers(300, size=rows)],
            "sex": np.where(male, "M", "F"),
            "role": np.where(married, np.where(male, "Husband", "Wife"), "Single"),
            "income": rng.integers(15_000, 99_000, rows),
            "used": rng.random(rows).round(2),
            "owner": rng.random(rows) < 0.5,
            "term": rng.choice(["12 months", "36 months", "60 months"], rows),
            "plan": rng.choice(["gold", "basic", "≥65"], rows),
            "born": pd.Timestamp("1950-01-01") + pd.to_timedelta(rng.integers(18_000, size=rows), "D"),
        }
    )
    merit = (
        frame["income"] / 25_000
        - 3 * frame["used"]
        + frame["owner"]
        + male
        + married
        + (frame["plan"] == "gold")
    )
    return frame.assign(loan=np.where(merit + rng.normal(size=rows) > 2.5, "approve", "deny"))


@pytest.fixture(scope="module")
def table_path(loans, tmp_path_factory):
    path = tmp_path_factory.mktemp("loans") / "loans.csv"
    loans.to_csv(path, index=False, date_format="%m/%d/%Y", encoding="utf-8-sig")
    return path


@pytest.fixture(scope="module")
def trained_run(run_search, table_path):
    return run_search("--data", table_path, grammar=GRAMMAR)


@pytest.fixture
def predict_frame(invoke_cli, trained_run, tmp_path):
    def invoke_predict(frame, *options, code=0, **csv_options):
        frame.to_csv(tmp_path / "new.csv", **{"index": False, "date_format": "%m/%d/%Y"} | csv_options)
        arguments = (
            "predict",
            trained_run,
            "--data",
            tmp_path / "new.csv",
            "--scores",
            "--out",
            tmp_path / "out.csv",
        )
        invoke_predict.stderr = invoke_cli(*arguments, *options, code=code).stderr
        return invoke_predict.stderr if code else pd.read_csv(tmp_path / "out.csv", dtype={"ref": str})

    return invoke_predict


def test_predict_treats_merged_categories_alike(predict_frame, loans):
    husbands, wives = (
        predict_frame(loans.assign(role=role), "--model", "all") for role in ("Husband", "Wife")
    )
    assert husbands.equals(wives)
    assert not husbands.equals(predict_frame(loans.assign(role="Single"), "--model", "all"))


RESPELLINGS = {
    "percent": (lambda f: f.assign(used=f["used"].map("{:.0%}".format)), {}),
    "one and zero": (lambda f: f.assign(owner=f["owner"].astype(int)), {}),
    "short years": (lambda f: f, {"date_format": "%m/%d/%y"}),
    "packed dates": (lambda f: f, {"date_format": "%Y%m%d"}),
    "european": (
        lambda f: f.assign(income=f["income"].map("{:,}".format).str.replace(",", ".")),
        {"sep": "\t", "decimal": ","},
    ),
    "no unit": (lambda f: f.assign(term=f["term"].str[:2]), {"sep": ";"}),
}


@pytest.mark.parametrize("spelling", RESPELLINGS)
def test_predict_ignores_spelling_and_batch(predict_frame, loans, spelling):
    change, csv_options = RESPELLINGS[spelling]
    expected, rng = predict_frame(loans), np.random.default_rng(0)
    for size in 1, 1, 1, 2, 3, 40, 600:
        rows = rng.permutation(len(loans))[:size]
        assert predict_frame(change(loans.iloc[rows]), **csv_options).equals(
            expected.iloc[rows].reset_index(drop=True)
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"term": "5 years"}, "'term' is not in the unit 'month'"),
        ({"income": "#REF!"}, "'income' is blank"),
        ({"income": lambda f: f["income"] / 1000 + 1e-4}, "'income' is outside its range"),
        ({"used": lambda f: f["used"] * 100}, "'used' is outside its range"),
        ({"plan": lambda f: f["plan"].str[0]}, "'plan' has unseen values"),
        ({"born": lambda f: f["born"].dt.strftime("%d/%m/%Y")}, "'born' has another order"),
    ],
)
def test_predict_rejects_changed_column(predict_frame, loans, change, message):
    assert message in predict_frame(loans.assign(**change), code=2)
    assert len(predict_frame(loans.assign(**change), "--allow-changes")) == len(loans)


def test_predict_counts_unusual_cells_and_decides_every_row(predict_frame, loans):
    unusual_rows = loans[:50].astype(object)
    (
        unusual_rows.loc[1, :],
        unusual_rows.loc[2, "plan"],
        unusual_rows.loc[3, "income"],
        unusual_rows.loc[4, "term"],
    ) = (
        None,
        "new",
        10**7,
        "Exempt",
    )
    result = predict_frame(unusual_rows)
    for line in "'plan': 1 blank, 1 unseen", "'income': 1 blank, 1 out of range", "'term': 1 blank, 1 unseen":
        assert line in predict_frame.stderr
    assert result[5:].equals(predict_frame(loans[:50])[5:])


@pytest.mark.parametrize(
    ("name", "cell"), [("income", "50000+"), ("term", "2 years"), ("born", "1990-13-45")]
)
def test_predict_rejects_unreadable_number(predict_frame, trained_run, loans, name, cell):
    rows = loans[:50].astype(object)
    rows.loc[3, name] = cell
    assert f"data row 4 has {cell!r}" in predict_frame(rows, code=2)
    with pytest.raises(mogecash.InputError, match="allow_changes"):
        mogecash.load(trained_run).predict(rows[3:4])
    decided_rows = predict_frame(rows, "--allow-changes")
    rows.loc[3, name] = None
    assert decided_rows.equals(predict_frame(rows))


def test_load_warns_of_unusual_cells_and_rejects_changed_column(trained_run, loans):
    with pytest.warns(UserWarning, match="'plan': 1 unseen"):
        mogecash.load(trained_run).predict(loans[:1].assign(plan="new"))
    with pytest.raises(mogecash.InputError, match="'plan'"):
        mogecash.load(trained_run).predict(loans.assign(plan="new"))


def test_predict_copies_id_as_text(predict_frame, loans):
    ids = ["007", "123456789012345678", "=1+1"]
    result = predict_frame(loans[:3].assign(ref=ids), "--id", "ref")
    assert (list(result)[:2], result["ref"].tolist()) == (["ref", "prediction"], [*ids[:2], "'=1+1"])


def test_export_stores_no_rare_value(invoke_cli, run_search, loans, tmp_path):
    loans.assign(race=["Inuit", *["A", "B"] * 299, "A"], sex=["X", *loans["sex"][1:]]).to_csv(
        tmp_path / "t.csv", index=False
    )
    run_directory = run_search(
        "--data", tmp_path / "t.csv", "--target", "loan", "--mode", "aware", "--keep", "name", grammar=GRAMMAR
    )
    invoke_cli("export", run_directory, "--model", "m01", "--out", tmp_path / "m.skops")
    with zipfile.ZipFile(tmp_path / "m.skops") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    counts = loans["name"].value_counts()
    assert not any(
        json.dumps(value).encode() in content for value in ["Inuit", "X", *counts.index[counts < 5]]
    )


def test_commands_never_overwrite_training_table(invoke_cli, trained_run, table_path, loan_csv, tmp_path):
    moved = tmp_path / "moved.csv"
    moved.write_bytes(table_path.read_bytes())
    invoke_cli("export", trained_run, "--model", "m01", "--out", tmp_path / "m.skops")
    for out in table_path, moved:
        for arguments in (
            ("export", trained_run, "--model", "m01"),
            ("predict", tmp_path / "m.skops", "--data", loan_csv),
            ("compare", trained_run),
        ):
            assert "trained on" in invoke_cli(*arguments, "--out", out, code=2).stderr
    assert moved.read_bytes() == table_path.read_bytes()


def test_predict_output_keeps_mode_link_or_stream(invoke_cli, trained_run, table_path, fork_cli, tmp_path):
    private, link = tmp_path / "private.csv", tmp_path / "link.csv"
    private.touch(0o600)
    link.symlink_to(private)
    invoke_cli("predict", trained_run, "--data", table_path, "--out", link)
    assert (link.is_symlink(), private.stat().st_mode & 0o777) == (True, 0o600)
    with (tmp_path / "log").open("w") as log:
        arguments = "predict", trained_run, "--data", table_path, "--out", "/dev/stdout"
        assert fork_cli(*arguments, set_up=lambda: os.dup2(log.fileno(), 1)).wait_for_exit() == 0
    assert (tmp_path / "log").read_text() == private.read_text() != ""

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import demographic_parity_ratio

from mogecash import load
from mogecash.config.builder import build_config
from mogecash.data.estimated_groups import EstimatedGrouping
from mogecash.data.roles import choose_roles
from mogecash.data.table import Table
from mogecash.utils.errors import InputError

COLUMNS = ["p_white", "p_black", "p_hispanic"]
RACE = "race=" + ",".join(COLUMNS)
AUDIT = f"--target status --predictions approved --group-probabilities {RACE}"


def read_probabilities(rows):
    table = Table.from_frame(pd.DataFrame(rows, columns=["a", "b"]))
    return EstimatedGrouping.fit(table, "race", ("a", "b")).read_probabilities(table)


def test_audit_reports_both_estimators_and_takes_larger_gap(applicants, audit_frame):
    result = audit_frame(applicants, f"{AUDIT} --reference race=p_white")
    probabilities = applicants[COLUMNS].to_numpy()
    decisions = applicants["approved"].to_numpy()
    expected_rates = {
        "regression": np.linalg.lstsq(probabilities, decisions)[0],
        "weighting": decisions @ probabilities / probabilities.sum(axis=0),
    }
    for table in result["tables"]:
        rates = expected_rates[table["estimator"]]
        assert [group["selection_rate"] for group in table["groups"]] == pytest.approx(rates, abs=0.005)
        ratio = result["estimators"]["impact_ratio"][table["estimator"]]
        assert ratio == pytest.approx(rates.min() / rates[0], abs=0.007)
    assert len(result["tables"]) == 2
    assert result["impact_ratio"] == min(result["estimators"]["impact_ratio"].values())


@pytest.mark.parametrize("options", ["", "--intersections"])
def test_certain_probabilities_equal_known_groups(applicants, audit_frame, options):
    frame = applicants.assign(**{name: (applicants["race"] == name[2:]).astype(float) for name in COLUMNS})
    options += " --target status --predictions income --cutoff 0 --protected sex"
    expected = audit_frame(frame, f"{options},race")
    result = audit_frame(frame, f"{options} --group-probabilities {RACE}")
    for name in "spd", "impact_ratio", "aod", "smd", "marginal", "subgroup":
        assert result[name] == pytest.approx(expected[name]), name


def test_interval_allows_for_estimation(applicants, audit_frame):
    known = audit_frame(applicants, "--target status --predictions approved --protected race")
    estimated = audit_frame(applicants, AUDIT)
    lower, upper = estimated["intervals"]["impact_ratio"]
    assert lower < known["impact_ratio"] < upper
    assert upper - lower > 1.15 * np.ptp(known["intervals"]["impact_ratio"])


def test_rare_estimated_group_raises_no_false_alarm(audit_frame):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.dirichlet([0.6, 0.4, 0.006], 1000).round(4), columns=COLUMNS)
    # Decisions ignore the groups, so the true ratio is 1.
    frame["approved"] = np.where(rng.random(len(frame)) < 0.3, "approved", "declined")
    result = audit_frame(
        frame, f"--predictions approved --group-probabilities {RACE} --min impact_ratio=0.95"
    )
    assert result["limits"][0]["status"] == "unclear"


def test_constant_probabilities_leave_gap_undefined(applicants, audit_frame):
    result = audit_frame(applicants.assign(p_white=0.5, p_black=0.3, p_hispanic=0.2), AUDIT)
    assert result["spd"] is None
    assert "vary too little" in result["undefined"]["spd"]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([[20, 80], [99.5, 0.5]], [[0.2, 0.8], [0.995, 0.005]]),
        ([["20%", "80%"], ["50%", "50%"]], [[0.2, 0.8], [0.5, 0.5]]),
        ([[0.2, 0.5], [1, 0]], [[0.2, 0.5, 0.3], [1, 0, 0]]),
        ([[0.2, 0.8], [None, None], [1, None]], [[0.2, 0.8], [0, 0], [1, 0]]),
    ],
)
def test_read_probabilities_handles_percentages_remainders_and_blanks(rows, expected):
    assert read_probabilities(rows) == pytest.approx(np.array(expected))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([0.7, 0.6], "add up to 1.3 in data row 100"),
        ([45, 55], "add up to 100 in data row 100"),
        ([0.3, 0.3], "add up to 0.6 in data row 100"),
        ([0.3, None], "add up to 0.3 in data row 100"),
        ([-0.1, 1.1], "'a' is '-0.1' in data row 100"),
    ],
)
def test_read_probabilities_rejects_invalid_row(row, message):
    with pytest.raises(InputError, match=message):
        read_probabilities([*[[0.25, 0.75]] * 99, row])


@pytest.mark.parametrize(
    "options",
    [
        {"group_probabilities": RACE},
        {"group_probabilities": {"race": ["p_black"]}},
        {"protected": "p_black>=0.5"},
    ],
)
def test_all_probability_columns_are_withheld(applicants, options):
    frame = applicants[["income", *COLUMNS, "status"]].assign(
        utilization=np.linspace(0, 1, len(applicants)).round(2)
    )
    roles, _ = choose_roles(Table.from_frame(frame), build_config(target="status", **options))
    assert roles.features == ("income", "utilization")


@pytest.mark.parametrize("protected", ["sex", "race"])
def test_undeclared_probabilities_of_race_are_withheld(applicants, protected):
    frame = applicants[["income", "savings", protected, *COLUMNS, "status"]]
    frame = frame.rename(columns={"p_hispanic": "p_other", "savings": "p_default"})
    roles, _ = choose_roles(Table.from_frame(frame), build_config(target="status"))
    assert roles.features == ("income", "p_default")


@pytest.mark.parametrize("mode", ["aware", "inferred"])
def test_modes_with_group_thresholds_reject_probabilities(mode):
    with pytest.raises(InputError, match="Use --mode blind"):
        build_config(group_probabilities=RACE, mode=mode)


@pytest.mark.slow
def test_certified_limit_holds_for_true_groups(make_applicants, run_ridge, invoke_cli, tmp_path):
    make_applicants(5000)[["income", "savings", *COLUMNS, "status"]].to_csv(
        tmp_path / "data.csv", index=False
    )
    run_directory = run_ridge(
        *("--data", tmp_path / "data.csv", "--group-probabilities", RACE, "--population", 4),
        *("--rate", 0.6, "--objectives", "auc,impact_ratio", "--min", "impact_ratio=0.8"),
        grammar="<model> ::= Tilt(strength=<real 0..1 step 0.5>) >> Ridge() >> Cutoff(rate=0.6)",
        has_report=True,
    )
    fresh_rows = make_applicants(10_000, seed=1)
    predictor = load(run_directory)

    def compute_true_ratio(model_id):
        decisions = predictor.predict(fresh_rows[["income", "savings"]], model=model_id) == "good"
        return demographic_parity_ratio(decisions, decisions, sensitive_features=fresh_rows["race"])

    assert compute_true_ratio("m01") < 0.8
    assert compute_true_ratio(invoke_cli("pick", run_directory).stdout.strip()) > 0.8
    assert (predictor.front_["val_spd_weighting"] < predictor.front_["val_spd_regression"]).all()
    assert "race (by weighting)" in (run_directory / "report.html").read_text()

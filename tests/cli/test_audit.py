import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from fairlearn.metrics import MetricFrame, demographic_parity_difference, false_negative_rate
from sklearn.metrics import log_loss, roc_auc_score

from mogecash.cli import main
from mogecash.metrics.registry import BUILTIN_METRICS


@pytest.fixture
def run_audit(tmp_path):
    def invoke_audit(*options, protected="g", **columns):
        pd.DataFrame(columns).to_csv(tmp_path / "table.csv", index=False)
        arguments = ["audit", "--data", str(tmp_path / "table.csv"), "--header"]
        if "y" in columns:
            arguments += ["--target", "y"]
        result = CliRunner().invoke(
            main, [*arguments, "--protected", protected, "--predictions", "p", *options]
        )
        return json.loads(result.stdout) if "--json" in options else result

    return invoke_audit


def test_audit_metrics_match_fairlearn(run_audit):
    rng = np.random.default_rng(0)
    y, p, g = rng.integers(2, size=500), rng.integers(2, size=500), rng.choice(list("abc"), 500)
    result = run_audit("--json", y=y, p=p, g=g)
    assert result["accuracy"] == pytest.approx((y == p).mean())
    assert result["spd"] == pytest.approx(demographic_parity_difference(y, p, sensitive_features=g))
    rates = MetricFrame(metrics=false_negative_rate, y_true=y, y_pred=p, sensitive_features=g).by_group
    group_rates = {row["group"][0]: row["false_negative_rate"] for row in result["tables"][0]["groups"]}
    assert group_rates == pytest.approx(rates.to_dict())


def test_audit_counts_blank_group_as_unknown(run_audit):
    columns = {"g": [*"aaaabb", ""], "h": ["NA", "None"] * 3 + ["NA"]}
    result = run_audit("--json", "--audit", "h", y=[1, 0, 1, 0, 1, 0, 1], p=[1, 1, 1, 0, 1, 0, 0], **columns)
    assert [sum(row["rows"] for row in table["groups"]) for table in result["tables"]] == [7, 7, 7]
    assert [row["group"] for row in result["tables"][0]["groups"]] == [["a"], ["b"], [None]]
    assert [row["group"] for row in result["tables"][1]["groups"]] == [["NA"], ["None"]]
    assert result["spd"] == 0.25


def test_audit_undefined_rate_is_no_gap(run_audit):
    result = run_audit("--json", "--positive", "1", y=[1, 0, 0, 0], p=[1, 0, 0, 0], g=list("aabb"))
    assert (result["aod"], result["eod"], result["fpr_gap"], result["worst_subgroup"]) == (
        None,
        None,
        0,
        None,
    )
    assert result["tables"][0]["groups"][1]["false_negative_rate"] is None


@pytest.mark.parametrize("groups", [("a", "b"), (True, False), (1.0, 2.0), (3, 7), (" Male", "Female")])
def test_audit_gaps_do_not_cancel_for_any_group_type(run_audit, groups):
    result = run_audit("--json", y=[1, 1, 0, 0] * 2, p=[1, 1, 0, 0, 1, 0, 1, 0], g=np.repeat(groups, 4))
    assert (result["aod"], result["spd"]) == (0.5, 0)


def test_audit_keeps_intersections_with_commas_distinct(run_audit):
    result = run_audit("--json", protected="g,h", y=[1, 0], p=[1, 1], g=["a,b", "a"], h=["c", "b,c"])
    assert [row["group"] for row in result["tables"][2]["groups"]] == [["a", "b,c"], ["a,b", "c"]]


def test_audit_detects_gerrymandering(run_audit):
    g, h, y = np.indices((2, 2, 2)).reshape(3, -1).repeat(50, axis=1)
    columns = {"g": np.array(["man", "woman"])[g], "h": np.array(["blue", "green"])[h], "y": y, "p": g ^ h}
    result = run_audit("--json", protected="g,h", **columns)
    assert (result["spd"], result["aod"], result["subgroup"]) == (0, 0, 1 / 16)
    assert "Worst subgroup: g = man and h = blue" in run_audit(protected="g,h", **columns).stdout


def test_audit_impact_ratio_follows_favorable_label(run_audit):
    columns = {"y": ["go", "stop"] * 4, "p": ["go"] * 3 + ["stop"] * 3 + ["go"] * 2, "g": list("aaaabbbb")}
    assert run_audit("--json", "--positive", "go", **columns)["impact_ratio"] == pytest.approx(2 / 3)
    assert run_audit("--json", "--positive", "stop", **columns)["impact_ratio"] == 0.5


def test_audit_escapes_markup_and_flags_small_groups(run_audit):
    result = run_audit(
        protected="[red]g", y=[1, 0, 1, 0], p=[1, 0, 0, 0], **{"[red]g": ["[/b]"] * 2 + ["x\x1b[2J"] * 2}
    )
    assert "[red]g " in result.stdout
    assert "[/b] *" in result.stdout
    assert "\x1b" not in result.output


@pytest.mark.parametrize(
    ("options", "p", "message"),
    [
        ((), [0.3, 0.8], "neither"),
        ((), [1, None], "no label"),
        (("--model", "run"), [1, 0], "either --predictions"),
        (("--audit", "lost"), [1, 0], "no column 'lost'"),
    ],
)
def test_audit_rejects_invalid_input(run_audit, options, p, message):
    result = run_audit(*options, y=[1, 0], p=p, g=["a", "b"])
    assert result.exit_code == 2
    assert message in result.stderr


def test_audit_wording_is_neutral_without_favorable_label(run_audit):
    columns = {"y": ["yes", "no"] * 4, "p": ["yes"] * 3 + ["no"] * 3 + ["yes"] * 2, "g": list("aaaabbbb")}
    result = run_audit("--json", **columns)
    text_result = run_audit(**columns)
    assert (result["spd"], result["impact_ratio"], result["favourable"]) == (0.25, None, None)
    assert "Rate of `yes`" in text_result.stdout
    assert "favourable" not in text_result.output
    assert "--positive" in text_result.stderr


def test_audit_group_codes_match_group_names(run_audit):
    rng = np.random.default_rng(0)
    codes, y, p = np.arange(360) % 12 + 1, rng.integers(2, size=360), rng.integers(2, size=360)
    expected = demographic_parity_difference(y, p, sensitive_features=codes)
    assert run_audit("--json", y=y, p=p, g=codes)["spd"] == pytest.approx(expected)
    assert "not groups" in run_audit(y=y, p=p, g=rng.random(360)).stderr


@pytest.fixture(scope="module")
def scored_frame():
    rng = np.random.default_rng(0)
    g, age = rng.choice(list("abc"), 900), rng.integers(20, 80, 900)
    p = (0.3 + 0.1 * (g == "a") + 0.05 * (g == "b") + 0.5 * rng.random(900)).round(3)
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(90, size=900), "D")
    return pd.DataFrame({"g": g, "age": age, "p": p, "day": day, "y": (rng.random(900) < p).astype(int)})


def test_audit_cuts_scores_at_cutoff_or_rate(run_audit, scored_frame):
    result = run_audit("--json", "--positive", "1", "--cutoff", "0.6", "--cost", "fp=5,fn=1", **scored_frame)
    y, is_selected, means = scored_frame["y"], scored_frame["p"] >= 0.6, scored_frame.groupby("g")["p"].mean()
    assert (result["auc"], result["log_loss"]) == pytest.approx(
        (roc_auc_score(y, scored_frame["p"]), log_loss(y, scored_frame["p"]))
    )
    assert result["smd"] == pytest.approx(np.ptp(means) / scored_frame["p"].std(ddof=0))
    assert result["cost"] == pytest.approx(
        5 * (is_selected & (y == 0)).mean() + (~is_selected & (y == 1)).mean()
    )
    assert {name for name in BUILTIN_METRICS if result.get(name) is not None} == result["intervals"].keys()
    risks = scored_frame.assign(p=1 - scored_frame["p"])
    risk_result = run_audit(
        "--json", "--positive", "1", "--rate", str(is_selected.mean()), "--lower-is-better", **risks
    )
    assert (risk_result["spd"], risk_result["auc"]) == pytest.approx((result["spd"], result["auc"]))
    assert "--cutoff or --rate" in run_audit("--positive", "1", **scored_frame).stderr


def test_audit_counts_unlabeled_rows_in_selection_rates_only(run_audit, scored_frame):
    options, is_selected = ("--positive", "1", "--cutoff", "0.5"), scored_frame["p"] >= 0.5
    all_rows_result, approved = (
        run_audit("--json", *options, **scored_frame),
        run_audit("--json", *options, **scored_frame[is_selected]),
    )
    for frame in scored_frame.drop(columns="y"), scored_frame.assign(y=scored_frame["y"].where(is_selected)):
        result = run_audit("--json", *options, **frame)
        assert [result[name] for name in ("spd", "impact_ratio", "smd")] == [
            all_rows_result[n] for n in ("spd", "impact_ratio", "smd")
        ]
        assert result["accuracy"] == (approved["accuracy"] if "y" in frame else None)
        assert result["tables"][0]["total"]["rows"] == 900
        assert run_audit(*options, **frame).exit_code == 0
    decisions = {"g": scored_frame["g"], "p": np.where(is_selected, "approved", "denied")}
    assert run_audit("--json", **decisions)["impact_ratio"] == all_rows_result["impact_ratio"]


def test_audit_supports_reference_comparison_and_months(run_audit, scored_frame):
    options, is_selected = ("--json", "--positive", "1", "--cutoff", "0.6"), scored_frame["p"] >= 0.6
    rates = is_selected.groupby(scored_frame["g"]).mean()
    result = run_audit(*options, "--reference", "g=b", "--by", "day", **scored_frame)
    assert (result["spd"], result["impact_ratio"]) == pytest.approx(
        ((rates - rates["b"]).abs().max(), rates["c"] / rates["b"])
    )
    assert [row["impact_ratio"] for row in result["tables"][0]["groups"]] == pytest.approx(
        list(rates / rates["b"])
    )
    assert (
        result["intervals"]["impact_ratio"][0]
        < result["impact_ratio"]
        < result["intervals"]["impact_ratio"][1]
    )
    monthly = is_selected.groupby(scored_frame["day"].dt.strftime("%Y-%m")).mean().to_dict()
    assert {line["value"]: line["selection_rate"] for line in result["by"]["lines"]} == pytest.approx(monthly)
    for test, older in ("age>=62", scored_frame["age"] >= 62), ("age <= 62", scored_frame["age"] > 62):
        assert run_audit(*options, protected=test, **scored_frame)["spd"] == pytest.approx(
            np.ptp(is_selected.groupby(older).mean())
        )


def test_audit_integer_weights_equal_repeated_rows(run_audit, scored_frame):
    options = "--json", "--positive", "1", "--rate", "0.4"
    frame = scored_frame.assign(w=np.arange(900) % 3 + 1, who=np.arange(900))
    repeated = frame.loc[frame.index.repeat(frame["w"])]
    weighted, naive, by_person = (
        run_audit(*options, *extra_options, **rows)
        for extra_options, rows in (
            (("--weight", "w"), frame),
            ((), repeated),
            (("--group-by", "who"), repeated),
        )
    )
    for name, (low, high) in naive["intervals"].items():
        assert weighted[name] == pytest.approx(naive[name])
        assert by_person["intervals"][name] == pytest.approx(weighted["intervals"][name], abs=2e-3)
        assert np.ptp(weighted["intervals"][name]) > 1.2 * (high - low), name


def test_audit_intersections_enter_every_gap(run_audit, scored_frame):
    frame = scored_frame.assign(h=np.where(scored_frame["age"] < 50, "young", "old"))
    options = "--json", "--positive", "1", "--cutoff", "0.6", "--intersections"
    result = run_audit(*options, protected="g,h", **frame)
    joined = run_audit(*options[:-1], **frame.assign(g=frame["g"] + frame["h"]))
    for name in "spd", "impact_ratio", "smd", "aod", "eod", "fpr_gap":
        assert result[name] == pytest.approx(joined[name])
    assert [table["columns"] for table in result["tables"]] == [["g"], ["h"], ["g", "h"]]
    assert result["subgroup"] == pytest.approx(run_audit(*options[:-1], protected="g,h", **frame)["subgroup"])
    rates = (frame["p"] >= 0.6).groupby([frame["g"], frame["h"]]).mean()
    result = run_audit(*options, "--reference", "g=b", "--reference", "h=old", protected="g,h", **frame)
    assert result["spd"] == pytest.approx((rates - rates["b", "old"]).abs().max())


def test_audit_requires_positive_decision_if_zero_is_favourable(run_audit):
    columns = {"y": [0, 0, 1, 1] * 2, "p": [1, 1, 1, 1, 1, 1, 0, 0], "g": list("aaaabbbb")}
    assert "--positive-decision" in run_audit("--positive", "0", **columns).stderr
    result = run_audit("--json", "--positive", "0", "--positive-decision", "1", **columns)
    assert (result["accuracy"], result["impact_ratio"]) == (0.75, 0.5)
    columns["y"] = [0, 0, None, None] * 2
    assert "--positive-decision" in run_audit("--positive", "0", **columns).stderr
    assert run_audit("--json", "--positive", "0", "--positive-decision", "1", **columns)["accuracy"] == 1
    del columns["y"]
    assert run_audit("--json", "--positive-decision", "1", **columns)["impact_ratio"] == 0.5


def test_audit_explains_a_rate_that_ties_prevent(run_audit):
    result = run_audit("--rate", "0.35", p=[3, 3, 2, 2, 1, 1, 1, 1, 1, 1], g=list("ab") * 5)
    assert (
        "40.0% of rows are selected, not the 35.0% of --rate: 2 rows are tied at the score 2" in result.stderr
    )


@pytest.mark.parametrize("option", [("--rate", "nan"), ("--cutoff", "nan"), ("--cutoff", "-inf")])
def test_audit_rejects_non_finite_cutoffs(run_audit, option):
    result = run_audit(*option, p=[1, 2, 3], g=list("aab"))
    assert result.exit_code == 2
    assert "finite number" in result.stderr


def test_audit_explains_undefined_metrics(run_audit):
    result = run_audit("--json", "--positive", "1", y=[1, 0, 0, 0], p=[0, 0, 0, 0], g=list("aabb"))
    assert result["undefined"].keys() == {"precision", "impact_ratio", "aod", "eod"}
    assert result["undefined"]["eod"] == "it needs rows labelled '1' in two groups of one protected column"


def test_audit_reads_a_declared_missing_group_as_unknown(run_audit):
    result = run_audit("--json", "--missing", "g=refused", y=[1, 0, 1], p=[1, 1, 0], g=["a", "b", "refused"])
    assert result["spd"] == 0

"""Deciles of score and swap sets, against counts made with pandas."""

import numpy as np
import pandas as pd
import pytest

from mogecash.metrics.contingency import SensitiveFeature
from mogecash.metrics.deciles import assign_deciles, compute_score_deciles
from mogecash.metrics.labels import GroupedLabels, SensitiveFeatureValues
from mogecash.report.validation_tables import build_validation_tables
from mogecash.storage.run_directory import RunDirectory


def build_labels(frame, weights=None):
    feature = SensitiveFeatureValues(SensitiveFeature("sex", ("F", "M")), (frame["sex"] == "M").to_numpy(int))
    is_good = (frame["status"] == "good").to_numpy()
    return GroupedLabels(is_good, [feature], weights=weights, is_labeled=frame["status"].notna().to_numpy())


def test_deciles_count_all_rows_and_rates_count_the_labeled_ones(applicants):
    scores = applicants["old_score"] + np.arange(len(applicants)) * 1e-9
    deciles = compute_score_deciles(
        scores.to_numpy(), applicants["approved"].to_numpy(), build_labels(applicants)
    )

    outcomes = applicants["status"].map({"good": 1.0, "bad": 0.0})
    expected = outcomes.groupby(pd.qcut(-scores, 10, labels=False)).agg(["size", "count", "mean"])
    assert [decile.row_count for decile in deciles] == expected["size"].tolist()
    assert [decile.labeled_count for decile in deciles] == expected["count"].tolist()
    assert np.array([decile.outcome_rate for decile in deciles], float) == pytest.approx(
        expected["mean"], nan_ok=True
    )
    assert deciles[-1].outcome_rate is None


def test_integer_weights_equal_repeated_rows(applicants):
    weights = np.random.default_rng(0).integers(0, 4, len(applicants))
    repeated = applicants.loc[applicants.index.repeat(weights)]

    def compute_rates(frame, weights):
        labels = build_labels(frame, weights)
        deciles = compute_score_deciles(frame["savings"].to_numpy(), frame["approved"].to_numpy(), labels)
        return np.array([(decile.selection_rate, decile.outcome_rate) for decile in deciles])

    assert compute_rates(applicants, weights.astype(float)) == pytest.approx(compute_rates(repeated, None))


def test_tied_scores_share_a_decile():
    scores = np.repeat([0.9, 0.5, 0.1], [10, 70, 20])
    assert assign_deciles(scores, np.ones(100)).tolist() == [0] * 10 + [4] * 70 + [9] * 20


@pytest.mark.slow
def test_report_gives_the_swap_sets_of_the_test_rows(make_applicants, invoke_cli, tmp_path):
    columns = ["income", "savings", "sex", "approved", "status"]
    make_applicants(600)[columns].to_csv(tmp_path / "train.csv", index=False)
    test_frame = make_applicants(500, seed=1)[columns]
    test_frame.to_csv(tmp_path / "test.csv", index=False)
    invoke_cli(
        "run", "--data", tmp_path / "train.csv", "--test-data", tmp_path / "test.csv", "--out", tmp_path / "run",
        "--target", "status", "--positive", "good", "--protected", "sex", "--incumbent", "approved",
        "--folds", 1, "--jobs", 1,
        "--objectives", "auc,spd", "--configuration", "Ridge() >> Cutoff(rate=0.6)", "--rate", "any",
    )  # fmt: skip
    invoke_cli(
        "predict", tmp_path / "run", "--model", "m01", "--data", tmp_path / "test.csv", "--scores",
        "--out", tmp_path / "scores.csv",
    )  # fmt: skip
    scores = pd.read_csv(tmp_path / "scores.csv")["score"]
    is_approved = test_frame["approved"] == 1
    is_selected = scores.rank(ascending=False) <= is_approved.sum()

    front = RunDirectory(tmp_path / "run").front
    tables = build_validation_tables(front, front.models[0], "test")
    assert [row.name for row in tables.swap_sets] == ["sex = F", "sex = M", "Everyone"]
    for row, sexes in zip(tables.swap_sets, ["F", "M", "FM"], strict=True):
        is_member = test_frame["sex"].isin(list(sexes))
        swapped_in_count = (is_member & is_selected & ~is_approved).sum()
        lost_outcomes = test_frame["status"][is_member & ~is_selected & is_approved] == "good"
        expected = [
            swapped_in_count,
            0,
            "-",
            len(lost_outcomes),
            len(lost_outcomes),
            f"{lost_outcomes.mean():.3f}",
        ]
        assert [cell.value for cell in row.cells] == list(map(str, expected))
    assert front.models[0].deciles[0].first_score == pytest.approx(scores.max(), abs=1e-5)
    page = (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
    assert "Swap sets" in page
    assert "Outcomes by decile of score" in page

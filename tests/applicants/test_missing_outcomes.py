import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import demographic_parity_ratio, equalized_odds_difference
from sklearn import metrics

from mogecash import FairSearch
from mogecash.config.builder import build_config
from mogecash.data import splits
from mogecash.data.table import Table
from mogecash.data.target import choose_target
from mogecash.evaluation.final_fit import merge_folds
from mogecash.grammar import parse_phenotype
from mogecash.utils.errors import InputError, NoModelError
from mogecash.workflows.problem_setup import prepare_problem

COLUMNS = ["income", "savings", "race", "status"]


def build_problem(frame, **options):
    config = build_config(**{"target": "status", "protected": "race", "folds": 2} | options)
    return prepare_problem(Table.from_frame(frame), config)


def test_audit_counts_all_rows_for_rates_and_labeled_rows_for_errors(applicants, audit_frame):
    frame = applicants.assign(weight=1 + applicants.index % 3)
    result = audit_frame(
        frame, "--target status --protected race --predictions savings --cutoff 0 --weight weight"
    )
    decisions = frame["savings"] >= 0
    assert result["selection_rate"] == pytest.approx(np.average(decisions, weights=frame["weight"]))
    assert result["impact_ratio"] == pytest.approx(
        demographic_parity_ratio(
            decisions, decisions, sensitive_features=frame["race"], sample_weight=frame["weight"]
        )
    )
    labeled = frame.dropna(subset="status")
    y = labeled["status"] == "good"
    weights = {"sample_weight": labeled["weight"]}
    labeled_decisions = decisions[labeled.index]
    assert result["accuracy"] == pytest.approx(metrics.accuracy_score(y, labeled_decisions, **weights))
    assert result["auc"] == pytest.approx(metrics.roc_auc_score(y, labeled["savings"], **weights))
    assert max(result["eod"], result["fpr_gap"]) == pytest.approx(
        equalized_odds_difference(y, labeled_decisions, sensitive_features=labeled["race"], **weights)
    )


def test_unlabeled_rows_do_not_narrow_intervals_of_outcome_metrics(applicants, audit_frame):
    options = "--target status --protected race --predictions savings --cutoff 0"
    result = audit_frame(applicants, options)
    expected = audit_frame(applicants.dropna(subset="status"), options)
    assert result["subgroup"] == pytest.approx(expected["subgroup"])
    for name in "accuracy", "precision", "recall", "auc", "average_precision":
        assert result["intervals"][name] == pytest.approx(expected["intervals"][name]), name


def test_error_rates_are_undefined_if_only_approved_rows_have_outcomes(applicants, audit_frame):
    result = audit_frame(applicants, "--target status --protected race --predictions approved")
    for name in "aod", "eod", "fpr_gap", "recall", "subgroup":
        assert result[name] is None
        assert "same decision" in result["undefined"][name]
    assert result["tables"][0]["total"]["false_negative_rate"] is None
    assert result["precision"] == pytest.approx((applicants["status"].dropna() == "good").mean())


@pytest.mark.parametrize("marker", [None, "", "n/a", "Pending"])
@pytest.mark.parametrize("positive", [None, "good"])
def test_read_outcomes_treats_marker_as_no_outcome(marker, positive):
    table = Table.from_frame(pd.DataFrame({"status": ["good", marker, "bad", "good"]}))
    target = choose_target(table, "status", positive)
    assert target.labels == ("bad", "good")
    y, is_labeled = target.read_outcomes(table)
    assert y.tolist() == [True, False, False, True]
    assert is_labeled.tolist() == [True, False, True, True]


@pytest.mark.parametrize(
    ("labels", "message"),
    [(["good", "bad", "declined"], "--missing status=declined"), ([None, None], "any row")],
)
def test_choose_target_invents_no_outcome(labels, message):
    with pytest.raises(InputError, match=message):
        choose_target(Table.from_frame(pd.DataFrame({"status": labels})), "status", "good")


def test_columns_that_record_past_decision_are_excluded(applicants):
    is_approved = applicants["approved"] == 1
    frame = applicants[[*COLUMNS, "approved", "old_score"]].assign(
        interest=applicants["savings"].abs() * is_approved
    )
    roles = build_problem(frame).roles
    assert roles.features == ("income", "savings", "old_score")
    assert roles.excluded_columns.keys() == {"approved", "interest"}


def test_final_fit_trains_on_labeled_rows_alone(applicants):
    validator = build_problem(applicants[COLUMNS]).cross_validator
    [(train_indices, validation_indices)] = merge_folds(validator).folds
    assert train_indices.tolist() == np.flatnonzero(validator.labels.is_labeled).tolist()
    assert len(validation_indices) == len(validator.labels)


@pytest.mark.slow
def test_tilt_closes_gap_among_all_applicants(make_applicants):
    frame = make_applicants(6000)[COLUMNS]
    validator = build_problem(frame, rate=0.6).cross_validator
    codes = validator.labels.sensitive_features[0].codes[validator.validation_indices]
    ratios = []
    for phenotype in "Ridge()", "Tilt(toward=spd) >> Ridge()":
        scores = validator.predict_out_of_fold(validator.fit(parse_phenotype(phenotype)))
        decisions = scores > np.quantile(scores, 0.4)
        ratios.append(demographic_parity_ratio(decisions, decisions, sensitive_features=codes))
    assert ratios[0] < 0.8
    assert ratios[1] > 0.9


def test_test_data_without_declined_rows_is_refused_or_questioned(applicants, make_applicants):
    columns = [*COLUMNS, "approved"]
    table = Table.from_frame(applicants[columns])
    test_table = Table.from_frame(make_applicants(500, seed=1)[columns].dropna())
    options = {"target": "status", "protected": "race", "folds": 2}
    with pytest.raises(InputError, match="Add the declined rows"):
        prepare_problem(table, build_config(**options, incumbent="approved"), test_table)
    notes = prepare_problem(table, build_config(**options), test_table).notes
    assert any("leaves out those who were declined" in note for note in notes)


@pytest.mark.parametrize(("rate", "is_questioned"), [(0.1, True), (0.6, False)])
def test_rate_far_from_base_rate_is_questioned(applicants, rate, is_questioned):
    notes = build_problem(applicants[COLUMNS], rate=rate).notes
    assert any("use --rate 0.9" in note for note in notes) == is_questioned


@pytest.mark.slow
def test_search_states_rates_of_all_applicants(applicants, make_applicants, tmp_path):
    features = ["income", "savings", "race", "approved"]
    y = applicants["status"].map({"good": 1, "bad": 0}).astype("Int64")
    test_rows = make_applicants(3000, seed=1)
    search = FairSearch(
        configuration="Ridge() >> Cutoff(rate=0.6)",
        positive=1,
        incumbent="approved",
        rate=0.6,
        objectives=["auc", "impact_ratio"],
        test_data=(test_rows[features], test_rows["status"].map({"good": 1, "bad": 0})),
        folds=2,
        n_jobs=1,
        out=tmp_path / "run",
    ).fit(applicants[features], y, sensitive_features="race")
    assert search.classes_.tolist() == [0, 1]
    assert search.classes_.dtype.kind == "i"
    [stated] = search.front_.itertuples()
    decisions = search.predict(test_rows[features], model=stated.Index)
    assert decisions.mean() == pytest.approx(0.6, abs=0.03)
    assert stated.test_selection_rate == pytest.approx(decisions.mean(), abs=1e-6)
    ratio = demographic_parity_ratio(decisions, decisions, sensitive_features=test_rows["race"])
    assert stated.test_impact_ratio == pytest.approx(ratio, abs=1e-6)
    assert stated.test_swap_in_share == pytest.approx(
        1 - test_rows["approved"][decisions == 1].mean(), abs=1e-6
    )
    is_labeled = test_rows["status"].notna()
    probabilities = search.predict_proba(test_rows[features][is_labeled], model=stated.Index)[:, 1]
    assert probabilities.mean() == pytest.approx((test_rows["status"][is_labeled] == "good").mean(), abs=0.03)
    assert "Only the rows with an outcome" in (tmp_path / "run/report.html").read_text()


def build_incumbent_search(**options):
    return FairSearch(
        configuration="Ridge() >> Cutoff(rate=0.65)",
        incumbent="old_score",
        rate=0.65,
        objectives=["auc", "impact_ratio"],
        folds=2,
        n_jobs=1,
        **options,
    )


@pytest.mark.slow
def test_model_that_ranks_all_applicants_worse_is_no_alternative(make_applicants):
    frame = make_applicants(3000).assign(weak_score=lambda frame: frame["savings"] - 0.1 * frame["income"])
    is_good = frame["true_status"] == "good"
    assert metrics.roc_auc_score(is_good, frame["weak_score"]) < metrics.roc_auc_score(
        is_good, frame["old_score"]
    )
    search = build_incumbent_search().fit(
        frame[["weak_score", "old_score", "race"]], frame["status"], sensitive_features="race"
    )
    with pytest.raises(NoModelError, match="on the rows that both select"):
        search.pick()


@pytest.mark.slow
def test_report_draws_no_verdict_from_figures_that_the_incumbent_biases(make_applicants, tmp_path):
    frame = make_applicants(4000)
    build_incumbent_search(out=tmp_path / "run").fit(
        frame[["income", "savings", "old_score", "race"]], frame["status"], sensitive_features="race"
    )
    page = (tmp_path / "run/report.html").read_text()
    assert "The search found a less discriminatory alternative" in page
    assert "cannot confirm a gain in AUC" in page
    assert "worse in accuracy" not in page


def test_default_fold_count_goes_by_rows_with_an_outcome(applicants, monkeypatch):
    monkeypatch.setattr(splits, "_MEDIUM_TABLE_ROW_COUNT", 1400)
    every_outcome = applicants[COLUMNS].assign(status=applicants["true_status"])
    assert len(build_problem(every_outcome, folds=None).split.validation_folds) == 3
    assert len(build_problem(applicants[COLUMNS], folds=None).split.validation_folds) == 5


@pytest.mark.parametrize("sign", [1, -1])
def test_incumbent_direction_follows_the_rows_that_it_approved(applicants, sign):
    # Among the approved rows, this score ranks the outcomes backward.
    is_approved = applicants["approved"] == 1
    scores = applicants["old_score"].where(~is_approved, 10 - applicants["old_score"])
    problem = build_problem(applicants[COLUMNS].assign(score=sign * scores), incumbent="score")
    assert problem.incumbent.sign == sign


def test_incumbent_score_without_direction_is_refused(applicants):
    scores = np.random.default_rng(0).normal(size=len(applicants))
    with pytest.raises(InputError, match="unclear whether high or low"):
        build_problem(applicants[COLUMNS].assign(score=scores), incumbent="score")

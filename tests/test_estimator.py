import copy
import pickle
import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_info, threadpool_limits

import mogecash
from mogecash.utils.frames import as_frame
from mogecash.utils.process_state import preserve_process_state

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("shrink_module_generations")]

GRAMMAR = """<model> ::= <learner> >> Cutoff(rate=<real 0.05..0.95 step 0.05>, shift=<real 0..1 step 0.5>)
<learner> ::= Ridge() | LGBMClassifier(n_estimators=10, num_leaves=4)"""
NOISE_REASON = "The labels are noise, and no model as poor as a constant answer is picked."
WORDING_REASON = "It is refused, in words that name our options, not in scikit-learn's."
EXPECTED_FAILURES = {
    "check_classifiers_train": "Decisions are cut where the front says, not at a probability of a half.",
    "check_fit_idempotent": NOISE_REASON,
    "check_dtype_object": NOISE_REASON,
    "check_estimator_sparse_array": NOISE_REASON,
    "check_estimator_sparse_matrix": NOISE_REASON,
    "check_estimators_empty_data_messages": WORDING_REASON,
    "check_classifiers_regression_target": WORDING_REASON,
    "check_classifier_not_supporting_multiclass": WORDING_REASON,
    "check_fit2d_1sample": WORDING_REASON,
    "check_supervised_y_2d": "A column of labels is unambiguous, so it draws no warning.",
    "check_fit1d": "One column of X is a table of one feature.",
}


@pytest.fixture
def fair_search(tmp_path):
    """Return an unfitted search whose grammar has two fits."""
    grammar_path = tmp_path / "two_fits.bnf"
    grammar_path.write_text(GRAMMAR)
    return mogecash.FairSearch(
        grammar=grammar_path, population=2, generations=1, folds=2, front_size=4, n_jobs=1
    )


@pytest.mark.usefixtures("use_worker_processes")
def test_fair_search_matches_commands(
    quick_grammar, run_search, make_loan_data, invoke_cli, loan_csv, tmp_path
):
    frame = make_loan_data()
    run_directory = run_search("--folds", 2)
    fair_search = mogecash.FairSearch(
        grammar=quick_grammar, population=6, generations=1, folds=2, front_size=8, n_jobs=1
    )
    fair_search.fit(frame.drop(columns="loan"), frame["loan"], sensitive_features="sex")
    pd.testing.assert_frame_equal(
        fair_search.front_, pd.read_csv(run_directory / "front.csv", index_col="id")
    )
    model_id = fair_search.pick(max={"spd": 0.2})
    assert model_id == invoke_cli("pick", run_directory, "--max", "spd=0.2").stdout.strip()
    invoke_cli(
        "predict", run_directory, "--model", model_id, "--data", loan_csv, "--out", tmp_path / "out.csv"
    )
    fair_search.export(tmp_path / "model.skops")
    expected = pd.read_csv(tmp_path / "out.csv")["prediction"].tolist()
    assert fair_search.predict(frame).tolist() == expected
    assert mogecash.load(tmp_path / "model.skops").predict(frame).tolist() == expected
    assert mogecash.load(run_directory).predict(frame, model=model_id).tolist() == expected


@pytest.mark.parametrize("labels", [(0, 1), (True, False), (2.0, 7.0)])
def test_fit_accepts_arrays_and_keeps_label_type(fair_search, make_loan_data, labels):
    frame = make_loan_data()
    X, y = frame[["skill", "income"]].to_numpy(), np.where(frame["loan"] == "approve", *labels)
    fair_search.set_params(mode="aware", front_size=3).fit(X, y, sensitive_features=frame["sex"].to_numpy())
    predicted = fair_search.predict(X, sensitive_features=frame["sex"].to_numpy(), model="m01")
    margins = fair_search.decision_function(X, sensitive_features=frame["sex"].to_numpy(), model="m01")
    assert predicted.dtype == y.dtype
    assert (predicted == y).mean() > 0.7
    assert ((margins > 0) == (predicted == fair_search.classes_[1])).all()


def test_fair_search_supports_clone_and_cross_validation(fair_search, make_loan_data):
    frame = make_loan_data()
    with pytest.raises(NotFittedError):
        clone(fair_search).predict(frame)
    assert cross_val_score(fair_search, frame.drop(columns="loan"), frame["loan"], cv=2).min() > 0.65
    with pytest.raises(mogecash.InputError, match="one for each row"):
        fair_search.fit(frame.drop(columns="loan"), frame["loan"][:5])


def test_fit_rejects_misaligned_rows(fair_search, make_loan_data):
    frame = make_loan_data()
    with pytest.raises(mogecash.InputError, match="another order"):
        fair_search.fit(
            frame[["skill", "income"]], frame["loan"], frame["sex"].sample(frac=1, random_state=0)
        )


def test_fit_accepts_sparse_rows_numpy_scalars_and_dicts(fair_search, make_loan_data):
    frame = make_loan_data().dropna()
    X, y, sex = frame[["skill", "income"]].to_numpy(), frame["loan"].to_numpy(), frame["sex"].to_numpy()

    def fit_clone(rows):
        options = {"population": np.int64(2), "random_state": np.random.RandomState(0)}
        return clone(fair_search).set_params(**options).fit(rows, y, sex)

    dense = fit_clone(X)
    pd.testing.assert_frame_equal(fit_clone(csr_array(X)).front_, dense.front_)
    assert dense.predict({"x0": X[0, 0], "x1": X[0, 1]}) == dense.predict(X)[:1]
    assert (dense.predict({"x0": X[:, 0], "x1": X[:, 1]}) == dense.predict(X)).all()


def test_fit_withholds_one_hot_protected_columns(fair_search, make_loan_data):
    frame = make_loan_data().assign(loan=lambda f: f["loan"].where(f["race"] != "c", "deny"))
    columns = frame[["skill", "income", "race"]]
    fair_search.fit(pd.get_dummies(columns).to_numpy(float), frame["loan"], frame["race"].to_numpy())
    moved = pd.get_dummies(columns.assign(race=np.roll(frame["race"], 1))).to_numpy(float)
    for model in fair_search.front_.index:
        expected = fair_search.predict(pd.get_dummies(columns).to_numpy(float), model=model)
        assert (fair_search.predict(moved, model=model) == expected).all()


class WithGroups(mogecash.FairSearch):
    """Adapts to scikit-learn's checks, which give no groups, few rows, and columns that give the label away."""

    def fit(self, X, y):
        if y is None or len(np.asarray(y)) != len(as_frame(X)):
            return super().fit(X, y)
        rows = np.arange(len(np.asarray(y)) * 20) // 20
        frame = as_frame(X).iloc[rows].reset_index(drop=True)
        with patch("mogecash.data.leaks.find_target_leakage", return_value=[]):
            return super().fit(frame, np.asarray(y)[rows], np.arange(len(rows)) % 2)


def test_fair_search_passes_sklearn_estimator_checks(tmp_path):
    (tmp_path / "g.bnf").write_text("<m> ::= LogisticRegression()")
    options = {
        "grammar": str(tmp_path / "g.bnf"),
        "population": 2,
        "generations": 1,
        "test_size": 0,
        "folds": 2,
        "n_jobs": 1,
        "objectives": "accuracy",
    }
    results = check_estimator(
        WithGroups(**options), expected_failed_checks=EXPECTED_FAILURES, on_fail=None, on_skip=None
    )
    failed = {
        result["check_name"]: str(result["exception"])[:150]
        for result in results
        if result["status"] == "failed"
    }
    assert not failed, "\n".join(map(str, failed.items()))
    assert {
        result["check_name"] for result in results if result["status"] == "xfail"
    } <= EXPECTED_FAILURES.keys()
    assert sum(result["status"] == "passed" for result in results) > 25


@pytest.mark.filterwarnings("ignore:Some cells", "ignore:.*average cutoff")
def test_decision_function_of_one_row_matches_batch(run_search, make_loan_data):
    model, table = (
        mogecash.load(run_search("--mode", "aware", "--front-size", 4, "--folds", 2)),
        make_loan_data(60, 1).astype({"income": object}),
    )
    table.loc[:5, "job"] = [" Cook", None, "astronaut", "?", "PILOT.", ""]
    table.loc[6:11, "income"] = ["31,000", None, "n/a", np.inf, 10**30, True]
    table.loc[12:14, "sex"] = ["MALE", None, "other"]
    for name in model.front_.index[[0, -1]]:
        alone = [
            model.decision_function(table[index : index + 1], model=name)[0] for index in range(len(table))
        ]
        np.testing.assert_allclose(alone, model.decision_function(table, model=name), atol=1e-12)


def fit_ridge(frame, labels, **options):
    search = mogecash.FairSearch(configuration="Ridge()", folds=2, test_size=0, n_jobs=1, **options)
    return search.fit(frame.drop(columns="loan"), labels, "sex")


@pytest.fixture(scope="module")
def aware_run(make_loan_data, tmp_path_factory):
    frame = make_loan_data()
    frame.loc[:20, "hobby"] = 0.25
    run_directory = tmp_path_factory.mktemp("aware")
    fit_ridge(frame, frame["loan"], mode="aware", missing={"hobby": 0.25}, out=run_directory)
    return run_directory


def test_load_result_is_copyable_after_its_directory_is_deleted(aware_run, make_loan_data, tmp_path):
    frame = make_loan_data()[:50]
    expected = mogecash.load(aware_run).predict_proba(frame)
    run_directory = shutil.copytree(aware_run, tmp_path / "run")
    mogecash.load(run_directory).export(run_directory / "model.skops")
    predictors = [mogecash.load(run_directory), mogecash.load(run_directory / "model.skops")]
    shutil.rmtree(run_directory)
    for predictor in predictors:
        for duplicate in predictor, copy.deepcopy(predictor), pickle.loads(pickle.dumps(predictor)):
            np.testing.assert_array_equal(duplicate.predict_proba(frame), expected)
            duplicate.export(tmp_path / "again.skops")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"income": 30_000_000}, "'income': 1 out of range"),
        ({"income": "30000000"}, "'income': 1 out of range"),
        ({"income": 30}, "'income': 1 out of range"),
        ({"income": np.nan}, "'income': 1 blank"),
        ({"job": "astronaut"}, "'job': 1 unseen"),
        ({"sex": "other"}, "average cutoff"),
    ],
)
def test_predict_warns_about_one_odd_row(aware_run, make_loan_data, change, message):
    with warnings.catch_warnings(record=True, action="always") as caught:
        mogecash.load(aware_run).predict(make_loan_data()[:1].assign(**change))
    assert any(message in str(warning.message) for warning in caught)
    assert {warning.filename for warning in caught} == {__file__}


@pytest.mark.filterwarnings("error")
def test_predict_does_not_warn_about_new_rows_of_the_same_population(aware_run, make_loan_data):
    assert len(mogecash.load(aware_run).predict(make_loan_data(3000, seed=1))) == 3000


def test_predict_refuses_a_rescaled_column_unless_allowed(aware_run, make_loan_data):
    predictor = mogecash.load(aware_run)
    frame = make_loan_data(50).assign(income=lambda frame: 1000 * frame["income"])
    with pytest.raises(mogecash.InputError, match="'income' is outside its range"):
        predictor.predict(frame)
    with pytest.warns(UserWarning, match="'income': 50 out of range"):
        predictor.predict(frame, allow_changes=True)


@pytest.mark.filterwarnings("error")
def test_predict_proba_reads_a_missing_code_alone_as_in_a_batch(aware_run, make_loan_data):
    predictor = mogecash.load(aware_run)
    frame = make_loan_data()[:8]
    expected = predictor.predict_proba(frame.assign(hobby=[np.nan, np.nan, *frame["hobby"][2:]]))
    coded = frame.assign(hobby=[0.25, 0.25, *frame["hobby"][2:]])
    alone = [predictor.predict_proba(coded[index : index + 1])[0] for index in range(len(frame))]
    np.testing.assert_allclose(alone, expected, atol=1e-12)


@pytest.mark.parametrize("positive", ["gold,silver", ["gold", "silver"], ">=10"])
def test_score_merges_labels_as_fit_does(make_loan_data, positive):
    frame = make_loan_data()
    is_approved = frame["loan"] == "approve"
    grades = [[3, 7], [10, 15]] if positive == ">=10" else [["tin", "bronze"], ["gold", "silver"]]
    labels = np.array(grades)[is_approved.astype(int), np.arange(len(frame)) % 2]
    search = fit_ridge(frame, labels, positive=positive)
    is_selected = search.predict(frame) == (">=10" if positive == ">=10" else "gold,silver")
    assert search.score(frame, labels) == pytest.approx((is_selected == is_approved).mean())
    assert search.score(frame, labels, is_approved) == pytest.approx(is_selected[is_approved].mean())
    approved_labels = np.where(is_approved, labels, None)
    assert search.score(frame, approved_labels) == pytest.approx(is_selected[is_approved].mean())


def test_reasons_require_a_stated_positive_label(make_loan_data):
    frame = make_loan_data()
    search = fit_ridge(frame, (frame["loan"] == "deny").astype(int))
    with pytest.raises(mogecash.InputError, match="positive"):
        search.reasons(frame[:2])
    assert len(search.contributions(frame[:2])) == 2


def get_process_state():
    blas_threads = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
    return list(warnings.filters), blas_threads


def test_predict_from_threads_keeps_process_state(aware_run, make_loan_data):
    predictor = mogecash.load(aware_run)
    frame = pd.concat([make_loan_data()] * 3)
    expected = predictor.predict(frame).tolist()
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        state = get_process_state()
        results = list(pool.map(lambda _: predictor.predict(frame).tolist(), range(24)))
        assert get_process_state() == state
    assert results == [expected] * 24


def test_preserve_process_state_undoes_interleaved_library_calls():
    first_entered, second_entered, first_exited = Event(), Event(), Event()

    def call_library(entered, may_exit):
        with preserve_process_state(), warnings.catch_warnings(action="ignore"), threadpool_limits(3, "blas"):
            entered.set()
            assert may_exit.wait(30)

    state = get_process_state()
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(call_library, first_entered, second_entered)
        assert first_entered.wait(30)
        second = pool.submit(call_library, second_entered, first_exited)
        first.result()
        first_exited.set()
        second.result()
        assert get_process_state() == state

import itertools
from functools import cache

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.special import expit, logit

from mogecash.config.builder import build_config
from mogecash.data.table import Table
from mogecash.evaluation.cross_validator import CrossValidator
from mogecash.grammar import parse_phenotype
from mogecash.models.background import build_background_rows, summarize_background
from mogecash.models.contributions import compute_contributions
from mogecash.models.encoding import Encoder
from mogecash.models.fit import FoldEnsemble, FoldModel
from mogecash.workflows.problem_setup import prepare_problem

SCORECARD = "Scorecard(lines=[skill > 0 and hobby > 0.7, score > 620 or skill > 1, job == `Pilot.`])"


@pytest.fixture(scope="module")
def cross_validator(make_edge_case_data):
    config = build_config(target="loan", protected=("sex",), folds=1, test_size=0)
    return prepare_problem(Table.from_frame(make_edge_case_data()), config).cross_validator


def build_background(cross_validator: CrossValidator):
    return build_background_rows(summarize_background(cross_validator.matrix, cross_validator.schema))


def build_matrix(cross_validator: CrossValidator, frame):
    return cross_validator.schema.transform(Table.from_frame(frame))


def compute_shapley_values(fit: FoldEnsemble, row, background):
    """Return each column's mean marginal contribution to the score of `row`, relative to `background`."""
    column_indices = sorted(fit.get_column_indices(len(row)))
    # The only fit with many columns is linear, so that every order gives the same values.
    orders = list(itertools.permutations(column_indices)) if len(column_indices) < 5 else [column_indices]

    @cache
    def compute_mean_score(present_indices):
        mixed_rows = background.copy()
        mixed_rows[:, list(present_indices)] = row[list(present_indices)]
        return fit.predict_scores(mixed_rows).mean()

    totals = np.zeros(len(row))
    for order in orders:
        scores = [compute_mean_score(frozenset(order[:count])) for count in range(len(order) + 1)]
        totals[list(order)] += np.diff(scores)
    return totals / len(orders)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "phenotype",
    [
        "LGBMClassifier(n_estimators=30, min_data_per_group=5, cat_smooth=1)",
        "Decorrelate() >> LGBMRegressor(n_estimators=20)",
        "Decorrelate(strength=0.5) >> LinearSVC()",
        "KeepColumns(columns=(job, opened)) >> AdditiveRegressor()",
        pytest.param("SymbolicClassifier(population=24, generations=3)", marks=pytest.mark.slow),
        "SelectKBest(k=4) >> KNeighborsClassifier(n_neighbors=10, algorithm=brute)",
        "MLPClassifier(hidden_layer_sizes=(8, 4), max_iter=20)",
        "AddFeature(formula=[skill / hobby, log(score)]) >> LGBMRegressor(n_estimators=20)",
    ],
)
def test_compute_contributions_sums_to_score_in_any_batch(
    cross_validator: CrossValidator, make_edge_case_data, phenotype
):
    fit = cross_validator.fit(parse_phenotype(phenotype))
    matrix = build_matrix(cross_validator, make_edge_case_data(200, 1))
    background = build_background(cross_validator)
    baseline, values = compute_contributions(fit, matrix, background)
    np.testing.assert_allclose(baseline + values.sum(axis=1), fit.predict_scores(matrix), atol=1e-6)
    row_baseline, row_values = compute_contributions(fit, matrix[7:8], background)
    assert row_baseline == pytest.approx(baseline, abs=1e-6)
    np.testing.assert_allclose(row_values, values[7:8], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["inferred", "aware"])
def test_contributions_include_group_thresholds(fit_configuration, make_edge_case_data, mode):
    search = fit_configuration("Ridge() >> Cutoff(rate=0.4, shift=1)", mode=mode)
    frame = make_edge_case_data(200, 1)
    values = search.contributions(frame, model="m01")
    scores = 0.5 - search.decision_function(frame, model="m01")
    np.testing.assert_allclose(values.sum(axis=1), scores, atol=1e-6)
    np.testing.assert_allclose(search.contributions(frame[7:8], model="m01"), values[7:8], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "phenotype", [SCORECARD, "Ridge()", "KeepColumns(columns=(job, skill)) >> AdditiveRegressor()"]
)
def test_compute_contributions_matches_brute_force_shapley_values(
    cross_validator: CrossValidator, make_edge_case_data, phenotype
):
    fit = cross_validator.fit(parse_phenotype(phenotype))
    matrix = build_matrix(cross_validator, make_edge_case_data(8, 1))
    background = build_background(cross_validator)
    independent_rows = np.random.default_rng(0).permuted(np.tile(background, (10, 1)), axis=0)
    expected = [compute_shapley_values(fit, row, independent_rows) for row in matrix]
    np.testing.assert_allclose(compute_contributions(fit, matrix, background).values, expected, atol=0.01)


@pytest.mark.slow
def test_reasons_name_only_failed_condition_of_scorecard_line(fit_configuration, make_edge_case_data):
    frame = make_edge_case_data(2, 1).assign(skill=[2.0, -1], hobby=[-1.0, 2])
    reasons = fit_configuration("Scorecard(lines=[skill > 0 and hobby > 0.7])").reasons(frame, 2, model="m01")
    assert reasons.to_numpy().tolist() == [
        ["hobby", "", "hobby is -1, which is low", ""],
        ["skill", "", "skill is -1, which is low", ""],
    ]


def test_compute_contributions_is_proportional_to_lightgbm_values(
    cross_validator: CrossValidator, make_edge_case_data
):
    phenotype = "KeepColumns(columns=(skill, hobby)) >> LGBMClassifier(n_estimators=20)"
    fit = cross_validator.fit(parse_phenotype(phenotype))
    frame = make_edge_case_data(50, 1)
    [model] = fit.folds
    names = model.get_feature_names()
    features = frame[names].to_numpy(np.float32)
    raw_values = model.learner.predict(features, pred_contrib=True)
    raw_baseline = raw_values[:, 2:]
    probabilities = model.learner.predict_proba(features)[:, 1:]
    slopes = (probabilities - expit(raw_baseline)) / (logit(probabilities) - raw_baseline)
    _, values = compute_contributions(
        fit, build_matrix(cross_validator, frame), build_background(cross_validator)
    )
    column_indices = [cross_validator.schema.names.index(name) for name in names]
    np.testing.assert_allclose(values[:, column_indices], raw_values[:, :2] * slopes, atol=1e-6)


@pytest.mark.slow
def test_predict_writes_reasons_and_probabilities(invoke_cli, run_search, make_loan_data, tmp_path):
    grammar = """
        <model> ::= <learner> >> Cutoff(rate=<real 0.1..0.9 step 0.1>, average=2)
        <learner> ::= Ridge() | DecisionTreeClassifier(max_depth=3) | LGBMClassifier(n_estimators=5, num_leaves=4)
    """
    run_directory = run_search("--folds", 2, "--front-size", 3, grammar=grammar)
    input_path = tmp_path / "new.csv"
    output_path = tmp_path / "out.csv"
    make_loan_data(300, 1).to_csv(input_path, index=False)
    options = "--data", input_path, "--scores", "--probabilities", "--reasons", 5, "--out", output_path

    result = invoke_cli("predict", run_directory, *options, "--contributions")
    assert "The baseline is the average row" in result.output
    output = pd.read_csv(output_path)
    values = output.filter(like="contribution:").rename(columns=lambda name: name.partition(":")[2])
    np.testing.assert_allclose(values.sum(axis=1) + output["baseline"], output["score"], atol=1e-6)
    is_declined = output["prediction"] == "deny"
    assert output["reason1"].notna().equals(is_declined)
    is_lowered = is_declined & (values.min(axis=1) < -1e-7)
    assert output["reason1"][is_lowered].tolist() == values.idxmin(axis=1)[is_lowered].tolist()
    assert output["reason5"].isna().all()
    assert ((output["score"] > 0.5) == (output["prediction"] == "approve")).all()
    assert output.sort_values("score")["probability"].is_monotonic_increasing

    invoke_cli("predict", run_directory, *options, "--model", "all")
    assert {"m02", "m02_score", "m02_probability", "m02_reason1"} <= set(pd.read_csv(output_path))


def fit_lightgbm(learner_class, **params) -> tuple[FoldEnsemble, np.ndarray]:
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(300, 3)).astype(np.float32)
    y = matrix[:, 0] + matrix[:, 1] * matrix[:, 2] + rng.normal(size=300) > 0
    learner = learner_class(n_estimators=10, verbose=-1, n_jobs=1, **params).fit(matrix, y.astype(int))
    return FoldEnsemble([FoldModel(Encoder([None] * 3, ["a", "b", "c"], "native"), [learner])]), matrix


@pytest.mark.parametrize("learner_class", [LGBMClassifier, LGBMRegressor])
@pytest.mark.parametrize(
    "params",
    [
        {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1},
        *({"objective": name} for name in ("poisson", "xentropy", "cross_entropy_lambda", "binary", "l2")),
    ],
)
def test_compute_contributions_scales_lightgbm_values_to_score(learner_class, params):
    fit, matrix = fit_lightgbm(learner_class, **params)
    booster = fit.folds[0].learner.booster_
    baseline, values = compute_contributions(fit, matrix[:20], matrix)
    np.testing.assert_allclose(baseline + values.sum(axis=1), booster.predict(matrix[:20]), atol=1e-9)
    ratios = values / booster.predict(matrix[:20], pred_contrib=True)[:, :-1]
    assert (ratios > 0).all()
    np.testing.assert_allclose(ratios, ratios[:, [0, 0, 0]], rtol=1e-6)


def test_compute_contributions_falls_back_when_explainer_is_inexact(monkeypatch):
    fit, matrix = fit_lightgbm(LGBMRegressor, objective="poisson")
    monkeypatch.setattr("mogecash.models.explainers._INVERSE_LINKS", {})
    baseline, values = compute_contributions(fit, matrix[:20], matrix)
    assert baseline == pytest.approx(fit.predict_scores(matrix.mean(axis=0, keepdims=True))[0])
    np.testing.assert_allclose(baseline + values.sum(axis=1), fit.predict_scores(matrix[:20]), atol=1e-9)
    np.testing.assert_allclose(
        compute_contributions(fit, matrix[7:8], matrix).values, values[7:8], atol=1e-12
    )

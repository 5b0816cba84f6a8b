import shutil
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest

import mogecash
from mogecash.models.export import sql_arithmetic, sql_query, trial_rows
from mogecash.models.rules import DecisionRule
from mogecash.models.saved import ModelBundle

pytestmark = pytest.mark.slow

STORED_RUNS = Path(__file__).parents[1] / "storage"
SHIFTED_RIDGE = "Ridge() >> Cutoff(rate=0.4, shift=1)"
FORMULAS = (
    "[skill / hobby, log(skill) + sqrt(hobby), skill > 0.1 and not hobby <= 0.3 or blank(score), "
    "min(skill, hobby) * max(score, 600), where(skill != hobby, -skill ** 2, 1), clip(score, 500, 650), "
    "div(skill, hobby) + sigmoid(skill) * tanh(hobby) - exp(abs(skill))]"
)
BOOSTED_TREES = "LGBMClassifier(n_estimators=30, min_data_per_group=5, cat_smooth=1)"
RIDGE_WITH_FORMULAS = f"AddFeature(formula={FORMULAS}) >> Ridge()"
ADDITIVE_WITH_DATES = "KeepColumns(columns=(job, opened)) >> AdditiveRegressor()"
SQL_CONFIGURATIONS = [
    BOOSTED_TREES,
    "Decorrelate() >> LGBMRegressor(n_estimators=20)",
    "DropProxies(count=2) >> LogisticRegression()",
    "Decorrelate(strength=0.5) >> LinearSVC()",
    ADDITIVE_WITH_DATES,
    "DecisionTreeClassifier()",
    "SymbolicClassifier(population=24, generations=3)",
    "Scorecard(lines=[skill > 0.1 and hobby <= 0.7, blank(score), job != `Cöok (é)`])",
    RIDGE_WITH_FORMULAS,
    "GerryFairClassifier(max_iter=3, learner=boosted)",
]
ONNX_ONLY_CONFIGURATIONS = [
    "SelectKBest(k=4) >> KNeighborsClassifier(n_neighbors=10, algorithm=brute)",
    "KeepColumns(columns=(job, age)) >> KNeighborsClassifier(weights=distance) >> Cutoff(rate=0.2)",
    "MLPClassifier(hidden_layer_sizes=(8, 4), max_iter=20)",
    "Nystroem(n_components=20, gamma=0.05) >> LinearSVC()",
    "SVC(kernel=poly, gamma=0.1)",
    "SVC(kernel=sigmoid)",
    "MLPClassifier(hidden_layer_sizes=(3,), max_iter=20, activation=logistic) >> Cutoff(rate=0.4)",
]


@pytest.fixture(autouse=True)
def limit_trial_rows(monkeypatch):
    """Shorten the check that every export makes of itself. These tests compare the file with the model again."""
    monkeypatch.setattr(trial_rows, "ROW_COUNT", 80)


@pytest.fixture
def fit_model(fit_configuration):
    """Return a cached function that fits one configuration. All but three are fitted to the small table."""

    def fit_search(configuration, protected="sex", **options):
        needs_all_columns = (
            configuration in (BOOSTED_TREES, ADDITIVE_WITH_DATES) or options.get("mode") == "inferred"
        )
        return fit_configuration(configuration, protected, is_small=not needs_all_columns, **options)

    return fit_search


def export_file(model, directory, suffix):
    path = directory / f"model{suffix}"
    model.export(path, "m01")
    return path.read_bytes()


def assert_matches_predict(model, table, directory, runtimes, has_probability=True):
    """Assert that each of `runtimes` gives every row of `table` the outputs of `model`."""
    sign = 1 if str(model.classes_[1]) == model._models.target.positive_label else -1
    options = {"model": "m01", "allow_changes": True}
    scores = 0.5 + sign * model.decision_function(table, **options)
    predictions = model.predict(table, **options).astype(str).tolist()
    probabilities = model.predict_proba(table, **options)[:, max(sign, 0)] if has_probability else np.nan
    contents = {}
    for runtime in runtimes:
        suffix = ".onnx" if runtime.name == "onnx" else ".sql"
        if suffix not in contents:
            contents[suffix] = export_file(model, directory, suffix)
        result = runtime.score_rows(contents[suffix], table)
        np.testing.assert_allclose(result["score"], scores, atol=1e-6, err_msg=runtime.name)
        np.testing.assert_allclose(result["probability"], probabilities, atol=1e-5, err_msg=runtime.name)
        assert result["prediction"].tolist() == predictions, runtime.name


def replace_model(model, **fields):
    """Return a copy of `model` with other metadata `fields` for m01."""
    metadata = model._models.metadata
    models = {"m01": replace(metadata.models["m01"], **fields)}
    copy = mogecash.estimator.Predictor()
    vars(copy).update(vars(model))
    copy._models = ModelBundle(replace(metadata, models=models), model._models.get_estimator)
    return copy


@pytest.mark.parametrize("configuration", SQL_CONFIGURATIONS)
def test_export_matches_predict(
    fit_model, make_edge_case_data, tmp_path, sqlite, onnx_runtime, configuration
):
    assert_matches_predict(
        fit_model(configuration), make_edge_case_data(200, 1), tmp_path, [sqlite, onnx_runtime]
    )
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)


@pytest.mark.parametrize("engine", ["duckdb", "postgresql"])
@pytest.mark.parametrize("configuration", [BOOSTED_TREES, RIDGE_WITH_FORMULAS])
def test_sql_matches_predict_on_other_engines(
    fit_model, make_edge_case_data, tmp_path, request, engine, configuration
):
    assert_matches_predict(
        fit_model(configuration),
        make_edge_case_data(200, 1),
        tmp_path,
        [request.getfixturevalue(engine)],
    )


@pytest.mark.parametrize("configuration", ONNX_ONLY_CONFIGURATIONS)
def test_onnx_supports_steps_that_sql_rejects(
    fit_model, make_edge_case_data, tmp_path, onnx_runtime, configuration
):
    model = fit_model(configuration)
    assert_matches_predict(model, make_edge_case_data(200, 1), tmp_path, [onnx_runtime])
    with pytest.raises(mogecash.InputError, match=r"SQL cannot hold its \w+\. End `out` with \.onnx"):
        export_file(model, tmp_path, ".sql")
    assert not (tmp_path / "model.sql").exists()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("mode", "protected"),
    [("inferred", "race"), ("aware", ("sex", "race")), ("aware", "age>62"), ("aware", "age")],
)
def test_export_applies_thresholds_and_calibration_by_group(
    fit_model, make_edge_case_data, tmp_path, sqlite, onnx_runtime, mode, protected
):
    model = fit_model(SHIFTED_RIDGE, protected, mode=mode)
    assert model._models.get_rule("m01").offsets
    if mode == "aware":
        shifts = tuple(
            tuple(np.linspace(-0.1, 0.2, len(grouping.levels))) for grouping in model._models.groupings
        )
        calibration = replace(model._models.get_calibration("m01"), group_shifts=shifts)
        model = replace_model(model, calibration=calibration)
    table = make_edge_case_data(200, 1)
    table.loc[:9, ["sex", "age"]] = np.nan
    table.loc[5:15, "race"] = "unheard of"
    assert_matches_predict(model, table, tmp_path, [sqlite, onnx_runtime])


@pytest.mark.parametrize(
    "parameters", ["objective=poisson", "boosting_type=rf, subsample=0.5, subsample_freq=1"]
)
def test_export_applies_the_link_function_of_lightgbm(
    fit_model, make_edge_case_data, tmp_path, sqlite, parameters
):
    model = fit_model(f"KeepColumns(columns=(skill,)) >> LGBMRegressor(n_estimators=3, {parameters})")
    assert_matches_predict(model, make_edge_case_data(50, 1), tmp_path, [sqlite])


def test_export_decides_tied_votes_as_predict_does(fit_model, make_edge_case_data, tmp_path, runtime):
    model = fit_model("KeepColumns(columns=(skill, hobby)) >> RandomForestClassifier(n_estimators=4)")
    model = replace_model(model, rule=DecisionRule(threshold=0.5))
    table = make_edge_case_data(200, 1)
    assert np.count_nonzero(model.decision_function(table, model="m01") == 0) > 5
    assert_matches_predict(model, table, tmp_path, [runtime])


def test_export_rejects_a_tie_that_rounding_would_decide(fit_model, make_edge_case_data, tmp_path):
    model = fit_model("KeepColumns(columns=(job,)) >> LogisticRegression()")
    table = make_edge_case_data(5, 1).assign(job="Pilot.")
    tied_score = model._models.get_rule("m01").threshold - model.decision_function(table, model="m01")[0]
    model = replace_model(model, rule=DecisionRule(threshold=tied_score))
    with pytest.raises(mogecash.InputError, match="threshold lies on a score that many rows share"):
        export_file(model, tmp_path, ".sql")


def test_export_gives_no_decision_for_unreadable_cells(
    fit_model, make_edge_case_data, tmp_path, sqlite, onnx_runtime
):
    model = fit_model(SHIFTED_RIDGE, "race", mode="inferred")
    table = make_edge_case_data(3, 1).assign(opened=["2020-02-29 13:30", "2021-02-29", ""])
    for runtime, suffix in (sqlite, ".sql"), (onnx_runtime, ".onnx"):
        result = runtime.score_rows(export_file(model, tmp_path, suffix), table)
        assert result.isna().to_numpy().tolist() == [[False] * 3, [True] * 3, [False] * 3]


def test_sql_returns_each_row_beside_its_outputs(fit_model, make_edge_case_data, tmp_path, database):
    model = fit_model("KeepColumns(columns=(job,)) >> LogisticRegression()")
    names = ["prediction", "data", "scored", "row_key", "v0", "stage0"]
    table = make_edge_case_data(60, 1)[["job", "score"]].assign(**dict.fromkeys(names, "kept"))
    table = pd.concat([table, table], ignore_index=True)
    database.load_table(table)
    database.connection.execute("CREATE INDEX by_job ON data (job)")
    result = database.run_query(export_file(model, tmp_path, ".sql"))
    assert list(result) == [*table, "score", "probability", "prediction"]
    rows = result.iloc[:, :-3]
    pd.testing.assert_frame_equal(
        *(frame.sort_values(["job", "score"], ignore_index=True) for frame in (rows, table)),
        check_dtype=False,
    )
    assert result.iloc[:, -1].tolist() == model.predict(rows, model="m01").tolist()


@pytest.mark.parametrize(
    ("name", "separator", "dtype", "runtime_name"),
    [("format2", ",", None, "onnx_runtime"), ("format2-aware", ";", str, "sqlite")],
)
def test_export_gives_no_probability_without_calibration(
    tmp_path, request, name, separator, dtype, runtime_name
):
    model = mogecash.load(shutil.copy(STORED_RUNS / name / "m01.skops", tmp_path))
    table = pd.read_csv(STORED_RUNS / name / "people.csv", sep=separator, dtype=dtype)
    runtimes = [request.getfixturevalue(runtime_name)]
    assert_matches_predict(model, table, tmp_path, runtimes, has_probability=False)


def test_export_of_fit_that_a_library_cannot_load_asks_only_for_refit(tmp_path, monkeypatch):
    """scikit-learn 1.10 cannot load the trees of 1.9, though they still predict as plain arrays."""
    model = mogecash.load(STORED_RUNS / "format1" / "m01.skops")
    monkeypatch.setattr("mogecash.storage.fit_files.load_fits", lambda *_: None)
    with pytest.raises(mogecash.InputError, match=r"mogecash refit \S+ --data FILE$"):
        model.export(tmp_path / "model.sql")


def test_sqlite_joins_outputs_by_an_index(fit_model, make_edge_case_data, tmp_path, sqlite):
    sqlite.load_table(make_edge_case_data(5, 1))
    plan = sqlite.run_query(b"EXPLAIN QUERY PLAN " + export_file(fit_model(BOOSTED_TREES), tmp_path, ".sql"))
    assert "INDEX" in plan["detail"].iloc[-1]


def test_export_rejects_a_file_that_differs(fit_model, tmp_path, monkeypatch):
    monkeypatch.setitem(sql_arithmetic._TEMPLATES, "fill", "COALESCE({0}, 0 * {1})")
    with pytest.raises(mogecash.InputError, match="would differ from the model in"):
        export_file(fit_model(SHIFTED_RIDGE, "race", mode="inferred"), tmp_path, ".sql")
    assert not list(tmp_path.iterdir())


def test_export_rejects_sql_beyond_the_column_limit(fit_model, tmp_path, monkeypatch):
    monkeypatch.setattr(sql_query, "MAX_COLUMNS", 5)
    with pytest.raises(mogecash.InputError, match="columns at once, and PostgreSQL allows 5"):
        export_file(fit_model(BOOSTED_TREES), tmp_path, ".sql")


def test_export_rejects_an_unknown_suffix(invoke_cli, ridge_run, tmp_path):
    result = invoke_cli("export", ridge_run, "--model", "m01", "--out", tmp_path / "m.pkl", code=2)
    assert ".onnx for onnxruntime" in result.output
    assert not list(tmp_path.iterdir())
    result = invoke_cli("export", ridge_run, "--model", "m01", "--out", tmp_path / "m.SQL")
    assert "matched the model" in result.output


def test_onnx_converts_other_steps_with_skl2onnx(fit_model, make_edge_case_data, tmp_path, onnx_runtime):
    model = fit_model("PCA(n_components=3) >> GradientBoostingClassifier(n_estimators=3, max_depth=2)")
    try:
        import_module("skl2onnx")
    except ImportError:  # It trails scikit-learn.
        with pytest.raises(mogecash.InputError, match="skl2onnx cannot convert its PCA"):
            export_file(model, tmp_path, ".onnx")
    else:
        assert_matches_predict(model, make_edge_case_data(200, 1), tmp_path, [onnx_runtime])

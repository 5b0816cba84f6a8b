"""Perverse effects are named by default, and `--monotone auto` rules them out. The oracle is the generator."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import mogecash
from mogecash.config.builder import build_config
from mogecash.data.table import Table
from mogecash.evaluation.outcome_effects import ColumnEffect, ColumnLevels, fit_outcome_effects
from mogecash.grammar import parse_phenotype
from mogecash.report.page import build_template_context
from mogecash.storage.run_directory import RunDirectory
from mogecash.utils.errors import InputError
from mogecash.workflows.perverse_effects import _compute_corrected_z_score, _has_weak_evidence
from mogecash.workflows.problem_setup import prepare_problem

DEGREES = ["none", "bachelor, general", "master"]
OPTIONS = "--target", "hired", "--positive", "yes", "--protected", "group", "--rate", 0.4, "--folds", 2
TILT = "Tilt(toward=spd, strength=1.5)"
TOLERANCE = 1e-6


def make_hiring_data(row_count=3000, seed=0):
    """Return applicants of whom the minority has less skill, a lower degree, more blanks and a longer commute."""
    rng = np.random.default_rng(seed)
    is_minority = rng.random(row_count) < 0.4
    skill = rng.normal(size=row_count) - 0.8 * is_minority
    degree = np.digitize(rng.normal(size=row_count) - 1.2 * is_minority, [-0.8, 0.2])
    tenure = rng.integers(0, 41, row_count)
    is_blank = rng.random(row_count) < 0.03 + 0.1 * is_minority
    skill[is_blank] = 0
    logits = 1.2 * skill + 0.45 * degree - ((tenure - 20) / 12) ** 2 + 0.6
    return pd.DataFrame(
        {
            "group": np.where(is_minority, "b", "a"),
            "skill": np.where(is_blank, np.nan, skill.round(2)),
            "degree": np.array(DEGREES)[degree],
            "tenure": tenure,
            "commute": (rng.normal(15, 4, row_count) + 5 * is_minority).round(),
            "channel": rng.choice(["web", "fair", "post"], row_count),
            "hired": np.where(rng.random(row_count) < expit(logits), "yes", "no"),
        }
    )


def prepare_hiring_problem(table, **options):
    config = build_config(target="hired", positive="yes", protected="group", folds=1, **options)
    return prepare_problem(Table.from_frame(table), config)


def score_grid(problem, fit, column, values):
    """Return the (value, row) scores of `fit` for fresh rows, with each of `values` in `column`."""
    rows = make_hiring_data(60, seed=1)
    frame = pd.concat([rows.assign(**{column: value}) for value in values])
    matrix = problem.cross_validator.schema.transform(Table.from_frame(frame))
    return fit.predict_scores(matrix).reshape(len(values), -1)


@pytest.fixture(scope="module")
def hiring_csv(tmp_path_factory):
    """Return a table in which a tenth of the rows have no outcome."""
    table = make_hiring_data()
    table.loc[::10, "hired"] = None
    path = tmp_path_factory.mktemp("hiring") / "hiring.csv"
    table.to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def tilted_run(run_search, hiring_csv):
    grammar = f"<m> ::= {TILT} >> Ridge() >> Cutoff(rate=0.4)"
    return RunDirectory(run_search("--data", hiring_csv, *OPTIONS, grammar=grammar))


@pytest.fixture(scope="module")
def auto_problem():
    return prepare_hiring_problem(make_hiring_data(), monotone="auto")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Some cells")
def test_named_effects_match_the_generator_and_fresh_rows(tilted_run):
    [model] = tilted_run.front.models
    effects = {effect.column: effect for effect in model.perverse_effects}
    kinds = {column: effect.kind for column, effect in effects.items()}
    assert kinds == {"commute": "unsupported", "degree": "reversed", "skill": "reversed"}
    assert DEGREES.index(effects["degree"].to_value) < DEGREES.index(effects["degree"].from_value)
    assert (effects["skill"].to_value or 0) < (effects["skill"].from_value or 0)  # A blank stands for 0.
    predictor = mogecash.load(tilted_run.path)
    rows = make_hiring_data(4000, seed=1)
    for effect in model.perverse_effects:
        for value, rate in (effect.from_value, effect.from_rate), (effect.to_value, effect.to_rate):
            changed_rows = rows.assign(**{effect.column: value})
            decisions = predictor.predict(changed_rows, model=model.id, allow_changes=True)
            assert np.mean(decisions == "yes") == pytest.approx(rate, abs=0.04)


@pytest.mark.slow
def test_pick_and_report_name_the_effect_with_its_size(tilted_run, invoke_cli):
    effect = next(item for item in tilted_run.front.models[0].perverse_effects if item.column == "commute")
    expected = (
        f"A higher commute ({effect.to_value:g} in place of {effect.from_value:g}) raises the selection rate from "
        f"{effect.from_rate:.0%} to {effect.to_rate:.0%}, and does not predict the outcome."
    )
    assert expected in invoke_cli("pick", tilted_run.path).stderr
    assert expected in build_template_context(tilted_run)["perverse_effects"]["m01"].details


@pytest.mark.slow
def test_python_pick_warns_of_the_effects_in_its_table(tilted_run):
    predictor = mogecash.load(tilted_run.path)
    with pytest.warns(UserWarning, match="A higher commute"):
        model_id = predictor.pick()
    assert "commute" in predictor.perverse_effects_.loc[[model_id], "column"].tolist()


@pytest.mark.slow
def test_untilted_model_has_no_perverse_effect(ridge_run):
    assert {model.perverse_effects for model in RunDirectory(ridge_run).front.models} == {()}


@pytest.mark.slow
def test_stored_run_of_an_earlier_format_is_reported_as_unchecked():
    run = RunDirectory(Path(__file__).parents[1] / "storage/format3/run")
    assert "not checked" in build_template_context(run)["perverse_effects"]["m01"].headline


def make_column_effect(log_odds, standard_error):
    """Return the effect of categories with `log_odds`, whose differences all have `standard_error`."""
    levels = ColumnLevels(0, False, np.arange(len(log_odds), dtype=np.float32), False)
    return ColumnEffect(levels, np.array(log_odds), np.eye(len(log_odds)) * standard_error**2 / 2)


def test_corrected_z_score_limits_chance_differences_over_columns_and_models():
    z_score = _compute_corrected_z_score([make_column_effect([0.0] * 5, 1)] * 7, model_count=30)
    levels = np.random.default_rng(0).normal(scale=0.5**0.5, size=(1000, 7 * 30, 5))
    assert 0.02 < np.mean(np.ptp(levels, axis=2).max(axis=1) > z_score) < 0.065


@pytest.mark.parametrize(
    ("difference", "standard_error", "expected"), [(0.66, 0.3, True), (0.3, 0.3, False), (0.11, 0.05, False)]
)
def test_weak_evidence_needs_significance_and_material_size(difference, standard_error, expected):
    assert _has_weak_evidence(make_column_effect([0, difference], standard_error)) is expected


def test_column_that_repeats_a_predictor_is_told_from_a_proxy():
    table = make_hiring_data()
    table["degree_years"] = table["degree"].map(dict(zip(DEGREES, [10, 16, 18], strict=True)))
    # It correlates with a predictor, but cannot replace it.
    table["typing_speed"] = (
        table["skill"].fillna(0) + np.random.default_rng(1).normal(size=len(table))
    ).round(1)
    cross_validator = prepare_hiring_problem(table).cross_validator
    names = cross_validator.schema.names
    reference = fit_outcome_effects(cross_validator.matrix, cross_validator.schema, cross_validator.labels)
    predictive_indices = reference.find_predictive_columns()
    repeating_names = [
        name
        for index, name in enumerate(names)
        if index not in predictive_indices and reference.is_redundant_column(index, predictive_indices)
    ]
    assert repeating_names in (["degree"], ["degree_years"])


def test_auto_leaves_out_the_columns_without_effect(auto_problem):
    assert set(auto_problem.cross_validator.schema.names) == {"skill", "degree", "tenure"}
    assert auto_problem.roles.excluded_columns["commute"] == "no clear effect of its own"


@pytest.mark.parametrize(
    "learner",
    ["Ridge()", "LGBMRegressor(n_estimators=20, num_leaves=6)", "DecisionTreeClassifier(max_depth=6)"],
)
def test_auto_keeps_directions_peaks_and_category_orders_under_a_tilt(auto_problem, learner):
    fit = auto_problem.cross_validator.fit(parse_phenotype(f"{TILT} >> {learner}"))
    for column, values in {"skill": np.linspace(-3, 3, 7), "degree": DEGREES}.items():
        assert np.diff(score_grid(auto_problem, fit, column, values), axis=0).min() > -TOLERANCE
    for values in (0, 5, 10, 15), (40, 35, 30, 25):
        steps = np.diff(score_grid(auto_problem, fit, "tenure", values), axis=0)
        assert steps.min() > -TOLERANCE
        assert steps.max() > 0
    lowest, blank, highest = score_grid(auto_problem, fit, "skill", [-2, np.nan, 2])
    assert (lowest <= blank + TOLERANCE).all()
    assert (blank <= highest + TOLERANCE).all()


def test_auto_gives_no_points_to_a_rule_without_a_direction(auto_problem):
    configuration = parse_phenotype("Scorecard(lines=[skill > 0, tenure > 30, degree == 'master'])")
    assert auto_problem.cross_validator.find_unsupported_step(configuration) is None
    card = auto_problem.cross_validator.fit(configuration).describe_scorecard(
        0.5, auto_problem.cross_validator.schema
    )
    assert [text for text, _ in card["lines"]] == ["skill > 0"]


def test_auto_yields_to_explicit_items():
    problem = prepare_hiring_problem(make_hiring_data(), monotone=["auto", {"commute": -1, "channel": 0}])
    validator = problem.cross_validator
    assert dict(zip(validator.schema.names, validator.directions, strict=True)) == {
        "skill": 1, "degree": 0, "tenure": 0, "commute": -1, "channel": 0,
    }  # fmt: skip
    assert validator.schema.names.index("channel") not in validator.shapes.recodings


def test_auto_keeps_one_of_two_redundant_columns():
    table = make_hiring_data()
    table["school_years"] = table["degree"].map(dict(zip(DEGREES, (10, 15, 17), strict=True)))
    features = prepare_hiring_problem(table, monotone="auto").roles.features
    assert len({"degree", "school_years"} & set(features)) == 1


def test_auto_finds_a_peak_among_many_noise_columns():
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 30))).add_prefix("noise")
    features = prepare_hiring_problem(make_hiring_data(600).join(noise), monotone="auto").roles.features
    assert {"skill", "tenure"} <= set(features)
    assert sum(name.startswith("noise") for name in features) <= 1


def test_auto_rejects_a_table_without_any_effect():
    with pytest.raises(InputError, match="no feature with a clear effect"):
        prepare_hiring_problem(make_hiring_data()[["group", "channel", "hired"]], monotone="auto")


@pytest.mark.parametrize("learner", ["Ridge()", "LGBMRegressor(n_estimators=20)", "BinnedScorecard()"])
def test_category_order_holds_against_the_data(learner):
    order = [DEGREES[1], DEGREES[0], DEGREES[2]]
    problem = prepare_hiring_problem(make_hiring_data(), monotone={"degree": order})
    scores = score_grid(problem, problem.cross_validator.fit(parse_phenotype(learner)), "degree", order)
    assert np.diff(scores, axis=0).min() > -TOLERANCE
    assert (scores[-1] > scores[0]).any()


@pytest.mark.parametrize(
    ("monotone", "message"),
    [
        ("degree=none,mastr", "no category of 'degree'. Did you mean master"),
        ("degree=none,master,none", "twice"),
        ("tenure=1,2", "holds numbers"),
        ("skill=+,skill=-", "two different directions"),
    ],
)
def test_monotone_rejects_items_that_do_not_suit_the_table(monotone, message):
    with pytest.raises(InputError, match=message):
        prepare_hiring_problem(make_hiring_data(300), monotone=monotone)


@pytest.mark.slow
def test_auto_run_has_no_perverse_effect_and_refits_alike(run_search, invoke_cli, hiring_csv, tmp_path):
    grammar = f"<m> ::= {TILT} >> Ridge() >> Cutoff(rate=0.4, shift=<real 0..1 step 0.5>)"
    options = "--data", hiring_csv, *OPTIONS, "--monotone", "auto", "--mode", "inferred"
    path = run_search(*options, grammar=grammar)
    assert {model.perverse_effects for model in RunDirectory(path).front.models} == {()}
    rows = make_hiring_data(200, seed=1).drop(columns="commute")
    expected = mogecash.load(path).decision_function(rows, model="m01")
    copy = shutil.copytree(path, tmp_path / "run")
    invoke_cli("refit", copy, "--data", hiring_csv)
    np.testing.assert_array_equal(mogecash.load(copy).decision_function(rows, model="m01"), expected)
    invoke_cli("export", copy, "--model", "m01", "--out", tmp_path / "model.sql")

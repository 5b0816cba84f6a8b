"""Whole searches: real fits, starting genomes, ensembles, convergence, reproducibility and the grammar's limits."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import mogecash
from mogecash.config.builder import build_config
from mogecash.data.table import Table
from mogecash.evaluation.records import decode_evaluation
from mogecash.examples import GRAMMAR_DIRECTORY
from mogecash.grammar import parse_phenotype
from mogecash.search import scheduler
from mogecash.storage.journal_schema import EvaluationEvent
from mogecash.storage.model_files import load_models
from mogecash.storage.run_directory import RunDirectory
from mogecash.workflows.problem_setup import prepare_problem

pytestmark = pytest.mark.slow

VALUES_BY_LEARNER_TEMPLATE = {
    "Ridge(alpha={})": (1, 10, 100),
    "LogisticRegression(C={})": (0.01, 1),
    "DecisionTreeClassifier(max_depth={}, min_samples_leaf=10)": (4, 6),
    "Tilt(strength={}) >> Ridge()": (0.5, 1, 1.5),
}
AVERAGING_GRAMMAR = """
<model> ::= <learner> >> <rule> | Tilt(toward=<gap>, strength=<real 0.5..2 step 0.5>) >> <learner> >> <rule>
<learner> ::= Ridge(alpha=<log 1..100>) | DecisionTreeClassifier(max_depth=<int 2..5>, min_samples_leaf=20)
<gap> ::= spd | aod
<rule> ::= Cutoff(rate=<real 0.01..0.99 step 0.01>, shift=<real -0.5..2 step 0.25>, toward=<gap>, average=2)
"""
RIDGE_GRAMMAR = "<m> ::= Ridge(alpha=<int 1..999>) >> Cutoff(rate=<real 0.02..0.98 step 0.02>)"


class CutoffSpec(NamedTuple):
    """The Cutoff step that an alternative ends with. Without `rates`, it has none."""

    rates: tuple[float, ...] = ()
    max_members: int = 1


def read_evaluated_names(run: RunDirectory, *stages):
    return [event.name for event in run.read_events(EvaluationEvent) if event.stage in stages]


def sample_alternatives(rng):
    """Return four random pairs of a learner's template and a CutoffSpec."""
    cutoffs = [CutoffSpec()]
    for _ in range(2):
        first_percent = int(rng.integers(20, 60))
        percents = np.arange(first_percent, first_percent + rng.integers(1, 15))
        cutoffs.append(CutoffSpec(tuple(percents / 100), int(rng.integers(1, 4))))
    templates = list(VALUES_BY_LEARNER_TEMPLATE)
    return [
        (templates[index], cutoffs[rng.choice(3, p=[0.2, 0.5, 0.3])])
        for index in rng.choice(len(templates), 4)
    ]


def format_grammar(alternatives):
    start_alternatives = []
    rules = []
    for index, (template, cutoff) in enumerate(alternatives):
        text = template.format(f"<value{index}>")
        rules.append(f"<value{index}> ::= {' | '.join(map(str, VALUES_BY_LEARNER_TEMPLATE[template]))}")
        if cutoff.rates:
            text += f" >> Cutoff(rate=<rate{index}>, average={cutoff.max_members})"
            rules.append(f"<rate{index}> ::= {' | '.join(map(str, cutoff.rates))}")
        start_alternatives.append(text)
    return "\n".join([f"<m> ::= {' | '.join(start_alternatives)}", *rules])


def find_allowed_cutoffs(member_text, alternatives):
    """Return the CutoffSpecs of the `alternatives` that can yield the chain `member_text`."""
    return {
        cutoff
        for template, cutoff in alternatives
        if member_text in map(template.format, VALUES_BY_LEARNER_TEMPLATE[template])
    }


@pytest.mark.usefixtures("shrink_generations")
@pytest.mark.parametrize("seed", range(6))
def test_front_holds_only_models_that_grammar_can_yield(execute_search, seed):
    alternatives = sample_alternatives(np.random.default_rng(seed))
    mode = ["blind", "inferred", "aware"][seed % 3]
    # With one fold nothing is refitted, so a tree's tied scores cannot move it off the rate that was searched.
    run = RunDirectory(
        execute_search(format_grammar(alternatives), generations=2, folds=1, mode=mode, front_size=8)
    )
    for model in run.front.models:
        scorer_text, _, cutoff_text = model.configuration.partition(" >> Cutoff")
        member_texts = re.findall(r"\[(.*?)\]", scorer_text) or [scorer_text]
        shared_cutoffs = set.intersection(
            *(find_allowed_cutoffs(text, alternatives) for text in member_texts)
        )
        allowed_rates = [cutoff.rates for cutoff in shared_cutoffs if len(member_texts) <= cutoff.max_members]
        if cutoff_text:
            rate = float(cutoff_text.strip("(rate=)"))
            assert any(rate in rates for rates in allowed_rates)
            assert model.get_value("val", "selection_rate") == pytest.approx(rate, abs=0.0101)
        else:
            assert () in allowed_rates


def test_search_fails_if_tied_scores_rule_out_only_rate(run_search):
    grammar_text = "<m> ::= DecisionTreeClassifier(max_depth=1) >> Cutoff(rate=0.95)"
    result = run_search(grammar=grammar_text, code=3)
    assert "tied scores" in result.stderr


@pytest.mark.usefixtures("skip_report")
def test_first_generation_tries_and_counts_every_learner(
    invoke_cli, make_loan_data, tmp_path, force_screening, set_warm_start, shrink_generations
):
    set_warm_start(["LogisticRegression(C=0.1)"])
    make_loan_data(600).to_csv(tmp_path / "loans.csv", index=False)
    stdout = invoke_cli(
        *("run", "--data", tmp_path / "loans.csv", "--out", tmp_path / "run"),
        *("--population", 12, "--generations", 1, "--folds", 1, "--front-size", 1, "--jobs", 1),
    ).stdout
    grammar_text = (GRAMMAR_DIRECTORY / "cash.bnf").read_text()
    learner_names = set(re.findall(r"\b(\w+(?:Classifier|Regress\w+|SVC|Ridge)|Ridge)\(", grammar_text))
    learner_names -= {"ExtraTreesClassifier"}  # It appears only in a comment.
    assert len(learner_names) == 10
    evaluated_names = read_evaluated_names(RunDirectory(tmp_path / "run"), "fit", "screen")
    for learner_name in learner_names:
        table_row = re.search(rf"^{learner_name}((?: +\d+){{4}})", stdout, re.MULTILINE)
        bred_count, screened_count, fitted_count, failed_count = map(int, table_row[1].split())
        evaluation_count = sum(f"{learner_name}(" in name for name in evaluated_names)
        assert bred_count > 0
        assert screened_count + fitted_count == evaluation_count > 0
        assert failed_count == 0


def test_search_starts_from_nearest_genomes_in_grammar(execute_search, set_warm_start):
    set_warm_start(["Ridge(alpha=30.0)", "Tilt(toward=spd, strength=1.5) >> Ridge(alpha=30.0)"])
    grammar_text = """<m> ::= <l> | Tilt(toward=spd, strength=<real 0..1 step 0.1>) >> <l>
    <l> ::= Ridge(alpha=<int 1..999>)"""
    run = RunDirectory(execute_search(grammar_text, population=2, objectives="accuracy,spd"))
    assert set(read_evaluated_names(run, "fit")) == {
        "Ridge(alpha=30)",
        "Tilt(strength=1.0, toward=spd) >> Ridge(alpha=30)",
    }


@pytest.fixture(scope="module")
def averaging_run_directory(execute_search):
    return execute_search(AVERAGING_GRAMMAR, folds=2, front_size=8)


def test_average_scores_equal_weighted_mean_of_members(averaging_run_directory, make_loan_data):
    models = load_models(averaging_run_directory)
    predictor = mogecash.load(averaging_run_directory)
    frame = make_loan_data(50, seed=1)
    matrix = models.schema.transform(Table.from_frame(frame))
    weights_by_model = {model_id: models.compute_fit_weights(model_id) for model_id in models.model_ids}
    averages = {model_id: weights for model_id, weights in weights_by_model.items() if len(weights) > 1}
    assert averages
    for model_id, weights in averages.items():
        assert len(weights) == 2
        assert sum(weights.values()) == pytest.approx(1)
        mean_scores = np.array([*weights.values()]) @ [
            models.get_estimator(name).predict_scores(matrix) for name in weights
        ]
        # The favourable label, "approve", is the first class, so `decision_function` negates the margins.
        margins = -predictor.decision_function(frame, model=model_id)
        assert margins == pytest.approx(mean_scores - models.get_rule(model_id).threshold)


def test_front_is_invariant_to_column_order(averaging_run_directory, execute_search, make_loan_data):
    frame = make_loan_data(600).iloc[:, ::-1]
    reversed_run_directory = execute_search(AVERAGING_GRAMMAR, frame, target="loan", folds=2, front_size=8)
    expected = pd.read_csv(averaging_run_directory / "front.csv")
    assert pd.read_csv(reversed_run_directory / "front.csv").equals(expected)


@pytest.mark.usefixtures("shrink_generations")
def test_averages_exclude_slow_predictors_unless_all_are_slow(execute_search, monkeypatch):
    def list_averaged_names(learners):
        grammar_text = f"<m> ::= <l> >> Cutoff(rate=<real 0.1..0.9 step 0.1>, average=3)\n<l> ::= {learners}"
        return " ".join(
            read_evaluated_names(RunDirectory(execute_search(grammar_text, front_size=3)), "sweep")
        )

    neighbors = "KNeighborsClassifier(n_neighbors=30) | KNeighborsClassifier(n_neighbors=50)"
    neighbors_and_linear = f"{neighbors} | Ridge() | LogisticRegression()"
    assert "KNeighbors" in list_averaged_names(neighbors_and_linear)
    monkeypatch.setattr("mogecash.evaluation.cost._MAX_STORED_ROWS", 100)
    averaged_names = list_averaged_names(neighbors_and_linear)
    assert "Ridge" in averaged_names
    assert "KNeighbors" not in averaged_names
    assert "KNeighbors" in list_averaged_names(neighbors)


@pytest.mark.usefixtures("shrink_generations", "split_every_fit")
def test_overlapping_generations_give_same_front_across_jobs_and_resume(
    execute_search, force_screening, surrogate_spy, set_warm_start, tmp_path, monkeypatch
):
    set_warm_start([])
    monkeypatch.setattr(scheduler, "LONG_SEARCH_TRIAL_COUNT", 20)
    grammar_text = """
    <m> ::= Tilt(strength=<real 0..2 step 0.01>) >> <l> >> Cutoff(rate=<real 0.1..0.9 step 0.1>, average=3)
    <l> ::= Ridge(alpha=<int 1..999>) | DecisionTreeClassifier(max_depth=<int 2..9>)"""

    def search_front(run_name, generations, jobs):
        surrogate_spy.reset_mock()
        options = {"population": 5, "front_size": 10, "generations": generations, "jobs": jobs}
        run_directory = execute_search(grammar_text, None, tmp_path / run_name, folds=3, **options)
        run = RunDirectory(run_directory)
        assert list(run.read_progress()) == list(range(1, generations + 1))
        screened_names = set(read_evaluated_names(run, "screen"))
        assert 0 < len(screened_names.intersection(read_evaluated_names(run, "fit"))) < len(screened_names)
        assert surrogate_spy.called
        return (run.path / "front.csv").read_text()

    expected_front = search_front("uninterrupted", generations=7, jobs=3)
    assert search_front("resumed", generations=4, jobs=1) != expected_front
    assert search_front("resumed", generations=7, jobs=1) == expected_front


def test_promoted_trial_has_same_results_as_unscreened_one(execute_search, force_screening):
    grammar_text = """
    <m> ::= <l> >> Cutoff(rate=<real 0.1..0.9 step 0.1>)
    <l> ::= AdditiveRegressor(alpha=<int 1..30>) | DecisionTreeClassifier(max_depth=<int 2..20>, max_features=2)"""

    def search_candidates(**options):
        """Return the candidates of each full fit, and the names of the screened trials."""
        run = RunDirectory(
            execute_search(grammar_text, folds=3, front_size=1, starting_genomes=False, **options)
        )
        fits = [event for event in run.read_events(EvaluationEvent) if event.stage == "fit"]
        candidates = {event.name: decode_evaluation(event).candidates for event in fits}
        return candidates, set(read_evaluated_names(run, "screen"))

    promoted_candidates, screened_names = search_candidates()
    unscreened_candidates, no_names = search_candidates(screening=False)
    assert not no_names
    assert promoted_candidates
    assert promoted_candidates.keys() <= screened_names == unscreened_candidates.keys()
    assert promoted_candidates.items() <= unscreened_candidates.items()


@pytest.mark.usefixtures("shrink_generations")
@pytest.mark.parametrize(
    "options", [{"ge": ("selection=lexicase",)}, {"ge": ("selection=flex",)}, {"rate": 0.4}], ids=str
)
def test_surrogate_and_screening_work_with_option(execute_search, force_screening, surrogate_spy, options):
    run = RunDirectory(execute_search(RIDGE_GRAMMAR, population=10, generations=2, front_size=2, **options))
    assert surrogate_spy.called
    assert len(read_evaluated_names(run, "screen")) > 10
    assert run.front.models


def test_configuration_is_the_only_fit_and_model(execute_search):
    configuration = "Ridge(alpha=3) >> Cutoff(rate=0.4)"
    run = RunDirectory(execute_search(None, configuration=configuration))
    assert read_evaluated_names(run, "screen", "fit", "sweep") == ["Ridge(alpha=3)"]
    assert [model.configuration for model in run.front.models] == [configuration]


def test_rare_label_makes_balanced_accuracy_primary_objective(execute_search, make_loan_data):
    frame = make_loan_data(2000)
    frame = frame[(frame["loan"] == "approve") | (frame.index % 20 == 0)]
    run_directory = execute_search(RIDGE_GRAMMAR, frame, lower_bounds={"impact_ratio": 0.8}, folds=2)
    assert RunDirectory(run_directory).front.objectives[0] == "balanced_accuracy"
    rare_label_predictions = mogecash.load(run_directory).predict(frame[frame["loan"] == "deny"])
    assert (rare_label_predictions == "deny").mean() > 0.4
    explicit_run = RunDirectory(execute_search(RIDGE_GRAMMAR, frame, objectives="accuracy"))
    assert explicit_run.front.objectives == ("accuracy",)


@pytest.mark.usefixtures("shrink_generations")
def test_validation_gaps_are_no_smaller_than_unadjusted_gaps(execute_search):
    front = RunDirectory(execute_search(AVERAGING_GRAMMAR, mode="inferred", folds=2, front_size=12)).front
    group_indicators = front.contingency_tables["val"].get_group_indicators(0)
    row_counts = group_indicators @ front.contingency_tables["val"].sizes.T  # By group and label.
    for model in front.models:
        selected_counts = group_indicators @ np.array(model.selected_counts["val"]).T
        unadjusted_spd = np.ptp(selected_counts.sum(axis=1) / row_counts.sum(axis=1))
        unadjusted_aod = np.ptp(selected_counts / row_counts, axis=0).mean()
        assert model.get_value("val", "spd") >= unadjusted_spd - 1e-6
        assert model.get_value("val", "aod") >= unadjusted_aod - 1e-6


@pytest.mark.usefixtures("skip_report", "shrink_generations")
def test_search_without_budget_converges_and_can_be_extended(invoke_cli, loan_csv, quick_grammar, tmp_path):
    arguments = (
        *("run", "--data", loan_csv, "--grammar", quick_grammar, "--out", tmp_path),
        *("--population", 8, "--folds", 1, "--front-size", 1, "--jobs", 1),
    )
    assert "stopped improving" in invoke_cli(*arguments).stdout
    metadata = RunDirectory(tmp_path).metadata
    assert metadata.stop_reason == "converged"
    expected_learners = {"Ridge", "LogisticRegression", "DecisionTreeClassifier", "LGBMClassifier"}
    assert set(metadata.summary.trial_counts_by_learner) == expected_learners

    generation_count = metadata.summary.generation + 2
    invoke_cli(*arguments, "--resume", "--generations", generation_count)
    assert RunDirectory(tmp_path).metadata.summary.generation == generation_count


def test_search_without_starting_genomes_runs_six_generations_or_more(execute_search):
    run = RunDirectory(
        execute_search(RIDGE_GRAMMAR, population=2, generations=None, starting_genomes=False, front_size=1)
    )
    assert run.metadata.summary.generation >= 6


@pytest.fixture
def wide_frame(monkeypatch):
    """Return a table of 42 features, of which only c7 and c30 bear on the label. Over 40 are made to count as wide."""
    monkeypatch.setattr("mogecash.evaluation.cross_validator.WIDE_TABLE_COLUMN_COUNT", 40)
    for name, count in ("_COUNT_BY_GAIN", 10), ("_COUNT_BY_LABEL", 6), ("_COUNT_BY_GROUP", 3):
        monkeypatch.setattr(f"mogecash.evaluation.feature_preselection.{name}", count)
    rng = np.random.default_rng(0)
    row_count = 600
    features = pd.DataFrame(rng.normal(size=(row_count, 42)).round(2)).add_prefix("c")
    sex = rng.choice(["f", "m"], row_count)
    merit = features["c7"].abs() + features["c30"] + rng.normal(size=row_count) / 2
    return features.assign(sex=sex, y=np.where(merit > 0.8, "good", "bad"))


def test_wide_table_preselects_columns_for_trees_but_not_linear_models(wide_frame):
    cross_validator = prepare_problem(Table.from_frame(wide_frame), build_config(folds=2)).cross_validator

    def collect_fold_inputs(phenotype):
        return [set(fold.encoder.names) for fold in cross_validator.fit(parse_phenotype(phenotype)).folds]

    first_fold_inputs, second_fold_inputs = collect_fold_inputs("LGBMClassifier(n_estimators=10)")
    assert {"c7", "c30"} <= first_fold_inputs & second_fold_inputs
    assert first_fold_inputs != second_fold_inputs  # Each fold selects by its own training rows.
    assert len(first_fold_inputs) <= 19
    assert len(collect_fold_inputs("Ridge()")[0]) == 42


@pytest.mark.parametrize("learner", ["LGBMClassifier(n_estimators=10)", "Ridge()"])
def test_wide_model_scores_single_row_like_whole_table(execute_search, wide_frame, learner):
    frame = wide_frame[:200]
    predictor = mogecash.load(execute_search(f"<m> ::= {learner}", frame, folds=2, test_size=0.0))
    np.testing.assert_allclose(
        predictor.decision_function(frame[:1], model="m01"),
        predictor.decision_function(frame, model="m01")[:1],
    )

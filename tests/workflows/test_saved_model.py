"""What a run states holds for the model that it saves, on fresh rows from the same generator."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mogecash
from mogecash.storage.model_files import load_models, read_index
from mogecash.storage.run_directory import RunDirectory

pytestmark = pytest.mark.slow

RATE_RULE = "Cutoff(rate=<real 0.001..0.999 step 0.001>, shift=<real -0.5..2 step 0.05>)"
TREE = "DecisionTreeClassifier(max_depth=<int 3..6>, min_samples_leaf=20)"
FRESH_ROW_COUNT = 20_000
SEARCH_ROW_COUNT = 720


@pytest.fixture(scope="module")
def fresh_rows(make_loan_data):
    return make_loan_data(FRESH_ROW_COUNT, seed=11)


@pytest.fixture(scope="module")
def run_learner(run_search):
    def search_learner(learner, *options, rule=RATE_RULE, code=0):
        grammar = f"<m> ::= {learner} >> {rule}" if rule else f"<m> ::= {learner}"
        return run_search("--objectives", "accuracy,spd", *options, grammar=grammar, code=code)

    return search_learner


@pytest.fixture(scope="module")
def aware_tree_run(run_learner):
    return run_learner(TREE, "--mode", "aware", "--front-size", 8)


def compute_standard_error(rate, group_fraction=1.0):
    return np.sqrt(rate * (1 - rate) * (1 / SEARCH_ROW_COUNT + 1 / FRESH_ROW_COUNT) / group_fraction)


@pytest.mark.parametrize(
    ("learner", "mode"),
    [
        (TREE, "blind"),
        ("Ridge(alpha=3000)", "inferred"),
        ("LGBMClassifier(num_leaves=32, n_estimators=30, min_child_samples=5)", "blind"),
        ("KNeighborsClassifier(n_neighbors=150, weights=distance)", "blind"),
    ],
)
def test_saved_model_keeps_required_rate_on_fresh_rows(run_learner, fresh_rows, learner, mode):
    run_directory = run_learner(learner, "--rate", 0.1, "--mode", mode, "--front-size", 3)
    predictor = mogecash.load(run_directory)
    for model_id, stated_rate in predictor.front_["val_selection_rate"].items():
        rate = np.mean(predictor.predict(fresh_rows, model=model_id) == "approve")
        assert stated_rate == pytest.approx(0.1, abs=0.01)
        assert rate == pytest.approx(stated_rate, abs=3 * compute_standard_error(0.1))
    models = load_models(run_directory)
    assert {len(models.get_estimator(name).folds) for name in models.list_fit_names(models.model_ids)} == {1}


def test_run_refuses_rate_that_no_saved_model_can_keep(run_learner):
    result = run_learner("DecisionTreeClassifier(max_depth=1)", "--rate", 0.02, code=3)
    assert "score" in result.stderr


def test_tree_front_states_rates_and_gaps_of_saved_trees(aware_tree_run, fresh_rows):
    predictor = mogecash.load(aware_tree_run)
    for model_id, stated in predictor.front_.iterrows():
        decisions = pd.Series(predictor.predict(fresh_rows, model=model_id) == "approve")
        rate = stated["val_selection_rate"]
        assert decisions.mean() == pytest.approx(rate, abs=3 * compute_standard_error(rate))
        gap = np.ptp(decisions.groupby(fresh_rows["sex"]).mean())
        assert gap == pytest.approx(stated["val_spd"], abs=3 * compute_standard_error(rate, 0.6 * 0.4))


def test_front_holds_each_saved_model_once(aware_tree_run):
    models = read_index(aware_tree_run).models.values()
    identities = [(model.members, model.rule.threshold, model.rule.offsets) for model in models]
    assert len(set(identities)) == len(identities) > 1


def test_aware_probabilities_are_calibrated_in_each_group(aware_tree_run, fresh_rows):
    predictor = mogecash.load(aware_tree_run)
    for model_id in predictor.front_.index:
        errors = predictor.predict_proba(fresh_rows, model=model_id)[:, 0] - (fresh_rows["loan"] == "approve")
        assert errors.groupby(fresh_rows["sex"]).mean().abs().max() < 2.5 * compute_standard_error(0.5, 0.4)


def test_audit_finds_no_score_drift_for_saved_tree(invoke_cli, aware_tree_run, fresh_rows, tmp_path):
    fresh_rows[:3000].to_csv(tmp_path / "fresh.csv", index=False)
    options = "--model", aware_tree_run, "--model-id", "m01", "--protected", "sex", "--json"
    audit = json.loads(invoke_cli("audit", "--data", tmp_path / "fresh.csv", *options).stdout)
    assert audit["drift"]["score"] < 0.1


@pytest.mark.parametrize("rule", [None, RATE_RULE])
@pytest.mark.parametrize("fold_count", [1, 3])
def test_forest_threshold_lies_on_no_tie(run_learner, rule, fold_count):
    run_directory = run_learner("RandomForestClassifier(n_estimators=20)", "--folds", fold_count, rule=rule)
    for model in read_index(run_directory).models.values():
        votes = 20 * model.rule.threshold
        assert abs(votes - round(votes)) > 1e-4


@pytest.mark.usefixtures("skip_report")
def test_refit_restores_tree_saved_from_a_fold(invoke_cli, run_learner, loan_csv):
    run_directory = run_learner(TREE, "--rate", 0.06)
    index = read_index(run_directory)
    assert index.saved_fold_indices
    invoke_cli("refit", run_directory, "--data", loan_csv)
    assert read_index(run_directory) == index


def test_predict_refuses_reasons_without_favourable_label(invoke_cli, run_ridge, make_loan_data, tmp_path):
    table = make_loan_data()
    table["loan"] = (table["loan"] == "deny").astype(int)
    table.to_csv(tmp_path / "coded.csv", index=False)
    data = "--data", tmp_path / "coded.csv"
    run_directory = run_ridge(*data)
    result = invoke_cli(
        "predict", run_directory, *data, "--reasons", 3, "--out", tmp_path / "out.csv", code=2
    )
    assert "--positive" in result.stderr


def test_front_and_models_agree_after_kill_at_any_rename(run_search, tmp_path, monkeypatch):
    grammar = f"<m> ::= Ridge(alpha=<log 1..1e4>) >> {RATE_RULE} | {TREE} >> {RATE_RULE}"
    options = "--population", 2, "--folds", 2, "--no-starting-genomes", "--objectives", "accuracy,spd"
    first_run = run_search(*options, grammar=grammar)
    snapshots = []
    replace_file = Path.replace

    def replace_and_copy(source, destination):
        result = replace_file(source, destination)
        snapshots.append(shutil.copytree(first_run, tmp_path / f"snapshot{len(snapshots)}"))
        return result

    monkeypatch.setattr(Path, "replace", replace_and_copy)
    run_search(*options, "--generations", 4, "--out", first_run, "--resume", grammar=grammar)
    monkeypatch.undo()
    fronts = []
    for snapshot in snapshots:
        front = {model.id: model.configuration for model in RunDirectory(snapshot).front.models}
        models = load_models(snapshot)
        for name in models.list_fit_names(models.model_ids):
            models.get_estimator(name)  # Raises if the file of this fit is missing.
        assert {model_id: model.configuration for model_id, model in models.metadata.models.items()} == front
        if (snapshot / "front.csv").exists():
            assert pd.read_csv(snapshot / "front.csv", index_col="id")["configuration"].to_dict() == front
        fronts.append(front)
    assert len(list(itertools.groupby(fronts))) == 2

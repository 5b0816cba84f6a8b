"""The baseline methods, from the command to their saved models."""

import io
import re

import numpy as np
import pandas as pd
import pytest

import mogecash
from mogecash.examples import GRAMMAR_DIRECTORY

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("shrink_module_generations")]


def select_extreme_values(grammar):
    """Return the text of `grammar` with only the first and the last value of each rule of numbers."""
    return re.sub(r"(?m)::= ([\d.]+) \|.*\| ([\d.]+)$", r"::= \1 | \2", grammar)


@pytest.fixture
def run_baseline(invoke_cli, make_loan_data, skip_report, tmp_path, monkeypatch):
    """Return a function that runs a baseline method with the tightest and the loosest tolerance of its grammar."""
    monkeypatch.setattr("mogecash.workflows.grammar_setup.GRAMMAR_DIRECTORY", tmp_path)
    (tmp_path / "baselines").mkdir()

    def run_method(method, *options):
        grammar_name = f"baselines/{method}.bnf"
        (tmp_path / grammar_name).write_text(
            select_extreme_values((GRAMMAR_DIRECTORY / grammar_name).read_text())
        )
        make_loan_data(700).to_csv(tmp_path / "loans.csv", index=False)
        arguments = "--data", tmp_path / "loans.csv", "--method", method, "--folds", 1, "--jobs", 1, *options
        invoke_cli("run", *arguments, "--out", tmp_path / "run")
        return mogecash.load(tmp_path / "run")

    return run_method


def test_random_method_never_breeds_and_moge_does(invoke_cli, run_search_without_ensembles):
    options = "--generations", 3, "--no-starting-genomes", "--objectives", "accuracy,spd", "--front-size", 2
    histories = {
        method: pd.read_csv(
            io.StringIO(
                invoke_cli("history", run_search_without_ensembles("--method", method, *options)).stdout
            )
        )
        for method in ("random", "moge")
    }
    assert set(histories["random"]["operator"]) == {"random"}
    assert histories["random"]["parents"].isna().all()
    assert histories["moge"]["parents"].notna().any()
    assert len(histories["random"]) == len(histories["moge"]) == 18


@pytest.mark.usefixtures("few_mixtures")
def test_exponentiated_gradient_method_saves_every_model_and_narrows_gap(run_baseline, make_loan_data):
    predictor = run_baseline("exponentiated-gradient", "--objectives", "accuracy,spd")
    assert set(predictor.front_["learner"]) == {"ExponentiatedGradientClassifier"}
    assert len(predictor.front_) == 4  # Two constraints and two bounds.
    fresh_rows = make_loan_data(4000, seed=1)
    gaps = []
    for model_id in predictor.front_.index:
        is_selected = pd.Series(predictor.predict(fresh_rows, model=model_id) == "approve")
        gaps.append(np.ptp(is_selected.groupby(fresh_rows["sex"]).mean()))
    assert min(gaps) < 0.1 < 0.15 < max(gaps)


def test_gerryfair_method_saves_every_model_and_narrows_false_positive_gap(run_baseline, make_loan_data):
    predictor = run_baseline("gerryfair", "--objectives", "accuracy,subgroup_fp")
    assert set(predictor.front_["learner"]) == {"GerryFairClassifier"}
    assert len(predictor.front_) == 8  # Two gammas, two error rates and two learners.
    negatives = make_loan_data(8000, seed=1).query("loan == 'deny'").reset_index(drop=True)
    gaps = []
    for model_id in predictor.front_.index:
        is_selected = pd.Series(predictor.predict(negatives, model=model_id) == "approve")
        gaps.append(np.ptp(is_selected.groupby(negatives["sex"]).mean()))
    assert min(gaps) < max(gaps) / 2
    assert predictor.front_["test_accuracy"].max() > 0.7

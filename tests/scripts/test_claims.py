import copy
import json
import re
import shutil
from dataclasses import replace

import check_applicants
import check_claims
import check_rates
import numpy as np
import pandas as pd
import pytest
from claims import commands, exports, runner, summary
from claims.generator import TARGET, WEIGHT, Population, get_person_indices
from claims.groups import GroupIndex
from claims.metrics import METRICS, Samples
from claims.resampling import LEVEL, compute_distribution, resample_subjects
from claims.scenarios import EQUIVALENCES, Learner, Scenario, get_role_options, list_learners, sample_scenario
from claims.trial import Trial
from click.testing import CliRunner
from fairlearn import metrics as fairlearn_metrics
from sklearn import metrics as sklearn_metrics

from mogecash.grammar import parse_grammar

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("shrink_module_generations")]

# Cheap learners, and one trial for each equivalence.
SLICE_SEEDS = (23, 56, 110, 122, 124)
# These run on the trial of applicants, and would add a second to each trial of the slice.
APPLICANT_CHECKS = ("test_figures", "report", "limits", "capacity", "reasons")
GENERAL_CHECKS = [name for name in runner.CHECKS if name not in APPLICANT_CHECKS]
# Still ten times the rows of a validation set, whose sampling error sets the power of the checks.
FRESH_ROW_COUNT = 20_000
RIDGE = Learner("ridge", "<model> ::= Ridge() >> Cutoff(rate=<real 0.01..0.99 step 0.01>)")


def make_samples(table, sample_count=1, **options):
    """Return the output of a fixed model with tied scores on `table`, split into `sample_count` samples."""
    scores = (1 / (1 + (40_000 / table["income"]) ** 4)).round(2).clip(0.01, 0.99).to_numpy()
    group_index = GroupIndex.from_table(
        table.sort_values(["sex", "race"]), {"protected": ["race"], **options}
    )
    arrays = {
        "cell_indices": group_index.encode_cells(table),
        "labels": table[TARGET] == "approve",
        "weights": table[WEIGHT],
        "scores": scores,
        "decisions": scores > 0.5,
        "probabilities": scores,
    }
    return Samples(
        group_index,
        **{name: np.reshape(np.asarray(array), (sample_count, -1)) for name, array in arrays.items()},
    )


def make_record(seed, status, level=LEVEL, excess=0.0, claim_count=1):
    result = {"kind": "val_spd", "status": status, "detail": "m01", "level": level, "excess": excess}
    return {
        "seed": seed,
        "scenario": {"learner": "ridge"},
        "cpu_seconds": 1,
        "results": [result] * claim_count,
    }


def get_failed_kinds(check_name, trial):
    results = runner.run_check(check_name, runner.CHECKS[check_name], trial)
    return {result.kind for result in results if result.status != "passed"}


def patch_command(monkeypatch, command, *extra_arguments):
    """Append `extra_arguments` to each call of `command`, where they override earlier arguments."""
    invoke_command = commands.invoke_command

    def invoke_patched(name, *arguments, **options):
        return invoke_command(name, *arguments, *(extra_arguments if name == command else ()), **options)

    monkeypatch.setattr(commands, "invoke_command", invoke_patched)


def patch_predictor(monkeypatch, trial, method_name, transform):
    """Replace the output of the predictor's `method_name` with `transform(output, table)`."""
    method = getattr(trial.predictor, method_name)
    monkeypatch.setattr(
        trial.predictor, method_name, lambda table, model: transform(method(table, model=model), table)
    )


def patch_predictions(trial, transform):
    """Replace the output of each `predict` command of `trial` with `transform(output)`."""
    run_predict = trial.run_predict

    def run_patched(*arguments):
        output, notes = run_predict(*arguments)
        return transform(output), notes

    trial.run_predict = run_patched


def copy_trial(trial, directory):
    """Return a copy of `trial` to plant a violation in, which writes to `directory`."""
    trial = copy.copy(trial)
    trial.directory = directory
    trial.run = replace(trial.run, front=trial.run.front.copy())
    trial._samples_by_model = {}
    return trial


@pytest.fixture(autouse=True)
def limit_trial_rows(monkeypatch):
    """Shorten the check that every export makes of itself. The checks of claims compare the file with the model."""
    monkeypatch.setattr("mogecash.models.export.trial_rows.ROW_COUNT", 80)


@pytest.fixture(scope="module")
def weighted_table():
    return Population(has_weights=True).sample_table(600, np.random.default_rng(0))


@pytest.fixture(scope="module")
def ridge_trial(tmp_path_factory):
    options = {
        "positive": "approve",
        "protected": ["sex"],
        "mode": "aware",
        "objectives": ["accuracy", "spd"],
        "rate": 0.3,
        "monotone": {"income": "+"},
        "folds": 2,
        "population": 2,
        "generations": 1,
    }
    trial = Trial(
        Scenario(Population(), 1500, RIDGE, options), 0, tmp_path_factory.mktemp("trial"), FRESH_ROW_COUNT
    )
    assert trial.predictor.front_.index.tolist() == trial.model_ids == ["m01"]
    return trial


@pytest.fixture(scope="module")
def lender_trial(tmp_path_factory):
    population = Population(
        incumbent_type="score", has_declined_rows=True, has_estimated_groups=True, income_gap=0.8
    )
    options = get_role_options(population) | {
        "protected": ["race"],
        "objectives": ["auc", "impact_ratio"],
        "rate": 0.65,
        "folds": 2,
        "population": 2,
        "generations": 1,
    }
    trial = Trial(
        Scenario(population, 1500, RIDGE, options), 0, tmp_path_factory.mktemp("lender"), FRESH_ROW_COUNT
    )
    assert trial.predictor.front_.index.tolist() == trial.model_ids == ["m01"]
    return trial


@pytest.fixture
def trial(ridge_trial, tmp_path):
    return copy_trial(ridge_trial, tmp_path)


@pytest.fixture
def applicant_trial(lender_trial, tmp_path):
    return copy_trial(lender_trial, tmp_path)


@pytest.mark.usefixtures("skip_report")
def test_run_trial_slice_finds_no_false_claim(monkeypatch):
    monkeypatch.setattr(runner, "CHECKS", {name: runner.CHECKS[name] for name in GENERAL_CHECKS})
    records = [runner.run_trial(seed, fresh_row_count=FRESH_ROW_COUNT) for seed in SLICE_SEEDS]
    claims = summary.summarize_claims(records)
    assert summary.is_successful(claims), "\n".join(summary.format_report(records))
    assert {"rate", "pick_bound", "calibration_by_group", "monotonicity", "onnx_values", "sql_values"} <= set(
        claims.index
    )
    assert {record["scenario"]["equivalence"] for record in records} == set(EQUIVALENCES)
    assert [
        result for record in records for result in record["results"] if result["status"] == "refused"
    ] == []


def test_sample_scenario_is_reproducible():
    assert sample_scenario(3) == sample_scenario(3) != sample_scenario(4)


def test_sample_scenario_gives_applicants_each_combination_of_traits():
    populations = [sample_scenario(seed, has_applicants=True).population for seed in range(3)]
    traits = {(population.has_declined_rows, population.has_estimated_groups) for population in populations}
    assert traits == {(True, False), (False, True), (True, True)}


def test_sample_table_gives_calibrated_probabilities_of_race():
    table = Population(has_estimated_groups=True).sample_table(20_000, np.random.default_rng(0))
    residuals = (table["race"] == "black") - table["p_black"]
    assert residuals.groupby(table["p_black"].round(0)).mean().abs().max() < 0.015
    assert 0.65 < table["p_black"].corr(table["race"] == "black") < 0.85


@pytest.mark.parametrize(
    ("grammar_name", "learner_count"), [("cash", 11), ("interpretable", 3), ("paper", 5)]
)
def test_list_learners_gives_a_valid_grammar_for_each_alternative(grammar_name, learner_count):
    learners = list_learners(grammar_name)
    assert len(learners) == learner_count
    assert all("Cutoff(" in parse_grammar(learner.grammar, learner.name).text for learner in learners)


@pytest.mark.parametrize(
    ("metric_name", "oracle", "input_name"),
    [
        ("accuracy", sklearn_metrics.accuracy_score, "decisions"),
        ("balanced_accuracy", sklearn_metrics.balanced_accuracy_score, "decisions"),
        ("precision", sklearn_metrics.precision_score, "decisions"),
        ("recall", sklearn_metrics.recall_score, "decisions"),
        ("f1", sklearn_metrics.f1_score, "decisions"),
        ("auc", sklearn_metrics.roc_auc_score, "scores"),
        ("average_precision", sklearn_metrics.average_precision_score, "scores"),
        ("log_loss", sklearn_metrics.log_loss, "probabilities"),
    ],
)
def test_metrics_match_scikit_learn(weighted_table, metric_name, oracle, input_name):
    samples = make_samples(weighted_table, 2)
    expected = [
        oracle(labels, values, sample_weight=weights)
        for labels, values, weights in zip(
            samples.labels, getattr(samples, input_name), samples.weights, strict=True
        )
    ]
    assert METRICS[metric_name](samples) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("metric_name", "oracle"),
    [
        ("spd", fairlearn_metrics.demographic_parity_difference),
        ("impact_ratio", fairlearn_metrics.demographic_parity_ratio),
        ("eod", fairlearn_metrics.true_positive_rate_difference),
        ("fpr_gap", fairlearn_metrics.false_positive_rate_difference),
    ],
)
def test_metrics_match_fairlearn(weighted_table, metric_name, oracle):
    samples = make_samples(weighted_table)
    arrays = (samples.labels[0].astype(int), samples.decisions[0].astype(int))
    expected = oracle(*arrays, sensitive_features=weighted_table["race"], sample_weight=samples.weights[0])
    assert METRICS[metric_name](samples)[0] == pytest.approx(expected)


def test_compute_distribution_rejects_true_estimates_at_its_level():
    population = Population(has_weights=True, has_repeated_subjects=True)
    rng = np.random.default_rng(0)
    fresh_table = population.sample_table(50_000, rng)
    fresh = make_samples(fresh_table)
    resamples = fresh.take_rows(resample_subjects(get_person_indices(fresh_table), 500, rng))
    independent_samples = make_samples(population.sample_table(500 * 500, rng), 500)
    statuses = []
    for name in "accuracy", "selection_rate", "auc", "spd", "impact_ratio", "subgroup":
        distribution = compute_distribution(METRICS[name], fresh, resamples)
        statuses += [
            distribution.check_estimate(name, "", value).status
            for value in METRICS[name](independent_samples)
        ]
    assert LEVEL / 3 < statuses.count("failed") / len(statuses) < 2 * LEVEL


@pytest.mark.parametrize("check_name", GENERAL_CHECKS)
def test_check_passes_without_a_planted_violation(trial, check_name):
    assert get_failed_kinds(check_name, trial) == set()


@pytest.mark.parametrize(
    ("column", "error"), [("val_accuracy", 0.06), ("val_spd", -0.12), ("val_selection_rate", 0.06)]
)
def test_check_figures_detects_wrong_figure(trial, column, error):
    trial.run.front[column] += error
    assert get_failed_kinds("figures", trial) == {column}


def test_check_figures_detects_missed_rate(trial):
    trial.options = trial.options | {"rate": 0.36}
    assert get_failed_kinds("figures", trial) == {"rate"}


def test_check_bounds_detects_broken_bound(trial, monkeypatch):
    def select_few_men(margins, table):
        return np.where((table["sex"] == "male") & (table.index % 2 == 0), 1.0, -1.0)

    patch_predictor(monkeypatch, trial, "decision_function", select_few_men)
    assert get_failed_kinds("bounds", trial) == {"pick_bound"}


def test_check_calibration_detects_opposite_errors_in_two_groups(trial, monkeypatch):
    def shift_by_sex(probabilities, table):
        return probabilities + np.where(table[["sex"]] == "male", 0.081, -0.099)

    patch_predictor(monkeypatch, trial, "predict_proba", shift_by_sex)
    assert "calibration_by_group" in get_failed_kinds("calibration", trial)


def test_check_calibration_detects_overconfidence(trial, monkeypatch):
    patch_predictor(monkeypatch, trial, "predict_proba", lambda probabilities, _: probabilities.round())
    assert "calibration" in get_failed_kinds("calibration", trial)


def test_check_drift_detects_alarms(trial):
    trial.fresh_table = trial.fresh_table.assign(income=trial.fresh_table["income"] * 2)
    assert get_failed_kinds("drift", trial) == {"drift_score_psi", "drift_large_batch", "drift_small_batch"}


def test_check_monotonicity_detects_falling_score(trial, monkeypatch):
    patch_predictor(
        monkeypatch,
        trial,
        "decision_function",
        lambda margins, table: margins - 0.5 * (table["income"] < 30_000).to_numpy(),
    )
    assert get_failed_kinds("monotonicity", trial) == {"monotonicity"}


def test_check_contributions_detects_missing_column(trial, monkeypatch):
    patch_predictor(monkeypatch, trial, "contributions", lambda parts, _: parts.drop(columns="commute"))
    assert get_failed_kinds("contributions", trial) == {"contributions"}


@pytest.mark.parametrize("check_name", ["onnx", "sql"])
def test_check_export_detects_different_score(trial, monkeypatch, check_name):
    patch_predictor(monkeypatch, trial, "decision_function", lambda margins, _: margins + 0.001)
    assert get_failed_kinds(check_name, trial) == {f"{check_name}_values"}


@pytest.mark.parametrize(
    ("transform", "expected_kind"),
    [
        (lambda output: output.assign(prediction=output["prediction"].mask(output.index == 7)), "sql_values"),
        (lambda output: output.drop(columns="income"), "sql_columns"),
    ],
)
def test_check_sql_detects_wrong_output(trial, monkeypatch, transform, expected_kind):
    fetch_frame = exports._fetch_frame
    monkeypatch.setattr(exports, "_fetch_frame", lambda cursor: transform(fetch_frame(cursor)))
    assert get_failed_kinds("sql", trial) == {expected_kind}


@pytest.mark.parametrize(
    ("equivalence", "column", "expected_kind"),
    [
        ("recoded_labels", "val_accuracy", "recoded_labels"),
        ("renamed_columns", "val_accuracy", "renamed_columns"),
        ("noise_column", "val_accuracy", "noise_column_figures"),
        ("audit", "test_spd", "audit"),
        ("python", "val_accuracy", "python"),
    ],
)
@pytest.mark.usefixtures("skip_report")
def test_check_equivalence_detects_different_figure(trial, equivalence, column, expected_kind):
    trial.scenario = replace(trial.scenario, equivalence=equivalence)
    trial.run.front[column] += 0.1
    assert get_failed_kinds("equivalence", trial) == {expected_kind}


@pytest.mark.usefixtures("skip_report")
def test_check_equivalence_detects_different_roles(trial, monkeypatch):
    trial.scenario = replace(trial.scenario, equivalence="noise_column")
    patch_command(monkeypatch, "run", "--drop", "noise")
    assert get_failed_kinds("equivalence", trial) == {"noise_column_roles"}


def test_check_equivalence_fails_if_only_equivalent_input_is_refused(trial, monkeypatch):
    trial.scenario = replace(trial.scenario, equivalence="renamed_columns")
    patch_command(monkeypatch, "run", "--drop", "absent")
    assert get_failed_kinds("equivalence", trial) == {"renamed_columns"}


@pytest.mark.parametrize("check_name", ["figures", *APPLICANT_CHECKS])
def test_check_passes_on_applicants_without_a_planted_violation(applicant_trial, check_name):
    assert get_failed_kinds(check_name, applicant_trial) == set()


def test_check_figures_detects_gap_that_weighting_understates(applicant_trial):
    front = applicant_trial.run.front
    applicant_trial.run = replace(
        applicant_trial.run,
        front=front[["val_selection_rate"]].assign(val_spd=front["val_spd_weighting"] / 2),
    )
    assert get_failed_kinds("figures", applicant_trial) == {"val_spd"}


def test_check_test_values_detects_rate_among_rows_with_an_outcome(applicant_trial):
    labeled_table = applicant_trial.test_table.dropna(subset=TARGET)
    applicant_trial.run.front["test_selection_rate"] = (
        applicant_trial.predictor.predict(labeled_table, model="m01") == "approve"
    ).mean()
    assert get_failed_kinds("test_figures", applicant_trial) == {"test_figures"}


@pytest.mark.parametrize(
    ("pattern", "replacement", "expected_kind"),
    [
        (r'(<summary>Selection rate<.*?class="interval">)[^)]*', r"\1(0.900-0.950", "test_interval"),
        (r'(data-label="With an outcome">)', r"\g<1>1", "deciles"),
        (r'(data-label="Swapped in">)', r"\g<1>1", "swap_sets"),
    ],
)
def test_check_report_detects_wrong_cell(applicant_trial, tmp_path, pattern, replacement, expected_kind):
    run = applicant_trial.run
    applicant_trial.run = replace(run, directory=shutil.copytree(run.directory, tmp_path / "run"))
    path = applicant_trial.run.directory / "report.html"
    path.write_text(re.sub(pattern, replacement, path.read_text(encoding="utf-8")), encoding="utf-8")
    assert get_failed_kinds("report", applicant_trial) == {expected_kind}


def test_check_limits_detects_false_alarm(applicant_trial, monkeypatch):
    patch_command(monkeypatch, "audit", "--min", "auc=0.99")
    assert "audit_false_alarm" in get_failed_kinds("limits", applicant_trial)


def test_check_capacity_detects_wrong_selection(applicant_trial):
    patch_predictions(applicant_trial, lambda output: output.assign(prediction="approve"))
    assert get_failed_kinds("capacity", applicant_trial) == {"capacity_count", "capacity_order"}


def test_check_reasons_detects_false_reasons(applicant_trial):
    def falsify_reasons(output):
        texts = (
            output["reason1_text"]
            .str.replace("is low", "is high")
            .str.replace(r"(\d)\b", r"\g<1>1", regex=True)
        )
        return output.assign(
            reason1_text=texts, reason2=None, prediction=output["prediction"].mask(output.index < 20, "deny")
        )

    patch_predictions(applicant_trial, falsify_reasons)
    expected_kinds = {f"reason_{name}" for name in ("rows", "order", "values", "directions", "wording")}
    assert get_failed_kinds("reasons", applicant_trial) == expected_kinds


def test_check_applicants_fails_if_estimates_are_imprecise(lender_trial, monkeypatch):
    monkeypatch.setattr(check_applicants, "Trial", lambda *_: lender_trial)
    monkeypatch.setattr(check_applicants, "MAX_MEAN_ERROR", 1e-4)
    result = CliRunner().invoke(
        check_applicants.main, "--seeds 1 --populations estimated", catch_exceptions=False
    )
    [true_ratio] = METRICS["impact_ratio"](lender_trial.score_fresh_rows("m01"))
    test_error = lender_trial.run.front.loc["m01", "test_impact_ratio"] - true_ratio
    assert f"{abs(test_error):.3f}".rstrip("0") in result.stdout
    assert result.exit_code == 1


def test_run_check_separates_refusals_from_crashes(trial):
    def export_unknown_model(_):
        yield commands.invoke_command(
            "export", trial.run.directory, "--model", "m99", "--out", trial.directory / "m.sql"
        )

    def divide_by_zero(_):
        yield 1 / 0

    [refusal] = runner.run_check("sql", export_unknown_model, trial)
    [crash] = runner.run_check("sql", divide_by_zero, trial)
    assert (refusal.status, crash.status) == ("refused", "failed")
    assert "m99" in refusal.detail
    assert "ZeroDivisionError" in crash.detail


@pytest.mark.parametrize(
    ("failures", "expected"),
    [
        ([], True),
        ([make_record(seed, "failed") for seed in (100, 101)], True),
        ([make_record(100, "failed", claim_count=20)], True),
        ([make_record(seed, "failed") for seed in range(100, 106)], False),
        ([make_record(100, "failed", excess=5)], False),
    ],
    ids=["none", "chance", "one_trial", "too_many", "too_far"],
)
def test_summarize_claims_allows_only_chance_failures(failures, expected):
    records = [make_record(seed, "passed") for seed in range(100)]
    assert summary.is_successful(summary.summarize_claims(records + failures)) is expected


def test_summarize_claims_allows_no_failure_of_an_exact_claim():
    records = [make_record(seed, "passed" if seed else "failed", level=0) for seed in range(100)]
    assert not summary.is_successful(summary.summarize_claims(records))


def test_check_claims_resumes_and_reports_failed_seed(tmp_path, monkeypatch):
    results_path = tmp_path / "results.jsonl"
    results_path.write_text(json.dumps(make_record(0, "failed", level=0)) + "\n")
    monkeypatch.setattr(check_claims, "run_trial", lambda seed, *_: make_record(seed, "passed", level=0))
    result = CliRunner().invoke(check_claims.main, ["--trials", "2", "--results", str(results_path)])
    assert result.exit_code == 1
    assert 'Seed 0: {"learner": "ridge"}' in result.stdout
    assert pd.read_json(results_path, lines=True)["seed"].tolist() == [0, 1]


def test_check_claims_fails_if_every_trial_is_refused(monkeypatch):
    monkeypatch.setattr(check_claims, "run_trial", lambda seed, *_: make_record(seed, "refused"))
    result = CliRunner().invoke(check_claims.main, ["--trials", "2"], catch_exceptions=False)
    assert result.exit_code == 1
    assert "Refusals: 2" in result.stdout


def test_check_rates_reports_worst_model(monkeypatch):
    monkeypatch.setattr(check_rates, "read_grammar", lambda _: RIDGE.grammar)
    arguments = "--fronts default --rates 0.1 --rows 1000 --population 2 --generations 1"
    result = CliRunner().invoke(check_rates.main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert float(result.stdout.splitlines()[1].split()[-2]) == pytest.approx(0.1, abs=0.05)


@pytest.mark.parametrize("rows_per_person", [1, 4])
def test_compute_rate_distance_counts_people_of_both_samples(rows_per_person):
    person_indices = np.repeat(np.arange(10_000), rows_per_person)
    decisions = person_indices < 1200
    distance = check_rates.compute_rate_distance(
        0.1, decisions, np.ones(len(decisions)), person_indices, 1000 * rows_per_person
    )
    assert distance == pytest.approx(0.02 / np.sqrt(0.1 * 0.9 * (1 / 1000 + 1 / 10_000)))

import json
from itertools import combinations, product
from pathlib import Path

import fairlearn.metrics as fairlearn_metrics
import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import ks_2samp
from sklearn import metrics as sklearn_metrics

from mogecash.config.builder import build_config
from mogecash.metrics.contingency import SensitiveFeature
from mogecash.metrics.labels import GroupedLabels, SensitiveFeatureValues
from mogecash.metrics.linear_auditor import LinearAuditor
from mogecash.metrics.registry import BUILTIN_METRICS
from mogecash.utils.errors import InputError

GERRYFAIR_PATH = Path(__file__).parents[1] / "vectors/gerryfair_audit.json"
GERRYFAIR_DATASETS = json.loads(GERRYFAIR_PATH.read_text())["datasets"]
ROW_COUNT = 400


def make_labels(y, *columns, protected_count=None) -> GroupedLabels:
    """Return labels whose sensitive `columns` are lists of codes. Those after `protected_count` are audit columns."""
    features = []
    for index, codes in enumerate(columns):
        levels = tuple(map(str, range(max(codes) + 1)))
        is_protected = protected_count is None or index < protected_count
        features.append(
            SensitiveFeatureValues(SensitiveFeature(f"c{index}", levels, is_protected), np.array(codes))
        )
    return GroupedLabels(np.array(y, bool), features)


def make_random_case(seed, *group_counts):
    """Return labels, three models' decisions, and a column of codes for each of `group_counts`."""
    rng = np.random.default_rng(seed)
    y = rng.random(ROW_COUNT) < 0.4
    decisions = rng.random((3, ROW_COUNT)) < 0.5
    return y, decisions, [rng.integers(group_count, size=ROW_COUNT) for group_count in group_counts]


def compute_metric(metric_name, labels: GroupedLabels, decisions):
    return labels.compute_metrics(decisions, [BUILTIN_METRICS[metric_name]])[metric_name]


@pytest.mark.parametrize("group_count", [2, 4])
@pytest.mark.parametrize(
    ("metric_name", "oracle"),
    [
        ("spd", fairlearn_metrics.demographic_parity_difference),
        ("impact_ratio", fairlearn_metrics.demographic_parity_ratio),
        ("eod", fairlearn_metrics.true_positive_rate_difference),
        ("fpr_gap", fairlearn_metrics.false_positive_rate_difference),
    ],
)
def test_gap_metrics_agree_with_fairlearn(metric_name, oracle, group_count):
    y, decisions, [codes] = make_random_case(group_count, group_count)
    expected = [oracle(y, y_pred, sensitive_features=codes) for y_pred in decisions]
    assert compute_metric(metric_name, make_labels(y, codes), decisions) == pytest.approx(expected)


@pytest.mark.parametrize("group_count", [2, 4])
@pytest.mark.parametrize(
    ("metric_name", "oracle"),
    [
        ("precision", sklearn_metrics.precision_score),
        ("recall", sklearn_metrics.recall_score),
        ("f1", sklearn_metrics.f1_score),
        ("selection_rate", fairlearn_metrics.selection_rate),
        ("accuracy", sklearn_metrics.accuracy_score),
        ("balanced_accuracy", sklearn_metrics.balanced_accuracy_score),
    ],
)
def test_overall_metrics_agree_with_oracles(metric_name, oracle, group_count):
    y, decisions, [codes] = make_random_case(group_count, group_count)
    expected = [oracle(y, y_pred) for y_pred in decisions]
    assert compute_metric(metric_name, make_labels(y, codes), decisions) == pytest.approx(expected)


def test_aod_uses_worst_pair_of_worst_protected_column():
    y, decisions, columns = make_random_case(1, 3, 2, 5)

    def compute_pair_aod(y_pred, codes, pair):
        mask = np.isin(codes, pair)
        return fairlearn_metrics.equalized_odds_difference(
            y[mask], y_pred[mask], sensitive_features=codes[mask], agg="mean"
        )

    pairs = [(codes, pair) for codes in columns[:2] for pair in combinations(set(codes), 2)]
    expected = [max(compute_pair_aod(y_pred, codes, pair) for codes, pair in pairs) for y_pred in decisions]
    labels = make_labels(y, *columns, protected_count=2)
    assert compute_metric("aod", labels, decisions) == pytest.approx(expected)


def test_marginal_is_mean_distance_of_group_error_from_overall_error():
    y, decisions, columns = make_random_case(2, 2, 3)
    is_error = decisions[0] != y
    group_error_rates = [is_error[codes == level].mean() for codes in columns for level in set(codes)]
    expected = np.abs(group_error_rates - is_error.mean()).mean()
    assert compute_metric("marginal", make_labels(y, *columns), decisions[:1]) == pytest.approx(expected)


def test_aod_does_not_cancel_gaps_of_opposite_sign():
    labels = make_labels([1, 1, 0, 0] * 2, [0] * 4 + [1] * 4)
    assert compute_metric("aod", labels, np.array([[1, 1, 0, 0, 1, 0, 1, 0]])) == 0.5


def test_gap_is_undefined_when_group_has_no_rows_for_rate():
    labels = make_labels([1, 0, 0, 0], [0, 0, 1, 1])
    decisions = np.array([[1, 0, 0, 0]])
    assert np.isnan(compute_metric("eod", labels, decisions)).all()
    assert np.isnan(compute_metric("aod", labels, decisions)).all()
    assert compute_metric("fpr_gap", labels, decisions) == 0


def test_gap_excludes_ineligible_and_unknown_groups():
    codes = np.repeat([0, 1, 2, -1], [40, 40, 3, 40])
    all_groups = make_labels(np.arange(len(codes)) % 2, codes)
    large_groups = GroupedLabels(
        all_groups.y, all_groups.sensitive_features, all_groups.cells.find_eligible_groups(30)
    )
    decisions = ~np.isin(codes, [0, 1])[None]
    assert compute_metric("spd", all_groups, decisions) == 1
    assert compute_metric("spd", large_groups, decisions) == 0


@pytest.mark.parametrize("dataset_name", GERRYFAIR_DATASETS)
def test_linear_auditor_agrees_with_gerryfair(dataset_name):
    dataset = GERRYFAIR_DATASETS[dataset_name]
    y = np.array(dataset["y"], bool)
    features = np.column_stack(list(dataset["protected"].values()))
    decisions = np.array([case["predictions"] for case in dataset["cases"]], float)
    for is_audited, key in ((~y, "fp_violation"), (y, "fn_violation")):
        expected = [case[key] for case in dataset["cases"]]
        assert LinearAuditor(features, is_audited).compute_violations(decisions) == pytest.approx(
            expected, abs=1e-12
        )


def test_threshold_violations_equal_violations_of_each_threshold():
    rng = np.random.default_rng(0)
    scores = rng.integers(20, size=300) / 20
    thresholds = np.array([0.5, 0.1, 0.5, 0.72])
    auditor = LinearAuditor(rng.integers(4, size=(300, 2)), rng.random(300) < 0.5)
    expected = auditor.compute_violations(scores > thresholds[:, None])
    assert auditor.compute_threshold_violations(scores, thresholds) == pytest.approx(expected)


def test_conjunction_scan_covers_every_conjunction():
    y, decisions, columns = make_random_case(3, 2, 3, 2)
    deviations = decisions[0] - decisions[0][~y].mean()
    violations = []
    for levels in product(*([None, *set(codes)] for codes in columns)):
        conditions = [
            codes == level for codes, level in zip(columns, levels, strict=True) if level is not None
        ]
        is_member = np.all([~y, *conditions], axis=0)
        violations.append(abs(deviations[is_member].sum()) / len(y))
    counts = make_labels(y, *columns).count_decisions(decisions[:1])
    assert BUILTIN_METRICS["subgroup_fp"].compute_from_counts(counts) == pytest.approx(max(violations))


def test_conjunction_scan_detects_gerrymandering_that_linear_auditor_misses():
    sex = np.arange(400) % 2
    race = np.arange(400) // 2 % 2
    labels = make_labels(np.arange(400) >= 200, sex, race)
    decisions = (sex == race)[None]
    assert labels.auditors[0].compute_violations(decisions) == pytest.approx(0)
    assert compute_metric("spd", labels, decisions) == 0
    assert compute_metric("subgroup", labels, decisions) == 1 / 16


@pytest.mark.parametrize(
    ("metric_name", "oracle"),
    [
        ("auc", sklearn_metrics.roc_auc_score),
        ("average_precision", sklearn_metrics.average_precision_score),
        ("log_loss", sklearn_metrics.log_loss),
        ("ks", lambda y, scores: ks_2samp(scores[y], scores[~y]).statistic),
    ],
)
def test_score_metrics_agree_with_oracles_under_ties(metric_name, oracle):
    rng = np.random.default_rng(0)
    scores = rng.integers(1, 12, size=200) / 12
    y = rng.random(200) < scores
    estimate = BUILTIN_METRICS[metric_name].compute(scores, make_labels(y, [0] * 200))
    assert estimate.value == pytest.approx(oracle(y, scores))


@pytest.mark.slow
@pytest.mark.parametrize("rows_per_subject", [1, 3])
def test_score_standard_errors_match_deviation_over_samples_of_subjects(rows_per_subject):
    rng = np.random.default_rng(0)
    metrics = BUILTIN_METRICS.filter_by_input("scores")
    subject_ids = np.arange(500).repeat(rows_per_subject)
    values = []
    standard_errors = []
    for _ in range(300):
        codes = rng.integers(2, size=500)
        scores = expit(rng.normal(0.6 * codes - 0.8))
        y = rng.random(500) < scores
        feature = SensitiveFeatureValues(SensitiveFeature("g", ("a", "b")), codes[subject_ids])
        labels = GroupedLabels(y[subject_ids], [feature], subject_ids=subject_ids)
        row_scores = scores[subject_ids]
        sample_values, sample_errors = labels.compute_metrics_with_errors(
            row_scores > 0.5, row_scores, metrics
        )
        values.append(list(sample_values.values()))
        standard_errors.append(list(sample_errors.values()))
    assert np.mean(standard_errors, axis=0) == pytest.approx(np.std(values, axis=0), rel=0.17)


@pytest.mark.parametrize(
    ("upper_bounds", "lower_bounds", "hint"),
    [
        (["sdp=0.1"], [], "Did you mean spd"),
        (["spd"], [], "METRIC=NUMBER"),
        ([], ["spd=0.1"], "--max"),
        (["spd=5"], [], "0.05"),
    ],
)
def test_build_config_rejects_invalid_constraint_with_hint(upper_bounds, lower_bounds, hint):
    with pytest.raises(InputError, match=hint):
        build_config(upper_bounds=upper_bounds, lower_bounds=lower_bounds)


def test_integer_weights_give_metrics_of_repeated_rows():
    y, decisions, columns = make_random_case(4, 2, 3)
    rng = np.random.default_rng(0)
    weights = rng.integers(4, size=len(y))
    scores = rng.random(len(y)).round(1)
    row_indices = np.repeat(np.arange(len(y)), weights)
    unweighted = make_labels(y, *columns)
    weighted = GroupedLabels(y, unweighted.sensitive_features, weights=weights.astype(float))
    repeated = unweighted.take_rows(row_indices)
    for metric in BUILTIN_METRICS.filter_by_input("counts"):
        expected = compute_metric(metric.name, repeated, decisions[:, row_indices])
        assert compute_metric(metric.name, weighted, decisions) == pytest.approx(expected, nan_ok=True)
    for metric in BUILTIN_METRICS.filter_by_input("scores"):
        expected = metric.compute(scores[row_indices], repeated).value
        assert metric.compute(scores, weighted).value == pytest.approx(expected)

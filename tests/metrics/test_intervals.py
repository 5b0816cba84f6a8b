from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom, binomtest

from mogecash.metrics.contingency import ContingencyTable, SensitiveFeature
from mogecash.metrics.counts import ConfusionCounts
from mogecash.metrics.intervals import compute_intervals, compute_paired_intervals
from mogecash.metrics.registry import BUILTIN_METRICS
from mogecash.metrics.score_intervals import compute_ratio_interval, compute_wilson_interval

SAMPLE_COUNT = 400
COUNT_METRICS = [metric.name for metric in BUILTIN_METRICS.filter_by_input("counts")]


def build_counts(table) -> ConfusionCounts:
    """Return the counts in `table`, which is by (decision, label, group) with the favourable decision first."""
    group_count = table.shape[-1]
    column = SensitiveFeature("g", tuple(map(str, range(group_count))))
    cells = ContingencyTable((column,), np.arange(group_count)[:, None], table.sum(axis=0))
    return ConfusionCounts(cells, table[0, ..., None].astype(float), cells.find_eligible_groups(0))


def compute_values(counts: ConfusionCounts, metric_names=COUNT_METRICS):
    values = {name: BUILTIN_METRICS[name].compute_from_counts(counts)[0] for name in metric_names}
    if "subgroup" in values:
        # With one column, the linear auditor's subgroup is all the groups above the overall rate.
        with np.errstate(invalid="ignore"):
            violations = [counts.compute_subgroup_deviation(label).clip(0).sum() for label in (0, 1)]
            values["subgroup"] = np.fmax(*violations)
    return values


def build_pair(joint_table) -> tuple[ConfusionCounts, dict]:
    """Return two models' counts and values, from the rows that both, the first, the second or neither select."""
    shared, first_only, second_only, _ = joint_table
    selected = np.stack([shared + first_only, shared + second_only], axis=-1)
    pair = replace(build_counts(joint_table), selected=selected.astype(float))
    return pair, {
        name: BUILTIN_METRICS[name].compute_from_counts(pair) for name in ("accuracy", "spd", "aod")
    }


@pytest.mark.parametrize(("success_count", "row_count"), [(0, 10), (3, 10), (870, 1000), (5, 5)])
def test_wilson_interval_agrees_with_scipy(success_count, row_count):
    expected = binomtest(success_count, row_count).proportion_ci(method="wilson")
    assert compute_wilson_interval(success_count / row_count, row_count) == pytest.approx(
        tuple(expected), abs=1e-6
    )


@pytest.mark.slow
@pytest.mark.parametrize("group_shifts", [(0, 0), (0, 0.03), (0, 0.2), (0, 0, 0, 0)])
def test_intervals_have_nominal_coverage_near_zero_gap(group_shifts):
    rates = np.array([[0.2], [0.7]]) + group_shifts
    probabilities = np.stack([rates, 1 - rates]) / rates.size
    metric_names = ("accuracy", "spd", "aod", "impact_ratio", "marginal", "subgroup")
    true_values = compute_values(build_counts((probabilities * 1e6).round().astype(int)), metric_names)
    is_covered = []
    for sample in np.random.default_rng(0).multinomial(1000, probabilities.ravel(), SAMPLE_COUNT):
        counts = build_counts(sample.reshape(probabilities.shape))
        bounds = compute_intervals(counts, 0, compute_values(counts, metric_names))
        is_covered.append(
            [lower - 1e-9 <= true_values[name] <= upper + 1e-9 for name, (lower, upper) in bounds.items()]
        )
    assert np.mean(is_covered, axis=0) == pytest.approx(0.95, abs=0.035)


@pytest.mark.parametrize(
    "rates", [(0.65, 0.5, 0.55), (0.3, 0.2, 0.25), (0.85, 0.8, 0.8), (0.6, 0.5, 0.25), (0.5, 0.5, 0.5)]
)
@pytest.mark.parametrize("metric_name", ["spd", "impact_ratio"])
def test_intervals_have_nominal_coverage_with_group_of_seven_rows(rates, metric_name):
    true_value = np.ptp(rates) if metric_name == "spd" else min(rates) / max(rates)
    sizes = np.array([420, 173, 7])
    # The small group's count decides the result, so each of its values gets its exact probability.
    coverage = 0
    for selected_count in range(8):
        selected = np.array([*np.round(sizes[:2] * rates[:2]), selected_count])
        counts = build_counts(np.array([[selected, selected * 0], [sizes - selected, selected * 0]]))
        lower, upper = compute_intervals(counts, 0, compute_values(counts, [metric_name]))[metric_name]
        coverage += binom.pmf(selected_count, 7, rates[2]) * (lower <= true_value <= upper)
    assert coverage > 0.95


def test_interval_of_zero_gap_has_positive_width():
    counts = build_counts(np.array([[[0, 0], [0, 0]], [[20, 20], [20, 20]]]))
    bounds = compute_intervals(counts, 0, compute_values(counts))
    assert bounds["spd"][0] == 0
    assert 0.03 < bounds["spd"][1] < 0.2
    assert "impact_ratio" not in bounds


@pytest.mark.slow
def test_intervals_contain_their_estimates_for_sparse_tables():
    rng = np.random.default_rng(0)
    shape = (2, 2, 3)
    one_row = (np.arange(12) == 7).reshape(shape)
    for _ in range(100):
        counts = build_counts(rng.integers(3, size=shape) * rng.integers(2, size=shape) + one_row)
        values = compute_values(counts)
        bounds = compute_intervals(counts, 0, values)
        assert bounds.keys() == {name for name, value in values.items() if np.isfinite(value)}
        assert all(0 <= lower <= values[name] <= upper <= 1 for name, (lower, upper) in bounds.items())


def test_ratio_interval_has_nominal_coverage():
    rng = np.random.default_rng(0)
    bounds = [
        compute_ratio_interval(rng.binomial(80, 0.2) / 80, 80, rng.binomial(300, 0.4) / 300, 300)
        for _ in range(2000)
    ]
    assert np.mean([lower <= 0.5 <= upper for lower, upper in bounds]) == pytest.approx(0.95, abs=0.02)


def test_ratio_interval_of_single_row_group_is_as_wide_as_its_rate_interval():
    lower, upper = compute_ratio_interval(1, 1, 0.675, 400)
    assert lower == pytest.approx(compute_wilson_interval(1, 1)[0] / 0.675, rel=0.05)
    assert upper > 1 / 0.675


@pytest.mark.slow
@pytest.mark.parametrize("first_only", [[[4, 1], [14, 2]], [[3, 3], [8, 8]]], ids=["some gap", "no gap"])
def test_paired_intervals_have_nominal_coverage_and_are_narrower(first_only):
    # Selected by both models, by the first only and by the second only, in 100 rows of each label and group.
    selected = np.array([[[8, 8], [50, 50]], first_only, [[1, 14], [1, 24]]])
    population = np.array([*selected, 100 - selected.sum(axis=0)])
    _, true_values = build_pair(population)
    true_differences = np.array([first - second for first, second in true_values.values()])
    bounds = []
    for sample in np.random.default_rng(0).multinomial(1200, population.ravel() / 400, SAMPLE_COUNT):
        joint_table = sample.reshape(population.shape)
        pair, values = build_pair(joint_table)
        model_intervals = [
            compute_intervals(pair, index, {name: pair_values[index] for name, pair_values in values.items()})
            for index in (0, 1)
        ]
        bounds.append(list(compute_paired_intervals(pair, joint_table[0], values, model_intervals).values()))
    lower, upper = np.moveaxis(bounds, -1, 0)
    is_covered = (lower <= true_differences) & (true_differences <= upper)
    assert is_covered.mean(axis=0) == pytest.approx(0.95, abs=0.035)
    assert (upper - lower)[:, 0].mean() < np.ptp(compute_wilson_interval(0.75, 1200))

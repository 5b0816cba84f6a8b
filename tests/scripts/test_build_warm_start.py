from itertools import combinations

import numpy as np
import pytest
from benchmarks import referee
from benchmarks.warm_start import fronts, pool, selection

from mogecash.evaluation.objectives import Objectives
from mogecash.evaluation.validation import ValidationSet
from mogecash.examples import GRAMMAR_DIRECTORY
from mogecash.grammar import Configuration, find_nearest_genome, map_genome, parse_phenotype
from mogecash.metrics.contingency import SensitiveFeature
from mogecash.metrics.labels import GroupedLabels, SensitiveFeatureValues

ROW_COUNT = 1200
TILT_GAPS = [None, *pool.GAPS] * 4
WARM_START_PATHS = [GRAMMAR_DIRECTORY / f"warm_start_{name}.txt" for name in ("fallback", "large", "small")]


def make_table(seed):
    """Return labels, groups, scores, and their TableResult. Only the scores of line 6 have little noise."""
    rng = np.random.default_rng(seed)
    groups = rng.random(ROW_COUNT) < 0.5
    probabilities = 0.8 * rng.random(ROW_COUNT) + 0.1 * groups
    labels = rng.random(ROW_COUNT) < probabilities
    noise_scales = np.where(np.arange(len(TILT_GAPS)) == 6, 0.01, 0.5)[:, None]
    scores = (probabilities + noise_scales * rng.normal(size=(len(TILT_GAPS), ROW_COUNT))).astype(np.float32)
    feature = SensitiveFeatureValues(SensitiveFeature("group", ("a", "b"), True), groups.astype(int))
    validation = ValidationSet(
        GroupedLabels(labels, [feature]),
        np.empty((ROW_COUNT, 0)),
        Objectives(("accuracy", *pool.GAPS), {}),
        shrinkage=False,
        allows_constant_models=False,
    )
    costs = np.linspace(1, 2, len(TILT_GAPS))
    table = selection.TableResult("small", fronts.PickTable(scores, validation, 0), costs, list(range(6, 24)))
    return labels, groups, scores, table


@pytest.mark.slow
@pytest.mark.parametrize("gap", ["spd", "aod"])
def test_score_portfolio_matches_the_referee(gap):
    labels, groups, scores, table = make_table(0)
    lines = [0, 1, 6]
    models = [scores[index] for index in lines] + [
        weight * scores[first] + (1 - weight) * scores[second]
        for first, second in combinations(lines, 2)
        for weight in fronts.PAIR_WEIGHTS
    ]
    thresholds = np.arange(fronts.BIN_COUNT - 1, 0, -1) / fronts.BIN_COUNT
    decisions = np.array([model >= threshold for model in models for threshold in thresholds])
    blocks = np.random.default_rng(0).permutation(ROW_COUNT) % fronts.BLOCK_COUNT
    expected = []
    for half in fronts.HALVES:
        rows = np.isin(blocks, half)
        estimates = referee.compute_metrics(decisions[:, rows], labels[rows], groups[rows])
        picks = decisions[referee.select_models(estimates["accuracy"], estimates[gap])]
        score = referee.compute_front_score(picks[:, ~rows], labels[~rows], groups[~rows], gap)
        expected.append(score / 100 / min(labels[~rows].mean(), 1 - labels[~rows].mean()))
    actual = selection.score_portfolio(lines, selection.SCENARIOS[gap], table)
    # The referee sums over 401 budgets where the script integrates.
    assert actual == pytest.approx(np.mean(expected), rel=0.01)


@pytest.mark.slow
def test_gain_tracker_matches_the_difference_of_scores():
    *_, table = make_table(0)
    scenario = selection.SCENARIOS["spd"]
    tracker = selection.GainTracker(table, scenario, TILT_GAPS)
    for index in (0, 2, 1):
        tracker.add_line(index)
    score_before = selection.score_portfolio([0, 1], scenario, table)
    assert tracker.gains[6] == pytest.approx(
        selection.score_portfolio([0, 1, 6], scenario, table) - score_before
    )
    assert tracker.gains[8] == 0  # It tilts toward aod.


@pytest.mark.slow
def test_select_portfolio_starts_with_the_best_line_and_meets_the_budgets():
    tables = [make_table(seed)[-1] for seed in range(3)]
    portfolio = selection.select_portfolio(tables, TILT_GAPS)
    assert portfolio[0] == 6
    assert {TILT_GAPS[index] for index in portfolio} == set(TILT_GAPS)
    costs = tables[0].costs
    for scenario in selection.BUDGETED_SCENARIOS.values():
        lines = selection.filter_portfolio(portfolio, scenario, TILT_GAPS)
        baseline = selection.filter_portfolio(tables[0].baseline, scenario, TILT_GAPS)
        assert len(lines) <= scenario.max_line_count
        assert costs[lines].sum() <= selection.COST_FRACTIONS["small"] * costs[baseline].sum() + 1e-6


@pytest.mark.slow
def test_default_grammar_yields_every_line_of_the_warm_start():
    grammar = pool.read_default_grammar()
    configurations = {line for path in WARM_START_PATHS for line in pool.read_configurations(path)}
    assert configurations
    for configuration in configurations:
        target = parse_phenotype(f"{configuration} >> Cutoff()")
        genome = find_nearest_genome(grammar, target, np.random.default_rng(0))
        steps = parse_phenotype(map_genome(grammar, genome).phenotype)
        assert Configuration(steps[:-1]) == configuration


@pytest.mark.parametrize(("leads", "expected"), [((9, 0, 0, 0), 0), ((1, 1.1, 0.9, 1), 1)])
def test_select_line_displaces_the_baseline_only_for_a_consistent_lead(leads, expected):
    baseline_gains = np.array([1.0, 5, 2, 8])
    gains = np.column_stack([baseline_gains, baseline_gains + leads])
    assert selection.select_line(gains, candidates=[0, 1], baseline=[0]) == expected

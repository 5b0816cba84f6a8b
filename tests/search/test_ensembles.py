"""Which weighted averages of fits are evaluated."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from mogecash.grammar import parse_phenotype
from mogecash.models.rules import ThresholdGrid
from mogecash.search.archive import ParetoArchive
from mogecash.search.ensembles import MAX_PASS_COUNT, ROUND_COUNT, Ensembler, add_member
from mogecash.search.scheduler import Lag, TrialScheduler
from mogecash.search.trial import collect_candidates

GRID = ThresholdGrid(rates=(0.4, 0.6), max_ensemble_size=3)
ROUND_SIZE = 8


@pytest.fixture
def workers(make_workers):
    return make_workers()


@pytest.fixture
def prepare_ensembler(workers, objectives):
    """Return a function that fits `trials`, and returns an ensembler and an archive that hold them."""

    def fit_trials(trials, round_size=ROUND_SIZE, noise=0.0):
        scheduler = TrialScheduler(workers.executor, [], lambda *_: 1.0, lambda _: Lag())
        scheduler.submit_trials(trials)
        archive = ParetoArchive(objectives)
        archive.add_candidates(collect_candidates(next(scheduler.collect_batches())))
        ensembler = Ensembler(
            workers.executor,
            round_size,
            lambda fit: fit.learner.name != "Slow",
            np.random.default_rng(0),
            noise,
        )
        ensembler.add_trials(trials)
        return ensembler, archive

    return fit_trials


def list_member_names(workers):
    """Return the learners of each ensemble that `workers` have evaluated."""
    sweeps = [task for task in workers.pool.submitted_tasks if task.stage == "sweep"]
    return [{fit.learner.name for fit, _ in task.members} for task in sweeps]


@pytest.mark.parametrize(
    ("weights", "partner", "partner_weight", "max_size", "expected"),
    [
        ({"a": 1.0}, "b", 0.3, 2, {"a": 0.7, "b": 0.3}),
        ({"a": 0.5, "b": 0.5}, "a", 0.5, 2, {"a": 0.75, "b": 0.25}),
        ({"b": 0.8, "c": 0.2}, "a", 0.2, 2, {"a": 0.25, "b": 0.75}),
        ({"a": 0.95, "b": 0.05}, "c", 0.75, 3, {"a": 0.25, "c": 0.75}),
        ({"a": 1.0}, "a", 0.4, 2, {"a": 1.0}),
    ],
)
def test_add_member_rounds_weights_and_drops_lightest(weights, partner, partner_weight, max_size, expected):
    assert add_member(tuple(weights.items()), partner, partner_weight, max_size) == tuple(expected.items())


def test_rounds_evaluate_distinct_ensembles_and_return_improvements(prepare_ensembler, workers, make_trial):
    ensembler, archive = prepare_ensembler([make_trial(f"{name}()", GRID) for name in "ABCDEF"])
    for _ in range(4):
        candidates = ensembler.evaluate_ensembles(archive)
        assert archive.filter_non_dominated(candidates) == tuple(candidates)
        archive.add_candidates(candidates)
    assert len(set(workers.pool.list_names("sweep"))) == workers.executor.counts["sweep"] == 4 * ROUND_SIZE
    assert set(map(len, list_member_names(workers))) == {2, 3}


def test_ensembles_join_only_eligible_fits_with_same_grid(prepare_ensembler, workers, make_trial):
    other_grid = replace(GRID, rates=(0.5,))
    grids = {"A": GRID, "B": GRID, "Slow": GRID, "C": other_grid, "D": other_grid, "E": ThresholdGrid()}
    trials = [make_trial(f"{name}()", grid) for name, grid in grids.items()]
    ensembler, archive = prepare_ensembler(trials)
    whole_archive = ParetoArchive(archive.objectives, keeps_dominated=True)
    whole_archive.add_candidates(collect_candidates(trials))
    ensembler.evaluate_ensembles(whole_archive)
    assert set(map(frozenset, list_member_names(workers))) == {frozenset("AB"), frozenset("CD")}


@pytest.mark.parametrize(("grid", "round_size"), [(ThresholdGrid(), ROUND_SIZE), (GRID, 0)])
def test_no_time_is_reserved_without_ensembles(prepare_ensembler, make_trial, grid, round_size):
    ensembler, archive = prepare_ensembler([make_trial("A()", grid), make_trial("B()", grid)], round_size)
    assert ensembler.evaluate_ensembles(archive) == []
    assert ensembler.generation_seconds == 0


def test_evict_fits_except_retains_used_and_warm_start_fits(prepare_ensembler, workers, make_trial):
    trials = [make_trial(f"{name}()", GRID, is_warm_start=name == "A") for name in "ABC"]
    ensembler, archive = prepare_ensembler(trials)
    ensembler.evict_fits_except([parse_phenotype("B()")])
    assert set(map(str, workers.executor.artifacts)) == {"A()", "B()"}
    retained_archive = ParetoArchive(archive.objectives)
    retained_archive.add_candidates(trials[1].candidates)
    ensembler.evaluate_ensembles(retained_archive)
    assert set().union(*list_member_names(workers)) == {"A", "B"}


@pytest.mark.parametrize(
    ("noise", "gains", "expected_pass_count"),
    [(0.0, [0.02, 0.01, 0.0001], 3), (0.03, [0.02, 0.01], 2), (0.0, [0.02] * 20, MAX_PASS_COUNT)],
)
def test_extend_archive_repeats_passes_while_gain_is_clear(
    prepare_ensembler, make_trial, noise, gains, expected_pass_count
):
    ensembler, _ = prepare_ensembler([make_trial()], noise=noise)
    archive = Mock(hypervolume=0.1)
    round_gains = iter(np.repeat(gains, ROUND_COUNT) / ROUND_COUNT)

    def raise_hypervolume(_):
        archive.hypervolume += next(round_gains)

    archive.front = []
    archive.add_candidates.side_effect = raise_hypervolume
    ensembler.extend_archive(archive)
    assert archive.add_candidates.call_count == ROUND_COUNT * expected_pass_count

"""Which screened trials get a full fit. Losses are pairs of an error rate and an spd."""

from dataclasses import replace

import numpy as np
import pytest

from mogecash.metrics.constraints import MetricConstraint
from mogecash.search import pruners
from mogecash.search.budget import CostBudget
from mogecash.search.pruners import SuccessiveHalvingPruner, TrainingFrontPruner, compute_distances_to_front

FRONT_LOSSES = np.array([[0.10, 0.15], [0.15, 0.01]])
WEAK = (0.3, 0.3)


@pytest.fixture(autouse=True)
def promote_quarter(monkeypatch):
    monkeypatch.setattr(pruners, "PROMOTED_FRACTION", 0.25)


@pytest.fixture
def select_names(make_trial, make_evaluation):
    """Return a function that screens a trial for each of `losses`, and returns the names that `pruner` selects.

    The trials are named A, B and so on. One whose losses are None has no model. Those in `required` are required.
    """

    def screen_trials(pruner, *losses, costs=None, required=""):
        trials = []
        for name, trial_losses in zip("ABCDEFGH", losses, strict=False):
            trial = make_trial(f"{name}()", cost=(costs or {}).get(name, 1), is_required=name in required)
            evaluation = make_evaluation(trial, trial_losses) if trial_losses else make_evaluation(trial)
            trial.set_screening_result(evaluation, pruner.split_name)
            trials.append(trial)
        return "".join(trial.decoded.configuration.learner.name for trial in pruner.select_trials(trials))

    return screen_trials


def build_halving_pruner(objectives, tolerance=0.0, allowance=100, slow_name=""):
    return SuccessiveHalvingPruner(
        objectives,
        CostBudget(allowance, sum),
        tolerance,
        is_slow=lambda configuration: configuration.learner.name == slow_name,
    )


def to_loss_arrays(*losses_by_trial):
    return [np.array(losses, dtype=float).reshape(-1, 2) for losses in losses_by_trial]


def test_compute_distances_to_front_compares_with_best_equally_fair_model(objectives):
    losses = to_loss_arrays([0.11, 0.2], [0.14, 0.05], [[0.3, 0.2], [0.17, 0.02]], [])
    distances = compute_distances_to_front(objectives, losses, FRONT_LOSSES)
    assert distances.tolist() == pytest.approx([0.01, -0.01, 0.02, np.inf])


def test_compute_distances_to_front_penalizes_only_infeasible_models(objectives):
    losses = to_loss_arrays([0.11, 0.2], [0.16, 0.02])
    constrained = replace(objectives, constraints=(MetricConstraint("spd", 0.05),))
    infeasible_distance, feasible_distance = compute_distances_to_front(constrained, losses, FRONT_LOSSES)
    assert infeasible_distance > 0.02
    assert feasible_distance == pytest.approx(0.01)


def test_compute_distances_to_front_with_one_objective(objectives):
    losses = [np.array([[0.3], [0.2]]), np.array([[0.1]])]
    distances = compute_distances_to_front(replace(objectives, names=("accuracy",)), losses, losses[1])
    assert distances.tolist() == pytest.approx([0.1, 0])


def test_halving_pruner_screens_optional_trials_and_warm_start(objectives, make_trial):
    trials = make_trial(), make_trial(is_required=True), make_trial(is_required=True, is_warm_start=True)
    assert list(map(build_halving_pruner(objectives).should_screen, trials)) == [True, False, True]


def test_halving_pruner_promotes_no_trial_that_required_trials_dominate(objectives, select_names):
    assert select_names(build_halving_pruner(objectives), (0.1, 0.1), WEAK, required="A") == ""
    assert select_names(build_halving_pruner(objectives), WEAK, (0.1, 0.1), required="A") == "B"


@pytest.mark.parametrize(
    ("is_first_try", "losses", "is_promoted"),
    [(True, (0.11, 0.0), False), (False, (0.11, 0.0), True), (True, (0.08, 0.2), True)],
)
def test_halving_pruner_promotes_first_try_only_if_it_beats_warm_start(
    objectives, make_trial, make_evaluation, is_first_try, losses, is_promoted
):
    warm_start = make_trial("A()", is_required=True, is_warm_start=True)
    trial = make_trial("B()", is_first_try=is_first_try)
    warm_start.set_screening_result(make_evaluation(warm_start, (0.1, 0.1)), "sample")
    trial.set_screening_result(make_evaluation(trial, losses), "sample")
    selected = build_halving_pruner(objectives, tolerance=0.015).select_trials([warm_start, trial])
    assert selected == [trial] * is_promoted


def test_halving_pruner_promotes_accurate_and_fair_trials(objectives, select_names):
    losses = WEAK, WEAK, None, (0.12, 0.0), (0.10, 0.19), WEAK, WEAK, WEAK
    assert select_names(build_halving_pruner(objectives), *losses) == "DE"


def test_halving_pruner_promotes_beyond_quarter_within_tolerance(objectives, select_names):
    losses = (0.13, 0.1), (0.115, 0.1), (0.1, 0.1), (0.105, 0.1)
    assert select_names(build_halving_pruner(objectives), *losses) == "C"
    assert select_names(build_halving_pruner(objectives, tolerance=0.02), *losses) == "CDB"


def test_halving_pruner_compares_with_earlier_batches(objectives, select_names):
    pruner = build_halving_pruner(objectives)
    select_names(pruner, (0.1, 0.0))
    assert select_names(pruner, (0.3, 0.0), (0.2, 0.1)) == "B"


def test_halving_pruner_skips_slow_trial_unless_one_has_best_loss(objectives, select_names):
    pruner = build_halving_pruner(objectives, slow_name="B")

    def promote_trials(fast_losses, slow_losses):
        return set(select_names(pruner, fast_losses, slow_losses, (0.2, 0.2), None, *[WEAK] * 4))

    # The pruner remembers the best loss between calls.
    assert promote_trials((0.10, 0.19), (0.11, 0.1)) == set("AC")
    assert promote_trials((0.10, 0.19), (0.09, 0.1)) == set("AB")
    assert promote_trials((0.10, 0.19), (0.11, 0.0)) == set("AB")
    assert promote_trials((0.08, 0.19), (0.11, 0.0)) == set("AC")


def test_halving_pruner_promotes_only_affordable_trials(objectives, select_names):
    pruner = build_halving_pruner(objectives, tolerance=1, allowance=4)
    assert select_names(pruner, (0.1, 0), (0.2, 0), (0.3, 0), costs={"A": 50, "B": 50}) == "AC"


def test_halving_pruner_promotes_all_if_sample_yields_no_model(objectives, select_names):
    assert select_names(build_halving_pruner(objectives), None, None, None) == "ABC"


@pytest.mark.parametrize(
    ("prunes", "required", "expected"), [(True, "", "B"), (True, "B", ""), (False, "", "AB")]
)
def test_training_front_pruner_promotes_trials_that_extend_front(
    objectives, select_names, prunes, required, expected
):
    pruner = TrainingFrontPruner(objectives, lambda _: True, prunes)
    assert select_names(pruner, (0.2, 0.1), WEAK) == "AB"
    assert select_names(pruner, (0.2, 0.1), (0.3, 0.05), None, required=required) == expected


def test_training_front_pruner_screens_even_required_trials(objectives, make_trial):
    pruner = TrainingFrontPruner(objectives, lambda steps: steps.learner.name == "Scorecard", prunes=True)
    assert pruner.should_screen(make_trial("Scorecard()", is_required=True))
    assert not pruner.should_screen(make_trial("Ridge()"))

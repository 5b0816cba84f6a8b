"""The states of a trial, and the factory that keeps trials distinct."""

import pytest

from mogecash.evaluation.evaluator import CONSTANT_MODEL_MESSAGE
from mogecash.evolution.breeding import Individual
from mogecash.grammar.inverse import encode_phenotype
from mogecash.search.trial import TrialState, collect_candidates

RIDGE_GRAMMAR = "<m> ::= Ridge(alpha=<a>) >> Cutoff(rate=<r>)\n<a> ::= 1 | 2 | 3\n<r> ::= 0.4 | 0.6"


def encode_ridge(factory, alpha, rate=0.4):
    return encode_phenotype(factory.decoder.grammar, f"Ridge(alpha={alpha}) >> Cutoff(rate={rate})")


@pytest.mark.parametrize(
    ("losses", "fields", "expected_state", "expected_split"),
    [
        ([(0.2, 0.1)], {}, TrialState.FITTED, "validation"),
        ([(0.5, 0)], {"message": CONSTANT_MODEL_MESSAGE}, TrialState.CONSTANT, "validation"),
        ([], {}, TrialState.CONSTANT, "validation"),
        ([], {"status": "failed"}, TrialState.FAILED, ""),
        ([], {"status": "timeout"}, TrialState.TIMEOUT, ""),
        ([], {"status": "crashed"}, TrialState.CRASHED, ""),
    ],
)
def test_set_fit_result_sets_state(
    make_trial, make_evaluation, losses, fields, expected_state, expected_split
):
    trial = make_trial()
    trial.set_fit_result(make_evaluation(trial, *losses, **fields))
    assert (trial.state, trial.evaluation_split) == (expected_state, expected_split)
    assert bool(collect_candidates([trial])) == (expected_state is TrialState.FITTED)


def test_set_fit_result_retains_screening_result(make_trial, make_evaluation):
    trial = make_trial()
    screening = make_evaluation(trial, (0.3, 0.1))
    trial.set_screening_result(screening, "sample")
    assert (trial.state, trial.evaluation_split) == (TrialState.SCREENED, "sample")
    assert collect_candidates([trial]) == []

    fit = make_evaluation(trial, (0.2, 0.1), (0.25, 0))
    trial.set_fit_result(fit)
    assert collect_candidates([trial]) == list(fit.candidates)
    assert trial.fitted_configurations == [trial.decoded.configuration]
    assert (trial.screening_candidates, trial.screening_split) == (screening.candidates, "sample")


def test_cancelled_fit_discards_candidates_from_screening(make_trial, make_evaluation):
    trial = make_trial()
    trial.set_screening_result(make_evaluation(trial, (0.3, 0.1)), "sample")
    trial.set_fit_result(None)
    assert (trial.state, trial.candidates, trial.evaluation_split) == (TrialState.STOPPED, (), "")


def test_factory_rejects_genome_that_differs_only_in_decision_rule(make_factory):
    factory = make_factory(RIDGE_GRAMMAR)
    assert factory.create_trial_if_new(encode_ridge(factory, 1), "given").individual.id == 1
    assert factory.get_unused_key(encode_ridge(factory, 1, rate=0.6)) is None
    assert factory.create_trial_if_new(encode_ridge(factory, 1, rate=0.6), "given") is None
    assert factory.create_trial_if_new(encode_ridge(factory, 2), "given").individual.id == 2


def test_factory_assigns_id_to_invalid_individual(make_factory):
    factory = make_factory(RIDGE_GRAMMAR)
    assert factory.create_trial_if_new((), "given") is None
    trial = factory.create_trial(Individual((), None, "mutation"))
    assert (trial.state, trial.decoded, trial.individual.id) == (TrialState.INVALID, None, 1)


def test_create_required_trials_leaves_genomes_beyond_max_count_unused(make_factory):
    factory = make_factory(RIDGE_GRAMMAR)
    genomes = [encode_ridge(factory, alpha) for alpha in (1, 1, 2, 3)]
    trials = factory.create_required_trials(genomes, "subset search", max_count=2)
    assert [str(trial.decoded.configuration) for trial in trials] == ["Ridge(alpha=1)", "Ridge(alpha=2)"]
    assert all(trial.is_required for trial in trials)
    assert factory.get_unused_key(genomes[-1]) is not None

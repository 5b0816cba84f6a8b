"""Each sampler of trials, with made-up results in place of fits."""

import re
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

from mogecash.config.builder import build_config
from mogecash.data.table import Table
from mogecash.evaluation.problem import build_validation_set
from mogecash.evolution.sampler import NSGA2Sampler
from mogecash.evolution.surrogate_sampler import SurrogateSampler
from mogecash.examples import GRAMMAR_DIRECTORY
from mogecash.grammar.inverse import encode_phenotype
from mogecash.models.rules import DecisionRule
from mogecash.search.samplers import features, subsets, warm_start
from mogecash.search.samplers.base import SamplerChain
from mogecash.search.samplers.evolution import EvolutionSampler, RandomSampler
from mogecash.search.samplers.prior import ConfigurationPrior
from mogecash.search.samplers.scorecards import build_greedy_scorecards
from mogecash.workflows.problem_setup import prepare_problem

RIDGE_GRAMMAR = "<m> ::= Ridge(alpha=<int 1..40>) >> Cutoff(rate=<real 0.1..0.9 step 0.1>)"
TILT_GRAMMAR = """
<m> ::= <l> | Tilt(toward=<gap>, strength=<real 0..1 step 0.1>) >> <l>
<l> ::= Ridge(alpha=<int 1..40>)
<gap> ::= spd | aod | eod
"""
FEATURE_GRAMMAR = """
<m> ::= AddFeature(formula=<formula>) >> LogisticRegression()
<formula> ::= <operand> <operator> <operand>
<operand> ::= <numeric> | <numeric> | <numeric> | (<formula>)
<operator> ::= / | * | -
"""
SUBSET_GRAMMAR = "<m> ::= <l> | KeepColumns(columns=<columns>) >> <l>\n<l> ::= AdditiveRegressor() | Ridge()"


def list_configurations(trials):
    return [str(trial.decoded.configuration) for trial in trials]


def encode_ridges(factory, *alphas):
    phenotypes = (f"Ridge(alpha={alpha}) >> Cutoff(rate=0.5)" for alpha in alphas)
    return [encode_phenotype(factory.decoder.grammar, phenotype) for phenotype in phenotypes]


def build_optimizer(factory, population_size=10):
    return NSGA2Sampler(factory.decoder.grammar, np.random.default_rng(0), population_size)


def find_warm_start(factory, problem):
    genomes, _ = warm_start.find_warm_start(factory.decoder, problem, np.random.default_rng(0))
    return [str(decoded.configuration) for decoded in genomes]


def prepare_planted_problem(frame, **options):
    config = build_config(positive="True", folds=1, test_size=0.0, **options)
    return prepare_problem(Table.from_frame(frame), config)


def test_chain_fills_generation_in_order_and_renews_budget_once():
    warm_start = Mock(is_required=True, is_warm_start=True)
    subset = Mock(is_required=True, is_warm_start=False)
    offspring = Mock(is_required=False)
    proposals = [warm_start, subset], [], [offspring], [Mock()]
    samplers = [Mock(**{"ask.return_value": trials}) for trials in proposals]
    budget = Mock()
    chain = SamplerChain(samplers, budget)
    assert chain.ask(3) == [warm_start, subset, offspring]
    budget.try_consume.assert_called_once_with(subset.get_decoded().genome)
    assert [[call.args for call in sampler.ask.call_args_list] for sampler in samplers] == [
        [(3,)],
        [(1,)],
        [(1,)],
        [],
    ]
    budget.start_generation.assert_called_once()
    chain.tell(["a"])
    for sampler in samplers:
        sampler.tell.assert_called_once_with(["a"])


def test_warm_start_sampler_proposes_new_genomes_in_order(make_factory):
    factory = make_factory(RIDGE_GRAMMAR)
    sampler = warm_start.WarmStartSampler(factory)
    sampler.enqueue_genomes(encode_ridges(factory, 3), warm_start.GIVEN)
    sampler.enqueue_genomes(encode_ridges(factory, 3, 1), warm_start.STARTING)
    sampler.enqueue_genomes(encode_ridges(factory, 2), warm_start.FIRST_OF_LEARNER)
    batches = [sampler.ask(2) for _ in range(3)]
    assert list(map(list_configurations, batches)) == [
        ["Ridge(alpha=3)", "Ridge(alpha=1)"],
        ["Ridge(alpha=2)"],
        [],
    ]
    assert [trial.is_required for batch in batches for trial in batch] == [True, True, False]


@pytest.mark.parametrize(
    ("options", "expected_gaps"),
    [
        ({"objectives": "accuracy"}, []),
        ({"objectives": "accuracy,spd"}, ["spd"]),
        ({"objectives": "accuracy,aod"}, ["aod", "eod"]),
        ({"objectives": "accuracy,spd,aod", "mode": "aware"}, ["aod", "eod"]),
        ({"objectives": "accuracy,spd", "mode": "neutral"}, []),
    ],
)
def test_warm_start_tilts_only_toward_useful_gaps(
    make_problem, make_factory, set_warm_start, options, expected_gaps
):
    template = "Tilt(strength=0.5, toward={}) >> Ridge(alpha=7)"
    set_warm_start(["Ridge(alpha=7)", *map(template.format, ["spd", "aod", "eod"])])
    problem = make_problem(**options)
    expected = ["Ridge(alpha=7)", *map(template.format, expected_gaps)]
    assert find_warm_start(make_factory(TILT_GRAMMAR, problem), problem) == expected


@pytest.mark.parametrize(("protected", "expected_strength"), [("sex", 1.0), ("race", 0.6), ("sex,race", 0.6)])
def test_warm_start_weakens_tilts_for_more_than_two_groups(
    make_problem, make_factory, set_warm_start, protected, expected_strength
):
    set_warm_start(["Tilt(strength=1.0, toward=spd) >> Ridge()"])
    problem = make_problem(protected=protected)
    factory = make_factory("<m> ::= Tilt(strength=<real 0.1..2 step 0.1>, toward=spd) >> Ridge()", problem)
    assert find_warm_start(factory, problem) == [f"Tilt(strength={expected_strength}, toward=spd) >> Ridge()"]


def test_warm_start_takes_distinct_nearest_genomes(make_problem, make_factory, set_warm_start):
    set_warm_start(["Ridge(alpha=7.2)", "Ridge(alpha=500)", "Ridge(alpha=900)", "SVC()"], ["Ridge(alpha=2)"])
    assert find_warm_start(make_factory(RIDGE_GRAMMAR), make_problem()) == [
        "Ridge(alpha=7)",
        "Ridge(alpha=40)",
    ]


def test_warm_start_adds_fallback_if_grammar_lacks_most_learners(make_problem, make_factory, set_warm_start):
    set_warm_start(["Ridge(alpha=7)", "SVC()", "MLPClassifier()"], ["Ridge(alpha=2)"])
    assert find_warm_start(make_factory(RIDGE_GRAMMAR), make_problem()) == [
        "Ridge(alpha=7)",
        "Ridge(alpha=2)",
    ]


@pytest.mark.slow
def test_shipped_warm_start_has_genomes_in_default_grammar(make_problem, make_factory):
    problem = make_problem(objectives=None)
    factory = make_factory((GRAMMAR_DIRECTORY / "cash.bnf").read_text(), problem)
    assert len(find_warm_start(factory, problem)) > 1


def test_select_first_tries_takes_lower_quartile_cost_of_each_missing_learner(make_trial):
    costs_by_learner = {"A": [9, 5, 7, 8], "B": [4, 1, 2, 3], "C": [3]}
    survey = [
        make_trial(f"{name}(cost={cost})", cost=cost).decoded
        for name, costs in costs_by_learner.items()
        for cost in costs
    ]
    queued = [make_trial("C()").decoded]
    genomes = warm_start.select_first_tries(survey, queued, lambda steps: steps.learner.kwargs["cost"])
    assert genomes == [(2,), (7,)]


def test_random_sampler_proposes_each_unused_fit_once(make_factory):
    factory = make_factory(RIDGE_GRAMMAR)
    factory.create_required_trials(encode_ridges(factory, 1), "given", max_count=1)
    sampler = RandomSampler(build_optimizer(factory), factory, budget=None)
    configurations = list_configurations([*sampler.ask(20), *sampler.ask(20)])
    assert sorted(configurations) == sorted(f"Ridge(alpha={alpha})" for alpha in range(2, 41))
    assert sampler.ask(20) == []


def test_evolution_sampler_writes_best_rules_into_parents(make_factory, make_evaluation, objectives):
    factory = make_factory(RIDGE_GRAMMAR)
    sampler = EvolutionSampler(build_optimizer(factory), factory, None, objectives)
    [trial] = factory.create_required_trials(encode_ridges(factory, 5), "given", max_count=1)
    evaluation = make_evaluation(trial, (0.1, 0.1), (0.2, 0), (0.3, 0.2))
    candidates = [
        replace(candidate, rule=DecisionRule(rate=rate))
        for candidate, rate in zip(evaluation.candidates, (0.2, 0.4, 0.6), strict=True)
    ]
    trial.set_fit_result(replace(evaluation, candidates=candidates))
    sampler.tell([trial])
    phenotypes = {member.individual.derivation.phenotype for member in sampler.population}
    assert phenotypes == {f"Ridge(alpha=5) >> Cutoff(rate={rate})" for rate in (0.2, 0.4)}
    assert sampler.list_parent_fits() == {trial.decoded.configuration}
    assert (trial.individual.id,) in {offspring.individual.parent_ids for offspring in sampler.ask(20)}


def test_waiting_evolution_sampler_proposes_nothing_before_first_results(
    make_factory, make_evaluation, objectives
):
    factory = make_factory(RIDGE_GRAMMAR)
    sampler = EvolutionSampler(build_optimizer(factory), factory, None, objectives, waits_for_results=True)
    [trial] = factory.create_required_trials(encode_ridges(factory, 5), "given", max_count=1)
    assert sampler.ask(4) == []
    trial.set_fit_result(make_evaluation(trial, (0.1, 0.1)))
    sampler.tell([trial])
    assert len(sampler.ask(4)) == 4


def test_evolution_sampler_ranks_parents_on_comparable_rows(make_factory, make_evaluation, objectives):
    factory = make_factory(RIDGE_GRAMMAR)
    sampler = EvolutionSampler(build_optimizer(factory), factory, None, objectives)
    pruned, promoted, memorizing, failed = trials = sampler.ask(4)
    for trial, split_name in zip(trials, ["sample", "sample", "training", "sample"], strict=True):
        trial.set_screening_result(make_evaluation(trial, (0.1, 0)), split_name)
    promoted.set_fit_result(make_evaluation(promoted, (0.2, 0)))
    memorizing.set_fit_result(make_evaluation(memorizing, (0.3, 0)))
    failed.set_fit_result(make_evaluation(failed, status="failed"))
    sampler.tell(trials)
    errors_by_id = {member.individual.id: member.losses[0] for member in sampler.population}
    assert pruned.individual.id not in errors_by_id
    assert errors_by_id == pytest.approx({memorizing.individual.id: 0.1, promoted.individual.id: 0.2})


def test_surrogate_observes_pruned_trials_without_sample_bias(make_factory, make_evaluation, objectives):
    factory = make_factory(RIDGE_GRAMMAR)
    optimizer = SurrogateSampler(
        factory.decoder.grammar, np.random.default_rng(0), 10, objectives.reference_point
    )
    optimizer.observe = Mock()
    sampler = EvolutionSampler(optimizer, factory, None, objectives)
    pruned, promoted, failed = trials = sampler.ask(3)
    pruned.set_screening_result(make_evaluation(pruned, (0.4, 0.1)), "sample")
    promoted.set_screening_result(make_evaluation(promoted, (0.25, 0)), "sample")
    promoted.set_fit_result(make_evaluation(promoted, (0.2, 0.05)))
    failed.set_fit_result(make_evaluation(failed, status="failed"))
    sampler.tell(trials)
    observed = {call.args[0]: call.args[1].round(6).tolist() for call in optimizer.observe.call_args_list}
    assert observed == {
        pruned.individual: [[0.35, 0.1]],
        promoted.individual: [[0.2, 0.05]],
        failed.individual: [],
    }


def test_prior_ignores_text_of_decision_rule(make_factory, objectives):
    prior = ConfigurationPrior(make_factory(RIDGE_GRAMMAR).decoder, objectives)
    assert prior.find_text_stop("Ridge() >> Cutoff(rate=0.5)") == len("Ridge() >> ")
    assert prior.find_text_stop("Ridge()") == np.inf


def test_prior_redirects_most_tilts_toward_irrelevant_gaps(make_factory, objectives):
    decoder = make_factory(TILT_GRAMMAR).decoder
    prior = ConfigurationPrior(decoder, objectives)
    template = "Tilt(toward={}, strength=0.5) >> Ridge(alpha=7)"
    genome = encode_phenotype(decoder.grammar, template.format("eod"))
    rng = np.random.default_rng(0)
    phenotypes = [decoder.get_phenotype(prior.adapt_genome(genome, rng)) for _ in range(200)]
    assert set(phenotypes) == {template.format("spd"), template.format("eod")}
    assert phenotypes.count(template.format("spd")) > 100


@pytest.fixture
def make_subset_sampler(make_factory, make_evaluation, monkeypatch):
    """Return a function that builds a SubsetSampler, and tells it a result for each of `learner_names`.

    Its label depends on c0, c1 and `proxy`, which alone reveals the group. The other three columns are noise.
    """
    monkeypatch.setattr(subsets, "SECONDS_PER_ASK", 0.1)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1500, 5))).add_prefix("c").assign(sex=rng.integers(2, size=1500))
    frame["proxy"] = 1.5 * frame["sex"] + rng.normal(size=1500) / 2
    frame["y"] = frame["c0"] + frame["c1"] + 0.7 * frame["proxy"] + rng.normal(size=1500) / 4 > 0.5
    problem = prepare_planted_problem(frame, mode="neutral", objectives="accuracy,spd", keep=("proxy",))

    def build_sampler(*learner_names, should_stop=lambda: False):
        factory = make_factory(SUBSET_GRAMMAR, problem)
        validation = build_validation_set(problem)
        sampler = subsets.SubsetSampler(factory, problem.cross_validator, validation, rng, should_stop)
        genomes = [encode_phenotype(factory.decoder.grammar, f"{name}()") for name in learner_names]
        trials = factory.create_required_trials(genomes, "given", len(genomes))
        for trial in trials:
            trial.set_fit_result(make_evaluation(trial, (0.2, 0.1)))
        sampler.tell(trials)
        return sampler

    return build_sampler


@pytest.mark.slow
def test_subset_sampler_proposes_planted_columns_with_and_without_proxy(make_subset_sampler):
    sampler = make_subset_sampler("AdditiveRegressor", "Ridge")
    trials = sampler.ask(24)
    column_sets = [set(re.findall(r"c\d|proxy", text)) for text in list_configurations(trials)]
    assert all(columns >= {"c0", "c1"} for columns in column_sets[:3])
    assert {"proxy" in columns for columns in column_sets} == {False, True}
    assert {trial.decoded.configuration.learner.name for trial in trials} == {"AdditiveRegressor", "Ridge"}
    assert all(trial.is_required for trial in trials)
    assert len(trials) < 24 < sampler.evaluation_count < 2**6
    assert not set(list_configurations(sampler.ask(24))) & set(list_configurations(trials))


def test_subset_sampler_measures_nothing_before_first_fit_or_after_stop(make_subset_sampler):
    for sampler in make_subset_sampler(), make_subset_sampler("Ridge", should_stop=lambda: True):
        assert sampler.ask(24) == []
        assert sampler.evaluation_count == 0


@pytest.fixture(scope="module")
def ratio_problem():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(rng.lognormal(0, 0.6, (800, 6)).round(3)).add_prefix("c")
    label = 4 * (frame["c1"] / frame["c4"] - 1.5 + frame["c2"] - frame["c3"]) + rng.logistic(size=800) > 0
    return prepare_planted_problem(frame.assign(sex=rng.choice(["f", "m"], 800), y=label))


def build_feature_sampler(factory, problem, should_stop=lambda: False):
    rng = np.random.default_rng(0)
    return features.FeatureSampler(
        factory, problem.cross_validator, rng, evolves=True, should_stop=should_stop
    )


@pytest.mark.slow
def test_feature_sampler_proposes_planted_ratio_first(make_factory, ratio_problem, monkeypatch):
    monkeypatch.setattr(features, "_GENERATIONS_PER_ASK", 3)
    factory = make_factory(FEATURE_GRAMMAR, ratio_problem)
    trials = build_feature_sampler(factory, ratio_problem).ask(2)
    assert "formula=c1 / c4)" in list_configurations(trials)[0]
    assert [trial.is_required for trial in trials] == [True, True]


def test_feature_sampler_proposes_nothing_after_stop(make_factory, ratio_problem):
    factory = make_factory(FEATURE_GRAMMAR, ratio_problem)
    assert build_feature_sampler(factory, ratio_problem, should_stop=lambda: True).ask(2) == []


def test_greedy_scorecard_holds_planted_conditions(make_factory):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(4, size=(600, 6))).add_prefix("c").assign(sex=rng.integers(2, size=600))
    problem = prepare_planted_problem(frame.assign(y=(frame["c1"] > 1) | (frame["c4"] > 2)))

    def build_phenotypes(grammar_text):
        decoder = make_factory(grammar_text, problem).decoder
        genomes = build_greedy_scorecards(decoder, decoder.survey_grammar(rng), problem.cross_validator, [])
        return list(map(decoder.get_phenotype, genomes))

    [phenotype] = build_phenotypes("<m> ::= Scorecard(lines=[<cut>, <cut>])")
    assert sorted(re.findall(r"c\d", phenotype)) == ["c1", "c4"]
    assert build_phenotypes(RIDGE_GRAMMAR) == []

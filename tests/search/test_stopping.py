"""When a search stops."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

from mogecash.grammar import parse_grammar, sample_genome
from mogecash.search.stopping import ConvergenceRule, GenerationSummary, Stopper, count_neighbors

NOISE = 0.0025


def summarize_generations(hypervolumes, trial_count=10, candidate_count=1):
    return [GenerationSummary(trial_count, hypervolume, candidate_count) for hypervolume in hypervolumes]


def count_generations_to_converge(grammar_text, has_full_warm_start):
    """Return how many generations of 4 trials a search of `grammar_text` runs if it never gains."""
    grammar = parse_grammar(grammar_text)
    genomes = [sample_genome(grammar, np.random.default_rng(0))]
    rule = ConvergenceRule.for_grammar(NOISE, grammar, genomes, has_full_warm_start)
    return next(
        count for count in range(1, 999) if rule.has_converged(summarize_generations([0.1] * count, 4))
    )


def find_stop_reason(
    generations, batch_count, is_exhausted=False, is_stopped=False, is_replaying=False, **options
):
    stopper = Stopper(
        SimpleNamespace(batch_count=batch_count, is_exhausted=is_exhausted),
        SimpleNamespace(is_stopped=is_stopped),
        SimpleNamespace(is_replaying=is_replaying),
        **{"max_generations": None, "convergence_rule": None} | options,
    )
    assert stopper.should_stop(generations) == (stopper.stop_reason is not None)
    return stopper.stop_reason


@pytest.mark.parametrize(
    ("hypervolumes", "expected"),
    [
        ([], False),
        ([0.1], False),
        ([0.1, 0.1004], True),
        ([0.1, 0.102], False),
        ([0.1, 0.102, 0.103, 0.104], False),
        ([0, 0], False),
        ([0] * 10, True),
    ],
)
def test_has_converged_compares_gain_of_later_half_with_noise(hypervolumes, expected):
    rule = ConvergenceRule(NOISE, min_generations=2)
    assert rule.has_converged(summarize_generations(hypervolumes)) == expected


@pytest.mark.parametrize(("last_hypervolume", "expected"), [(0.2019, True), (0.2021, False)])
def test_has_converged_ignores_gain_under_one_percent_on_large_table(last_hypervolume, expected):
    rule = ConvergenceRule(noise=0.00008, min_generations=2)
    assert rule.has_converged(summarize_generations([0.2, last_hypervolume])) == expected


def test_rule_without_warm_start_waits_for_trial_of_each_neighbor():
    wide_grammar = "<m> ::= " + "<x>" * 20 + "\n<x> ::= a | b | c | d | e"
    # The 80 neighbors take 20 generations, which are the later half of 39.
    assert count_generations_to_converge(wide_grammar, has_full_warm_start=False) == 39
    narrow_count = count_generations_to_converge("<m> ::= a | b", has_full_warm_start=False)
    assert count_generations_to_converge(wide_grammar, has_full_warm_start=True) < narrow_count < 39


def test_count_neighbors_matches_enumeration():
    grammar = parse_grammar("<m> ::= <x><y><x>\n<x> ::= a | b | c\n<y> ::= d | e")
    genome = (0, 1, 0, 2)
    all_genomes = np.array(list(product([0], range(3), range(2), range(3))))
    assert count_neighbors(grammar, genome) == ((all_genomes != genome).sum(axis=1) == 1).sum()


@pytest.mark.parametrize(
    ("alternatives", "expected"), [("1 | 2", 1), ("1 | 2 | 3 | 4 | 5", 2), ("1 | 2 | 3 | 4 | None", 3)]
)
def test_count_neighbors_counts_only_adjacent_numbers(alternatives, expected):
    assert count_neighbors(parse_grammar(f"<m> ::= {alternatives}"), (1,)) == expected


@pytest.mark.parametrize(
    ("batch_count", "options", "expected"),
    [
        (2, {}, None),
        (2, {"is_exhausted": True}, "exhausted"),
        (2, {"is_stopped": True}, "time"),
        (0, {"is_stopped": True}, None),
        (2, {"is_stopped": True, "is_replaying": True}, None),
        (3, {"max_generations": 3}, "generations"),
        (2, {"max_generations": 3}, None),
        (2, {"convergence_rule": ConvergenceRule(NOISE, 2)}, "converged"),
        (2, {"convergence_rule": ConvergenceRule(NOISE, 2), "min_submitted_generations": 3}, None),
    ],
)
def test_stopper_records_stop_reason(batch_count, options, expected):
    generations = summarize_generations([0.1, 0.1][:batch_count])
    assert find_stop_reason(generations, batch_count, **options) == expected


@pytest.mark.parametrize(("generation_count", "expected"), [(1, None), (10, "generations")])
def test_stopper_ends_search_that_finds_no_candidate(generation_count, expected):
    generations = summarize_generations([0] * generation_count, candidate_count=0)
    assert find_stop_reason(generations, generation_count) == expected

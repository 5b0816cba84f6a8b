"""Listing and setting the parameters in a genome, and finding the genome nearest to a configuration."""

from pathlib import Path

import numpy as np
import pytest

from mogecash.grammar import (
    Configuration,
    find_nearest_genome,
    get_allowed_values,
    map_genome,
    parse_grammar,
    parse_phenotype,
    read_grammar,
    sample_genome,
    set_step_params,
)

GRAMMAR = parse_grammar("""
<model> ::= <learner> >> <rule> | <tilt> >> <learner> >> <rule>
<tilt> ::= Tilt(toward=<gap>, strength=<real 0..2 step 0.5>)
<learner> ::= Boost(leaves=<logint 2..64>, base=Tree(depth=<int 1..99>)) | Map() >> Linear(C=1e-<d>, <loss>)
            | Net(layers=(<layers>,))
<loss> ::= loss=hinge, dual=True | loss=squared, penalty=<penalty>
<penalty> ::= l1 | l2
<layers> ::= <units> | <units>, <layers>
<units> ::= 4 | 16 | 64
<d> ::= GE_RANGE:3
<rule> ::= Cutoff(rate=<real 0.001..0.999 step 0.001>, shift=<shift>, fixed=7, toward=<gap>)
<shift> ::= None | <real -1..1 step 0.5> | 9
<gap> ::= aod | spd | eod
""")
PAPER_GRAMMAR = read_grammar(Path(__file__).parents[2] / "grammars/paper.bnf")


def decode_genome(genome, grammar=GRAMMAR) -> Configuration:
    return parse_phenotype(map_genome(grammar, genome).phenotype)


def find_nearest_phenotype(target_text, grammar=GRAMMAR):
    genome = find_nearest_genome(grammar, parse_phenotype(target_text), np.random.default_rng(0))
    return None if genome is None else str(decode_genome(genome, grammar))


def test_get_allowed_values_lists_values_of_each_parameter():
    target = parse_phenotype("Map() >> Linear(loss=hinge) >> Cutoff()")
    genome = find_nearest_genome(GRAMMAR, target, np.random.default_rng(0))
    assert get_allowed_values(GRAMMAR, genome, -1) == {
        "rate": tuple(thousandths / 1000 for thousandths in range(1, 1000)),
        "shift": (None, -1.0, -0.5, 0.0, 0.5, 1.0, 9),
        "fixed": (7,),
        "toward": ("aod", "spd", "eod"),
    }
    assert get_allowed_values(GRAMMAR, genome, 1) == {
        "C": (1.0, 0.1, 0.01),
        "loss": ("hinge",),
        "dual": (True,),
    }
    assert get_allowed_values(GRAMMAR, genome, 0) == {}


@pytest.mark.parametrize("grammar", [GRAMMAR, PAPER_GRAMMAR], ids=["mitigated", "paper"])
def test_set_step_params_sets_allowed_values_and_changes_nothing_else(grammar):
    rng = np.random.default_rng(0)
    for _ in range(100):
        genome = sample_genome(grammar, rng)
        expected_steps = list(decode_genome(genome, grammar))
        step_index = rng.integers(len(expected_steps))
        params = {
            name: values[rng.integers(len(values))]
            for name, values in get_allowed_values(grammar, genome, step_index).items()
            if rng.random() < 0.7
        }
        expected_steps[step_index] = expected_steps[step_index].with_params(**params)
        edited_genome = set_step_params(grammar, genome, step_index, params)
        assert list(decode_genome(edited_genome, grammar)) == expected_steps


@pytest.mark.parametrize(
    ("rate", "expected_rate"), [(-5, 0.001), (np.float32(0.3126), 0.313), (0.3124, 0.312), (np.inf, 0.999)]
)
def test_set_step_params_takes_nearest_allowed_value(rate, expected_rate):
    genome = sample_genome(GRAMMAR, np.random.default_rng(0))
    original_step = decode_genome(genome)[-1]
    params = {"rate": rate, "shift": 6.0, "fixed": 0, "toward": "unknown", "absent": 1}
    edited_step = decode_genome(set_step_params(GRAMMAR, genome, -1, params))[-1]
    assert edited_step == original_step.with_params(rate=expected_rate, shift=9)


def test_get_allowed_values_separates_optional_parameter_from_previous_one():
    grammar = parse_grammar('<s> ::= A(x=<int 1..2><more>)\n<more> ::= "" | , y=<int 5..6>')
    assert get_allowed_values(grammar, (0, 0, 0), 0) == {"x": (1, 2)}
    assert get_allowed_values(grammar, (0, 0, 1, 0), 0) == {"x": (1, 2), "y": (5, 6)}


@pytest.mark.slow
def test_get_allowed_values_subsamples_large_domain_evenly():
    grammar = parse_grammar("<s> ::= A(x=(<int 1..999>, <int 1..999>))")
    values = get_allowed_values(grammar, (0, 0, 0), 0)["x"]
    assert (values[0], values[-1]) == ((1, 1), (999, 999))
    assert len(values) <= 20_000
    edited_genome = set_step_params(grammar, (0, 0, 0), 0, {"x": (500, 300)})
    assert decode_genome(edited_genome, grammar)[0].kwargs["x"] == pytest.approx((500, 300), abs=5)


@pytest.mark.parametrize("grammar", [GRAMMAR, PAPER_GRAMMAR], ids=["mitigated", "paper"])
def test_find_nearest_genome_recovers_sampled_configuration(grammar):
    rng = np.random.default_rng(1)
    for _ in range(100):
        target = decode_genome(sample_genome(grammar, rng), grammar)
        assert decode_genome(find_nearest_genome(grammar, target, rng), grammar) == target


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (
            "Tilt() >> Boost(leaves=31)",
            "Tilt(strength=1.0, toward=spd) >> Boost(base=Tree(depth=50), leaves=30)",
        ),
        ("Boost(leaves=1e6, base=Tree(depth=3), new=1)", "Boost(base=Tree(depth=3), leaves=64)"),
        ("Map() >> Linear(penalty=l1, C=0.02)", "Map() >> Linear(C=0.01, loss=squared, penalty=l1)"),
        ("Net(layers=(50, 5, 20))", "Net(layers=(64, 4, 16))"),
    ],
)
def test_find_nearest_genome_takes_nearest_or_middle_values(target, expected):
    phenotype = find_nearest_phenotype(f"{target} >> Cutoff(shift=None)")
    assert phenotype == f"{expected} >> Cutoff(fixed=7, rate=0.5, shift=None, toward=spd)"


@pytest.mark.parametrize(
    "target", ["Boost()", "Linear() >> Cutoff()", "Boo() >> Cutoff()", "Net() >> Cutoff() >> Net()"]
)
def test_find_nearest_genome_returns_none_for_impossible_step_sequence(target):
    assert find_nearest_phenotype(target) is None


@pytest.mark.parametrize(
    ("text", "target"),
    [
        ("<s> ::= <s> >> <k>Tree() | A()\n<k> ::= Big | Small", "A() >> SmallTree() >> BigTree()"),
        ('<s> ::= <pre>A()\n<pre> ::= "" | P() >> <pre>', "P() >> P() >> A()"),
        ("<s> ::= A(x=<n>, y=<d>.<d>)\n<n> ::= <d> | <d><n>\n<d> ::= GE_RANGE:10", "A(x=256, y=3.7)"),
        ("<s> ::= A(x=1) | A(x=1.0) | A(x=True)", "A(x=1.0)"),
        ("<s> ::= A(x=1, y=2) | A(x=1) | A()", "A(x=1)"),
    ],
)
def test_find_nearest_genome_ignores_rule_boundaries(text, target):
    assert find_nearest_phenotype(target, parse_grammar(text)) == target

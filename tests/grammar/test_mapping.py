"""Mapping genomes to phenotypes, sampling genomes, and counting and covering a grammar's space."""

import json
import math
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from mogecash.grammar import (
    collect_step_names,
    count_derivations,
    map_genome,
    parse_grammar,
    sample_covering_genomes,
    sample_genome,
)

PONYGE2_VECTORS = json.loads((Path(__file__).parents[1] / "vectors/ge_mapping.json").read_text())["grammars"]
RECURSIVE_VECTOR = PONYGE2_VECTORS[0]
SMALL_GRAMMAR = """<s> ::= <pre>A(x=<x>) | <kind>Tree(y=<int 1..3>)
<pre> ::= "" | "P() >> "
<x> ::= a | a | GE_RANGE:3
<kind> ::= Big | Small
<unused> ::= Never()"""


@pytest.mark.parametrize("wraps", [0, 2])
@pytest.mark.parametrize("vector", PONYGE2_VECTORS, ids=lambda vector: vector["name"])
def test_map_genome_matches_ponyge2(vector, wraps):
    grammar = parse_grammar(vector["bnf"])
    for case in vector["cases"]:
        derivation = map_genome(grammar, case["genome"], wraps)
        expected = case[f"wraps_{wraps}"]
        if expected["invalid"]:
            assert derivation is None
        else:
            assert derivation.phenotype == expected["phenotype"]
            assert len(derivation.genome) == expected["used_codons"]
            assert derivation.depth == expected["depth"]
            assert map_genome(grammar, derivation.genome) == derivation


def test_map_genome_returns_none_over_limit_or_without_codons():
    grammar = parse_grammar("<s> ::= x | (<s>) | <s><s>")
    assert map_genome(grammar, [1] * 88 + [0]).depth == 90
    assert map_genome(grammar, [1] * 89 + [0]) is None
    assert map_genome(grammar, [2], wraps=10**30) is None
    assert map_genome(grammar, []) is None


def test_consecutive_codons_select_consecutive_range_values():
    grammar = parse_grammar("<s> ::= <real 0..1 step 0.25>")
    values = [map_genome(grammar, (0, codon)).phenotype for codon in range(100, 106)]
    assert values == ["0.0", "0.25", "0.5", "0.75", "1.0", "0.0"]


@pytest.mark.parametrize(
    "text",
    [RECURSIVE_VECTOR["bnf"], SMALL_GRAMMAR, "<s> ::= <s><s><s><s><s> | <s><s><s> | x"],
    ids=["recursive", "finite", "explosive"],
)
def test_sample_genome_is_valid_and_has_no_unused_codons(text):
    grammar = parse_grammar(text)
    rng = np.random.default_rng(0)
    for _ in range(30):
        genome = sample_genome(grammar, rng)
        assert map_genome(grammar, genome).genome == genome


def test_sample_genome_weights_repeated_alternatives():
    grammar = parse_grammar("<s> ::= a | a | a | b")
    rng = np.random.default_rng(0)
    counts = Counter(map_genome(grammar, sample_genome(grammar, rng)).phenotype for _ in range(2000))
    assert counts["a"] / 2000 == pytest.approx(0.75, abs=0.03)


def test_count_derivations_matches_brute_force():
    grammar = parse_grammar(SMALL_GRAMMAR)
    phenotypes = {map_genome(grammar, genome).phenotype for genome in product(range(5), repeat=3)}
    assert count_derivations(grammar) == len(phenotypes)
    assert count_derivations(parse_grammar(RECURSIVE_VECTOR["bnf"])) == math.inf


def test_covering_genomes_use_every_alternative_and_range_bound():
    grammar = parse_grammar(SMALL_GRAMMAR)
    phenotypes = [
        map_genome(grammar, genome).phenotype
        for genome in sample_covering_genomes(grammar, np.random.default_rng(0))
    ]
    for fragment in ["P()", "x=a", "x=0", "x=2", "BigTree", "SmallTree", "y=1", "y=3"]:
        assert any(fragment in phenotype for phenotype in phenotypes)
    assert len(phenotypes) <= 6
    assert collect_step_names(grammar) == {"P", "A", "BigTree", "SmallTree"}


def test_covering_genomes_use_every_alternative_of_recursive_grammar():
    grammar = parse_grammar(RECURSIVE_VECTOR["bnf"])
    genomes = sample_covering_genomes(grammar, np.random.default_rng(0))
    used_choices = {
        (node.rule, node.choice) for genome in genomes for node in map_genome(grammar, genome).nodes
    }
    assert len(used_choices) == sum(len(choices) for choices in RECURSIVE_VECTOR["choices"].values())

"""The features by which a surrogate describes a derivation."""

import numpy as np

from mogecash.evolution.encoding import DerivationEncoder
from mogecash.grammar import map_genome, parse_grammar
from mogecash.grammar.inverse import encode_phenotype

GRAMMAR = parse_grammar("""
<s> ::= <term> | <term>+<s>
<term> ::= a | b | c<number>
<number> ::= 30 | 10 | 20
""")


def encode_text(phenotype, text_stop=np.inf):
    derivation = map_genome(GRAMMAR, encode_phenotype(GRAMMAR, phenotype))
    return DerivationEncoder(GRAMMAR).encode(derivation, text_stop)


def test_encode_gives_distinct_features_of_fixed_length():
    phenotypes = ["a", "b", "c10", "c20", "a+a", "a+b", "a+a+a", "a+c30"]
    features = np.array(list(map(encode_text, phenotypes)))
    assert len(np.unique(features, axis=0)) == len(phenotypes)
    assert np.isfinite(features).all()


def test_encode_orders_numbers_by_value_in_one_feature():
    features = np.array([encode_text(f"c{number}") for number in (10, 20, 30)])
    [number_index] = np.flatnonzero(np.ptp(features, axis=0))
    assert (np.diff(features[:, number_index]) > 0).all()
    assert encode_text("a")[number_index] not in features[:, number_index]


def test_encode_ignores_choices_from_text_stop():
    assert np.array_equal(encode_text("a+c10", text_stop=2), encode_text("a+b", text_stop=2))
    assert not np.array_equal(encode_text("a+b", text_stop=2), encode_text("b+b", text_stop=2))

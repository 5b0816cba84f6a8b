"""Phenotypes in the spellings of Python code for scikit-learn, and the messages for those that are rejected."""

import re

import numpy as np
import pytest

from mogecash.grammar import (
    find_nearest_genome,
    get_allowed_values,
    map_genome,
    parse_grammar,
    parse_phenotype,
    sample_genome,
    set_step_params,
)
from mogecash.grammar.phenotype import parse_value
from mogecash.utils.errors import InputError

PIPELINE_GRAMMAR = parse_grammar("""
<model> ::= Pipeline(steps=[('scale', <scaler>), ('fit', <learner>)]) >> <rule>
          | make_pipeline(PCA(), <learner>, <rule>)
<scaler> ::= preprocessing.MinMaxScaler() | 'passthrough' | None
<learner> ::= sklearn.svm.SVC(C=10**<int -2..2>, kernel=<kernel>) | GaussianNB()
<kernel> ::= 'rbf' | 'poly'
<rule> ::= Cutoff(rate=<int 1..3>/4)
""")


def decode_genome(genome):
    return parse_phenotype(map_genome(PIPELINE_GRAMMAR, genome).phenotype)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Pipeline(steps=[('a', A(x=1)), ('b', B())])", "A(x=1) >> B()"),
        ("Pipeline([\n(a, A(),),\n(b, B()),\n], memory=None, verbose=False) >> C()", "A() >> B() >> C()"),
        ("Pipeline([(a, 'passthrough'), (b, None), (c, make_pipeline(A(), B()))])", "A() >> B()"),
        ("sklearn.pipeline.make_pipeline(A(), svm.SVC(), memory=None)", "A() >> SVC()"),
        ("None >> lgb.LGBMClassifier()", "LGBMClassifier()"),
        ("A(x=sklearn.svm.SVC(C=2**3))", "A(x=SVC(C=8))"),
        ("A(x=make_pipeline(B()))", "A(x=B())"),
        ("A(x=make_pipeline(B(), C()))", "A(x=Pipeline(steps=((step1, B()), (step2, C()))))"),
        ("A(x=(2**3, (1+1)*2), y={0: 1/4}, z=10**-02)", "A(x=(8, 4), y={0: 0.25}, z=0.01)"),
        (
            "A(w='np.inf', x=np.inf, y=-float('inf'), z=tree.height)",
            "A(w='np.inf', x=inf, y=-inf, z=tree.height)",
        ),
    ],
)
def test_parse_phenotype_normalizes_python_spellings(text, expected):
    assert str(parse_phenotype(text)) == expected
    assert str(parse_phenotype(expected)) == expected


@pytest.mark.parametrize(
    "text",
    ["10**-2", "2 ** 3", "-2**2", "2**3**2", "1+2*3", "(1 + 2) * 3", "7//2", "7%4", "4/2", "1e-3*5", "-(3)"],
)
def test_arithmetic_matches_python(text):
    assert repr(parse_value(text)) == repr(eval(text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A(x=9**9**9)", "exceeds 1e+90"),
        ("A(x=10**80*10**80)", "exceeds 1e+90"),
        ("A(x=1/0)", "not a real number"),
        ("A(x=(-8)**0.5)", "not a real number"),
        ("A(x=10^2)", "as in 10**-2"),
        ("A(x=2*width)", "only numbers"),
        ("A(x=" + "1+" * 200 + "1)", "at most 200 characters"),
        ("A(x=np.logspace(-3, 3, 7))", "<log 0.001..1000>"),
        ("A(x=range(1, 9))", "<int 1..10>"),
        ("cuml.svm.SVC()", "--plugin cuml.svm:SVC"),
        ("[A(), B()]", "VotingClassifier(estimators=[(a, "),
        ("{'scale': 'MinMaxScaler', 'fit': B()}", "<scaler> ::= MinMaxScaler() | None"),
        ("Pipeline([A(), B()])", "(name, step) pairs"),
        ("make_pipeline(A(), memory=cache)", "remove memory"),
        ("make_pipeline(None)", "there is no step"),
        ("make_pipeline(" * 30, "nest more than 20"),
        ("make_column_transformer((A(), [age]))", "ApplyTo("),
        ("PCA(5)", "Write n_components=5."),
        ("SelectKBest(f_classif, k=2)", "Write score_func=f_classif."),
        ("CalibratedClassifierCV(SVC(C=1))", "Write estimator=SVC(C=1)."),
        ("Tilt(spd)", "Give spd its name"),
    ],
    ids=lambda text: text[:24],
)
def test_parse_phenotype_error_shows_remedy(text, expected):
    with pytest.raises(InputError, match=re.escape(expected)):
        parse_phenotype(text)


def test_parse_grammar_explains_dataset_n_is():
    with pytest.raises(InputError, match=r"dataset_n_is counts.*<int 1\.\.10>"):
        parse_grammar("<s> ::= GE_RANGE:dataset_n_is")


def test_parameters_inside_pipeline_can_be_listed_and_set():
    genome = (1, 0, 0, 0, 0, 0)
    assert get_allowed_values(PIPELINE_GRAMMAR, genome, 1)["C"] == (0.01, 0.1, 1, 10, 100)
    assert get_allowed_values(PIPELINE_GRAMMAR, genome, -1) == {"rate": (0.25, 0.5, 0.75)}
    edited_genome = set_step_params(PIPELINE_GRAMMAR, genome, 1, {"C": 9})
    assert str(decode_genome(edited_genome)) == "PCA() >> SVC(C=10, kernel=rbf) >> Cutoff(rate=0.25)"


def test_find_nearest_genome_recovers_configuration_from_pipeline_grammar():
    rng = np.random.default_rng(0)
    for _ in range(30):
        target = decode_genome(sample_genome(PIPELINE_GRAMMAR, rng))
        assert decode_genome(find_nearest_genome(PIPELINE_GRAMMAR, target, rng)) == target

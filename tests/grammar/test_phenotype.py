"""Parsing and formatting phenotypes."""

import ast
import pickle

import numpy as np
import pytest

from mogecash.grammar import Step, parse_phenotype
from mogecash.utils.errors import InputError


def parse_param_value(text):
    return parse_phenotype(f"A(x={text})")[0].kwargs["x"]


@pytest.mark.parametrize(
    "text",
    [
        *["None", "True", "-3", "+3", "1.", ".5", "1e-05", "2E3", "(5)", "(5,)", "()", "((1, 2), (3,),)"],
        *["{0: 0.3, 1: 0.7}", "{}", "'None'", "'1'", "'inf'", "''", '"it\'s"', r"'a\n\x1b\\ >> ,)é'"],
    ],
)
def test_literals_match_python_and_round_trip(text):
    assert repr(parse_param_value(text)) == repr(ast.literal_eval(text))
    canonical_text = str(parse_phenotype(f"A(x={text})"))
    assert repr(parse_phenotype(canonical_text)[0].kwargs["x"]) == repr(ast.literal_eval(text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("newton-cg", "newton-cg"),
        ("lambda", "lambda"),
        ("two words", "two words"),
        ("état", "état"),
        ("[1, l2]", (1, "l2")),
        ("07", 7),
        ("inf", float("inf")),
        ("B(depth=2)", Step("B", (("depth", 2),))),
    ],
)
def test_parse_phenotype_accepts_bare_words_lists_and_calls(text, expected):
    assert parse_param_value(text) == expected


def test_configuration_equality_ignores_formatting():
    configuration = parse_phenotype("A(b={1: 2, 0: 1},a='rbf',)>>\n B ( c = 0.10 )")
    reformatted = parse_phenotype("A(a=rbf, b={0: 1, 1: 2}) >> B(c=1e-1)")
    assert len({configuration, reformatted, pickle.loads(pickle.dumps(configuration))}) == 1
    assert str(configuration) == "A(a=rbf, b={0: 1, 1: 2}) >> B(c=0.1)"


def test_configuration_equality_distinguishes_types():
    assert len({parse_phenotype(f"A(x={text})") for text in ("True", "1", "1.0", "'1'", "(1,)")}) == 5


def test_with_params_copies_step_and_converts_numpy_scalars():
    step = Step("A", (("z", 1),))
    assert str(step.with_params(z=np.float64(0.5), self=np.str_("x"))) == "A(self=x, z=0.5)"
    assert str(step) == "A(z=1)"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "expected a step"),
        ("A() >>", "expected a step"),
        ("A", "needs brackets"),
        ("A() B()", ">> between steps"),
        ("A(1)", "name=value"),
        ("A(x=)", "expected a value"),
        ("A(x=1", "found the end"),
        ("A(x=1+y)", "only numbers"),
        ("A(x=1 y=2)", "a value"),
        ("A(x=1, x=2)", "given twice"),
        ("A(x={(1,): 2})", "keys"),
        ("A(x=__import__('os'))", "name=value"),
        ("os.getcwd()", "os is not imported"),
        ("A().fit()", ">> between steps"),
        ("A(x=" + "(" * 4000, "nest more than 20"),
        ("A(x=" + "9" * 5000 + ")", "at most 200"),
        ("A() >> " * 2000 + "A()", "longer than 10,000"),
    ],
    ids=lambda text: text[:20],
)
def test_parse_phenotype_rejects_malformed_text(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_phenotype(text)
